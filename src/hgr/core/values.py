"""pandas, polars, Arrow and NumPy columns, each read as plain numbers or plain labels."""

import datetime
import decimal
import math
import numbers
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
import polars as pl

from hgr.base.arrays import Array, Bools, Codes, Floats, Ints
from hgr.base.jit import kernel
from hgr.errors import InputError

Label = str | bool | int | float
Unit = Literal["number", "date", "duration"]


class SupportsArray(Protocol):
    """The frames, series and arrays of NumPy, pandas, polars and Arrow."""

    def __array__(self) -> Array: ...


_FEW_ROWS = 200  # under which polars' fixed costs exceed a Python loop's
_FEW_LABELS = 4096  # up to here a hash table stays in cache
_ISO_MOMENT = re.compile(r"[12]\d{3}-\d\d-\d\d([ T]\d\d:\d\d[\d:.]*(Z|[+-]\d\d:?\d\d)?)?")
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


def read_column(vector: Vector, name: str = "values") -> Values:
    """One vector of any kind as numbers or labels."""
    values: Any = vector
    if isinstance(values, Numbers | Labels):
        return values
    library = library_of(values)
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


def with_dates(values: Values) -> Values:
    """Text that is all ISO dates, as `pandas.read_csv` leaves them, as those dates."""
    if isinstance(values, Numbers) or not values.names:
        return values
    if not all(type(name) is str and _ISO_MOMENT.fullmatch(name) for name in values.names):
        return values
    try:
        moments = [_in_utc(datetime.datetime.fromisoformat(str(name))) for name in values.names]
    except ValueError:  # such as 2024-13-45, which is some code
        return values
    seconds = [(moment - datetime.datetime(1970, 1, 1)).total_seconds() for moment in moments]
    return Numbers(np.array([*seconds, np.nan])[values.index], "date")


def label_of(value: float, unit: Unit) -> Label:
    """A number as people write it: whole numbers without a point, dates and durations as text."""
    if unit == "date":
        return str(np.datetime64(round(value * 1e6), "us").item()).removesuffix(" 00:00:00")
    if unit == "duration":
        return str(datetime.timedelta(seconds=value))
    return int(value) if float(value).is_integer() else float(value)


def library_of(value: object) -> str:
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
