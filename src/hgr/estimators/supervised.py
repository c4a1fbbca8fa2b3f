"""What the classifier and the selector share: reading y, and adding up batches of rows."""

from typing import Any, Self

import numpy as np
from sklearn.utils import column_or_1d

from hgr.core.batches import add_batch, no_counts
from hgr.core.design import TableDesign
from hgr.core.encoding import Types
from hgr.core.frames import Numbers, Values, as_table, read_column
from hgr.core.marginals import Marginals, Pairwise
from hgr.core.schema import Schema
from hgr.errors import InputError
from hgr.estimators.base import TableEstimator
from hgr.genome.genotypes import Genotypes
from hgr.prepare.counted import counted_if_files
from hgr.prepare.labelled import encode_rows


class SupervisedEstimator(TableEstimator):
    """`_seen` is the data so far, with the target last, so that `partial_fit` can go on from it."""

    types: Types | None
    _seen: Pairwise | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        # A pickle must not carry the rows that the estimator was fitted to.
        return state | {"_seen": None} if isinstance(state.get("_seen"), TableDesign) else state

    def _forget(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_") or name == "_seen"]:
            delattr(self, name)

    def _read_target(self, y: Any) -> Values:
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if isinstance(y, str):
            raise InputError(
                "With rows, y holds one value a row; a name is for marginals and files."
            )
        if len(getattr(y, "shape", ())) != 1:
            y = np.asarray(y, dtype=None if hasattr(y, "__array__") else object)
            y = column_or_1d(y, warn=True)
        values = read_column(y, "y")
        if not (
            np.isfinite(values.values) if isinstance(values, Numbers) else values.index >= 0
        ).all():
            raise InputError("Input y contains NaN, infinity or missing values: drop those rows.")
        return values

    def _see_rows(self, X: Any, y: Values, weights: Any, classes: bool) -> TableDesign:
        design = encode_rows(self._fit_table(X), y, weights, self.types, classes)
        self._seen = design
        return design

    def _see_counts(self, X: Any, y: Any, weights: Any, client: Any) -> Marginals | None:
        """X as marginals with the target last, if it is marginals or names files."""
        X, weights, _ = counted_if_files(X, weights, self.types, client)
        if not isinstance(X, Marginals):
            return None
        if not isinstance(y, str) or weights is not None:
            raise InputError(
                "With marginals, y is the target's name and the weights are counted already."
            )
        target = X.schema.index(y)
        counts = X.select([*(j for j in range(len(X.names)) if j != target), target])
        self._remember_columns(counts.names[:-1])
        self._seen = counts
        return counts

    def _see_batch(
        self, X: Any, y: Any, weights: Any, schema: Schema | None, classes: bool
    ) -> None:
        """Add rows or marginals to those seen. The fit itself waits until it is used."""
        if isinstance(X, Genotypes):
            raise InputError("partial_fit takes tables and marginals, not genotypes.")
        fitted, seen = hasattr(self, "n_features_in_"), getattr(self, "_seen", None)
        if not isinstance(X, Marginals):
            table = self._new_table(X) if fitted else self._fit_table(X)
        if fitted and seen is None:
            raise InputError(
                "This estimator was saved without its counts, so it cannot be updated."
            )
        if isinstance(seen, TableDesign):
            seen = Marginals.of(seen)
        if isinstance(X, Marginals):
            total = X if seen is None else seen + X
            self._see_counts(total, y, weights, None)
        else:
            values = self._read_target(y)
            if seen is None:
                first = encode_rows(table, values, weights, self.types, classes)
                seen = no_counts(first.schema, table.n_rows, schema)
            if len(values) != table.n_rows:
                raise InputError(f"The target has {len(values)} values for {table.n_rows} rows.")
            rows = {name: table.column(name) for name in seen.names[:-1]} | {seen.names[-1]: values}
            self._seen = add_batch(seen, as_table(rows), weights, schema)

    def _state(self) -> dict[str, Any]:
        columns = self._columns_state() if self._columns else {"count": self.n_features_in_}
        return {"parameters": self.get_params(), "columns": columns}

    def _remember_snps(self, count: int) -> None:
        """Genotypes are matched by the model's own SNPs, so the other names are not kept."""
        self._remember_columns((), named=False)
        self.n_features_in_, self._seen = count, None

    @classmethod
    def _restored(cls, state: dict[str, Any]) -> Self:
        estimator, columns = cls(**state["parameters"]), state["columns"]
        estimator._remember_snps(int(columns.get("count", 0)))
        if "count" not in columns:
            estimator._remember_columns(map(str, columns["names"]), bool(columns["named"]))
        return estimator
