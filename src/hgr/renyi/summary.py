"""What the fitted models share: their effects as a table, and checks on their saved arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from hgr.core.arrays import Array, Floats, Ints
from hgr.core.design import Columns
from hgr.core.frames import Label, take_rows
from hgr.core.schema import Schema, stacked_indices


def effects_table(
    schema: Schema, values: Floats, counts: Floats, outputs: Sequence[object], order: Columns
) -> pl.DataFrame:
    """One row for each level that has rows: `column`, `level`, `value`, `share`, then the effects.

    `value` is the mean of a numeric bin. There is one column `effect`, or with several outputs
    one `effect on ...` each.
    """
    columns = [schema[j] for j in order]
    levels = stacked_indices(schema.offsets, order)
    centres = [np.append(c.centres, np.full(c.width - len(c.centres), np.nan)) for c in columns]
    names = ["effect"] if len(outputs) == 1 else [f"effect on {output}" for output in outputs]
    parts = [
        pl.Series("column", [c.name for c in columns for _ in range(c.width)], pl.String),
        pl.Series("level", [str(label) for c in columns for label in c.labels], pl.String),
        pl.Series("value", np.concatenate([np.empty(0), *centres]), nan_to_null=True),
        pl.Series("share", counts[levels] * len(schema) / max(counts.sum(), 1e-300)),
        *(pl.Series(name, values[levels, i]) for i, name in enumerate(names)),
    ]
    return take_rows(pl.DataFrame(parts), np.flatnonzero(counts[levels]))


def spreads(offsets: Ints, values: Floats, counts: Floats) -> Floats:
    """The standard deviation of each column's effect, with the outputs taken together."""
    shares = counts / counts[: offsets[1]].sum()
    means = np.add.reduceat(shares[:, None] * values, offsets[:-1])
    squares = np.add.reduceat(shares[:, None] * values**2, offsets[:-1])
    return np.asarray(np.sqrt((squares - means**2).sum(axis=1).clip(min=0)))


def label_array(labels: Sequence[Label]) -> Array:
    """Labels as an array, without turning the numbers among mixed ones into text."""
    kinds = {isinstance(label, str) for label in labels}
    return np.array(labels, dtype=object if len(kinds) > 1 else None)


def read_floats(saved: Any, *shape: int) -> Floats:
    """A saved array, which must be finite and of this shape."""
    array = np.array(saved, dtype=np.float64)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(f"expected finite values of shape {shape}")
    return array
