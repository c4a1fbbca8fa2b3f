"""Parquet files as parts of one table."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from hgr.base.fork import check_polars_threads
from hgr.core.frames import Notation
from hgr.errors import InputError
from hgr.io.options import ReadOptions, pick
from hgr.io.paths import check_same_columns
from hgr.io.readings import ColumnJudge, survey
from hgr.io.spellings import convert

_FRAMES_A_PART = 8  # a part is one task on a cluster


@dataclass(frozen=True)
class ParquetPart:
    """Some rows of one file."""

    file: Path
    start: int
    n_rows: int
    types: dict[str, pl.DataType]  # the wanted columns, as the whole table has them
    constants: dict[str, object]  # columns that folder names like year=2024 give
    missing: tuple[str, ...]
    frame_cells: int | None

    @property
    def notations(self) -> dict[str, Notation]:
        return dict.fromkeys(self.types if self.missing else (), Notation(missing=self.missing))

    def frames(self, names: Sequence[str] | None = None) -> Iterator[pl.DataFrame]:
        names = names or list(self.types)
        rows = _scan(self.file).with_columns(pl.lit(v).alias(n) for n, v in self.constants.items())
        with _reading(self.file):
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
    empty, heights = [], []
    for file in files:
        with _reading(file):
            empty.append(_scan(file).clear().collect())
            heights.append(_scan(file).select(pl.len()).collect().item())
        check_same_columns(files[0], empty[0].columns, file, empty[-1].columns)
    if not sum(heights):
        raise InputError(f"{files[0]} has column names but no rows.")
    folders = pick(folders, [name for name in folders.columns if name not in empty[0].columns])
    stored = _common_types(files, empty) | dict(folders.schema)
    types = {
        name: pl.Float64() if kind == "numeric" and stored[name] == pl.String else stored[name]
        for name, kind in options.wanted(list(stored)).items()
    }
    parts = []
    for index, (file, height) in enumerate(zip(files, heights, strict=True)):
        constants = folders.row(index, named=True) if folders.width else {}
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
    return pl.scan_parquet(file, glob=False, hive_partitioning=False)


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        file.open("rb").close()  # a file that is gone or forbidden says so itself
        raise InputError(f"{file} is damaged, or is not a Parquet file.") from error


def _common_types(files: list[Path], empty: list[pl.DataFrame]) -> dict[str, pl.DataType]:
    """A type for each column that holds its values in every file."""
    types = dict(empty[0].schema)
    for file, frame in zip(files, empty, strict=True):
        for name, theirs in frame.schema.items():
            if (ours := types[name]) == theirs:
                continue
            if pl.Null not in (ours, theirs) and _family(ours) != _family(theirs):
                raise InputError(f"Column {name!r} is {theirs} in {file} but {ours} before it.")
            both = [pl.DataFrame(schema={"column": dtype}) for dtype in (ours, theirs)]
            types[name] = (
                pl.String()
                if "text" in (_family(ours), _family(theirs))
                else pl.concat(both, how="vertical_relaxed").dtypes[0]
            )
    return types


def _family(dtype: pl.DataType) -> object:
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        return "text"
    return "number" if dtype.is_numeric() else dtype.base_type()


def _folder_columns(files: list[Path]) -> pl.DataFrame:
    """One row a file: the values in folder names like year=2024, which the files leave out."""
    rows = [
        dict(unquote(folder).split("=", 1) for folder in file.parts[:-1] if "=" in folder)
        for file in files
    ]
    if len(files) == 1 or not any(rows):
        return pl.DataFrame()
    cells = pl.DataFrame(rows, infer_schema_length=None)
    cells = cells.select(pl.all().replace("__HIVE_DEFAULT_PARTITION__", None))
    judge = ColumnJudge(survey(cells)[0], ReadOptions(exact_labels=True), ",", str(files[0].parent))
    return convert(cells, judge.readings())
