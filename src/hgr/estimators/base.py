"""What the scikit-learn estimators share: checking X and y, adding up batches, and saving."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_array, column_or_1d

from hgr.cluster import Client
from hgr.core.batches import add_batch, no_counts
from hgr.core.design import TableDesign
from hgr.core.encoding import Types, Weights, encode, read_weights
from hgr.core.frames import Name, Table, as_table, find_name, read_target
from hgr.core.marginals import Marginals, Pairwise
from hgr.core.schema import Schema
from hgr.core.values import Values, Vector
from hgr.errors import InputError
from hgr.genome.genotypes import Genotypes
from hgr.io.sources import names_files, read_new
from hgr.prepare.inputs import Data, Groups, Target, open_data, prepare
from hgr.prepare.problem import Problem


class _CellTypeError(InputError, TypeError):
    """A cell that is no number or label, for which scikit-learn expects a `TypeError`."""


class TableEstimator(BaseEstimator):
    """An estimator that takes frames of numbers, labels and gaps as they are."""

    types: Types | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _open(
        self, X: Data, client: Client | None = None, but: Sequence[object] = ()
    ) -> Table | Marginals:
        """X as rows or counts. Later calls expect its columns, `but` for those that are named."""
        data, named = (X, True) if isinstance(X, Marginals) else _checked(X, self.types, client)
        others = {find_name(name, data.names) for name in but if isinstance(name, Name)}
        self._remember_columns([name for name in data.names if name not in others], named)
        return data

    def _remember_columns(self, names: Iterable[str], named: bool = True) -> None:
        """Set the columns by hand, as for marginals. Only `named` ones are looked up by name."""
        self._columns = tuple(names)
        self.n_features_in_ = len(self._columns)
        self._drop("feature_names_in_")
        if named:
            self.feature_names_in_ = np.array(self._columns, dtype=object)

    def _new_table(self, X: Data, reads: Schema | None = None) -> Table:
        """X as a table under the fitted names.

        After a fit on named columns a frame may have others too, in any order, and asking for
        one that it lacks is an error. Otherwise columns go by position. Of files, the columns
        in `reads` are read as they were for the fit.
        """
        self._check_fitted()
        table, named = _checked(X if reads is None else read_new(X, reads))
        if isinstance(table, Marginals):
            raise InputError("This needs rows, and marginals hold none.")
        if named and hasattr(self, "feature_names_in_"):
            return table
        if len(table.names) != self.n_features_in_:
            raise InputError(
                f"X has {len(table.names)} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return table if table.names == self._columns else replace(table, names=self._columns)

    def _forget(self, *private: str) -> None:
        """Drop what an earlier fit left."""
        self._drop(*private, *(name for name in vars(self) if name.endswith("_")))

    def _check_fitted(self) -> None:
        if not hasattr(self, "n_features_in_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call `fit` first.")

    def _remember_snps(self, count: int) -> None:
        """Genotypes are matched by the model's own SNPs, so the other names are not kept."""
        self._remember_columns((), named=False)
        self.n_features_in_ = count

    def _drop(self, *cached: str) -> None:
        """Forget these, so that they are worked out again when they are next used."""
        for name in cached:
            self.__dict__.pop(name, None)

    def to_state(self) -> dict[str, Any]:
        """The parameters and the fitted columns. A subclass adds its model."""
        self._check_fitted()
        names = {"names": list(self._columns), "named": hasattr(self, "feature_names_in_")}
        columns = names if self._columns else {"count": self.n_features_in_}
        return {"parameters": self.get_params(deep=False), "columns": columns}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        estimator, columns = cls(**state["parameters"]), state["columns"]
        if "count" in columns:
            estimator._remember_snps(int(columns["count"]))
        else:
            estimator._remember_columns(map(str, columns["names"]), bool(columns["named"]))
        estimator._restore(state)
        return estimator

    def _restore(self, state: dict[str, Any]) -> None:
        """Take back what the subclass added in `to_state`."""
        raise NotImplementedError


