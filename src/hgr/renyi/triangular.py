"""Cholesky factors and their inverses, on NumPy's BLAS alone wherever that starts threads.

NumPy and SciPy each bring a BLAS whose idle threads spin. Alternating between the two makes a
factorisation of a few hundred rows ten times slower.
"""

import numpy as np
from scipy.linalg import lapack

from hgr.core.arrays import Floats

_UNTHREADED = 64


def cholesky(matrix: Floats, diagonal: Floats | float) -> Floats:
    """The lower Cholesky factor of a positive semidefinite `matrix` plus a positive `diagonal`."""
    lifted = np.array(matrix, order="F")
    # In a singular matrix of large counts, rounding can outweigh a small penalty.
    lifted.flat[:: len(matrix) + 1] = matrix.diagonal() * (1 + 1e-12) + diagonal
    if len(matrix) > _UNTHREADED:
        return np.asarray(np.linalg.cholesky(lifted), np.float64)
    root, failed = lapack.dpotrf(lifted, lower=True, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    return np.asarray(root)


def invert_lower(root: Floats) -> Floats:
    """The inverse of a lower triangular matrix, by halves."""
    if len(root) <= _UNTHREADED:
        return np.asarray(lapack.dtrtri(root, lower=True)[0]) if len(root) else root
    half = len(root) // 2
    inverse = np.zeros(root.shape)
    inverse[:half, :half] = top = invert_lower(root[:half, :half])
    inverse[half:, half:] = bottom = invert_lower(root[half:, half:])
    inverse[half:, :half] = -(bottom @ (root[half:, :half] @ top))
    return inverse


def inverse_root(matrix: Floats, diagonal: Floats | float) -> Floats:
    """Lower triangular W with `WᵀW` the inverse of `matrix` plus `diagonal`."""
    return invert_lower(cholesky(matrix, diagonal))
