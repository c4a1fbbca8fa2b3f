"""Best-subset selection as a scikit-learn transformer."""

import warnings
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import polars as pl
from sklearn.feature_selection import SelectorMixin

from hgr.base.arrays import Array, Bools, Ints
from hgr.base.state import from_state, to_state
from hgr.cluster import Client
from hgr.core.design import TableDesign
from hgr.core.encoding import Types, Weights, encode
from hgr.core.frames import Name, Values, as_labels
from hgr.core.schema import Schema
from hgr.errors import InputError
from hgr.estimators.supervised import SupervisedEstimator
from hgr.genome.genotypes import Genotypes
from hgr.io.sources import read_new
from hgr.prepare.inputs import Data, Target
from hgr.prepare.problem import Problem
from hgr.prepare.targets import may_be_classes
from hgr.selection.result import Selection
from hgr.selection.select import select_columns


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

    def fit(
        self,
        X: Data,
        y: Target = None,
        sample_weight: Weights = None,
        *,
        client: Client | None = None,
    ) -> Self:
        """Select from rows, or with the target's name as y from marginals, files or genotypes."""
        problem = self._prepare(X, y, sample_weight, client, self._target_type() == "categorical")
        self.selection_ = self._selected(problem, eager=client is not None)
        if isinstance(X, Genotypes):
            places = np.flatnonzero(X.names.is_in(self.selection_.columns).to_numpy())
            self._snps: dict[Name, int] = dict(
                zip(X.names.gather(places), places.tolist(), strict=True)
            )
        return self

    def partial_fit(
        self, X: Data, y: Target, sample_weight: Weights = None, *, schema: Schema | None = None
    ) -> Self:
        """Add a batch of rows, or marginals, to the pairwise counts, and select from those.

        Numbers are binned as in `schema`, or else as in the first batch.
        """
        self._see_batch(X, y, sample_weight, schema)
        self.__dict__.pop("selection_", None)
        return self

    @cached_property
    def selection_(self) -> Selection:
        return self._selected(self._prepare_seen())

    def _selected(self, problem: Problem, eager: bool = False) -> Selection:
        if self._wants_classes(problem):
            problem = problem.as_classes()
            self._seen = problem.source if isinstance(self._seen, TableDesign) else self._seen
        return select_columns(problem, self.k, as_stated=True, eager=eager)

    def transform(self, X: Any) -> Any:
        """The selected columns, in the order in which they were fitted."""
        features, panel = self.selection_.features, self.selection_.panel
        if panel is not None:
            return panel.match(X).allele_counts[
                :, np.argsort([self._snps[name] for name in features])
            ]
        if not features:
            warnings.warn(
                "No column predicts y better than chance, so the selector keeps none.", stacklevel=3
            )
        table = self._new_table(X := read_new(X, self.selection_.model.reads))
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
        if hasattr(X, "tocsr"):
            return X.tocsr()[:, places]
        array = np.asarray(X)
        if array.dtype.kind == "U" and not isinstance(X, np.ndarray):
            array = np.asarray(X, dtype=object)  # numbers beside labels stay numbers
        return array[:, places]

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        if self.selection_.panel is None:
            return np.asarray(super().get_feature_names_out(input_features))
        return np.array(sorted(self._snps, key=self._snps.__getitem__), dtype=object)

    def to_state(self) -> dict[str, Any]:
        selection = to_state(self.selection_)
        return self._state() | {
            "selection": selection,
            "snps": None if self._columns else self._snps,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        estimator = cls._restored(state)
        estimator.selection_ = from_state(Selection, state["selection"])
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
        names = self.selection_.columns
        places = (
            map(self._columns.index, map(str, names))
            if self._columns
            else map(self._snps.__getitem__, names)
        )
        return np.array(sorted(places), np.int64)

    def _target_type(self) -> str:
        if self.target_type not in ("auto", "numeric", "categorical"):
            raise InputError(
                f"target_type must be 'auto', 'numeric' or 'categorical', not {self.target_type!r}."
            )
        return self.target_type

    def _wants_classes(self, problem: Problem) -> bool:
        auto = self._target_type() == "auto" and problem.study is None
        return self.target_type == "categorical" or (auto and may_be_classes(problem))

    def _batch_target(self, values: Values, name: str) -> Values:
        if (seen := getattr(self, "_seen", None)) is not None:  # as the first batch was read
            return values if seen.schema[-1].kind == "numeric" else as_labels(values)
        return (
            as_labels(values)
            if self._wants_classes(Problem(encode({name: values}), 0, True))
            else values
        )
