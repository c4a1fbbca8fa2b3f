"""Eq. 43: minimise |Φ|²/2 + Σ_{i<j} γ_ij |B_ij - Φ_i Φ_jᵀ|²/2 over Φ of k columns.

L-BFGS, started from each view's own least-squares metric. Along a line the objective is a quartic,
so steps are exact and cost one product with B. A large γ makes a narrow, curved valley, so γ is
raised to its value in stages.
"""

from functools import partial
from typing import Any

import numpy as np

from hgr.base.arrays import Floats, Ints
from hgr.base.linalg import Operator, top_eigenpairs
from hgr.base.progress import track
from hgr.glm.secants import Secants
from hgr.multiview.blocks import Blocks

_MAX_STEPS = 5000
_TOLERANCE = 1e-7


def over_partners(gamma: float | Floats, values: Floats) -> Floats:
    """Σ_j γ_ij values[j] over the other views j, for each view i."""
    if isinstance(gamma, float):
        return np.asarray(gamma * (values.sum(axis=0) - values))
    return np.tensordot(gamma, values, 1)


def penalised_factor(
    between: Operator, view_of: Ints, gamma: float | Floats, k: int
) -> tuple[Floats, float, bool]:
    """Φ, with orthogonal columns and the longest first; the top eigenvalue of `between`, which
    must pass 1 for Φ not to be zero; and whether the solver converged.

    `between` multiplies by B's off-diagonal blocks, each times its γ_ij.
    """
    values, vectors = top_eigenpairs(between, len(view_of), k)
    if values[0] <= 1:
        return np.zeros((len(view_of), k)), float(values[0]), True
    views, sizes = np.unique(view_of, return_counts=True)
    blocks = Blocks(sizes.tolist())
    rows = np.argsort(view_of, kind="stable")[blocks.order]
    back = np.argsort(rows)
    if not isinstance(gamma, float):
        views = views[np.argsort(sizes, kind="stable")]
        gamma = gamma[np.ix_(views, views)]
    # A little noise, since eigenvectors alone may sit on a saddle that symmetry would never leave.
    noise = np.random.default_rng(0).standard_normal(vectors.shape) / np.sqrt(len(vectors))
    factor = (vectors[rows] + 0.01 * noise) * np.sqrt(values.clip(0.01 * values[0]) / np.max(gamma))

    def eased(share: float, x: Floats) -> Floats:
        return share * between(x[back])[rows]

    stages = max(int(np.log10(values[0])) - 1, 0)
    for stage in range(stages, -1, -1):
        factor, converged = _descend(
            partial(eased, 0.1**stage),
            blocks,
            gamma * 0.1**stage,
            factor + 1e-3 * np.abs(factor).max() * noise * (stage < stages),
            1e-3 if stage else _TOLERANCE,
        )
    left, lengths, _ = np.linalg.svd(factor[back], full_matrices=False)
    return left * lengths, float(values[0]), converged


def _descend(
    between: Operator, blocks: Blocks, gamma: float | Floats, factor: Floats, tolerance: float
) -> tuple[Floats, bool]:
    others = partial(over_partners, gamma)
    pull, identity = between(factor), np.eye(factor.shape[1])
    secants = Secants()
    move = last_slope = np.zeros_like(factor)
    for _ in track(range(_MAX_STEPS), "Fitting", None):
        metric: Floats = identity + others(blocks.grams(factor, factor))
        slope = blocks.each_times(factor, metric) - pull
        if np.linalg.norm(slope) <= tolerance * np.linalg.norm(factor):
            return factor, True
        secants.add(move, slope - last_slope)
        direction = -secants.solve(
            slope, partial(blocks.each_times, right=np.linalg.inv(metric).astype(float))
        )
        push = between(direction)
        linear, square = blocks.grams(factor, direction), blocks.grams(direction, direction)
        linear = linear + linear.mT
        mixed = others(linear)
        quartic: Any = [
            np.vdot(square, others(square)) / 4,
            np.vdot(square, mixed) / 2,
            (np.vdot(square, metric) - np.vdot(direction, push)) / 2 + np.vdot(linear, mixed) / 4,
            np.vdot(slope, direction),
            0,
        ]
        lengths = np.roots(np.polyder(quartic)).real
        length = lengths[np.polyval(quartic, lengths).argmin()]
        move, last_slope = length * direction, slope
        factor, pull = factor + move, pull + length * push
    return factor, False
