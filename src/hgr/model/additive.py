"""The one fitted model: an intercept, a value for each level, slopes for covariates, and a link."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np
import polars as pl

from hgr.base.arrays import Array, Floats, Ints, stacked_indices
from hgr.base.state import check, is_finite
from hgr.core.covariates import Covariates, CovariatesLike, covariate_table
from hgr.core.encoding import encode_new
from hgr.core.frames import Label, Name, Table, TableLike, as_table, take_rows
from hgr.core.schema import Schema
from hgr.errors import InputError
from hgr.genome.genotypes import Genotypes
from hgr.genome.packed import LEVELS
from hgr.genome.panel import Panel
from hgr.genome.study import StudyCovariates
from hgr.io.paths import Paths
from hgr.io.sources import read_new
from hgr.model.link import Link, clipped
from hgr.model.pairs import Pairs, no_pairs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NewData = TableLike | Paths | Genotypes


@dataclass(frozen=True, eq=False)
class AdditiveModel:
    """A row's scores are `intercept`, plus a row of `values` for its level in each column and each
    pair of columns, plus its covariates' terms times `slopes`.

    `values` is (levels, outputs), and `counts` holds each level's weight in the fit. A table's
    columns are described by `schema`, and a study's SNPs and covariates by `panel`.

    A `numeric` target has one output, its amount. `classes` have one each, their h, or for two
    classes only the second's; outputs after those serve the `link`. Numbers can be classes too.
    """

    schema: Schema
    intercept: Floats
    values: Floats
    counts: Floats
    target: Name = ""
    numeric: bool = True
    classes: tuple[Label, ...] | None = None
    link: Link | None = None
    pairs: Pairs = field(default_factory=no_pairs)
    panel: Panel | None = None
    covariates: Covariates | None = None
    covariates_apart: bool = False  # they were given beside the data, not as its columns
    slopes: Floats | None = None

    @cached_property
    def terms(self) -> Schema:
        """The columns, followed by the pairs."""
        return self.pairs.schema(self.schema)

    @property
    def columns(self) -> list[Name]:
        """The names of the columns or SNPs."""
        return [*(self.schema.keys if self.panel is None else self.panel.names)]

    @cached_property
    def reads(self) -> Schema:
        """The columns that new rows must have."""
        named = self.covariates.schema if self.covariates and not self.covariates_apart else ()
        return Schema((*self.schema, *named))

    def scores(self, data: NewData, covariates: StudyCovariates = None) -> Floats:
        """(rows, outputs), unclipped."""
        if self.panel is not None:
            cohort = self.panel.match(cast(Genotypes, data), covariates)
            adjusted = 0 if self.slopes is None else cohort.covariates @ self.slopes
            return self.intercept + cohort.scores(self.values) + adjusted
        table = self._table(data)
        design = encode_new(table, self.schema, self.counts)
        scores = self.pairs.extend(design, self.terms).scores(self.values) + self.intercept
        if self.covariates is not None and self.slopes is not None:
            if covariates is not None:
                table = covariate_table(cast(CovariatesLike, covariates), table)
            elif self.covariates_apart:
                raise InputError("This model was fitted with covariates: pass them as before.")
            scores += self.covariates.terms(table) @ self.slopes
        return scores

    def _table(self, data: NewData) -> Table:
        if isinstance(data, Genotypes) and not set(self.schema.names) <= set(data.names):
            raise InputError("This model was fitted on a table, so it needs a table.")
        return as_table(cast(TableLike, read_new(data, self.reads)))

    def amounts(self, scores: Floats) -> Floats:
        """The least-squares prediction of a numeric target."""
        if scores.shape[1] == 1:
            return scores[:, 0]
        return self.h(scores) @ np.array(self.classes, np.float64)

    def h(self, scores: Floats) -> Floats:
        """The separable function (rows, classes), before it is cut to [0, 1]."""
        if self.classes is None:
            raise InputError(
                f"The target {self.target!r} is an amount, with no classes: use predict."
            )
        if scores.shape[1] > 1:
            return scores[:, : len(self.classes)]
        if self.numeric:
            low, high = map(float, self.classes)
            scores = (scores - low) / (high - low)
        return np.hstack([1 - scores, scores])

    def probabilities(self, scores: Floats) -> Floats:
        """(rows, classes), by the link or else by cutting h to [0, 1]."""
        if self.link is None:
            return clipped(self.h(scores))
        return self.link(self.h(scores) if scores.shape[1] == 1 else scores)

    def labels(self, chosen: Array) -> Array:
        """The classes at these positions."""
        return np.asarray(label_array(self.classes or ())[chosen])

    @property
    def _shown(self) -> slice:
        """The outputs that say something of their own: of two classes, the second."""
        count = min(len(self.classes or self.intercept), len(self.intercept))
        return slice(count == 2, count)

    def strengths(self) -> Floats:
        """The standard deviation of each term's effect, with the outputs taken together."""
        offsets = (
            self.terms.offsets if self.panel is None else np.arange(0, len(self.values) + 1, LEVELS)
        )
        starts, values = offsets[:-1], self.values[:, self._shown]
        shares = self.counts[:, None] * len(starts) / max(self.counts.sum(), 1e-300)
        means, squares = (np.add.reduceat(shares * part, starts) for part in (values, values**2))
        return np.asarray(np.sqrt((squares - means**2).sum(axis=1).clip(min=0)))

    def effects(self, ranked: bool = False) -> pl.DataFrame:
        """One row for each level that has rows: `column`, `level`, `value`, `share`, then effects.

        `value` is the mean of a numeric bin. There is one column `effect`, or with several outputs
        one `effect on ...` each. `ranked` puts the strongest column first.
        """
        if self.panel is not None:
            return self.panel.effects(self.values, self.classes)
        terms, values, counts = self.terms, self.values[:, self._shown], self.counts
        order: Ints = (
            np.argsort(-self.strengths(), kind="stable") if ranked else np.arange(len(terms))
        )
        columns, levels = [terms[j] for j in order], stacked_indices(terms.offsets, order)
        centres = [np.append(c.centres, np.full(c.width - len(c.centres), np.nan)) for c in columns]
        names = (
            [f"effect on {c}" for c in self.classes or ()] if values.shape[1] > 1 else ["effect"]
        )
        parts = [
            pl.Series("column", [c.name for c in columns for _ in range(c.width)], pl.String),
            pl.Series("level", [str(label) for c in columns for label in c.labels], pl.String),
            pl.Series("value", np.concatenate([np.empty(0), *centres]), nan_to_null=True),
            pl.Series("share", counts[levels] * len(terms) / max(counts.sum(), 1e-300)),
            *(pl.Series(name, values[levels, i]) for i, name in enumerate(names)),
        ]
        return take_rows(pl.DataFrame(parts), np.flatnonzero(counts[levels]))

    def plot(self, columns: Sequence[Name] | None = None, ranked: bool = False) -> "Figure":
        """The effects of these columns, or of the first."""
        from hgr.plots.effects import plot_effects

        return plot_effects(self.effects(ranked), columns)

    def validate(self) -> None:
        check(self.pairs.fits(self.schema), "the pairs do not fit the columns")
        outputs, classes = len(self.intercept), self.classes or ()
        levels, terms = (
            self.terms.offsets[-1],
            len(self.covariates.means if self.covariates else ()),
        )
        if self.panel is not None:
            levels, terms = LEVELS * len(self.panel.counts), len(self.panel.adjustment.used)
        sound = (
            is_finite(self.intercept, outputs)
            and is_finite(self.values, levels, outputs)
            and is_finite(self.counts, levels)
            and (self.counts >= 0).all()
            and (not terms if self.slopes is None else is_finite(self.slopes, terms, outputs))
        )
        check(sound, "the effects do not fit their columns")
        check(self.numeric or len(classes) > 1, "there are too few classes")
        check(len(classes) != 1 and len(classes) <= max(outputs, 2), "the classes lack outputs")
        check(not self.numeric or (np.diff(np.array(classes, float)) > 0).all(), "no amounts")
        if self.link is not None:
            sound = is_finite(self.link.slopes, max(outputs, 2), len(classes))
            check(sound and is_finite(self.link.bias, len(classes)), "the link does not fit")


class Fitted:
    """What every result that holds a model can do with it."""

    model: AdditiveModel

    @property
    def target(self) -> Name:
        return self.model.target

    @property
    def classes(self) -> tuple[Label, ...] | None:
        return self.model.classes

    @property
    def columns(self) -> list[Name]:
        """The columns or SNPs that it uses."""
        return self.model.columns

    def h(self, data: NewData, covariates: StudyCovariates = None) -> Floats:
        """The separable function (rows, classes), before it is cut to [0, 1]."""
        return self.model.h(self.model.scores(data, covariates))

    def predict_proba(self, data: NewData, covariates: StudyCovariates = None) -> Floats:
        """The probability of each class (rows, classes)."""
        return self.model.probabilities(self.model.scores(data, covariates))

    def classify(self, data: NewData, covariates: StudyCovariates = None) -> Array:
        """The likeliest class of each row."""
        return self.model.labels(self.predict_proba(data, covariates).argmax(axis=1))


def label_array(labels: Sequence[Label]) -> Array:
    """Labels as an array, without turning the numbers among mixed ones into text."""
    kinds = {isinstance(label, str) for label in labels}
    return np.array(labels, dtype=object if len(kinds) > 1 else None)
