"""The maximal correlation of a population, estimated from one sample's table of counts.

The top singular value of a sample's table is mostly noise, so:

1. Each column offers a few *resolutions*: smooth functions of a number's rank, or the labels
   with the rarer ones pooled.
2. Each pair of resolutions is tested against its permutation distribution, and the p-values are
   joined by a weighted Bonferroni bound.
3. Each significant pair has the noise taken out of its top singular value.
4. The best of those wins, and gets its interval.

Nothing is random; docs/theory.md gives the reasoning. This is one file because numba's cache
follows only a kernel's own, and plain loops because they compile several times faster than array
expressions.
"""

import math
from typing import NamedTuple

import numpy as np

from hgr.base.arrays import Array, Bools, Floats, Ints
from hgr.base.jit import kernel, subroutine
from hgr.base.stats import LEVEL
from hgr.core.schema import BINS

VALUE, LOWER, UPPER, P_VALUE, ROWS = range(5)  # the fields of one pair's result
# A resolution's rank, its sums of squared and cubed leverage, and its factor in the variance.
Moments = tuple[float, float, float, float]
SHAPES = 32  # the most smooth functions of one column
_RARE = 5.0  # fewer rows than this cannot carry a mode of their own
_POOL_UNDER = (2.0, _RARE, 15.0, 50.0, 150.0, 500.0)
MOST_RESOLUTIONS = 8
# Undamped, the last thousandths below 1 would pay for any roughness, and no resolution could be
# skipped: near copies of a number then take 3.6 times as long.
_DAMPING = 0.85


class Constants(NamedTuple):
    """All that is fitted by simulation. None of it touches the p-value.

    `python -m benchmarks.fit_constants` fits these, and prints what each one earns.
    """

    # The log odds that the top mode is more than the luckiest of many alike, for each unit of:
    gap: float = 5.0  # its lead over the second, in standard errors
    spread: float = 0.4  # the log of the share of the spectrum's spread that is not noise
    kurtosis: float = 0.8  # minus the log of its kurtosis, since luck favours a few levels
    # The choice of resolutions.
    roughness: float = 8.0  # deviance, for the root of a number's degrees of freedom
    self_meeting: float = 3.0  # its power of how far rows that meet themselves make the energy
    rare_level: float = 0.3  # correlation, over the root of the rarest label's rows
    codes_score: float = 6.0  # numbers are codes if Σσ² is this many standard errors above 0,
    codes_share: float = 0.84  # and is spread over this share of the modes
    # The value.
    pooling: float = 1.2  # the weight of the variance between pooled labels
    cap: float = 0.14  # the most that is reported, for each squared unit of evidence
    clearance: float = 1.0  # evidence, for each standard error above the noise's spectrum
    # The interval.
    width: float = 2.2  # in standard errors, which know nothing of the choice of resolutions
    mode_error: float = 1.0  # the weight of not knowing if the top mode stands alone
    binning: float = 0.25  # the variance within a bin, over the squared step to the next
    weak_evidence: float = 4.0  # under this, the interval covers what the noise could hide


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


class Resolutions(NamedTuple):
    """Of many columns: (columns, resolutions) arrays as in `Side`, with 0 past the last."""

    ranks: Ints
    priors: Floats
    powers: Floats
    numeric: Bools
    totals: Floats  # the rows that each column has


class Tests(NamedTuple):
    """Arrays over (x's resolutions, y's resolutions), and what they say together."""

    p_values: Floats
    energies: Floats  # Σσ² of the sample, which is χ²/n
    own: Floats  # the part of that which rows give by meeting themselves
    unbiased: Floats  # Σσ² of the population
    errors: Floats  # the standard error of that, under independence
    p_value: float
    best: tuple[int, int]  # the most significant pair
    ceiling: float  # an upper limit for σ from Σσ², whatever hides in the noise


class Mode(NamedTuple):
    """The top mode of one pair of resolutions."""

    value: float  # σ
    error: float  # between reading the mode as one of many alike, and as standing alone
    sample_square: float  # σ² of the sample itself


