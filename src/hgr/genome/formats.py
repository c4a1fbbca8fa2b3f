"""Genotype files. A .bed is mapped; any other is packed like one into a temporary file.

A site with several ALT alleles becomes one variant for each, counting that allele against all the
others. Dosages are kept beside the calls, and a dosage with no call gives the nearest one.
"""

import codecs
import mmap
import re
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import polars as pl

from hgr.base.arrays import Array
from hgr.base.progress import track
from hgr.base.threads import spans
from hgr.errors import InputError, require
from hgr.genome.genotypes import VARIANT_SCHEMA
from hgr.genome.packed import COPIES, DOSAGE_UNIT, MISSING, Bed, pack
from hgr.io.paths import VCF_SUFFIXES

_BED_START = b"\x6c\x1b\x01"
_FAM_COLUMNS = ["FID", "IID", "PAT", "MAT", "SEX", "PHENO1"]
_BIM_COLUMNS = ["CHROM", "ID", "CM", "POS", "ALT", "REF"]
_COMMENT = re.compile(rb"^#(?!CHROM|FID|IID).*\n?", re.MULTILINE)
_CALLS_AT_ONCE = 1 << 22
_BGZIP_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")


class FileSet(NamedTuple):
    """What one genotype file and its companions hold. The people's columns are still text."""

    bed: Bed
    people: pl.DataFrame
    variants: pl.DataFrame
    files: tuple[Path, ...]
    notes: tuple[str, ...] = ()
    autosomes: int | None = None  # where a ##chrSet line gives their number


# Levels [SNP, person], and the dosages where the file may have any.
Block = tuple[Array, Array | None]


def read_file_set(file: Path) -> FileSet:
    """Any genotype file, by its suffix."""
    if file.name.lower().endswith(VCF_SUFFIXES):
        return read_vcf(file)
    return {".pgen": read_pgen, ".bgen": read_bgen}.get(file.suffix, read_bed)(file)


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


def companion(path: Path, *suffixes: str) -> Path:
    """The file beside `path` with the first of these suffixes that exists."""
    for suffix in suffixes:
        if path.with_suffix(suffix).is_file():
            return path.with_suffix(suffix)
    raise InputError(f"{path} needs {path.with_suffix(suffixes[0])} beside it, which is missing.")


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
    data = _unzstd(path) if path.suffix == ".zst" else path.read_bytes()
    data = data.removeprefix(codecs.BOM_UTF8)
    if b"#" in data:
        data = _COMMENT.sub(b"", data)
    data = _with_single_tabs(data)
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
            calls = _mapped(blocks(reader), len(people), pgen)
    except RuntimeError as error:
        for word, path, rows in ("raw_variant_ct", pvar, sites), ("raw_sample_ct", psam, people):
            if word in str(error):
                raise InputError(
                    f"{path} has the wrong length: its {len(rows):,} entries do not fit {pgen}."
                ) from error
        raise InputError(f"{pgen} is damaged or truncated, or is not a .pgen file.") from error
    variants = sites.with_columns(pl.col("a1").str.split(",")).explode("a1")
    with pvar.open("rb") as file:
        head = _unzstd(pvar) if pvar.suffix == ".zst" else file.read(1 << 20)
    notes, files = _split_note(int(np.sum(n_alts > 1))), (pgen, pvar, psam)
    return FileSet(calls, people, variants, files, notes, _autosomes(head))


def _split_note(count: int) -> tuple[str, ...]:
    return (f"{count:,} multi-allelic sites became one SNP for each ALT allele.",) * (count > 0)


def _autosomes(header: bytes) -> int | None:
    found = re.search(rb"##chrSet=<[^>]*autosomePairCt=(\d+)", header)
    return int(found[1]) if found else None


