"""The group-lasso path: which columns enter as the penalty falls, and what they predict."""

from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from hgr.base.arrays import Floats, Ints
from hgr.cluster import Client
from hgr.core.encoding import Types, Weights
from hgr.core.frames import Label, Name
from hgr.genome.genotypes import Genotypes
from hgr.genome.study import StudyCovariates
from hgr.model.additive import AdditiveModel, NewData
from hgr.prepare.inputs import Data, Groups, Target, prepare, require_target
from hgr.regression.least_squares import regression_of
from hgr.regression.solver import TOLERANCE, solve_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class LassoPath:
    """Solutions at falling `penalties`, each with its relative duality gap over all columns.

    `weights` has w_j for each candidate column, and 0 for one that could not be used. `columns`
    names the columns that were ever active, in order of entry, and `norms` [penalty, feature] is
    the standard deviation of each one's effect.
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

    @property
    def columns(self) -> list[Name]:
        return self.model.columns

    features = columns

    @property
    def n_active(self) -> Ints:
        return np.asarray(np.count_nonzero(self.norms, axis=1))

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
        return pl.DataFrame(
            {"penalty": self.penalties, "n_active": self.n_active, "gap": self.gaps}
        ).with_columns(entered=pl.Series(entered, dtype=pl.List(pl.String)))

    def plot(self, named: int = 8) -> "Figure":
        """Each column's effect against the penalty, with the first `named` in the legend."""
        from hgr.plots.effects import plot_path

        return plot_path(self, named)

    def __repr__(self) -> str:
        first = ", ".join(map(str, self.columns[:5])) + (", ..." if len(self.columns) > 5 else "")
        state = "" if self.converged else "NOT CONVERGED, "
        return (
            f"LassoPath(target {self.target!r}, {len(self.penalties)} penalties from "
            f"{self.penalties[0]:.3g} to {self.penalties[-1]:.3g}, {self.n_active[-1]:,} of "
            f"{len(self.weights):,} columns active at the end, {state}largest gap "
            f"{self.gaps.max():.1e}; first to enter: {first or 'none'})"
        )


def lasso_path(
    data: Data,
    target: Target = None,
    n_penalties: int = 100,
    min_ratio: float | None = None,
    covariates: StudyCovariates = None,
    *,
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
        data: A table, marginals, genotypes, or the paths of tables.
        target: A column's name or one value a row. Rows without one are left out. Over two
            classes are fitted as their whitened indicators.
        n_penalties: How many values of λ, evenly spaced in the logarithm from the least that
            selects nothing.
        min_ratio: The last λ over the first. By default 0.001 with more rows than features, else
            0.05. On many SNPs the path ends where up to 1,000 would enter by chance.
        covariates: Names of columns, or values for each row, that are fitted with no penalty.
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
    require_target(data, target)
    if isinstance(data, Genotypes):  # the objective has no kinship
        data = data.with_rules(mixed=False)
    # The objective is that of the table's own levels, and the penalty shrinks the rare ones.
    problem = prepare(
        data,
        target,
        covariates,
        weights=weights,
        groups=groups,
        types=types,
        client=client,
        min_count=0,
        packed=True,
    )
    regression = regression_of(problem, smooth)
    given = None if penalties is None else np.asarray(penalties, np.float64)
    path = solve_path(regression, given, n_penalties, min_ratio, max_active, tolerance)
    column_weights, positions = path.weights, path.columns
    if (study := problem.study) is not None:
        column_weights, positions = np.zeros(len(study.faults)), study.columns[positions]
        column_weights[study.columns] = path.weights
    return LassoPath(
        target=problem.target.key,
        classes=problem.classes if problem.has_classes else None,
        penalties=path.penalties,
        weights=column_weights,
        norms=path.norms * regression.target.scale,
        gaps=path.gaps,
        converged=bool(path.gaps.max() <= tolerance),
        model=regression.model(path.columns, path.coefficients),
        positions=positions,
        left_out=problem.left_out,
        notes=problem.notes,
    )
