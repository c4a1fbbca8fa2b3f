"""The best columns of a problem of any width.

Subsets are searched inside a pool of likely columns. The residual is then held against all the
columns in one pass, and its best join the pool, until they are there already.
"""

from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from scipy.special import fdtrc

from hgr.core.arrays import Floats, Ints
from hgr.core.schema import offsets_of
from hgr.errors import InputError
from hgr.renyi.problem import Problem
from hgr.renyi.solver import penalty_weights
from hgr.renyi.subsets import Subsets

FALSE_DISCOVERIES = 0.05
MAX_CHOSEN_SIZE = 500
MAX_POOL_FEATURES = 12_000
# Given k, columns with up to this many features compete on the bound alone, as on the slides.
# Wider ones pay for what they would explain by chance.
_FREE_FEATURES = 7
_WHOLE_POOL = 64
_SMALL_POOL_FEATURES = 120  # up to here, more starting sets cost next to nothing
_NEGLIGIBLE = 1e-6
_MAX_ROUNDS = 30


@dataclass(frozen=True)
class Ranking:
    """Chosen `columns`, strongest first, with the least-squares fit of every leading part.

    `whitener` makes their features orthonormal in that order, `explained` (features, components)
    is the target in those directions, and the first m columns end at feature `ends[m]`.
    """

    columns: Ints
    ends: Ints
    whitener: Floats
    explained: Floats

    @classmethod
    def empty(cls, width: int) -> "Ranking":
        return cls(np.empty(0, np.int64), offsets_of([]), np.empty((0, 0)), np.empty((0, width)))

    @classmethod
    def of(cls, subsets: Subsets, pool: Ints, chosen: list[int]) -> "Ranking":
        whitener = subsets.whitener(chosen)
        explained = whitener @ subsets.cross[subsets.features(chosen)]
        return cls(pool[chosen], offsets_of(np.diff(subsets.starts)[chosen]), whitener, explained)

    def coefficients(self, size: int) -> Floats:
        """(features, components) of the first `size` columns' fit, and 0 for the others."""
        end = self.ends[size]
        return self.whitener[:end].T @ self.explained[:end]

    def steps(self) -> Floats:
        """The covariance (columns, components, components) that each column adds to the fit."""
        parts = np.split(self.explained, self.ends[1:])[:-1]
        width = self.explained.shape[1]
        return np.array([part.T @ part for part in parts]).reshape(len(parts), width, width)


