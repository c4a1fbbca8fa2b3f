"""A CSV file or a workbook's sheet as frames of text, a block at a time."""

import csv
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TextIO

import numpy as np
import polars as pl

from hgr.base.fork import check_polars_threads
from hgr.base.text import listed
from hgr.errors import InputError
from hgr.io.layout import Layout, find_layout
from hgr.io.options import ReadOptions
from hgr.io.paths import COMPRESSED, WORKBOOKS
from hgr.io.spellings import form_of

BLOCK_CHARACTERS = 16 << 20
_FOOTER_CHARACTERS = 4000
_HEAD_LINES = 100
_HEAD_CHARACTERS = 1 << 17
_REMARK = re.compile(r"```|# |\x1a|\(\d+ rows|\"?(Sources?|Notes?):")
_TOTAL = re.compile(r"(grand |column )?totals?:?|(sum(me)?|gesamt|mean|average):?", re.IGNORECASE)


@dataclass(frozen=True)
class Block:
    """Rows of text, with what the reader has to say about them."""

    cells: pl.DataFrame
    file: str
    separator: str
    unnamed: tuple[str, ...]
    notes: tuple[str, ...]


def read_blocks(
    path: Path, options: ReadOptions, *, counts: bool = False, every_row: bool = False
) -> Iterator[Block]:
    """The file's rows. A table of `counts` keeps row numbers, and may have numbers for names.

    With `every_row`, as for predictions, rows of empty cells and of totals stay.
    """
    check_polars_threads()
    if path.suffix.lower() in WORKBOOKS:
        options = replace(options, separator=",")
    with _open_text(path, options) as text:
        head = _first_lines(text, options.header_row or 0)
        layout = find_layout(head, options, str(path), counts)
        names = [name or _spare_name(i, layout) for i, name in enumerate(layout.names)]
        unnamed = tuple(name for name, own in zip(names, layout.names, strict=True) if not own)
        notes, line = list(layout.notes), layout.skip + 1
        if layout.numbered and not counts:
            notes.append(f"{path}: the unnamed first column holds row numbers and is left out.")
        block = _whole_records("".join(head[layout.skip :]), text)
        while True:
            following = _whole_records("", text)
            if not following:
                block, footer = _split_footer(block, layout, every_row)
                if footer.strip(f"`\x1a\n {layout.separator}"):
                    notes.append(f"{path}: the remarks below the table are left out.")
            if every_row and len(names) > 1 and ("\n\n" in block or block[:1] == "\n"):
                block = re.sub(r'(?m)("[^"]*")|^\n', r"\1", block)  # a blank line has no cells
            cells = _parse(block, layout, names, path, line)
            line += _count(block, "\n") if '"' in block else cells.height
            cells = _rows_of_data(cells, layout, every_row)
            while not (following or every_row) and (word := _totals_label(cells)):
                cells = cells.head(-1)
                notes.append(f"{path}: the row {word!r} sums up the others and is left out.")
            if layout.numbered and not counts:
                cells = cells.drop(names[0])
            yield Block(cells, str(path), layout.separator, unnamed, tuple(notes))
            if not following:
                return
            block, notes = following, []


@contextmanager
def _open_text(path: Path, options: ReadOptions) -> Iterator[TextIO]:
    suffix = path.suffix.lower()
    if suffix in WORKBOOKS:
        yield io.StringIO(sheet_as_csv(path, options.sheet))
        return
    opener = COMPRESSED.get(suffix, open)
    try:
        with opener(path, "rt", encoding=options.encoding) as text:
            yield text
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {options.encoding} text: name its encoding with --encoding, such as "
            "cp1252 (Excel's CSV on Windows) or utf-16."
        ) from error
    except (OSError, zlib.error, lzma.LZMAError, EOFError) as error:
        if getattr(error, "errno", None):  # the system's own, such as a permission
            raise
        raise InputError(f"{path} is damaged, or is not a {suffix} file.") from error
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise InputError(f"--encoding {options.encoding} is not a known text encoding.") from error


def _first_lines(text: TextIO, header_row: int) -> list[str]:
    lines: list[str] = []
    size = 0
    while len(lines) < header_row + (_HEAD_LINES if size < _HEAD_CHARACTERS else 12):
        if not (line := text.readline()):
            break
        lines.append(line if lines else line.removeprefix("\ufeff"))
        size += len(line)
    return lines


def _spare_name(position: int, layout: Layout) -> str:
    name = f"column_{position + 1}"
    while name in layout.names:
        name += "_"
    return name


def _whole_records(start: str, text: TextIO) -> str:
    """About a block of text that ends at a line end outside quotes."""
    block = "".join([start, text.read(BLOCK_CHARACTERS), text.readline()])
    inside = '"' in block and _count(block, '"') % 2
    more: list[str] = []
    # A lone quote, as in 5'10", never closes: give up after more lines than any cell has.
    while inside and len(more) < 10_000 and (line := text.readline()):
        more.append(line)
        inside ^= line.count('"') % 2
    return block + "".join(more)


def _count(block: str, character: str) -> int:
    """`block.count`, ten times as fast."""
    return int(np.count_nonzero(np.frombuffer(block.encode(), np.uint8) == ord(character)))


