"""How well a selection does on rows that took no part in it, and how many columns are worth it."""

from dataclasses import dataclass

import numpy as np

from hgr.base.arrays import Floats, Ints
from hgr.base.progress import track
from hgr.core.design import TableDesign
from hgr.core.folds import draw_folds, row_order
from hgr.regression.problem import Problem, RowProblem
from hgr.regression.solver import penalty_weights
from hgr.selection.search import Ranking, search

FOLDS = 5
_ENOUGH_ROWS = 100_000  # held out; further folds would change only the third decimal
_EVERY_SIZE = 50  # larger selections are scored at a spread of sizes


@dataclass(frozen=True)
class Curve:
    """At each of `sizes`, from 0: the correlation, and the error as a share of that at size 0.

    `doubts[a, b]` is the standard error of the difference between two of those errors.
    """

    sizes: Ints
    correlations: Floats
    errors: Floats
    doubts: Floats

    def worthwhile_size(self) -> int:
        """The fewest columns that come within doubt, or within half a percent, of the best."""
        best = int(self.errors.argmin())
        least = self.errors[best]
        if 1 - least <= self.doubts[0, best]:
            return 0
        slack = np.maximum(
            self.doubts[best] / 2, max(0.005 * min(least, 1 - least), 1e-4 * (1 - least))
        )
        return int(self.sizes[np.argmax(self.errors <= least + slack)])


def held_out_curve(problem: RowProblem, size: int, fair: bool) -> Curve:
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
    drawn = draw_folds(_row_order(problem), problem.weights, [1 / FOLDS] * FOLDS)
    folds = [fold for fold in drawn if len(fold[0])]
    folds = folds[: -(-_ENOUGH_ROWS // len(folds[0][0]))]
    n = 0.0
    for rows, row_weights in track(folds, "Checking on held-out rows", len(folds)):
        train, test = problem.split(rows, row_weights)
        ranking = search(train, size, fair=fair, thorough=False)
        reached = np.minimum(sizes, len(ranking.columns))
        stack = np.stack([ranking.coefficients(m) for m in reached])
        predicted = test.predict(train.effects(ranking.columns, stack)).reshape(
            len(rows), len(sizes), -1
        )
        rest = test.y - predicted[:, 0]
        predicted = predicted - predicted[:, :1]
        weights = np.ones(len(rows)) if test.weights is None else test.weights
        loss = (((rest[:, None] - predicted) @ problem.target.whiten) ** 2).sum(axis=2)
        n, losses, products = (
            n + test.n,
            losses + weights @ loss,
            products + loss.T * weights @ loss,
        )
        # The scoring of the classes is part of the model, so it too comes from the other folds.
        steps = ranking.steps()
        fitted = np.concatenate([np.zeros((1, *steps.shape[1:])), steps.cumsum(axis=0)])[reached]
        scorings = np.linalg.eigh(fitted)[1][:, :, -1] @ train.target.whiten.T
        f, g = np.einsum("isk,sk->is", predicted, scorings), rest @ scorings.T
        moments += [weights @ (f * g), weights @ (f * f), weights @ (g * g)]
    means = losses / n
    covariance = products / n - np.outer(means, means)
    spread = (covariance.diagonal() + covariance.diagonal()[:, None] - 2 * covariance).clip(min=0)
    correlations = moments[0] / np.sqrt(moments[1] * moments[2]).clip(min=1e-300)
    scale = max(means[0], 1e-300)
    return Curve(sizes, correlations.clip(0, 1), means / scale, np.sqrt(spread / n) / scale)


def corrected_curve(problem: Problem, ranking: Ranking) -> Curve:
    """Without rows: each step keeps only what it adds beyond the best of as many noise columns."""
    steps, total = ranking.steps(), problem.variance.trace()
    gains = np.trace(steps, axis1=1, axis2=2)
    free = (problem.n - 1 - problem.rank - ranking.offsets[1:]).clip(min=1e-9)
    noise = (total - gains.cumsum()).clip(min=0) / free / problem.target.width
    chance = penalty_weights(problem)[ranking.columns] ** 2 * noise
    if problem.n <= 1 + 1e-6:  # a population's marginals hold no chance
        chance[:] = 0
    steps = steps * (1 - chance / gains.clip(min=1e-300)).clip(min=0)[:, None, None]
    fitted = np.concatenate([np.zeros((1, *steps.shape[1:])), steps.cumsum(axis=0)])
    errors = 1 - np.trace(fitted, axis1=1, axis2=2) / total
    correlations = top_correlations(problem, fitted)
    return Curve(np.arange(len(fitted)), correlations, errors, np.zeros((len(fitted),) * 2))


def top_correlations(problem: Problem, fitted: Floats) -> Floats:
    """The top canonical correlation, given the covariates, of each of a stack of covariances."""
    values, vectors = np.linalg.eigh(problem.variance)
    whiten = vectors[:, values > 1e-10] / np.sqrt(values[values > 1e-10])
    return np.asarray(np.sqrt(np.linalg.eigvalsh(whiten.T @ fitted @ whiten)[:, -1].clip(0, 1)))


def _row_order(problem: RowProblem) -> Ints:
    """Rows by target, and within one value in an order that follows from their content."""
    y = problem.y
    if problem.target.classes is None:
        strata = y[:, 0]
    else:
        # Classes by frequency, so that their names do not move the rows.
        y = np.column_stack([1 - y[:, 0], y]) if y.shape[1] == 1 else y
        counts = y.sum(axis=0) if problem.weights is None else problem.weights @ y
        strata = (y @ np.argsort(np.argsort(-counts, kind="stable"))).astype(np.int16)
    if isinstance(problem.design, TableDesign):
        return row_order(problem.design, strata)
    # People are told apart by how rare their genotypes are, which no swap of alleles changes.
    snps = np.arange(0, len(problem.sizes), len(problem.sizes) // 200 + 1)
    keys = problem.design.level_counts[snps].reshape(-1, 1).astype(np.int64) ** 3 % 1_000_003
    return np.lexsort(
        (problem.design.scores(keys.astype(np.float64), snps)[:, 0].round() % 10_007, strata)
    )
