"""From a file, a folder or a glob to the table files or genotype files that it means."""

import bz2
import glob
import gzip
import io
import lzma
import os
import re
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any, TextIO

from hgr.base.text import listed
from hgr.errors import InputError
from hgr.io.options import note

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@contextmanager
def _open_zipped(path: Path, _mode: str, encoding: str) -> Iterator[TextIO]:
    """The one text file in a zip archive."""
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__)", name)]
        tables = [name for name in names if name.lower().endswith((".csv", ".tsv"))] or names
        if len(tables) != 1 or tables[0].lower().endswith(_NOT_DELIMITED):
            held = listed(tables) if tables else "nothing"
            raise InputError(f"{path} holds {held}, not one CSV file: unpack it.")
        try:
            member = archive.open(tables[0])
        except RuntimeError as error:  # a password, or a method that Python lacks
            raise InputError(f"{path} is locked or packed in a rare way: unpack it.") from error
        with io.TextIOWrapper(member, encoding=encoding) as text:
            yield text


COMPRESSED: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _open_zipped,
}  # fmt: skip
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
LABELLED = (".dta", ".sav", ".zsav", ".sas7bdat", ".xpt")
_JSON = (".json", ".jsonl", ".ndjson")
_PARQUET = (".parquet", ".pq", ".parq", ".arrow", ".arrows", ".feather", ".ipc")
_TEXT = (".csv", ".tsv", *COMPRESSED, *WORKBOOKS, *LABELLED, *_JSON)
_SAVED = (".hgr", ".npz")
_FOREIGN = (
    ".db", ".h5", ".html", ".npy", ".pdf", ".pkl", ".rds", ".sqlite", ".tar", ".tar.gz", ".xml",
    ".zst",
)  # fmt: skip
_NOT_DELIMITED = (*COMPRESSED, *WORKBOOKS, *LABELLED, *_JSON, *_PARQUET, *_SAVED, *_FOREIGN)
# These keep the files of deleted rows, and only their logs know which files count.
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
VCF_SUFFIXES = (".vcf", ".vcf.gz", ".vcf.bgz", ".bcf")
_CALLS = (".bed", ".pgen", ".bgen", *VCF_SUFFIXES)
_CALLS_BESIDE = {".bim": ".bed", ".fam": ".bed", ".pvar": ".pgen", ".psam": ".pgen"}


class TableFiles(list[Path]):
    """Files, and the folder that they were sought in. Only folders below it name columns."""

    def __init__(self, files: Iterable[Path], root: Path) -> None:
        super().__init__(files)
        self.root = root


def root_of(files: list[Path]) -> Path:
    """The folder that was given for these files, or else the deepest that holds them all."""
    return files.root if isinstance(files, TableFiles) else _common_folder(files)


def absolute(files: list[Path]) -> list[Path]:
    """The same files, from any working folder."""
    return TableFiles((file.absolute() for file in files), root_of(files))


def _common_folder(paths: list[Path]) -> Path:
    def folder(path: Path) -> str:
        if not path.exists():  # a glob
            path = Path(*takewhile(lambda part: not re.search(r"[*?[]", part), path.parts))
        return os.path.abspath(path if path.is_dir() else path.parent)  # noqa: PTH100

    return Path(os.path.commonpath([*map(folder, paths)]))


def table_files(source: Paths) -> list[Path]:
    """The files, each once. They are all Parquet or Arrow, all text or all saved by hgr."""
    given = _listed(source)
    found = [file for path in given for file in _expand(path)]
    files = list({os.path.realpath(file): file for file in found}.values())
    if not files:
        raise InputError("No input file was given.")
    if len(files) < len(found):
        note("A file that is named more than once is read once.")
    for file in files:
        if file.name.lower().endswith(_CALLS):
            raise InputError(f"{file} holds genotypes, not a table: see hgr.read_genotypes.")
        if file.name.lower().endswith(_FOREIGN):
            raise InputError(f"{file} is not a table that hgr reads: save it as CSV or Parquet.")
        if _format(file) != _format(files[0]):
            raise InputError(f"{files[0]} and {file} are in different formats: give files of one.")
    if is_parquet(files[0]) and (len(files) > 1 or files != given):
        _refuse_versioned(files)
    return TableFiles(files, _common_folder(given))


def _refuse_versioned(files: list[Path]) -> None:
    for folder in {folder for file in files for folder in file.absolute().parents}:
        for log, kind in _LOGS.items():
            if glob.glob(log, root_dir=folder):  # noqa: PTH207
                raise InputError(
                    f"{folder} is a table of {kind}, whose files include deleted rows: export its "
                    "current version as plain Parquet."
                )


def _refuse_unfinished(paths: Iterable[Path], below: Path) -> None:
    for path in paths:
        if "_temporary" in path.absolute().parts[len(below.absolute().parts) :]:
            raise InputError(
                f"{below} holds a _temporary folder, so the Spark job that writes it has not "
                "finished: wait for it, or remove that folder."
            )


