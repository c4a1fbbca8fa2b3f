"""Taking the noise out of a top singular value."""

import math
from typing import NamedTuple

import numpy as np

from hgr.association.kernel.resolutions import (
    Side,
    as_function,
    both_indicators,
    least_rows,
)
from hgr.association.kernel.vectors import dot, gram_of, sum_of, top_vectors
from hgr.base.arrays import Array, Floats
from hgr.base.jit import folder_kernel, subroutine


class Strength(NamedTuple):
    value: float  # σ
    doubt: float  # between reading the mode as one of many alike, and as standing alone
    alignment: float  # of the sample's mode with the true one, from 0 to 1
    sample_square: float  # σ² of the sample itself


@subroutine
def denoise(block: Floats, x: Side, i: int, y: Side, j: int, n: float, energy: float) -> Strength:
    """The top mode of one pair of resolutions, given an unbiased Σσ², `energy`."""
    gram = gram_of(block)
    squares: Array = np.linalg.eigvalsh(gram)
    square, alignment = despike(squares[-1], x.rank[i], y.rank[j], n, energy)
    spike, modes = math.sqrt(square), min(x.rank[i], y.rank[j])
    if not both_indicators(x, i, y, j):
        return Strength(spike, 0.0, alignment, squares[-1])
    # The largest of many like modes is large by luck. Their level is then Σσ⁴/Σσ², which no
    # single mode sways. The top one is believed as far as the spectrum's spread is real, and the
    # mode stands apart and involves many levels: luck favours a few.
    second, fourth = cycle_moments(block, x, i, y, j, n)
    second = max(second, 1e-12)
    level = max(math.sqrt(min(max(fourth / second, second / modes), second, square)), 1e-9)
    alike = max(second / level**2, 1.0)
    seen = dot(gram.ravel(), gram.ravel()) - sum_of(squares) ** 2 / modes
    real = min(max(fourth - second**2 / modes, 0) / max(seen, 1e-12), 1.0)
    gap = math.sqrt(max(squares[-1], 0)) - math.sqrt(max(squares[-2], 0))
    least = math.sqrt(least_rows(x, i) * least_rows(y, j))
    left, right = top_vectors(block, squares[-1])
    kurtosis = math.sqrt(
        _kurtosis(x, as_function(x, i, left)) * _kurtosis(y, as_function(y, j, right))
    )
    spread_out = (3.4 / kurtosis) ** 4.5 * (0.4 + gap * math.sqrt(n)) ** 1.5
    beyond_luck = gap**4 * n * least + ((spike - level) ** 2 * min(n / alike, 3 * least)) ** 2 / 2
    odds = math.sqrt(real) * spread_out + real**10 * beyond_luck
    doubt = (spike - level) * math.sqrt(odds + 0.02) / (1 + odds)
    return Strength(level + (spike - level) * odds / (1 + odds), doubt, alignment, squares[-1])


@subroutine
def despike(top: float, a: int, b: int, n: float, energy: float) -> tuple[float, float]:
    """The σ² whose sample value would be `top`, and how well the sample's mode aligns.

    Between a and b features, a lone mode σ² = t shows as (t(1-c) + c)(t(1-d) + d) / t in the limit,
    with c = a/n and d = b/n. This is the inverse.
    """
    c, d = (a - 1) / n, (b - 1) / n
    free, excess = (1 - c) * (1 - d), top - c * (1 - d) - d * (1 - c)
    if excess <= 0 or excess**2 <= 4 * free * c * d:  # the mode does not stand out of the noise
        return max(min(math.sqrt(c * d / free), energy, top), 0.0), 0.0
    square = min((excess + math.sqrt(excess**2 - 4 * free * c * d)) / (2 * free), 1.0)
    c, d = c * (1 - square) / (1 - c), d * (1 - square) / (1 - d)
    return square, max(square**2 - c * d, 0) / (square * math.sqrt((square + c) * (square + d)))


@folder_kernel
def despiked(top: float, a: int, b: int, n: float, energy: float) -> float:
    """σ² from its sample value between a and b features, given an unbiased Σσ², `energy`."""
    return despike(top, a, b, n, energy)[0]


@subroutine
def cycle_moments(block: Floats, x: Side, i: int, y: Side, j: int, n: float) -> tuple[float, float]:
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
    gram = gram_of(scaled)
    return second, fourth + dot(gram.ravel(), gram.ravel())


@subroutine
def _kurtosis(side: Side, f: Floats) -> float:
    total = 0.0
    for g in range(len(f)):
        total += side.counts[g] * f[g] ** 4
    return max(total / sum_of(side.counts), 1.0)
