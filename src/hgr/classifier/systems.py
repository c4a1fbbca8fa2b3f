"""Ridge regression on some of the rows, solved in the way that suits the table's shape."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy.linalg import lapack

from hgr.base.arrays import Bools, Floats, Ints
from hgr.base.linalg import cholesky, invert_lower
from hgr.base.threads import spans
from hgr.classifier.ridge import Ridge
from hgr.core.basis import Whitening
from hgr.core.design import TableDesign
from hgr.errors import ConvergenceWarning

_CHUNK_ENTRIES = 10_000_000
_MAX_GRADIENT_STEPS = 1000


class Steps(Protocol):
    """The regressions of one class, as the rows that count change."""

    def solve(self, counted: Bools, cross: Floats, guess: Floats) -> Floats:
        """The coefficients, from the counted rows' sums of products with the target."""

    def leverage(self, rows: Ints) -> Floats:
        """How much each of these rows moved its own fitted value in the last solve."""


@dataclass(frozen=True)
class DenseRows:
    """Features held as a (rows, features) matrix: fastest while it is small."""

    matrix: Floats
    weights: Floats

    @classmethod
    def of(cls, design: TableDesign, features: Whitening) -> "DenseRows":
        matrix = np.empty((design.n_rows, features.offsets[-1]), order="F")
        for basis, codes, start in zip(
            features.bases, design.codes, features.offsets, strict=False
        ):
            basis.T.take(codes, 1, matrix.T[start : start + basis.shape[1]], "clip")
        weights = np.ones(design.n_rows) if design.weights is None else design.weights
        return cls(
            np.ascontiguousarray(matrix) if design.n_rows > matrix.shape[1] else matrix, weights
        )

    def gram(self, rows: Ints) -> Floats:
        scaled = self.matrix.take(rows, axis=0)
        scaled *= np.sqrt(self.weights[rows, None])
        return scaled.T @ scaled

    def sums(self, vectors: Floats) -> Floats:
        return self.matrix.T @ (vectors * self.weights[:, None])

    def scores(self, coefficients: Floats) -> Floats:
        return self.matrix @ coefficients

    def leverage(self, rows: Ints, root: Floats, penalties: Floats) -> Floats:
        whitened = self.matrix.take(rows, axis=0) @ invert_lower(root).T
        return np.asarray(np.einsum("ij,ij->i", whitened, whitened))


