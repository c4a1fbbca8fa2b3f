"""The least dependent conditional when the separable h leaves [0, 1].

Hold the sample's own distribution of X, and minimise `E h(X)²` over all h within [0, 1] that
reproduce the marginals with the target. The answer is a separable function cut at 0 and 1, and
its terms solve least squares on the rows that are not cut. Newton's method finds those rows.
Where Theorem 3's check passes nothing is cut, and this is the plain regression.
"""

import numpy as np

from hgr.base.arrays import Floats
from hgr.base.progress import track
from hgr.glm.penalties import Tuned
from hgr.glm.ridge import Ridge
from hgr.glm.rows import Rows

_MAX_STEPS = 50
_SETTLED = 3e-3  # the relative fall in the loss at which Newton's method stops


def fit_clipped(
    rows: Rows, ridge: Ridge, targets: Floats, tuned: Tuned
) -> tuple[Floats, Floats, bool]:
    """Coefficients (features, classes), each row's h were it held out, and whether it converged.

    `targets` are the classes' indicators less their shares, which the h given back lacks too.
    """
    fits = [
        _fit_class(rows, ridge, tuned.penalties, targets[:, [c]], tuned.coefficients[:, [c]])
        for c in track(range(targets.shape[1]), "Fitting classes", targets.shape[1])
    ]
    coefficients, held_out, converged = zip(*fits, strict=True)
    return np.hstack(coefficients), np.hstack(held_out), all(converged)


def _fit_class(
    rows: Rows, ridge: Ridge, penalties: Floats, target: Floats, coefficients: Floats
) -> tuple[Floats, Floats, bool]:
    sign, weights = np.sign(target), rows.weights

    def shortfall(coefficients: Floats) -> Floats:
        """How far h stops short of its row's own end of [0, 1]; negative where it is cut."""
        return np.asarray(sign * (target - rows.scores(coefficients)))[:, 0]

    def loss(coefficients: Floats, short: Floats) -> float:
        return float(np.maximum(short, 0) ** 2 @ weights + penalties @ coefficients[:, 0] ** 2)

    short = shortfall(coefficients)
    value = loss(coefficients, short)
    for _ in range(_MAX_STEPS):
        uncut = short > 0
        ridge = ridge.on(rows, uncut, target, coefficients)
        trial = ridge.solve(penalties)
        trial_short = shortfall(trial)
        for _ in range(30):
            if (trial_value := loss(trial, trial_short)) <= value * (1 + 1e-9):
                break
            trial, trial_short = (trial + coefficients) / 2, (trial_short + short) / 2
        settled = trial_value >= value * (1 - _SETTLED) or ((trial_short > 0) == uncut).all()
        coefficients, short, value = trial, trial_short, trial_value
        if settled:
            break
    # Leaving out a row that is cut changes nothing.
    errors = short[uncut]
    short[uncut] = np.maximum(errors, ridge.held_out(rows, uncut, errors[:, None])[:, 0])
    return coefficients, target - sign * short[:, None], bool(settled) and ridge.converged
