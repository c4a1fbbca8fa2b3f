"""A text file, or another that can be written as one, as frames of text, a block at a time."""

import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TextIO

import numpy as np
import polars as pl

from hgr.base.fork import check_polars_threads
from hgr.base.text import shorten
from hgr.errors import InputError
from hgr.io.fields import parse
from hgr.io.foreign import json_as_csv, labelled_as_csv, sheet_as_csv
from hgr.io.layout import Layout, find_layout, split_footer
from hgr.io.options import ReadOptions
from hgr.io.paths import COMPRESSED, LABELLED, WORKBOOKS, is_json
from hgr.io.spellings import form_of

BLOCK_CHARACTERS = 16 << 20
_HEAD_LINES, _ROWS_A_PIECE = 200, 2000
_HEAD_CHARACTERS = 1 << 17
_BLANK_LINE = re.compile(r"\n *\n")  # it has no cells, unlike a row of empty ones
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
    records = is_json(path) or path.suffix.lower() in LABELLED  # names, rows and nothing else
    if records:
        options = replace(options, header_row=0 if options.header_row == 0 else 1)
    if records or path.suffix.lower() in WORKBOOKS:
        options = replace(options, separator=",")
    every_row |= records
    with _open_text(path, options) as text:
        head = _first_lines(text, options.header_row or 0)
        layout = find_layout(head, options, str(path), counts)
        names = [name or _spare_name(i, layout) for i, name in enumerate(layout.names)]
        unnamed = tuple(name for name, own in zip(names, layout.names, strict=True) if not own)
        notes, line = list(layout.notes), layout.skip + 1
        if layout.numbered and not counts:
            notes.append(f"{path}: the unnamed first column holds row numbers and is left out.")
        # Pieces that stay in cache are decoded and parsed twice as fast, and then gathered.
        size = min(max(BLOCK_CHARACTERS // 8, _ROWS_A_PIECE * len(head[-1])), BLOCK_CHARACTERS)
        parsed: list[pl.DataFrame] = []
        for piece, last in _pieces("".join(head[layout.skip :]), text, size):
            if last and not records:
                piece, footer = split_footer(piece, layout, every_row)
                if remark := footer.strip(f"`\x1a\n {layout.separator}"):
                    start = shorten(remark.splitlines()[0].strip(layout.separator), 40)
                    notes.append(f"{path}: the remarks from {start!r} on are left out.")
            cells, after = parse(piece, layout.separator, layout.padded, names, str(path), line)
            may_be_blank = every_row and len(names) > 1 and cells[:, 1].has_nulls()
            if may_be_blank and _BLANK_LINE.search("\n" + piece):
                piece = re.sub(r'(?m)("[^"]*")|^ *\n', r"\1", piece)
                cells, _ = parse(piece, layout.separator, layout.padded, names, str(path), line)
            parsed, line = [*parsed, cells], after
            if not last and len(parsed) * size < BLOCK_CHARACTERS:
                continue
            header = () if records else layout.header
            cells, repeats = _rows_of_data(pl.concat(parsed), header, every_row)
            if repeats:
                notes.append(f"{path}: rows that repeat the header are left out ({repeats}).")
            while last and not every_row and (word := _totals_label(cells)):
                cells = cells.head(-1)
                notes.append(f"{path}: the row {word!r} sums up the others and is left out.")
            if layout.numbered and not counts:
                cells = cells.drop(names[0])
            yield Block(cells, str(path), layout.separator, unnamed, tuple(notes))
            parsed, notes = [], []


@contextmanager
def _open_text(path: Path, options: ReadOptions) -> Iterator[TextIO]:
    suffix = path.suffix.lower()
    if suffix in WORKBOOKS:
        yield io.StringIO(sheet_as_csv(path, options.sheet))
        return
    if suffix in LABELLED:
        yield io.StringIO(labelled_as_csv(path, options.encoding))
        return
    opener = COMPRESSED.get(suffix, open)
    try:
        with opener(path, "rt", encoding=options.encoding) as text:
            yield io.StringIO(json_as_csv(text.read(), path)) if is_json(path) else text
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {options.encoding} text: name its encoding with --encoding, such as "
            "cp1252 (Excel's CSV on Windows) or utf-16."
        ) from error
    except (OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, EOFError) as error:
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


def _pieces(start: str, text: TextIO, size: int) -> Iterator[tuple[str, bool]]:
    """The text in pieces, and whether each is the last. That one is never short, so that a row of
    totals or a remark is judged beside the rows above it."""
    piece = _whole_records(start, text, size)
    while len(following := _whole_records("", text, size)) >= size:
        yield piece, False
        piece = following
    yield piece + following, True


def _whole_records(start: str, text: TextIO, size: int) -> str:
    """At least `size` characters, if there are so many, up to a line end outside quotes."""
    block = "".join([start, text.read(size), text.readline()])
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


def _rows_of_data(
    cells: pl.DataFrame, header: tuple[str, ...], every_row: bool
) -> tuple[pl.DataFrame, int]:
    """Without empty rows and the header where joined files repeat it, and how often they do."""
    first = cells.to_series().alias("first").str.strip_chars().str.strip_prefix("\ufeff")
    suspects = first.is_in(["", *header[:1]]).fill_null(True).arg_true()
    if suspects.is_empty():
        return cells, 0
    joined = pl.concat_str(pl.all().str.strip_chars(), ignore_nulls=True).str.strip_prefix("\ufeff")
    spoken = cells[suspects].select(joined).to_series()
    repeats = (spoken == "".join(header)) & (len(header) > 1)
    unwanted = suspects.filter(repeats if every_row else repeats | (spoken == ""))
    return cells.filter(~pl.int_range(pl.len()).is_in(unwanted.implode())), int(repeats.sum())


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
