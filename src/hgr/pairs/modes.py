"""The modal decomposition of a given table, which is also its correspondence analysis."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from hgr.core.arrays import Floats
from hgr.core.frames import Label
from hgr.errors import InputError
from hgr.pairs.crosstab import MAX_DENSE_CELLS, Crosstab, as_crosstab, check_dense, dense
from hgr.pairs.svd import leading_modes, squared, whiten
from hgr.text import text_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Points:
    """The rows or the columns of a table as points. Arrays are (levels, modes).

    An empty level sits at the origin.
    """

    labels: tuple[Label, ...]
    masses: Floats
    scores: Floats  # f or g, the standard coordinates
    coordinates: Floats  # the principal coordinates, σ times the scores
    squared_distances: Floats  # χ² distances from the average profile

    @property
    def empty(self) -> tuple[Label, ...]:
        """The labels with no counts."""
        return tuple(self.labels[i] for i in np.flatnonzero(self.masses == 0))

    @property
    def contributions(self) -> Floats:
        """Each level's share of each mode."""
        return self.masses[:, None] * self.scores**2

    @property
    def squared_cosines(self) -> Floats:
        """Each mode's share of each level's squared distance."""
        away = self.squared_distances[:, None]
        return np.divide(
            self.coordinates**2, away, out=np.zeros(self.scores.shape), where=away > 1e-14
        )

    def to_frame(self) -> pl.DataFrame:
        parts = {
            "score": self.scores,
            "coordinate": self.coordinates,
            "contribution": self.contributions,
            "squared cosine": self.squared_cosines,
        }
        columns = {
            f"{name} {i + 1}": c for name, part in parts.items() for i, c in enumerate(part.T)
        }
        return pl.DataFrame(
            {"label": [str(x) for x in self.labels], "mass": self.masses, **columns}
        )

    def __repr__(self) -> str:
        return text_table(self.to_frame()[:, : 2 + min(self.scores.shape[1], 4)])


@dataclass(frozen=True, eq=False)
class Modes:
    """P(x, y) = P(x) P(y) (1 + Σ σ_i f_i(x) g_i(y)), strongest mode first."""

    table: Crosstab
    singular_values: Floats
    rows: Points
    columns: Points

    @property
    def f(self) -> Floats:
        """(rows, modes) functions with mean 0 and variance 1."""
        return self.rows.scores

    @property
    def g(self) -> Floats:
        """(columns, modes) functions with mean 0 and variance 1."""
        return self.columns.scores

    @property
    def inertias(self) -> Floats:
        return self.singular_values**2

    @property
    def total_inertia(self) -> float:
        """Σσ² over all modes, also those that were not asked for."""
        return float(self.rows.masses @ self.rows.squared_distances)

    @property
    def explained(self) -> Floats:
        """Each mode's share of the total inertia."""
        return self.inertias / max(self.total_inertia, 1e-14)

    @property
    def chi_square(self) -> float:
        """Pearson's statistic."""
        return self.table.n * self.total_inertia

    def rho(self, k: int = 1) -> float:
        """The generalised maximal correlation ρ_k = σ_1 + … + σ_k (eq. 1)."""
        return float(self.singular_values[: self._rank(k)].sum())

    def dependence_matrix(self) -> Floats:
        """The canonical dependence matrix (eq. 3), with the table's own rows as rows."""
        joint = dense(self.table.counts) / self.table.n
        product = np.outer(self.rows.masses, self.columns.masses)
        return np.divide(joint - product, np.sqrt(product), out=joint, where=product > 0)

    def reconstruct(self, k: int | None = None) -> Floats:
        """The counts as the first k modes give them (eq. 5). Few modes can give negative ones."""
        if not isinstance(self.table.counts, np.ndarray):
            check_dense(self.table.shape)
        k = self._rank(k)
        lift = 1 + self.rows.coordinates[:, :k] @ self.g[:, :k].T
        return self.table.n * np.outer(self.rows.masses, self.columns.masses) * lift

    def supplementary_rows(self, counts: Any) -> Floats:
        """The coordinates of further rows of counts, which do not move the modes."""
        return _project(counts, self.columns)

    def supplementary_columns(self, counts: Any) -> Floats:
        """The coordinates of further columns, each given as a row of counts over the rows."""
        return _project(counts, self.rows)

    def to_frame(self) -> pl.DataFrame:
        return pl.DataFrame(
            {
                "mode": np.arange(1, len(self.singular_values) + 1),
                "singular value": self.singular_values,
                "inertia": self.inertias,
                "share": self.explained,
                "cumulative share": self.explained.cumsum(),
            }
        )

    def plot(self, first: int = 1, second: int = 2) -> "Figure":
        """The biplot: rows and columns in principal coordinates on two modes, counted from 1."""
        from hgr.report.modes import biplot

        return biplot(self, first, second)

    def plot_scree(self) -> "Figure":
        """Each mode's share of the inertia."""
        from hgr.report.modes import scree

        return scree(self)

    def _rank(self, k: int | None) -> int:
        have = len(self.singular_values)
        if k is not None and not 0 <= k <= have:
            raise InputError(f"k must be from 0 to the {have} modes at hand, not {k}.")
        return have if k is None else k

    def __repr__(self) -> str:
        rows, columns = self.table.shape
        lines = [
            f"Modes of a {rows:,} x {columns:,} table, n = {self.table.n:,.10g}, "
            f"χ² = {self.chi_square:,.2f}",
            text_table(self.to_frame(), 10),
        ]
        for side, points in (("rows", self.rows), ("columns", self.columns)):
            if empty := points.empty:
                more = " and more" if len(empty) > 10 else ""
                lines.append(f"Empty {side}: {', '.join(map(repr, empty[:10]))}{more}")
        return "\n".join(lines)


