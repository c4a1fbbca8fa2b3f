"""The columns that may be active, with their Gram matrix: descent on them never reads a row."""

from dataclasses import dataclass

import numpy as np

from hgr.core.arrays import Bools, Floats, Ints
from hgr.core.schema import offsets_of, stacked_indices
from hgr.renyi.descent import append_rows, descend, keep_rows
from hgr.renyi.regression import Problem

MAX_GRAM_BYTES = 2_000_000_000
_STRIP_CELLS = 1 << 21  # of the Gram matrix, computed at a time
_SMALL_CELLS = 1 << 22
_CALL_WORK = 2e9  # multiplications in one call of the kernel, which Ctrl-C must wait for
_MAX_EPOCHS = 20_000
# Work that is too little to notice goes into solving well past the tolerance.
_SPARE_WORK, _SPARE_EPOCHS, _SPARE_TOLERANCE = 1e6, 100, 1e-9


@dataclass(frozen=True)
class Solution:
    """The active `columns`, their `features` among all, and `coefficients` [feature, component]."""

    columns: Ints
    features: Ints
    coefficients: Floats


class WorkingSet:
    """Each feature's row of the Gram matrix is kept up to the end of its own column's block."""

    def __init__(self, problem: Problem, weights: Floats) -> None:
        self._problem, self._all_weights = problem, weights
        self._triangle = np.empty(0, problem.features.storage)
        self._variance = float(problem.variance.trace())
        self._hold(np.empty(0, np.int64))

    def _hold(self, columns: Ints) -> None:
        problem, sizes = self._problem, self._problem.sizes[columns]
        self.columns = columns
        self._starts = offsets_of(sizes)
        self._lengths = np.repeat(self._starts[1:], sizes)
        self._features = stacked_indices(problem.offsets, columns)
        self._order = np.argsort(self._features)
        self._sorted = self._features[self._order]
        self._weights = self._all_weights[columns]
        self._cross = np.ascontiguousarray(problem.cross(columns).T)

    def fits(self, columns: Ints) -> bool:
        """Whether a working set of these columns is within the limit on memory."""
        sizes = self._problem.sizes[columns]
        return bool(sizes @ np.cumsum(sizes) * self._triangle.itemsize <= MAX_GRAM_BYTES)

    def keep(self, kept: Bools) -> None:
        """Drop the other columns."""
        sources = offsets_of(self._lengths)
        features = np.flatnonzero(np.repeat(kept, np.diff(self._starts)))
        self._hold(self.columns[kept])
        keep_rows(self._triangle, sources[features], features, self._lengths)

    def add(self, columns: Ints) -> None:
        """Append columns that are not in the set."""
        first = len(self.columns)
        self._hold(np.concatenate([self.columns, columns]))
        starts, places = self._starts, offsets_of(self._lengths)
        if places[-1] > len(self._triangle):
            self._grow(places[starts[first]], places[-1])
        while first < len(self.columns):
            room = starts[first] + _STRIP_CELLS // starts[-1]
            last = max(int(np.searchsorted(starts, room, side="right")) - 1, first + 1)
            gram = self._problem.gram(
                self.columns[first:last], self.columns[:last] if first else None
            )
            lengths = self._lengths[starts[first] : starts[last]]
            append_rows(
                np.ascontiguousarray(gram), lengths, self._triangle[places[starts[first]] :]
            )
            first = last

    def _grow(self, used: int, needed: int) -> None:
        if self._starts[-1] < self._problem.offsets[-1]:
            # More will follow. Memory costs nothing until it is written to, and a copy is dear.
            most = MAX_GRAM_BYTES // self._triangle.itemsize
            needed = most if needed > _SMALL_CELLS else min(16 * needed, most)
        grown = np.empty(needed, self._triangle.dtype)
        grown[:used] = self._triangle[:used]
        self._triangle = grown

    def place(self, solution: Solution) -> Floats:
        """The coefficients [feature, component] of this set's columns."""
        out = np.zeros(self._cross.shape[::-1])
        if len(out):
            near = np.searchsorted(self._sorted, solution.features).clip(max=len(out) - 1)
            held = self._sorted[near] == solution.features
            out[self._order[near[held]]] = solution.coefficients[held]
        return out

    def solve(self, penalty: float, guess: Floats, tolerance: float) -> tuple[Solution, float]:
        """The solution among these columns, and its relative duality gap."""
        beta = np.array(guess.T, self._triangle.dtype, order="C")
        arguments = (
            self._triangle, self._starts, self._cross, self._variance, penalty * self._weights, beta,
        )  # fmt: skip
        work = max(beta.size * beta.shape[1], 1)
        gap, spent = np.inf, 0
        if work * _SPARE_EPOCHS < _SPARE_WORK * 10:
            spare = min(int(_SPARE_WORK / work), _SPARE_EPOCHS)
            gap, spent = descend(*arguments, min(_SPARE_TOLERANCE, tolerance), spare)
        while gap > tolerance and spent < _MAX_EPOCHS:
            gap, epochs = descend(*arguments, tolerance, int(np.clip(_CALL_WORK / work, 30, 2000)))
            spent += epochs
        sizes = np.diff(self._starts)
        active = (
            np.logical_or.reduceat(beta.any(axis=0), self._starts[:-1]) if len(sizes) else sizes > 0
        )
        used = np.repeat(active, sizes)
        coefficients = beta.T[used].astype(np.float64)
        return Solution(self.columns[active], self._features[used], coefficients), gap
