"""Least squares of a whitened target on whitened columns, once the covariates are fitted."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from hgr.base.arrays import Array, Bools, Floats, Ints, blocks_of, offsets_of, stacked_indices
from hgr.base.linalg import whitener
from hgr.base.stats import LEVEL
from hgr.base.threads import one_blas_thread
from hgr.core.covariates import Covariates
from hgr.core.design import Columns
from hgr.core.marginals import Marginals
from hgr.errors import InputError
from hgr.genome.features import SnpFeatures
from hgr.model.additive import AdditiveModel
from hgr.prepare.problem import Problem
from hgr.regression.features import Features, TableFeatures

MAX_CLASSES = 200


@dataclass(frozen=True, eq=False)
class WhitenedTarget:
    """`(y - mean) @ whiten` has unit covariance, and `colour` is the way back.

    y is one number, the indicator of the second of two classes, or an indicator for each class.
    """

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
class TargetFit:
    """The target's regression on the covariates' terms."""

    target: WhitenedTarget
    means: Floats  # of the terms
    whiten: Floats  # [term, direction] to orthonormal directions
    loadings: Floats  # [direction, component] of the whitened target
    # [term and then y, direction and then component]: to the directions and what they leave over
    transform: Floats

    @classmethod
    def of(cls, n_terms: int, means: Floats, covariance: Floats) -> "TargetFit":
        terms, y = slice(n_terms), slice(n_terms, None)
        whiten_terms = _own_whitener(covariance[terms, terms], means[terms])
        whiten = _own_whitener(covariance[y, y], means[y])
        if not whiten.size:  # a fold may hold only one class
            whiten = np.zeros((len(whiten), 1))
        loadings = whiten_terms.T @ covariance[terms, y] @ whiten
        below = np.zeros((len(whiten), len(loadings)))
        transform = np.block([[whiten_terms, -whiten_terms @ loadings], [below, whiten]])
        colour = whiten.T @ covariance[y, y]
        target = WhitenedTarget(means[y], whiten, colour)
        return cls(target, means[terms], whiten_terms, loadings, transform)


def _own_whitener(covariance: Floats, means: Floats) -> Floats:
    """For variables on scales of their own, some of which may be constant."""
    spread = np.sqrt(covariance.diagonal().clip(min=0))
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-13 * np.abs(means))
    return np.asarray(scale[:, None] * whitener(covariance * scale * scale[:, None], 1e-11))


class Regression(ABC):
    """Columns are positions among the problem's; their features are stacked in the order given."""

    features: Features
    problem: Problem
    n: float  # the total weight of the rows

    @property
    def sizes(self) -> Ints:
        """The number of features of each column; 0 for one that cannot be used."""
        return self.features.sizes

    @cached_property
    def design_effects(self) -> Floats:
        """How many times as much each column may explain by chance as χ² would have it."""
        return np.ones(len(self.sizes))

    def by_chance(self, columns: Ints) -> Floats:
        """The χ² that the best of as many noise columns would reach, were they like these.

        Where rare levels meet a rare class or a skewed amount, the statistic has a longer tail than
        χ²'s. So the law is a shifted χ² with its first three cumulants.
        """
        from scipy.special import chdtri

        features, n, width = cast(TableFeatures, self.features), self.n, self.target.width
        counts = blocks_of(features.source.level_counts, features.source.offsets)
        powers = np.zeros((len(columns), 2))
        for place, j in enumerate(columns.tolist()):
            lengths = features.squared_lengths(j)
            powers[place] = counts[j] / n @ lengths[:, None] ** [2, 3]
        (fourth, sixth), sizes = self._target_powers, self.sizes[columns]
        df = sizes * width
        heavy = (
            (powers[:, 0] - sizes * (sizes + 2)).clip(min=0)
            * max(fourth - width * (width + 2), 0)
            / n
        )
        second, third = (
            2 * df + heavy,
            8 * df + 12 * heavy + powers[:, 1] * sixth / n**2 * (heavy > 0),
        )
        matched = 8 * second**3 / third**2
        quantile = chdtri(matched, LEVEL / len(self.sizes))
        return np.asarray(df + (quantile - matched) * third / (4 * second))

    @property
    @abstractmethod
    def _target_powers(self) -> Floats:
        """The mean fourth and sixth powers of the whitened target's length."""

    @property
    def target(self) -> WhitenedTarget:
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

    def vetted(self, k: int | None) -> Ints | None:
        """The only columns that a selection of `k` may take, if it may not take any."""
        return None

    def gram(self, left: Columns, right: Columns | None = None) -> Floats:
        """Covariances [feature, feature] after the covariates."""
        rows = np.asarray(left, np.int64)
        columns = None if right is None else np.asarray(right, np.int64)
        gram = self.features.gram(rows, columns)
        if self.rank:
            loadings = self._loadings(rows)
            gram -= loadings @ (loadings if columns is None else self._loadings(columns)).T
        return gram

    def gram_times(self, left: Ints, right: Ints, coefficients: Floats) -> Floats:
        """`gram(left, right) @ coefficients` for a table, without that matrix."""
        products = cast(TableFeatures, self.features).gram_times(left, right, coefficients)
        if self.rank:
            products -= self._loadings(left) @ (self._loadings(right).T @ coefficients)
        return products

    def cross(self, columns: Columns) -> Floats:
        """Covariances [feature, component] with the whitened target, after the covariates."""
        return np.ascontiguousarray(self._moments(np.asarray(columns, np.int64))[:, self.rank :])

    def model(self, columns: Ints, coefficients: Floats) -> AdditiveModel:
        """The model of `coefficients` [feature, component], with the covariates fitted beside it.

        Several [k, feature, component] give one model with k times the outputs.
        """
        return self.problem.model(columns, *self._effects(columns, coefficients))

    def _effects(self, columns: Ints, coefficients: Floats) -> tuple[Floats, Floats, Floats]:
        """The intercept, the values of the levels and the covariates' slopes."""
        fit, stack = self._fit, coefficients[None] if coefficients.ndim == 2 else coefficients
        slopes = fit.whiten @ (fit.loadings - self._loadings(columns).T @ stack)
        slopes, by_feature = (side_by_side(part @ fit.target.colour) for part in (slopes, stack))
        intercept = np.tile(fit.target.mean, len(stack)) - fit.means @ slopes
        return intercept, self.features.expand(by_feature, columns), slopes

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
    def _fit(self) -> TargetFit: ...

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


