"""The trait on the covariates alone: what every SNP of a scan is tested against."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from hgr.base.arrays import Floats
from hgr.base.linalg import whitener
from hgr.base.newton import Local, minimise
from hgr.errors import InputError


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
    covariance = residuals.T @ residuals / len(residuals)
    return NullModel(residuals, whitener(covariance, 1e-10 * covariance.trace()), basis, None)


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
        raise InputError(
            "The covariates separate cases from controls, so nothing is left for SNPs."
        )
    weights = risks * (1 - risks)
    # Fitted risks lean toward each person's own status, which understates the variance by the
    # leverage. With strata for covariates, undoing that gives the Cochran-Mantel-Haenszel test.
    leverages = np.sum(np.linalg.qr(np.sqrt(weights)[:, None] * plain)[0] ** 2, axis=1)
    weights /= 1 - np.minimum(leverages, 0.5)
    roots = np.sqrt(weights)[:, None]
    basis = roots * np.linalg.qr(roots * plain)[0]
    return NullModel((cases - risks)[:, None], np.ones((1, 1)), basis, weights)
