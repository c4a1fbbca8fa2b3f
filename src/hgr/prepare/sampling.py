"""How the rows were sampled, and how much evidence that leaves for each pair of columns.

Evidence comes from independent units. Rows of one unit, or of nearly one time, count for less, but
only for two columns that are both alike in such rows. With ρ each column's correlation between
rows i and k, a test's variance grows by the *design effect* `Σ w_i w_k ρ_x ρ_y / Σ w_i`. That is
Kish's formula for weights and for clusters, and Bartlett's for time.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from hgr.base.arrays import Codes, Floats, Ints, blocks_of
from hgr.base.jit import kernel
from hgr.base.stats import LEVEL
from hgr.base.threads import thread_map
from hgr.core.basis import smooth_shapes
from hgr.core.design import Columns, TableDesign
from hgr.core.frames import Table
from hgr.prepare.drift import ENOUGH_STEPS, Series, Time, find_time
from hgr.prepare.profiles import Profiled
from hgr.prepare.repeats import find_repeats
from hgr.prepare.units import Cluster, find_clusters, given_cluster

_OVERRULE = "Name other units with groups= (--groups), or none with groups=False (--no-groups)."


@dataclass(frozen=True, eq=False)
class Sampling:
    """By default every row, and every unit of weight, is independent."""

    copies: Ints | None = None  # each row's case, where repeats and weights are not counts
    clusters: tuple[Cluster, ...] = ()
    time: Time | None = None
    worth: float = 1.0  # the given weight for which one unit of the design's stands
    notes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.copies is not None or bool(self.clusters) or self.time is not None

    @property
    def units(self) -> Ints | None:
        """What new rows would not share with these: the widest groups that were sampled."""
        sampled = [cluster for cluster in self.clusters if cluster.sampled]
        return min(sampled, key=lambda cluster: cluster.count).index if sampled else self.copies

    @property
    def names(self) -> set[str]:
        """The columns that name groups."""
        return {name for cluster in self.clusters for name in cluster.names}

    @property
    def units_named(self) -> set[str]:
        """Those of `names` whose labels each stand for one unit, and so are never shown."""
        return {name for cluster in self.clusters if cluster.sampled for name in cluster.names}


def find_sampling(
    design: TableDesign, rows: Table, last: int, stated: Collection[str], groups: Ints | None
) -> Sampling:
    """From the codes of `rows`, whose columns before `last` are not the target."""
    columns = cast(tuple[Profiled, ...], design.schema.columns)
    repeats = find_repeats(design, columns, rows)
    notes = [repeats.note] if repeats.note else []
    if groups is not None:
        clusters = [given_cluster(groups, design, columns, last)]
    else:
        clusters = find_clusters(design, columns, rows, last, stated, repeats.copies)
        notes += map(_describe, clusters)
    # A panel's rows are alike in runs, which row numbers would show as a drift.
    time = find_time(design, columns, rows, last, only_dates=any(c.keyed for c in clusters))
    if time is not None:
        by = repr(design.schema[time.clock].key) if time.clock else "the order of the rows"
        notes.append(
            f"Columns drift with {by}, so a relation must be more than two drifts that meet by "
            "chance. If the rows are independent, pass groups=False (--no-groups)."
        )
    return Sampling(repeats.copies, tuple(clusters), time, notes=tuple(notes))


def _describe(cluster: Cluster) -> str:
    found = f"The rows come in {cluster.count:,} groups, by {cluster.source}"
    if cluster.sampled:
        return f"{found}, which are the units of evidence and are held out whole. {_OVERRULE}"
    return f"{found}, and what a group's rows share counts once as evidence. {_OVERRULE}"


@dataclass(frozen=True, eq=False)
class DesignEffects:
    """The design effects of pairs of a design's columns."""

    design: TableDesign
    sampling: Sampling

    @cached_property
    def series(self) -> Series | None:
        return Series(self.design, self.sampling.time) if self.sampling.time else None

    @cached_property
    def likeness(self) -> Floats:
        """[cluster, column]: the correlation between two rows of one group.

        A column that names the groups has none, since its relations are those of single rows.
        """
        design, out = self.design, np.zeros((len(self.sampling.clusters), len(self.design.schema)))
        counts = blocks_of(design.level_counts, design.offsets)
        counted = design.weights if self.sampling.copies is None else None
        cases = np.ones(design.n_rows) if counted is None else counted
        for own, cluster in zip(out, self.sampling.clusters, strict=True):
            order, ends = (
                np.argsort(cluster.index, kind="stable"),
                np.bincount(cluster.index).cumsum(),
            )

            def measure(j: int, order: Ints = order, ends: Ints = ends) -> float:
                numeric = design.schema[j].kind == "numeric"
                return _likeness(
                    design.codes[j][order], cases[order], ends, counts[j][:-1], numeric
                )

            own[:] = thread_map(measure, range(len(counts)), parallel=design.n_rows > 20_000)
            own[[name in cluster.attributes for name in design.names]] = 1
            own[[name in cluster.names for name in design.names]] = 0
        return out

    def of_groups(self, left: Columns, right: Columns, weights: Floats | None) -> Floats:
        """[left, right] effects of weights and clusters, were the rows given these `weights`."""
        own = np.ones(self.design.n_rows) if weights is None else weights
        cases = own if self.sampling.copies is None else np.bincount(self.sampling.copies, own)
        # With no copies, given weights are counts, and each row's cases are independent.
        counted = self.sampling.copies is None and weights is self.design.weights
        alone = own.sum() if counted else cases @ cases
        effects = np.full((len(left), len(right)), alone)
        for likeness, cluster in zip(self.likeness, self.sampling.clusters, strict=True):
            totals = np.bincount(cluster.index, own)
            shared = max(totals @ totals - alone, 0) * np.outer(likeness[left], likeness[right])
            effects = np.maximum(effects, alone + shared)
        return np.asarray(effects / own.sum())

    def of_time(self, left: Columns, right: Columns) -> Floats:
        """[left, right] effects of drift. The clock itself has none."""
        if self.series is None:
            return np.ones((len(left), len(right)))
        lags = self.series.autocorrelations
        exempt = {self.series.time.clock, *self.sampling.names}
        others = np.array([name not in exempt for name in self.design.names])
        products = lags[:, left].T @ lags[:, right] * np.outer(others[left], others[right])
        return np.asarray(1 + 2 * products)

    def units_for(self, j: int, last: int) -> Ints | None:
        """The groups of rows that are independent in column j's relation with column `last`."""
        if self.series and self.of_time([j], [last]) > 1.5 * self.of_groups(
            [j], [last], self.design.weights
        ):
            return self.series.blocks(last)
        shared = [
            ((len(c.index) / c.count - 1) * own[j] * own[last], c.index)
            for c, own in zip(self.sampling.clusters, self.likeness, strict=True)
        ]
        excess, index = max(shared, key=lambda pair: pair[0], default=(0, None))
        return index if excess > 0.05 else self.sampling.copies

    def with_target(self, columns: Columns) -> Floats:
        """The effect on each column's relation with the last, less any drift that it passes."""
        target = len(self.design.schema) - 1
        effects, drift = (
            self.of_groups(columns, [target], self.design.weights)[:, 0],
            self.of_time(columns, [target])[:, 0],
        )
        for place, j in enumerate(columns if (series := self.series) else ()):
            assert series is not None
            if self.design.names[j] == series.time.clock and series.is_walk(target):
                drift[place] = self.design.n
            if drift[place] > 1.5 and series.p_value(j, target) < LEVEL / len(columns):
                drift[place] = 1
            elif drift[place] > max(1.5 * effects[place], self.design.n / ENOUGH_STEPS):
                drift[place] = self.design.n
        return np.asarray(np.maximum(effects, drift).clip(min=1))

    def with_weights(self, weights: Floats | None) -> TableDesign:
        return replace(self.design, weights=weights, counted=None)


