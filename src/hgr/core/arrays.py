"""The array types in signatures."""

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
