"""Eq. 42 to its global optimum: the least trace of a matrix G ⪰ 0 with given off-diagonal blocks.

The dual is to minimise <B, X> over X ⪰ 0 with identity blocks on the diagonal (X = I - Z). It has
a solution of low rank, so it is solved for X = YYᵀ, where each block of Y has orthonormal rows, by
a Riemannian trust-region method. A step costs products with B and no eigendecomposition. Any Y
gives a lower bound. Its multipliers are G's diagonal blocks, and once they are raised until
G ⪰ 0 they give an upper bound.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
from scipy.linalg import block_diag

from hgr.base.arrays import Array, Floats, Ints
from hgr.base.progress import track
from hgr.multiview.blocks import Blocks

_MAX_STEPS, _MAX_INNER_STEPS = 300, 200


@dataclass(frozen=True, eq=False)
class Completion:
    """`factor` is Φ, with G = ΦΦᵀ and orthogonal columns, longest first. `upper` is tr(G) / 2."""

    factor: Floats
    upper: float
    lower: float
    converged: bool


def _inner(blocks: Blocks, a: Floats, b: Floats) -> list[Floats]:
    """The symmetric part of the diagonal blocks of a·bᵀ."""
    products = [x @ y.mT for x, y in zip(blocks.stacks(a), blocks.stacks(b), strict=True)]
    return [(product + product.mT) / 2 for product in products]


def _tangent(blocks: Blocks, point: Floats, move: Floats) -> Floats:
    return move - blocks.times(_inner(blocks, move, point), point)


def _orthonormal(blocks: Blocks, matrix: Floats) -> Floats:
    return blocks.times([_power(gram, -0.5, 0) for gram in _inner(blocks, matrix, matrix)], matrix)


def _power(stack: Floats, exponent: float, floor: float) -> Floats:
    """A symmetric power of each matrix. Any other whitener would also rotate the blocks of Y."""
    values, vectors = np.linalg.eigh(stack)
    return np.asarray(vectors * (np.abs(values) + floor)[:, None, :] ** exponent @ vectors.mT)


def least_trace(
    between: Floats, sizes: Sequence[int], tolerance: float, deadline: float = math.inf
) -> Completion:
    """Solve eq. 42 to a relative gap of `tolerance`.

    `between` is B with zeros in its diagonal blocks, whose widths are `sizes`.
    """
    if not between.any():
        return Completion(np.zeros((len(between), 0)), 0.0, 0.0, True)
    # Directions of a variable that depend on nothing else have no part in the optimum.
    spans = []
    for rows in np.split(between, np.cumsum(sizes)[:-1]):
        left, values, _ = np.linalg.svd(rows, full_matrices=False)
        spans.append(left[:, values > 1e-12 * values.max(initial=0)])
    widths = np.array([span.shape[1] for span in spans])
    blocks = Blocks(widths.tolist())
    axes = block_diag(*spans)[:, blocks.order]
    scale = np.linalg.norm(between) / math.sqrt(widths.sum())
    gram, lower = _descend(axes.T @ between @ axes / scale, blocks, widths, tolerance, deadline)
    values, vectors = np.linalg.eigh(gram)
    shift = max(-values[0], 0) * scale
    values = values * scale + shift
    upper, lower = float(values.sum() / 2), float(lower * scale)
    # Eigenvalues of the size of the shift are the solver's error, and no part of W.
    error = np.clip(30 * shift / values[-1], 1e-13, max(10 * tolerance, 1e-8))
    kept = np.flatnonzero(values > error * values[-1])[::-1]
    factor = axes @ vectors[:, kept] * np.sqrt(values[kept])
    return Completion(factor, upper, min(lower, upper), upper - lower <= tolerance * upper)


def _descend(
    between: Floats, blocks: Blocks, widths: Ints, tolerance: float, deadline: float
) -> tuple[Floats, float]:
    """G, nearly semidefinite, and the dual bound."""
    n = len(between)
    # Some optimum has a rank r with r(r+1)/2 at most the number of constraints. Above that rank,
    # local minima are global for almost every B, and the gap tells if this one is an exception.
    rank = min(n, math.isqrt(int(widths @ (widths + 1))) + 2)
    point = _orthonormal(blocks, np.random.default_rng(0).standard_normal((n, rank)))
    point = _orthonormal(blocks, point)  # a square random block may be ill-conditioned
    pull, radius = between @ point, math.sqrt(n) / 2
    for steps in track(count(1), "Solving", None):
        diagonal = _inner(blocks, -pull, point)
        gram, cost = blocks.with_diagonal(between, diagonal), float(np.vdot(point, pull) / 2)
        slope = gram @ point
        steepness = np.linalg.norm(slope) / math.sqrt(n)
        allowed = -tolerance * cost / n  # G may fall this far below zero
        if steps > _MAX_STEPS or time.monotonic() > deadline:
            break
        if steepness < 10 * allowed and np.linalg.eigvalsh(gram)[0] > -allowed:
            break
        enough = max(min(steepness**0.5, 0.2), 0.02 * allowed / steepness, 1e-3)
        move, inside = _newton_step(gram, diagonal, blocks, point, slope, radius, enough, deadline)
        promised = -np.vdot(move, slope + gram @ move / 2)
        trial = _orthonormal(blocks, point + move)
        trial_pull = between @ trial
        rounding = 1e-13 * abs(cost)
        kept = (cost - np.vdot(trial, trial_pull) / 2 + rounding) / (promised + rounding)
        if kept > 0.05:
            point, pull = _narrowed(blocks, trial, trial_pull, between)
        if kept < 0.25:
            radius /= 3
        elif kept > 0.7 and not inside:
            radius *= 2
    return gram, -cost


def _narrowed(
    blocks: Blocks, point: Floats, pull: Floats, between: Floats
) -> tuple[Floats, Floats]:
    """Y and BY without the columns that have died out. A few stay, to grow back if needed."""
    masses, turn = np.linalg.eigh(point.T @ point)
    dead = int((masses < 1e-4).sum()) - 3
    if dead < 0.1 * len(masses):
        return point, pull
    point = _orthonormal(blocks, point @ turn[:, dead:])
    return point, between @ point


def _newton_step(
    gram: Floats,
    diagonal: list[Floats],
    blocks: Blocks,
    point: Floats,
    slope: Floats,
    radius: float,
    enough: float,
    deadline: float,
) -> tuple[Floats, bool]:
    """Conjugate gradients, cut short at the radius (Steihaug): the step, and if it lies inside."""
    # The step need only be right to a few digits, and single precision is twice as fast.
    inverse: list[Array] = [_power(stack, -1, 1e-3).astype(np.float32) for stack in diagonal]
    single: list[Array] = [a.astype(np.float32) for a in (gram, point, slope)]
    gram, point, slope = single
    move, residual, direction = np.zeros_like(point), -slope, np.zeros_like(point)
    length = overlap = reach = 0.0  # <move, move>, <move, direction>, <direction, direction>
    previous, goal = math.inf, enough * np.linalg.norm(slope)
    for _ in range(_MAX_INNER_STEPS):
        eased = _tangent(blocks, point, blocks.times(inverse, residual))
        energy = float(np.vdot(residual, eased))
        if energy <= 0:
            break
        carry = energy / previous
        direction = eased + carry * direction
        overlap, reach = carry * overlap, energy + carry**2 * reach
        curved = _tangent(blocks, point, gram @ direction)
        curvature = float(np.vdot(direction, curved))
        to_edge = (math.sqrt(overlap**2 + reach * max(radius**2 - length, 0)) - overlap) / reach
        if energy >= to_edge * curvature:
            return move + to_edge * direction, False
        step = energy / curvature
        move += step * direction
        residual -= step * curved
        length += step * (2 * overlap + step * reach)
        overlap, previous = overlap + step * reach, energy
        if np.linalg.norm(residual) < goal or time.monotonic() > deadline:
            break
    return move, True
