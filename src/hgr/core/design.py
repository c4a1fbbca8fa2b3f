"""The design: the matrix of level indicators, which is never built."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Protocol

import numpy as np

from hgr.base.arrays import (
    Array,
    Codes,
    Floats,
    Ints,
    aligned_zeros,
    blocks_of,
    offsets_of,
    stacked_indices,
)
from hgr.base.jit import kernel
from hgr.base.simd import add_row
from hgr.base.threads import spans, thread_map
from hgr.core.levels import NO_WEIGHTS
from hgr.core.schema import Schema

Columns = Sequence[int] | Ints

# Cell visits in one kernel call: enough to hide its overhead, few enough for Ctrl-C.
_TASK = 20_000_000
_WORTH_THREADS = 500_000
_FEW_LEVELS = 16


class Design(Protocol):
    """Three operations on the indicator matrix X, with row weights W.

    `columns` picks columns by position, all of them by default. Their levels are stacked in the
    order given.
    """

    @property
    def n_rows(self) -> int: ...

    @property
    def offsets(self) -> Ints:
        """Column j owns the levels `offsets[j]:offsets[j + 1]`."""

    def sums(self, vectors: Floats, columns: Columns | None = None) -> Floats:
        """XᵀW vectors: (n, k) to (levels, k)."""

    def scores(self, coefficients: Floats, columns: Columns | None = None) -> Floats:
        """X coefficients: (levels, k) to (n, k)."""

    def counts(self, left: Columns, right: Columns | None = None) -> Floats:
        """XᵀWX: (levels of `left`, levels of `right`), where `right` defaults to `left`."""


@dataclass(frozen=True, eq=False)
class TableDesign:
    """The design of a table. `codes` is (columns, rows), C-ordered, and valid under `schema`."""

    schema: Schema
    codes: Codes
    weights: Floats | None = None
    counted: Floats | None = None  # `level_counts`, if they are known already
    # Each row's independent unit. Without them every row is one, or as many as its whole weight.
    units: Ints | None = None

    @classmethod
    def of_cells(cls, schema: Schema, counts: Floats) -> "TableDesign":
        """A table of counts by code, with an axis for each column, as a weighted row a cell."""
        cells = np.nonzero(counts)
        return cls(schema, np.array(cells, np.uint16), counts[cells])

    @property
    def names(self) -> tuple[str, ...]:
        return self.schema.names

    @property
    def n_rows(self) -> int:
        return int(self.codes.shape[1])

    @property
    def offsets(self) -> Ints:
        return self.schema.offsets

    @cached_property
    def n(self) -> float:
        """The total weight of the rows."""
        return float(self.n_rows if self.weights is None else self.weights.sum())

    @cached_property
    def level_counts(self) -> Floats:
        """The weight of every level, stacked."""
        if self.counted is not None:
            return self.counted
        out, weights = (
            np.zeros(self.offsets[-1]),
            NO_WEIGHTS if self.weights is None else self.weights,
        )
        thread_map(
            lambda s: count_levels(self.codes[s], weights, self.offsets[s.start :], out),
            spans(len(self.codes), 1 + _TASK // 10 // max(self.n_rows, 1)),
        )
        return out

    def take(self, rows: Array) -> "TableDesign":
        """The rows picked by an array of positions or a mask."""
        rows = np.flatnonzero(rows) if rows.dtype == np.bool_ else rows
        weights = None if self.weights is None else self.weights[rows]
        units = None if self.units is None else self.units[rows]
        return TableDesign(self.schema, self.codes.take(rows, axis=1), weights, units=units)

    def select(self, columns: Columns) -> "TableDesign":
        """The columns at these positions. A `range` of them copies no codes."""
        whole = isinstance(columns, range)
        codes = (
            self.codes[columns[0] : columns[-1] + 1]
            if whole and len(columns)
            else self.codes[list(columns)]
        )
        counts = self.level_counts[stacked_indices(self.offsets, columns)]
        return TableDesign(self.schema.select(columns), codes, self.weights, counts, self.units)

    def regrouped(self, schema: Schema, groups: Mapping[int, Codes]) -> "TableDesign":
        """Under `schema`, where code i of column j is `groups[j][i]`. It rewrites these codes."""
        counts = blocks_of(self.level_counts, self.offsets)
        for j, new in groups.items():
            counts[j] = np.bincount(new, counts[j], schema[j].width)
        parallel = self.n_rows > _WORTH_THREADS // 10
        thread_map(lambda j: regroup_codes(self.codes[j], groups[j]), groups, parallel=parallel)
        return TableDesign(schema, self.codes, self.weights, np.concatenate(counts), self.units)

    def sums(self, vectors: Floats, columns: Columns | None = None) -> Floats:
        chosen, starts = _stack(self.offsets, columns)
        if vectors.ndim != 2 or len(vectors) != self.n_rows:
            raise ValueError(f"expected {self.n_rows} rows, got shape {vectors.shape}")
        if self.weights is not None:
            vectors = vectors * self.weights[:, None]
        vectors = np.require(vectors, np.float64, ["C", "W"])
        out = aligned_zeros((starts[-1], vectors.shape[1]))
        thread_map(
            lambda s: sum_by_level(self.codes, chosen[s], starts[s.start :], vectors, out),
            spans(len(chosen), 1 + _TASK // 10 // max(vectors.size, 1)),
        )
        return out

    def scores(self, coefficients: Floats, columns: Columns | None = None) -> Floats:
        chosen, starts = _stack(self.offsets, columns)
        if coefficients.ndim != 2 or len(coefficients) != starts[-1]:
            raise ValueError(f"expected {starts[-1]} levels, got shape {coefficients.shape}")
        coefficients = np.require(coefficients, np.float64, ["C", "W"])
        out = np.zeros((self.n_rows, coefficients.shape[1]))
        thread_map(
            lambda s: add_scores(self.codes, chosen, starts, coefficients, s.start, out[s]),
            spans(self.n_rows, 1 + 32_768 // max(out.shape[1], 1)),  # scores stay in cache
            parallel=out.size * len(chosen) > _WORTH_THREADS,
        )
        return out

    def counts(self, left: Columns, right: Columns | None = None) -> Floats:
        return pair_counts(self.codes, self.offsets, self.weights, left, right)


def pair_counts(
    codes: Codes, offsets: Ints, weights: Floats | None, left: Columns, right: Columns | None = None
) -> Floats:
    """`Design.counts` of bare codes, whose columns own the levels at `offsets`."""
    rows, row_starts = _stack(offsets, left)
    columns, starts = (rows, row_starts) if right is None else _stack(offsets, right)
    out = np.zeros((row_starts[-1], starts[-1]))
    given = NO_WEIGHTS if weights is None else weights
    step = 1 + _TASK // max(codes.shape[1], 1)

    def count(task: tuple[int, int]) -> None:
        i, j = task
        strip = out[row_starts[i] : row_starts[i + 1]]
        count_pairs(codes, given, rows[i], columns[j : j + step], starts[j:], strip)

    # Of a symmetric result only the blocks from the diagonal on are counted.
    tasks = [
        (i, j)
        for i in range(len(rows))
        for j in range(i if right is None else 0, len(columns), step)
    ]
    work = codes.shape[1] * len(rows) * len(columns)
    thread_map(count, tasks, parallel=work > 4 * _WORTH_THREADS, progress="Counting pairs")
    if right is None:
        for start, stop in pairwise(starts[1:]):
            out[start:stop, :start] = out[:start, start:stop].T
    return out


def _stack(offsets: Ints, columns: Columns | None) -> tuple[Ints, Ints]:
    if columns is None:
        return np.arange(len(offsets) - 1, dtype=np.int64), offsets
    chosen = np.array(columns, dtype=np.int64)
    return chosen, offsets_of(offsets[1:][chosen] - offsets[:-1][chosen])


# Compiled loops over level codes.
#
# Codes are stored a column at a time as uint16, so counting a pair streams two short arrays into
# a table that stays in cache. Indices are unsigned: numba then emits no negative-index checks.


@kernel
def count_pairs(
    codes: Codes, weights: Floats, left: int, right: Ints, starts: Ints, out: Floats
) -> None:
    """Add the table of column `left` against each `right[k]` to `out[:, starts[k]:starts[k+1]]`.

    Empty `weights` mean one a row.
    """
    x, height = codes[left], out.shape[0]
    for k in range(len(right)):
        y, start = codes[right[k]], np.uint64(starts[k])
        width = np.uint64(starts[k + 1] - starts[k])
        if len(weights):
            for i in range(len(x)):
                out[x[i], start + y[i]] += weights[i]
        elif len(x) < 2 * height * width:
            for i in range(len(x)):
                out[x[i], start + y[i]] += 1.0
        else:
            # Two copies: consecutive rows in one cell would otherwise wait for each other.
            even = np.zeros(height * np.int64(width), dtype=np.uint32)
            odd = np.zeros_like(even) if len(even) <= 1024 else even
            for i in range(len(x) // 2):
                even[x[2 * i] * width + y[2 * i]] += np.uint32(1)
                odd[x[2 * i + 1] * width + y[2 * i + 1]] += np.uint32(1)
            if len(x) % 2:
                even[x[-1] * width + y[-1]] += np.uint32(1)
            if len(even) <= 1024:
                for cell in range(len(even)):
                    even[cell] += odd[cell]
            for a in range(height):
                for b in range(width):
                    out[a, start + np.uint64(b)] += even[np.uint64(a) * width + np.uint64(b)]


@kernel
def count_levels(codes: Codes, weights: Floats, starts: Ints, out: Floats) -> None:
    """Add each row's weight to its level in each column."""
    for j in range(len(codes)):
        x, sums = codes[j], out[starts[j] : starts[j + 1]]
        for i in range(len(x)):
            sums[x[i]] += weights[i] if len(weights) else 1.0


