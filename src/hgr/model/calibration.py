"""Fitting the link that turns a model's outputs into calibrated probabilities."""

import numpy as np

from hgr.base.arrays import Floats, Ints
from hgr.model.link import Link

# Rows' worth of doubt about the labels, which keeps the link finite when classes are separable.
_DOUBT = 2.0
_STEPS = 2000


def link_from_moments(shares: Floats, with_target: Floats, variance: Floats, n: float) -> Link:
    """A link from held-out moments alone, as if h were about normal within each class.

    `with_target` is the covariance of h with the class indicators, and `variance` its own.
    """
    whiten = shares**-0.5
    strengths, directions = np.linalg.eigh(
        whiten[:, None] * (with_target + with_target.T) / 2 * whiten
    )
    # Each direction is a scoring of the classes, along which h is that score shrunk, plus noise.
    scorings = directions * whiten[:, None]
    strengths = np.where(strengths > 1e-12, strengths, 0)
    spread = ((variance @ scorings) * scorings).sum(axis=0)
    slopes = strengths / np.maximum(spread - strengths**2, spread * _DOUBT / (n + _DOUBT) + 1e-24)
    # Moments cannot tell normal noise from a few rows that are simply wrong, so the log-odds
    # grow only as the logarithm of a large signal-to-noise ratio.
    ratio = max(slopes @ strengths / (len(shares) - 1) / 2, 1e-12)
    slopes *= np.log1p(ratio) / ratio
    matrix = scorings * slopes @ scorings.T
    return Link(matrix, np.log(shares) - scorings**2 @ (slopes * strengths) / 2 - shares @ matrix)


def link_from_rows(held_out: Floats, labels: Ints, weights: Floats) -> Link:
    """The one slope and the bias for each class that best fit held-out h (classes, rows)."""
    classes, n = len(held_out), weights.sum()
    if classes == 2 and len(labels) > 10 * _STEPS:
        held_out, labels, weights = _tallied(held_out[1], labels, weights)
    shares = np.bincount(labels, weights, classes) / n
    own = held_out[labels, np.arange(len(labels))] @ weights
    # The log-likelihood is `observed @ (slope, bias)` less the log of the normaliser.
    observed = np.append(
        (n * own + _DOUBT * shares @ held_out @ weights) / (n + _DOUBT), n * shares
    )

    def evaluate(point: Floats) -> tuple[float, Floats]:
        logits = point[0] * held_out + point[1:, None]
        top = logits.max(axis=0)
        odds = np.exp(logits - top)
        total = odds.sum(axis=0)
        return float(weights @ (np.log(total) + top) - observed @ point), odds / total

    prior = np.append(0, np.log(shares))
    if observed[0] <= shares @ held_out @ weights:  # h is of no use on new rows
        return Link(np.zeros((classes, classes)), prior[1:])
    point = np.append(3.0, prior[1:] - 3 * shares)
    loss, p = evaluate(point)
    for _ in range(50):
        centred, weighted = held_out - (p * held_out).sum(axis=0), p * weights
        moved = weighted * centred
        totals = weighted.sum(axis=1)
        gradient = np.append(np.vdot(weighted, held_out), totals) - observed
        hessian = np.diag(np.append(np.vdot(moved, centred), totals) + 1e-9 * n)
        hessian[1:, 1:] -= weighted @ p.T
        hessian[0, 1:] = hessian[1:, 0] = moved.sum(axis=1)
        step = np.linalg.solve(hessian, gradient)
        if step @ gradient < 1e-4 * loss:  # so near that one more Newton step needs no check
            point = point - step
            break
        while (trial := evaluate(point - step))[0] > loss:
            step /= 2
        point, (loss, p) = point - step, trial
    return Link(point[0] * np.eye(classes), point[1:])


def _tallied(h: Floats, labels: Ints, weights: Floats) -> tuple[Floats, Ints, Floats]:
    """Many rows of two classes as few: one for each class and narrow step of h."""
    steps = ((h - h.min()) * ((_STEPS - 1) / max(np.ptp(h), 1e-300))).astype(np.int64) * 2 + labels
    totals = np.bincount(steps, weights)
    used = totals.nonzero()[0]
    means = np.bincount(steps, weights * h)[used] / totals[used]
    return np.stack([1 - means, means]), used % 2, totals[used].astype(np.float64)