def _split_footer(block: str, layout: Layout, every_row: bool) -> tuple[str, str]:
    """The last block's rows, and below them a code fence, comments, or remarks set apart."""
    if len(layout.names) == 1:
        return (block if every_row else block.rstrip().removesuffix("```")), ""
    lines = block[-_FOOTER_CHARACTERS:].split("\n")
    end = len(lines)
    for position in reversed(range(len(lines))):
        line = lines[position].strip().rstrip(layout.separator + " ")
        if every_row and not line and layout.separator in lines[position]:
            break
        one_cell = layout.separator not in line.removeprefix("# ")
        is_remark = one_cell and position == end - 1 and _REMARK.match(line)
        if position and (not line or is_remark):
            end = position
        elif not one_cell or not re.search("[ :]", line):
            break
    footer = "\n".join(lines[end:])
    return block.removesuffix(footer), footer


def _parse(block: str, layout: Layout, names: list[str], path: Path, line: int) -> pl.DataFrame:
    if layout.separator == " ":
        block = re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]{2,}|\t", " ", block))
    schema = dict.fromkeys(names, pl.String)
    regular = not (layout.padded and '"' in block)
    if (
        regular
        and block.count(layout.separator, 0, block.find("\n") % (len(block) + 1)) >= len(names) - 1
    ):
        try:
            return pl.read_csv(
                block.encode(), has_header=False, separator=layout.separator, schema=schema
            )
        except pl.exceptions.PolarsError:
            pass
    # polars takes only regular text. The standard library is slower, but copes with stray
    # quotes and uneven rows, and knows the line at fault.
    rows = list(_irregular_rows(block, layout.separator, len(names), path, line))
    return pl.DataFrame(rows, schema=schema, orient="row")


def _irregular_rows(
    block: str, separator: str, width: int, path: Path, first_line: int
) -> Iterator[list[str | None]]:
    end = "\0end"  # an open quote swallows this line
    lines = chain(io.StringIO(block), [end])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = first_line
    try:
        for cells in reader:
            if cells == [end]:
                return
            if cells and cells[-1].endswith(end):
                break
            if any(map(str.strip, cells[width:])):
                raise InputError(
                    f"Line {line} of {path} has {len(cells)} fields where the header has {width}: "
                    f"put quotes around cells that hold {separator!r}, or pass --separator or "
                    "--header-row."
                )
            yield [cell or None for cell in cells[:width]] + [None] * (width - len(cells))
            line = first_line + reader.line_num
    except csv.Error:
        pass
    raise InputError(f"Line {line} of {path} opens a quote that never closes.")


def _rows_of_data(cells: pl.DataFrame, layout: Layout, every_row: bool) -> pl.DataFrame:
    """Without empty rows, and without the header where joined files repeat it."""
    first = cells.to_series().alias("first").str.strip_chars().fill_null("")
    if not first.is_in(["", layout.names[0]]).any():
        return cells
    joined = pl.concat_str(pl.all().str.strip_chars(), ignore_nulls=True)
    suspects = first.is_in(["", layout.names[0]]).arg_true()
    spoken = cells[suspects].select(joined).to_series()
    header = ["".join(layout.names)] * (len(layout.names) > 1)
    unwanted = suspects.filter(spoken.is_in(header if every_row else ["", *header]))
    return cells.filter(~pl.int_range(pl.len()).is_in(unwanted.implode()))


def _totals_label(cells: pl.DataFrame) -> str | None:
    """The word, if the last row is one like Total, seen nowhere above it, and only numbers."""
    if cells.height < 3:
        return None
    last = [(i, cell.strip()) for i, cell in enumerate(cells.row(-1)) if cell and cell.strip()]
    words = [(i, cell) for i, cell in last if _TOTAL.fullmatch(cell)]
    if not words or len(last) == 1:
        return None
    (position, word), *_ = words
    column = cells.to_series(position).alias("words")
    numbers = all(form_of(cell).kind in ("number", "gap") for i, cell in last if i != position)
    return word if numbers and (column == column[-1]).sum() == 1 else None


# A workbook's sheet as CSV text, so that one reader finds headers and types in both.


def sheet_as_csv(path: Path, sheet: str | None) -> str:
    """The named sheet, or else the only one that holds a table."""
    import fastexcel

    if not (content := path.read_bytes()):
        return ""
    try:
        book = fastexcel.read_excel(content)
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(f"{path} has no sheet {sheet!r}, only {listed(book.sheet_names)}.")
        sheets = [
            book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            for name in (book.sheet_names if sheet is None else [sheet])
        ]
        filled = [s for s in sheets if s.height and (sheet or s.visible == "visible")]
        tables = [s for s in filled if s.height > 1 and s.width > 1] or filled
        if not tables:
            return ""
        if len(tables) > 1:
            raise InputError(
                f"{path} has tables in the sheets {listed([s.name for s in tables])}: "
                "choose one with --sheet."
            )
        text = tables[0].to_polars()
        numbers = book.load_sheet(tables[0].name, header_row=None, skip_rows=0, dtypes="float")
        exact = list(map(_unrounded, text, numbers.to_polars()))
    except fastexcel.FastExcelError as error:
        raise InputError(f"{path} is damaged, or is not a workbook.") from error
    return pl.DataFrame(exact).write_csv(include_header=False)


def _unrounded(text: pl.Series, number: pl.Series) -> pl.Series:
    """fastexcel's text has nine decimals, so a number that it rounded is written again."""
    error = (text.cast(pl.Float64, strict=False) - number).abs()
    rounded = ((error > 0) & (error < 1e-8)).fill_null(False)
    return number.cast(pl.String).zip_with(rounded, text).alias(text.name)
