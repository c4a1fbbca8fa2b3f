"""The trait on the covariates alone, and the law of a SNP's score under it.

The chi-square and F laws take each genotype's sum of residuals to be normal. Where few people make
up that sum, its tail is far heavier: with 1% cases, three among ten homozygotes reach p = 1e-19
where the truth is 1e-4. There the squared deviation gives way to its saddlepoint exponent (for
classes, the G statistic), which follows the chi-square law much further out.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special
from scipy.special import expit

from hgr.base.arrays import Bools, Floats, Ints
from hgr.base.linalg import whitener
from hgr.base.newton import Local, minimise
from hgr.errors import InputError

# A sum with less skewness and excess kurtosis is normal to a factor of 1.5 out to p = 5e-8.
_SKEWNESS, _KURTOSIS = 0.03, 0.01
_GRID = 512


class Separated(InputError):
    """No case could have been a control, given the covariates."""


@dataclass(frozen=True)
class NullModel:
    """A feature f has score fᵀ`residuals`, of variance fᵀ diag(`weights`) f - |fᵀ`basis`|²."""

    residuals: Floats  # [person, outcome], on the trait's scale
    whitener: Floats  # [outcome, rank]: scores times this have that variance
    basis: Floats  # [person, covariate]
    weights: Floats | None  # None where they are all 1, and then `basis` needs no constant
    fitted: Floats  # [person, outcome] from the covariates
    # A mixed model's further factors on the variance of the additive and the dominance score.
    ratios: tuple[float, float] | None = None


def linear_null(outcomes: Floats, covariates: Floats) -> NullModel:
    basis = np.linalg.qr(covariates - covariates.mean(axis=0))[0]
    centred = outcomes - outcomes.mean(axis=0)
    residuals = centred - basis @ (basis.T @ centred)
    covariance = residuals.T @ residuals / len(residuals)
    whiten = whitener(covariance, 1e-10 * covariance.trace())
    return NullModel(residuals, whiten, basis, None, outcomes - residuals)


def logistic_null(cases: Floats, covariates: Floats) -> NullModel:
    """By Newton's method. With risks that differ, so does each person's variance."""
    plain = np.linalg.qr(np.column_stack([np.ones(len(cases)), covariates - covariates.mean(0)]))[0]

    def evaluate(coefficients: Floats) -> Local:
        logits = plain @ coefficients
        risks = expit(logits)
        information, gradient = plain.T * (risks * (1 - risks)) @ plain, plain.T @ (risks - cases)
        loss = np.sum(np.logaddexp(0, logits) - cases * logits)
        return loss, gradient, np.linalg.lstsq(information, gradient, rcond=1e-13)[0]

    start = plain.sum(axis=0) * np.log(cases.mean() / (1 - cases.mean()))
    fitted, _ = minimise(evaluate, start, 1e-10, "The logistic model of the covariates")
    risks = expit(plain @ fitted)
    if np.abs(cases - risks).sum() < 1e-3:
        raise Separated("The covariates separate cases from controls, so nothing is left for SNPs.")
    weights = risks * (1 - risks)
    # Fitted risks lean toward each person's own status, which understates the variance by the
    # leverage. With strata for covariates, undoing that gives the Cochran-Mantel-Haenszel test.
    leverages = np.sum(np.linalg.qr(np.sqrt(weights)[:, None] * plain)[0] ** 2, axis=1)
    weights /= 1 - np.minimum(leverages, 0.5)
    roots = np.sqrt(weights)[:, None]
    basis = roots * np.linalg.qr(roots * plain)[0]
    return NullModel((cases - risks)[:, None], np.ones((1, 1)), basis, weights, risks[:, None])


def log_chi_square_tail(statistic: Floats, df: Ints) -> Floats:
    """The natural log of the upper tail, which does not underflow."""
    a, z = df / 2, statistic / 2
    odd, one = df > 2, df == 1
    log_p = -z
    log_p[one] = np.log(special.erfcx(np.sqrt(z[one]))) - z[one]  # 30 times as fast as below
    leading = special.xlogy(a[odd] - 1, z[odd]) - z[odd] - special.gammaln(a[odd])
    log_p[odd] = _log_or(special.gammaincc(a[odd], z[odd]), leading)
    return log_p


def log_f_tail(explained: Floats, df: Ints, residual_df: Ints) -> Floats:
    """The same for the F test of a share of variance `explained`."""
    log_p: Floats = residual_df / 2 * np.log1p(-explained)
    odd = df != 2
    a, b, share = residual_df[odd] / 2, df[odd] / 2, explained[odd]
    leading = log_p[odd] + special.xlogy(b - 1, share) - np.log(a) - special.betaln(a, b)
    log_p[odd] = _log_or(special.betainc(a, b, 1 - share), leading)
    return log_p


def _log_or(p: Floats, leading_term: Floats) -> Floats:
    return np.where(p > 1e-300, np.log(np.maximum(p, 1e-300)), leading_term)


def class_correction(sizes: Floats, observed: Floats, residuals: Floats) -> tuple[Floats, Bools]:
    """G over Pearson's statistic for each SNP, and whether its table is too thin for Pearson's.

    `sizes` are people [SNP, genotype]; the others are sums [SNP, genotype, class but the first].
    """
    people = sizes[:, :, None]
    observed = np.concatenate([people - observed.sum(axis=2, keepdims=True), observed], axis=2)
    residuals = np.concatenate([-residuals.sum(axis=2, keepdims=True), residuals], axis=2)
    expected = np.maximum(observed - residuals, 1e-9 * np.maximum(people, 1))
    excess = observed - expected
    pearson = np.sum(excess**2 / expected, axis=(1, 2))
    g = 2 * np.sum(special.xlog1py(observed, excess / expected) - excess, axis=(1, 2))
    rate = expected / np.maximum(people, 1)
    thin = (1 - 2 * rate) ** 2 > _SKEWNESS**2 * expected * (1 - rate)
    return _ratio(g, pearson), np.any(thin & (people > 0), axis=(1, 2))


@dataclass(frozen=True)
class Saddlepoint:
    """The Cramér transform of standardised residuals, over the normal law's, at some means."""

    means: Floats
    ratios: Floats
    normal_from: float  # the number of people whose sum of residuals is near enough normal

    @classmethod
    def of(cls, residuals: Floats) -> Self:
        """From residuals of mean 0 and variance 1."""
        squares = residuals**2
        skewness, kurtosis = np.mean(squares * residuals), np.mean(squares**2) - 3
        # Fine bins, narrowest in the middle, stand for the people.
        bins = np.rint(np.arcsinh(residuals) * _GRID / 8).astype(np.int64) + 2 * _GRID
        counts = np.bincount(bins)
        values = np.bincount(bins, residuals)[counts > 0] / counts[counts > 0]
        shares = counts[counts > 0] / len(residuals)
        tilts = np.geomspace(1e-3, 50, 100)
        tilts = np.concatenate([-tilts[::-1], tilts])
        exponents = tilts[:, None] * values
        cumulants = special.logsumexp(exponents, axis=1, b=shares)
        means = np.exp(exponents - cumulants[:, None]) @ (shares * values)
        ratios = 2 * (tilts * means - cumulants) / means**2
        normal_from = max((skewness / _SKEWNESS) ** 2, kurtosis / _KURTOSIS)
        return cls(np.maximum.accumulate(means), ratios, float(normal_from))

    def correction(self, sizes: Floats, sums: Floats) -> tuple[Floats, Bools]:
        """As `class_correction`, from people and sums of residuals [SNP, genotype]."""
        means = sums / np.maximum(sizes, 1)
        squares = sums * means
        exponents = squares * np.interp(means, self.means, self.ratios)
        thin = np.any((sizes > 0) & (sizes < self.normal_from), axis=1)
        return _ratio(exponents.sum(axis=1), squares.sum(axis=1)), thin


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return np.where(bottom > 1e-6, np.maximum(top, 0) / np.maximum(bottom, 1e-6), 1.0)
