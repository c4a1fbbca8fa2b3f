"""pandas, polars, Arrow and NumPy columns, each read as plain numbers or plain labels."""

import datetime
import decimal
import difflib
import math
import numbers
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, Protocol

import numpy as np
import polars as pl

from hgr.base.arrays import Array, Bools, Codes, Floats, Ints
from hgr.base.fork import check_polars_threads
from hgr.base.jit import kernel
from hgr.base.text import listed
from hgr.errors import InputError

Label = str | bool | int | float
Unit = Literal["number", "date", "duration"]
Name = str | int  # pandas may number its columns


class SupportsArray(Protocol):
    """The frames, series and arrays of NumPy, pandas, polars and Arrow."""

    def __array__(self) -> Array: ...


class Sparse(Protocol):
    """SciPy's sparse arrays and matrices."""

    def tocsc(self) -> object: ...


_FEW_ROWS = 200  # under which polars' fixed costs exceed a Python loop's
_FEW_LABELS = 4096  # up to here a hash table stays in cache
_PER_SECOND = {"ms": 1e3, "us": 1e6, "ns": 1e9}


@dataclass(frozen=True)
class Numbers:
    """Ordered values. NaN is missing; dates are seconds since 1970 and durations are seconds."""

    values: Floats
    unit: Unit = "number"
    # Integers as labels, for those too large for floats to tell apart.
    exact: "Callable[[], Labels] | None" = None

    def __len__(self) -> int:
        return len(self.values)

    @property
    def present(self) -> Bools:
        return ~np.isnan(self.values)

    @property
    def is_rounded(self) -> bool:
        """Whether these were integers past 2^53."""
        if self.exact is None or not len(self):
            return False
        return bool(max(np.fmax.reduce(self.values), -np.fmin.reduce(self.values)) >= 2.0**53)

    def take(self, rows: Ints) -> "Numbers":
        exact = self.exact
        return Numbers(self.values[rows], self.unit, exact and (lambda: exact().take(rows)))


@dataclass(frozen=True)
class Labels:
    """Row i holds `names[index[i]]`, and -1 is missing. Some names may go unused."""

    index: Array
    names: list[Label]

    def __len__(self) -> int:
        return len(self.index)

    @property
    def present(self) -> Bools:
        return self.index >= 0

    def take(self, rows: Ints) -> "Labels":
        return Labels(self.index[rows], self.names)


Values = Numbers | Labels
Vector = SupportsArray | Sequence[object] | Values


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
    library = _library(data)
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


def read_column(vector: Vector, name: str = "values") -> Values:
    """One vector of any kind as numbers or labels."""
    values: Any = vector
    if isinstance(values, Numbers | Labels):
        return values
    library = _library(values)
    if library == "pyarrow":
        values = pl.Series(values)
    if isinstance(values, pl.Series):
        return _read_polars(values, name)
    if library == "pandas" and getattr(values, "ndim", 0) == 1:
        bare = not hasattr(values, "array")  # such as a Categorical
        return _read_pandas(sys.modules["pandas"].Series(values) if bare else values, name)
    # Through `object`, so that NumPy does not turn a NaN among labels into the text "nan".
    array = np.asarray(values, dtype=None if hasattr(values, "__array__") else object)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(
            f"{name!r} must hold one value a row, not an array of shape {array.shape}."
        )
    if isinstance(values, np.ma.MaskedArray):
        return _read_objects(values.ravel().tolist(), name)
    return _read_numpy(array, name)


def read_target(table: Table, target: Name | Vector, rows: str = "rows") -> tuple[str, Values]:
    """The name and values of one of the table's columns, or of a vector with a value a row."""
    if isinstance(target, Name):
        return table.find(target), table.column(target)
    name = getattr(target, "name", None)
    return name if isinstance(name, str) and name else "target", table.aligned(
        target, "the target", rows
    )


def as_labels(values: Values) -> Labels:
    """Each distinct number as a label of its own."""
    if isinstance(values, Labels):
        return values
    if values.exact and values.is_rounded:
        return values.exact()
    index = np.empty(len(values), dtype=np.uint16)
    if len(values) < _FEW_ROWS:
        labels = _index_labels(None if x != x else x for x in values.values.tolist())
        return Labels(labels.index, [label_of(float(x), values.unit) for x in labels.names])
    if (few := factorize(pl.Series(values.values), min(len(values), _FEW_LABELS), index)) is None:
        distinct, positions = np.unique(values.values, return_inverse=True)
        labels = Labels(positions, distinct.tolist())
    else:
        labels = Labels(index, few.to_list())
    names = [None if math.isnan(x) else label_of(x, values.unit) for x in map(float, labels.names)]
    return _renamed(labels.index, names)


