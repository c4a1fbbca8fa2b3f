"""Penalised likelihood, with a penalty for each group of features from the marginal likelihood.

Gradients are exact, and come from sums by level. The Hessian only steers L-BFGS and counts the
degrees of freedom, so it may be stale, come from a sample of the rows, or be just its diagonal.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from hgr.base.arrays import Bools, Floats, Ints
from hgr.base.progress import track
from hgr.core.basis import Whitening
from hgr.core.design import TableDesign
from hgr.glm.families import Family, logit, null_scores
from hgr.glm.penalties import CONSTANT, MAIN, MOST, next_penalties, pull_of
from hgr.glm.ridge import Factor, independent_shares
from hgr.glm.rows import Rows
from hgr.glm.secants import Secants
from hgr.glm.terms import Term, stacked

_MAX_STEPS = 500
_TOLERANCE = 0.02  # of the log-likelihood that a step promises
_SETTLED = 0.03  # the share of the degrees of freedom that may still move between the groups
_STALE = 0.15  # the share of the rows' curvature that may move before the Hessian is made anew
_ON_CONSTANT = 1e-4
_MOST_WORK, _MOST_FACTORISED = 4e10, 1600  # multiplications and features, for a Hessian


def most_factorised(n: float, outputs: int) -> float:
    """How many features the Hessians may have, within the limits on time and memory."""
    return float(min(_MOST_FACTORISED / outputs ** (1 / 3), (_MOST_WORK / (outputs * n)) ** 0.5))


@dataclass(frozen=True, eq=False)
class Task:
    """The targets `y` (rows, outputs), and the `terms` of the design's columns."""

    design: TableDesign
    y: Floats
    terms: Sequence[Term]
    factorises: bool = True  # whole Hessians, and not only their diagonals

    @cached_property
    def _stacked(self) -> tuple[Whitening, Ints, Ints]:
        return stacked(self.terms)

    @property
    def groups(self) -> Ints:
        return self._stacked[1]

    @property
    def kinds(self) -> Ints:
        return self._stacked[2]

    @cached_property
    def weights(self) -> Floats:
        return np.ones(len(self.y)) if self.design.weights is None else self.design.weights

    @cached_property
    def rows(self) -> Rows:
        """Without weights."""
        design, features = replace(self.design, weights=None, counted=None), self._stacked[0]
        return (Rows.for_factorising if self.factorises else Rows)(design, features)

    def design_effects(self, residuals: Floats) -> Floats:
        """How many times too sure of each group a fit is that takes the rows for independent: the
        variance of its score between units, over that between rows."""
        if (units := self.design.units) is None:
            return np.ones(len(self.kinds))
        from scipy.sparse import csr_array

        between, rows = [], self.rows
        for basis, codes in zip(rows.features.bases, self.design.codes, strict=True):
            shape = (units.max() + 1, basis.shape[0])
            by_unit = (csr_array((self.weights * r, (units, codes)), shape) for r in residuals.T)
            between.append(sum(((sums @ basis) ** 2).sum(axis=0) for sums in by_unit))
        within = rows.squared().sums((self.weights * (residuals**2).sum(axis=1))[:, None])[:, 0]
        total = np.bincount(self.groups, np.concatenate(between))
        return np.asarray((total / np.bincount(self.groups, within).clip(min=1e-300)).clip(min=1))

    def by_term(self, design_effects: Floats) -> Floats:
        """The largest of each term's groups'."""
        sizes = [basis.shape[1] for basis in self._stacked[0].bases]
        largest = np.ones(len(sizes))
        owners = np.repeat(np.arange(len(sizes)), sizes)
        np.maximum.at(largest, owners[1:], design_effects[self.groups[1:]])
        return largest


