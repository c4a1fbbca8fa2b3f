"""Splits of the rows for holding out. They follow from the rows' content, not from their order."""

from collections.abc import Sequence

import numpy as np

from hgr.base.arrays import Array, Codes, Floats, Ints
from hgr.base.jit import kernel
from hgr.core.design import TableDesign

Fold = tuple[Ints, Floats | None]  # rows, and their weights in it
_MOST_COPIES = 5_000_000


def draw_folds(
    order: Ints, weights: Floats | None, shares: Sequence[float], units: Ints | None = None
) -> list[Fold]:
    """A fold for each of `shares`, which sum to 1 or less, by a seeded draw over `order`.

    The rows of a unit stay together. Without `units` a whole weight of 3 is three rows, which may
    part. Dealing in turn would split equal rows evenly, and make each fold a copy of the others.
    """
    random, count = np.random.default_rng(0), len(shares)

    def draw(size: int) -> Array:
        if all(share == 1 / count for share in shares):
            return random.permutation(np.resize(np.arange(count, dtype=np.int8), size))
        sizes = np.diff(np.round(np.cumsum(shares) * size).astype(np.int64), prepend=0, append=size)
        return random.permutation(np.arange(count + 1, dtype=np.int8).repeat(sizes))

    if units is not None or weights is None or (weights % 1).any():
        drawn = np.empty(len(order), np.int8)
        if units is None:
            drawn[order] = draw(len(order))
        else:
            _, first, unit = np.unique(units[order], return_index=True, return_inverse=True)
            drawn[order] = draw(len(first))[first.argsort().argsort()][unit]
        folds = [np.flatnonzero(drawn == fold) for fold in range(count)]
        return [(rows, None if weights is None else weights[rows]) for rows in folds]
    copies = weights[order].astype(np.int64)
    if copies.sum() > _MOST_COPIES:
        parts = np.empty((len(order), count + 1), np.int64)
        parts[order] = random.multinomial(copies, [*shares, max(1 - sum(shares), 0)])
    else:
        places = np.repeat(order, copies) * (count + 1) + draw(int(copies.sum()))
        parts = np.bincount(places, minlength=(count + 1) * len(order)).reshape(-1, count + 1)
    return [(part.nonzero()[0], part[part > 0].astype(np.float64)) for part in parts.T[:count]]


def row_order(design: TableDesign, strata: Array | None = None) -> Ints:
    """A shuffle of the rows that follows from their content, sorted by `strata` if given.

    A row's key is a sum over its cells. A column enters by its counts and a label by its rank in
    frequency, so no name, order of columns or constant column moves the rows.
    """
    if strata is not None and strata.dtype.kind == "f":
        order = np.argsort(strata)
        if np.diff(strata[order]).all():  # no tie is left to break
            return order
    counts, starts, widths = design.level_counts, design.offsets[:-1], np.diff(design.offsets)
    owner = np.repeat(np.arange(len(widths)), widths)
    labelled = np.array([column.kind == "categorical" for column in design.schema])[owner]
    ranks = np.empty(len(counts), np.uint64)
    ranks[np.lexsort((-counts * labelled, owner))] = np.arange(len(counts)) - starts[owner]
    signatures = np.add.reduceat(mixed(counts.astype(np.float32).view(np.uint32)), starts)
    # The low bits tell apart the rows that differ only between columns with equal counts.
    varied = np.add.reduceat(counts > 0, starts, dtype=np.int64) > 1
    places = np.cumsum(varied).astype(np.uint64)[owner] << 16
    keys = mixed(signatures[owner] + ranks) << 28 | mixed(places + ranks) >> 44
    hashes = np.zeros(design.n_rows, dtype=np.uint64)
    _add_keys(design.codes, design.offsets, np.flatnonzero(varied), keys, hashes)
    order = np.argsort(hashes)
    return order if strata is None else order[np.argsort(strata[order], kind="stable")]


def row_hashes(design: TableDesign, columns: Sequence[int], rows: Ints | None = None) -> Array:
    """Equal for rows with equal codes in these columns, and a sum over the columns."""
    keys = mixed(np.arange(1, design.offsets[-1] + 1))
    hashes = np.zeros(design.n_rows, dtype=np.uint64)
    _add_keys(design.codes, design.offsets, np.array(columns, np.int64), keys, hashes)
    return hashes if rows is None else hashes[rows]


def mixed(values: Array) -> Array:
    """Well-spread 64-bit values, with 0 for 0."""
    mixed = values.astype(np.uint64)
    for _ in range(2):
        mixed *= np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> 29
    return mixed


@kernel
def _add_keys(codes: Codes, offsets: Ints, columns: Ints, keys: Array, hashes: Array) -> None:
    for j in columns:
        x, own = codes[j], keys[offsets[j] : offsets[j + 1]]
        for i in range(len(x)):
            hashes[i] += own[x[i]]
