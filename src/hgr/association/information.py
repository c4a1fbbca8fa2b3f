"""How much two columns share: their mutual information, less what chance would give.

The maximal correlation is 1 as soon as two columns share one event, however rare. The mutual
information weighs each event by its rows, and so ranks pairs better.
"""

import math

import numpy as np
import polars as pl

from hgr.association.estimate import strips
from hgr.association.evidence import PairEvidence
from hgr.base.arrays import Bools, Floats, Ints, offsets_of
from hgr.base.jit import kernel, subroutine
from hgr.base.threads import thread_map
from hgr.core.marginals import Pairwise


def linfoot(information: Floats) -> Floats:
    """Information in nats on the scale of a correlation: that of a Gaussian pair with as much."""
    return np.sqrt(-np.expm1(-2 * information))


def directions(information: Floats, spearman: Floats) -> pl.Series:
    """Whether each pair rises or falls, where the ranks' correlation is most of what it shares."""
    plain = spearman**2 > linfoot(information) ** 2 / 2
    signs = np.where(plain & (information > 0), np.sign(spearman), 0).astype(np.int64)
    return pl.Series([None, "rising", "falling"]).gather(signs % 3)


def share_of_pairs(
    source: Pairwise, left: Ints, right: Ints, evidence: PairEvidence | None
) -> tuple[Floats, Floats]:
    """The information of each pair of columns, and Spearman's correlation if both have an order."""
    numeric = np.array([column.kind == "numeric" for column in source.schema])
    ordered = numeric | [column.levels == (False, True) for column in source.schema]
    out, widths = np.zeros((len(left), 2)), np.diff(source.offsets)

    def fill(places: Ints) -> None:
        i, partners = left[places[:1]], right[places]
        counts = source.counts(i, partners)
        if evidence:  # chance gives what it would give the independent units
            counts = counts / evidence.of_groups(i, partners).repeat(widths[partners], axis=1)
        starts = offsets_of(widths[partners])
        out[places] = share_of_strip(counts, starts, numeric[i[0]], numeric[partners])

    thread_map(fill, strips(source, left, right), parallel=len(left) > 50, progress="Ranking pairs")
    return out[:, 0], np.where(ordered[left] & ordered[right], out[:, 1], np.nan)


@kernel
def share_of_strip(counts: Floats, starts: Ints, x_numeric: bool, numeric: Bools) -> Floats:
    """(tables, 2) for tables side by side, whose last row and column are for missing values.

    Coarser bins lose information, and finer ones lose more to the correction. So each estimate is
    too low, and the largest is the best.
    """
    out = np.zeros((len(numeric), 2))
    for k in range(len(numeric)):
        rows, columns = np.zeros(len(counts) - 1), np.zeros(starts[k + 1] - starts[k] - 1)
        first, n = starts[k], 0.0
        for a in range(len(rows)):
            for b in range(len(columns)):
                rows[a] += counts[a, first + b]
                columns[b] += counts[a, first + b]
            n += rows[a]
        (x, x_spread), (y, y_spread) = _ranks(rows, n), _ranks(columns, n)
        for a in range(len(rows)):
            for b in range(len(columns)):
                out[k, 1] += counts[a, first + b] * (x[a] - 0.5) * (y[b] - 0.5)
        out[k, 1] /= math.sqrt(x_spread * y_spread)
        for halvings in range(6 if x_numeric or numeric[k] else 1):
            bins = 64 >> halvings if halvings else 0
            down, height = _groups(x, bins * x_numeric)
            across, width = _groups(y, bins * numeric[k])
            table = np.zeros((height, width))
            for a in range(len(rows)):
                for b in range(len(columns)):
                    table[down[a], across[b]] += counts[a, first + b]
            out[k, 0] = max(out[k, 0], _beyond_chance(table, n))
    return out


@subroutine
def _ranks(margin: Floats, n: float) -> tuple[Floats, float]:
    """Mid-ranks between 0 and 1, and their sum of squares."""
    ranks, below, spread = np.zeros(len(margin)), 0.0, 0.0
    for a in range(len(margin)):
        ranks[a], below = (below + margin[a] / 2) / n, below + margin[a]
        spread += margin[a] * (ranks[a] - 0.5) ** 2
    return ranks, spread


@subroutine
def _groups(ranks: Floats, bins: int) -> tuple[Ints, int]:
    """Each code's group among about `bins` of equal weight; with 0 or too few codes, its own."""
    groups = np.zeros(len(ranks), np.int64)
    for a in range(len(ranks)):
        groups[a] = int(ranks[a] * (bins - 1e-9)) if 0 < bins < len(ranks) else a
    return groups, groups[-1] + 1


@subroutine
def _beyond_chance(table: Floats, n: float) -> float:
    """Miller and Madow's information, less its mean over the tables with the same margins."""
    rows, columns, total = np.zeros(table.shape[0]), np.zeros(table.shape[1]), 0.0
    for a in range(len(rows)):
        for b in range(len(columns)):
            if table[a, b] > 0:
                rows[a], columns[b] = rows[a] + table[a, b], columns[b] + table[a, b]
                total += _term(table[a, b])
    down, across = _multiplicities(rows), _multiplicities(columns)
    for a in range(len(rows)):
        for b in range(len(columns) if down[a] else 0):
            if across[b]:
                total -= down[a] * across[b] * _mean_term(rows[a], columns[b], n)
    return total / n


@subroutine
def _term(count: float) -> float:
    return count * math.log(count) - min(count, 1.0) / 2


@subroutine
def _multiplicities(margin: Floats) -> Floats:
    """How often each total comes, at its first place. Thousands of labels have few totals."""
    times = np.zeros(len(margin))
    for a in range(len(margin)):
        first = 0
        while margin[first] != margin[a]:
            first += 1
        times[first] += margin[a] > 0
    return times


@subroutine
def _mean_term(a: float, b: float, n: float) -> float:
    """The mean of `_term` over the hypergeometric count of a cell with these margins."""
    mean = a * b / n
    if mean > 8 or a + b > n:
        variance = mean * (1 - a / n) * (1 - b / n) * n / max(n - 1, 1.0)
        return _term(mean) + variance / (2 * mean) * (1 + variance / (6 * mean**2))
    chance, mass, total, k = 1.0, 1.0, 0.0, 0.0
    while chance > 1e-5 * mass * min(mean, 1.0) and k < min(a, b):
        chance *= (a - k) * (b - k) / ((k + 1) * (n - a - b + k + 1))
        k += 1
        mass, total = mass + chance, total + chance * _term(k)
    return total / mass
