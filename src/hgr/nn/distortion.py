"""Random distortions of an image, drawn anew for each of its patches."""

import math
from dataclasses import KW_ONLY, dataclass, fields
from functools import cached_property
from numbers import Real

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from hgr.errors import InputError
from hgr.nn.patches import Patches


@dataclass(frozen=True, eq=False)
class ImageDistortion:
    """Cuts each patch from its own distorted copy of the image. Pass it as `augment`.

    What the patches of one image have most in common is their shared pixels, its brightness and
    its slant. Distorting each on its own takes those away, and leaves the shapes.

    Args:
        views: The views from `patch_views`.
        rotation: The largest turn, in radians.
        shear: The largest slant, in pixels across for each pixel down.
        stretch: The largest change of the width, and of the height, as a share.
        shift: The largest move each way, as a share of a patch's side.
        brightness: The largest change in a pixel's log-odds of being the batch's brightest value
            and not its darkest. It also makes strokes thicker or thinner.
        noise: The most that is added to a pixel, as a share of the batch's range.
    """

    views: Patches
    _: KW_ONLY
    # Chosen on MNIST and Fashion-MNIST. On the clothes, larger slants and stretches undo the gain.
    rotation: float = 0.2
    shear: float = 0.35
    stretch: float = 0.15
    shift: float = 0.4
    brightness: float = 3.0
    noise: float = 0.17

    def __post_init__(self) -> None:
        if not isinstance(self.views, Patches):
            raise InputError("ImageDistortion needs the very `views` that `patch_views` returned.")
        for field in fields(self)[1:]:
            value = getattr(self, field.name)
            if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
                raise InputError(f"{field.name} must be a number from 0 up, not {value!r}.")

    def __call__(self, patches: Tensor) -> Tensor:
        """From a batch of rows of `patch_views`' X to their distorted patches."""
        (channels, height, width), n, count = self.views.shape, len(patches), len(self.views)
        if patches.shape[1:] != (columns := count * channels * self.views.size**2,):
            raise InputError(f"These patches take {columns:,} columns, not {patches.shape[-1]:,}.")
        source, places = (part.to(patches.device) for part in self._layout)
        images = patches.index_select(1, source).float()
        low, high = images.aminmax()
        span = (high - low).clamp(min=1e-30)
        images = images.sub_(low).div_(span).view(n, channels, height, width)

        def drawn(largest: float, *shape: int) -> Tensor:
            return images.new_empty(n, count, *shape).uniform_(-largest, largest)

        turn, shift = drawn(self.rotation), self.shift * self.views.size
        x = torch.stack([1 + drawn(self.stretch), turn + drawn(self.shear), drawn(shift)], -1)
        y = torch.stack([-turn, 1 + drawn(self.stretch), drawn(shift)], -1)
        maps = torch.stack([x * (2 / width), y * (2 / height)], -1)  # the edges are at -1 and 1
        cut = grid_sample(images, places @ maps, padding_mode="border", align_corners=False)
        cut = cut.transpose(1, 2).flatten(2)
        odds = drawn(self.brightness, 1).exp()
        cut = (cut * odds).div_((cut * (odds - 1)).add_(1))
        if self.noise:
            cut += drawn(self.noise, cut.shape[2])
        return cut.mul_(span).add_(low).flatten(1)

    @cached_property
    def _layout(self) -> tuple[Tensor, Tensor]:
        """The column of X for each pixel of the image, and each patch's pixels as (x, y, 1).

        A pixel in no patch takes the nearest that is in one. Places are from the image's centre.
        """
        (channels, height, width), size = self.views.shape, self.views.size
        corners, within = torch.from_numpy(self.views.corners), torch.arange(size)
        downs, acrosses = ((own.unique()[:, None] + within).flatten() for own in corners.T)
        y = (torch.arange(height)[:, None] - downs).abs().argmin(1)[:, None]
        x = (torch.arange(width)[:, None] - acrosses).abs().argmin(1)
        patch = y // size * (len(acrosses) // size) + x // size
        channel = torch.arange(channels)[:, None, None]
        source = ((patch * channels + channel) * size + y % size) * size + x % size
        pixels = corners[:, None] + torch.cartesian_prod(within, within)
        centred = pixels.flip(2) - torch.tensor([width - 1, height - 1]) / 2
        return source.flatten(), torch.cat([centred, torch.ones_like(centred[..., :1])], 2)
