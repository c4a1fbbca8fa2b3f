"""Where the table lies in a text file: its separator and header, found from the first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

from hgr.errors import InputError
from hgr.io.options import ReadOptions
from hgr.io.spellings import form_of, tidy

_SEPARATORS = ("\t", ";", ",", "|")  # a tie goes to the one least likely inside a cell
_HEAD_ROWS = 60
_JUDGED_COLUMNS = 40
_UNITS = re.compile(r"[(\[].*[)\]]|\D{1,12}[23]?")


@dataclass(frozen=True)
class Layout:
    """The shape of a delimited file."""

    separator: str
    names: tuple[str, ...]  # "" where the header has none
    skip: int  # lines above the first row of data
    padded: bool  # a blank follows each separator
    numbered: bool  # the first column is the row numbers that pandas and R write
    notes: tuple[str, ...]


class _Row:
    def __init__(self, last_line: int, cells: list[str]) -> None:
        self.last_line, self.cells = last_line, cells
        self.filled = len(cells) - cells.count("")

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def find_layout(lines: list[str], options: ReadOptions, file: str, counts: bool) -> Layout:
    """The layout of the file called `file` that starts with `lines`.

    In a table of `counts`, names may be numbers.
    """
    start = max((options.header_row or 1) - 1, 0)
    separator = options.separator
    if lines and (hint := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):  # as Excel writes
        separator, start = separator or hint[1], max(start, 1)
    separator = separator or _find_separator(lines, start)
    rows = _rows(lines, start, separator)
    if not rows:
        raise InputError(f"{file} is empty" + (f" from line {start + 1} on." if start else "."))
    width = _usual_width(rows)
    notes: list[str] = []
    if options.header_row == 0:
        names, body, skip = [f"column_{i + 1}" for i in range(width)], rows, 0
    else:
        header, first = (
            (0, 1) if options.header_row else _find_header(rows, width, None if counts else file)
        )
        names, body, skip = rows[header].cells, rows[first:], rows[first - 1].last_line
        if header or first > 1:
            notes.append(
                f"{file}: the column names are taken from line {rows[header].last_line} and the "
                f"data from line {skip + 1} on; --header-row names another line."
            )
        names = [tidy(names[0].removeprefix("# ")), *map(tidy, names[1:])]
        if len(names) == width - 1 and _has_row_names(body):
            names = ["", *names]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{file} has more than one column named {repeated[0]!r}.")
    firsts = [row.cell(0) for row in body]
    numbered = not names[0] and all(map(str.isdigit, firsts)) and len(set(firsts)) == len(firsts)
    padded = any(f'{separator} "' in line for line in lines) or f"{separator} " in lines[skip - 1]
    return Layout(separator, tuple(names), skip, padded, numbered, tuple(notes))


def _rows(lines: list[str], start: int, separator: str) -> list[_Row]:
    """The first rows that hold anything."""
    if separator == " ":
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    rows = (_Row(start + reader.line_num, list(map(str.strip, cells))) for cells in reader)
    try:
        return list(islice((r for r in rows if r.filled and r.cells[0][:3] != "```"), _HEAD_ROWS))
    except csv.Error:  # a field too long to be one: this is not the separator
        return []


def _usual_width(rows: list[_Row]) -> int:
    """The commonest number of fields. Later rows weigh more, since titles come first."""
    votes: Counter[int] = Counter()
    for position, row in enumerate(rows):
        votes[len(row.cells)] += position + 1
    return votes.most_common(1)[0][0]


class _Faults(NamedTuple):
    """How a separator falls short of giving all rows one width, the gravest first."""

    uncut: int  # rows inside the table
    above: int  # rows above it: titles, or else a header that this separator misses
    uneven: float  # the share of its rows with another width than the usual


def _find_separator(lines: list[str], start: int) -> str:
    """The separator that gives the rows one width, or comes nearest to it."""
    text = "".join(lines)
    found = {s: faults for s in _SEPARATORS if s in text and (faults := _faults(lines, start, s))}
    # Blanks are inside many cells, so they must cut more rows than any other, nine in ten alike.
    if all(faults.uncut for faults in found.values()):
        blanks = _faults(lines, start, " ")
        if blanks and blanks.uneven <= 0.1 and all(blanks.uncut < f.uncut for f in found.values()):
            return " "
    if found:
        return min(found, key=found.__getitem__)
    return next((separator for separator in "\t,;" if separator not in text), "\t")  # one column


def _faults(lines: list[str], start: int, separator: str) -> _Faults | None:
    """None if the separator leaves the table one column."""
    rows = [row for row in _rows(lines, start, separator) if row.cells[0][:2] != "# "]
    if not rows or (width := _usual_width(rows)) == 1:
        return None
    widths = [len(row.cells) for row in rows]
    top = widths.index(width)
    if top and widths[top - 1] == 1 and _is_one_column(rows[top], separator):
        return None
    while widths[-1] == 1:  # remarks below the table
        widths.pop()
    table = widths[top:]
    return _Faults(table.count(1), top, 1 - table.count(width) / len(table))


def _is_one_column(row: _Row, separator: str) -> bool:
    """Whether a row under a one-word header is a single cell, like 1,5 or New York."""
    return separator == " " or form_of(separator.join(row.cells)).kind == "number"


def _find_header(rows: list[_Row], width: int, file: str | None) -> tuple[int, int]:
    """The positions of the header and of the first data. A `file` is refused if it has none."""
    lower = rows[max(len(rows) // 2, len(rows) - 7) :]
    measured = [c for c in range(min(width, _JUDGED_COLUMNS)) if _holds_values(lower, c)]

    def kinds(row: _Row) -> set[str]:
        return {"value" if _is_value(row.cell(c)) else form_of(row.cell(c)).kind for c in measured}

    def names_values(row: _Row) -> bool:
        return "value" not in kinds(row) and bool(kinds(row) - {"gap"})

    used = max(row.filled for row in rows)
    wide = [row.filled > used / 2 or row.filled == used - 1 > 1 for row in rows]
    if not rows[0].cells[0] and used == 2:  # one column beside its row names
        wide[0] = True
    header = wide.index(True)
    # A comment, a short line of metadata or a row of group names may stand above the header.
    for below in range(header + 1, len(rows) - 1):
        above, row = rows[header], rows[below]
        is_title = len(above.cells) < width - 1 or (
            above.cells[0].startswith("# ") and (names_values(row) or not measured)
        )
        is_fuller = len({*row.cells} - {""}) > len({*above.cells} - {""})
        if is_title or (names_values(row) and is_fuller):
            header = below
        elif wide[below]:
            break
    if (
        file
        and len(rows) > 1
        and kinds(rows[header]) == {"value"}
        and not _names_columns(rows, header)
    ):
        raise InputError(
            f"Line {rows[header].last_line} of {file} holds values where column names should be: "
            f"pass --header-row 0 if there are no names, or --header-row {rows[header].last_line} "
            "if these are the names."
        )
    first = header + 1
    if first < len(rows) - 1:
        is_rule = not "".join(rows[first].cells).strip("-=:")
        first += is_rule or (names_values(rows[first]) and _is_units(rows[first], measured))
    return header, first


def _is_value(cell: str) -> bool:
    return form_of(cell).kind in ("number", "date")


def _holds_values(rows: list[_Row], column: int) -> bool:
    cells = [row.cell(column) for row in rows if form_of(row.cell(column)).kind != "gap"]
    return sum(map(_is_value, cells)) > len(cells) / 2


def _names_columns(rows: list[_Row], header: int) -> bool:
    """Whether a row of values is still a header: years, 0 1 2, wavelengths or dates."""
    above, below = ([c for c in row.cells if _is_value(c)] for row in (rows[header], rows[-1]))
    if len(above) < 2:
        return False
    if all(form_of(cell).kind == "date" for cell in above):
        return all(form_of(cell).kind != "date" for cell in below)
    steps, lower_steps = _steps(above), _steps(below)
    if steps and min(steps) > 0 and len(above) >= 8:
        return steps == {1} or min(lower_steps, default=0) <= 0
    even = all(map(str.isdigit, above)) and len(steps) == 1 and min(steps) > 0
    labelled = len(above) < rows[header].filled
    return even and (len(above) > 2 or steps == {1}) and (labelled or steps != lower_steps)


def _steps(cells: list[str]) -> set[float]:
    try:
        numbers = [float(cell.replace(",", ".")) for cell in cells]
    except ValueError:
        return set()
    return {after - before for before, after in pairwise(numbers)}


def _is_units(row: _Row, measured: list[int]) -> bool:
    """Whether the row has short words over numbers, and little else."""
    over_labels = [c for i, c in enumerate(row.cells[:_JUDGED_COLUMNS]) if i not in measured]
    words = [row.cell(c) for c in measured if form_of(row.cell(c)).kind != "gap"]
    bare = all(
        form_of(c).kind == "gap" or c[0] in "([" or c.lower()[:4] == "unit" for c in over_labels
    )
    return all(map(_UNITS.fullmatch, words)) and (bare or len(set(words)) > 1)


def _has_row_names(body: list[_Row]) -> bool:
    """Whether rows one field longer than the header start with a name, as R writes them."""
    return any(row.cells[-1] for row in body) and len({row.cells[0] for row in body}) == len(body)
