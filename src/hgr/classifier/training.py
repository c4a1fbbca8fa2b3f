"""Fitting the classifier: the tuned regression, then with rows its clipped form, then the link."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hgr.base.arrays import Floats, Ints
from hgr.classifier.clipping import fit_clipped
from hgr.classifier.interactions import pair_terms
from hgr.classifier.ridge import (
    BEND,
    CONSTANT,
    MAIN,
    PAIR,
    Tuned,
    solve_tall,
    solve_wide,
    tune,
)
from hgr.classifier.systems import CountedRows, DenseRows, Rows, SparseFeatures, SparseRows
from hgr.classifier.terms import Term, bends_allowed, sparse_term, term
from hgr.core.basis import Whitening
from hgr.core.design import TableDesign
from hgr.core.marginals import Marginals, Pairwise
from hgr.errors import InputError
from hgr.model.calibration import link_from_moments, link_from_rows
from hgr.model.link import Link
from hgr.model.pairs import Pairs, no_pairs

MAX_FACTORISED = 10_000
_MOST_ENTRIES = 50_000_000  # of a dense matrix with more features than rows
# The clipped fit rests on the rows that are not cut, which in a small table may be too few.
_FEW_ROWS = 1000
_DENSE_WORK = 200_000_000  # rows x features², up to which a dense matrix beats counting


@dataclass(frozen=True)
class Trained:
    """`classes` are the target's codes, and `values` is (levels, classes)."""

    classes: Ints
    intercept: Floats
    values: Floats
    counts: Floats
    link: Link
    pairs: Pairs


def train(
    source: Pairwise,
    ridge: float | str,
    smoothing: float | str,
    pairs: bool | Sequence[tuple[str, str]],
    clip: bool | str,
) -> Trained:
    """Fit to rows or marginals whose last column is the target."""
    if isinstance(source, TableDesign) and source.n < source.n_rows and source.weights is not None:
        # Weights that average under 1 are shares, and cannot be counts of rows.
        source = replace(source, weights=source.weights * (source.n_rows / source.n))
    if source.n < 2:
        raise InputError("These marginals are probabilities: give their number of rows as `n`.")
    given = {MAIN: ridge, PAIR: ridge, BEND: smoothing}
    fixed = {kind: float(penalty) for kind, penalty in given.items() if penalty != "auto"}
    *counts, by_class = np.split(source.level_counts, source.offsets[1:-1])
    columns = source.schema.columns[:-1]
    bends = bends_allowed(source.n, sum(c.kind == "numeric" and c.size > 2 for c in columns))
    size = sum(min(c.size, 2 + bends) if c.kind == "numeric" else c.size for c in columns)
    sparse = _is_sparse(source, size)
    terms = [
        (sparse_term if sparse else term)(*both, bends)
        for both in zip(columns, counts, strict=True)
    ]
    classes = by_class[:-1].nonzero()[0]
    if isinstance(source, Marginals):
        if pairs:
            raise InputError("Pairs of columns need rows: pairwise marginals hold no triples.")
        return _from_marginals(source, terms, classes, fixed)

    labels = np.searchsorted(classes, source.codes[-1])
    design = TableDesign(
        source.schema.select(range(len(columns))), source.codes[:-1], source.weights
    )
    fit = _from_rows(design, labels, terms, classes, fixed, clip, sparse)
    if not pairs:
        return fit
    named = None
    if not isinstance(pairs, bool | np.bool_):
        if any(isinstance(pair, str) or len(pair) != 2 for pair in pairs):
            raise InputError("pairs must be True, False, or a list of (column, column).")
        found = {tuple(sorted(map(design.schema.index, pair))) for pair in pairs}
        named = [(i, j) for i, j in sorted(found)]
    h = (fit.intercept + design.scores(fit.values)).clip(0, 1)
    chosen, extra = pair_terms(design, named, _solved_for(np.eye(len(classes))[labels] - h))
    extended = chosen.extend(design, chosen.schema(design.schema))
    return replace(
        _from_rows(extended, labels, terms + extra, classes, fixed, clip, sparse), pairs=chosen
    )


def _is_sparse(source: Pairwise, features: int) -> bool:
    """Whether to work by passes over the rows, and not by factorising."""
    if isinstance(source, Marginals):
        if features > MAX_FACTORISED:
            raise InputError(
                f"From marginals the classifier takes {MAX_FACTORISED:,} features, and these "
                f"columns make {features:,}: select some first."
            )
        return False
    side = min(source.n_rows, features)
    many_levels = side > 700 and features > 30 * len(source.names)
    return (
        many_levels
        or side > MAX_FACTORISED // 3
        or (side < features and side * features > _MOST_ENTRIES)
    )


def _solved_for(by_class: Floats) -> Floats:
    """Of two classes only the second is fitted: the first is what is left."""
    return by_class[..., 1:] if by_class.shape[-1] == 2 else by_class


def _layout(terms: list[Term]) -> tuple[Ints, Ints]:
    """Each feature's group, and each group's kind. Feature 0 is the constant."""
    kinds, sizes = np.array([(CONSTANT, 1), *(g for t in terms for g in t.groups if g[1])]).T
    return np.repeat(np.arange(len(sizes)), sizes), kinds


def _dense_features(terms: list[Term]) -> Whitening:
    first = terms[0].basis
    return Whitening([np.column_stack([np.ones(len(first)), first]), *(t.basis for t in terms[1:])])


