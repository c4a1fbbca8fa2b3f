"""Parquet and Arrow files as parts of one table."""

import base64
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from hgr.base.fork import check_polars_threads
from hgr.base.text import listed
from hgr.core.frames import Notation
from hgr.errors import InputError
from hgr.io.options import ReadOptions, note, pick
from hgr.io.paths import check_same_columns, root_of
from hgr.io.readings import ColumnJudge, survey
from hgr.io.spellings import convert

_FRAMES_A_PART = 8  # a part is one task on a cluster
_ODD_ZONE = re.compile(rb"\x06\0\0\0[-+]\d\d:(?!00)\d\d\0")  # +05:30, as Arrow stores text
_END_OF_STREAM = b"\xff" * 4 + bytes(4)
_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


@dataclass(frozen=True)
class ParquetPart:
    """Some rows of one file."""

    file: Path
    start: int
    n_rows: int
    types: dict[str, pl.DataType]  # the wanted columns, as the whole table has them
    constants: dict[str, object]  # columns that the file lacks, or has from folders like year=2024
    missing: tuple[str, ...]
    frame_cells: int | None

    @property
    def notations(self) -> dict[str, Notation]:
        return dict.fromkeys(self.types if self.missing else (), Notation(missing=self.missing))

    def frames(self, names: Sequence[str] | None = None) -> Iterator[pl.DataFrame]:
        names = names or list(self.types)
        with _reading(self.file):
            rows = _scan(self.file).with_columns(
                pl.lit(value).alias(name) for name, value in self.constants.items()
            )
            stored = {name: position for position, name in enumerate(rows.collect_schema())}
        rows = rows.select(pl.nth([stored[name] for name in names]))
        for start, n_rows in self.slices(len(names)):
            with _reading(self.file):
                frame = rows.slice(self.start + start, n_rows).collect()
            if self.missing or frame.dtypes != [self.types[name] for name in names]:
                frame = pl.DataFrame([self._typed(column) for column in frame])
            yield frame

    def slices(self, width: int) -> list[tuple[int, int]]:
        """The start and the length of each frame. Frames of fewer columns are longer."""
        return _even_slices(self.n_rows, width, self.frame_cells)

    def _typed(self, column: pl.Series) -> pl.Series:
        if self.missing and (column.dtype.is_numeric() or column.dtype == pl.String):
            gaps = pl.Series(self.missing).cast(column.dtype, strict=False).drop_nulls()
            column = column.replace(gaps.unique(), None)
        return column.cast(self.types[column.name], strict=False)


def parquet_parts(files: list[Path], options: ReadOptions, cells: int | None) -> list[ParquetPart]:
    """The files as parts that give frames of about `cells` values, or one frame a file."""
    check_polars_threads()
    folders = _folder_columns(files)
    schemas, heights = [], []
    for file in files:
        with _reading(file):
            rows = _scan(file)
            schemas.append(dict(rows.collect_schema()))
            heights.append(rows.select(pl.len()).collect().item())
    if not sum(heights):
        raise InputError(f"{files[0]} has column names but no rows.")
    names = list(dict.fromkeys(name for schema in schemas for name in schema))
    folders = pick(folders, [name for name in folders.columns if name not in names])
    wanted = options.wanted(names + folders.columns)
    if not options.columns and 0 < len(index := [*filter(_INDEX.fullmatch, wanted)]) < len(wanted):
        note(f"{files[0]}: {listed(index)} is the index that pandas stored, and is left out.")
        wanted = {name: kind for name, kind in wanted.items() if name not in index}
    schemas = [{name: own[name] for name in own if name in wanted} for own in schemas]
    stored = _common_types(files, schemas) | dict(folders.schema)
    types = {
        name: pl.Float64() if kind == "numeric" and stored[name] == pl.String else stored[name]
        for name, kind in wanted.items()
    }
    parts = []
    for number, (file, schema, height) in enumerate(zip(files, schemas, heights, strict=True)):
        constants = dict.fromkeys(types.keys() - schema.keys())
        constants |= folders.row(number, named=True) if folders.width else {}
        parts += [
            ParquetPart(file, start, n_rows, types, constants, (*options.missing,), cells)
            for start, n_rows in _even_slices(height, len(types), cells and cells * _FRAMES_A_PART)
        ]
    return parts


