"""An order of the rows that follows from their content, so that folds ignore the given order."""

import numpy as np

from hgr.core.arrays import Array, Codes, Ints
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


@kernel
def _hash_rows(codes: Codes, offsets: Ints, keys: Ints, hashes: Array) -> None:
    for j in range(len(codes)):
        x, own = codes[j], keys[offsets[j] : offsets[j + 1]]
        for i in range(len(x)):
            mixed = (hashes[i] + np.uint64(own[x[i]] + 1)) * np.uint64(0x9E3779B97F4A7C15)
            hashes[i] = mixed ^ (mixed >> np.uint64(29))