def search(problem: Problem, k: int | None, *, fair: bool, thorough: bool) -> Ranking:
    """The best `k` columns, or without `k` all those that pass a test against chance.

    `fair` makes every column pay for its width. `thorough` also starts from the lasso path and
    from other first columns.
    """
    weights = penalty_weights(problem)
    chance = weights**2
    if not fair:
        chance = (chance - chance[problem.sizes <= _FREE_FEATURES].max(initial=0)).clip(min=0)
    ranking = Ranking.empty(problem.target.width)
    pool = np.flatnonzero(problem.sizes)
    if not len(pool) or k == 0:
        return ranking
    whole = len(pool) <= _WHOLE_POOL
    if not whole:
        pool = np.sort(_likeliest(problem, ranking, weights, 2 * (k or 8)))
    for round_ in range(_MAX_ROUNDS):
        subsets, first = _first_fit(problem, pool, k, chance[pool])
        earlier = np.searchsorted(pool, ranking.columns).tolist()
        starts = [first, subsets.greedy(len(first), earlier)] if earlier else [first]
        chosen = subsets.best(starts)
        if whole or round_ == _MAX_ROUNDS - 1:
            break
        ranking = Ranking.of(subsets, pool, chosen)
        likely = _likeliest(problem, ranking, weights, len(chosen))
        if np.isin(likely[: 4 + len(chosen) // 8], pool).all():
            break
        if problem.sizes[pool].sum() > MAX_POOL_FEATURES // 4:
            pool = ranking.columns
        pool = np.union1d(pool, likely)
    others = _other_starts(problem, subsets, chosen, weights[pool], thorough)
    chosen = subsets.ranked(subsets.best([chosen, *others]) if others else chosen)
    if k is None:  # swaps may have made a column redundant
        chosen = _significant(problem, subsets, chosen)
    return Ranking.of(subsets, pool, chosen)


def p_values(
    problem: Problem, gains: Floats, sizes: Ints, left: Floats | float, used: Ints | int
) -> Floats:
    """F tests of columns that add `gains`, in a fit of `used` features that leaves `left`."""
    width = problem.target.width
    free = np.maximum(problem.n - 1 - problem.rank - used, 1e-9)
    ratios = gains.clip(min=0) / sizes / (np.maximum(left, 1e-12) / free)
    return np.asarray(fdtrc(sizes * width, free * width, ratios))


def _likeliest(problem: Problem, ranking: Ranking, weights: Floats, size: int) -> Ints:
    """The other columns that go best with the residual, best first: enough for a set of `size`."""
    count = size + (16 if len(weights) < 5000 else 400 + size)
    fit = ranking.coefficients(len(ranking.columns))[None]
    check = problem.check(ranking.columns, fit, weights, np.array([np.inf]), count + size)
    # Rounded, so that equal columns stay in their own order.
    scores = (check.norms[:, 0] / weights[check.columns]).astype(np.float32)
    ranked = check.columns[np.argsort(-scores, kind="stable")]
    return ranked[~np.isin(ranked, ranking.columns)][:count]


def _first_fit(
    problem: Problem, pool: Ints, k: int | None, chance: Floats
) -> tuple[Subsets, list[int]]:
    """The pool's own problem, and its forward selection."""
    sizes = problem.sizes[pool]
    if sizes.sum() > MAX_POOL_FEATURES:
        raise InputError(
            f"The search takes {MAX_POOL_FEATURES:,} levels at once, and the likely columns have "
            f"{sizes.sum():,}: ask for fewer, or leave out those with the most levels."
        )
    total, per_row = float(problem.variance.trace()), problem.n * problem.target.width
    gram = np.ascontiguousarray(problem.gram(pool), np.float64)
    subsets = Subsets(gram, problem.cross(pool), offsets_of(sizes), chance * total / per_row)
    chosen = _significant(problem, subsets) if k is None else subsets.greedy(k)
    if np.ptp(chance) > 0:
        # Chance gains scale with the noise, which only a first fit shows.
        used = min(sizes[chosen].sum() / problem.n, 1)
        left = total - subsets.value(chosen) - subsets.costs[chosen].sum()
        subsets = replace(subsets, costs=chance * min(total, (left + used * total)) / per_row)
        chosen = _significant(problem, subsets) if k is None else subsets.greedy(k)
    return subsets, chosen


def _other_starts(
    problem: Problem, subsets: Subsets, chosen: list[int], weights: Floats, thorough: bool
) -> list[list[int]]:
    """Sets as large as `chosen` from which swaps may reach a better one."""
    size, starts = len(chosen), []
    if not 1 < size < len(weights):
        return []
    if thorough:
        entered = subsets.lasso_entrants(size, weights, float(problem.variance.trace()))
        starts.append(subsets.greedy(size, entered))
    if len(subsets.gram) <= min(_SMALL_POOL_FEATURES, problem.n / 2):
        starts.append(subsets.backward(size))
        if thorough and len(weights) <= 20:
            starts += [subsets.greedy(size, [j]) for j in range(len(weights)) if j not in chosen]
    return starts


def _significant(problem: Problem, subsets: Subsets, order: list[int] | None = None) -> list[int]:
    """Forward steps up to the last whose p-value passes Benjamini and Hochberg's line."""
    columns: list[int] = []
    left, used, size = float(problem.variance.trace()), 0, 0
    steps = subsets.forward(order or (), order)
    for column, gain in islice(steps, MAX_CHOSEN_SIZE):
        columns.append(column)
        width = subsets.starts[column + 1] - subsets.starts[column]
        left, used = left - gain, used + width
        p_value = p_values(problem, np.array(gain), width, left, used)
        if gain > _NEGLIGIBLE and p_value < FALSE_DISCOVERIES * len(columns) / len(problem.sizes):
            size = len(columns)
        elif len(columns) > size + 2:  # a weak step may still open the way for a strong one
            break
    return columns[:size]
