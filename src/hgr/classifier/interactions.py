"""Choosing the pairs of columns that the classifier adds, and their features."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hgr.base.arrays import Floats, Ints
from hgr.base.stats import discoveries
from hgr.classifier.penalties import PAIR
from hgr.classifier.terms import Term, contrasts
from hgr.core.basis import Whitening, cosines
from hgr.core.design import TableDesign
from hgr.core.schema import Column, Schema
from hgr.errors import InputError
from hgr.model.pairs import GROUPS, Pairs, no_pairs

_SMOOTH = 3  # features of a numeric column, inside a pair
_MOST_FEATURES = 800
_MOST_SCREENED = 300  # columns whose pairs are searched
_FALSE_DISCOVERIES = 0.1


def pair_terms(
    design: TableDesign, named: bool | Sequence[tuple[str, str]], residuals: Floats
) -> tuple[Pairs, list[Term]]:
    """The `named` pairs. For True, all if they are few, else those that explain the `residuals`."""
    counts = np.split(design.level_counts, design.offsets[1:-1])
    maps, bases = zip(*map(_coarsen, design.schema, counts), strict=True)
    pairs = replace(no_pairs(), groups=np.concatenate(maps))
    sizes = np.array([basis.shape[1] for basis in bases])
    if not isinstance(named, bool | np.bool_):
        if any(isinstance(pair, str) or len(pair) != 2 for pair in named):
            raise InputError("pairs must be True, False, or a list of (column, column).")
        found = {tuple(sorted(map(design.schema.index, pair))) for pair in named}
        columns = np.array(sorted(found), np.int64)
    elif (sizes.sum() ** 2 - sizes @ sizes) / 2 <= min(_MOST_FEATURES, design.n):
        columns = np.column_stack(np.triu_indices(len(sizes), 1))
    else:
        columns = _screen(design, pairs, bases, residuals)
    # The two extra rows are the codes "other" and "missing", which a pair never takes.
    products = [np.pad(np.kron(bases[i], bases[j]), ((0, 2), (0, 0))) for i, j in columns]
    terms = [Term(basis, [(PAIR, basis.shape[1])]) for basis in products]
    return replace(pairs, columns=columns), terms


def _coarsen(column: Column, counts: Floats) -> tuple[Ints, Floats]:
    """Each code's group, and centred features of the groups. Group 0 has no rows: it is average."""
    groups = np.zeros(len(counts), np.int64)
    used = counts.nonzero()[0]
    if column.kind == "categorical":
        # Levels that tie with the first that does not fit join it, so names decide nothing.
        least = np.sort(counts)[-GROUPS] if len(used) > GROUPS else 0
        groups[used] = np.where(counts[used] > least, np.cumsum(counts[used] > least), GROUPS)
    else:
        middles = (np.cumsum(counts[:-1]) - counts[:-1] / 2) / counts[:-1].sum()
        few = column.size <= GROUPS
        groups[:-1] = 1 + (
            np.arange(column.size) if few else np.minimum(middles * GROUPS, GROUPS - 1)
        )
        groups[-1], groups[counts == 0] = GROUPS + 1, 0
    groups = np.unique(np.append(groups, 0), return_inverse=True)[1][:-1]
    totals = np.bincount(groups, counts)[1:]
    if column.kind == "categorical":
        shapes = contrasts(len(totals))
    else:
        bins = len(totals) - int(counts[-1] > 0)
        size = min(max(bins - 1, 0), _SMOOTH)
        shapes = np.zeros((len(totals), size))
        shapes[:bins] = cosines(bins, size) / (1.5 * np.arange(1, size + 1))
    return groups, np.pad(shapes - totals @ shapes / totals.sum(), ((1, 0), (0, 0)))


def _screen(design: TableDesign, pairs: Pairs, bases: Sequence[Floats], residuals: Floats) -> Ints:
    """The pairs whose products go with the residuals, at a set rate of false discoveries."""
    from scipy.special import chdtrc

    usable = np.flatnonzero([basis.shape[1] for basis in bases])
    if len(usable) > _MOST_SCREENED:
        # With too many pairs to count, those among the columns with the largest own effects.
        raise_to = np.maximum(design.level_counts, 1)
        own = np.add.reduceat(
            (design.sums(residuals) ** 2).sum(axis=1) / raise_to, design.offsets[:-1]
        )
        usable = np.sort(usable[np.argsort(-own[usable], kind="stable")[:_MOST_SCREENED]])
    # A numeric column with as many codes as there are groups stands in for each coarse column.
    schema = Schema(
        tuple(Column("", "numeric", centres=np.zeros(len(bases[j]) - 1)) for j in usable.tolist())
    )
    codes, chosen = pairs.coarse(design)[usable], [bases[j] for j in usable.tolist()]
    weights = 1.0 if design.weights is None else design.weights

    def products(features: Whitening, by_row: Floats) -> Floats:
        counts = TableDesign(schema, codes, by_row * weights).counts(range(len(usable)))
        return features.project(features.project(counts).T)

    features, squares = Whitening(chosen), Whitening([basis**2 for basis in chosen])
    scores = sum(
        products(features, r) ** 2 / (products(squares, r**2) + 1e-300) for r in residuals.T
    )
    starts, sizes = features.offsets[:-1], np.diff(features.offsets)
    i, j = np.triu_indices(len(usable), 1)
    statistics = np.add.reduceat(np.add.reduceat(scores, starts), starts, axis=1)[i, j]
    sizes = sizes[i] * sizes[j]
    p_values = chdtrc(sizes * residuals.shape[1], statistics)
    order = np.lexsort((-statistics, p_values))
    order = order[: discoveries(p_values[order], _FALSE_DISCOVERIES, len(order))]
    order = np.sort(order[np.cumsum(sizes[order]) <= _MOST_FEATURES])
    return np.column_stack([usable[i[order]], usable[j[order]]])
