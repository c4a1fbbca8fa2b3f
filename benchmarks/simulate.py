"""Linked SNPs in PLINK files, and traits that a few of them cause.

Haplotypes come in blocks. Each block has a few founders, related by a random tree on whose
branches the SNPs arise, and a haplotype copies one founder with a few changes. So neighbours are
in anything from no linkage to nearly complete linkage, and rare alleles are the most common kind.
"""

from pathlib import Path

import numba
import numpy as np
import polars as pl

from hgr.genome.packed import pack

FOUNDERS = 24
MEAN_BLOCK = 20  # SNPs
SWITCH = 0.01  # the chance at each SNP that a haplotype turns to another founder
CHANGE = 0.002
MIN_MAF = 0.05
PATTERNS = {
    "additive": (0, 1, 2),
    "dominant": (0, 1, 1),
    "recessive": (0, 0, 1),
    "over-dominant": (0, 1, 0),
}


@numba.njit(nogil=True)
def _skip(rng, chance):
    """How far it is to the next event of this chance."""
    return 1 + int(np.log(1 - rng.random()) / np.log(1 - chance)) if chance else 1 << 40


@numba.njit(nogil=True)
def _fill_calls(rng, n, missing, calls):
    pool = rng.integers(0, FOUNDERS, 8 * n).astype(np.uint8)
    founder = np.empty(2 * n, np.uint8)
    alleles, codes = np.empty(2 * n, np.uint8), np.zeros(4 * calls.shape[1], np.uint8)
    clades = np.empty((FOUNDERS, 2), np.int64)
    for j in range(len(calls)):
        if j == 0 or rng.random() < 1 / MEAN_BLOCK:
            # Two random stretches of the pool add up to founders unrelated to the last block's.
            a, b = rng.integers(0, 6 * n), rng.integers(0, 6 * n)
            for h in range(2 * n):
                total = pool[a + h] + pool[b + h]
                founder[h] = total - FOUNDERS if total >= FOUNDERS else total
            # A clade is a stretch of founders, and each cut splits one stretch in two.
            edges = np.zeros(FOUNDERS + 1, np.bool_)
            edges[0] = edges[FOUNDERS] = True
            count = 0
            for cut in rng.permutation(FOUNDERS - 1) + 1:
                low, high = cut, cut
                while not edges[low]:
                    low -= 1
                while not edges[high]:
                    high += 1
                edges[cut] = True
                for start, stop in ((low, cut), (cut, high)):
                    share = (stop - start) / FOUNDERS
                    if count < FOUNDERS and MIN_MAF <= share <= 1 - MIN_MAF:
                        clades[count] = start, stop
                        count += 1
        h = _skip(rng, SWITCH)
        while h < 2 * n:
            founder[h] = pool[rng.integers(0, 8 * n)]
            h += _skip(rng, SWITCH)
        clade = clades[rng.integers(0, count)]
        start, stop = np.uint8(clade[0]), np.uint8(clade[1])
        for h in range(2 * n):
            alleles[h] = (founder[h] >= start) & (founder[h] < stop)
        h = _skip(rng, CHANGE)
        while h < 2 * n:
            alleles[h] ^= 1
            h += _skip(rng, CHANGE)
        first, second = alleles[:n], alleles[n:]
        for i in range(n):  # 3, 2 and 0 for no, one and two copies
            codes[i] = 3 - first[i] - second[i] - (first[i] & second[i])
        i = _skip(rng, missing) - 1
        while i < n:
            codes[i] = 1
            i += _skip(rng, missing)
        row = calls[j]
        for b in range(len(row)):
            row[b] = (
                codes[4 * b] | codes[4 * b + 1] << 2 | codes[4 * b + 2] << 4 | codes[4 * b + 3] << 6
            )


