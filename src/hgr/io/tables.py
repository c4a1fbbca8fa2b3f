"""Table files as typed frames, and tables of counts whose first column holds the row labels."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import repeat
from operator import add
from pathlib import Path
from typing import NamedTuple, Unpack

import polars as pl

from hgr.base.progress import track
from hgr.base.text import is_margin
from hgr.base.threads import read_ahead
from hgr.core.frames import Notation, Table, as_table
from hgr.core.schema import Schema
from hgr.core.values import Labels, Numbers
from hgr.errors import InputError
from hgr.io.delimited import Block, read_blocks
from hgr.io.options import ReadKeywords, ReadOptions, note
from hgr.io.parquet import parquet_parts
from hgr.io.paths import (
    COMPRESSED,
    WORKBOOKS,
    Paths,
    check_same_columns,
    is_parquet,
    require_rows,
    table_files,
)
from hgr.io.readings import ColumnJudge, Survey, survey
from hgr.io.spellings import Reading, Tried, convert, without_missing

LARGE_CELLS = 64_000_000
_MOST_NOTES = 6


def read_table(path: Paths, **options: Unpack[ReadKeywords]) -> pl.DataFrame:
    """Read a table from a file, a folder, a glob or a list.

    It may be delimited text, a workbook, Parquet, Arrow, JSON, or from Stata, SPSS or SAS.
    The separator, the header and each column's type are found from the file. Where it is
    ambiguous, an `InputError` names the option that settles it; the keywords are the fields
    of `ReadOptions`, and have the names of the command line's options.
    """
    return read_files(table_files(path), ReadOptions(**options)).frame


class Rows(NamedTuple):
    """Typed rows, and how the file wrote each column."""

    frame: pl.DataFrame
    notations: dict[str, Notation]

    def table(self) -> Table:
        return replace(as_table(self.frame), notations=self.notations)


def read_files(files: list[Path], options: ReadOptions, schema: Schema | None = None) -> Rows:
    """The files' rows, in memory. Columns that `schema` has are read as they were for it."""
    require_rows(files)
    if is_parquet(files[0]):
        parts = parquet_parts(files, options, cells=None)
        frame = pl.concat(frame for part in parts for frame in part.frames())
        return Rows(frame, parts[0].notations)
    blocks = (block for file in files for block in read_blocks(file, options))
    return type_blocks(blocks, options, schema)


def type_blocks(
    blocks: Iterable[Block], options: ReadOptions, schema: Schema | None = None
) -> Rows:
    """The blocks of text as one typed frame."""
    ahead = track(read_ahead(iter(blocks)), "Reading", None)
    surveys, texts, tried = zip(*(_survey_block(block, options) for block in ahead), strict=True)
    readings = reduce(add, surveys).readings(options, schema)
    frame = pl.concat(map(convert, texts, repeat(readings), tried))
    return Rows(frame, {name: reading.notation for name, reading in readings.items()})


