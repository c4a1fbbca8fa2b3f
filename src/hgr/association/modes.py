"""The modal decomposition of a given table, which is also its correspondence analysis."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from hgr.association.crosstab import (
    MAX_DENSE_CELLS,
    Crosstab,
    as_crosstab,
    check_dense,
    crosstab,
    dense,
    holds_rows,
)
from hgr.base.arrays import Array, Floats
from hgr.base.display import Listing, Part, Tabular
from hgr.base.jit import vector_kernel
from hgr.base.linalg import fixed_signs
from hgr.base.text import listed
from hgr.base.threads import one_blas_thread, spans, thread_map
from hgr.core.frames import as_table
from hgr.core.marginals import Marginals
from hgr.core.values import Label
from hgr.errors import InputError
from hgr.prepare.inputs import open_data

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Points(Tabular):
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

    def _parts(self) -> Iterator[Part]:
        yield Listing(self.to_frame()[:, : 2 + min(self.scores.shape[1], 4)])


@dataclass(frozen=True, eq=False, repr=False)
class Modes(Tabular):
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
        return _project(counts, self.columns, as_rows=True)

    def supplementary_columns(self, counts: Any) -> Floats:
        """The coordinates of further columns.

        A table's labels say which way it lies. Without labels, each is a row of counts.
        """
        return _project(counts, self.rows, as_rows=False)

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
        from hgr.plots.association import biplot

        return biplot(self, first, second)

    def plot_scree(self) -> "Figure":
        """Each mode's share of the inertia."""
        from hgr.plots.association import scree

        return scree(self)

    def _rank(self, k: int | None) -> int:
        have = len(self.singular_values)
        if k is not None and not 0 <= k <= have:
            raise InputError(f"k must be from 0 to the {have} modes at hand, not {k}.")
        return have if k is None else k

    def _parts(self) -> Iterator[Part]:
        rows, columns = self.table.shape
        size = f"{rows:,} x {columns:,} table, n = {self.table.n:,.10g}"
        yield f"Modes of a {size}, χ² = {self.chi_square:,.2f}"
        yield Listing(self.to_frame(), 10)
        for side, points in (("rows", self.rows), ("columns", self.columns)):
            if empty := points.empty:
                yield f"Empty {side}: {listed(empty, 10)}"


def modes(table: Any, k: int | None = None, *, joint: bool | None = None) -> Modes:
    """Decompose a table of counts or probabilities exactly, into its first k modes or all of them.

    The table is an array, a SciPy sparse array, a frame or a `crosstab`. Two columns of rows are
    counted first, and `joint` says which was given where that is unclear. For what a sample says
    about its population, see `correlation`: a sample's σ_1 is too large.
    """
    table = as_crosstab(_counted(table) if holds_rows(table, joint, two_only=True) else table)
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


def _counted(source: Any) -> Crosstab:
    data = open_data(source, None)
    if isinstance(data, Marginals) or len((rows := as_table(data)).names) != 2:
        raise InputError(
            "This does not read as a table of counts, nor as rows of two columns: count two "
            "columns with `crosstab`, or pass joint=True if it is a table."
        )
    return crosstab(*(rows.column(name) for name in rows.names))


def _project(counts: Any, across: Points, *, as_rows: bool) -> Floats:
    labelled = hasattr(counts, "columns") or isinstance(counts, Crosstab)
    if not labelled and np.ndim(counts) == 1:
        index = getattr(counts, "index", None)  # a pandas series has one, and a list has a method
        labelled = index is not None and not callable(index)
        counts = Crosstab([counts], (0,), tuple(counts.index)) if labelled else [counts]
    table = as_crosstab(counts)
    scores, used = across.scores, across.masses > 0
    place = {str(label): i for i, label in enumerate(across.labels)}
    down, along = (
        labelled and sorted(map(str, labels)) == sorted(place)
        for labels in (table.row_labels, table.column_labels)
    )
    if down and not (along and as_rows):
        table, along = Crosstab(table.counts.T, table.column_labels, table.row_labels), True
    if table.shape[1] != len(across.labels):
        raise InputError(f"Each needs {len(across.labels)} counts, not {table.shape[1]}.")
    if along or (labelled and across.labels != tuple(range(len(used)))):
        for label in table.column_labels:
            if str(label) not in place:
                raise InputError(f"The table has no level {label!r}.")
        order = [place[str(label)] for label in table.column_labels]
        scores, used = scores[order], used[order]
    totals = table.counts @ used.astype(float)
    projected: Floats = table.counts @ scores / np.where(totals > 0, totals, 1)[:, None]
    return projected


# The singular triplets of a table's canonical dependence matrix, dense or sparse.


def whiten(counts: Any) -> Any:
    """P(x, y) / sqrt(P(x) P(y)), of a table with no empty row or column."""
    by_row, by_column = counts.sum(axis=1) ** -0.5, counts.sum(axis=0) ** -0.5
    if isinstance(counts, np.ndarray):
        return counts * by_row[:, None] * by_column
    cells = by_column[counts.indices]
    cells *= counts.data
    cells *= by_row.repeat(np.diff(counts.indptr))
    return _with_cells(counts, cells)


