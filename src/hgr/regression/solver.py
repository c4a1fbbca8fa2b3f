"""The one group-lasso solver, for tables, marginals, genotypes and clusters.

It minimises `mean(residual²) / 2 + penalty · Σ w_j · sd(f_j)` along falling penalties, in a loop:
choose a working set by score, solve a batch of penalties on it, and check them against every
column in one pass. That pass proves their duality gaps or finds the columns that violate them, and
it scores the columns for the next batch.

A gain quoted here is the time without a device over the time with it, on a job of
benchmarks/lasso.py or on six traits of the mice, down to a tenth of the first penalty.
"""

import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from hgr.base.arrays import Floats, Ints, offsets_of, stacked_indices
from hgr.base.progress import track
from hgr.base.threads import one_blas_thread
from hgr.errors import ConvergenceWarning, InputError
from hgr.genome.features import SnpFeatures
from hgr.regression.features import TableFeatures
from hgr.regression.least_squares import Check, Regression, RowRegression
from hgr.regression.working_set import MAX_GRAM_BYTES, Solution, WorkingSet

TOLERANCE = 1e-4
MAX_PENALTIES = 10_000
_INACTIVE_FEATURES = 800  # that the working set may always hold
_FEW_COLUMNS = 400  # counting their pairs costs no more than checking a path on the rows
_MARGIN = 0.99  # a column this near its threshold may cross it
# The penalties checked in one pass (8x on `sparse`), and the size of their residuals.
_MAX_BATCH, _BATCH_CELLS = 32, 1 << 23
_LEAST_RATIO, _PAST_BEST = 1e-3, 4  # the latter in steps of a sixth of the penalty
_COMPARED, _MAX_COMPARED = 256, 5000  # features searched for duplicates at a time


@dataclass(frozen=True, eq=False)
class Solutions:
    """The path. `columns` are those ever active, in order of entry.

    `penalties` are on the target's scale. `coefficients` [penalty, feature, component] and their
    `norms` [penalty, column] are for the whitened target.
    """

    penalties: Floats
    weights: Floats
    columns: Ints
    coefficients: Floats
    norms: Floats
    gaps: Floats


def penalty_weights(regression: Regression, chance: float = 0.05) -> Floats:
    """w_j: the root of what a χ² with column j's degrees of freedom passes with `chance` / p."""
    sizes = regression.sizes
    by_size = np.zeros(sizes.max() + 1)
    met = np.flatnonzero(np.bincount(sizes)[1:]) + 1
    by_size[met] = np.sqrt(chdtri(met * regression.target.width, chance / len(sizes)))
    return by_size[sizes]


def solve_path(
    regression: Regression,
    penalties: Floats | None = None,
    n_penalties: int = 100,
    min_ratio: float | None = None,
    max_active: int | None = None,
    tolerance: float = TOLERANCE,
) -> Solutions:
    """Solve at `penalties`, or from the one that selects nothing down to `min_ratio` times it.

    The path ends early once `max_active` columns are active.
    """
    _check_options(n_penalties, min_ratio, max_active, tolerance)
    # On genotypes the time goes to hgr's own threads.
    with one_blas_thread() if isinstance(regression.features, SnpFeatures) else nullcontext():
        solver = _PathSolver(regression, tolerance)
        if penalties is None and min_ratio is None:
            min_ratio = _default_ratio(solver, max_active)
        grid = _grid(solver, penalties, n_penalties, min_ratio)
        path = list(track(solver.along(grid, max_active), "Solving the path", len(grid)))
    solutions, gaps = [solution for solution, _ in path], np.array([gap for _, gap in path])
    if gaps.max() > tolerance:
        warnings.warn(
            f"The lasso did not converge at {np.count_nonzero(gaps > tolerance)} of {len(gaps)} "
            f"penalties: the largest relative duality gap is {gaps.max():.1e}.",
            ConvergenceWarning,
            stacklevel=3,
        )
    columns, coefficients, norms = _tabulate(regression, solutions, solver.weights)
    shown = grid[: len(path)] * regression.target.scale
    return Solutions(shown, solver.weights, columns, coefficients, norms, gaps.clip(min=0))


def _check_options(
    count: int, ratio: float | None, max_active: int | None, tolerance: float
) -> None:
    if not (isinstance(count, int | np.integer) and 1 <= count <= MAX_PENALTIES):
        raise InputError(
            f"n_penalties must be a whole number from 1 to {MAX_PENALTIES:,}, not {count}."
        )
    if ratio is not None and not 0 < ratio < 1:
        raise InputError(f"min_ratio must be between 0 and 1, not {ratio}.")
    if max_active is not None and max_active < 1:
        raise InputError(f"max_active must be at least 1, not {max_active}.")
    if not 0 < tolerance < 1:
        raise InputError(f"The tolerance must be between 0 and 1, not {tolerance}.")


