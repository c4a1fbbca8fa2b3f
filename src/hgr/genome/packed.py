"""The design over packed genotypes: .bed bytes are used where they lie, two bits a call.

A SNP has four levels: 0, 1 and 2 copies of allele A1, then a missing call.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hgr.base.arrays import Array, Bools, Floats, Ints, frozen
from hgr.base.jit import kernel, vector_kernel
from hgr.base.progress import track
from hgr.base.threads import spans, thread_count, thread_map
from hgr.errors import InputError
from hgr.genome import kernels
from hgr.genome.screen import Found, Query, screen

LEVELS = 4
MISSING = 3
COPIES = np.array([0.0, 1.0, 2.0, np.nan])  # of allele A1, at each level
DOSAGE_UNIT = 1 << 14  # as in a .pgen
_HEADER_BYTES = 3
_LEVEL_OF_BITS = np.array([2, MISSING, 1, 0], np.uint8)
_LEVELS_OF_BYTE = _LEVEL_OF_BITS[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3]
_TASK_BYTES = 1 << 24  # calls in one task: a millisecond or so for each pass
_PARALLEL_BYTES = 1 << 22  # less work than this does not repay starting threads


@dataclass(frozen=True, eq=False)
class Bed:
    """Calls [SNP, byte] in .bed coding. `path` is set if they are that whole file's.

    `dosages` [SNP, person] are in units of 1 / `DOSAGE_UNIT`, and above 2 where there is none.
    """

    calls: Array
    path: Path | None = None
    dosages: Array | None = None

    @cached_property
    def readable(self) -> Array:
        """The calls as the kernels take them: contiguous, read-only, and a whole chunk wide."""
        calls = self.calls
        if calls.shape[1] < kernels.CHUNK:
            calls = np.pad(calls, ((0, 0), (0, kernels.CHUNK - calls.shape[1])))
        return frozen(calls, np.uint8)

    def __reduce__(self) -> tuple[Callable[..., "Bed"], tuple[object, ...]]:
        # Another process maps the file itself.
        if self.path is None:
            return Bed, (self.calls, None, self.dosages)
        return _map_again, (self.path, self.calls.shape, self.calls[[0, -1]].tobytes())


def _map_again(path: Path, shape: tuple[int, int], ends: bytes) -> Bed:
    if path.stat().st_size == _HEADER_BYTES + shape[0] * shape[1]:
        calls = np.memmap(path, np.uint8, "r", _HEADER_BYTES, shape)
        if calls[[0, -1]].tobytes() == ends:
            return Bed(calls, path)
    raise InputError(f"{path} is not the file that was read: it has changed, or differs here.")


class Digits(NamedTuple):
    """Vectors as signed bytes: vector `owners[d]` is the sum of `scales[d]` times digit row d.

    The arrays are in the order in which `kernels.add_level_sums` takes them.
    """

    layout: Array  # the rows as the kernel reads them
    totals: Ints
    owners: Ints
    scales: Floats
    n_vectors: int


def pack(codes: Array) -> Array:
    """Levels [SNP, person] as .bed bytes."""
    n_snps, n_people = codes.shape
    levels = np.full((n_snps, -(-n_people // 4) * 4), 2, np.uint8)  # level 2 packs to zeros
    levels[:, :n_people] = codes
    words = levels.view("<u4")
    words *= 0x01041040  # gathers a word's four levels into its top byte
    fours = levels[:, 3::4].copy()
    calls: Array = ~(fours ^ (fours >> 1 & 0x55))  # a call is the complement of its Gray code
    return calls


class PackedDesign:
    """Chosen people and SNPs of one or more .bed files that hold the same people."""

    def __init__(
        self,
        beds: Sequence[Bed],
        n_people: int,
        min_count: int = 10,
        people: Ints | None = None,
        snps: Ints | None = None,
        counts: Ints | None = None,
    ) -> None:
        row_bytes = -(-n_people // 4)
        if any(b.calls.dtype != np.uint8 or b.calls.shape[1:] != (row_bytes,) for b in beds):
            raise InputError(f"Calls of {n_people:,} people must take {row_bytes:,} bytes a SNP.")
        self.beds = tuple(beds)
        self.n_people = n_people
        self.min_count = min_count
        self.row_bytes = max(row_bytes, kernels.CHUNK)
        self.starts = np.cumsum([0, *(len(bed.calls) for bed in beds)])
        self.people = np.arange(n_people) if people is None else people
        self.snps = np.arange(self.starts[-1]) if snps is None else snps
        self._counts = counts

    @property
    def n_rows(self) -> int:
        return len(self.people)

    @property
    def n_columns(self) -> int:
        return len(self.snps)

    @property
    def offsets(self) -> Ints:
        return np.arange(self.n_columns + 1) * LEVELS

    def take(self, rows: ArrayLike) -> "PackedDesign":
        """The design of these people, in this order."""
        people = self.people[as_index(rows)]
        if np.bincount(people).max(initial=0) > 1:
            raise InputError("Packed genotypes can hold each person only once.")
        if np.array_equal(people, self.people):
            return self
        return PackedDesign(self.beds, self.n_people, self.min_count, people, self.snps, None)

    def keep(self, columns: ArrayLike) -> "PackedDesign":
        """The design of these SNPs, in this order. What has been counted is not counted again."""
        chosen = as_index(columns)
        snps = self.snps[chosen]
        if np.array_equal(snps, self.snps):
            return self
        counts = None if self._counts is None else self._counts[chosen]
        return PackedDesign(self.beds, self.n_people, self.min_count, self.people, snps, counts)

    def with_min_count(self, min_count: int) -> "PackedDesign":
        """The same calls under another rule for rare genotypes."""
        return PackedDesign(
            self.beds, self.n_people, min_count, self.people, self.snps, self._counts
        )

    @property
    def genotype_counts(self) -> Ints:
        """People [SNP, level] with 0, 1 and 2 copies of A1, and with no call."""
        if self._counts is None:
            self._counts = self._count_genotypes()
        return self._counts

    def _count_genotypes(self) -> Ints:
        ones = self.as_digits(np.ones((1, self.n_rows), np.int8))
        counts = np.empty((self.n_columns, LEVELS), np.int64)

        def count(span: slice) -> None:
            snps = self.snps[span]
            counts[span] = self._sweep(ones, snps, np.ones(len(snps), np.bool_))[:, :, 0]

        thread_map(count, self.tasks(self.n_columns), progress="Counting genotypes")
        return counts

    @property
    def has_dosages(self) -> bool:
        return any(bed.dosages is not None for bed in self.beds)

    @cached_property
    def expected_counts(self) -> Ints:
        """As `genotype_counts`, but from the dosages where there are any."""
        if not self.has_dosages:
            return self.genotype_counts
        nothing = np.empty((self.n_rows, 0))
        parts = thread_map(
            lambda span: self.dosage_sums(nothing, None, np.arange(span.start, span.stop))[1],
            self.tasks(self.n_columns, 8),
            progress="Counting dosages",
        )
        running = np.rint(np.vstack(parts).cumsum(axis=1)).astype(np.int64)
        return np.asarray(np.diff(running, axis=1, prepend=0))

    def dosage_sums(
        self, vectors: Floats, weights: Floats | None, columns: Ints
    ) -> tuple[Floats, Floats, Floats]:
        """Sums [SNP, level, k] and people [SNP, level], where a dosage of 1.3 is 0.7 of level 1 and
        0.3 of level 2; and weighted sums [SNP, 2] of 0.7 x 0.3, below and above a dosage of 1."""
        sums = np.empty((len(columns), LEVELS, vectors.shape[1]))
        counts, blur = np.empty((len(columns), LEVELS)), np.empty((len(columns), 2))
        weights = np.ones(self.n_rows) if weights is None else weights
        for span in spans(len(columns), max((1 << 16) // self.n_rows, 1)):
            shares = np.empty((span.stop - span.start, LEVELS, self.n_rows))
            _fill_shares(self.dosages(columns[span]), weights, shares, counts[span], blur[span])
            sums[span] = (shares.reshape(-1, self.n_rows) @ vectors).reshape(sums[span].shape)
        return sums, counts, blur

    def dosages(self, columns: Ints) -> Array:
        """[SNP, person] as `Bed.dosages` holds them; from the calls where a file has none."""
        out, snps = np.empty((len(columns), self.n_rows), np.uint16), self.snps[columns]
        files = np.searchsorted(self.starts, snps, side="right") - 1
        for file in np.unique(files):
            stored, here = self.beds[file].dosages, files == file
            if stored is None:
                out[here] = self.codes(columns[here]).astype(np.uint16) * DOSAGE_UNIT
            else:
                out[here] = stored[snps[here] - self.starts[file]].take(self.people, axis=1)
        return out

    @cached_property
    def has_missing(self) -> Bools:
        """Whether each SNP has a missing call."""
        return self.genotype_counts[:, MISSING] > 0

    @cached_property
    def contrasts(self) -> Floats:
        """Whitened features [SNP, 2, level] under the rule for rare genotypes."""
        return snp_contrasts(self.genotype_counts, self.min_count)

    @cached_property
    def sizes(self) -> Ints:
        """How many of its two features each SNP uses."""
        sizes = np.empty(self.n_columns, np.int64)
        for span in spans(self.n_columns, 1 << 12):  # a stretch is read once, into the cache
            additive, dominance = self.contrasts[span].transpose(1, 2, 0)
            np.add(additive[0] != additive[2], dominance[1] != 0, out=sizes[span], dtype=np.int64)
        return sizes

    def sums(self, vectors: Floats, columns: ArrayLike | None = None, digits: int = 6) -> Floats:
        """Sums [level, k] of `vectors` [person, k], each first rounded to `digits` bytes."""
        chosen = self._chosen(columns)
        quantised = self.quantise(vectors, digits)
        out = np.zeros((len(chosen), LEVELS, quantised.n_vectors))
        missing = self.has_missing[chosen]
        thread_map(
            lambda span: self._sweep(quantised, self.snps[chosen[span]], missing[span], out[span]),
            self.tasks(len(chosen), len(quantised.layout)),
            progress="Reading genotypes",
        )
        return out.reshape(len(chosen) * LEVELS, quantised.n_vectors)

    def digit_sums(self, digits: Digits, columns: Ints) -> Floats:
        """Sums [SNP, level, vector] on the calling thread: one task of a larger job."""
        return self._sweep(digits, self.snps[columns], self.has_missing[columns])

    def screen(self, query: Query) -> Found:
        """The SNPs that may matter to a batch of residuals."""
        return screen(self, query)

    def tasks(self, n_columns: int, passes: int = 1) -> list[slice]:
        """Spans of SNPs that are short enough to interrupt, and that share out evenly."""
        work = n_columns * self.row_bytes * max(passes, 1)
        count = thread_count() * -(-work // (_TASK_BYTES * thread_count()))
        size = -(-n_columns // count) if work > _PARALLEL_BYTES else n_columns
        return spans(n_columns, max(size, 1))

    def quantise(self, vectors: Floats, digits: int) -> Digits:
        """Each of `vectors` [person, k] in as few signed bytes as hold it, `digits` at most."""
        if vectors.ndim != 2 or len(vectors) != self.n_rows or not np.isfinite(vectors).all():
            raise InputError(f"Expected finite values for each of {self.n_rows:,} people.")
        rows, owners, scales = [], [], []
        for owner, vector in enumerate(vectors.T):
            rest = vector.astype(np.float64)
            for _ in range(digits):
                largest = np.abs(rest).max(initial=0)
                if largest < 1e-300:
                    break
                scale = 2.0 ** np.ceil(np.log2(largest / 127.49))  # a power of two loses nothing
                digit = np.rint(rest / scale)
                rest -= scale * digit
                rows.append(digit.astype(np.int8))
                owners.append(owner)
                scales.append(scale)
        plain = self.as_digits(np.array(rows, np.int8).reshape(len(rows), self.n_rows))
        return Digits(*plain[:2], np.array(owners, np.int64), np.array(scales), vectors.shape[1])

    def as_digits(self, rows: Array) -> Digits:
        """Vectors [k, person] that are signed bytes already."""
        layout = kernels.lay_out(rows, self._slots, self.row_bytes)
        count = len(rows)
        return Digits(layout, rows.sum(1, dtype=np.int64), np.arange(count), np.ones(count), count)

    @cached_property
    def _slots(self) -> Ints:
        return kernels.digit_slots(self.people, self.row_bytes)

    def _sweep(
        self, digits: Digits, snps: Ints, missing: Bools, out: Floats | None = None
    ) -> Floats:
        if out is None:
            out = np.zeros((len(snps), LEVELS, digits.n_vectors))
        for calls, rows, span in self.runs(snps):
            kernels.add_level_sums(calls, rows, missing[span], *digits[:4], out[span])
        return out

    def runs(self, snps: Ints) -> list[tuple[Array, Ints, slice]]:
        """Stretches of `snps` that lie in one file: its calls, their rows and the stretch."""
        if len(self.beds) == 1:
            return [(self.beds[0].readable, snps, slice(None))]
        files = np.searchsorted(self.starts, snps, side="right") - 1
        edges = [*np.flatnonzero(np.diff(files, prepend=-1)), len(snps)]
        return [
            (self.beds[files[a]].readable, snps[a:b] - self.starts[files[a]], slice(a, b))
            for a, b in pairwise(edges)
        ]

    def raw_bytes(self, columns: Ints) -> Array:
        """A copy of these SNPs' .bed bytes, for all people in the files."""
        width = -(-self.n_people // 4)
        runs = [calls[rows, :width] for calls, rows, _ in self.runs(self.snps[columns])]
        return runs[0] if len(runs) == 1 else np.vstack([np.empty((0, width), np.uint8), *runs])

    def _chosen(self, columns: ArrayLike | None) -> Ints:
        return np.arange(self.n_columns) if columns is None else np.asarray(columns, np.int64)

    def codes(self, columns: ArrayLike | None = None) -> Array:
        """Levels [SNP, person]."""
        calls = self.raw_bytes(self._chosen(columns))
        levels = _LEVELS_OF_BYTE.view(np.uint32)[:, 0][calls].view(np.uint8)
        return np.asarray(levels.take(self.people, axis=1))

    def scores(self, coefficients: Floats, columns: ArrayLike | None = None) -> Floats:
        """Each person's sum [person, k] of `coefficients` [level, k] over the SNPs."""
        chosen, k = self._chosen(columns), coefficients.shape[1]
        values = np.array(coefficients, np.float64, order="C").reshape(len(chosen), LEVELS, k)
        used = np.flatnonzero(values.any(axis=(1, 2)))
        # Threads take whole vectors, so that no sum depends on their number.
        shares = spans(k, max(-(-k // thread_count()), 1))
        out = np.zeros((k, 4, self.row_bytes))

        def add(snps: Ints, share: slice) -> None:
            part = np.ascontiguousarray(values[snps, :, share])
            for calls, rows, run in self.runs(self.snps[chosen[snps]]):
                kernels.add_scores(calls, rows, part[run], out[share])

        steps = spans(len(used), max(4 * _TASK_BYTES // (self.row_bytes * max(k, 4)), 1))
        for span in track(steps, "Scoring", len(steps)):
            work = len(used[span]) * self.row_bytes * k
            thread_map(partial(add, used[span]), shares, parallel=work > _PARALLEL_BYTES // 4)
        places = (self.people & 3) * self.row_bytes + (self.people >> 2)
        return np.asarray(out.reshape(k, 4 * self.row_bytes).take(places, axis=1).T)

    @cached_property
    def _kept_bits(self) -> Array:
        flags = np.zeros(-(-self.row_bytes // 128) * 1024, np.bool_)
        flags[2 * self.people] = True
        return np.packbits(flags, bitorder="little").view(np.uint64)

    def bit_planes(self, columns: Ints, depth: int) -> Array:
        """Bit rows [SNP, depth, word] of levels 0, 1 and missing; SNPs are padded to a BLOCK."""
        padded = -(-len(columns) // kernels.BLOCK) * kernels.BLOCK
        planes = kernels.aligned_zeros((padded, depth, len(self._kept_bits) // 2), np.uint64)
        for calls, rows, run in self.runs(self.snps[columns]):
            kernels.fill_planes(calls, rows, self._kept_bits, planes[run])
        return planes

    def counts(self, left: ArrayLike, right: ArrayLike | None = None) -> Floats:
        """People [level, level] in each pair of levels of the `left` and `right` SNPs."""
        rows, columns = self._chosen(left), self._chosen(left if right is None else right)
        a, b = self.bit_planes(rows, 3), self.bit_planes(columns, 3)
        pairs = np.empty((len(a), 3, len(b), 3), np.int32)
        thread_map(
            lambda span: kernels.overlaps(a[span], b, pairs[span]),
            spans(len(a), 16 * kernels.BLOCK),
        )
        out = np.zeros((len(rows), LEVELS, len(columns), LEVELS))
        for u, level in enumerate((0, 1, MISSING)):
            out[:, level][:, :, [0, 1, MISSING]] = pairs[: len(rows), u, : len(columns)]
        out[:, :, :, 2] = self.genotype_counts[rows][:, :, None] - out.sum(axis=3)
        out[:, 2] = 0
        out[:, 2] = self.genotype_counts[columns] - out.sum(axis=1)
        return out.reshape(len(rows) * LEVELS, len(columns) * LEVELS)


def as_index(positions: ArrayLike) -> Array:
    """Positions or a mask as an array; an empty list would be one of floats."""
    index = np.atleast_1d(positions)
    return index if index.size else index.astype(np.int64)


def allele_frequencies(counts: Ints) -> Floats:
    """The frequency of A1 among the calls, from counts [SNP, level]; NaN without calls."""
    called = counts[:, 0] + counts[:, 1] + counts[:, 2]
    with np.errstate(invalid="ignore"):
        frequencies: Floats = (counts[:, 1] + 2 * counts[:, 2]) / (2 * called)
    return frequencies


def is_rare(counts: Ints, least: float) -> Bools:
    """Whether the minor allele's frequency is under `least`; not so for a SNP without calls."""
    return np.abs(allele_frequencies(counts) - 0.5) > 0.5 - least + 1e-12


def call_rates(counts: Ints) -> Floats:
    people = int(counts[:1].sum())
    rates: Floats = (people - counts[:, MISSING]) / max(people, 1)
    return rates


def snp_contrasts(counts: Ints, min_count: int) -> Floats:
    """Features [SNP, 2, level] from counts [SNP, level]: additive, then dominance.

    They are centred, uncorrelated and of unit variance, or all zero where a SNP has fewer. A
    homozygote seen in under `min_count` people joins the heterozygotes. If that group is still
    under `min_count`, as among inbred lines, it lies midway and there is no dominance.
    """
    out = np.zeros((len(counts), 2, 4))
    counts, least = np.ascontiguousarray(counts, np.int64), max(int(min_count), 1)
    thread_map(
        lambda span: _fill_contrasts(counts[span], least, out[span]), spans(len(counts), 1 << 17)
    )
    return out


@vector_kernel
def _fill_shares(
    dosages: Array, weights: Floats, out: Floats, counts: Floats, blur: Floats
) -> None:
    for j in range(len(dosages)):
        n0 = n2 = gaps = below = above = 0.0
        for i in range(dosages.shape[1]):
            dosage = dosages[j, i] / DOSAGE_UNIT
            gap = 1.0 if dosage > 2 else 0.0
            none, two = max(1 - dosage, 0.0), max(dosage - 1, 0.0) * (1 - gap)
            out[j, 0, i], out[j, 1, i] = none, 1 - none - two - gap
            out[j, 2, i], out[j, 3, i] = two, gap
            n0, n2, gaps = n0 + none, n2 + two, gaps + gap
            below += weights[i] * none * (1 - none)
            above += weights[i] * two * (1 - two)
        counts[j, 0], counts[j, 2], counts[j, 3] = n0, n2, gaps
        counts[j, 1] = dosages.shape[1] - n0 - n2 - gaps
        blur[j, 0], blur[j, 1] = below, above


@kernel
def _fill_contrasts(counts: Ints, min_count: int, out: Floats) -> None:
    for j in range(len(counts)):
        n0, n1, n2 = counts[j, 0], counts[j, 1], counts[j, 2]
        people = n0 + n1 + n2 + counts[j, 3]
        rare0, rare2 = n0 < min_count, n2 < min_count
        middle = n1 + n0 * rare0 + n2 * rare2
        # The sizes of the three groups, whose dosages are -1, 0 and 1.
        low, high = (0.0 if rare0 else n0), (0.0 if rare2 else n2)
        mid = float(middle)
        groups = (low > 0) + (mid >= min_count) + (high > 0)
        if groups < 2:
            continue
        mean = (high - low) / (low + mid + high)
        scale = np.sqrt(people / (low + high - (high - low) * mean))
        out[j, 0, 1] = -mean * scale
        out[j, 0, 0] = out[j, 0, 1] if rare0 else (-1 - mean) * scale
        out[j, 0, 2] = out[j, 0, 1] if rare2 else (1 - mean) * scale
        if groups == 3:
            scale = np.sqrt(people / (1 / low + 4 / mid + 1 / high))
            out[j, 1, 0], out[j, 1, 1], out[j, 1, 2] = -scale / low, 2 * scale / mid, -scale / high


def evenly(positions: Ints, most: int) -> Ints:
    """Up to `most` of the positions, evenly spread."""
    return positions[np.linspace(0, len(positions) - 1, min(len(positions), most)).astype(np.int64)]
