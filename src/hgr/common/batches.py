"""Pairwise counts that grow a batch of rows at a time."""

from dataclasses import replace
from typing import Any

import numpy as np

from hgr.core.encoding import Types, encode
from hgr.core.frames import Table, as_labels, as_numbers
from hgr.core.marginals import Marginals, check_total_levels
from hgr.core.schema import MAX_LEVELS, Column, Schema, label_order, spelling, tally
from hgr.errors import InputError


def first_batch(
    table: Table, names: list[str], schema: Schema | None, weights: Any, types: Types | None
) -> Marginals:
    """The counts of the named columns, under `schema` or else under one fitted to this batch."""
    if schema is not None:
        return Marginals.of(encode(table, schema.select(map(schema.index, names)), weights))
    ignored = dict.fromkeys(set(table.names) - set(names), "ignore")
    return Marginals.of(encode(table, None, weights, {**(types or {}), **ignored}))


def add_batch(counts: Marginals, table: Table, weights: Any, *, grow: bool) -> Marginals:
    """`counts` plus a batch. With `grow`, new labels become levels, and bins must still suit."""
    if grow:
        counts = _with_new_labels(counts, table)
        for column in counts.schema:
            _check_bins(column, table)
    return counts + Marginals.of(encode(table, counts.schema, weights))


def _with_new_labels(counts: Marginals, table: Table) -> Marginals:
    columns, moved = [], []
    for column, end in zip(counts.schema, counts.offsets[1:], strict=True):
        grown = column
        # A label met after some were pooled may be one of those, so it cannot be told apart.
        if column.kind == "categorical" and not counts.level_counts[end - 2]:
            seen = tally(as_labels(table.column(column.name))).values
            known = column.code_by_label
            new = [label for label in seen if label not in known and spelling(label) not in known]
            if new and len(column.levels) + len(new) <= MAX_LEVELS:
                levels = tuple(sorted([*column.levels, *new], key=label_order))
                grown = replace(column, levels=levels)
        columns.append(grown)
        places = [grown.code_by_label[level] for level in column.levels]
        moved.append(np.append(places, np.arange(len(grown.levels), grown.width)).astype(np.int64))
    schema = Schema(tuple(columns))
    if schema == counts.schema:
        return counts
    check_total_levels(schema)
    index = np.concatenate([own + start for own, start in zip(moved, schema.offsets, strict=False)])
    matrix = np.zeros((schema.offsets[-1],) * 2)
    matrix[np.ix_(index, index)] = counts.matrix
    return Marginals(schema, matrix)


def _check_bins(column: Column, table: Table) -> None:
    if column.kind != "numeric" or table.n_rows < 20:
        return
    values = as_numbers(table.column(column.name), column.name).values
    if np.mean((values < column.centres[0]) | (values > column.centres[-1])) > 0.5:
        raise InputError(
            f"Most values of {column.name!r} lie outside the bins that the first batch set, as in "
            "a sorted file: shuffle the rows, or pass a `schema` of all the data with every batch."
        )
