"""Table files as typed frames, whole or part by part."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add
from pathlib import Path
from typing import Unpack

import polars as pl

from hgr.errors import InputError
from hgr.io.delimited import Block, read_blocks
from hgr.io.options import ReadKeywords, ReadOptions, note
from hgr.io.parquet import parquet_parts
from hgr.io.paths import Paths, check_same_columns, is_parquet, table_files
from hgr.io.readings import Reading, convert, decide
from hgr.io.survey import Survey, survey, without_missing

_MOST_NOTES = 6


def read_table(path: Paths, **options: Unpack[ReadKeywords]) -> pl.DataFrame:
    """Read CSV (plain or gzip), Parquet or a workbook: a file, a folder, a glob or a list.

    The separator, the header and each column's type are found from the file. Where it is
    ambiguous, an `InputError` names the option that settles it; the keywords are the fields
    of `ReadOptions`, and have the names of the command line's options.
    """
    return read_files(table_files(path), ReadOptions(**options))


def read_files(files: list[Path], options: ReadOptions, row_labels: bool = False) -> pl.DataFrame:
    """The files' rows, in memory. With `row_labels`, a first column of row numbers is kept."""
    if is_parquet(files[0]):
        parts = parquet_parts(files, options, cells=None)
        return pl.concat(frame for part in parts for frame in part.frames())
    blocks = [block for file in files for block in read_blocks(file, options, row_labels)]
    return type_blocks(blocks, options)


def type_blocks(blocks: list[Block], options: ReadOptions) -> pl.DataFrame:
    """The blocks of text as one typed frame."""
    readings = reduce(add, (TextSurvey.of(block, options) for block in blocks)).readings(options)
    return pl.concat(convert(without_missing(b.cells, options.missing), readings) for b in blocks)


@dataclass(frozen=True)
class TextSurvey:
    """What must be known of all the text before any of it can be typed."""

    file: str
    separator: str
    n_rows: int
    columns: dict[str, Survey]
    unnamed: tuple[str, ...]
    notes: tuple[str, ...]

    @classmethod
    def of(cls, block: Block, options: ReadOptions) -> "TextSurvey":
        columns = survey(without_missing(block.cells, options.missing))
        return cls(
            block.file, block.separator, len(block.cells), columns, block.unnamed, block.notes
        )

    def __add__(self, other: "TextSurvey") -> "TextSurvey":
        check_same_columns(self.file, self.columns, other.file, other.columns)
        return TextSurvey(
            self.file,
            self.separator,
            self.n_rows + other.n_rows,
            {name: found + other.columns[name] for name, found in self.columns.items()},
            self.unnamed,
            (self.notes + other.notes)[:_MOST_NOTES],
        )

    def readings(self, options: ReadOptions) -> dict[str, Reading]:
        """How each column is read. The user hears here what the reader left out."""
        if not self.n_rows:
            raise InputError(f"{self.file} has column names but no rows.")
        readings = decide(self.columns, self.unnamed, options, self.separator, self.file)
        for text in self.notes:
            note(text)
        return readings


def survey_file(file: Path, options: ReadOptions) -> TextSurvey:
    """Survey a text file in bounded memory."""
    return reduce(add, (TextSurvey.of(b, options) for b in read_blocks(file, options)))


@dataclass(frozen=True)
class TextPart:
    """A text file whose readings are settled."""

    file: Path
    options: ReadOptions
    readings: dict[str, Reading]

    def frames(self) -> Iterator[pl.DataFrame]:
        for block in read_blocks(self.file, self.options):
            yield convert(without_missing(block.cells, self.options.missing), self.readings)
