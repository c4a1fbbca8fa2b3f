"""Joint distributions held as arrays with an axis for each variable."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from hgr.base.arrays import Floats, Ints
from hgr.errors import InputError


def as_joint(values: Any) -> Floats:
    """Probabilities or counts, checked and scaled to sum to 1."""
    try:
        array = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
        if array.dtype.kind in "cUSMm":
            raise TypeError(array.dtype)
        array = array.astype(np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(
            "A joint distribution must be a rectangular array of real numbers."
        ) from error
    if array.ndim < 2:
        raise InputError(
            f"A joint distribution needs an axis for each of two or more variables, "
            f"not the shape {array.shape}."
        )
    if not np.isfinite(array).all():
        raise InputError("A joint distribution cannot hold NaN or infinite values.")
    if (array < 0).any():
        raise InputError(f"A joint distribution cannot hold negative values, like {array.min():g}.")
    if not array.any():
        raise InputError("A joint distribution cannot be empty or all zero.")
    array /= array.max()  # so that the sum cannot overflow
    return np.asarray(array / array.sum())


def nats_per_unit(base: float | None) -> float:
    """What to divide nats by: 1 for no base, ln 2 for bits."""
    if base is None:
        return 1.0
    if not 1 < base < math.inf:
        raise InputError(f"The base of the logarithm must be above 1, not {base}.")
    return math.log(base)


def surprise(masses: Floats) -> Floats:
    """-p log p of each mass, and 0 for none."""
    return np.asarray(-masses * np.log(np.maximum(masses, 1e-300)))


def entropy(masses: Floats) -> float:
    """The entropy of a whole array, in nats."""
    return float(surprise(masses).sum())


def marginal(joint: Floats, *axes: int) -> Floats:
    """The distribution of the variables on `axes`, in the joint's order."""
    return np.asarray(joint.sum(axis=tuple(a for a in range(joint.ndim) if a not in axes)))


def outer_rows(factors: Sequence[Floats]) -> Floats:
    """Row by row, the flattened outer product of the factors."""
    product = factors[0]
    for factor in factors[1:]:
        width = product.shape[1] * factor.shape[1]
        product = (product[:, :, None] * factor[:, None, :]).reshape(len(factor), width)
    return product


def unfold(array: Floats, *axes: int) -> Floats:
    """The array as a matrix whose columns run over `axes`, and its rows over the rest."""
    rest = [axis for axis in range(array.ndim) if axis not in axes]
    return array.transpose(*rest, *axes).reshape(-1, math.prod(array.shape[a] for a in axes))


# An auxiliary variable W, given which the variables are independent.

MAX_ENTRIES = 50_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Mixture:
    """P(W) as `weights`, and P(X_i | W) as `conditionals`: an array of W x levels a variable."""

    weights: Floats
    conditionals: tuple[Floats, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of levels of each variable."""
        return tuple(factor.shape[1] for factor in self.conditionals)

    @property
    def conditional_entropy(self) -> float:
        """H(X_1, ..., X_d | W), in nats."""
        return float(sum(self.weights @ surprise(f).sum(axis=1) for f in self.conditionals))

    def joint(self) -> Floats:
        """The distribution of the variables, with W summed out."""
        shape, half = self.shape, len(self.shape) // 2
        widest = max(math.prod(shape[:half]), math.prod(shape[half:]))
        check_entries(max(math.prod(shape), widest * len(self.weights)))
        left = outer_rows([self.weights[:, None], *self.conditionals[:half]])
        return (left.T @ outer_rows(self.conditionals[half:])).reshape(shape)

    def posterior(self) -> Floats:
        """P(W | X_1, ..., X_d), with W on the last axis. A cell of no mass gets P(W)."""
        check_entries(math.prod(self.shape) * len(self.weights))
        masses = outer_rows([self.weights[:, None], *self.conditionals]).T
        masses[~masses.any(axis=1)] = self.weights
        return np.asarray(masses / masses.sum(axis=1, keepdims=True)).reshape(*self.shape, -1)

    def information(self) -> float:
        """I(W; X_1, ..., X_d), in nats and with no approximation."""
        return max(entropy(self.joint()) - self.conditional_entropy, 0.0)

    def sample(self, n: int, seed: int | np.random.Generator | None = 0) -> tuple[Ints, Ints]:
        """`n` draws: the index of W, and the index of each variable's level (n x variables)."""
        random = np.random.default_rng(seed)
        w = random.choice(len(self.weights), n, p=self.weights)
        levels = np.empty((n, len(self.shape)), np.int64)
        for value in np.unique(w):
            rows = np.flatnonzero(w == value)
            for variable, factor in enumerate(self.conditionals):
                levels[rows, variable] = random.choice(factor.shape[1], len(rows), p=factor[value])
        return w, levels

    def to_frame(self) -> pl.DataFrame:
        """P(X_i = level | W = w), a row for each variable, value of W and level."""
        frames = []
        for variable, factor in enumerate(self.conditionals):
            w, level = np.indices(factor.shape).reshape(2, -1)
            columns = {"w": w, "weight": self.weights[w], "variable": np.full(len(w), variable)}
            frames.append(pl.DataFrame(columns | {"level": level, "probability": factor.ravel()}))
        return pl.concat(frames)

    def __repr__(self) -> str:
        return f"{type(self).__name__} of {len(self.weights)} products of shape {self.shape}"


def check_entries(entries: int) -> None:
    """Refuse an array over all cells that would be too large, before it is allocated."""
    if entries > MAX_ENTRIES:
        raise InputError(
            f"This needs an array of over {MAX_ENTRIES:,} entries, one for each combination of "
            f"levels: take fewer variables, or use samples."
        )
