"""From the chains' posterior means to a model: its scale, covariates and held-out figures."""

import warnings
from dataclasses import replace
from typing import cast

import numpy as np
from scipy.special import expit

from hgr.base.arrays import Bools, Floats
from hgr.base.newton import Local, minimise
from hgr.base.threads import one_blas_thread
from hgr.errors import ConvergenceWarning, InputError
from hgr.genome.packed import PackedDesign
from hgr.genome.study import Study
from hgr.model.link import Link
from hgr.polygenic.people import People
from hgr.polygenic.result import Polygenic
from hgr.prepare.problem import Problem
from hgr.prepare.targets import may_be_classes
from hgr.regression.least_squares import RowRegression, regression_of
from hgr.selection.validation import FOLDS, folds_of

_CHAINS = 8  # one for each fold, and the others on everybody
_FEWEST_PEOPLE, _FEWEST_CASES = 20, 5
# Small studies take more passes, since these cost little and their chains mix more slowly.
_WORK, _PASSES = 2e10, (80, 400)
_UNSETTLED = 0.01  # of the trait's variance, as noise that the draws leave in the score
_SLOPE_SPREAD = 0.5  # how far from 1 the score's held-out slope is expected to lie
_LOG_ODDS = Link(np.array([[0.0, 0], [0, 1]]), np.zeros(2))


@one_blas_thread()
def polygenic_of(problem: Problem) -> Polygenic:
    """The polygenic model of a study whose trait is a number or has two classes."""
    cases = problem.has_classes or may_be_classes(problem, 2)
    regression = cast(RowRegression, regression_of(problem))
    design, terms, y = cast(PackedDesign, regression.design), regression.terms, regression.y[:, 0]
    y = (y > y.min()).astype(np.float64) if cases else y
    if len(y) < _FEWEST_PEOPLE or (cases and min(y.sum(), len(y) - y.sum()) < _FEWEST_CASES):
        raise InputError(
            f"A polygenic model needs {_FEWEST_PEOPLE} people, and {_FEWEST_CASES} in each class."
        )
    folds, families = folds_of(regression, [1 / FOLDS] * FOLDS)
    held_out = np.zeros((_CHAINS, len(y)), np.bool_)
    for chain, (rows, _) in enumerate(folds):
        held_out[chain, rows] = True
    passes = int(np.clip(_WORK / (design.n_columns * (len(y) + 4000)), *_PASSES))
    values = People.of(design, terms).posterior_means(y, held_out, passes)
    scores, whole = design.scores(values), slice(len(folds), None)

    fixed = np.column_stack([np.ones(len(y)), terms])
    unseen, rest = _held_out(scores, y, fixed, held_out[: len(folds)])
    r2 = max(unseen @ rest, 0) ** 2 / max((unseen @ unseen) * (rest @ rest), 1e-300)
    score, auc = scores[:, whole].mean(axis=1), None
    if cases:
        slope, slopes = _logistic(y, fixed, unseen)
        auc = _auc(fixed @ slopes + slope * unseen, y)
        slopes -= slope * _fitted(fixed, score)
    else:
        prior = rest.var() / _SLOPE_SPREAD**2
        slope = max((unseen @ rest + prior) / (unseen @ unseen + prior), 0)
        slopes = _fitted(fixed, y - slope * score)
    values = slope * values[:, whole].mean(axis=1, keepdims=True)
    model = problem.model(np.arange(design.n_columns), slopes[:1], values, slopes[1:, None])
    if cases:
        model = replace(model, numeric=False, classes=problem.classes, link=_LOG_ODDS)
    noise = scores[:, whole].var(axis=1, ddof=1).mean() / (_CHAINS - len(folds)) / rest.var()
    if noise > _UNSETTLED:
        message = f"The polygenic model's chains disagree by {noise:.1%} of the trait's variance."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    notes = tuple(n for n in problem.notes if n not in cast(Study, problem.study).mixed_notes)
    if families is not None:
        notes += ("People are related or of several populations, so whole families are held out.",)
    return Polygenic(model, float(len(y)), float(r2), auc, notes, bool(noise <= _UNSETTLED))


def _fitted(fixed: Floats, values: Floats) -> Floats:
    """Least-squares slopes, for covariates on any scales and origins. The first is a constant."""
    means = np.append(0, fixed[:, 1:].mean(axis=0))
    scales = np.linalg.norm(fixed - means, axis=0).clip(min=1e-300)
    slopes = (np.linalg.lstsq((fixed - means) / scales, values, 1e-9)[0].T / scales).T
    slopes[0] -= means @ slopes
    return np.asarray(slopes)


def _held_out(scores: Floats, y: Floats, fixed: Floats, held_out: Bools) -> Floats:
    """Each person's score and trait, less the covariates' part, as the other folds have them."""
    found = np.empty((2, len(y)))
    for own, out in zip(scores.T, held_out, strict=False):
        both = np.column_stack([own, y])
        found[:, out] = (both[out] - fixed[out] @ _fitted(fixed[~out], both[~out])).T
    return found


def _logistic(cases: Floats, fixed: Floats, score: Floats) -> tuple[float, Floats]:
    """The log odds for a unit of a held-out score in probability, and for each of `fixed`."""
    basis, risk = np.linalg.qr(fixed)[0] * np.sqrt(len(cases)), cases.mean()
    unit = 1 / (risk * (1 - risk))
    terms = np.column_stack([basis, unit * score])
    # The slight ridge keeps a covariate's level with no cases finite.
    precisions = np.append(np.full(basis.shape[1], 1e-2), _SLOPE_SPREAD**-2)
    centre = np.append(basis.mean(axis=0) * np.log(risk / (1 - risk)), 1)

    def evaluate(point: Floats) -> Local:
        logits, pull = terms @ point, precisions * (point - centre)
        risks = expit(logits)
        gradient = terms.T @ (risks - cases) + pull
        hessian = terms.T * (risks * (1 - risks)) @ terms + np.diag(precisions)
        loss = np.sum(np.logaddexp(0, logits) - cases * logits) + pull @ (point - centre) / 2
        return loss, gradient, np.linalg.solve(hessian, gradient)

    point, _ = minimise(evaluate, centre, 1e-10, "The link")
    return unit * max(point[-1], 0), _fitted(fixed, basis @ point[:-1])


def _auc(logits: Floats, cases: Floats) -> float:
    controls = np.sort(logits[cases == 0])
    below = sum(controls.searchsorted(logits[cases == 1], side) for side in ("left", "right"))
    return float(np.mean(below) / 2 / len(controls))
