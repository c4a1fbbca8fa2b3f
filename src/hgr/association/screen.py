"""The test of independence for very many pairs, from the rows and without their tables.

Most pairs of a wide table are independent, and a table of counts has more cells than there are
rows. This sums each column's functions within the other's levels instead, in single precision:
ten times as fast for numbers, and a thousand times for 2,000 labels. A column's functions are
those of all its rows, so with gaps the p-value is only near the pair's own.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hgr.association.estimate import shapes_of
from hgr.association.kernel import (
    MOST_RESOLUTIONS,
    ROWS,
    SHAPES,
    Resolutions,
    Side,
    judge_pairs,
    side_of,
)
from hgr.base.arrays import Array, Codes, Floats, Ints, aligned_zeros, blocks_of, offsets_of
from hgr.base.jit import inlined, kernel
from hgr.base.simd import in_every_lane
from hgr.base.threads import spans, thread_map
from hgr.core.design import TableDesign

# A level's vector has its smooth functions, then each resolution's leverage, and then 1.
_LANES, _BLOCK, _PRESENT = 16, MOST_RESOLUTIONS, SHAPES + MOST_RESOLUTIONS
_WIDTH, _PARTS = SHAPES + _LANES, SHAPES // _LANES + 1
_VECTOR, _I64 = ir.VectorType(ir.FloatType(), _LANES), ir.IntType(64)
_LEFT, _RIGHT = 64, 32  # columns of a tile; the right ones' vectors stay in cache


class _Rows(NamedTuple):
    """Each column's rows by its groups, as `kernel.Side` has them, and a last group for gaps."""

    groups: Codes  # (columns, rows)
    order: Array  # (columns, rows), sorted by group
    offsets: Ints  # of each column's groups in the next four
    ends: Ints  # in `order`
    inverses: Floats  # of the groups' shares
    weights: Array  # the same, in single precision
    vectors: Array
    sizes: Ints  # (columns, resolutions): the number of indicators, or 0 for smooth functions
    ranks: Ints
    most: int  # groups of one column


def screen_all(design: TableDesign) -> Floats:
    """(fields, columns, columns) results, with each value 0 whatever its p-value, and the rows
    left to `count_shared_rows`."""
    rows, resolutions = _lay_out(design)
    count = len(design.schema)
    out = np.empty((ROWS + 1, count, count))
    thread_map(lambda field: field.fill(np.nan), out[:ROWS])  # new pages are slow to touch

    def fill(tile: tuple[slice, slice]) -> None:
        left, right = tile
        sums = _sum_tile(rows, left.start, left.stop, right.start, right.stop)
        judge_pairs(*sums, resolutions, left.start, right.start, out)

    tiles = [(a, b) for b in spans(count, _RIGHT) for a in spans(b.stop, _LEFT)]
    thread_map(fill, tiles, progress="Testing pairs")
    return out


def count_shared_rows(design: TableDesign, out: Floats) -> None:
    """The weight of the rows that have both columns of each pair."""
    gaps = design.codes == np.array([column.size for column in design.schema])[:, None]
    lacking, some = design.level_counts[design.offsets[1:] - 1], np.flatnonzero(gaps.any(axis=1))
    np.subtract(design.n - lacking[:, None], lacking, out=out)
    own = gaps[some] * (np.float32(1) if design.weights is None else np.sqrt(design.weights))
    out[np.ix_(some, some)] += own @ own.T


