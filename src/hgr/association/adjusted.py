"""Each column against a target, once covariates are taken out of both.

Both are projected on the covariates' functions, and the canonical correlations of what is left are
tested: additive conditional independence (Lee, Li and Zhao, Biometrika 2016).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from hgr.association.kernel import despiked
from hgr.base.arrays import Array, Floats, Ints, blocks_of
from hgr.base.linalg import whitener
from hgr.base.stats import LEVEL, pillai_p_value
from hgr.core.basis import FEW_VALUES, Whitening, bases, default_smoothness
from hgr.core.design import TableDesign
from hgr.errors import InputError
from hgr.prepare.problem import Problem

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_TARGET_FUNCTIONS = 4  # its level, its spread and two more
_LEAST_LEFT = 1e-6  # of a function's variance, after the covariates
MOST_PRODUCTS = 400  # products of a column's functions and the target's
_CHUNK = 1 << 22  # cells of those products at a time


@dataclass(frozen=True, eq=False)
class Adjusted:
    """The problem's columns, covariates and target as functions."""

    problem: Problem

    @cached_property
    def features(self) -> Whitening:
        """A covariate has more functions than a column, or its copy would be a finding."""
        source, count, n = self.problem.source, self.problem.n_columns, self.problem.n
        smooth = default_smoothness(n)
        sizes = [None if c.size <= min(FEW_VALUES, n / 10) else smooth for c in source.schema]
        richest = max(2 * smooth, int(n / 100 / (len(sizes) - 1 - count)))
        sizes[count:-1] = [size and richest for size in sizes[count:-1]]
        sizes[-1] = sizes[-1] and _TARGET_FUNCTIONS
        return Whitening(
            bases(source.schema.columns, blocks_of(source.level_counts, source.offsets), sizes)
        )

    @cached_property
    def _given(self) -> Ints:
        """The covariates, and then the target."""
        return np.arange(self.problem.n_columns, len(self.problem.source.schema))

    @cached_property
    def _fit(self) -> tuple[Floats, Floats, list[Floats]]:
        """The covariates' directions, the target's loadings on them, and whiteners of its rest."""
        covariance = self.features.gram(self.problem.source, self._given)
        split = len(covariance) - self.features.bases[-1].shape[1]
        directions = whitener(covariance[:split, :split], 1e-9)
        explained = covariance[split:, :split] @ directions
        left = covariance[split:, split:] - explained @ explained.T
        # A shift in a number's level shows best in its first function alone, so that is tested too.
        widths = sorted({len(left) if self.problem.has_classes else 1, len(left)})
        rests = [
            np.pad(rest, ((0, len(left) - m), (0, 0)))
            for m in widths
            if (rest := whitener(left[:m, :m], _LEAST_LEFT)).size
        ]
        if not rests:
            raise InputError("The covariates explain the target fully, so nothing is left to test.")
        return directions, explained, rests

    def estimate(self) -> tuple[Floats, Floats]:
        """Each column's value and p-value, which are NaN where too few rows are left."""
        problem, features, (directions, explained, rests) = self.problem, self.features, self._fit
        count, split = problem.n_columns, len(directions)
        across = blocks_of(
            features.gram(problem.source, range(count), self._given), features.offsets[: count + 1]
        )
        values, p_values, free = *np.full((2, count), np.nan), problem.n - 1 - directions.shape[1]
        for j in problem.usable.tolist():
            loadings = across[j][:, :split] @ directions
            own = whitener(np.eye(len(loadings)) - loadings @ loadings.T, _LEAST_LEFT)
            cross, a = own.T @ (across[j][:, split:] - loadings @ explained.T), own.shape[1]
            if a + len(explained) > free:
                continue
            values[j], p_values[j] = 0, 1  # as when the covariates determine it
            for rest in rests if a else ():
                squares, b = (
                    np.linalg.svd(cross @ rest, compute_uv=False).clip(max=1) ** 2,
                    rest.shape[1],
                )
                p_value = len(rests) * pillai_p_value(squares.sum(), a, b, free)
                if p_value < LEVEL and isinstance(problem.source, TableDesign):
                    p_value = max(p_value, len(rests) * self._by_units(j, loadings, own, rest))
                if p_value < LEVEL:
                    rows = max(free / problem.target_effects[j], 2 * (a + b))
                    values[j] = max(
                        values[j],
                        despiked(squares[0], a, b, rows, squares.sum() - a * b / rows) ** 0.5,
                    )
                p_values[j] = min(p_values[j], p_value)
        return values, p_values

    def _rest(self, j: int, loadings: Floats, turn: Floats) -> Floats:
        """[row, function] of column j, less its fit to the covariates, times `turn`."""
        fitted = self.features.expand(self._fit[0] @ loadings.T @ turn, self._given[:-1])
        by_level = np.vstack([self.features.bases[j] @ turn, -fitted])
        return cast(TableDesign, self.problem.source).scores(by_level, [j, *self._given[:-1]])

    @cached_property
    def _target(self) -> Floats:
        """The target's rest, which also loses its slope within each bin of a numeric covariate."""
        design, explained = cast(TableDesign, self.problem.source), self._fit[1]
        rest = self._rest(len(design.schema) - 1, explained, np.eye(len(explained)))
        coding, terms = self.problem.covariates, self.problem.terms
        assert coding is not None and terms is not None
        for j, start in zip(self._given[:-1], coding.schema.offsets, strict=False):
            if design.schema[j].unresolved and design.n >= 10 * design.schema[j].size:
                offsets = terms[:, start] - np.append(design.schema[j].centres, 0)[design.codes[j]]
                offsets[design.codes[j] == design.schema[j].size] = 0
                sums = design.sums(offsets[:, None] * np.c_[rest, offsets], [j])
                slopes = sums[:, :-1] / sums[:, -1:].clip(min=1e-300)
                rest -= offsets[:, None] * slopes[design.codes[j]]
        return rest

    def _by_units(self, j: int, loadings: Floats, own: Floats, rest: Floats) -> float:
        """The p-value with the variance that the units themselves show.

        Pillai's law needs residuals of one variance, which rare classes and skewed amounts lack.
        """
        from scipy.sparse import csr_array

        design = cast(TableDesign, self.problem.source)
        target, n = self._target @ rest, design.n_rows
        effects = self.problem.effects
        units = effects.units_for(j, len(design.schema) - 1) if effects else None
        weights = np.ones(n) if design.weights is None else design.weights
        if units is None:  # then a weight counts so many units
            units, scale, repeats = np.arange(n), np.ones(n), weights
        else:
            scale, repeats = weights, np.ones(units.max() + 1)
        target, b = target * scale[:, None], rest.shape[1]
        if own.shape[1] * b > MOST_PRODUCTS:  # labels, whose indicators serve as they are
            counts = design.level_counts[design.offsets[j] : design.offsets[j + 1]]
            codes = design.codes[j].astype(np.int64)
            places = (units.repeat(b), (codes[:, None] * b + np.arange(b)).ravel())
            return units_p_value(
                [csr_array(((target / np.sqrt(counts[codes, None])).ravel(), places))], repeats
            )
        return units_p_value(product_sums(self._rest(j, loadings, own), target, units), repeats)


