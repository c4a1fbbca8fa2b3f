"""The regressor: an amount as a sum, or a product, of curves, labels and pairs."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from hgr.base.arrays import Floats, blocks_of
from hgr.base.display import Part
from hgr.base.state import check
from hgr.core.design import TableDesign
from hgr.core.marginals import Marginals
from hgr.errors import InputError
from hgr.glm.effects import centred, effects_of, model_of, with_gradients
from hgr.glm.families import identity, log
from hgr.glm.interactions import PairChoice, check_pairs
from hgr.glm.penalties import tune
from hgr.glm.predictor import Predictor
from hgr.glm.ridge import Primal, check_counted
from hgr.glm.search import search
from hgr.glm.solver import Posterior
from hgr.glm.terms import main_terms, most_features, stacked
from hgr.model.additive import AdditiveModel, NewData
from hgr.model.amounts import COVERAGES, AmountLink, Spread
from hgr.model.pairs import no_pairs
from hgr.prepare.problem import Problem

_LEAST_VARIATION = 0.02  # of a target about its mean, under which the two links cannot differ
Result = tuple[AdditiveModel, Spread, bool]


@dataclass(frozen=True, eq=False, repr=False)
class Regressor(Predictor):
    """A fitted regressor, with the `spread` of its errors."""

    spread: Spread = field(kw_only=True)

    @property
    def link(self) -> str:
        """Under "identity" the effects add, and under "log" they multiply."""
        return "identity" if self.model.amount_link.ceiling is None else "log"

    def predict(self, data: NewData) -> Floats:
        """The expected amount for each row."""
        return self.model.amounts(self.model.scores(data))

    def predict_interval(self, data: NewData, level: float = 0.9) -> Floats:
        """Bounds (rows, 2) that hold the amounts of this share of new rows."""
        link, amounts = self.model.amount_link, self.predict(data)
        reach = self.spread(amounts, level) * link.deviations(amounts)
        return link.allowed(np.column_stack([amounts - reach, amounts + reach]))

    def _parts(self) -> Iterator[Part]:
        return self._described(f"{self.link} link")

    def validate(self) -> None:
        check(self.classes is None and len(self.model.intercept) == 1, "a regressor has one output")


def regressor_of(problem: Problem, pairs: PairChoice = "auto") -> Regressor:
    """Fit a prepared table, or its marginals."""
    if problem.study is not None:
        raise InputError("The regressor takes tables: give genotypes to hgr.fit or hgr.select.")
    if problem.has_classes:
        raise InputError(
            f"The target {problem.target.key!r} holds labels, and a regressor needs numbers."
        )
    source = problem.with_target()
    check_pairs(pairs, source)
    if isinstance(source, Marginals):
        model, spread, converged = _from_marginals(problem, source)
    else:
        model, spread, converged = _from_rows(problem, source, pairs)
    model = with_gradients(model)
    return Regressor(
        model, problem.total, problem.left_out, problem.notes, converged, spread=spread
    )


def _moments(amounts: Floats, weights: Floats | None) -> tuple[float, float]:
    """The mean and standard deviation, without overflow."""
    size = np.abs(amounts).max()
    mean = np.average(amounts / size, weights=weights)
    return size * mean, size * np.average((amounts / size - mean) ** 2, weights=weights) ** 0.5


def _from_rows(problem: Problem, source: TableDesign, pairs: PairChoice) -> Result:
    amounts = problem.amounts
    assert amounts is not None
    if not np.isfinite(amounts).all():
        raise InputError(f"The target {problem.target.key!r} has infinite values.")
    (mean, deviation), nonnegative = _moments(amounts, source.weights), bool(amounts.min() >= 0)
    may_multiply = nonnegative and deviation > _LEAST_VARIATION * mean
    shift, scale = (0.0, mean) if may_multiply else (mean, deviation)
    y = (amounts[:, None] - shift) / scale
    found = search(source, y, [identity, log] if may_multiply else [identity], pairs)
    held = found.held_out()
    observed = shift + scale * held.y[:, 0]
    link = AmountLink(nonnegative)
    if found.fit.family is log:
        link, shift, scale = AmountLink(True, float(np.log(amounts.max()))), np.log(scale), 1.0
    intercept, values, errors = effects_of(found)
    counts = found.task.design.level_counts
    model = model_of(problem, shift + scale * intercept, scale * values, counts, found.pairs)
    predictions = link(shift + scale * held.scores[:, 0])
    misses = (observed - predictions) / link.deviations(predictions)
    spread = Spread.of(predictions, misses, held.weights)
    return replace(model, errors=scale * errors, amount_link=link), spread, found.fit.converged


def _from_marginals(problem: Problem, source: Marginals) -> Result:
    """Counts give least squares on the target's bins, and only the errors' variance."""
    from scipy.special import ndtri

    target, n, columns = problem.target, source.n, range(len(source.schema) - 1)
    problem.require_resolved_target()
    *own, by_bin = blocks_of(source.level_counts, source.offsets)
    check_counted(n, most_features(source.schema.columns[:-1], n))
    features, groups, kinds = stacked(main_terms(source.schema.columns[:-1], own))
    mean, scale = _moments(target.centres, by_bin[:-1])
    y = np.append((target.centres - mean) / scale, 0)[:, None]
    gram = features.gram(source, columns) * n
    cross = features.project(source.counts(columns, [len(columns)]) @ y)
    squares = n / (1 - target.unresolved)
    tuned = tune(Primal(gram, cross), cross, squares, n, groups, kinds, {})
    fit, counts = tuned.coefficients, np.concatenate(own)
    left = max(squares - 2 * np.vdot(fit, cross) + np.vdot(fit, gram @ fit), 0)
    noise = scale * (left / max(n - tuned.freedom, 1)) ** 0.5
    intercept, values = centred(features, fit, counts)
    model = replace(
        model_of(problem, mean + scale * intercept, scale * values, counts, no_pairs()),
        errors=noise * Posterior(gram[None], tuned.penalties, n).variances(features) ** 0.5,
        amount_link=AmountLink(bool(target.centres[0] >= 0 and not target.unresolved)),
    )
    sizes = noise * (1 + tuned.freedom / n) ** 0.5 * ndtri((1 + COVERAGES.clip(max=0.9999)) / 2)
    return model, Spread(np.array([mean]), sizes[None]), tuned.converged
