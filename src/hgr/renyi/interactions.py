"""Pairs of columns as new columns, whose levels are the cells of a coarse two-way table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hgr.core.arrays import Codes, Floats, Ints
from hgr.core.basis import Whitening
from hgr.core.design import TableDesign
from hgr.core.schema import Column, Schema
from hgr.renyi.ridge import PAIR
from hgr.renyi.terms import Term, contrasts

_GROUPS = 8  # of a column's levels, inside a pair
_SMOOTH = 3  # features of a numeric column, inside a pair
_MOST_FEATURES = 800
_MOST_SCREENED = 300  # columns whose pairs are searched
_FALSE_DISCOVERIES = 0.1


@dataclass(frozen=True)
class Pairs:
    """Which columns are paired (pairs, 2), and the group that each stacked level falls in."""

    columns: Ints
    groups: Ints

    def extend(self, design: TableDesign, extended: Schema) -> TableDesign:
        """The design with one more column for each pair, under the schema that `schema` gives."""
        if not len(self.columns):
            return design
        left, right = self.columns.T
        coarse, widths = self.coarse(design), self.widths(design.schema)
        codes = coarse[left] * widths[right, None].astype(np.uint16) + coarse[right]
        return TableDesign(extended, np.vstack([design.codes, codes]), design.weights)

    def coarse(self, design: TableDesign) -> Codes:
        maps = np.split(self.groups.astype(np.uint16), design.offsets[1:-1])
        return np.array(
            [groups.take(codes) for groups, codes in zip(maps, design.codes, strict=True)]
        )

    def widths(self, schema: Schema) -> Ints:
        return np.maximum.reduceat(self.groups, schema.offsets[:-1]) + 1

    def schema(self, schema: Schema) -> Schema:
        """`schema` followed by a column for each pair."""
        if not len(self.columns):
            return schema
        names = list(map(_group_names, schema, np.split(self.groups, schema.offsets[1:-1])))
        paired = [
            Column(
                f"{schema[i].name} × {schema[j].name}",
                "categorical",
                tuple(f"{a} × {b}" for a in names[i] for b in names[j]),
            )
            for i, j in self.columns
        ]
        return Schema((*schema, *paired))

    def to_state(self) -> dict[str, Any]:
        return {"columns": self.columns, "groups": self.groups}

    @classmethod
    def from_state(cls, state: dict[str, Any], schema: Schema) -> "Pairs":
        columns, groups = (state[key].astype(np.int64) for key in ("columns", "groups"))
        sound = (
            columns.ndim == 2
            and columns.shape[1] == 2
            and np.isin(columns, range(len(schema))).all()
        )
        if not sound or (len(columns) and groups.shape != (schema.offsets[-1],)):
            raise ValueError("the pairs do not fit the schema")
        if not np.isin(groups, range(_GROUPS + 2)).all():
            raise ValueError("a level is in no group")
        return cls(columns, groups)


def no_pairs() -> Pairs:
    return Pairs(np.empty((0, 2), np.int64), np.empty(0, np.int64))


def pair_terms(
    design: TableDesign, named: Sequence[tuple[int, int]] | None, residuals: Floats
) -> tuple[Pairs, list[Term]]:
    """The `named` pairs; or all pairs if they are few; or those that explain the `residuals`."""
    counts = np.split(design.level_counts, design.offsets[1:-1])
    maps, bases = zip(*map(_coarsen, design.schema, counts), strict=True)
    pairs = replace(no_pairs(), groups=np.concatenate(maps))
    sizes = np.array([basis.shape[1] for basis in bases])
    if named is not None:
        columns = np.array(named, np.int64).reshape(-1, 2)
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
        least = np.sort(counts)[-_GROUPS] if len(used) > _GROUPS else 0
        groups[used] = np.where(counts[used] > least, np.cumsum(counts[used] > least), _GROUPS)
    else:
        middles = (np.cumsum(counts[:-1]) - counts[:-1] / 2) / counts[:-1].sum()
        few = column.size <= _GROUPS
        groups[:-1] = 1 + (
            np.arange(column.size) if few else np.minimum(middles * _GROUPS, _GROUPS - 1)
        )
        groups[-1], groups[counts == 0] = _GROUPS + 1, 0
    groups = np.unique(np.append(groups, 0), return_inverse=True)[1][:-1]
    totals = np.bincount(groups, counts)[1:]
    if column.kind == "categorical":
        shapes = contrasts(len(totals))
    else:
        bins = len(totals) - int(counts[-1] > 0)
        orders = np.arange(1, min(bins - 1, _SMOOTH) + 1)
        shapes = np.zeros((len(totals), len(orders)))
        shapes[:bins] = np.cos(np.pi * np.outer((np.arange(bins) + 0.5) / bins, orders)) / (
            1.5 * orders
        )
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
    passing = p_values[order] <= _FALSE_DISCOVERIES * np.arange(1, len(order) + 1) / len(order)
    order = order[: passing.nonzero()[0].max(initial=-1) + 1]
    order = np.sort(order[np.cumsum(sizes[order]) <= _MOST_FEATURES])
    return np.column_stack([usable[i[order]], usable[j[order]]])


def _group_names(column: Column, groups: Ints) -> list[str]:
    names = ["(unseen)"]
    for group in range(1, groups.max() + 1):
        labels = [str(column.labels[code]) for code in np.flatnonzero(groups == group)]
        several = f"{labels[0]} to {labels[-1]}" if column.kind == "numeric" else "(rare)"
        names.append(labels[0] if len(labels) == 1 else several)
    return names