def product_sums(x: Floats, y: Floats, units: Ints | None) -> list[Array]:
    """Each unit's sum of the products of two sets of functions, a few units at a time."""
    units = np.arange(len(x)) if units is None else units
    order = np.argsort(units, kind="stable")
    starts = np.flatnonzero(np.diff(units[order], prepend=-1, append=-1))
    step, sums = max(1, _CHUNK * (len(starts) - 1) // (x.size * y.shape[1])), []
    for first in range(0, len(starts) - 1, step):
        bounds = starts[first : first + step + 1]
        rows = order[bounds[0] : bounds[-1]]
        products = (x[rows, :, None] * y[rows, None]).reshape(len(rows), -1)
        if len(rows) >= len(bounds):
            products = np.add.reduceat(products, bounds[:-1] - bounds[0])
        sums.append(products.astype(np.float32))
    return sums


def units_p_value(
    parts: "list[Floats] | list[csr_array]", repeats: Floats, total: Floats | None = None
) -> float:
    """Of `Σ <S_g, S_h>` over different units, whose sums S are the rows of `parts`.

    Its law is a shifted χ² with the first three cumulants that changes of the units' signs give.
    `total` is `Σ S_g`, if the parts were enlarged for what a fit took from them.
    """
    from scipy.special import chdtrc

    counts = blocks_of(repeats, np.cumsum([0, *(part.shape[0] for part in parts)]))
    if total is None:
        total = cast(Floats, sum(own @ part for own, part in zip(counts, parts, strict=True)))
    gram: Any = sum((part.T * own) @ part for own, part in zip(counts, parts, strict=True))
    lengths = np.concatenate([(part * part).sum(axis=1) for part in parts]).astype(np.float64)
    through = np.concatenate([((part @ gram) * part).sum(axis=1) for part in parts])
    statistic = total @ total - repeats @ lengths
    second = 2 * ((gram * gram).sum() - repeats @ lengths**2)
    third = 8 * (((gram @ gram) * gram).sum() - repeats @ (3 * lengths * through - 2 * lengths**3))
    if second <= 0:
        return 1.0
    freedom = 8 * second**3 / max(third, 1e-3 * second**1.5) ** 2
    return float(chdtrc(freedom, max(freedom + statistic * np.sqrt(2 * freedom / second), 0)))