def _grid(solver: "_PathSolver", given: Floats | None, count: int, ratio: float | None) -> Floats:
    """The penalties for the whitened target."""
    if given is None:
        return solver.largest * np.geomspace(1, ratio or 1, count)
    grid = np.array(given, np.float64, ndmin=1) / solver.regression.target.scale
    falling = grid.ndim == 1 and 0 < len(grid) <= MAX_PENALTIES and (np.diff(grid) < 0).all()
    if not (falling and grid[-1] > 0 and np.isfinite(grid[0])):
        raise InputError(f"Give 1 to {MAX_PENALTIES:,} positive penalties, largest first.")
    return grid


def _default_ratio(solver: "_PathSolver", max_active: int | None) -> float:
    """Well past the penalty that predicts best. Unless the whole path is cheap, a rough one finds
    that by generalised cross-validation."""
    regression, weights = solver.regression, solver.weights
    snps = not isinstance(regression.features, TableFeatures)
    if regression.offsets[-1] < regression.n and (not snps or solver.usable <= 1000):
        return _LEAST_RATIO
    ratios = np.geomspace(1, _LEAST_RATIO, 40)
    grid, width = solver.largest * ratios, regression.target.width
    pilot, errors = _PathSolver(regression, 3e-3), list[float]()
    pilot.batch = 1  # each further step costs more than all those before it
    for penalty, (solution, _) in zip(grid, pilot.along(grid, max_active), strict=False):
        columns, coefficients = solution.columns, solution.coefficients
        norms, costs = regression.norms(coefficients, columns, 1)[:, 0], penalty * weights[columns]
        # By the conditions of optimality; and the degrees of freedom of Yuan and Lin (2006).
        explained = np.vdot(coefficients, regression.cross(columns)) + costs @ norms
        used = np.sum(1 + (width * regression.sizes[columns] - 1) * norms / (norms + costs)) / width
        free = max(1 - (used + 1 + regression.rank) / regression.n, 1e-9)
        errors.append((regression.variance.trace() - explained) / free**2)
        if len(errors) > np.argmin(errors) + _PAST_BEST:
            break
    return float(min(ratios[len(errors) - 1], 0.9 if snps else 0.05))