@kernel
def regroup_codes(codes: Codes, groups: Codes) -> None:
    for i in range(len(codes)):
        codes[i] = groups[codes[i]]


@kernel
def sum_by_level(codes: Codes, columns: Ints, starts: Ints, vectors: Floats, out: Floats) -> None:
    """Add each row of `vectors` (n, k) to the row of `out` for its level in each column."""
    copies = np.zeros(4 * _FEW_LEVELS)
    for j in range(len(columns)):
        x, sums = codes[columns[j]], out[starts[j] : starts[j + 1]]
        if vectors.shape[1] == 1 and len(sums) <= _FEW_LEVELS:
            # Rows in one level would wait for each other, so they take turns among four copies.
            copies[:] = 0
            for i in range(len(x)):
                copies[x[i] * np.uint64(4) + np.uint64(i & 3)] += vectors[i, 0]
            for cell in range(4 * len(sums)):
                sums[cell // 4, 0] += copies[cell]
        elif vectors.shape[1] == 1:
            for i in range(len(x)):
                sums[x[i], 0] += vectors[i, 0]
        else:
            for i in range(len(x)):
                add_row(sums, x[i], vectors, i, 1.0)


@kernel
def add_scores(
    codes: Codes, columns: Ints, starts: Ints, coefficients: Floats, first_row: int, out: Floats
) -> None:
    """Add each column's coefficients (levels, k) to `out`, the scores from `first_row` on."""
    for j in range(len(columns)):
        x = codes[columns[j], first_row : first_row + len(out)]
        effects = coefficients[starts[j] : starts[j + 1]]
        if out.shape[1] == 1:
            for i in range(len(x)):
                out[i, 0] += effects[x[i], 0]
        else:
            for i in range(len(x)):
                add_row(out, i, effects, x[i], 1.0)
