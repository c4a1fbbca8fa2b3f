"""The one fitted model: an intercept, a value for each level, slopes for covariates, and a link."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np
import polars as pl

from hgr.base.arrays import Array, Codes, Floats, Ints, blocks_of, stacked_indices
from hgr.base.display import like
from hgr.base.jit import kernel
from hgr.base.simd import add_row
from hgr.base.state import check, is_finite
from hgr.core.covariates import Covariates, CovariatesLike, covariate_table
from hgr.core.design import TableDesign
from hgr.core.encoding import encode_new, read_numbers
from hgr.core.frames import Name, Table, TableLike, as_table, take_rows
from hgr.core.schema import Schema
from hgr.core.values import Label
from hgr.errors import InputError, UnseenLevelWarning
from hgr.genome.genotypes import Genotypes
from hgr.genome.packed import COPIES, LEVELS
from hgr.genome.panel import Panel
from hgr.genome.study import StudyCovariates
from hgr.io.paths import Paths
from hgr.io.sources import read_new
from hgr.model.amounts import AmountLink
from hgr.model.link import Link, clipped
from hgr.model.pairs import Pairs, no_pairs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NewData = TableLike | Paths | Genotypes
INTERCEPT, COVARIATES = "(intercept)", "(covariates)"
# How far a curve goes on past an outer bin's mean, in that mean's distance from the bin's edge.
# The largest of a million values with an exponential tail lies 10 out, and heavier tails need more.
_REACH = 20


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
    gradients: Floats | None = None  # of the values within each bin of the columns
    errors: Floats | None = None  # the standard errors of `effects`
    amount_link: AmountLink = field(default_factory=AmountLink)

    @cached_property
    def terms(self) -> Schema:
        """The columns, followed by the pairs."""
        return self.pairs.schema(self.schema)

    @property
    def columns(self) -> list[Name]:
        """The names of the columns or SNPs."""
        return [*(self.schema.keys if self.panel is None else self.panel.names)]

    @property
    def term_names(self) -> list[str]:
        return [*map(str, self.terms.names if self.panel is None else self.columns)]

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
        design = self._design(table)
        scores = design.scores(self.values) + self.intercept
        for j, gradients, distances in self._rises(table, design):
            _add_rises(scores, gradients, design.codes[j], distances)
        if self.covariates is not None and self.slopes is not None:
            scores += self._covariate_terms(table, covariates) @ self.slopes
        return scores

    def _design(self, table: Table) -> TableDesign:
        return self.pairs.extend(encode_new(table, self.schema, self.counts), self.terms)

    @cached_property
    def _curves(self) -> list[tuple[int, Floats, Floats, float, float]]:
        """Each sloping column's position, gradients, bins' means, and the ends of its curve."""
        curves = []
        blocks = () if self.gradients is None else blocks_of(self.gradients, self.schema.offsets)
        for j, (column, own) in enumerate(zip(self.schema, blocks, strict=False)):
            if len(column.edges) and own.any():
                first, last = column.centres[[0, -1]].tolist()
                low = first - _REACH * (float(column.edges[0]) - first)
                high = last + _REACH * (last - float(column.edges[-1]))
                curves.append(
                    (j, np.array(own, order="C"), np.append(column.centres, 0), low, high)
                )
        return curves

    def _rises(self, table: Table, design: TableDesign) -> Iterator[tuple[int, Floats, Floats]]:
        """Each sloping column's position, gradients, and rows' distances from their bins' means."""
        for j, gradients, centres, low, high in self._curves:
            column, codes = self.schema.columns[j], design.codes[j]
            # `fmax` also takes a missing value to the low end, where its gradient of 0 ignores it.
            numbers = np.fmin(np.fmax(read_numbers(column, table.column(column.name)), low), high)
            yield j, gradients, numbers - centres.take(codes)

    def _covariate_terms(self, table: Table, covariates: StudyCovariates) -> Floats:
        assert self.covariates is not None
        if covariates is not None:
            table = covariate_table(cast(CovariatesLike, covariates), table)
        elif self.covariates_apart:
            raise InputError("This model was fitted with covariates: pass them as before.")
        return self.covariates.terms(table)

    def _parts(self, data: NewData, covariates: StudyCovariates) -> Iterator[Floats]:
        """Each term's part of the `scores`, and then the covariates'."""
        if self.panel is not None:
            cohort = self.panel.match(cast(Genotypes, data), covariates)
            for place, copies in enumerate(cohort.allele_counts.T):
                levels = np.isclose(copies[:, None], COPIES, equal_nan=True).argmax(axis=1)
                yield self.values[LEVELS * place + levels]
            if self.slopes is not None and len(self.slopes):
                yield cohort.covariates @ self.slopes
            return
        table = self._table(data)
        design = self._design(table)
        rises = self._rises(table, design)
        curves = {curve[0] for curve in self._curves}
        for j, values in enumerate(blocks_of(self.values, design.offsets)):
            part = values.take(design.codes[j], axis=0)
            if j in curves:
                _, gradients, distances = next(rises)
                _add_rises(part, gradients, design.codes[j], distances)
            yield part
        if self.covariates is not None and self.slopes is not None:
            yield self._covariate_terms(table, covariates) @ self.slopes

    def explain(
        self, data: NewData, covariates: StudyCovariates = None, label: Label | None = None
    ) -> pl.DataFrame:
        """The intercept and each term's contribution, which add up to each row's score."""
        data = data if self.panel is not None else self._table(data)
        scores, (shown, bias) = self.scores(data, covariates), self._shown
        if label is not None and label not in (self.classes or ()):
            raise InputError(f"{label!r} is not a class of {self.target!r}.")
        if shown.shape[1] == 1:
            if label is not None and self.classes and label != self.classes[1]:
                raise InputError(f"Of two classes, the score is that of {self.classes[1]!r}.")
            chosen = np.zeros(len(scores), np.int64)
        elif label is None:
            chosen = self.probabilities(scores).argmax(axis=1)
        else:
            chosen = np.full(len(scores), (self.classes or ()).index(label))
        by_row = shown.T[chosen]
        columns = {INTERCEPT: (self.intercept @ shown + bias)[chosen]}
        with warnings.catch_warnings(action="ignore", category=UnseenLevelWarning):  # given above
            parts = [np.einsum("ij,ij->i", p, by_row) for p in self._parts(data, covariates)]
        for name, part in zip([*self.term_names, COVARIATES], parts, strict=False):
            while name in columns:
                name += "_"
            columns[name] = part
        return pl.DataFrame(columns)

    def _table(self, data: NewData) -> Table:
        if isinstance(data, Genotypes) and not set(self.schema.names) <= set(data.names):
            raise InputError("This model was fitted on a table, so it needs a table.")
        return as_table(cast(TableLike, read_new(data, self.reads)))

    def amounts(self, scores: Floats) -> Floats:
        """The prediction of a numeric target."""
        if scores.shape[1] == 1:
            return self.amount_link(scores[:, 0])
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

    def decisions(self, scores: Floats) -> Floats:
        """(rows, classes), largest for the likeliest: the link's logits, or else h."""
        if self.link is None:
            return self.h(scores)
        return self.link.logits(self.h(scores) if scores.shape[1] == 1 else scores)

    def labels(self, chosen: Array) -> Array:
        """The classes at these positions."""
        return np.asarray(label_array(self.classes or ())[chosen])

    @cached_property
    def _shown(self) -> tuple[Floats, Floats]:
        """The matrix and the bias that turn the outputs into the score that effects are on.

        That is the log-odds if they have outputs of their own, and else h or the amount's score.
        Of two classes it is the second's.
        """
        outputs = len(self.intercept)
        count = min(len(self.classes or self.intercept), outputs)
        if self.link is None or count == outputs:
            shown = np.eye(outputs)[:, int(count == 2) : count]
            return shown, np.zeros(shown.shape[1])
        contrast = np.array([[-1.0], [1.0]]) if count == 2 else np.eye(count)
        return self.link.slopes @ contrast, self.link.bias @ contrast

    def strengths(self) -> Floats:
        """The standard deviation of each term's effect, with the outputs taken together."""
        offsets = (
            self.terms.offsets if self.panel is None else np.arange(0, len(self.values) + 1, LEVELS)
        )
        starts, values = offsets[:-1], self.values @ self._shown[0]
        shares = self.counts[:, None] * len(starts) / max(self.counts.sum(), 1e-300)
        means, squares = (np.add.reduceat(shares * part, starts) for part in (values, values**2))
        return np.asarray(np.sqrt((squares - means**2).sum(axis=1).clip(min=0)))

    def effects(self, ranked: bool = False) -> pl.DataFrame:
        """One row for each level that has rows: `column`, `level`, `value`, `share`, `rows`, then
        the effects, and their standard errors if the fit has them.

        `value` is the mean of a numeric bin. There is one column `effect`, or with several outputs
        one `effect on ...` each, and likewise `error`. `ranked` puts the strongest column first.
        """
        if self.panel is not None:
            return self.panel.effects(self.values, self.classes)
        terms, values, counts = self.terms, self.values @ self._shown[0], self.counts
        order: Ints = (
            np.argsort(-self.strengths(), kind="stable") if ranked else np.arange(len(terms))
        )
        columns, levels = [terms[j] for j in order], stacked_indices(terms.offsets, order)
        centres = [np.append(c.centres, np.full(c.width - len(c.centres), np.nan)) for c in columns]
        outputs = [f" on {c}" for c in self.classes or ()] if values.shape[1] > 1 else [""]
        figures = {"effect": values} | ({} if self.errors is None else {"error": self.errors})
        parts = [
            pl.Series("column", [c.name for c in columns for _ in range(c.width)], pl.String),
            pl.Series("level", [str(label) for c in columns for label in c.labels], pl.String),
            pl.Series("value", np.concatenate([np.empty(0), *centres]), nan_to_null=True),
            pl.Series("share", counts[levels] * len(terms) / max(counts.sum(), 1e-300)),
            pl.Series("rows", counts[levels]),
            *(
                pl.Series(figure + output, own[levels, i])
                for figure, own in figures.items()
                for i, output in enumerate(outputs)
            ),
        ]
        return take_rows(pl.DataFrame(parts), np.flatnonzero(counts[levels]))

    def plot(self, columns: Sequence[Name] | None = None, ranked: bool = False) -> "Figure":
        """The effects of these columns, or of the first."""
        from hgr.plots.effects import Grid, plot_effects

        grids, first = {}, len(self.schema)
        values, counts = (
            blocks_of(stacked, self.terms.offsets)[first:]
            for stacked in (self.values @ self._shown[0], self.counts)
        )
        for k, (down, across) in enumerate(self.pairs.axes(self.schema)):
            output = int((counts[k] @ values[k] ** 2).argmax())  # of several classes, the strongest
            on = (
                f"effect on {self.classes[output]}"
                if self.classes and values[k].shape[1] > 1
                else "effect"
            )
            effect, rows = (
                own[:-2].reshape(len(down), -1)[1:, 1:] for own in (values[k][:, output], counts[k])
            )
            i, j = self.pairs.columns[k].tolist()
            names = self.schema.names[i], self.schema.names[j]
            grids[self.terms.names[first + k]] = Grid(names, down[1:], across[1:], effect, rows, on)
        return plot_effects(self.effects(ranked), columns, grids)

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
        if self.gradients is not None:
            check(is_finite(self.gradients, self.schema.offsets[-1], outputs), "bad gradients")
        if self.errors is not None:
            check(is_finite(self.errors, levels, self._shown[0].shape[1]), "bad standard errors")