@dataclass(frozen=True, eq=False)
class Hessian:
    """For each output, the features' products under the rows' `curvatures`, or their squares."""

    products: Floats
    curvatures: Floats

    @classmethod
    def of(cls, task: Task, curvatures: Floats) -> "Hessian":
        if not task.factorises:
            return cls(task.rows.squared().sums(curvatures).T, curvatures)
        return cls(np.array(list(map(task.rows.gram, curvatures.T))), curvatures)

    def without(self, task: Task, shares: Floats) -> "Hessian":
        """Less this share of each row."""
        gone = self.curvatures * shares[:, None]
        if not task.factorises:
            return Hessian.of(task, self.curvatures - gone)
        return Hessian(self.products - Hessian.of(task, gone).products, self.curvatures - gone)


class Posterior:
    """The inverse of a Hessian plus the features' penalties."""

    def __init__(self, products: Floats, penalties: Floats, n: float) -> None:
        self.products, self.penalties, self.n = products, penalties, n
        # Subtracting a fold leaves rounding of the whole's size in a level that has no other rows.
        self.factors = [
            Factor(own, penalties + 1e-13 * own[0, 0]) for own in products if own.ndim == 2
        ]

    def solve(self, right: Floats) -> Floats:
        if not self.factors:
            return np.asarray(right / (self.products + self.penalties).T)
        return np.hstack([f.solve(right[:, [k]]) for k, f in enumerate(self.factors)])

    def freedoms(self) -> Floats:
        """Of each feature, on average over the outputs."""
        shares = [f.shares() for f in self.factors] or [
            independent_shares(own, self.penalties, self.n) for own in self.products
        ]
        return np.asarray(np.mean(shares, axis=0))

    def variances(self, features: Whitening) -> Floats:
        """Of the effects of the levels (levels, outputs), without the constant's."""
        if not self.factors:
            own = 1 / (self.products + self.penalties).T
            own[0] = 0
            return Whitening([basis**2 for basis in features.bases]).expand(own)
        parts = []
        for basis, start in zip(features.bases, features.offsets, strict=False):
            roots = [f.inverse[:, max(start, 1) : start + basis.shape[1]] for f in self.factors]
            own = basis[:, int(start == 0) :]
            parts.append(np.column_stack([(own @ (r.T @ r) * own).sum(axis=1) for r in roots]))
        return np.vstack(parts).clip(min=0)


@dataclass(frozen=True, eq=False)
class Fit:
    """`coefficients` are (features, outputs). A feature's penalty, in units of `noise`, is that of
    its group in `penalties`, times its own of `factors`."""

    family: Family
    coefficients: Floats
    penalties: Floats
    factors: Floats
    noise: float = 1.0
    hessian: Hessian | None = None
    posterior: Posterior | None = None
    converged: bool = True


def first_fit(task: Task, family: Family) -> Fit:
    """The constant alone, to start from."""
    means = task.weights @ task.y / task.design.n
    coefficients = np.zeros((len(task.groups), len(means)))
    coefficients[0] = null_scores(family, means)
    noise = 1.0 if family is logit else task.weights @ (task.y - means)[:, 0] ** 2 / task.design.n
    start = (1 + np.count_nonzero(task.kinds == MAIN) / 4) * (0.1 if family is logit else 0.5)
    penalties = np.where(task.kinds == CONSTANT, _ON_CONSTANT, start)
    return Fit(family, coefficients, penalties, np.ones(len(task.groups)), max(float(noise), 1e-9))


