"""From the variance that a sample's regression explains to the correlation in the population."""

import numpy as np
from scipy.special import betaincc, chdtrc

from hgr.core.arrays import Floats
from hgr.pairs.kernel.spectrum import despiked

_LEVEL = 0.05  # what cannot be told from independence at this level is 0


def population_estimate(
    gram: Floats, cross: Floats, explained: Floats, rank: int, n: float
) -> float:
    """The estimate from whitened features, their covariance with the target and their fit to it."""
    if not rank or not cross.size:
        return 0.0
    if rank > n / 2:
        return _cross_validated(gram, cross, n)
    # Pillai's trace is about beta distributed under independence.
    modes, used = min(rank, len(explained)), rank * len(explained)
    p_value = betaincc(used / 2, (modes * (n - 1) - used) / 2, min(np.trace(explained) / modes, 1))
    if p_value > _LEVEL:
        return 0.0
    # With one component this is the adjusted R².
    top = min(float(np.linalg.eigvalsh(explained)[-1]), 1.0)
    return float(np.sqrt(np.clip(despiked(top, rank + 1, len(explained), n - 1, 0.0), 0, 1)))


def _cross_validated(gram: Floats, cross: Floats, n: float) -> float:
    """With about as many features as rows no correction is reliable, but a ridge still predicts.

    This is its correlation on new rows by generalised cross-validation, and so errs low.
    """
    values, vectors = np.linalg.eigh(gram)
    kept = values > 1e-9
    values, turned = values[kept], vectors[:, kept].T @ cross
    # The score test: under independence the target has no leaning toward the strong directions.
    components, free = cross.shape[1], n - 1
    mean = components * values.sum() / free
    variance = 2 * components * (values @ values - values.sum() ** 2 / free) / (free * (free + 2))
    if (
        variance < 1e-12
        or chdtrc(2 * mean**2 / variance, 2 * mean * np.vdot(cross, cross) / variance) > _LEVEL
    ):
        return 0.0
    errors = [np.eye(components)]
    for ridge in np.geomspace(1e-3, 1e3, 40) * values.mean():
        kept_share = values / (values + ridge)
        if kept_share.sum() < 0.8 * free:
            fitted = turned.T * (kept_share * (2 - kept_share) / values) @ turned
            errors.append((errors[0] - fitted) / (1 - kept_share.sum() / free) ** 2)
    best = min(errors, key=np.trace)
    return float(np.sqrt(np.clip(1 - np.linalg.eigvalsh(best)[0], 0, 1)))
