"""The maximal correlation of a population, estimated from one sample's table of counts.

The top singular value of a sample's table is mostly noise, so:

1. Each column offers a few *resolutions*: smooth functions of a number's rank, or the labels
   with the rarer ones pooled.
2. Each pair of resolutions is tested against its permutation distribution, and the p-values are
   joined by a weighted Bonferroni bound.
3. Each significant pair has the noise taken out of its top singular value, and the best wins.

Nothing is random. docs/theory.md gives the reasoning. These kernels call each other, so they
share a file; they use plain loops, which numba compiles several times faster than array code.
"""

import math
from typing import NamedTuple

import numpy as np

from hgr.core.arrays import Floats, Ints
from hgr.core.jit import kernel, subroutine

SHAPES = 32  # the most smooth functions of one column
LEVEL = 0.05  # what is not significant at this level is reported as 0
VALUE, LOWER, UPPER, P_VALUE, ROWS = range(5)  # the fields of one result
_RARE = 5.0  # fewer rows than this cannot carry a mode of their own
_MOST_RESOLUTIONS = 8
_DAMPING = 0.85  # keeps the last thousandths below 1 from paying for any roughness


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
    stray = 0.0
    for count in counts:
        stray += count if count < _RARE else 0.0
    drop = stray < min(_RARE, max(2.0, n / 20))
    for code in range(len(counts)):
        place = 0
        for other in range(len(counts)):
            place += (counts[other] > counts[code]) | (counts[other] == counts[code]) & (
                other < code
            )
        group[code] = -1 if drop and counts[code] < _RARE else place


@subroutine
def _side(by_code: Floats, shapes: Floats, numeric: bool) -> Side:
    total = _sum(by_code)
    group = np.zeros(len(by_code), np.int64)
    if numeric:
        _merge_bins(by_code, total, group)
    else:
        _sort_labels(by_code, total, group)
    counts, place, m = np.zeros(len(by_code)), np.zeros(len(by_code), np.int64), 0
    for code in range(len(by_code)):
        counts[group[code]] += by_code[code] * (group[code] >= 0)
    for g in range(len(counts)):
        place[g] = m if counts[g] > 0 else -1
        counts[m] = counts[g]
        m += counts[g] > 0
    for code in range(len(by_code)):
        group[code] = place[group[code]] if group[code] >= 0 and by_code[code] > 0 else -1
    counts = counts[:m]
    n = _sum(counts)

    most = max(min(SHAPES, m - 1, max(int(n / 6), 1)), 0) if numeric else 0
    smooth, size = np.zeros((most + 1, m)), 1
    smooth[0] = 1.0
    for shape in range(most):
        new = smooth[size]
        new[:] = 0.0
        for code in range(len(by_code)):
            if group[code] >= 0:
                new[group[code]] += shapes[code, shape] * by_code[code] / counts[group[code]]
        for earlier in range(size):
            overlap = _inner(new, smooth[earlier], counts) / n
            for g in range(m):
                new[g] -= overlap * smooth[earlier, g]
        norm = math.sqrt(_inner(new, new, counts) / n)
        for g in range(m):
            new[g] /= norm
        size += norm > 1e-6
    smooth = smooth[1:size]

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
    for least in (2.0, _RARE, 15.0, 50.0, 150.0, 500.0):
        kept, rest, rare = 0, 0.0, 0.0
        for count in counts:
            kept += numeric or count >= least
            rest += 0.0 if numeric or count >= least else count
            rare += count if count < _RARE else 0.0
        size = kept + (rest > 0)
        if numeric:  # one feature a bin, where the rows can afford it
            wanted = least == 2 and (n >= 4 * m or r == 0 or (m <= n / 2 and m <= 8))
        elif least == 2:
            wanted = rare > 0.3 * n
        else:
            # Pooling helps only a real tail. Among labels of like frequency it would pick
            # levels for their luck.
            wanted = r == 0 or (
                size <= 0.75 * rank[r - 1] + 0.75 and rest * kept * 4 <= (n - rest) * (m - kept)
            )
        if not wanted or size < 2:
            continue
        start[r], stop[r], rank[r] = end, end + size, size - 1
        prior[r] = (0.2 if m <= 32 else 0.07) if numeric else 1.0
        for g in range(m):
            mass[end + min(g, kept)] += counts[g]
        for g in range(m):
            leverage[r, g] = 1 / mass[end + min(g, kept)] - 1 / n
        r, end = r + 1, end + size
    powers, priors = np.zeros((r, 2)), _sum(prior)
    for i in range(r):
        prior[i] /= priors
        for g in range(m):
            powers[i, 0] += counts[g] * leverage[i, g] ** 2
            powers[i, 1] += counts[g] * leverage[i, g] ** 3
    return Side(
        group,
        counts,
        smooth,
        start,
        stop,
        rank,
        mass[:end],
        prior[:r],
        leverage[:r],
        powers,
        numeric,
    )


