"""A fitted additive model: an effect for each level of a few columns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hgr.core.arrays import Floats, Ints
from hgr.core.design import TableDesign
from hgr.core.encoding import encode, warn_unseen
from hgr.core.frames import as_table
from hgr.core.schema import Schema
from hgr.errors import InputError
from hgr.genome.genotypes import Genotypes
from hgr.renyi.covariates import Covariates, covariate_table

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
