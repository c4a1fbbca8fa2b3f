"""Ridge regression with a penalty for each feature.

It is solved by Cholesky on the smaller side, features (`Primal`) or rows (`Dual`), and by conjugate
gradients (`Iterative`) where both are large.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from hgr.base.arrays import Bools, Floats
from hgr.base.linalg import cholesky, invert_lower
from hgr.errors import InputError
from hgr.glm.rows import Rows

# In a small table each row's own leverage is worth finding: with the mean in its place, the error
# on promoters rises from 11.5% to 12.0%. On 2,000 rows it makes no difference.
FEW_ROWS = 1000
MOST_LEVERAGE = 0.99
_MAX_GRADIENT_STEPS = 1000
MAX_FACTORISED = 10_000


def check_counted(n: float, features: int) -> None:
    """Refuse marginals that cannot be fitted."""
    if n < 2:
        raise InputError("These marginals are probabilities: give their number of rows as `n`.")
    if features > MAX_FACTORISED:
        raise InputError(
            f"From marginals a fit takes {MAX_FACTORISED:,} features, and these columns make "
            f"{features:,}: select some first."
        )


class Ridge(ABC):
    """The regression of some targets on the features, over the rows that are counted."""

    converged = True

    @abstractmethod
    def solve(self, penalties: Floats) -> Floats:
        """The coefficients (features, targets)."""

    @abstractmethod
    def freedoms(self) -> Floats:
        """How much of each coefficient the data decided in the last solve, from 0 to 1."""

    def held_out(self, rows: Rows, counted: Bools, errors: Floats) -> Floats:
        """The counted rows' errors (rows, targets) in the last solve, had each been left out."""
        leverages = np.minimum(self._leverages(rows, counted), MOST_LEVERAGE)
        return np.asarray(errors / (1 - leverages[:, None]))

    def _leverages(self, rows: Rows, counted: Bools) -> Floats:
        """The diagonal of the hat matrix, for a unit of weight. Here, its mean."""
        return np.array([self.freedoms().sum() / max(rows.weights @ counted, 1)])

    @abstractmethod
    def on(self, rows: Rows, counted: Bools, targets: Floats, guess: Floats) -> "Ridge":
        """The regression of other targets over other rows, with what can be reused of this one."""


class Factor:
    """The Cholesky factor of a positive semidefinite matrix plus a positive diagonal."""

    def __init__(self, matrix: Floats, diagonal: Floats) -> None:
        self.root, self.diagonal = cholesky(matrix, diagonal), diagonal

    @cached_property
    def inverse(self) -> Floats:
        return invert_lower(self.root)

    def solve(self, right: Floats) -> Floats:
        if right.shape[1] == 1:  # more columns would wake the threads of SciPy's BLAS
            return np.asarray(lapack.dpotrs(self.root.T, right)[0])
        return self.inverse.T @ (self.inverse @ right)

    def shares(self) -> Floats:
        """The diagonal of `(matrix + diagonal)⁻¹ matrix`."""
        return np.asarray(1 - self.diagonal * np.einsum("ij,ij->j", self.inverse, self.inverse))


@dataclass
class Primal(Ridge):
    """From the features' sums of products with each other and with the targets."""

    gram: Floats
    cross: Floats
    counted: Bools | bool = True

    def solve(self, penalties: Floats) -> Floats:
        self._factor = Factor(self.gram, penalties)
        return self._factor.solve(self.cross)

    def freedoms(self) -> Floats:
        return self._factor.shares()

    def _leverages(self, rows: Rows, counted: Bools) -> Floats:
        if rows.matrix is None or rows.design.n > FEW_ROWS:
            return super()._leverages(rows, counted)
        return np.asarray(((rows.matrix[counted] @ self._factor.inverse.T) ** 2).sum(axis=1))

    def on(self, rows: Rows, counted: Bools, targets: Floats, guess: Floats) -> Ridge:
        changes = counted.astype(np.int8) - self.counted
        if 2 * np.count_nonzero(changes) > np.count_nonzero(counted):
            gram = rows.gram(rows.weights * counted)
        else:
            gram = self.gram + rows.gram(rows.weights * changes)
        return Primal(gram, rows.sums(targets * counted[:, None]), counted)


