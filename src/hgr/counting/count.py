"""Pairwise counts from wherever a table lies, and the passes over its parts that give them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from pathlib import Path
from typing import TypeVar, Unpack, cast

import numpy as np
import polars as pl

from hgr.base.arrays import Array, Codes, Floats
from hgr.base.threads import thread_map
from hgr.cluster import Client
from hgr.core.encoding import (
    Types,
    Weights,
    as_kind,
    codes_of,
    encode,
    read_types,
    read_weights,
    write_codes,
)
from hgr.core.frames import TableLike, as_table
from hgr.core.marginals import (
    MAX_TOTAL_LEVELS,
    Marginals,
    check_total_levels,
    count_all_pairs,
    excess_of,
    regroup,
)
from hgr.core.schema import BINS, MAX_REPEATED_VALUES, MIN_ROWS, Column, Schema, spelling
from hgr.core.values import Labels, Numbers, Values, as_numbers, factorize, read_column
from hgr.counting.privacy import Fitter, without_units
from hgr.counting.sites import HasSchema, schema_of
from hgr.counting.sketches import LabelSketch, NumberSketch, Sketch
from hgr.errors import InputError
from hgr.io.options import ReadKeywords, ReadOptions
from hgr.io.paths import Paths, is_saved, table_files
from hgr.io.sources import LazyPart, Part, load_counts, names_files, parts_of, sum_over
from hgr.io.tables import is_large, read_files

Total = TypeVar("Total")

_FIRST_ROWS = 100_000


FEW = MAX_REPEATED_VALUES + 1  # with the missing value


def marginals(
    data: TableLike | Marginals | Paths,
    schema: HasSchema | None = None,
    *,
    weights: Weights = None,
    types: Types | None = None,
    client: Client | None = None,
    min_count: int = MIN_ROWS,
    **options: Unpack[ReadKeywords],
) -> Marginals:
    """Count every pair of levels. Files and lazy frames are read in bounded memory.

    Parameters
    ----------
    data
        A frame or an array; a polars LazyFrame; or a file, folder, glob or list of files.
    schema
        Levels and bins to count under, so that results add: a schema, marginals or a saved file.
    weights
        A column's name, or for data in memory one number a row.
    types
        How to read the named columns: "numeric", "categorical" or "ignore".
    client
        A Dask client whose workers count the files' parts.
    min_count
        `hgr.save` pools labels and bins of fewer rows, and leaves out identifiers. 1 keeps all.
    options
        As for `read_table`.
    """
    given = None if schema is None else schema_of(schema)
    if names_files(data):
        files, reading = table_files(data), ReadOptions(**options)
        if not is_saved(files[0]):
            return count_files(files, reading, given, weights, types, client, min_count)
        data = load_counts(files, reading)
    elif options:
        raise InputError(f"`{next(iter(options))}` applies to files, and this data is not one.")
    if isinstance(data, Marginals):
        if given not in (None, data.schema) or weights is not None or types:
            raise InputError("These marginals are counted already: count the rows again instead.")
        return data
    if isinstance(data, pl.LazyFrame) and isinstance(weights, str | None):
        return count_parts([LazyPart(data)], given, weights, lambda _: types, client, min_count)
    table = as_table(cast(TableLike, data))
    fitter = Fitter(read_types(table, types), min_count)
    return without_units(Marginals.of(encode(table, given, weights, types, fit=fitter)))


def count_files(
    files: list[Path],
    options: ReadOptions,
    schema: Schema | None = None,
    weights: Weights = None,
    types: Types | None = None,
    client: Client | None = None,
    min_count: int = MIN_ROWS,
    stream: bool | None = None,
) -> Marginals:
    """The files' marginals. They are streamed if `stream`, and by default if they are large."""
    options = options.with_types(types or {}).as_for(schema)
    if schema is not None and not options.columns:  # other columns need not even be readable
        options = replace(options, columns=schema.names)
    options = options.keeping(weights)
    if stream is None:
        large = client is not None or is_large(files, options, share=0.1)
        stream = large and isinstance(weights, str | None)
    if not stream:
        table = read_files(files, options, schema).table()
        kinds = options.types(table.names)
        return marginals(table, schema, weights=weights, types=kinds, min_count=min_count)
    parts = parts_of(files, options, schema, client)
    return count_parts(parts, schema, cast(str | None, weights), options.types, client, min_count)


