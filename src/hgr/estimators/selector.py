"""Best-subset selection as a scikit-learn transformer."""

from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import polars as pl
from sklearn.feature_selection import SelectorMixin

from hgr.base.arrays import Array, Bools, Ints
from hgr.core.design import TableDesign
from hgr.core.encoding import Types
from hgr.core.frames import Labels, Numbers, Values, as_labels
from hgr.core.schema import Schema
from hgr.errors import InputError
from hgr.estimators.supervised import SupervisedEstimator
from hgr.genome.genotypes import Genotypes
from hgr.selection.select import Selection, select

_FEW_CLASSES = 20


class RenyiSelector(SelectorMixin, SupervisedEstimator):
    """Keep the columns whose additive effects predict y best; see `hgr.select`.

    A frame comes out as a frame of the same kind, with its types. Genotypes come out as the
    selected SNPs' allele counts.

    Args:
        k: How many columns. By default held-out rows decide.
        target_type: How to read a y of numbers. "auto" takes up to 20 whole numbers as classes.
        types: "numeric", "categorical" or "ignore" for the columns to read otherwise.

    Attributes:
        selection_: The `Selection`, with the columns in order of strength and their effects.
    """

    def __init__(
        self,
        k: int | None = None,
        *,
        target_type: Literal["auto", "numeric", "categorical"] = "auto",
        types: Types | None = None,
    ) -> None:
        self.k = k
        self.target_type = target_type
        self.types = types

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, client: Any = None) -> Self:
        """Select from rows, or with the target's name as y from marginals, files or genotypes."""
        self._forget()
        if isinstance(X, Genotypes):
            self.selection_ = select(
                X, y, self.k, weights=sample_weight, types=self.types, client=client
            )
            self._remember_snps(X.shape[1])
            found = (
                X.variants.select("id")
                .with_row_index()
                .filter(pl.col("id").is_in(self.selection_.features))
            )
            self._snps = {name: place for place, name in found.iter_rows()}
        elif (counts := self._see_counts(X, y, sample_weight, client)) is not None:
            self.selection_ = select(counts, counts.names[-1], self.k)
        else:
            target = self._read_target(y)
            design = self._see_rows(X, target, sample_weight, classes=False)
            if design.n_rows == 1:
                raise InputError("X has only one row, and one sample shows no dependence.")
            if sample_weight is not None:  # rows of no weight are gone from the design
                target = _taken(target, np.asarray(sample_weight) > 0)
            columns = design.schema.select(range(len(design.names) - 1))
            self.selection_ = select(
                TableDesign(columns, design.codes[:-1], design.weights), target, self.k
            )
        return self

    def partial_fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, schema: Schema | None = None
    ) -> Self:
        """Add a batch of rows, or marginals, to the pairwise counts, and select from those.

        Numbers are binned as in `schema`, or else as in the first batch.
        """
        self._see_batch(X, y, sample_weight, schema, classes=False)
        self.__dict__.pop("selection_", None)
        return self

    @cached_property
    def selection_(self) -> Selection:
        self._check_fitted()
        assert self._seen is not None
        return select(self._seen, self._seen.names[-1], self.k)

    def transform(self, X: Any) -> Any:
        """The selected columns, in the order in which they were fitted."""
        features, panel = self.selection_.features, self.selection_.panel
        if panel is not None:
            return panel.match(X).allele_counts[
                :, np.argsort([self._snps[name] for name in features])
            ]
        table = self._new_table(X)
        names = [self._columns[j] for j in self._places()]
        places = [table.names.index(table.find(name)) for name in names]
        if hasattr(X, "iloc"):
            return X.take(places, axis=1)
        if isinstance(X, pl.DataFrame):
            return X[:, places]
        if isinstance(X, dict):
            return {name: table.fetch(j) for name, j in zip(names, places, strict=True)}
        if hasattr(X, "column_names"):
            return X.select(places)
        array = np.asarray(X)
        if array.dtype.kind == "U" and not isinstance(X, np.ndarray):
            array = np.asarray(X, dtype=object)  # numbers beside labels stay numbers
        return array[:, places]

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        if self.selection_.panel is None:
            return np.asarray(super().get_feature_names_out(input_features))
        return np.array(sorted(self._snps, key=self._snps.__getitem__), dtype=object)

    def to_state(self) -> dict[str, Any]:
        selection = self.selection_.to_state()
        return self._state() | {
            "selection": selection,
            "snps": None if self._columns else self._snps,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        estimator = cls._restored(state)
        estimator.selection_ = Selection.from_state(state["selection"])
        if (estimator.selection_.panel is None) != bool(estimator._columns):
            raise ValueError("the selection is of another kind of data")
        if not estimator._columns:
            estimator._snps = {
                name: int(state["snps"][name]) for name in estimator.selection_.features
            }
        if not all(0 <= place < estimator.n_features_in_ for place in estimator._places()):
            raise ValueError("a selected column is not among the fitted ones")
        return estimator

    def _get_support_mask(self) -> Bools:
        mask = np.zeros(self.n_features_in_, bool)
        mask[self._places()] = True
        return mask

    def _places(self) -> Ints:
        place = self._columns.index if self._columns else self._snps.__getitem__
        return np.array(sorted(map(place, self.selection_.features)), np.int64)

    def _read_target(self, y: Any) -> Values:
        if self.target_type not in ("auto", "numeric", "categorical"):
            raise InputError(
                f"target_type must be 'auto', 'numeric' or 'categorical', not {self.target_type!r}."
            )
        values, seen = super()._read_target(y), getattr(self, "_seen", None)
        if isinstance(values, Labels) or self.target_type == "numeric":
            return values
        if seen is not None:  # a later batch is read as the first was
            return values if seen.schema[-1].kind == "numeric" else as_labels(values)
        whole = (values.values == values.values.round()).all()
        few = whole and len(np.unique(values.values)) <= min(_FEW_CLASSES, len(values) / 2)
        return as_labels(values) if few or self.target_type == "categorical" else values


def _taken(values: Values, rows: Bools) -> Values:
    if isinstance(values, Numbers):
        return Numbers(values.values[rows], values.unit)
    return Labels(values.index[rows], values.names)