@kernel
def estimate_pairs(
    counts: Floats, level_counts: Floats, shapes: Floats, offsets: Ints, numeric: Ints,
    n_left: int, diagonal: bool, constants: Constants, out: Floats, functions: Floats,
) -> None:  # fmt: skip
    """Estimate each of the first `n_left` columns against each of the others.

    `counts` has the levels of the first as rows and those of the others as columns. With
    `diagonal` the two sets are the same, and only pairs above the diagonal are done. `out` is
    (left, right, fields), and keeps what it held but for the rows where there is no estimate.
    `functions`, unless it is empty, gets f and then g of a single pair.
    """
    sides, totals = [], np.zeros(len(numeric))
    for c in range(len(numeric)):
        first, last = offsets[c], offsets[c + 1] - 1  # without the level for missing
        totals[c] = sum_of(level_counts[first:last])
        sides.append(make_side(level_counts[first:last], shapes[first:last], numeric[c] == 1))
    everything = np.zeros(len(level_counts), np.int64)
    for left in range(n_left):
        for right in range(n_left + (left + 1) * diagonal, len(numeric)):
            x, y = sides[left], sides[right]
            raw = counts[offsets[left] :, offsets[right] - offsets[n_left] :]
            result = out[left, right - n_left]
            rows, columns = _margins(raw, everything[: len(x.group)], everything[: len(y.group)])
            result[ROWS] = n = sum_of(rows)
            stale_x, stale_y = n != totals[left], n != totals[right]
            # Rows that one column lacks or leaves out change the other's margin, and so on.
            while n >= 4:
                x = make_side(rows, shapes[offsets[left] :], x.numeric) if stale_x else x
                y = make_side(columns, shapes[offsets[right] :], y.numeric) if stale_y else y
                if min(sum_of(x.counts), sum_of(y.counts)) > n * (1 - 1e-12):
                    break
                rows, columns = _margins(raw, x.group, y.group)
                n, stale_x, stale_y = sum_of(rows), True, True
            if n < 4 or not len(x.prior) or not len(y.prior):
                continue
            table, matrix = _by_group(raw, x, y, n)
            tests = run_tests(table, matrix, x, y, n)
            result[VALUE], result[LOWER] = 0.0, 0.0
            result[UPPER], result[P_VALUE] = tests.ceiling, tests.p_value
            if tests.p_value >= LEVEL and not len(functions):
                continue
            i, j, found = choose(matrix, x, y, n, tests, constants)
            along_x, along_y = top_vectors(block_of(matrix, x, i, y, j), found.sample_square)
            f, g = as_function(x, i, along_x), as_function(y, j, along_y)
            if len(functions):
                _by_code(f, x, functions)
                _by_code(g, y, functions[len(x.group) :])
            if tests.p_value < LEVEL and found.value > 0:
                result[VALUE], result[LOWER], result[UPPER] = conclude(
                    table, x, i, f, y, j, g, found, tests, constants
                )


@subroutine
def _margins(table: Floats, rows: Ints, columns: Ints) -> tuple[Floats, Floats]:
    """The sums of the rows and columns whose group is not negative."""
    by_row, by_column = np.zeros(len(rows)), np.zeros(len(columns))
    for a in range(len(rows)):
        total = 0.0
        for b in range(len(columns) if rows[a] >= 0 else 0):
            count = table[a, b] if columns[b] >= 0 else 0.0
            total += count
            by_column[b] += count
        by_row[a] = total
    return by_row, by_column


@subroutine
def _by_group(raw: Floats, x: Side, y: Side, n: float) -> tuple[Floats, Floats]:
    """The counts of the two sides' groups, and the covariances of their features."""
    table = np.zeros((len(x.counts), len(y.counts)))
    for a in range(len(x.group)):
        for b in range(len(y.group) if x.group[a] >= 0 else 0):
            if y.group[b] >= 0:
                table[x.group[a], y.group[b]] += raw[a, b]
    excess = np.zeros(table.shape)
    for a in range(len(table)):
        for b in range(table.shape[1]):
            excess[a, b] = (table[a, b] - x.counts[a] * y.counts[b] / n) / n
    return table, feature_sums(y, feature_sums(x, excess))


@subroutine
def _by_code(function: Floats, side: Side, out: Floats) -> None:
    for code in range(len(side.group)):
        out[code] = function[side.group[code]] if side.group[code] >= 0 else 0.0


# Resolutions


