"""The array types in signatures, and arrays that stack one block for each column."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Codes = NDArray[np.uint16]
Array = NDArray[Any]


def frozen(array: Array, dtype: type[np.generic]) -> Array:
    """A contiguous, read-only view. Frames hand out such memory, and a kernel given only this
    kind is compiled once."""
    view = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view


def aligned_zeros(shape: tuple[int, ...], dtype: type[np.generic] = np.float64) -> Array:
    """Zeros that start at a cache line. Vectors that straddle two take twice as long."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def offsets_of(widths: Sequence[int] | Ints) -> Ints:
    """Where each block starts when blocks of these widths are stacked, and where the last ends."""
    offsets = np.zeros(len(widths) + 1, dtype=np.int64)
    offsets[1:] = np.cumsum(widths)
    return offsets


def stacked_indices(offsets: Ints, columns: Sequence[int] | Ints) -> Ints:
    """The indices of the chosen blocks, in the order given."""
    chosen = np.asarray(columns, dtype=np.int64)
    widths = offsets[chosen + 1] - offsets[chosen]
    starts = offsets_of(widths)
    return np.arange(starts[-1]) + np.repeat(offsets[chosen] - starts[:-1], widths)


def blocks_of(stacked: Array, offsets: Ints) -> list[Array]:
    """The blocks of a stacked array, as views."""
    return [stacked[start:stop] for start, stop in pairwise(offsets.tolist())]
