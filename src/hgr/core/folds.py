"""Folds that do not depend on row order, and that treat a weight of 2 as a row written twice."""

import numpy as np

from hgr.core.arrays import Array, Codes, Floats, Ints
from hgr.core.design import TableDesign
from hgr.core.jit import kernel


def row_order(design: TableDesign, strata: Array | None = None) -> Ints:
    """A shuffle of the rows that follows from their content, sorted by `strata` if given."""
    # A label enters by its rank in frequency, so that its name does not move the rows.
    keys = np.arange(design.offsets[-1], dtype=np.int64)
    for column, start in zip(design.schema, design.offsets, strict=False):
        if column.kind == "categorical":
            counts = design.level_counts[start : start + column.width]
            keys[start + np.argsort(-counts, kind="stable")] = start + np.arange(column.width)
    hashes = np.zeros(design.n_rows, dtype=np.uint64)
    _hash_rows(design.codes, design.offsets, keys, hashes)
    order = np.argsort(hashes)
    return order if strata is None else order[np.argsort(strata[order], kind="stable")]


def deal(order: Ints, weights: Floats | None, n_folds: int) -> list[tuple[Ints, Floats | None]]:
    """Deal rows in `order` to folds like cards. Each fold is its rows and their weights in it.

    A row of weight 3 is three cards, so it may be in several folds.
    """
    if weights is None:
        folds = np.empty(len(order), dtype=np.int16)
        folds[order] = np.arange(len(order)) % n_folds
        return [(np.flatnonzero(folds == fold), None) for fold in range(n_folds)]
    # Fold f owns [f, f + 1) of every stretch of n_folds along the cumulative weight.
    rounds, rest = np.divmod(np.append(0, np.cumsum(weights[order])), n_folds)
    dealt: list[tuple[Ints, Floats | None]] = []
    for fold in range(n_folds):
        shares = np.empty(len(order))
        shares[order] = np.diff(rounds + (rest - fold).clip(0, 1))
        rows = np.flatnonzero(shares > 1e-12)
        dealt.append((rows, shares[rows]))
    return dealt


@kernel
def _hash_rows(codes: Codes, offsets: Ints, keys: Ints, hashes: Array) -> None:
    for j in range(len(codes)):
        x, own = codes[j], keys[offsets[j] : offsets[j + 1]]
        for i in range(len(x)):
            mixed = (hashes[i] + np.uint64(own[x[i]] + 1)) * np.uint64(0x9E3779B97F4A7C15)
            hashes[i] = mixed ^ (mixed >> np.uint64(29))
