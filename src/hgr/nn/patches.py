"""Images as several views: one for each patch."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hgr.base.arrays import Array, Floats
from hgr.errors import InputError


class Patches(dict[str, slice]):
    """Each patch's columns by its name, with where the patches lie in the image."""

    def __init__(self, shape: tuple[int, ...], size: int, stride: int) -> None:
        self.shape, self.size = shape, size
        channels, height, width = shape
        downs, acrosses = (range(0, side - size + 1, stride) for side in (height, width))
        self.corners = np.array([(y, x) for y in downs for x in acrosses])
        length = channels * size * size
        super().__init__(
            (f"y{y}_x{x}", slice(i * length, (i + 1) * length))
            for i, (y, x) in enumerate(self.corners)
        )

    def __repr__(self) -> str:
        return f"<{len(self)} patches of {self.size} x {self.size}>"

    def nearness(self) -> Floats:
        """A weight for each pair of patches, to scale `gamma` by: a Gaussian of half a patch.

        Each part of the image then has shared features of its own, where one γ for all pairs
        leaves the whole image only k.
        """
        squares = ((self.corners[:, None] - self.corners) ** 2).sum(axis=2)
        return np.asarray(np.exp(-2 * squares / self.size**2))


def patch_views(images: Any, size: int = 6, stride: int = 3) -> tuple[Array, Patches]:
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
    views = Patches(pixels.shape[1:], size, stride)
    width = len(views) * pixels.shape[1] * size * size
    return np.moveaxis(windows, 1, 3).copy().reshape(len(pixels), width), views
