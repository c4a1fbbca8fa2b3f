"""Covariates, which are fitted with no penalty: numbers as curves, and labels as indicators."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from hgr.base.arrays import Floats, blocks_of, offsets_of, stacked_indices
from hgr.base.state import check, is_finite
from hgr.core.basis import FEW_VALUES, Whitening, bases, default_smoothness
from hgr.core.encoding import Types, as_kind, codes_of, encode, read_numbers
from hgr.core.frames import Name, Table, TableLike, as_table, check_same_order
from hgr.core.marginals import Marginals, Pairwise
from hgr.core.schema import Column, Schema, fit_column, tally
from hgr.core.values import Numbers, Vector
from hgr.errors import InputError

MAX_COVARIATE_CELLS = 250_000_000  # 2 GB
MAX_COVARIATE_TERMS = 5000


# The names of some of the data's columns, or a table or vector with a row for each of its rows.
CovariatesLike = Name | Sequence[Name] | TableLike | Vector | None


@dataclass(frozen=True, eq=False)
class Covariates:
    """How covariates become terms, and each term's mean in the fit.

    A number gives its value and whether it is missing; labels give an indicator for each code.
    After those come the `curves` (levels, terms) over the bins of the `binned` numbers.
    A missing number, and a label that the fit never saw, count as average.
    """

    schema: Schema
    means: Floats
    binned: Schema = field(default_factory=lambda: Schema(()))
    curves: Floats = field(default_factory=lambda: np.empty((0, 0)))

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
        coding = cls(Schema(tuple(columns)), means).curved(marginals)
        curves = np.zeros((len(terms), coding.curves.shape[1]))
        curves[stacked_indices(offsets, [*map(marginals.schema.index, coding.binned.names)])] = (
            coding.curves
        )
        return coding, np.hstack([terms, curves])

    def curved(self, coded: Pairwise) -> "Covariates":
        """With smooth functions of each number, whose bins `coded` has in the same order.

        They are more than a column gets, or else a copy of a covariate would be a finding.
        """
        chosen = [j for j, c in enumerate(coded.schema) if c.kind == "numeric" and c.size > 2]
        if not chosen:
            return self
        smooth, counts = default_smoothness(coded.n), blocks_of(coded.level_counts, coded.offsets)
        size = max(smooth, min(2 * smooth, int(coded.n / 50 / len(chosen))))
        sizes = [
            None if coded.schema[j].size <= min(FEW_VALUES, coded.n / 10) else size for j in chosen
        ]
        binned = Schema(
            tuple(
                replace(coded.schema[j], name=self.names[j], notation=self.schema[j].notation)
                for j in chosen
            )
        )
        features = Whitening(bases(binned.columns, [counts[j] for j in chosen], sizes))
        # Two more terms for each, which `terms` fills: the slopes within its outer bins.
        curves = np.pad(
            features.expand(np.eye(features.offsets[-1])), ((0, 0), (0, 2 * len(chosen)))
        )
        return replace(
            self, means=np.pad(self.means, (0, curves.shape[1])), binned=binned, curves=curves
        )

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
        if self.curves.size:
            design = encode(table, self.binned)
            out[:, -self.curves.shape[1] :] = design.scores(self.curves)
            for j, column in enumerate(self.binned):
                values = out[:, self.schema.offsets[self.schema.index(column.name)]]
                for end, code in enumerate((0, column.size - 1) if column.unresolved else ()):
                    inside = design.codes[j] == code
                    out[inside, -1 - 2 * j - end] = values[inside] - column.centres[code]
        return out

    def validate(self) -> None:
        levels, terms = self.binned.offsets[-1], len(self.means) - self.schema.offsets[-1]
        sound = is_finite(self.means, len(self.means)) and is_finite(self.curves, levels, terms)
        check(
            sound and {*self.binned.names} <= {*self.names}, "the terms do not fit the covariates"
        )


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
