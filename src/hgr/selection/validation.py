"""How well a selection does on rows that took no part in it, and how many columns are worth it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hgr.base.arrays import Floats, Ints
from hgr.base.linalg import whitener
from hgr.base.progress import track
from hgr.base.threads import one_blas_thread, thread_map
from hgr.core.folds import Fold
from hgr.regression.folds import FOLDS, folds_of
from hgr.regression.least_squares import CountedRegression, Regression, RowRegression
from hgr.selection.search import Ranking, search

_ENOUGH_ROWS = 100_000  # held out; further folds would change only the third decimal
_CHECKING = "Checking on held-out rows"
_WORTH_THREADS = 5_000_000  # cells times columns chosen; under this, Python's own time is most
_EVERY_SIZE = 50  # larger selections are scored at a spread of sizes


@dataclass(frozen=True)
class Curve:
    """At each of `sizes`, from 0: the correlation, and the error as a share of that at size 0.

    `standard_errors[a, b]` is the standard error of the difference between two of those errors.
    """

    sizes: Ints
    correlations: Floats
    errors: Floats
    standard_errors: Floats
    rows: Ints | None = None  # of a study, with their held-out `scores` [row, size, output]
    scores: Floats | None = None

    def worthwhile_size(self) -> int:
        """The fewest columns within half a standard error, or half a percent, of the best.

        A whole standard error costs 0.007 of held-out R² on ten real tables. Without the floor
        they get 6% more columns for nothing, and a target with no noise gets its rounding fitted.
        """
        best = int(self.errors.argmin())
        least = self.errors[best]
        if 1 - least <= self.standard_errors[0, best]:
            return 0
        slack = np.maximum(
            self.standard_errors[best] / 2, max(0.005 * min(least, 1 - least), 1e-4 * (1 - least))
        )
        return int(self.sizes[np.argmax(self.errors <= least + slack)])


@one_blas_thread()
def held_out_curve(regression: RowRegression, size: int, fair: bool) -> Curve:
    """Choose and fit `size` columns anew without each fold, and score every leading part on it."""
    sizes = np.arange(size + 1)
    if size > _EVERY_SIZE:
        sizes = np.union1d(
            sizes[:_EVERY_SIZE], np.geomspace(_EVERY_SIZE, size, 30).round().astype(int)
        )
    moments, losses, products = (
        np.zeros((3, len(sizes))),
        np.zeros(len(sizes)),
        np.zeros((len(sizes),) * 2),
    )
    share = min(1 / FOLDS, 2 * _ENOUGH_ROWS / regression.n)
    count = min(FOLDS, math.ceil(_ENOUGH_ROWS / (share * regression.n)))
    folds, units = folds_of(regression, [share] * count)
    by_unit = []  # each unit's weight, and its sums of losses
    n, scores = 0.0, []
    fits: Iterable[tuple[RowRegression, Floats, Floats]]
    if (
        size * len(regression.y) * len(regression.sizes) < _WORTH_THREADS
        or regression.problem.study
    ):
        fits = map(partial(_without, regression, sizes, fair), track(folds, _CHECKING, len(folds)))
    else:
        fits = thread_map(partial(_without, regression, sizes, fair), folds, progress=_CHECKING)
    for (rows, _), (test, predicted, scorings) in zip(folds, fits, strict=True):
        scores += [predicted] * (regression.problem.study is not None)
        rest = test.y - predicted[:, 0]
        predicted = predicted - predicted[:, :1]
        weights = np.ones(len(rows)) if test.weights is None else test.weights
        loss = (((rest[:, None] - predicted) @ regression.target.whiten) ** 2).sum(axis=2)
        n, losses, products = (
            n + test.n,
            losses + weights @ loss,
            products + loss.T * weights @ loss,
        )
        if units is not None:
            order = np.argsort(units[rows], kind="stable")
            starts = np.flatnonzero(np.diff(units[rows][order], prepend=-1))
            by_unit.append(
                np.add.reduceat((weights[:, None] * np.c_[np.ones(len(loss)), loss])[order], starts)
            )
        f, g = np.einsum("isk,sk->is", predicted, scorings), rest @ scorings.T
        moments += [weights @ (f * g), weights @ (f * f), weights @ (g * g)]
    means = losses / n
    covariance = products / n - np.outer(means, means)
    if by_unit:  # the sandwich
        totals = np.concatenate(by_unit)
        excess = totals[:, 1:] - totals[:, :1] * means
        covariance = excess.T @ excess / n
    spread = (covariance.diagonal() + covariance.diagonal()[:, None] - 2 * covariance).clip(min=0)
    correlations = moments[0] / np.sqrt(moments[1] * moments[2]).clip(min=1e-300)
    scale = max(means[0], 1e-300)
    curve = Curve(sizes, correlations.clip(0, 1), means / scale, np.sqrt(spread / n) / scale)
    if not scores:
        return curve
    return replace(
        curve, rows=np.concatenate([rows for rows, _ in folds]), scores=np.concatenate(scores)
    )


def _without(
    regression: RowRegression, sizes: Ints, fair: bool, fold: Fold
) -> tuple[RowRegression, Floats, Floats]:
    """A fold's own regression, and at each size what the other rows give: its predictions
    [row, size, output], and the scoring of the classes, which is part of the model."""
    train, test = regression.split(*fold)
    ranking = search(train, int(sizes[-1]), fair=fair)
    reached, steps = np.minimum(sizes, len(ranking.columns)), ranking.steps()
    stack = np.stack([ranking.coefficients(m) for m in reached])
    predicted = test.predict(train, ranking.columns, stack).reshape(len(test.y), len(sizes), -1)
    fitted = np.concatenate([np.zeros((1, *steps.shape[1:])), steps.cumsum(axis=0)])[reached]
    return test, predicted, np.linalg.eigh(fitted)[1][:, :, -1] @ train.target.whiten.T


def corrected_curve(regression: CountedRegression, ranking: Ranking) -> Curve:
    """Without rows: each step keeps only what it adds beyond the best of as many noise columns."""
    steps, total, problem = ranking.steps(), regression.variance.trace(), regression.problem
    gains = np.trace(steps, axis1=1, axis2=2)
    free = (regression.n - 1 - regression.rank - ranking.offsets[1:]).clip(min=1e-9)
    # Where the columns' counts with each other hold rows that the target's lack, what earlier
    # columns explain is taken out inexactly, and is noise to later ones.
    earlier = regression.target.width - total + gains.cumsum() - gains
    noise = (total - gains.cumsum()).clip(min=0) + problem.without_target * earlier
    # A column must pass the best of the noise columns, and what fitting it costs on new rows.
    cost = 2 * regression.sizes[ranking.columns] * regression.target.width
    chance = (
        np.maximum(regression.by_chance(ranking.columns), cost)
        * noise
        / free
        / regression.target.width
    )
    kept = 1 - chance * (not problem.is_population) / gains.clip(min=1e-300)
    size = int(np.flatnonzero(kept > 0).max(initial=-1)) + 1
    if size and not (problem.is_population or _would_hold(regression, ranking, size)):
        kept[:] = 0
    fitted = np.concatenate(
        [np.zeros((1, *regression.variance.shape)), steps * kept.clip(min=0)[:, None, None]]
    ).cumsum(axis=0)
    errors = 1 - np.trace(fitted, axis1=1, axis2=2) / total
    correlations = top_correlations(regression, fitted)
    return Curve(np.arange(len(fitted)), correlations, errors, np.zeros((len(fitted),) * 2))


def _would_hold(regression: CountedRegression, ranking: Ranking, size: int) -> bool:
    """Whether `size` columns would beat none on held-out rows by a standard error, as rows must.

    It would gain what it explains less Mallows' penalty. The error is large where the gain rests on
    a few rows, which each column's table with the target tells.
    """
    source, n, columns = regression.problem.source, regression.n, ranking.columns
    effects = regression.features.expand(ranking.coefficients(size), columns)
    table = source.counts(columns, [len(source.schema) - 1])
    explained, total = ranking.steps()[:size].sum(axis=0).trace(), regression.variance.trace()
    left = max(total - explained, 0) / regression.target.width
    squares = np.vdot(table, (effects @ regression.by_code.T) ** 2) / n * left
    return bool(
        explained - 2 * left * ranking.offsets[size] * regression.target.width / n
        > 2 * np.sqrt(squares / n)
    )


def top_correlations(regression: Regression, fitted: Floats) -> Floats:
    """The top canonical correlation, given the covariates, of each of a stack of covariances."""
    whiten = whitener(regression.variance)
    return np.asarray(np.sqrt(np.linalg.eigvalsh(whiten.T @ fitted @ whiten)[:, -1].clip(0, 1)))
