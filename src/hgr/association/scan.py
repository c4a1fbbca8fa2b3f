"""Each column of a table against one target."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np
import polars as pl

from hgr.association.estimate import estimate_all, why_no_estimate
from hgr.association.kernel import P_VALUE, ROWS, VALUE, despiked
from hgr.base.arrays import Floats, blocks_of
from hgr.base.linalg import whitener
from hgr.base.stats import LEVEL, holm, pillai_p_value
from hgr.base.text import text_table
from hgr.cluster import Client
from hgr.core.basis import Whitening, bases
from hgr.core.covariates import CovariatesLike, covariate_names
from hgr.core.encoding import Types, Weights
from hgr.core.frames import Name, take_rows
from hgr.errors import InputError
from hgr.genome.genotypes import Genotypes
from hgr.genome.study import StudyCovariates
from hgr.prepare.inputs import Data, Target, prepare, require_target
from hgr.prepare.levels import FEW_VALUES
from hgr.prepare.problem import Problem
from hgr.regression.features import default_smoothness

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from hgr.genome.scan import GenomeScan


_TARGET_FUNCTIONS = 4  # its level, its spread and two more
_LEAST_LEFT = 1e-6  # of a function's variance, after the covariates


@dataclass(frozen=True, eq=False)
class Scan:
    """One value a column, NaN for those in `left_out`."""

    target: Name
    columns: list[Name]
    values: Floats
    p_values: Floats
    n: Floats
    left_out: dict[Name, str]
    notes: tuple[str, ...]

    @property
    def adjusted_p_values(self) -> Floats:
        """The p-values adjusted for the number of columns, by Holm's method."""
        return holm(self.p_values)

    def to_frame(self) -> pl.DataFrame:
        """A row a column, strongest first."""
        frame = pl.DataFrame(
            {
                "column": [*map(str, self.columns)], "correlation": self.values,
                "p_value": self.p_values,
                "adjusted_p_value": self.adjusted_p_values,
                "n": self.n if (self.n % 1).any() else self.n.astype(np.int64),
            }
        )  # fmt: skip
        return take_rows(frame, np.lexsort((self.p_values, -self.values)))

    def plot(self) -> "Figure":
        """The strongest columns as bars."""
        from hgr.plots.association import plot_scan

        return plot_scan(self)

    def summary(self) -> str:
        related = np.count_nonzero(self.adjusted_p_values < LEVEL)
        return (
            f"{related:,} of {len(self.columns):,} columns are clearly related to {self.target!r}."
        )

    def __repr__(self) -> str:
        return f"{self.summary()}\n{text_table(self.to_frame())}"


def scan(
    data: Data,
    target: Target = None,
    covariates: StudyCovariates = None,
    *,
    weights: Weights = None,
    types: Types | None = None,
    client: Client | None = None,
    mixed: bool | None = None,
) -> "Scan | GenomeScan":
    """Each column's or SNP's own maximal correlation with the target, and its p-value.

    Args:
        data: A table, marginals, genotypes, or the paths of tables.
        target: A column's name or one value a row.
        covariates: Names of columns, or values for each row, to adjust for.
        weights: Row weights, or their column's name.
        types: "numeric", "categorical" or "ignore" for the columns to read otherwise.
        client: A Dask client, to read files on a cluster. Genotypes are scanned here, in one pass.
        mixed: Whether genotypes get a mixed model. By default, if they show relatives or structure.
    """
    require_target(data, target)
    if mixed is not None:
        if not isinstance(data, Genotypes):
            raise InputError("A mixed model is for genotypes, not for a table.")
        data = data.with_rules(mixed=mixed)
    adjusted = covariate_names(cast(CovariatesLike, covariates)) != []
    problem = prepare(
        data, target, covariates, weights=weights, types=types,
        client=None if isinstance(data, Genotypes) else client,
        min_count=None if adjusted else 0, jointly=adjusted, packed=True,
    )  # fmt: skip
    if problem.study is not None:
        from hgr.genome.scan import scan_study

        return scan_study(cast(Genotypes, data), problem.study)
    source, left_out = problem.source, dict(problem.left_out)
    names = list(source.schema.keys[: problem.n_columns])
    if adjusted:
        values, p_values = _adjusted(problem, left_out)
        rows = np.full(len(names), problem.n)
    else:
        results = estimate_all(source, range(len(names)), [len(names)])[:, :, 0]
        values, p_values, rows = results[[VALUE, P_VALUE, ROWS]]
        for j in np.flatnonzero(np.isnan(values)):
            left_out.setdefault(names[j], why_no_estimate(rows[j]))
    return Scan(problem.target.key, names, values, p_values, rows, left_out, problem.notes)


def _adjusted(problem: Problem, left_out: dict[Name, str]) -> tuple[Floats, Floats]:
    """Canonical correlations between what the covariates' functions leave of each column's and of
    the target's, tested by Pillai's trace.

    A covariate has at least the functions that a column has, or its copy would be a finding.
    """
    source, count, n = problem.source, problem.n_columns, problem.n
    smooth, target = default_smoothness(n), len(source.schema) - 1
    sizes = [None if column.size <= min(FEW_VALUES, n / 10) else smooth for column in source.schema]
    sizes[count:target] = [size and 2 * size for size in sizes[count:target]]
    sizes[target] = sizes[target] and _TARGET_FUNCTIONS
    features = Whitening(
        bases(source.schema.columns, blocks_of(source.level_counts, source.offsets), sizes)
    )
    given, split = np.arange(count, target + 1), features.offsets[target] - features.offsets[count]
    covariance = features.gram(source, given)
    directions = whitener(covariance[:split, :split], 1e-9)
    explained = covariance[split:, :split] @ directions
    left = covariance[split:, split:] - explained @ explained.T
    # A shift in a number's level shows best in its first function alone, so that is tested too.
    widths = {1 if sizes[target] else len(left), len(left)}
    rests = [rest for m in widths if (rest := whitener(left[:m, :m], _LEAST_LEFT)).size]
    if not rests:
        raise InputError("The covariates explain the target fully, so nothing is left to test.")
    across = blocks_of(features.gram(source, range(count), given), features.offsets[: count + 1])
    values, p_values, rows = *np.full((2, count), np.nan), n - 1 - directions.shape[1]
    for j in problem.usable.tolist():
        loadings = across[j][:, :split] @ directions
        own = whitener(np.eye(len(loadings)) - loadings @ loadings.T, _LEAST_LEFT)
        cross, a = own.T @ (across[j][:, split:] - loadings @ explained.T), own.shape[1]
        if not a or a + len(left) > rows:
            left_out[source.schema[j].key] = (
                "too few rows are left" if a else "the covariates determine it"
            )
            continue
        tests = []
        for rest in rests:
            squares, b = (
                np.linalg.svd(cross[:, : len(rest)] @ rest, compute_uv=False).clip(max=1) ** 2,
                rest.shape[1],
            )
            p_value = min(len(rests) * pillai_p_value(squares.sum(), a, b, rows), 1)
            square = despiked(squares[0], a, b, rows, squares.sum() - a * b / rows)
            tests.append((p_value, np.sqrt(square) if p_value < LEVEL else 0))
        p_values[j], values[j] = min(p for p, _ in tests), max(value for _, value in tests)
    return values, p_values
