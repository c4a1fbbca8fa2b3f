"""A table of counts whose first column holds the row labels."""

import re
from dataclasses import replace

import polars as pl

from hgr.core.frames import Labels, Numbers, Table
from hgr.errors import InputError
from hgr.io.delimited import read_blocks
from hgr.io.options import ReadOptions, note
from hgr.io.paths import Paths, is_parquet, table_files
from hgr.io.tables import read_files, type_blocks

_MARGIN = re.compile(r"(grand |row |column )?totals?:?|sum|all", re.IGNORECASE)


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
    if _is_margin(counts.columns[-1], counts.transpose()):
        note(f"{files[0]}: the last column holds totals and is left out.")
        counts = counts[:, :-1]
    if _is_margin(labels[-1], counts):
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


def _is_margin(label: str, rows: pl.DataFrame) -> bool:
    if not _MARGIN.fullmatch(label):
        return False
    cells = rows.to_numpy()
    return bool((abs(cells[:-1].sum(axis=0) - cells[-1]) <= 0.01 * cells[-1]).all())
