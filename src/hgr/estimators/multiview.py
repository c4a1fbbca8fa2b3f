"""What the additive and the neural estimator of common features share."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import TransformerMixin

from hgr.base.arrays import Array, Bools, Floats
from hgr.core.encoding import Weights, read_types, read_weights
from hgr.core.frames import Name, Table, find_name
from hgr.core.marginals import Marginals
from hgr.core.schema import Schema
from hgr.errors import InputError
from hgr.estimators.base import TableEstimator
from hgr.io.sources import names_files
from hgr.multiview.components import Components, agreement
from hgr.multiview.views import Views, resolve_views, views_at_hand
from hgr.prepare.inputs import Data

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class MultiViewTransformer(TransformerMixin, TableEstimator):
    """A subclass's `fit` sets `views_` and `summary_`, and `_summed_scores` applies its model."""

    views: Views
    views_: dict[str, list[str]]
    summary_: Components

    def _start_fit(self, X: Data, weights: Weights) -> Table | Marginals:
        """X as rows or counts, with its columns remembered and `views_` set."""
        if isinstance(X, list | tuple) and X and getattr(X[0], "ndim", 0) == 2:
            raise InputError("Put the views side by side in one table, and name them in `views`.")
        table = self._open(X)
        kinds = read_types(table, self.types) if isinstance(table, Table) else {}
        if isinstance(weights, Name):
            kinds[find_name(weights, table.names)] = "ignore"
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