@subroutine
def _sum(values: Floats) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total


@subroutine
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@subroutine
def _inner(a: Floats, b: Floats, weights: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i] * weights[i]
    return total


@subroutine
def _features(side: Side, table: Floats) -> Floats:
    """(groups, k) sums as sums of every feature, transposed to (k, features)."""
    n, out = _sum(side.counts), np.zeros((table.shape[1], len(side.mass)))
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
def _beta_tail(x: float, a: float, b: float) -> float:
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
def _test(
    x: Side, i: int, y: Side, j: int, n: float, energy: float, own: float
) -> tuple[float, float, float]:
    """The p-value, an estimate of the sum of squared singular values, and its null deviation.

    `energy` is chi-square over n, and `own` the part of it that rows give by meeting themselves.
    Without that part the statistic has mean 0 and a known variance over permutations. A Beta
    law is matched to those, to its third cumulant and to its greatest possible value.
    """
    a, b = x.rank[i], y.rank[j]
    (x2, x3), (y2, y3) = (x.powers[i, 0], x.powers[i, 1]), (y.powers[j, 0], y.powers[j, 1])
    pairs, inflate = (n - 1) * (n - 2), n / (n - 2)
    statistic = energy - inflate * own + a * b / pairs
    top = max(a - inflate * x2 + a * a / pairs, 0) * max(b - inflate * y2 + b * b / pairs, 0)
    if top < 1e-12:
        return 1.0, 0.0, 1.0
    variance, top = 2 * top / (n * (n - 3)), math.sqrt(top)
    unbias = 1 / ((1 - x2 / a) * (1 - y2 / b))
    p_value = 1.0
    if x.prior[i] * y.prior[j] >= LEVEL or statistic**2 > 4 * variance:  # else it cannot count
        # In a sparse table the statistic moves in jumps: step half of one back.
        half_jump = 2 * (x2 - x3) * (y2 - y3) / n**2 / variance
        triangles = 4 * max(a - 3 * x2 + 2 * x3, 0.1) * max(b - 3 * y2 + 2 * y3, 0.1) / n**3
        skew = min(half_jump + triangles / variance, top / 3)
        bottom = (top - skew) / (1 + skew * top / variance)
        size, span = max(bottom * top / variance - 1, 0.1), bottom + top
        place = (statistic - half_jump + bottom) / span
        p_value = _beta_tail(place, size * bottom / span, size * top / span)
    return p_value, statistic * unbias, math.sqrt(variance) * unbias


@subroutine
def _chance(table: Floats, x: Side, y: Side, n: float) -> float:
    """The probability of this very table under independence, which no p-value can be below."""
    logarithm = -math.lgamma(n + 1)
    for count in y.counts:
        logarithm += math.lgamma(count + 1)
    for g in range(len(table)):
        logarithm += math.lgamma(x.counts[g] + 1)
        for count in table[g]:
            logarithm -= math.lgamma(count + 1)
    return math.exp(logarithm)


