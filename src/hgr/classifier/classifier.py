"""The Rényi classifier: regress the classes on the levels, and turn h into a probability."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np
import polars as pl

from hgr.base.arrays import Array, Floats
from hgr.base.state import check
from hgr.base.text import text_table
from hgr.classifier.training import train
from hgr.cluster import Client
from hgr.core.encoding import Types, Weights
from hgr.core.frames import Name, take_rows
from hgr.errors import InputError
from hgr.model.additive import AdditiveModel, Fitted, NewData
from hgr.model.link import clipped
from hgr.prepare.inputs import Data, Target, prepare, require_target
from hgr.prepare.problem import Problem
from hgr.selection.select import select_columns

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Rule = Literal["deterministic", "randomized"]
Penalty = float | Literal["auto"]
PairChoice = bool | Sequence[tuple[str, str]]
Seed = int | np.random.Generator | np.random.RandomState | None

MAX_CLASSES = 500


@dataclass(frozen=True, eq=False, repr=False)
class Classifier(Fitted):
    """A fitted classifier, whose `model` gives h and links it to probabilities."""

    model: AdditiveModel
    n: float
    left_out: dict[Name, str]
    notes: tuple[str, ...] = ()
    converged: bool = True

    def predict(self, data: NewData, rule: Rule = "deterministic", seed: Seed = None) -> Array:
        """The likeliest class, or one drawn by the randomised rule."""
        if is_deterministic(rule):
            return self.classify(data)
        return self.model.labels(draw(self.h(data), seed))

    def effects(self) -> pl.DataFrame:
        """What each level adds to h of each class, with the strongest column first."""
        return self.model.effects(ranked=True)

    def to_frame(self) -> pl.DataFrame:
        """The standard deviation of each column's effect on h, strongest first."""
        names = self.model.terms.names if self.model.panel is None else self.columns
        strengths = self.model.strengths()
        frame = pl.DataFrame(
            [pl.Series("column", names, pl.String), pl.Series("strength", strengths)]
        )
        return take_rows(frame, np.argsort(-strengths, kind="stable"))

    def plot(self, columns: Sequence[Name] | None = None) -> "Figure":
        """The effects of these columns, or of the strongest."""
        return self.model.plot(columns, ranked=True)

    def __repr__(self) -> str:
        state = "" if self.converged else ", not converged"
        about = f"{self.target} ({len(self.classes or ())} classes) from {self.n:,.0f} rows{state}"
        return f"Classifier of {about}\n{text_table(self.to_frame(), 10)}"

    def validate(self) -> None:
        check(self.classes, "a classifier needs classes")


def fit_classifier(
    data: Data,
    target: Target = None,
    *,
    ridge: Penalty = "auto",
    smoothing: Penalty = "auto",
    pairs: PairChoice = False,
    clip: bool | Literal["auto"] = "auto",
    calibrate: bool = True,
    weights: Weights = None,
    types: Types | None = None,
    client: Client | None = None,
) -> Classifier:
    """Fit the classifier to a table or its marginals, or to the SNPs that `select` finds.

    `ridge` penalises the columns' effects and `smoothing` the bends of numeric ones; "auto"
    chooses both for each column. `pairs=True` adds pairs of columns, or name the pairs. `clip`
    fits the least dependent h within [0, 1], which needs rows; "auto" lets a small table keep
    plain least squares if that makes no more held-out errors. `calibrate=False` takes h itself,
    cut to [0, 1], as the probability.
    """
    require_target(data, target)
    problem = prepare(
        data, target, weights=weights, types=types, client=client, packed=True, classes=True
    )
    return classifier_of(problem, ridge, smoothing, pairs, clip, calibrate)


def classifier_of(
    problem: Problem,
    ridge: Penalty = "auto",
    smoothing: Penalty = "auto",
    pairs: PairChoice = False,
    clip: bool | Literal["auto"] = "auto",
    calibrate: bool = True,
) -> Classifier:
    """`fit_classifier` on a prepared problem."""
    for option, penalty in (("ridge", ridge), ("smoothing", smoothing)):
        if penalty != "auto" and not (
            isinstance(penalty, int | float | np.number) and penalty >= 0
        ):
            raise InputError(f"{option} must be 'auto' or a number of at least 0, not {penalty!r}.")
    if clip not in (True, False, "auto"):
        raise InputError(f"clip must be True, False or 'auto', not {clip!r}.")
    problem, name = problem.as_classes(), problem.target.key
    if problem.study is not None:
        if pairs or (ridge, smoothing) != ("auto", "auto"):
            raise InputError("Pairs, ridge and smoothing apply to tables, not to genotypes.")
        found = select_columns(problem, None, as_stated=True)
        model, converged = found.model, found.converged
    else:
        if len(problem.classes) > MAX_CLASSES:
            raise InputError(
                f"The target {name!r} looks continuous, with {len(problem.classes):,} "
                f"different values: a classifier takes at most {MAX_CLASSES} classes."
            )
        fit = train(problem.with_target(), ridge, smoothing, pairs, clip)
        model = replace(
            problem.model(problem.usable, fit.intercept, fit.values),
            numeric=False, classes=problem.classes, counts=fit.counts, link=fit.link,
            pairs=fit.pairs,
        )  # fmt: skip
        converged = fit.converged
    model = model if calibrate else replace(model, link=None)
    return Classifier(model, problem.n, problem.left_out, problem.notes, converged)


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