def as_numbers(values: Values, name: str) -> Numbers:
    """Labels that spell numbers, as those numbers."""
    if isinstance(values, Numbers):
        return values
    parsed = np.full(len(values.names) + 1, np.nan)
    for position in np.flatnonzero(np.bincount(values.index + 1)[1:]):
        try:
            parsed[position] = float(values.names[position])
        except ValueError:
            label = values.names[position]
            raise InputError(f"Column {name!r} should hold numbers but has {label!r}.") from None
    return Numbers(parsed[values.index])


def take_rows(frame: pl.DataFrame, rows: Array) -> pl.DataFrame:
    """The rows at these positions, a column at a time so that it works after a fork."""
    return pl.DataFrame([column.gather(rows) for column in frame])


def label_of(value: float, unit: Unit) -> Label:
    """A number as people write it: whole numbers without a point, dates and durations as text."""
    if unit == "date":
        return str(np.datetime64(round(value * 1e6), "us").item()).removesuffix(" 00:00:00")
    if unit == "duration":
        return str(datetime.timedelta(seconds=value))
    return int(value) if float(value).is_integer() else float(value)


def _library(value: object) -> str:
    # By name, so that hgr never imports a frame library that the user did not.
    for kind in type(value).__mro__:
        if kind.__module__.startswith(("pandas", "pyarrow")):
            return kind.__module__.partition(".")[0]
    return ""


def _read_polars(series: pl.Series, name: str) -> Values:
    dtype, series = series.dtype, series.alias("")  # polars reads a name like ^a$ as a pattern
    if dtype.is_numeric() or dtype == pl.Null:
        wide = dtype.is_decimal() or dtype in (pl.Int64, pl.UInt64, pl.Int128)
        exact = (lambda: _integers(series.to_list())) if wide else None
        return Numbers(series.cast(pl.Float64).to_numpy(), exact=exact)
    if dtype.is_temporal():
        ticks = series.to_physical().cast(pl.Float64).to_numpy()
        if isinstance(dtype, pl.Datetime | pl.Duration):
            unit: Unit = "date" if isinstance(dtype, pl.Datetime) else "duration"
            return Numbers(ticks / _PER_SECOND[dtype.time_unit], unit)
        return (
            Numbers(ticks * 86400, "date") if dtype == pl.Date else Numbers(ticks / 1e9, "duration")
        )
    if dtype == pl.Boolean:
        return Labels(
            np.nan_to_num(series.cast(pl.Int8).to_numpy(), nan=-1).astype(np.int8), [False, True]
        )
    if dtype == pl.Object or dtype == pl.Binary or dtype.is_nested():
        return _read_objects(series.to_list(), name)
    if len(series) < _FEW_ROWS:
        return _index_labels(series.to_list())
    return _factorize(series, dtype)


def _factorize(series: pl.Series, dtype: pl.DataType) -> Labels:
    if isinstance(dtype, pl.Enum) and not series.has_nulls():
        return Labels(series.to_physical().to_numpy().astype(np.int32), dtype.categories.to_list())
    index = np.empty(len(series), dtype=np.uint16)
    if (distinct := factorize(series, min(len(series), _FEW_LABELS), index)) is None:
        distinct = series.drop_nulls().unique().cast(pl.String)
        positions = series.cast(pl.Enum(distinct)).to_physical().to_numpy()
        return Labels(np.nan_to_num(positions, nan=-1).astype(np.int32), distinct.to_list())
    return _renamed(index, distinct.to_list())


def _renamed(index: Array, names: Sequence[Label | None]) -> Labels:
    """Labels from positions among `names`, in which None is missing."""
    labels = _index_labels(names)
    same = len(labels.names) == len(names)
    return Labels(index.astype(np.int32) if same else labels.index.take(index), labels.names)


def _read_pandas(series: Any, name: str) -> Values:
    kind = series.dtype.kind
    if hasattr(series.dtype, "pyarrow_dtype") or getattr(series.dtype, "storage", "") == "pyarrow":
        return read_column(series.array.__arrow_array__(), name)
    if series.dtype.name == "category":
        categories = series.array.categories
        return Labels(series.array.codes.astype(np.int32), [_label(c, name) for c in categories])
    if series.dtype.name.startswith("period"):
        return _read_pandas(series.array.to_timestamp(), name)
    if kind in "fiu":
        exact = None if kind == "f" else lambda: _integers(series.tolist())
        return Numbers(series.to_numpy(dtype=np.float64, na_value=np.nan), exact=exact)
    if kind in "Mm":
        dtype = "datetime64[us]" if kind == "M" else "timedelta64[us]"
        return _read_numpy(series.to_numpy(dtype=dtype), name)
    try:
        index, distinct = series.factorize()
    except TypeError:
        return _read_objects(series, name)
    return _type_objects(index, list(distinct.tolist()), name)


