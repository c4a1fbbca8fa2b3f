"""The best columns of a regression of any width.

Subsets are searched inside a pool of likely columns. The residual is then held against all the
columns in one pass, and its best join the pool, until they are there already.
"""

from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from scipy.special import fdtrc

from hgr.base.arrays import Bools, Floats, Ints, offsets_of
from hgr.base.stats import LEVEL
from hgr.regression.least_squares import Regression
from hgr.regression.solver import penalty_weights
from hgr.selection.pool import MAX_POOL_FEATURES, WIDE, Pool
from hgr.selection.subsets import Subsets

MAX_CHOSEN_SIZE = 500
# Given k, columns with up to this many features compete on the bound alone, as on the slides.
# Wider ones pay for what they would explain by chance.
_FREE_FEATURES = 7
_WHOLE_POOL = 64
_SMALL_POOL_FEATURES = 120  # up to here a start by backward steps is free, and adds 0.01 to R²
_NEGLIGIBLE = 1e-6
_MAX_ROUNDS = 30


@dataclass(frozen=True)
class Ranking:
    """Chosen `columns`, strongest first, with the least-squares fit of every leading part.

    The columns' features lie at `offsets`. `directions` (features, directions) are orthonormal,
    and the first m columns span those before `ends[m]`. `explained` is the target along each.
    """

    columns: Ints
    offsets: Ints
    ends: Ints
    directions: Floats
    explained: Floats
    converged: bool = True  # no other column, and no swap, was left to try

    @classmethod
    def empty(cls, width: int) -> "Ranking":
        none = offsets_of([])
        return cls(np.empty(0, np.int64), none, none, np.empty((0, 0)), np.empty((0, width)))

    @classmethod
    def of(cls, subsets: Subsets, pool: Pool, chosen: list[int]) -> "Ranking":
        whitener = subsets.whitener(chosen)
        return cls(
            columns=pool.columns[chosen],
            offsets=offsets_of(pool.sizes[chosen]),
            ends=offsets_of(np.diff(pool.starts)[chosen]),
            directions=pool.in_features(whitener.T, chosen),
            explained=whitener @ subsets.cross[subsets.features(chosen)],
        )

    def coefficients(self, size: int) -> Floats:
        """(features, components) of the first `size` columns' fit, and 0 for the others."""
        end = self.ends[size]
        return self.directions[:, :end] @ self.explained[:end]

    def steps(self) -> Floats:
        """The covariance (columns, components, components) that each column adds to the fit."""
        parts = np.split(self.explained, self.ends[1:])[:-1]
        width = self.explained.shape[1]
        return np.array([part.T @ part for part in parts]).reshape(len(parts), width, width)