def _checked(
    data: Data, types: Types | None = None, client: Client | None = None
) -> tuple[Table | Marginals, bool]:
    """X as rows or counts, and whether its columns have names of their own."""
    X: Any = data
    framed = isinstance(X, Table | dict | pl.LazyFrame) or hasattr(type(X), "columns")
    records = isinstance(X, np.ndarray) and X.dtype.names
    if (framed and not hasattr(X, "tocsc")) or records or names_files(X):
        opened = open_data(X, types, client)
        if not len(opened.names):
            raise InputError("X has no columns: if a selector comes before, it kept none.")
        return cast(Table | Marginals, opened), not getattr(opened, "numbered", ())
    if isinstance(X, list | tuple):
        X = np.array(X, dtype=object)  # numbers beside labels stay numbers
    if getattr(X, "shape", ())[1:] == (0,):
        raise InputError(
            f"X has 0 feature(s) (shape={X.shape}) while a minimum of 1 is required: if a selector "
            "comes before, it kept none."
        )
    if not (type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiub"):
        X = check_array(X, accept_sparse="csc", dtype=None, ensure_all_finite=False)
    if X.dtype == object and {dict, list, set} & set(map(type, X.flat)):
        raise _CellTypeError("Each cell of the X argument must be a string or a number.")
    return as_table(X), False


class SupervisedEstimator(TableEstimator):
    """`_seen` is the data so far, with the target last, so that `partial_fit` can go on from it."""

    _seen: Pairwise | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        # A pickle must not carry the rows that the estimator was fitted to.
        return state | {"_seen": None} if isinstance(state.get("_seen"), TableDesign) else state

    def _prepare(
        self,
        X: Data,
        y: Target,
        weights: Weights,
        client: Client | None,
        classes: bool,
        groups: Groups = None,
    ) -> Problem:
        """Start a fit."""
        self._forget("_seen")
        if isinstance(X, Genotypes):
            self._remember_snps(X.shape[1])
            return prepare(
                X, y, weights=weights, groups=groups, types=self.types, client=client, packed=True
            )
        target = self._checked_target(y)
        data = self._open(
            X,
            client,
            (target, weights, None if groups is False else groups)
            if isinstance(target, Name)
            else (),
        )
        types = None if isinstance(data, Marginals) else self.types
        problem = prepare(
            data, target, weights=weights, groups=groups, types=types, classes=classes
        )
        self._seen = (
            data.select(problem.source.names) if isinstance(data, Marginals) else problem.source
        )
        if isinstance(seen := self._seen, TableDesign) and (worth := problem.sampling.worth) != 1:
            # Later batches come with their weights as given.
            given = np.full(seen.n_rows, worth) if seen.weights is None else seen.weights * worth
            self._seen = replace(seen, weights=given, counted=None)
        return problem

    def _prepare_seen(self) -> Problem:
        self._check_fitted()
        assert isinstance(self._seen, Marginals)
        return prepare(self._seen, self._seen.names[-1])

    def _checked_target(self, y: Target) -> Name | Vector:
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if isinstance(y, Name) or len(getattr(y, "shape", ())) == 1:
            return y
        array = np.asarray(y, dtype=None if hasattr(y, "__array__") else object)
        return np.asarray(column_or_1d(array, warn=True))

    def _batch_target(self, values: Values, name: str) -> Values:
        """A batch's y as this estimator reads it."""
        raise NotImplementedError

    def _see_batch(self, X: Data, y: Target, weights: Weights, schema: Schema | None) -> None:
        """Add rows or marginals to those seen. The fit itself waits until it is used."""
        if isinstance(X, Genotypes):
            raise InputError("partial_fit takes tables and marginals, not genotypes.")
        fitted, target = hasattr(self, "n_features_in_"), self._checked_target(y)
        data: Table | Marginals
        if fitted and not isinstance(X, Marginals):
            data = self._new_table(X)
        else:
            data = self._open(X, None, (target, weights) if isinstance(target, Name) else ())
        if (seen := self._seen) is None and fitted:
            raise InputError(
                "This estimator was saved without its counts, so it cannot be updated."
            )
        seen = Marginals.of(seen) if isinstance(seen, TableDesign) else seen
        if isinstance(data, Marginals):
            if not isinstance(target, Name) or weights is not None:
                raise InputError(
                    "With marginals, y is the target's name and the weights are counted already."
                )
            total = data if seen is None else seen + data
            self._seen = total.select([*self._columns, str(target)])
            return
        name, values = read_target(data, target)
        while name in self._columns:
            name += "_"
        name, rows = name if seen is None else seen.names[-1], np.flatnonzero(values.present)
        values, row_weights = self._batch_target(values, name), read_weights(data, weights)
        batch = data.pick([*map(data.find, self._columns if seen is None else seen.names[:-1])])
        batch = batch.beside({name: values})
        if len(rows) < batch.n_rows:
            batch = batch.take(rows)
            row_weights = None if row_weights is None else row_weights[rows]
        if seen is None:
            types = dict(self.types or {})
            if isinstance(weights, str) and weights in self._columns:
                types[weights] = "ignore"
            first = encode(batch, None, row_weights, types)
            seen = no_counts(first.schema, batch.n_rows, schema)
        self._seen = add_batch(seen, batch, row_weights, schema)
