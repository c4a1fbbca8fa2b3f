"""From a file, a folder or a glob to the table files or genotype files that it means."""

import bz2
import glob
import gzip
import lzma
import os
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

from hgr.errors import InputError
from hgr.io.options import note

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

COMPRESSED: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".pq", ".parq")
_TEXT = (".csv", ".tsv", *COMPRESSED, *WORKBOOKS)
_SAVED = (".hgr", ".npz")
_FOREIGN = (
    ".arrow", ".db", ".dta", ".feather", ".h5", ".html", ".json", ".jsonl", ".npy", ".pdf", ".pkl",
    ".rds", ".sas7bdat", ".sav", ".sqlite", ".tar", ".tar.gz", ".xml", ".zip", ".zst",
)  # fmt: skip
VCF_SUFFIXES = (".vcf", ".vcf.gz", ".vcf.bgz", ".bcf")
_CALLS = (".bed", ".pgen", *VCF_SUFFIXES)
_CALLS_BESIDE = {".bim": ".bed", ".fam": ".bed", ".pvar": ".pgen", ".psam": ".pgen"}


def table_files(source: Paths) -> list[Path]:
    """The files, each once. They are all Parquet, all text or all saved by hgr."""
    found = [file for path in _listed(source) for file in _expand(path)]
    files = list({os.path.realpath(file): file for file in found}.values())
    if not files:
        raise InputError("No input file was given.")
    if len(files) < len(found):
        note("A file that is named more than once is read once.")
    for file in files:
        if file.name.lower().endswith(_CALLS):
            raise InputError(f"{file} holds genotypes, not a table: see hgr.read_genotypes.")
        if file.name.lower().endswith(_FOREIGN):
            raise InputError(f"{file} is not CSV, Parquet or a workbook: save it as one of these.")
        if _format(file) != _format(files[0]):
            raise InputError(f"{files[0]} and {file} are in different formats: give files of one.")
    return files


def is_parquet(path: Path) -> bool:
    """Whether this is a Parquet file."""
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
    return "parquet" if start[:4] == b"PAR1" else "saved" if b".npy" in start[30:] else "text"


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
        known = [f for f in files if f.suffix.lower() in _TEXT or is_parquet(f)]
        tables = sorted(known or filter(is_saved, files))
        if not tables:
            raise InputError(f"The folder {path} holds no Parquet, CSV or workbook file.")
        if others := sorted({*files} - {*tables}):
            more = f" and {len(others) - 1} more files are" if len(others) > 1 else " is"
            note(f"{others[0]}{more} not read as part of the table.")
        return tables
    if path.exists():
        return [path]
    matches = sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
    if not matches or matches == [str(path)]:
        raise InputError(f"There is no file {path}.")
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
            raise InputError(f"{path} is not a .bed, .pgen, VCF or BCF file, nor a folder of them.")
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