def search(regression: Regression, k: int | None, *, fair: bool) -> Ranking:
    """The best `k` columns, or without `k` all those that pass a test against chance.

    `fair` makes every column pay for its width.
    """
    weights = penalty_weights(regression)
    chance = weights**2
    if not fair:
        chance = (chance - chance[regression.sizes <= _FREE_FEATURES].max(initial=0)).clip(min=0)
    chance = chance + weights**2 * (regression.design_effects - 1)
    ranking = Ranking.empty(regression.target.width)
    if k == 0 or not regression.sizes.any():
        return ranking
    allowed = _worth_searching(regression, k or 0)
    columns = np.flatnonzero(allowed)
    whole = len(columns) <= max(_WHOLE_POOL, 3 * (k or 0))
    if (vetted := regression.vetted(k)) is not None:
        columns, whole = vetted, True
    if not len(columns):
        return ranking
    if not whole:
        columns = np.sort(_likeliest(regression, ranking, weights, allowed, 2 * (k or 8)))
    for round_ in range(_MAX_ROUNDS):
        pool = Pool.of(regression, columns)
        subsets, first = _first_fit(regression, pool, k, chance[columns])
        earlier = np.searchsorted(columns, ranking.columns).tolist()
        chosen = subsets.best([first, subsets.greedy(len(first), earlier)] if earlier else [first])
        if whole or round_ == _MAX_ROUNDS - 1:
            break
        ranking = Ranking.of(subsets, pool, chosen)
        likely = _likeliest(regression, ranking, weights, allowed, len(chosen))
        if np.isin(likely[: 4 + len(chosen) // 8], columns).all():
            break
        crowded = len(pool.gram) > MAX_POOL_FEATURES // 4
        columns = np.union1d(ranking.columns if crowded else columns, likely)
    if 1 < len(chosen) < len(columns) and len(pool.gram) <= min(
        _SMALL_POOL_FEATURES, regression.n / 2
    ):
        chosen = subsets.best([chosen, subsets.backward(len(chosen))])
    chosen = subsets.ranked(chosen)
    if k is None:  # swaps may have made a column redundant
        chosen = _significant(regression, pool, subsets, chosen)
    capped = k is None and len(chosen) == MAX_CHOSEN_SIZE
    converged = round_ < _MAX_ROUNDS - 1 and not capped and not subsets.cut_short
    if len(pool.turns) > len(pool.turns.keys() & chosen) > 1:  # directions that suit these alone
        pool, chosen = Pool.of(regression, pool.columns[chosen]), [*range(len(chosen))]
        subsets = Subsets(pool.gram, pool.cross, pool.starts, np.zeros(len(chosen)))
    return replace(Ranking.of(subsets, pool, chosen), converged=converged)


def _worth_searching(regression: Regression, k: int) -> Bools:
    """The usable columns, less the very wide ones that on their own look like noise.

    That is 7 times as fast on eight columns of 600 labels, of which two matter.
    """
    allowed, wide = regression.sizes > 0, np.flatnonzero(regression.sizes > WIDE)
    if len(wide) and np.count_nonzero(allowed) - len(wide) >= k:
        allowed[wide] = own_p_values(regression, wide) < LEVEL
    return allowed


def own_p_values(regression: Regression, columns: Ints) -> Floats:
    """Each column's test against the target, with no other beside it."""
    gains, sizes = (
        regression.norms(regression.cross(columns), columns, 1)[:, 0] ** 2,
        regression.sizes[columns],
    )
    left = regression.variance.trace() - gains
    return p_values(regression, gains / regression.design_effects[columns], sizes, left, sizes)


def p_values(
    regression: Regression, gains: Floats, sizes: Ints, left: Floats | float, used: Ints | int
) -> Floats:
    """F tests of columns that add `gains`, in a fit of `used` features that leaves `left`."""
    width = regression.target.width
    free = np.maximum(regression.n - 1 - regression.rank - used, 1e-9)
    ratios = gains.clip(min=0) / sizes / (np.maximum(left, 1e-12) / free)
    return np.asarray(fdtrc(sizes * width, free * width, ratios))


def _likeliest(
    regression: Regression, ranking: Ranking, weights: Floats, allowed: Bools, size: int
) -> Ints:
    """The other columns that go best with the residual, best first: enough for a set of `size`."""
    # A pass over a genome costs more than a large pool does, and each signal brings its neighbours.
    genome = regression.problem.study is not None and len(weights) >= 5000
    count = size + (400 + size if genome else 16)
    fit = ranking.coefficients(len(ranking.columns))[None]
    check = regression.check(ranking.columns, fit, weights, np.array([np.inf]), count + size)
    # Rounded, so that equal columns stay in their own order.
    scores = (check.norms[:, 0] / weights[check.columns]).astype(np.float32)
    ranked = check.columns[np.argsort(-scores, kind="stable")]
    return ranked[allowed[ranked] & ~np.isin(ranked, ranking.columns)][:count]


def _first_fit(
    regression: Regression, pool: Pool, k: int | None, chance: Floats
) -> tuple[Subsets, list[int]]:
    """The pool's own regression, and its forward selection."""
    total, per_row = float(regression.variance.trace()), regression.n * regression.target.width
    subsets = Subsets(pool.gram, pool.cross, pool.starts, chance * total / per_row, total / per_row)
    chosen = _significant(regression, pool, subsets) if k is None else subsets.greedy(k)
    if np.ptp(chance) > 0:
        # Chance gains scale with the noise, which only a first fit shows. On ten real tables
        # this second pass raises the held-out R² from 0.630 to 0.640.
        used = min(pool.sizes[chosen].sum() / regression.n, 1)
        left = total - subsets.value(chosen) - subsets.costs[chosen].sum()
        subsets = replace(subsets, costs=chance * min(total, (left + used * total)) / per_row)
        chosen = _significant(regression, pool, subsets) if k is None else subsets.greedy(k)
    return subsets, chosen


def _significant(
    regression: Regression, pool: Pool, subsets: Subsets, order: list[int] | None = None
) -> list[int]:
    """Forward steps for as long as their p-values pass Benjamini and Hochberg's line."""
    columns: list[int] = []
    left, used = float(regression.variance.trace()), 0
    for column, gain in islice(subsets.forward(order or (), order), MAX_CHOSEN_SIZE):
        left, used = left - gain, used + pool.sizes[column]
        line = LEVEL * (len(columns) + 1) / len(regression.sizes)
        if (
            gain < _NEGLIGIBLE
            or p_values(
                regression,
                gain / regression.design_effects[pool.columns[column]],
                pool.sizes[column],
                left,
                used,
            )
            >= line
        ):
            break
        columns.append(column)
    return columns
