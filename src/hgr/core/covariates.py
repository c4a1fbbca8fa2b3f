"""Covariates, which are fitted with no penalty: numbers as they are, and labels as indicators."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from hgr.base.arrays import Floats, offsets_of
from hgr.base.state import check, is_finite
from hgr.core.encoding import Types, as_kind, codes_of, encode, read_numbers
from hgr.core.frames import (
    Name,
    Numbers,
    Table,
    TableLike,
    Vector,
    as_table,
    check_same_order,
)
from hgr.core.marginals import Marginals
from hgr.core.schema import Column, Schema, fit_column, tally
from hgr.errors import InputError

MAX_COVARIATE_CELLS = 250_000_000  # 2 GB
MAX_COVARIATE_TERMS = 5000


# The names of some of the data's columns, or a table or vector with a row for each of its rows.
CovariatesLike = Name | Sequence[Name] | TableLike | Vector | None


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
                known = values.present
                mass = known if weights is None else known * weights
                mean = _finite(values.values, name)[known] @ mass[known] / (mass.sum() or 1)
                column = Column(name, "numeric", centres=np.zeros(1), unit=values.unit)
                columns.append(replace(column, notation=table.notations.get(name)))
                means.append(np.array([mean, np.average(~known, weights=weights)]))
                continue
            column = fit_column(name, tally(values, weights))
            if column.identifier:
                raise InputError(f"The covariate {name!r} has a different label in every row.")
            coded = encode({name: values}, Schema((column,)), weights)
            columns.append(replace(column, notation=table.notations.get(name)))
            means.append(coded.level_counts / coded.n)
        return cls(Schema(tuple(columns)), np.concatenate(means))

    @classmethod
    def of_marginals(cls, marginals: Marginals) -> tuple["Covariates", Floats]:
        """The covariates, and their centred terms at each level. A number is its bin's mean."""
        columns = [
            replace(c, edges=np.empty(0), centres=np.zeros(1), unresolved=0.0)
            if c.kind == "numeric"
            else c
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
        for j in range(len(columns)):  # within each column's own levels
            terms[offsets[j] : offsets[j + 1], starts[j] : starts[j + 1]] -= means[
                starts[j] : starts[j + 1]
            ]
        return cls(Schema(tuple(columns)), means), terms

    @property
    def names(self) -> tuple[str, ...]:
        return self.schema.names

    def terms(self, table: Table) -> Floats:
        """[row, term] for a table that holds the covariates by name."""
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
                values = _finite(read_numbers(column, table.column(column.name)), column.name)
                block[:, 1] = missing = np.isnan(values)
                block[:, 0] = np.where(missing, means[0], values)
            else:
                codes = codes_of(column, table.column(column.name))
                block[np.arange(len(codes)), codes] = 1
                block[means[codes] == 0] = means
        return out

    def validate(self) -> None:
        check(is_finite(self.means, self.schema.offsets[-1]), "the means do not fit the covariates")


def covariate_names(covariates: CovariatesLike, n_rows: int | None = None) -> Sequence[Name] | None:
    """The names, if `covariates` names columns of the data, and None if it holds values."""
    if covariates is None or isinstance(covariates, Name):
        return [] if covariates is None else [covariates]
    if not isinstance(covariates, list | tuple):
        return None
    kind = str if len(covariates) == n_rows else Name  # pandas may number its columns
    return covariates if all(isinstance(name, kind) for name in covariates) else None


def covariate_table(covariates: CovariatesLike, data: Table) -> Table:
    """Covariates given as values beside `data`: a frame, a matrix or one vector."""
    given: Any = covariates
    vector = not isinstance(given, Mapping | Table | pl.LazyFrame) and np.ndim(given) == 1
    table = as_table({"x0": given} if vector else given)
    if table.n_rows != data.n_rows:
        raise InputError(
            f"The covariates have {table.n_rows:,} rows and the data has {data.n_rows:,}."
        )
    check_same_order(data.index, table.index, "the covariates")
    return table


def _finite(values: Floats, name: str) -> Floats:
    if np.isinf(values).any():
        raise InputError(f"The covariate {name!r} has infinite values.")
    return values
