"""A ridge penalty for each column, chosen from the data.

Features fall into groups (a column's main effect, or the bends of a numeric column), and each
group's coefficients are taken as draws from a normal distribution of its own. Its variance is
estimated by MacKay's updates and pulled toward that of the other groups of its kind. This needs
only pairwise counts and no folds, so row order cannot matter and weights equal repeated rows.
"""

from dataclasses import dataclass

import numpy as np

from hgr.base.arrays import Floats, Ints
from hgr.base.progress import track
from hgr.glm.ridge import Ridge

CONSTANT, MAIN, SMOOTH, PAIR = range(4)
_LEAST, MOST = 1e-3, 1e9
_UNPENALISED, _ON_CONSTANT = 1e-6, 0.01
_MAX_ROUNDS = 100  # 3 to 10 are usual
_SETTLED = 0.03  # the share of the degrees of freedom that may still move between the groups


@dataclass(frozen=True)
class Tuned:
    """The `coefficients` (features, targets) at the chosen `penalties`, one a feature."""

    coefficients: Floats
    penalties: Floats
    freedom: float
    converged: bool


def tune(
    ridge: Ridge,
    cross: Floats,
    squares: float,
    n: float,
    groups: Ints,
    kinds: Ints,
    fixed: dict[int, float],
    inflation: Floats | float = 1.0,
) -> Tuned:
    """Choose each group's penalty. `fixed` gives that of whole kinds instead.

    `cross` and `squares` are the centred targets' sums of products with the features and with
    themselves. `groups` names each feature's group, and `kinds` each group's kind.
    """
    pull = pull_of(len(groups), n, cross.shape[1])
    penalties = np.full(len(kinds), 1 + np.count_nonzero(kinds == MAIN) / 4)
    free = np.ones(len(kinds), bool)
    for kind, penalty in (fixed | {CONSTANT: _ON_CONSTANT}).items():
        penalties[kinds == kind] = np.clip(penalty, _UNPENALISED, MOST)
        free[kinds == kind] = False
    before = np.full(len(kinds), np.inf)
    for _ in track(range(_MAX_ROUNDS), "Tuning penalties", None):
        by_feature = penalties[groups]
        coefficients = ridge.solve(by_feature)
        freedom = np.bincount(groups, ridge.freedoms()).clip(min=1e-12)
        if settled := not free.any() or np.abs(freedom - before).sum() < _SETTLED * freedom.sum():
            break
        sizes = np.bincount(groups, (coefficients**2).sum(axis=1))
        residual = squares - np.vdot(coefficients, cross) - penalties @ sizes
        noise = max(residual, 1e-9 * squares) / max(n - freedom.sum(), 1)
        penalties[free] = next_penalties(freedom, sizes / noise, kinds, pull, inflation)[free]
        before = freedom
    return Tuned(coefficients, by_feature, freedom.sum(), bool(settled) and ridge.converged)


def pull_of(features: int, n: float, outputs: int) -> float:
    """The pull toward the kind, in coefficients' worth. With more features than rows a group's own
    evidence is mostly chance."""
    return max(1, features / n) / max(outputs - 1, 1)


def next_penalties(
    freedom: Floats, signal: Floats, kinds: Ints, pull: float, inflation: Floats | float = 1.0
) -> Floats:
    """MacKay's update, from each group's degrees of freedom and its squared coefficients over the
    noise. Rows that hold `inflation` times less evidence than they seem to need as much more."""
    signal, freedom = signal + 1e-15, freedom.clip(min=1e-12)
    typical = np.bincount(kinds, signal)[kinds] / np.bincount(kinds, freedom)[kinds]
    penalties = inflation * (freedom + pull) / (signal + pull * typical)
    return np.asarray(penalties.clip(_LEAST, MOST / 2))
