"""Compiled loops that turn one column's values into levels."""

import math

import numpy as np

from hgr.base.arrays import Array, Codes, Floats
from hgr.base.jit import kernel

NO_WEIGHTS = np.empty(0)  # to a kernel, one a row


@kernel
def count_labels(index: Array, weights: Floats, totals: Floats) -> None:
    """Add each row's weight to `totals[index + 1]`, which leaves the first place to missing."""
    if len(weights):
        for i in range(len(index)):
            totals[np.uint32(index[i] + 1)] += weights[i]
        return
    counts = np.zeros(len(totals), dtype=np.int64)  # integers need not wait for each other as long
    for i in range(len(index)):
        counts[np.uint32(index[i] + 1)] += 1
    for label in range(len(totals)):
        totals[label] += counts[label]


@kernel
def recode(index: Array, codes: Codes, out: Codes) -> tuple[int, int]:
    """Write `codes[index + 1]`, and count the rows with the first of `codes` and with the last."""
    first, last, with_first, with_last = codes[0], codes[-1], 0, 0
    for i in range(len(index)):
        out[i] = code = codes[np.uint32(index[i] + 1)]
        with_first, with_last = with_first + (code == first), with_last + (code == last)
    return with_first, with_last


@kernel
def merge_runs(values: Floats, weights: Floats, weighted: bool) -> int:
    """Pack the distinct sorted values and their weights to the front, and say how many they are."""
    size, last, total = np.uint64(0), math.nan, 0.0
    for i in range(len(values)):
        value, weight = values[i], weights[i] if weighted else 1.0
        if math.isnan(value):  # NaN sorts last
            break
        if weight > 0:
            size += np.uint64(value != last)
            total = weight if value != last else total + weight
            values[size - np.uint64(1)], weights[size - np.uint64(1)], last = value, total, value
    return int(size)


@kernel
def choose_bins(values: Floats, weights: Floats, bins: int) -> tuple[Floats, Floats, float]:
    """The inner edges and the means of about `bins` bins of equal weight over sorted values, and
    the share of the variance that lies within them."""
    total, heaviest = 0.0, 0.0
    for i in range(len(values)):
        total, heaviest = total + weights[i], max(heaviest, weights[i])
    # A value heavier than a bin gets one to itself and the rest share what is left, so a column
    # that is mostly zeros keeps its resolution elsewhere.
    share, heavy = total / bins if bins < len(values) else 0.0, 0
    while 0 < share < heaviest:
        light, heavier = 0.0, 0
        for i in range(len(values)):
            light += weights[i] if weights[i] <= share else 0.0
            heavier += weights[i] > share
        if heavier <= heavy or heavier >= bins:
            break
        share, heavy = light / (bins - heavier), heavier
    # Infinities sit in the outer bins, as the finite extremes.
    low, high = values[int(values[0] == -math.inf < values[-1])], values[-1]
    high = values[-2] if high == math.inf > values[0] else high
    low, high = (low, high) if -math.inf < low < high < math.inf else (-1.7e308, 1.7e308)

    edges, centres = np.empty(3 * bins + 2), np.empty(3 * bins + 2)
    size, first, step, below, mass, mean = 0, 0, 1, 0.0, 0.0, 0.0
    target, within, between = share * (1 - 1e-9), 0.0, 0.0
    middle_value, total_offset, squares = min(max(values[len(values) // 2], low), high), 0.0, 0.0
    for i in range(len(values) + 1):
        own = min(weights[i], share) if i < len(values) else 0.0
        cut = i == len(values) or weights[i] > share or weights[max(i - 1, 0)] > share
        # A value belongs where its mid-rank falls. One exactly on an edge goes toward the centre.
        while step < bins and below + own / 2 >= target and share > 0:
            step, cut = step + 1, True
            target = share * (step + (1e-9 if step > bins / 2 else -1e-9))
        if cut and i > 0:
            least, most = min(max(values[first], low), high), min(max(values[i - 1], low), high)
            centres[size] = min(max(mean / mass, least), most) if least < most else least
            offset = centres[size] - middle_value
            total_offset, between = total_offset + mass * offset, between + mass * offset**2
            within += squares - mass * offset**2 if least < most else 0.0
            if i < len(values):
                middle = values[i - 1] / 2 + values[i] / 2
                edges[size] = middle if middle > values[i - 1] else values[i]
            size, first, mass, mean, squares = size + 1, i, 0.0, 0.0, 0.0
        if i < len(values):
            below, mass = below + own, mass + weights[i]
            value = min(max(values[i], low), high)
            mean += value * weights[i]
            squares += (value - middle_value) ** 2 * weights[i]
    unresolved = within / (within + between - total_offset**2 / total)
    return edges[: size - 1], centres[:size], min(unresolved, 1.0) if unresolved > 0 else 0.0


@kernel
def bin_values(values: Floats, edges: Floats, out: Codes) -> None:
    """Write the count of edges at or below each value, or `len(edges) + 1` for NaN."""
    span = 1
    while span <= len(edges):
        span *= 2
    padded = np.full(span, np.nan)
    for e in range(len(edges)):
        padded[e] = edges[e]
    # A binary search without branches, one level at a time over a block, so that the loads
    # of different rows overlap.
    found = np.empty(256, dtype=np.uint64)
    for start in range(0, len(values), 256):
        block = values[start : start + 256]
        found[:] = 0
        step = np.uint64(span // 2)
        while step:
            for i in range(len(block)):
                found[i] += step * np.uint64(padded[found[i] + step - np.uint64(1)] <= block[i])
            step >>= np.uint64(1)
        codes = out[start : start + 256]
        for i in range(len(block)):
            codes[i] = len(edges) + 1 if np.isnan(block[i]) else np.int64(found[i])


@kernel
def count_unusual(values: Floats, low: float, high: float) -> tuple[int, int, int]:
    """How many values are missing, outside a range, and over ten times its length outside."""
    missing, outside, far, reach = 0, 0, 0, 10 * (high - low)
    for i in range(len(values)):
        value = values[i]
        missing += value != value
        outside += (value < low) | (value > high)
        far += (value < low - reach) | (value > high + reach)
    return missing, outside, far
