"""From the separable function h, which may leave [0, 1], to calibrated probabilities."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hgr.base.arrays import Floats
from hgr.model.additive import read_floats


@dataclass(frozen=True)
class Link:
    """The probabilities are the softmax of `h @ slopes + bias`."""

    slopes: Floats
    bias: Floats

    def __call__(self, h: Floats) -> Floats:
        return _softmax(self.slopes.T @ h.T + self.bias[:, None]).T

    def to_state(self) -> dict[str, Any]:
        return {"slopes": self.slopes, "bias": self.bias}

    @classmethod
    def from_state(cls, state: dict[str, Any], classes: int, outputs: int = 0) -> "Link":
        slopes = read_floats(state["slopes"], outputs or classes, classes)
        return cls(slopes, read_floats(state["bias"], classes))


def clipped(h: Floats) -> Floats:
    """h (rows, classes) cut to [0, 1] and scaled to sum to 1."""
    inside = h.clip(1e-300, 1)
    return np.asarray(inside / inside.sum(axis=1, keepdims=True))


def _softmax(logits: Floats) -> Floats:
    odds = np.exp(logits - logits.max(axis=0))
    return np.asarray(odds / odds.sum(axis=0))
