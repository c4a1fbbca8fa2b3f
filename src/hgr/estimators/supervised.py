"""What the classifier and the selector share: preparing X and y, and adding up batches of rows."""

from typing import Any

import numpy as np
from sklearn.utils import column_or_1d

from hgr.cluster import Client
from hgr.core.batches import add_batch, no_counts
from hgr.core.design import TableDesign
from hgr.core.encoding import Weights, encode, read_weights
from hgr.core.frames import Name, Table, Values, Vector, read_target
from hgr.core.marginals import Marginals, Pairwise
from hgr.core.schema import Schema
from hgr.errors import InputError
from hgr.estimators.base import TableEstimator
from hgr.genome.genotypes import Genotypes
from hgr.prepare.inputs import Data, Target, prepare
from hgr.prepare.problem import Problem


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
        self, X: Data, y: Target, weights: Weights, client: Client | None, classes: bool
    ) -> Problem:
        """Start a fit."""
        self._forget("_seen")
        if isinstance(X, Genotypes):
            self._remember_snps(X.shape[1])
            return prepare(X, y, weights=weights, types=self.types, client=client, packed=True)
        target = self._checked_target(y)
        data = self._open(X, client, (target, weights) if isinstance(target, Name) else ())
        types = None if isinstance(data, Marginals) else self.types
        problem = prepare(data, target, weights=weights, types=types, classes=classes)
        self._seen = (
            data.select(problem.source.names) if isinstance(data, Marginals) else problem.source
        )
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