class RowRegression(Regression):
    """A regression with rows: `y` [row, output] and the covariates' `terms` [row, term]."""

    def __init__(self, features: Features, y: Floats, terms: Floats, problem: Problem) -> None:
        self.features, self.y, self.terms, self.problem = features, y, terms, problem
        self.design, self.weights = features.design, features.weights
        self.n = float(len(y) if self.weights is None else self.weights.sum())
        self._known = np.empty((0, 0))  # moments of the columns asked for so far

    def take(self, rows: Ints, weights: Floats | None = None) -> "RowRegression":
        """The regression of these rows, whitened anew. `weights` replace their own."""
        if weights is None and self.weights is not None:
            weights = self.weights[rows]
        return self._part(rows, weights, None)

    def split(
        self, rows: Ints, weights: Floats | None = None
    ) -> tuple["RowRegression", "RowRegression"]:
        """The regressions without and with these rows, or only these `weights` of them."""
        test = self.take(rows, weights)
        left = np.ones(len(self.y)) if self.weights is None else self.weights.copy()
        left[rows] -= 1 if test.weights is None else test.weights
        if len(rows) < len(left) / 10 and self.problem.study is None:  # spares a copy of all rows
            return self._part(np.arange(len(left)), left, test.features), test
        kept = np.flatnonzero(left > 1e-12)
        return self._part(kept, None if test.weights is None else left[kept], test.features), test

    def _part(self, rows: Ints, weights: Floats | None, rest: Features | None) -> "RowRegression":
        features, which = (
            self.features.take(rows, weights, rest),
            rows if len(rows) < len(self.y) else ...,
        )
        return RowRegression(features, self.y[which], self.terms[which], self.problem)

    def vetted(self, k: int | None) -> Ints | None:
        study = self.problem.study
        if study is None or study.kinship is None:
            return None
        from hgr.genome.vetting import vetted_snps

        return vetted_snps(study, cast(SnpFeatures, self.features).design, self.y, self.terms, k)

    def predict(self, fitted: Regression, columns: Ints, coefficients: Floats) -> Floats:
        """[row, output] from `coefficients` that were `fitted` to any rows of the same data."""
        intercept, values, slopes = fitted._effects(columns, coefficients)
        return self.design.scores(values, columns) + intercept + self.terms @ slopes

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
    def _fit(self) -> TargetFit:
        centred, means = self._centred()
        if self.weights is not None:
            centred *= np.sqrt(self.weights)
        return TargetFit.of(self.terms.shape[1], means, centred @ centred.T / self.n)

    @cached_property
    def _directions(self) -> Floats:
        """[direction, row] of the covariates, and then the components of the target's rest."""
        return self._fit.transform.T @ self._centred()[0]

    @cached_property
    def design_effects(self) -> Floats:
        from scipy.special import chdtri

        effects, width = np.ones(len(self.sizes)), self.target.width
        if not isinstance(self.features, TableFeatures):
            return effects
        if self._target_powers[0] > 2 * width * (width + 2):  # twice a normal's kurtosis
            used = np.flatnonzero(self.sizes)
            effects[used] = self.by_chance(used) / chdtri(
                self.sizes[used] * width, LEVEL / len(effects)
            )
        return np.asarray(effects.clip(min=1) * self.problem.target_effects)

    @cached_property
    def _target_powers(self) -> Floats:
        squares = (
            np.square(self._directions[self.rank :]).sum(axis=0)
            * self.target.width
            / max(self.variance.trace(), 1e-12)
        )
        fourth = squares * squares
        return np.array([self._mean(fourth), self._mean(fourth * squares)])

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
        batch, flat = len(coefficients), side_by_side(coefficients)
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


