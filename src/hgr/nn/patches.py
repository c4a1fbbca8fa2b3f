"""Images as several views: one for each patch."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hgr.base.arrays import Array
from hgr.errors import InputError


def patch_views(images: Any, size: int = 6, stride: int = 3) -> tuple[Array, dict[str, slice]]:
    """Cut images into square patches, and return them as `X, views` for an estimator.

    `images` is n x height x width, or n x channels x height x width. A row of `X` holds one
    image's patches side by side, each flattened as channels x size x size. `views` maps
    "y3_x6", the patch whose first pixel is in row 3 and column 6, to its columns. Pixels past the
    last whole patch are left out.
    """
    pixels = np.asarray(images)
    if pixels.ndim not in (3, 4):
        raise InputError(
            "Images must be n x height x width or n x channels x height x width, "
            f"not of shape {pixels.shape}."
        )
    height, width = pixels.shape[-2:]
    if stride < 1 or not 1 <= size <= min(height, width):
        raise InputError(
            f"Patches of size {size} at stride {stride} do not fit images of {height} x {width}."
        )
    if pixels.ndim == 3:
        pixels = pixels[:, None]
    windows = sliding_window_view(pixels, (size, size), axis=(2, 3))[:, :, ::stride, ::stride]
    n, channels, down, across = windows.shape[:4]
    length = channels * size * size
    names = [f"y{y * stride}_x{x * stride}" for y in range(down) for x in range(across)]
    views = {name: slice(i * length, (i + 1) * length) for i, name in enumerate(names)}
    return np.moveaxis(windows, 1, 3).copy().reshape(n, len(names) * length), views
