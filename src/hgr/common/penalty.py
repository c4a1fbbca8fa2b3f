"""The penalty γ of eq. 43 and 44."""

from typing import Any

import numpy as np

from hgr.core.arrays import Floats
from hgr.errors import InputError


def pair_penalties(gamma: Any, n_views: int) -> float | Floats:
    """One γ for all pairs of views, or the symmetric matrix of γ_ij with a zero diagonal.

    A matrix may also be given by its upper triangle alone, as eq. 43 sums over i < j.
    """
    try:
        values = np.array(gamma, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"gamma must be a number or a square matrix, not {gamma!r}.") from error
    if values.ndim == 0:
        if not 0 < values < np.inf:
            raise InputError(f"gamma must be a positive, finite number, not {gamma}.")
        return float(values)
    if values.shape != (n_views, n_views):
        raise InputError(
            f"gamma must have a row and a column for each of the {n_views} views, "
            f"not the shape {values.shape}."
        )
    np.fill_diagonal(values, 0)
    if not (np.isfinite(values).all() and values.min() >= 0 and values.any()):
        raise InputError("The entries of gamma must be finite, not negative, and not all zero.")
    if not np.tril(values).any():
        values = values + values.T
    if not np.allclose(values, values.T):
        raise InputError("The matrix gamma must be symmetric.")
    return (values + values.T) / 2
