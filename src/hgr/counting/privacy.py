"""What a saved schema, and counts under it, may tell of the rows behind them.

In memory a fitted column keeps every level. Beside it rides a coarser one that is safe to hand
over, and saving writes that. It is fixed when the column is fitted, so all counts made under one
schema still add after saving.
"""

import math
import warnings
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from hgr.base.arrays import Array, Floats, Ints
from hgr.base.state import UNSAVED
from hgr.base.text import listed
from hgr.core.marginals import Marginals, regroup
from hgr.core.schema import (
    MANY_VALUES,
    MIN_ROWS,
    WELL_KNOWN,
    Column,
    Schema,
    Tally,
    fit_column,
    tally,
)
from hgr.core.values import Labels, Values
from hgr.errors import InputError

Shared = TypeVar("Shared", Marginals, Schema)


class PrivacyNote(UserWarning):
    """Saving left out or pooled something that could point to a few rows."""


@dataclass(frozen=True, eq=False, repr=False)
class FittedColumn(Column):
    """A column with the form in which it is saved: None leaves it out."""

    public: Column | None = field(default=None, metadata=UNSAVED)
    suspect: bool = field(default=False, metadata=UNSAVED)  # its values may each name a unit


@dataclass(frozen=True)
class Fitter:
    """Fits columns whose saved form has no label, bin or value of under `min_count` rows."""

    kinds: dict[str, str]  # a column whose kind the user named is never taken for an identifier
    min_count: int = MIN_ROWS

    def __call__(self, name: str, values: Values, weights: Floats | None) -> Column:
        return self.fit(name, values, weights, None if weights is None else np.sign(weights))

    def fit(
        self,
        name: str,
        values: Values,
        weights: Floats | None,
        rows: Floats | None,
        highs: Floats | None = None,
    ) -> Column:
        """Each value stands for `rows` rows of total `weights`, and reaches up to `highs`."""
        counted = tally(values, weights)
        row_counts = counted.weights if rows is weights else tally(values, rows).weights
        column = fit_column(name, counted)
        if isinstance(values, Labels):
            public = self._public_labels(column, counted, row_counts)
        else:
            lows = np.asarray(counted.values)
            highs = lows if highs is None else highs
            above = np.searchsorted(lows, column.edges)
            # Halfway between two values, an edge would give one away to whoever knows the other.
            edges = round_between(highs[above - 1], lows[above])
            column = replace(column, edges=edges, unresolved=_rounded_up(column.unresolved))
            public = self._public_bins(column, lows, highs, row_counts)
        if self.min_count <= 1:
            return column
        suspect = name not in self.kinds and _may_name_units(column, row_counts)
        return FittedColumn(**{**vars(column), "public": public, "suspect": suspect})

    def _public_labels(self, column: Column, counted: Tally, rows: Floats) -> Column | None:
        common = {counted.values[i] for i in np.flatnonzero(rows >= self.min_count)}
        levels = tuple(label for label in column.levels if label in common)
        if len(rows) and (not levels or self._named_as_identifier(column, rows)):
            return None
        return replace(column, levels=levels)

    def _public_bins(
        self, column: Column, lows: Floats, highs: Floats, rows: Floats
    ) -> Column | None:
        if not len(rows):
            return column
        if (total := rows.sum()) < self.min_count or self._is_serial(column, lows, highs, rows):
            return None
        ends = np.cumsum(rows)
        below = ends[np.searchsorted(lows, column.edges) - 1]
        kept, passed = [], 0.0
        for position, count in enumerate(below.tolist()):
            if min(count - passed, total - count) >= self.min_count:
                kept.append(position)
                passed = count
        # A bin's mean would show an outlier, so it is named after a round number in its middle.
        bounds = np.concatenate([[0], below[kept], [total]])

        def cell_at(share: float) -> Ints:
            ranks: Floats = bounds[:-1] + 0.5 + share * (np.diff(bounds) - 1)
            return np.searchsorted(ends, ranks)

        lower, upper = cell_at(0.25), cell_at(0.75)
        too_few = (lower == upper) & (rows[lower] < self.min_count)
        lower, upper = np.where(too_few, cell_at(0), lower), np.where(too_few, cell_at(1), upper)
        centres = round_between(lows[lower], highs[upper])
        edges, centres = column.edges[kept], np.nan_to_num(centres)
        unresolved = _unresolved(column, np.diff(below, prepend=0, append=total), edges, centres)
        return replace(column, edges=edges, centres=centres, unresolved=unresolved)

    def _named_as_identifier(self, column: Column, rows: Floats) -> bool:
        return column.name not in self.kinds and len(rows) > MANY_VALUES and column.names_cases

    def _is_serial(self, column: Column, lows: Floats, highs: Floats, rows: Floats) -> bool:
        """Whether these are whole numbers that count the rows, or that the name calls an ID."""
        if column.unit != "number" or column.name in self.kinds or len(rows) <= MANY_VALUES:
            return False
        with np.errstate(invalid="ignore"):
            counting = highs[-1] - lows[0] < 2 * rows.sum() and (rows <= highs - lows + 1).all()
        named = self._named_as_identifier(column, rows)
        return bool((named or counting) and (lows == np.floor(lows)).all())


