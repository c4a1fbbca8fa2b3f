"""Features that several views have in common, as a scikit-learn transformer."""

import warnings
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from hgr.base.arrays import Bools, Floats
from hgr.base.state import from_state, to_state
from hgr.core.batches import add_batch, no_counts
from hgr.core.encoding import Types, Weights, encode
from hgr.core.frames import Table
from hgr.core.marginals import Marginals
from hgr.core.schema import Schema
from hgr.estimators.multiview import MultiViewTransformer
from hgr.multiview.components import Components
from hgr.multiview.features import Numeric
from hgr.multiview.fit import Correction, fit_views
from hgr.multiview.linear import ArrayTable
from hgr.multiview.model import AdditiveViews
from hgr.multiview.views import Views
from hgr.prepare.inputs import Data


class CommonFeatures(MultiViewTransformer):
    """`n_components` features of each view, chosen to agree across the views.

    A view's feature is a sum of one function of each of its columns, numeric or categorical.
    With each column a view, this is multiple correspondence analysis.

    Args:
        n_components: How many features each view gets.
        views: Each view's name and its columns: names, patterns such as "gene_*", positions or a
            slice. By default each column is a view.
        gamma: `None` takes the top eigenvectors of B (eq. 45). A number, or a matrix with an entry
            for each pair of views, is the penalty of eq. 43.
        numeric: The functions of a numeric column. "smooth" takes up to 12 functions of its ranks,
            as the number of rows allows; a count fixes how many. "linear" takes the values as they
            are.
        shrinkage: From 0 to 1: how far the covariance within a view of several columns is moved
            toward independence. By default none while there are 50 rows a feature, and more with
            fewer; or the lighter OAS rule, if a component then agrees far better on held-out rows.
        min_count: Levels with fewer rows count as average. By default 5, or 1% of the rows if that
            is less.
        correction: "benzecri" or "greenacre" corrects `explained_ratio_` when each column is a
            view.
        types: Columns to read as "numeric" or "categorical", or to "ignore", by name.

    Attributes:
        eigenvalues_: Of ΦΦᵀ. With `gamma=None` they are B's: 1 for unrelated views and up to their
            number.
        summary_: Shares by component and view, held-out correlations, p-values, notes and
            `converged`.
    """

    _counts: Marginals

    def __init__(
        self,
        n_components: int = 2,
        views: Views = None,
        gamma: Any = None,
        *,
        numeric: Numeric = "smooth",
        shrinkage: float | None = None,
        min_count: float | None = None,
        correction: Correction = None,
        types: Types | None = None,
    ) -> None:
        self.n_components = n_components
        self.views = views
        self.gamma = gamma
        self.numeric = numeric
        self.shrinkage = shrinkage
        self.min_count = min_count
        self.correction = correction
        self.types = types

    def fit(self, X: Data, y: object = None, sample_weight: Weights = None) -> Self:
        """Fit to a table, its files or its marginals. A weight of 2 is the row written twice."""
        self._forget("_counts", "_model", "_affine")
        data = self._start_fit(X, sample_weight)
        if type(X) is np.ndarray and X.dtype == np.float64 and isinstance(data, Table):
            data = ArrayTable(data.names, data.n_rows, data.fetch, array=X)
        self._model = self._fitted(data, sample_weight, self.types)
        self.summary_, self._affine = self._model.summary, self._model.affine(self._columns)
        return self

    def partial_fit(
        self, X: Data, y: object = None, sample_weight: Weights = None, schema: Schema | None = None
    ) -> Self:
        """Add a batch of rows to the pairwise counts. The features follow when they are next used.

        Labels may first appear in any batch. Numbers keep the bins of the first, unless `schema`
        gives them.
        """
        if "_counts" in vars(self):
            table, counts = self._new_table(X), self._counts
        else:
            if "_model" in vars(self):
                self._new_table(X)
                warnings.warn(
                    "`fit` keeps no counts, so `partial_fit` starts afresh.", stacklevel=2
                )
            self._start_fit(X, sample_weight)
            table = self._new_table(X)
            names = [name for own in self.views_.values() for name in own]
            ignored = dict.fromkeys(set(table.names) - set(names), "ignore")
            fitted = encode(table, None, sample_weight, {**(self.types or {}), **ignored}).schema
            counts = no_counts(fitted, table.n_rows, schema)
        self._counts = add_batch(counts, table, sample_weight, schema)
        self._drop("_model", "_affine", "summary_")
        return self

    def transform(self, X: Any, views: Any = None) -> Floats:
        """The shared scores; see `MultiViewTransformer.transform`."""
        self._check_fitted()
        numbers = type(X) is np.ndarray and X.dtype.kind == "f" and X.size
        if numbers and views is None and X.shape[1:] == (self.n_features_in_,) and self._affine:
            matrix, offset = self._affine
            with np.errstate(invalid="ignore"):
                scores: Floats = X @ matrix - offset
            if np.isfinite(scores).all():  # else some value is missing
                return scores
        return np.asarray(super().transform(X, views))

    @cached_property
    def _model(self) -> AdditiveViews:
        self._check_fitted()
        return self._fitted(self._counts, None, None)

    @cached_property
    def summary_(self) -> Components:  # type: ignore[override]
        return self._model.summary

    @cached_property
    def _affine(self) -> tuple[Floats, Floats] | None:
        return self._model.affine(self._columns)

    @property
    def singular_values_(self) -> Floats:
        """The root of eigenvalue / views, which is how correspondence analysis reports them."""
        n_views = np.count_nonzero(self.summary_.moments.variance.any(axis=1))
        return np.asarray(np.sqrt(self.eigenvalues_ / n_views))

    def effects(self) -> pl.DataFrame:
        """What each level or bin of each column adds to its view's features."""
        return self._model.to_frame()

    def to_state(self) -> dict[str, Any]:
        return super().to_state() | {"model": to_state(self._model)}

    def _restore(self, state: dict[str, Any]) -> None:
        self._model = from_state(AdditiveViews, state["model"])
        self.views_ = self._model.views

    def _fitted(
        self, data: Table | Marginals, weights: Weights, types: Types | None
    ) -> AdditiveViews:
        return fit_views(
            data,
            self.views_,
            self.n_components,
            gamma=self.gamma,
            numeric=self.numeric,
            shrinkage=self.shrinkage,
            min_count=self.min_count,
            correction=self.correction,
            weights=weights,
            types=types,
        )

    def _summed_scores(self, table: Table, views: list[str]) -> tuple[Floats, Bools]:
        return self._model.summed_scores(table, views)

    def _reads(self) -> Schema:
        return self._model.reads