@subroutine
def _despike(top: float, a: int, b: int, n: float, energy: float) -> tuple[float, float]:
    """The σ² whose sample value would be `top` (Bao, Hu, Pan and Zhou's law for canonical
    correlations, inverted), and how well the sample's mode then aligns with the true one."""
    c, d = (a - 1) / n, (b - 1) / n
    free, excess = (1 - c) * (1 - d), top - c * (1 - d) - d * (1 - c)
    if excess <= 0 or excess**2 <= 4 * free * c * d:  # the mode does not stand out of the noise
        return max(min(math.sqrt(c * d / free), energy, top), 0.0), 0.0
    square = min((excess + math.sqrt(excess**2 - 4 * free * c * d)) / (2 * free), 1.0)
    c, d = c * (1 - square) / (1 - c), d * (1 - square) / (1 - d)
    return square, max(square**2 - c * d, 0) / (square * math.sqrt((square + c) * (square + d)))


@subroutine
def _indicators(x: Side, i: int, y: Side, j: int) -> bool:
    """Whether two resolutions are both sets of indicators, with several modes between them."""
    return min(x.rank[i], y.rank[j]) > 1 and x.stop[i] > len(x.smooth) and y.stop[j] > len(y.smooth)


@subroutine
def _moments(block: Floats, x: Side, i: int, y: Side, j: int, n: float) -> tuple[float, float]:
    """Σσ² and Σσ⁴ of two sets of indicators, from cycles through distinct rows only."""
    rows, columns = x.mass[x.start[i] : x.stop[i]], y.mass[y.start[j] : y.stop[j]]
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
    gram = _gram(scaled)
    return second, fourth + _dot(gram.ravel(), gram.ravel())


@subroutine
def _gram(block: Floats) -> Floats:
    wide = block.shape[0] <= block.shape[1]
    gram: Floats = np.dot(block, block.T) if wide else np.dot(block.T, block)
    return gram


@subroutine
def _energy(matrix: Floats, top: int, bottom: int, left: int, right: int) -> float:
    total = 0.0
    for row in range(top, bottom):
        values = matrix[row, left:right]
        for k in range(len(values)):
            total += values[k] ** 2
    return total


@subroutine
def _block(matrix: Floats, x: Side, i: int, y: Side, j: int) -> Floats:
    return matrix[x.start[i] : x.stop[i], y.start[j] : y.stop[j]].copy()


@subroutine
def _least(side: Side, r: int) -> float:
    least = math.inf
    for count in side.mass[side.start[r] : side.stop[r]]:
        least = min(least, count) if count else least
    return least


@subroutine
def _denoise(
    block: Floats, x: Side, i: int, y: Side, j: int, n: float, energy: float
) -> tuple[float, float, float, float]:
    """One pair of resolutions' σ, the doubt that is left, its alignment, and its plug-in σ²."""
    gram = _gram(block)
    squares = np.linalg.eigvalsh(gram)
    square, alignment = _despike(squares[-1], x.rank[i], y.rank[j], n, energy)
    spike, modes = math.sqrt(square), min(x.rank[i], y.rank[j])
    if not _indicators(x, i, y, j):
        return spike, 0.0, alignment, squares[-1]
    # The largest of many like modes is large by luck. Their level is then Σσ⁴/Σσ², which no
    # single mode sways. The top one is believed as far as the spectrum's spread is real, and the
    # mode stands apart and involves many levels: luck favours a few.
    second, fourth = _moments(block, x, i, y, j, n)
    second = max(second, 1e-12)
    level = max(math.sqrt(min(max(fourth / second, second / modes), second, square)), 1e-9)
    alike = max(second / level**2, 1.0)
    seen = _dot(gram.ravel(), gram.ravel()) - _sum(squares) ** 2 / modes
    real = min(max(fourth - second**2 / modes, 0) / max(seen, 1e-12), 1.0)
    gap = math.sqrt(max(squares[-1], 0)) - math.sqrt(max(squares[-2], 0))
    least = math.sqrt(_least(x, i) * _least(y, j))
    left, right = _top_vectors(block)
    kurtosis = math.sqrt(_kurtosis(x, _mode(x, i, left)) * _kurtosis(y, _mode(y, j, right)))
    spread_out = (3.4 / kurtosis) ** 4.5 * (0.4 + gap * math.sqrt(n)) ** 1.5
    beyond_luck = gap**4 * n * least + ((spike - level) ** 2 * min(n / alike, 3 * least)) ** 2 / 2
    odds = math.sqrt(real) * spread_out + real**10 * beyond_luck
    doubt = (spike - level) * math.sqrt(odds + 0.02) / (1 + odds)
    return level + (spike - level) * odds / (1 + odds), doubt, alignment, squares[-1]


