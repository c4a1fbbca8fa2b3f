"""BGEN files, through the bgen package."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hgr.base.progress import track
from hgr.errors import InputError, require
from hgr.genome.formats.shared import Block, FileSet, companion, mapped, polyploid
from hgr.genome.genotypes import VARIANT_SCHEMA
from hgr.genome.packed import MISSING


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
                raise polyploid(path, int(ploidy.max()), variant.chrom, variant.pos)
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
            calls = mapped(blocks(reader), len(people), path, together=64)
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
