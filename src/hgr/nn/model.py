"""Trained networks, with the scaling before them and the centring and ordering after."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hgr.base.arrays import Array, Bools, Floats
from hgr.base.threads import spans
from hgr.errors import InputError
from hgr.nn.inputs import Indicators, Inputs

# Rows x views in one pass, which keeps a hidden layer in the cache.
_VIEW_ROWS = 8192


def pick_device(device: Any) -> torch.device:
    """The device asked for, or else a GPU if there is one."""
    if device is None:
        available = torch.accelerator.is_available()
        device = torch.accelerator.current_accelerator() if available else "cpu"
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        raise InputError(f"PyTorch cannot use the device {device!r} here.") from error


class ViewNetworks(torch.nn.Module):
    """From `Inputs`' cells to views x rows x k features."""

    def __init__(self, inputs: Inputs, network: torch.nn.Module) -> None:
        super().__init__()
        self.indicators = Indicators(inputs.label_shares)
        self.network = network.float()
        self.rows_at_once = max(_VIEW_ROWS // len(inputs.views), 64)

    def tensor(self, values: Array) -> Tensor:
        """The array on the networks' device."""
        return torch.from_numpy(values).to(self.indicators.source.device)

    def forward(self, cells: Array) -> Tensor:
        features: Tensor = self.network(self.indicators(self.tensor(cells)))
        return features

    def in_parts(self, cells: Array) -> Iterator[tuple[slice, Tensor]]:
        """The features of some rows at a time, without gradients."""
        for rows in spans(len(cells), self.rows_at_once):
            with torch.no_grad():
                features = self(cells[rows])
            yield rows, features


@dataclass(frozen=True, eq=False)
class NeuralViews:
    """A view's features are `(its network's output - its row of means) @ mixing`."""

    inputs: Inputs
    networks: ViewNetworks
    means: Floats
    mixing: Floats

    def scores(self, cells: Array, present: Bools, summed: bool = False) -> Floats:
        """Views x rows x k features, 0 where a row lacks the view; or their sum, as one view."""
        scores = np.empty((1 if summed else len(self.means), len(cells), len(self.mixing)))
        for rows, features in self.networks.in_parts(cells):
            centred = features.cpu().double().numpy() - self.means[:, None]
            centred[~present[rows].T] = 0
            scores[:, rows] = (centred.sum(axis=0) if summed else centred) @ self.mixing
        return scores
