"""From a file, a folder or a glob to the table files that it means."""

import glob
import os
import zipfile
from collections.abc import Collection, Iterable
from pathlib import Path

from hgr.errors import InputError
from hgr.io.workbook import WORKBOOKS

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

PARQUET = (".parquet", ".pq", ".parq")
_TEXT = (".csv", ".tsv", ".gz", *WORKBOOKS)
_SAVED = (".hgr", ".npz")


def table_files(source: Paths) -> list[Path]:
    """The files, each once. They are all Parquet, all text or all saved by hgr."""
    given = [source] if isinstance(source, str | os.PathLike) else list(source)
    found = [file for path in given for file in _expand(Path(path).expanduser())]
    files = list({os.path.realpath(file): file for file in found}.values())
    if not files:
        raise InputError("No input file was given.")
    for other in files[1:]:
        if (is_parquet(other), is_saved(other)) != (is_parquet(files[0]), is_saved(files[0])):
            raise InputError(f"{files[0]} and {other} are in different formats: give files of one.")
    return files


def is_parquet(path: Path) -> bool:
    """Whether the name says Parquet."""
    return path.suffix.lower() in PARQUET


def is_saved(path: Path) -> bool:
    """Whether this is a file from `hgr.save`, which may have any name."""
    suffix = path.suffix.lower()
    if suffix in _SAVED or suffix in PARQUET + _TEXT:
        return suffix in _SAVED
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return False
    with zipfile.ZipFile(path) as archive:
        return "header.npy" in archive.namelist()


def check_same_columns(
    file: object, names: Collection[str], other: object, other_names: Collection[str]
) -> None:
    """Refuse two parts of one table whose columns differ."""
    for name in sorted(set(names) ^ set(other_names)):
        has, lacks = (file, other) if name in names else (other, file)
        raise InputError(f"{has} has a column {name!r} that {lacks} lacks.")


def _expand(path: Path) -> list[Path]:
    if path.is_dir():
        # Writers keep their own bookkeeping under names like _SUCCESS, .crc and ~$book.xlsx.
        files = [
            Path(folder, name)
            for folder, _, names in os.walk(path, onerror=_raise, followlinks=True)
            for name in names
            if not any(
                part[0] in "._~" and "=" not in part
                for part in Path(folder, name).relative_to(path).parts
            )
        ]
        tables = [file for file in files if file.suffix.lower() in PARQUET + _TEXT]
        tables = tables or [file for file in files if file.suffix.lower() in _SAVED]
        if not tables:
            raise InputError(f"The folder {path} holds no Parquet, CSV or workbook file.")
        return sorted(tables)
    if path.exists():
        return [path]
    matches = sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
    if not matches or matches == [str(path)]:
        raise InputError(f"There is no file {path}.")
    return [file for match in matches for file in _expand(Path(match))]


def _raise(error: OSError) -> None:
    """A folder that cannot be listed must not pass for an empty one."""
    raise error
