"""Theorem 1: given means and covariances, the Gaussian depends least."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from scipy.linalg import lapack

from hgr.base.arrays import Floats
from hgr.base.display import Part, Tabular
from hgr.base.linalg import least_squares, pivoted_root
from hgr.errors import InputError

_ROUNDING = 1e-8


@dataclass(frozen=True, eq=False, repr=False)
class GaussianMinimum(Tabular):
    """The Gaussian with the given moments, and its maximal correlation `value`.

    `E[target | x] = intercept + coefficients · x`, with x the other variables in their order.
    """

    value: float
    names: tuple[str, ...]
    target: str
    mean: Floats
    covariance: Floats
    coefficients: Floats
    intercept: float
    residual_variance: float

    @property
    def features(self) -> list[str]:
        return [name for name in self.names if name != self.target]

    def predict(self, x: ArrayLike) -> Floats:
        """The conditional mean of the target, for rows x features."""
        rows = np.asarray(x, float)
        if rows.shape[-1:] != self.coefficients.shape:
            raise InputError(f"Each row needs {len(self.coefficients)} values, one a feature.")
        return np.asarray(self.intercept + rows @ self.coefficients)

    def sample(self, n: int, seed: int | np.random.Generator | None = None) -> pl.DataFrame:
        """Draw `n` rows of all the variables."""
        scale, correlation = _standardised(self.covariance)
        root, order = pivoted_root(correlation)
        noise = np.random.default_rng(seed).standard_normal((n, root.shape[1]))
        rows = self.mean + noise @ root[np.argsort(order)].T * scale
        return pl.DataFrame(rows, schema=list(self.names), orient="row")

    def to_frame(self) -> pl.DataFrame:
        return pl.DataFrame({"column": self.features, "coefficient": self.coefficients})

    def _parts(self) -> Iterator[Part]:
        yield (
            f"Minimum correlation of {self.target} with {len(self.features)} variables: "
            f"{self.value:.6g}, reached by the Gaussian"
        )


def gaussian_minimum(
    mean: ArrayLike | None,
    covariance: ArrayLike,
    target: int | str = -1,
    *,
    names: Sequence[str] | None = None,
) -> GaussianMinimum:
    """The least maximal correlation between one variable and the rest, given these moments.

    `mean=None` means zeros, and `covariance` may be singular. `target` is a position or one of
    `names`, which default to the columns of `covariance` if it is a frame.
    """
    matrix = np.array(covariance, float)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or len(matrix) < 2:
        raise InputError("The covariance must be a square matrix of at least two variables.")
    size = len(matrix)
    centre = np.zeros(size) if mean is None else np.array(mean, float)
    if names is None:
        names = getattr(covariance, "columns", [f"x{i}" for i in range(size)])
    labels = tuple(str(name) for name in names)
    if centre.shape != (size,) or len(labels) != size or len(set(labels)) != size:
        raise InputError(f"{size} variables need {size} means and {size} different names.")
    if not (np.isfinite(matrix).all() and np.isfinite(centre).all()):
        raise InputError("The means and covariances must be finite.")
    if target not in (labels if isinstance(target, str) else range(-size, size)):
        raise InputError(f"The target {target!r} is not one of the {size} variables.")
    y = labels.index(target) if isinstance(target, str) else target % size
    scale, correlation = _standardised(matrix)
    _check_possible(correlation)
    if matrix[y, y] == 0:
        raise InputError(f"The target {labels[y]!r} has no variance.")

    x = np.delete(np.arange(size), y)
    coefficients = np.zeros(size - 1)
    if correlation[x, x].any():
        standard = least_squares(correlation[np.ix_(x, x)], correlation[x, y : y + 1])[0]
        coefficients = standard[:, 0] * scale[y] / scale[x]
    explained = float(np.clip(coefficients @ matrix[x, y] / matrix[y, y], 0, 1))
    return GaussianMinimum(
        value=explained**0.5,
        names=labels,
        target=labels[y],
        mean=centre,
        covariance=matrix,
        coefficients=coefficients,
        intercept=float(centre[y] - coefficients @ centre[x]),
        residual_variance=float(matrix[y, y] * (1 - explained)),
    )


def _standardised(covariance: Floats) -> tuple[Floats, Floats]:
    """Standard deviations and correlations.

    Rank is judged on correlations, so that a variable in tiny units is not taken for a constant.
    """
    scale = np.sqrt(np.abs(np.diag(covariance)))
    scale[scale == 0] = 1
    return scale, covariance / np.outer(scale, scale)


def _check_possible(correlation: Floats) -> None:
    if np.abs(correlation - correlation.T).max() > _ROUNDING:
        raise InputError("The covariance is not symmetric.")
    if lapack.dpotrf(correlation + _ROUNDING * len(correlation) * np.eye(len(correlation)))[1]:
        raise InputError("No distribution has this covariance: it has a negative eigenvalue.")
