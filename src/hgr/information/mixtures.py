"""Mixtures of product distributions: an auxiliary W, given which the variables are independent."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from hgr.base.arrays import Floats, Ints
from hgr.base.display import Part, Tabular
from hgr.base.progress import track
from hgr.information.distributions import check_entries, entropy, entropy_terms, outer_rows, unfold

_ROUNDING = 1e-13
_SCHEDULES = (20, 80, 320, 1280, 5120, 20_480)  # rounds of annealing


@dataclass(frozen=True, eq=False, repr=False)
class Mixture(Tabular):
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
        return float(sum(self.weights @ entropy_terms(f).sum(axis=1) for f in self.conditionals))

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
        w, level = np.hstack(
            [np.indices(factor.shape).reshape(2, -1) for factor in self.conditionals]
        )
        variable = np.repeat(np.arange(len(self.conditionals)), [f.size for f in self.conditionals])
        probability = np.concatenate([factor.ravel() for factor in self.conditionals])
        columns = {"w": w, "weight": self.weights[w], "variable": variable, "level": level}
        return pl.DataFrame(columns | {"probability": probability})

    def _parts(self) -> Iterator[Part]:
        yield f"{type(self).__name__} of {len(self.weights)} products of shape {self.shape}"


@dataclass(frozen=True, eq=False, repr=False)
class LocalAuxiliary(Mixture):
    """The W of eq. 28. It takes the values +1, -1, +2, -2, ..., a pair for each mode."""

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


# Mixtures that equal a joint distribution exactly, and so bound Wyner's minimum from above


def join(weights: list[Floats], parts: list[tuple[Floats, ...]]) -> Mixture:
    """One mixture from several, whose factors need not sum to 1. Empty products are dropped."""
    factors = [np.concatenate(same) for same in zip(*parts, strict=True)]
    masses = np.concatenate(weights) * np.prod([f.sum(axis=1) for f in factors], axis=0)
    kept = np.argsort(-masses, kind="stable")[: np.count_nonzero(masses)]
    return Mixture(
        masses[kept], tuple(f[kept] / f[kept].sum(axis=1, keepdims=True) for f in factors)
    )


def slices(masses: Floats) -> Mixture:
    """The plainest exact mixture: W names every variable but the one that it leaves most random."""
    free = int(
        np.argmin([entropy_terms(masses.sum(axis=axis)).sum() for axis in range(masses.ndim)])
    )
    rows = unfold(masses, free)
    used = np.flatnonzero(rows.any(axis=1))
    sizes = masses.shape[:free] + masses.shape[free + 1 :]
    factors = [
        (index[:, None] == np.arange(size)).astype(np.float64)
        for index, size in zip(np.unravel_index(used, sizes), sizes, strict=True)
    ]
    factors.insert(free, rows[used])
    return join([np.ones(len(used))], [tuple(factors)])


def make_exact(mixture: Mixture, joint: Floats) -> Mixture:
    """Trim a nearly right mixture to lie under the joint, and cover the rest with slices."""
    fitted = mixture.joint()
    if (np.abs(fitted - joint) <= _ROUNDING * joint).all():
        return mixture
    over = np.nonzero(fitted > joint)
    shrink = joint[over] / fitted[over]
    factors = tuple(factor.copy() for factor in mixture.conditionals)
    for w in range(len(mixture.weights)):
        # Each product gives up a cell's excess through its lightest level there.
        entries = np.array([factor[w][index] for factor, index in zip(factors, over, strict=True)])
        lightest = entries.argmin(axis=0)
        for variable, (factor, index) in enumerate(zip(factors, over, strict=True)):
            here = lightest == variable
            np.minimum.at(factor[w], index[here], entries[variable, here] * shrink[here])
    rest = joint - Mixture(mixture.weights, factors).joint()
    cover = slices(np.where(rest > _ROUNDING * joint, rest, 0))
    return join([mixture.weights, cover.weights], [factors, cover.conditionals])


def anneal(joint: Floats, deadline: float) -> Iterator[Mixture]:
    """Good mixtures for a table too large for the exchange method, with no claim to be the best.

    Each comes from a slower cooling than the last. The clock decides only how many there are.
    """
    for rounds in _SCHEDULES:
        if (mixture := _cool(joint, rounds, deadline)) is None:
            return
        yield make_exact(mixture, joint)


def _cool(joint: Floats, rounds: int, deadline: float) -> Mixture | None:
    """Alternating minimisation of I(W; X) + β · (the dependence left given W), as β grows."""
    random = np.random.default_rng(0)
    count = min(6 * joint.size // sum(joint.shape), 4_000_000 * min(joint.shape) // joint.size, 500)
    weights = np.full(count, 1 / count)
    factors = [random.dirichlet(np.ones(size), count) for size in joint.shape]
    for power in track(1 - np.geomspace(0.3, 3e-5, rounds), "Annealing", rounds):  # β / (1 + β)
        if time.monotonic() > deadline:
            return None
        raised = tuple(factor**power for factor in factors)
        excess = joint / np.maximum(Mixture(weights, raised).joint(), 1e-300)
        for variable, factor in enumerate(raised):
            others = outer_rows(raised[:variable] + raised[variable + 1 :])
            # The floor keeps denormal numbers, which are slow, out of the products.
            masses = factor * (others @ unfold(excess, variable)) + 1e-30
            factors[variable] = masses / masses.sum(axis=1, keepdims=True)
        weights = np.maximum(weights * masses.sum(axis=1), 1e-30)
    kept = weights > 1e-9
    return Mixture(weights[kept], tuple(f[kept] for f in factors))
