"""Least squares of a whitened target on whitened columns, once the covariates are fitted."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from hgr.base.arrays import Floats, Ints, offsets_of, stacked_indices
from hgr.core.covariates import Covariates
from hgr.core.design import Columns
from hgr.core.frames import Label
from hgr.model.additive import Effects
from hgr.regression.features import Features, TableFeatures

if TYPE_CHECKING:
    from hgr.genome.study import Study


@dataclass(frozen=True)
class Setting:
    """What the target and the covariates are, whichever rows are used."""

    target_name: str
    classes: tuple[Label, ...] | None
    covariates: Covariates | None = None
    covariates_apart: bool = False
    study: "Study | None" = None


@dataclass(frozen=True, eq=False)
class Target:
    """`(y - mean) @ whiten` has unit covariance, and `colour` is the way back.

    y is one number, the indicator of the second of two classes, or an indicator for each class.
    """

    name: str
    classes: tuple[Label, ...] | None
    mean: Floats
    whiten: Floats
    colour: Floats

    @property
    def width(self) -> int:
        """The number of whitened components."""
        return int(self.whiten.shape[1])

    @property
    def scale(self) -> float:
        """What turns a penalty for the whitened target into one on the target's own scale."""
        return float(abs(self.colour[0, 0]) or 1) if len(self.mean) == 1 else 1.0


@dataclass(frozen=True, eq=False)
class _Fit:
    """The target's regression on the covariates' terms."""

    target: Target
    means: Floats  # of the terms
    whiten: Floats  # [term, direction] to orthonormal directions
    loadings: Floats  # [direction, component] of the whitened target
    # [term and then y, direction and then component]: to the directions and what they leave over
    transform: Floats

    @classmethod
    def of(cls, setting: Setting, n_terms: int, means: Floats, covariance: Floats) -> "_Fit":
        terms, y = slice(n_terms), slice(n_terms, None)
        whiten_terms = _whitener(covariance[terms, terms], means[terms])
        whiten = _whitener(covariance[y, y], means[y])
        if not whiten.size:  # a fold may hold only one class
            whiten = np.zeros((len(whiten), 1))
        loadings = whiten_terms.T @ covariance[terms, y] @ whiten
        below = np.zeros((len(whiten), len(loadings)))
        transform = np.block([[whiten_terms, -whiten_terms @ loadings], [below, whiten]])
        colour = whiten.T @ covariance[y, y]
        target = Target(setting.target_name, setting.classes, means[y], whiten, colour)
        return cls(target, means[terms], whiten_terms, loadings, transform)


def _whitener(covariance: Floats, means: Floats) -> Floats:
    """W with `Wᵀ covariance W = I`, leaving out constants and linear dependence."""
    spread = np.sqrt(covariance.diagonal().clip(min=0))
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-13 * np.abs(means))
    values, vectors = np.linalg.eigh(covariance * scale * scale[:, None])
    kept = values > 1e-11
    whitener: Floats = scale[:, None] * vectors[:, kept] / np.sqrt(values[kept])
    return whitener


