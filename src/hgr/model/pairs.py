"""Pairs of columns as new columns, whose levels are the cells of a coarse two-way table."""

from dataclasses import dataclass

import numpy as np

from hgr.base.arrays import Codes, Ints, blocks_of
from hgr.core.design import TableDesign
from hgr.core.schema import Column, Schema

GROUPS = 32  # of a column's levels, inside a pair


@dataclass(frozen=True)
class Pairs:
    """Which columns are paired (pairs, 2), and the group that each stacked level falls in."""

    columns: Ints
    groups: Ints

    def extend(self, design: TableDesign, extended: Schema) -> TableDesign:
        """The design with one more column for each pair, under the schema that `schema` gives."""
        if not len(self.columns):
            return design
        widths, maps = self.widths(design.schema).tolist(), self._maps(design.schema)
        codes = np.empty((len(extended), design.n_rows), np.uint16)
        codes[: len(widths)] = design.codes
        for out, (i, j) in zip(codes[len(widths) :], self.columns.tolist(), strict=True):
            np.add((maps[i] * widths[j]).take(codes[i]), maps[j].take(codes[j]), out)
        return TableDesign(extended, codes, design.weights, units=design.units)

    def _maps(self, schema: Schema) -> list[Codes]:
        return blocks_of(self.groups.astype(np.uint16), schema.offsets)

    def axes(self, schema: Schema) -> list[tuple[list[str], list[str]]]:
        """For each pair, the names of its table's rows and columns."""
        maps = self._maps(schema)
        names = {j: _group_names(schema[j], maps[j]) for j in np.unique(self.columns).tolist()}
        return [(names[i], names[j]) for i, j in self.columns.tolist()]

    def widths(self, schema: Schema) -> Ints:
        return np.maximum.reduceat(self.groups, schema.offsets[:-1]) + 1

    def schema(self, schema: Schema) -> Schema:
        """`schema` followed by a column for each pair."""
        if not len(self.columns):
            return schema
        paired = [
            Column(
                f"{schema[i].name} × {schema[j].name}",
                "categorical",
                tuple(f"{a} × {b}" for a in down for b in across),
            )
            for (i, j), (down, across) in zip(self.columns, self.axes(schema), strict=True)
        ]
        return Schema((*schema, *paired))

    def fits(self, schema: Schema) -> bool:
        """Whether these can be pairs of the schema's columns."""
        known = np.isin(self.columns, range(len(schema))).all() and self.columns.shape[1:] == (2,)
        grouped = not len(self.columns) or self.groups.shape == (schema.offsets[-1],)
        return bool(known and grouped and np.isin(self.groups, range(GROUPS + 2)).all())


def no_pairs() -> Pairs:
    return Pairs(np.empty((0, 2), np.int64), np.empty(0, np.int64))


def _group_names(column: Column, groups: Codes) -> list[str]:
    names = ["(unseen)"]
    for group in range(1, int(groups.max()) + 1):
        labels = [str(column.labels[code]) for code in np.flatnonzero(groups == group)]
        several = f"{labels[0]} to {labels[-1]}" if column.kind == "numeric" else "(rare)"
        names.append(labels[0] if len(labels) == 1 else several)
    return names
