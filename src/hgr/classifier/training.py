"""Fitting the classifier: the tuned regression, then with rows its clipped form, then the link."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hgr.base.arrays import Floats, Ints, blocks_of, offsets_of
from hgr.classifier.clipping import fit_clipped
from hgr.classifier.interactions import pair_terms
from hgr.classifier.log_odds import log_odds
from hgr.classifier.penalties import CONSTANT, MAIN, PAIR, SMOOTH, tune
from hgr.classifier.ridge import FEW_ROWS, MOST_LEVERAGE, Dual, Iterative, Primal, Ridge, Rows
from hgr.classifier.terms import Term, cosines_allowed, sparse_term, term
from hgr.core.basis import Whitening
from hgr.core.design import TableDesign
from hgr.core.marginals import Marginals, Pairwise
from hgr.errors import ConvergenceWarning, InputError
from hgr.model.link import Link, link_from_rows
from hgr.model.pairs import Pairs, no_pairs

MAX_FACTORISED = 10_000
_MOST_WORK = 4e10  # multiplications in one factorisation


@dataclass(frozen=True)
class Trained:
    """`classes` are the target's codes, and `values` is (levels, outputs).

    The first outputs are the classes' h. From marginals their log-odds follow, for the link alone.
    """

    classes: Ints
    intercept: Floats
    values: Floats
    counts: Floats
    link: Link
    pairs: Pairs
    converged: bool


def train(
    source: Pairwise,
    ridge: float | str,
    smoothing: float | str,
    pairs: bool | Sequence[tuple[str, str]],
    clip: bool | str,
) -> Trained:
    """Fit to rows or marginals whose last column is the target."""
    if source.n < 2:
        raise InputError("These marginals are probabilities: give their number of rows as `n`.")
    given = {MAIN: ridge, PAIR: ridge, SMOOTH: smoothing}
    fixed = {kind: float(penalty) for kind, penalty in given.items() if penalty != "auto"}
    *counts, by_class = blocks_of(source.level_counts, source.offsets)
    columns, classes = source.schema.columns[:-1], by_class[:-1].nonzero()[0]
    cosines = cosines_allowed(source.n, sum(c.kind == "numeric" and c.size > 2 for c in columns))
    size = sum(min(c.size, 2 + cosines) if c.kind == "numeric" else c.size for c in columns)
    iterative = _is_iterative(source, size)
    terms = [
        (sparse_term if iterative else term)(column, own, cosines)
        for column, own in zip(columns, counts, strict=True)
    ]
    if isinstance(source, Marginals):
        if pairs:
            raise InputError("Pairs of columns need rows: pairwise marginals hold no triples.")
        fit = _from_marginals(source, terms, classes, fixed)
    else:
        labels = np.searchsorted(classes, source.codes[-1])
        schema = source.schema.select(range(len(columns)))
        design = TableDesign(schema, source.codes[:-1], source.weights)
        fit = _from_rows(design, labels, terms, classes, fixed, clip, iterative)
        if pairs:
            h = (fit.intercept + design.scores(fit.values)).clip(0, 1)
            chosen, extra = pair_terms(design, pairs, _solved_for(np.eye(len(classes))[labels] - h))
            design = chosen.extend(design, chosen.schema(schema))
            fit = _from_rows(design, labels, terms + extra, classes, fixed, clip, iterative)
            fit = replace(fit, pairs=chosen)
    if not fit.converged:
        warnings.warn("The classifier's fit did not converge.", ConvergenceWarning, stacklevel=3)
    return fit


def _is_iterative(source: Pairwise, features: int) -> bool:
    """Whether to work by passes over the rows, and not by factorising."""
    if isinstance(source, Marginals):
        if features > MAX_FACTORISED:
            raise InputError(
                f"From marginals the classifier takes {MAX_FACTORISED:,} features, and these "
                f"columns make {features:,}: select some first."
            )
        return False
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


def _features(terms: list[Term]) -> tuple[Whitening, Ints, Ints]:
    """The features, of which the first is the constant; each one's group; each group's kind."""
    first, *others = (t.basis for t in terms)
    ones = np.ones((first.shape[0], 1))
    if isinstance(first, np.ndarray):
        first = np.hstack([ones, first])
    else:
        from scipy.sparse import hstack

        first = hstack([ones, first], "csr")
    kinds, sizes = np.array([(CONSTANT, 1), *(g for t in terms for g in t.groups if g[1])]).T
    return Whitening([first, *others]), np.repeat(np.arange(len(sizes)), sizes), kinds


def _from_marginals(
    source: Marginals, terms: list[Term], classes: Ints, fixed: dict[int, float]
) -> Trained:
    features, groups, kinds = _features(terms)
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
    return Trained(
        classes, intercept, values, counts, link, no_pairs(), tuned.converged and converged
    )


def _from_rows(
    design: TableDesign,
    labels: Ints,
    terms: list[Term],
    classes: Ints,
    fixed: dict[int, float],
    clip: bool | str,
    iterative: bool,
) -> Trained:
    features, groups, kinds = _features(terms)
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
        ridge = Primal(rows.gram(np.arange(design.n_rows)), cross)
    squares = n * _solved_for(shares * (1 - shares)).sum()
    tuned = tune(ridge, cross, squares, n, groups, kinds, fixed)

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
    return Trained(classes, intercept, values, design.level_counts, link, no_pairs(), converged)


def _is_wide(rows: int, features: int) -> bool:
    """Whether the rows are the cheaper side, though each new penalty changes their products."""
    return features > 1.5 * rows  # 66 ms against 715 for 300 rows of 400 columns


def _centred(
    features: Whitening, coefficients: Floats, shares: Floats, counts: Floats
) -> tuple[Floats, Floats]:
    """The intercept, and values that average 0 in each column and are 0 at levels with no rows."""
    values = features.expand(_every_class(coefficients))
    widths = [basis.shape[0] for basis in features.bases]
    sums = np.add.reduceat(counts[:, None] * values, offsets_of(widths)[:-1])
    means = sums / counts[: widths[0]].sum()
    return shares + means.sum(axis=0), (values - means.repeat(widths, 0)) * (counts > 0)[:, None]
