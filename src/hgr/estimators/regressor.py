"""The regressor as a scikit-learn estimator."""

from functools import cached_property
from typing import Any, Self

from sklearn.base import RegressorMixin

from hgr.base.arrays import Floats
from hgr.base.state import from_state, to_state
from hgr.cluster import Client
from hgr.core.encoding import Types, Weights
from hgr.core.schema import Schema
from hgr.core.values import Values, as_numbers
from hgr.estimators.additive import AdditiveEstimator
from hgr.glm.interactions import PairChoice
from hgr.glm.regressor import Regressor, regressor_of
from hgr.prepare.inputs import Data, Groups, Target


class RenyiRegressor(RegressorMixin, AdditiveEstimator):
    """Predict an amount from a curve for each number, a value for each label, and tables for pairs.

    The effects add, or multiply if that does better on held-out rows. Frames of numbers, labels,
    dates and gaps go in as they are. So do marginals and paths, with the target's name as y.

    Args:
        pairs: "auto" adds the pairs of columns that help on held-out rows, where there are rows.
            False adds none, and a list of (name, name) just those.
        types: "numeric", "categorical" or "ignore" for the columns to read otherwise.

    Attributes:
        model_: The fitted `Regressor`.
        feature_importances_: Each column's share of the effects.
    """

    def __init__(self, *, pairs: PairChoice = "auto", types: Types | None = None) -> None:
        self.pairs = pairs
        self.types = types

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
        problem = self._prepare(X, y, sample_weight, client, classes=False, groups=groups)
        self.model_ = regressor_of(problem, self.pairs)
        return self

    def partial_fit(
        self, X: Data, y: Target, sample_weight: Weights = None, *, schema: Schema | None = None
    ) -> Self:
        """Add a batch of rows, or marginals, to the pairwise counts, and fit from those.

        Numbers are binned as in `schema`, or else as in the first batch, which should be typical.
        """
        self._refuse_pairs_in_batches()
        self._see_batch(X, y, sample_weight, schema)
        self._drop("model_")
        return self

    @cached_property
    def model_(self) -> Regressor:
        return regressor_of(self._prepare_seen(), self.pairs)

    @property
    def _predictor(self) -> Regressor:
        return self.model_

    def predict(self, X: Data) -> Floats:
        """The expected amount for each row."""
        return self.model_.predict(self._rows(X))

    def predict_interval(self, X: Data, level: float = 0.9) -> Floats:
        """Bounds (rows, 2) that hold the amounts of this share of new rows."""
        return self.model_.predict_interval(self._rows(X), level)

    def to_state(self) -> dict[str, Any]:
        return super().to_state() | {"model": to_state(self.model_)}

    def _restore(self, state: dict[str, Any]) -> None:
        self.model_ = from_state(Regressor, state["model"])

    def _batch_target(self, values: Values, name: str) -> Values:
        return as_numbers(values, name)
