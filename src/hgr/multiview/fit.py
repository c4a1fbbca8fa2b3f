"""Common features of several views, by eq. 45 (eigenvectors of B) or eq. 43 (penalised)."""

import warnings
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from hgr.base.arrays import Floats, Ints
from hgr.base.linalg import fixed_signs, top_eigenpairs
from hgr.core.encoding import Types
from hgr.core.folds import draw_folds, row_order
from hgr.core.frames import Table
from hgr.core.marginals import Marginals
from hgr.errors import ConvergenceWarning, InputError
from hgr.model.additive import AdditiveModel
from hgr.multiview.components import (
    Agreement,
    Components,
    ViewMoments,
    agreement,
    check_components,
    ratio,
)
from hgr.multiview.covariance import (
    MAX_FORMED,
    Covariance,
    Shrinkage,
    heavy_shrinkage,
    oas_shrinkage,
)
from hgr.multiview.features import Features, Numeric, make_features
from hgr.multiview.model import AdditiveViews
from hgr.multiview.penalised import penalised_factor
from hgr.multiview.views import pair_penalties
from hgr.prepare.inputs import Groups

Correction = Literal["benzecri", "greenacre"] | None

_NEGLIGIBLE = 1e-9  # of the first eigenvalue
_MAX_HELD_OUT = 10_000
# Held-out correlations. Private factors leave under 0.2, and OAS then gains over 0.7. On mfeat,
# where OAS makes worse scores, it gains under 0.3.
_MISSED, _FAR_BETTER = 0.25, 0.4
_SURE = 0.001  # so low that trying two rules on one set of rows leaves the p-values all but exact


class _Fit(NamedTuple):
    """`factor` is Φ, and `pull` the top eigenvalue of the penalised off-diagonal blocks."""

    covariance: Covariance
    factor: Floats
    pull: float
    converged: bool
    coefficients: Floats
    held_out: Agreement


def fit_views(
    data: Table | Marginals,
    views: dict[str, list[str]],
    k: int,
    *,
    gamma: Any = None,
    numeric: Numeric = "smooth",
    shrinkage: float | None = None,
    min_count: float | None = None,
    correction: Correction = None,
    weights: Any = None,
    groups: Groups = None,
    types: Types | None = None,
) -> AdditiveViews:
    """Fit k features to each view. The options are those of `hgr.CommonFeatures`."""
    penalty = None if gamma is None else pair_penalties(gamma, len(views))
    check_components(k)
    _check_options(shrinkage, min_count)
    if correction not in (None, "benzecri", "greenacre"):
        raise InputError(f"correction must be 'benzecri' or 'greenacre', not {correction!r}.")
    if correction and (penalty is not None or max(map(len, views.values())) > 1):
        raise InputError("A correction applies when each column is a view and gamma is None.")
    features, notes = make_features(data, views, numeric, min_count, weights, types, groups)
    _check_size(features, k, correction, notes)
    n, size = features.source.n, len(features.view_of)
    # With few rows or many labels, passes over the rows are cheaper than the matrix.
    formed = isinstance(data, Marginals) or (
        size <= MAX_FORMED
        and (
            correction is not None
            or size**2 <= max(1000**2, 2 * data.n_rows * len(features.owners))
        )
    )
    products = features.products() if formed else None

    def fit_with(rule: Shrinkage) -> _Fit:
        covariance = Covariance(features, n, products, rule)
        factor, pull, converged = _factor(covariance, k, penalty)
        coefficients = covariance.whiten(factor)
        coefficients *= fixed_signs(coefficients.round(7))  # rounded, so that near ties are ties
        held_out = Agreement.unknown(k)
        if isinstance(data, Table) and factor.any():
            held_out = _held_out_agreement(features, products, rule, penalty, coefficients)
        return _Fit(covariance, factor, pull, converged, coefficients, held_out)

    fit = fit_with(heavy_shrinkage if shrinkage is None else lambda *_: shrinkage)
    # Heavy shrinkage misses what the views share where their main axes are private to each.
    if shrinkage is None and fit.covariance.beyond_oas and fit.held_out.correlation.min() < _MISSED:
        light = fit_with(oas_shrinkage)
        if _agrees_far_better(light.held_out, fit.held_out):
            fit = light
            notes.append("The views agree far better under light shrinkage (OAS), so it is used.")
    _check_fit(fit, penalty)
    covariance, factor = fit.covariance, fit.factor

    def by_view(terms: Floats) -> Floats:
        sums = [np.bincount(features.view_of, column, len(views)) for column in terms.T]
        return np.column_stack(sums)

    moments = ViewMoments(
        by_view(factor * covariance.within(factor)), by_view(factor * covariance.times(factor))
    )
    eigenvalues = (factor**2).sum(axis=0)
    explained = ratio(moments.total_variance, eigenvalues) / covariance.trace
    if correction:
        explained = _corrected_shares(covariance, eigenvalues, correction)
    if isinstance(data, Marginals):
        notes.append("Counts have no rows to hold out, so the components are not tested.")
    summary = Components(
        tuple(views), eigenvalues, explained, moments, fit.held_out, n, tuple(notes), fit.converged
    )
    source, linear = features.source, features.linear
    coded, slopes = np.split(fit.coefficients, [features.whitening.offsets[-1]])
    values = features.whitening.expand(coded)
    model = AdditiveModel(source.schema, np.zeros(k), values, source.level_counts)
    distances = features.squared_distances() if max(map(len, views.values())) == 1 else None
    slopes = slopes * linear.scale[:, None]
    return AdditiveViews(views, model, linear.columns, slopes, summary, distances)


