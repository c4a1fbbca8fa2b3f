"""Rows or marginals with the target as their last column, for the bound and the classifier."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from hgr.base.arrays import Floats
from hgr.core.design import TableDesign
from hgr.core.encoding import Types, as_kind, encode, read_types, read_weights
from hgr.core.frames import Labels, Table, Values, as_labels, as_table, find_name, read_column
from hgr.core.marginals import Marginals, Pairwise, as_pairwise
from hgr.core.schema import Column, Schema, fit_column, label_order, tally
from hgr.errors import InputError
from hgr.genome.genotypes import Genotypes

MAX_CLASSES = 500
_MANY_LABELS = 50


def with_target_last(
    data: Any, target: Any, weights: Any, types: Types | None, *, classes: bool
) -> tuple[Pairwise, dict[str, str]]:
    """The usable columns and then the target, and the reason why each other column is left out.

    Rows with no target or no weight are dropped. With `classes`, each number is a class.
    """
    if isinstance(data, Genotypes) and isinstance(target, str):
        target = data.people[find_name(target, data.people.columns)]
    if isinstance(data, Marginals | TableDesign):
        source = as_pairwise(data, weights, types)
        if not isinstance(target, str):
            raise InputError("With marginals, the target must be the name of one of their columns.")
        last = source.schema.index(target)
    else:
        source = encode_rows(data, target, weights, types, classes)
        last = len(source.schema) - 1
    if isinstance(source, TableDesign) and source.n_rows == 1:
        raise InputError("The table has only one row, and one sample shows no dependence.")
    if classes and isinstance(source, TableDesign) and last == len(source.schema) - 1:
        source = without_lone_labels(source, last)
    counts = np.split(source.level_counts, source.offsets[1:-1])
    column = source.schema[last]
    if reason := column.why_unusable(counts[last]):
        raise InputError(f"The target {column.name!r} cannot be used: {reason} (one class).")
    if (
        classes
        and column.size > 2
        and (np.abs(column.centres - column.centres.round()) > 1e-9).any()
    ):
        raise InputError(
            f"The target {column.name!r} is continuous, and a classifier needs classes."
        )
    reasons = {
        j: _why_left_out(source.schema[j], counts[j]) for j in range(len(counts)) if j != last
    }
    kept = [j for j, reason in reasons.items() if not reason]
    left_out = {source.names[j]: reason for j, reason in reasons.items() if reason}
    if not kept:
        example = "".join(f" ({name!r}: {why})" for name, why in list(left_out.items())[:1])
        raise InputError(f"No column beside the target can be used{example}.")
    if [*kept, last] != list(range(len(counts))):
        source = source.select([*kept, last])
    if isinstance(source, Marginals) and counts[last][-1]:
        source = _without_missing_target(source)
    return source, left_out


def _without_missing_target(marginals: Marginals) -> Marginals:
    """Rows with no target cannot be taken out of the other counts, so the rest stand for them."""
    matrix, first = marginals.matrix.copy(), marginals.offsets[-2]
    scale = marginals.n / (marginals.n - matrix[-1, -1])
    matrix[-1] = matrix[:, -1] = 0
    matrix[first:] *= scale
    matrix[:first, first:] *= scale
    return Marginals(marginals.schema, matrix)


def without_lone_labels(design: TableDesign, n_columns: int) -> TableDesign:
    """In the first columns, if they have many labels as names do, pool those of a single row.

    They teach next to nothing, each would cost a feature, and a saved model would list them.
    """
    columns, codes = list(design.schema), design.codes
    for j, column in enumerate(columns[:n_columns]):
        counts = design.level_counts[design.offsets[j] :][: len(column.levels)]
        if len(counts) > _MANY_LABELS and not (kept := counts > 1).all():
            columns[j] = Column(column.name, "categorical", tuple(compress(column.levels, kept)))
            other = len(columns[j].levels)
            recoded = np.append(np.where(kept, np.cumsum(kept) - 1, other), [other, other + 1])
            codes = codes.copy() if codes is design.codes else codes
            codes[j] = recoded[codes[j]]
    return (
        design
        if codes is design.codes
        else TableDesign(Schema(tuple(columns)), codes, design.weights)
    )


def _why_left_out(column: Column, counts: Floats) -> str | None:
    # One value and gaps, as in a column of ticks, are two levels to predict from.
    return (
        None
        if np.count_nonzero(counts) > 1 and not column.identifier
        else column.why_unusable(counts)
    )


def encode_rows(
    data: Any, target: Any, weights: Any, types: Types | None, classes: bool
) -> TableDesign:
    """The rows that have a target and some weight, with the target as their last column."""
    table = as_table(data)
    kinds, row_weights = read_types(table, types), read_weights(table, weights)
    if isinstance(weights, str):
        kinds[table.find(weights)] = "ignore"
    if isinstance(target, str):
        name = table.find(target)
        values = as_kind(
            table.column(name), kinds.get(name) if kinds.get(name) != "ignore" else None, name
        )
        kinds[name] = "ignore"
    else:
        name, values = "target", read_column(target, "target")
        while name in table.names:
            name += "_"
    if len(values) != table.n_rows:
        raise InputError(f"The target has {len(values)} values for {table.n_rows} rows.")
    column, values = _target_column(name, values, row_weights, classes)
    kept = values.index >= 0 if isinstance(values, Labels) else ~np.isnan(values.values)
    if row_weights is not None:
        kept &= row_weights > 0
    if not kept.all() and kept.any():  # so that the dropped rows shape no bin
        row_weights = np.where(kept, 1.0 if row_weights is None else row_weights, 0)
    places = [j for j, other in enumerate(table.names) if kinds.get(other) != "ignore"]
    design = encode(
        Table(
            (*(table.names[j] for j in places), name),
            table.n_rows,
            lambda j: table.fetch(places[j]) if j < len(places) else values,
        ),
        weights=row_weights,
        types={other: kind for other, kind in kinds.items() if kind != "ignore"},
        fit=lambda own, found, w: column if own == name else fit_column(own, tally(found, w)),
    )
    if kept.all() or not kept.any():
        return design
    design = design.take(kept)
    return replace(design, weights=None) if weights is None else design


def _target_column(
    name: str, values: Values, weights: Floats | None, classes: bool
) -> tuple[Column, Values]:
    counted = tally(values, weights)
    if not classes:
        return fit_column(name, counted), values
    if len(counted.values) > MAX_CLASSES or (
        not isinstance(values, Labels)
        and len(counted.values) > 2
        and np.any(np.asarray(counted.values) % 1)
    ):
        raise InputError(
            f"The target {name!r} looks continuous, with {len(counted.values):,} different values: "
            f"a classifier takes at most {MAX_CLASSES} classes, and hgr.select takes numbers."
        )
    labels = as_labels(values)
    names = counted.values if isinstance(counted.values, list) else tally(labels, weights).values
    return Column(name, "categorical", tuple(sorted(names, key=label_order))), labels
