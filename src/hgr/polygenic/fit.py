"""From the chains' posterior means to a model: its scale, covariates and held-out figures."""

import warnings
from dataclasses import replace
from typing import cast

import numpy as np
from scipy.special import expit, ndtri

from hgr.base.arrays import Bools, Floats, Ints
from hgr.base.newton import Local, minimise
from hgr.base.threads import one_blas_thread
from hgr.errors import ConvergenceWarning, InputError
from hgr.genome.linkage import standardised_levels
from hgr.genome.packed import PackedDesign
from hgr.genome.study import Study
from hgr.genome.summary import Summary
from hgr.model.additive import panel_model
from hgr.model.link import Link
from hgr.polygenic.people import People
from hgr.polygenic.result import Polygenic
from hgr.polygenic.statistics import posterior_means
from hgr.prepare.problem import Problem
from hgr.prepare.targets import may_be_classes
from hgr.regression.folds import FOLDS, folds_of
from hgr.regression.least_squares import RowRegression, regression_of

MAX_BYTES = 8e9
_CHAINS = 8  # one for each fold, and the others on everybody
_FEWEST_PEOPLE, _FEWEST_CASES = 20, 5
# Small studies take more passes, since these cost little and their chains mix more slowly.
_WORK, _PASSES = 2e10, (80, 400)
_UNSETTLED = 0.01  # of the trait's variance, as noise that the draws leave in the score
# A posterior mean should have a slope of 1 in new people. Where it predicts little outside its
# own families, it must still rank their members.
_SLOPE_SPREAD, _LEAST_SLOPE = 0.25, 0.5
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
    if (size := design.n_columns * (2000 + 8 * terms.shape[1])) > MAX_BYTES:
        raise InputError(
            f"A polygenic model of {design.n_columns:,} SNPs needs {size / 1e9:.0f} GB, and the "
            f"limit is {MAX_BYTES / 1e9:.0f}: take about a million with --extract or --maf."
        )
    folds, families = folds_of(regression, [1 / FOLDS] * FOLDS)
    held_out = np.zeros((_CHAINS, len(y)), np.bool_)
    for chain, (rows, _) in enumerate(folds):
        held_out[chain, rows] = True
    passes = _passes(design.n_columns * (len(y) + 4000))
    values = People.of(design, terms).posterior_means(y, cases, held_out, passes)
    scores, whole = design.scores(values), slice(len(folds), None)

    fixed = np.column_stack([np.ones(len(y)), terms])
    unseen, rest = _held_out(scores, y, fixed, held_out[: len(folds)])
    r2 = max(unseen @ rest, 0) ** 2 / max((unseen @ unseen) * (rest @ rest), 1e-300)
    chains, score, auc = scores[:, whole], scores[:, whole].mean(axis=1), None
    if cases:
        slope, slopes = _logistic(y, fixed, unseen)
        auc = _auc(fixed @ slopes + slope * unseen, y)
        slopes -= slope * _fitted(fixed, score)
        chains = expit((fixed @ slopes)[:, None] + slope * chains)
    else:
        slope = _slope(unseen, rest, np.arange(len(y)) if families is None else families)
        slopes = _fitted(fixed, y - slope * score)
    values = slope * values[:, whole].mean(axis=1, keepdims=True)
    model = problem.model(np.arange(design.n_columns), slopes[:1], values, slopes[1:, None])
    if cases:
        model = replace(model, numeric=False, classes=problem.classes, link=_LOG_ODDS)
    converged = _settled(chains, rest.var())
    notes = cast(Study, problem.study).plain_notes
    if families is not None:
        notes += ("People are related or of several populations, so whole families are held out.",)
    return Polygenic(model, float(len(y)), float(r2), auc, notes, converged)


@one_blas_thread()
def polygenic_from(summary: Summary) -> Polygenic:
    """The polygenic model of summary statistics, on their effects' scale and about the average."""
    means = posterior_means(summary, _passes(500 * len(summary.z)))
    design, effects = summary.reference.design, means.mean(axis=0)
    halves = np.column_stack([half.mean(axis=0) for half in np.split(means, 2)])
    levels = standardised_levels(design.genotype_counts)
    scores = design.scores((levels[:, :, None] * halves[:, None]).reshape(-1, 2))
    # The slope of the scan's trait on the score, with all the linkage that the blocks leave out.
    slope = effects @ summary.z / max(np.sum(scores.mean(axis=1) ** 2), 1e-300)
    notes = summary.notes
    if 0 < slope < 0.8:
        notes += (
            f"The effects are scaled by {slope:.2f}, since distant SNPs repeat each other. The "
            "scan may need a mixed model.",
        )
    panel, values = summary.panel(np.arange(len(effects)), effects * np.clip(slope, 0, 1))
    model = panel_model(panel, summary.target, np.zeros(1), values)
    # The trait's variance is unknown, so the score's own stands for a tenth of it.
    converged = _settled(scores, 10 * max(scores.var(), 100 / len(scores)))
    return Polygenic(model, summary.n, None, None, notes, converged)


def _passes(work: float) -> int:
    return int(np.clip(_WORK / work, *_PASSES))


def _settled(scores: Floats, variance: float) -> bool:
    """Whether the mean of these chains' scores [person, chain] is steady. If not, it warns."""
    settled = scores.var(axis=1, ddof=1).mean() / scores.shape[1] <= _UNSETTLED * variance
    if not settled:
        message = "The polygenic model's chains disagree, so its scores are noisier than need be."
        warnings.warn(message, ConvergenceWarning, stacklevel=5)
    return bool(settled)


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


def _slope(score: Floats, trait: Floats, families: Ints) -> float:
    """Of the trait on a held-out score, shrunk toward 1 by the spread between families."""
    pulls = np.bincount(families, score * (trait - score))
    square = score @ score
    shift = pulls.sum() * square / max(square**2 + pulls @ pulls / _SLOPE_SPREAD**2, 1e-300)
    return max(1 + float(shift), _LEAST_SLOPE)


def _logistic(cases: Floats, fixed: Floats, score: Floats) -> tuple[float, Floats]:
    """The log odds for a unit of a held-out score in liability, and for each of `fixed`."""
    basis, risk = np.linalg.qr(fixed)[0] * np.sqrt(len(cases)), cases.mean()
    unit = np.exp(-(ndtri(risk) ** 2) / 2) / np.sqrt(2 * np.pi) / (risk * (1 - risk))
    terms = np.column_stack([basis, unit * score])
    # The slight ridge keeps a covariate's level with no cases finite.
    precisions = np.append(np.full(basis.shape[1], 1e-2), (2 * _SLOPE_SPREAD) ** -2)
    centre = np.append(basis.mean(axis=0) * np.log(risk / (1 - risk)), 1)

    def evaluate(point: Floats) -> Local:
        logits, pull = terms @ point, precisions * (point - centre)
        risks = expit(logits)
        gradient = terms.T @ (risks - cases) + pull
        hessian = terms.T * (risks * (1 - risks)) @ terms + np.diag(precisions)
        loss = np.sum(np.logaddexp(0, logits) - cases * logits) + pull @ (point - centre) / 2
        return loss, gradient, np.linalg.solve(hessian, gradient)

    point, _ = minimise(evaluate, centre, 1e-10, "The link")
    return unit * max(point[-1], _LEAST_SLOPE), _fitted(fixed, basis @ point[:-1])


def _auc(logits: Floats, cases: Floats) -> float:
    controls = np.sort(logits[cases == 0])
    below = sum(controls.searchsorted(logits[cases == 1], side) for side in ("left", "right"))
    return float(np.mean(below) / 2 / len(controls))
