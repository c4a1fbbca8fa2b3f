"""Each column of a table against one target."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np
import polars as pl

from hgr.association.adjusted import Adjusted
from hgr.association.correlation import Correlation, pair_of
from hgr.association.estimate import estimate_all, why_no_estimate
from hgr.association.evidence import PairEvidence
from hgr.association.kernel import P_VALUE, ROWS, VALUE
from hgr.base.arrays import Floats
from hgr.base.display import Listing, Part, Tabular
from hgr.base.stats import LEVEL, holm
from hgr.cluster import Client
from hgr.core.covariates import CovariatesLike, covariate_names
from hgr.core.design import TableDesign
from hgr.core.encoding import Types, Weights
from hgr.core.frames import Name, take_rows
from hgr.core.schema import MIN_ROWS, Column, Schema
from hgr.errors import InputError
from hgr.genome.genotypes import Genotypes
from hgr.genome.study import StudyCovariates
from hgr.prepare.inputs import Data, Groups, Target, prepare, require_target
from hgr.prepare.problem import Problem

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from hgr.genome.scan import GenomeScan


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Tabular):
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

    def _parts(self) -> Iterator[Part]:
        yield from (self.summary(), *self.notes)
        yield Listing(self.to_frame())


def scan(
    data: Data,
    target: Target = None,
    covariates: StudyCovariates = None,
    *,
    weights: Weights = None,
    groups: Groups = None,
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
        groups: Each row's independent unit. By default they are found from the data.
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
        data, target, covariates, weights=weights, groups=groups, types=types,
        client=None if isinstance(data, Genotypes) else client,
        min_count=None if adjusted else 0, jointly=adjusted, packed=True,
    )  # fmt: skip
    if problem.study is not None:
        from hgr.genome.scan import scan_study

        return scan_study(cast(Genotypes, data), problem.study)
    source, left_out, notes = problem.source, dict(problem.left_out), [*problem.notes]
    names = list(source.schema.keys[: problem.n_columns])
    if adjusted:
        values, p_values = Adjusted(problem).estimate()
        for j in np.flatnonzero(np.isnan(values)).tolist():
            left_out.setdefault(names[j], "too few rows are left")
        rows = np.full(len(names), problem.n)
    else:
        results = estimate_all(source, range(len(names)), [len(names)], PairEvidence.of(problem))[
            :, :, 0
        ]
        values, p_values, rows = results[[VALUE, P_VALUE, ROWS]]
        for j, gaps in _by_gaps(problem, values):
            if np.isnan(values[j]):
                values[j], p_values[j], rows[j] = gaps.value, gaps.p_value, gaps.n
            notes.append(
                f"Whether {names[j]!r} is missing says more of the target than its values do: "
                f"{gaps.summary()}."
            )
        for j in np.flatnonzero(np.isnan(values)).tolist():
            left_out.setdefault(names[j], why_no_estimate(rows[j]))
    rows = (rows * problem.sampling.worth).round(6)
    return Scan(problem.target.key, names, values, p_values, rows, left_out, tuple(notes))


def _by_gaps(problem: Problem, values: Floats) -> Iterator[tuple[int, Correlation]]:
    """The columns whose gaps tell more than their `values`, each with its gaps' correlation."""
    source, target = problem.source, problem.target
    gaps = source.level_counts[source.offsets[1:] - 1]
    for j in problem.usable[gaps[problem.usable] >= MIN_ROWS].tolist():
        counts = source.counts([j], [problem.n_columns])[:, :-1] / problem.target_effects[j]
        table = np.array([counts[:-1].sum(axis=0), counts[-1]])
        flag = Column("gaps", "categorical", (False, True))
        found = pair_of(TableDesign.of_cells(Schema((flag, target)), table), 0, 1)
        if found.p_value < LEVEL / len(values) and not found.value <= values[j]:
            yield j, replace(found, n=found.n * problem.target_effects[j])
