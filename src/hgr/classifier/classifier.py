"""The Rényi classifier: the separable function h, and beside it log-odds on the same terms."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from hgr.base.arrays import Array, Floats
from hgr.base.display import Part
from hgr.base.state import check
from hgr.classifier.training import train
from hgr.cluster import Client
from hgr.core.design import TableDesign
from hgr.core.encoding import Types, Weights
from hgr.core.values import Label
from hgr.errors import InputError
from hgr.glm.effects import effects_of, model_of, with_gradients
from hgr.glm.families import class_targets, logit
from hgr.glm.interactions import PairChoice, check_pairs
from hgr.glm.predictor import Predictor
from hgr.glm.search import Found, search
from hgr.model.additive import AdditiveModel, NewData
from hgr.model.link import Link, clipped, link_from_rows
from hgr.model.pairs import no_pairs
from hgr.prepare.inputs import Data, Groups, Target, prepare, require_target
from hgr.prepare.problem import Problem
from hgr.selection.select import select_columns

Rule = Literal["deterministic", "randomized"]
Penalty = float | Literal["auto"]
ClassWeight = Literal["balanced"] | Mapping[Label, float] | None
Seed = int | np.random.Generator | np.random.RandomState | None

MAX_CLASSES = 500
_MAX_CELLS = 100_000_000  # rows x classes, at about 100 bytes each


@dataclass(frozen=True, eq=False, repr=False)
class Classifier(Predictor):
    """A fitted classifier, whose `model` gives h and the probabilities."""

    def predict(self, data: NewData, rule: Rule = "deterministic", seed: Seed = None) -> Array:
        """The likeliest class, or one drawn by the randomised rule."""
        if is_deterministic(rule):
            return self.classify(data)
        return self.model.labels(draw(self.h(data), seed))

    def decision_function(self, data: NewData) -> Floats:
        """The logits (rows, classes), or of two classes the second's log-odds. With no link, h."""
        return decision_of(self.model.decisions(self.model.scores(data)))

    def _parts(self) -> Iterator[Part]:
        return self._described(f"{len(self.classes or ())} classes")

    def validate(self) -> None:
        check(self.classes, "a classifier needs classes")


def fit_classifier(
    data: Data,
    target: Target = None,
    *,
    ridge: Penalty = "auto",
    smoothing: Penalty = "auto",
    pairs: PairChoice = "auto",
    clip: bool | Literal["auto"] = "auto",
    calibrate: bool = True,
    class_weight: ClassWeight = None,
    weights: Weights = None,
    groups: Groups = None,
    types: Types | None = None,
    client: Client | None = None,
) -> Classifier:
    """Fit the classifier to a table or its marginals, or to the SNPs that `select` finds.

    The probabilities come from a logistic fit, with the pairs of columns that help on held-out
    rows; `pairs` may also be False, or name the pairs. `class_weight` is "balanced" or a weight
    for each class.

    The other options are those of h, and with any of them set the probabilities come from h too.
    `ridge` penalises the columns' effects and `smoothing` the bends of numeric ones. `clip` fits
    the least dependent h within [0, 1], which needs rows; "auto" lets a small table keep plain
    least squares if that makes no more held-out errors. `calibrate=False` takes h itself, cut to
    [0, 1], as the probability. h has pairs only if they are asked for.
    """
    require_target(data, target)
    problem = prepare(
        data,
        target,
        weights=weights,
        groups=groups,
        types=types,
        client=client,
        packed=True,
        classes=True,
    )
    return classifier_of(problem, ridge, smoothing, pairs, clip, calibrate, class_weight)


def classifier_of(
    problem: Problem,
    ridge: Penalty = "auto",
    smoothing: Penalty = "auto",
    pairs: PairChoice = "auto",
    clip: bool | Literal["auto"] = "auto",
    calibrate: bool = True,
    class_weight: ClassWeight = None,
) -> Classifier:
    """`fit_classifier` on a prepared problem."""
    for option, penalty in (("ridge", ridge), ("smoothing", smoothing)):
        if penalty != "auto" and not (
            isinstance(penalty, int | float | np.number) and penalty >= 0
        ):
            raise InputError(f"{option} must be 'auto' or a number of at least 0, not {penalty!r}.")
    if clip not in (True, False, "auto"):
        raise InputError(f"clip must be True, False or 'auto', not {clip!r}.")
    problem = problem.as_classes()
    check_pairs(pairs, problem.source)
    factors = _class_factors(problem, class_weight)
    if problem.study is not None:
        if (pairs and pairs != "auto") or (ridge, smoothing) != ("auto", "auto"):
            raise InputError("Pairs, ridge and smoothing apply to tables, not to genotypes.")
        found = select_columns(problem, None, as_stated=True)
        model, converged = found.model, found.converged
    elif len(problem.classes) > MAX_CLASSES:
        raise InputError(
            f"The target {problem.target.key!r} looks continuous, with {len(problem.classes):,} "
            f"different values: a classifier takes at most {MAX_CLASSES} classes."
        )
    else:
        by_h = not calibrate or (ridge, smoothing, clip) != ("auto",) * 3
        model, converged = _of_table(problem, ridge, smoothing, pairs, clip, by_h, factors)
    model = model if calibrate else replace(model, link=None)
    has_rows = problem.study is None and isinstance(problem.source, TableDesign)
    if factors is not None and not has_rows:
        if model.link is None:
            raise InputError("class_weight needs a table's rows, or else calibrate=True.")
        model = replace(model, link=replace(model.link, bias=model.link.bias + np.log(factors)))
    return Classifier(model, problem.total, problem.left_out, problem.notes, converged)


