"""The one group-lasso solver, for tables, marginals, genotypes and clusters.

It minimises `mean(residual²) / 2 + penalty · Σ w_j · sd(f_j)` along falling penalties. Several
penalties are solved on a working set of likely columns, and then held against every column in
one pass. That pass proves their duality gaps, or finds the columns that were missed, and it ranks
the columns for the next batch.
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
from hgr.regression.least_squares import Check
from hgr.regression.least_squares import Regression as Problem
from hgr.regression.least_squares import RowRegression as RowProblem
from hgr.regression.working_set import MAX_GRAM_BYTES, Solution, WorkingSet

TOLERANCE = 1e-4
MAX_PENALTIES = 10_000
_ROOM = 800  # inactive features that the working set may always hold
_FEW_COLUMNS = 400  # counting their pairs costs no more than checking a path on the rows
_MARGIN = 0.99  # a column this near its threshold may cross it
_MAX_BATCH, _BATCH_CELLS = 32, 1 << 23  # penalties checked at once, and their residuals' size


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


def penalty_weights(problem: Problem, chance: float = 0.05) -> Floats:
    """w_j: the root of what a χ² with column j's degrees of freedom passes with `chance` / p."""
    sizes = problem.sizes
    by_size = np.zeros(sizes.max() + 1)
    met = np.flatnonzero(np.bincount(sizes)[1:]) + 1
    by_size[met] = np.sqrt(chdtri(met * problem.target.width, chance / len(sizes)))
    return by_size[sizes]


