"""Frames, mappings and arrays as a table whose columns are read one at a time."""

import difflib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
import polars as pl

from hgr.base.arrays import Array, Ints
from hgr.base.fork import check_polars_threads
from hgr.base.text import listed
from hgr.core.values import SupportsArray, Values, Vector, library_of, read_column, with_dates
from hgr.errors import InputError

Name = str | int  # pandas may number its columns

_MOST_SPARSE_CELLS = 4_000_000_000  # 8 GB of codes


class Sparse(Protocol):
    """SciPy's sparse arrays and matrices."""

    def tocsc(self) -> object: ...


@dataclass(frozen=True)
class Notation:
    """How a file wrote a column, so that a later file is read alike."""

    units: tuple[str, ...] | None = None  # as in `12 kg`; None if the cells were not text
    decimal: str | None = None
    dates: str | None = None
    missing: tuple[str, ...] = ()
    lenient: bool = False  # cells that were no numbers became missing
    ignore_case: bool = False
    exact_labels: bool = False


@dataclass(frozen=True)
class Table:
    """Named columns that are read one at a time, so a frame is never copied whole."""

    names: tuple[str, ...]
    n_rows: int
    fetch: Callable[[int], Vector]
    numbered: frozenset[str] = frozenset()  # the names that were integers
    notations: Mapping[str, Notation] = field(default_factory=dict)
    index: object = None  # pandas' labels of the rows
    # Gives a function's results for these positions, from workers that read the columns themselves.
    remote: Callable[[Callable[[int], Any], range], Iterable[Any]] | None = None

    def __post_init__(self) -> None:
        if len(self._positions) < len(self.names):
            twice = Counter(self.names).most_common(1)[0][0]
            raise InputError(f"The column name {twice!r} is used more than once.")

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    def find(self, name: object) -> str:
        """The name that a user means; see `find_name`."""
        return str(name) if str(name) in self._positions else find_name(name, self.names)

    def column(self, name: Name) -> Values:
        found = self.find(name)
        return read_column(self.fetch(self._positions[found]), found)

    def pick(self, names: Sequence[str]) -> "Table":
        """These columns."""
        fetch, places = self.fetch, [self._positions[name] for name in names]
        return replace(self, names=tuple(names), fetch=lambda j: fetch(places[j]))

    def take(self, rows: Ints) -> "Table":
        """These rows."""
        fetch, names = self.fetch, self.names

        def taken(j: int) -> Values:
            return read_column(fetch(j), names[j]).take(rows)

        return replace(self, n_rows=len(rows), fetch=taken, index=None)

    def dated(self, names: Collection[str]) -> "Table":
        """With those of these columns that are ISO dates in text read as dates."""
        fetch, own = self.fetch, self.names

        def read(j: int) -> Vector:
            return with_dates(read_column(fetch(j), own[j])) if own[j] in names else fetch(j)

        return replace(self, fetch=read)

    def beside(self, columns: Mapping[str, Vector]) -> "Table":
        """With more columns after its own."""
        fetch, own, more = self.fetch, len(self.names), list(columns.values())
        names = (*self.names, *columns)
        return replace(self, names=names, fetch=lambda j: fetch(j) if j < own else more[j - own])

    def aligned(self, vector: Vector, role: str, rows: str = "rows") -> Values:
        """One value for each of the rows, which `role` names in an error."""
        values = read_column(vector, role)
        if len(values) != self.n_rows:
            raise InputError(
                f"{role.capitalize()} has {len(values):,} values and the data has "
                f"{self.n_rows:,} {rows}."
            )
        check_same_order(self.index, _index_of(vector), role)
        return values


TableLike = (
    SupportsArray
    | Sparse
    | pl.LazyFrame
    | Mapping[Any, Vector]
    | Sequence[Sequence[object]]
    | Table
)


def check_same_order(index: Any, other: Any, role: str) -> None:
    """pandas pairs rows by their index and scikit-learn by position, so the two must agree."""
    if index is None or other is None or len(index) != len(other) or index.equals(other):
        return
    if index.isin(other).all() and other.isin(index).all():
        raise InputError(
            f"The index of {role} has the same labels as the rest in another order: align it with "
            "`.loc[data.index]`, or pass `.to_numpy()` to go by position."
        )


def _index_of(values: object) -> object:
    return getattr(values, "index", None) if hasattr(values, "iloc") else None


