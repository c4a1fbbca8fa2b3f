"""Which paths mean genotypes. Light to import, since every command asks."""

import glob
import os
import re
from pathlib import Path

from hgr.errors import InputError
from hgr.io.paths import Paths

VCF_SUFFIXES = (".vcf", ".vcf.gz", ".vcf.bgz", ".bcf")
_CALLS = (".bed", ".pgen", *VCF_SUFFIXES)
_CALLS_BESIDE = {".bim": ".bed", ".fam": ".bed", ".pvar": ".pgen", ".psam": ".pgen"}


def is_genotypes(source: Paths) -> bool:
    """Whether any of the paths is a genotype file, a PLINK prefix, or a folder or glob of them."""
    return any(_find(path) or _is_named_so(path) for path in _listed(source))


def genotype_files(source: Paths) -> list[Path]:
    """The files that hold the calls, each once, with chr2 before chr10."""
    files: dict[str, Path] = {}
    for path in _listed(source):
        found = _find(path)
        if not found and path.exists() and not _is_named_so(path):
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


def _is_named_so(path: Path) -> bool:
    return path.name.lower().endswith((*_CALLS, *_CALLS_BESIDE))


def _find(path: Path) -> list[Path]:
    if path.is_file():
        calls = path.with_suffix(_CALLS_BESIDE.get(path.suffix, path.suffix))
        return [calls] if calls.name.lower().endswith(_CALLS) and calls.is_file() else []
    for suffix in (".bed", ".pgen"):
        if (calls := Path(f"{path}{suffix}")).is_file():
            return [calls]
    matches = path.iterdir() if path.is_dir() else map(Path, glob.glob(str(path)))  # noqa: PTH207
    visible = [file for file in matches if file.is_file() and not file.name.startswith(".")]
    return [calls for file in visible for calls in _find(file)]


def _natural_order(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]
