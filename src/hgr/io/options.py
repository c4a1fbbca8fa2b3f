"""The choices that settle how a table file is read."""

import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, TypedDict

import polars as pl

from hgr.base.text import split_names
from hgr.core.encoding import Types
from hgr.core.frames import Notation, find_name
from hgr.core.schema import Schema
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
        The text encoding, such as cp1252 or utf-16. By default, UTF-8.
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
    ignore_case
        Merge even short labels that differ only in letter case, such as m and M.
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
    ignore_case: bool = False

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

    @property
    def notation(self) -> Notation:
        """The choices that apply to all columns, as a schema records them."""
        return Notation(
            missing=(*self.missing,), ignore_case=self.ignore_case, exact_labels=self.exact_labels
        )

    def types(self, names: Sequence[str]) -> dict[str, str]:
        """The kinds that the user named for the columns that were read, as `encode` takes them."""
        kinds = {}
        for kind in ("numeric", "categorical"):
            for word in split_names(getattr(self, kind), names):
                with suppress(InputError):  # the column was dropped
                    kinds[find_name(word, names)] = kind
        return kinds

    def keeping(self, weights: object) -> "ReadOptions":
        """Sure to read the column of weights, if they are a column."""
        if self.columns and isinstance(weights, str):
            return replace(self, columns=[*self.columns, weights])
        return self

    def as_for(self, schema: Schema | None) -> "ReadOptions":
        """With the choices that applied to all columns when `schema` was fitted."""
        before = [column.notation for column in schema or () if column.notation]
        return replace(
            self,
            missing=[*dict.fromkeys([*self.missing, *(x for n in before for x in n.missing)])],
            ignore_case=self.ignore_case or any(notation.ignore_case for notation in before),
            exact_labels=self.exact_labels or any(notation.exact_labels for notation in before),
        )

    def with_types(self, types: Types) -> "ReadOptions":
        """With more columns named as "numeric", "categorical" or "ignore"."""
        numeric, categorical, drop = [*self.numeric], [*self.categorical], [*self.drop]
        named = {"numeric": numeric, "categorical": categorical, "ignore": drop}
        for name, kind in types.items():
            if kind not in named:
                raise InputError(
                    f"The type of {name!r} must be one of {tuple(named)}, not {kind!r}."
                )
            named[kind].append(name)
        return replace(self, numeric=numeric, categorical=categorical, drop=drop)

    def wanted(self, names: Sequence[str]) -> dict[str, str | None]:
        """The columns to read, each with the kind forced on it, if any."""

        def find(words: Sequence[str]) -> list[str]:
            return [find_name(word, names) for word in split_names(words, names)]

        kinds: dict[str, str | None] = dict.fromkeys(find(self.columns) if self.columns else names)
        for name in find(self.drop):
            kinds.pop(name, None)
        if not kinds:
            raise InputError("--drop leaves no column to read.")
        forced = dict.fromkeys(find(self.numeric), "numeric")
        for name in find(self.categorical):
            if forced.setdefault(name, "categorical") != "categorical":
                raise InputError(f"Column {name!r} cannot be both numeric and categorical.")
        return kinds | {name: kind for name, kind in forced.items() if name in kinds}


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
    ignore_case: bool