def _agrees_far_better(new: Agreement, old: Agreement) -> bool:
    """Whether some component that is surely real does, with the components paired by rank."""
    order = np.argsort(new.correlation)
    gains = new.correlation[order] - np.sort(old.correlation)
    return bool(((gains > _FAR_BETTER) & (new.p_values[order] < _SURE)).any())


def _check_options(shrinkage: Any, min_count: Any) -> None:
    if shrinkage is not None and not (isinstance(shrinkage, Real) and 0 <= float(shrinkage) <= 1):
        raise InputError(f"shrinkage must be None or between 0 and 1, not {shrinkage!r}.")
    if min_count is not None and not (isinstance(min_count, Real) and float(min_count) >= 0):
        raise InputError(f"min_count must be None or a number from 0 up, not {min_count!r}.")


def _check_size(features: Features, k: int, correction: Correction, notes: list[str]) -> None:
    varies = np.ones(len(features.view_of), np.bool_)
    varies[features.whitening.offsets[-1] :] = features.linear.scale > 0
    if len(np.unique(features.view_of[varies])) < 2:
        n = features.source.n
        cause = notes[0] if n > 1 else f"There is too little data (n_samples={n:g})."
        raise InputError(f"Fewer than two views vary. {cause}")
    if k > varies.sum():
        raise _above_rank(k, int(varies.sum()))
    if correction and len(varies) > MAX_FORMED:
        raise InputError(
            f"A correction needs every eigenvalue, so it is limited to {MAX_FORMED:,} levels in "
            f"all, and there are {len(varies):,}."
        )


def _above_rank(k: int, rank: int) -> InputError:
    return InputError(
        f"{k} components were asked for, but the data has rank {rank}: ask for fewer."
    )


def _factor(
    covariance: Covariance, k: int, penalty: float | Floats | None
) -> tuple[Floats, float, bool]:
    """The minimiser Φ of eq. 45 or 43, and what `penalised_factor` says about it."""
    if penalty is not None:
        between = covariance.between(penalty)
        factor, pull, converged = penalised_factor(between, covariance.view_of, penalty, k)
    else:
        operator = covariance.times if covariance.matrix is None else covariance.matrix
        values, vectors = top_eigenpairs(operator, covariance.size, k)
        factor, pull, converged = vectors * np.sqrt(values.clip(0)), np.inf, True
    strengths = (factor**2).sum(axis=0)
    return factor * (strengths > _NEGLIGIBLE * strengths[0]), pull, converged


def _check_fit(fit: _Fit, penalty: float | Floats | None) -> None:
    k, found, pull = fit.factor.shape[1], int(fit.factor.any(axis=0).sum()), fit.pull
    if penalty is None and found < k:
        raise _above_rank(k, found)
    if pull < _NEGLIGIBLE:
        raise InputError("The views are exactly independent, so every feature is zero.")
    if not found:
        needed = f"above {penalty / pull:.4g}" if isinstance(penalty, float) else "larger"
        raise InputError(f"Every feature is zero at this gamma: it must be {needed}.")
    if found < k:
        message = f"Only {found} of the {k} components are not zero at this gamma."
        warnings.warn(message, stacklevel=5)
    if not fit.converged:
        message = "The penalised fit stopped before it converged; a smaller gamma is easier."
        warnings.warn(message, ConvergenceWarning, stacklevel=5)