class _PathSolver:
    """The working set and the columns' scores, which pass from one batch to the next."""

    def __init__(self, regression: Regression, tolerance: float) -> None:
        self.regression, self.tolerance = regression, tolerance
        self.weights = penalty_weights(regression)
        self.usable = int(np.count_nonzero(regression.sizes))
        self.duplicates = np.zeros(len(self.weights), np.bool_)
        features, width = int(regression.offsets[-1]), regression.target.width
        rows = len(regression.y) if isinstance(regression, RowRegression) else features
        self.batch = int(np.clip(_BATCH_CELLS // (rows * width), 1, _MAX_BATCH))
        none = np.empty(0, np.int64)
        self.zero = Solution(none, none, np.empty((0, width)))
        cheap = features**2 <= np.clip(rows * self.usable / 2, 1000**2, 8000**2)
        small = self.usable <= _FEW_COLUMNS and cheap
        storage = np.float64 if small or tolerance < TOLERANCE else regression.features.storage
        self.working = WorkingSet(regression, self.weights, storage)
        if small:  # every column is held, so no batch needs a check (1.7x on 100,000 x 200)
            self.max_inactive, columns = self.usable, np.flatnonzero(regression.sizes)
            norms = regression.norms(regression.cross(columns), columns, 1)
            self._score(columns, norms, np.array([np.inf]))
        else:  # the dearer a pass, the more columns it pays to hold to save one
            inactive = _INACTIVE_FEATURES + 2 * int(np.sqrt(self.usable))
            self.max_inactive = inactive * self.usable // max(features, 1) + 1
            self._check([self.zero], np.array([np.inf]))
        self.largest = max(float(self.scores.max(initial=0)), 1e-12)

    def along(self, grid: Floats, max_active: int | None) -> Iterator[tuple[Solution, float]]:
        """Each penalty's solution and its gap over all columns."""
        done: list[Solution] = []
        violators = np.empty(0, np.int64)
        while len(done) < len(grid):
            active = (done[-1] if done else self.zero).columns
            penalties, columns = self._plan(grid[len(done) :], active, violators)
            if not self.working.fits(columns):
                if self.batch == 1:
                    _stop_for_memory(len(done))
                    return
                self.batch = 1  # which needs the fewest columns
                continue
            self.working.update(columns)
            count = len(penalties) if self._holds_all else min(len(penalties), self.batch)
            solutions, gaps = self._solve(done, grid[: len(done) + count], max_active)
            violators, good = violators[:0], len(solutions)
            if not self._holds_all:
                gaps, violators, good = self._verify(solutions, penalties[: len(solutions)])
            rough = [k for k in range(good) if gaps[k] > self.tolerance]
            if rough and not self.working.is_precise:  # single precision no longer suffices
                good, self.working = rough[0], WorkingSet(self.regression, self.weights, np.float64)
            for solution, gap in zip(solutions[:good], gaps, strict=False):
                done.append(solution)
                yield solution, gap
                if max_active is not None and len(solution.columns) >= max_active:
                    return

    def _plan(self, penalties: Floats, active: Ints, violators: Ints) -> tuple[Floats, Ints]:
        """The first few of `penalties`, and a working set for them."""
        most, inactive = self.max_inactive, ~np.isin(self.ranked, active)
        candidates, scores = self.ranked[inactive], self.scores[inactive]
        all_seen = len(candidates) + len(active) == self.usable
        if not (all_seen and len(candidates) <= most and self.working.fits(self.ranked)):
            # A batch ends where a column that is not held may enter (1.7x on `sparse` over
            # batches of 8), or one that the last pass did not score (2.5x on the mice).
            floor = max(scores[most] if most < len(scores) else 0.0, self.unscored_bound)
            count = max(int(np.count_nonzero(_MARGIN * penalties > floor)), 1)
            penalties = penalties[: min(count + -count % self.working.parallel, self.batch)]
            candidates = candidates[scores >= _MARGIN * penalties[-1]][: 2 * most]
        # Other columns leave (1.6x on the mice), but not while a penalty is being solved again,
        # or two sets could take turns for ever.
        kept = self.working.columns if len(violators) else active
        columns = np.concatenate([kept, active, violators[: 2 * most], candidates])
        return penalties, columns[np.sort(np.unique(columns, return_index=True)[1])]

    def _solve(
        self, done: list[Solution], grid: Floats, max_active: int | None
    ) -> tuple[list[Solution], list[float]]:
        """Solve the rest of `grid` on the working set."""
        solutions, gaps = list[Solution](), list[float]()
        earlier, last = map(self.working.place, [self.zero, self.zero, *done][-2:])
        for k in range(len(done), len(grid), self.working.parallel):
            penalties = grid[k : k + self.working.parallel]
            # The path is nearly straight, so a start continues the last step (1.25x on the mice).
            steps = (grid[k - 1] - penalties) / (grid[k - 2] - grid[k - 1]) if k > 1 else 0
            steps = np.minimum(steps, np.arange(1, len(penalties) + 1))
            starts = [last + (last - earlier) * (last != 0) * step for step in steps]
            # The margin is for the rounding by which the checked gap differs from this one.
            for solution, gap in self.working.solve(penalties, starts, 0.85 * self.tolerance):
                solutions.append(solution)
                gaps.append(gap)
                earlier, last = last, self.working.place(solution)
            if max_active is not None and len(solutions[-1].columns) >= max_active:
                break
        return solutions, gaps

    def _verify(
        self, solutions: list[Solution], penalties: Floats
    ) -> tuple[list[float], Ints, int]:
        """The gaps over all columns, the violators, and how many solutions come before any."""
        check = self._check(solutions, penalties)
        excess = check.norms / (self.weights[check.columns, None] * penalties)
        worst = excess.max(axis=0, initial=1)
        norms = self.regression.norms
        costs = [
            self.weights[s.columns] @ norms(s.coefficients, s.columns, 1)[:, 0] for s in solutions
        ]
        primal = check.squares / 2 + penalties * costs
        gaps = 1 - (check.products / worst - check.squares / (2 * worst**2)) / primal
        outside = ~np.isin(check.columns, self.working.columns) & ~self.duplicates[check.columns]
        beyond = excess[outside] > np.where(gaps > self.tolerance, 1, 1 + self.tolerance)
        failed = np.flatnonzero(beyond.any(axis=0))
        worst_first = np.argsort(-excess[outside].max(axis=1), kind="stable")
        violators = check.columns[outside][worst_first][beyond[worst_first].any(axis=1)]
        return gaps.tolist(), violators, failed[0] if len(failed) else len(solutions)

    def _check(self, solutions: list[Solution], penalties: Floats) -> Check:
        """One pass over all columns, which also scores them."""
        coefficients = np.stack([self.working.place(solution) for solution in solutions])
        count = len(solutions[-1].columns) + 2 * self.max_inactive
        held = self.working.columns
        check = self.regression.check(held, coefficients, self.weights, penalties, count)
        self._score(check.columns, check.norms[:, -2:], penalties[-2:])
        return check

    def _score(self, columns: Ints, norms: Floats, penalties: Floats) -> None:
        """Rank the columns by the penalty at which each would enter, going by their `norms`."""
        history = norms / self.weights[columns, None]
        scores = history[:, -1]
        self._drop_duplicates(columns, scores)
        self.unscored_bound = float(scores.min()) if len(columns) < self.usable else 0.0
        if len(penalties) > 1:
            # The score of a column in linkage with an active one falls with the penalty, and may
            # never reach it. So scores are extrapolated (1.3x on `small` and on the mice).
            slopes = ((history[:, 0] - scores) / (penalties[0] - penalties[1])).clip(-0.5, 0.9)
            later = (scores - slopes * penalties[1]) / (1 - slopes / _MARGIN)
            scores = np.where(scores < _MARGIN * penalties[1], later, scores)
        # Rounded, so that the last bits of a sum cannot change the order of descent.
        order = np.lexsort((columns, -scores.astype(np.float32)))
        order = order[~self.duplicates[columns[order]]]
        self.ranked, self.scores = columns[order], scores[order]

    def _drop_duplicates(self, columns: Ints, scores: Floats) -> None:
        """The lasso may share an effect in any way among columns that say the same, such as SNPs
        in complete linkage. Using only the first is a solution that rounding cannot change."""
        held = self.working.columns
        order = np.flatnonzero(~self.duplicates[columns])
        order = order[np.argsort(-scores[order])][: len(held) + 2 * self.max_inactive]
        found = np.setdiff1d(_duplicates(self.regression, columns[order], scores[order]), held)
        self.duplicates[found] = True
        self.usable -= len(found)

    @property
    def _holds_all(self) -> bool:
        """Whether the working set's gaps are those over all columns, and need no check."""
        return self.working.is_precise and len(self.working.columns) == self.usable


def _stop_for_memory(solved: int) -> None:
    reason = f"the columns in play need more than {MAX_GRAM_BYTES / 1e9:g} GB"
    if not solved:
        raise InputError(f"The lasso cannot start: {reason}.")
    message = f"The path stops after {solved} penalties: {reason}."
    warnings.warn(message, ConvergenceWarning, stacklevel=5)


def _tabulate(
    regression: Regression, solutions: list[Solution], weights: Floats
) -> tuple[Ints, Floats, Floats]:
    """The columns in order of entry, and every solution's coefficients and norms for them."""
    listed = np.concatenate([solution.columns for solution in solutions])
    steps = np.repeat(np.arange(len(solutions)), [len(each.columns) for each in solutions])
    stacked = np.concatenate([solution.coefficients for solution in solutions])
    sizes = regression.norms(stacked, listed, 1)[:, 0]
    distinct, first, index = np.unique(listed, return_index=True, return_inverse=True)
    # Of columns that enter together, the one that has gone furthest came first.
    order = np.lexsort((-sizes[first] / weights[distinct], steps[first]))
    columns, places = distinct[order], np.argsort(order)[index]
    table = np.zeros((len(solutions), len(columns)))
    table[steps, places] = sizes
    starts = offsets_of(regression.sizes[columns])
    coefficients = np.zeros((len(solutions), starts[-1], regression.target.width))
    coefficients[np.repeat(steps, regression.sizes[listed]), stacked_indices(starts, places)] = (
        stacked
    )
    return columns, coefficients, table


def _duplicates(regression: Regression, columns: Ints, scores: Floats) -> Ints:
    """Those of `columns`, sorted by falling `scores`, that equal one at an earlier position."""
    tied = -np.diff(scores) < 1e-11 * scores[1:]
    follows, leads = np.append(False, tied), np.append(tied, False)
    if not tied.any():
        return columns[:0]
    columns, opens = columns[follows | leads], np.flatnonzero(~follows[follows | leads])
    # Duplicates tie, so only ties are compared, a few whole runs of them at a time.
    parts = offsets_of(regression.sizes[columns])[opens] // _COMPARED
    found = [columns[:0]]
    for part in np.split(columns, opens[1:][np.diff(parts) > 0]):
        part = np.sort(part)
        part = part[np.cumsum(regression.sizes[part]) <= _MAX_COMPARED]
        starts = offsets_of(regression.sizes[part])[:-1]
        squares = np.square(regression.gram(part))
        # The inner products of the columns' projections, which are equal only for duplicates.
        products = np.add.reduceat(np.add.reduceat(squares, starts), starts, axis=1)
        own = products.diagonal()
        same = products > (1 - 1e-10) * np.maximum.outer(own, own)
        same &= regression.sizes[part] == regression.sizes[part, None]
        found.append(part[np.tril(same, -1).any(axis=1)])
    return np.concatenate(found)
