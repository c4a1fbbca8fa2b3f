"""PLINK's files: a .bed, which is mapped, a .pgen, and their lists of people and variants."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hgr.base.progress import track
from hgr.base.threads import spans
from hgr.errors import InputError, require
from hgr.genome.formats.shared import (
    Block,
    FileSet,
    autosomes_in,
    companion,
    mapped,
    split_note,
    unzstd,
    with_single_tabs,
)
from hgr.genome.packed import COPIES, MISSING, Bed

_BED_START = b"\x6c\x1b\x01"
_FAM_COLUMNS = ["FID", "IID", "PAT", "MAT", "SEX", "PHENO1"]
_BIM_COLUMNS = ["CHROM", "ID", "CM", "POS", "ALT", "REF"]
_COMMENT = re.compile(rb"^#(?!CHROM|FID|IID).*\n?", re.MULTILINE)
_CALLS_AT_ONCE = 1 << 22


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
    # Bits after the last person mean nothing, unless they vary as calls do and are seldom missing.
    spare = calls[:1000, -1] >> 2 * (len(people) % 4) & 3
    if len(people) % 4 and np.ptp(spare) and np.mean(spare == 1) < 0.1:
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


def read_people(path: Path) -> pl.DataFrame:
    """A .fam or .psam: FID, IID, SEX and any phenotypes, as text."""
    people = _fields(path, _FAM_COLUMNS, optional="PHENO1", needed=["IID"])
    defaults = {name: pl.lit("0") for name in ("FID", "SEX") if name not in people.columns}
    people = people.with_columns(**defaults).drop("PAT", "MAT", "SID", strict=False)
    return people.select("FID", "IID", "SEX", pl.exclude("FID", "IID", "SEX"))


def read_variants(path: Path) -> pl.DataFrame:
    """A .bim or .pvar: chromosome, id, position, a1 (ALT) and a2 (REF)."""
    fields = _fields(path, _BIM_COLUMNS, optional="CM", needed=["CHROM", "ID", "POS", "ALT", "REF"])
    # Through floats, because R writes position 100000 as 1e+05.
    position = fields["POS"].cast(pl.Float64, strict=False).cast(pl.Int64, strict=False)
    for row in position.is_null().arg_true().head(1):
        raise InputError(
            f"Variant {row + 1:,} of {path} has {fields['POS'][row]!r} where its position belongs."
        )
    return fields.select(chromosome="CHROM", id="ID", position=position, a1="ALT", a2="REF")


def _fields(path: Path, headerless: list[str], optional: str, needed: list[str]) -> pl.DataFrame:
    """A file split on any whitespace. Without a #header it has the columns `headerless`."""
    data = unzstd(path) if path.suffix == ".zst" else path.read_bytes()
    data = data.removeprefix(codecs.BOM_UTF8)
    if b"#" in data:
        data = _COMMENT.sub(b"", data)
    data = with_single_tabs(data)
    if not data:
        raise InputError(f"{path} is empty.")
    first = data[: data.find(b"\n") + 1 or None].decode(errors="replace").split()
    has_header = data.startswith((b"#CHROM", b"#FID", b"#IID"))
    if has_header:
        names = [first[0][1:], *first[1:]]
    elif len(first) >= len(headerless) - 1:
        names = [name for name in headerless if len(first) >= len(headerless) or name != optional]
        if optional == "PHENO1":  # GEMMA keeps more traits there
            names += [f"PHENO{i + 2}" for i in range(len(first) - len(headerless))]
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
    for row in fields[names[-1]].is_null().arg_true().head(1):
        raise InputError(f"Entry {row + 1:,} of {path} has fewer than {len(names)} fields.")
    if lacking := [name for name in needed if name not in names]:
        raise InputError(f"The header of {path} has no {lacking[0]} column.")
    return fields


def read_pgen(pgen: Path) -> FileSet:
    pgenlib = require("pgenlib", "genetics")
    pvar, psam = companion(pgen, ".pvar", ".pvar.zst", ".bim"), companion(pgen, ".psam", ".fam")
    people, sites = read_people(psam), read_variants(pvar)
    n_alts = sites["a1"].str.count_matches(",", literal=True).to_numpy().astype(np.int64) + 1
    offsets = np.concatenate([[0], np.cumsum(n_alts + 1)]).astype(np.uintp)

    with pgen.open("rb") as file:
        header = file.read(12).ljust(12)
    # Only these storage modes, and record types of a whole byte, can hold dosages.
    dosed = header[2] in (3, 4) or (header[2] >= 16 and 4 <= header[11] & 15 < 8)

    def blocks(reader: Any) -> Iterator[Block]:
        chunks = spans(len(sites), max(1, _CALLS_AT_ONCE // len(people)))
        for span in track(chunks, f"Reading {pgen.name}", len(chunks)):
            alts = n_alts[span]
            block = np.empty((len(alts), len(people)), np.int8)
            reader.read_range(span.start, span.stop, block)
            block, first_rows = np.repeat(block, alts, axis=0), np.cumsum(alts) - alts
            for site in np.flatnonzero(alts > 1):
                for allele in range(alts[site]):
                    reader.read(span.start + site, block[first_rows[site] + allele], allele + 1)
            levels = np.minimum(block.view(np.uint8), MISSING)  # pgenlib's missing value is -9
            dosages = COPIES.astype(np.float32)[levels] if dosed else None
            for site in np.flatnonzero(alts == 1) if dosages is not None else ():
                reader.read_dosages(span.start + site, dosages[first_rows[site]])  # type: ignore[index]
            yield levels, None if dosages is None else np.where(dosages == -9, np.nan, dosages)

    try:
        with pgenlib.PgenReader(
            bytes(pgen), len(people), len(sites), allele_idx_offsets=offsets
        ) as reader:
            calls = mapped(blocks(reader), len(people), pgen)
    except RuntimeError as error:
        for word, path, rows in ("raw_variant_ct", pvar, sites), ("raw_sample_ct", psam, people):
            if word in str(error):
                raise InputError(
                    f"{path} has the wrong length: its {len(rows):,} entries do not fit {pgen}."
                ) from error
        raise InputError(f"{pgen} is damaged or truncated, or is not a .pgen file.") from error
    variants = sites.with_columns(pl.col("a1").str.split(",")).explode("a1")
    with pvar.open("rb") as file:
        head = unzstd(pvar) if pvar.suffix == ".zst" else file.read(1 << 20)
    notes, files = split_note(int(np.sum(n_alts > 1))), (pgen, pvar, psam)
    return FileSet(calls, people, variants, files, notes, autosomes_in(head))
