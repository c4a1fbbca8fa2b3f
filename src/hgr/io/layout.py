"""Where the table lies in a text file.

The rows further down show what each column holds. The data start at the first row that fits them,
and the block above it gives the names. Rows at the end that do not fit are remarks.
"""

import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from hgr.errors import InputError
from hgr.io.fields import Row, find_separator, split_rows, usual_width
from hgr.io.options import ReadOptions
from hgr.io.spellings import form_of, is_value, tidy

_JUDGED_COLUMNS = 40
_JUDGED_ROWS = 30
_MOST_NAME_ROWS = 6
_FOOTER_CHARACTERS = 4000
_REMARK = re.compile(r"```|# |\x1a|\(\d+ rows|\"?(Sources?|Notes?):")
_YEAR = re.compile(r"(19|20)\d\d")


@dataclass(frozen=True)
class Layout:
    """The shape of a delimited file."""

    separator: str
    names: tuple[str, ...]  # "" where the header has none
    header: tuple[str, ...]  # the cells of its line, which joined files repeat
    skip: int  # lines above the first row of data
    padded: bool  # a blank follows each separator
    numbered: bool  # the first column is the row numbers that pandas and R write
    measured: tuple[int, ...]  # columns of numbers or dates
    notes: tuple[str, ...]


class _Fit(NamedTuple):
    """How many of a row's cells speak for its being data, and how many against."""

    values: int  # in columns of values
    known: int  # labels that other rows have too, with these digits or others
    words: int  # in columns of values or of codes
    novel: int  # in columns whose other labels recur


