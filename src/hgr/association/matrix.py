"""The maximal correlation of every pair of columns."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from hgr.association.correlation import Correlation, pair_of
from hgr.association.estimate import estimate_all, why_no_estimate
from hgr.association.evidence import PairEvidence
from hgr.association.information import directions, share_of_pairs
from hgr.association.kernel import LOWER, P_VALUE, ROWS, UPPER, VALUE
from hgr.base.arrays import Bools, Floats
from hgr.base.stats import LEVEL, holm
from hgr.base.text import text_table
from hgr.cluster import Client
from hgr.core.encoding import Types, Weights
from hgr.core.frames import Name
from hgr.core.marginals import Pairwise
from hgr.errors import InputError
from hgr.prepare.inputs import Data, Groups, open_data, prepare
from hgr.prepare.problem import Problem

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_COLUMNS = 10_000  # the results then take 4 GB


@dataclass(frozen=True, eq=False)
class Dependence:
    """Square arrays over `columns`, NaN where a pair has no estimate."""

    columns: list[Name]
    values: Floats
    lower: Floats
    upper: Floats
    p_values: Floats  # of each pair alone
    n: Floats  # the rows that have both values
    left_out: dict[Name, str]  # the columns that have no estimate at all, with the reason
    notes: tuple[str, ...]
    source: Pairwise
    evidence: PairEvidence | None
    total: float  # the number of rows, or their weight

    @property
    def reasons(self) -> dict[Name, str]:
        return self.left_out

    @cached_property
    def adjusted_p_values(self) -> Floats:
        """The p-values adjusted for the number of pairs, by Holm's method."""
        adjusted, above = self.p_values.copy(), np.triu_indices(len(self.columns), 1)
        adjusted[above] = adjusted.T[above] = holm(self.p_values[above])
        return adjusted

    def pair(self, x: Name, y: Name) -> Correlation:
        """One pair in full, with its f and g, or with the reason why it has no estimate."""
        i, j = map(self.source.schema.index, (x, y))
        return replace(pair_of(self.source, i, j, self.evidence), n=float(self.n[i, j]))

    def _share(self, wanted: Bools) -> tuple[Floats, Floats]:
        """Square arrays of information and of Spearman's correlation, with the wanted pairs filled
        in. Each pair is counted again, once, when it is first wanted."""
        information, spearman = self._shares
        i, j = np.nonzero(np.triu(wanted & (self.values > 0) & np.isnan(information), 1))
        if len(i):
            found = share_of_pairs(self.source, i, j, self.evidence)
            for square, own in zip((spearman, information), found[::-1], strict=True):
                square[i, j] = square[j, i] = own
        return information, spearman

    @cached_property
    def _shares(self) -> tuple[Floats, Floats]:
        return np.where(self.values == 0, 0, np.nan), np.full(self.values.shape, np.nan)

    @property
    def information(self) -> Floats:
        """The mutual information in nats, beyond what chance gives. The diagonal is NaN."""
        return self._share(self.values > 0)[0]

    def to_frame(self, significant: bool = False) -> pl.DataFrame:
        """A row a pair, by how much they share; or only those with an adjusted p-value under 5%."""
        wanted = self.adjusted_p_values < LEVEL if significant else np.ones_like(self.n, bool)
        (information, spearman), (i, j) = self._share(wanted), np.nonzero(np.triu(wanted, 1))
        order = np.lexsort((-self.values[i, j], -information[i, j].round(9)))
        i, j = i[order], j[order]
        names = pl.Series(self.source.names, dtype=pl.String)
        arrays = {
            "correlation": self.values, "lower": self.lower, "upper": self.upper,
            "p_value": self.p_values, "adjusted_p_value": self.adjusted_p_values, "n": self.n,
            "information": information,
        }  # fmt: skip
        columns = {name: array[i, j] for name, array in arrays.items()}
        if not (columns["n"] % 1).any():
            columns["n"] = columns["n"].astype(np.int64)
        ways = directions(columns["information"], spearman[i, j])
        return pl.DataFrame(
            {"x": names.gather(i), "y": names.gather(j), **columns, "direction": ways}
        )

    def plot(self) -> "Figure":
        """A heat map, with related columns side by side."""
        from hgr.plots.association import plot_heat_map

        return plot_heat_map(self)

    def summary(self) -> str:
        related = np.count_nonzero(np.triu(self.adjusted_p_values < LEVEL, 1))
        pairs = len(self.columns) * (len(self.columns) - 1) // 2
        return f"{related:,} of {pairs:,} pairs of columns are clearly related."

    def __repr__(self) -> str:
        lines, found = [self.summary(), *self.notes], self.to_frame(significant=True)
        if found.height:
            shown = "x", "y", "information", "direction", "correlation", "lower", "upper", "n"
            lines.append(text_table(pl.DataFrame([found[name] for name in shown]), 10))
        if self.left_out:
            left_out = {"left out": [*map(str, self.left_out)], "why": [*self.left_out.values()]}
            lines.append(text_table(pl.DataFrame(left_out), 10))
        return "\n".join(lines)


def dependence(
    data: Data,
    *,
    weights: Weights = None,
    groups: Groups = None,
    types: Types | None = None,
    client: Client | None = None,
) -> Dependence:
    """Estimate the maximal correlation of every pair of columns, as `correlation` does for one.

    Args:
        data: A frame, an array, marginals, or the paths of tables.
        weights: Row weights, or their column's name. A weight of 2 is the row written twice.
        groups: Each row's independent unit. By default they are found from the data.
        types: "numeric", "categorical" or "ignore" for the columns to read otherwise.
        client: A Dask client, to read files on a cluster.
    """
    opened = open_data(data, types, client)
    _check_columns(len(opened.names) - list((types or {}).values()).count("ignore"))
    return dependence_of(prepare(opened, weights=weights, groups=groups, types=types, min_count=0))


def dependence_of(problem: Problem) -> Dependence:
    """`dependence` of a problem that was prepared with no target, and with no label pooled."""
    source, evidence = problem.source, PairEvidence.of(problem)
    if len(source.names) < 2:
        raise InputError(f"Dependence needs two columns, and there is only {source.names[0]!r}.")
    if source.n < 4:
        raise InputError(f"Dependence needs at least 4 rows, and the table has {source.n:g}.")
    results = estimate_all(source, range(len(source.names)), None, evidence)
    reasons = {}
    for j, name in enumerate(source.schema.keys):
        present = source.level_counts[source.offsets[j] : source.offsets[j + 1] - 1].sum()
        results[ROWS, j, j] = present
        if why := problem.left_out.get(name):
            reasons[name] = why
        elif np.isnan(results[VALUE, j]).all() and np.isnan(pair_of(source, j, j).value):
            reasons[name] = why_no_estimate(present)
        else:
            results[[VALUE, LOWER, UPPER, P_VALUE], j, j] = 1, 1, 1, 0
    values, lower, upper, p_values, rows = results
    rows = (rows * problem.sampling.worth).round(6)
    return Dependence(
        list(source.schema.keys),
        values,
        lower,
        upper,
        p_values,
        rows,
        reasons,
        problem.notes,
        source,
        evidence,
        problem.total,
    )


def _check_columns(count: int) -> None:
    if count > MAX_COLUMNS:
        raise InputError(
            f"All pairs are estimated for at most {MAX_COLUMNS:,} columns, not {count:,}: "
            "choose some, or use `scan` or `select` with a target."
        )