def _even_slices(height: int, width: int, cells: int | None) -> list[tuple[int, int]]:
    pieces = 1 if cells is None else max(1, round(height * width / cells))
    size = -(-height // pieces) or 1
    return [(start, min(size, height - start)) for start in range(0, height, size)]


def _scan(file: Path) -> pl.LazyFrame:
    with file.open("rb") as opened:
        start = opened.read(1 << 16)
    is_arrow, is_stream = start[:6] == b"ARROW1", start[:4] == b"\xff" * 4
    if not (is_arrow or is_stream):
        start = base64.b64decode(pl.read_parquet_metadata(file).get("ARROW:schema", ""))
    if _ODD_ZONE.search(start):  # polars would panic on the schema; such times become UTC
        os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
    if is_stream:
        if not (content := file.read_bytes()).endswith(_END_OF_STREAM):
            raise InputError(f"{file} is an Arrow stream that was cut short.")
        return pl.read_ipc_stream(content).lazy()
    scan = pl.scan_ipc if is_arrow else pl.scan_parquet
    return scan(file, glob=False, hive_partitioning=False)


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        file.open("rb").close()  # a file that is gone or forbidden says so itself
        if zone := re.search(r"time zone: ('.*?')", str(error)):
            fault = f"has times in the zone {zone[1]}, which polars cannot read: save them in UTC"
        elif "Int256" in str(error):
            fault = "has a decimal256 column, which polars cannot read: --drop it"
        else:
            fault = "is damaged, or is not a Parquet or Arrow file"
        raise InputError(f"{file} {fault}.") from error


def _common_types(
    files: list[Path], schemas: list[dict[str, pl.DataType]]
) -> dict[str, pl.DataType]:
    """A type for each column that holds its values in every file. Columns may have been added."""
    widest = max(range(len(files)), key=lambda number: len(schemas[number]))
    types = dict(schemas[widest])
    for file, schema in zip(files, schemas, strict=True):
        if schema.keys() - types.keys():  # another table, or a column that was renamed
            check_same_columns(files[widest], types, file, schema)
        for name, theirs in schema.items():
            if isinstance(theirs, pl.Decimal) and (theirs.precision or 0) > 38:
                raise InputError(
                    f"Column {name!r} of {file} is decimal256, which polars cannot read: save it "
                    f"as floats, or pass --drop {name!r}."
                )
            if (ours := types[name]) == theirs:
                continue
            if pl.Null not in (ours, theirs) and _family(ours) != _family(theirs):
                raise InputError(
                    f"Column {name!r} is {theirs} in {file} but {ours} in another part."
                )
            if "text" in (_family(ours), _family(theirs)):
                types[name] = pl.String()
            elif isinstance(ours, pl.Datetime) and isinstance(theirs, pl.Datetime):
                same = ours.time_zone == theirs.time_zone
                types[name] = pl.Datetime("us", ours.time_zone if same else "UTC")
            else:
                both = [pl.DataFrame(schema={"column": dtype}) for dtype in (ours, theirs)]
                types[name] = pl.concat(both, how="vertical_relaxed").dtypes[0]
    for name, dtype in types.items():
        if isinstance(dtype, pl.Datetime) and (dtype.time_zone or "").startswith(("+", "-")):
            types[name] = pl.Datetime(dtype.time_unit, "UTC")
    if added := [name for name in types if any(name not in schema for schema in schemas)]:
        note(f"Some files lack {listed(added)}, which {files[widest]} has: there it is missing.")
    return types


def _family(dtype: pl.DataType) -> object:
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        return "text"
    return "number" if dtype.is_numeric() else dtype.base_type()


def _folder_columns(files: list[Path]) -> pl.DataFrame:
    """One row a file: the values in folder names like year=2024, which the files leave out."""
    root = root_of(files)
    below = [Path(os.path.relpath(file, root)).parts[:-1] for file in files]
    rows = [dict(unquote(part).split("=", 1) for part in parts if "=" in part) for parts in below]
    if not any(rows):
        return pl.DataFrame()
    cells = pl.DataFrame(rows, infer_schema_length=None)
    cells = cells.select(pl.all().replace("__HIVE_DEFAULT_PARTITION__", None))
    judge = ColumnJudge(survey(cells)[0], ReadOptions(exact_labels=True), ",", str(files[0].parent))
    return convert(cells, judge.readings())
