"""What could name a person is kept out of the problem, so that no result can hold it."""

from collections.abc import Collection
from dataclasses import replace
from typing import cast

import numpy as np

from hgr.base.arrays import Codes, Floats, Ints
from hgr.base.jit import kernel
from hgr.core.design import TableDesign
from hgr.core.schema import MANY_VALUES, Column
from hgr.prepare.profiles import Profiled
from hgr.prepare.sampling import Sampling


def identifiers(
    design: TableDesign,
    n_columns: int,
    sampling: Sampling,
    stated: Collection[str],
    predicting: bool,
) -> dict[int, Column]:
    """The columns that name cases or units, each as a column with no levels."""
    cases = design.n_rows if sampling.copies is None else sampling.copies.max() + 1
    hidden = {
        name
        for cluster in sampling.clusters
        if cluster.personal or (cluster.sampled and predicting)
        for name in cluster.names
    }
    counted = design.weights is not None and sampling.copies is None and len(design.schema) > 3
    counted = counted and sampling.time is None
    found: dict[int, Column] = {}
    for j, column in enumerate(cast(tuple[Profiled, ...], design.schema.columns[:n_columns])):
        # In a table of counts, the cells' numbers would seem to be as common as their weights.
        numbers_cells = counted and column.distinct == cases and column.regular and column.whole
        if (
            column.name in hidden
            or (numbers_cells and column.name not in stated)
            or (column.distinct >= 0.9 * cases and _names_cases(column, cases, sampling, stated))
        ):
            found[j] = replace(
                column,
                kind="categorical",
                levels=(),
                edges=np.empty(0),
                centres=np.empty(0),
                identifier=True,
            )
    return found


def _names_cases(column: Profiled, cases: int, sampling: Sampling, stated: Collection[str]) -> bool:
    if column.identifier or not column.whole or column.unit != "number":
        return False
    if column.kind == "categorical" and sampling.copies is not None and column.distinct >= cases:
        return True
    return column.names_cases and column.distinct > MANY_VALUES and column.name not in stated


def units_by_level(design: TableDesign, units: Ints) -> Floats:
    """How many units have each level, stacked."""
    order, out = np.argsort(units, kind="stable"), np.zeros(design.offsets[-1])
    _count_units(design.codes, order, units[order], design.offsets, out)
    return out


@kernel
def _count_units(codes: Codes, order: Ints, units: Ints, offsets: Ints, out: Floats) -> None:
    latest = np.full(len(out), -1)
    for j in range(len(codes)):
        for i in range(len(order)):
            level = offsets[j] + codes[j, order[i]]
            out[level] += latest[level] != units[i]
            latest[level] = units[i]
