"""A labelled table of counts."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from hgr.base.arrays import Array, frozen
from hgr.base.display import Listing, Part, Tabular
from hgr.base.text import is_margin
from hgr.base.threads import thread_map
from hgr.core.design import count_pairs
from hgr.core.encoding import read_weights
from hgr.core.frames import as_table
from hgr.core.levels import NO_WEIGHTS, recode
from hgr.core.marginals import Marginals
from hgr.core.schema import MIN_ROWS, label_order
from hgr.core.values import Label, Labels, Numbers, Vector, as_labels
from hgr.errors import InputError
from hgr.io.sources import names_files

MAX_DENSE_CELLS = 25_000_000
_ROWS_TO_JUDGE = 20_000  # so that a large frame of rows is not copied


@dataclass(frozen=True, eq=False, repr=False)
class Crosstab(Tabular):
    """`counts` is an array, or past 25,000,000 cells a SciPy sparse array."""

    counts: Any
    row_labels: tuple[Label, ...]
    column_labels: tuple[Label, ...]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_labels), len(self.column_labels)

    @property
    def n(self) -> float:
        return float(self.counts.sum())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(dense(self.counts), dtype=dtype, copy=copy)

    def to_frame(self) -> pl.DataFrame:
        """The row labels, then a column for each column label."""
        return _frame(dense(self.counts), self.row_labels, self.column_labels)

    def _parts(self) -> Iterator[Part]:
        yield f"{self.shape[0]:,} x {self.shape[1]:,} table, n = {self.n:,.10g}"
        yield Listing(
            _frame(dense(self.counts[:20, :10]), self.row_labels[:20], self.column_labels[:10])
        )


def crosstab(x: Vector, y: Vector, weights: Vector | None = None) -> Crosstab:
    """Count each pair of values of two columns. Rows missing in either are left out.

    Every distinct value is a level, numbers too, in sorted order.
    """
    table = as_table({"x": x, "y": y})
    row_weights = read_weights(table, weights)
    sides = thread_map(
        lambda name: as_labels(table.column(name)), "xy", parallel=table.n_rows > 50_000
    )
    labels = [tuple(sorted(side.names, key=label_order)) for side in sides]
    shape = (len(labels[0]) + 1, len(labels[1]) + 1)  # with a last level for missing
    places = [_places(side, ordered) for side, ordered in zip(sides, labels, strict=True)]
    if shape[0] * shape[1] > MAX_DENSE_CELLS or max(shape) >= 2**16:
        from scipy.sparse import csr_array

        cells = tuple(place[side.index + 1] for place, side in zip(places, sides, strict=True))
        ones = np.ones(table.n_rows, np.int64)
        counts = csr_array((ones if row_weights is None else row_weights, cells), shape)
        return Crosstab(counts[:-1, :-1], *labels)
    codes, counts = np.empty((2, table.n_rows), np.uint16), np.zeros(shape)
    for side, place, out in zip(sides, places, codes, strict=True):
        recode(frozen(side.index, np.int32), place.astype(np.uint16), out)
    given = NO_WEIGHTS if row_weights is None else row_weights
    count_pairs(codes, given, 0, np.array([1]), np.array([0, shape[1]]), counts)
    return Crosstab(counts[:-1, :-1].astype(np.int64 if row_weights is None else float), *labels)


def holds_rows(source: Any, joint: bool | None, *, two_only: bool = False) -> bool:
    """Whether this is rows of data, and not a table of counts or probabilities.

    `joint` settles it. For a method of `two_only` variables, a doubtful table of more columns
    than that cannot be its rows.
    """
    if joint is not None:
        return not joint
    if isinstance(source, Marginals | dict | pl.LazyFrame) or names_files(source):
        return True
    if hasattr(type(source), "columns"):
        try:
            table = as_crosstab(source[:_ROWS_TO_JUDGE])
        except InputError:
            return True
        cells, labelled = table.counts, _has_row_labels(source, table)
        if len(set(table.row_labels)) < len(cells) and isinstance(table.row_labels[0], str):
            return True  # a table names each row once
        if len(cells) < 2 * MIN_ROWS or math.isclose(table.n, 1, rel_tol=1e-4):
            return False
        long = len(cells) >= min(100, max(30, 10 * cells.shape[1]))
        if long and not labelled:
            return True
        crossed = getattr(source.columns, "name", None) is not None  # pandas' crosstab and pivot
        clear = labelled and not (cells % 1).any() and (crossed or not long)
    elif isinstance(source, np.ndarray | list | tuple):
        try:
            cells = np.asarray(source)
        except ValueError:
            return False
        clear = cells.ndim != 2 or len(cells) < max(100, 10 * cells.shape[1])
        clear = clear or (cells.dtype.kind == "f" and math.isclose(cells.sum(), 1, rel_tol=1e-4))
    else:
        return False
    if not (clear or (two_only and cells.shape[1] > 2)):
        raise InputError(
            f"A table of shape {np.shape(source)} could be counts or rows of data: "
            "pass joint=True or joint=False."
        )
    return False


def _has_row_labels(frame: Any, table: Crosstab) -> bool:
    """Whole numbers in an index with no name are only positions, perhaps of a subset."""
    named = getattr(getattr(frame, "index", None), "name", None) is not None
    return named or not all(isinstance(label, int) for label in table.row_labels)


def as_crosstab(table: Any) -> Crosstab:
    """Any table of counts, checked. A frame's labels are its index, or a first column of text."""
    rows: Sequence[Label] | None = None
    columns: Sequence[Label] | None = None
    if isinstance(table, Crosstab):
        table, rows, columns = table.counts, table.row_labels, table.column_labels
    elif hasattr(table, "columns"):
        frame = as_table(table)
        names = list(frame.names)
        rows = table.index.tolist() if hasattr(table, "index") else None
        if names and isinstance(first := frame.column(names[0]), Labels):
            rows = [first.names[i] if i >= 0 else "" for i in first.index]
            names.pop(0)
        table, columns = np.array([_numbers(frame.column(n), n) for n in names]).T, names
        if names and is_margin(names[-1], table.T):  # as from pandas' `margins=True`
            table, columns = table[:, :-1], names[:-1]
        if rows and is_margin(rows[-1], table):
            table, rows = table[:-1], rows[:-1]
    counts = _checked(table)
    rows, columns = rows or range(counts.shape[0]), columns or range(counts.shape[1])
    return Crosstab(counts, tuple(rows), tuple(columns))


