"""From a frame to level codes."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, get_args

import numpy as np

from hgr.base.arrays import Codes, Floats, frozen
from hgr.base.threads import thread_map
from hgr.core.design import TableDesign
from hgr.core.frames import Table, Values, as_labels, as_numbers, as_table, read_column
from hgr.core.levels import bin_values, recode
from hgr.core.schema import Column, Kind, Schema, fit_column, spelling, tally
from hgr.errors import InputError, UnseenLevelWarning

# How to read the named columns: "numeric", "categorical" or "ignore".
Types = Mapping[Any, str]


def _fit_values(name: str, values: Values, weights: Floats | None) -> Column:
    return fit_column(name, tally(values, weights))


def encode(
    data: Any,
    schema: Schema | None = None,
    weights: Any = None,
    types: Types | None = None,
    fit: Callable[[str, Values, Floats | None], Column] = _fit_values,
) -> TableDesign:
    """Encode a table under `schema`, or under the columns that `fit` makes of it.

    `weights` is a column's name or one number a row; a weight of 2 is the row written twice.
    With a schema, its columns are taken by name and any others are passed over.
    """
    if isinstance(data, TableDesign):
        return data
    table = as_table(data)
    row_weights = read_weights(table, weights)
    kinds = read_types(table, types)
    if isinstance(weights, str):
        kinds[table.find(weights)] = "ignore"
    if schema is None:
        names = tuple(name for name in table.names if kinds.get(name) != "ignore")
        if not names or not table.n_rows:
            raise InputError(f"The table has no {'rows' if names else 'columns'}.")
    else:
        names = schema.names
    codes = np.empty((len(names), table.n_rows), dtype=np.uint16)

    def encode_column(j: int) -> Column:
        values = table.column(names[j])
        if schema is None:
            values = as_kind(values, kinds.get(names[j]), names[j])
        column = fit(names[j], values, row_weights) if schema is None else schema[j]
        write_codes(column, values, codes[j])
        return column

    columns = thread_map(
        encode_column, range(len(names)), parallel=table.n_rows > 20_000, progress="Encoding"
    )
    return TableDesign(Schema(tuple(columns)) if schema is None else schema, codes, row_weights)


def read_types(table: Table, types: Types | None) -> dict[str, str]:
    """Check a user's overrides, and key them by the exact column names."""
    allowed = (*get_args(Kind), "ignore")
    for name, kind in (types or {}).items():
        if kind not in allowed:
            raise InputError(f"The type of {name!r} must be one of {allowed}, not {kind!r}.")
    return {table.find(name): kind for name, kind in (types or {}).items()}


def as_kind(values: Values, kind: str | None, name: str) -> Values:
    """The values as the user asks to have them read."""
    if kind is None:
        return values
    return as_numbers(values, name) if kind == "numeric" else as_labels(values)


def read_weights(table: Table, weights: Any) -> Floats | None:
    """Checked row weights, from a column's name or a vector."""
    if weights is None:
        return None
    given = table.column(table.find(weights)) if isinstance(weights, str) else weights
    values = as_numbers(read_column(given, "weights"), "weights").values
    if len(values) != table.n_rows:
        raise InputError(f"There are {len(values)} weights for {table.n_rows} rows.")
    if not np.isfinite(values).all():
        raise InputError("Some weights are missing or infinite.")
    if (values < 0).any():
        raise InputError(f"Weights cannot be negative, but one is {values.min():g}.")
    if len(values) and not values.any():
        raise InputError("All weights are zero.")
    return np.require(values, np.float64, ["C", "W"])


def write_codes(column: Column, values: Values, out: Codes) -> None:
    """Write one column's codes."""
    if column.kind == "categorical":
        labels = as_labels(values)
        known, other = column.code_by_label, len(column.levels)
        recoded = [
            known[name] if name in known else known.get(spelling(name), other)
            for name in labels.names
        ]
        recode(frozen(labels.index, np.int32), np.array([column.size, *recoded], np.uint16), out)
        return
    numbers = as_numbers(values, column.name)
    if numbers.unit != column.unit and not np.isnan(numbers.values).all():
        raise InputError(f"Column {column.name!r} should hold {column.unit}s, not {numbers.unit}s.")
    bin_values(frozen(numbers.values, np.float64), frozen(column.edges, np.float64), out)


def warn_unseen(design: TableDesign, fitted_counts: Floats) -> None:
    """Report labels that a fit never saw. `fitted_counts` is its weight at each stacked level."""
    found = []
    for j, column in enumerate(design.schema):
        other = len(column.levels)
        if (
            column.kind == "numeric"
            or column.identifier
            or fitted_counts[design.offsets[j] + other]
        ):
            continue
        if rows := np.count_nonzero(design.codes[j] == other):
            found.append(f"{column.name!r} ({rows} of {design.n_rows} rows)")
    if found:
        message = f"Labels not seen in the fit count as average in {', '.join(found)}."
        warnings.warn(message, UnseenLevelWarning, stacklevel=3)
