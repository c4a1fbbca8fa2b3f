"""What the views' features share, whichever model made them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl
from scipy.special import ndtr

from hgr.base.arrays import Bools, Floats, Ints
from hgr.base.display import Listing, Part, Tabular
from hgr.base.state import check, is_finite
from hgr.base.stats import holm
from hgr.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def check_components(k: Any) -> None:
    """Refuse a number of components that is no positive whole number."""
    if not isinstance(k, Integral) or int(k) < 1:
        raise InputError(f"The number of components must be a whole number from 1 up, not {k!r}.")


def ratio(top: Floats, bottom: Floats) -> Floats:
    """`top / bottom`, and 0 where there is nothing to divide by."""
    return np.where(bottom > 0, top / np.where(bottom > 0, bottom, 1), 0)


@dataclass(frozen=True, eq=False)
class ViewMoments:
    """Each view's feature: its variance, and its covariance with the sum over views.

    Both arrays are views x components.
    """

    variance: Floats
    with_total: Floats

    @classmethod
    def of(cls, scores: list[Floats], weights: Floats | None = None) -> Self:
        """From one array of rows x components for each view."""
        centred = [part - np.average(part, axis=0, weights=weights) for part in scores]
        total = sum(centred)
        return cls(
            np.array([np.average(part * part, axis=0, weights=weights) for part in centred]),
            np.array([np.average(part * total, axis=0, weights=weights) for part in centred]),
        )

    @property
    def total_variance(self) -> Floats:
        """The variance of the sum over views."""
        return np.asarray(self.with_total.sum(axis=0))

    @property
    def eigenvalues(self) -> Floats:
        """The Rayleigh quotient in B: 1 for unrelated views, their number for identical ones."""
        return ratio(self.total_variance, self.variance.sum(axis=0))

    def shared(self, total: Floats, present: Bools) -> Floats:
        """The shared score, of unit variance, from the sum of the features that each row has.

        `present` is rows x views. Where views are missing, the score is the regression of the
        full score on the sum of the rest. That sum's variance is exact for two views and for
        one present or one absent of several alike; otherwise it takes the views' departures
        from the shared score as exchangeable.
        """
        whole = self.total_variance
        scores = total * ratio(np.ones_like(whole), np.sqrt(whole))
        partial = np.flatnonzero(~present.all(axis=1))
        if partial.size:
            has = present[partial].astype(np.float64)
            own = np.maximum(self.variance - ratio(self.with_total**2, whole), 0)
            covariance, inside, n_views = has @ self.with_total, has @ own, len(own)
            outside = own.sum(axis=0) - inside
            noise = ratio(inside * outside, inside + outside) * n_views / (n_views - 1)
            scores[partial] *= ratio(covariance, ratio(covariance**2, whole) + noise)
        return scores


@dataclass(frozen=True, eq=False)
class Agreement:
    """How well the views agree on `n` rows that the fit did not see, for each component."""

    correlation: Floats
    p_values: Floats
    n: float

    @classmethod
    def unknown(cls, n_components: int) -> Self:
        """For a fit that had no rows to hold out."""
        return cls(np.full(n_components, np.nan), np.full(n_components, np.nan), 0)


def agreement(
    scores: Iterable[Floats], weights: Floats | None = None, units: Ints | None = None
) -> Agreement:
    """The mean correlation between pairs of views, and a test that it is positive.

    `scores` gives one array of rows x components for each view. The test divides the sum of the
    rows' cross products by the root of their sum of squares, so that no single row, or unit,
    can make a component significant. The p-values are adjusted for the number of components (Holm).
    """
    total: Any = 0.0
    squares: Any = 0.0
    spread: Any = 0.0
    for part in scores:
        if weights is None:
            weights = np.ones(len(part))
        centred = part - weights @ part / weights.sum()
        squared = centred * centred
        total += centred
        squares += squared
        spread += np.sqrt(weights @ squared)
    assert weights is not None
    products = total * total - squares
    summed, own = weights @ products, weights @ squares
    pairs = spread**2 - own
    # Else at most one view varies, and the rest is rounding.
    varies = (pairs > 1e-10 * own) & (own > 1e-12 * weights.sum())
    variance = weights @ products**2
    if units is not None:
        variance = np.array(
            [np.square(np.bincount(units, weights * part)).sum() for part in products.T]
        )
    z = ratio(summed, np.sqrt(variance) * varies)
    correlation = np.clip(ratio(summed, pairs * varies), -1, 1)
    return Agreement(correlation, holm(ndtr(-z)), float(weights.sum()))


@dataclass(frozen=True, eq=False, repr=False)
class Components(Tabular):
    """The fitted components, strongest first."""

    views: tuple[str, ...]
    eigenvalues: Floats
    explained_ratio: Floats
    moments: ViewMoments
    held_out: Agreement
    n: float
    notes: tuple[str, ...] = ()
    converged: bool = True  # False if the solver or the training stopped at its limit of steps

    @property
    def names(self) -> list[str]:
        """The names of the columns of scores."""
        return [f"common{number}" for number in range(1, len(self.eigenvalues) + 1)]

    @property
    def view_shares(self) -> Floats:
        """Each view's part of each component (views x components); a column sums to 1."""
        return ratio(self.moments.with_total, self.moments.total_variance)

    @property
    def explained_by_view(self) -> Floats:
        """The squared correlation of each view's feature with the shared score."""
        moments = self.moments
        return ratio(moments.with_total**2, moments.variance * moments.total_variance)

    def shared_scores(self, total: Floats, present: Bools, views: list[str]) -> Floats:
        """The shared scores from the summed features of some views; see `ViewMoments.shared`."""
        if len(views) < len(self.views):
            every = np.zeros((len(total), len(self.views)), np.bool_)
            every[:, [self.views.index(view) for view in views]] = present
            present = every
        return self.moments.shared(total, present)

    def to_frame(self) -> pl.DataFrame:
        """A row for each component."""
        return pl.DataFrame(
            {
                "component": self.names,
                "eigenvalue": self.eigenvalues,
                "explained": self.explained_ratio,
                "held_out_correlation": self.held_out.correlation,
                "p_value": self.held_out.p_values,
            }
        )

    def views_frame(self) -> pl.DataFrame:
        """A row for each component and view."""
        return pl.DataFrame(
            {
                "component": np.repeat(self.names, len(self.views)),
                "view": list(self.views) * len(self.names),
                "share": self.view_shares.T.ravel(),
                "explained": self.explained_by_view.T.ravel(),
            }
        )

    def plot(self) -> "Figure":
        """The eigenvalues, the held-out correlations, and which views carry each component."""
        from hgr.plots.multiview import plot_components

        return plot_components(self)

    def _parts(self) -> Iterator[Part]:
        state = "" if self.converged else " (not converged)"
        yield f"Components of {len(self.views)} views, n = {self.n:,.0f}{state}"
        yield Listing(self.to_frame(), 50)
        yield from self.notes

    def validate(self) -> None:
        k, moments, held_out = len(self.eigenvalues), self.moments, self.held_out
        each = (self.eigenvalues, self.explained_ratio, held_out.correlation, held_out.p_values)
        by_view = (
            is_finite(part, len(self.views), k) for part in (moments.variance, moments.with_total)
        )
        check(all(part.shape == (k,) for part in each) and all(by_view), "the components differ")
