"""A one-against-the-rest linear SVM for the MNIST table.

It minimises `LinearSVC`'s squared hinge loss. liblinear takes minutes on 60,000 x 1,536 correlated
features, and the table needs dozens of fits; L-BFGS on whitened features takes seconds.
"""

import warnings
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.functional import one_hot

from hgr import ConvergenceWarning

_WHITENING_ROWS = 10_000
_ROWS_AT_ONCE = 256
# About this share of the rows lies inside a margin, which sets the loss's curvature.
_ACTIVE_SHARE = 0.03


@dataclass(frozen=True, eq=False)
class LinearSVM:
    """Scores are `(features - mean) @ axes @ weights + bias`.

    `axes` are the principal axes, all scaled alike so that their `variances` average 1.
    """

    mean: Tensor
    axes: Tensor
    variances: Tensor
    weights: Tensor
    bias: Tensor

    @classmethod
    def unfitted(cls, features: Tensor, n_classes: int) -> Self:
        sample = features[:_WHITENING_ROWS]
        variances, axes = torch.linalg.eigh(sample.T.cov())
        unit = variances.mean()
        weights, bias = torch.zeros(len(axes), n_classes), -torch.ones(n_classes)
        return cls(sample.mean(0), axes / unit.sqrt(), variances.clamp(min=0) / unit, weights, bias)

    def error(self, features: Tensor, labels: Tensor) -> float:
        scores = (features - self.mean) @ (self.axes @ self.weights) + self.bias
        return (scores.argmax(1) != labels).double().mean().item()

    def fit(self, features: Tensor, labels: Tensor, penalty: float) -> Self:
        """Minimise `(mean squared hinge + penalty ‖weights‖²) / 2`, starting from this model."""
        n_classes = len(self.bias)
        signs = 2.0 * one_hot(labels, n_classes) - 1
        curvature = torch.cat([_ACTIVE_SHARE * self.variances + penalty, torch.tensor([0.03])])
        step = curvature.rsqrt()[:, None]

        def unpacked(point: np.ndarray) -> Self:
            stacked = torch.from_numpy(point).float().view(-1, n_classes) * step
            return replace(self, weights=stacked[:-1], bias=stacked[-1])

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            svm = unpacked(point)
            slopes = self.axes @ svm.weights
            offset = svm.bias - self.mean @ slopes
            squares, by_slope, by_bias = 0.0, torch.zeros_like(slopes.T), torch.zeros(n_classes)
            for rows, sign in zip(
                *(a.split(_ROWS_AT_ONCE) for a in (features, signs)), strict=True
            ):
                residual = -sign * (1 - sign * torch.addmm(offset, rows, slopes)).relu()
                inside = residual.any(1)
                by_slope = by_slope + residual[inside].T @ rows[inside]
                by_bias += residual.sum(0)
                squares += residual.square().sum().item()
            by_weight = self.axes.T @ (by_slope.T - self.mean[:, None] * by_bias) / len(signs)
            gradient = torch.vstack([by_weight + penalty * svm.weights, by_bias / len(signs)])
            value = (squares / len(signs) + penalty * svm.weights.square().sum().item()) / 2
            return value, (gradient * step).double().numpy().ravel()

        start = (torch.vstack([self.weights, self.bias]) / step).double().numpy().ravel()
        options = {"ftol": 1e-6, "maxiter": 500}
        found = minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
        if not found.success:
            warnings.warn(
                f"The SVM stopped early: {found.message}", ConvergenceWarning, stacklevel=2
            )
        return unpacked(found.x)
