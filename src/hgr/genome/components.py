"""Principal components of ancestry, from common, roughly unlinked autosomal SNPs."""

import warnings
from collections.abc import Iterator

import numpy as np

from hgr.core.arrays import Array, Bools, Floats, Ints
from hgr.core.progress import track
from hgr.core.threads import spans
from hgr.errors import ConvergenceWarning, InputError
from hgr.genome.genotypes import COPIES, Genotypes
from hgr.genome.packed import PackedDesign
from hgr.genome.quality import allele_frequencies, call_rates, on_sex_chromosomes

MAX_SNPS = 20_000
MIN_MAF = 0.05
MAX_LINKAGE = 0.2  # r² within a window; denser regions would make components of their own
_WINDOW = 50
_PRUNING_PEOPLE = 2000
_MAX_STEPS = 30
_TOLERANCE = 1e-3  # the gain in any eigenvalue, relative, at which another step is not worth it
_CALLS_AT_ONCE = 1 << 21


def principal_components(genotypes: Genotypes, k: int) -> Floats:
    """Scores [person, k] of variance 1, by block Lanczos on standardised allele counts."""
    if k == 0:
        return np.empty((len(genotypes), 0))
    design = genotypes.design.keep(informative_snps(genotypes))
    n, p = design.n_rows, design.n_columns
    if k >= min(n, p):
        raise InputError(
            f"{k} principal components need more than the {n:,} people and {p:,} common, unlinked "
            "autosomal SNPs that there are."
        )
    values = _standardised(design)
    # A start made of SNPs turned to their minor allele depends on neither row order nor coding.
    block = np.random.default_rng(0).standard_normal((p, min(k + 6, n - 1, p)))
    start = sum(z.T @ block[span] for span, z in _chunks(design, values))
    basis, images = np.empty((n, 0)), np.empty((n, 0))
    direction, before = np.asarray(start), np.zeros(k)
    for _ in track(range(_MAX_STEPS), "Principal components", None):
        fresh = _orthonormal(direction, basis).astype(np.float32)
        if not fresh.shape[1]:
            break
        direction = np.zeros(fresh.shape)
        for _, z in _chunks(design, values):
            direction += z.T @ (z @ fresh)
        basis, images = np.hstack([basis, fresh]), np.hstack([images, direction])
        eigenvalues, vectors = np.linalg.eigh(basis.T @ images)
        leading = eigenvalues[::-1][:k]
        if len(leading) < k:
            raise InputError(f"The genotypes have fewer than {k} principal components.")
        if np.all(leading - before <= _TOLERANCE * leading):
            break
        before = leading
    else:
        warnings.warn(
            f"The principal components had not settled after {_MAX_STEPS} steps.",
            ConvergenceWarning,
            stacklevel=2,
        )
    scores: Floats = basis @ vectors[:, ::-1][:, :k] * np.sqrt(n)
    return scores * np.where((scores**3).sum(axis=0) < 0, -1, 1)


def informative_snps(genotypes: Genotypes) -> Ints:
    """Up to `MAX_SNPS` evenly spread, common and well-called SNPs, pruned for linkage."""
    counts = genotypes.design.level_counts
    frequency = allele_frequencies(counts)
    usable = np.flatnonzero(
        (np.abs(frequency - 0.5) <= 0.5 - MIN_MAF + 1e-12)
        & (call_rates(counts) >= genotypes.rules.min_call_rate)
        & ~on_sex_chromosomes(genotypes)
    )
    spread = usable[np.linspace(0, len(usable) - 1, min(len(usable), MAX_SNPS)).astype(np.int64)]
    # A few thousand people show linkage well enough; by ID, so that row order does not matter.
    by_id = genotypes.people.select("IID", "FID").with_row_index().sort("IID", "FID")["index"]
    sample = by_id.to_numpy()[:: -(-len(by_id) // _PRUNING_PEOPLE)]
    return spread[_unlinked(genotypes.design.keep(spread).take(sample))]


def _unlinked(design: PackedDesign) -> Bools:
    values = _standardised(design)
    kept = np.ones(design.n_columns, np.bool_)
    for span in spans(design.n_columns, 4 * _WINDOW):
        near = np.arange(max(span.start - _WINDOW, 0), span.stop)
        z = _decode(design, values, near)
        z /= np.maximum(np.linalg.norm(z, axis=1, keepdims=True), 1e-9)
        earlier = np.triu(np.tril((z @ z.T) ** 2 > MAX_LINKAGE, -1), -_WINDOW)
        for row in np.flatnonzero(earlier.any(axis=1) & (near >= span.start)):
            kept[near[row]] = not kept[near[earlier[row]]].any()
    return kept


def _standardised(design: PackedDesign) -> Array:
    """Each level's value [SNP, level]: minor alleles about their mean, over the binomial sd."""
    frequency = np.nan_to_num(allele_frequencies(design.level_counts))[:, None]
    deviation = np.sqrt(np.maximum(2 * frequency * (1 - frequency), 1e-9))
    values = np.nan_to_num((COPIES - 2 * frequency) / deviation)
    return np.where(frequency > 0.5, -values, values).astype(np.float32)


def _decode(design: PackedDesign, values: Array, snps: Ints) -> Array:
    levels = design.codes(snps)
    z = np.empty(levels.shape, np.float32)
    for row, snp in enumerate(snps):
        values[snp].take(levels[row], out=z[row], mode="clip")
    return z


def _chunks(design: PackedDesign, values: Array) -> Iterator[tuple[slice, Array]]:
    for span in spans(design.n_columns, max(_CALLS_AT_ONCE // design.n_rows, 16)):
        yield span, _decode(design, values, np.arange(span.start, span.stop))


def _orthonormal(block: Floats, basis: Floats) -> Floats:
    """An orthonormal basis for what `block` adds to `basis`, rounding errors apart."""
    size = np.linalg.norm(block)
    for _ in range(2):
        block = block - basis @ (basis.T @ block)
    vectors, lengths, _ = np.linalg.svd(block, full_matrices=False)
    kept: Floats = vectors[:, lengths > 1e-5 * size]
    return kept
