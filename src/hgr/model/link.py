"""From the separable function h, which may leave [0, 1], to calibrated probabilities."""

from dataclasses import dataclass

import numpy as np

from hgr.base.arrays import Floats


@dataclass(frozen=True)
class Link:
    """The probabilities are the softmax of `scores @ slopes + bias`."""

    slopes: Floats
    bias: Floats

    def __call__(self, h: Floats) -> Floats:
        return _softmax(self.slopes.T @ h.T + self.bias[:, None]).T


def clipped(h: Floats) -> Floats:
    """h (rows, classes) cut to [0, 1] and scaled to sum to 1."""
    inside = h.clip(1e-300, 1)
    return np.asarray(inside / inside.sum(axis=1, keepdims=True))


def _softmax(logits: Floats) -> Floats:
    odds = np.exp(logits - logits.max(axis=0))
    return np.asarray(odds / odds.sum(axis=0))