class CountedRegression(Regression):
    """A regression with only pair counts, in which a number is the mean of its bin.

    `by_code` [code, component] is the whitened target at each of its own codes.
    """

    features: TableFeatures

    def __init__(self, features: TableFeatures, problem: Problem, ignored: Bools | None) -> None:
        source, count = cast(Marginals, problem.source), problem.n_columns
        own, target = np.arange(count, len(source.schema)), problem.target
        problem.require_resolved_target()
        coding, terms = Covariates.of_marginals(source.select(own[:-1]))
        counts, seen = problem.target_counts, problem.target_counts.nonzero()[0]
        y = (
            _indicators(np.arange(len(seen)), len(seen))
            if problem.has_classes
            else target.centres[seen, None]
        )
        if ignored is not None:  # they count as average
            y, seen = y[~ignored], seen[~ignored]
        mean = counts[seen] @ y / counts[seen].sum()
        values = np.zeros((len(terms) + target.width, terms.shape[1] + y.shape[1]))
        values[: len(terms), : terms.shape[1]] = terms
        values[len(terms) + seen, terms.shape[1] :] = y - mean
        covariance = values.T @ source.counts(own) @ values / problem.n
        covariance[-1, -1] /= 1 - target.unresolved
        self.features, self.n = features, problem.n
        self.problem = replace(problem, covariates=coding if len(terms) else None)
        self._fitted = TargetFit.of(
            terms.shape[1], np.concatenate([coding.means, mean]), covariance
        )
        sums = features.whitening.project(source.counts(np.arange(count), own) @ values / self.n)
        self._all_moments = sums @ self._fitted.transform
        self.by_code = values[len(terms) :, terms.shape[1] :] @ self.target.whiten

    @property
    def _fit(self) -> TargetFit:
        return self._fitted

    @property
    def _target_powers(self) -> Floats:
        lengths = (self.by_code[:-1] ** 2).sum(axis=1)
        return np.asarray(self.problem.target_counts / self.n @ lengths[:, None] ** [2, 3])

    def _moments(self, columns: Ints) -> Floats:
        return self._all_moments[stacked_indices(self.offsets, columns)]

    def check(
        self, columns: Ints, coefficients: Floats, weights: Floats, limits: Floats, count: int
    ) -> Check:
        batch, flat = len(coefficients), side_by_side(coefficients)
        every = np.arange(len(self.sizes))
        gradients = np.tile(self.cross(every), batch) - self.gram_times(every, columns, flat)
        products = self.variance.trace() - (coefficients * self.cross(columns)).sum(axis=(1, 2))
        slack = (flat * gradients[stacked_indices(self.offsets, columns)]).sum(axis=0)
        squares = products - slack.reshape(batch, -1).sum(axis=1)
        found = np.flatnonzero(self.sizes)
        return Check(found, self.norms(gradients, found, batch), squares, products)


def side_by_side(stack: Floats) -> Floats:
    """[k, row, column] as [row, k * column]."""
    return stack.transpose(1, 0, 2).reshape(stack.shape[1], len(stack) * stack.shape[2])


@one_blas_thread()
def regression_of(
    problem: Problem, smooth: int | None = None, ignored: Bools | None = None
) -> Regression:
    """The regression of the target on the columns. The `ignored` classes take no part."""
    name, source = problem.target.key, problem.source
    if smooth is not None and smooth < 1:
        raise InputError(f"A numeric column needs at least 1 smooth function, not {smooth}.")
    if problem.has_classes and len(problem.classes) > MAX_CLASSES:
        raise InputError(
            f"A target can have {MAX_CLASSES} classes at most, and {name!r} has "
            f"{len(problem.classes):,}."
        )
    problem.require_columns()
    usable = np.zeros(problem.n_columns, np.bool_)
    usable[problem.usable] = True
    regression: Regression
    if isinstance(source, Marginals):
        regression = CountedRegression(
            TableFeatures(problem.columns, usable, smooth), problem, ignored
        )
    else:
        if problem.amounts is None:
            places = np.cumsum(problem.target_counts > 0).astype(np.uint16) - 1
            y = _indicators(labels := places[source.codes[-1]], len(problem.classes))
        elif np.isinf(y := problem.amounts[:, None]).any():
            raise InputError(f"The target {name!r} has infinite values.")
        study, terms = (
            problem.study,
            np.empty((len(y), 0)) if problem.terms is None else problem.terms,
        )
        features = (
            SnpFeatures(study.design) if study else TableFeatures(problem.columns, usable, smooth)
        )
        regression = RowRegression(features, y, terms, problem)
        if ignored is not None:
            regression = regression.take(np.flatnonzero(~ignored[labels]))
    if not regression.target.whiten.any():
        raise InputError(f"The target {name!r} is constant, so nothing can predict it.")
    if regression.variance.trace() < 1e-10:
        raise InputError(f"The covariates determine the target {name!r}, so nothing is left.")
    return regression


def _indicators(labels: Array, classes: int) -> Floats:
    """[row, class], and of two classes only the second."""
    return np.asarray(labels[:, None] == np.arange(classes == 2, classes), np.float64)
