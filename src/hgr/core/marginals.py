"""Pairwise counts: all that most methods need, and they add across chunks, folds and sites."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hgr.core.arrays import Floats, Ints
from hgr.core.design import Columns, TableDesign
from hgr.core.encoding import Types, encode
from hgr.core.schema import Schema, stacked_indices
from hgr.errors import InputError

MAX_TOTAL_LEVELS = 20_000  # 3.2 GB of counts


@dataclass(frozen=True, eq=False)
class Marginals:
    """The count of every pair of levels. `matrix` is symmetric, in blocks at `schema.offsets`."""

    schema: Schema
    matrix: Floats

    @classmethod
    def of(cls, design: TableDesign) -> "Marginals":
        """Count all pairs of a design's columns."""
        check_total_levels(design.schema)
        return cls(design.schema, design.counts(range(len(design.schema))))

    @property
    def names(self) -> tuple[str, ...]:
        return self.schema.names

    @property
    def offsets(self) -> Ints:
        return self.schema.offsets

    @cached_property
    def level_counts(self) -> Floats:
        """The weight of every level, stacked."""
        return self.matrix.diagonal().copy()

    @property
    def n(self) -> float:
        """The total weight of the rows."""
        return float(self.level_counts[: self.offsets[1]].sum())

    def counts(self, left: Columns, right: Columns | None = None) -> Floats:
        """The blocks of the chosen columns, as `Design.counts` gives them."""
        rows = stacked_indices(self.offsets, left)
        columns = rows if right is None else stacked_indices(self.offsets, right)
        return self.matrix[np.ix_(rows, columns)]

    def select(self, columns: Columns) -> "Marginals":
        """The columns at these positions."""
        return Marginals(self.schema.select(columns), self.counts(columns))

    def __add__(self, other: "Marginals") -> "Marginals":
        return Marginals(self.schema, self.matrix + self._aligned(other))

    def __radd__(self, other: int) -> "Marginals":
        return self if other == 0 else NotImplemented  # so that `sum` works

    def __sub__(self, other: "Marginals") -> "Marginals":
        difference = self.matrix - self._aligned(other)
        if difference.min() < -1e-9 * self.n:
            raise InputError("These counts are not part of the counts they are subtracted from.")
        return Marginals(self.schema, difference.clip(min=0))

    def _aligned(self, other: "Marginals") -> Floats:
        if not isinstance(other, Marginals):
            raise TypeError(f"Marginals combine with marginals, not with {type(other).__name__}.")
        if alone := sorted(set(self.names) ^ set(other.names)):
            raise InputError(f"The schemas differ: only one has the column {alone[0]!r}.")
        theirs = [other.names.index(name) for name in self.names]
        for column, j in zip(self.schema, theirs, strict=True):
            if column != other.schema[j]:
                part = "bins" if column.kind == "numeric" else "levels"
                raise InputError(
                    f"The schemas differ in the {part} of column {column.name!r}: "
                    "count both under one schema."
                )
        return other.matrix if self.names == other.names else other.counts(theirs)

    def __repr__(self) -> str:
        return f"Marginals({len(self.schema)} columns, {len(self.matrix)} levels, n={self.n:,.0f})"

    def to_state(self) -> dict[str, Any]:
        return {"schema": self.schema.to_state(), "matrix": self.matrix}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Marginals":
        schema, matrix = Schema.from_state(state["schema"]), state["matrix"].astype(np.float64)
        levels = schema.offsets[-1]
        if not levels or matrix.shape != (levels, levels) or not 0 <= matrix.min() <= matrix.max():
            raise ValueError("the counts do not fit the schema")
        return cls(schema, matrix)


# Either gives `schema`, `names`, `offsets`, `n`, `level_counts`, `counts` and `select`.
Pairwise = TableDesign | Marginals


def as_pairwise(data: Any, weights: Any = None, types: Types | None = None) -> Pairwise:
    """Marginals as they are, and any table encoded."""
    if not isinstance(data, Marginals):
        return encode(data, weights=weights, types=types)
    if weights is not None or types:
        raise InputError("Weights and types apply when counting; these marginals are counted.")
    return data


def check_total_levels(schema: Schema) -> None:
    """Refuse a schema whose pairwise counts would not fit, before they are allocated."""
    if (levels := schema.offsets[-1]) > MAX_TOTAL_LEVELS:
        widest = max(schema, key=lambda column: column.width)
        raise InputError(
            f"Pairwise counts are limited to {MAX_TOTAL_LEVELS:,} levels in all, and these "
            f"{len(schema):,} columns have {levels:,} ({widest.name!r} has {widest.width:,}): "
            "leave some columns out."
        )
