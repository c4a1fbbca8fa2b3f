"""The design: the matrix of level indicators, which is never built."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Protocol

import numpy as np

from hgr.core.arrays import Array, Codes, Floats, Ints
from hgr.core.kernels import add_scores, count_pairs, sum_by_level
from hgr.core.levels import NO_WEIGHTS
from hgr.core.schema import Schema, offsets_of
from hgr.core.threads import spans, thread_map

Columns = Sequence[int] | Ints

# Cell visits in one kernel call: enough to hide its overhead, few enough for Ctrl-C.
_TASK = 20_000_000
_WORTH_THREADS = 500_000


class Design(Protocol):
    """Three operations on the indicator matrix X, with row weights W.

    `columns` picks columns by position, all of them by default. Their levels are stacked in the
    order given.
    """

    @property
    def names(self) -> Sequence[str]: ...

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
        return self.sums(np.ones((self.n_rows, 1)))[:, 0]

    def take(self, rows: Array) -> "TableDesign":
        """The rows picked by an array of positions or a mask."""
        rows = np.flatnonzero(rows) if rows.dtype == np.bool_ else rows
        weights = None if self.weights is None else self.weights[rows]
        return TableDesign(self.schema, self.codes.take(rows, axis=1), weights)

    def select(self, columns: Columns) -> "TableDesign":
        """The columns at these positions."""
        return TableDesign(self.schema.select(columns), self.codes[list(columns)], self.weights)

    def sums(self, vectors: Floats, columns: Columns | None = None) -> Floats:
        chosen, starts = self._stack(columns)
        if vectors.ndim != 2 or len(vectors) != self.n_rows:
            raise ValueError(f"expected {self.n_rows} rows, got shape {vectors.shape}")
        if self.weights is not None:
            vectors = vectors * self.weights[:, None]
        vectors = np.require(vectors, np.float64, ["C", "W"])
        out = np.zeros((starts[-1], vectors.shape[1]))
        thread_map(
            lambda s: sum_by_level(self.codes, chosen[s], starts[s.start :], vectors, out),
            spans(len(chosen), 1 + _TASK // 10 // max(vectors.size, 1)),
        )
        return out

    def scores(self, coefficients: Floats, columns: Columns | None = None) -> Floats:
        chosen, starts = self._stack(columns)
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
        rows, row_starts = self._stack(left)
        columns, starts = (rows, row_starts) if right is None else self._stack(right)
        out = np.zeros((row_starts[-1], starts[-1]))
        weights = NO_WEIGHTS if self.weights is None else self.weights
        step = 1 + _TASK // max(self.n_rows, 1)

        def count(task: tuple[int, int]) -> None:
            i, j = task
            strip = out[row_starts[i] : row_starts[i + 1]]
            count_pairs(self.codes, weights, rows[i], columns[j : j + step], starts[j:], strip)

        # Of a symmetric result only the blocks from the diagonal on are counted.
        tasks = [
            (i, j)
            for i in range(len(rows))
            for j in range(i if right is None else 0, len(columns), step)
        ]
        work = self.n_rows * len(rows) * len(columns)
        thread_map(count, tasks, parallel=work > 4 * _WORTH_THREADS, progress="Counting pairs")
        if right is None:
            for start, stop in pairwise(starts[1:]):
                out[start:stop, :start] = out[:start, start:stop].T
        return out

    def _stack(self, columns: Columns | None) -> tuple[Ints, Ints]:
        if columns is None:
            return np.arange(len(self.schema), dtype=np.int64), self.offsets
        chosen = np.array(columns, dtype=np.int64)
        return chosen, offsets_of(self.offsets[1:][chosen] - self.offsets[:-1][chosen])
