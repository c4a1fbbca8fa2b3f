"""A table as parts that can be read on their own, here or on a cluster's workers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import add
from pathlib import Path
from typing import Protocol, TypeVar

import polars as pl

from hgr.base.fork import check_polars_threads
from hgr.base.progress import track
from hgr.base.threads import read_ahead
from hgr.cluster import Client, sum_on_cluster
from hgr.core.frames import Notation
from hgr.core.schema import Schema
from hgr.io.options import ReadOptions, pick
from hgr.io.parquet import ParquetPart, parquet_parts
from hgr.io.paths import is_parquet
from hgr.io.tables import TextPart, survey_file

Total = TypeVar("Total")

FRAME_CELLS = 7_000_000


class Part(Protocol):
    """Some rows of a table."""

    @property
    def notations(self) -> dict[str, Notation]: ...

    def frames(self, names: Sequence[str] | None = None) -> Iterator[pl.DataFrame]:
        """The rows in frames of bounded size, with the named columns or all."""


@dataclass(frozen=True)
class LazyPart:
    """A polars query, which runs once for each pass."""

    query: pl.LazyFrame
    notations: dict[str, Notation] = field(default_factory=dict)

    def frames(self, names: Sequence[str] | None = None) -> Iterator[pl.DataFrame]:
        check_polars_threads()
        width = len(self.query.collect_schema())
        for frame in self.query.collect_batches(chunk_size=1 + FRAME_CELLS // width):
            yield frame if names is None else pick(frame, names)


def parts_of(
    files: list[Path], options: ReadOptions, schema: Schema | None, client: Client | None
) -> list[Part]:
    """The files' parts. Text is read through once here, to settle the type of every column."""
    if client is not None:  # a worker has a working folder of its own
        files = [file.absolute() for file in files]
    if is_parquet(files[0]):
        return list(parquet_parts(files, options, FRAME_CELLS))
    survey = partial(survey_file, options=options)
    if client is None:
        found = reduce(add, map(survey, files))
    else:
        found = sum_on_cluster(client, survey, files, "Reading types")
    readings = found.readings(options, schema)
    return [TextPart(file, options, readings) for file in files if found.rows[str(file)]]


def sum_over(
    parts: list[Part],
    names: Sequence[str],
    function: Callable[[pl.DataFrame], Total],
    client: Client | None,
    description: str,
) -> Total:
    """The sum of `function` over every frame of the named columns."""
    if client is not None:
        task = partial(_sum_part, names=names, function=function)
        return sum_on_cluster(client, task, parts, description)
    frames = (frame for part in parts for frame in part.frames(names))
    total = sum(len(part.slices(len(names))) for part in parts if isinstance(part, ParquetPart))
    return reduce(add, track(map(function, read_ahead(frames)), description, total or None))


def _sum_part(part: Part, names: Sequence[str], function: Callable[[pl.DataFrame], Total]) -> Total:
    return reduce(add, map(function, part.frames(names)))
