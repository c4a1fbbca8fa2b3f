"""The trait on the covariates alone: what every SNP of a scan is tested against."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from hgr.base.arrays import Floats
from hgr.errors import ConvergenceWarning, InputError

_MAX_STEPS = 60


@dataclass(frozen=True)
class NullModel:
    """A feature f has score fᵀ`residuals`, of variance fᵀ diag(`weights`) f - |fᵀ`basis`|²."""

    residuals: Floats  # [person, outcome], on the trait's scale
    whitener: Floats  # [outcome, rank]: scores times this have that variance
    basis: Floats  # [person, covariate]
    weights: Floats | None  # None where they are all 1, and then `basis` has no constant


def linear_null(outcomes: Floats, covariates: Floats) -> NullModel:
    basis = np.linalg.qr(covariates - covariates.mean(axis=0))[0]
    centred = outcomes - outcomes.mean(axis=0)
    residuals = centred - basis @ (basis.T @ centred)
    variances, directions = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    real = variances > 1e-10 * variances[-1]
    return NullModel(residuals, directions[:, real] / np.sqrt(variances[real]), basis, None)


def logistic_null(cases: Floats, covariates: Floats) -> NullModel:
    """By Newton's method. With risks that differ, so does each person's variance."""
    plain = np.linalg.qr(np.column_stack([np.ones(len(cases)), covariates - covariates.mean(0)]))[0]
    logits = np.full(len(cases), np.log(cases.mean() / (1 - cases.mean())))

    def deviance(logits: Floats) -> float:
        return float(2 * np.sum(np.logaddexp(0, logits) - cases * logits))

    current = deviance(logits)
    for _ in range(_MAX_STEPS):
        risks = expit(logits)
        information = plain.T * (risks * (1 - risks)) @ plain
        gradient = plain.T @ (cases - risks)
        step = np.linalg.lstsq(information, gradient, rcond=1e-13)[0]
        if step @ gradient < 1e-9:
            break
        change = plain @ step
        while (after := deviance(logits + change)) > current + 1e-9:
            change /= 2
        logits, current = logits + change, after
    else:
        warnings.warn(
            "The logistic model of the covariates did not converge.",
            ConvergenceWarning,
            stacklevel=2,
        )
    if current < 1e-3:
        raise InputError(
            "The covariates separate cases from controls, so nothing is left for SNPs."
        )
    risks = expit(logits)
    weights = risks * (1 - risks)
    # Fitted risks lean toward each person's own status, which understates the variance by the
    # leverage. With strata for covariates, undoing that gives the Cochran-Mantel-Haenszel test.
    leverages = np.sum(np.linalg.qr(np.sqrt(weights)[:, None] * plain)[0] ** 2, axis=1)
    weights /= 1 - np.minimum(leverages, 0.5)
    roots = np.sqrt(weights)[:, None]
    basis = roots * np.linalg.qr(roots * plain)[0]
    return NullModel((cases - risks)[:, None], np.ones((1, 1)), basis, weights)
