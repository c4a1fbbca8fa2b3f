"""A column of any type as its few distinct values and a code for each row."""

import numpy as np
import polars as pl

from hgr.core.arrays import Array, Codes, Ints
from hgr.core.jit import kernel


def factorize(series: pl.Series, limit: int, out: Codes) -> pl.Series | None:
    """Write the rows' codes and give the values that they stand for, or None past `limit`.

    Values are told apart by a 64-bit hash, which polars computes several times faster than it
    compares text. Two of a thousand values collide with a probability under 1e-13.
    """
    first_rows = np.empty(limit, dtype=np.int64)
    # Whole numbers are their own keys.
    keys = (
        series if series.dtype == pl.Int64 and not series.has_nulls() else series.alias("").hash()
    )
    frozen = keys.to_numpy().view(np.uint64)
    frozen.flags.writeable = False  # as polars' own memory is, so one signature is compiled
    found = _number_hashes(frozen, first_rows, out)
    return series[first_rows[:found]] if found <= limit else None


@kernel
def _number_hashes(hashes: Array, first_rows: Ints, out: Codes) -> int:
    # The table is kept nearly empty, so that a row rarely needs a second probe.
    bits = 8
    while 1 << bits < 32 * len(first_rows):
        bits += 1
    shift, mask = np.uint64(64 - bits), np.uint64((1 << bits) - 1)
    keys = np.zeros(1 << bits, dtype=np.uint64)
    codes = np.zeros(1 << bits, dtype=np.uint16)
    found = 0
    for row in range(len(hashes)):
        key = hashes[row] ^ np.uint64(0xD6E8FEB86659FD93)  # never 0, the mark of an empty slot
        slot = (key * np.uint64(0x9E3779B97F4A7C15)) >> shift
        while keys[slot] != key:
            if keys[slot]:
                slot = (slot + np.uint64(1)) & mask
            elif found == len(first_rows):
                return found + 1
            else:
                keys[slot], codes[slot], first_rows[found] = key, found, row
                found += 1
        out[row] = codes[slot]
    return found
