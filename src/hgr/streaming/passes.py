"""The passes over a table's parts that give its schema and its pair counts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np
import polars as pl

from hgr.cluster.clients import Client
from hgr.core.arrays import Floats
from hgr.core.encoding import Types, as_kind, read_types, read_weights
from hgr.core.factorize import factorize
from hgr.core.frames import Numbers, as_numbers, as_table, read_column
from hgr.core.marginals import MAX_TOTAL_LEVELS, Marginals
from hgr.core.schema import BINS, Column, Schema
from hgr.core.threads import thread_map
from hgr.errors import InputError
from hgr.io.privacy import Fitter
from hgr.streaming.counts import FEW, PartCounts, TooManyValuesError
from hgr.streaming.parts import Part, sum_over
from hgr.streaming.sketches import LabelSketch, NumberSketch, Sketch

_FIRST_ROWS = 100_000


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
    return counted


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
        return sum_over(self.parts, self._read(names), task, self.client, "Finding levels").by_name

    def _count(self, fixed: dict[str, Column]) -> PartCounts:
        task = partial(_count_frame, weights=self.weights, fixed=fixed)
        return sum_over(self.parts, self._read(self.names), task, self.client, "Counting pairs")

    def _read(self, names: list[str]) -> list[str]:
        return [*names, self.weights] if self.weights else names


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


def _count_frame(frame: pl.DataFrame, weights: str | None, fixed: dict[str, Column]) -> PartCounts:
    columns, row_weights = _split(frame, weights)
    return PartCounts.of(columns, fixed, row_weights)


def _split(frame: pl.DataFrame, weights: str | None) -> tuple[list[pl.Series], Floats | None]:
    """The columns to count, and the checked weights."""
    columns = [series for series in frame if series.name != weights]
    if weights is None:
        return columns, None
    if frame[weights].dtype.is_numeric() and frame[weights].eq_missing(0).all():
        return columns, np.zeros(len(frame))  # only the whole table must have some weight
    return columns, read_weights(as_table(frame), weights)
