"""Compiled loops over level codes.

Codes are stored a column at a time as uint16, so counting a pair streams two short arrays into
a table that stays in cache. Indices are unsigned: numba then emits no negative-index checks.
"""

import numpy as np

from hgr.core.arrays import Codes, Floats, Ints
from hgr.core.jit import kernel


@kernel
def count_pairs(
    codes: Codes, weights: Floats, left: int, right: Ints, starts: Ints, out: Floats
) -> None:
    """Add the table of column `left` against each `right[k]` to `out[:, starts[k]:starts[k+1]]`.

    Empty `weights` mean one a row.
    """
    x, height = codes[left], out.shape[0]
    for k in range(len(right)):
        y, start = codes[right[k]], np.uint64(starts[k])
        width = np.uint64(starts[k + 1] - starts[k])
        if len(weights):
            for i in range(len(x)):
                out[x[i], start + y[i]] += weights[i]
        elif len(x) < 2 * height * width:
            for i in range(len(x)):
                out[x[i], start + y[i]] += 1.0
        else:
            # Two copies: consecutive rows in one cell would otherwise wait for each other.
            even = np.zeros(height * np.int64(width), dtype=np.uint32)
            odd = np.zeros_like(even) if len(even) <= 1024 else even
            for i in range(len(x) // 2):
                even[x[2 * i] * width + y[2 * i]] += np.uint32(1)
                odd[x[2 * i + 1] * width + y[2 * i + 1]] += np.uint32(1)
            if len(x) % 2:
                even[x[-1] * width + y[-1]] += np.uint32(1)
            if len(even) <= 1024:
                for cell in range(len(even)):
                    even[cell] += odd[cell]
            for a in range(height):
                for b in range(width):
                    out[a, start + np.uint64(b)] += even[np.uint64(a) * width + np.uint64(b)]


@kernel
def sum_by_level(codes: Codes, columns: Ints, starts: Ints, vectors: Floats, out: Floats) -> None:
    """Add each row of `vectors` (n, k) to the row of `out` for its level in each column."""
    for j in range(len(columns)):
        x, sums = codes[columns[j]], out[starts[j] : starts[j + 1]]
        if vectors.shape[1] == 1:
            for i in range(len(x)):
                sums[x[i], 0] += vectors[i, 0]
        else:
            for i in range(len(x)):
                for k in range(vectors.shape[1]):
                    sums[x[i], k] += vectors[i, k]


@kernel
def add_scores(
    codes: Codes, columns: Ints, starts: Ints, coefficients: Floats, first_row: int, out: Floats
) -> None:
    """Add each column's coefficients (levels, k) to `out`, the scores from `first_row` on."""
    for j in range(len(columns)):
        x = codes[columns[j], first_row : first_row + len(out)]
        effects = coefficients[starts[j] : starts[j + 1]]
        if out.shape[1] == 1:
            for i in range(len(x)):
                out[i, 0] += effects[x[i], 0]
        else:
            for i in range(len(x)):
                for k in range(out.shape[1]):
                    out[i, k] += effects[x[i], k]
