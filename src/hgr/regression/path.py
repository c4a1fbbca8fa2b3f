"""The group-lasso path: which columns enter as the penalty falls, and what they predict."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from hgr.base.arrays import Floats, Ints
from hgr.base.display import Part, Tabular
from hgr.base.progress import track
from hgr.base.state import check, is_finite
from hgr.cluster import Client
from hgr.core.encoding import Types, Weights
from hgr.core.frames import Name
from hgr.core.values import Label
from hgr.errors import InputError
from hgr.genome.genotypes import Genotypes
from hgr.genome.study import StudyCovariates
from hgr.genome.summary import Summary
from hgr.model.additive import AdditiveModel, Fitted, NewData
from hgr.prepare.inputs import Data, Groups, Target, prepare, require_target
from hgr.regression.folds import FOLDS, folds_of
from hgr.regression.least_squares import Regression, RowRegression, regression_of
from hgr.regression.solver import TOLERANCE, solve_path
from hgr.regression.summary import SummaryRegression

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FOLD_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class LassoFit(Fitted):
    """The `model` at one `penalty` of a path."""

    model: AdditiveModel
    penalty: float

    def predict(self, data: NewData, covariates: StudyCovariates = None) -> Floats:
        """The target; for two classes the second's h, and for more that of each. None is cut."""
        scores = self.model.scores(data, covariates)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def effects(self) -> pl.DataFrame:
        """What each level adds to the prediction."""
        return self.model.effects()

    def __repr__(self) -> str:
        return f"LassoFit(target {self.target!r}, penalty {self.penalty:.3g})"


@dataclass(frozen=True, eq=False, repr=False)
class LassoPath(Tabular):
    """Solutions at falling `penalties`, each with its relative duality gap over all columns.

    `weights` has w_j for each candidate column, and 0 for one that could not be used. `columns`
    names the columns that were ever active, in order of entry, and `norms` [penalty, feature] is
    the standard deviation of each one's effect. After `choose=True`, `r2` is the share of the
    variance left by the covariates that each penalty explains on held-out rows.
    """

    target: Name
    classes: tuple[Label, ...] | None
    penalties: Floats
    weights: Floats
    norms: Floats
    gaps: Floats
    converged: bool
    model: AdditiveModel  # with an output for each penalty
    positions: Ints  # of its columns among the candidates
    left_out: dict[Name, str]
    notes: tuple[str, ...]
    r2: Floats | None = None

    @property
    def columns(self) -> list[Name]:
        return self.model.columns

    features = columns

    @property
    def n_active(self) -> Ints:
        return np.asarray(np.count_nonzero(self.norms, axis=1))

    @property
    def best(self) -> int:
        """The index of the penalty that did best on held-out rows."""
        if self.r2 is None:
            raise InputError("This path has chosen no penalty: fit it with choose=True.")
        return int(self.r2.argmax())

    def at(self, index: int | None = None) -> LassoFit:
        """The model at `penalties[index]`, or at the `best`."""
        count, model = len(self.penalties), self.model
        index = self.best if index is None else index
        if not -count <= index < count:
            raise InputError(f"There is no penalty {index} among {count}.")
        own = np.arange(len(model.intercept)).reshape(count, -1)[index]
        model = replace(
            model, intercept=model.intercept[own], values=model.values[:, own],
            slopes=None if model.slopes is None else model.slopes[:, own],
            numeric=self.classes is None, classes=self.classes,
        )  # fmt: skip
        return LassoFit(model, float(self.penalties[index]))

    def explain(
        self, data: NewData, covariates: StudyCovariates = None, *, index: int | None = None,
        label: Label | None = None,
    ) -> pl.DataFrame:  # fmt: skip
        """Each row's contribution from the intercept and each column, at `penalties[index]`. By
        default that is the `best`, or else the last."""
        index = -1 if index is None and self.r2 is None else index
        return self.at(index).explain(data, covariates, label=label)

    def active(self, index: int = -1) -> list[Name]:
        """The columns in use at `penalties[index]`, in order of entry."""
        return list(compress(self.columns, self.norms[index]))

    def predict(self, data: NewData, covariates: StudyCovariates = None) -> Floats:
        """[row, penalty] on the target's scale, and [row, penalty, class] for over two classes.

        A class is predicted by least squares on its indicator (the second of two), unclipped.
        """
        flat = self.model.scores(data, covariates)
        outputs = flat.shape[1] // len(self.penalties)
        return flat if outputs == 1 else flat.reshape(len(flat), len(self.penalties), outputs)

    def to_frame(self) -> pl.DataFrame:
        """A row a penalty, with the columns that first enter there."""
        entered: list[list[str]] = [[] for _ in self.penalties]
        for name, step in zip(self.columns, (self.norms > 0).argmax(axis=0), strict=True):
            entered[step].append(str(name))
        figures = {"penalty": self.penalties, "n_active": self.n_active, "gap": self.gaps}
        return pl.DataFrame(figures | ({} if self.r2 is None else {"r2": self.r2})).with_columns(
            entered=pl.Series(entered, dtype=pl.List(pl.String))
        )

    def plot(self, named: int = 8) -> "Figure":
        """Each column's effect against the penalty, with the first `named` in the legend."""
        from hgr.plots.effects import plot_path

        return plot_path(self, named)

    def _parts(self) -> Iterator[Part]:
        first = ", ".join(map(str, self.columns[:5])) + (", ..." if len(self.columns) > 5 else "")
        state = "" if self.converged else "NOT CONVERGED, "
        if self.r2 is not None:
            state += f"held-out r² {self.r2.max():.3f} with {self.n_active[self.best]:,}, "
        yield (
            f"LassoPath(target {self.target!r}, {len(self.penalties)} penalties from "
            f"{self.penalties[0]:.3g} to {self.penalties[-1]:.3g}, {self.n_active[-1]:,} of "
            f"{len(self.weights):,} columns active at the end, {state}largest gap "
            f"{self.gaps.max():.1e}; first to enter: {first or 'none'})"
        )

    def validate(self) -> None:
        count, classes = len(self.penalties), len(self.classes or ())
        sound = (
            count
            and len(self.model.intercept) == count * (classes if classes > 2 else 1)
            and classes != 1
            and is_finite(self.norms, count, len(self.columns))
            and all(
                is_finite(a, count) for a in (self.penalties, self.gaps, self.r2) if a is not None
            )
        )
        check(sound, "the path does not fit its model")


