"""PLINK's filters: lists of people and SNPs, chromosomes, and Hardy-Weinberg proportions."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hgr.base.arrays import Bools, Floats, Ints
from hgr.base.jit import kernel
from hgr.errors import InputError
from hgr.genome.chromosomes import NOT_AUTOSOMES, chromosome_names
from hgr.genome.genotypes import Genotypes

Listed = str | os.PathLike[str] | Iterable[str]  # a file, or the IDs themselves


def filtered(
    genotypes: Genotypes,
    keep: Listed | None,
    remove: Listed | None,
    extract: Listed | None,
    chromosomes: str | int | Sequence[str | int] | None,
) -> Genotypes:
    """The people and SNPs that these lists leave, with a note of how many."""
    if keep is None and remove is None and extract is None and chromosomes is None:
        return genotypes
    people, snps = (np.ones(length, np.bool_) for length in genotypes.shape)
    if keep is not None:
        people &= _listed_people(genotypes, keep)
    if remove is not None:
        people &= ~_listed_people(genotypes, remove)
    if extract is not None:
        ids = [word for line in _lines(extract) for word in line]
        snps &= genotypes.names.is_in(ids).to_numpy()
    if chromosomes is not None:
        snps &= genotypes.on_chromosomes(_listed_chromosomes(genotypes, chromosomes))
    notes = genotypes.notes
    for kept, what, flags in (
        (people, "people", "--keep and --remove"),
        (snps, "SNPs", "--extract and --chr"),
    ):
        if not kept.any():
            raise InputError(f"{flags} leave none of the {len(kept):,} {what}.")
        if not kept.all():
            notes += (f"{flags} leave {kept.sum():,} of the {len(kept):,} {what}.",)
    return replace(genotypes[people, snps], notes=notes)


def _lines(source: Listed) -> list[list[str]]:
    if not isinstance(source, str | os.PathLike):
        return [[str(name)] for name in source]
    if not (path := Path(source).expanduser()).is_file():
        raise InputError(f"There is no file {path}.")
    text = path.read_text("utf-8-sig", errors="replace")
    return [line.split() for line in text.splitlines() if line.strip()]


def _listed_people(genotypes: Genotypes, source: Listed) -> Bools:
    lines, people = _lines(source), genotypes.people
    if lines and lines[0][0].lstrip("#") == "IID":
        lines = [line[:1] for line in lines]
    names = {(line[0], line[1]) if len(line) > 1 else ("0", line[0]) for line in lines}
    # A family of 0 is none, and PLINK writes the two IDs into a VCF as FID_IID.
    alone = {name for family, own in names for name in (own, f"{family}_{own}")}
    found = np.array(
        [
            (family, own) in names or ("0", own) in names or (family in ("0", own) and own in alone)
            for family, own in zip(people["FID"], people["IID"], strict=True)
        ]
    )
    if lines and not found.any():
        raise InputError(
            f"None of the people listed, such as {' '.join(lines[-1][:2])!r}, has genotypes: "
            f"theirs look like '{people['FID'][0]} {people['IID'][0]}'."
        )
    return found


def _listed_chromosomes(
    genotypes: Genotypes, given: str | int | Sequence[str | int]
) -> tuple[str, ...]:
    text = str(given) if isinstance(given, str | int) else ",".join(map(str, given))
    present, wanted = genotypes.stored_chromosomes[0], list[str]()
    for word in text.replace(",", " ").split():
        ends = re.fullmatch(r"(?i)(?:chr)?(\d{1,4})-(?:chr)?(\d{1,4})", word)
        words = [*map(str, range(int(ends[1]), int(ends[2]) + 1))] if ends else [word]
        names = {chromosome_names([one], genotypes.numbered)[one] for one in words}
        names = {*chromosome_names(words, {}).values(), *names} & {*present}
        if not names:
            raise InputError(f"No SNP lies on chromosome {word}.")
        wanted += names
    return tuple(wanted)


def fails_hardy_weinberg(genotypes: Genotypes) -> Bools:
    """Which autosomal SNPs fall under the rules' p-value."""
    least, counts = genotypes.rules.min_hardy_weinberg, genotypes.design.genotype_counts
    if not least:
        return np.zeros(len(counts), np.bool_)
    return (hardy_weinberg(counts) < least) & ~genotypes.on_chromosomes(NOT_AUTOSOMES)


@kernel
def hardy_weinberg(counts: Ints) -> Floats:
    """The exact test: the chance, given the alleles, of a table no likelier than this one."""
    out = np.empty(len(counts))
    for j in range(len(counts)):
        tail = total = 1.0  # chances are relative to that of the table observed
        for step in (1, -1):
            a, mixed, b, chance = float(counts[j, 0]), float(counts[j, 1]), float(counts[j, 2]), 1.0
            while 1e-17 < chance < 1e300:
                if step == 1:
                    chance *= 4 * a * b / ((mixed + 1) * (mixed + 2))
                else:
                    chance *= mixed * (mixed - 1) / (4 * (a + 1) * (b + 1))
                a, mixed, b = a - step, mixed + 2 * step, b - step
                total += chance
                tail += chance if chance <= 1 + 1e-9 else 0
        out[j] = tail / total
    return out
