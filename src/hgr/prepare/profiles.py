"""What a column's exact values say about its rows, noted while they are at hand."""

import re
from dataclasses import dataclass, field

import numpy as np

from hgr.base.arrays import Array, Floats, Ints, frozen
from hgr.base.jit import kernel
from hgr.base.state import UNSAVED
from hgr.core.marginals import Pairwise
from hgr.core.schema import Column, Tally
from hgr.core.values import Labels, Values

FEWEST_UNITS = 8
TIES = 32  # pairs of rows: a fair coin agrees in them all once in four billion times
_ISO_DATE = re.compile(r"[12]\d{3}[-/](0\d|1[0-2])($|[-/][0-3]\d)")
_NO_TIES = np.empty((0, 2), np.int64)


@dataclass(frozen=True, eq=False, repr=False)
class Profiled(Column):
    """A column with what its codes no longer show."""

    distinct: int = field(default=0, metadata=UNSAVED)
    whole: bool = field(default=False, metadata=UNSAVED)  # labels, dates or whole numbers
    regular: bool = field(
        default=False, metadata=UNSAVED
    )  # numbers in equal steps, or nearly a count
    dated: bool = field(default=False, metadata=UNSAVED)  # dates, or text that sorts as they do
    # (pairs, 2) rows that share a value, each pair another.
    ties: Ints = field(default_factory=lambda: _NO_TIES, metadata=UNSAVED)


def profiled(column: Column, values: Values, counted: Tally) -> Profiled:
    distinct, ties, whole, regular = len(counted.values), _NO_TIES, True, False
    dated = column.unit == "date"
    if not isinstance(counted.values, list):
        whole, regular = _spacing(frozen(counted.values, np.float64))
        regular = regular or (whole and 2 < distinct > (counted.values[-1] - counted.values[0]) / 2)
        whole = whole or dated
    elif distinct:
        dated = bool(_ISO_DATE.match(str(counted.values[0])))
    if FEWEST_UNITS <= distinct < len(values):
        wanted = min(TIES, 3 * distinct // 4)
        if isinstance(values, Labels):
            ties = _first_ties(frozen(values.index, np.int32), -1.0, wanted)
        else:
            ties = _first_ties(frozen(values.values, np.float64), np.nan, wanted)
    return Profiled(
        **vars(column), distinct=distinct, whole=whole, regular=regular, dated=dated, ties=ties
    )


def exact_codes(values: Values) -> Ints:
    """A code from 0 for each distinct value, and -1 for a missing one."""
    if isinstance(values, Labels):
        return values.index.astype(np.int64)
    return np.where(values.present, np.unique(values.values, return_inverse=True)[1], -1)


def agreement_by_chance(source: Pairwise) -> Floats:
    """For each column, the chance that two independent rows have one code."""
    return np.add.reduceat((source.level_counts / source.n) ** 2, source.offsets[:-1])


@kernel
def _spacing(values: Floats) -> tuple[bool, bool]:
    """Whether sorted numbers are whole, and whether nine steps in ten are alike."""
    whole, alike, count = True, 0, min(len(values), 1000)
    for i in range(count):
        whole = whole and values[i] == np.floor(values[i])
        if i and count > 2:
            step = values[count // 2 + 1] - values[count // 2]
            alike += abs(values[i] - values[i - 1] - step) < 0.05 * step
    return whole, count > 2 and alike >= 0.9 * (count - 1)


@kernel
def _first_ties(values: Array, missing: float, wanted: int) -> Ints:
    """The first two rows of some of the first values."""
    first, ties, found = np.full(512, -1), np.empty((wanted, 2), np.int64), 0
    for row in range(len(values)):
        value = np.float64(values[row])
        if value != value or value == missing:
            continue
        slot = (np.float64(value).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(55)
        if first[slot] == -1:
            first[slot] = row
        elif first[slot] >= 0 and values[first[slot]] == values[row]:
            ties[found, 0], ties[found, 1], first[slot] = first[slot], row, -2
            found += 1
            if found == wanted:
                break
    return ties[:found]
