"""Kernels on .bed bytes: sums of vectors by genotype, pair counts by popcount, and scores.

Why sums are fast: a vector is cut into signed bytes ("digits"), and a bit of each call becomes a
byte that is 0 or 1, so one instruction multiplies and adds up to 64 people. Four digit vectors
share each pass over the calls. The sums are exact integers, so they are the same on every CPU.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hgr.base.arrays import Array, Floats, Ints
from hgr.base.jit import kernel

CHUNK = 64  # bytes of calls read at a time; no row may be shorter
PASS = 4  # digit vectors that share one pass
_GROUP = 32  # SNPs that share a tile of digits while it is in the first-level cache
_ROWS = 4  # rows of allele counts that share each load of digits
BLOCK = 4  # bit rows are paired four against four, so that each load serves four counts
_LOW_BITS = np.uint64(0x5555555555555555)
_SCORE_TILE = 512  # bytes: the scores of 2,048 people stay in the first-level cache

_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))


def digit_slots(people: Ints, row_bytes: int) -> Ints:
    """Where each person's first digit lies in a pass laid out as [chunk, bit pair, PASS, byte].

    The last chunk ends with the row and overlaps the one before, so no read leaves the row.
    """
    byte, pair = people >> 2, people & 3
    chunk = byte // CHUNK
    start = np.minimum(chunk * CHUNK, row_bytes - CHUNK)
    slots: Ints = (chunk * 4 + pair) * (PASS * CHUNK) + byte - start
    return slots


def lay_out(digits: Array, slots: Ints, row_bytes: int) -> Array:
    """Digit vectors [count, people] as the kernel reads them; other people get zeros."""
    passes, length = -(-len(digits) // PASS), -(-row_bytes // CHUNK) * 4 * PASS * CHUNK
    layout = aligned_zeros((passes, length), np.int8)
    for index, vector in enumerate(digits):
        layout[index // PASS, index % PASS * CHUNK :][slots] = vector
    return layout


def aligned_zeros(shape: tuple[int, ...], dtype: type[np.generic]) -> Array:
    """Zeros that start on a cache line, from which loads are twice as fast."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    spare = np.zeros(size + CHUNK, np.uint8)
    return spare[-spare.ctypes.data % CHUNK :][:size].view(dtype).reshape(shape)


def _splat(element: Any, lanes: int, value: int) -> Any:
    return ir.Constant(ir.VectorType(element, lanes), [value] * lanes)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _add_vnni(builder: Any, total: Any, bits: Any, digits: Any) -> Any:
    operands = (builder.bitcast(vector, total.type) for vector in (bits, digits))
    return _call(builder, "llvm.x86.avx512.vpdpbusd.512", total.type, total, *operands)


def _add_avx2(builder: Any, total: Any, bits: Any, digits: Any) -> Any:
    return builder.add(total, _call(builder, "llvm.x86.avx2.pmadd.ub.sw", total.type, bits, digits))


def _add_portable(builder: Any, total: Any, bits: Any, digits: Any) -> Any:
    eight = _splat(_I16, total.type.count, 8)
    pairs = [builder.bitcast(vector, total.type) for vector in (bits, digits)]
    first = builder.mul(*(builder.ashr(builder.shl(pair, eight), eight) for pair in pairs))
    second = builder.mul(*(builder.ashr(pair, eight) for pair in pairs))
    return builder.add(total, builder.add(first, second))


def _instructions(context: Any) -> tuple[Any, int, Any, int]:
    """For the CPU compiled for: the multiply-add, its bytes, its lane type and chunks in a tile.

    A tile's digits fit the first-level cache, and its sums cannot overflow a lane.
    """
    features = context.codegen().magic_tuple()[2].split(",")
    if "+avx512vnni" in features and "+avx512bw" in features:
        return _add_vnni, 64, _I32, 40
    if "+avx2" in features:
        return _add_avx2, 32, _I16, 16
    return _add_portable, 16, _I16, 8