@kernel
def side_of(by_code: Floats, shapes: Floats, numeric: bool) -> Side:
    return make_side(by_code, shapes, numeric)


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

    start, stop = np.zeros(MOST_RESOLUTIONS, np.int64), np.zeros(MOST_RESOLUTIONS, np.int64)
    rank, prior = np.zeros(MOST_RESOLUTIONS, np.int64), np.zeros(MOST_RESOLUTIONS)
    leverage, mass = np.zeros((MOST_RESOLUTIONS, m)), np.zeros(len(smooth) + 4 * m + 8)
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
    at_ends = min(_RARE, max(2.0, n / 20))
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
        rare += count if count < _RARE else 0.0
        single += count if count < 2 else 0.0
    least = _RARE if rare < min(_RARE, n / 20) else 2.0 if single < 2 else 0.0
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
        rare += count if count < _RARE else 0.0
    size = kept + (pooled > 0)
    if least < _RARE:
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
def masses_of(side: Side, r: int) -> Floats:
    """The rows under each indicator of a resolution."""
    return side.mass[side.start[r] : side.stop[r]]


# The test of independence: permutation tests without the permuting


@subroutine
def run_tests(table: Floats, matrix: Floats, x: Side, y: Side, n: float) -> Tests:
    """Test every pair of resolutions, given the groups' counts and the features' covariances."""
    own = np.dot(np.dot(x.leverage, table), y.leverage.T)
    p_values, energies = np.zeros(own.shape), np.zeros(own.shape)
    unbiased, errors = np.zeros(own.shape), np.zeros(own.shape)
    p_value, best = math.inf, (0, 0)
    for i in range(len(x.prior)):
        for j in range(len(y.prior)):
            energies[i, j] = energy_of(matrix, x.start[i], x.stop[i], y.start[j], y.stop[j])
            sides = (
                _moments(x.rank[i], x.powers[i, 0], x.powers[i, 1], n),
                _moments(y.rank[j], y.powers[j, 0], y.powers[j, 1], n),
            )
            statistic, variance = _statistic(sides, n, energies[i, j], own[i, j])
            unbiased[i, j], errors[i, j] = _unbiased(sides, statistic, variance)
            counts = _may_count(statistic, variance, x.prior[i] * y.prior[j])
            p_values[i, j] = _tail(sides, n, statistic, variance) if counts else 1.0
            weighted = p_values[i, j] / (x.prior[i] * y.prior[j])
            if weighted < p_value:
                p_value, best = weighted, (i, j)
    if p_value < LEVEL and table.size <= 256:
        p_value = max(p_value, _table_probability(table, x, y, n))
    i, j = best[0] * x.numeric, best[1] * y.numeric  # of labels, the finest
    ceiling = _ceiling(unbiased[i, j], errors[i, j], n)
    return Tests(p_values, energies, own, unbiased, errors, min(p_value, 1.0), best, ceiling)


@kernel
def judge_pairs(
    sums: Array, rows: Floats, columns: Resolutions, top: int, first: int, out: Floats
) -> None:
    """`run_tests` for a tile of the screen, whose results go on both sides of the diagonal.

    `sums` is [left, right, energy or own part, resolution, resolution], times the squared `rows`.
    """
    ranks, priors, powers, numeric, totals = columns
    scores = np.zeros((MOST_RESOLUTIONS, MOST_RESOLUTIONS, 2))
    moments = [(0.0, 0.0, 0.0, 0.0)] * (2 * MOST_RESOLUTIONS)  # x's and y's in turn
    for x in range(top, top + len(sums)):
        for y in range(max(first, x + 1), first + sums.shape[1]):
            n, own = rows[x - top, y - first], sums[x - top, y - first]
            if not (ranks[x, 0] and ranks[y, 0]):
                continue
            if n < 0.6 * max(totals[x], totals[y], 7):  # then only the pair's own table can tell
                out[P_VALUE, x, y] = out[P_VALUE, y, x] = 0
                continue
            for k in range(len(moments)):
                c, r = (y if k % 2 else x), k // 2
                moments[k] = _moments(ranks[c, r], powers[c, r, 0], powers[c, r, 1], n)
            p_value, best, scale = math.inf, (0, 0), 1 / n**2
            for i in range(MOST_RESOLUTIONS):
                for j in range(MOST_RESOLUTIONS if ranks[x, i] else 0):
                    if not ranks[y, j]:
                        break
                    sides, prior = (moments[2 * i], moments[2 * j + 1]), priors[x, i] * priors[y, j]
                    energy, part = own[0, i, j], own[1, i, j]
                    statistic, variance = _statistic(sides, n, energy * scale, part * scale)
                    scores[i, j, 0], scores[i, j, 1] = statistic, variance
                    # A tail is costly, and one that is over its prior as a normal's cannot count.
                    if _may_count(statistic, variance, prior) and (
                        prior > 0.1 or math.erfc(statistic / math.sqrt(2 * variance)) < 2 * prior
                    ):
                        weighted = _tail(sides, n, statistic, variance) / prior
                        p_value, best = (
                            (weighted, (i, j)) if weighted < p_value else (p_value, best)
                        )
            i, j = best[0] * numeric[x], best[1] * numeric[y]
            sides = moments[2 * i], moments[2 * j + 1]
            unbiased, error = _unbiased(sides, scores[i, j, 0], scores[i, j, 1])
            for field, value in enumerate(
                (0.0, 0.0, _ceiling(unbiased, error, n), min(p_value, 1.0))
            ):
                out[field, x, y] = out[field, y, x] = value


