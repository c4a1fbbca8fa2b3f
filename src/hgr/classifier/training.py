"""Fitting the classifier: the tuned regression, then with rows its clipped form, then the link."""

import warnings
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from hgr.base.arrays import Floats, Ints, blocks_of
from hgr.base.threads import one_blas_thread
from hgr.classifier.clipping import fit_clipped
from hgr.classifier.log_odds import log_odds
from hgr.core.basis import Whitening
from hgr.core.design import TableDesign
from hgr.core.marginals import Marginals, Pairwise
from hgr.errors import ConvergenceWarning
from hgr.glm.effects import centred
from hgr.glm.penalties import MAIN, PAIR, SMOOTH, tune
from hgr.glm.ridge import (
    FEW_ROWS,
    MOST_LEVERAGE,
    Dual,
    Iterative,
    Primal,
    Ridge,
    check_counted,
)
from hgr.glm.rows import Rows
from hgr.glm.search import Found
from hgr.glm.solver import Task
from hgr.glm.terms import Term, main_terms, most_features, stacked
from hgr.model.link import Link, link_from_rows

_MOST_WORK = 4e10  # multiplications in one factorisation
_WORTH_BLAS_THREADS = 1000  # features
_DETAIL = 0.25  # h is a line cut at 0 and 1, and gains nothing from fine bends


@dataclass(frozen=True)
class Trained:
    """`values` is (levels, outputs).

    The first outputs are the classes' h. From marginals their log-odds follow, for the link alone.
    """

    intercept: Floats
    values: Floats
    counts: Floats
    link: Link
    converged: bool


def train(
    source: Pairwise,
    ridge: float | str,
    smoothing: float | str,
    clip: bool | str,
    paired: Found | None = None,
) -> Trained:
    """Fit h to rows or marginals whose last column is the target, with the pairs of another fit."""
    given = {MAIN: ridge, PAIR: ridge, SMOOTH: smoothing}
    fixed = {kind: float(penalty) for kind, penalty in given.items() if penalty != "auto"}
    *counts, by_class = blocks_of(source.level_counts, source.offsets)
    columns, classes = source.schema.columns[:-1], by_class[:-1].nonzero()[0]
    size = most_features(columns, source.n, _DETAIL)
    if isinstance(source, Marginals):
        check_counted(source.n, size)
        fit = _from_marginals(source, main_terms(columns, counts, False, _DETAIL), classes, fixed)
    else:
        iterative = _is_iterative(source, size)
        terms, design = (
            main_terms(columns, counts, iterative, _DETAIL),
            source.select(range(len(columns))),
        )
        if paired is not None:
            terms += paired.task.terms[len(terms) :]
            design = replace(paired.task.design, weights=source.weights, counted=None)
        labels = np.searchsorted(classes, source.codes[-1])
        with nullcontext() if size > _WORTH_BLAS_THREADS and not iterative else one_blas_thread():
            fit = _from_rows(design, labels, terms, classes, fixed, clip, iterative)
    if not fit.converged:
        warnings.warn("The classifier's fit did not converge.", ConvergenceWarning, stacklevel=3)
    return fit


def _is_iterative(source: TableDesign, features: int) -> bool:
    """Whether to work by passes over the rows, and not by factorising."""
    side = min(source.n_rows, features)
    # A pass costs by the column and a factorisation by the level: 8 ms against 157 for 20,000
    # rows of 1,000 labels.
    many_levels = side > 700 and features > 30 * len(source.names)
    return many_levels or side**2 * features > _MOST_WORK


def _solved_for(by_class: Floats) -> Floats:
    """Of two classes only the second is fitted: the first is what is left."""
    return by_class[..., 1:] if by_class.shape[-1] == 2 else by_class


def _every_class(solved: Floats) -> Floats:
    """The inverse of `_solved_for`, for changes that sum to 0 over the classes."""
    return solved * np.array([-1, 1]) if solved.shape[-1] == 1 else solved


