"""The sets of features that one column offers, from coarse to fine."""

import math
from typing import NamedTuple

import numpy as np

from hgr.association.kernel import SHAPES
from hgr.association.kernel.vectors import dot, inner, sum_of
from hgr.base.arrays import Floats, Ints
from hgr.base.jit import subroutine

RARE = 5.0  # fewer rows than this cannot carry a mode of their own
_POOL_UNDER = (2.0, RARE, 15.0, 50.0, 150.0, 500.0)
_MOST_RESOLUTIONS = 8


class Side(NamedTuple):
    """One column's resolutions. Codes are merged into groups, on which the features are defined."""

    group: Ints  # of each code; -1 leaves its rows out
    counts: Floats  # of each group; labels come commonest first
    smooth: Floats  # (functions, groups), orthonormal
    # Resolution r owns the features start[r]:stop[r]. The smooth ones come first. After them, a
    # resolution has a scaled indicator for each of its first groups, and one for all the rest.
    start: Ints
    stop: Ints
    rank: Ints
    mass: Floats  # the rows under each indicator
    prior: Floats  # each resolution's share of the test's level
    leverage: Floats  # (resolutions, groups): one row's weight in its own fitted value
    powers: Floats  # (resolutions, 2): the sums of squared and cubed leverage over rows
    numeric: bool


@subroutine
def make_side(by_code: Floats, shapes: Floats, numeric: bool) -> Side:
    """The resolutions of a column with these counts. `shapes` are (codes, SHAPES) functions."""
    group = np.zeros(len(by_code), np.int64)
    if numeric:
        _merge_bins(by_code, sum_of(by_code), group)
    else:
        _sort_labels(by_code, sum_of(by_code), group)
    counts = _renumber(by_code, group)
    m, n = len(counts), sum_of(counts)
    most = max(min(SHAPES, m - 1, max(int(n / 6), 1)), 0) if numeric else 0
    smooth = _orthonormal(shapes, most, by_code, group, counts)

    start, stop = np.zeros(_MOST_RESOLUTIONS, np.int64), np.zeros(_MOST_RESOLUTIONS, np.int64)
    rank, prior = np.zeros(_MOST_RESOLUTIONS, np.int64), np.zeros(_MOST_RESOLUTIONS)
    leverage, mass = np.zeros((_MOST_RESOLUTIONS, m)), np.zeros(len(smooth) + 4 * m + 8)
    r, end = 0, len(smooth)
    while 2**r <= len(smooth) and 2**r < m - 1:
        stop[r] = rank[r] = 2**r
        prior[r] = 1 / (r + 1) ** 1.5
        for feature in range(2**r):
            for g in range(m):
                leverage[r, g] += smooth[feature, g] ** 2 / n
        r += 1
    for least in _POOL_UNDER:
        if numeric:  # one indicator a bin, where the rows can afford it
            affordable = n >= 4 * m or r == 0 or m <= min(n / 2, 8)
            size = m if least == _POOL_UNDER[0] and affordable else 0
        else:
            size = _pooled_size(counts, least, rank[r - 1] + 1 if r else 0)
        if size < 2:
            continue
        start[r], stop[r], rank[r] = end, end + size, size - 1
        prior[r] = (0.2 if m <= 32 else 0.07) if numeric else 1.0
        for g in range(m):
            mass[end + min(g, size - 1)] += counts[g]
        for g in range(m):
            leverage[r, g] = 1 / mass[end + min(g, size - 1)] - 1 / n
        r, end = r + 1, end + size
    powers, priors = np.zeros((r, 2)), sum_of(prior)
    for i in range(r):
        prior[i] /= priors
        for g in range(m):
            powers[i, 0] += counts[g] * leverage[i, g] ** 2
            powers[i, 1] += counts[g] * leverage[i, g] ** 3
    mass, prior, leverage = mass[:end], prior[:r], leverage[:r]
    return Side(group, counts, smooth, start, stop, rank, mass, prior, leverage, powers, numeric)


@subroutine
def _merge_bins(counts: Floats, n: float, group: Ints) -> None:
    """Merge thin bins toward the median, so that no outlier has a feature to itself."""
    used, median, below = 0, 0, 0.0
    for code in range(len(counts)):
        used += counts[code] > 0
        median = code if below < n / 2 else median
        below += counts[code]
    at_ends = min(RARE, max(2.0, n / 20))
    inside = min(at_ends, n / used / 1.5)
    centre, neighbour, lightest = counts[median], median, math.inf
    for step in range(1, -2, -2):
        first, held, needed = (0 if step == 1 else len(counts) - 1), 0.0, at_ends
        last, weight = median, math.inf
        for code in range(first, median, step):
            group[code] = first
            held += counts[code]
            if held >= needed:
                last, weight = first, held
                first, held, needed = code + step, 0.0, inside
        centre += held
        for code in range(first, median + step, step):
            group[code] = median
        if weight < lightest:
            neighbour, lightest = last, weight
    for code in range(len(counts) if centre < inside else 0):
        group[code] = neighbour if group[code] == median else group[code]