@subroutine
def _ceiling(unbiased: float, error: float, n: float) -> float:
    """An upper limit for σ, from an estimate of Σσ² and its error under independence."""
    squares = max(unbiased, 0.0)
    ceiling = math.sqrt(squares + 2 * math.sqrt(error**2 + 4 * squares / n))
    # Of a lone mode near 0, it is σ and not σ² whose error is normal.
    return min(max(ceiling, math.sqrt(max(unbiased + 1 / n, 0.0)) + 1.96 / math.sqrt(n)), 1.0)


@subroutine
def _moments(rank: int, second: float, third: float, n: float) -> Moments:
    spread = max(rank - n / (n - 2) * second + rank * rank / ((n - 1) * (n - 2)), 0.0)
    return float(rank), second, third, spread


@subroutine
def _statistic(
    sides: tuple[Moments, Moments], n: float, energy: float, own: float
) -> tuple[float, float]:
    """Without its `own` part the energy has mean 0, and this variance, over permutations."""
    (a, _, _, x_spread), (b, _, _, y_spread) = sides
    if x_spread * y_spread < 1e-12:
        return 0.0, 0.0
    statistic = energy - n / (n - 2) * own + a * b * (1 / ((n - 1) * (n - 2)))
    return statistic, x_spread * y_spread * (2 / (n * (n - 3)))


@subroutine
def _may_count(statistic: float, variance: float, prior: float) -> bool:
    """Whether a statistic's p-value could be under its `prior` share, or under the level."""
    stands_out = statistic > 0 and (prior >= LEVEL or statistic**2 > 4 * variance)
    return variance > 0 and (stands_out or prior > 0.3)


@subroutine
def _tail(sides: tuple[Moments, Moments], n: float, statistic: float, variance: float) -> float:
    """The p-value, by a Beta law with the statistic's third cumulant and greatest value too."""
    (a, x2, x3, x_spread), (b, y2, y3, y_spread) = sides
    top = math.sqrt(x_spread * y_spread)
    # In a sparse table the statistic moves in jumps: step half of one back.
    half_jump = 2 * (x2 - x3) * (y2 - y3) / n**2 / variance
    triangles = 4 * max(a - 3 * x2 + 2 * x3, 0.1) * max(b - 3 * y2 + 2 * y3, 0.1) / n**3
    skew = min(half_jump + triangles / variance, top / 3)
    bottom = (top - skew) / (1 + skew * top / variance)
    size, span = max(bottom * top / variance - 1, 0.1), bottom + top
    place = (statistic - half_jump + bottom) / span
    return beta_tail(place, size * bottom / span, size * top / span)


@subroutine
def _unbiased(
    sides: tuple[Moments, Moments], statistic: float, variance: float
) -> tuple[float, float]:
    """An estimate of Σσ², and its standard error under independence."""
    (a, x2, _, _), (b, y2, _, _) = sides
    scale = 1 / ((1 - x2 / a) * (1 - y2 / b))
    return (statistic * scale, math.sqrt(variance) * scale) if variance else (0.0, 1.0)


