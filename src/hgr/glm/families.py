"""The likelihoods. Each has its canonical link, so the gradient is the target less its mean."""

from collections.abc import Callable

import numpy as np

from hgr.base.arrays import Array, Floats
from hgr.base.jit import kernel, vector_kernel

# From scores and targets (rows, outputs): each row's loss, the residuals, and their variances.
Family = Callable[[Floats, Floats], tuple[Floats, Floats, Floats]]


def identity(scores: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
    return (y - scores)[:, 0] ** 2 / 2, y - scores, np.ones(scores.shape)


def log(scores: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
    """Quasi-Poisson. It fits the mean itself, which a regression on logarithms does not."""
    means = np.exp(scores.clip(-30, 30))
    return (means - y * scores)[:, 0], y - means, means


def logit(scores: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
    """Of one output the logistic, and of several the softmax."""
    if scores.shape[1] == 1:
        inside = scores.clip(-300, 300)
        total = 1 + (odds := np.exp(inside))
        means = odds / total
        return (np.log(total) - y * inside)[:, 0], y - means, means / total
    scores = np.ascontiguousarray(scores)
    top, odds = _below_top(scores)
    return _softmax(np.exp(odds, odds), top, scores, np.ascontiguousarray(y))


# NumPy's exponential has vector instructions and the compiler's has none, so it runs between two
# kernels. NumPy alone took 1.7 times as long, for 100 classes.


@kernel
def _below_top(scores: Floats) -> tuple[Floats, Floats]:
    top, below = np.empty(len(scores)), np.empty(scores.shape)
    for i in range(len(scores)):
        most = scores[i, 0]
        for k in range(scores.shape[1]):
            most = max(most, scores[i, k])
        for k in range(scores.shape[1]):
            below[i, k] = scores[i, k] - most
        top[i] = most
    return top, below


@vector_kernel
def _softmax(odds: Floats, top: Floats, scores: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
    """Writes the losses over `top`, and the residuals over `odds`."""
    classes, variances = odds.shape[1], np.empty(odds.shape)
    # Each class gets a Hessian of its own. The factor makes up for those between the classes.
    factor = classes / (classes - 1)
    for i in range(len(odds)):
        total = own = 0.0
        for k in range(classes):
            total, own = total + odds[i, k], own + y[i, k] * scores[i, k]
        top[i] += np.log(total) - own
        share = 1 / total
        for k in range(classes):
            mean = odds[i, k] * share
            odds[i, k], variances[i, k] = y[i, k] - mean, mean * max(1 - mean, 0.0) * factor
    return top, odds, variances


def class_targets(labels: Array) -> Floats:
    """An indicator for each class that some row has, but of two classes only the second's."""
    used = np.bincount(labels) > 0
    indicators = np.eye(len(used))[:, used]
    return np.asarray(indicators[:, int(used.sum() == 2) :].take(labels, axis=0))


def null_scores(family: Family, means: Floats) -> Floats:
    """The scores that give these means."""
    if family is identity:
        return means
    means = means.clip(1e-9, None if family is log else 1 - 1e-9)  # a sample may lack a class
    logs = np.log(means)
    if family is log:
        return logs
    return np.asarray(logs - (np.log1p(-means) if len(means) == 1 else logs.mean()))
