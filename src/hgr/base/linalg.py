"""Cholesky factors, whiteners, leading eigenvectors, and least squares that may be singular.

NumPy and SciPy each bring a BLAS whose idle threads spin. Alternating between the two makes a
factorisation of a few hundred rows ten times slower, so what runs in loops keeps to NumPy's.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack, solve_triangular

from hgr.base.arrays import Floats, Ints

Operator = Callable[[Floats], Floats]
_UNTHREADED = 64
_MAX_DIRECT = 600  # up to here a full eigensolver beats Lanczos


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


def whitener(covariance: Floats, tolerance: float = 1e-10) -> Floats:
    """W (variables, rank) with `Wᵀ covariance W = I`, for variables of about unit variance.

    Directions with less variance than `tolerance` are taken for rounding, and left out.
    """
    values, vectors = np.linalg.eigh(covariance)
    kept = values > tolerance
    return np.asarray(vectors[:, kept] / np.sqrt(values[kept]))


def top_eigenpairs(operator: Operator | Floats, size: int, k: int) -> tuple[Floats, Floats]:
    """The k largest eigenvalues of a symmetric matrix, largest first, and their vectors."""
    if size <= max(_MAX_DIRECT, 4 * k) and not callable(operator):
        values, vectors = np.linalg.eigh(operator)
    elif callable(operator) and size <= 4 * k + 100:
        values, vectors = np.linalg.eigh(operator(np.eye(size)))
    else:
        from scipy.sparse.linalg import LinearOperator, eigsh

        times = operator if callable(operator) else operator.__matmul__
        linear = LinearOperator((size, size), lambda v: times(v.reshape(-1, 1)), dtype=np.float64)
        start = np.random.default_rng(0).standard_normal(size)
        values, vectors = eigsh(linear, k, which="LA", v0=start, ncv=2 * k + 40, tol=1e-10)
    order = np.argsort(-values, kind="stable")[:k]
    return values[order], vectors[:, order]


def fixed_signs(scores: Floats) -> Floats:
    """The signs that make each column's largest entry positive: of several that tie, the first."""
    size = np.abs(scores)
    first = (size >= size.max(axis=0) * (1 - 1e-8)).argmax(axis=0)
    return np.where(scores[first, np.arange(scores.shape[1])] < 0, -1.0, 1.0)
