"""The levels of each column: which labels are kept, and where numbers are cut into bins."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from hgr.base.arrays import Floats, Ints, frozen, offsets_of
from hgr.base.state import check
from hgr.core.frames import Name, Notation, find_name
from hgr.core.levels import NO_WEIGHTS, choose_bins, count_labels, merge_runs
from hgr.core.values import Label, Labels, Numbers, Unit, Values, label_of

Kind = Literal["numeric", "categorical"]

# Odd, so that no edge falls on the median and reversing a scale mirrors the bins exactly.
BINS = 63
# Numbers that repeat may be codes, whose neighbours have nothing in common: up to this many
# distinct values each keep a bin.
MAX_REPEATED_VALUES = 255
MAX_LEVELS = 2000
MIN_ROWS = 5  # fewer rows cannot show what a level does, and may point to a person
OTHER, MISSING, BLANK = "(other)", "(missing)", "(blank)"
WELL_KNOWN = 20  # rows, with which a label has an effect worth knowing, as a shop has
MANY_VALUES = 30  # a column with no more is never taken for an identifier by its name alone

_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|iid|eid|pid|uuid|guid|mrn|ssn))$|[a-z]I[Dd]$")
_MAIL = re.compile(r"\S+@\S+\.\S+")
_PERSON = re.compile(
    r"(((first|last|full|given|family|sur|user)?_?name|e_?mail(_?address)?|(tele)?phone|mobile|mrn|ssn"
    r"|patient|subject|participant|respondent|person|customer|client|user|employee|student|member)"
    r"_?(id|no|nr|num|number|name|code|e_?mail|phone)?)"
)


@dataclass(frozen=True, eq=False)
class Column:
    """How one column becomes the codes `0 .. size`, of which the last means missing.

    A number's code is the count of `edges` at or below it, and `centres` holds each bin's mean.
    A label's code is its place in `levels`; code `len(levels)` takes every other label. Where
    `BLANK` is a level, the column is a flag, and a missing value is that level.
    """

    name: str
    kind: Kind
    levels: tuple[Label, ...] = ()
    edges: Floats = field(default_factory=lambda: np.empty(0))
    centres: Floats = field(default_factory=lambda: np.empty(0))
    unit: Unit = "number"
    identifier: bool = False  # every label was different, so none is kept
    numbered: bool = False  # the user's name for it is an integer
    unresolved: float = 0.0  # the share of a number's variance that its `centres` do not show
    notation: Notation | None = None

    @property
    def key(self) -> Name:
        """The name as the user gave it."""
        return int(self.name) if self.numbered else self.name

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

    @property
    def is_whole(self) -> bool:
        """Whether each bin is one whole number."""
        plain = self.kind == "numeric" and self.unit == "number" and not self.unresolved
        return plain and not (self.centres % 1).any()

    @property
    def names_people(self) -> bool:
        """Whether its name, or the e-mail addresses in it, say that each value is a person's."""
        name = re.sub(r"[\W_]+", "_", self.name.casefold()).strip("_")
        return bool(
            _PERSON.fullmatch(name) or (self.levels and _MAIL.fullmatch(str(self.levels[-1])))
        )

    @property
    def names_cases(self) -> bool:
        """Whether it looks like an identifier, of people or of anything else."""
        return bool(_IDENTIFIER.search(self.name)) or self.names_people

    def values(self) -> Values:
        """A value for each code, which gives that code."""
        if self.kind == "numeric":
            return Numbers(np.append(self.centres, np.nan), self.unit)
        return Labels(np.append(np.arange(self.size), -1), [*self.levels, "\0other"])

    def as_labels(self) -> "Column":
        """A label for each bin."""
        if self.kind == "categorical":
            return self
        levels = tuple(label_of(centre, self.unit) for centre in self.centres.tolist())
        return Column(
            self.name, "categorical", levels, numbered=self.numbered, notation=self.notation
        )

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

    def validate(self) -> None:
        sound = (
            self.edges.ndim == self.centres.ndim == 1
            and (self.kind == "categorical" or len(self.centres) == len(self.edges) + 1)
            and (self.edges[1:] > self.edges[:-1]).all()
            and self.width < 2**16
            and 0 <= self.unresolved <= 1
        )
        check(sound, f"column {self.key!r} is malformed")


@dataclass(frozen=True)
class Schema:
    """The columns of a table, in order. Counts made under one schema can be added."""

    columns: tuple[Column, ...]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @cached_property
    def keys(self) -> tuple[Name, ...]:
        """The names as the user gave them."""
        return tuple(column.key for column in self.columns)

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


def label_order(label: Label) -> tuple[bool, Any]:
    """A sort key that puts numbers before text."""
    return isinstance(label, str), label


def min_rows(n: float) -> float:
    """The rows under which a level is rare: `MIN_ROWS`, or fewer in a table too small for that."""
    return min(MIN_ROWS, n / 20)


def fit_column(
    name: str, counted: Tally, most_codes: int = MAX_REPEATED_VALUES, bins: int | None = None
) -> Column:
    """Choose a column's levels or bins. Up to `most_codes` whole numbers may each keep a bin,
    unless the number of `bins` is given."""
    values, weights = counted.values, counted.weights
    if isinstance(values, list):
        return _fit_labels(name, values, weights)
    if not len(values):
        return Column(name, "numeric", centres=np.zeros(1), unit=counted.unit)
    apart = len(values) <= BINS
    if BINS < len(values) <= MAX_REPEATED_VALUES:
        apart = weights.sum() >= 2 * len(values)
    elif BINS < len(values) <= most_codes and counted.unit == "number":
        apart = weights.sum() >= MIN_ROWS * len(values) and (values == values.round()).all()
    values, weights = frozen(values, np.float64), frozen(weights, np.float64)
    edges, centres, unresolved = choose_bins(
        values, weights, bins or (len(values) if apart else BINS)
    )
    return Column(name, "numeric", (), edges, centres, counted.unit, unresolved=unresolved)


def _fit_labels(name: str, labels: list[Label], weights: Floats) -> Column:
    if len(labels) > 2 and (weights == 1).all():
        return Column(name, "categorical", identifier=True)
    if len(labels) > MAX_LEVELS:
        # Labels of equal weight stay or go together, so their names decide nothing.
        least = np.partition(weights, -MAX_LEVELS - 1)[-MAX_LEVELS - 1]
        labels = [labels[i] for i in np.flatnonzero(weights > least)]
    return Column(name, "categorical", tuple(sorted(labels, key=label_order)))
