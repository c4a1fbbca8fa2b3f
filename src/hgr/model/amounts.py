"""From a score to an amount, and to an interval around it."""

from dataclasses import dataclass

import numpy as np

from hgr.base.arrays import Floats
from hgr.base.state import check, is_finite
from hgr.errors import InputError

# The shares of rows at which errors are tabulated.
COVERAGES = np.append(np.linspace(0, 0.98, 50), [0.99, 0.995, 0.999, 1])
_KNOTS = 9
_NEIGHBOURS = 100  # rows that a quantile near 90% needs


@dataclass(frozen=True)
class AmountLink:
    """The identity or, with a `ceiling`, the exponential. That goes on as its tangent above the
    ceiling, the logarithm of the largest target, so that no odd row can make it explode."""

    nonnegative: bool = False
    ceiling: float | None = None

    def __call__(self, scores: Floats) -> Floats:
        if self.ceiling is None:
            return self.allowed(scores)
        beyond = (scores - self.ceiling).clip(min=0)
        return np.asarray(np.exp(scores - beyond) * (1 + beyond))

    def allowed(self, amounts: Floats) -> Floats:
        return amounts.clip(min=0) if self.nonnegative else amounts

    def deviations(self, amounts: Floats) -> Floats:
        """How the errors' size goes with the prediction, as the fit takes it."""
        return np.ones(len(amounts)) if self.ceiling is None else np.sqrt(amounts.clip(min=1e-300))


@dataclass(frozen=True)
class Spread:
    """The `quantiles` (knots, `COVERAGES`) of the errors' size, near the predictions at `knots`."""

    knots: Floats
    quantiles: Floats

    @classmethod
    def of(cls, predictions: Floats, errors: Floats, weights: Floats) -> "Spread":
        """From held-out rows. Each knot weighs the rows by how near they are to it in rank."""
        scale, n = max(np.abs(predictions).max(), 1e-300), weights.sum()
        distinct, which = np.unique((predictions / scale).round(10), return_inverse=True)
        totals = np.bincount(which, weights)
        ranks, places = (totals.cumsum() - totals / 2) / n, (np.arange(_KNOTS) + 0.5) / _KNOTS
        order, width = np.argsort(np.abs(errors)), max(0.05, _NEIGHBOURS / 3 / n)
        sizes, quantiles = np.abs(errors)[order], []
        for place in places:
            near = np.exp(-(((ranks[which[order]] - place) / width) ** 2) / 2) + 1e-200
            below = np.cumsum(weights[order] * near / near.max())
            # As in conformal prediction, the new row is one more.
            ends = np.searchsorted(below, COVERAGES * (below[-1] + 1) - 1e-7)
            quantiles.append(sizes[ends.clip(max=len(sizes) - 1)])
        return cls(np.interp(places, ranks, distinct * scale), np.array(quantiles))

    def __call__(self, predictions: Floats, level: float) -> Floats:
        """The size that this share of the errors stay under."""
        if not (isinstance(level, float | np.floating) and 0 < level < 1):
            raise InputError(f"level must be a share between 0 and 1, such as 0.9, not {level!r}.")
        at_knots = [np.interp(level, COVERAGES, own) for own in self.quantiles]
        return np.asarray(np.interp(predictions, self.knots, at_knots))

    def validate(self) -> None:
        sound = is_finite(self.quantiles, len(self.knots), len(COVERAGES))
        check(sound and is_finite(self.knots, len(self.knots)), "the intervals are malformed")