@kernel
def _add_rises(out: Floats, gradients: Floats, codes: Codes, distances: Floats) -> None:
    for i in range(len(out)):
        add_row(out, i, gradients, codes[i], distances[i])


def panel_model(
    panel: Panel, target: Name, intercept: Floats, values: Floats, slopes: Floats | None = None
) -> AdditiveModel:
    """The model with these `values` at the levels of a panel's SNPs."""
    counts = panel.counts.ravel().astype(np.float64)
    return AdditiveModel(Schema(()), intercept, values, counts, target, panel=panel, slopes=slopes)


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

    def explain(
        self, data: NewData, covariates: StudyCovariates = None, *, label: Label | None = None
    ) -> pl.DataFrame:
        """A column for the intercept and for each term, which add up to each row's score.

        Of several classes it is the score of `label`, or else of the row's likeliest. A pandas
        frame gets a pandas frame.
        """
        return cast(pl.DataFrame, like(data, self.model.explain(data, covariates, label)))

    def plot_explanation(
        self, data: NewData, row: int = 0, covariates: StudyCovariates = None,
        *, label: Label | None = None,
    ) -> "Figure":  # fmt: skip
        """The largest parts of one row's score."""
        from hgr.plots.effects import plot_contributions

        rows = as_table(cast(TableLike, data)) if hasattr(data, "iloc") else data
        parts = self.explain(rows, covariates, label=label)
        if not -parts.height <= row < parts.height:
            raise InputError(f"There is no row {row} among {parts.height:,}.")
        title = str(self.target)
        if self.classes and label is None:
            two = len(self.classes) == 2
            label = self.classes[1 if two else self.predict_proba(data, covariates)[row].argmax()]
        title += "" if label is None else f" = {label}"
        title = title if self.model.amount_link.ceiling is None else f"log {title}"
        return plot_contributions(parts.row(row, named=True), title)


def label_array(labels: Sequence[Label]) -> Array:
    """Labels as an array, without turning the numbers among mixed ones into text."""
    kinds = {isinstance(label, str) for label in labels}
    return np.array(labels, dtype=object if len(kinds) > 1 else None)
