"""The matrix of features at the rows, which is built only while it is small."""

from dataclasses import dataclass

import numpy as np

from hgr.base.arrays import Floats, Ints
from hgr.base.threads import spans
from hgr.core.basis import Whitening
from hgr.core.design import TableDesign

# Rows x features², up to which a matrix beats counting: 9 ms against 15 on kr-vs-kp.
_DENSE_WORK = 200_000_000
_CHUNK_ENTRIES = 10_000_000


@dataclass(frozen=True)
class Rows:
    """Products with the (rows, features) matrix X and the row weights W."""

    design: TableDesign
    features: Whitening
    matrix: Floats | None = None

    @classmethod
    def for_factorising(cls, design: TableDesign, features: Whitening) -> "Rows":
        """With X itself, if it is small or not much larger than XᵀWX."""
        size = int(features.offsets[-1])
        if design.n_rows * size**2 < _DENSE_WORK or design.n_rows < 4 * size:
            return cls(design, features, _matrix(design, features))
        return cls(design, features)

    @property
    def weights(self) -> Floats:
        return np.ones(self.design.n_rows) if self.design.weights is None else self.design.weights

    def sums(self, vectors: Floats) -> Floats:
        """XᵀW vectors."""
        if self.matrix is None:
            return self.features.project(self.design.sums(vectors))
        return self.matrix.T @ (vectors * self.weights[:, None])

    def scores(self, coefficients: Floats) -> Floats:
        """X coefficients."""
        if self.matrix is None:
            return self.design.scores(self.features.expand(coefficients))
        return self.matrix @ coefficients

    def gram(self, rows: Ints) -> Floats:
        """XᵀWX over these rows."""
        design, size = self.design, int(self.features.offsets[-1])
        # Counting pays once the rows outnumber the cells of the tables that it fills.
        if self.matrix is None and len(rows) * size >= design.offsets[-1] ** 2:
            part = design if len(rows) == design.n_rows else design.take(rows)
            return self.features.gram(part, range(len(part.names))) * part.n
        gram = np.zeros((size, size))
        for span in spans(len(rows), _CHUNK_ENTRIES // size + 1):
            if self.matrix is None:
                scaled = _matrix(design.take(rows[span]), self.features)
            else:
                scaled = self.matrix.take(rows[span], axis=0)
            if design.weights is not None:
                scaled *= np.sqrt(design.weights[rows[span], None])
            gram += scaled.T @ scaled
        return gram


def _matrix(design: TableDesign, features: Whitening) -> Floats:
    matrix = np.empty((design.n_rows, features.offsets[-1]), order="F")
    for basis, codes, start in zip(features.bases, design.codes, features.offsets, strict=False):
        basis.T.take(codes, 1, matrix.T[start : start + basis.shape[1]], "clip")
    return np.ascontiguousarray(matrix) if design.n_rows > matrix.shape[1] else matrix