def _lay_out(design: TableDesign) -> tuple[_Rows, Resolutions]:
    count, groups = len(design.schema), np.empty_like(design.codes)
    sizes, ranks = np.zeros((2, count, MOST_RESOLUTIONS), np.int64)
    priors, powers = np.zeros(ranks.shape), np.zeros((*ranks.shape, 2))
    numeric = np.array([column.kind == "numeric" for column in design.schema])
    ends, inverses, vectors, totals = [], [], [], np.zeros(count)
    sides: dict[tuple[bool, bytes], Side] = {}
    for j, counts in enumerate(blocks_of(design.level_counts, design.offsets)):
        if (key := (numeric[j], counts.tobytes())) not in sides:  # numbers with no ties are alike
            sides[key] = side_of(counts[:-1], shapes_of(design, j)[:-1], numeric[j])
        side = sides[key]
        m, r, totals[j] = len(side.counts), len(side.prior), side.counts.sum()
        groups[j] = np.append(np.where(side.group < 0, m, side.group), m)[design.codes[j]]
        sizes[j, :r] = ((side.stop - side.start) * (side.stop > len(side.smooth)))[:r]
        ranks[j, :r], priors[j, :r], powers[j, :r] = side.rank[:r], side.prior, side.powers
        own = np.zeros((m + 1, _WIDTH), np.float32)
        own[:m, : len(side.smooth)], own[:m, _PRESENT] = side.smooth.T, 1
        own[:m, SHAPES : SHAPES + r] = side.leverage.T * totals[j]
        vectors.append(own)
        ends.append(np.append(side.counts.cumsum(), design.n_rows).astype(np.int64))
        inverses.append(np.append(totals[j] / side.counts, 0))
    order = np.argsort(groups, axis=1, kind="stable").astype(np.uint32)
    offsets = offsets_of([*map(len, vectors)])
    aligned = aligned_zeros((offsets[-1], _WIDTH), np.float32)
    np.concatenate(vectors, out=aligned)
    inverse = np.concatenate(inverses)
    stacked = np.concatenate(ends), inverse, inverse.astype(np.float32), aligned
    rows = _Rows(groups, order, offsets, *stacked, sizes, ranks, max(map(len, vectors)))
    return rows, Resolutions(ranks, priors, powers, numeric, totals)


def _at(builder: Any, address: Any, place: Any, kind: Any = _VECTOR) -> Any:
    return builder.gep(builder.inttoptr(address, kind.as_pointer()), [place])


def _spread(builder: Any, address: Any, place: Any) -> Any:
    """One number in every lane."""
    return in_every_lane(
        builder, builder.load(_at(builder, address, place, ir.FloatType())), _LANES
    )


def _summed(
    builder: Any, count: Any, terms: Callable[[Any], list[Any]], size: int, out: Any, step: int
) -> None:
    """Code for `size` vectors that each sum their term over a loop, in registers. They are stored
    at `out`, `step` vectors apart."""
    totals = [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in range(size)]
    with cgutils.for_range(builder, count) as loop:
        for total, term in zip(totals, terms(loop.index), strict=True):
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
    for k, total in enumerate(totals):
        builder.store(builder.load(total), _at(builder, out, _I64(k * step)), align=4)


def _row(builder: Any, table: Any, row: Any, parts: int = _PARTS) -> list[Any]:
    first = _at(builder, table, builder.mul(row, _I64(_PARTS)))
    return [builder.load(builder.gep(first, [_I64(k)]), align=4) for k in range(parts)]


@intrinsic  # type: ignore[untyped-decorator]
def _add_rows(
    typing: Any, table: Any, codes: Any, order: Any, seen: Any, count: Any, out: Any
) -> Any:
    """Sum the rows of a table that the codes at `count` places of `order` name, and note those
    codes in `seen`. Arrays come as addresses."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        table, codes, order, seen, count, out = arguments

        def row(i: Any) -> list[Any]:
            place = builder.zext(builder.load(_at(builder, order, i, ir.IntType(32))), _I64)
            code = builder.load(_at(builder, codes, place, ir.IntType(16)))
            builder.store(code, _at(builder, seen, i, ir.IntType(16)))
            return _row(builder, table, builder.zext(code, _I64))

        _summed(builder, count, row, _PARTS, out, 1)

    return types.void(*[types.int64] * 6), generate


@intrinsic  # type: ignore[untyped-decorator]
def _add_squares(typing: Any, table: Any, weights: Any, count: Any, out: Any) -> Any:
    """Over `count` rows, the smooth functions' weighted sums of squares, and then their sums."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        table, weights, count, out = arguments

        def terms(i: Any) -> list[Any]:
            weight, row = _spread(builder, weights, i), _row(builder, table, i, _PARTS - 1)
            return [builder.fmul(builder.fmul(v, weight), v, flags=["contract"]) for v in row] + row

        _summed(builder, count, terms, 2 * (_PARTS - 1), out, 1)

    return types.void(*[types.int64] * 4), generate