def _of_table(
    problem: Problem,
    ridge: Penalty,
    smoothing: Penalty,
    pairs: PairChoice,
    clip: bool | str,
    by_h: bool,
    factors: Floats | None,
) -> tuple[AdditiveModel, bool]:
    source, found, asked = problem.with_target(), None, bool(pairs) and pairs != "auto"
    if isinstance(source, TableDesign):
        if (count := len(problem.classes)) > 2 and source.n_rows * count > _MAX_CELLS:
            raise InputError(
                f"With {count} classes a fit takes {_MAX_CELLS // count:,} rows, not "
                f"{source.n_rows:,}: fit to a sample, or to `hgr.marginals` of them all."
            )
        if asked or not by_h:
            found = search(source, class_targets(source.codes[-1]), [logit], pairs)
        if factors is not None:
            by_row = factors[np.searchsorted(problem.target_counts.nonzero()[0], source.codes[-1])]
            weights = by_row if source.weights is None else by_row * source.weights
            source = replace(source, weights=weights, counted=None)
    h = train(source, ridge, smoothing, clip, found if asked else None)
    if found is None or by_h:
        model = model_of(
            problem, h.intercept, h.values, h.counts, found.pairs if found else no_pairs()
        )
        model = replace(model, link=h.link)
    else:
        model = _beside(problem, h.intercept, h.values, found, factors)
    converged = h.converged and (found is None or found.fit.converged)
    return replace(model, numeric=False, classes=problem.classes), converged


def _beside(
    problem: Problem, intercept: Floats, values: Floats, found: Found, factors: Floats | None
) -> AdditiveModel:
    """The model whose outputs are this h, and then the logits.

    Weighing a class by w multiplies its odds by w, so the logits are fitted without class weights,
    which would only add noise, and then moved.
    """
    count, (constant, logits, errors) = len(intercept), effects_of(found)
    if count == 2:
        constant, logits = _both(constant), _both(logits)
    slope, bias = _calibration(found, count)
    values = np.hstack([np.pad(values, ((0, len(logits) - len(values)), (0, 0))), logits])
    counts = found.task.design.level_counts
    model = model_of(problem, np.append(intercept, constant), values, counts, found.pairs)
    bias = bias if factors is None else bias + np.log(factors)
    link = Link(slope * np.eye(2 * count, count, -count), bias)
    model = replace(model, link=link, errors=slope * errors)
    return with_gradients(model, slice(count, None))


def _both(log_odds: Floats) -> Floats:
    """The two classes' logits."""
    return np.asarray(log_odds * [-0.5, 0.5])


def _calibration(found: Found, count: int) -> tuple[float, Floats]:
    """A slope and biases for the logits, if held-out rows plainly ask for them. Where classes all
    but separate, the penalties leave the logits too small."""
    if found.held_out_of_all:
        held = found.held_out()
        scores, y = held.scores, held.y
        if count == 2:
            scores, y = _both(scores), np.hstack([1 - y, y])
        link = link_from_rows(scores.T / 3, y.argmax(axis=1), held.weights)  # it starts at slope 3
        if replace(held, losses=logit(link.logits(scores / 3), y)[0]).beats(held, 2):
            return link.slopes[0, 0] / 3, link.bias
    return 1.0, np.zeros(count)


def _class_factors(problem: Problem, class_weight: ClassWeight) -> Floats | None:
    """Each class's weight, scaled to leave the rows' total as it is."""
    if class_weight is None:
        return None
    counts = problem.target_counts[problem.target_counts > 0]
    if isinstance(class_weight, Mapping):
        unknown = [label for label in class_weight if label not in problem.classes]
        # As in scikit-learn, a fold may lack a class if every class that it has is listed.
        if unknown and not set(problem.classes) <= set(class_weight):
            raise InputError(f"class_weight names {unknown[0]!r}, which is not a class.")
        factors = np.array([class_weight.get(label, 1) for label in problem.classes], np.float64)
        if not (np.isfinite(factors).all() and factors.min() >= 0 and factors.any()):
            raise InputError("Class weights must be finite, at least 0, and not all 0.")
        factors = factors.clip(min=1e-12 * factors.max())
    elif class_weight == "balanced":
        factors = 1 / counts
    else:
        raise InputError(f"class_weight must be 'balanced' or a dict, not {class_weight!r}.")
    return np.asarray(factors * counts.sum() / (factors @ counts))


def decision_of(by_class: Floats) -> Floats:
    """Of two classes, scikit-learn takes one number: how far the second is ahead."""
    return by_class[:, 1] - by_class[:, 0] if by_class.shape[1] == 2 else by_class


def is_deterministic(rule: str) -> bool:
    if rule not in ("deterministic", "randomized", "randomised"):
        raise InputError(f"The rule must be 'deterministic' or 'randomized', not {rule!r}.")
    return rule == "deterministic"


def randomized_rule(h: Floats) -> Floats:
    """The chance that the randomised rule names each class: in proportion to h²."""
    return clipped(h.clip(0, 1) ** 2)


def draw(h: Floats, seed: Seed) -> Array:
    """Each row's class under the randomised rule, as a position among the classes."""
    ends = randomized_rule(h).cumsum(axis=1)[:, :-1]
    random = seed if isinstance(seed, np.random.RandomState) else np.random.default_rng(seed)
    return np.asarray((random.random((len(h), 1)) >= ends).sum(axis=1))