@subroutine
def _top_vectors(block: Floats) -> tuple[Floats, Floats]:
    """The directions of the first left and right singular vectors."""
    top, wide = np.linalg.eigh(_gram(block))[1][:, -1], block.shape[0] <= block.shape[1]
    left, right = np.zeros(block.shape[0]), np.zeros(block.shape[1])
    for a in range(len(left)):
        for b in range(len(right)):
            if wide:
                left[a], right[b] = top[a], right[b] + block[a, b] * top[a]
            else:
                left[a], right[b] = left[a] + block[a, b] * top[b], top[b]
    return left, right


@subroutine
def _kurtosis(side: Side, f: Floats) -> float:
    total = 0.0
    for g in range(len(f)):
        total += side.counts[g] * f[g] ** 4
    return max(total / _sum(side.counts), 1.0)


@subroutine
def _mode(side: Side, r: int, vector: Floats) -> Floats:
    """A unit vector of one resolution's features as a function of the groups."""
    n, values = _sum(side.counts), np.zeros(len(side.counts))
    norm = math.sqrt(max(_dot(vector, vector), 1e-300))
    for g in range(len(values)):
        if side.stop[r] <= len(side.smooth):
            for feature in range(len(vector)):
                values[g] += vector[feature] * side.smooth[feature, g] / norm
        else:
            own = min(g, len(vector) - 1)
            values[g] = vector[own] * math.sqrt(n / side.mass[side.start[r] + own]) / norm
    return values