@intrinsic  # type: ignore[untyped-decorator]
def _tile_chunks(typing: Any) -> Any:
    return types.int64(), lambda context, *_: _I64(_instructions(context)[3])


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _add_tile(
    typing: Any, planes: Any, row: Any, ahead: Any, row_bytes: Any, digits: Any, first: Any,
    last: Any, sums: Any,
) -> Any:  # fmt: skip
    """Add chunks `first:last` of one SNP to `sums[plane, PASS]`. Arrays come as addresses.

    The planes are the low bit of a call, its high bit and, if there are three, both bits. With
    `_ROWS` planes they are instead that many rows in turn, whose calls are numbers from 0 to 2.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _, row, ahead, row_bytes, digits, first, last, sums = arguments
        add, width, lane, _ = _instructions(context)
        lanes = width * 8 // lane.width
        byte_vector, wide = ir.VectorType(_I8, width), ir.VectorType(_I32, lanes)

        def at(address: Any, offset: Any, kind: Any) -> Any:
            return builder.inttoptr(builder.add(address, offset), kind.as_pointer())

        def load(address: Any, offset: int) -> Any:
            return builder.load(at(address, _I64(offset), byte_vector), align=1)

        def bit(calls: Any, position: int, mask: int = 1) -> Any:
            words = builder.bitcast(calls, ir.VectorType(_I16, width // 2))
            shifted = builder.lshr(words, _splat(_I16, width // 2, position))
            return builder.and_(builder.bitcast(shifted, byte_vector), _splat(_I8, width, mask))

        totals = [
            cgutils.alloca_once_value(builder, _splat(lane, lanes, 0))
            for _ in range(planes.literal_value * PASS)
        ]
        steps = _I64(CHUNK // width)
        with cgutils.for_range(builder, builder.mul(last, steps), builder.mul(first, steps)) as at_:
            chunk = builder.udiv(at_.index, steps)
            inside = builder.mul(builder.urem(at_.index, steps), _I64(width))
            start, final = builder.mul(chunk, _I64(CHUNK)), builder.sub(row_bytes, _I64(CHUNK))
            start = builder.add(_call(builder, "llvm.smin.i64", _I64, start, final), inside)
            calls = [load(builder.add(row, start), 0)]
            if of_rows := planes.literal_value == _ROWS:
                for _ in range(1, _ROWS):
                    start = builder.add(start, row_bytes)
                    calls.append(load(builder.add(row, start), 0))
            else:
                hint = (at(ahead, start, _I8), _I32(0), _I32(2), _I32(1))
                _call(builder, "llvm.prefetch.p0", ir.VoidType(), *hint)
            here = builder.add(builder.mul(chunk, _I64(4 * PASS * CHUNK)), inside)
            for pair in range(4):
                if of_rows:
                    bits = [bit(one, 2 * pair, 3) for one in calls]
                else:
                    low, high = bit(calls[0], 2 * pair), bit(calls[0], 2 * pair + 1)
                    bits = [low, high, builder.and_(low, high)]
                for vector in range(PASS):
                    values = load(builder.add(digits, here), (pair * PASS + vector) * CHUNK)
                    for plane, total in zip(bits, totals[vector::PASS], strict=False):
                        builder.store(add(builder, builder.load(total), plane, values), total)
        for index, total in enumerate(totals):
            widened = builder.sext(builder.load(total), wide)
            value = _call(builder, f"llvm.vector.reduce.add.v{lanes}i32", _I32, widened)
            target = at(sums, _I64(8 * index), _I64)
            builder.store(builder.add(builder.load(target), builder.sext(value, _I64)), target)

    return types.void(planes, *[types.int64] * 7), generate


@kernel
def add_level_sums(
    calls: Array,
    rows: Ints,
    missing: Array,
    layout: Array,
    totals: Ints,
    owners: Ints,
    scales: Floats,
    out: Floats,
) -> None:
    """Add `scales[d]` times the sums of digit vector d by level to `out[SNP, level, owners[d]]`.

    `missing` says which of the `rows` may hold a missing call; the others take a third less work.
    `totals` are the digit vectors' sums over everybody.
    """
    row_bytes = calls.shape[1]
    chunks, tile = (row_bytes + CHUNK - 1) // CHUNK, _tile_chunks()
    base = np.int64(calls.ctypes.data)
    sums = np.empty((_GROUP, 3, PASS), np.int64)
    for group in range(0, len(rows), _GROUP):
        size = min(_GROUP, len(rows) - group)
        for sweep in range(len(layout)):
            digits = np.int64(layout.ctypes.data) + sweep * layout.shape[1]
            sums.fill(0)
            for first in range(0, chunks, tile):
                last = min(first + tile, chunks)
                for i in range(size):
                    row = base + rows[group + i] * row_bytes
                    ahead = base + rows[min(group + i + 2, len(rows) - 1)] * row_bytes
                    into = np.int64(sums.ctypes.data) + i * 3 * PASS * 8
                    if missing[group + i]:
                        _add_tile(3, row, ahead, row_bytes, digits, first, last, into)
                    else:
                        _add_tile(2, row, ahead, row_bytes, digits, first, last, into)
            for i in range(size):
                j = group + i
                for d in range(sweep * PASS, min((sweep + 1) * PASS, len(owners))):
                    low, high = sums[i, 0, d % PASS], sums[i, 1, d % PASS]
                    both = sums[i, 2, d % PASS] if missing[j] else low
                    # In a .bed, 11 is no copy of A1, 10 is one, 00 is two and 01 is missing.
                    out[j, 0, owners[d]] += scales[d] * both
                    out[j, 1, owners[d]] += scales[d] * (high - both)
                    out[j, 2, owners[d]] += scales[d] * (totals[d] - high - low + both)
                    out[j, 3, owners[d]] += scales[d] * (low - both)


@kernel
def round_to_layout(
    vectors: Floats, slots: Ints, digits: int, layout: Array, scales: Floats
) -> None:
    """Lay out each of `vectors` [k, entry] as `digits` bytes, and round it to their value."""
    for k in range(len(vectors)):
        vector, largest = vectors[k], 1e-290
        for value in vector:
            largest = max(largest, abs(value))
        scale, rest = largest / 127, vector.copy()
        for d in range(k * digits, (k + 1) * digits):
            row, inverse = layout[d // PASS, d % PASS * CHUNK :], 1 / scale
            for i in range(len(rest)):
                digit = np.rint(rest[i] * inverse)
                rest[i] -= scale * digit
                row[np.uint64(slots[i])] = np.int8(digit)
            scales[d] = scale
            scale /= 254
        for i in range(len(rest)):
            vector[i] -= rest[i]


@kernel
def _fill_counts(row: Array, fill: int, out: Array) -> None:
    """.bed bytes as copies of A2 in two bits each, with `fill` for a missing call."""
    step = np.uint8((fill - 1) & 255)
    for b in range(len(row)):
        high = np.uint8(row[b] >> 1 & 0x55)
        out[b] = np.uint8(row[b] - high) + np.uint8(np.uint8(row[b] & ~high & 0x55) * step)


@kernel
def add_products(
    calls: Array, rows: Ints, fills: Array, start: int, stop: int, layout: Array, digits: int,
    scales: Floats, out: Floats,
) -> None:  # fmt: skip
    """Add to `out[row, k]` the copies of A2 in bytes `start:stop` of each row, times vector k.

    The span is at least a chunk. One multiplication serves a call, where sums by level take three.
    """
    width = stop - start
    chunks, tile = (width + CHUNK - 1) // CHUNK, _tile_chunks() // 2
    copies = np.zeros((_GROUP, width), np.uint8)
    sums = np.empty((_GROUP, PASS), np.int64)
    for group in range(0, len(rows), _GROUP):
        size = min(_GROUP, len(rows) - group)
        for i in range(size):
            _fill_counts(calls[rows[group + i], start:stop], fills[group + i], copies[i])
        for sweep in range(len(layout)):
            vectors = np.int64(layout.ctypes.data) + sweep * layout.shape[1]
            sums.fill(0)
            for first in range(0, chunks, tile):
                for i in range(0, size, _ROWS):
                    row = np.int64(copies.ctypes.data) + i * width
                    into = np.int64(sums.ctypes.data) + i * PASS * 8
                    _add_tile(4, row, row, width, vectors, first, min(first + tile, chunks), into)
            for d in range(sweep * PASS, min((sweep + 1) * PASS, len(scales))):
                k = d // digits
                for i in range(size):
                    out[group + i, k] += scales[d] * sums[i, d % PASS]
        copies[0, 0] = 0  # the tiles read it by address, which would not keep it alive


@kernel
def transpose(calls: Array, fills: Array, start: int, out: Array) -> None:
    """Write `calls` [SNP, byte], with none missing, into `out` [person, byte] from byte `start`.

    The SNPs are a multiple of four, and `out` has four rows for each byte of a SNP.
    """
    copies = np.empty(calls.shape, np.uint8)
    for j in range(len(calls)):
        _fill_counts(calls[j], fills[j], copies[j])
    words = np.empty((len(calls) // 4, calls.shape[1]), np.uint32)
    for q in range(len(words)):
        a, b, c, d = copies[4 * q], copies[4 * q + 1], copies[4 * q + 2], copies[4 * q + 3]
        for i in range(calls.shape[1]):
            x = np.uint32(
                a[i] | np.uint32(b[i]) << 8 | np.uint32(c[i]) << 16 | np.uint32(d[i]) << 24
            )
            swap = np.uint32((x ^ x >> 6) & 0x00CC00CC)  # a 4 x 4 matrix of bit pairs, by halves
            x = np.uint32(x ^ swap ^ swap << 6)
            swap = np.uint32((x ^ x >> 12) & 0x0000F0F0)
            x = np.uint32(x ^ swap ^ swap << 12)
            words[q, i] = x + ((x | x >> 1) & 0x55555555)  # back to .bed coding
    turned = words.view(np.uint8)
    for person in range(turned.shape[1]):
        row = out[person, start : start + len(words)]
        for q in range(len(words)):
            row[q] = turned[q, person]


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


@kernel
def fill_nearest(bits: Array, start: int, others: Ints, distances: Ints) -> None:
    """For rows from `start` on, the other rows that differ in the fewest bits, nearest first."""
    distances[:] = 64 * bits.shape[1] + 1
    for b in range(len(bits)):
        for a in range(len(others)):
            distance = 0
            for w in range(bits.shape[1]):
                distance += _ones(bits[start + a, w] ^ bits[b, w])
            place = others.shape[1] - 1
            if distance < distances[a, place] and b != start + a:
                while place and distance < distances[a, place - 1]:
                    distances[a, place] = distances[a, place - 1]
                    others[a, place] = others[a, place - 1]
                    place -= 1
                distances[a, place], others[a, place] = distance, b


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
