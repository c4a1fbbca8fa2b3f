"""Best-subset selection as a scikit-learn transformer."""

import warnings
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import polars as pl
from sklearn.feature_selection import SelectorMixin

from hgr.base.arrays import Array, Bools, Ints
from hgr.base.state import check, from_state, to_state
from hgr.cluster import Client
from hgr.core.design import TableDesign
from hgr.core.encoding import Types, Weights, encode
from hgr.core.frames import Name
from hgr.core.schema import Schema
from hgr.core.values import Values, as_labels
from hgr.errors import InputError
from hgr.estimators.base import SupervisedEstimator
from hgr.genome.genotypes import Genotypes
from hgr.io.sources import read_new
from hgr.prepare.inputs import Data, Groups, Target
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

    _snps: dict[Name, int]  # where each selected SNP stood in the fit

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
        groups: Groups = None,
        client: Client | None = None,
    ) -> Self:
        """Select from rows, or with the target's name as y from marginals, files or genotypes."""
        problem = self._prepare(
            X, y, sample_weight, client, self._target_type() == "categorical", groups
        )
        self.selection_ = self._selected(problem, eager=client is not None)
        if isinstance(X, Genotypes):
            names = self.selection_.columns
            self._snps = dict(zip(names, X.places_of(names).tolist(), strict=True))
        return self

    def partial_fit(
        self, X: Data, y: Target, sample_weight: Weights = None, *, schema: Schema | None = None
    ) -> Self:
        """Add a batch of rows, or marginals, to the pairwise counts, and select from those.

        Numbers are binned as in `schema`, or else as in the first batch.
        """
        self._see_batch(X, y, sample_weight, schema)
        self._drop("selection_")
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
            order = np.argsort([self._snps[name] for name in features])
            return panel.match(X).allele_counts[:, order]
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
        state = super().to_state() | {"selection": to_state(self.selection_)}
        return state | {"snps": None if self._columns else self._snps}

    def _restore(self, state: dict[str, Any]) -> None:
        self.selection_ = from_state(Selection, state["selection"])
        check((self.selection_.panel is None) == bool(self._columns), "the data is of another kind")
        if not self._columns:
            self._snps = {name: int(state["snps"][name]) for name in self.selection_.features}
        known = all(0 <= place < self.n_features_in_ for place in self._places())
        check(known, "a selected column is not among the fitted ones")

    def _get_support_mask(self) -> Bools:
        mask = np.zeros(self.n_features_in_, bool)
        mask[self._places()] = True
        return mask

    def _places(self) -> Ints:
        names = self.selection_.columns
        places = [self._columns.index(str(n)) if self._columns else self._snps[n] for n in names]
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
        if self._seen is None:
            classes = self._wants_classes(Problem(encode({name: values}), 0, True))
        else:  # as the first batch was read
            classes = self._seen.schema[-1].kind != "numeric"
        return as_labels(values) if classes else values
