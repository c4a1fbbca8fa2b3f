"""The sampler on summary statistics. A block's gradient is its z-scores, less linkage's part."""

import numpy as np

from hgr.base.arrays import Floats
from hgr.base.progress import track
from hgr.base.threads import thread_map
from hgr.genome.linkage import UNIT, summed_squares
from hgr.genome.packed import is_rare
from hgr.genome.summary import Summary
from hgr.polygenic.sampler import RARE, Chains

_GROUPS, _CHAINS = 4, 2
_CLEAR = 10  # a z-score that is an effect under any prior
_GRADES = 8  # of precision, each half of the last


def posterior_means(summary: Summary, passes: int) -> Floats:
    """The effects [chain, SNP], in standard errors."""
    count, total = len(summary.z), 0.0
    noise = np.empty(count)  # the variance of each z-score about what the effects predict
    for blocks in summary.linkage:
        for span, square in blocks:
            own = summed_squares(square / np.float32(UNIT), summary.z[span])
            # An effect leaves noise in its neighbours, but must not drown itself in it.
            most = max(np.max(summary.z[span] ** 2) / _CLEAR**2, 1)
            noise[span], total = min(1 + own * summary.linkage_error, most), total + own
    precisions = summary.shares / noise
    grades = np.rint(-np.log2(precisions)).clip(max=_GRADES - 1)
    rare = is_rare(summary.reference.design.genotype_counts, RARE)
    classes = (grades + _GRADES * rare).astype(np.uint8)[:, None]
    kinds, factors = np.arange(2).repeat(_GRADES), np.tile(0.5 ** np.arange(_GRADES), 2)
    totals = max(total, 10) * np.array([1 - rare.mean(), rare.mean()])
    directions, largest = np.ones((count, 1, 1), np.float32), 4 * float(np.max(summary.z**2))
    groups = [
        Chains(_CHAINS, directions, classes, kinds, factors, totals, largest, seed)
        for seed in range(_GROUPS)
    ]
    gradients = np.tile((summary.z / np.sqrt(noise)).astype(np.float32), (_GROUPS, _CHAINS, 1))

    def sweep(group: int, keep: bool) -> None:
        for blocks in summary.linkage:
            groups[group].sweep(blocks, gradients[group], 0, np.ones(_CHAINS))
        groups[group].learn(keep)

    for done in track(range(passes), "Sampling the effects", passes):
        thread_map(lambda group: sweep(group, done >= passes // 4), range(_GROUPS))  # noqa: B023
    return np.asarray(np.concatenate([group.means()[:, :, 0] for group in groups]) * np.sqrt(noise))
