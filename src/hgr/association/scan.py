"""Each column of a table against one target."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from hgr.association.estimate import estimate_all, why_no_estimate, why_not_estimable
from hgr.association.kernel import P_VALUE, ROWS, VALUE
from hgr.base.arrays import Floats
from hgr.base.stats import LEVEL, holm
from hgr.base.text import text_table
from hgr.core.encoding import Types
from hgr.core.frames import Table, as_table, find_name, take_rows
from hgr.core.marginals import Marginals, as_pairwise
from hgr.errors import InputError
from hgr.genome.genotypes import Genotypes
from hgr.prepare.counted import counted_if_files

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from hgr.genome.scan import GenomeScan


@dataclass(frozen=True, eq=False)
class Scan:
    """One value a column, NaN for those in `left_out`."""

    target: str
    columns: list[str]
    values: Floats
    p_values: Floats
    n: Floats
    left_out: dict[str, str]

    @property
    def adjusted_p_values(self) -> Floats:
        """The p-values adjusted for the number of columns, by Holm's method."""
        return holm(self.p_values)

    def to_frame(self) -> pl.DataFrame:
        """A row a column, strongest first."""
        frame = pl.DataFrame(
            {
                "column": self.columns, "correlation": self.values, "p_value": self.p_values,
                "adjusted_p_value": self.adjusted_p_values,
                "n": self.n if (self.n % 1).any() else self.n.astype(np.int64),
            }
        )  # fmt: skip
        return take_rows(frame, np.lexsort((self.p_values, -self.values)))

    def plot(self) -> "Figure":
        """The strongest columns as bars."""
        from hgr.plots.pairs import plot_scan

        return plot_scan(self)

    def __repr__(self) -> str:
        related = np.count_nonzero(self.adjusted_p_values < LEVEL)
        heading = (
            f"{related:,} of {len(self.columns):,} columns are clearly related to {self.target!r}."
        )
        return f"{heading}\n{text_table(self.to_frame())}"


def scan(
    data: Any,
    target: Any = None,
    covariates: Any = None,
    *,
    weights: Any = None,
    types: Types | None = None,
    client: Any = None,
) -> "Scan | GenomeScan":
    """Each column's or SNP's own maximal correlation with the target, and its p-value.

    Args:
        data: A table, marginals, genotypes, or the paths of tables to count in bounded memory.
        target: A column's name or one value a row.
        covariates: Names of columns, or values for each row, to adjust for. A numeric target is
            then taken as it is, and only the columns are transformed.
        weights: Row weights, or their column's name.
        types: "numeric", "categorical" or "ignore" for the columns to read otherwise.
        client: A Dask client, to count files on a cluster. Genotypes are scanned here, in one pass.
    """
    if isinstance(data, Genotypes):
        from hgr.genome.scan import scan_genotypes

        if weights is not None or types:
            raise InputError("Weights and types apply to tables, not to genotypes.")
        return scan_genotypes(data, target, covariates)
    if target is None:
        raise InputError("Name the target: a column, or one value a row.")
    data, weights, types = counted_if_files(data, weights, types, client)
    if covariates is not None and len(covariates):
        return _adjusted(data, target, covariates, weights, types)
    if np.ndim(target):
        data, target = _with_target(data, target)
    source = as_pairwise(data, weights, types)
    own = source.names.index(find_name(target, source.names))
    if why := why_not_estimable(source, own):
        raise InputError(f"The target {source.names[own]!r} cannot be used: {why}.")
    if not (others := [j for j in range(len(source.names)) if j != own]):
        raise InputError("There is no column besides the target.")
    results = estimate_all(source, others, [own])[:, :, 0]
    left_out = {
        source.names[j]: why_not_estimable(source, j) or why_no_estimate(result[ROWS])
        for j, result in zip(others, results.T, strict=True)
        if np.isnan(result[VALUE])
    }
    names = [source.names[j] for j in others]
    return Scan(source.names[own], names, results[VALUE], results[P_VALUE], results[ROWS], left_out)


def _with_target(data: Any, target: Any) -> tuple[Table, str]:
    if isinstance(data, Marginals):
        raise InputError("Marginals have no rows, so the target must be one of their columns.")
    table, name = as_table(data), str(getattr(target, "name", None) or "target")
    if len(target) != table.n_rows:
        raise InputError(f"The target has {len(target)} values for {table.n_rows} rows.")
    while name in table.names:
        name += "'"
    last = len(table.names)
    return Table(
        (*table.names, name), table.n_rows, lambda j: target if j == last else table.fetch(j)
    ), name


def _adjusted(data: Any, target: Any, covariates: Any, weights: Any, types: Types | None) -> Scan:
    """Partial canonical correlations after the covariates, tested by Pillai's trace."""
    from scipy.special import betaincc

    from hgr.association.kernel import despiked
    from hgr.regression.problem import make_problem

    problem = make_problem(data, target, covariates, weights=weights, types=types)
    names, left_out = list(problem.names), dict(problem.features.left_out)
    values, p_values = np.full((2, len(names)), np.nan)
    whiten_target, rows = _inverse_root(problem.variance), problem.n - 1 - problem.rank
    if not whiten_target.size:
        raise InputError("The covariates explain the target fully, so nothing is left to test.")
    for j in np.flatnonzero(problem.sizes).tolist():
        block = _inverse_root(problem.gram([j])).T @ problem.cross([j]) @ whiten_target
        (a, b), modes = block.shape, min(block.shape)
        if not 0 < a + b - 1 < rows or not modes:
            left_out[names[j]] = "too few rows are left" if a else "the covariates determine it"
            continue
        squares = np.linalg.svd(block, compute_uv=False).clip(max=1) ** 2
        p_values[j] = betaincc(a * b / 2, (modes * rows - a * b) / 2, squares.sum() / modes)
        square = despiked(squares[0], a, b, rows, squares.sum() - a * b / rows)
        values[j] = np.sqrt(square) if p_values[j] < LEVEL else 0
    return Scan(
        problem.target.name, names, values, p_values, np.full(len(names), problem.n), left_out
    )


def _inverse_root(covariance: Floats) -> Floats:
    values, vectors = np.linalg.eigh(covariance)
    kept = values > 1e-9
    root: Floats = vectors[:, kept] / np.sqrt(values[kept])
    return root
