"""From the separable function h, which may leave [0, 1], to calibrated probabilities."""

from dataclasses import dataclass

import numpy as np

from hgr.base.arrays import Floats, Ints
from hgr.base.newton import Local, minimise

# Label smoothing, in rows: it keeps the link finite when the classes are separable.
_SMOOTHING = 2.0
_BINS = 2000


@dataclass(frozen=True)
class Link:
    """The probabilities are the softmax of `scores @ slopes + bias`."""

    slopes: Floats
    bias: Floats

    def __call__(self, h: Floats) -> Floats:
        return softmax_and_log_sum(self.slopes.T @ h.T + self.bias[:, None])[0].T

    def logits(self, h: Floats) -> Floats:
        return h @ self.slopes + self.bias


def clipped(h: Floats) -> Floats:
    """h (rows, classes) cut to [0, 1] and scaled to sum to 1."""
    inside = h.clip(1e-300, 1)
    return np.asarray(inside / inside.sum(axis=1, keepdims=True))


def link_from_rows(held_out: Floats, labels: Ints, weights: Floats) -> Link:
    """The one slope and the bias for each class that best fit held-out h (classes, rows)."""
    classes, n = len(held_out), weights.sum()
    if classes == 2 and len(labels) > 10 * _BINS:  # saves 65 ms on a million rows
        held_out, labels, weights = _binned(held_out[1], labels, weights)
    shares = np.bincount(labels, weights, classes) / n
    own = held_out[labels, np.arange(len(labels))] @ weights
    by_chance = shares @ held_out @ weights
    if own <= by_chance:  # h is of no use on new rows
        return Link(np.zeros((classes, classes)), np.log(shares))
    # The log-likelihood is `observed @ (slope, bias)` less the log of the normaliser.
    observed = np.append((n * own + _SMOOTHING * by_chance) / (n + _SMOOTHING), n * shares)

    def evaluate(point: Floats) -> Local:
        p, normaliser = softmax_and_log_sum(point[0] * held_out + point[1:, None])
        centred, weighted = held_out - (p * held_out).sum(axis=0), p * weights
        moved, totals = weighted * centred, weighted.sum(axis=1)
        gradient = np.append(np.vdot(weighted, held_out), totals) - observed
        hessian = np.diag(np.append(np.vdot(moved, centred), totals) + 1e-9 * n)
        hessian[1:, 1:] -= weighted @ p.T
        hessian[0, 1:] = hessian[1:, 0] = moved.sum(axis=1)
        return weights @ normaliser - observed @ point, gradient, np.linalg.solve(hessian, gradient)

    point, _ = minimise(evaluate, np.append(3.0, np.log(shares) - 3 * shares), 1e-4, "The link")
    # The likelihood is flat in what the biases share, so rounding alone would set it.
    return Link(point[0] * np.eye(classes), point[1:] - point[1:].mean())


def softmax_and_log_sum(logits: Floats) -> tuple[Floats, Floats]:
    """The probabilities from `logits` (classes, rows), and the log of each row's normaliser."""
    top = logits.max(axis=0)
    odds = np.exp(logits - top)
    total = odds.sum(axis=0)
    return odds / total, np.log(total) + top


def _binned(h: Floats, labels: Ints, weights: Floats) -> tuple[Floats, Ints, Floats]:
    """Many rows of two classes as few: one for each class and narrow bin of h."""
    bins = ((h - h.min()) * ((_BINS - 1) / max(np.ptp(h), 1e-300))).astype(np.int64) * 2 + labels
    totals = np.bincount(bins, weights)
    used = totals.nonzero()[0]
    means = np.bincount(bins, weights * h)[used] / totals[used]
    return np.stack([1 - means, means]), used % 2, totals[used].astype(np.float64)