@subroutine
def beta_tail(x: float, a: float, b: float) -> float:
    """P(Beta(a, b) > x), by Lentz's evaluation of the continued fraction."""
    if not 0 < x < 1:
        return 1.0 if x <= 0 else 0.0
    scale = math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b)
    scale = math.exp(scale + a * math.log(x) + b * math.log1p(-x))
    upper = x > (a + 1) / (a + b + 2)
    if upper:
        x, a, b = 1 - x, b, a
    c, d = 1.0, 1 / (1 - (a + b) * x / (a + 1))
    fraction = d
    for step in range(2, 100_000):
        k = step // 2
        term = x * (-(a + k) * (a + b + k) if step % 2 else k * (b - k))
        term /= (a + step - 1) * (a + step)
        c, d = 1 + term / c, 1 / (1 + term * d)
        fraction *= c * d
        if step % 2 and abs(c * d - 1) < 1e-10:
            break
    return scale * fraction / a if upper else 1 - scale * fraction / a


@subroutine
def _table_probability(table: Floats, x: Side, y: Side, n: float) -> float:
    """The probability of this very table under independence, which no p-value can be below."""
    logarithm = -math.lgamma(n + 1)
    for count in y.counts:
        logarithm += math.lgamma(count + 1)
    for g in range(len(table)):
        logarithm += math.lgamma(x.counts[g] + 1)
        for count in table[g]:
            logarithm -= math.lgamma(count + 1)
    return math.exp(logarithm)


# Taking the noise out of a top singular value


@subroutine
def denoise(
    block: Floats, x: Side, i: int, y: Side, j: int, n: float, energy: float, constants: Constants
) -> Mode:
    """The top mode of one pair of resolutions, given an unbiased Σσ², `energy`."""
    gram = gram_of(block)
    squares: Array = np.linalg.eigvalsh(gram)
    square = despiked(squares[-1], x.rank[i], y.rank[j], n, energy)
    spike, modes = math.sqrt(square), min(x.rank[i], y.rank[j])
    # Where one column is a function of the other, every mode is 1, and none by luck.
    if not both_indicators(x, i, y, j) or squares[len(squares) - modes] > 1 - 1e-9:
        return Mode(spike, 0.0, squares[-1])
    # The largest of many like modes is large by luck. Their level is then Σσ⁴/Σσ², which no
    # single mode sways. The estimate weighs that reading against a lone spike.
    second, fourth = cycle_moments(block, masses_of(x, i), masses_of(y, j), n)
    second = max(second, 1e-12)
    level = max(math.sqrt(min(max(fourth / second, second / modes), second, square)), 1e-9)
    seen = dot(gram.ravel(), gram.ravel()) - sum_of(squares) ** 2 / modes
    spread = min(max((fourth - second**2 / modes) / max(seen, 1e-12), 1e-9), 1.0)
    left, right = top_vectors(block, squares[-1])
    kurtosis = math.sqrt(
        _kurtosis(x, as_function(x, i, left)) * _kurtosis(y, as_function(y, j, right))
    )
    gap = math.sqrt(max(squares[-1], 0)) - math.sqrt(max(squares[-2], 0))
    log_odds = constants.gap * gap * math.sqrt(n / kurtosis)
    log_odds += constants.spread * math.log(spread) - constants.kurtosis * math.log(kurtosis)
    alone = 1 / (1 + math.exp(-log_odds))
    error = (spike - level) * math.sqrt(alone * (1 - alone))
    return Mode(level + (spike - level) * alone, error, squares[-1])


@kernel
def despiked(top: float, a: int, b: int, n: float, energy: float) -> float:
    """The σ² whose sample value between a and b features would be `top`.

    A lone mode σ² = t shows as (t(1-c) + c)(t(1-d) + d) / t in the limit, with c = a/n and
    d = b/n. This is the inverse. A mode within the noise gets at most `energy`, an unbiased Σσ².
    """
    c, d = (a - 1) / n, (b - 1) / n
    free, excess = (1 - c) * (1 - d), top - c * (1 - d) - d * (1 - c)
    if excess <= 0 or excess**2 <= 4 * free * c * d:
        return max(min(math.sqrt(c * d / free), energy, top), 0.0)
    return min((excess + math.sqrt(excess**2 - 4 * free * c * d)) / (2 * free), 1.0)


