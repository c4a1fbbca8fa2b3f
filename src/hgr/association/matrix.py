"""The maximal correlation of every pair of columns."""

from collections.abc import Iterator, Sized
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from hgr.association.all_pairs import AllPairs
from hgr.association.correlation import Correlation, pair_of
from hgr.association.estimate import why_no_estimate
from hgr.association.evidence import PairEvidence
from hgr.association.information import directions
from hgr.association.kernel import LOWER, P_VALUE, ROWS, UPPER, VALUE
from hgr.base.arrays import Bools, Floats, Ints
from hgr.base.display import Listing, Part, Tabular, left_out_listing
from hgr.base.stats import LEVEL, holm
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


class Ranked(NamedTuple):
    left: Ints  # the positions of each row's two columns
    right: Ints
    frame: pl.DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class Dependence(Tabular):
    """Square arrays over `columns`, NaN where a pair has no estimate."""

    columns: list[Name]
    n: Floats  # the rows that have both values
    left_out: dict[Name, str]  # the columns that have no estimate at all, with the reason
    notes: tuple[str, ...]
    total: float  # the number of rows, or their weight
    _pairs: AllPairs

    @property
    def values(self) -> Floats:
        return np.asarray(self._pairs.finished()[VALUE])

    @property
    def lower(self) -> Floats:
        return np.asarray(self._pairs.finished()[LOWER])

    @property
    def upper(self) -> Floats:
        return np.asarray(self._pairs.finished()[UPPER])

    @property
    def p_values(self) -> Floats:
        """Of each pair alone."""
        return np.asarray(self._pairs.finished()[P_VALUE])

    @cached_property
    def adjusted_p_values(self) -> Floats:
        """The p-values adjusted for the number of pairs, by Holm's method."""
        adjusted, above = np.array(self._pairs.results[P_VALUE]), ~np.tri(len(self.n), dtype=bool)
        adjusted[above] = adjusted.T[above] = holm(adjusted[above])
        return adjusted

    @property
    def clear_values(self) -> Floats:
        """`values`, with 0 for the pairs that chance could give among so many."""
        return np.where(self.adjusted_p_values >= LEVEL, 0, self._pairs.results[VALUE])

    @cached_property
    def information(self) -> Floats:
        """The mutual information in nats, beyond what chance gives. The diagonal is NaN."""
        square, (i, j) = np.full(self.values.shape, np.nan), np.triu_indices(len(self.n), 1)
        square[i, j] = square[j, i] = self._pairs.shares(i, j)[0]
        return square

    @property
    def reasons(self) -> dict[Name, str]:
        return self.left_out

    @property
    def source(self) -> Pairwise:
        return self._pairs.source

    @property
    def units_named(self) -> set[str]:
        """The columns whose labels each stand for one unit, and so are never shown."""
        evidence = self._pairs.evidence
        return evidence.effects.sampling.units_named if evidence else set()

    def pair(self, x: Name, y: Name) -> Correlation:
        """One pair in full, with its f and g, or with the reason why it has no estimate."""
        i, j = map(self.source.schema.index, (x, y))
        return replace(pair_of(self.source, i, j, self._pairs.evidence), n=float(self.n[i, j]))

    def ranked(self, among: Bools | bool = True, significant: bool = True) -> Ranked:
        """Pairs by how much they share."""
        results = self._pairs.results if significant else self._pairs.finished()
        wanted = self.adjusted_p_values < LEVEL if significant else np.ones(self.n.shape, bool)
        i, j = np.nonzero(np.triu(wanted & among, 1))
        information, spearman = self._pairs.shares(i, j)
        order = np.lexsort((-results[VALUE, i, j], -information.round(9)))
        i, j, information = i[order], j[order], information[order]
        rows, names = self.n[i, j], pl.Series(self.source.names, dtype=pl.String)
        columns = {
            "x": names.gather(i), "y": names.gather(j), "correlation": results[VALUE, i, j],
            "lower": results[LOWER, i, j], "upper": results[UPPER, i, j],
            "p_value": results[P_VALUE, i, j], "adjusted_p_value": self.adjusted_p_values[i, j],
            "n": rows if (rows % 1).any() else rows.astype(np.int64), "information": information,
            "direction": directions(information, spearman[order]),
        }  # fmt: skip
        return Ranked(i, j, pl.DataFrame(columns))

    def to_frame(self, significant: bool = False) -> pl.DataFrame:
        """A row a pair, by how much they share; or only those with an adjusted p-value under 5%."""
        return self.ranked(significant=significant).frame

    def plot(self) -> "Figure":
        """A heat map, with related columns side by side."""
        from hgr.plots.association import plot_heat_map

        return plot_heat_map(self)

    def summary(self) -> str:
        related = np.count_nonzero(np.triu(self.adjusted_p_values < LEVEL, 1))
        pairs = len(self.columns) * (len(self.columns) - 1) // 2
        return f"{related:,} of {pairs:,} pairs of columns are clearly related."

    def _parts(self) -> Iterator[Part]:
        yield from (self.summary(), *self.notes)
        if (found := self.to_frame(significant=True)).height:
            shown = "x", "y", "information", "direction", "correlation", "lower", "upper", "n"
            yield Listing(pl.DataFrame([found[name] for name in shown]), 10)
        yield from left_out_listing(self.left_out)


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
    check_columns(opened.names, types)
    return dependence_of(prepare(opened, weights=weights, groups=groups, types=types, min_count=0))


def dependence_of(problem: Problem) -> Dependence:
    """`dependence` of a problem that was prepared with no target, and with no label pooled."""
    source = problem.source
    if len(source.names) < 2:
        raise InputError(f"Dependence needs two columns, and there is only {source.names[0]!r}.")
    if source.n < 4:
        raise InputError(f"Dependence needs at least 4 rows, and the table has {source.n:g}.")
    pairs = AllPairs(source, PairEvidence.of(problem))
    results, reasons = pairs.results, {}
    for j, name in enumerate(source.schema.keys):
        present = source.level_counts[source.offsets[j] : source.offsets[j + 1] - 1].sum()
        results[ROWS, j, j] = present
        if why := problem.left_out.get(name):
            reasons[name] = why
        elif np.isnan(results[VALUE, j]).all() and np.isnan(pair_of(source, j, j).value):
            reasons[name] = why_no_estimate(present)
        else:
            results[[VALUE, LOWER, UPPER, P_VALUE], j, j] = 1, 1, 1, 0
    rows = results[ROWS]
    rows *= problem.sampling.worth
    names = list(source.schema.keys)
    return Dependence(names, rows.round(6, rows), reasons, problem.notes, problem.total, pairs)


def check_columns(names: Sized, types: Types | None) -> None:
    """Refuse too many columns, before they are read."""
    if (count := len(names) - list((types or {}).values()).count("ignore")) > MAX_COLUMNS:
        raise InputError(
            f"All pairs are estimated for at most {MAX_COLUMNS:,} columns, not {count:,}: "
            "choose some, or use `scan` or `select` with a target."
        )
