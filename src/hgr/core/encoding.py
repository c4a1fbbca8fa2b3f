"""From a table to level codes: under a schema that is fitted to it, or under a model's."""

import math
import tempfile
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, get_args

import numpy as np
import polars as pl

from hgr.base.arrays import Codes, Floats, frozen
from hgr.base.threads import thread_map
from hgr.core.design import TableDesign
from hgr.core.frames import Name, Table, TableLike, as_table
from hgr.core.levels import bin_values, count_unusual, recode
from hgr.core.schema import (
    BINS,
    BLANK,
    MAX_LEVELS,
    Column,
    Kind,
    Schema,
    fit_column,
    spelling,
    tally,
)
from hgr.core.values import Numbers, Values, Vector, as_labels, as_numbers, with_dates
from hgr.errors import InputError, UnseenLevelWarning

# How to read the named columns: "numeric", "categorical" or "ignore".
Types = Mapping[Any, str]
Weights = Name | Vector | None  # a column's name, or one number a row
Fit = Callable[[str, Values, Floats | None], Column]

_THREADED_ROWS = 20_000
_MOST_IN_MEMORY = 1 << 29  # cells; the system may keep more in a temporary file


def _fit_values(name: str, values: Values, weights: Floats | None) -> Column:
    return fit_column(name, tally(values, weights))


def encode(
    data: TableLike,
    schema: Schema | None = None,
    weights: Weights = None,
    types: Types | None = None,
    fit: Fit = _fit_values,
) -> TableDesign:
    """Encode a table under `schema`, or under the columns that `fit` makes of it.

    With a schema, its columns are taken by name and any others are passed over.
    """
    table = as_table(data)
    row_weights, kinds = read_weights(table, weights), read_types(table, types)
    if isinstance(weights, Name):
        kinds[table.find(weights)] = "ignore"
    names = (
        schema.names if schema is not None else [n for n in table.names if kinds.get(n) != "ignore"]
    )
    if schema is None and not (names and table.n_rows):
        raise InputError(f"The table has no {'rows' if names else 'columns'}.")
    remote, table = table.remote, replace(table, remote=None) if table.remote else table

    def encode_column(codes: Codes | None, j: int) -> tuple[Column, Codes]:
        name, values = names[j], table.column(names[j])
        if schema is None:
            values = as_kind(values, kinds.get(name), name)
            column = fit(name, values, row_weights)
            numbered, notation = name in table.numbered, table.notations.get(name)
            if numbered or notation:
                column = replace(column, numbered=numbered, notation=notation)
        else:
            column = schema[j]
        out = np.empty(table.n_rows, np.uint16) if codes is None else codes[j]
        write_codes(column, values, out)
        return column, out

    codes, places = _new_codes(len(names), table.n_rows), range(len(names))
    if remote is None:
        parallel, task = table.n_rows > _THREADED_ROWS, partial(encode_column, codes)
        columns = [c for c, _ in thread_map(task, places, parallel=parallel, progress="Encoding")]
    else:
        columns = []
        for j, (column, own) in enumerate(remote(partial(encode_column, None), places)):
            codes[j] = own
            columns.append(column)
    return TableDesign(Schema(tuple(columns)) if schema is None else schema, codes, row_weights)


def _new_codes(n_columns: int, n_rows: int) -> Codes:
    if n_columns * n_rows <= _MOST_IN_MEMORY:
        return np.empty((n_columns, n_rows), np.uint16)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, np.uint16, "w+", shape=(n_columns, n_rows)))


def encode_new(table: Table, schema: Schema, counts: Floats) -> TableDesign:
    """Encode rows for a model, and warn of each column that is unlike what it was fitted to.

    `counts` is the fit's weight at each stacked level.
    """
    codes, ends = _new_codes(len(schema), table.n_rows), schema.offsets[1:].tolist()
    n = float(counts[: ends[0]].sum()) if ends else 0.0

    def encode_column(j: int) -> tuple[str, str] | None:
        column, rows = schema.columns[j], table.n_rows
        values = table.column(column.name)
        if column.kind == "categorical":
            missing, unseen = _write_labels(column, values, codes[j])
            fault = "Labels not seen in the fit count as average"
            found = (
                unseen and not column.identifier and _excess(unseen, rows, counts[ends[j] - 2] / n)
            )
            missing *= BLANK not in column.code_by_label
        else:
            numbers = _write_numbers(column, values, codes[j])
            missing, outside, far = count_unusual(numbers, column.centres[0], column.centres[-1])
            fault = "Values lie outside the fitted range"
            # About half of each outer bin lies beyond its mean, and by Markov's inequality few far.
            beyond = max(1 / BINS, 2 / (n + 1))
            found = far and _excess(far, rows, beyond / 10)
            found = found or (2 * outside > rows and _excess(outside, rows, beyond))
        if not found and missing:
            fault, usual = "Far more values are missing than in the fit", counts[ends[j] - 1] / n
            found = 2 * missing > (1 + usual) * rows and _excess(missing, rows, usual)
        return (fault, f"{column.key!r} ({found:,} of {rows:,} rows)") if found else None

    faults: dict[str, list[str]] = {}
    checked = thread_map(encode_column, range(len(schema)), parallel=table.n_rows > _THREADED_ROWS)
    for fault, where in filter(None, checked):
        faults.setdefault(fault, []).append(where)
    for fault, places in faults.items():
        message = f"{fault} in {', '.join(places[:20])}{' and more' * (len(places) > 20)}."
        warnings.warn(message, UnseenLevelWarning, stacklevel=4)
    return TableDesign(schema, codes)