def _likeness(codes: Codes, cases: Floats, ends: Ints, counts: Floats, numeric: bool) -> float:
    """A column's intraclass correlation: of its ranks, or if more, of their spread or its levels.

    Each is one less the mean squared difference within groups over that between any two rows.
    """
    if np.count_nonzero(counts) < 2:
        return 0.0
    shares = counts / counts.sum()
    if numeric:
        functions = smooth_shapes(counts, 2)
        functions[:, 1] = np.abs(functions[:, 0])
    else:
        functions = (
            np.arange(len(counts))[:, None] == np.argsort(-counts, kind="stable")[:2]
        ) * 1.0
    functions -= shares @ functions
    pairs, unlike, *squares = _within_groups(codes, cases, ends, np.ascontiguousarray(functions))
    if not pairs:
        return 0.0
    first, second = 1 - np.array(squares) / pairs / (shares @ functions**2).clip(min=1e-12) / 2
    levels = 1 - unlike / pairs / (1 - shares @ shares)
    second *= np.count_nonzero(counts) > 2
    return float(
        np.clip(
            max(first if numeric else levels, max(first, second, levels) - 3 / np.sqrt(len(codes))),
            0,
            1,
        )
    )


@kernel
def _within_groups(codes: Codes, cases: Floats, ends: Ints, functions: Floats) -> Floats:
    """Over pairs of present cases in one group: their number, how many differ, and the squared
    differences of two functions."""
    out, seen, start = np.zeros(4), np.zeros(len(functions) + 1), 0
    for end in ends:
        count, first, second, first_squares, second_squares = 0.0, 0.0, 0.0, 0.0, 0.0
        for row in range(start, end):
            code, own = codes[row], cases[row]
            if code < len(functions):
                out[0] += own * (count + (own - 1) / 2)
                out[1] += own * (count - seen[code])
                seen[code], count = seen[code] + own, count + own
                a, b = functions[code, 0], functions[code, 1]
                first, first_squares = first + own * a, first_squares + own * a * a
                second, second_squares = second + own * b, second_squares + own * b * b
        out[2] += count * first_squares - first**2
        out[3] += count * second_squares - second**2
        for code in codes[start:end]:
            seen[code] = 0
        start = end
    return out