@subroutine
def _sample_square(square: float, a: int, b: int, n: float) -> float:
    """The inverse of `despiked`, or -1 for a σ² within the noise."""
    c, d = (a - 1) / n, (b - 1) / n
    if square <= 0 or square**2 * (1 - c) * (1 - d) <= c * d:
        return -1.0
    return (square * (1 - c) + c) * (square * (1 - d) + d) / square


@subroutine
def cycle_moments(block: Floats, rows: Floats, columns: Floats, n: float) -> tuple[float, float]:
    """Σσ² and Σσ⁴, from cycles through distinct rows only.

    `block` is the canonical dependence matrix of a table whose margins are `rows` and `columns`.
    """
    weights, expected2, expected4 = np.zeros((4, max(len(rows), len(columns)))), 1.0, 1.0
    for axis, margin in enumerate((rows, columns)):
        roots, correction = 0.0, 0.0
        for g, count in enumerate(margin):
            two = max(count * (count - 1), 0.5)
            four = two * (count - 2) * (count - 3) if count >= 4 else 0.0
            weights[axis, g] = 1 / math.sqrt(two)
            weights[axis + 2, g] = 1 / math.sqrt(four) if four else 0.0
            roots, correction = roots + math.sqrt(two), correction + math.sqrt(four) - two
        expected2, expected4 = expected2 * roots, expected4 * (roots**2 + correction)
    second, fourth = -expected2 / (n * (n - 1)), -expected4 / (n * (n - 1) * (n - 2) * (n - 3))
    scaled, by_column = np.zeros(block.shape), np.zeros((2, len(columns)))
    for g in range(len(rows)):
        squares, twice = 0.0, 0.0
        for k in range(len(columns)):
            both = rows[g] * columns[k]
            count, weight = block[g, k] * math.sqrt(both) + both / n, weights[0, g] * weights[1, k]
            scaled[g, k] = count * math.sqrt(weight)
            square, pairs = count * count * weight, count * (count - 1)
            squares, twice = squares + square, twice + pairs * weights[1, k]
            by_column[0, k] += square
            by_column[1, k] += pairs * weights[0, g]
            # A cycle that returns to a level must do so through rows that it has not used.
            fourth += square**2 + weights[2, g] * weights[3, k] * pairs * (count - 2) * (count - 3)
            fourth -= pairs**2 * (
                weights[2, g] * weights[1, k] ** 2 + weights[3, k] * weights[0, g] ** 2
            )
        second += twice * weights[0, g]
        fourth += weights[2, g] * twice**2 - squares**2
    for k in range(len(columns)):
        fourth += weights[3, k] * by_column[1, k] ** 2 - by_column[0, k] ** 2
    gram = gram_of(scaled)
    return second, fourth + dot(gram.ravel(), gram.ravel())


@subroutine
def _kurtosis(side: Side, f: Floats) -> float:
    total = 0.0
    for g in range(len(f)):
        total += side.counts[g] * f[g] ** 4
    return max(total / sum_of(side.counts), 1.0)


# The choice of resolutions, and the value and interval that follow


@subroutine
def choose(
    matrix: Floats, x: Side, y: Side, n: float, tests: Tests, constants: Constants
) -> tuple[int, int, Mode]:
    """The significant pair of resolutions with the best penalised likelihood, and its mode."""
    codes = _are_codes(matrix, x, y, n, tests, constants)
    best, leader, record = tests.best, Mode(0.0, 0.0, 0.0), -math.inf
    for i in range(len(x.prior)):
        for j in range(len(y.prior)):
            a, b = x.rank[i], y.rank[j]
            if tests.p_values[i, j] > LEVEL or (
                codes and min(a, b) > 1 and not both_indicators(x, i, y, j)
            ):
                continue
            penalty = constants.roughness * math.sqrt((a - 1) * x.numeric + (b - 1) * y.numeric)
            # Rough functions can single out a few rows that are extreme in both columns. The
            # simulated families have few such, but without this mpg's `cty` and `fl` read 0.73
            # where held-out rows give 0.44.
            penalty *= min(tests.own[i, j] * n / (a * b), 2.0) ** constants.self_meeting
            # Skip what cannot win. A refinement of the leader adds no more to σ² than to Σσ².
            bound = tests.energies[i, j]
            if leader.value and x.numeric and y.numeric and i >= best[0] and j >= best[1]:
                bound += leader.sample_square - tests.energies[best]
            needed = _sample_square(-math.expm1(-(record + penalty) / n) / _DAMPING, a, b, n)
            if min(bound, 1.0) <= needed:
                continue
            block = block_of(matrix, x, i, y, j)
            if needed > 0 and _factorise(gram_of(block), needed):  # a tenth of eigenvalues' cost
                continue
            found = denoise(block, x, i, y, j, n, tests.unbiased[i, j], constants)
            discounted = found.value - constants.rare_level * (_rarity(x, i) + _rarity(y, j))
            score = _deviance(max(discounted, 0.0) ** 2, n) - penalty
            if score > record:
                best, leader, record = (i, j), found, score
    return best[0], best[1], leader


