"""Products with the (rows, features) matrix of a design, which is built only when it is small."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hgr.base.arrays import Codes, Floats, Ints, offsets_of, stacked_indices
from hgr.base.jit import vector_kernel
from hgr.base.simd import add_row
from hgr.base.threads import spans, thread_map
from hgr.core.basis import Whitening
from hgr.core.design import TableDesign

# Rows x features², up to which a matrix beats counting: 9 ms against 15 on kr-vs-kp.
_DENSE_WORK = 200_000_000
_CHUNK_ENTRIES = 500_000  # ten million took three times as long


@dataclass(frozen=True)
class Rows:
    """The matrix X, with the design's row weights W."""

    design: TableDesign
    features: Whitening
    matrix: Floats | None = None

    @classmethod
    def for_factorising(cls, design: TableDesign, features: Whitening) -> "Rows":
        """With X itself, if it is small or not much larger than XᵀWX."""
        size = int(features.offsets[-1])
        if design.n_rows * size**2 >= _DENSE_WORK and design.n_rows >= 4 * size:
            return cls(design, features)
        matrix = _matrix(design.codes, features.bases)
        tall = design.n_rows > matrix.shape[1]
        return cls(design, features, np.ascontiguousarray(matrix) if tall else matrix)

    @property
    def weights(self) -> Floats:
        return np.ones(self.design.n_rows) if self.design.weights is None else self.design.weights

    def squared(self) -> "Rows":
        """The same for the squares of X."""
        squares = Whitening([basis**2 for basis in self.features.bases])
        return Rows(self.design, squares, None if self.matrix is None else self.matrix**2)

    def sums(self, vectors: Floats) -> Floats:
        """XᵀW vectors."""
        if self.matrix is None:
            return self.features.project(self.design.sums(vectors))
        weights = self.design.weights
        return self.matrix.T @ (vectors if weights is None else vectors * weights[:, None])

    def scores(self, coefficients: Floats) -> Floats:
        """X coefficients."""
        if self.matrix is None:
            return self.design.scores(self.features.expand(coefficients))
        return self.matrix @ coefficients

    def gram(self, weights: Floats) -> Floats:
        """Xᵀ diag(weights) X, in the place of W. Rows of weight 0 cost nothing."""
        if weights.min(initial=0) < 0:
            return self.gram(weights.clip(min=0)) - self.gram((-weights).clip(min=0))
        rows = weights.nonzero()[0]
        if self.matrix is not None:
            scaled = self.matrix.take(rows, axis=0)
            scaled *= np.sqrt(weights[rows, None])
            return scaled.T @ scaled
        codes = self.design.codes if len(rows) == len(weights) else self.design.codes.take(rows, 1)
        own = None if (weights[rows] == 1).all() else weights[rows]
        return Rows(TableDesign(self.design.schema, codes, own), self.features)._gram()

    def _gram(self) -> Floats:
        design, features, weights = self.design, self.features, self.weights
        levels, sizes = np.diff(design.offsets), np.diff(features.offsets)
        gram = np.zeros((sizes.sum(),) * 2)
        # A pair has far more levels than features. Summing its features by the other columns'
        # levels takes an eighth of a matrix product's time, for eight pairs in 40,000 rows.
        summed = (levels > 8 * sizes.clip(min=16)) & (sizes > 0)
        order, count = np.argsort(summed, kind="stable"), np.count_nonzero(~summed)
        places = stacked_indices(features.offsets, order[:count])
        gram[np.ix_(places, places)] = self._plain_gram(order[:count])

        def fill(end: int) -> None:
            columns, basis = order[: end + 1], np.ascontiguousarray(features.bases[order[end]])
            sums = np.zeros((levels[columns].sum(), basis.shape[1]))
            _sum_features(design.codes, columns, offsets_of(levels[columns]), weights, basis, sums)
            block, places = (
                features.project(sums, columns),
                stacked_indices(features.offsets, columns),
            )
            own = slice(places[-len(basis.T)], places[-1] + 1)
            gram[places, own], gram[own, places] = block, block.T

        thread_map(fill, range(count, len(order))[::-1])
        return gram

    def _plain_gram(self, columns: Ints) -> Floats:
        design, bases = self.design, [self.features.bases[j] for j in columns]
        levels, size = sum(len(basis) for basis in bases), sum(basis.shape[1] for basis in bases)
        # Counting pays once the rows outnumber the cells of the tables that it fills.
        if design.n_rows * size >= levels**2 > 0:
            return self.features.gram(design, columns) * design.n
        gram, roots = np.zeros((size, size)), np.sqrt(self.weights)
        for span in spans(design.n_rows, max(_CHUNK_ENTRIES // max(size, 1), 2 * size)):
            scaled = _matrix(design.codes[columns, span], bases)
            scaled *= roots[span, None]
            gram += scaled.T @ scaled
        return gram


def _matrix(codes: Codes, bases: Sequence[Floats]) -> Floats:
    starts = offsets_of([basis.shape[1] for basis in bases])
    matrix = np.empty((codes.shape[1], starts[-1]), order="F")
    for basis, own, start in zip(bases, codes, starts, strict=False):
        basis.T.take(own, 1, matrix.T[start : start + basis.shape[1]], "clip")
    return matrix


@vector_kernel
def _sum_features(
    codes: Codes, columns: Ints, starts: Ints, weights: Floats, basis: Floats, out: Floats
) -> None:
    """Add each row's features of the last of `columns` to its level in each of them."""
    for j in range(len(columns)):
        x, y, sums = codes[columns[j]], codes[columns[-1]], out[starts[j] : starts[j + 1]]
        for i in range(len(x)):
            add_row(sums, x[i], basis, y[i], weights[i])
