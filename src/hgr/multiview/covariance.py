"""B for views of several columns: the covariance of the features, each view whitened.

It is a matrix while that fits, and otherwise two passes over the rows for each product.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hgr.base.arrays import Floats, Ints
from hgr.base.linalg import Operator
from hgr.base.threads import spans
from hgr.multiview.features import Features

MAX_FORMED = 4000  # features: 128 MB
_SKETCH = 500

# A view's shrinkage, from the eigenvalues of its covariance, its width and the number of rows.
Shrinkage = Callable[[Floats, int, float], float]


def heavy_shrinkage(
    values: Floats, width: int, n: float, scale: float = 0.01, power: float = 1.5
) -> float:
    """None with 50 rows a feature, and heavy for a wide view, which then leads with its main axes.

    benchmarks/shrinkage.py compares the constants. Under the lighter OAS rule the views agree more
    on new rows, but on minor directions: mfeat's digits are told apart 3 to 10 points worse.
    """
    ridge = scale * width**power * min(max(width / n - 0.02, 0), 1)
    return float(ridge / (1 + ridge))


def oas_shrinkage(values: Floats, width: int, n: float) -> float:
    """The oracle approximating shrinkage of Chen, Wiesel, Eldar and Hero."""
    trace, squares = values.sum(), values @ values
    return float(min((squares + trace**2) / ((n + 1) * max(squares - trace**2 / width, 1e-12)), 1))


@dataclass(frozen=True, eq=False)
class _Whitener:
    """Scales a view's features by `scales` along `axes`, and by `rest` across them."""

    index: Ints
    axes: Floats
    scales: Floats
    rest: float
    trace: float  # of the view's whitened covariance

    def __call__(self, x: Floats) -> Floats:
        return self.rest * x + self.axes @ ((self.scales - self.rest)[:, None] * (self.axes.T @ x))


class Covariance:
    """B, from `products` (the features' covariance) if they are given, and else from the rows.

    `shrinkage` moves the covariance within each view of several columns toward independence of
    those columns, before it is whitened.
    """

    def __init__(
        self, features: Features, n: float, products: Floats | None, shrinkage: Shrinkage
    ) -> None:
        self.features, self.view_of = features, features.view_of
        self.size = len(self.view_of)
        self.whiteners: dict[int, _Whitener] = {}
        self.beyond_oas = False  # whether some view is shrunk more than OAS would
        n_columns = np.bincount(features.owners)
        for view in np.unique(self.view_of[n_columns[self.view_of] > 1]):
            index = np.flatnonzero(self.view_of == view)
            if products is None:
                values, axes = _spectrum(self._parts[view])
            else:
                values, axes = np.linalg.eigh(products[np.ix_(index, index)])
            amount = shrinkage(values, len(index), n)
            self.whiteners[view] = _whitener(index, values, axes, amount)
            self.beyond_oas |= amount > oas_shrinkage(values, len(index), n)
        alone = n_columns[self.view_of] == 1  # features that are white as they come
        self.trace = alone.sum() + sum(w.trace for w in self.whiteners.values())
        self.matrix = None
        if products is not None:
            self.matrix = self.whiten(self.whiten(products).T)

    def whiten(self, x: Floats) -> Floats:
        """Whitened coordinates as coefficients of the features. The map is symmetric."""
        x = x.copy()
        for whitener in self.whiteners.values():
            x[whitener.index] = whitener(x[whitener.index])
        return x

    def times(self, x: Floats) -> Floats:
        """B·x."""
        if self.matrix is not None:
            return self.matrix @ x
        return self.whiten(_covariance_times(self.features, self.whiten(x)))

    def within(self, x: Floats) -> Floats:
        """B's diagonal blocks times x."""
        if self.matrix is not None:
            return np.asarray(self._diagonal @ x)
        result = x.copy()
        for view, whitener in self.whiteners.items():
            own = whitener(x[whitener.index])
            result[whitener.index] = whitener(_covariance_times(self._parts[view], own))
        return result

    def between(self, gamma: float | Floats) -> Operator:
        """The product with B's off-diagonal blocks, each times its γ_ij."""
        if self.matrix is not None:
            if isinstance(gamma, float):
                weighted = gamma * (self.matrix - self._diagonal)
            else:
                weighted = self.matrix * gamma[np.ix_(self.view_of, self.view_of)]
            return lambda x: np.asarray(weighted @ x)
        if isinstance(gamma, float):
            return lambda x: gamma * (self.times(x) - self.within(x))
        views = np.unique(self.view_of)

        def by_pairs(x: Floats) -> Floats:
            x = self.whiten(x)
            scores = np.array([_centred(self._parts[v], x[self.view_of == v]) for v in views])
            for view in views:
                others = np.tensordot(gamma[view, views], scores, 1)
                x[self.view_of == view] = self._parts[view].means(others)
            return self.whiten(x)

        return by_pairs

    @cached_property
    def _diagonal(self) -> Floats:
        return np.asarray(self.matrix * (self.view_of[:, None] == self.view_of))

    @cached_property
    def _parts(self) -> list[Features]:
        return [self.features.of_view(view) for view in range(self.features.owners.max() + 1)]


def _centred(features: Features, x: Floats) -> Floats:
    scores = features.scores(x)
    return np.asarray(scores - np.average(scores, axis=0, weights=features.design.weights))


def _covariance_times(features: Features, x: Floats) -> Floats:
    step = 1 + 10_000_000 // features.design.n_rows
    return np.hstack([features.means(_centred(features, x[:, s])) for s in spans(x.shape[1], step)])


def _spectrum(view: Features) -> tuple[Floats, Floats]:
    """The principal axes of a view, weakest first. Of a very wide one, only the leading axes."""
    size, n_rows = len(view.view_of), view.design.n_rows
    if size <= _SKETCH or (size <= MAX_FORMED and n_rows >= _SKETCH):
        mean = view.means(np.ones((n_rows, 1)))
        return np.linalg.eigh(view.products() - mean @ mean.T)
    axes = np.random.default_rng(0).standard_normal((size, min(n_rows + 1, _SKETCH)))
    for _ in range(1 if n_rows < _SKETCH else 3):  # one pass spans a covariance of lower rank
        axes = np.linalg.qr(_covariance_times(view, axes))[0]
    values, turn = np.linalg.eigh(axes.T @ _covariance_times(view, axes))
    return values, axes @ turn


def _whitener(index: Ints, values: Floats, axes: Floats, shrinkage: float) -> _Whitener:
    real = values > 1e-10 * max(values[-1], 1)
    scales = np.zeros(len(values))
    scales[real] = ((1 - shrinkage) * values[real] + shrinkage) ** -0.5
    if real.any():  # the strongest axis keeps unit variance, so that no view outweighs another
        scales /= scales[-1] * values[-1] ** 0.5
    # Axes that were not found are taken to be as strong as the weakest that was.
    rest = float(scales[0]) if len(values) < len(index) else 0.0
    trace = values @ scales**2 + rest**2 * max(len(index) - values.sum(), 0)
    return _Whitener(index, axes, scales, rest, float(trace))
