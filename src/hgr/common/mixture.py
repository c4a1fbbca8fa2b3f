"""An auxiliary variable W, given which the variables are independent."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from hgr.common.distributions import entropy, outer_rows, surprise
from hgr.core.arrays import Floats, Ints
from hgr.errors import InputError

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