def is_large(files: list[Path], options: ReadOptions, share: float = 1) -> bool:
    """Whether the table has more than `share` of the values that are read at once by default."""
    if is_parquet(files[0]):
        size = sum(part.n_rows * len(part.types) for part in parquet_parts(files, options, None))
    elif files[0].suffix.lower() in WORKBOOKS:
        return False
    else:
        # A value takes about 8 bytes of text, 2 of gzip, and twice the memory that Parquet's does.
        size = sum(f.stat().st_size // (1 if f.suffix.lower() in COMPRESSED else 4) for f in files)
    return size > share * LARGE_CELLS


@dataclass(frozen=True)
class TextSurvey:
    """What must be known of all the text before any of it can be typed."""

    file: str
    separator: str
    rows: Counter[str]  # by file
    columns: dict[str, Survey]
    unnamed: tuple[str, ...]
    notes: tuple[str, ...]

    def __add__(self, other: "TextSurvey") -> "TextSurvey":
        check_same_columns(self.file, self.columns, other.file, other.columns)
        columns = {name: found + other.columns[name] for name, found in self.columns.items()}
        notes = self.notes + other.notes
        return replace(self, rows=self.rows + other.rows, columns=columns, notes=notes)

    def readings(self, options: ReadOptions, schema: Schema | None) -> dict[str, Reading]:
        """How each column is read. The user hears here what the reader left out."""
        if not self.rows.total():
            raise InputError(f"{self.file} has column names but no rows.")
        judge = ColumnJudge(self.columns, options, self.separator, self.file)
        readings = judge.readings(self.unnamed, schema)
        for text in self.notes[:_MOST_NOTES]:
            note(text)
        if more := self.notes[_MOST_NOTES:]:
            note(f"There are {len(more)} more notes on the files, of which the last is: {more[-1]}")
        return readings


def survey_blocks(blocks: Iterator[Block], options: ReadOptions) -> TextSurvey:
    """Survey text in bounded memory."""
    ahead = track(read_ahead(blocks), "Reading types", None)
    return reduce(add, (_survey_block(block, options)[0] for block in ahead))


def _survey_block(block: Block, options: ReadOptions) -> tuple[TextSurvey, pl.DataFrame, Tried]:
    text = without_missing(block.cells, options.missing)
    columns, tried = survey(text)
    rows = Counter({block.file: len(block.cells)})
    found = TextSurvey(block.file, block.separator, rows, columns, block.unnamed, block.notes)
    return found, text, tried


def read_counts(path: Paths, options: ReadOptions | None = None) -> pl.DataFrame:
    """The row labels as text, then the counts. Empty cells are 0, and margins are left out."""
    files, options = table_files(path), options or ReadOptions()
    if is_parquet(files[0]):
        frame = read_files(files, options).frame
    else:
        blocks = [block for file in files for block in read_blocks(file, options, counts=True)]
        labelled = [*options.categorical, blocks[0].cells.columns[0]]
        frame = type_blocks(blocks, replace(options, categorical=labelled, exact_labels=True)).frame
    labels, *columns = frame
    if not columns:
        raise InputError(f"{files[0]} has one column, so it is not a table of counts.")
    counts = pl.DataFrame([_counts(column, str(files[0])) for column in columns])
    labels = labels.cast(pl.String).fill_null("(missing)")
    if labels.is_duplicated().any():
        twice = labels.filter(labels.is_duplicated())[0]
        raise InputError(f"{files[0]} has more than one row labelled {twice!r}.")
    if is_margin(counts.columns[-1], counts.to_numpy().T):
        note(f"{files[0]}: the last column holds totals and is left out.")
        counts = counts[:, :-1]
    if is_margin(labels[-1], counts.to_numpy()):
        note(f"{files[0]}: the last row holds totals and is left out.")
        labels, counts = labels[:-1], counts[:-1]
    return pl.DataFrame([labels, *counts])


def looks_like_counts(table: Table) -> bool:
    """Whether a small table is distinct labels and then only counts."""
    if len(table.names) < 3 or not 2 <= table.n_rows <= 50:
        return False
    labels, *columns = map(table.column, table.names)
    counts = all(
        isinstance(c, Numbers) and not (c.values[c.present] % 1).any() and not (c.values < 0).any()
        for c in columns
    )
    return counts and isinstance(labels, Labels) and len(labels.names) == table.n_rows


def _counts(column: pl.Series, file: str) -> pl.Series:
    if not column.dtype.is_numeric():
        for cell in column.drop_nulls().head(1):
            raise InputError(f"Column {column.name!r} of {file} should hold counts, not {cell!r}.")
        column = column.cast(pl.Int64)
    for cell in column.filter((column < 0) | ~column.is_finite()).head(1):
        raise InputError(
            f"Counts must be finite and not negative, but {column.name!r} in {file} has {cell}."
        )
    return column.fill_null(0)