def read_bgen(path: Path) -> FileSet:
    """a1 is each variant's second allele, which is ALT where the first is REF, as in UK Biobank."""
    bgen = require("bgen", "genetics")
    sample = path.with_suffix(".sample")
    rows: list[tuple[str, str, int, str, str]] = []
    n_split = 0

    def blocks(reader: Any) -> Iterator[Block]:
        nonlocal n_split
        for variant in track(reader, f"Reading {path.name}", len(reader)):
            reference, *alts = variant.alleles
            if (ploidy := variant.ploidy).max() > 2:
                raise _polyploid(path, int(ploidy.max()), variant.chrom, variant.pos)
            if len(alts) != 1:
                n_split += 1
                continue
            rows.append((variant.chrom, variant.rsid or ".", variant.pos, alts[0], reference))
            dosages = (variant.alt_dosage * (2 / ploidy.clip(min=1))).astype(np.float32)[None]
            yield np.full(dosages.shape, MISSING, np.uint8), dosages

    try:
        with bgen.BgenReader(str(path), delay_parsing=True) as reader:
            if sample.is_file():
                people = _read_sample(sample)
                if len(people) != reader.header.nsamples:
                    raise InputError(
                        f"{sample} lists {len(people):,} people but {path} holds "
                        f"{reader.header.nsamples:,}."
                    )
            elif reader.header.has_sample_ids:
                people = pl.DataFrame({"FID": "0", "IID": list(reader.samples), "SEX": "0"})
            else:
                companion(path, ".sample")
            calls = _mapped(blocks(reader), len(people), path, together=64)
            if len(rows) + n_split != reader.header.nvariants:
                raise IndexError
    except InputError:
        raise
    except (ValueError, RuntimeError, IndexError, MemoryError, OverflowError) as error:
        raise InputError(f"{path} is damaged or truncated, or is not a BGEN file.") from error
    notes = (f"{n_split:,} variants with over two alleles are left out.",) * (n_split > 0)
    variants = pl.DataFrame(rows, VARIANT_SCHEMA, orient="row")
    return FileSet(calls, people, variants, (path, sample)[: 1 + sample.is_file()], notes)


def _read_sample(path: Path) -> pl.DataFrame:
    """An Oxford .sample: names, a line of types, and then one or two IDs for each person."""
    lines = [line.split() for line in path.read_text(errors="replace").splitlines() if line.strip()]
    if len(lines) < 3 or any(len(line) != len(lines[0]) for line in lines):
        raise InputError(f"{path} is not a .sample file with the same fields on every line.")
    columns = dict(zip(map(str.upper, lines[0]), zip(*lines[2:], strict=True), strict=True))
    first = next(iter(columns.values()))
    people = {"FID": first, "IID": columns.get("ID_2", first), "SEX": columns.get("SEX", "0")}
    return pl.DataFrame(people)


def _polyploid(path: Path, ploidy: int, chromosome: str, position: int) -> InputError:
    return InputError(
        f"{path} has calls of ploidy {ploidy} at {chromosome}:{position}, and only haploid and "
        "diploid calls can be read."
    )


def read_vcf(path: Path) -> FileSet:
    cyvcf2 = require("cyvcf2", "genetics")
    _refuse_cut_bgzip(path)
    cyvcf2.cyvcf2.set_htslib_log_level(0)
    rows: list[tuple[str, str, int, str, str]] = []
    n_split = n_empty = 0

    def blocks(records: Iterable[Any], dosed: bool) -> Iterator[Block]:
        nonlocal n_split, n_empty
        for record in track(records, f"Reading {path.name}", None):
            alts = record.ALT or ["."]
            levels = _copies(record, len(alts), path)
            dosages = _dosages(record, len(alts)) if dosed else None
            if levels is None:
                if dosages is None:
                    n_empty += 1
                    continue
                levels = np.full(dosages.shape, MISSING, np.uint8)
            n_split += len(alts) > 1
            rows.extend((record.CHROM, record.ID or ".", record.POS, a, record.REF) for a in alts)
            if dosed and dosages is None:
                dosages = np.full(levels.shape, np.nan, np.float32)
            yield levels, dosages

    try:
        reader = cyvcf2.VCF(str(path.absolute()), gts012=True, strict_gt=True)
        samples = reader.samples
        if not samples:
            raise InputError(f"{path} lists sites but no people.")
        header = reader.raw_header
        dosed = re.search(r"##FORMAT=<ID=(DS|GP),", header) is not None
        calls = _mapped(blocks(reader, dosed), len(samples), path, together=64)
        reader.close()
    except InputError:
        raise
    except Exception as error:  # cyvcf2 raises the bare class
        if isinstance(error, OSError) and error.errno is not None:
            raise
        where = f"after {rows[-1][0]}:{rows[-1][2]}" if rows else "in its header or first record"
        raise InputError(
            f"{path} is damaged or truncated {where}, repeats a sample ID, or is not a VCF file."
        ) from error
    people = pl.DataFrame({"FID": "0", "IID": samples, "SEX": "0"})
    variants = pl.DataFrame(rows, VARIANT_SCHEMA, orient="row")
    notes = _split_note(n_split)
    notes += (f"{n_empty:,} records with neither GT nor DS are left out.",) * (n_empty > 0)
    return FileSet(calls, people, variants, (path,), notes, _autosomes(header.encode()))


