"""Cholesky factors, their inverses, and least squares that may be singular.

NumPy and SciPy each bring a BLAS whose idle threads spin. Alternating between the two makes a
factorisation of a few hundred rows ten times slower, so what runs in loops keeps to NumPy's.
"""

import numpy as np
from scipy.linalg import lapack, solve_triangular

from hgr.core.arrays import Floats, Ints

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


def pivoted_root(gram: Floats) -> tuple[Floats, Ints]:
    """L (features, rank) and an order of the features in which `gram` is `L Lᵀ`."""
    root, order, rank, _ = lapack.dpstrf(gram, tol=1e-10, lower=True)
    return np.tril(root[:, :rank]), order - 1


def least_squares(gram: Floats, cross: Floats) -> tuple[Floats, Floats]:
    """The least-squares coefficients of least norm, and the directions that change no fit."""
    root, order = pivoted_root(gram)
    rank, back = root.shape[1], np.argsort(order)
    inner = solve_triangular(root[:rank], cross[order[:rank]], lower=True)
    if rank == len(gram):
        return solve_triangular(root, inner, lower=True, trans="T")[back], np.empty((rank, 0))
    q, r = np.linalg.qr(root)
    tied = solve_triangular(root[:rank], root[rank:].T, lower=True, trans="T")
    null_space = np.vstack([-tied, np.eye(len(gram) - rank)])
    return (q @ solve_triangular(r, inner, trans="T"))[back], null_space[back]