@subroutine
def _unresolved(
    side: Side, r: int, table: Floats, f: Floats, g: Floats, base: float
) -> tuple[float, float]:
    """The share by which σ² is short because of pooled labels, and at most because of bins.

    Pooled labels had no say in the fit, so the variance of g between them is an unbiased find.
    """
    n, last = _sum(side.counts), side.stop[r] - side.start[r] - 1
    if side.numeric:
        within = 0.0
        for b in range(len(f) - 1):  # Sheppard's correction, with a tail in each outer bin
            thinner = min(side.counts[b], side.counts[b + 1], n / 32)
            within += thinner * (f[b + 1] - f[b]) ** 2 * (1.0 if b in (0, len(f) - 2) else 0.15)
        return 0.0, within / n
    pooled = side.mass[side.stop[r] - 1]
    mean, between, repeated = 0.0, 0.0, 0.0
    for level in range(last, len(table)):
        mean += _dot(table[level], g) / pooled
    for level in range(last, len(table)):
        count = side.counts[level]
        if count >= 2 and count < pooled:
            own = _dot(table[level], g) / count
            spread = (_inner(g, g, table[level]) - count * own**2) / (count - 1)
            between += count * (own - mean) ** 2 - (1 - count / pooled) * spread
            repeated += count
    return max(between, 0) / n * min(pooled / max(repeated, 1), 2.0) / base, 0.0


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
def _estimate(table: Floats, x: Side, y: Side, out: Floats, functions: Floats) -> None:
    """Fill `out` from the table of groups, and `functions`, if it has room, with f and then g."""
    n, (nx, ny) = _sum(x.counts), (len(x.prior), len(y.prior))
    excess = np.zeros(table.shape)
    for a in range(len(table)):
        for b in range(table.shape[1]):
            excess[a, b] = (table[a, b] - x.counts[a] * y.counts[b] / n) / n
    matrix = _features(y, _features(x, excess))
    own = np.dot(np.dot(x.leverage, table), y.leverage.T)
    tests, p_value, best = np.zeros((nx, ny, 4)), math.inf, (np.int64(0), np.int64(0))
    for i in range(nx):
        for j in range(ny):
            energy = _energy(matrix, x.start[i], x.stop[i], y.start[j], y.stop[j])
            p, unbiased, deviation = _test(x, i, y, j, n, energy, own[i, j])
            tests[i, j, 0], tests[i, j, 1], tests[i, j, 2], tests[i, j, 3] = (
                p,
                unbiased,
                deviation,
                energy,
            )
            if p / (x.prior[i] * y.prior[j]) < p_value:
                p_value, best = p / (x.prior[i] * y.prior[j]), (i, j)
    if p_value < LEVEL and table.size <= 256:
        p_value = max(p_value, _chance(table, x, y, n))
    # Whatever hides in the noise, σ² is at most the sum of all the squares.
    test = tests[best[0] * x.numeric, best[1] * y.numeric]  # of labels, the finest
    ceiling = math.sqrt(max(test[1], 0) + 2 * math.sqrt(test[2] ** 2 + 4 * max(test[1], 0) / n))
    out[VALUE], out[LOWER], out[UPPER], out[P_VALUE] = (
        0.0,
        0.0,
        min(ceiling, 1.0),
        min(p_value, 1.0),
    )
    if p_value >= LEVEL and not len(functions):
        return

    record, value, doubt, alignment, floor = -math.inf, 0.0, 0.0, 0.0, 0.0
    top, known = 0.0, 0.0  # the leader's plug-in σ² and energy, which bound a finer rival's σ²
    # Numbers whose values all share alike are codes, and smooth functions would only fit luck.
    i, j = (nx - 1) * x.numeric, (ny - 1) * y.numeric
    modes, codes = min(x.rank[i], y.rank[j]), False
    if (x.numeric or y.numeric) and _indicators(x, i, y, j) and tests[i, j, 1] > 6 * tests[i, j, 2]:
        second, fourth = _moments(_block(matrix, x, i, y, j), x, i, y, j, n)
        codes = second**2 > 0.6 * modes * fourth
    for i in range(nx if p_value < LEVEL else 0):
        for j in range(ny):
            if codes and min(x.rank[i], y.rank[j]) > 1 and not _indicators(x, i, y, j):
                continue
            # A number pays for roughness, the more where the dependence sits in a few rows.
            rough = (x.rank[i] - 1) * x.numeric + (y.rank[j] - 1) * y.numeric
            price = 7 * math.sqrt(rough) * min(own[i, j] * n / (x.rank[i] * y.rank[j]), 2.0) ** 3
            bound = tests[i, j, 3]
            if x.numeric and y.numeric and i >= best[0] and j >= best[1]:
                bound += top - known
            bound = _despike(min(bound, 1.0), x.rank[i], y.rank[j], n, 1.0)[0]
            if tests[i, j, 0] > LEVEL or -n * math.log(1 - _DAMPING * bound) - price <= record:
                continue
            found = _denoise(_block(matrix, x, i, y, j), x, i, y, j, n, tests[i, j, 1])
            # A label pays for rare levels, one of which can look like a mode.
            thin = (0.0 if x.numeric else _least(x, i) ** -0.5) + (
                0.0 if y.numeric else _least(y, j) ** -0.5
            )
            safe = found[0] - 0.3 * thin * (1 - found[0] ** 8)
            score = -math.copysign(n, safe) * math.log(1 - _DAMPING * min(safe**2, 1.0)) - price
            error = math.sqrt(found[1] ** 2 + 1 / (n * max(found[2], 0.25)))
            floor = max(floor, safe - 4 * error)  # any resolution bounds the truth from below
            if score > record:
                record, best, known = score, (i, j), tests[i, j, 3]
                value, doubt, alignment, top = found

    i, j = best
    block = _block(matrix, x, i, y, j)
    left, right = _top_vectors(block)
    f, g = _mode(x, i, left), _mode(y, j, right)
    if len(functions):
        for code in range(len(x.group)):
            functions[code] = f[x.group[code]] if x.group[code] >= 0 else 0.0
        for code in range(len(y.group)):
            functions[len(x.group) + code] = g[y.group[code]] if y.group[code] >= 0 else 0.0
    if p_value >= LEVEL or value <= 0:
        return

    base = value**2 * max(alignment, 0.6) ** 2.5
    pooled_x, binned_x = _unresolved(x, i, table, f, g, base)
    pooled_y, binned_y = _unresolved(y, j, table.T.copy(), g, f, base)
    gained = min(value * math.sqrt((1 + pooled_x) * (1 + pooled_y)), 1.0) - value
    value, variance, plug_in = value + gained, 0.0, math.sqrt(min(top, 1.0))
    for a in range(len(f)):  # the delta method
        for b in range(len(g)):
            variance += table[a, b] * (f[a] * g[b] - plug_in * (f[a] ** 2 + g[b] ** 2) / 2) ** 2
    variance = max(variance / n, (1 - value**2) ** 2) / (n - 3) / max(alignment, 0.25)
    reach = 1.96 * math.sqrt(variance + doubt**2 + gained**2 / 4) + 1 / n
    # Barely significant, a large value is more often luck than a find, unless its mode stands
    # clear of the noise and rests on more than a few rows.
    clear = plug_in * math.sqrt(n) - math.sqrt(x.rank[i]) - math.sqrt(y.rank[j])
    clear = min(clear + 0.2, plug_in * math.sqrt(_least(x, i) * _least(y, j)) - 3)
    evidence = max(math.log10(LEVEL / max(p_value, 1e-300)), clear)
    out[VALUE] = min(value, 0.12 * evidence**2 / max(1 - value**2, 1e-9))
    out[LOWER] = min(max(value - reach * (1 + reach * value), floor), out[VALUE])
    out[UPPER] = min(value * math.sqrt((1 + binned_x) * (1 + binned_y)) + reach, 1.0)
    if evidence < 2:
        out[UPPER] = min(max(out[UPPER], ceiling), 1.0)


