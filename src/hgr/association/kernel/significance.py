"""The test of independence: permutation tests without the permuting."""

import math
from typing import NamedTuple

import numpy as np

from hgr.association.kernel.resolutions import (
    Side,
)
from hgr.association.kernel.vectors import energy_of
from hgr.base.arrays import Floats
from hgr.base.jit import subroutine
from hgr.base.stats import LEVEL


class Tests(NamedTuple):
    """Arrays over (x's resolutions, y's resolutions), and what they say together."""

    p_values: Floats
    energies: Floats  # Σσ² of the sample, which is χ²/n
    own: Floats  # the part of that which rows give by meeting themselves
    unbiased: Floats  # Σσ² of the population
    deviations: Floats  # of that, under independence
    p_value: float
    surest: tuple[int, int]
    ceiling: float  # whatever hides in the noise, σ is hardly more


@subroutine
def run_tests(table: Floats, matrix: Floats, x: Side, y: Side, n: float) -> Tests:
    """Test every pair of resolutions, given the groups' counts and the features' covariances."""
    own = np.dot(np.dot(x.leverage, table), y.leverage.T)
    p_values, energies = np.zeros(own.shape), np.zeros(own.shape)
    unbiased, deviations = np.zeros(own.shape), np.zeros(own.shape)
    p_value, surest = math.inf, (0, 0)
    for i in range(len(x.prior)):
        for j in range(len(y.prior)):
            energies[i, j] = energy_of(matrix, x.start[i], x.stop[i], y.start[j], y.stop[j])
            found = _test(x, i, y, j, n, energies[i, j], own[i, j])
            p_values[i, j], unbiased[i, j], deviations[i, j] = found
            weighted = p_values[i, j] / (x.prior[i] * y.prior[j])
            if weighted < p_value:
                p_value, surest = weighted, (i, j)
    if p_value < LEVEL and table.size <= 256:
        p_value = max(p_value, _chance(table, x, y, n))
    i, j = surest[0] * x.numeric, surest[1] * y.numeric  # of labels, the finest
    squares = max(unbiased[i, j], 0)
    ceiling = min(math.sqrt(squares + 2 * math.sqrt(deviations[i, j] ** 2 + 4 * squares / n)), 1.0)
    return Tests(p_values, energies, own, unbiased, deviations, min(p_value, 1.0), surest, ceiling)


@subroutine
def _test(
    x: Side, i: int, y: Side, j: int, n: float, energy: float, own: float
) -> tuple[float, float, float]:
    """The p-value, an estimate of the sum of squared singular values, and its null deviation.

    Without its `own` part the energy has mean 0 and a known variance over permutations. A Beta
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
