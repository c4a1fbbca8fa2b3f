"""The mixed model: a trait of covariance σ² (I + τK) after its covariates, K being the kinship.

One Lanczos run gives the restricted likelihood at every τ, since a shift changes no Krylov space.
Conjugate gradients then give P y, with P = (I + τK)⁻¹, for K without each chromosome. A SNP's score
fᵀP y has variance σ² fᵀP f. That is taken SNP by SNP along K's leading eigenvectors, where SNPs
differ most, and for the rest from a few SNPs that are solved exactly.

Cases are one step of penalised quasi-likelihood: the same model for the working residuals of a
logistic fit, each person scaled by the root of their variance.
"""

import warnings
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from hgr.base.arrays import Floats, Ints
from hgr.base.progress import track
from hgr.errors import ConvergenceWarning
from hgr.genome.kinship import Kinship
from hgr.genome.null_model import NullModel, Separated, logistic_null
from hgr.genome.packed import PackedDesign, evenly
from hgr.genome.structure import rows_of

_SHARES = np.linspace(0, 0.995, 200)  # the heritabilities at which the likelihood is taken
_MAX_STEPS = 300
# Of a residual's length. At ten times the first, the mice's strong z-scores come out 2% low. The
# error of a quadratic form, such as the likelihood or a variance, is the square of the second.
_TOLERANCE, _QUADRATIC_TOLERANCE = 1e-3, 4e-2
# Random vectors estimate the log determinant, and add 1 / probes to the heritability's variance:
# where that is not reported, where it is, and where people are few.
_PROBES = 7, 15, 47
_ROUGH_FROM = 25  # times the tolerance
_EXACT_PARTS, _EXACT_SNPS = 8, 3  # SNPs that are solved exactly: so many in each of so many parts
_ANCESTRY_Z, _GAP = 3, 1.5


class Heritability(NamedTuple):
    """The share of the variance left by the covariates that the kinship explains, by REML."""

    value: float
    standard_error: float


