"""The joint entropies of columns of labels. A set of columns is an integer with a bit for each."""

from collections.abc import Sequence
from functools import lru_cache, reduce
from itertools import accumulate
from operator import or_
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from hgr.base.arrays import Array, Codes, Floats
from hgr.base.stats import entropy
from hgr.core.design import count_pairs
from hgr.core.levels import NO_WEIGHTS

_MOST_DISTINCT = 4000  # rows that are kept for one column


@lru_cache(1 << 14)
def members(columns: int) -> tuple[int, ...]:
    """The positions in a set."""
    found = []
    while columns:
        found.append((lowest := columns & -columns).bit_length() - 1)
        columns ^= lowest
    return tuple(found)


class _Rows(NamedTuple):
    codes: Codes  # of the columns, and last of the cells that are being counted
    weights: Floats
    places: dict[int, int]  # of each column among the codes


class Cells:
    """`entropies` and `filled`, the number of cells that have rows, of the sets counted so far."""

    def __init__(self, levels: dict[int, Codes], widths: list[int], weights: Floats | None) -> None:
        self.entropies, self.filled, self._widths = {0: 0.0}, {0: 1.0}, widths
        codes = np.array([*levels.values(), *[*levels.values()][:1]])
        places = {j: place for place, j in enumerate(levels)}
        self._all = _Rows(codes, NO_WEIGHTS if weights is None else weights, places)
        self._total = codes.shape[-1] if weights is None else weights.sum()
        for j, own in levels.items():
            counts = np.bincount(own, weights)
            self.entropies[1 << j], self.filled[1 << j] = entropy(counts), np.sign(counts).sum()
        self._near: dict[int, tuple[int, _Rows]] = {}

    def expect(self, child: int, others: int) -> None:
        """Prepare to count a column with many sets of the `others`, by merging the rows that are
        equal in all of them."""
        (codes, weights, places), columns = self._all, members(others | 1 << child)
        bits = [(self._widths[j] - 1).bit_length() for j in columns]
        if len(weights) or sum(bits) > 64 or len(columns) < 5 or codes.shape[1] < _MOST_DISTINCT:
            return
        kind = np.uint32 if sum(bits) <= 32 else np.uint64
        ends: Array = np.array([0, *accumulate(bits)], kind)[:, None]
        keys = (codes[[places[j] for j in columns]] << ends[:-1]).sum(axis=0, dtype=kind)
        keys, counts = np.unique(keys, return_counts=True)
        if len(keys) <= min(_MOST_DISTINCT, codes.shape[1] / 2):
            few = np.empty((len(columns) + 1, len(keys)), np.uint16)
            few[:-1] = keys >> ends[:-1] & (1 << np.diff(ends, axis=0)) - 1
            rows = _Rows(few, counts.astype(np.float64), {j: k for k, j in enumerate(columns)})
            self._near[child] = others, rows

    def count(self, child: int, labels: int, others: Sequence[int]) -> None:
        """Count some labels and each of the `others`, both with the child and without it."""
        known, own, widths = self.entropies, 1 << child, self._widths
        wanted = [labels | 1 << j for j in others]
        wanted = [family for family in wanted if family | own not in known or family not in known]
        if not wanted:
            return
        others, (near, rows) = (
            [(family ^ labels).bit_length() - 1 for family in wanted],
            self._near.get(child, (0, self._all)),
        )
        codes, weights, places = self._all if reduce(or_, wanted) & ~near else rows
        cells, height = codes[-1], widths[child]
        cells[:] = codes[places[child]]
        for j in members(labels):
            cells *= widths[j]
            cells += codes[places[j]]
            height *= widths[j]
        starts = np.array([0, *accumulate([widths[j] for j in others])])
        # The counts with the child, and below them those without it; then which cells have any.
        parts = np.zeros((2, height + height // widths[child], starts[-1]))
        table, both = parts[0, :height], parts[0]
        count_pairs(
            codes, weights, len(codes) - 1, np.array([places[j] for j in others]), starts, table
        )
        np.add.reduce(table.reshape(widths[child], -1), out=both[height:].ravel())
        np.sign(both, out=parts[1])
        entr(both / self._total, out=both)
        sums = np.add.reduceat(np.add.reduceat(parts, (0, height), 1), starts[:-1], 2)
        keys = [family | own for family in wanted] + wanted
        for into, values in zip((known, self.filled), sums.reshape(2, -1).tolist(), strict=True):
            into.update(zip(keys, values, strict=True))