@intrinsic  # type: ignore[untyped-decorator]
def _multiply(typing: Any, left: Any, right: Any, count: Any, out: Any) -> Any:
    """The products of `_BLOCK` columns of one table with `_LANES` of another, over `count` rows.
    At this size BLAS takes three times as long."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        left, right, count, out = arguments

        def products(i: Any) -> list[Any]:
            (vector,), first = _row(builder, right, i, 1), builder.mul(i, _I64(_WIDTH))
            factors = [_spread(builder, left, builder.add(first, _I64(k))) for k in range(_BLOCK)]
            return [builder.fmul(factor, vector, flags=["contract"]) for factor in factors]

        _summed(builder, count, products, _BLOCK, out, _PARTS)

    return types.void(*[types.int64] * 4), generate


@kernel
def _sum_tile(rows: _Rows, top: int, bottom: int, first: int, last: int) -> tuple[Array, Floats]:
    """The sums that `judge_pairs` takes, for a tile's pairs above the diagonal."""
    totals = np.zeros(
        (bottom - top, last - first, 2, MOST_RESOLUTIONS, MOST_RESOLUTIONS), np.float32
    )
    present, margins = np.zeros((bottom - top, last - first)), np.zeros((2, MOST_RESOLUTIONS))
    space = np.zeros((rows.most + _WIDTH + 1) * _WIDTH, np.float32)
    skip = (64 - np.int64(space.ctypes.data) % 64) // 4  # no vector then straddles two cache lines
    work = space[skip : skip + len(space) - _WIDTH].reshape(-1, _WIDTH)
    sums, products = work[: rows.most], work[rows.most :]
    lanes, cells = np.zeros((4, SHAPES), np.float32), np.zeros((2, rows.most))
    seen = np.zeros(rows.order.shape[1], np.uint16)
    for x in range(top, bottom):
        for y in range(max(first, x + 1), last):
            energy, own = totals[x - top, y - first, 0], totals[x - top, y - first, 1]
            _sum_within(rows, y, x, seen, sums)
            _with_levels(rows, y, x, sums, lanes, margins[1], energy.T)
            varies = _varies(rows, y, sums)
            _sum_within(rows, x, y, seen, sums)
            _with_levels(rows, x, y, sums, lanes, margins[0], energy)
            _with_smooth(rows, x, y, sums, products, lanes, energy)
            n = _rows_in(sums, rows.offsets[x + 1] - rows.offsets[x] - 1)
            # A column can be constant on the shared rows, as the pair's own table will say.
            present[x - top, y - first] = n if varies and _varies(rows, x, sums) else 0
            for i in range(MOST_RESOLUTIONS):
                for j in range(MOST_RESOLUTIONS):
                    own[i, j] = products[SHAPES + i, SHAPES + j]
                    if rows.sizes[x, i] and rows.sizes[y, j]:
                        squares = _cell_squares(rows, x, i, y, j, seen, cells)
                        energy[i, j] = squares - margins[0, i] - margins[1, j] + n * n
    return totals, present


@inlined
def _sum_within(rows: _Rows, x: int, y: int, seen: Codes, sums: Array) -> None:
    """Sum y's vectors within each of x's groups. `seen` gets y's groups in x's order."""
    start, table, out = 0, rows.vectors[rows.offsets[y] :].ctypes.data, sums.ctypes.data
    codes, order = rows.groups[y].ctypes.data, rows.order[x].ctypes.data
    for g in range(rows.offsets[x], rows.offsets[x + 1] - 1):
        count = rows.ends[g] - start
        _add_rows(table, codes, order + 4 * start, seen.ctypes.data + 2 * start, count, out)
        start, out = rows.ends[g], out + 4 * _WIDTH


@inlined
def _with_levels(
    rows: _Rows, x: int, y: int, sums: Array, lanes: Array, margins: Floats, energy: Array
) -> None:
    """The energies of x's indicators with y's smooth functions; and in `margins`, what these rows'
    own margin of x adds to that with y's indicators."""
    first, count = rows.offsets[x], rows.offsets[x + 1] - rows.offsets[x] - 1
    for i in range(MOST_RESOLUTIONS):
        if not rows.sizes[x, i]:
            continue
        alone, inverses = rows.sizes[x, i] - 1, rows.inverses[first:]
        margin, scale = 0.0, _pooled_inverse(rows, x, alone + 1)
        for g in range(np.uint64(alone)):
            margin += inverses[g] * sums[g, _PRESENT] * sums[g, _PRESENT]
        margins[i] = margin + _rows_in(sums[alone:], count - alone) ** 2 * scale
        if rows.sizes[y, 0]:
            continue
        # The sums of squares and the sums of the groups that stand alone, then of the pooled ones.
        weights = rows.weights[first:].ctypes.data
        _add_squares(sums.ctypes.data, weights, alone, lanes.ctypes.data)
        _add_squares(sums[alone:].ctypes.data, weights, count - alone, lanes[2:].ctypes.data)
        for lane in range(SHAPES):
            rest = lanes[3, lane]
            lanes[0, lane] += rest * rest * np.float32(scale) - (lanes[1, lane] + rest) ** 2
        _cumulate(rows, y, lanes, energy[i])


