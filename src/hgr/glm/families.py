"""The likelihoods. Each has its canonical link, so the gradient is the target less its mean."""

from collections.abc import Callable

import numpy as np

from hgr.base.arrays import Array, Floats
from hgr.model.link import softmax_and_log_sum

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
    if (classes := scores.shape[1]) == 1:
        inside = scores.clip(-300, 300)
        total = 1 + (odds := np.exp(inside))
        means = odds / total
        return (np.log(total) - y * inside)[:, 0], y - means, means / total
    by_class, normaliser = softmax_and_log_sum(np.ascontiguousarray(scores.T))
    means = by_class.T
    # Each class gets a Hessian of its own. The factor makes up for those between the classes.
    variances = means * (1 - means) * (classes / (classes - 1))
    return normaliser - np.einsum("ij,ij->i", y, scores), y - means, variances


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