def _from_marginals(
    source: Marginals, terms: list[Term], classes: Ints, fixed: dict[int, float]
) -> Trained:
    features, groups, kinds = stacked(terms)
    columns, n = range(len(terms)), source.n
    table = source.counts(columns, [len(terms)])[:, classes]
    shares = table[: source.offsets[1]].sum(axis=0) / n
    gram = features.gram(source, columns) * n
    cross = features.project(_solved_for(table - np.outer(table.sum(axis=1), shares)))
    squares = n * _solved_for(shares * (1 - shares)).sum()
    tuned = tune(Primal(gram, cross), cross, squares, n, groups, kinds, fixed)
    counts = source.level_counts[: len(table)]
    intercept, values = _centred(features, tuned.coefficients, shares, counts)
    logits, bias, converged = log_odds(
        source.schema.columns[:-1],
        Whitening([t.basis for t in terms]),
        table,
        gram[1:, 1:],
        _every_class(tuned.coefficients[1:]),
        tuned.penalties[1:],
        kinds[groups[1:]],
    )
    # The classes lie further apart in the rows that were counted than they will in new ones.
    kept = 1 - min(tuned.freedom / n, MOST_LEVERAGE)
    slopes = kept * np.eye(2 * len(classes), len(classes), -len(classes))
    link = Link(slopes, np.log(shares) + kept * bias)
    intercept, values = np.pad(intercept, (0, len(classes))), np.hstack([values, logits])
    return Trained(intercept, values, counts, link, tuned.converged and converged)


def _from_rows(
    design: TableDesign,
    labels: Ints,
    terms: list[Term],
    classes: Ints,
    fixed: dict[int, float],
    clip: bool | str,
    iterative: bool,
) -> Trained:
    features, groups, kinds = stacked(terms)
    rows = Rows(design, features) if iterative else Rows.for_factorising(design, features)
    weights, n, everyone = rows.weights, design.n, np.ones(design.n_rows, bool)
    shares = np.bincount(labels, weights) / n
    targets = _solved_for(np.eye(len(classes)) - shares).take(labels, axis=0)
    cross = rows.sums(targets)
    ridge: Ridge
    if iterative:
        ridge = Iterative(rows, everyone, cross, np.zeros(cross.shape))
    elif rows.matrix is not None and _is_wide(*rows.matrix.shape):
        ridge = Dual(rows.matrix, weights, targets, everyone)
    else:
        ridge = Primal(rows.gram(weights), cross)
    squares = n * _solved_for(shares * (1 - shares)).sum()
    inflation = Task(design, targets, terms, factorises=False).design_effects(targets)
    tuned = tune(ridge, cross, squares, n, groups, kinds, fixed, inflation)

    # The clipped fit rests on the rows that are not cut, which in a small table may be too few.
    # Keeping the plain fit where it does as well lowers the error on wine from 2.8% to 1.5%.
    fits = []
    if not clip or (clip == "auto" and n <= FEW_ROWS):
        errors = ridge.held_out(rows, everyone, targets - rows.scores(tuned.coefficients))
        fits.append((tuned.coefficients, targets - errors, True))
    if clip:
        fits.append(fit_clipped(rows, ridge, targets, tuned))
    candidates = []
    for coefficients, held_out, converged in fits:
        h = shares + _every_class(held_out)
        link = link_from_rows(h.T.copy(), labels, weights)
        wrong = weights @ (link(h).argmax(axis=1) != labels) if len(fits) > 1 else 0
        candidates.append((round(wrong, 6), coefficients, link, tuned.converged and converged))
    _, coefficients, link, converged = min(candidates, key=lambda candidate: candidate[0])
    intercept, values = _centred(features, coefficients, shares, design.level_counts)
    return Trained(intercept, values, design.level_counts, link, converged)


def _is_wide(rows: int, features: int) -> bool:
    """Whether the rows are the cheaper side, though each new penalty changes their products."""
    return features > 1.5 * rows  # 66 ms against 715 for 300 rows of 400 columns


def _centred(
    features: Whitening, coefficients: Floats, shares: Floats, counts: Floats
) -> tuple[Floats, Floats]:
    intercept, values = centred(features, _every_class(coefficients), counts)
    return shares + intercept, values
