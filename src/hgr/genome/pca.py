"""Principal components of ancestry, from common, roughly unlinked autosomal SNPs."""

from itertools import count
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hgr.base.arrays import Bools, Floats, Ints
from hgr.base.fork import check_polars_threads
from hgr.base.progress import track
from hgr.base.threads import one_blas_thread, spans, thread_map
from hgr.errors import InputError
from hgr.genome.linkage import correlations_of
from hgr.genome.packed import (
    COPIES,
    LEVELS,
    MISSING,
    Bed,
    PackedDesign,
    allele_frequencies,
    call_rates,
    evenly,
    is_rare,
    pack,
)

if TYPE_CHECKING:
    from hgr.genome.genotypes import Genotypes

MAX_SNPS = 20_000
MIN_MAF = 0.05
MAX_LINKAGE = 0.2  # r² within a window; denser regions would make components of their own
_WINDOW = 50
_PRUNING_PEOPLE = 2000
_TOLERANCE = 3e-3  # of each residual, relative to its eigenvalue
_DIGITS = 3


class Components(NamedTuple):
    scores: Floats  # [person, component], of variance 1
    design: PackedDesign  # the SNPs that they come from
    loadings: Floats  # [SNP, component]: what a copy of a1 adds to the scores


@one_blas_thread()
def principal_components(genotypes: "Genotypes", k: int) -> Components:
    """The leading `k`, by Lanczos on standardised allele counts."""
    if k == 0:
        return Components(np.empty((len(genotypes), 0)), genotypes.design, np.empty((0, 0)))
    from scipy.sparse.linalg import LinearOperator, eigsh

    check_polars_threads()
    design = genotypes.design.keep(informative_snps(genotypes))
    n, p = design.n_rows, design.n_columns
    if k >= min(n, p):
        raise InputError(
            f"{k} principal components need more than the {n:,} people and {p:,} common, unlinked "
            "autosomal SNPs that there are."
        )
    z = _Standardised(design)
    steps = iter(track(count(), "Principal components", None))

    def times(vector: Floats) -> Floats:
        next(steps)
        return z.transposed_times(z.times(vector.reshape(n, 1)))

    # A start made of SNPs turned to their minor allele depends on neither row order nor coding.
    start = z.transposed_times(np.random.default_rng(0).standard_normal((p, 1)))[:, 0]
    operator = LinearOperator((n, n), times, dtype=np.float64)
    too_few = InputError(f"The genotypes have fewer than {k} principal components.")
    if not z.values[design.genotype_counts > 0].any():
        raise too_few
    values, vectors = eigsh(operator, k, v0=start, tol=_TOLERANCE)
    if values[0] < 1e-6 * values[-1]:
        raise too_few
    scores: Floats = vectors[:, ::-1] * np.sqrt(n)
    scores *= np.where((scores**3).sum(axis=0) < 0, -1, 1)
    per_copy = z.values[:, 1:2] - z.values[:, :1]
    return Components(scores, design, per_copy * z.times(scores) / values[::-1])


def informative_snps(genotypes: "Genotypes") -> Ints:
    """Up to `MAX_SNPS` evenly spread, common and well-called SNPs, pruned for linkage."""
    counts = genotypes.design.genotype_counts
    usable = np.flatnonzero(
        ~is_rare(counts, MIN_MAF)
        & counts[:, :MISSING].any(axis=1)
        & (call_rates(counts) >= genotypes.rules.min_call_rate)
        & ~genotypes.on_chromosomes()
    )
    spread = evenly(usable, MAX_SNPS)
    # A few thousand people show linkage well enough; by ID, so that row order does not matter.
    by_id = genotypes.people.select("IID", "FID").with_row_index().sort("IID", "FID")["index"]
    sample = by_id.to_numpy()[:: -(-len(by_id) // _PRUNING_PEOPLE)]
    return spread[_unlinked(genotypes.design.keep(spread).take(sample))]


def _unlinked(design: PackedDesign) -> Bools:
    kept = np.ones(design.n_columns, np.bool_)
    for span in spans(design.n_columns, 4 * _WINDOW):
        near = np.arange(max(span.start - _WINDOW, 0), span.stop)
        earlier = np.triu(np.tril(correlations_of(design, near) ** 2 > MAX_LINKAGE, -1), -_WINDOW)
        for row in np.flatnonzero(earlier.any(axis=1) & (near >= span.start)):
            kept[near[row]] = not kept[near[earlier[row]]].any()
    return kept


def _level_values(design: PackedDesign) -> Floats:
    """Each level's value [SNP, level]: minor alleles about their mean, over the binomial sd."""
    frequency = np.nan_to_num(allele_frequencies(design.genotype_counts))[:, None]
    deviation = np.sqrt(np.maximum(2 * frequency * (1 - frequency), 1e-9))
    values = np.nan_to_num((COPIES - 2 * frequency) / deviation)
    return np.asarray(np.where(frequency > 0.5, -values, values))


class _Standardised:
    """The matrix Z [SNP, person] of standardised allele counts, as products on the packed bits.

    The calls are packed a second time, person by person, so that both products are level sums.
    """

    def __init__(self, design: PackedDesign) -> None:
        self.design, self.values = design, _level_values(design)
        calls = np.empty((design.n_rows, -(-design.n_columns // 4)), np.uint8)

        def transpose(span: slice) -> None:
            snps = np.arange(4 * span.start, min(4 * span.stop, design.n_columns))
            calls[:, span] = pack(design.codes(snps).T)

        thread_map(transpose, spans(calls.shape[1], 16))
        self.transposed = PackedDesign([Bed(calls)], design.n_columns)

    def times(self, vectors: Floats) -> Floats:
        sums = self.design.sums(vectors, digits=_DIGITS).reshape(len(self.values), LEVELS, -1)
        product: Floats = (self.values[:, None] @ sums)[:, 0]
        return product

    def transposed_times(self, vectors: Floats) -> Floats:
        """A call is worth its SNP's value at no copies, plus a step for each copy."""
        starts = self.values[:, :1] * vectors
        steps = (self.values[:, 1:2] - self.values[:, :1]) * vectors
        shape = (self.design.n_rows, LEVELS, -1)
        sums = self.transposed.sums(steps, digits=_DIGITS).reshape(shape)
        product: Floats = starts.sum(axis=0) + sums[:, 1] + 2 * sums[:, 2]
        if self.design.has_missing.any():
            product -= self.transposed.sums(starts, digits=_DIGITS).reshape(shape)[:, MISSING]
        return product
