"""The few columns that predict a target: the best subset, refitted and checked on other rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from hgr.core.arrays import Array, Floats
from hgr.core.encoding import Types
from hgr.core.frames import Label, label_of
from hgr.errors import InputError
from hgr.genome.genotypes import Genotypes
from hgr.renyi.calibration import Link, clipped, link_from_rows
from hgr.renyi.effects import Effects
from hgr.renyi.labelled import counted_if_files
from hgr.renyi.problem import Problem, RowProblem, make_problem
from hgr.renyi.reasons import why_left_out
from hgr.renyi.search import search
from hgr.renyi.summary import effects_table, label_array, read_floats
from hgr.renyi.validation import corrected_curve, held_out_curve, top_correlations
from hgr.text import shorten, text_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from hgr.genome.panel import Panel

MAX_K = 2_000
_GENOTYPES = ("major/major", "major/minor", "minor/minor")


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """The selected columns and their least-squares `model`.

    `correlations[m]` is the correlation with the target once m + 1 columns are in: `held_out`
    when there were rows, and otherwise corrected for chance. `lower_bound` is the set's
    in-sample figure. A `numeric` target has `classes` too if it takes only two values.
    `left_out` gives a reason for each other column of a table.
    """

    target: str
    classes: tuple[Label, ...] | None
    numeric: bool
    model: Effects
    correlations: Floats
    held_out: bool
    lower_bound: float
    n: float
    left_out: dict[str, str]
    notes: tuple[str, ...]
    link: Link | None = None

    @property
    def features(self) -> list[str]:
        """The names, strongest first: each adds the most to those before it."""
        return list(self.model.columns)

    @property
    def correlation(self) -> float:
        """Of the whole selection with the target, given the covariates; 0 if nothing is selected."""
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
        return self._as_h(self.model.predict(data, covariates))

    def predict_proba(self, data: Any, covariates: Any = None) -> Floats:
        """The probability of each class: calibrated on genotypes, and for a table h cut to [0, 1]."""
        return (self.link or clipped)(self.h(data, covariates))

    def classify(self, data: Any, covariates: Any = None) -> Array:
        """The likeliest class of each row."""
        return label_array(self.classes or ())[self.predict_proba(data, covariates).argmax(axis=1)]

    def _as_h(self, fitted: Floats) -> Floats:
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
            snps = self.panel.describe(self.coefficients, self.classes)
            kept = [name for name in ("id", "class") if name in snps.columns]
            long = snps.unpivot(_GENOTYPES, index=kept, variable_name="level", value_name="effect")
            order = np.arange(long.height).reshape(len(_GENOTYPES), -1).T.ravel()
            return long[order].rename({"id": "column"})
        if self.model.schema is None:
            raise InputError("This selection was made on bare calls, so its levels have no names.")
        outputs = self.classes if self.classes and len(self.classes) > 2 else (self.target,)
        order = range(len(self.features))
        return effects_table(
            self.model.schema, self.coefficients, self.model.level_counts, outputs, order
        )

    def plot(self) -> "Figure":
        """The correlation as each column is added."""
        from hgr.report.effects import plot_steps

        return plot_steps(self._steps(), self._measure)

    def plot_effects(self, columns: Sequence[str] | None = None) -> "Figure":
        """The effects of these columns, or of the strongest."""
        from hgr.report.effects import plot_effects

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
        return f"{heading} (n = {self.n:,.0f})\n{text_table(self.to_frame(), 30)}"

    def to_state(self) -> dict[str, Any]:
        return vars(self) | {
            "model": self.model.to_state(),
            "link": self.link and self.link.to_state(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Selection":
        model = Effects.from_state(state["model"])
        classes = None if state["classes"] is None else tuple(state["classes"])
        correlations = state["correlations"].astype(np.float64)
        sound = (
            correlations.shape == (len(model.columns),)
            and len(model.intercept) == (len(classes) if classes and len(classes) > 2 else 1)
            and (
                classes is None or (len(classes) > 1 and all(isinstance(c, Label) for c in classes))
            )
        )
        if not sound:
            raise ValueError("the selection does not fit its model")
        bound, n = read_floats([state["lower_bound"], state["n"]], 2).tolist()
        left_out = {str(name): str(why) for name, why in state["left_out"].items()}
        held_out, notes = bool(state["held_out"]), tuple(map(str, state["notes"]))
        numeric = bool(state["numeric"])
        if numeric != (classes is None) and not (numeric and classes and classes[0] < classes[1]):  # type: ignore[operator]
            raise ValueError("the classes do not fit the target")
        link = None if state["link"] is None else Link.from_state(state["link"], len(classes or ()))
        target = str(state["target"])
        return cls(
            target, classes, numeric, model, correlations, held_out, bound, n, left_out, notes, link
        )


def select(
    data: Any,
    target: Any = None,
    k: int | None = None,
    covariates: Any = None,
    *,
    weights: Any = None,
    types: Types | None = None,
    smooth: int | None = None,
    client: Any = None,
) -> Selection:
    """Find the `k` columns whose additive effects predict `target` best, and refit them.

    Args:
        data: A table, marginals, genotypes, or the paths of tables to count in bounded memory.
        target: A column's name or one value a row. Rows without one are left out.
        k: How many columns. By default, the fewest that do as well on held-out rows as any
            number does, which on noise is none.
        covariates: Names of columns, or values for each row, that are always in the model.
        weights: Row weights, or their column's name. A weight of 2 is the row written twice.
        types: "numeric", "categorical" or "ignore" for the columns to read otherwise.
        smooth: How many smooth functions make a numeric column's effect.
        client: A Dask client, to count files or sweep SNPs on a cluster.
    """
    if k is not None and not (isinstance(k, int | np.integer) and 1 <= k <= MAX_K):
        raise InputError(f"k must be a whole number from 1 to {MAX_K:,}, not {k!r}.")
    given = data
    data, weights, types = counted_if_files(data, weights, types, client)
    client = client if data is given else None
    problem = make_problem(
        data, target, covariates, weights=weights, types=types, smooth=smooth, client=client
    )
    if problem.n <= 1 + 1e-6 and (k is None or isinstance(problem, RowProblem)):
        raise InputError(
            "The weights sum to 1 or less, and selection needs them as counts of rows."
        )
    fair = k is None
    ranking = search(problem, k, fair=fair, thorough=not fair)
    size = len(ranking.columns)
    if isinstance(problem, RowProblem) and size:
        curve = held_out_curve(problem, size, fair)
    else:
        curve = corrected_curve(problem, ranking)
    if k is None and (size := curve.worthwhile_size()) + len(ranking.columns):
        ranking = search(problem, size, fair=True, thorough=True)
        if not isinstance(problem, RowProblem):
            curve = corrected_curve(problem, ranking)
    correlations = np.full(max(curve.sizes[-1], size) + 1, np.nan)
    correlations[curve.sizes] = curve.correlations
    notes = list(problem.study.notes if problem.study else _target_notes(problem))
    if k is not None and size < k:
        notes.append(f"Only {size} columns can be used, fewer than the {k} asked for.")
    selection = Selection(
        target=problem.target.name,
        classes=_classes(problem),
        numeric=problem.target.classes is None,
        model=problem.effects(ranking.columns, ranking.coefficients(size), partners=True),
        correlations=correlations[1 : size + 1],
        held_out=isinstance(problem, RowProblem),
        lower_bound=float(top_correlations(problem, ranking.steps().sum(axis=0)[None])[0]),
        n=problem.n,
        left_out={} if isinstance(data, Genotypes) else why_left_out(problem, ranking),
        notes=tuple(notes),
    )
    if isinstance(problem, RowProblem) and problem.study and selection.classes:
        return _calibrated(selection, problem)
    return selection


def _target_notes(problem: Problem) -> list[str]:
    if not isinstance(problem, RowProblem) or problem.target.classes is not None:
        return []
    y = problem.y[:, 0]
    if (y % 1).any() or not 2 < len(values := np.unique(y)) <= 10:
        return []
    return [
        f"The {len(values)} values of {problem.target.name!r} are read as amounts; "
        "if they name classes, mark it categorical."
    ]


def _classes(problem: Problem) -> tuple[Label, ...] | None:
    """The target's labels, or its values if it is a number that takes only two."""
    if problem.target.classes is not None or not isinstance(problem, RowProblem):
        return problem.target.classes
    low, high = problem.y.min(), problem.y.max()
    two_valued = ((problem.y == low) | (problem.y == high)).all()
    return (label_of(low, "number"), label_of(high, "number")) if two_valued else None


def _calibrated(selection: Selection, problem: RowProblem) -> Selection:
    """With the link that fits each row's h, once moved back by as much as the held-out folds lost."""
    h, truth = selection._as_h(problem.predict(selection.model)), selection._as_h(problem.y)
    inside = selection.lower_bound**2
    h -= max(inside - selection.correlation**2, 0) / max(1 - inside, 1e-9) * (truth - h)
    return replace(selection, link=link_from_rows(h.T, truth.argmax(axis=1), np.ones(len(h))))