@subroutine
def _sort_labels(counts: Floats, n: float, group: Ints) -> None:
    """Order labels by frequency, and leave out stray ones that are too few even when pooled."""
    rare, single = 0.0, 0.0
    for count in counts:
        rare += count if count < RARE else 0.0
        single += count if count < 2 else 0.0
    least = RARE if rare < min(RARE, n / 20) else 2.0 if single < 2 else 0.0
    for code in range(len(counts)):
        place, own = 0, counts[code]
        for other in range(len(counts)):
            place += (counts[other] > own) | ((counts[other] == own) & (other < code))
        group[code] = place if own >= least else -1


@subroutine
def _renumber(by_code: Floats, group: Ints) -> Floats:
    """Number the groups that have rows from 0 on, and give their counts."""
    counts, place, m = np.zeros(len(by_code)), np.zeros(len(by_code), np.int64), 0
    for code in range(len(by_code)):
        if group[code] >= 0:
            counts[group[code]] += by_code[code]
    for g in range(len(counts)):
        place[g], counts[m] = m, counts[g]
        m += counts[g] > 0
    for code in range(len(by_code)):
        group[code] = place[group[code]] if group[code] >= 0 and by_code[code] > 0 else -1
    return counts[:m]


@subroutine
def _orthonormal(shapes: Floats, most: int, by_code: Floats, group: Ints, counts: Floats) -> Floats:
    """The first shapes, averaged over the groups and made orthonormal by Gram-Schmidt."""
    smooth, size, n = np.zeros((most + 1, len(counts))), 1, sum_of(counts)
    smooth[0] = 1.0
    for shape in range(most):
        new = smooth[size]
        new[:] = 0.0
        for code in range(len(by_code)):
            if group[code] >= 0:
                new[group[code]] += shapes[code, shape] * by_code[code] / counts[group[code]]
        for earlier in range(size):
            overlap = inner(new, smooth[earlier], counts) / n
            for g in range(len(new)):
                new[g] -= overlap * smooth[earlier, g]
        norm = math.sqrt(inner(new, new, counts) / n)
        for g in range(len(new)):
            new[g] /= norm
        size += norm > 1e-6
    return smooth[1:size]


@subroutine
def _pooled_size(counts: Floats, least: float, finer: int) -> int:
    """The levels left when those under `least` rows are pooled, or 0 if that is not worth trying.

    `finer` is the size of the last resolution that was, or 0.
    """
    n, kept, pooled, rare = sum_of(counts), 0, 0.0, 0.0
    for count in counts:
        kept += count >= least
        pooled += count if count < least else 0.0
        rare += count if count < RARE else 0.0
    size = kept + (pooled > 0)
    if least < RARE:
        return size if rare > 0.3 * n else 0
    # Pooling helps only a real tail. Among labels of like frequency it picks levels for their luck.
    has_tail = 4 * pooled * kept <= (n - pooled) * (len(counts) - kept)
    return size if not finer or (size <= 0.75 * finer and has_tail) else 0


@subroutine
def feature_sums(side: Side, table: Floats) -> Floats:
    """(groups, k) sums as sums of every feature, transposed to (k, features)."""
    n, out = sum_of(side.counts), np.zeros((table.shape[1], len(side.mass)))
    smooth = np.dot(side.smooth, table)
    for k in range(len(out)):
        for feature in range(len(smooth)):
            out[k, feature] = smooth[feature, k]
    for r in range(len(side.prior)):
        if side.stop[r] > len(smooth):
            for g in range(len(table)):
                feature = min(side.start[r] + g, side.stop[r] - 1)
                scale = math.sqrt(n / side.mass[feature])
                for k in range(len(out)):
                    out[k, feature] += scale * table[g, k]
    return out


@subroutine
def as_function(side: Side, r: int, vector: Floats) -> Floats:
    """A unit vector of one resolution's features as a function of the groups."""
    n, values = sum_of(side.counts), np.zeros(len(side.counts))
    norm = math.sqrt(max(dot(vector, vector), 1e-300))
    for g in range(len(values)):
        if side.stop[r] <= len(side.smooth):
            for feature in range(len(vector)):
                values[g] += vector[feature] * side.smooth[feature, g] / norm
        else:
            own = min(g, len(vector) - 1)
            values[g] = vector[own] * math.sqrt(n / side.mass[side.start[r] + own]) / norm
    return values


@subroutine
def block_of(matrix: Floats, x: Side, i: int, y: Side, j: int) -> Floats:
    return matrix[x.start[i] : x.stop[i], y.start[j] : y.stop[j]].copy()


@subroutine
def both_indicators(x: Side, i: int, y: Side, j: int) -> bool:
    """Whether two resolutions are both sets of indicators, with several modes between them."""
    free: bool = x.stop[i] > len(x.smooth) and y.stop[j] > len(y.smooth)
    return free and min(x.rank[i], y.rank[j]) > 1


@subroutine
def least_rows(side: Side, r: int) -> float:
    least = math.inf
    for count in side.mass[side.start[r] : side.stop[r]]:
        least = min(least, count) if count else least
    return least
