"""A SNP's whitened features, with the rule that stops a few rare homozygotes from making a hit."""

import numpy as np

from hgr.base.arrays import Floats, Ints
from hgr.base.jit import kernel
from hgr.base.threads import spans, thread_map


@kernel
def _fill(counts: Ints, min_count: int, out: Floats) -> None:
    for j in range(len(counts)):
        n0, n1, n2 = counts[j, 0], counts[j, 1], counts[j, 2]
        people = n0 + n1 + n2 + counts[j, 3]
        rare0, rare2 = n0 < min_count, n2 < min_count
        middle = n1 + n0 * rare0 + n2 * rare2
        averaged = middle < min_count
        # The sizes of the three groups, whose dosages are -1, 0 and 1.
        low, high = (0.0 if rare0 else n0), (0.0 if rare2 else n2)
        mid = 0.0 if averaged else middle
        groups = (low > 0) + (mid > 0) + (high > 0)
        if groups < 2:
            continue
        mean = (high - low) / (low + mid + high)
        scale = np.sqrt(people / (low + high - (high - low) * mean))
        out[j, 0, 1] = 0.0 if averaged else -mean * scale
        out[j, 0, 0] = out[j, 0, 1] if rare0 else (-1 - mean) * scale
        out[j, 0, 2] = out[j, 0, 1] if rare2 else (1 - mean) * scale
        if groups == 3:
            scale = np.sqrt(people / (1 / low + 4 / mid + 1 / high))
            out[j, 1, 0], out[j, 1, 1], out[j, 1, 2] = -scale / low, 2 * scale / mid, -scale / high


def snp_contrasts(counts: Ints, min_count: int) -> Floats:
    """Features [SNP, 2, level] from counts [SNP, level]: additive, then dominance.

    They are centred, uncorrelated and of unit variance, or all zero where a SNP has fewer. A
    homozygote seen in under `min_count` people joins the heterozygotes. If that group is still
    under `min_count`, it counts as the SNP's average, as a missing call does.
    """
    out = np.zeros((len(counts), 2, 4))
    counts, least = np.ascontiguousarray(counts, np.int64), max(int(min_count), 1)
    thread_map(lambda span: _fill(counts[span], least, out[span]), spans(len(counts), 1 << 17))
    return out