class MixedModel:
    """One trait of the people in `design`, who may be only some of the kinship's."""

    def __init__(
        self, kinship: Kinship, design: PackedDesign, trait: Floats, covariates: Floats,
        cases: bool, rough: bool,
    ) -> None:  # fmt: skip
        """A `rough` heritability serves the tests as well, and halves the time."""
        self.kinship, self.design, self.cases = kinship, design, cases
        self.rows = rows_of(kinship, design.people)
        self.roots, self.fitted = np.ones(len(trait)), np.full(len(trait), trait.mean())
        if cases:
            self.fitted, covariates = self._risks(trait, covariates)
            self.roots = np.sqrt(self.fitted * (1 - self.fitted))
            trait = (trait - self.fitted) / self.roots
        self.scales = self.roots / np.sqrt(np.mean(self.roots**2))
        fixed = np.column_stack([np.ones(len(trait)), covariates - covariates.mean(axis=0)])
        self.fixed = np.linalg.qr(self.roots[:, None] * fixed)[0].T
        self.y, self.df = self._projected(trait[None])[0], len(trait) - len(self.fixed)
        self.heritability, self.bulk = self._reml(_PROBES[0 if rough else 1 + (len(trait) <= 4000)])
        self.tau = self.heritability.value / (1 - self.heritability.value)
        self.parts = kinship.stored_parts[design.snps]
        self.solutions, self.ratios = self._solve_parts()

    def _risks(self, cases: Floats, covariates: Floats) -> tuple[Floats, Floats]:
        """Each person's risk, and its covariates. Those gain the axes of ancestry along which risk
        differs, since variance differs with it and a kinship cannot say so."""
        null = logistic_null(cases, covariates)
        values, axes = _eigenpairs(self.kinship.factor()[:, self.rows])
        # Ancestry stands apart in the spectrum. The other axes are families and single loci.
        gaps = np.flatnonzero(values[1:] > _GAP * values[:-1])
        axes = axes[gaps[gaps >= len(values) // 2].min(initial=len(values)) + 1 :]
        assert null.weights is not None
        variances = axes**2 @ null.weights - np.sum((axes @ null.basis) ** 2, axis=1)
        telling = (axes @ null.residuals[:, 0]) ** 2 > _ANCESTRY_Z**2 * variances.clip(min=1e-9)
        if telling.any():
            more = np.hstack([covariates, axes[telling].T])
            with suppress(Separated):
                null, covariates = logistic_null(cases, more), more
        # A case whom the fit finds all but impossible must not outweigh everybody else.
        least = min(cases.mean(), 1 - cases.mean()) / 50
        return null.fitted[:, 0].clip(least, 1 - least), covariates

    def _projected(self, vectors: Floats) -> Floats:
        return np.asarray(vectors - (vectors @ self.fixed.T) @ self.fixed)

    def _times(self, vectors: Floats, without: Ints | None = None, digits: int = 2) -> Floats:
        """The kinship as the scaled and adjusted trait sees it."""
        if len(self.rows) == len(self.kinship.ranks) and (np.diff(self.rows) > 0).all():
            return self._projected(
                self.kinship.times(vectors * self.scales, without, digits) * self.scales
            )
        everybody = np.zeros((len(vectors), len(self.kinship.ranks)))
        everybody[:, self.rows] = vectors * self.scales
        return self._projected(
            self.kinship.times(everybody, without, digits)[:, self.rows] * self.scales
        )

    def _reml(self, probes: int) -> tuple[Heritability, float]:
        """The heritability, and the mean eigenvalue of P there."""
        signs = self._projected(self.kinship.random(probes, 1)[:, self.rows])
        now = np.vstack([self.y, signs])
        now /= np.linalg.norm(now, axis=1, keepdims=True)
        before, beta = np.zeros_like(now), np.zeros((len(now), 1))
        taus = _SHARES / (1 - _SHARES)
        tridiagonal = np.zeros((len(now), _MAX_STEPS + 1, _MAX_STEPS + 1))
        for step in track(count(1), "Estimating the heritability", None):
            following = self._times(now) - beta * before
            alpha = np.einsum("ki,ki->k", following, now)
            following -= alpha[:, None] * now
            beta = np.linalg.norm(following, axis=1, keepdims=True)
            before, now = now, following / beta.clip(min=1e-12)
            tridiagonal[:, step - 1, step - 1], tridiagonal[:, step, step - 1] = alpha, beta[:, 0]
            if step < 4 or (step > 12 and step % 4):
                continue
            nodes, vectors = np.linalg.eigh(tridiagonal[:, :step, :step])
            spectra, masses = 1 + taus[:, None, None] * nodes.clip(min=0), vectors[:, 0] ** 2
            logs = np.mean(np.sum(np.log(spectra[:, 1:]) * masses[1:], axis=2), axis=1)
            best = int(np.argmin(np.log(1 / spectra[:, 0] @ masses[0]) + logs))
            ends = np.sum(vectors[:, 0] * vectors[:, -1] / spectra[best], axis=1)
            if np.abs(taus[best] * beta[:, 0] * ends).max() < _QUADRATIC_TOLERANCE or _gave_up(
                step
            ):
                break
        # Fisher's information is half the spread of the slopes of the log eigenvalues.
        share, weights = _SHARES[best], masses[1:] / probes
        slopes = (nodes[1:] - 1) / (1 + share * (nodes[1:].clip(min=0) - 1))
        information = self.df / 2 * (np.vdot(weights, slopes**2) - np.vdot(weights, slopes) ** 2)
        error = np.sqrt((1 + 1 / probes) / max(information, 1))
        bulk = float(np.vdot(weights, 1 / spectra[best, 1:]))
        return Heritability(round(float(share), 3), float(error)), bulk

    def _leading(self, without: int) -> Floats:
        """B [rank, person], for which P is about `bulk` (I - BᵀB) beside the covariates."""
        factor = self.kinship.factor(without).take(self.rows, axis=1) * self.scales
        values, vectors = _eigenpairs(self._projected(factor))
        shrinkage = 1 - 1 / (self.bulk * (1 + self.tau * values))
        return np.sqrt(shrinkage[shrinkage > 0.01, None]) * vectors[shrinkage > 0.01]

    def _solve_parts(self) -> tuple[dict[int, Floats], tuple[float, float]]:
        """P y for each part that has SNPs to test, and the exact variances over the rough ones."""
        parts, own = np.unique(self.parts), self.kinship.design.take(self.rows)
        features, kinds, owners, rough = [], [], [], []
        for part in evenly(np.unique(self.kinship.parts), _EXACT_PARTS):
            stretch = self.kinship.stretch(part)
            snps = evenly(np.arange(stretch.start, stretch.stop), 2 * _EXACT_SNPS + 1)[1::2]
            chosen, leading = own.keep(snps), self._leading(part)
            for j, codes in enumerate(chosen.codes()):
                for kind in range(min(chosen.sizes[j], 1 + (j == 0))):
                    feature = self._projected(chosen.contrasts[j, kind, codes] * self.scales)
                    if (square := feature @ feature) > 1e-6 * len(feature):
                        features.append(feature)
                        rough.append(square - np.sum((leading @ feature) ** 2))
                        kinds.append(kind)
                        owners.append(part)
        sides = np.vstack([np.tile(self.y, (len(parts), 1)), *features])
        tolerances = np.repeat([_TOLERANCE, _QUADRATIC_TOLERANCE], [len(parts), len(features)])
        solved = self._solve(sides, np.append(parts, owners).astype(np.int64), tolerances)
        found = np.einsum("ki,ki->k", sides, solved)[len(parts) :] / rough
        additive, dominance = (found[np.equal(kinds, kind)] for kind in (0, 1))
        first = float(additive.mean()) if len(additive) else self.bulk
        second = float(dominance.mean()) if len(dominance) else self.bulk
        return dict(zip(parts.tolist(), solved, strict=False)), (first, second)

    def _solve(self, sides: Floats, without: Ints, tolerances: Floats) -> Floats:
        """Conjugate gradients for all the sides at once, with the leading eigenvectors deflated."""
        if not self.tau:
            return sides
        leading, solved, active = self._leading(-1), np.zeros_like(sides), np.arange(len(sides))
        residuals, directions, energy = sides.copy(), np.zeros_like(sides), np.ones(len(sides))
        for step in track(count(), "Leaving out each chromosome", None):
            eased = residuals - (residuals @ leading.T) @ leading
            previous, energy = energy, np.einsum("ki,ki->k", residuals, eased)
            if not step:
                goals = tolerances**2 * energy
            directions *= (energy / previous)[:, None]
            directions += eased
            if not (going := energy > goals[active]).all():
                active, energy = active[going], energy[going]
                residuals, directions = residuals[going], directions[going]
            if not len(active) or _gave_up(step):
                break
            # One byte's rounding of a late, short step is within the tolerance, at half the cost.
            digits = 1 if (energy < _ROUGH_FROM**2 * goals[active]).all() else 2
            images = directions + self.tau * self._times(directions, without[active], digits)
            lengths = (energy / np.einsum("ki,ki->k", directions, images))[:, None]
            solved[active] += lengths * directions
            residuals -= lengths * images
        return solved

    def null(self, part: int) -> NullModel:
        """The null model of the SNPs in one part."""
        solution = self.solutions[part]
        variance = self.y @ solution / (self.df if self.cases else len(self.y))
        basis = np.vstack([self.fixed[int(not self.cases) :], self._leading(part)]) * self.roots
        null = NullModel(
            (self.roots * solution)[:, None], np.full((1, 1), variance**-0.5), basis.T, None,
            self.fitted[:, None], self.ratios,
        )  # fmt: skip
        return replace(null, weights=self.roots**2) if self.cases else null


def _eigenpairs(factor: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues of FᵀF that are not zero, and their vectors as rows."""
    values, vectors = np.linalg.eigh(factor @ factor.T)
    kept = values > 1e-6
    return values[kept], (vectors[:, kept] / np.sqrt(values[kept])).T @ factor


def _gave_up(step: int) -> bool:
    if step >= _MAX_STEPS:
        warnings.warn(
            f"The mixed model had not converged after {step} steps.", ConvergenceWarning, 2
        )
    return step >= _MAX_STEPS