def _may_name_units(column: Column, rows: Floats) -> bool:
    """Whether these are many labels, or numbers as long as a telephone's, with a few rows each."""
    names = column.kind == "categorical" or (column.is_whole and column.centres[0] >= 1e5)
    return names and len(rows) > MANY_VALUES and bool(np.quantile(rows, 0.9) < WELL_KNOWN)


def without_units(counts: Marginals) -> Marginals:
    """With no saved form for the columns that name units, such as patients who come back.

    Another column is then constant within each of their values.
    """
    columns = list(counts.schema)
    for j, column in enumerate(columns):
        if isinstance(column, FittedColumn) and column.suspect and column.public:
            table = counts.counts([j], range(len(columns)))[
                : column.size - (column.kind == "categorical")
            ]
            commonest = np.maximum.reduceat(table, counts.offsets[:-1], axis=1).sum(axis=0)
            overall = np.maximum.reduceat(table.sum(axis=0), counts.offsets[:-1])
            total = commonest[j]
            if np.count_nonzero(total - commonest < (total - overall) / 50) > 1:
                columns[j] = replace(column, public=None)
    return replace(counts, schema=Schema(tuple(columns)))


def _unresolved(fine: Column, rows: Floats, edges: Floats, centres: Floats) -> float:
    """The share of a column's variance that these `centres` miss, given the `rows` of its bins."""
    named = centres[np.searchsorted(edges, fine.centres, "right")]
    if (named == fine.centres).all():
        return fine.unresolved
    with np.errstate(all="ignore"):
        moments = np.cov(fine.centres, named, aweights=rows, ddof=0)
        shown = (1 - fine.unresolved) * moments[0, 1] ** 2 / moments.diagonal().prod()
        return _rounded_up(np.nan_to_num(1 - shown, nan=1) or 1e-9)


def _rounded_up(share: float) -> float:
    """To a thousandth, since all its digits would tell an outlier's value."""
    return min(math.ceil(1000 * max(share, 0)) / 1000, 1.0)


def round_between(lows: Floats, highs: Floats) -> Floats:
    """For each range, a number of few digits from its middle half; `highs` if there is none."""
    with np.errstate(all="ignore"):
        # Beside an infinity, any finite stretch will do.
        lows = np.where(np.isinf(lows), np.minimum(highs, 1e300) - 1 - np.abs(highs), lows)
        finite = np.where(np.isinf(highs), lows + 1 + np.abs(lows), highs)
        middle, reach = lows / 2 + finite / 2, finite / 4 - lows / 4
        best = middle
        for extra in (0, 1, 2):  # ever fewer digits, while they stay within reach
            power = np.floor(np.log10(reach)) + extra
            scale = 10.0 ** np.abs(power)
            rounded = np.where(
                power < 0, np.round(middle * scale) / scale, np.round(middle / scale) * scale
            )
            best = np.where(np.abs(rounded - middle) <= reach, rounded, best)
    return np.where((best > lows) & (best <= highs), best + 0.0, highs)


def shareable(saved: Shared) -> Shared:
    """The marginals or the schema as they are saved."""
    schema: Schema = saved.schema if isinstance(saved, Marginals) else saved
    public = [
        c.public and replace(c.public, numbered=c.numbered, notation=c.notation)
        if isinstance(c, FittedColumn)
        else c
        for c in schema
    ]
    kept = [j for j, column in enumerate(public) if column is not None]
    if not kept:
        raise InputError(
            "No column has a value that enough rows share to be saved; --min-count 1 keeps all."
        )
    safe = Schema(tuple(column for column in public if column is not None))
    left_out = [own.name for own, column in zip(schema, public, strict=True) if column is None]
    pooled = [new.name for j, new in zip(kept, safe, strict=True) if new != schema[j]]
    _tell(left_out, "The saved file leaves out columns that could identify rows")
    _tell(pooled, "The saved file pools values that only a few rows carry in")
    if isinstance(saved, Schema):
        return safe
    groups = [_groups(schema[j], new) for j, new in zip(kept, safe, strict=True)]
    matrix = saved.counts(kept) if left_out else saved.matrix
    return Marginals(safe, regroup(matrix, groups, [column.width for column in safe]), saved.excess)


def _groups(fine: Column, coarse: Column) -> Array:
    """The code in `coarse` of each code of `fine`."""
    if fine.kind == "numeric":
        inner = np.searchsorted(coarse.edges, fine.edges, side="right")
        return np.array([0, *inner, coarse.size])
    known: dict[object, int] = {label: code for code, label in enumerate(coarse.levels)}
    return np.array(
        [*(known.get(label, len(known)) for label in fine.levels), len(known), coarse.size]
    )


def _tell(names: list[str], what: str) -> None:
    if names:
        warnings.warn(f"{what}: {listed(names)}.", PrivacyNote, stacklevel=4)