class TooManyValuesError(Exception):
    """A column without fixed levels has more than a few values."""


@dataclass(frozen=True)
class PartCounts:
    """Counts over each column's fixed levels, or over the values that it has shown so far.

    Lists of values are joined as parts are added. So a column of few values is read once, not once
    for its levels and again for its counts.
    """

    levels: tuple[Column | pl.Series, ...]
    matrix: Floats
    excess: float  # as in `Marginals`

    @classmethod
    def of(cls, frame: pl.DataFrame, weights: str | None, fixed: dict[str, Column]) -> "PartCounts":
        columns, row_weights = _split(frame, weights)
        codes = np.empty((len(columns), len(columns[0])), dtype=np.uint16)

        def encode(j: int) -> Column | pl.Series:
            if (column := fixed.get(columns[j].name)) is None:
                return _few_values(columns[j], codes[j])
            _write_fixed(column, columns[j], codes[j])
            return column

        levels = tuple(thread_map(encode, range(len(columns)), parallel=codes.size > 200_000))
        _check_size(levels)
        return cls(
            levels,
            count_all_pairs(codes, list(map(_width, levels)), row_weights),
            excess_of(row_weights),
        )

    def __add__(self, other: "PartCounts") -> "PartCounts":
        levels, places = zip(*map(_join, self.levels, other.levels), strict=True)
        _check_size(levels)
        widths = list(map(_width, levels))
        ours = regroup(self.matrix, [np.arange(_width(own)) for own in self.levels], widths)
        return PartCounts(
            levels, ours + regroup(other.matrix, places, widths), self.excess + other.excess
        )

    def values_of(self, position: int) -> tuple[Values, Floats]:
        """The values of a column without fixed levels, and the weight of each."""
        series = self.levels[position]
        assert isinstance(series, pl.Series)
        start = sum(map(_width, self.levels[:position]))
        return read_column(series, series.name), self.matrix.diagonal()[start : start + len(series)]

    def under(self, schema: Schema) -> Marginals:
        """The counts under a schema of the same columns that has the fixed ones as they are."""
        check_total_levels(schema)
        groups = [
            np.arange(own.width)
            if isinstance(own, Column)
            else codes_of(column, read_column(own, own.name))
            for own, column in zip(self.levels, schema, strict=True)
        ]
        return Marginals(
            schema, regroup(self.matrix, groups, [c.width for c in schema]), self.excess
        )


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


def count_parts(
    parts: list[Part],
    schema: Schema | None,
    weights: str | None,
    types: Callable[[Sequence[str]], Types | None],
    client: Client | None,
    min_count: int,
) -> Marginals:
    """Count every pair, under `schema` or under one that fits the whole table.

    `types` gives the user's overrides, once the columns' names are known.
    """
    first = next(parts[0].frames(), pl.DataFrame()).head(_FIRST_ROWS)
    table = as_table(first)
    kinds = read_types(table, types(table.names))
    weights = weights and table.find(weights)
    names = [name for name in table.names if kinds.get(name) != "ignore" and name != weights]
    if schema is not None:
        names = [table.find(name) for name in schema.names]
    if not names or not len(first):
        raise InputError(f"The table has no {'rows' if names else 'columns'}.")
    scratch = np.empty(len(first), dtype=np.uint16)
    varied = [name for name in names if factorize(first[name], FEW, scratch) is None]
    binned = sum(first[name].dtype.is_numeric() for name in varied)
    if schema is None and binned * BINS > MAX_TOTAL_LEVELS:  # known before reading any further
        raise InputError(
            f"Pairwise counts are limited to {MAX_TOTAL_LEVELS:,} levels in all, and {binned:,} "
            f"numeric columns need {BINS} each: leave some out, or pass --no-stream to work from "
            "the rows in memory."
        )
    if weights:  # privacy goes by rows, which weighted counts do not tell
        varied = names
    given = None if schema is None else dict(zip(names, schema, strict=True))
    counted = _Passes(parts, client, names, weights, Fitter(kinds, min_count), given).run(varied)
    if not counted.n:
        raise InputError("All weights are zero.")
    if schema is None:
        notations = parts[0].notations
        schema = Schema(tuple(replace(c, notation=notations.get(c.name)) for c in counted.schema))
    return without_units(replace(counted, schema=schema))


