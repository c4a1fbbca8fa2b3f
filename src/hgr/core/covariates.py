"""Covariates, which are fitted with no penalty: numbers as they are, and labels as indicators."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hgr.base.arrays import Floats, offsets_of
from hgr.core.encoding import Types, as_kind, encode
from hgr.core.frames import Numbers, Table, as_numbers, as_table
from hgr.core.marginals import Marginals
from hgr.core.schema import Column, Schema, fit_column, tally
from hgr.errors import InputError

MAX_COVARIATE_CELLS = 250_000_000  # 2 GB
MAX_COVARIATE_TERMS = 5000


@dataclass(frozen=True, eq=False)
class Covariates:
    """How covariates become terms, and each term's mean in the fit.

    A number gives its value and whether it is missing; labels give an indicator for each code.
    A missing number, and a label that the fit never saw, count as average.
    """

    schema: Schema
    means: Floats

    @classmethod
    def fit(cls, table: Table, types: Types, weights: Floats | None) -> "Covariates":
        columns, means = [], [np.empty(0)]
        for name in table.names:
            values = as_kind(table.column(name), types.get(name), name)
            if isinstance(values, Numbers):
                known = ~np.isnan(values.values)
                mass = known if weights is None else known * weights
                mean = _finite(values, name)[known] @ mass[known] / (mass.sum() or 1)
                columns.append(Column(name, "numeric", centres=np.zeros(1), unit=values.unit))
                means.append(np.array([mean, np.average(~known, weights=weights)]))
                continue
            column = fit_column(name, tally(values, weights))
            if column.identifier:
                raise InputError(f"The covariate {name!r} has a different label in every row.")
            coded = encode({name: values}, Schema((column,)), weights)
            columns.append(column)
            means.append(coded.level_counts / coded.n)
        return cls(Schema(tuple(columns)), np.concatenate(means))

    @classmethod
    def of_marginals(cls, marginals: Marginals) -> tuple["Covariates", Floats]:
        """The covariates, and their terms at each level. A number is its bin's mean."""
        columns = [
            replace(c, edges=np.empty(0), centres=np.zeros(1)) if c.kind == "numeric" else c
            for c in marginals.schema
        ]
        starts, offsets = offsets_of([column.width for column in columns]), marginals.offsets
        terms = np.zeros((offsets[-1], starts[-1]))
        for j, column in enumerate(marginals.schema):
            block = terms[offsets[j] : offsets[j + 1], starts[j] : starts[j + 1]]
            if column.kind == "categorical":
                np.fill_diagonal(block, 1)
                continue
            counts = marginals.level_counts[offsets[j] : offsets[j + 1] - 1]
            block[:-1, 0] = column.centres
            block[-1] = counts @ column.centres / (counts.sum() or 1), 1
        means = marginals.level_counts @ terms / marginals.n if columns else np.empty(0)
        return cls(Schema(tuple(columns)), means), terms

    @property
    def names(self) -> tuple[str, ...]:
        return self.schema.names

    def terms(self, data: Any) -> Floats:
        """[row, term] for a table that holds the covariates by name."""
        table = as_table(data)
        if len(self.means) > MAX_COVARIATE_TERMS or (
            table.n_rows * len(self.means) > MAX_COVARIATE_CELLS
        ):
            raise InputError(
                f"Covariates are limited to {MAX_COVARIATE_TERMS:,} terms and "
                f"{MAX_COVARIATE_CELLS:,} cells, and these have {len(self.means):,} terms in "
                f"{table.n_rows:,} rows: leave out the one with the most labels."
            )
        out = np.zeros((table.n_rows, len(self.means)))
        for column, start in zip(self.schema, self.schema.offsets, strict=False):
            block, means = (a[..., start : start + column.width] for a in (out, self.means))
            if column.kind == "numeric":
                values = _finite(as_numbers(table.column(column.name), column.name), column.name)
                block[:, 1] = missing = np.isnan(values)
                block[:, 0] = np.where(missing, means[0], values)
            else:
                codes = encode(table, Schema((column,))).codes[0]
                block[np.arange(len(codes)), codes] = 1
                block[means[codes] == 0] = means
        return out

    def to_state(self) -> dict[str, Any]:
        return {"schema": self.schema.to_state(), "means": self.means}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Covariates":
        schema, means = Schema.from_state(state["schema"]), state["means"].astype(np.float64)
        if means.shape != (schema.offsets[-1],):
            raise ValueError("the covariates' means do not fit their schema")
        return cls(schema, means)


def covariate_names(covariates: Any) -> Sequence[str] | None:
    """The names, if `covariates` names columns of the data, and None if it holds values."""
    if covariates is None or isinstance(covariates, str):
        return [] if covariates is None else [covariates]
    named = isinstance(covariates, list | tuple) and all(isinstance(c, str) for c in covariates)
    return covariates if named else None


def covariate_table(covariates: Any, n_rows: int) -> Table:
    """Covariates given as values: a frame, a matrix or one vector."""
    if not isinstance(covariates, dict | Table) and np.ndim(covariates) == 1:
        covariates = {"x0": covariates}
    table = as_table(covariates)
    if table.n_rows != n_rows:
        raise InputError(f"The covariates have {table.n_rows:,} rows and the data has {n_rows:,}.")
    return table


def _finite(numbers: Numbers, name: str) -> Floats:
    if np.isinf(numbers.values).any():
        raise InputError(f"The covariate {name!r} has infinite values.")
    return numbers.values
