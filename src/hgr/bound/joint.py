"""The joint distribution with the given marginals in which the target depends least on the rest."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl

from hgr.base.arrays import Array, Floats, Ints, offsets_of
from hgr.base.display import Part, Tabular
from hgr.base.text import shorten
from hgr.bound.certificate import TOLERANCE
from hgr.bound.programme import Solution, any_joint, check_size, least_dependent_joint
from hgr.core.design import TableDesign
from hgr.core.encoding import encode
from hgr.core.frames import TableLike
from hgr.core.marginals import Pairwise
from hgr.core.schema import Column, Schema
from hgr.core.values import Label
from hgr.errors import InputError

MAX_ARRAY_CELLS = 50_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Joint(Tabular):
    """A distribution over the columns and, last, the target.

    `cells` (cells, variables) holds the level codes of each combination that it allows.
    """

    schema: Schema
    cells: Ints
    probabilities: Floats
    method: Literal["closed form", "convex programme"]
    converged: bool

    @cached_property
    def correlation(self) -> float:
        """The maximal correlation of the target with all the columns together: the minimum."""
        table = np.zeros((self._points.max() + 1, self.schema[-1].width))
        table[self._points, self.cells[:, -1]] = self.probabilities
        table = table[:, table.any(axis=0)]
        rows, columns = table.sum(axis=1, keepdims=True), table.sum(axis=0)
        return float(np.linalg.norm((table - rows * columns) / np.sqrt(rows * columns), 2))

    @cached_property
    def levels(self) -> dict[str, list[Label]]:
        """Each variable's levels, in the order of `to_array`'s axes."""
        return {
            column.name: [column.labels[code] for code in np.unique(codes)]
            for column, codes in zip(self.schema, self.cells.T, strict=True)
        }

    def probability(self, data: TableLike) -> Floats:
        """The probability of each row of `data`, which holds the columns and the target."""
        known, asked = _numbered(self.cells, encode(data, self.schema).codes.T)
        return np.bincount(known, self.probabilities, asked.max(initial=0) + 1).astype(float)[asked]

    def conditional(self, data: TableLike) -> Floats:
        """`P(class | row)` as (rows, classes); NaN for a row of probability 0."""
        codes = encode(data, self.schema.select(range(len(self.schema) - 1))).codes.T
        known, asked = _numbered(self.cells[:, :-1], codes)
        classes, labels = np.unique(self.cells[:, -1], return_inverse=True)
        table = np.zeros((max(known.max(), asked.max(initial=0)) + 1, len(classes)))
        table[known, labels] = self.probabilities
        with np.errstate(invalid="ignore"):
            return np.asarray(table[asked] / table[asked].sum(axis=1, keepdims=True))

    def sample(self, n: int, seed: int | np.random.Generator | None = None) -> pl.DataFrame:
        """Draw `n` rows. A bin of numbers appears as its mean."""
        drawn = np.random.default_rng(seed).choice(len(self.cells), n, p=self.probabilities)
        return self._frame(self.cells[drawn])

    def to_frame(self) -> pl.DataFrame:
        """One row for each allowed combination, with its `probability` last."""
        name = "probability"
        while name in self.schema.names:
            name += "_"
        return self._frame(self.cells).with_columns(pl.Series(name, self.probabilities))

    def to_array(self) -> Floats:
        """The whole table, with one axis for each variable."""
        shape = [len(levels) for levels in self.levels.values()]
        if math.prod(shape) > MAX_ARRAY_CELLS:
            raise InputError(f"The table has over {MAX_ARRAY_CELLS:,} cells: use to_frame().")
        table = np.zeros(shape)
        table[tuple(np.unique(codes, return_inverse=True)[1] for codes in self.cells.T)] = (
            self.probabilities
        )
        return table

    @cached_property
    def _points(self) -> Ints:
        return _numbered(self.cells[:, :-1])[0]

    def _frame(self, cells: Ints) -> pl.DataFrame:
        return pl.DataFrame(list(map(_decoded, self.schema, cells.T)))

    def _parts(self) -> Iterator[Part]:
        state = "" if self.converged else ", not converged"
        yield (
            f"Joint of {len(self.schema) - 1} columns and {shorten(self.schema.names[-1], 60)} on "
            f"{len(self.cells):,} cells ({self.method}{state})"
            f": maximal correlation {self.correlation:.6f}"
        )


def minimising_joint(
    source: Pairwise, shares: Floats, values: Floats, certified: bool, exact: bool
) -> Joint:
    """`Q(x) h(y | x)` if h is a probability wherever Q has mass, and else the programme's joint.

    The target is the last column of `source`, and h is `shares` plus the scores of `values`.
    """
    last = len(source.schema) - 1
    if not exact and (certified or isinstance(source, TableDesign)):
        if isinstance(source, TableDesign):
            places = _numbered(source.codes[:last].T)[0]
            points = source.codes[:last, np.unique(places, return_index=True)[1]].T.astype(np.int64)
            masses = np.bincount(places, source.weights) / source.n
        else:
            found = _solved(source.select(range(last)), any_joint)
            points, masses = found.cells, found.probabilities
        h = shares + sum(
            values[start + codes] for start, codes in zip(source.offsets, points.T, strict=False)
        )
        if h.min() >= -TOLERANCE:
            classes = source.level_counts[source.offsets[last] :].nonzero()[0]
            cells = np.column_stack(
                [points.repeat(len(classes), axis=0), np.tile(classes, len(points))]
            )
            return _joint(
                source.schema, Solution(cells, (masses[:, None] * h).ravel()), "closed form"
            )
    return _joint(source.schema, _solved(source, least_dependent_joint), "convex programme")


def _solved(source: Pairwise, solver: Any) -> Solution:
    """Run a programme on the levels that occur, and give its cells as codes."""
    used = [count.nonzero()[0] for count in np.split(source.level_counts, source.offsets[1:-1])]
    offsets = offsets_of([len(codes) for codes in used])
    check_size(offsets)
    levels = source.level_counts.nonzero()[0]
    found = solver(source.counts(range(len(used)))[np.ix_(levels, levels)] / source.n, offsets)
    cells = np.column_stack([codes[cell] for codes, cell in zip(used, found.cells.T, strict=True)])
    return Solution(cells, found.probabilities, found.converged)


def _joint(
    schema: Schema, found: Solution, method: Literal["closed form", "convex programme"]
) -> Joint:
    kept = found.probabilities > 0
    masses = found.probabilities[kept]
    return Joint(schema, found.cells[kept], masses / masses.sum(), method, found.converged)


def _numbered(*blocks: Array) -> list[Ints]:
    """For each block of rows of codes, numbers that are equal exactly where the rows are."""
    rows = np.ascontiguousarray(np.concatenate(blocks), dtype=">u2")
    whole = rows.view(np.dtype((np.void, 2 * rows.shape[1])))[:, 0]
    return np.split(
        np.unique(whole, return_inverse=True)[1],
        np.cumsum([len(b) for b in blocks[:-1]], dtype=int),
    )


def _decoded(column: Column, codes: Ints) -> pl.Series:
    if column.kind == "numeric":
        series = pl.Series(column.name, np.append(column.centres, np.nan), nan_to_null=True)
        if column.unit != "number":
            dtype = pl.Datetime("us") if column.unit == "date" else pl.Duration("us")
            series = (series * 1e6).cast(pl.Int64).cast(dtype)
        return series.gather(codes)
    pooled = column.labels[-2] if (codes == len(column.levels)).any() else None
    return pl.Series(column.name, [*column.levels, pooled, None], strict=False).gather(codes)