class Problem(ABC):
    """Columns are positions in `names`; their features are stacked in the order given."""

    features: Features
    setting: Setting
    n: float  # the total weight of the rows

    @property
    def names(self) -> Sequence[str]:
        names: Sequence[str] = self.features.design.names
        return names

    @property
    def sizes(self) -> Ints:
        """The number of features of each column; 0 for one that cannot be used."""
        return self.features.sizes

    @property
    def study(self) -> "Study | None":
        return self.setting.study

    @property
    def target(self) -> Target:
        return self._fit.target

    @property
    def rank(self) -> int:
        """The degrees of freedom that the covariates take, besides the intercept's."""
        return len(self._fit.loadings)

    @cached_property
    def variance(self) -> Floats:
        """The covariance of the whitened target after the covariates."""
        fit = self._fit
        return fit.target.colour @ fit.target.whiten - fit.loadings.T @ fit.loadings

    @cached_property
    def offsets(self) -> Ints:
        """Column j owns the features `offsets[j]:offsets[j + 1]` of all columns stacked."""
        return offsets_of(self.sizes)

    def gram(self, left: Columns, right: Columns | None = None) -> Floats:
        """Covariances [feature, feature] after the covariates."""
        rows = np.asarray(left, np.int64)
        columns = None if right is None else np.asarray(right, np.int64)
        gram = self.features.gram(rows, columns)
        if self.rank:
            loadings = self._loadings(rows)
            gram -= loadings @ (loadings if columns is None else self._loadings(columns)).T
        return gram

    def cross(self, columns: Columns) -> Floats:
        """Covariances [feature, component] with the whitened target, after the covariates."""
        return np.ascontiguousarray(self._moments(np.asarray(columns, np.int64))[:, self.rank :])

    def effects(self, columns: Columns, coefficients: Floats, *, partners: bool = False) -> Effects:
        """The model of `coefficients` [feature, component], with the covariates fitted beside it.

        Several [k, feature, component] give one model with k times the outputs. `partners` also
        looks for the SNPs in linkage with the chosen ones.
        """
        chosen, fit, design = np.asarray(columns, np.int64), self._fit, self.features.design
        stack = coefficients[None] if coefficients.ndim == 2 else coefficients
        slopes = fit.whiten @ (fit.loadings - self._loadings(chosen).T @ stack)
        slopes, by_feature = (_side_by_side(part @ fit.target.colour) for part in (slopes, stack))
        study, schema = self.study, getattr(design, "schema", None)
        if schema is None:
            counts = design.level_counts[chosen].ravel().astype(np.float64)
        else:
            counts = design.level_counts[stacked_indices(design.offsets, chosen)]
        names = self.names
        return Effects(
            columns=tuple(names[j] for j in chosen.tolist()),
            positions=chosen,
            values=self.features.expand(by_feature, chosen),
            level_counts=counts,
            intercept=np.tile(fit.target.mean, len(stack)) - fit.means @ slopes,
            slopes=slopes,
            covariates=self.setting.covariates,
            covariates_apart=self.setting.covariates_apart,
            schema=None if schema is None else schema.select(chosen),
            panel=None if study is None else study.panel(chosen, partners=partners),
        )

    def _loadings(self, columns: Ints) -> Floats:
        if not self.rank:
            return np.empty((self.sizes[columns].sum(), 0))
        return self._moments(columns)[:, : self.rank]

    def norms(self, gradients: Floats, columns: Ints, batch: int) -> Floats:
        """Each column's norm [column, k] in `gradients` [feature, k * component]."""
        squares = np.square(gradients).reshape(len(gradients), batch, self.target.width).sum(axis=2)
        return np.sqrt(np.add.reduceat(squares, offsets_of(self.sizes[columns])[:-1]))

    @property
    @abstractmethod
    def _fit(self) -> _Fit: ...

    @abstractmethod
    def _moments(self, columns: Ints) -> Floats:
        """Each feature's covariance with the covariates' directions, then the target's rest."""

    @abstractmethod
    def check(
        self, columns: Ints, coefficients: Floats, weights: Floats, limits: Floats, count: int
    ) -> "Check":
        """Hold solutions [k, feature, component] against all the columns; see `Check`."""


@dataclass(frozen=True)
class Check:
    """The `norms` [column, k] of the gradients of `columns`, for a batch of solutions.

    The columns include all whose norm passes their weight times the solution's limit, and the
    `count` best for the last solution; before the last two, a norm below its limit may be 0.
    `squares` are the residuals' mean squares, and `products` their mean products with the target.
    """

    columns: Ints
    norms: Floats
    squares: Floats
    products: Floats


