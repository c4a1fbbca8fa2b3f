"""Whether components found on some rows show again on the others."""

from collections.abc import Callable

import numpy as np

from hgr.base.arrays import Floats, Ints
from hgr.core.folds import row_order
from hgr.multiview.components import Agreement, agreement, ratio
from hgr.multiview.covariance import Covariance
from hgr.multiview.features import Features

_MAX_HELD_OUT = 10_000


def held_out_agreement(
    features: Features,
    products: Floats | None,
    shrinkage: float | None,
    solve: Callable[[Covariance], Floats],
    coefficients: Floats,
) -> Agreement:
    """Fit again without half of the rows (10,000 at most), and test the components on those."""
    design, k = features.design, coefficients.shape[1]
    held = _held_weights(features)
    rows, n_left = np.flatnonzero(held), design.n - held.sum()
    if held.sum() < 3:
        return Agreement.unknown(k)
    test = features.take(rows, held[rows])
    if products is None:
        left = (1 if design.weights is None else design.weights) - held
        kept = np.flatnonzero(left > 0)
        trial = Covariance(features.take(kept, left[kept]), n_left, None, shrinkage)
    else:
        mean = test.means(np.ones((len(rows), 1))) * held.sum() / n_left
        rest = (design.n * products - held.sum() * test.products()) / n_left - mean @ mean.T
        # A lone column is white over all rows; how its levels fell in the draw is only noise.
        view_of = features.view_of
        own = (view_of[:, None] == view_of) & (np.bincount(features.owners)[view_of] == 1)
        trial = Covariance(features, n_left, np.where(own, products, rest), shrinkage)
    both = np.hstack([coefficients, trial.whiten(solve(trial))])
    scores = [
        test.of_view(view).scores(both[features.view_of == view])
        for view in np.unique(features.view_of)
    ]
    # Components of similar strength may swap places between the two fits.
    total = np.sum(scores, axis=0) * np.sqrt(held[rows])[:, None]
    total = ratio(total, np.linalg.norm(total, axis=0))
    match = k + _pair_off(np.abs(total[:, :k].T @ total[:, k:]))
    again = agreement((part[:, match] for part in scores), held[rows])
    # A component that rests on a few rows must not borrow the result of its match.
    itself = agreement((part[:, :k] for part in scores), held[rows])
    return Agreement(
        np.minimum(again.correlation, itself.correlation),
        np.maximum(again.p_values, itself.p_values),
        again.n,
    )


def _pair_off(likeness: Floats) -> Ints:
    """A different column for each row, the most alike first."""
    match = np.zeros(len(likeness), np.int64)
    for _ in match:
        row, column = np.unravel_index(likeness.argmax(), likeness.shape)
        match[row] = column
        likeness[row] = likeness[:, column] = -1
    return match


def _held_weights(features: Features) -> Floats:
    """The held-out part of each row's weight: a seeded draw that ignores the order of the rows."""
    design, random = features.design, np.random.default_rng(0)
    if features.lines:  # values have no codes to hash, but a random projection tells them apart
        key = features.lines.scores(random.standard_normal((len(features.lines), 1)))[:, 0]
        order = row_order(design, key) if len(design.schema) else np.argsort(key)
    else:
        order = row_order(design)
    weights = np.ones(design.n_rows) if design.weights is None else design.weights
    total = min(int(design.n), 2**62)
    cards = random.choice(total, min(total // 2, _MAX_HELD_OUT), replace=False)
    drawn = order[np.searchsorted(np.cumsum(weights[order]), np.sort(cards) + 0.5)]
    return np.minimum(np.bincount(drawn, minlength=design.n_rows), weights)