def solve_path(
    problem: Problem,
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
    with one_blas_thread() if isinstance(problem.features, SnpFeatures) else nullcontext():
        walk = _Walk(problem, tolerance)
        grid = _grid(walk, penalties, n_penalties, min_ratio)
        path = list(track(walk.along(grid, max_active), "Solving the path", len(grid)))
    solutions, gaps = [solution for solution, _ in path], np.array([gap for _, gap in path])
    if gaps.max() > tolerance:
        warnings.warn(
            f"The lasso did not converge at {np.count_nonzero(gaps > tolerance)} of {len(gaps)} "
            f"penalties: the largest relative duality gap is {gaps.max():.1e}.",
            ConvergenceWarning,
            stacklevel=3,
        )
    columns, coefficients, norms = _tabulate(problem, solutions, walk.weights)
    shown = grid[: len(path)] * problem.target.scale
    return Solutions(shown, walk.weights, columns, coefficients, norms, gaps.clip(min=0))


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


def _grid(walk: "_Walk", given: Floats | None, count: int, ratio: float | None) -> Floats:
    """The penalties for the whitened target."""
    if given is None:
        return walk.largest * np.geomspace(1, ratio or _default_ratio(walk.problem, walk), count)
    grid = np.array(given, np.float64, ndmin=1) / walk.problem.target.scale
    falling = grid.ndim == 1 and 0 < len(grid) <= MAX_PENALTIES and (np.diff(grid) < 0).all()
    if not (falling and grid[-1] > 0 and np.isfinite(grid[0])):
        raise InputError(f"Give 1 to {MAX_PENALTIES:,} positive penalties, largest first.")
    return grid


def _default_ratio(problem: Problem, walk: "_Walk") -> float:
    tall = problem.offsets[-1] < problem.n
    if not isinstance(problem.features, SnpFeatures) or (tall and walk.usable <= 1000):
        return 1e-3 if tall else 0.05
    # Down to where chance alone would let in a SNP for every ten people, or a thousand SNPs.
    by_chance = min(problem.n / 10, 1000, len(problem.sizes) / 2)
    widest = np.argmax(problem.sizes)
    shrink = penalty_weights(problem, by_chance)[widest] / walk.weights[widest]
    noise = np.sqrt(problem.variance.trace() / problem.target.width / problem.n)
    return float(np.clip(shrink * noise / walk.largest, 1e-3, 0.9))


class _Walk:
    """The state that passes from one batch of penalties to the next."""

    def __init__(self, problem: Problem, tolerance: float) -> None:
        self.problem, self.tolerance = problem, tolerance
        self.weights = penalty_weights(problem)
        self.usable = int(np.count_nonzero(problem.sizes))
        rows = len(problem.y) if isinstance(problem, RowProblem) else problem.offsets[-1]
        self.batch = int(np.clip(_BATCH_CELLS // (rows * problem.target.width), 1, _MAX_BATCH))
        none = np.empty(0, np.int64)
        self.zero = Solution(none, none, np.empty((0, problem.target.width)))
        features = int(problem.offsets[-1])
        cheap = features**2 <= np.clip(rows * self.usable / 2, 1000**2, 8000**2)
        self.spare = (_ROOM + 2 * int(np.sqrt(self.usable))) * self.usable // max(features, 1) + 1
        small = self.usable <= _FEW_COLUMNS and cheap
        storage = np.float64 if small or tolerance < TOLERANCE else problem.features.storage
        self.members = WorkingSet(problem, self.weights, storage)
        self.twins = np.zeros(len(self.weights), np.bool_)  # equal to an earlier column
        if small:
            self.spare = self.usable
            columns = np.flatnonzero(problem.sizes)
            self._rank(
                columns, problem.norms(problem.cross(columns), columns, 1), np.array([np.inf])
            )
        else:
            self._check([self.zero], np.array([np.inf]))
        self.largest = max(float(self.scores.max(initial=0)), 1e-12)

    def along(self, grid: Floats, max_active: int | None) -> Iterator[tuple[Solution, float]]:
        """Each penalty's solution and its gap over all columns."""
        done: list[Solution] = []
        drafts: list[Solution] = []  # solved, but with a column missing
        missed = np.empty(0, np.int64)
        while len(done) < len(grid):
            active = (done[-1] if done else self.zero).columns
            penalties = self._prepare(grid[len(done) :], active, missed)
            if not len(penalties):  # one penalty at a time needs the fewest columns
                penalties = self._prepare(grid[len(done) :][:1], active, missed, thrifty=True)
            if not len(penalties):
                _stop_for_memory(len(done))
                return
            drafts, gaps = self._solve(done, drafts, grid[: len(done) + len(penalties)], max_active)
            missed, good = missed[:0], len(drafts)
            if not self._holds_all:
                gaps, missed, good = self._verify(drafts, penalties[: len(drafts)])
            rough = [k for k in range(good) if gaps[k] > self.tolerance]
            if rough and not self.members.is_precise:  # single precision no longer suffices
                good, self.members = rough[0], WorkingSet(self.problem, self.weights, np.float64)
            for solution, gap in zip(drafts[:good], gaps, strict=False):
                done.append(solution)
                yield solution, gap
                if max_active is not None and len(solution.columns) >= max_active:
                    return
            drafts = drafts[good:]

    def _prepare(self, ahead: Floats, active: Ints, missed: Ints, thrifty: bool = False) -> Floats:
        """Choose the next penalties, none if memory forbids, and set the working set for them."""
        members, room = self.members, self._room(len(active))
        idle = ~np.isin(self.ranked, active)
        candidates, scores = self.ranked[idle], self.scores[idle]
        if len(candidates) + len(active) == self.usable and len(candidates) <= room and not thrifty:
            penalties, wanted = ahead, candidates
        else:
            floor = max(scores[room] if room < len(scores) else 0.0, self.horizon)
            reach = max(int(np.count_nonzero(_MARGIN * ahead > floor)), 1)
            penalties = ahead[: min(reach + -reach % members.lanes, self.batch)]
            wanted = candidates[scores >= _MARGIN * penalties[-1]][: 2 * room]
        needed = np.concatenate([active, missed[: 2 * room]])
        wanted = np.concatenate([needed, wanted[~np.isin(wanted, needed)]])
        useful = np.isin(members.columns, wanted)
        # Nothing leaves while a penalty is being redone, or the two could take turns for ever.
        if not len(missed) and np.count_nonzero(~useful) > (0 if thrifty else len(useful) // 10):
            members.keep(useful)
        fresh = wanted[~np.isin(wanted, members.columns)]
        if not members.fits(np.concatenate([members.columns, fresh])):
            return ahead[:0]
        members.add(fresh)
        return penalties if self._holds_all else penalties[: self.batch]

    def _solve(
        self, done: list[Solution], drafts: list[Solution], grid: Floats, max_active: int | None
    ) -> tuple[list[Solution], list[float]]:
        """Solve the rest of `grid` on the working set, from `drafts` as far as they go."""
        members, solved, gaps = self.members, list[Solution](), list[float]()
        recent = [members.place(solution) for solution in [self.zero, self.zero, *done][-2:]]
        for first in range(len(done), len(grid), members.lanes):
            penalties, (earlier, last) = grid[first : first + members.lanes], recent[-2:]
            guesses = [members.place(d) for d in drafts[len(solved) :][: len(penalties)]]
            for lane, penalty in list(enumerate(penalties))[len(guesses) :]:
                # The path is nearly straight between neighbouring penalties.
                before = grid[max(first - 2, 0) : first]
                steps = (before[1] - penalty) / (before[0] - before[1]) if first > 1 else 0
                guesses.append(last + (last - earlier) * (last != 0) * min(steps, lane + 1))
            for solution, gap in members.solve(penalties, guesses, 0.85 * self.tolerance):
                solved.append(solution)
                gaps.append(gap)
                recent = [recent[-1], members.place(solution)]
            if max_active is not None and len(solved[-1].columns) >= max_active:
                break
        return solved, gaps

    def _verify(self, drafts: list[Solution], penalties: Floats) -> tuple[list[float], Ints, int]:
        """The gaps over all columns, the columns missed, and how many drafts missed none."""
        check = self._check(drafts, penalties)
        excess = check.norms / (self.weights[check.columns, None] * penalties)
        worst = excess.max(axis=0, initial=1)
        norms = self.problem.norms
        costs = [
            self.weights[d.columns] @ norms(d.coefficients, d.columns, 1)[:, 0] for d in drafts
        ]
        primal = check.squares / 2 + penalties * costs
        gaps = 1 - (check.products / worst - check.squares / (2 * worst**2)) / primal
        outside = ~np.isin(check.columns, self.members.columns) & ~self.twins[check.columns]
        beyond = excess[outside] > np.where(gaps > self.tolerance, 1, 1 + self.tolerance)
        failed = np.flatnonzero(beyond.any(axis=0))
        worst_first = np.argsort(-excess[outside].max(axis=1), kind="stable")
        missed = check.columns[outside][worst_first][beyond[worst_first].any(axis=1)]
        return gaps.tolist(), missed, failed[0] if len(failed) else len(drafts)

    def _check(self, solutions: list[Solution], penalties: Floats) -> Check:
        members, active = self.members, len(solutions[-1].columns)
        coefficients = np.stack([members.place(solution) for solution in solutions])
        count = active + 2 * self._room(active)
        check = self.problem.check(members.columns, coefficients, self.weights, penalties, count)
        self._rank(check.columns, check.norms[:, -2:], penalties[-2:])
        return check

    def _rank(self, columns: Ints, norms: Floats, penalties: Floats) -> None:
        """Order the columns by `scores`: where they would enter, going by their last `norms`."""
        history = norms / self.weights[columns, None]
        scores = history[:, -1]
        self._set_aside_twins(columns, scores)
        # The columns that a screen left out score less than all it gave.
        self.horizon = float(scores.min()) if len(columns) < self.usable else 0.0
        if len(penalties) > 1:
            # A partner of an active column sinks with the penalty, and may never reach it.
            slopes = ((history[:, 0] - scores) / (penalties[0] - penalties[1])).clip(-0.5, 0.9)
            later = (scores - slopes * penalties[1]) / (1 - slopes / _MARGIN)
            scores = np.where(scores < _MARGIN * penalties[1], later, scores)
        # Rounded, so that the last bits of a sum cannot change the order of descent.
        order = np.lexsort((columns, -scores.astype(np.float32)))
        order = order[~self.twins[columns[order]]]
        self.ranked, self.scores = columns[order], scores[order]

    def _set_aside_twins(self, columns: Ints, scores: Floats) -> None:
        held = self.members.columns
        order = np.flatnonzero(~self.twins[columns])
        order = order[np.argsort(-scores[order])][: len(held) + 2 * self._room(len(held))]
        twins = np.setdiff1d(find_twins(self.problem, columns[order], scores[order]), held)
        self.twins[twins] = True
        self.usable -= len(twins)

    @property
    def _holds_all(self) -> bool:
        """Whether the working set's gaps are those over all columns, and need no check."""
        return self.members.is_precise and len(self.members.columns) == self.usable

    def _room(self, active: int) -> int:
        """How many inactive columns to hold: the dearer a pass, the more it pays to save one."""
        return self.spare + active // 4


def _stop_for_memory(solved: int) -> None:
    reason = f"the columns in play need more than {MAX_GRAM_BYTES / 1e9:g} GB"
    if not solved:
        raise InputError(f"The lasso cannot start: {reason}.")
    message = f"The path stops after {solved} penalties: {reason}."
    warnings.warn(message, ConvergenceWarning, stacklevel=5)


def _tabulate(
    problem: Problem, solutions: list[Solution], weights: Floats
) -> tuple[Ints, Floats, Floats]:
    """The columns in order of entry, and every solution's coefficients and norms for them."""
    listed = np.concatenate([solution.columns for solution in solutions])
    steps = np.repeat(np.arange(len(solutions)), [len(each.columns) for each in solutions])
    stacked = np.concatenate([solution.coefficients for solution in solutions])
    sizes = problem.norms(stacked, listed, 1)[:, 0]
    distinct, first, index = np.unique(listed, return_index=True, return_inverse=True)
    # Of columns that enter together, the one that has gone furthest came first.
    order = np.lexsort((-sizes[first] / weights[distinct], steps[first]))
    columns, places = distinct[order], np.argsort(order)[index]
    table = np.zeros((len(solutions), len(columns)))
    table[steps, places] = sizes
    starts = offsets_of(problem.sizes[columns])
    coefficients = np.zeros((len(solutions), starts[-1], problem.target.width))
    coefficients[np.repeat(steps, problem.sizes[listed]), stacked_indices(starts, places)] = stacked
    return columns, coefficients, table


# Columns that say exactly the same, such as SNPs in complete linkage.
#
# The lasso may share an effect among them in any way. Using only the first is as good a solution,
# and one that rounding cannot change.

_TIE, _SAME = 1e-11, 1e-10
_FEATURES_AT_ONCE, _MOST_FEATURES = 256, 5000


def find_twins(problem: Problem, columns: Ints, scores: Floats) -> Ints:
    """Those of `columns`, sorted by falling `scores`, that equal one at an earlier position."""
    tied = -np.diff(scores) < _TIE * scores[1:]
    follows, leads = np.append(False, tied), np.append(tied, False)
    if not tied.any():
        return columns[:0]
    columns, opens = columns[follows | leads], np.flatnonzero(~follows[follows | leads])
    # Twins tie, so only ties are compared, a few whole runs of them at a time.
    parts = offsets_of(problem.sizes[columns])[opens] // _FEATURES_AT_ONCE
    found = [columns[:0]]
    for part in np.split(columns, opens[1:][np.diff(parts) > 0]):
        part = np.sort(part)
        part = part[np.cumsum(problem.sizes[part]) <= _MOST_FEATURES]
        starts = offsets_of(problem.sizes[part])[:-1]
        squares = np.square(problem.gram(part))
        # The inner products of the columns' projections, which are equal only for twins.
        products = np.add.reduceat(np.add.reduceat(squares, starts), starts, axis=1)
        own = products.diagonal()
        same = products > (1 - _SAME) * np.maximum.outer(own, own)
        same &= problem.sizes[part] == problem.sizes[part, None]
        found.append(part[np.tril(same, -1).any(axis=1)])
    return np.concatenate(found)