@subroutine
def _deviance(square: float, n: float) -> float:
    """Twice the Gaussian log-likelihood ratio of this σ² against none, damped near 1."""
    return -n * math.log(1 - _DAMPING * square)


@subroutine
def _rarity(side: Side, r: int) -> float:
    """One over the root of the rows of the rarest label, which by luck can look like a mode."""
    least = math.inf
    for count in masses_of(side, r):
        least = min(least, count)
    return 0.0 if side.numeric else 1 / math.sqrt(least)


@subroutine
def _are_codes(
    matrix: Floats, x: Side, y: Side, n: float, tests: Tests, constants: Constants
) -> bool:
    """Whether a number's values all share alike, so that smooth functions would only fit luck."""
    i, j = (len(x.prior) - 1) * x.numeric, (len(y.prior) - 1) * y.numeric
    if not (x.numeric or y.numeric) or not both_indicators(x, i, y, j):
        return False
    if tests.unbiased[i, j] <= constants.codes_score * tests.errors[i, j]:
        return False
    block = block_of(matrix, x, i, y, j)
    second, fourth = cycle_moments(block, masses_of(x, i), masses_of(y, j), n)
    return bool(second**2 > constants.codes_share * min(x.rank[i], y.rank[j]) * fourth)


@subroutine
def conclude(
    table: Floats, x: Side, i: int, f: Floats, y: Side, j: int, g: Floats, found: Mode,
    tests: Tests, constants: Constants,
) -> tuple[float, float, float]:  # fmt: skip
    """The value to report and its 95% interval."""
    n, plug_in = sum_of(x.counts), math.sqrt(min(found.sample_square, 1.0))
    pooled = _between_pooled(x, i, table, g) + _between_pooled(y, j, table.T.copy(), f)
    value = math.sqrt(min(found.value**2 + constants.pooling * pooled, 1.0))
    variance = 0.0
    for a in range(len(f)):  # the delta method
        for b in range(len(g)):
            variance += table[a, b] * (f[a] * g[b] - plug_in * (f[a] ** 2 + g[b] ** 2) / 2) ** 2
    variance = max(variance / n, (1 - value**2) ** 2) / (n - 3)
    # Among levels each row is a jump, and a sample may lack up to three that the population has.
    jumps = 3.5 if x.stop[i] > len(x.smooth) and y.stop[j] > len(y.smooth) else 1.0
    reach = constants.width * math.sqrt(variance + (constants.mode_error * found.error) ** 2)
    reach += jumps / n
    unbinned = value * math.sqrt(1 + constants.binning * (_steps(x, f) + _steps(y, g)))
    lower, upper = max(value - reach, 0.0), min(unbinned + reach, 1.0)
    # Barely significant, a large value is more often luck than a find, unless its mode stands
    # clear of the noise's spectrum.
    clear = plug_in * math.sqrt(n) - math.sqrt(x.rank[i]) - math.sqrt(y.rank[j])
    evidence = max(math.log10(LEVEL / max(tests.p_value, 1e-300)), constants.clearance * clear)
    value = min(value, constants.cap * evidence**2 / max(1 - value**2, 1e-9))
    if evidence < constants.weak_evidence:
        upper = max(upper, tests.ceiling)
    return value, min(lower, value), upper


