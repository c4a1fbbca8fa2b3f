"""Files as a table of rows at any size, or as the counts that were saved in them.

A large table is never held whole. Its columns are read one at a time and become codes of two bytes
a cell, by the same steps as a frame's. So its size changes the memory used, and never the answer.

For counting, a table is cut into parts that can be read on their own, here or on a cluster.
"""

import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add
from pathlib import Path
from typing import TypeGuard, TypeVar

import polars as pl

from hgr.base.fork import check_polars_threads
from hgr.base.progress import track
from hgr.base.state import from_state
from hgr.base.threads import read_ahead, spans
from hgr.cluster import Client, sum_on_cluster
from hgr.core.frames import Notation, Table, find_name
from hgr.core.marginals import Marginals
from hgr.core.schema import Schema
from hgr.errors import InputError
from hgr.io.archive import read_archive
from hgr.io.delimited import Block, read_blocks
from hgr.io.options import ReadOptions, pick
from hgr.io.parquet import ParquetPart, parquet_parts
from hgr.io.paths import Paths, absolute, is_parquet, is_saved, require_rows, table_files
from hgr.io.spellings import Reading, convert, without_missing
from hgr.io.tables import TextSurvey, is_large, read_files, survey_blocks

FRAME_CELLS = 7_000_000
Given = TypeVar("Given")
Result = TypeVar("Result")

_CELLS_A_ROUND = 1 << 28  # of codes that a cluster sends back at once
_reading = threading.Lock()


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


@dataclass(frozen=True)
class TextPart:
    """A text file whose readings are settled."""

    file: Path
    options: ReadOptions
    readings: dict[str, Reading]

    @property
    def notations(self) -> dict[str, Notation]:
        return {name: reading.notation for name, reading in self.readings.items()}

    def frames(self, names: Sequence[str] | None = None) -> Iterator[pl.DataFrame]:
        readings = {name: self.readings[name] for name in names or self.readings}
        for block in read_blocks(self.file, self.options):
            if block.cells.height:
                yield convert(without_missing(block.cells, self.options.missing), readings)


# Some rows of a table. `frames` gives them in bounded frames, with the named columns or all.
Part = LazyPart | TextPart | ParquetPart


def parts_of(
    files: list[Path], options: ReadOptions, schema: Schema | None, client: Client | None
) -> list[Part]:
    """The files' parts. Text is read through once here, to settle the type of every column."""
    if client is not None:  # a worker has a working folder of its own
        files = absolute(files)
    if is_parquet(files[0]):
        return list(parquet_parts(files, options, FRAME_CELLS))

    def survey(file: Path) -> TextSurvey:
        return survey_blocks(read_blocks(file, options), options)

    if client is None:
        found = reduce(add, map(survey, files))
    else:
        found = sum_on_cluster(client, survey, files, "Reading types")
    readings = found.readings(options, schema)
    return [TextPart(file, options, readings) for file in files if found.rows[str(file)]]


def sum_over(
    parts: list[Part],
    names: Sequence[str],
    function: Callable[[pl.DataFrame], Result],
    client: Client | None,
    description: str,
) -> Result:
    """The sum of `function` over every frame of the named columns."""
    if client is not None:
        return sum_on_cluster(
            client, lambda part: reduce(add, map(function, part.frames(names))), parts, description
        )
    frames = (frame for part in parts for frame in part.frames(names))
    total = sum(len(part.slices(len(names))) for part in parts if isinstance(part, ParquetPart))
    return reduce(add, track(map(function, read_ahead(frames)), description, total or None))


def names_files(data: object) -> TypeGuard[Paths]:
    """Whether `data` is a path or a list of them."""
    paths = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(path, str | os.PathLike) for path in paths)


