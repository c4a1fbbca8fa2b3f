"""The levels of each column: which labels are kept, and where numbers are cut into bins."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np

from hgr.base.arrays import Floats, Ints, frozen, offsets_of
from hgr.core.frames import Label, Labels, Unit, Values, find_name, label_of
from hgr.core.levels import NO_WEIGHTS, choose_bins, count_labels, merge_runs

Kind = Literal["numeric", "categorical"]

# Odd, so that no edge falls on the median and reversing a scale mirrors the bins exactly.
BINS = 63
# Numbers that repeat may be codes, whose neighbours have nothing in common: up to this many
# distinct values each keep a bin.
MAX_REPEATED_VALUES = 255
MAX_LEVELS = 2000
OTHER, MISSING = "(other)", "(missing)"


@dataclass(frozen=True, eq=False)
class Column:
    """How one column becomes the codes `0 .. size`, of which the last means missing.

    A number's code is the count of `edges` at or below it, and `centres` holds each bin's mean.
    A label's code is its place in `levels`; code `len(levels)` takes every other label.
    """

    name: str
    kind: Kind
    levels: tuple[Label, ...] = ()
    edges: Floats = field(default_factory=lambda: np.empty(0))
    centres: Floats = field(default_factory=lambda: np.empty(0))
    unit: Unit = "number"
    identifier: bool = False  # every label was different, so none is kept

    @property
    def size(self) -> int:
        """The number of codes for values that are present."""
        return len(self.centres) if self.kind == "numeric" else len(self.levels) + 1

    @property
    def width(self) -> int:
        """The number of codes, with the one for missing."""
        return self.size + 1

    @cached_property
    def labels(self) -> tuple[Label, ...]:
        """A readable name for each code. A bin is named after its mean."""
        if self.kind == "categorical":
            return (*self.levels, OTHER, MISSING)
        shown = self.centres
        for digits in (4, 6, 9, 12) if self.unit == "number" else ():
            rounded = np.array([c if c.is_integer() else float(f"{c:.{digits}g}") for c in shown])
            if (np.diff(rounded) > 0).all():
                shown = rounded
                break
        return (*(label_of(centre, self.unit) for centre in shown), MISSING)

    @cached_property
    def code_by_label(self) -> dict[Label, int]:
        """Levels by value and by spelling: one file may read `1` as text, the next as a number."""
        spelt: dict[Label, int] = {spelling(level): c for c, level in enumerate(self.levels)}
        return spelt | {level: code for code, level in enumerate(self.levels)}

    def why_unusable(self, counts: Floats) -> str | None:
        """Why a column with these counts by code can show no dependence, if it cannot."""
        if not counts[:-1].any():
            return "every value is missing"
        if self.identifier:
            return "every label is different, like an identifier"
        if np.count_nonzero(counts[:-1]) > 1:
            return None
        if self.kind == "categorical" and counts[-2]:
            return "none of its labels is frequent enough to keep"
        return "it has only one value"

    def __eq__(self, other: object) -> bool:
        # Centres are left out: they describe the bins, and do not decide any code.
        return (
            isinstance(other, Column)
            and (self.name, self.kind, self.unit) == (other.name, other.kind, other.unit)
            and self.levels == other.levels
            and np.array_equal(self.edges, other.edges)
        )

    def __hash__(self) -> int:
        return hash((self.name, self.size))

    def __repr__(self) -> str:
        if self.kind == "numeric":
            return f"Column({self.name!r}, {self.unit}, {self.size} bins)"
        return f"Column({self.name!r}, {len(self.levels)} labels)"

    def to_state(self) -> dict[str, Any]:
        return {
            "name": self.name, "kind": self.kind, "unit": self.unit, "identifier": self.identifier,
            "levels": list(self.levels), "edges": self.edges.tolist(),
            "centres": self.centres.tolist(),
        }  # fmt: skip

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Column":
        edges, centres = (np.array(state[key], dtype=np.float64) for key in ("edges", "centres"))
        levels = tuple(state["levels"])
        name, kind, unit = str(state["name"]), state["kind"], state["unit"]
        column = cls(name, kind, levels, edges, centres, unit, bool(state["identifier"]))
        sound = (
            kind in get_args(Kind)
            and unit in get_args(Unit)
            and all(isinstance(level, Label) for level in levels)
            and edges.ndim == centres.ndim == 1
            and (kind == "categorical" or len(centres) == len(edges) + 1)
            and (edges[1:] > edges[:-1]).all()
            and column.width < 2**16
        )
        if not sound:
            raise ValueError(f"column {name!r} is malformed")
        return column


@dataclass(frozen=True)
class Schema:
    """The columns of a table, in order. Counts made under one schema can be added."""

    columns: tuple[Column, ...]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @cached_property
    def offsets(self) -> Ints:
        """Column j owns the levels `offsets[j]:offsets[j + 1]` of all columns stacked."""
        return offsets_of([column.width for column in self.columns])

    def index(self, name: object) -> int:
        """The position of the column that a user names."""
        return self.names.index(find_name(name, self.names))

    def select(self, columns: Iterable[int]) -> "Schema":
        return Schema(tuple(self.columns[j] for j in columns))

    def __getitem__(self, key: int | np.integer[Any] | str) -> Column:
        return self.columns[self.index(key) if isinstance(key, str) else key]

    def __iter__(self) -> Iterator[Column]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)

    def to_state(self) -> dict[str, Any]:
        return {"columns": [column.to_state() for column in self.columns]}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Schema":
        return cls(tuple(Column.from_state(column) for column in state["columns"]))


def spelling(label: Label) -> str:
    """The text of a label, with 1.0 spelt as 1."""
    return str(label_of(label, "number") if isinstance(label, float) else label)


@dataclass(frozen=True)
class Tally:
    """Distinct values with their positive weights: sorted numbers, or labels in any order."""

    values: Floats | list[Label]
    weights: Floats
    unit: Unit = "number"


def tally(values: Values, weights: Floats | None = None) -> Tally:
    """Count a column's distinct values. Missing values and rows of no weight are left out."""
    given = NO_WEIGHTS if weights is None else weights
    if isinstance(values, Labels):
        totals = np.zeros(len(values.names) + 1)
        count_labels(frozen(values.index, np.int32), given, totals)
        used = totals[1:].nonzero()[0]
        return Tally([values.names[i] for i in used.tolist()], totals[1:][used])
    if weights is None:
        distinct, totals = np.sort(values.values), np.empty(len(values))
    else:
        order = np.argsort(values.values)
        distinct, totals = values.values[order], weights[order]
    size = merge_runs(distinct, totals, weights is not None)
    return Tally(distinct[:size], totals[:size], values.unit)


