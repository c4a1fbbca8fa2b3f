"""Features that several views have in common, as scikit-learn transformers."""

import warnings
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl
from sklearn.base import TransformerMixin

from hgr.base.arrays import Array, Bools, Floats
from hgr.base.state import from_state, to_state
from hgr.core.batches import add_batch, no_counts
from hgr.core.encoding import Types, Weights, encode, read_types, read_weights
from hgr.core.frames import Name, Table, find_name
from hgr.core.marginals import Marginals
from hgr.core.schema import Schema
from hgr.errors import InputError
from hgr.estimators.base import TableEstimator
from hgr.io.sources import names_files
from hgr.multiview.components import Components, agreement
from hgr.multiview.describe import describe_columns, describe_rows
from hgr.multiview.features import Numeric
from hgr.multiview.fit import Correction, fit_views
from hgr.multiview.linear import ArrayTable
from hgr.multiview.model import AdditiveViews
from hgr.multiview.views import Views, resolve_views, views_at_hand
from hgr.prepare.inputs import Data, Groups

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class MultiViewTransformer(TransformerMixin, TableEstimator):
    """What the additive and the neural estimator share.

    A subclass's `fit` sets `views_` and `summary_`, and `_summed_scores` applies its model.
    """

    views: Views
    views_: dict[str, list[str]]
    summary_: Components

    def _start_fit(self, X: Data, weights: Weights, groups: Groups = False) -> Table | Marginals:
        """X as rows or counts, with its columns remembered and `views_` set."""
        if isinstance(X, list | tuple) and X and getattr(X[0], "ndim", 0) == 2:
            raise InputError("Put the views side by side in one table, and name them in `views`.")
        table = self._open(X)
        kinds = read_types(table, self.types) if isinstance(table, Table) else {}
        for name in weights, groups:
            if name is not False and isinstance(name, Name):
                kinds[find_name(name, table.names)] = "ignore"
        # Named views choose their own columns, and may do so by position.
        names = [
            name for name in table.names if self.views is not None or kinds.get(name) != "ignore"
        ]
        self.views_ = resolve_views(self.views, names)
        return table

    def _summed_scores(self, table: Table, views: list[str]) -> tuple[Floats, Bools]:
        """The sum of these views' centred features, and which of them each row has."""
        raise NotImplementedError

    def _reads(self) -> Schema:
        """The columns that new rows must have."""
        raise NotImplementedError

    def _rows(self, X: Data, views: str | Sequence[str] | None = None) -> tuple[Table, list[str]]:
        """X as a table, and those of `views` that it has."""
        self._check_fitted()
        table = self._new_table(X, self._reads() if names_files(X) else None)
        return table, views_at_hand(self.views_, views, table.names, self._columns)

    def _shared_scores(self, table: Table, views: list[str]) -> Floats:
        return self.summary_.shared_scores(*self._summed_scores(table, views), views)

    def _view_scores(self, table: Table, views: list[str]) -> Iterable[Floats]:
        """The features of each of these views in turn."""
        return (self._summed_scores(table, [view])[0] for view in views)

    def transform(self, X: Data, views: str | Sequence[str] | None = None) -> Floats:
        """The shared scores, rows x components: the sum of the views' features, of unit variance.

        `views` names the views to use. Those left out, absent from X or missing in a row are
        made up for by the others.
        """
        return self._shared_scores(*self._rows(X, views))

    def transform_views(
        self, X: Data, views: str | Sequence[str] | None = None
    ) -> dict[str, Floats]:
        """Each view's own features, rows x components, by the view's name."""
        table, used = self._rows(X, views)
        return dict(zip(used, self._view_scores(table, used), strict=True))

    def score(self, X: Data, y: object = None, sample_weight: Weights = None) -> float:
        """The correlation between the views' features on X, averaged over pairs and components."""
        table, used = self._rows(X)
        if len(used) < 2:
            raise InputError("A score compares views, so it needs at least two.")
        scores = self._view_scores(table, used)
        return float(agreement(scores, read_weights(table, sample_weight)).correlation.mean())

    def plot(self, X: Data | None = None, color: Any = None) -> "Figure":
        """The components; or, given rows, their first two scores, coloured by one value a row.

        `color` may also name a column of X.
        """
        self._check_fitted()
        if X is None:
            return self.summary_.plot()
        from hgr.plots.multiview import plot_scores

        table, used = self._rows(X)
        if isinstance(color, str):
            color = table.column(table.find(color))
        return plot_scores(self._shared_scores(table, used), color)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the scores: common1, common2, ..."""
        self._check_fitted()
        if input_features is not None:
            if len(input_features) != self.n_features_in_:
                raise InputError("input_features should have length equal to n_features_in_.")
            if list(input_features) != list(getattr(self, "feature_names_in_", input_features)):
                raise InputError("input_features is not equal to feature_names_in_.")
        return np.array(self.summary_.names, dtype=object)

    def to_state(self) -> dict[str, Any]:
        state = super().to_state()
        if self.views is not None:  # slices and ranges have no JSON
            state["parameters"]["views"] = self.views_
        return state

    @property
    def eigenvalues_(self) -> Floats:
        """The strength of each component."""
        return self.summary_.eigenvalues

    @property
    def explained_ratio_(self) -> Floats:
        """The share of the views' variance that each component explains."""
        return self.summary_.explained_ratio

    @property
    def p_values_(self) -> Floats:
        """For each component, the test on held-out rows that the views agree on it."""
        return self.summary_.held_out.p_values