def open_files(
    files: list[Path],
    options: ReadOptions,
    client: Client | None = None,
    stream: bool | None = None,
) -> Table | Marginals:
    """The files' rows or saved counts. With `stream`, the default if large, a column at a time."""
    if is_saved(files[0]):
        return load_counts(files, options)
    if not (client is not None or is_large(files, options) if stream is None else stream):
        return read_files(files, options).table()
    if is_parquet(files[0]):
        parts = parquet_parts(absolute(files), options, None)
        columns, notations = _Columns(parts), parts[0].notations
    else:  # text cannot be read by column, so it is typed once into a temporary copy
        text, folder = parts_of(files, options, None, client), tempfile.TemporaryDirectory()
        frames, copies = read_ahead(frame for part in text for frame in part.frames()), []
        for number, frame in enumerate(track(frames, "Reading", None)):
            copies.append(Path(folder.name, f"{number}.parquet"))
            frame.write_parquet(copies[-1], compression="lz4", statistics=False)
        columns = _Columns(parquet_parts(copies, ReadOptions(), None), folder)
        notations, client = text[0].notations, None
    n_rows = sum(part.n_rows for part in columns.parts)
    remote = client and partial(_on_cluster, client, 1 + _CELLS_A_ROUND // n_rows)
    return Table(tuple(columns.parts[0].types), n_rows, columns, notations=notations, remote=remote)


@dataclass
class _Columns:
    """Each column of Parquet files on request. Short ones are read along with their neighbours."""

    parts: list[ParquetPart]
    folder: object = None  # of temporary files, which last as long as this does
    held: dict[int, pl.DataFrame] = field(default_factory=dict)

    def __call__(self, position: int) -> pl.Series:
        width = 1 + FRAME_CELLS // sum(part.n_rows for part in self.parts)
        first = position - position % width
        with _reading:
            if (batch := self.held.get(first)) is None:
                names = list(self.parts[0].types)[first : first + width]
                batch = pl.concat(frame for part in self.parts for frame in part.frames(names))
                self.held = {first: batch} if width > 1 else {}
        return batch.to_series(position - first)


def _on_cluster(
    client: Client, at_once: int, function: Callable[[int], Result], columns: range
) -> Iterator[Result]:
    for span in spans(len(columns), at_once):
        yield from sum_on_cluster(client, lambda j: [function(j)], columns[span], "Encoding")


def read_new(data: Given, schema: Schema) -> Given | pl.DataFrame:
    """Files as a frame of a model's columns, and anything else as it is."""
    if not names_files(data):
        return data
    return pl.concat(frame for frame, _ in new_rows(table_files(data), ReadOptions(), schema))


def new_rows(
    files: list[Path],
    options: ReadOptions,
    schema: Schema,
    kept: Sequence[str] = (),
    every_row: bool = True,
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Every row, a bounded part at a time: a model's columns, read as they were for its `schema`,
    and the `kept` columns as they were typed. No other column is read."""
    require_rows(files)
    options = replace(options.as_for(schema), columns=(), drop=())

    def find(names: Sequence[str], among: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(find_name(name, among) for name in names))

    def wanted(among: Sequence[str]) -> list[str]:
        """A model with no column still needs the number of rows."""
        return find([*schema.names, *options.types(among)], among) or [among[0]]

    if is_parquet(files[0]):
        typed = parquet_parts(files, options, FRAME_CELLS)
        used, copied = wanted(list(typed[0].types)), find(kept, list(typed[0].types))
        for part in typed:
            for frame in part.frames(list(dict.fromkeys(used + copied))):
                yield pick(frame, used), pick(frame, copied)
        return

    def read() -> Iterator[Block]:
        for file in files:
            yield from read_blocks(file, options, every_row=every_row)

    def used_cells(block: Block) -> Block:
        return replace(block, cells=pick(block.cells, wanted(block.cells.columns)), unnamed=())

    blocks = read if is_large(files, options) else list(read()).__iter__  # a pipe is read once
    surveyed = survey_blocks(map(used_cells, blocks()), options)
    kinds = options.types(list(surveyed.columns))
    kinds = kinds if schema else dict.fromkeys(surveyed.columns, "categorical")
    only = replace(options, numeric=(), categorical=()).with_types(kinds)
    readings = surveyed.readings(only, schema)
    for block in read_ahead(blocks()):
        text = without_missing(used_cells(block).cells, options.missing)
        yield convert(text, readings), pick(block.cells, find(kept, block.cells.columns))


def load_counts(files: list[Path], options: ReadOptions) -> Marginals:
    """The sum of saved marginals, in the columns that `options` wants."""
    if options.numeric or options.categorical or options.missing:
        raise InputError(
            f"{files[0]} is counted already: --numeric, --categorical and --missing belong to "
            "`hgr count`."
        )
    total = _load_columns(files[0], options)
    for file in files[1:]:
        counts = _load_columns(file, options)
        try:
            total += counts
        except InputError as error:
            raise InputError(f"Cannot add {file} to {files[0]}. {error}") from error
    return total


def _load_columns(file: Path, options: ReadOptions) -> Marginals:
    with read_archive(file) as saved:
        counts = from_state(Marginals, saved.state) if saved.kind == "Marginals" else None
    if counts is None:
        raise InputError(f"{file} holds a {saved.kind}, not a table's counts.")
    wanted = tuple(options.wanted(counts.names))
    return counts if wanted == counts.names else counts.select(wanted)
