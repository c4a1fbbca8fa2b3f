"""A workbook's sheet as CSV text, so that one reader finds headers and types in both."""

from pathlib import Path

import polars as pl

from hgr.errors import InputError

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def sheet_as_csv(path: Path, sheet: str | None) -> str:
    """The named sheet, or else the only one that holds a table."""
    import fastexcel

    if not (content := path.read_bytes()):
        return ""
    try:
        book = fastexcel.read_excel(content)
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(f"{path} has no sheet {sheet!r}, only {_listed(book.sheet_names)}.")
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
                f"{path} has tables in the sheets {_listed([s.name for s in tables])}: "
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


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names))