def _sparse_features(terms: list[Term]) -> SparseFeatures:
    from scipy import sparse

    blocks = sparse.block_diag([t.basis for t in terms], "csr")
    constant = np.arange(blocks.shape[0])[:, None] < terms[0].basis.shape[0]
    return SparseFeatures(sparse.hstack([sparse.csr_array(constant * 1.0), blocks], "csr"))


def _from_marginals(
    source: Marginals, terms: list[Term], classes: Ints, fixed: dict[int, float]
) -> Trained:
    features, (groups, kinds) = _dense_features(terms), _layout(terms)
    columns, n = range(len(terms)), source.n
    table = source.counts(columns, [len(terms)])[:, classes]
    shares = table[: source.offsets[1]].sum(axis=0) / n
    cross = features.project(_solved_for(table - np.outer(table.sum(axis=1), shares)))
    squares = n * _solved_for(shares * (1 - shares)).sum()
    solve = partial(solve_tall, features.gram(source, columns) * n, cross)
    tuned = tune(solve, cross, squares, n, groups, kinds, fixed)
    link = _moment_link(tuned, cross, shares, n)
    return _trained(
        features, tuned.fit.coefficients, shares, classes, source.level_counts[: len(table)], link
    )


def _from_rows(
    design: TableDesign,
    labels: Ints,
    terms: list[Term],
    classes: Ints,
    fixed: dict[int, float],
    clip: bool | str,
    sparse: bool,
) -> Trained:
    groups, kinds = _layout(terms)
    weights = np.ones(design.n_rows) if design.weights is None else design.weights
    n, shares = design.n, np.bincount(labels, weights) / design.n
    centred = _solved_for(np.eye(len(classes)) - shares).take(labels, axis=0)
    features = _sparse_features(terms) if sparse else _dense_features(terms)
    rows, gram = _rows(design, features, weights), None
    cross = rows.sums(centred)
    if isinstance(rows, SparseRows):
        solve = partial(rows.ridge, cross)
    elif isinstance(rows, DenseRows) and len(groups) > 1.5 * design.n_rows:
        solve = partial(solve_wide, rows.matrix, centred, weights)
    else:
        gram = rows.gram(np.arange(design.n_rows))
        solve = partial(solve_tall, gram, cross)
    tuned = tune(
        solve, cross, n * _solved_for(shares * (1 - shares)).sum(), n, groups, kinds, fixed
    )
    if clip:
        fits = fit_clipped(rows, gram, centred, tuned, clip == "auto" and n <= _FEW_ROWS)
        coefficients, link = _best_linked(fits, shares, labels, weights)
    else:
        coefficients, link = tuned.fit.coefficients, _moment_link(tuned, cross, shares, n)
    fit = _trained(features, coefficients, shares, classes, design.level_counts, link)
    for start, stop, own in zip(design.offsets, design.offsets[1:], terms, strict=False):
        if not isinstance(own.basis, np.ndarray):  # indicators are centred only now
            counts, values = fit.counts[start:stop], fit.values[start:stop]
            mean = counts @ values / n
            values[counts > 0] -= mean
            fit.intercept[:] += mean
    return fit


def _best_linked(
    fits: list[tuple[Floats, Floats]], shares: Floats, labels: Ints, weights: Floats
) -> tuple[Floats, Link]:
    """The coefficients and link of the first fit with the fewest held-out errors."""
    linked = []
    for coefficients, held_out in fits:
        h = shares + _every_class(held_out)
        link = link_from_rows(h.T.copy(), labels, weights)
        errors = weights @ (link(h).argmax(axis=1) != labels) if len(fits) > 1 else 0
        linked.append((round(errors, 6), coefficients, link))
    return min(linked, key=lambda fit: fit[0])[1:]


def _rows(design: TableDesign, features: Whitening | SparseFeatures, weights: Floats) -> Rows:
    if isinstance(features, SparseFeatures):
        return SparseRows(design, features, weights)
    size = int(features.offsets[-1])
    if design.n_rows * size**2 < _DENSE_WORK or design.n_rows < 4 * size:
        return DenseRows.of(design, features)
    return CountedRows(design, features, weights)


def _every_class(solved: Floats) -> Floats:
    """The inverse of `_solved_for`, for changes that sum to 0 over the classes."""
    return solved * np.array([-1, 1]) if solved.shape[-1] == 1 else solved


def _moment_link(tuned: Tuned, cross: Floats, shares: Floats, n: float) -> Link:
    """The link from moments of h as it would be held out, were every row's leverage the mean."""
    coefficients = _every_class(tuned.fit.coefficients)
    with_target = coefficients.T @ _every_class(cross) / n
    variance = with_target - coefficients.T * tuned.penalties @ coefficients / n
    target = np.diag(shares) - np.outer(shares, shares)
    leverage = min((tuned.fit.freedom.sum() - 1) / (n - 1), 0.99)
    # Held out, h is `(1 + a) h - a y`.
    a = tuned.optimism * leverage / (1 - leverage)
    variance = (1 + a) ** 2 * variance - a * (1 + a) * (with_target + with_target.T) + a**2 * target
    return link_from_moments(shares, (1 + a) * with_target - a * target, variance, n)


def _trained(
    features: Whitening | SparseFeatures,
    coefficients: Floats,
    shares: Floats,
    classes: Ints,
    counts: Floats,
    link: Link,
) -> Trained:
    """From coefficients of the centred classes, whose first row belongs to the constant."""
    coefficients = _every_class(coefficients).copy()
    intercept = shares + coefficients[0]
    coefficients[0] = 0
    return Trained(classes, intercept, features.expand(coefficients), counts, link, no_pairs())
