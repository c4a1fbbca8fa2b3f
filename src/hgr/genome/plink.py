"""PLINK's files: the mapped .bed, and the lists of people and variants of both formats."""

import codecs
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from hgr.errors import InputError
from hgr.genome.packed import Bed

_BED_START = b"\x6c\x1b\x01"
_FAM_COLUMNS = ["FID", "IID", "PAT", "MAT", "SEX", "PHENO1"]
_BIM_COLUMNS = ["CHROM", "ID", "CM", "POS", "ALT", "REF"]


class FileSet(NamedTuple):
    """What one genotype file and its companions hold. The people's columns are still text."""

    bed: Bed
    people: pl.DataFrame
    variants: pl.DataFrame
    files: tuple[Path, ...]
    notes: tuple[str, ...] = ()


def read_bed(bed: Path) -> FileSet:
    """Map a .bed, once its size is seen to fit the .bim and .fam: kernels rely on that."""
    bim, fam = companion(bed, ".bim"), companion(bed, ".fam")
    with bed.open("rb") as file:
        start = file.read(3)
    if start == b"\x6c\x1b\x00":
        raise InputError(f"{bed} is stored person by person: rewrite it with `plink --make-bed`.")
    if start != _BED_START:
        raise InputError(f"{bed} is not a PLINK .bed file: it does not start with 6c 1b 01.")
    people, variants = read_people(fam), read_variants(bim)
    width, size = (len(people) + 3) // 4, bed.stat().st_size - len(_BED_START)
    if size != width * len(variants):
        raise InputError(_misfit(bed, size, len(people), len(variants)))
    calls = np.asarray(np.memmap(bed, np.uint8, "r", len(_BED_START), (len(variants), width)))
    # The bits after the last person are zero, so calls there belong to people the .fam has lost.
    if len(people) % 4 and (calls[:1000, -1] >> 2 * (len(people) % 4)).any():
        raise InputError(f"{bed} holds more people than the {len(people):,} that {fam} lists.")
    return FileSet(Bed(calls, bed.absolute()), people, variants, (bed, bim, fam))


def _misfit(bed: Path, size: int, n_people: int, n_variants: int) -> str:
    width = (n_people + 3) // 4
    bim, fam = bed.with_suffix(".bim"), bed.with_suffix(".fam")
    if size % width == 0:
        cut = ", or the .bed is truncated" if size < width * n_variants else ""
        return (
            f"{bim} lists {n_variants:,} variants but {bed} holds {size // width:,}: "
            f"the .bim has the wrong length{cut}."
        )
    if size % n_variants == 0:
        return (
            f"{fam} lists {n_people:,} people but {bed} has room for {4 * size // n_variants:,}: "
            "the .fam has the wrong length, or the .bed is truncated."
        )
    fault = "is truncated" if size < width * n_variants else "is too long"
    return (
        f"{bed} {fault}: {n_people:,} people and {n_variants:,} variants take "
        f"{width * n_variants + 3:,} bytes, and it has {size + 3:,}."
    )


def companion(path: Path, *suffixes: str) -> Path:
    """The file beside `path` with the first of these suffixes that exists."""
    for suffix in suffixes:
        if path.with_suffix(suffix).is_file():
            return path.with_suffix(suffix)
    raise InputError(f"{path} needs {path.with_suffix(suffixes[0])} beside it, which is missing.")


def read_people(path: Path) -> pl.DataFrame:
    """A .fam or .psam: FID, IID, SEX and any phenotypes, as text."""
    people = _fields(path, _FAM_COLUMNS, optional="PHENO1")
    if "IID" not in people.columns:
        raise InputError(f"The header of {path} has no IID column.")
    defaults = {name: pl.lit("0") for name in ("FID", "SEX") if name not in people.columns}
    people = people.with_columns(**defaults).drop("PAT", "MAT", "SID", strict=False)
    return people.select("FID", "IID", "SEX", pl.exclude("FID", "IID", "SEX"))


def read_variants(path: Path) -> pl.DataFrame:
    """A .bim or .pvar: chromosome, id, position, a1 (ALT) and a2 (REF)."""
    fields = _fields(path, _BIM_COLUMNS, optional="CM")
    for name in ("CHROM", "ID", "POS", "ALT", "REF"):
        if name not in fields.columns:
            raise InputError(f"The header of {path} has no {name} column.")
    # Through floats, because R writes position 100000 as 1e+05.
    position = fields["POS"].cast(pl.Float64, strict=False).cast(pl.Int64, strict=False)
    if position.has_nulls():
        row = position.is_null().arg_true()[0]
        raise InputError(
            f"Variant {row + 1:,} of {path} has {fields['POS'][row]!r} where its position belongs."
        )
    return fields.select(chromosome="CHROM", id="ID", position=position, a1="ALT", a2="REF")


def _fields(path: Path, headerless: list[str], optional: str) -> pl.DataFrame:
    """A file split on any whitespace. Without a #header it has the columns `headerless`."""
    data = _unzstd(path) if path.suffix == ".zst" else path.read_bytes()
    data = data.removeprefix(codecs.BOM_UTF8)
    start = 0
    while data.startswith(b"##", start):
        start = data.find(b"\n", start) + 1 or len(data)
    data = _with_single_tabs(data[start:])
    if not data:
        raise InputError(f"{path} is empty.")
    first = data[: data.find(b"\n") + 1 or None].decode(errors="replace").split()
    has_header = data.startswith((b"#CHROM", b"#FID", b"#IID"))
    if has_header:
        names = [first[0][1:], *first[1:]]
    elif len(first) in (len(headerless), len(headerless) - 1):
        names = [name for name in headerless if len(first) == len(headerless) or name != optional]
    else:
        raise InputError(f"The first line of {path} has {len(first)} fields, not 6.")
    if "INFO" in names:  # free text that may hold spaces, and nothing after it is used
        names = names[: names.index("INFO")]
    try:
        fields = pl.read_csv(
            data,
            has_header=False,
            skip_lines=int(has_header),
            separator="\t",
            quote_char=None,
            infer_schema=False,
            encoding="utf8-lossy",
            columns=list(range(len(names))) if len(names) < len(first) else None,
            truncate_ragged_lines=len(names) < len(first),
        )
        fields.columns = names
    except pl.exceptions.PolarsError as error:
        raise InputError(f"The lines of {path} do not all have {len(first)} fields.") from error
    if fields[names[-1]].has_nulls():
        row = fields[names[-1]].is_null().arg_true()[0]
        raise InputError(f"Entry {row + 1:,} of {path} has fewer than {len(names)} fields.")
    return fields


def _unzstd(path: Path) -> bytes:
    """Through polars, which has the decoder, with each line as one field."""
    try:
        lines = pl.read_csv(path.read_bytes(), has_header=False, separator="\0", quote_char=None)
    except (pl.exceptions.PolarsError, OSError) as error:
        raise InputError(f"{path} is damaged, or is not a zstd file.") from error
    return lines.write_csv(include_header=False, quote_style="never").encode()


def _with_single_tabs(data: bytes) -> bytes:
    """One tab between fields and no blank lines. Most files need only their spaces replaced."""
    blank = np.frombuffer(data, np.uint8) <= ord(" ")
    if blank[:1].any() or (blank[1:] & blank[:-1]).any() or b"\r" in data:
        return b"\n".join(b"\t".join(line.split()) for line in data.splitlines() if line.strip())
    return data.replace(b" ", b"\t")
