"""Pair counts of a part, made before all of the table's levels are known.

A column of few values is counted under the values that the part happens to hold, and lists of
values are joined as parts are added. So such columns are read once, not once for their levels
and again for their counts.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from hgr.core.arrays import Array, Codes, Floats, Ints
from hgr.core.encoding import write_codes
from hgr.core.factorize import factorize
from hgr.core.frames import Labels, Values, read_column
from hgr.core.jit import kernel
from hgr.core.marginals import MAX_TOTAL_LEVELS, Marginals, check_total_levels
from hgr.core.schema import MAX_REPEATED_VALUES, Column, Schema, offsets_of, spelling
from hgr.core.threads import thread_map
from hgr.streaming.bundles import count_all_pairs

FEW = MAX_REPEATED_VALUES + 1  # with the missing value


class TooManyValuesError(Exception):
    """A column without fixed levels has more than a few values."""


@dataclass(frozen=True)
class PartCounts:
    """Counts over each column's fixed levels, or over the values that it has shown so far."""

    levels: tuple[Column | pl.Series, ...]
    matrix: Floats

    @classmethod
    def of(
        cls, columns: list[pl.Series], fixed: dict[str, Column], weights: Floats | None
    ) -> "PartCounts":
        codes = np.empty((len(columns), len(columns[0])), dtype=np.uint16)

        def encode(j: int) -> Column | pl.Series:
            if (column := fixed.get(columns[j].name)) is None:
                return _few_values(columns[j], codes[j])
            _write_fixed(column, columns[j], codes[j])
            return column

        levels = tuple(thread_map(encode, range(len(columns)), parallel=codes.size > 200_000))
        _check_size(levels)
        return cls(levels, count_all_pairs(codes, list(map(_width, levels)), weights))

    def __add__(self, other: "PartCounts") -> "PartCounts":
        levels, places = zip(*map(_join, self.levels, other.levels), strict=True)
        _check_size(levels)
        widths = list(map(_width, levels))
        ours = regroup(self.matrix, [np.arange(_width(own)) for own in self.levels], widths)
        return PartCounts(levels, ours + regroup(other.matrix, places, widths))

    def values_of(self, position: int) -> tuple[Values, Floats]:
        """The values of a column without fixed levels, and the weight of each."""
        series = self.levels[position]
        assert isinstance(series, pl.Series)
        start = sum(map(_width, self.levels[:position]))
        return read_column(series, series.name), self.matrix.diagonal()[start : start + len(series)]

    def under(self, schema: Schema) -> Marginals:
        """The counts under a schema of the same columns that has the fixed ones as they are."""
        check_total_levels(schema)
        groups = []
        for own, column in zip(self.levels, schema, strict=True):
            groups.append(np.arange(_width(own), dtype=np.uint16))
            if isinstance(own, pl.Series):
                write_codes(column, read_column(own, own.name), groups[-1])
        return Marginals(schema, regroup(self.matrix, groups, [c.width for c in schema]))


def regroup(matrix: Floats, groups: Sequence[Array], widths: list[int]) -> Floats:
    """Pair counts after level i of column j becomes its level `groups[j][i]` of `widths[j]`."""
    offsets = offsets_of(widths)
    new = np.concatenate([start + own for start, own in zip(offsets, groups, strict=False)])
    if np.array_equal(new, np.arange(offsets[-1])):
        return matrix
    out = np.zeros((offsets[-1], offsets[-1]))
    _add_regrouped(matrix, new.astype(np.int64), out)
    return out


@kernel
def _add_regrouped(matrix: Floats, new: Ints, out: Floats) -> None:
    for i in range(len(new)):
        for j in range(len(new)):
            out[new[i], new[j]] += matrix[i, j]


def _join(own: Column | pl.Series, new: Column | pl.Series) -> tuple[Column | pl.Series, Array]:
    """The levels of both, which start with `own`, and the places of `new` among them."""
    if isinstance(own, Column) or isinstance(new, Column):
        return own, np.arange(_width(own))
    codes = np.empty(len(own) + len(new), dtype=np.uint16)
    return _few_values(pl.concat([own, new], rechunk=True), codes), codes[len(own) :]


def _few_values(series: pl.Series, out: Codes) -> pl.Series:
    if (values := factorize(series, FEW, out)) is None:
        raise TooManyValuesError
    return values


def _write_fixed(column: Column, series: pl.Series, out: Codes) -> None:
    if column.kind == "numeric" or series.dtype != pl.String:
        write_codes(column, read_column(series, column.name), out)
    elif (values := factorize(series, 2 * column.width, out)) is not None:
        codes = np.empty(len(values), dtype=np.uint16)
        write_codes(column, read_column(values), codes)
        out[:] = codes[out]
    else:  # labels by the million are looked up in polars, never listed in Python
        known = list(dict.fromkeys(map(spelling, column.levels)))
        index = series.alias("").cast(pl.Enum(known), strict=False).to_physical().cast(pl.Int32)
        index = index.fill_null(len(known)).set(series.alias("").is_null(), -1)
        write_codes(column, Labels(index.to_numpy(), [*known, "\0other"]), out)


def _width(levels: Column | pl.Series) -> int:
    return levels.width if isinstance(levels, Column) else len(levels)


def _check_size(levels: Sequence[Column | pl.Series]) -> None:
    if sum(map(_width, levels)) > MAX_TOTAL_LEVELS:
        fixed = tuple(own for own in levels if isinstance(own, Column))
        check_total_levels(Schema(fixed))
        raise TooManyValuesError