class _Columns:
    """What the first rows show of each column."""

    def __init__(self, rows: list[Row], width: int) -> None:
        self.rows, self.lower = rows, rows[max(len(rows) // 2, len(rows) - _JUDGED_ROWS) :]
        self.measured: list[int] = []
        self.recurring: list[int] = []
        self.judged = range(min(width, _JUDGED_COLUMNS))
        for column in self.judged:
            cells = [cell for row in self.lower if not _is_gap(cell := row.cell(column))]
            if sum(map(is_value, cells)) > len(cells) / 2:
                self.measured.append(column)
            elif 0 < len(set(cells)) <= len(cells) / 2:
                self.recurring.append(column)

    def fit(self, row: Row) -> _Fit:
        others = [other for other in self.rows if other.line > row.line]
        unlike = [other for other in others if other.cells != row.cells]
        few = len(row.cells) > 1 and len(others) - len(unlike) < 3 + len(others) / 10
        if few or not all(
            is_value(row.cell(c)) for c in self.measured
        ):  # its copies may be the headers of joined files
            others = unlike
        counts: Counter[str] = Counter()
        for column in self.judged:
            if _is_gap(cell := row.cell(column)):
                continue
            seen = [other.cell(column) for other in others]
            shapes = [] if column in self.measured else [*map(_shape, seen[1:])]
            if column in self.measured and (is_value(cell) or re.match(r"[<>≤≥~] ?[\d.]", cell)):
                counts["values"] += 1
            elif cell in seen[1:] or _shape(cell) in shapes:  # the next row may be more names
                counts["known"] += {*seen} != {cell, ""}  # a ticked box holds its own name
            elif column in self.measured or (
                len(shapes) > 8 and all("9" in own for own in shapes) and "9" not in _shape(cell)
            ):
                counts["words"] += 1
            else:
                counts["novel"] += column in self.recurring
        return _Fit(*(counts[name] for name in _Fit._fields))

    def is_data(self, row: Row) -> bool:
        """Whether a row that stands where names would is plainly data."""
        fit = self.fit(row)
        if fit.words > fit.known / 3 or (
            not fit.known and (self.names_years(row) or self._is_scale(row))
        ):
            return False
        return 2 * fit.values + fit.known > fit.novel

    def adds_names(self, row: Row) -> bool:
        """Whether a row below names is more of them: questions, units or the parts of a group."""
        fit = self.fit(row)
        if re.fullmatch(r"[-=:+]*(---|===)[-=:+]*", "".join(row.cells)):
            return True
        if fit.values or fit.known > (fit.words + fit.novel) / 4:
            return False
        labels = [row.cell(c) for c in self.judged if c not in self.measured]
        if fit.words:  # one word beside a row's label is a spoiled value
            bare = all(_is_gap(c) or c[0] in "([" or c.lower()[:4] == "unit" for c in labels)
            words = {row.cell(c) for c in self.measured} - {""}
            return bare or len(words) > 1 or fit.novel > bool(row.cells[0])
        holes = sum(not row.cell(c) and all(r.cell(c) for r in self.lower) for c in self.judged)
        return not row.cells[0] and min(holes, fit.novel) > 0 and holes + fit.novel > 2

    def chance_of_labels(self, row: Row) -> float:
        """The chance that a row of data has new labels where this one has, by Good and Turing."""
        chance = 1.0
        for column in self.recurring:
            seen = Counter(other.cell(column) for other in self.rows if other is not row)
            if row.cell(column) not in seen:
                chance *= (1 + [*seen.values()].count(1)) / (1 + seen.total())
        return chance

    def names_years(self, row: Row) -> bool:
        """Whether the row's values are years or dates, over columns that hold none."""

        def is_time(cell: str) -> bool:
            return bool(_YEAR.fullmatch(cell)) or form_of(cell).kind == "date"

        columns = [c for c in self.measured if is_value(row.cell(c))]
        below = [other.cell(c) for other in self.lower if other is not row for c in columns]
        named = bool(columns) and all(is_time(row.cell(c)) for c in columns)
        return named and sum(map(is_time, below)) < len(below) / 2

    def _is_scale(self, row: Row) -> bool:
        """Whether the row alone counts up, as 0 1 2 or wavelengths do."""
        steps = _steps(row)
        rises = bool(steps) and min(steps) > 0
        regular = len(steps) >= 7 or {*steps} == {1} or (len(steps) > 1 and len({*steps}) == 1)
        if not (rises and regular):
            return False
        lower = [_steps(other) for other in self.lower]
        alike = [own == steps if len({*steps}) == 1 else min(own, default=0) > 0 for own in lower]
        return sum(alike) <= len(alike) / 2


def _is_gap(cell: str) -> bool:
    return form_of(cell).kind == "gap"


@lru_cache(maxsize=4096)
def _shape(cell: str) -> str:
    return re.sub(r"\d+", "9", cell)


def _steps(row: Row) -> list[float]:
    cells = [cell.replace(",", ".") for cell in row.cells[:_JUDGED_COLUMNS]]
    numbers = [float(cell) for cell in cells if re.fullmatch(r"-?\d+(\.\d+)?", cell)]
    return [after - before for before, after in pairwise(numbers)]


def find_layout(lines: list[str], options: ReadOptions, file: str, counts: bool) -> Layout:
    """The layout of the file called `file` that starts with `lines`.

    In a table of `counts`, names may be numbers.
    """
    start = max((options.header_row or 1) - 1, 0)
    separator = options.separator
    if lines and (hint := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):  # as Excel writes
        separator, start = separator or hint[1], max(start, 1)
    separator = separator or find_separator(lines, start)
    rows = split_rows(lines, start, separator)
    if not rows:
        raise InputError(f"{file} is empty" + (f" from line {start + 1} on." if start else "."))
    width = usual_width(rows)
    columns = _Columns(rows, width)
    if options.header_row is None:
        top, first = _find_block(columns, width, counts)
    else:
        top, first = 0, min(options.header_row, 1)
    named, names = _names(rows[top:first])
    body = rows[first:]
    if not named:
        names = [f"column_{i + 1}" for i in range(max(width, len(body[0].cells)))]
    elif len(names) == width - 1 and _has_row_names(body):
        names = ["", *names]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(
            f"{file} has more than one column named {repeated[0]!r}: rename it, or pass "
            "--header-row with the line of the names, or with 0 if there are none."
        )
    skip = rows[first - 1].last_line if first else rows[0].line - 1
    notes = [] if options.header_row is not None else _notes(columns, named, first, counts)
    firsts = [row.cell(0) for row in body]
    numbered = not names[0] and all(map(str.isdigit, firsts)) and len(set(firsts)) == len(firsts)
    padded = any(f'{separator} "' in line for line in lines) or f"{separator} " in lines[skip - 1]
    return Layout(
        separator, tuple(names), tuple(named[0].cells if named else ()), skip, padded, numbered,
        tuple(columns.measured), tuple(f"{file}: {text}" for text in notes),
    )  # fmt: skip


def _find_block(columns: _Columns, width: int, counts: bool) -> tuple[int, int]:
    """The rows that may hold names, from the first to the first of the data."""
    rows = columns.rows
    used = max(row.filled for row in columns.lower)

    def spans_table(row: Row) -> bool:
        return len(row.cells) >= min(width - 1, used) and (row.filled > 1 or not row.cells[0])

    wide = [row.filled > used / 2 and len(row.cells) >= min(width - 1, used) for row in rows]
    wide[0] |= not rows[0].cells[0] and used == 2  # one column beside its row names
    top = wide.index(True) if any(wide) else 0
    # Names may follow comments, lines that a blank one sets apart, or settings like Year,2020.
    for below in range(top + 1, len(rows) - 1):
        row, above, fit = rows[below], rows[below - 1], columns.fit(rows[below])
        is_comment, is_words = above.is_comment, not fit.values and not fit.known
        if is_comment or row.line > above.last_line + 1:
            is_names = columns.names_years(row) or (is_words and bool(fit.words or is_comment))
        elif below > top + 1 and wide[below] and columns.is_data(above) and columns.is_data(row):
            break
        else:
            is_names = is_words and fit.words > 1 and columns.fit(above).values > 0
            is_names &= rows[top].filled < row.filled or columns.fit(rows[top]).values > 0
        if is_names and wide[below] and row.cells != rows[top].cells:
            top = below
    first = top
    if counts or len(rows) == 1 or not columns.is_data(rows[top]):
        first += 1
        while first < min(len(rows) - 1, top + _MOST_NAME_ROWS) and (
            columns.adds_names(rows[first])
            or _names_index(rows[top:first], rows[first])
            or ("" in rows[first - 1].cells[1:used] and columns.names_years(rows[first]))
        ):
            first += 1
    else:  # rows with many gaps may come first
        while first and len(rows[first - 1].cells) == width and columns.is_data(rows[first - 1]):
            top = first = first - 1
    while top > max(first - _MOST_NAME_ROWS, 0) and spans_table(rows[top - 1]):
        if rows[top].line > rows[top - 1].last_line + 1 or rows[top - 1].is_comment:
            break
        top -= 1
    return top, first


def _names_index(above: list[Row], row: Row) -> bool:
    """Whether the row only names the first column, as pandas does below several rows of names."""
    is_unnamed = len(above) > 1 and not any(other.cells[0] for other in above)
    return is_unnamed and row.filled == 1 and form_of(row.cells[0]).kind == "text"


def _names(block: list[Row]) -> tuple[list[Row], list[str]]:
    """The fewest adjacent rows that give each column a name of its own, and those names."""
    width = max((len(row.cells) for row in block), default=0)
    needed = [c for c in range(width) if any(row.cell(c) for row in block)]
    runs = [block[i : i + n] for n in range(1, len(block) + 1) for i in range(len(block) - n + 1)]
    for run in sorted(runs, key=lambda run: (len(run), any(map(is_value, run[0].cells[:4])))):
        names = _joined(run)
        if len({*names} - {""}) == len(needed):
            return run, names
    return block, _joined(block)


def _joined(rows: list[Row]) -> list[str]:
    """Each column's cells as one name. A group's name carries on over the parts to its right."""
    names: list[str] = []
    groups = [""] * len(rows)
    for column in range(max((len(row.cells) for row in rows), default=0)):
        cells = [tidy(row.cell(column).removeprefix("" if column else "# ")) for row in rows]
        level = next((i for i, cell in enumerate(cells) if cell), None)
        groups = cells if level is None else groups[:level] + cells[level:]
        names.append(" ".join(dict.fromkeys(filter(None, groups))))
    return names


def _notes(columns: _Columns, named: list[Row], first: int, counts: bool) -> list[str]:
    rows = columns.rows
    if not named:
        line = rows[first].line
        above = ", and the lines above it are left out" if first else ""
        return [
            f"line {line} holds data, so the columns are numbered{above}; pass --header-row {line} "
            "if it holds their names."
        ]
    lines = f"line {named[0].line}" + (f" to line {named[-1].line}" if named[1:] else "")
    if first > 1:
        return [
            f"the column names are taken from {lines} and the data from line "
            f"{rows[first - 1].last_line + 1} on; --header-row names another line."
        ]
    fit = columns.fit(named[0])
    is_plain = (fit.words and not fit.values) or columns.names_years(named[0])
    if (
        counts
        or len(rows) == 1
        or is_plain
        or (not fit.values and columns.chance_of_labels(named[0]) < 0.05)
    ):
        return []
    return [f"{lines} is taken for the column names; pass --header-row 0 if it holds data."]


def _has_row_names(body: list[Row]) -> bool:
    """Whether rows one field longer than the header start with a name, as R writes them."""
    return any(row.cells[-1] for row in body) and len({row.cells[0] for row in body}) == len(body)


def split_footer(block: str, layout: Layout, every_row: bool) -> tuple[str, str]:
    """The last block's rows, and below them the remarks.

    Those hold no value, and one of them is set apart, marked, or has words where values belong.
    """
    if len(layout.names) == 1:
        return (block if every_row else block.rstrip().removesuffix("```")), ""
    lines = block[-_FOOTER_CHARACTERS:].split("\n")
    end, spoiled = len(lines), False
    for position in range(len(lines) - 1, 0, -1):
        line = lines[position]
        if not (rows := split_rows([line], 0, layout.separator)):
            if every_row and layout.separator in line.strip(" "):
                break
            end = position
            continue
        row, marked = rows[0], _REMARK.match(line.strip())
        over_values = [cell for c in layout.measured if not _is_gap(cell := row.cell(c))]
        is_sparse = row.filled == 1 or (marked and (over_values or row.filled < len(layout.names)))
        if not is_sparse or line.count('"') % 2:
            break
        if any(map(is_value, over_values)) and not (marked and row.filled == 1):
            break
        is_phrase = re.search("[ :]", "".join(row.cells))
        words = not every_row and any(cell[0].isalpha() for cell in over_values)
        if not (marked or words or is_phrase):
            break
        if spoiled := spoiled or words or bool(marked and position == end - 1):
            end, spoiled = position, spoiled and not marked
    footer = "\n".join(lines[end:])
    return block.removesuffix(footer), footer
