"""Workbooks, JSON and statisticians' files as CSV text, so that one reader finds the types."""

import io
from functools import partial
from pathlib import Path

import polars as pl

from hgr.base.text import listed
from hgr.errors import InputError, require
from hgr.io.options import note

_NEAR_DAY_ZERO = r"^(1899|1900|1904)-\d\d-\d\d "
_READERS = {".dta": "dta", ".sav": "sav", ".zsav": "sav", ".sas7bdat": "sas7bdat", ".xpt": "xport"}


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
        load = partial(book.load_sheet, tables[0].name, header_row=None, skip_rows=0)
        exact = list(map(_unrounded, text, load(dtypes="float").to_polars()))
        if any(column.str.contains(_NEAR_DAY_ZERO).any() for column in text):
            exact = list(map(_as_times, exact, load(dtypes="duration").to_polars()))
    except fastexcel.FastExcelError as error:
        raise InputError(f"{path} is damaged, or is not a workbook.") from error
    return pl.DataFrame(exact).write_csv(include_header=False)


def _unrounded(text: pl.Series, number: pl.Series) -> pl.Series:
    """fastexcel's text has nine decimals, so a number that it rounded is written again."""
    error = (text.cast(pl.Float64, strict=False) - number).abs()
    rounded = ((error > 0) & (error < 1e-8)).fill_null(False)
    return number.cast(pl.String).zip_with(rounded, text).alias(text.name)


def _as_times(text: pl.Series, since_day_zero: pl.Series) -> pl.Series:
    """fastexcel writes times and durations as dates in a workbook's first year."""
    dated = text.str.contains(r"^\d{4}-\d\d-\d\d \d\d:") & since_day_zero.is_not_null()
    ms = since_day_zero.dt.total_milliseconds()
    if not dated.any() or (ms.filter(dated) > 366 * 86_400_000).any():
        return text
    clocks = [
        None if t is None else f"{t // 3_600_000}:{t // 60_000 % 60:02}:{t % 60_000 / 1000:06.3f}"
        for t in ms
    ]
    return pl.Series(text.name, clocks, pl.String).zip_with(dated.fill_null(False), text)


def json_as_csv(text: str, path: Path) -> str:
    """An array of records, or a record a line. Nested fields get names like `address.city`."""
    if not (text := text.removeprefix("\ufeff").strip()):
        return ""
    read = pl.read_json if text[0] == "[" else pl.read_ndjson
    refusal = InputError(f"{path} is not a JSON array of records, nor one record a line.")
    try:
        frame = read(io.BytesIO(text.encode()), infer_schema_length=None)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise refusal from error
    if text[0] != "[" and frame.height == 1 and path.suffix.lower() == ".json":
        raise refusal  # one object, such as a table by columns
    columns = [flat for column in frame for flat in _flattened(column)]
    if lists := [column.name for column in columns if column.dtype.is_nested()]:
        note(f"{path}: the lists in {listed(lists)} are left out.")
    if not (columns := [column for column in columns if not column.dtype.is_nested()]):
        raise refusal
    if len({column.name for column in columns}) < len(columns):
        raise InputError(f"{path} has a nested field with the name of another field.")
    return pl.DataFrame(columns).write_csv()


def _flattened(column: pl.Series) -> list[pl.Series]:
    if column.dtype != pl.Struct:
        return [column]
    fields = (field.alias(f"{column.name}.{field.name}") for field in column.struct.unnest())
    return [flat for field in fields for flat in _flattened(field)]


def labelled_as_csv(path: Path, encoding: str) -> str:
    """A file of Stata, SPSS or SAS, with labels for its codes and gaps for its missing codes."""
    readstat = require("pyreadstat", "stats")
    path.open("rb").close()  # a file that is gone or forbidden says so itself
    given = {} if encoding == "utf-8" else {"encoding": encoding}  # these files name their own
    try:
        read = getattr(readstat, f"read_{_READERS[path.suffix.lower()]}")
        frame, about = read(str(path), output_format="polars", **given)
        labels = about.variable_value_labels
        catalogs = [path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")]
        if path.suffix.lower() == ".sas7bdat" and (found := [*filter(Path.is_file, catalogs)]):
            formats = readstat.read_sas7bcat(str(found[0]), output_format="dict", **given)[1]
            used = about.variable_to_label.items()
            labels = {name: formats.value_labels.get(own, {}) for name, own in used}
    except (readstat.ReadstatError, readstat.PyreadstatError, UnicodeError) as error:
        raise InputError(
            f"{path} is damaged, is not a {path.suffix} file, or needs --encoding ({error})."
        ) from error
    columns, partly = [], []
    for column in frame:
        named = labels.get(column.name, {})
        codes = column.drop_nulls().unique().to_list() if named else []
        known = sum(code in named for code in codes)
        if known and (known == len(codes) or column.dtype == pl.String):
            words = [named.get(code, code) for code in codes]
            column = column.replace_strict(codes, words, default=None, return_dtype=pl.String)
        elif known:  # a scale with named ends, or amounts with a code for "refused"
            code = max(code for code in codes if code in named)
            partly.append(f"{column.name} (where {code:g} is {named[code]})")
        if column.dtype.is_float() and (column.cast(pl.Int64, strict=False) == column).sum() == (
            column.count()
        ):
            column = column.cast(pl.Int64)
        columns.append(column)
    if partly:
        note(
            f"{path}: only some values have labels in {listed(partly)}, so all stay numbers; "
            "--missing names a code that means no value."
        )
    return pl.DataFrame(columns).write_csv()