def _corrected_shares(
    covariance: Covariance, eigenvalues: Floats, correction: Correction
) -> Floats:
    """Shares of what the columns have in common, leaving out each one's agreement with itself.

    Benzécri divides by the sum over all components stronger than chance, and Greenacre by all the
    inertia of the off-diagonal blocks.
    """
    assert covariance.matrix is not None
    excess = np.linalg.eigvalsh(covariance.matrix) - 1
    total = ((excess.clip(0) if correction == "benzecri" else excess) ** 2).sum()
    shares = (eigenvalues - 1).clip(0) ** 2 / max(total, _NEGLIGIBLE)
    n_views = len(np.unique(covariance.view_of))
    return np.asarray(shares if correction == "benzecri" else shares * n_views / (n_views - 1))


def _held_out_agreement(
    features: Features,
    products: Floats | None,
    shrinkage: Shrinkage,
    penalty: float | Floats | None,
    coefficients: Floats,
) -> Agreement:
    """Fit again without half of the rows (10,000 at most), and test the components on those."""
    design, k = features.design, coefficients.shape[1]
    held = _held_weights(features)
    rows, n_left = np.flatnonzero(held), design.n - held.sum()
    if held.sum() < 3 or n_left < 1:
        return Agreement.unknown(k)
    test = features.take(rows, held[rows])
    if products is None:
        left = (1 if design.weights is None else design.weights) - held
        kept = np.flatnonzero(left > 0)
        trial = Covariance(features.take(kept, left[kept]), n_left, None, shrinkage)
    else:
        mean = test.means(np.ones((len(rows), 1))) * held.sum() / n_left
        rest = (design.n * products - held.sum() * test.products()) / n_left - mean @ mean.T
        trial = Covariance(features, n_left, rest, shrinkage)
    others = trial.whiten(_factor(trial, k, penalty)[0])
    # Components of similar strength may swap places between the two fits.
    total = test.scores(np.hstack([coefficients, others])) * np.sqrt(held[rows])[:, None]
    total = ratio(total, np.linalg.norm(total, axis=0))
    others = others[:, _pair_off(np.abs(total[:, :k].T @ total[:, k:]))]
    views = [
        (test.of_view(v), np.flatnonzero(features.view_of == v))
        for v in np.unique(features.view_of)
    ]
    # A component that rests on a few rows must not borrow the result of its match.
    again, itself = (
        agreement((view.scores(own[at]) for view, at in views), held[rows], test.design.units)
        for own in (others, coefficients)
    )
    return Agreement(
        np.minimum(again.correlation, itself.correlation),
        np.maximum(again.p_values, itself.p_values),
        again.n,
    )


def _pair_off(likeness: Floats) -> Ints:
    """A different column for each row, the most alike first.

    SciPy's optimal assignment would add 0.06 s of imports to every command.
    """
    match = np.zeros(len(likeness), np.int64)
    for _ in match:
        row, column = np.unravel_index(likeness.argmax(), likeness.shape)
        match[row] = column
        likeness[row] = likeness[:, column] = -1
    return match


def _held_weights(features: Features) -> Floats:
    """The held-out part of each row's weight: a seeded draw that ignores the order of the rows."""
    design, weights = features.design, features.design.weights
    if features.linear:  # values have no codes to hash, but a random projection tells them apart
        direction = np.random.default_rng(0).standard_normal((len(features.linear), 1))
        key = features.linear.scores(direction)[:, 0]
        order = row_order(design, key) if len(design.schema) else np.argsort(key)
    else:
        order = row_order(design)
    units = design.n if weights is None or not (weights % 1).any() else design.n_rows
    share = min(0.5, _MAX_HELD_OUT / units)
    rows, own = draw_folds(order, weights, [share], design.units)[0]
    held = np.zeros(design.n_rows)
    held[rows] = 1 if own is None else own
    return held