def _excess(count: int, rows: int, usual: float) -> int:
    """`count`, if it is far more than the `usual` share of the rows and no chance; or else 0."""
    share = count / rows
    if not usual or share < min(2 * usual, (1 + usual) / 2):
        return 0 if usual else count
    # Chernoff's bound on the binomial tail.
    divergence = share * math.log(share / usual)
    divergence += (1 - share) * math.log((1 - share) / (1 - usual)) if share < 1 else 0
    return count if rows * divergence > math.log(100) else 0


def read_types(table: Table, types: Types | None) -> dict[str, str]:
    """Check a user's overrides, and key them by the exact column names."""
    for name, kind in (types or {}).items():
        if kind not in (allowed := (*get_args(Kind), "ignore")):
            raise InputError(f"The type of {name!r} must be one of {allowed}, not {kind!r}.")
    return {table.find(name): kind for name, kind in (types or {}).items()}


def as_kind(values: Values, kind: str | None, name: str) -> Values:
    """The values as the user asks to have them read."""
    if kind in get_args(Kind):
        return as_numbers(values, name) if kind == "numeric" else as_labels(values)
    if isinstance(values, Numbers) and values.is_rounded:
        distinct = len(np.unique(values.values[values.present]))
        if (
            distinct <= MAX_LEVELS
            and distinct < len((labels := as_labels(values)).names) <= MAX_LEVELS
        ):
            return labels  # long codes, which floats would merge
    return values


def read_weights(table: Table, weights: Weights) -> Floats | None:
    """Checked row weights. A weight of 2 is the row written twice."""
    if weights is None:
        return None
    given = (
        table.column(weights)
        if isinstance(weights, Name)
        else table.aligned(weights, "the vector of weights")
    )
    values = as_numbers(given, "weights").values
    if not np.isfinite(values).all():
        raise InputError("Some weights are missing or infinite.")
    if (values < 0).any():
        raise InputError(f"Weights cannot be negative, but one is {values.min():g}.")
    if len(values) and not values.any():
        raise InputError("All weights are zero.")
    return np.array(values, np.float64)


def read_numbers(column: Column, values: Values) -> Floats:
    """New values of a numeric column, with the fit's own codes for a missing one as NaN."""
    numbers = as_numbers(with_dates(values) if column.unit == "date" else values, column.name)
    if numbers.unit != column.unit and numbers.present.any():
        raise InputError(f"Column {column.name!r} should hold {column.unit}s, not {numbers.unit}s.")
    if not (column.notation and column.notation.missing):
        return numbers.values
    gaps = pl.Series(column.notation.missing).cast(pl.Float64, strict=False).to_numpy()
    return np.where(np.isin(numbers.values, gaps), np.nan, numbers.values)


def write_codes(column: Column, values: Values, out: Codes) -> None:
    """Write one column's codes."""
    (_write_numbers if column.kind == "numeric" else _write_labels)(column, values, out)


def codes_of(column: Column, values: Values) -> Codes:
    """One column's codes."""
    write_codes(column, values, codes := np.empty(len(values), np.uint16))
    return codes


def _write_numbers(column: Column, values: Values, out: Codes) -> Floats:
    numbers = frozen(read_numbers(column, values), np.float64)
    bin_values(numbers, frozen(column.edges, np.float64), out)
    return numbers


def _write_labels(column: Column, values: Values, out: Codes) -> tuple[int, int]:
    """Gives the number of rows that are missing, and of those with another label."""
    labels, known, other = as_labels(values), column.code_by_label, len(column.levels)
    missing = known.get(BLANK, column.size)
    if column.notation and column.notation.missing:
        known = dict.fromkeys(column.notation.missing, missing) | known
    codes = [known[x] if x in known else known.get(spelling(x), other) for x in labels.names]
    return recode(
        frozen(labels.index, np.int32), np.array([missing, *codes, other], np.uint16), out
    )