def dense(counts: Any) -> Array:
    """Counts as an array, unless that would be too large."""
    if isinstance(counts, np.ndarray):
        return counts
    check_dense(counts.shape)
    array: Array = counts.toarray()
    return array


def check_dense(shape: tuple[int, ...]) -> None:
    """Refuse to spell out a sparse table past the limit."""
    if shape[0] * shape[1] > MAX_DENSE_CELLS:
        raise InputError(
            f"A sparse table is made dense only up to {MAX_DENSE_CELLS:,} cells, "
            f"and this one is {shape[0]:,} x {shape[1]:,}."
        )


def _checked(table: Any) -> Any:
    if hasattr(table, "tocsr"):
        from scipy.sparse import csr_array

        counts = csr_array(table, dtype=np.float64)
        if not (counts.has_canonical_format and counts.data.all()):
            counts = counts.copy()
            counts.sum_duplicates()
            counts.eliminate_zeros()
        cells = counts.data
    else:
        try:
            counts = cells = np.asarray(table, dtype=np.float64)
        except (TypeError, ValueError):
            raise InputError("A table of counts must be numbers in rows of one length.") from None
    if counts.ndim != 2:
        raise InputError(f"A table of counts has two dimensions, not {counts.ndim}.")
    if not np.isfinite(cells).all():
        raise InputError("The table has missing or infinite counts.")
    if (cells < 0).any():
        raise InputError(f"Counts cannot be negative, but one is {cells.min():g}.")
    if not cells.any():
        raise InputError("The table has no counts above zero.")
    return counts


def _numbers(values: Numbers | Labels, name: str) -> Array:
    if isinstance(values, Labels):
        raise InputError(f"Column {name!r} holds labels, not counts; `crosstab` counts rows.")
    return values.values


def _places(side: Labels, ordered: tuple[Label, ...]) -> Array:
    place = {label: i for i, label in enumerate(ordered)}
    return np.array([len(ordered), *(place[name] for name in side.names)])


def _frame(counts: Array, rows: Sequence[Label], columns: Sequence[Label]) -> pl.DataFrame:
    names = [str(label) for label in columns]
    corner = " " * (1 + max((len(name) for name in names if name.isspace()), default=0))
    return pl.DataFrame(
        {corner: [str(label) for label in rows], **dict(zip(names, counts.T, strict=True))}
    )
