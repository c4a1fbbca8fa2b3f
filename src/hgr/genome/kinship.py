"""The kinship K = ZᵀZ / SNPs of standardised allele counts, as products on the packed calls.

No matrix of people by people is formed. The calls are packed a second time, person by person, so
that both halves of a product run along rows.
"""

import tempfile
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from hgr.base.arrays import Array, Floats, Ints
from hgr.base.linalg import whitener
from hgr.base.progress import track
from hgr.base.threads import spans, thread_map
from hgr.errors import InputError
from hgr.genome import kernels
from hgr.genome.chromosomes import NOT_AUTOSOMES
from hgr.genome.packed import MISSING, PackedDesign, allele_frequencies, call_rates, evenly, is_rare

if TYPE_CHECKING:
    from hgr.genome.genotypes import Genotypes

MAX_SNPS = 100_000
MIN_SNPS = 200
MIN_MAF = 0.01
_MOST_PARTS = 40  # more contigs than this are left out several at a time
_STRETCHES = 8  # of a chromosome that holds most of the SNPs, and so cannot be left out whole
_RANK = 32
_IN_MEMORY = 600 << 20  # bytes; a larger second copy goes into a temporary file
_SNPS_IN_CHUNK = 4 * kernels.CHUNK


class Background:
    """Some people at all the SNPs of the files, in parts that can be left out in turn."""

    def __init__(self, genotypes: "Genotypes") -> None:
        self._design, self._people = genotypes.design, genotypes.people
        self._min_call_rate = genotypes.rules.min_call_rate
        names, index = genotypes.stored_chromosomes
        autosome = np.array([name not in NOT_AUTOSOMES for name in names])
        sizes = np.bincount(index) * autosome
        self.is_cut = bool(sizes.max() > 0.75 * sizes.sum())
        number = np.cumsum(autosome) - 1
        if number[-1] >= _MOST_PARTS:
            number = (np.cumsum(sizes) - sizes) * _MOST_PARTS // sizes.sum()
        # For each stored SNP; -1 for one that takes no part in the kinship.
        self.parts: Ints = np.where(autosome, number, -1)[index]
        if self.is_cut:
            inside = np.flatnonzero(index == sizes.argmax())
            self.parts[inside] = number[-1] + 1 + np.arange(len(inside)) * _STRETCHES // len(inside)

    def sample(self, most: int) -> PackedDesign:
        """Up to `most` common, well-called and evenly spread SNPs, part by part."""
        own, snps = self._design, evenly(np.flatnonzero(self.parts >= 0), 2 * most)
        if own.n_columns == len(self.parts) and (np.diff(own.snps) > 0).all():
            counts = own.genotype_counts[snps]
        else:
            counts = PackedDesign(own.beds, own.n_people, 1, own.people, snps).genotype_counts
        usable = (
            ~is_rare(counts, MIN_MAF)
            & (call_rates(counts) >= self._min_call_rate)
            & (counts[:, :MISSING].max(axis=1) < counts[:, :MISSING].sum(axis=1))
        )
        chosen = evenly(np.flatnonzero(usable), most)
        chosen = chosen[np.argsort(self.parts[snps[chosen]], kind="stable")]
        return PackedDesign(own.beds, own.n_people, 1, own.people, snps[chosen], counts[chosen])

    @cached_property
    def kinship(self) -> "Kinship":
        design = self.sample(MAX_SNPS)
        if design.n_columns < MIN_SNPS or not np.ptp(self.parts[design.snps]):
            raise InputError(
                f"A mixed model needs {MIN_SNPS} common autosomal SNPs from across the genome for "
                f"its kinship, and there are {design.n_columns:,}."
            )
        ids = (self._people["IID"] + " " + self._people["FID"]).to_numpy().astype(str)
        return Kinship(design, self.parts, np.argsort(ids).argsort())


