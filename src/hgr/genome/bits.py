"""Kernels on a few chosen SNPs: pair counts by popcount, and scores from coefficients."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from hgr.base.arrays import Array, Floats, Ints
from hgr.base.jit import kernel

BLOCK = 4  # bit rows are paired four against four, so that each load serves four counts
_LOW_BITS = np.uint64(0x5555555555555555)
_SCORE_TILE = 512  # bytes: the scores of 2,048 people stay in the first-level cache


@intrinsic  # type: ignore[untyped-decorator]
def _ones(typing: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, words: builder.ctpop(words[0])


@kernel
def fill_planes(calls: Array, rows: Ints, kept: Array, planes: Array) -> None:
    """Set `planes[SNP, level]` to one bit a kept person, for levels 0, 1 and maybe missing.

    `kept` has the low bit of each kept person's call set.
    """
    one = np.uint64(1)
    words = np.zeros(len(kept), np.uint64)
    padded = words.view(np.uint8)
    for j in range(len(rows)):
        row = calls[rows[j]]
        for b in range(len(row)):
            padded[b] = row[b]
        for w in range(planes.shape[2]):
            even, odd = words[2 * w], words[2 * w + 1]
            low = (even & _LOW_BITS) | (odd & _LOW_BITS) << one
            high = (even >> one & _LOW_BITS) | (odd & ~_LOW_BITS)
            people = kept[2 * w] | kept[2 * w + 1] << one
            planes[j, 0, w] = low & high & people
            planes[j, 1, w] = ~low & high & people
            if planes.shape[1] == 3:
                planes[j, 2, w] = low & ~high & people


def overlaps(left: Array, right: Array, out: Array) -> None:
    """Count into `out[SNP, plane, SNP, plane]` the people whom two bit rows share."""
    rows, columns = left.reshape(-1, left.shape[2]), right.reshape(-1, right.shape[2])
    _fill_overlaps(rows, columns, out.reshape(len(rows), len(columns)))


@kernel
def _fill_overlaps(left: Array, right: Array, out: Array) -> None:
    for b in range(0, len(right), BLOCK):
        for a in range(0, len(left), BLOCK):
            n00 = n01 = n02 = n03 = n10 = n11 = n12 = n13 = 0
            n20 = n21 = n22 = n23 = n30 = n31 = n32 = n33 = 0
            for w in range(left.shape[1]):
                r0, r1, r2, r3 = right[b, w], right[b + 1, w], right[b + 2, w], right[b + 3, w]
                x = left[a, w]
                n00, n01 = n00 + _ones(x & r0), n01 + _ones(x & r1)
                n02, n03 = n02 + _ones(x & r2), n03 + _ones(x & r3)
                x = left[a + 1, w]
                n10, n11 = n10 + _ones(x & r0), n11 + _ones(x & r1)
                n12, n13 = n12 + _ones(x & r2), n13 + _ones(x & r3)
                x = left[a + 2, w]
                n20, n21 = n20 + _ones(x & r0), n21 + _ones(x & r1)
                n22, n23 = n22 + _ones(x & r2), n23 + _ones(x & r3)
                x = left[a + 3, w]
                n30, n31 = n30 + _ones(x & r0), n31 + _ones(x & r1)
                n32, n33 = n32 + _ones(x & r2), n33 + _ones(x & r3)
            for i, counts in enumerate(
                ((n00, n01, n02, n03), (n10, n11, n12, n13), (n20, n21, n22, n23),
                 (n30, n31, n32, n33))
            ):  # fmt: skip
                out[a + i, b], out[a + i, b + 1], out[a + i, b + 2], out[a + i, b + 3] = counts


@kernel
def add_scores(calls: Array, rows: Ints, values: Floats, out: Floats) -> None:
    """Add `values[SNP, level, k]` to `out[k, bit pair, byte]` for each call."""
    for start in range(0, calls.shape[1], _SCORE_TILE):
        stop = min(start + _SCORE_TILE, calls.shape[1])
        for k in range(values.shape[2]):
            for j in range(len(rows)):
                none, one = values[j, 0, k], values[j, 1, k]
                two, gap = values[j, 2, k], values[j, 3, k]
                if none == 0 and one == 0 and two == 0 and gap == 0:
                    continue
                row = calls[rows[j], start:stop]
                for pair in range(4):
                    low, high = np.uint8(1 << 2 * pair), np.uint8(2 << 2 * pair)
                    scores = out[k, pair, start:stop]
                    for b in range(len(row)):
                        if_low = none if row[b] & high else gap
                        if_not = one if row[b] & high else two
                        scores[b] += if_low if row[b] & low else if_not
