"""Sums and products."""

import math

import numpy as np

from hgr.base.arrays import Floats
from hgr.base.jit import subroutine


@subroutine
def sum_of(values: Floats) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total


@subroutine
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@subroutine
def inner(a: Floats, b: Floats, weights: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i] * weights[i]
    return total


@subroutine
def energy_of(matrix: Floats, top: int, bottom: int, left: int, right: int) -> float:
    total = 0.0
    for row in range(top, bottom):
        values = matrix[row, left:right]
        for k in range(len(values)):
            total += values[k] ** 2
    return total


@subroutine
def gram_of(block: Floats) -> Floats:
    wide = block.shape[0] <= block.shape[1]
    gram: Floats = np.dot(block, block.T) if wide else np.dot(block.T, block)
    return gram


@subroutine
def top_vectors(block: Floats, square: float) -> tuple[Floats, Floats]:
    """The directions of the first left and right singular vectors, given σ² or else 0."""
    # One step of inverse iteration costs a tenth of all the eigenvectors.
    shifted, start = gram_of(block), np.zeros(min(block.shape))
    square = square if square else np.linalg.eigvalsh(shifted)[-1]
    for a in range(len(start)):
        shifted[a, a] -= square * (1 + 1e-13) + 1e-18
        start[a] = math.sin(1.0 + a * a)  # in no pattern that a table could share
    top, wide = np.linalg.solve(shifted, start), block.shape[0] <= block.shape[1]
    left, right = np.zeros(block.shape[0]), np.zeros(block.shape[1])
    for a in range(len(left)):
        for b in range(len(right)):
            if wide:
                left[a], right[b] = top[a], right[b] + block[a, b] * top[a]
            else:
                left[a], right[b] = left[a] + block[a, b] * top[b], top[b]
    return left, right
