"""What the scikit-learn estimators share: checking X, and remembering its column names."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_array

from hgr.core.frames import Table, as_table
from hgr.errors import InputError


class _CellTypeError(InputError, TypeError):
    """A cell that is no number or label, for which scikit-learn expects a `TypeError`."""


class TableEstimator(BaseEstimator):
    """An estimator that takes frames of numbers, labels and gaps as they are."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _fit_table(self, X: Any) -> Table:
        """X as a table, whose columns become the ones that later calls expect."""
        table, named = _checked(X)
        self._remember_columns(table.names, named)
        return table

    def _remember_columns(self, names: Any, named: bool = True) -> None:
        """Set the columns by hand, as for marginals. Only `named` ones are looked up by name."""
        self._columns = tuple(names)
        self.n_features_in_ = len(self._columns)
        self.__dict__.pop("feature_names_in_", None)
        if named:
            self.feature_names_in_ = np.array(self._columns, dtype=object)

    def _new_table(self, X: Any) -> Table:
        """X as a table under the fitted names.

        After a fit on named columns a frame may have others too, in any order, and asking for
        one that it lacks is an error. Otherwise columns go by position.
        """
        self._check_fitted()
        table, named = _checked(X)
        if named and hasattr(self, "feature_names_in_"):
            return table
        if len(table.names) != self.n_features_in_:
            raise InputError(
                f"X has {len(table.names)} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return table if table.names == self._columns else replace(table, names=self._columns)

    def _check_fitted(self) -> None:
        if not hasattr(self, "n_features_in_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call `fit` first.")

    def _columns_state(self) -> dict[str, Any]:
        """The fitted columns for `to_state`; `_remember_columns(**state)` restores them."""
        self._check_fitted()
        return {"names": list(self._columns), "named": hasattr(self, "feature_names_in_")}


def _checked(X: Any) -> tuple[Table, bool]:
    """X as a table, and whether its columns have names of their own."""
    framed = isinstance(X, Table | dict | pl.LazyFrame) or hasattr(type(X), "columns")
    if framed and not sparse.issparse(X):
        numbered = hasattr(X, "iloc") and not all(isinstance(name, str) for name in X.columns[:1])
        return as_table(X), not numbered
    if isinstance(X, list | tuple):
        X = np.array(X, dtype=object)  # numbers beside labels stay numbers
    if not (type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiub"):
        X = check_array(X, dtype=None, ensure_all_finite=False)
    if X.dtype == object and {dict, list, set} & set(map(type, X.flat)):
        raise _CellTypeError("Each cell of the X argument must be a string or a number.")
    return as_table(X), False
