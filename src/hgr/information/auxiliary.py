"""The W of eq. 28, and the class of joints that their pairs determine (Proposition 9)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from hgr.base.arrays import Floats, Ints
from hgr.information.distributions import Mixture, check_entries, entropy, outer_rows


@dataclass(frozen=True, eq=False, repr=False)
class LocalAuxiliary(Mixture):
    """W takes the values +1, -1, +2, -2, ..., a pair for each mode, in that order."""

    @classmethod
    def of(cls, marginals: Sequence[Floats], tilts: Sequence[Floats], shares: Floats) -> Self:
        """P(x | ±w) = P(x) (1 ± tilt_w(x)), where mode w has its share of the probability."""
        if not len(shares):  # independent variables: W is constant
            return cls(np.ones(1), tuple(marginal[None] for marginal in marginals))
        signs = np.tile([1.0, -1.0], len(shares))[:, None]
        # The caller has checked that no tilt passes 1, so `abs` mends only rounding.
        conditionals = [
            marginal * np.abs(1 + signs * np.repeat(tilt.T, 2, axis=0))
            for marginal, tilt in zip(marginals, tilts, strict=True)
        ]
        return cls(np.repeat(shares / 2, 2), tuple(conditionals))

    @property
    def parts(self) -> Ints:
        """The parts W_i of eq. 35 for each value of W: values x modes, of -1, 0 and 1."""
        n_modes = len(self.weights) // 2
        if not n_modes:
            return np.zeros((1, 0), np.int64)
        return np.kron(np.eye(n_modes, dtype=np.int64), np.array([[1], [-1]]))

    @property
    def values(self) -> Ints:
        """The value of W that each weight belongs to."""
        parts = self.parts
        return np.asarray(parts @ np.arange(1, parts.shape[1] + 1))

    def part_information(self) -> Floats:
        """I(W_i; X_1, ..., X_d) of each part, in nats and with no approximation."""
        joint = self.joint().ravel()
        information = []
        for mode in range(len(self.weights) // 2):
            pair = slice(2 * mode, 2 * mode + 2)
            masses = outer_rows([self.weights[pair, None], *(f[pair] for f in self.conditionals)])
            masses = np.vstack([masses, (joint - masses.sum(axis=0)).clip(0)])
            information.append(entropy(joint) + entropy(masses.sum(axis=1)) - entropy(masses))
        return np.array(information)


def pairwise_joint(marginals: Sequence[Floats], lifts: dict[tuple[int, int], Floats]) -> Floats:
    """Proposition 9's array for pairs with P(x, y) = P(x) P(y) (1 + lift). It may be negative."""
    shape = [len(marginal) for marginal in marginals]
    check_entries(math.prod(shape))
    lift = np.ones(shape)
    for (i, j), own in lifts.items():
        spread = [size if axis in (i, j) else 1 for axis, size in enumerate(shape)]
        lift += own.reshape(spread)
    return np.asarray(lift * reduce(np.multiply.outer, marginals))
