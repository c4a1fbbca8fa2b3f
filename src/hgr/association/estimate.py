"""The sample estimate for any set of pairs, a tile of columns at a time."""

from collections.abc import Iterator
from functools import partial
from statistics import NormalDist

import numpy as np
import scipy.linalg  # noqa: F401  # the kernels use its BLAS, which must be loaded to be limited

from hgr.association.evidence import PairEvidence
from hgr.association.kernel import ROWS, SHAPES, Constants, estimate_pairs
from hgr.base.arrays import Floats, Ints, offsets_of, stacked_indices
from hgr.base.threads import one_blas_thread, thread_map
from hgr.core.basis import smooth_shapes
from hgr.core.design import Columns
from hgr.core.marginals import Pairwise

_TILE_LEVELS = 512  # a tile's counts stay in cache
_TILE_VISITS = 100_000_000  # and counting them stays short enough for Ctrl-C
_STRIP_CELLS, _STRIP_VISITS = 1 << 20, 20_000_000


def estimate_all(
    source: Pairwise,
    left: Columns,
    right: Columns | None = None,
    evidence: PairEvidence | None = None,
) -> Floats:
    """(fields, left, right) results, NaN where a pair has no estimate.

    Without `right`, the columns are paired with each other, and the diagonal is NaN.
    """
    shapes = {j: shapes_of(source, j) for j in {*left, *(() if right is None else right)}}
    rows = _tiles(source, left)
    columns = rows if right is None else _tiles(source, right)
    row_at, column_at = (offsets_of([len(t) for t in tiles]) for tiles in (rows, columns))
    out = np.empty((ROWS + 1, row_at[-1], column_at[-1]))

    def fill(task: tuple[int, int]) -> None:
        i, j = task
        tile = _tile(source, shapes, rows[i], columns[j], evidence).transpose(2, 0, 1)
        here, there = slice(*row_at[i : i + 2]), slice(*column_at[j : j + 2])
        if rows[i] is columns[j]:
            tile = np.fmax(tile, tile.mT)
        out[:, here, there] = tile
        if right is None:
            out[:, there, here] = tile.mT

    tasks = [(i, j) for i in range(len(rows)) for j in range(i * (right is None), len(columns))]
    with one_blas_thread():
        thread_map(fill, tasks, progress="Estimating pairs")
    return out


def estimate_one(
    source: Pairwise, i: int, j: int, counts: Floats, evidence: PairEvidence | None
) -> tuple[Floats, Floats, Floats]:
    """One pair's result from its counts, with f and g at each code but the one for missing."""
    split = source.schema[i].size
    functions = np.full(split + source.schema[j].size, np.nan)
    shapes = {c: shapes_of(source, c) for c in (i, j)}
    left, right = np.array([i]), np.array([j])
    run = partial(_estimate_tile, source, shapes, left, right, functions, bool(evidence))
    result = evidence.estimate(left, right, run) if evidence else run(counts)
    return result[0, 0], functions[:split], functions[split:]


def why_not_estimable(source: Pairwise, j: int) -> str | None:
    """Why a column can be paired with none, if it cannot."""
    return source.schema[j].why_unusable(source.level_counts[slice(*source.offsets[j : j + 2])])


def why_no_estimate(rows: float) -> str:
    """Why a pair of usable columns that share so many rows has no estimate."""
    if rows < 4:
        return "fewer than 4 rows have both values"
    return "too few rows differ from the commonest value, or repeat a label"


def shapes_of(source: Pairwise, j: int) -> Floats:
    """(codes, SHAPES) smooth functions of a numeric column, and zeros for labels."""
    counts = source.level_counts[source.offsets[j] : source.offsets[j + 1] - 1]
    shapes = np.zeros((len(counts) + 1, SHAPES))
    if source.schema[j].kind == "numeric" and (n := counts.sum()) >= 4:
        shapes[:-1] = smooth_shapes(counts, SHAPES)
        # The squared score would give a handful of extreme rows the say in a small sample.
        shapes[:, 1] = shapes[:, 1].clip(max=NormalDist().inv_cdf(0.4 / n**0.5) ** 2)
    return shapes


def _tiles(source: Pairwise, columns: Columns) -> list[Ints]:
    chosen = np.asarray(columns, dtype=np.int64)
    floor = _TILE_LEVELS * (getattr(source, "n_rows", 0) / _TILE_VISITS) ** 0.5
    tile = np.cumsum(np.diff(source.offsets)[chosen].clip(min=floor)) // _TILE_LEVELS
    return np.split(chosen, np.flatnonzero(np.diff(tile)) + 1)


def _tile(
    source: Pairwise,
    shapes: dict[int, Floats],
    left: Ints,
    right: Ints,
    evidence: PairEvidence | None,
) -> Floats:
    run = partial(_estimate_tile, source, shapes, left, right, np.empty(0), bool(evidence))
    if evidence:
        return evidence.estimate(left, right, run)
    return run(source.counts(left, None if left is right else right))


def _estimate_tile(
    source: Pairwise,
    shapes: dict[int, Floats],
    left: Ints,
    right: Ints,
    functions: Floats,
    rescaled: bool,
    counts: Floats,
) -> Floats:
    both = np.concatenate([left, right])
    levels = stacked_indices(source.offsets, both)
    out = np.full((len(left), len(right), ROWS + 1), np.nan)
    estimate_pairs(
        np.ascontiguousarray(counts),
        # Totals that match no table's make each pair work out its own margins.
        source.level_counts[levels] * (1 + 1e-7 * rescaled),
        np.concatenate([shapes[j] for j in both]),
        offsets_of(source.offsets[both + 1] - source.offsets[both]),
        np.array([source.schema[j].kind == "numeric" for j in both], dtype=np.int64),
        len(left),
        left is right,
        Constants(),
        out,
        functions,
    )
    return out


def estimate_listed(
    source: Pairwise, left: Ints, right: Ints, evidence: PairEvidence | None
) -> Floats:
    """(fields, pairs) results for a list of pairs."""
    shapes = {j: shapes_of(source, j) for j in np.union1d(left, right).tolist()}
    out = np.empty((ROWS + 1, len(left)))

    def fill(places: Ints) -> None:
        out[:, places] = _tile(source, shapes, left[places[:1]], right[places], evidence)[0].T

    with one_blas_thread():
        thread_map(fill, strips(source, left, right), progress="Estimating pairs")
    return out


def strips(source: Pairwise, left: Ints, right: Ints) -> Iterator[Ints]:
    """Places in a list of pairs, in runs that share their left column and are quick to count."""
    order, widths = np.argsort(left, kind="stable"), np.diff(source.offsets)
    cells = (widths[left] * widths[right])[order] / _STRIP_CELLS
    run = np.cumsum(cells.clip(min=getattr(source, "n_rows", 0) / _STRIP_VISITS)).astype(np.int64)
    ends = np.flatnonzero(np.diff(left[order]) | np.diff(run)) + 1
    yield from np.split(order, ends) if len(order) else ()
