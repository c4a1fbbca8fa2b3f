"""The group-lasso path: which columns enter as the penalty falls, and what they predict."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from hgr.base.arrays import Floats, Ints
from hgr.core.encoding import Types
from hgr.core.frames import Label
from hgr.model.additive import Effects
from hgr.regression.problem import make_problem
from hgr.regression.solver import TOLERANCE, solve_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class LassoPath:
    """Solutions at falling `penalties`, each with its relative duality gap over all columns.

    `weights` has w_j for each candidate column, and 0 for one that could not be used. `features`
    names the columns that were ever active, in order of entry, and `norms` [penalty, feature] is
    the standard deviation of each one's effect.
    """

    target: str
    classes: tuple[Label, ...] | None
    penalties: Floats
    weights: Floats
    norms: Floats
    gaps: Floats
    converged: bool
    effects: Effects
    notes: tuple[str, ...] = ()

    @property
    def features(self) -> list[str]:
        return list(self.effects.columns)

    @property
    def n_active(self) -> Ints:
        return np.asarray(np.count_nonzero(self.norms, axis=1))

    def active(self, index: int = -1) -> list[str]:
        """The columns in use at `penalties[index]`, in order of entry."""
        return [self.effects.columns[j] for j in np.flatnonzero(self.norms[index])]

    def predict(self, data: Any, covariates: Any = None) -> Floats:
        """[row, penalty] on the target's scale, and [row, penalty, class] for over two classes.

        A class is predicted by least squares on its indicator (the second of two), unclipped.
        """
        flat = self.effects.predict(data, covariates)
        outputs = flat.shape[1] // len(self.penalties)
        return flat if outputs == 1 else flat.reshape(len(flat), len(self.penalties), outputs)

    def to_frame(self) -> pl.DataFrame:
        """A row a penalty, with the columns that first enter there."""
        entered: list[list[str]] = [[] for _ in self.penalties]
        for name, step in zip(self.features, (self.norms > 0).argmax(axis=0), strict=True):
            entered[step].append(name)
        return pl.DataFrame(
            {"penalty": self.penalties, "n_active": self.n_active, "gap": self.gaps}
        ).with_columns(entered=pl.Series(entered, dtype=pl.List(pl.String)))

    def plot(self, named: int = 8) -> "Figure":
        """Each column's effect against the penalty, with the first `named` in the legend."""
        from hgr.plots.effects import plot_path

        return plot_path(self, named)

    def __repr__(self) -> str:
        first = ", ".join(self.features[:5]) + (", ..." if len(self.features) > 5 else "")
        state = "" if self.converged else "NOT CONVERGED, "
        return (
            f"LassoPath(target {self.target!r}, {len(self.penalties)} penalties from "
            f"{self.penalties[0]:.3g} to {self.penalties[-1]:.3g}, {self.n_active[-1]:,} of "
            f"{len(self.weights):,} columns active at the end, {state}largest gap "
            f"{self.gaps.max():.1e}; first to enter: {first or 'none'})"
        )


def lasso_path(
    data: Any,
    target: Any = None,
    n_penalties: int = 100,
    min_ratio: float | None = None,
    covariates: Any = None,
    *,
    penalties: ArrayLike | None = None,
    max_active: int | None = None,
    tolerance: float = TOLERANCE,
    weights: Any = None,
    types: Types | None = None,
    smooth: int | None = None,
    client: Any = None,
) -> LassoPath:
    """Minimise `mean((y - b - covariates·c - Σ f_j(x_j))²) / 2 + λ Σ w_j sd(f_j)` for falling λ.

    Args:
        data: A table, marginals, genotypes, or the paths of tables to count in bounded memory.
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
        types: "numeric", "categorical" or "ignore" for the columns to read otherwise.
        smooth: How many smooth functions make a numeric column's effect; 2 to 12 by default,
            growing with the rows.
        client: A Dask client, whose workers share out the SNPs.
    """
    problem = make_problem(
        data, target, covariates, weights=weights, types=types, smooth=smooth, client=client
    )
    given = None if penalties is None else np.asarray(penalties, np.float64)
    path = solve_path(problem, given, n_penalties, min_ratio, max_active, tolerance)
    study, column_weights = problem.study, path.weights
    if study is not None:
        column_weights = np.zeros(data.shape[1])
        column_weights[study.columns] = path.weights
    return LassoPath(
        target=problem.target.name,
        classes=problem.target.classes,
        penalties=path.penalties,
        weights=column_weights,
        norms=path.norms * problem.target.scale,
        gaps=path.gaps,
        converged=bool(path.gaps.max() <= tolerance),
        effects=problem.effects(path.columns, path.coefficients),
        notes=() if study is None else tuple(study.notes),
    )