@dataclass
class Dual(Ridge):
    """From the inner products of the rows, which are kept for as long as the penalties are."""

    matrix: Floats
    weights: Floats
    targets: Floats
    counted: Bools
    penalties: Floats = field(default_factory=lambda: np.empty(0))
    kernel: Floats = field(default_factory=lambda: np.empty(0))

    def solve(self, penalties: Floats) -> Floats:
        if not np.array_equal(penalties, self.penalties):
            scaled = self.matrix * penalties**-0.5
            self.penalties, self.kernel = penalties, scaled @ scaled.T
        counted, by_row = self.counted, np.zeros(self.targets.shape)
        self._factor = Factor(self.kernel[counted][:, counted], 1 / self.weights[counted])
        by_row[counted] = self._factor.solve(self.targets[counted])
        return self.matrix.T @ by_row / penalties[:, None]

    def freedoms(self) -> Floats:
        inverse = np.zeros((len(self._factor.root), len(self.counted)), np.float32)
        inverse[:, self.counted] = self._factor.inverse
        # These only steer the penalties, and single precision halves the largest product.
        whitened = inverse @ self.matrix.astype(np.float32)
        return np.asarray(np.einsum("ij,ij->j", whitened, whitened) / self.penalties)

    def _leverages(self, rows: Rows, counted: Bools) -> Floats:
        return self._factor.shares() / self.weights[counted]

    def on(self, rows: Rows, counted: Bools, targets: Floats, guess: Floats) -> Ridge:
        return replace(self, targets=targets, counted=counted)


@dataclass
class Iterative(Ridge):
    """By passes over the rows. The freedoms are those that independent features would have."""

    rows: Rows
    counted: Bools
    cross: Floats
    guess: Floats

    @cached_property
    def _diagonal(self) -> Floats:
        return self.rows.squared().sums(self.counted[:, None].astype(np.float64))[:, 0]

    def solve(self, penalties: Floats) -> Floats:
        from scipy.sparse.linalg import LinearOperator, cg

        rows, mask, shape = self.rows, self.counted[:, None], (len(penalties),) * 2

        def times(vector: Floats) -> Floats:
            return rows.sums(rows.scores(vector[:, None]) * mask)[:, 0] + penalties * vector

        system = LinearOperator(shape, times, dtype=float)
        jacobi = LinearOperator(shape, (1 / (self._diagonal + penalties)).__mul__, dtype=float)
        solved = [
            cg(system, cross, guess, rtol=1e-4, maxiter=_MAX_GRADIENT_STEPS, M=jacobi)
            for cross, guess in zip(self.cross.T, self.guess.T, strict=True)
        ]
        self.converged = not any(unfinished for _, unfinished in solved)
        self.guess, self._penalties = np.column_stack([fit for fit, _ in solved]), penalties
        return self.guess

    def freedoms(self) -> Floats:
        return independent_shares(
            self._diagonal, self._penalties, self.rows.weights[self.counted].sum()
        )

    def on(self, rows: Rows, counted: Bools, targets: Floats, guess: Floats) -> Ridge:
        return Iterative(rows, counted, rows.sums(targets * counted[:, None]), guess)


def independent_shares(squares: Floats, penalties: Floats, n: float) -> Floats:
    """The freedoms of independent features with these sums of `squares` over `n` rows."""
    # Each feature sees only the share of the rows that the others' freedoms leave over.
    share = 1.0
    for _ in range(20):
        precisions = share * squares + penalties
        share = 1 / (1 + (squares / precisions).sum() / max(n, 1))
    return 1 - penalties / precisions