@subroutine
def _steps(side: Side, f: Floats) -> float:
    """f's mean squared step between bins, which tells what they hide (Sheppard's correction)."""
    if not side.numeric or len(side.group) > BINS:  # then each value has a bin
        return 0.0
    n, total = sum_of(side.counts), 0.0
    for b in range(len(f) - 1):
        rows = min(side.counts[b], side.counts[b + 1], 2 * n / BINS)  # any more are ties
        total += rows * (f[b + 1] - f[b]) ** 2
    return total / n


@subroutine
def _between_pooled(side: Side, r: int, table: Floats, g: Floats) -> float:
    """What pooling labels takes from σ²: the variance of g's mean between those in the pool.

    They had no say in the fit, so an analysis of variance finds it without bias.
    """
    if side.numeric:
        return 0.0
    n, last = sum_of(side.counts), side.stop[r] - side.start[r] - 1
    pooled = side.mass[side.stop[r] - 1]
    mean, between, repeated = 0.0, 0.0, 0.0
    for level in range(last, len(table)):
        mean += dot(table[level], g) / pooled
    for level in range(last, len(table)):
        count = side.counts[level]
        if count >= 2 and count < pooled:
            own = dot(table[level], g) / count
            spread = (inner(g, g, table[level]) - count * own**2) / (count - 1)
            between += count * (own - mean) ** 2 - (1 - count / pooled) * spread
            repeated += count
    # Labels seen once are taken to differ as the others do, but to count for no more than those.
    return max(between, 0) / n * min(pooled / max(repeated, 1), 2.0)


# Sums and products


@subroutine
def sum_of(values: Floats) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total


@subroutine
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@subroutine
def inner(a: Floats, b: Floats, weights: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i] * weights[i]
    return total


@subroutine
def energy_of(matrix: Floats, top: int, bottom: int, left: int, right: int) -> float:
    total = 0.0
    for row in range(top, bottom):
        values = matrix[row, left:right]
        for k in range(len(values)):
            total += values[k] ** 2
    return total


@subroutine
def gram_of(block: Floats) -> Floats:
    wide = block.shape[0] <= block.shape[1]
    gram: Floats = np.dot(block, block.T) if wide else np.dot(block.T, block)
    return gram


@subroutine
def top_vectors(block: Floats, square: float) -> tuple[Floats, Floats]:
    """The directions of the first left and right singular vectors, given σ² or else 0."""
    # One step of inverse iteration costs a tenth of all the eigenvectors.
    gram, wide = gram_of(block), block.shape[0] <= block.shape[1]
    top = _inverse_step(gram, square if square else np.linalg.eigvalsh(gram)[-1])
    left, right = np.zeros(block.shape[0]), np.zeros(block.shape[1])
    for a in range(len(left)):
        for b in range(len(right)):
            if wide:
                left[a], right[b] = top[a], right[b] + block[a, b] * top[a]
            else:
                left[a], right[b] = left[a] + block[a, b] * top[b], top[b]
    return left, right


@subroutine
def _factorise(gram: Floats, shift: float) -> bool:
    """Whether all eigenvalues are under `shift`. `gram` becomes the Cholesky factor of the gap.

    `np.linalg.solve` takes two seconds to compile.
    """
    under = True
    for a in range(len(gram)):
        for b in range(a + 1):
            total = gram[a, b]
            for k in range(np.uint64(b)):
                total += gram[a, k] * gram[b, k]
            if b < a:
                gram[a, b] = -total / gram[b, b]
            else:
                under &= total < shift
                gram[a, a] = math.sqrt(max(shift - total, 0.0) + shift * 1e-12 + 1e-18)
    return under


@subroutine
def _inverse_step(gram: Floats, largest: float) -> Floats:
    """Solve with just over the `largest` eigenvalue less `gram`, which is overwritten."""
    _factorise(gram, largest)
    x = np.zeros(len(gram))
    for a in range(len(x)):  # the right side has no pattern that a table could share
        x[a] = (math.sin(1.0 + a * a) - dot(gram[a, :a], x)) / gram[a, a]
    for a in range(len(x) - 1, -1, -1):
        x[a] /= gram[a, a]
        for b in range(a):
            x[b] -= gram[a, b] * x[a]
    return x