class Kinship:
    """Vectors are [k, person]. A missing call counts as the genotype nearest the SNP's mean."""

    def __init__(self, design: PackedDesign, stored_parts: Ints, ranks: Ints) -> None:
        self.design, self.stored_parts, self.ranks = design, stored_parts, ranks
        self.n_snps, self.parts = design.n_columns, stored_parts[design.snps]
        counts = design.genotype_counts[:, 2::-1].copy()  # by copies of A2, as the kernels count
        self._fills = np.rint(2 - 2 * allele_frequencies(design.genotype_counts)).astype(np.uint8)
        counts[np.arange(self.n_snps), self._fills] += design.genotype_counts[:, MISSING]
        self._means = counts @ [0, 1, 2] / design.n_rows
        self._precisions = 1 / (counts @ [0, 1, 4] / design.n_rows - self._means**2)
        self._slots = kernels.digit_slots(design.people, design.row_bytes)

    def random(self, count: int, seed: int) -> Floats:
        """Vectors of signs that follow the people's IDs, so that their order changes nothing."""
        signs = np.random.default_rng(seed).integers(0, 2, (count, len(self.ranks)), np.int8)
        return np.asarray(2.0 * signs.take(self.ranks, axis=1) - 1)

    def stretch(self, part: int) -> slice:
        """Where the SNPs of a part lie; none do for part -1."""
        return slice(*np.searchsorted(self.parts, [part, part + 1]).tolist())

    def times(self, vectors: Floats, without: Ints | None = None, digits: int = 2) -> Floats:
        """K times each vector, each `without` the SNPs of one part."""

        def product(share: slice) -> Floats:
            sums = self._by_snp(vectors[share], digits)
            sizes = np.full((len(sums), 1), self.n_snps)
            for k, part in enumerate(() if without is None else without[share]):
                gone = self.stretch(part)
                sums[k, gone] = 0
                sizes[k] -= gone.stop - gone.start
            sums *= self._precisions
            return np.asarray(self._by_person(sums, slice(0, self.n_snps), digits) / sizes)

        _ = self._transposed
        # Eight passes at a time keep the digits within the cache, and the memory small.
        return np.vstack([product(share) for share in spans(len(vectors), 32 // digits)])

    def _by_snp(self, vectors: Floats, digits: int) -> Floats:
        """Sums [k, SNP] of the vectors times centred allele counts."""
        design = self.design
        centred = np.subtract(vectors, vectors.mean(axis=1, keepdims=True), order="C")
        layout, scales = _rounded(centred, self._slots, design.row_bytes, digits)
        totals, out = centred.sum(axis=1), np.empty((len(vectors), self.n_snps))

        def add(span: slice) -> None:
            sums, fills = np.outer(-self._means[span], totals), self._fills[span]
            for calls, rows, run in design.runs(design.snps[span]):
                kernels.add_products(
                    calls, rows, fills[run], 0, design.row_bytes, layout, digits, scales, sums[run]
                )
            out[:, span] = sums.T

        thread_map(add, design.tasks(self.n_snps, len(layout) // 4))
        return out

    def _by_person(self, weights: Floats, snps: slice, digits: int) -> Floats:
        """Sums [k, person] of centred allele counts times `weights` [k, SNP], which are spoilt."""
        start, stop = snps.start // _SNPS_IN_CHUNK, -(-snps.stop // _SNPS_IN_CHUNK)
        width, design = (stop - start) * kernels.CHUNK, self.design
        slots = self._snp_slots[snps] - start * _SNPS_IN_CHUNK * kernels.PASS
        layout, scales = _rounded(weights, slots, width, digits)
        out = np.tile(-(weights @ self._means[snps]), (design.n_rows, 1))
        fills, first = np.ones(design.n_rows, np.uint8), start * kernels.CHUNK

        def add(span: slice) -> None:
            kernels.add_products(
                self._transposed, design.people[span], fills[span], first, first + width, layout,
                digits, scales, out[span],
            )  # fmt: skip

        thread_map(add, spans(design.n_rows, max((1 << 24) // (width * len(layout)), 256)))
        return out.T

    @cached_property
    def _snp_slots(self) -> Ints:
        return kernels.digit_slots(np.arange(self.n_snps), self._transposed.shape[1])

    @cached_property
    def _transposed(self) -> Array:
        design, blocks = self.design, spans(self.n_snps, _SNPS_IN_CHUNK)
        shape = -(-design.n_people // 4) * 4, len(blocks) * kernels.CHUNK
        if shape[0] * shape[1] <= _IN_MEMORY:
            out = np.empty(shape, np.uint8)
        else:
            with tempfile.TemporaryFile() as file:
                out = np.asarray(np.memmap(file, np.uint8, "w+", shape=shape))

        def turn(span: slice) -> None:
            snps = np.arange(span.start, span.start + _SNPS_IN_CHUNK).clip(max=self.n_snps - 1)
            kernels.transpose(design.raw_bytes(snps), self._fills[snps], span.start // 4, out)

        thread_map(turn, blocks, progress="Preparing the kinship")
        out.flags.writeable = False
        return out

    @cached_property
    def _sketch(self) -> tuple[Floats, Floats]:
        """For orthonormal U near the leading eigenvectors: sums S by SNP, and all SNPs' ZᵀZ U."""
        vectors = self.random(min(_RANK, len(self.ranks) // 4), 0)
        for _ in track(range(2), "Finding the axes of ancestry", 2):
            vectors = self.times(vectors, digits=1)
            gram = vectors @ vectors.T
            vectors = whitener(gram, 1e-12 * gram.trace()).T @ vectors
        sums = self._by_snp(vectors, 2)
        return sums, self._by_person(sums * self._precisions, slice(0, self.n_snps), 2)

    @cached_property
    def _sketch_gram(self) -> Floats:
        return self._sketch[0] * self._precisions @ self._sketch[0].T

    def factor(self, without: int = -1) -> Floats:
        """F [rank, person], whose FᵀF is the leading part of K `without` a part (by Nyström)."""
        (sums, images), gone, gram = self._sketch, self.stretch(without), self._sketch_gram
        if size := gone.stop - gone.start:
            weighted = sums[:, gone] * self._precisions[gone]
            gram = gram - weighted @ sums[:, gone].T
            images = images - self._by_person(weighted, gone, 2)
        inverse_root = whitener(gram, 1e-6 * gram.trace()).T / np.sqrt(self.n_snps - size)
        return np.asarray(inverse_root @ images)


def _rounded(vectors: Floats, slots: Ints, row_bytes: int, digits: int) -> tuple[Array, Floats]:
    """The layout and scales of `vectors`, which are rounded in place."""
    count, length = len(vectors) * digits, -(-row_bytes // kernels.CHUNK) * _SNPS_IN_CHUNK
    layout = kernels.aligned_zeros((-(-count // kernels.PASS), length * kernels.PASS), np.int8)
    scales = np.empty(count)
    kernels.round_to_layout(vectors, slots, digits, layout, scales)
    return layout, scales
