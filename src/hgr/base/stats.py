"""Significance levels, and the tests that several methods share."""

import numpy as np

from hgr.base.arrays import Array, Floats

LEVEL = 0.05  # what cannot be told from independence at this level is reported as 0
GENOME_WIDE = 5e-8


def holm(p_values: Floats) -> Floats:
    """P-values adjusted so that the chance of any false find stays within the level. NaN stays."""
    adjusted, count = p_values.copy(), np.count_nonzero(~np.isnan(p_values))
    # With a hundred of them, those over 1% all become 1, and need no sorting.
    large = p_values >= 0.01 if np.count_nonzero(p_values >= 0.01) >= 100 else p_values > 1
    small = np.flatnonzero(~large & ~np.isnan(p_values))
    order = small[np.argsort(p_values[small])]
    adjusted[order] = np.maximum.accumulate(p_values[order] * (count - np.arange(len(order))))
    adjusted[large] = 1
    return adjusted.clip(max=1, out=adjusted)


def discoveries(ordered_p_values: Floats, rate: float, tests: int) -> int:
    """How many of the leading p-values Benjamini and Hochberg's rule keeps, out of `tests`."""
    line = rate * np.arange(1, len(ordered_p_values) + 1) / tests
    return int(np.flatnonzero(ordered_p_values <= line).max(initial=-1) + 1)


def pillai_p_value(trace: float, left: int, right: int, rows: float) -> float:
    """Of Σσ² between `left` and `right` features, which over `rows` free rows is about Beta."""
    from scipy.special import betaincc

    modes, used = min(left, right), left * right
    return float(betaincc(used / 2, (modes * rows - used) / 2, min(trace / modes, 1)))


def entropy(counts: Array) -> float:
    """In nats."""
    shares = counts[counts > 0] / counts.sum()
    return float(-shares @ np.log(shares))