def squared(table: Any) -> Any:
    """Each cell's square."""
    return table**2 if isinstance(table, np.ndarray) else _with_cells(table, table.data**2)


def _with_cells(table: Any, cells: Floats) -> Any:
    return type(table)((cells, table.indices, table.indptr), table.shape)  # shares the indices


def leading_modes(
    whitened: Any, rows: Floats, columns: Floats, k: int
) -> tuple[Floats, Floats, Floats]:
    """σ (k), f (rows, k) and g (columns, k), given the two margins' probabilities."""
    if len(rows) < len(columns):
        values, g, f = leading_modes(whitened.T, columns, rows, k)
        return values, f, g
    left, right = np.sqrt(rows)[:, None], np.sqrt(columns)[:, None]
    in_full = len(columns) <= 100 or 8 * k > len(columns)
    # The constant functions are a mode of strength 1. Raised to 2 it parts cleanly from the
    # others, where removing it would mix it with those of strength 0.
    if in_full and isinstance(whitened, np.ndarray):
        u, values, vt = np.linalg.svd(whitened + left * right.T, full_matrices=False)
        return values[1 : k + 1].clip(max=1), u[:, 1 : k + 1] / left, vt[1 : k + 1].T / right
    if in_full:
        v = np.linalg.eigh(dense(whitened.T @ whitened) + right * right.T)[1][:, -2::-1][:, :k]
    else:
        v = _lanczos(whitened if isinstance(whitened, np.ndarray) else whitened.tocsr(), right, k)
    # Rotating within that span restores the digits that squaring lost.
    image = whitened @ v
    q = np.linalg.qr(np.hstack([left, image]))[0][:, 1:]
    u, values, turn = np.linalg.svd(q.T @ image)
    return values.clip(max=1), q @ u / left, v @ turn.T / right


def _lanczos(whitened: Any, constant: Floats, k: int) -> Floats:
    from scipy.sparse.linalg import LinearOperator, eigsh

    size, blocks = len(constant), _block_modes(whitened, constant, k)
    if (wanted := k + 1 - blocks.shape[1]) == 0:
        return blocks[:, 1:]
    is_dense = isinstance(whitened, np.ndarray)
    gram = whitened.T @ whitened if is_dense and size <= 2000 else None  # one read a step, not two

    def apply(vector: Floats) -> Floats:
        if is_dense:
            product = whitened.T @ (whitened @ vector) if gram is None else gram @ vector
        else:
            product = _sparse_product(whitened, np.array(vector))
        # Shifted, so that no mode of strength 0 ties with the known ones, which are sent below it.
        shifted: Floats = product + 0.01 * vector - 1.02 * blocks @ (blocks.T @ vector)
        return shifted

    start = np.random.default_rng(0).normal(size=size)
    operator = LinearOperator((size, size), apply, dtype=np.float64)
    with one_blas_thread():
        found = eigsh(
            operator, wanted, which="LA", v0=start, ncv=min(size, 2 * wanted + 40), tol=1e-10
        )
    return np.hstack([blocks[:, 1:], found[1]])


def _sparse_product(table: Any, vector: Floats) -> Floats:
    def part(rows: slice) -> Floats:
        out, starts = np.zeros(len(vector)), table.indptr[rows.start : rows.stop + 1]
        _add_gram_product(starts, table.indices, table.data, vector, out)
        return out

    # The parts do not depend on the number of threads, so neither does the rounding.
    parts = min(8, 1 + table.nnz // 500_000)
    total: Floats = np.sum(thread_map(part, spans(table.shape[0], -(-table.shape[0] // parts))), 0)
    return total


@vector_kernel
def _add_gram_product(
    starts: Array, indices: Array, cells: Floats, vector: Floats, out: Floats
) -> None:
    """Add AᵀA vector for some rows of a CSR matrix A, reading each row once."""
    for row in range(len(starts) - 1):
        first, last, along = np.uint64(starts[row]), np.uint64(starts[row + 1]), 0.0
        for cell in range(first, last):
            along += cells[cell] * vector[np.uint32(indices[cell])]
        for cell in range(first, last):
            out[np.uint32(indices[cell])] += cells[cell] * along


def _block_modes(whitened: Any, constant: Floats, k: int) -> Floats:
    """The constant, then up to k modes of strength 1 that tell a table's separate blocks apart.

    Lanczos iteration can miss copies of a repeated value, so these are found by the graph.
    """
    rows, columns = whitened.shape
    if isinstance(whitened, np.ndarray) and (np.count_nonzero(whitened, 1) > columns / 2).all():
        return constant  # any two rows share a column
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    links = csr_array(whitened)
    starts = np.pad(links.indptr, (columns, 0))  # the nodes are the columns, then the rows
    graph = csr_array((links.data, links.indices, starts), (rows + columns, rows + columns))
    count, block = connected_components(graph, directed=False)
    heaviest = np.argsort(-np.bincount(block[:columns], constant[:, 0] ** 2), kind="stable")
    indicators = constant * (block[:columns, None] == heaviest[: min(k, count - 1)])
    return np.linalg.qr(np.hstack([constant, indicators]))[0]
