"""The whitened features of packed SNPs, as the lasso solver uses them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hgr.base.arrays import Array, Floats, Ints, offsets_of
from hgr.base.jit import vector_kernel
from hgr.base.threads import spans, thread_map
from hgr.errors import InputError
from hgr.genome import kernels
from hgr.genome.packed import LEVELS, MISSING, PackedDesign
from hgr.genome.screen import Query

_STRIP = 8 * kernels.BLOCK  # SNPs whose bit rows stay in cache while all the others stream past
_DIGITS = 4  # sums come out within about 1e-9 of a standard error
_PARALLEL_WORDS = 1 << 22


@dataclass(frozen=True, eq=False)
class SnpFeatures:
    """Each SNP's one or two contrasts."""

    design: PackedDesign
    # Single precision halves the memory that descent reads (1.5x on the benchmark `polygenic`).
    # Gaps are checked on the calls.
    storage = np.float32
    weights = None

    @property
    def sizes(self) -> Ints:
        return self.design.sizes

    def take(self, rows: Ints, weights: Floats | None, rest: object = None) -> "SnpFeatures":
        if weights is not None:
            raise InputError("Genotypes cannot have row weights.")
        return SnpFeatures(self.design.take(rows))

    def _used(self, columns: Ints) -> Array:
        return np.arange(2) < self.sizes[columns, None]

    def averager(self, vectors: Floats) -> Callable[[Ints], Floats]:
        digits = self.design.quantise(vectors, _DIGITS)

        def average(columns: Ints) -> Floats:
            def part(span: slice) -> Floats:
                chosen = columns[span]
                sums = self.design.contrasts[chosen] @ self.design.digit_sums(digits, chosen)
                means: Floats = sums[self._used(chosen)] / self.design.n_rows
                return means

            parts = thread_map(part, self.design.tasks(len(columns), len(digits.layout)))
            return np.concatenate([np.empty((0, vectors.shape[1])), *parts])

        return average

    def expand(self, coefficients: Floats, columns: Ints) -> Floats:
        padded = np.zeros((len(columns), 2, coefficients.shape[1]))
        padded[self._used(columns)] = coefficients
        by_level = self.design.contrasts[columns].transpose(0, 2, 1) @ padded
        return by_level.reshape(len(columns) * LEVELS, coefficients.shape[1])

    def candidates(
        self, residuals: Floats, weights: Floats, limits: Floats, count: int
    ) -> tuple[Ints, Ints]:
        by_size = np.ones(3)
        for size in (1, 2):
            by_size[size] = weights[np.argmax(self.sizes == size)]
        found = self.design.screen(Query.of(residuals, limits, by_size, count))
        return found.columns[found.suspect], found.columns[~found.suspect]

    def gram(self, left: Ints, right: Ints | None = None) -> Floats:
        design, right = self.design, left if right is None else right
        a, b = (
            design.bit_planes(side, 3 if design.has_missing[side].any() else 2)
            for side in (left, right)
        )
        starts, other_starts = offsets_of(self.sizes[left]), offsets_of(self.sizes[right])
        own, other = self._on_planes(left), self._on_planes(right)
        out = np.empty((len(own), len(other)))

        def strip(span: slice) -> None:
            pairs = np.empty((len(a[span]), a.shape[1], *b.shape[:2]), np.int32)
            kernels.overlaps(a[span], b, pairs)
            counts = pairs.reshape(len(pairs), a.shape[1], -1)
            edges = starts[span.start : span.stop + 1]
            _whiten(counts, b.shape[1], edges, own, other_starts, other, design.n_rows, out)

        if out.size:
            thread_map(strip, spans(len(a), _STRIP), parallel=len(a) * b.size > _PARALLEL_WORDS)
        return out

    def _on_planes(self, columns: Ints) -> Floats:
        """Each feature as a weight for each bit plane, and then a constant."""
        values = self.design.contrasts[columns][self._used(columns)]
        out = np.ascontiguousarray(values[:, [0, 1, MISSING, 2]])
        out[:, :3] -= out[:, 3:]
        return out


@vector_kernel
def _whiten(
    counts: Array,
    depth: int,
    starts: Ints,
    own: Floats,
    other_starts: Ints,
    other: Floats,
    n: int,
    out: Floats,
) -> None:
    """Mean products of features from `counts[SNP, plane, other SNP * depth + plane]`."""
    mixed = np.empty(counts.shape[2])
    for i in range(len(starts) - 1):
        for f in range(starts[i], starts[i + 1]):
            mixed[:] = 0
            for plane in range(counts.shape[1]):
                weight = own[f, plane] / n
                for b in range(len(mixed)):
                    mixed[b] += weight * counts[i, plane, b]
            row, constant = out[f], own[f, 3]
            for j in range(len(other_starts) - 1):
                at = np.uint64(j * depth)
                none, one = mixed[at], mixed[at + np.uint64(1)]
                gap = mixed[at + np.uint64(2)] if depth == 3 else 0.0
                for g in range(np.uint64(other_starts[j]), np.uint64(other_starts[j + 1])):
                    # A feature is centred, so its planes' mean is minus its constant.
                    on_planes = other[g, 0] * none + other[g, 1] * one + other[g, 2] * gap
                    row[g] = on_planes - other[g, 3] * constant
