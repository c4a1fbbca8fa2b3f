"""An order of the rows that follows from their content, so that folds ignore the given order."""

import numpy as np

from hgr.core.arrays import Array, Codes, Ints
from hgr.core.design import TableDesign
from hgr.core.jit import kernel


def row_order(design: TableDesign, strata: Array | None = None) -> Ints:
    """A shuffle of the rows that follows from their content, sorted by `strata` if given.

    A row's key is a sum over its cells. A column enters by its counts and a label by its rank in
    frequency, so no name, order of columns or constant column moves the rows.
    """
    counts, starts, widths = design.level_counts, design.offsets[:-1], np.diff(design.offsets)
    owner = np.repeat(np.arange(len(widths)), widths)
    labelled = np.array([column.kind == "categorical" for column in design.schema])[owner]
    ranks = np.empty(len(counts), np.uint64)
    ranks[np.lexsort((-counts * labelled, owner))] = np.arange(len(counts)) - starts[owner]
    signatures = np.add.reduceat(_mixed(counts.astype(np.float32).view(np.uint32)), starts)
    # The low bits tell apart the rows that differ only between columns with equal counts.
    varied = np.add.reduceat(counts > 0, starts, dtype=np.int64) > 1
    places = np.cumsum(varied).astype(np.uint64)[owner] << 16
    keys = _mixed(signatures[owner] + ranks) << 28 | _mixed(places + ranks) >> 44
    hashes = np.zeros(design.n_rows, dtype=np.uint64)
    _add_keys(design.codes, design.offsets, keys * varied[owner], hashes)
    order = np.argsort(hashes)
    return order if strata is None else order[np.argsort(strata[order], kind="stable")]


def _mixed(values: Array) -> Array:
    """Well-spread 64-bit values, with 0 for 0."""
    mixed = values.astype(np.uint64)
    for _ in range(2):
        mixed *= np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> 29
    return mixed


@kernel
def _add_keys(codes: Codes, offsets: Ints, keys: Array, hashes: Array) -> None:
    for j in range(len(codes)):
        x, own = codes[j], keys[offsets[j] : offsets[j + 1]]
        for i in range(len(x)):
            hashes[i] += own[x[i]]
