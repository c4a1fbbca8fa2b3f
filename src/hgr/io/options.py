"""The choices that settle how a table file is read."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypedDict

import polars as pl

from hgr.errors import InputError


class ReadingNote(UserWarning):
    """The reader left out or changed something in a file, such as a totals row."""


def note(text: str) -> None:
    """Tell the user what the reader did."""
    warnings.warn(text, ReadingNote, stacklevel=2)


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a table file. Whatever is left unset is found from the file.

    Attributes
    ----------
    encoding
        The text encoding, such as cp1252 or utf-16.
    separator
        The character between fields. "tab" and "space" (any run of blanks) name those two.
    decimal
        The decimal mark: a point or a comma.
    dates
        Whether 01/02/2024 has the day first (dmy) or the month first (mdy).
    header_row
        The line that holds the column names, counted from 1, or 0 if there is none.
    sheet
        The workbook's sheet, by name.
    missing
        More spellings of a missing value, such as -999.
    numeric
        Columns to read as numbers. Their other cells become missing.
    categorical
        Columns to read as labels.
    columns
        The only columns to read.
    drop
        Columns to leave out.
    exact_labels
        Keep labels apart that differ only in letter case or a final period.
    """

    encoding: str = "utf-8"
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    dates: Literal["dmy", "mdy"] | None = None
    header_row: int | None = None
    sheet: str | None = None
    missing: Sequence[str] = ()
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    columns: Sequence[str] = ()
    drop: Sequence[str] = ()
    exact_labels: bool = False

    def __post_init__(self) -> None:
        for name in ("missing", "numeric", "categorical", "columns", "drop"):
            given = getattr(self, name)
            words = [given] if isinstance(given, str | int | float) else given
            object.__setattr__(self, name, tuple(map(str, words)))
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(self.separator or "")
        object.__setattr__(self, "separator", separator or self.separator)
        if self.separator is not None and len(self.separator.encode()) != 1:
            raise InputError(
                f"--separator takes one ASCII character, tab or space, not {self.separator!r}."
            )
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal takes '.' or ',', not {self.decimal!r}.")
        if self.dates not in (None, "dmy", "mdy"):
            raise InputError(f"--dates takes dmy or mdy, not {self.dates!r}.")
        if self.header_row is not None and self.header_row < 0:
            raise InputError(f"--header-row takes a line number or 0, not {self.header_row}.")

    def wanted(self, names: Sequence[str], file: str) -> dict[str, str | None]:
        """The columns to read, each with the kind forced on it, if any."""
        find = partial(find_name, names, where=file)
        kinds: dict[str, str | None] = dict.fromkeys(
            map(find, self.columns) if self.columns else names
        )
        for name in map(find, self.drop):
            kinds.pop(name, None)
        forced = dict.fromkeys(map(find, self.numeric), "numeric")
        for name in map(find, self.categorical):
            if forced.setdefault(name, "categorical") != "categorical":
                raise InputError(f"Column {name!r} cannot be both numeric and categorical.")
        return kinds | {name: kind for name, kind in forced.items() if name in kinds}


def find_name(names, name, where):
    for n in names:
        if n.casefold() == name.casefold():
            return name if name in names else n
    raise InputError(f"{where} has no column {name!r}.")


def pick(frame: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
    """These columns. `select` would take a name like ^a$ or * for a pattern."""
    return pl.DataFrame([frame.get_column(name) for name in names])


class ReadKeywords(TypedDict, total=False):
    """The fields of `ReadOptions` as keyword arguments."""

    encoding: str
    separator: str | None
    decimal: Literal[".", ","] | None
    dates: Literal["dmy", "mdy"] | None
    header_row: int | None
    sheet: str | None
    missing: Sequence[str]
    numeric: Sequence[str]
    categorical: Sequence[str]
    columns: Sequence[str]
    drop: Sequence[str]
    exact_labels: bool
