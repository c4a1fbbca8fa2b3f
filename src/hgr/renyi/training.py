"""Fitting the classifier: the tuned regression, then with rows its clipped form, then the link."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hgr.core.arrays import Floats, Ints
from hgr.core.basis import Whitening
from hgr.core.design import TableDesign
from hgr.core.marginals import Marginals, Pairwise
from hgr.core.progress import track
from hgr.errors import InputError
from hgr.renyi.calibration import Link, link_from_moments, link_from_rows
from hgr.renyi.clipping import CountedRows, DenseRows, fit_clipped
from hgr.renyi.interactions import Pairs, no_pairs, pair_terms
from hgr.renyi.ridge import (
    BEND,
    CONSTANT,
    MAIN,
    PAIR,
    Tuned,
    solve_tall,
    solve_wide,
    tune,
)
from hgr.renyi.terms import Term, bends_allowed, term
from hgr.renyi.triangular import cholesky, invert_lower

# The solves are square in the features or in the rows, whichever are fewer.
MAX_SOLVED = 10_000
MAX_WIDE_ENTRIES = 200_000_000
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
    clip: bool,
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
    _check_size(
        source, sum(min(c.size, 2 + bends) if c.kind == "numeric" else c.size for c in columns)
    )
    terms = [term(column, count, bends) for column, count in zip(columns, counts, strict=True)]
    classes = by_class[:-1].nonzero()[0]
    if isinstance(source, Marginals):
        if pairs:
            raise InputError("Pairs of columns need rows: pairwise marginals hold no triples.")
        return _from_marginals(source, terms, classes, fixed)

    labels = np.searchsorted(classes, source.codes[-1])
    design = TableDesign(
        source.schema.select(range(len(columns))), source.codes[:-1], source.weights
    )
    fit = _from_rows(design, labels, terms, classes, fixed, clip)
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
    _check_size(source, sum(t.basis.shape[1] for t in terms + extra))
    extended = chosen.extend(design, chosen.schema(design.schema))
    return replace(_from_rows(extended, labels, terms + extra, classes, fixed, clip), pairs=chosen)


def _check_size(source: Pairwise, features: int) -> None:
    rows = source.n_rows if isinstance(source, TableDesign) else features
    if min(rows, features) > MAX_SOLVED or (features > rows and rows * features > MAX_WIDE_ENTRIES):
        raise InputError(
            f"The classifier takes {MAX_SOLVED:,} features, or more while rows x features is under "
            f"{MAX_WIDE_ENTRIES:,} with at most {MAX_SOLVED:,} rows, and these columns make "
            f"{features:,}: select some first."
        )


def _solved_for(by_class: Floats) -> Floats:
    """Of two classes only the second is fitted: the first is what is left."""
    return by_class[..., 1:] if by_class.shape[-1] == 2 else by_class


def _layout(terms: list[Term]) -> tuple[Whitening, Ints, Ints]:
    """The features, each one's group, and each group's kind. Feature 0 is the constant."""
    first = terms[0].basis
    bases = [np.column_stack([np.ones(len(first)), first]), *(t.basis for t in terms[1:])]
    kinds, sizes = np.array([(CONSTANT, 1), *(g for t in terms for g in t.groups if g[1])]).T
    return Whitening(bases), np.repeat(np.arange(len(sizes)), sizes), kinds


def _from_marginals(
    source: Marginals, terms: list[Term], classes: Ints, fixed: dict[int, float]
) -> Trained:
    features, groups, kinds = _layout(terms)
    columns, n = range(len(terms)), source.n
    table = source.counts(columns, [len(terms)])[:, classes]
    # Rows with no target cannot be taken out of the other counts, so each pair uses what it has.
    table *= n / table[: source.offsets[1]].sum()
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
    clip: bool,
) -> Trained:
    features, groups, kinds = _layout(terms)
    weights = np.ones(design.n_rows) if design.weights is None else design.weights
    n, everyone = design.n, np.arange(design.n_rows)
    shares = np.bincount(labels, weights) / n
    centred = _solved_for(np.eye(len(classes)) - shares).take(labels, axis=0)
    wide = len(groups) > 1.5 * design.n_rows
    rows: DenseRows | CountedRows = CountedRows(design, features, weights)
    if wide or design.n_rows * len(groups) ** 2 < _DENSE_WORK or design.n_rows < 4 * len(groups):
        rows = DenseRows.of(design, features)
    cross = rows.sums(centred)
    if isinstance(rows, DenseRows) and wide:
        matrix = rows.matrix
        solve = partial(solve_wide, matrix, centred, weights)
    else:
        gram = rows.gram(everyone)
        solve = partial(solve_tall, gram, cross)
    tuned = tune(
        solve, cross, n * _solved_for(shares * (1 - shares)).sum(), n, groups, kinds, fixed
    )
    coefficients, penalties = tuned.fit.coefficients.copy(), tuned.penalties
    if not clip:
        link = _moment_link(tuned, cross, shares, n)
        return _trained(features, coefficients, shares, classes, design.level_counts, link)

    if wide:
        # The fit lies in the span of the rows, so it is solved in as many features as rows.
        scaled = matrix / np.sqrt(penalties)
        root = cholesky(scaled @ scaled.T, 1e-12)
        back = invert_lower(root)
        coefficients = back @ (matrix @ coefficients)
        rows, penalties = DenseRows(root, weights), np.ones(design.n_rows)
        gram = rows.gram(everyone)
    held_out = np.empty((len(classes), design.n_rows))
    solved = _solved_for(np.arange(len(classes)))
    for place, label in enumerate(track(solved, "Fitting classes", len(solved))):
        coefficients[:, place], held_out[label] = fit_clipped(
            rows, gram, penalties, centred[:, place].copy(), coefficients[:, place], tuned.optimism
        )
    if len(classes) == 2:
        held_out[0] = -held_out[1]
    held_out += shares[:, None]
    if wide:
        coefficients = scaled.T @ (back.T @ coefficients)
        coefficients /= np.sqrt(tuned.penalties)[:, None]
    link = link_from_rows(held_out, labels, weights)
    return _trained(features, coefficients, shares, classes, design.level_counts, link)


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
    features: Whitening,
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
