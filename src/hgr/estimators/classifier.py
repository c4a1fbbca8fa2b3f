"""The Rényi classifier as a scikit-learn estimator."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin

from hgr.base.arrays import Array, Floats
from hgr.base.state import check, from_state, to_state
from hgr.classifier.classifier import (
    Classifier,
    ClassWeight,
    Penalty,
    Rule,
    Seed,
    classifier_of,
    decision_of,
    draw,
    is_deterministic,
    randomized_rule,
)
from hgr.cluster import Client
from hgr.core.encoding import Types, Weights
from hgr.core.schema import Schema, label_order
from hgr.core.values import Label, Values
from hgr.estimators.additive import AdditiveEstimator
from hgr.glm.interactions import PairChoice
from hgr.model.additive import label_array
from hgr.prepare.inputs import Data, Groups, Target
from hgr.prepare.problem import Problem
from hgr.prepare.targets import as_classes


class RenyiClassifier(ClassifierMixin, AdditiveEstimator):
    """Classify by the conditional that depends least on X among those with the data's marginals.

    Frames of numbers, labels, dates and gaps go in as they are. So do marginals and paths, with
    the target's name as y, and genotypes, whose SNPs are selected first.

    The probabilities come from a logistic fit on the same terms as h. With `ridge`, `smoothing`,
    `clip` or `calibrate` set, they come from h itself.

    Args:
        ridge: h's penalty on the columns' effects, in rows. "auto" chooses one for each column.
        smoothing: The same for the bends of numeric columns. `float("inf")` leaves none.
        pairs: "auto" adds the pairs of columns that help on held-out rows, where there are rows;
            True gives them to h too. False adds none, and a list of (name, name) just those.
        rule: `predict` names the likeliest class, or with "randomized" draws one by h².
        clip: Keep h within [0, 1] while fitting, which needs rows. False is plain least squares,
            which "auto" keeps on a small table if it makes no more held-out errors.
        calibrate: Map h to probabilities that hold on new rows. False cuts h to [0, 1] instead.
        class_weight: "balanced", or a weight for each class.
        types: "numeric", "categorical" or "ignore" for the columns to read otherwise.
        random_state: The seed of the randomised rule. Fitting is never random.

    Attributes:
        classes_: The classes, sorted.
        model_: The fitted `Classifier`.
        feature_importances_: Each column's share of the effects.
    """

    def __init__(
        self,
        *,
        ridge: Penalty = "auto",
        smoothing: Penalty = "auto",
        pairs: PairChoice = "auto",
        rule: Rule = "deterministic",
        clip: bool | Literal["auto"] = "auto",
        calibrate: bool = True,
        class_weight: ClassWeight = None,
        types: Types | None = None,
        random_state: Seed = None,
    ) -> None:
        self.ridge = ridge
        self.smoothing = smoothing
        self.pairs = pairs
        self.rule = rule
        self.clip = clip
        self.calibrate = calibrate
        self.class_weight = class_weight
        self.types = types
        self.random_state = random_state

    def fit(
        self,
        X: Data,
        y: Target = None,
        sample_weight: Weights = None,
        *,
        groups: Groups = None,
        client: Client | None = None,
    ) -> Self:
        """Fit anew. A weight of 2 is the row written twice; `client` reads files on a cluster."""
        is_deterministic(self.rule)
        self.model_ = self._fitted(
            self._prepare(X, y, sample_weight, client, classes=True, groups=groups)
        )
        self.classes_ = _like(self.model_.classes or (), y)
        return self

    def partial_fit(
        self,
        X: Data,
        y: Target,
        classes: ArrayLike | None = None,
        sample_weight: Weights = None,
        *,
        schema: Schema | None = None,
    ) -> Self:
        """Add a batch of rows, or marginals, to the pairwise counts, and fit from those.

        Labels and classes may first appear in any batch. Numbers are binned as in `schema`, or
        else as in the first batch, which should then be typical.
        """
        self._refuse_pairs_in_batches()
        self._see_batch(X, y, sample_weight, schema)
        self._drop("model_")
        assert self._seen is not None
        counts = self._seen.level_counts[self._seen.offsets[-2] : -1]
        known = {self._seen.schema[-1].labels[code] for code in counts.nonzero()[0]}
        for more in (classes, getattr(self, "classes_", None)):
            known |= set([] if more is None else np.asarray(more).tolist())
        self.classes_ = _like(tuple(sorted(known, key=label_order)), y)
        return self

    @cached_property
    def model_(self) -> Classifier:
        return self._fitted(self._prepare_seen())

    def _fitted(self, problem: Problem) -> Classifier:
        return classifier_of(
            problem,
            self.ridge,
            self.smoothing,
            self.pairs,
            self.clip,
            self.calibrate,
            self.class_weight,
        )

    @property
    def _predictor(self) -> Classifier:
        return self.model_

    def decision_function(self, X: Data) -> Floats:
        """The logits (rows, classes), or of two classes the second's log-odds."""
        model = self.model_.model
        return decision_of(
            self._for_all_classes(model.decisions(model.scores(self._rows(X))), -np.inf)
        )

    def predict_proba(self, X: Data) -> Floats:
        """The probability of each of `classes_`, for each row."""
        return self._for_all_classes(self.model_.predict_proba(self._rows(X)))

    def predict_log_proba(self, X: Data) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Data) -> Array:
        """Each row's class under `rule`."""
        if is_deterministic(self.rule):
            chosen = self.predict_proba(X).argmax(axis=1)
        else:
            chosen = draw(self.h(X), self.random_state)
        return np.asarray(self.classes_[chosen])

    def h(self, X: Data) -> Floats:
        """The separable function (rows, classes), before it is cut to [0, 1]."""
        return self._for_all_classes(self.model_.h(self._rows(X)))

    def randomized_proba(self, X: Data) -> Floats:
        """The chance that the randomised rule names each class."""
        return randomized_rule(self.h(X))

    def to_state(self) -> dict[str, Any]:
        state = super().to_state()
        classes = {"classes": self.classes_.tolist(), "dtype": self.classes_.dtype.str}
        if isinstance(self.class_weight, Mapping):  # as pairs, since JSON's keys are all text
            state["parameters"]["class_weight"] = to_state(dict(self.class_weight))
        return state | classes | {"model": to_state(self.model_)}

    def _restore(self, state: dict[str, Any]) -> None:
        self.model_ = from_state(Classifier, state["model"])
        if isinstance(weights := state["parameters"].get("class_weight"), list):
            self.class_weight = dict(weights)
        self.classes_ = np.array(state["classes"], np.dtype(state["dtype"]))
        check(self.classes_.ndim == 1, "the classes are not a list")
        self._for_all_classes(np.zeros((1, len(self.model_.classes or ()))))

    def _batch_target(self, values: Values, name: str) -> Values:
        return as_classes(values, name)

    def _for_all_classes(self, by_class: Floats, absent: float = 0.0) -> Floats:
        """With `absent` for the classes that `partial_fit` was told of and has not seen."""
        if by_class.shape[1] == len(self.classes_):
            return by_class
        full = np.full((len(by_class), len(self.classes_)), absent)
        places = [self.classes_.tolist().index(label) for label in self.model_.classes or ()]
        full[:, places] = by_class
        return full


def _like(classes: tuple[Label, ...], y: Target) -> Array:
    """The classes in y's own dtype, where NumPy has it."""
    dtype, labels = getattr(y, "dtype", None), label_array(classes)
    if isinstance(dtype, np.dtype) and dtype.kind in "iufb" and labels.dtype.kind in "iufb":
        return labels.astype(dtype)
    return labels.astype(object) if getattr(dtype, "kind", "") == "O" else labels