@dataclass(frozen=True)
class _Passes:
    parts: list[Part]
    client: Client | None
    names: list[str]
    weights: str | None
    fitter: Fitter
    given: dict[str, Column] | None

    def run(self, varied: list[str]) -> Marginals:
        fixed = self._fit(varied)
        try:
            counts = self._count(fixed)
        except TooManyValuesError:  # a column became varied after its first rows
            fixed |= self._fit([name for name in self.names if name not in fixed])
            counts = self._count(fixed)
        columns = self.given or fixed
        for position, name in enumerate(self.names):
            if name not in columns:
                values, rows = counts.values_of(position)
                values = as_kind(values, self.fitter.kinds.get(name), name)
                columns[name] = self.fitter.fit(name, values, rows, rows)
        return counts.under(Schema(tuple(columns[name] for name in self.names)))

    def _fit(self, names: list[str]) -> dict[str, Column]:
        """These columns' levels and bins, from all of their rows."""
        if self.given or not names:
            return {name: self.given[name] for name in names} if self.given else {}
        sketches = self._sketch(names, {})
        numbers = {n: s for n, s in sketches.items() if isinstance(s, NumberSketch)}
        crowded = {name: cells for name, s in numbers.items() if len((cells := s.crowded()).lows)}
        for name, finer in (self._sketch(list(crowded), crowded) if crowded else {}).items():
            assert isinstance(finer, NumberSketch)
            sketches[name] = numbers[name].refined(finer)
        return {name: self._column(name, sketch) for name, sketch in sketches.items()}

    def _column(self, name: str, sketch: Sketch) -> Column:
        if isinstance(sketch, NumberSketch):
            values = Numbers(sketch.lows, sketch.unit)
            return self.fitter.fit(name, values, sketch.weights, sketch.rows, sketch.highs)
        labels, weights, rows = sketch.counts
        found = as_kind(read_column(labels, name), self.fitter.kinds.get(name), name)
        return self.fitter.fit(name, found, weights.to_numpy(), rows.cast(pl.Float64).to_numpy())

    def _sketch(self, names: list[str], within: dict[str, NumberSketch]) -> dict[str, Sketch]:
        task = partial(_Sketches.of, weights=self.weights, kinds=self.fitter.kinds, within=within)
        return self._sum(names, task, "Finding levels").by_name

    def _count(self, fixed: dict[str, Column]) -> PartCounts:
        task = partial(PartCounts.of, weights=self.weights, fixed=fixed)
        return self._sum(self.names, task, "Counting pairs")

    def _sum(self, names: list[str], task: Callable[[pl.DataFrame], Total], doing: str) -> Total:
        read = [*names, self.weights] if self.weights else names
        return sum_over(self.parts, read, task, self.client, doing)


@dataclass(frozen=True)
class _Sketches:
    by_name: dict[str, Sketch]

    @classmethod
    def of(
        cls,
        frame: pl.DataFrame,
        weights: str | None,
        kinds: dict[str, str],
        within: dict[str, NumberSketch],
    ) -> "_Sketches":
        columns, row_weights = _split(frame, weights)

        def sketch(series: pl.Series) -> Sketch:
            ordered = series.dtype.is_numeric() or series.dtype.is_temporal()
            if kinds.get(series.name, "numeric" if ordered else "categorical") == "categorical":
                return LabelSketch.of(series, row_weights)
            numbers = as_numbers(read_column(series, series.name), series.name)
            if series.name in within:
                inside = within[series.name].holds(numbers.values)
                numbers = Numbers(np.where(inside, numbers.values, np.nan), numbers.unit)
            return NumberSketch.of(numbers, row_weights)

        sketches = thread_map(sketch, columns, parallel=len(frame) > 20_000)
        return cls({series.name: own for series, own in zip(columns, sketches, strict=True)})

    def __add__(self, other: "_Sketches") -> "_Sketches":
        names = list(self.by_name)
        sums = thread_map(lambda name: add(self.by_name[name], other.by_name[name]), names)
        return _Sketches(dict(zip(names, sums, strict=True)))


def _split(frame: pl.DataFrame, weights: str | None) -> tuple[list[pl.Series], Floats | None]:
    """The columns to count, and the checked weights."""
    columns = [series for series in frame if series.name != weights]
    if weights is None:
        return columns, None
    if frame[weights].dtype.is_numeric() and frame[weights].eq_missing(0).all():
        return columns, np.zeros(len(frame))  # only the whole table must have some weight
    return columns, read_weights(as_table(frame), weights)