def fit_column(name: str, counted: Tally, min_count: float = 0) -> Column:
    """Choose a column's levels or bins. Labels lighter than `min_count` are pooled."""
    if isinstance(counted.values, list):
        return _fit_labels(name, counted.values, counted.weights, min_count)
    return _fit_bins(name, counted.values, counted.weights, counted.unit)


def _fit_labels(name: str, labels: list[Label], weights: Floats, min_count: float) -> Column:
    if len(labels) > 2 and (weights == 1).all():
        return Column(name, "categorical", identifier=True)
    keep = weights >= min_count
    if len(labels) > MAX_LEVELS:
        # Labels of equal weight stay or go together, so their names decide nothing.
        keep &= weights > np.partition(weights, -MAX_LEVELS - 1)[-MAX_LEVELS - 1]
    levels = sorted((labels[i] for i in np.flatnonzero(keep)), key=label_order)
    return Column(name, "categorical", tuple(levels))


def label_order(label: Label) -> tuple[bool, Any]:
    """A sort key that puts numbers before text."""
    return isinstance(label, str), label


def _fit_bins(name: str, values: Floats, weights: Floats, unit: Unit) -> Column:
    if not len(values):
        return Column(name, "numeric", centres=np.zeros(1), unit=unit)
    apart = len(values) <= BINS or (
        len(values) <= MAX_REPEATED_VALUES and weights.sum() >= 2 * len(values)
    )
    values, weights = frozen(values, np.float64), frozen(weights, np.float64)
    edges, centres = choose_bins(values, weights, len(values) if apart else BINS)
    return Column(name, "numeric", (), edges, centres, unit)
