"""What the classifier and the regressor share as estimators."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
import polars as pl

from hgr.base.arrays import Floats
from hgr.base.display import like
from hgr.core.frames import Name
from hgr.core.values import Label
from hgr.errors import InputError
from hgr.estimators.base import SupervisedEstimator
from hgr.genome.genotypes import Genotypes
from hgr.glm.interactions import PairChoice
from hgr.glm.predictor import Predictor
from hgr.model.additive import NewData
from hgr.prepare.inputs import Data

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class AdditiveEstimator(SupervisedEstimator):
    """An estimator whose `model_` has an effect for every column."""

    pairs: PairChoice

    @property
    def _predictor(self) -> Predictor:
        raise NotImplementedError

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of the terms' strengths, with half of each of its pairs'."""
        model = self._predictor.model
        if model.panel is not None:
            raise AttributeError("A fit on genotypes has its SNPs' strengths in model_.to_frame().")
        own, paired = np.split(model.strengths(), [len(model.schema)])
        np.add.at(own, model.pairs.columns, paired[:, None] / 2)
        shares = dict(zip(model.schema.names, own / max(own.sum(), 1e-300), strict=True))
        return np.array([shares.get(name, 0.0) for name in self._columns])

    def explain(self, X: Data, *, label: Label | None = None) -> pl.DataFrame:
        """What each term adds to each row's score. Of several classes, it is the score of `label`
        or else of the row's likeliest."""
        return cast(pl.DataFrame, like(X, self._predictor.explain(self._rows(X), label=label)))

    def plot_explanation(self, X: Data, row: int = 0, *, label: Label | None = None) -> "Figure":
        """The largest parts of one row's score."""
        return self._predictor.plot_explanation(self._rows(X), row, label=label)

    def effects(self) -> pl.DataFrame:
        """What each level adds to the score, with the strongest term first."""
        return self._predictor.effects()

    def plot(self, columns: Sequence[Name] | None = None) -> "Figure":
        """The effects of these columns or pairs, or of the strongest."""
        return self._predictor.plot(columns)

    def _rows(self, X: Data) -> NewData:
        if isinstance(X, Genotypes) or not self._columns:
            return cast(NewData, X)
        return self._new_table(X, self._predictor.model.reads)

    def _refuse_pairs_in_batches(self) -> None:
        if self.pairs and self.pairs != "auto":
            raise InputError("Pairs of columns need all the rows at once: use fit.")
