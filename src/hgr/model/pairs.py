"""Pairs of columns as new columns, whose levels are the cells of a coarse two-way table."""

from dataclasses import dataclass

import numpy as np

from hgr.base.arrays import Codes, Ints
from hgr.core.design import TableDesign
from hgr.core.schema import Column, Schema

GROUPS = 8  # of a column's levels, inside a pair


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

    def fits(self, schema: Schema) -> bool:
        """Whether these can be pairs of the schema's columns."""
        known = np.isin(self.columns, range(len(schema))).all() and self.columns.shape[1:] == (2,)
        grouped = not len(self.columns) or self.groups.shape == (schema.offsets[-1],)
        return bool(known and grouped and np.isin(self.groups, range(GROUPS + 2)).all())


def no_pairs() -> Pairs:
    return Pairs(np.empty((0, 2), np.int64), np.empty(0, np.int64))


def _group_names(column: Column, groups: Ints) -> list[str]:
    names = ["(unseen)"]
    for group in range(1, groups.max() + 1):
        labels = [str(column.labels[code]) for code in np.flatnonzero(groups == group)]
        several = f"{labels[0]} to {labels[-1]}" if column.kind == "numeric" else "(rare)"
        names.append(labels[0] if len(labels) == 1 else several)
    return names
