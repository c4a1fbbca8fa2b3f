"""Pairwise counts that grow a batch of rows at a time."""

from dataclasses import replace
from typing import Any

import numpy as np

from hgr.core.encoding import Types, encode
from hgr.core.frames import Table, Values, as_labels
from hgr.core.marginals import Marginals, check_total_levels
from hgr.core.schema import MAX_LEVELS, Column, Schema, label_order, spelling, tally
from hgr.errors import InputError
from hgr.renyi.labelled import encode_rows

_SMALL_BATCH = 100  # too few rows to show that a column is an identifier


def add_batch(
    seen: Marginals | None,
    table: Table,
    target: Values,
    weights: Any,
    types: Types | None,
    schema: Schema | None,
    classes: bool,
) -> Marginals:
    """`seen` and these rows together, with the target last.

    New labels join the levels. Bins come from `schema`, or else from the first batch.
    """
    if len(target) != table.n_rows:
        raise InputError(f"The target has {len(target)} values for {table.n_rows} rows.")
    if seen is None:
        first = encode_rows(table, target, weights, types, classes).schema
        agreed = {column.name: column for column in schema or ()}
        small = table.n_rows < _SMALL_BATCH
        start = Schema(
            tuple(agreed.get(c.name, replace(c, identifier=False) if small else c) for c in first)
        )
        check_total_levels(start)
        seen = Marginals(start, np.zeros((start.offsets[-1],) * 2))
    values = {name: table.column(name) for name in seen.names[:-1]} | {seen.names[-1]: target}
    grown = Schema(tuple(map(_with_new_labels, seen.schema, values.values())))
    batch = Marginals.of(encode(values, grown, weights))
    if len(batch.matrix) == len(seen.matrix):
        return Marginals(grown, np.add(batch.matrix, seen.matrix, out=batch.matrix))
    places = np.concatenate(
        [
            start + _new_codes(old, new)
            for old, new, start in zip(seen.schema, grown, grown.offsets, strict=False)
        ]
    )
    batch.matrix[np.ix_(places, places)] += seen.matrix
    return batch


def _with_new_labels(column: Column, values: Values) -> Column:
    if column.kind == "numeric" or column.identifier:
        return column
    known = column.code_by_label
    fresh = [
        x for x in tally(as_labels(values)).values if x not in known and spelling(x) not in known
    ]
    if not fresh or len(column.levels) + len(fresh) > MAX_LEVELS:
        return column
    return Column(
        column.name, "categorical", tuple(sorted([*column.levels, *fresh], key=label_order))
    )


def _new_codes(old: Column, new: Column) -> Any:
    if old is new:
        return np.arange(old.width)
    return np.array([*(new.code_by_label[level] for level in old.levels), new.size - 1, new.size])
