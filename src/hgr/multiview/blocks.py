"""Matrices whose rows come in blocks, one for each variable or view."""

from collections.abc import Sequence

import numpy as np

from hgr.base.arrays import Floats


class Blocks:
    """Block algebra on rows taken in `order`, in which blocks of equal size form one stack."""

    def __init__(self, sizes: Sequence[int]) -> None:
        size_of_row = np.repeat(sizes, sizes)
        self.order = np.argsort(size_of_row, kind="stable")
        distinct, rows = np.unique(size_of_row, return_counts=True)
        self.groups = [
            (slice(end - count, end), size)
            for size, count, end in zip(distinct, rows, np.cumsum(rows), strict=True)
        ]

    def stacks(self, matrix: Floats) -> list[Floats]:
        """The blocks of a C-ordered matrix, without a copy: blocks x size x columns."""
        return [matrix[rows].reshape(-1, size, matrix.shape[1]) for rows, size in self.groups]

    def times(self, diagonal: list[Floats], matrix: Floats) -> Floats:
        """A block-diagonal matrix, given as stacks, times `matrix`."""
        result = np.empty(matrix.shape, matrix.dtype)
        for block, x, out in zip(diagonal, self.stacks(matrix), self.stacks(result), strict=True):
            np.matmul(block, x, out=out)
        return result

    def with_diagonal(self, matrix: Floats, diagonal: list[Floats]) -> Floats:
        """A copy of a square matrix with these diagonal blocks."""
        result = matrix.copy()
        for (rows, size), stack in zip(self.groups, diagonal, strict=True):
            index = np.arange(rows.start, rows.stop).reshape(-1, size)
            result[index[:, :, None], index[:, None, :]] = stack
        return result

    def grams(self, a: Floats, b: Floats) -> Floats:
        """a_iᵀ b_i for each block i."""
        pairs = zip(self.stacks(a), self.stacks(b), strict=True)
        return np.concatenate([x.mT @ y for x, y in pairs])

    def each_times(self, matrix: Floats, right: Floats) -> Floats:
        """Each block of `matrix` times its own matrix of `right`."""
        result, first = np.empty(matrix.shape), 0
        for x, out in zip(self.stacks(matrix), self.stacks(result), strict=True):
            np.matmul(x, right[first : first + len(x)], out=out)
            first += len(x)
        return result