def is_json(path: Path) -> bool:
    """Whether this is JSON or JSON lines, compressed or not."""
    name = path.stem if path.suffix.lower() in COMPRESSED else path.name
    return name.lower().endswith(_JSON)


def is_parquet(path: Path) -> bool:
    """Whether this is a Parquet or an Arrow file."""
    return _format(path) == "parquet"


def is_saved(path: Path) -> bool:
    """Whether this is a file from `hgr.save`."""
    return _format(path) == "saved"


def require_rows(files: list[Path]) -> None:
    """Refuse saved counts."""
    if is_saved(files[0]):
        raise InputError(f"This needs rows, and {files[0]} holds none: give a table instead.")


def _format(path: Path) -> str:
    """By the name or, since these two are often saved without a suffix, by the first bytes."""
    for name, suffixes in [("text", _TEXT), ("parquet", _PARQUET), ("saved", _SAVED)]:
        if path.suffix.lower() in suffixes:
            return name
    if not path.is_file():  # a pipe can be read only once
        return "text"
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith((b"PAR1", b"ARROW1")):
        return "parquet"
    return "saved" if b".npy" in start[30:] else "text"


def check_same_columns(
    file: object, names: Collection[str], other: object, other_names: Collection[str]
) -> None:
    """Refuse two parts of one table whose columns differ."""
    for name in sorted(set(names) ^ set(other_names)):
        has, lacks = (file, other) if name in names else (other, file)
        raise InputError(f"{has} has a column {name!r} that {lacks} lacks.")


def _expand(path: Path) -> list[Path]:
    if path.is_dir():
        walk = os.walk(path, onerror=_raise, followlinks=True)
        everything = [Path(folder, name) for folder, _, names in walk for name in names]
        _refuse_unfinished(everything, path)
        # Writers keep their own bookkeeping under names like _SUCCESS, .crc and ~$book.xlsx.
        files = [
            file
            for file in everything
            if not any(
                part[0] in "._~" and "=" not in part for part in file.relative_to(path).parts
            )
        ]
        known = [f for f in files if f.suffix.lower() in _TEXT or is_parquet(f)]
        # Beside other tables, these are their description or their source.
        plain = [f for f in known if f.suffix.lower() not in (".zip", *_JSON, *LABELLED)]
        tables = sorted(plain or known or filter(is_saved, files))
        if not tables:
            raise InputError(f"The folder {path} holds no table file.")
        if others := sorted({*files} - {*tables}):
            more = f" and {len(others) - 1} more files are" if len(others) > 1 else " is"
            note(f"{others[0]}{more} not read as part of the table.")
        return tables
    if path.exists():
        return [path]
    matches = sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
    if not matches or matches == [str(path)]:
        raise InputError(f"There is no file {path}.")
    _refuse_unfinished(map(Path, matches), _common_folder([path]))
    return [file for match in matches for file in _expand(Path(match))]


def _raise(error: OSError) -> None:
    """A folder that cannot be listed must not pass for an empty one."""
    raise error


def is_genotypes(source: Paths) -> bool:
    """Whether any of the paths is a genotype file, a PLINK prefix, or a folder or glob of them."""
    return any(_find_calls(path) or _has_genotype_suffix(path) for path in _listed(source))


def genotype_files(source: Paths) -> list[Path]:
    """The files that hold the calls, each once, with chr2 before chr10."""
    files: dict[str, Path] = {}
    for path in _listed(source):
        found = _find_calls(path)
        if not found and path.exists() and not _has_genotype_suffix(path):
            raise InputError(
                f"{path} is not a .bed, .pgen, .bgen, VCF or BCF file, nor a folder of them."
            )
        if not found:
            calls = _CALLS_BESIDE.get(path.suffix) if path.exists() else None
            raise InputError(f"There is no file {path.with_suffix(calls) if calls else path}.")
        files |= {os.path.realpath(file): file for file in found}
    if not files:
        raise InputError("No genotype file was given.")
    return sorted(files.values(), key=_natural_order)


def _listed(source: Paths) -> list[Path]:
    given = [source] if isinstance(source, str | os.PathLike) else source
    return [Path(path).expanduser() for path in given]


def _has_genotype_suffix(path: Path) -> bool:
    return path.name.lower().endswith((*_CALLS, *_CALLS_BESIDE))


def _find_calls(path: Path) -> list[Path]:
    if path.is_file():
        calls = path.with_suffix(_CALLS_BESIDE.get(path.suffix, path.suffix))
        return [calls] if calls.name.lower().endswith(_CALLS) and calls.is_file() else []
    for suffix in (".bed", ".pgen"):
        if (calls := Path(f"{path}{suffix}")).is_file():
            return [calls]
    matches = path.iterdir() if path.is_dir() else map(Path, glob.glob(str(path)))  # noqa: PTH207
    visible = [file for file in matches if file.is_file() and not file.name.startswith(".")]
    return [calls for file in visible for calls in _find_calls(file)]


def _natural_order(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]