def _copies(record: Any, n_alts: int, path: Path) -> Array | None:
    """Copies of each ALT allele in each person. A haploid call counts twice, half a call not."""
    fields = record.FORMAT
    if "GT" in fields and record.ploidy > 2:
        raise _polyploid(path, record.ploidy, record.CHROM, record.POS)
    if "GT" in fields and n_alts == 1:
        return np.array(record.gt_types, np.uint8, ndmin=2)
    if "GT" in fields:
        alleles = record.genotype.array()[:, :-1]  # the last column is the phase
        first = alleles[:, 0]
        second = np.where(alleles[:, -1] == -2, first, alleles[:, -1])
        alts = np.arange(1, n_alts + 1)[:, None]
        copies = (first == alts).astype(np.uint8) + (second == alts)
        return np.where((first < 0) | (second < 0), MISSING, copies)
    return None


def _dosages(record: Any, n_alts: int) -> Array | None:
    """From DS, or else from the three probabilities GP. A haploid's dosage counts twice."""
    fields = record.FORMAT
    if "DS" in fields and len(dosages := record.format("DS").T) == n_alts:
        if "GT" in fields:
            alleles = record.genotype.array()
            haploid = (alleles[:, 1] == -2) | (alleles.shape[1] == 2)
            # Some programs write a haploid's dosage from 0 to 2 already.
            if haploid.any() and not (dosages[:, haploid] > 1.001).any():
                return np.asarray(dosages * (1 + haploid), np.float32)
        return np.array(dosages, np.float32)
    if "GP" in fields and n_alts == 1 and (chances := record.format("GP")).shape[1] == 3:
        likely = np.abs(chances.sum(axis=1) - 1) < 0.02  # and not on the phred scale
        return np.where(likely, chances @ [0, 1, 2], np.nan).astype(np.float32)[None]
    return None


def _mapped(blocks: Iterator[Block], n_people: int, source: Path, together: int = 1) -> Bed:
    """Calls and dosages in temporary files. Where a person has only one, it gives the other."""
    fractional = False
    with tempfile.TemporaryFile() as calls, tempfile.TemporaryFile() as doses:
        while batch := list(islice(blocks, together)):
            levels = np.concatenate([levels for levels, _ in batch])
            if given := [dosages for _, dosages in batch if dosages is not None]:
                dosages = np.concatenate(given)
                if (odd := dosages[(dosages < -0.01) | (dosages > 2.01)]).size:
                    raise InputError(
                        f"{source} has a dosage of {odd[0]:g}: only those from 0 to 2, of a ploidy "
                        "of 2 at most, can be read."
                    )
                dosages = np.where(np.isnan(dosages), levels, dosages.clip(0, 2))
                levels = np.where(levels == MISSING, np.rint(dosages).astype(np.uint8), levels)
                fractional |= bool((dosages != levels).any())
                doses.write(np.rint(dosages * DOSAGE_UNIT).astype(np.uint16, order="C").data)
            calls.write(pack(levels).data)
        if not calls.tell():
            raise InputError(f"{source} holds no variants with calls or dosages.")
        stored = _contents(doses, np.uint16, n_people) if fractional else None
        return Bed(_contents(calls, np.uint8, (n_people + 3) // 4), None, stored)


def _contents(file: IO[bytes], dtype: type[np.generic], width: int) -> Array:
    file.flush()
    memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return np.frombuffer(memory, dtype).reshape(-1, width)


def _refuse_cut_bgzip(path: Path) -> None:
    """A bgzip file cut between two blocks reads without an error, but lacks its closing block."""
    with path.open("rb") as file:
        blocked = file.read(14)[12:] == b"BC" and path.suffix.lower() != ".vcf"
        file.seek(max(path.stat().st_size - len(_BGZIP_END), 0))
        if blocked and file.read() != _BGZIP_END:
            raise InputError(f"{path} is truncated: it lacks the block that ends a bgzip file.")
