"""Additive log-odds from pairwise counts alone, where no link can be fitted to rows.

Each column's table with the target gives that column's own logistic curve. Summing the curves is
naive Bayes, which counts twice what the columns share. So the curves are solved against the
features' covariance within the classes, as linear discriminant analysis solves the class means.
That is right both for columns that are independent within each class, whatever their shapes, and
for normal columns, whatever their correlations.
"""

from collections.abc import Sequence

import numpy as np

from hgr.base.arrays import Floats, Ints, offsets_of
from hgr.base.newton import Local, minimise
from hgr.core.basis import Whitening
from hgr.core.schema import Column
from hgr.glm.penalties import SMOOTH
from hgr.glm.ridge import Factor
from hgr.model.link import softmax_and_log_sum

# Multiples of the penalties of h, which must curve toward 0 and 1 where the log-odds need not.
_ON_MAIN, _ON_SMOOTH = 4, 10
# The share of its own covariance that is added to each column's: a pull toward naive Bayes, which
# keeps a column that all but names the class from cancelling the others.
_SHRINKAGE = 0.01
Curve = tuple[Floats, Floats, bool]  # coefficients, each level's logits, and whether it converged


def log_odds(
    columns: Sequence[Column],
    features: Whitening,
    table: Floats,
    gram: Floats,
    coefficients: Floats,
    penalties: Floats,
    kinds: Ints,
) -> tuple[Floats, Floats, bool]:
    """Values (levels, classes) and a bias that add up to log P(x | class), and if they converged.

    `table` holds the counts (levels, classes). The other arrays are those of the classes' ridge
    regression on the centred `features`.
    """
    offsets = offsets_of([column.width for column in columns])
    totals = table[: offsets[1]].sum(axis=0)
    sums = features.project(table - np.outer(table.sum(axis=1), totals / totals.sum()))
    # Tables that were rounded, or counted on different rows, can explain more than everything.
    # The excess measures the error in `within`, which the shrinkage must then outweigh.
    explained = np.linalg.eigvalsh(sums.T @ coefficients / np.sqrt(np.outer(totals, totals)))[-1]
    excess = max(explained - 1, 0)
    within = gram - sums / totals @ sums.T / (1 + excess)
    penalties = penalties * np.where(kinds == SMOOTH, _ON_SMOOTH, _ON_MAIN)
    right, log_counts, converged = np.empty(sums.shape), np.full(table.shape, -1e3), True
    for j, (column, basis) in enumerate(zip(columns, features.bases, strict=True)):
        span = slice(*features.offsets[j : j + 2])
        used = np.flatnonzero(table[offsets[j] : offsets[j + 1]].any(axis=1))
        counts = table[offsets[j] + used]
        fit = _label_effects if column.kind == "categorical" else _curve
        own, logits, reached = fit(basis[used], counts, penalties[span])
        within[span, span] += (_SHRINKAGE + 3 * excess) * gram[span, span]
        right[span] = within[span, span] @ own + penalties[span, None] * own
        normaliser = softmax_and_log_sum(logits.T)[1] - np.log(counts.sum(axis=1))
        log_counts[offsets[j] + used] = logits - normaliser[:, None]
        converged &= reached
    values = features.expand(Factor(within, penalties).solve(right[:, 1:]))
    values = np.column_stack([-values.sum(axis=1), values])  # the classes' logits sum to 0
    return values, -_log_normalisers(values, log_counts, offsets), converged


def _label_effects(basis: Floats, counts: Floats, penalties: Floats) -> Curve:
    """The log rates, after the ridge has shrunk the rates. Newton would cost levels³ a class."""
    # A penalty on labels is twice as many rows at each level, of the levels' mean rates.
    prior, sizes = 2 * penalties.max(initial=1e-6), counts.sum(axis=1, keepdims=True)
    mean = (counts / (sizes + prior)).sum(axis=0)
    logs = np.log(counts + prior * mean / mean.sum())
    logs -= logs.mean(axis=1, keepdims=True)
    return 2 * basis.T @ (logs - logs.mean(axis=0)), logs, True


def _curve(basis: Floats, counts: Floats, penalties: Floats) -> Curve:
    """The multinomial ridge regression on one column."""
    sizes, shares, classes = counts.sum(axis=1), counts.sum(axis=0) / counts.sum(), counts.shape[1]
    basis = np.column_stack([np.ones(len(basis)), basis])
    # The likelihood's curvature is that of least squares times the variance of a class.
    penalties = np.append(1e-9, penalties) * (1 - shares @ shares) / (classes - 1)
    observed, ridge = counts.T @ basis, np.diag(penalties)

    def evaluate(point: Floats) -> Local:
        rates, normaliser = softmax_and_log_sum(point @ basis.T)
        expected, pull = rates * sizes, point * penalties
        gradient = expected @ basis - observed + pull
        # A Hessian for each class alone. The factor makes up for those between the classes,
        # exactly if there are two.
        curvature = expected * (1 - rates) * (classes / (classes - 1))
        step = np.linalg.solve(basis.T * curvature[:, None] @ basis + ridge, gradient[..., None])
        step = step[..., 0] - step[..., 0].mean(axis=0)
        return sizes @ normaliser + np.vdot(pull / 2 - observed, point), gradient, step

    start = np.zeros(observed.shape)
    start[:, 0] = np.log(shares)
    point, converged = minimise(evaluate, start, 1e-4, "A column's logistic curve")
    return point[:, 1:].T, basis @ point.T, converged


def _log_normalisers(values: Floats, log_counts: Floats, offsets: Ints) -> Floats:
    """The log of each class's mean of exp(score), under the geometric mean of the classes' laws.

    That is the integral of the mean score along the geometric path from that law to the class's.
    A mean needs only each column's law, which is taken to follow a geometric path of its own.
    """
    centre, total = log_counts.mean(axis=1, keepdims=True), np.zeros(values.shape[1])
    for node, weight in zip(*np.polynomial.legendre.leggauss(5), strict=True):
        counts = np.exp(centre + (node + 1) / 2 * (log_counts - centre))
        sums, sizes = (np.add.reduceat(part, offsets[:-1]) for part in (counts * values, counts))
        total += weight / 2 * (sums / sizes).sum(axis=0)
    return total