@inlined
def _varies(rows: _Rows, x: int, sums: Array) -> bool:
    used = 0
    for g in range(rows.offsets[x + 1] - rows.offsets[x] - 1):
        used += sums[g, _PRESENT] > 0
        if used > 1:
            break
    return used > 1


@inlined
def _rows_in(sums: Array, groups: int) -> float:
    total = 0.0
    for g in range(np.uint64(groups)):
        total += sums[g, _PRESENT]
    return total


@inlined
def _cumulate(rows: _Rows, y: int, lanes: Array, energy: Array) -> None:
    """The energy of each smooth resolution of y, from that of each function in the first row."""
    total, done = np.float32(0), 0
    for j in range(MOST_RESOLUTIONS):
        if rows.sizes[y, j] or not rows.ranks[y, j]:
            break
        for lane in range(np.uint64(done), np.uint64(rows.ranks[y, j])):
            total += lanes[0, lane]
        energy[j], done = total, rows.ranks[y, j]


@inlined
def _with_smooth(
    rows: _Rows, x: int, y: int, sums: Array, products: Array, lanes: Array, energy: Array
) -> None:
    """The energies of the two columns' smooth functions, and in `products` those of leverage."""
    count = rows.offsets[x + 1] - rows.offsets[x] - 1
    table, given, out = (
        rows.vectors[rows.offsets[x] :].ctypes.data,
        sums.ctypes.data,
        products.ctypes.data,
    )
    _multiply(table + 4 * SHAPES, given + 4 * SHAPES, count, out + 4 * SHAPES * (_WIDTH + 1))
    lanes[:], done = 0, 0
    for i in range(0 if rows.sizes[y, 0] else MOST_RESOLUTIONS):
        if rows.sizes[x, i] or not rows.ranks[x, i]:
            break
        for feature in range(done, rows.ranks[x, i]):
            for lane in range(0, 0 if feature % _BLOCK else SHAPES, _LANES):
                _multiply(
                    table + 4 * feature,
                    given + 4 * lane,
                    count,
                    out + 4 * (feature * _WIDTH + lane),
                )
            for lane in range(SHAPES):
                lanes[0, lane] += products[feature, lane] * products[feature, lane]
        done = rows.ranks[x, i]
        _cumulate(rows, y, lanes, energy[i])


@inlined
def _cell_squares(rows: _Rows, x: int, i: int, y: int, j: int, seen: Codes, cells: Array) -> float:
    """The sum of each cell's squared count over its two shares, at these resolutions.

    A cell's rows add 1, 3, 5 and so on. `cells` holds the next such term, and the first.
    """
    height, width = rows.sizes[x, i], rows.sizes[y, j]
    gap, inverses = rows.offsets[y + 1] - rows.offsets[y] - 1, rows.inverses[rows.offsets[y] :]
    for b in range(np.uint64(width)):
        cells[0, b] = cells[1, b] = inverses[b]
    cells[0, width - 1] = cells[1, width - 1] = _pooled_inverse(rows, y, width)
    cells[0, width] = cells[1, width] = 0
    total, start, last = 0.0, np.uint64(0), np.uint16(width - 1)
    for g in range(rows.offsets[x], rows.offsets[x] + height):
        pooled = g == rows.offsets[x] + height - 1
        stop, part = np.uint64(rows.ends[rows.offsets[x + 1] - 2 if pooled else g]), 0.0
        for row in range(start, stop):
            k = seen[row] if width == gap else np.uint16(min(seen[row], last) + (seen[row] == gap))
            part += cells[0, k]
            cells[0, k] += 2 * cells[1, k]
        if width < 8 * (stop - start):  # whole vectors are quicker than single cells
            for b in range(np.uint64(width)):
                cells[0, b] = cells[1, b]
        else:
            for row in range(start, stop):
                k = min(seen[row], last)
                cells[0, k] = cells[1, k]
        total += part * (_pooled_inverse(rows, x, height) if pooled else rows.inverses[g])
        start = stop
    return total


@inlined
def _pooled_inverse(rows: _Rows, x: int, size: int) -> float:
    """One over the share of the last of `size` indicators."""
    share = 0.0
    for g in range(rows.offsets[x] + size - 1, rows.offsets[x + 1] - 1):
        share += 1 / rows.inverses[g]
    return 1 / share
