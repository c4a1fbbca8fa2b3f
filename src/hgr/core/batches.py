"""Pairwise counts that grow a batch of rows at a time."""

from dataclasses import replace

import numpy as np

from hgr.core.encoding import Weights, encode, read_numbers
from hgr.core.frames import Table
from hgr.core.marginals import Marginals, check_total_levels
from hgr.core.schema import MAX_LEVELS, Column, Schema, label_order, spelling, tally
from hgr.core.values import as_labels
from hgr.errors import InputError

_SMALL_BATCH = 100  # too few rows to show that a column is an identifier


def no_counts(fitted: Schema, n_rows: int, agreed: Schema | None) -> Marginals:
    """Zeros for the columns `fitted` to a first batch of `n_rows`, or as `agreed` has them."""
    given = {column.name: column for column in agreed or ()}
    own = [replace(c, identifier=False) if n_rows < _SMALL_BATCH else c for c in fitted]
    schema = Schema(tuple(given.get(column.name, column) for column in own))
    check_total_levels(schema)
    return Marginals(schema, np.zeros((schema.offsets[-1],) * 2))


def add_batch(
    counts: Marginals, table: Table, weights: Weights, agreed: Schema | None
) -> Marginals:
    """`counts` plus a batch. Outside `agreed`, new labels become levels and bins must suit."""
    fixed, columns = set(agreed.names if agreed else ()), list(counts.schema)
    for j, column in enumerate(columns):
        if column.name in fixed or column.identifier:
            continue
        if column.kind == "numeric":
            _check_bins(column, table)
        # A label met after some were pooled may be one of those, so it cannot be told apart.
        elif not counts.level_counts[counts.offsets[j + 1] - 2]:
            columns[j] = _with_new_labels(column, table)
    total = Marginals.of(encode(table, Schema(tuple(columns)), weights))
    total = replace(total, excess=total.excess + counts.excess)
    if len(total.matrix) == len(counts.matrix):
        total.matrix[:] += counts.matrix
        return total
    places: list[int] = []
    for old, new, start in zip(counts.schema, columns, total.offsets, strict=False):
        moved = [new.code_by_label[level] for level in old.levels]
        places += [start + code for code in (*moved, *range(len(new.levels), new.width))]
    total.matrix[np.ix_(places, places)] += counts.matrix
    return total


def _with_new_labels(column: Column, table: Table) -> Column:
    seen, known = tally(as_labels(table.column(column.name))).values, column.code_by_label
    new = [label for label in seen if label not in known and spelling(label) not in known]
    if not new or len(column.levels) + len(new) > MAX_LEVELS:
        return column
    return replace(column, levels=tuple(sorted([*column.levels, *new], key=label_order)))


def _check_bins(column: Column, table: Table) -> None:
    if table.n_rows < 20:
        return
    values = read_numbers(column, table.column(column.name))
    if np.mean((values < column.centres[0]) | (values > column.centres[-1])) > 0.5:
        raise InputError(
            f"Most values of {column.name!r} lie outside the bins that the first batch set, as in "
            "a sorted file: shuffle the rows, or pass a `schema` of all the data with every batch."
        )
