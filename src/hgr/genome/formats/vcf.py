"""VCF and BCF files, through htslib where the fast reader of plain calls does not apply."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hgr.base.arrays import Array
from hgr.base.progress import track
from hgr.errors import InputError, require
from hgr.genome.formats.shared import Block, FileSet, autosomes_in, mapped, polyploid, split_note
from hgr.genome.formats.vcf_text import DOSED, read_plain_calls
from hgr.genome.genotypes import VARIANT_SCHEMA
from hgr.genome.packed import MISSING

_BGZIP_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")


def read_vcf(path: Path) -> FileSet:
    _refuse_cut_bgzip(path)
    return read_plain_calls(path) or _read_records(path)


def _read_records(path: Path) -> FileSet:
    cyvcf2 = require("cyvcf2", "genetics")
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
        dosed = DOSED.search(header.encode()) is not None
        calls = mapped(blocks(reader, dosed), len(samples), path, together=64)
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
    notes = split_note(n_split)
    notes += (f"{n_empty:,} records with neither GT nor DS are left out.",) * (n_empty > 0)
    return FileSet(calls, people, variants, (path,), notes, autosomes_in(header.encode()))


def _copies(record: Any, n_alts: int, path: Path) -> Array | None:
    """Copies of each ALT allele in each person. A haploid call counts twice, half a call not."""
    fields = record.FORMAT
    if "GT" in fields and record.ploidy > 2:
        raise polyploid(path, record.ploidy, record.CHROM, record.POS)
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


def _refuse_cut_bgzip(path: Path) -> None:
    """A bgzip file cut between two blocks reads without an error, but lacks its closing block."""
    with path.open("rb") as file:
        blocked = file.read(14)[12:] == b"BC" and path.suffix.lower() != ".vcf"
        file.seek(max(path.stat().st_size - len(_BGZIP_END), 0))
        if blocked and file.read() != _BGZIP_END:
            raise InputError(f"{path} is truncated: it lacks the block that ends a bgzip file.")