def modes(table: Any, k: int | None = None) -> Modes:
    """Decompose a table of counts or probabilities exactly, into its first k modes or all of them.

    The table is an array, a SciPy sparse array, a frame or a `crosstab`. For what a sample says
    about its population, see `correlation`: a sample's σ_1 is too large.
    """
    table = as_crosstab(table)
    counts, total = table.counts, table.n
    by_row, by_column = counts.sum(axis=1) / total, counts.sum(axis=0) / total
    used_rows, used_columns = np.flatnonzero(by_row), np.flatnonzero(by_column)
    most = min(len(used_rows), len(used_columns)) - 1
    if not most:
        raise InputError("A table needs counts in two rows and two columns to have a mode.")
    if k is not None and not (isinstance(k, int | np.integer) and 1 <= k <= most):
        raise InputError(f"This table has {most:,} modes, so k must be from 1 to that, not {k}.")
    k = k or most
    if not isinstance(counts, np.ndarray) and k * max(table.shape) > MAX_DENSE_CELLS:
        raise InputError(
            f"{k:,} modes of so large a sparse table would be dense: "
            f"give a k of at most {MAX_DENSE_CELLS // max(table.shape):,}."
        )
    if (len(used_rows), len(used_columns)) != table.shape:
        counts = counts[used_rows][:, used_columns]
    whitened = whiten(counts)
    values, f, g = leading_modes(whitened, by_row[used_rows], by_column[used_columns], k)
    signs, squares = fixed_signs(f), squared(whitened)

    def points(labels: tuple[Label, ...], masses: Floats, scores: Floats, axis: int) -> Points:
        used, full, away = masses > 0, np.zeros((len(masses), k)), np.zeros(len(masses))
        full[used], away[used] = scores * signs, squares.sum(axis=axis) / masses[used] - 1
        return Points(labels, masses, full, full * values, away.clip(min=0))

    rows = points(table.row_labels, by_row, f, 1)
    return Modes(table, values, rows, points(table.column_labels, by_column, g, 0))


def fixed_signs(scores: Floats) -> Floats:
    """The signs that make each column's largest entry positive: of several that tie, the first."""
    size = np.abs(scores)
    first = (size >= size.max(axis=0) * (1 - 1e-8)).argmax(axis=0)
    return np.where(scores[first, np.arange(scores.shape[1])] < 0, -1.0, 1.0)


def _project(counts: Any, across: Points) -> Floats:
    labelled = hasattr(counts, "columns") or isinstance(counts, Crosstab)
    table = as_crosstab([counts] if not labelled and np.ndim(counts) == 1 else counts)
    if table.shape[1] != len(across.labels):
        raise InputError(f"Each needs {len(across.labels)} counts, not {table.shape[1]}.")
    scores, used = across.scores, across.masses > 0
    if labelled and across.labels != tuple(range(len(used))):
        place = {str(label): i for i, label in enumerate(across.labels)}
        for label in table.column_labels:
            if str(label) not in place:
                raise InputError(f"The table has no level {label!r}.")
        order = [place[str(label)] for label in table.column_labels]
        scores, used = scores[order], used[order]
    totals = table.counts @ used.astype(float)
    projected: Floats = table.counts @ scores / np.where(totals > 0, totals, 1)[:, None]
    return projected