@dataclass(frozen=True)
class CountedRows:
    """Features left as level codes, for many rows."""

    design: TableDesign
    features: Whitening
    weights: Floats

    def gram(self, rows: Ints) -> Floats:
        # Few rows, or many fine bins, leave the tables of counts mostly empty.
        if len(rows) * self.features.offsets[-1] < self.design.offsets[-1] ** 2:
            size = self.features.offsets[-1]
            gram = np.zeros((size, size))
            for span in spans(len(rows), _CHUNK_ENTRIES // size + 1):
                chunk = DenseRows.of(self.design.take(rows[span]), self.features)
                gram += chunk.gram(np.arange(len(chunk.weights)))
            return gram
        part = self.design if len(rows) == self.design.n_rows else self.design.take(rows)
        return self.features.gram(part, range(len(part.names))) * part.n

    def sums(self, vectors: Floats) -> Floats:
        return self.features.project(self.design.sums(vectors))

    def scores(self, coefficients: Floats) -> Floats:
        return self.design.scores(self.features.expand(coefficients))

    def leverage(self, rows: Ints, root: Floats, penalties: Floats) -> Floats:
        """The mean over the rows, which with so many of them is small."""
        freedom = len(root) - penalties @ (invert_lower(root) ** 2).sum(axis=0)
        return np.full(len(rows), freedom / max(self.weights[rows].sum(), 1))


@dataclass(frozen=True)
class SparseFeatures:
    """What `Whitening` does, as one sparse (levels, features) matrix."""

    matrix: Any

    def project(self, by_level: Floats) -> Floats:
        return np.asarray(self.matrix.T @ by_level)

    def expand(self, by_feature: Floats) -> Floats:
        return np.asarray(self.matrix @ by_feature)


@dataclass(frozen=True)
class SparseRows:
    """For thousands of levels, where a pass over the rows is far cheaper than a factorisation.

    Freedoms and leverages are those that independent features would have.
    """

    design: TableDesign
    features: SparseFeatures
    weights: Floats

    def sums(self, vectors: Floats) -> Floats:
        return self.features.project(self.design.sums(vectors))

    def scores(self, coefficients: Floats) -> Floats:
        return self.design.scores(self.features.expand(coefficients))

    def ridge(self, cross: Floats, penalties: Floats) -> Ridge:
        steps, everyone = GradientSteps(self, penalties), np.ones(self.design.n_rows, bool)
        fits = [steps.solve(everyone, column, np.zeros(len(cross))) for column in cross.T]
        return Ridge(np.column_stack(fits), 1 - penalties / steps.precisions)

    @cached_property
    def squared(self) -> "SparseRows":
        return SparseRows(self.design, SparseFeatures(self.features.matrix.power(2)), self.weights)


Rows = DenseRows | CountedRows | SparseRows


class FactorSteps:
    """Cholesky solves, with the Gram matrix updated by the rows that come and go."""

    def __init__(self, rows: DenseRows | CountedRows, gram: Floats, penalties: Floats) -> None:
        self._rows, self._gram, self._penalties = rows, gram, penalties
        self._counted = np.ones(len(rows.weights), bool)

    def solve(self, counted: Bools, cross: Floats, guess: Floats) -> Floats:
        changed, gram = (counted != self._counted).nonzero()[0], self._rows.gram
        if 2 * len(changed) > np.count_nonzero(counted):
            self._gram = gram(counted.nonzero()[0])
        else:
            come = counted[changed]
            self._gram = self._gram + gram(changed[come]) - gram(changed[~come])
        self._counted, self._root = counted, cholesky(self._gram, self._penalties)
        return np.asarray(lapack.dpotrs(self._root.T, cross)[0])

    def leverage(self, rows: Ints) -> Floats:
        return self._rows.leverage(rows, self._root, self._penalties)


class GradientSteps:
    """Conjugate gradients, which never form the Gram matrix."""

    def __init__(self, rows: SparseRows, penalties: Floats) -> None:
        self._rows, self._penalties = rows, penalties

    def solve(self, counted: Bools, cross: Floats, guess: Floats) -> Floats:
        from scipy.sparse.linalg import LinearOperator, cg

        rows, penalties, mask = self._rows, self._penalties, counted[:, None].astype(np.float64)
        diagonal, n = rows.squared.sums(mask)[:, 0], max(rows.weights @ counted, 1)

        def apply(vector: Floats) -> Floats:
            return rows.sums(rows.scores(vector[:, None]) * mask)[:, 0] + penalties * vector

        shape, scale = (len(cross),) * 2, 1 / (diagonal + penalties)
        solution, unfinished = cg(
            LinearOperator(shape, apply, dtype=float),
            cross,
            guess,
            rtol=1e-4,
            maxiter=_MAX_GRADIENT_STEPS,
            M=LinearOperator(shape, scale.__mul__, dtype=float),
        )
        if unfinished:
            warnings.warn("The ridge regression did not converge.", ConvergenceWarning, 4)
        # Each feature sees only the share of the rows that the others' freedoms leave over.
        self._share = 1.0
        for _ in range(20):
            self.precisions = self._share * diagonal + penalties
            self._share = 1 / (1 + (diagonal / self.precisions).sum() / n)
        return np.asarray(solution)

    def leverage(self, rows: Ints) -> Floats:
        odds = self._rows.squared.scores(1 / self.precisions[:, None])[rows, 0]
        return np.asarray(odds / (1 + odds))