@kernel
def despiked(top: float, a: int, b: int, n: float, energy: float) -> float:
    """σ² from its sample value between a and b features, given an unbiased Σσ², `energy`."""
    return _despike(top, a, b, n, energy)[0]


@kernel
def estimate_pairs(
    counts: Floats, level_counts: Floats, shapes: Floats, offsets: Ints, numeric: Ints,
    n_left: int, diagonal: bool, out: Floats, functions: Floats,
) -> None:  # fmt: skip
    """Estimate each of the first `n_left` columns against each of the others.

    `counts` has the levels of the first as rows and those of the others as columns. With
    `diagonal` the two sets are the same, and only pairs above the diagonal are done. `out` is
    (left, right, fields), and keeps what it held but for the rows where there is no estimate.
    """
    sides, totals = [], np.zeros(len(numeric))
    for c in range(len(numeric)):
        first, last = offsets[c], offsets[c + 1] - 1  # without the level for missing
        totals[c] = _sum(level_counts[first:last])
        sides.append(_side(level_counts[first:last], shapes[first:last], numeric[c] == 1))
    everything = np.zeros(len(level_counts), np.int64)
    for left in range(n_left):
        for right in range(n_left + (left + 1) * diagonal, len(numeric)):
            x, y = sides[left], sides[right]
            raw = counts[offsets[left] :, offsets[right] - offsets[n_left] :]
            result = out[left, right - n_left]
            rows, columns = _margins(raw, everything[: len(x.group)], everything[: len(y.group)])
            result[ROWS] = n = _sum(rows)
            stale_x, stale_y = n != totals[left], n != totals[right]
            # Rows that one column lacks or leaves out change the other's margin, and so on.
            while n >= 4:
                x = _side(rows, shapes[offsets[left] :], x.numeric) if stale_x else x
                y = _side(columns, shapes[offsets[right] :], y.numeric) if stale_y else y
                if min(_sum(x.counts), _sum(y.counts)) > n * (1 - 1e-12):
                    break
                rows, columns = _margins(raw, x.group, y.group)
                n, stale_x, stale_y = _sum(rows), True, True
            if n < 4 or not len(x.prior) or not len(y.prior):
                continue
            table = np.zeros((len(x.counts), len(y.counts)))
            for a in range(len(x.group)):
                for b in range(len(y.group) if x.group[a] >= 0 else 0):
                    if y.group[b] >= 0:
                        table[x.group[a], y.group[b]] += raw[a, b]
            _estimate(table, x, y, result, functions)
