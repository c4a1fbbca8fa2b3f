"""A fitted additive model: an effect for each level of a few columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from hgr.base.arrays import Array, Floats, Ints, stacked_indices
from hgr.core.covariates import Covariates, covariate_table
from hgr.core.design import Columns, TableDesign
from hgr.core.encoding import encode, warn_unseen
from hgr.core.frames import Label, as_table, take_rows
from hgr.core.schema import Schema
from hgr.errors import InputError
from hgr.genome.genotypes import Genotypes

if TYPE_CHECKING:
    from hgr.genome.panel import Panel


@dataclass(frozen=True, eq=False)
class Effects:
    """`intercept + covariate terms @ slopes + values[level]` summed over the columns.

    `values` [level, output] are centred and on the target's scale, and `level_counts` is each
    level's weight in the fit. `positions` are the columns' places among those of the problem.
    A table's columns are described by `schema`, and a study's SNPs and covariates by `panel`.
    """

    columns: tuple[str, ...]
    positions: Ints
    values: Floats
    level_counts: Floats
    intercept: Floats
    slopes: Floats
    covariates: Covariates | None = None
    covariates_apart: bool = False  # they were given beside the data, not as its columns
    schema: Schema | None = None
    panel: "Panel | None" = None

    def predict(self, data: Any, covariates: Any = None) -> Floats:
        """[row, output], unclipped."""
        if self.panel is not None:
            if not isinstance(data, Genotypes):
                raise InputError("This model was fitted on genotypes, so it needs genotypes.")
            cohort = self.panel.match(data, covariates)
            return self.intercept + cohort.scores(self.values) + cohort.covariates @ self.slopes
        if self.schema is None:
            scores = data.scores(self.values, self.positions)
        else:
            if isinstance(data, Genotypes):
                raise InputError("This model was fitted on a table, so it needs a table.")
            data = data if isinstance(data, TableDesign) else as_table(data)
            design = encode(data, self.schema)
            if design.schema is not self.schema:
                design = design.select([design.schema.index(name) for name in self.columns])
            warn_unseen(design, self.level_counts)
            scores = design.scores(self.values)
        scores += self.intercept
        if self.covariates is not None:
            if covariates is None and self.covariates_apart:
                raise InputError("This model was fitted with covariates: pass them as before.")
            source = data if covariates is None else covariate_table(covariates, len(scores))
            scores += self.covariates.terms(source) @ self.slopes
        return np.asarray(scores)

    def to_state(self) -> dict[str, Any]:
        parts = {"covariates": self.covariates, "schema": self.schema, "panel": self.panel}
        states = {key: part.to_state() for key, part in parts.items() if part is not None}
        plain = {key: value for key, value in vars(self).items() if key not in parts}
        return plain | states

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Effects":
        schema = Schema.from_state(state["schema"]) if "schema" in state else None
        covariates = Covariates.from_state(state["covariates"]) if "covariates" in state else None
        panel = None
        if "panel" in state:
            from hgr.genome.panel import Panel

            panel = Panel.from_state(state["panel"])
        columns = tuple(map(str, state["columns"]))
        values, counts, intercept, slopes = (
            state[key].astype(np.float64)
            for key in ("values", "level_counts", "intercept", "slopes")
        )
        positions = state["positions"].astype(np.int64)
        levels = 4 * len(columns) if schema is None else schema.offsets[-1]
        described = panel if schema is None else schema
        terms = len(panel.adjustment.used if panel else covariates.means if covariates else ())
        sound = (
            intercept.ndim == 1
            and values.shape == (levels, len(intercept))
            and counts.shape == (levels,)
            and positions.shape == (len(columns),)
            and slopes.shape[1:] == intercept.shape
            and len(slopes) == terms
            and (described is None or tuple(described.names) == columns)
            and all(np.isfinite(array).all() for array in (values, intercept, slopes))
        )
        if not sound:
            raise ValueError("the effects do not fit their columns")
        apart = bool(state["covariates_apart"])
        return cls(
            columns, positions, values, counts, intercept, slopes, covariates, apart, schema, panel
        )


# What the fitted models share: their effects as a table, and checks on their saved arrays.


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
