"""A prepared problem: all that a method knows of its input."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

import numpy as np

from hgr.base.arrays import Floats, Ints, stacked_indices
from hgr.core.covariates import Covariates
from hgr.core.design import Columns, TableDesign
from hgr.core.encoding import codes_of
from hgr.core.folds import draw_folds, row_order
from hgr.core.frames import Name
from hgr.core.marginals import Pairwise
from hgr.core.schema import Column, Schema
from hgr.core.values import Label
from hgr.errors import InputError
from hgr.genome.panel import Panel
from hgr.genome.study import Study
from hgr.model.additive import AdditiveModel, panel_model
from hgr.prepare.sampling import DesignEffects, Sampling

# What bins hide of a target may depend on any column, and counts cannot tell on which.
_MOST_UNRESOLVED = 0.2


@dataclass(frozen=True, eq=False)
class Problem:
    """`source` holds the codes or the pair counts of `n_columns` columns, then of the covariates,
    and last of the target if there is one. Of a `study`, which has the SNPs, it holds the target.

    Rows with no target or no weight are gone. What belongs to each row, such as its weight or the
    unit that it is part of, goes in the design, so that every fold and test is handed it.
    """

    source: Pairwise
    n_columns: int
    has_target: bool = False
    amounts: Floats | None = None  # each row's exact value of a numeric target
    covariates: Covariates | None = None
    terms: Floats | None = None  # [row, term] of the covariates
    covariates_apart: bool = False  # they were given beside the data, not as its columns
    study: Study | None = None
    target_stated: bool = False  # the user gave its kind
    is_population: bool = False  # the weights are probabilities, in which nothing is chance
    min_rows: float = 0  # labels with fewer are pooled
    # The share of rows that had no target, and that marginals still hold between other columns.
    without_target: float = 0
    sampling: Sampling = field(default_factory=Sampling)
    notes: tuple[str, ...] = ()
    left_out: dict[Name, str] = field(default_factory=dict)

    @property
    def n(self) -> float:
        """The total weight of the rows."""
        return self.source.n

    @property
    def total(self) -> float:
        """`n` on the scale of the weights as they were given."""
        return round(self.n * self.sampling.worth, 6)

    @cached_property
    def effects(self) -> DesignEffects | None:
        """The design effects, unless the rows are independent."""
        rows = isinstance(self.source, TableDesign) and self.sampling
        return DesignEffects(cast(TableDesign, self.source), self.sampling) if rows else None

    @cached_property
    def target_effects(self) -> Floats:
        """The design effect of each column with the target."""
        return (
            self.effects.with_target(range(self.n_columns))
            if self.effects
            else np.ones(self.n_columns)
        )

    @property
    def target(self) -> Column:
        return self.source.schema[-1]

    @property
    def target_counts(self) -> Floats:
        """The weight of each of the target's labels or bins."""
        return self.source.level_counts[self.source.offsets[-2] : -1]

    @property
    def has_classes(self) -> bool:
        return self.target.kind == "categorical"

    @cached_property
    def classes(self) -> tuple[Label, ...]:
        """The target's labels, or its values, that some row has."""
        column = self.target.as_labels()
        return tuple(column.labels[code] for code in self.target_counts.nonzero()[0])

    @cached_property
    def columns(self) -> Pairwise:
        """The columns alone."""
        whole = self.n_columns == len(self.source.schema)
        return self.source if whole else self.source.select(range(self.n_columns))

    @cached_property
    def usable(self) -> Ints:
        """The positions of the columns that are not left out."""
        keys = self.source.schema.keys[: self.n_columns]
        return np.flatnonzero([key not in self.left_out for key in keys])

    def require_columns(self) -> None:
        """Refuse a table in which no column can predict the target."""
        if self.study is None and not len(self.usable):
            why = "".join(f" ({name!r}: {why})" for name, why in list(self.left_out.items())[:1])
            raise InputError(f"No column beside the target {self.target.key!r} can be used{why}.")

    def require_resolved_target(self) -> None:
        """Refuse counts whose bins hide much of a numeric target."""
        if (hidden := self.target.unresolved) > _MOST_UNRESOLVED:
            raise InputError(
                f"Counts hold {self.target.key!r} only in bins, which hide {hidden:.0%} of its "
                "variance: give the table, or count a less skewed form such as its logarithm."
            )

    def with_target(self) -> Pairwise:
        """The usable columns, and then the target."""
        self.require_columns()
        last = len(self.source.schema) - 1
        return self.source if len(self.usable) == last else self.source.select([*self.usable, last])

    def keep(self, columns: Columns) -> "Problem":
        """Only these columns and the covariates, all as columns."""
        rest = range(self.n_columns, len(self.source.schema))
        source = self.source.select([*columns, *rest])
        count = len(source.schema) - 1
        return replace(
            self, source=source, n_columns=count, covariates=None, terms=None, left_out={}
        )

    def sample(self, most: int) -> "Problem":
        """About `most` of a table's rows, drawn as whole units."""
        design = cast(TableDesign, self.source)
        if design.n_rows <= most:
            return self
        order = row_order(design, self.amounts)
        [(rows, weights)] = draw_folds(order, design.weights, [most / design.n_rows], design.units)
        return replace(
            self, source=replace(design.take(rows), weights=weights), sampling=Sampling(),
            amounts=None if self.amounts is None else self.amounts[rows],
            terms=None if self.terms is None else self.terms[rows],
        )  # fmt: skip

    def as_classes(self) -> "Problem":
        """With each value of a numeric target as a class."""
        old, last = self.target, len(self.source.schema) - 1
        if old.kind == "categorical":
            return self
        if old.unresolved or (len(self.classes) > 2 and not old.is_whole):
            raise InputError(
                f"The target {old.key!r} looks continuous, and a classifier needs classes: "
                "hgr.RenyiRegressor takes numbers."
            )
        new, source = old.as_labels(), self.source
        schema = Schema((*source.schema.columns[:-1], new))
        if isinstance(source, TableDesign):  # no row lacks a target, so no code changes
            source = replace(source, schema=schema, counted=np.append(source.level_counts, 0))
        else:
            source = source.regrouped(schema, {last: codes_of(new, old.values())})
        return replace(self, source=source, amounts=None)

    def model(
        self, columns: Ints, intercept: Floats, values: Floats, slopes: Floats | None = None
    ) -> AdditiveModel:
        """The model with these `values` at the levels of `columns`."""
        if self.study is not None:
            panel = Panel.of(self.study, columns)
            return panel_model(panel, self.target.key, intercept, values, slopes)
        schema = self.source.schema.select(columns)
        counts = self.source.level_counts[stacked_indices(self.source.offsets, columns)]
        # New labels share the level of the pooled ones, whose few rows must not speak for them.
        pooled = schema.offsets[1:][np.array([c.kind == "categorical" for c in schema], bool)] - 2
        values[pooled[counts[pooled] < self.min_rows]] = 0
        return AdditiveModel(
            schema, intercept, values, counts, self.target.key, covariates=self.covariates,
            covariates_apart=self.covariates_apart, slopes=slopes if self.covariates else None,
        )  # fmt: skip
