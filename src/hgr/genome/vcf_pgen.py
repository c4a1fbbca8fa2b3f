"""`.pgen` and VCF files, packed as in a .bed into a temporary file that is then mapped.

A site with several ALT alleles becomes one variant for each, counting that allele against all the
others. Hard calls are used; a dosage with no call counts where it is within 0.1 of a whole number.
"""

import mmap
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hgr.base.arrays import Array
from hgr.base.progress import track
from hgr.base.threads import spans
from hgr.errors import InputError, require
from hgr.genome.genotypes import VARIANT_SCHEMA
from hgr.genome.packed import MISSING, Bed, pack
from hgr.genome.plink import FileSet, companion, read_people, read_variants

DOSAGE_TOLERANCE = 0.1
_CALLS_AT_ONCE = 1 << 22
_BGZIP_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")


def read_pgen(pgen: Path) -> FileSet:
    pgenlib = require("pgenlib", "genetics")
    pvar, psam = companion(pgen, ".pvar", ".pvar.zst", ".bim"), companion(pgen, ".psam", ".fam")
    people, sites = read_people(psam), read_variants(pvar)
    n_alts = sites["a1"].str.count_matches(",", literal=True).to_numpy().astype(np.int64) + 1
    offsets = np.concatenate([[0], np.cumsum(n_alts + 1)]).astype(np.uintp)

    def blocks(reader: Any) -> Iterator[Array]:
        chunks = spans(len(sites), max(1, _CALLS_AT_ONCE // len(people)))
        for span in track(chunks, f"Reading {pgen.name}", len(chunks)):
            alts = n_alts[span]
            block = np.empty((len(alts), len(people)), np.int8)
            reader.read_range(span.start, span.stop, block)
            block, first_rows = np.repeat(block, alts, axis=0), np.cumsum(alts) - alts
            for site in np.flatnonzero(alts > 1):
                for allele in range(alts[site]):
                    reader.read(span.start + site, block[first_rows[site] + allele], allele + 1)
            yield np.minimum(block.view(np.uint8), MISSING)  # pgenlib's missing value is -9

    try:
        with pgenlib.PgenReader(
            bytes(pgen), len(people), len(sites), allele_idx_offsets=offsets
        ) as reader:
            calls = _mapped(blocks(reader), len(people), pgen)
    except RuntimeError as error:
        for word, path, listed in (
            ("raw_variant_ct", pvar, sites),
            ("raw_sample_ct", psam, people),
        ):
            if word in str(error):
                raise InputError(
                    f"{path} has the wrong length: its {len(listed):,} entries do not fit {pgen}."
                ) from error
        raise InputError(f"{pgen} is damaged or truncated, or is not a .pgen file.") from error
    variants = sites.with_columns(pl.col("a1").str.split(",")).explode("a1")
    return FileSet(
        calls, people, variants, (pgen, pvar, psam), _split_note(int(np.sum(n_alts > 1)))
    )


def read_vcf(path: Path) -> FileSet:
    cyvcf2 = require("cyvcf2", "genetics")
    _refuse_cut_bgzip(path)
    cyvcf2.cyvcf2.set_htslib_log_level(0)
    rows: list[tuple[str, str, int, str, str]] = []
    n_split = 0

    def blocks(records: Iterable[Any]) -> Iterator[Array]:
        nonlocal n_split
        for record in track(records, f"Reading {path.name}", None):
            alts = record.ALT or ["."]
            n_split += len(alts) > 1
            rows.extend((record.CHROM, record.ID or ".", record.POS, a, record.REF) for a in alts)
            yield _copies(record, len(alts), path)

    try:
        reader = cyvcf2.VCF(str(path.absolute()), gts012=True, strict_gt=True)
        samples = reader.samples
        if not samples:
            raise InputError(f"{path} lists sites but no people.")
        calls = _mapped(blocks(reader), len(samples), path, together=64)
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
    return FileSet(calls, people, variants, (path,), _split_note(n_split))


def _copies(record: Any, n_alts: int, path: Path) -> Array:
    """Copies of each ALT allele in each person. A haploid call counts twice, half a call not."""
    fields = record.FORMAT
    if "GT" in fields and n_alts == 1:
        return np.array(record.gt_types, np.uint8, ndmin=2)
    if "GT" in fields:
        alleles = record.genotype.array()[:, :-1]  # the last column is the phase
        first = alleles[:, 0]
        second = np.where(alleles[:, -1] == -2, first, alleles[:, -1])
        alts = np.arange(1, n_alts + 1)[:, None]
        copies = (first == alts).astype(np.uint8) + (second == alts)
        return np.where((first < 0) | (second < 0), MISSING, copies)
    if "DS" in fields and (dosages := record.format("DS").T).shape[0] == n_alts:
        with np.errstate(invalid="ignore"):
            nearest = np.clip(np.rint(dosages), 0, 2)
            sure = np.abs(dosages - nearest) <= DOSAGE_TOLERANCE + 1e-6
        return np.where(sure, nearest, MISSING).astype(np.uint8)
    raise InputError(f"{path} has neither GT nor DS at {record.CHROM}:{record.POS}.")


def _mapped(blocks: Iterator[Array], n_people: int, source: Path, together: int = 1) -> Bed:
    with tempfile.TemporaryFile() as file:
        while batch := list(islice(blocks, together)):
            file.write(pack(np.concatenate(batch)).data)
        if not file.tell():
            raise InputError(f"{source} holds no variants.")
        file.flush()
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return Bed(np.frombuffer(memory, np.uint8).reshape(-1, (n_people + 3) // 4))


def _split_note(n_sites: int) -> tuple[str, ...]:
    note = f"{n_sites:,} multi-allelic sites became one SNP for each ALT allele."
    return (note,) if n_sites else ()


def _refuse_cut_bgzip(path: Path) -> None:
    """A bgzip file cut between two blocks reads without an error, but lacks its closing block."""
    with path.open("rb") as file:
        blocked = file.read(14)[12:] == b"BC" and path.suffix.lower() != ".vcf"
        file.seek(max(path.stat().st_size - len(_BGZIP_END), 0))
        if blocked and file.read() != _BGZIP_END:
            raise InputError(f"{path} is truncated: it lacks the block that ends a bgzip file.")
