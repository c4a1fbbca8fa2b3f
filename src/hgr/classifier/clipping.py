"""The least dependent conditional when the separable h leaves [0, 1].

Hold the sample's own distribution of X, and minimise `E h(X)²` over all h within [0, 1] that
reproduce the marginals with the target. The answer is a separable function cut at 0 and 1, and
its terms solve least squares on the rows that are not cut. Newton's method finds those rows.
Where Theorem 3's check passes nothing is cut, and this is the plain regression.
"""

import warnings
from dataclasses import replace

import numpy as np

from hgr.base.arrays import Floats
from hgr.base.linalg import cholesky, invert_lower
from hgr.base.progress import track
from hgr.classifier.ridge import Tuned
from hgr.classifier.systems import DenseRows, FactorSteps, GradientSteps, Rows, SparseRows, Steps
from hgr.errors import ConvergenceWarning

_MAX_STEPS = 50
_SETTLED = 3e-3  # the relative fall in the loss at which Newton's method stops


def fit_clipped(
    rows: Rows, gram: Floats | None, targets: Floats, tuned: Tuned, compare: bool
) -> list[tuple[Floats, Floats]]:
    """Coefficients (features, classes), and each row's h as if that row had been held out.

    With `compare` the same for the plain regression comes first, if its rows are dense.
    `targets` are the classes' indicators less their shares, which the h given back lacks too.
    `gram` covers all the rows, and is None where they are sparse or fewer than the features.
    """
    penalties, starts = tuned.penalties, tuned.fit.coefficients
    if gram is None and isinstance(rows, DenseRows):
        # The fit lies in the span of the rows, so it is solved in as many features as rows.
        scaled = rows.matrix / np.sqrt(penalties)
        root = cholesky(scaled @ scaled.T, 1e-12)
        back, spanned = invert_lower(root), DenseRows(root, rows.weights)
        plain = replace(tuned.fit, coefficients=back @ rows.scores(starts))
        inner = Tuned(plain, np.ones(len(root)), tuned.optimism)
        fits = fit_clipped(spanned, spanned.gram(np.arange(len(root))), targets, inner, compare)
        return [(scaled.T @ (back.T @ fit) / np.sqrt(penalties)[:, None], h) for fit, h in fits]
    coefficients, held_out = np.empty_like(starts), np.empty_like(targets)
    for c in track(range(targets.shape[1]), "Fitting classes", targets.shape[1]):
        steps: Steps
        if isinstance(rows, SparseRows):
            steps = GradientSteps(rows, penalties)
        else:
            assert gram is not None
            steps = FactorSteps(rows, gram, penalties)
        coefficients[:, c], held_out[:, c] = _fit_class(
            rows, steps, penalties, targets[:, c].copy(), starts[:, c], tuned.optimism
        )
    if not compare or gram is None or not isinstance(rows, DenseRows):
        return [(coefficients, held_out)]
    leverage = rows.leverage(np.arange(len(targets)), cholesky(gram, penalties), penalties)
    errors = (targets - rows.scores(starts)) * _inflation(leverage, tuned.optimism)[:, None]
    return [(starts, targets - errors), (coefficients, held_out)]


def _inflation(leverage: Floats, optimism: float) -> Floats:
    """How much larger a row's error would be had it been left out."""
    leverage = leverage.clip(0, 0.99)
    return 1 + optimism * leverage / (1 - leverage)


def _fit_class(
    rows: Rows,
    steps: Steps,
    penalties: Floats,
    target: Floats,
    start: Floats,
    optimism: float,
) -> tuple[Floats, Floats]:
    sign = np.sign(target)

    def shortfall(coefficients: Floats) -> Floats:
        """How far h stops short of its row's own end of [0, 1]; negative where it is cut."""
        return sign * (target - rows.scores(coefficients[:, None])[:, 0])

    def loss(coefficients: Floats, short: Floats) -> float:
        return float(np.maximum(short, 0) ** 2 @ rows.weights + penalties @ coefficients**2)

    coefficients, short = start, shortfall(start)
    value = loss(coefficients, short)
    for _ in range(_MAX_STEPS):
        uncut = short > 0
        trial = steps.solve(uncut, rows.sums((target * uncut)[:, None])[:, 0], coefficients)
        trial_short = shortfall(trial)
        for _ in range(30):
            if (trial_value := loss(trial, trial_short)) <= value * (1 + 1e-9):
                break
            trial, trial_short = (trial + coefficients) / 2, (trial_short + short) / 2
        settled = trial_value >= value * (1 - _SETTLED) or ((trial_short > 0) == uncut).all()
        coefficients, short, value = trial, trial_short, trial_value
        if settled:
            break
    else:
        warnings.warn(f"The fit had not settled after {_MAX_STEPS} steps.", ConvergenceWarning, 3)
    # Leaving out a row that is cut changes nothing; the others follow the leave-one-out formula.
    inside = (uncut & (short > 0)).nonzero()[0]
    short[inside] *= _inflation(steps.leverage(inside), optimism)
    return coefficients, target - sign * short