def lasso_path(
    data: Data | Summary,
    target: Target = None,
    n_penalties: int = 100,
    min_ratio: float | None = None,
    covariates: StudyCovariates = None,
    *,
    choose: bool = False,
    penalties: ArrayLike | None = None,
    max_active: int | None = None,
    tolerance: float = TOLERANCE,
    weights: Weights = None,
    groups: Groups = None,
    types: Types | None = None,
    smooth: int | None = None,
    client: Client | None = None,
) -> LassoPath:
    """Minimise `mean((y - b - covariates·c - Σ f_j(x_j))²) / 2 + λ Σ w_j sd(f_j)` for falling λ.

    Args:
        data: A table, marginals, genotypes, summary statistics, or the paths of tables.
        target: A column's name or one value a row. Rows without one are left out. Over two
            classes are fitted as their whitened indicators.
        n_penalties: How many values of λ, evenly spaced in the logarithm from the least that
            selects nothing.
        min_ratio: The last λ over the first. By default the path ends well past the λ that is
            estimated to predict best, and at 0.001 with few features for the rows.
        covariates: Names of columns, or values for each row, that are fitted with no penalty.
        choose: Also score each λ on five folds, which keep units and families together.
        penalties: The values of λ, largest first, in place of `n_penalties` and `min_ratio`.
        max_active: End the path once this many columns are active.
        tolerance: The relative duality gap to reach at each penalty.
        weights: Row weights, or their column's name.
        groups: Each row's independent unit. By default they are found from the data.
        types: "numeric", "categorical" or "ignore" for the columns to read otherwise.
        smooth: How many smooth functions make a numeric column's effect; 2 to 12 by default,
            growing with the rows.
        client: A Dask client, whose workers read the files or share out the SNPs.
    """
    regression: Regression
    problem = None
    if isinstance(data, Summary):
        data.refuse(
            target=target, covariates=covariates, weights=weights, groups=groups, types=types,
            smooth=smooth, client=client,
        )  # fmt: skip
        regression, notes = SummaryRegression(data), data.notes
    else:
        require_target(data, target)
        if isinstance(data, Genotypes) and not choose:  # a kinship serves only to find families
            data = data.with_rules(mixed=False)
        # The objective is that of the table's own levels, and the penalty shrinks the rare ones.
        problem = prepare(
            data, target, covariates, weights=weights, groups=groups, types=types, client=client,
            min_count=0, packed=True,
        )  # fmt: skip
        regression = regression_of(problem, smooth)
        notes = problem.notes if problem.study is None else problem.study.plain_notes
    if choose and not isinstance(regression, RowRegression):
        raise InputError("Choosing a penalty needs rows to hold out, and marginals hold none.")
    given = None if penalties is None else np.asarray(penalties, np.float64)
    path = solve_path(regression, given, n_penalties, min_ratio, max_active, tolerance)
    column_weights, positions = path.weights, path.columns
    if problem and (study := problem.study) is not None:
        column_weights, positions = np.zeros(len(study.faults)), study.columns[positions]
        column_weights[study.columns] = path.weights
    model = regression.model(path.columns, path.coefficients)
    return LassoPath(
        target=model.target,
        classes=problem.classes if problem and problem.has_classes else None,
        penalties=path.penalties,
        weights=column_weights,
        norms=path.norms * regression.target.scale,
        gaps=path.gaps,
        converged=bool(path.gaps.max() <= tolerance),
        model=model,
        positions=positions,
        left_out=problem.left_out if problem else {},
        notes=notes,
        r2=_held_out_r2(regression, path.penalties, tolerance) if choose else None,
    )


def _held_out_r2(regression: Regression, penalties: Floats, tolerance: float) -> Floats:
    assert isinstance(regression, RowRegression)
    folds, whiten = folds_of(regression, [1 / FOLDS] * FOLDS)[0], regression.target.whiten
    if len(folds) < 2:
        raise InputError("There are too few rows to choose a penalty on.")
    losses = np.zeros(len(penalties) + 1)
    for rows, weights in track(folds, "Checking on held-out rows", len(folds)):
        train, test = regression.split(rows, weights)
        # The noise in a gradient, which a penalty must match, grows as the rows get fewer.
        scaled = penalties * np.sqrt(regression.n / train.n)
        path = solve_path(train, scaled, tolerance=max(tolerance, _FOLD_TOLERANCE))
        stack = np.concatenate([np.zeros_like(path.coefficients[:1]), path.coefficients])
        stack = stack[np.arange(len(losses)).clip(max=len(stack) - 1)]  # it may stop for memory
        predicted = test.predict(train, path.columns, stack).reshape(len(rows), len(losses), -1)
        squares = np.square((test.y[:, None] - predicted) @ whiten).sum(axis=2)
        losses += squares.sum(axis=0) if test.weights is None else test.weights @ squares
    return np.asarray(1 - losses[1:] / losses[0])
