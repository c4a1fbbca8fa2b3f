"""The modes that many variables share, told from the noise of the whole matrix B.

A factor is too weak to see in most single pairs, and plain in all of them together. This is factor
analysis with free diagonal blocks. Its rank is the number of eigenvalues past the edge of the
noise, and each loses its upward bias by the spiked model of Baik, Ben Arous and Péché.
Modes under the edge have no eigenvalue of their own, but their squares add to what is left over.
"""

import math
from typing import NamedTuple

import numpy as np

from hgr.base.arrays import Bools, Floats
from hgr.base.progress import track

_ROUNDS = 40
# Tracy-Widom units: luck passes the first about 0.2% of the time. Once there is a factor, a missed
# mode costs as much as a false one.
_FIRST_MARGIN, _LATER_MARGIN = 3.0, 0.5
_FIRST_ERRORS, _LATER_ERRORS = 4.5, 2.5  # the same in standard errors, for the squares left over


class Shared(NamedTuple):
    loadings: Floats  # features x modes
    unique: Floats  # the share of each feature's variance that is left as noise
    doubt: float  # how much of the trace rests on the model of the noise
    excess: float  # the sum of squares left over, past that of noise


def shared_modes(between: Floats, variances: Floats, within: Bools) -> Shared:
    """`variances` is the noise of each entry of `between`; `within` marks the diagonal blocks."""
    size = len(between)
    values, vectors = _eigen(between)
    loadings, margin, filled = np.zeros((size, 0)), _FIRST_MARGIN, between
    for _ in track(range(_ROUNDS), "Finding shared modes", None):
        # What the modes explain of a feature is no longer noise, nor are their own directions.
        unique = (1 - (loadings**2).sum(axis=1)).clip(0.05)
        free = 1 - loadings.shape[1] / size
        shifts = variances @ unique * free
        spreads = unique * shifts
        edge = math.sqrt(spreads.max()) * (2 + margin * size ** (-2 / 3)) + shifts.mean()
        rank = int((values > edge).sum())
        shown, lifted = values[:rank], values[:rank] - shifts.mean()
        strengths = (lifted + np.sqrt((lifted**2 - 4 * spreads.mean()).clip(0))) / 2
        before, loadings = (loadings**2).sum(), vectors[:, :rank] * np.sqrt(strengths)
        if abs(strengths.sum() - before) <= 1e-4 * before:
            break
        filled, margin = np.where(within, loadings @ loadings.T, between), _LATER_MARGIN
        # Only the diagonal blocks moved, so one Krylov step follows the leading vectors.
        leading = vectors[:, : 2 * rank + 20]
        span = np.linalg.qr(np.hstack([leading, filled @ leading]))[0]
        values, turn = _eigen(span.T @ filled @ span)
        vectors = span @ turn
    noise = variances * np.outer(unique, unique) * free**2
    left = float((filled**2).sum() - (values[:rank] ** 2).sum())
    # A mode near the edge has drawn noise into its own eigenvalue.
    excess = left - noise.sum() + float((spreads.mean() ** 2 / strengths**2).sum())
    doubt = float(shown.sum() - strengths.sum())
    chance = 2 * np.linalg.norm(noise) * (_LATER_ERRORS if rank else _FIRST_ERRORS)
    # Noise that grows and shrinks with a strong factor ran over its model by about this much.
    if excess > chance + (1 - unique.mean()) * noise.sum() / 4:
        # Strengths spread evenly up to the weakest that shows have Σθ² / Σθ = 2/3 of that.
        typical = 2 / 3 * math.sqrt(spreads.mean())
        count = min(math.ceil(excess / typical**2), int((values[rank:] > 0).sum()))
        each = min(excess / typical / max(count, 1), 1.5 * typical)
        loadings = np.hstack([loadings, vectors[:, rank : rank + count] * math.sqrt(each)])
        doubt, excess = doubt + 2 * count * each, excess - count * each * typical
    return Shared(loadings, unique, doubt, excess)


def _eigen(matrix: Floats) -> tuple[Floats, Floats]:
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1], vectors[:, ::-1]
