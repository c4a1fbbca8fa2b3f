"""The columns that may be active, with their Gram matrix: descent on them never reads a row."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from hgr.base.arrays import Array, Floats, Ints, offsets_of, stacked_indices
from hgr.base.threads import thread_map
from hgr.regression.descent import append_rows, descend, keep_rows
from hgr.regression.least_squares import Regression

MAX_GRAM_BYTES = 2_000_000_000
_STRIP_CELLS = 1 << 21  # of the Gram matrix, computed at a time
_PARALLEL_WORK = 2_000_000  # multiplications in an epoch
_CALL_WORK = 20_000_000  # in one call of the kernel, unless that is under 20 epochs
_MAX_EPOCHS = 20_000
_SUBPROBLEM_FEATURES, _SUBPROBLEM_EPOCHS = 200, 300
# Work that is too little to notice goes into solving well past the tolerance: a millisecond
# on a table of 1,000 x 10.
_POLISH_WORK, _POLISH_EPOCHS, _TIGHT = 1_000_000, 100, 1e-9


@dataclass(frozen=True)
class Solution:
    """The active `columns`, their `features` among all, and `coefficients` [feature, component]."""

    columns: Ints
    features: Ints
    coefficients: Floats


class WorkingSet:
    """Each feature's row of the Gram matrix is kept up to the end of its own column's block."""

    def __init__(self, regression: Regression, weights: Floats, storage: type) -> None:
        self._regression, self._all_weights = regression, weights
        self._triangle: Array = np.empty(0, storage)
        self._variance = float(regression.variance.trace())
        self._hold(np.empty(0, np.int64))

    def _hold(self, columns: Ints) -> None:
        regression, sizes = self._regression, self._regression.sizes[columns]
        self.columns = columns
        self._starts = offsets_of(sizes)
        self._owners = np.repeat(np.arange(len(columns)), sizes)
        self._lengths = self._starts[1:][self._owners]
        self._features = stacked_indices(regression.offsets, columns)
        self._order = np.argsort(self._features)
        self._sorted = self._features[self._order]
        self._weights = self._all_weights[columns]
        self._cross = np.ascontiguousarray(regression.cross(columns).T)
        self._work = max(self._cross.size * len(self._features), 1)

    @property
    def is_precise(self) -> bool:
        return bool(self._triangle.dtype == np.float64)

    def fits(self, columns: Ints) -> bool:
        """Whether a working set of these columns is within the limit on memory."""
        sizes = self._regression.sizes[columns]
        return bool(sizes @ np.cumsum(sizes) * self._triangle.itemsize <= MAX_GRAM_BYTES)

    def update(self, columns: Ints) -> None:
        """Hold just these columns. Those held already keep their order, and the rest follow."""
        kept = np.isin(self.columns, columns)
        sources, features = offsets_of(self._lengths), np.flatnonzero(kept[self._owners])
        self._hold(np.concatenate([self.columns[kept], columns[~np.isin(columns, self.columns)]]))
        if not kept.all():
            keep_rows(self._triangle, sources[features], features, self._lengths)
        first, starts, places = int(kept.sum()), self._starts, offsets_of(self._lengths)
        if places[-1] > len(self._triangle):
            # Memory costs nothing until it is written to, so grow by much and copy seldom.
            used = self._triangle[: places[starts[first]]]
            size = min(16 * places[-1], MAX_GRAM_BYTES // used.itemsize)
            self._triangle = np.empty(size, used.dtype)
            self._triangle[: len(used)] = used
        while first < len(self.columns):
            room = starts[first] + _STRIP_CELLS // starts[-1]
            last = max(int(np.searchsorted(starts, room, side="right")) - 1, first + 1)
            gram = self._regression.gram(
                self.columns[first:last], self.columns[:last] if first else None
            )
            lengths = self._lengths[starts[first] : starts[last]]
            append_rows(
                np.ascontiguousarray(gram), lengths, self._triangle[places[starts[first]] :]
            )
            first = last

    def place(self, solution: Solution) -> Floats:
        """The coefficients [feature, component] of this set's columns."""
        out = np.zeros(self._cross.shape[::-1])
        if len(out):
            near = np.searchsorted(self._sorted, solution.features).clip(max=len(out) - 1)
            held = self._sorted[near] == solution.features
            out[self._order[near[held]]] = solution.coefficients[held]
        return out

    @property
    def parallel(self) -> int:
        """How many penalties to solve at once. A large set is bound by memory, which two cores
        read faster than one (1.4x on the benchmark `polygenic`). The answer is the same on any
        number of cores."""
        return 2 if self._work > _PARALLEL_WORK else 1

    def solve(
        self, penalties: Floats, starts: list[Floats], tolerance: float
    ) -> list[tuple[Solution, float]]:
        """The solutions among these columns, with their relative duality gaps."""
        betas = [np.array(start.T, self._triangle.dtype, order="C") for start in starts]
        gaps = [np.inf] * len(betas)

        def improve(tolerance: float, epochs: int, k: int) -> None:
            limits, last = penalties[k] * self._weights, np.empty((2, *self._cross.shape))
            gaps[k] = descend(
                self._triangle, self._starts, self._cross, self._variance, limits, betas[k],
                tolerance, epochs, last,
            )  # fmt: skip
            if gaps[k] > tolerance and len(self._features) > 2 * _SUBPROBLEM_FEATURES:
                self._solve_subproblem(betas[k], limits, *last)

        if (epochs := min(_POLISH_WORK // self._work, _POLISH_EPOCHS)) >= 10:
            improve(min(_TIGHT, tolerance), epochs, 0)
        epochs = min(max(_CALL_WORK // self._work, 20), 2000)
        for _ in range(_MAX_EPOCHS // epochs):
            if not (unsolved := [k for k, gap in enumerate(gaps) if gap > tolerance]):
                break
            thread_map(partial(improve, tolerance, epochs), unsolved)
        return list(zip(map(self._solution, betas), gaps, strict=True))

    def _solve_subproblem(
        self, beta: Array, limits: Floats, step: Floats, gradient: Floats
    ) -> None:
        """Solve closely for the few columns that still move, with the others held.

        Nearly equal columns, such as SNPs in tight linkage, trade weight over hundreds of epochs.
        This halves the time on the mice.
        """
        sizes = np.diff(self._starts)
        moves = np.bincount(self._owners, np.square(step).sum(axis=0)) / (sizes * limits**2)
        order = np.argsort(-moves, kind="stable")
        chosen = np.sort(order[np.cumsum(sizes[order]) <= _SUBPROBLEM_FEATURES])
        if not len(chosen):
            return
        features, starts = stacked_indices(self._starts, chosen), offsets_of(sizes[chosen])
        rows = offsets_of(self._lengths)[np.maximum.outer(features, features)]
        gram = self._triangle[rows + np.minimum.outer(features, features)].astype(np.float64)
        triangle = gram[np.arange(len(gram)) < np.repeat(starts[1:], sizes[chosen])[:, None]]
        part = np.array(beta[:, features], np.float64, order="C")
        cross = np.ascontiguousarray(gradient[:, features] + part @ gram)
        # Any variance that keeps the objective positive will do: only the steps matter.
        variance = self._variance + 2 * abs(float(np.vdot(part, cross)))
        descend(
            triangle, starts, cross, variance, limits[chosen], part, _TIGHT,
            _SUBPROBLEM_EPOCHS, np.empty((2, *part.shape)),
        )  # fmt: skip
        beta[:, features] = part

    def _solution(self, beta: Array) -> Solution:
        active = np.zeros(len(self.columns), np.bool_)
        active[self._owners[beta.any(axis=0)]] = True
        used = active[self._owners]
        return Solution(self.columns[active], self._features[used], beta.T[used].astype(np.float64))