def linked_calls(n, p, missing=0.0, seed=0):
    """.bed bytes [SNP, byte] of `p` linked SNPs in `n` people."""
    calls = np.empty((p, -(-n // 4)), np.uint8)
    _fill_calls(np.random.default_rng(seed), n, float(missing), calls)
    return calls


def write_genotypes(prefix, n, p, missing=0.0, seed=0):
    """Write `prefix`.bed, .bim and .fam, on chromosomes 1 to 22, and give the .bed's path."""
    bed = Path(f"{prefix}.bed")
    with bed.open("wb") as file:
        file.write(b"\x6c\x1b\x01")
        for start in range(0, p, 20_000):
            file.write(linked_calls(n, min(20_000, p - start), missing, (seed, start)))
    return _with_lists(bed, n, p)


def _with_lists(bed, n, p):
    snp, person = pl.int_range(p), pl.format("p{}", pl.int_range(n))
    tables = {
        ".bim": pl.select(
            chromosome=snp * 22 // p + 1, id=pl.format("rs{}", snp), cm=0,
            position=snp % -(-p // 22) * 1000 + 1, a1=pl.lit("A"), a2=pl.lit("G"),
        ),
        ".fam": pl.select(fid=person, iid=person, father=0, mother=0, sex=0, phenotype=-9),
    }  # fmt: skip
    for suffix, table in tables.items():
        table.write_csv(bed.with_suffix(suffix), separator="\t", include_header=False)
    return bed


def trait(design, causal, heritability=0.5, additive=False, prevalence=None, seed=0, turns=None):
    """One value a person of a `PackedDesign`, and the `causal` SNPs' positions.

    Effects follow each of the four patterns in turn, or those named in `turns`, or only the
    additive one. With a `prevalence` the trait is 1 in that share of people, whose liability is
    highest, and else 0.
    """
    rng = np.random.default_rng(seed)
    snps = np.sort(rng.choice(design.n_columns, causal, replace=False))
    turns = ["additive"] if additive else turns or list(PATTERNS)
    shapes = np.array([PATTERNS[name] for name in turns], float)[np.arange(causal) % len(turns)]
    counts = design.keep(snps).genotype_counts[:, :3]
    shares = counts / counts.sum(axis=1, keepdims=True)
    shapes -= (shapes * shares).sum(axis=1, keepdims=True)
    spread = np.sqrt((shapes**2 * shares).sum(axis=1, keepdims=True))
    effects = np.zeros((causal, 4))
    effects[:, :3] = shapes / np.where(spread > 0, spread, 1) * rng.normal(size=(causal, 1))
    genetic = design.scores(effects.reshape(-1, 1), snps)[:, 0]
    noise = rng.normal(size=design.n_rows) * np.sqrt(1 - heritability)
    values = genetic / genetic.std() * np.sqrt(heritability) + noise
    if prevalence is not None:
        values = (values > np.quantile(values, 1 - prevalence)).astype(float)
    return values, snps


def sibships(n, p, size=4, seed=0):
    """Copies [person, SNP] in families of `size` full siblings, on 22 chromosomes of one Morgan."""
    rng = np.random.default_rng(seed)
    count = -(-n // size)
    founders = linked_calls(4 * count, p, seed=seed)
    founders = (founders[:, :, None] >> np.arange(0, 8, 2, dtype=np.uint8) & 3).reshape(p, -1)
    # One haplotype of each founder would need phase, so a homozygote stands for the allele.
    alleles = (founders < 3).view(np.uint8)
    parents = 4 * (np.arange(n) // size)
    copies, picks = np.empty((p, n), np.uint8), np.zeros((2, n), np.int64)
    for j in range(p):
        if j == 0 or j * 22 // p != (j - 1) * 22 // p:
            picks = rng.integers(0, 2, (2, n))
        picks.flat[rng.integers(0, 2 * n, rng.poisson(2 * n * 22 / p))] ^= 1
        copies[j] = alleles[j, parents + picks[0]] + alleles[j, parents + 2 + picks[1]]
    return copies.T, np.arange(n) // size


def populations(n, p, count=3, fst=0.05, seed=0):
    """Copies [person, SNP] in populations that have drifted apart, and each person's population."""
    rng = np.random.default_rng(seed)
    ancestral, scale = rng.uniform(0.1, 0.9, p), (1 - fst) / fst
    frequencies = rng.beta(ancestral * scale, (1 - ancestral) * scale, (count, p))
    labels = np.arange(n) % count
    rows = [(rng.random((2, p), np.float32) < frequencies[k]).sum(0, np.uint8) for k in labels]
    return np.array(rows), labels


def write_copies(prefix, copies):
    """As `write_genotypes`, for given copies [person, SNP]."""
    return write_calls(prefix, pack(copies.T), len(copies))


def write_calls(prefix, calls, n):
    """The same for .bed bytes [SNP, byte] of `n` people."""
    bed = Path(f"{prefix}.bed")
    bed.write_bytes(b"\x6c\x1b\x01" + calls.tobytes())
    return _with_lists(bed, n, len(calls))
