"""What the readers share: their result, and the packing of calls into a temporary file."""

import mmap
import re
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import polars as pl

from hgr.base.arrays import Array
from hgr.errors import InputError
from hgr.genome.packed import DOSAGE_UNIT, MISSING, Bed, pack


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


def companion(path: Path, *suffixes: str) -> Path:
    """The file beside `path` with the first of these suffixes that exists."""
    for suffix in suffixes:
        if path.with_suffix(suffix).is_file():
            return path.with_suffix(suffix)
    raise InputError(f"{path} needs {path.with_suffix(suffixes[0])} beside it, which is missing.")


def unzstd(path: Path) -> bytes:
    """Through polars, which has the decoder, with each line as one field."""
    try:
        lines = pl.read_csv(path.read_bytes(), has_header=False, separator="\0", quote_char=None)
    except (pl.exceptions.PolarsError, OSError) as error:
        raise InputError(f"{path} is damaged, or is not a zstd file.") from error
    return lines.write_csv(include_header=False, quote_style="never").encode()


def with_single_tabs(data: bytes) -> bytes:
    """One tab between fields and no blank lines. Most files need only their spaces replaced."""
    blank = np.frombuffer(data, np.uint8) <= ord(" ")
    if blank[:1].any() or (blank[1:] & blank[:-1]).any() or b"\r" in data:
        return b"\n".join(b"\t".join(line.split()) for line in data.splitlines() if line.strip())
    return data.replace(b" ", b"\t")


def split_note(count: int) -> tuple[str, ...]:
    return (f"{count:,} multi-allelic sites became one SNP for each ALT allele.",) * (count > 0)


def autosomes_in(header: bytes) -> int | None:
    found = re.search(rb"##chrSet=<[^>]*autosomePairCt=(\d+)", header)
    return int(found[1]) if found else None


def polyploid(path: Path, ploidy: int, chromosome: str, position: int) -> InputError:
    return InputError(
        f"{path} has calls of ploidy {ploidy} at {chromosome}:{position}, and only haploid and "
        "diploid calls can be read."
    )


def mapped(blocks: Iterator[Block], n_people: int, source: Path, together: int = 1) -> Bed:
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
        stored = contents(doses, np.uint16, n_people) if fractional else None
        return Bed(contents(calls, np.uint8, (n_people + 3) // 4), None, stored)


def contents(file: IO[bytes], dtype: type[np.generic], width: int) -> Array:
    file.flush()
    memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return np.frombuffer(memory, dtype).reshape(-1, width)
