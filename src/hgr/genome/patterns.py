"""Modes of inheritance. They go by copies of the minor allele, whichever allele a file counts."""

import numpy as np
import polars as pl

from hgr.base.arrays import Floats, Ints
from hgr.genome.packed import MISSING, PackedDesign, allele_frequencies

_NAMES = ("additive", "dominant", "recessive", "over-dominant")
_SHAPES = np.array([(0, 1, 2), (0, 1, 1), (0, 0, 1), (0, 1, 0)], np.float64)


def patterns_of(effects: Floats, counts: Ints) -> pl.Series:
    """The mode that correlates best, over people, with each row of three genotypes' effects."""
    shares = counts / counts.sum(axis=1, keepdims=True)
    centred = effects - np.sum(shares * effects, axis=1, keepdims=True)
    variances = shares @ _SHAPES.T**2 - (shares @ _SHAPES.T) ** 2
    fits = np.abs(shares * centred @ _SHAPES.T) / np.sqrt(variances.clip(min=1e-12))
    best = np.argmax(fits >= fits.max(axis=1, keepdims=True) * (1 - 1e-9), axis=1)
    straight = np.abs(effects @ [1, -2, 1]) < 1e-9 * np.ptp(effects, axis=1)
    exceptions = {
        "none": ~effects.any(axis=1),
        # The homozygotes were too few to have an effect of their own.
        "additive or dominant": effects[:, 1] == effects[:, 2],
        # The heterozygotes were too few, as among inbred lines, and lie midway.
        "unknown": straight & (counts[:, 1] < counts[:, 2]),
    }
    chosen = np.select([*exceptions.values()], [*range(len(exceptions))], len(exceptions) + best)
    return pl.Series([*exceptions, *_NAMES]).gather(chosen)


def pattern_directions(design: PackedDesign) -> Floats:
    """Each mode [SNP, pattern, 2] as a unit vector in the plane of the SNP's contrasts.

    A SNP with one contrast has only the additive mode, and zeros for the others.
    """
    counts = design.genotype_counts
    sums = (design.contrasts * counts[:, None])[:, :, :MISSING]
    turned = allele_frequencies(counts) > 0.5
    directions = _SHAPES @ np.where(turned[:, None, None], sums[:, :, ::-1], sums).mT
    directions[design.sizes < 2, 1:] = 0
    return np.asarray(directions / np.linalg.norm(directions, axis=2, keepdims=True).clip(min=1e-9))
