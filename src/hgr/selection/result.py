"""The result of `select`: the chosen columns, their model, and the evidence for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from hgr.base.arrays import Array, Floats
from hgr.base.text import shorten, text_table
from hgr.core.frames import Label
from hgr.errors import InputError
from hgr.model.additive import Effects, effects_table, label_array, read_floats
from hgr.model.link import Link, clipped

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from hgr.genome.panel import Panel


Findings = tuple[Floats, dict[str, str]]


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


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """The selected columns and their least-squares `model`.

    `lower_bound` is the set's in-sample correlation; the others are `held_out` when there were
    rows, and otherwise corrected for chance. A `numeric` target has `classes` too if it takes only
    two values.
    """

    target: str
    classes: tuple[Label, ...] | None
    numeric: bool
    model: Effects
    evidence: Evidence
    held_out: bool
    lower_bound: float
    n: float
    notes: tuple[str, ...]
    link: Link | None = None

    @property
    def correlations(self) -> Floats:
        """The correlation with the target as each column is added."""
        return self.evidence()[0]

    @property
    def left_out(self) -> dict[str, str]:
        """A reason for each other column of a table."""
        return self.evidence()[1]

    @property
    def features(self) -> list[str]:
        """The names, strongest first: each adds the most to those before it."""
        return list(self.model.columns)

    @property
    def correlation(self) -> float:
        """Of the whole selection with the target, given the covariates; 0 if it is empty."""
        return float(self.correlations[-1]) if len(self.correlations) else 0.0

    @property
    def panel(self) -> "Panel | None":
        """The selected SNPs, for a fit on genotypes."""
        return self.model.panel

    @property
    def coefficients(self) -> Floats:
        """The effect (levels, outputs) of every level of the selected columns."""
        return self.model.values

    def predict(self, data: Any, covariates: Any = None) -> Floats:
        """The least-squares fit, on the target's scale.

        For two labels it is the second's share, cut to [0, 1]; for more, (rows, classes).
        """
        fitted = self.model.predict(data, covariates)
        if self.numeric:
            return fitted[:, 0]
        return fitted[:, 0].clip(0, 1) if fitted.shape[1] == 1 else clipped(fitted)

    def h(self, data: Any, covariates: Any = None) -> Floats:
        """The separable function (rows, classes), before it is cut to [0, 1]."""
        return self.as_h(self.model.predict(data, covariates))

    def predict_proba(self, data: Any, covariates: Any = None) -> Floats:
        """Each class's probability: calibrated on genotypes, and for a table h cut to [0, 1]."""
        return (self.link or clipped)(self.h(data, covariates))

    def classify(self, data: Any, covariates: Any = None) -> Array:
        """The likeliest class of each row."""
        best = self.predict_proba(data, covariates).argmax(axis=1)
        return np.asarray(label_array(self.classes or ())[best])

    def as_h(self, fitted: Floats) -> Floats:
        """The model's outputs (rows, outputs) as one column for each class."""
        if self.classes is None:
            raise InputError(
                f"The target {self.target!r} is an amount, with no classes: use predict."
            )
        if self.numeric:
            low, high = map(float, self.classes)
            fitted = (fitted - low) / (high - low)
        return np.hstack([1 - fitted, fitted]) if fitted.shape[1] == 1 else fitted

    def to_frame(self) -> pl.DataFrame:
        """The correlation as each column is added. SNPs come with their alleles and effects."""
        steps = self._steps()
        if self.panel is None:
            return steps
        snps = self.panel.describe(self.coefficients, self.classes)
        rows = np.repeat(np.arange(steps.height), self.coefficients.shape[1])
        return snps.insert_column(3, steps["correlation"].gather(rows))

    def effects(self) -> pl.DataFrame:
        """What each level of each selected column adds to the prediction."""
        if self.panel is not None:
            return self.panel.effects(self.coefficients, self.classes)
        if self.model.schema is None:
            raise InputError("This selection was made on bare calls, so its levels have no names.")
        outputs = self.classes if self.classes and len(self.classes) > 2 else (self.target,)
        order = range(len(self.features))
        return effects_table(
            self.model.schema, self.coefficients, self.model.level_counts, outputs, order
        )

    def plot(self) -> "Figure":
        """The correlation as each column is added."""
        from hgr.plots.effects import plot_steps

        return plot_steps(self._steps(), self._measure)

    def plot_effects(self, columns: Sequence[str] | None = None) -> "Figure":
        """The effects of these columns, or of the strongest."""
        from hgr.plots.effects import plot_effects

        return plot_effects(self.effects(), columns)

    def _steps(self) -> pl.DataFrame:
        correlations = pl.Series("correlation", self.correlations, nan_to_null=True)
        return pl.DataFrame([pl.Series("column", self.features, pl.String), correlations])

    @property
    def _measure(self) -> str:
        return "held-out correlation" if self.held_out else "correlation corrected for chance"

    def __repr__(self) -> str:
        target, unit = shorten(self.target, 60), "column" if self.panel is None else "SNP"
        if not self.features:
            return f"No {unit} predicts {target} better than chance (n = {self.n:,.0f})."
        count = f"{len(self.features)} {unit}{'s' * (len(self.features) > 1)}"
        heading = f"{count} selected for {target}: {self._measure} {self.correlation:.3f}"
        frame = self.to_frame()
        if self.panel is not None:
            first_two = pl.col("partners").str.replace(r"^((?:[^,]*, ){2}).*", "${1}…")
            frame = frame.with_columns(first_two)
        return f"{heading} (n = {self.n:,.0f})\n{text_table(frame, 30)}"

    def to_state(self) -> dict[str, Any]:
        parts = {"model": self.model.to_state(), "link": self.link and self.link.to_state()}
        return vars(self) | parts | {"evidence": self.evidence()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Selection":
        model, numeric = Effects.from_state(state["model"]), bool(state["numeric"])
        labels = () if state["classes"] is None else tuple(state["classes"])
        correlations, reasons = state["evidence"]
        if numeric:
            sound = not labels or (len(labels) == 2 and float(labels[0]) < float(labels[1]))
        else:
            sound = len(labels) > 1 and all(isinstance(label, Label) for label in labels)
        outputs = len(labels) if len(labels) > 2 else 1
        if not sound or (correlations.shape, len(model.intercept)) != (
            (len(model.columns),),
            outputs,
        ):
            raise ValueError("the selection does not fit its model")
        bound, n = read_floats([state["lower_bound"], state["n"]], 2).tolist()
        return cls(
            target=str(state["target"]),
            classes=labels or None,
            numeric=numeric,
            model=model,
            evidence=Evidence(
                (correlations.astype(np.float64), {str(k): str(v) for k, v in reasons.items()})
            ),
            held_out=bool(state["held_out"]),
            lower_bound=bound,
            n=n,
            notes=tuple(map(str, state["notes"])),
            link=None if state["link"] is None else Link.from_state(state["link"], len(labels)),
        )
