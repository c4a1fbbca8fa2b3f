"""What `fit` gives for genotypes or summary statistics."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np
import polars as pl

from hgr.base.arrays import Floats
from hgr.base.display import Listing, Part, Tabular
from hgr.base.state import check
from hgr.base.text import shorten
from hgr.core.frames import take_rows
from hgr.core.values import Label
from hgr.errors import InputError
from hgr.genome.genotypes import Genotypes
from hgr.genome.packed import LEVELS
from hgr.genome.panel import Panel
from hgr.genome.study import StudyCovariates
from hgr.model.additive import COVARIATES, INTERCEPT, AdditiveModel, Fitted, NewData

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Polygenic(Fitted, Tabular):
    """A `model` on every usable SNP. Its score is on the trait's scale, or in log odds for cases.

    `r2` is the squared correlation of the SNPs' score with the trait, after the covariates. `auc`
    is that of the whole model. Both are from people left out of the fit, so summary statistics
    have neither. `n` is NaN where those give no sample size.
    """

    model: AdditiveModel
    n: float
    r2: float | None = None
    auc: float | None = None
    notes: tuple[str, ...] = ()
    converged: bool = True

    @property
    def panel(self) -> Panel:
        return cast(Panel, self.model.panel)

    @property
    def n_snps(self) -> int:
        return len(self.panel.counts)

    def predict(self, data: NewData, covariates: StudyCovariates = None) -> Floats:
        """The trait, or the probability of the second of two classes."""
        scores = self.model.scores(data, covariates)
        return self.model.probabilities(scores)[:, 1] if self.classes else scores[:, 0]

    h = Fitted.predict_proba

    def explain(
        self, data: NewData, covariates: StudyCovariates = None, *, label: Label | None = None
    ) -> pl.DataFrame:
        """A column for the intercept, each chromosome and the covariates, which add up to each
        person's score."""
        if label is not None and label not in (self.classes or ())[1:]:
            raise InputError(f"The score of {self.target!r} is not that of a class {label!r}.")
        model, cohort = self.model, self.panel.match(cast(Genotypes, data), covariates)
        parts = {INTERCEPT: np.full(cohort.design.n_rows, model.intercept[0])}
        chromosomes = self.panel.variants["chromosome"]
        for name in chromosomes.unique(maintain_order=True):
            own = (chromosomes == name).to_numpy().repeat(LEVELS)[:, None]
            parts[f"chromosome {name}"] = cohort.scores(model.values * own)[:, 0]
        if model.slopes is not None and len(model.slopes):
            parts[COVARIATES] = cohort.covariates @ model.slopes[:, 0]
        return pl.DataFrame(parts)

    def to_frame(self, top: int | None = None) -> pl.DataFrame:
        """Each SNP's alleles and effects, by their standard deviation; or only the `top` rows."""
        strengths = self.model.strengths()
        rows = np.argsort(-strengths, kind="stable")[:top]
        panel = self.panel
        panel = replace(panel, variants=take_rows(panel.variants, rows), counts=panel.counts[rows])
        frame = panel.describe(self.model.values.reshape(-1, LEVELS)[rows].ravel())
        return frame.insert_column(3, pl.Series("strength", strengths[rows]))

    def effects(self) -> pl.DataFrame:
        """What each genotype of each SNP adds to the score."""
        return self.model.effects()

    def plot(self) -> "Figure":
        """The standard deviation of each SNP's effect, along the genome."""
        from hgr.plots.genome import plot_strengths

        return plot_strengths(self.panel.variants, self.model.strengths(), str(self.target))

    def summary(self) -> str:
        text = f"Polygenic model of {shorten(self.target, 60)} on {self.n_snps:,} SNPs"
        text += "" if math.isnan(self.n) else f" (n = {self.n:,.0f})"
        text += ", from summary statistics" if self.r2 is None else f": held-out r² {self.r2:.3f}"
        text += "" if self.auc is None else f", AUC {self.auc:.3f}"
        return text + "; not converged" * (not self.converged)

    def _parts(self) -> Iterator[Part]:
        yield from (self.summary(), *self.notes)
        yield Listing(self.to_frame(10))

    def validate(self) -> None:
        sound = self.model.panel is not None and self.n_snps and len(self.model.intercept) == 1
        check(sound and (self.model.link or not self.classes), "the model is not polygenic")