class RowProblem(Problem):
    """A problem with rows: `y` [row, output] and the covariates' `terms` [row, term]."""

    def __init__(self, features: Features, y: Floats, terms: Floats, setting: Setting) -> None:
        self.features, self.y, self.terms, self.setting = features, y, terms, setting
        self.design, self.weights = features.design, features.weights
        self.n = float(len(y) if self.weights is None else self.weights.sum())
        self._known = np.empty((0, 0))  # moments of the columns asked for so far

    def take(self, rows: Ints, weights: Floats | None = None) -> "RowProblem":
        """The problem of these rows, whitened anew. `weights` replace their own."""
        rows = np.flatnonzero(rows) if rows.dtype.kind == "b" else rows
        if weights is None and self.weights is not None:
            weights = self.weights[rows]
        return self._part(rows, weights, None)

    def split(self, rows: Ints, weights: Floats | None = None) -> tuple["RowProblem", "RowProblem"]:
        """The problems without and with these rows, or only these `weights` of them."""
        test = self.take(rows, weights)
        left = np.ones(len(self.y)) if self.weights is None else self.weights.copy()
        left[rows] -= 1 if test.weights is None else test.weights
        kept = np.flatnonzero(left > 1e-12)
        return self._part(kept, None if test.weights is None else left[kept], test.features), test

    def _part(self, rows: Ints, weights: Floats | None, rest: Features | None) -> "RowProblem":
        features = self.features.take(rows, weights, rest)
        return RowProblem(features, self.y[rows], self.terms[rows], self.setting)

    def predict(self, effects: Effects) -> Floats:
        """[row, output] from a model fitted to any rows of the same data."""
        scores: Floats = self.design.scores(effects.values, effects.positions)
        return scores + effects.intercept + self.terms @ effects.slopes

    def _mean(self, values: Floats) -> Floats:
        """Over the last axis, which is the rows."""
        if self.weights is None:
            return np.asarray(values.mean(axis=-1))
        return np.asarray(np.einsum("...i,i->...", values, self.weights) / self.n)

    def _centred(self) -> tuple[Floats, Floats]:
        """The terms and then y [variable, row] less their means, and those means."""
        joined = np.empty((self.terms.shape[1] + self.y.shape[1], len(self.y)))
        np.concatenate([self.terms.T, self.y.T], out=joined)
        means = self._mean(joined)
        joined -= means[:, None]
        return joined, means

    @cached_property
    def _fit(self) -> _Fit:
        centred, means = self._centred()
        if self.weights is not None:
            centred *= np.sqrt(self.weights)
        return _Fit.of(self.setting, self.terms.shape[1], means, centred @ centred.T / self.n)

    @cached_property
    def _directions(self) -> Floats:
        """[direction, row] of the covariates, and then the components of the target's rest."""
        return self._fit.transform.T @ self._centred()[0]

    @cached_property
    def _average(self) -> Callable[[Ints], Floats]:
        return self.features.averager(self._directions.T)

    @cached_property
    def _places(self) -> Ints:
        return np.full(len(self.sizes), -1)

    def _moments(self, columns: Ints) -> Floats:
        fresh = np.unique(columns[self._places[columns] < 0])
        if len(fresh):
            self._places[fresh] = len(self._known) + offsets_of(self.sizes[fresh])[:-1]
            moments = self._average(fresh)
            self._known = np.concatenate([self._known, moments]) if self._known.size else moments
        sizes = self.sizes[columns]
        starts = offsets_of(sizes)
        rows = np.arange(starts[-1]) + np.repeat(self._places[columns] - starts[:-1], sizes)
        return np.asarray(self._known[rows].reshape(len(rows), len(self._directions)))

    def check(
        self, columns: Ints, coefficients: Floats, weights: Floats, limits: Floats, count: int
    ) -> Check:
        batch, flat = len(coefficients), _side_by_side(coefficients)
        directions, rest = self._directions[: self.rank], self._directions[self.rank :]
        fitted = self.design.scores(self.features.expand(flat, columns), columns).T
        if self.rank:
            fitted -= (flat.T @ self._loadings(columns)) @ directions
        residuals = rest - np.ascontiguousarray(fitted).reshape(batch, *rest.shape)
        suspects, others = self.features.candidates(residuals, weights, limits, count)
        norms = np.zeros((len(suspects) + len(others), batch))
        for part, chosen, out in (
            (residuals, suspects, norms[: len(suspects)]),
            (residuals[-2:], others, norms[len(suspects) :, -2:]),
        ):
            if len(chosen):
                gradients = self.features.averager(part.reshape(-1, len(self.y)).T)(chosen)
                out[:] = self.norms(gradients, chosen, len(part))
        squares, products = (self._mean(residuals * b).sum(axis=1) for b in (residuals, rest))
        return Check(np.concatenate([suspects, others]), norms, squares, products)


class MarginalProblem(Problem):
    """A problem with only pair counts.

    `values` [level, term and then output] are the terms and y at each level of their own columns,
    `own` counts those levels in pairs, and `across` counts the features' levels against them.
    """

    features: TableFeatures

    def __init__(
        self, features: TableFeatures, values: Floats, means: Floats, own: Floats, across: Floats,
        setting: Setting,
    ) -> None:  # fmt: skip
        self.features, self.setting, self.n = features, setting, features.design.n
        n_terms = 0 if setting.covariates is None else len(setting.covariates.means)
        self._fitted = _Fit.of(setting, n_terms, means, values.T @ own @ values / self.n)
        sums = features.whitening.project(across @ values / self.n)
        self._all_moments = sums @ self._fitted.transform

    @property
    def _fit(self) -> _Fit:
        return self._fitted

    def _moments(self, columns: Ints) -> Floats:
        return self._all_moments[stacked_indices(self.offsets, columns)]

    def check(
        self, columns: Ints, coefficients: Floats, weights: Floats, limits: Floats, count: int
    ) -> Check:
        batch, flat = len(coefficients), _side_by_side(coefficients)
        loadings, cross = np.split(self._all_moments, [self.rank], axis=1)
        gradients = np.tile(cross, batch) + loadings @ (self._loadings(columns).T @ flat)
        gradients -= self.features.counted_products(self.features.expand(flat, columns), columns)
        products = self.variance.trace() - (coefficients * self.cross(columns)).sum(axis=(1, 2))
        slack = (flat * gradients[stacked_indices(self.offsets, columns)]).sum(axis=0)
        squares = products - slack.reshape(batch, -1).sum(axis=1)
        found = np.flatnonzero(self.sizes)
        return Check(found, self.norms(gradients, found, batch), squares, products)


def _side_by_side(stack: Floats) -> Floats:
    """[k, row, column] as [row, k * column]."""
    return stack.transpose(1, 0, 2).reshape(stack.shape[1], len(stack) * stack.shape[2])
