"""Mixtures that equal a joint distribution exactly, and so bound Wyner's minimum from above."""

import time

import numpy as np

from hgr.base.arrays import Floats
from hgr.information.distributions import Mixture, outer_rows, surprise, unfold

_ROUNDING = 1e-13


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
    free = int(np.argmin([surprise(masses.sum(axis=axis)).sum() for axis in range(masses.ndim)]))
    lines = unfold(masses, free)
    used = np.flatnonzero(lines.any(axis=1))
    sizes = masses.shape[:free] + masses.shape[free + 1 :]
    factors = [
        (index[:, None] == np.arange(size)).astype(np.float64)
        for index, size in zip(np.unravel_index(used, sizes), sizes, strict=True)
    ]
    factors.insert(free, lines[used])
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


def anneal(joint: Floats, deadline: float) -> Mixture:
    """A good mixture for a table too large for the exchange method, with no claim to be the best.

    Alternating minimisation of I(W; X) + β · (the dependence left given W), as β grows.
    """
    random = np.random.default_rng(0)
    count = min(6 * joint.size // sum(joint.shape), 4_000_000 * min(joint.shape) // joint.size, 500)
    weights = np.full(count, 1 / count)
    factors = [random.dirichlet(np.ones(size), count) for size in joint.shape]
    started, rounds, progress = time.monotonic(), 0, 0.0
    while progress < 1:
        power = 1 - 0.3 * 1e-4**progress  # β / (1 + β)
        raised = tuple(factor**power for factor in factors)
        excess = joint / np.maximum(Mixture(weights, raised).joint(), 1e-300)
        for variable, factor in enumerate(raised):
            others = outer_rows(raised[:variable] + raised[variable + 1 :])
            # The floor keeps denormal numbers, which are slow, out of the products.
            masses = factor * (others @ unfold(excess, variable)) + 1e-30
            factors[variable] = masses / masses.sum(axis=1, keepdims=True)
        weights = np.maximum(weights * masses.sum(axis=1), 1e-30)
        rounds += 1
        progress = max(
            rounds / 20_000, (time.monotonic() - started) / max(deadline - started, 1e-9)
        )
    kept = weights > 1e-9
    return make_exact(Mixture(weights[kept], tuple(f[kept] for f in factors)), joint)
