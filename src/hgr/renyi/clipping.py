"""The least dependent conditional when the separable h leaves [0, 1].

Hold the sample's own distribution of X, and minimise `E h(X)²` over all h within [0, 1] that
reproduce the marginals with the target. The answer is a separable function cut at 0 and 1, and
its terms solve least squares on the rows that are not cut. Newton's method finds those rows.
Where Theorem 3's check passes nothing is cut, and this is the plain regression.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from hgr.core.arrays import Floats, Ints
from hgr.core.basis import Whitening
from hgr.core.design import TableDesign
from hgr.errors import ConvergenceWarning
from hgr.renyi.triangular import cholesky, invert_lower

_MAX_STEPS = 50
_SETTLED = 3e-3  # the relative fall in the loss at which Newton's method stops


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
        part = self.design if len(rows) == self.design.n_rows else self.design.take(rows)
        if len(rows) * self.features.offsets[-1] < self.design.offsets[-1] ** 2 or not len(rows):
            return DenseRows.of(part, self.features).gram(np.arange(len(rows)))
        return self.features.gram(part, range(len(part.names))) * part.n

    def sums(self, vectors: Floats) -> Floats:
        return self.features.project(self.design.sums(vectors))

    def scores(self, coefficients: Floats) -> Floats:
        return self.design.scores(self.features.expand(coefficients))

    def leverage(self, rows: Ints, root: Floats, penalties: Floats) -> Floats:
        """The mean over the rows, which with so many of them is small."""
        freedom = len(root) - penalties @ (invert_lower(root) ** 2).sum(axis=0)
        return np.full(len(rows), freedom / max(self.weights[rows].sum(), 1))


def fit_clipped(
    rows: DenseRows | CountedRows,
    gram: Floats,
    penalties: Floats,
    target: Floats,
    start: Floats,
    optimism: float,
) -> tuple[Floats, Floats]:
    """One class's coefficients, and each row's h as if that row had been held out.

    `gram` covers all the rows, and `start` is the plain regression on `target`, the class's
    indicator less its share. The h given back lacks that share too.
    """
    sign = np.sign(target)

    def shortfall(coefficients: Floats) -> Floats:
        """How far h stops short of its row's own end of [0, 1]; negative where it is cut."""
        return sign * (target - rows.scores(coefficients[:, None])[:, 0])

    def loss(coefficients: Floats, short: Floats) -> float:
        return float(np.maximum(short, 0) ** 2 @ rows.weights + penalties @ coefficients**2)

    coefficients, short = start, shortfall(start)
    value, counted = loss(coefficients, short), np.ones(len(target), bool)
    for _ in range(_MAX_STEPS):
        uncut = short > 0
        changed = (uncut != counted).nonzero()[0]
        if 2 * len(changed) > np.count_nonzero(uncut):
            gram = rows.gram(uncut.nonzero()[0])
        else:
            gram = gram + rows.gram(changed[uncut[changed]]) - rows.gram(changed[counted[changed]])
        counted, root = uncut, cholesky(gram, penalties)
        cross = rows.sums((target * uncut)[:, None])
        trial = lapack.dpotrs(root.T, cross)[0][:, 0]
        trial_short = shortfall(trial)
        for _ in range(30):
            if (trial_value := loss(trial, trial_short)) <= value * (1 + 1e-9):
                break
            trial, trial_short = (trial + coefficients) / 2, (trial_short + short) / 2
        settled = trial_value >= value * (1 - _SETTLED) or ((trial_short > 0) == uncut).all()
        coefficients, short, value = trial, trial_short, trial_value
        if settled:
            break
    else:
        warnings.warn(f"The fit had not settled after {_MAX_STEPS} steps.", ConvergenceWarning, 3)
    # Leaving out a row that is cut changes nothing; the others follow the leave-one-out formula.
    inside = (counted & (short > 0)).nonzero()[0]
    leverage = rows.leverage(inside, root, penalties).clip(0, 0.99)
    short[inside] *= 1 + optimism * leverage / (1 - leverage)
    return coefficients, target - sign * short
