"""The neighbours that a chosen SNP stands in for."""

import numpy as np

from hgr.base.arrays import Floats, Ints
from hgr.core.frames import take_rows
from hgr.genome.genotypes import Genotypes
from hgr.genome.packed import LEVELS, MISSING

MIN_R2 = 0.8
WINDOW = 250  # SNPs on each side, in the file's order
_MOST_LISTED = 10


def linkage_partners(genotypes: Genotypes, columns: Ints) -> tuple[str, ...]:
    """Each SNP's closest partners on its chromosome, with r²: "rs1 (1.00), rs2 (0.93)"."""
    design, stored = genotypes.design, genotypes.stored_variants
    listed = []
    for column in columns:
        near = np.arange(max(column - WINDOW, 0), min(column + WINDOW + 1, design.n_columns))
        variants = take_rows(stored, design.snps[near])
        chromosomes = variants["chromosome"]
        beside = (chromosomes == chromosomes[int(column - near[0])]).to_numpy() & (near != column)
        r2 = np.where(beside, squared_correlations(design.counts([column], near)), 0)
        close = np.argsort(-r2.round(9), kind="stable")[: np.sum(r2 >= MIN_R2)].tolist()
        words = [f"{variants['id'][j]} ({r2[j]:.2f})" for j in close[:_MOST_LISTED]]
        if len(close) > _MOST_LISTED:
            words.append(f"{len(close) - _MOST_LISTED} more")
        listed.append(", ".join(words))
    return tuple(listed)


def squared_correlations(counts: Floats) -> Floats:
    """r² of allele counts among people called at both SNPs, from one SNP's pair counts."""
    tables = counts.reshape(LEVELS, -1, LEVELS)[:MISSING, :, :MISSING]
    powers = np.arange(3.0) ** np.arange(3)[:, None]
    moments = np.einsum("au,ujv,bv->abj", powers, tables, powers, optimize=True)
    n, x, y = moments[0, 0], moments[1, 0], moments[0, 1]
    spread = (n * moments[2, 0] - x**2) * (n * moments[0, 2] - y**2)
    r2: Floats = (n * moments[1, 1] - x * y) ** 2 / np.maximum(spread, 1)
    return r2