class CommonFeatures(MultiViewTransformer):
    """`n_components` features of each view, chosen to agree across the views.

    A view's feature is a sum of one function of each of its columns, numeric or categorical.
    With each column a view, this is multiple correspondence analysis, or with `numeric="linear"`
    factor analysis of mixed data (FAMD). With `numeric="linear", shrinkage=1` and views of several
    columns, it is multiple factor analysis (MFA).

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

    def fit(
        self, X: Data, y: object = None, sample_weight: Weights = None, *, groups: Groups = None
    ) -> Self:
        """Fit to a table, its files or its marginals. A weight of 2 is the row written twice."""
        self._forget("_counts", "_model", "_affine")
        data = self._start_fit(X, sample_weight, groups)
        if type(X) is np.ndarray and X.dtype == np.float64 and isinstance(data, Table):
            data = ArrayTable(data.names, data.n_rows, data.fetch, array=X)
        self._model = self._fitted(data, sample_weight, self.types, groups)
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

    def describe_columns(self, X: Data, sample_weight: Weights = None) -> pl.DataFrame:
        """Coordinates, contributions and squared cosines of X's levels and numeric columns.

        A level's coordinate is its rows' mean score, and a number's its correlation with the score.
        A component's contributions sum to 1. Columns in no view are supplementary, and have none.
        """
        table, weights = self._weighted(X, sample_weight)
        kinds = {
            name: kind for name, kind in (self.types or {}).items() if str(name) in table.names
        }
        kinds |= dict.fromkeys(self._model.reads.names, "ignore")
        if isinstance(sample_weight, Name):
            kinds[sample_weight] = "ignore"
        others = Schema(())
        if list(read_types(table, kinds).values()).count("ignore") < len(table.names):
            others = encode(table, None, weights, kinds).schema
        return describe_columns(self._model, table, others, weights)

    def describe_rows(self, X: Data, sample_weight: Weights = None) -> pl.DataFrame:
        """Each row's principal coordinates, contributions and squared cosines.

        Each column must be a view. Rows that were not fitted are supplementary.
        """
        return describe_rows(self._model, *self._weighted(X, sample_weight), self.singular_values_)

    def _weighted(self, X: Data, sample_weight: Weights) -> tuple[Table, Floats]:
        table = self._new_table(X)
        if not table.n_rows:
            raise InputError("The table has no rows.")
        weights = read_weights(table, sample_weight)
        return table, np.ones(table.n_rows) if weights is None else weights

    def to_state(self) -> dict[str, Any]:
        return super().to_state() | {"model": to_state(self._model)}

    def _restore(self, state: dict[str, Any]) -> None:
        self._model = from_state(AdditiveViews, state["model"])
        self.views_ = self._model.views

    def _fitted(
        self, data: Table | Marginals, weights: Weights, types: Types | None, groups: Groups = None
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
            groups=groups,
            types=types,
        )

    def _summed_scores(self, table: Table, views: list[str]) -> tuple[Floats, Bools]:
        return self._model.summed_scores(table, views)

    def _reads(self) -> Schema:
        return self._model.reads
