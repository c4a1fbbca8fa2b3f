"""Choosing a pair of resolutions, and the value and interval that follow."""

import math

from hgr.association.kernel.resolutions import (
    Side,
    block_of,
    both_indicators,
    least_rows,
)
from hgr.association.kernel.significance import Tests
from hgr.association.kernel.spectrum import Strength, cycle_moments, denoise, despike
from hgr.association.kernel.vectors import dot, inner, sum_of
from hgr.base.arrays import Floats
from hgr.base.jit import subroutine
from hgr.base.stats import LEVEL

_DAMPING = 0.85  # keeps the last thousandths below 1 from paying for any roughness


@subroutine
def choose(
    matrix: Floats, x: Side, y: Side, n: float, tests: Tests
) -> tuple[int, int, Strength, float]:
    """The best significant pair of resolutions, its strength, and a floor that any pair proves."""
    codes = _are_codes(matrix, x, y, n, tests)
    best, leader, record, floor = tests.surest, Strength(0.0, 0.0, 0.0, 0.0), -math.inf, 0.0
    for i in range(len(x.prior)):
        for j in range(len(y.prior)):
            a, b = x.rank[i], y.rank[j]
            if tests.p_values[i, j] > LEVEL or (
                codes and min(a, b) > 1 and not both_indicators(x, i, y, j)
            ):
                continue
            # A number pays for roughness, the more where the dependence sits in a few rows.
            rough = (a - 1) * x.numeric + (b - 1) * y.numeric
            price = 7 * math.sqrt(rough) * min(tests.own[i, j] * n / (a * b), 2.0) ** 3
            # A refinement of the leader adds no more to σ² than it adds to the energy.
            bound = tests.energies[i, j]
            if leader.value and x.numeric and y.numeric and i >= best[0] and j >= best[1]:
                bound += leader.sample_square - tests.energies[best]
            if _worth(math.sqrt(despike(min(bound, 1.0), a, b, n, 1.0)[0]), n) - price <= record:
                continue
            found = denoise(block_of(matrix, x, i, y, j), x, i, y, j, n, tests.unbiased[i, j])
            # A label pays for rare levels, one of which can look like a mode.
            thin = 0.0 if x.numeric else least_rows(x, i) ** -0.5
            thin += 0.0 if y.numeric else least_rows(y, j) ** -0.5
            safe = found.value - 0.3 * thin * (1 - found.value**8)
            error = math.sqrt(found.doubt**2 + 1 / (n * max(found.alignment, 0.25)))
            floor = max(floor, safe - 4 * error)
            score = _worth(safe, n) - price
            if score > record:
                best, leader, record = (i, j), found, score
    return best[0], best[1], leader, floor


@subroutine
def _worth(value: float, n: float) -> float:
    """Roughly, the log-likelihood ratio of this correlation against none."""
    return -math.copysign(n, value) * math.log(1 - _DAMPING * min(value**2, 1.0))


@subroutine
def _are_codes(matrix: Floats, x: Side, y: Side, n: float, tests: Tests) -> bool:
    """Whether a number's values all share alike, so that smooth functions would only fit luck."""
    i, j = (len(x.prior) - 1) * x.numeric, (len(y.prior) - 1) * y.numeric
    if not (x.numeric or y.numeric) or not both_indicators(x, i, y, j):
        return False
    if tests.unbiased[i, j] <= 6 * tests.deviations[i, j]:
        return False
    second, fourth = cycle_moments(block_of(matrix, x, i, y, j), x, i, y, j, n)
    return bool(second**2 > 0.6 * min(x.rank[i], y.rank[j]) * fourth)


@subroutine
def conclude(
    table: Floats, x: Side, i: int, f: Floats, y: Side, j: int, g: Floats, found: Strength,
    tests: Tests,
) -> tuple[float, float, float]:  # fmt: skip
    """The value to report and its 95% interval."""
    n, plug_in = sum_of(x.counts), math.sqrt(min(found.sample_square, 1.0))
    base = found.value**2 * max(found.alignment, 0.6) ** 2.5
    pooled_x, binned_x = _unresolved(x, i, table, f, g, base)
    pooled_y, binned_y = _unresolved(y, j, table.T.copy(), g, f, base)
    value = min(found.value * math.sqrt((1 + pooled_x) * (1 + pooled_y)), 1.0)
    variance = 0.0
    for a in range(len(f)):  # the delta method
        for b in range(len(g)):
            variance += table[a, b] * (f[a] * g[b] - plug_in * (f[a] ** 2 + g[b] ** 2) / 2) ** 2
    variance = max(variance / n, (1 - value**2) ** 2) / (n - 3) / max(found.alignment, 0.25)
    reach = 1.96 * math.sqrt(variance + found.doubt**2 + (value - found.value) ** 2 / 4) + 1 / n
    lower = value - reach * (1 + reach * value)
    upper = min(value * math.sqrt((1 + binned_x) * (1 + binned_y)) + reach, 1.0)
    # Barely significant, a large value is more often luck than a find, unless its mode stands
    # clear of the noise and rests on more than a few rows.
    clear = plug_in * math.sqrt(n) - math.sqrt(x.rank[i]) - math.sqrt(y.rank[j])
    clear = min(clear + 0.2, plug_in * math.sqrt(least_rows(x, i) * least_rows(y, j)) - 3)
    evidence = max(math.log10(LEVEL / max(tests.p_value, 1e-300)), clear)
    value = min(value, 0.12 * evidence**2 / max(1 - value**2, 1e-9))
    return value, lower, max(upper, tests.ceiling) if evidence < 2 else upper


@subroutine
def _unresolved(
    side: Side, r: int, table: Floats, f: Floats, g: Floats, base: float
) -> tuple[float, float]:
    """The share by which σ² is short because of pooled labels, and at most because of bins.

    Pooled labels had no say in the fit, so the variance of g between them is an unbiased find.
    """
    n, last = sum_of(side.counts), side.stop[r] - side.start[r] - 1
    if side.numeric:
        within = 0.0
        for b in range(len(f) - 1):  # Sheppard's correction, with a tail in each outer bin
            thinner = min(side.counts[b], side.counts[b + 1], n / 32)
            within += thinner * (f[b + 1] - f[b]) ** 2 * (1.0 if b in (0, len(f) - 2) else 0.15)
        return 0.0, within / n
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
    return max(between, 0) / n * min(pooled / max(repeated, 1), 2.0) / base, 0.0
