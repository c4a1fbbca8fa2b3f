"""The fields of delimited text: the separator that gives rows one width, and rows that differ."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from hgr.errors import InputError
from hgr.io.spellings import GAP_WORDS, form_of, is_value

_SEPARATORS = ("\t", ";", ",", "|")  # a tie goes to the one least likely inside a cell
_TRIMMED = ",;\t"  # their writers may leave out a row's last empty cells

csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))  # its default is 131,072 characters


class Row(NamedTuple):
    """A record of the file, and the lines that it starts and ends on."""

    line: int
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def is_comment(self) -> bool:
        return self.cells[0][:2] == "# " or self.cells == ["#"]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def split_rows(lines: list[str], start: int, separator: str) -> list[Row]:
    """The rows that hold anything but a code fence."""
    if separator == " ":
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    rows, above = [], start
    for cells in reader:
        if separator == " " and cells[:1] == ["#"]:
            cells = [" ".join(cells[:2]), *cells[2:]]
        rows.append(Row(above + 1, above := start + reader.line_num, [*map(str.strip, cells)]))
    return [row for row in rows if row.filled and row.cells[0][:3] != "```"]


def usual_width(rows: list[Row]) -> int:
    """The commonest number of fields. Later rows weigh more, since titles come first."""
    votes: Counter[int] = Counter()
    for position, row in enumerate(rows):
        votes[len(row.cells)] += position + 1
    return votes.most_common(1)[0][0]


class _Faults(NamedTuple):
    """How a separator falls short of giving all rows one width, the gravest first."""

    uncut: int  # rows inside the table that stay whole
    above: int  # rows above it, unless its own names follow them; cells that hold several numbers
    uneven: float  # the share of its rows with another width than the usual


def find_separator(lines: list[str], start: int) -> str:
    """The separator that gives the rows one width, or comes nearest to it."""
    text = "".join(lines)
    found = {s: faults for s in _SEPARATORS if s in text and (faults := _faults(lines, start, s))}
    best = min(found, key=found.__getitem__, default=None)
    # Blanks are inside many cells, so they must do better than the others, and not just as well.
    if (best is None or any(found[best][: 2 if best == "\t" else 1])) and (
        (blanks := _faults(lines, start, " ")) and (best is None or blanks[:2] < found[best][:2])
    ):
        return " "
    return best or next((s for s in "\t,;" if s not in text), "\t")  # one column


def _faults(lines: list[str], start: int, separator: str) -> _Faults | None:
    """None if the separator leaves the table one column."""
    rows = [row for row in split_rows(lines, start, separator) if not row.is_comment]
    if not rows or (width := usual_width(rows)) == 1:
        return None
    widths = [len(row.cells) for row in rows]
    top = widths.index(width)
    if top and widths[top - 1] == 1 and _is_one_cell(rows[top], separator):
        return None
    while widths[-1] == 1:  # remarks below the table
        widths.pop()
    table, last = widths[top:], rows[len(widths) - 1]
    uneven = 1 - table.count(width) / len(table)
    has_values = any(map(is_value, last.cells))
    if separator == " " and uneven > 0.1 and (top or not has_values):  # sentences
        return None
    glued = separator == "\t" and any(map(_holds_several_numbers, last.cells))
    has_names = separator == "\t" and has_values and not any(map(is_value, rows[top].cells))
    return _Faults(table.count(1), glued + (0 if has_names else top), uneven)


def _is_one_cell(row: Row, separator: str) -> bool:
    """Whether a row under a one-word header is a single cell, like 1,5 or New York."""
    return separator == " " or form_of(separator.join(row.cells)).kind == "number"


def _holds_several_numbers(cell: str) -> bool:
    words = cell.split()
    return not is_value(cell) and sum(map(is_value, words)) > max(len(words) / 2, 1)


def parse(
    block: str, separator: str, padded: bool, names: list[str], file: str, line: int
) -> tuple[pl.DataFrame, int]:
    """The cells of whole records that start at `line`, and the line after them."""
    if separator == " ":
        block = re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]{2,}|\t", " ", block))
    data, schema = block.encode(), dict.fromkeys(names, pl.String)
    codes = np.frombuffer(data, np.uint8)
    cells = None
    first_is_full = block.count(separator, 0, block.find("\n") % (len(block) + 1)) >= len(names) - 1
    if first_is_full and not (padded and '"' in block):
        try:
            cells = pl.read_csv(data, has_header=False, separator=separator, schema=schema)
        except pl.exceptions.PolarsError:
            cells = None
    if cells is not None:
        if _are_full(cells, codes, separator):
            return cells, line + (_count(codes, "\n") if '"' in block else cells.height)
        widths, starts = _count_fields(codes, separator)
    if cells is None or len(widths) != cells.height:
        # polars takes only regular text. The standard library is slower, but copes with stray
        # quotes and uneven rows.
        rows = list(_irregular_rows(block, separator, len(names), file, line))
        full = [[c or None for c in (row.cells + [""] * len(names))[: len(names)]] for row in rows]
        cells = pl.DataFrame(full, schema=schema, orient="row")
        widths = np.array([len(row.cells) for row in rows], int)
        starts = np.array([row.line - line for row in rows], int)
    if (row := _misplaced_row(cells, widths < len(names), separator)) is not None:
        raise InputError(
            f"Line {line + starts[row]} of {file} has {widths[row]} of {len(names)} fields, and "
            "which are absent is not clear: mark each missing value, as with NA."
        )
    return cells, line + _count(codes, "\n")


def _are_full(cells: pl.DataFrame, codes: np.ndarray, separator: str) -> bool:
    """Whether surely no row is short: polars fills such rows, and does not say so.

    Counting each row's fields instead makes reading 15% slower.
    """
    gaps = cells[:, -1].is_null()
    if cells.width == 1 or not gaps.any():
        return True
    if (gaps & cells[:, -2].is_null()).any():
        return _count(codes, separator) == cells.height * (cells.width - 1)
    before_ends = codes[np.flatnonzero(codes[1:] == ord("\n"))]
    return _count(before_ends, separator) == gaps.sum()


def _count(codes: np.ndarray, character: str) -> int:
    return int(np.count_nonzero(codes == ord(character)))


def _count_fields(codes: np.ndarray, separator: str) -> tuple[np.ndarray, np.ndarray]:
    """For each record, its number of fields and the number of lines above it."""
    quotes, cuts, ends = (np.flatnonzero(codes == ord(mark)) for mark in f'"{separator}\n')
    if codes[-1] != ord("\n"):
        ends = np.append(ends, len(codes))
    quotes_above = np.searchsorted(quotes, ends)
    closing = np.flatnonzero(quotes_above % 2 == 0)
    quoted = np.append(0, np.diff(np.searchsorted(cuts, quotes))[::2].cumsum())
    cuts_above = np.searchsorted(cuts, ends[closing]) - quoted[quotes_above[closing] // 2]
    return 1 + np.diff(cuts_above, prepend=0), np.append(0, closing + 1)


def _irregular_rows(block: str, separator: str, width: int, file: str, first: int) -> Iterator[Row]:
    end = "\0end"  # an open quote swallows this line
    lines = chain(io.StringIO(block), [end])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = first
    for cells in reader:
        if cells == [end]:
            return
        if cells and cells[-1].endswith(end):
            break
        if any(map(str.strip, cells[width:])):
            raise InputError(
                f"Line {line} of {file} has {len(cells)} fields where the header has {width}: "
                f"put quotes around cells that hold {separator!r}, or pass --separator or "
                "--header-row."
            )
        yield Row(line, first + reader.line_num - 1, cells)
        line = first + reader.line_num
    raise InputError(f"Line {line} of {file} opens a quote that never closes.")


def _misplaced_row(cells: pl.DataFrame, short: np.ndarray, separator: str) -> int | None:
    """The first short row, unless it may have lost only its end and its cells fit their columns."""
    if not short.any():
        return None
    rows = np.flatnonzero(short)
    rows = rows[cells[rows].select(pl.any_horizontal(pl.all().str.contains(r"\S"))).to_series()
                .fill_null(False).to_numpy()]  # fmt: skip
    if not len(rows) or separator not in _TRIMMED:
        return int(rows[0]) if len(rows) else None
    text = pl.first().str.strip_chars()
    shape = (  # a whole number also fits among decimals
        pl.when(text.str.to_lowercase().is_in(list(GAP_WORDS))).then(None)
        .when(text.str.contains(r"^[-+]?\d+$")).then(0)
        .when(text.str.contains(r"^[-+]?[\d.,]*\d([eE][-+]?\d+)?$")).then(1)
        .when(text.is_not_null()).then(2)
    )  # fmt: skip
    misfit = np.zeros(len(rows), bool)
    for column in cells:
        shapes = column.to_frame().select(shape).to_series()
        if usual := set(shapes.filter(~short).drop_nulls().unique()):
            fitting = [*usual, *[0] * (1 in usual)]
            misfit |= ~shapes[rows].is_in(fitting).fill_null(True).to_numpy()
    return int(rows[misfit][0]) if misfit.any() else None