def find_name(name: object, names: Sequence[str]) -> str:
    """`name` among `names` whatever its letter case, or an error that suggests the nearest."""
    wanted = str(name)
    if wanted in names:
        return wanted
    matches = [other for other in names if other.strip().casefold() == wanted.strip().casefold()]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(
            f"{wanted!r} could mean {matches[0]!r} or {matches[1]!r}: type it exactly."
        )
    raise InputError(_no_such_column(wanted, names))


def _no_such_column(name: str, names: Sequence[str]) -> str:
    folded = {other.casefold(): other for other in names}
    if near := difflib.get_close_matches(name.casefold(), folded, n=1):
        return f"There is no column {name!r}; did you mean {folded[near[0]]!r}?"
    return f"There is no column {name!r}; the columns are {listed(names)}."


def as_table(source: TableLike) -> Table:
    """Wrap a frame, a mapping of columns or a 2-D array (whose columns are named x0, x1, ...)."""
    data: Any = source  # the libraries are told apart by name
    if isinstance(data, Table):
        return data
    if hasattr(data, "__hgr_table__"):  # genotypes
        return as_table(data.__hgr_table__())
    if isinstance(data, pl.LazyFrame):
        check_polars_threads()
        data = data.collect()
    if isinstance(data, pl.DataFrame):
        return Table(tuple(data.columns), data.height, data.to_series)
    library = library_of(data)
    if library == "pandas" and data.ndim == 2:
        keys = data.columns.tolist()
        return _keyed(keys, len(data), lambda j: data[keys[j]], data.index)
    if library == "pyarrow" and hasattr(data, "column_names"):
        return Table(tuple(data.column_names), data.num_rows, data.column)
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if isinstance(data, Mapping) and not hasattr(data, "tocsc"):
        return _of_columns(list(data), list(data.values()))
    fetch: Callable[[int], Vector]
    if hasattr(data, "tocsc") and data.ndim == 2:
        if data.shape[0] * data.shape[1] > _MOST_SPARSE_CELLS:
            raise InputError(
                f"A sparse table's zeros are read like any other value, so it can have "
                f"{_MOST_SPARSE_CELLS:,} cells at most, not {data.shape[0]:,} x {data.shape[1]:,}: "
                "leave out its rarest columns."
            )
        array = data.tocsc()
        fetch = partial(_sparse_column, array)
    else:
        array = np.asarray(data, dtype=None if isinstance(data, np.ndarray) else object)
        fetch = array.T.__getitem__
    if array.ndim != 2:
        raise InputError(
            f"Expected a frame or a 2-D array of rows, not a {array.ndim}-D {type(data).__name__}."
        )
    return Table(tuple(f"x{j}" for j in range(array.shape[1])), array.shape[0], fetch)


def _keyed(keys: list[object], n_rows: int, fetch: Callable[[int], Vector], index: object) -> Table:
    numbered = frozenset(str(key) for key in keys if type(key) is int)
    return Table(tuple(map(str, keys)), n_rows, fetch, numbered, index=index)


def _of_columns(keys: list[object], columns: list[Any]) -> Table:
    lengths = sorted({len(column) for column in columns}) or [0]
    if len(lengths) > 1:
        raise InputError(f"The columns differ in length: {lengths[0]} and {lengths[-1]} rows.")
    index = None
    for key, own in zip(keys, map(_index_of, columns), strict=True):
        check_same_order(index, own, repr(key))
        index = own if index is None else index
    return _keyed(keys, lengths[0], columns.__getitem__, index)


def _sparse_column(matrix: Any, j: int) -> Array:
    cells = slice(matrix.indptr[j], matrix.indptr[j + 1])
    return np.bincount(matrix.indices[cells], matrix.data[cells], matrix.shape[0])


def read_target(table: Table, target: Name | Vector, rows: str = "rows") -> tuple[str, Values]:
    """The name and values of one of the table's columns, or of a vector with a value a row."""
    if isinstance(target, Name):
        return table.find(target), table.column(target)
    name = getattr(target, "name", None)
    return name if isinstance(name, str) and name else "target", table.aligned(
        target, "the target", rows
    )


def take_rows(frame: pl.DataFrame, rows: Array) -> pl.DataFrame:
    """The rows at these positions, a column at a time so that it works after a fork."""
    return pl.DataFrame([column.gather(rows) for column in frame])
