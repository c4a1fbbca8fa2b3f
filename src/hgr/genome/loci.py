"""Independent loci: each strong SNP takes the weaker ones that are in linkage with it."""

from collections.abc import Iterator

import numpy as np

from hgr.base.arrays import Floats, Ints
from hgr.genome.genotypes import Genotypes
from hgr.genome.packed import LEVELS, MISSING

_LINKED = 0.1  # r²
_AT_ONCE = 2048


def clumps(genotypes: Genotypes, log10_p: Floats, least: float) -> Iterator[Ints]:
    """The SNPs from -log10 p `least` on, locus by locus, and within each the strongest first.

    Linkage reaches kilobases in people and half a chromosome in a cross, so there is no window. A
    lead takes the SNPs of its chromosome with r² of 0.1 or more, and those that would fall under
    `least` without the part of their z-score that linkage with the lead can explain.
    """
    left = np.flatnonzero(log10_p >= least)
    left = left[np.argsort(-log10_p[left].astype(np.float32), kind="stable")]
    chromosomes = genotypes.chromosome_index
    line = np.sqrt(max(least, 0))
    while len(left):
        near = np.flatnonzero(chromosomes[left] == chromosomes[left[0]])
        r2, z = linkage(genotypes, left[0], left[near]), np.sqrt(log10_p[left[near]])
        by_chance = r2 < 16 / len(genotypes)
        shadows = (z - np.sqrt(r2) * z[0] < line) | (r2 >= _LINKED)
        taken = near[(shadows & ~by_chance) | (r2 >= 0.5) | (near == 0)]
        yield left[taken]
        left = np.delete(left, taken)


def linkage(genotypes: Genotypes, lead: int, others: Ints) -> Floats:
    """The r² of one SNP with each of the others."""
    parts = np.split(others, range(_AT_ONCE, len(others), _AT_ONCE))
    return np.concatenate([squared_correlations(genotypes.design.counts([lead], p)) for p in parts])


def squared_correlations(counts: Floats) -> Floats:
    """r² of allele counts among people called at both SNPs, from one SNP's pair counts."""
    tables = counts.reshape(LEVELS, -1, LEVELS)[:MISSING, :, :MISSING]
    powers = np.arange(3.0) ** np.arange(3)[:, None]
    moments = np.einsum("au,ujv,bv->abj", powers, tables, powers, optimize=True)
    n, x, y = moments[0, 0], moments[1, 0], moments[0, 1]
    spread = (n * moments[2, 0] - x**2) * (n * moments[0, 2] - y**2)
    r2: Floats = (n * moments[1, 1] - x * y) ** 2 / np.maximum(spread, 1)
    return r2