def solve(
    task: Task,
    fit: Fit,
    updates: int,
    inflation: Floats,
    weights: Floats | None = None,
    refresh: bool = True,
) -> Fit:
    """Go on from `fit`, with up to so many `updates` of the penalties.

    `inflation` holds the groups' design effects. Unless told to `refresh` it, the fit's Hessian
    stays. A group whose penalty is `MOST` stays out.
    """
    weights = task.weights if weights is None else weights
    n, outputs, groups = max(weights.sum(), 1), task.y.shape[1], task.groups
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    free: Bools = (task.kinds != CONSTANT) & (fit.penalties < MOST)
    penalties, factors, noise, hessian = fit.penalties, fit.factors, fit.noise, fit.hessian
    before, pull = np.full(len(groups), np.inf), pull_of(len(groups), n, outputs)
    point = _Point.at(task, fit.family, fit.coefficients, task.rows.scores(fit.coefficients))
    for update in track(range(updates + 1), "Tuning penalties", None):
        if refresh:
            curvatures = point.variances * weights[:, None]
            moved = np.inf if hessian is None else np.abs(curvatures - hessian.curvatures).sum()
            hessian = Hessian.of(task, curvatures) if moved > _STALE * curvatures.sum() else hessian
        assert hessian is not None
        posterior = Posterior(hessian.products, penalties[groups] * factors, n)
        descend = partial(_descend, task, fit.family, weights, posterior)
        point, converged = descend(point, noise, rough=refresh and update < updates)
        if update == updates:
            break
        freedom = posterior.freedoms().clip(min=1e-12)
        if fit.family is not logit:
            squares = weights @ (point.residuals**2 / point.variances.clip(min=1e-3))[:, 0]
            noise = max(squares / max(n - freedom.sum(), 1), 1e-9)
        if np.abs(freedom - before).sum() < _SETTLED * freedom.sum():
            point, converged = descend(point, noise, rough=False)
            break
        signal = (point.coefficients**2).sum(axis=1) / (noise * max(outputs - 1, 1))
        # The same update once more, within each group, gives the prior heavy tails. One ramp can
        # then take a jump, which halves the ripples that it would leave in the rest of the curve.
        relative = signal * (penalties / inflation)[groups]
        factors = ((freedom + pull) / (relative + pull)).clip(min=1e-3)
        factors = np.where(free[groups], factors, 1)
        freedoms, signals = np.add.reduceat([freedom, signal * factors], starts, axis=1) * free
        chosen = next_penalties(freedoms, signals, task.kinds, pull, inflation)
        penalties, before = np.where(free, chosen, penalties), freedom
    return Fit(
        fit.family, point.coefficients, penalties, factors, noise, hessian, posterior, converged
    )


class _Point(NamedTuple):
    coefficients: Floats
    scores: Floats
    losses: Floats
    residuals: Floats
    variances: Floats

    @classmethod
    def at(cls, task: Task, family: Family, coefficients: Floats, scores: Floats) -> "_Point":
        return cls(coefficients, scores, *family(scores, task.y))


def _descend(
    task: Task,
    family: Family,
    weights: Floats,
    posterior: Posterior,
    point: _Point,
    noise: float,
    rough: bool,
) -> tuple[_Point, bool]:
    """L-BFGS from the posterior's inverse, and whether it converged. `rough` is most of the way."""
    penalties, enough = posterior.penalties[:, None], _TOLERANCE * noise
    secants = Secants()

    def loss_at(point: _Point) -> float:
        return float(weights @ point.losses + (penalties * point.coefficients**2).sum() / 2)

    loss, last, weighted = loss_at(point), None, (weights != 1).any()
    for _ in track(range(_MAX_STEPS), "Fitting", None):
        gradient = penalties * point.coefficients
        gradient -= task.rows.sums(
            point.residuals * weights[:, None] if weighted else point.residuals
        )
        if last is not None:
            secants.add(last[0], gradient - last[1])
        step = secants.solve(gradient, posterior.solve)
        promised, rounding = float(np.vdot(step, gradient)) / 2, 1e-13 * abs(loss)
        if last is not None and promised < max(enough, rounding):
            return point, True
        if last is None and rough:
            enough = max(enough, promised * (0.03 if posterior.factors else 1e-3))
        shift = task.rows.scores(step)
        for _ in range(40):
            trial = _Point.at(task, family, point.coefficients - step, point.scores - shift)
            if (value := loss_at(trial)) <= loss + rounding:
                break
            step, shift = step / 2, shift / 2
        point, loss, last = trial, value, (-step, gradient)
    return point, False
