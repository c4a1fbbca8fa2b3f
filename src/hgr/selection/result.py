"""The result of `select`: the chosen columns, their model, and the evidence for them."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from hgr.base.arrays import Floats
from hgr.base.display import Listing, Part, Tabular
from hgr.base.state import check, from_state, to_state
from hgr.base.stats import GENOME_WIDE
from hgr.base.text import shorten
from hgr.core.frames import Name
from hgr.genome.panel import Panel
from hgr.genome.study import StudyCovariates
from hgr.model.additive import AdditiveModel, Fitted, NewData
from hgr.model.link import clipped

if TYPE_CHECKING:
    from matplotlib.figure import Figure


Findings = tuple[Floats, dict[Name, str]]


class Evidence:
    """The correlations and the reasons, or a function that works them out when first asked.

    Five more searches cost several times the first, and a pipeline never looks at them.
    """

    def __init__(self, findings: Findings | Callable[[], Findings]) -> None:
        self._findings = findings

    def __call__(self) -> Findings:
        found = self._findings
        self._findings = findings = found() if callable(found) else found  # lets go of the rows
        return findings

    def __reduce__(self) -> tuple[type, tuple[Findings]]:
        return Evidence, (self(),)

    def to_state(self) -> object:
        return to_state(self())

    @classmethod
    def from_state(cls, state: object) -> "Evidence":
        return cls(from_state(tuple[Floats, dict[Name, str]], state))


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Fitted, Tabular):
    """The selected columns and their least-squares `model`.

    `lower_bound` is the set's in-sample correlation; the others are `held_out` when there were
    rows, and otherwise corrected for chance.
    """

    model: AdditiveModel
    evidence: Evidence
    held_out: bool
    lower_bound: float
    n: float
    notes: tuple[str, ...]
    converged: bool = True
    log10_p: Floats | None = None  # from summary statistics: of each SNP, given the others

    @property
    def features(self) -> list[Name]:
        """The names, strongest first: each adds the most to those before it."""
        return self.columns

    @property
    def correlations(self) -> Floats:
        """The correlation with the target as each column is added."""
        return self.evidence()[0]

    @property
    def correlation(self) -> float:
        """Of the whole selection with the target, given the covariates; 0 if it is empty."""
        return float(self.correlations[-1]) if len(self.correlations) else 0.0

    @property
    def left_out(self) -> dict[Name, str]:
        """A reason for each other column of a table."""
        return self.evidence()[1]

    @property
    def panel(self) -> Panel | None:
        """The selected SNPs, for a fit on genotypes."""
        return self.model.panel

    @property
    def credible_sets(self) -> dict[str, dict[str, float]]:
        """For each selected SNP, the fewest that hold its signal's cause with 95% probability, and
        the probability of each."""
        panel = self.panel
        return dict(zip(panel.names, panel.credible_sets, strict=False)) if panel else {}

    @property
    def coefficients(self) -> Floats:
        """The effect (levels, outputs) of every level of the selected columns."""
        return self.model.values

    def predict(self, data: NewData, covariates: StudyCovariates = None) -> Floats:
        """The least-squares fit, on the target's scale.

        For two labels it is the second's share, cut to [0, 1]; for more, (rows, classes).
        """
        scores = self.model.scores(data, covariates)
        if self.model.numeric:
            return self.model.amounts(scores)
        return scores[:, 0].clip(0, 1) if scores.shape[1] == 1 else clipped(scores)

    def to_frame(self) -> pl.DataFrame:
        """The correlation as each column is added. SNPs come with their alleles and effects."""
        steps = self._steps()
        if self.panel is None:
            return steps
        snps = self.panel.describe(self.coefficients, self.classes)
        rows = np.repeat(np.arange(steps.height), self.coefficients.shape[1])
        if self.log10_p is not None:
            effects = self.coefficients.reshape(-1, 4)
            snps = snps.select(
                "id", "chromosome", "position", *self.panel.variants.select("a1", "a2"),
                pl.Series("beta", effects[:, 1] - effects[:, 0]),
                pl.Series("p_value", 10**-self.log10_p), "credible_set",
            )  # fmt: skip
        return snps.insert_column(3, steps["correlation"].gather(rows))

    def effects(self) -> pl.DataFrame:
        """What each level of each selected column adds to the prediction."""
        return self.model.effects()

    def plot(self) -> "Figure":
        """The correlation as each column is added."""
        from hgr.plots.effects import plot_steps

        return plot_steps(self._steps(), self._measure)

    def plot_effects(self, columns: Sequence[Name] | None = None) -> "Figure":
        """The effects of these columns, or of the strongest."""
        return self.model.plot(columns)

    def _steps(self) -> pl.DataFrame:
        correlations = pl.Series("correlation", self.correlations, nan_to_null=True)
        return pl.DataFrame(
            [pl.Series("column", [*map(str, self.columns)], pl.String), correlations]
        )

    @property
    def _measure(self) -> str:
        return "held-out correlation" if self.held_out else "correlation corrected for chance"

    def summary(self) -> str:
        target, unit = shorten(self.target, 60), "column" if self.panel is None else "SNP"
        if self.log10_p is not None:
            passing = np.sum(self.log10_p >= -np.log10(GENOME_WIDE))
            return (
                f"{len(self.columns):,} SNP{'s' * (len(self.columns) != 1)} selected for {target} "
                f"from summary statistics, {passing:,} with a joint p < {GENOME_WIDE:g}"
            )
        if not self.columns:
            return f"No {unit} predicts {target} better than chance (n = {self.n:,.0f})."
        count = f"{len(self.columns)} {unit}{'s' * (len(self.columns) > 1)}"
        state = "" if self.converged else "; the search stopped early"
        figure = f"{self._measure} {self.correlation:.3f} (n = {self.n:,.0f})"
        return f"{count} selected for {target}: {figure}{state}"

    def _parts(self) -> Iterator[Part]:
        yield from (self.summary(), *self.notes)
        if self.columns:
            frame = self.to_frame()
            if self.panel is not None:
                few = [re.sub(r"^((?:[^,]*, ){2}).*", r"\1…", text) for text in frame[:, -1]]
                frame.replace_column(-1, pl.Series(frame.columns[-1], few))
            yield Listing(frame, 30)

    def validate(self) -> None:
        outputs = len(self.classes) if self.classes and len(self.classes) > 2 else 1
        sound = (
            self.correlations.shape == (len(self.columns),) and len(self.model.intercept) == outputs
        )
        if self.log10_p is not None:
            sound &= self.log10_p.shape == (len(self.credible_sets),) == (len(self.columns),)
        check(sound, "the selection does not fit its model")