def _read_numpy(array: Array, name: str) -> Values:
    kind = array.dtype.kind
    if kind in "fiu":
        exact = None if kind == "f" else lambda: _integers(array.tolist())
        return Numbers(np.ascontiguousarray(array, dtype=np.float64), exact=exact)
    if kind == "M":
        return Numbers((array - np.datetime64(0, "s")) / np.timedelta64(1, "s"), "date")
    if kind == "m":
        return Numbers(array / np.timedelta64(1, "s"), "duration")
    if kind == "b":
        return Labels(array.astype(np.int8), [False, True])
    if kind == "U":
        return _read_polars(pl.Series(array), name)
    return _read_objects(array.tolist(), name)


def _index_labels(items: Iterable[Any]) -> Labels:
    positions: dict[Any, int] = {None: -1}
    index = [positions.setdefault(item, len(positions) - 1) for item in items]
    return Labels(np.array(index, dtype=np.int32), list(positions)[1:])


def _integers(items: list[Any]) -> Labels:
    labels = _index_labels(items)
    names = [None if _is_missing(x) else float(x) if x % 1 else int(x) for x in labels.names]
    return _index_labels([*names, None]).take(labels.index)


def _read_objects(items: Iterable[Any], name: str) -> Values:
    try:
        labels = _index_labels(items)
    except TypeError as error:
        raise InputError(
            f"Column {name!r} holds lists or records; each cell must be one number or label."
        ) from error
    return _type_objects(labels.index, labels.names, name)


def _type_objects(index: Array, distinct: list[Any], name: str) -> Values:
    """Python objects are numbers, dates or durations when all of them are, and else labels."""
    if all(type(item) is str for item in distinct):
        return Labels(index, distinct)
    present = np.array([not _is_missing(item) for item in distinct] + [False])
    index = np.where(present, np.cumsum(present) - 1, -1)[index]
    kept = [item for item, is_present in zip(distinct, present, strict=False) if is_present]
    if all(type(x) is not bool and isinstance(x, numbers.Real | decimal.Decimal) for x in kept):
        floats = np.array([*kept, np.nan], dtype=np.float64)[index]
        return Numbers(floats, exact=lambda: _integers([*kept, None]).take(index))
    if all(isinstance(item, datetime.date | np.datetime64) for item in kept):
        moments = [_in_utc(item) for item in kept]
        return _read_numpy(np.array([*moments, "NaT"], dtype="datetime64[us]")[index], name)
    if all(isinstance(item, datetime.timedelta) for item in kept):
        return _read_numpy(np.array([*kept, "NaT"], dtype="timedelta64[us]")[index], name)
    return Labels(index, [_label(item, name) for item in kept])


def _in_utc(moment: Any) -> Any:
    aware = getattr(moment, "tzinfo", None) is not None
    return moment.astimezone(datetime.UTC).replace(tzinfo=None) if aware else moment


def _is_missing(item: Any) -> bool:
    return type(item).__name__ == "NAType" or bool(item != item)


def _label(item: Any, name: str) -> Label:
    if isinstance(item, np.generic):
        item = item.item()
    if isinstance(item, complex):
        raise InputError(f"Complex data not supported: column {name!r} holds complex numbers.")
    if isinstance(item, bytes):
        return item.decode(errors="backslashreplace")
    return item if isinstance(item, Label) else str(item)


def factorize(series: pl.Series, limit: int, out: Codes) -> pl.Series | None:
    """Write the rows' codes and give the values that they stand for, or None past `limit`.

    Values are told apart by a 64-bit hash, which polars computes several times faster than it
    compares text. Two of a thousand values collide with a probability under 1e-13.
    """
    first_rows = np.empty(limit, dtype=np.int64)
    # Whole numbers are their own keys.
    keys = (
        series if series.dtype == pl.Int64 and not series.has_nulls() else series.alias("").hash()
    )
    frozen = keys.to_numpy().view(np.uint64)
    frozen.flags.writeable = False  # as polars' own memory is, so one signature is compiled
    found = _number_hashes(frozen, first_rows, out)
    return series[first_rows[:found]] if found <= limit else None


@kernel
def _number_hashes(hashes: Array, first_rows: Ints, out: Codes) -> int:
    # The table is kept nearly empty, so that a row rarely needs a second probe.
    bits = 8
    while 1 << bits < 32 * len(first_rows):
        bits += 1
    shift, mask = np.uint64(64 - bits), np.uint64((1 << bits) - 1)
    keys = np.zeros(1 << bits, dtype=np.uint64)
    codes = np.zeros(1 << bits, dtype=np.uint16)
    found = 0
    for row in range(len(hashes)):
        key = hashes[row] ^ np.uint64(0xD6E8FEB86659FD93)  # never 0, the mark of an empty slot
        slot = (key * np.uint64(0x9E3779B97F4A7C15)) >> shift
        while keys[slot] != key:
            if keys[slot]:
                slot = (slot + np.uint64(1)) & mask
            elif found == len(first_rows):
                return found + 1
            else:
                keys[slot], codes[slot], first_rows[found] = key, found, row
                found += 1
        out[row] = codes[slot]
    return found
