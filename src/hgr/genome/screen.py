"""Finding the few SNPs that matter to a batch of residuals, in about one pass over the calls.

Residuals along a path are nearly combinations of a few vectors. So only a few vectors of signed
bytes are summed by genotype, and each residual is written as their combination plus a small
rest. A SNP's whitened features are orthonormal, so the rest can add no more than its own size to
any score: a SNP that is cleared here is proven to be below its limit.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hgr.base.arrays import Array, Bools, Floats, Ints
from hgr.base.jit import vector_kernel
from hgr.base.threads import thread_map
from hgr.genome.kernels import PASS

if TYPE_CHECKING:
    from hgr.genome.packed import PackedDesign


@dataclass(frozen=True)
class Query:
    """All that a screen needs, and all that is sent to a worker.

    Residual k is `mix[k]` [component, digit] times `digits` [digit, person], plus a rest whose
    root mean square is `rests[d, k]` once digit d is used. A SNP with s features is a suspect if
    its score may pass `weights[s] * limits[k]`. The `count` best for the last residual are wanted.
    """

    digits: Array
    mix: Floats
    rests: Floats
    limits: Floats
    weights: Floats
    count: int

    @classmethod
    def of(cls, residuals: Floats, limits: Floats, weights: Floats, count: int) -> "Query":
        """From `residuals` [k, component, person]."""
        batch, components, n = residuals.shape
        size = 2 * PASS * components
        digits, mix = np.zeros((size, n), np.int8), np.zeros((batch * components, size))
        squares = np.empty((size, batch * components))
        _pursue(residuals.reshape(-1, n).copy(), digits, mix, squares)
        rests = np.sqrt(squares.reshape(size, batch, components).sum(axis=2) / n)
        return cls(digits, mix.reshape(batch, components, size) / n, rests, limits, weights, count)


@dataclass(frozen=True)
class Found:
    """SNPs, their estimated scores for the last residual, and whether each is a suspect."""

    columns: Ints
    scores: Floats
    suspect: Bools

    @classmethod
    def best_of(cls, parts: list["Found"], count: int) -> "Found":
        """The suspects and the `count` best, with any that tie with the last of them."""
        scores = np.concatenate([part.scores for part in parts])
        suspect = np.concatenate([part.suspect for part in parts])
        floor = np.partition(scores, -count)[-count] if count < len(scores) else 0
        keep = np.flatnonzero(suspect | (scores >= max(floor, 0)))
        columns = np.concatenate([part.columns for part in parts])
        keep = keep[np.argsort(columns[keep])]
        return cls(columns[keep], scores[keep], suspect[keep])


def screen(design: "PackedDesign", query: Query) -> Found:
    """Sweep every SNP with half of the digits, and those not yet cleared with all of them."""
    rough = design.as_digits(query.digits[: len(query.digits) // 2])
    fine = design.as_digits(query.digits)
    contrasts, sizes = design.contrasts, design.sizes

    def bound(sums: Floats, columns: Ints) -> Found:
        found = Found(columns, np.empty(len(columns)), np.empty(len(columns), np.bool_))
        _bound(
            sums, columns, contrasts, sizes, query.weights, query.mix,
            query.rests[sums.shape[2] - 1], query.limits, found.scores, found.suspect,
        )  # fmt: skip
        return found

    def sweep(span: slice) -> Found:
        columns = np.arange(span.start, span.stop)
        found = bound(design.digit_sums(rough, columns), columns)
        again = np.flatnonzero(found.suspect)
        found.suspect[again] = bound(
            design.digit_sums(fine, columns[again]), columns[again]
        ).suspect
        return found

    return Found.best_of(thread_map(sweep, design.tasks(design.n_columns)), query.count)


@vector_kernel
def _pursue(rests: Floats, digits: Array, mix: Floats, squares: Floats) -> None:
    """Round the largest of `rests` to bytes, take its share out of each of them, and repeat."""
    n = rests.shape[1]
    rounded = np.zeros(n)
    size = 1.0
    for d in range(-1, len(digits)):  # the first turn only measures
        pivot, largest = 0, -1.0
        for m in range(len(rests)):
            rest, share, square = rests[m], 0.0, 0.0
            for i in range(n):
                share += rest[i] * rounded[i]
            share /= size
            for i in range(n):
                rest[i] -= share * rounded[i]
                square += rest[i] * rest[i]
            if d >= 0:
                mix[m, d], squares[d, m] = share, square
            if square > largest:
                pivot, largest = m, square
        if d + 1 < len(digits):
            peak, size = 1e-300, 1e-300
            for i in range(n):
                peak = max(peak, abs(rests[pivot, i]))
            for i in range(n):
                rounded[i] = np.rint(rests[pivot, i] * (127 / peak))
                digits[d + 1, i] = rounded[i]
                size += rounded[i] * rounded[i]


@vector_kernel
def _bound(
    sums: Floats,
    columns: Ints,
    contrasts: Floats,
    sizes: Ints,
    weights: Floats,
    mix: Floats,
    rests: Floats,
    limits: Floats,
    scores: Floats,
    suspect: Bools,
) -> None:
    batch, components, used = len(mix), mix.shape[1], sums.shape[2]
    # With these, the triangle inequality clears most SNPs for the whole batch at once.
    reach, slack = np.zeros(used), 0.0
    for k in range(batch):
        slack = max(slack, rests[k] / limits[k])
        for d in range(used):
            square = 0.0
            for c in range(components):
                square += mix[k, c, d] * mix[k, c, d]
            reach[d] = max(reach[d], np.sqrt(square) / limits[k])
    first, second = np.empty(used), np.empty(used)
    for i in range(len(columns)):
        j = np.uint64(columns[i])
        scores[i], suspect[i] = -1.0, False
        if sizes[j] == 0:
            continue
        weight, most = weights[sizes[j]], slack
        for d in range(used):
            s0, s1, s2 = sums[i, 0, d], sums[i, 1, d], sums[i, 2, d]
            first[d] = contrasts[j, 0, 0] * s0 + contrasts[j, 0, 1] * s1 + contrasts[j, 0, 2] * s2
            second[d] = contrasts[j, 1, 0] * s0 + contrasts[j, 1, 1] * s1 + contrasts[j, 1, 2] * s2
            most += reach[d] * np.sqrt(first[d] * first[d] + second[d] * second[d])
        for k in range(batch - 1, -1, -1):
            square = 0.0
            for c in range(components):
                a = b = 0.0
                for d in range(used):
                    a += mix[k, c, d] * first[d]
                    b += mix[k, c, d] * second[d]
                square += a * a + b * b
            if k == batch - 1:
                scores[i] = np.sqrt(square) / weight
            suspect[i] = np.sqrt(square) + rests[k] > weight * limits[k]
            if suspect[i] or most <= weight:
                break
