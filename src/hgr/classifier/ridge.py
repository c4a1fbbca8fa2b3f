"""The regression behind the classifier: a ridge for each column, chosen from the data.

Features fall into groups (a column's main effect, or the bends of a numeric column), and each
group's coefficients are taken as draws from a normal distribution of its own. Its variance is
estimated by MacKay's updates and pulled toward that of the other groups of its kind. This needs
only pairwise counts and no folds, so row order cannot matter and weights equal repeated rows.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hgr.base.arrays import Floats, Ints
from hgr.base.linalg import inverse_root

CONSTANT, MAIN, BEND, PAIR = range(4)
_LEAST, _MOST = 1e-3, 1e9
_UNPENALISED, _ON_CONSTANT = 1e-6, 0.01
_ROUNDS = 8
_LARGE = 1_000_000


@dataclass(frozen=True)
class Ridge:
    """A fit: `coefficients` (features, targets), and how much of each the data decides, 0 to 1."""

    coefficients: Floats
    freedom: Floats


@dataclass(frozen=True)
class Tuned:
    """The fit at the chosen `penalties`, one a feature.

    `optimism` is its degrees of freedom, with those spent on choosing, over those of the fit.
    """

    fit: Ridge
    penalties: Floats
    optimism: float


def solve_tall(gram: Floats, cross: Floats, penalties: Floats) -> Ridge:
    """Ridge regression from the sums of products of the features, and of them with the targets."""
    root = inverse_root(gram, penalties)
    return Ridge(root.T @ (root @ cross), 1 - penalties * np.einsum("ij,ij->j", root, root))


def solve_wide(features: Floats, targets: Floats, weights: Floats, penalties: Floats) -> Ridge:
    """The same from fewer rows than features, through the rows' inner products."""
    scaled = features * penalties**-0.5
    root = inverse_root(scaled @ scaled.T, 1 / weights)
    coefficients = features.T @ (root.T @ (root @ targets)) / penalties[:, None]
    # The freedoms only steer the penalties, so a large problem finds them in single precision.
    precision = np.float32 if scaled.size > _LARGE else np.float64
    whitened = root.astype(precision) @ scaled.astype(precision, copy=False)
    return Ridge(coefficients, np.einsum("ij,ij->j", whitened, whitened).astype(np.float64))


def tune(
    solve: Callable[[Floats], Ridge],
    cross: Floats,
    squares: float,
    n: float,
    groups: Ints,
    kinds: Ints,
    fixed: dict[int, float],
) -> Tuned:
    """Choose each group's penalty. `fixed` gives that of whole kinds instead.

    `cross` and `squares` are the centred targets' sums of products with the features and with
    themselves. `groups` names each feature's group, and `kinds` each group's kind.
    """
    components = max(cross.shape[1] - 1, 1)
    # The pull toward the kind, in coefficients' worth. With more features than rows a group's own
    # evidence is mostly chance.
    pull = max(1, len(groups) / n) / components
    penalties = np.full(len(kinds), 1 + np.count_nonzero(kinds == MAIN) / 4)
    free = np.ones(len(kinds), bool)
    for kind, penalty in (fixed | {CONSTANT: _ON_CONSTANT}).items():
        penalties[kinds == kind] = np.clip(penalty, _UNPENALISED, _MOST)
        free[kinds == kind] = False
    before = np.full(len(kinds), np.inf)
    for round_ in range(_ROUNDS):
        fit = solve(penalties[groups])
        freedom = np.bincount(groups, fit.freedom).clip(min=1e-12)
        sizes = np.bincount(groups, (fit.coefficients**2).sum(axis=1))
        residual = squares - np.vdot(fit.coefficients, cross) - penalties @ sizes
        noise = max(residual, 1e-9 * squares) / max(n - freedom.sum(), 1)
        signal = sizes / noise + 1e-15
        typical = np.bincount(kinds, signal)[kinds] / np.bincount(kinds, freedom)[kinds]
        settled = np.abs(freedom - before).sum() < 0.03 * freedom.sum()
        if settled or round_ == _ROUNDS - 1 or not free.any():
            break
        before = freedom
        penalties[free] = ((freedom + pull) / (signal + pull * typical)).clip(_LEAST, _MOST)[free]
    # A penalty that follows its group's estimate lets that estimate follow the noise further.
    shrunk = 1 - freedom / np.bincount(groups)
    followed = 2 * freedom * shrunk / np.bincount(groups) * signal / (signal + pull * typical)
    return Tuned(fit, penalties[groups], 1 + followed[free].sum() / components / freedom.sum())
