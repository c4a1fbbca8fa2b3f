"""Newton's method, for the package's small logistic regressions."""

import warnings
from collections.abc import Callable

import numpy as np

from hgr.base.arrays import Floats
from hgr.errors import ConvergenceWarning

Local = tuple[float, Floats, Floats]  # the loss, its gradient, and that over the Hessian
_MAX_STEPS = 100


def minimise(
    evaluate: Callable[[Floats], Local], point: Floats, tolerance: float, what: str
) -> tuple[Floats, bool]:
    """The minimum of a convex, positive loss, and whether it was reached. If not, it warns.

    The last step is the first that promises a fall of under `tolerance` times the loss.
    """
    loss, gradient, step = evaluate(point)
    for _ in range(_MAX_STEPS):
        if np.vdot(step, gradient) < tolerance * (1 + loss):
            return point - step, True
        while (trial := evaluate(point - step))[0] > loss:
            step = step / 2
        point, (loss, gradient, step) = point - step, trial
    warnings.warn(f"{what} did not converge.", ConvergenceWarning, stacklevel=3)
    return point, False
