"""`read_genotypes`: from genotype, phenotype and covariate files to one `Genotypes`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import polars as pl

from hgr.base.fork import check_polars_threads
from hgr.errors import InputError
from hgr.genome.chromosomes import HUMAN_AUTOSOMES, numbered_after, numbered_by_calls
from hgr.genome.filters import Listed, filtered
from hgr.genome.formats import read_file_set
from hgr.genome.formats.shared import FileSet
from hgr.genome.genotypes import Genotypes, Rules
from hgr.genome.packed import PackedDesign
from hgr.genome.people import SEX_NAMES, TableOrFile, columns_by_id, read_sex, typed_people
from hgr.io.options import ReadKeywords, ReadOptions
from hgr.io.paths import Paths, genotype_files


def read_genotypes(
    path: Paths,
    *,
    phenotypes: TableOrFile | None = None,
    covariates: TableOrFile | None = None,
    pcs: int = 0,
    min_maf: float = 0.0,
    min_call_rate: float = 0.9,
    min_person_call_rate: float = 0.0,
    min_count: int = 10,
    adjust_sex: bool = True,
    rename_duplicates: bool = False,
    mixed: bool | None = None,
    min_hardy_weinberg: float = 0.0,
    keep: Listed | None = None,
    remove: Listed | None = None,
    extract: Listed | None = None,
    chromosomes: str | int | Sequence[str | int] | None = None,
    autosomes: int | None = None,
    **options: Unpack[ReadKeywords],
) -> Genotypes:
    """Open genotypes, for use as the `data` of `scan`, `select`, `lasso_path` and the estimators.

    A .bed is mapped and used in place. Other formats need the `genetics` extra and are packed
    into a temporary file first. The filters act in each analysis, on the people that it keeps.

    Parameters
    ----------
    path
        A file, a PLINK prefix, or a glob or list of files that hold the same people.
    phenotypes, covariates
        A file or frame with an IID column, joined by ID. -9 and NA are missing. An analysis adjusts
        for every column of `covariates` unless it names its own.
    pcs
        Principal components to compute from the genotypes and adjust for.
    min_maf, min_call_rate
        SNPs with a lower minor allele frequency or share of calls are dropped.
    min_person_call_rate
        People with a lower share of calls are dropped.
    min_count
        A homozygote seen in fewer people is pooled with the heterozygotes.
    adjust_sex
        Adjust for sex where X and Y SNPs take part.
    rename_duplicates
        Name variants that share an ID by position and alleles, instead of refusing them.
    mixed
        Whether to use a mixed model. By default, where the genotypes show relatives or structure.
    min_hardy_weinberg
        Autosomal SNPs with a lower p-value in the exact test of Hardy-Weinberg proportions are
        dropped.
    keep, remove
        People to take or to leave out: IIDs, or a file with IID or FID and IID on each line.
    extract
        The SNPs to take: their IDs, or a file of them.
    chromosomes
        The chromosomes to take, such as "1-5,X". The kinship still comes from all of them.
    autosomes
        The species' number of autosomes, after which PLINK numbers X, Y, XY and MT. By default it
        comes from a ##chrSet line, or else from the calls.
    **options
        As for `read_table`, applied to the phenotype and covariate files.
    """
    check_polars_threads()
    rules = Rules(
        pcs,
        min_maf,
        min_call_rate,
        min_person_call_rate,
        min_count,
        adjust_sex,
        mixed,
        min_hardy_weinberg,
    )
    reading = ReadOptions(**options)
    sets = [read_file_set(file) for file in genotype_files(path)]
    first = sets[0]
    for other in sets[1:]:
        if not first.people.select("FID", "IID").equals(other.people.select("FID", "IID")):
            raise InputError(
                f"{first.files[-1]} and {other.files[-1]} do not list the same people in the same "
                "order, as the files of one study must."
            )
    people, read_as = typed_people(first.people, first.files[-1])
    variants = pl.concat([one.variants for one in sets], rechunk=True)
    given_ids = variants["id"]
    variants, renamed = _with_unique_ids(variants, rename_duplicates, sets)
    notes = [note for one in sets for note in one.notes] + read_as + renamed
    if any(one.bed.dosages is not None for one in sets):
        notes.append("A scan uses the dosages; all else uses the calls, or the nearest genotypes.")
    files = [file for one in sets for file in one.files]

    traits, adjusted = people.columns[3:], list[str]()
    joined: dict[str, pl.Series] = {}
    for role, source in (("phenotypes", phenotypes), ("covariates", covariates)):
        if source is None:
            continue
        if isinstance(source, str | os.PathLike):
            files.append(Path(source).expanduser())
        columns, remarks = columns_by_id(people, source, role, reading)
        notes += remarks
        if role == "phenotypes":
            traits = columns.columns
        else:
            adjusted = columns.columns
        for column in columns:
            if not joined.setdefault(column.name, column).equals(column):
                raise InputError(
                    f"The column {column.name!r} differs between phenotypes and covariates."
                )
    sex = people["SEX"]
    for name, column in joined.items():
        if name.casefold() in SEX_NAMES:
            sex = read_sex(sex, column)
    people = people.with_columns(*joined.values()).with_columns(SEX=sex)

    design = PackedDesign([one.bed for one in sets], len(people), min_count)
    files += [
        Path(f).expanduser() for f in (keep, remove, extract) if isinstance(f, str | os.PathLike)
    ]
    genotypes = Genotypes(
        design, people, variants, tuple(files), tuple(traits), tuple(adjusted), rules, tuple(notes),
        renamed=(variants["id"] != given_ids).to_numpy() if renamed else None,
    )  # fmt: skip
    if autosomes is None:
        autosomes = next((one.autosomes for one in sets if one.autosomes), None)
    genotypes = _with_numbering(genotypes, autosomes)
    return filtered(genotypes, keep, remove, extract, chromosomes)


def _with_numbering(genotypes: Genotypes, autosomes: int | None) -> Genotypes:
    plain = replace(genotypes, numbered={})
    names, index = plain.stored_chromosomes
    if autosomes is not None:
        numbered = numbered_after(autosomes)
        if beyond := [n for n in names if n.isdecimal() and int(n) > autosomes + len(numbered)]:
            raise InputError(f"With {autosomes} autosomes there is no chromosome {beyond[0]}.")
        return replace(genotypes, numbered=numbered)
    found = numbered_by_calls(genotypes.design, names, index, genotypes.people["SEX"])
    if found is None or found == numbered_after(HUMAN_AUTOSOMES):
        return genotypes
    read_as = ", ".join(f"{n} is {name}" for n, name in found.items() if n in names and n != name)
    note = f"By the calls, chromosome {read_as or '23 is an autosome'}; --chr-set overrides that."
    return replace(genotypes, numbered=found, notes=(*genotypes.notes, note))


def _with_unique_ids(
    variants: pl.DataFrame, rename: bool, sets: list[FileSet]
) -> tuple[pl.DataFrame, list[str]]:
    """Variants with no ID, and the alleles of one split site, are named chr:pos:ref:alt."""
    ids = variants["id"]
    if ids.hash().n_unique() == len(ids) and "." not in ids:
        return variants, []
    name = pl.col("id")
    repeated = name.is_duplicated() & (name != ".")
    one_site = (pl.struct("chromosome", "position").n_unique() == 1) & (
        pl.struct("a1", "a2").n_unique() == pl.len()
    )
    shared = variants.filter(repeated).group_by("id", maintain_order=True).agg(split=one_site)
    clashes = shared.filter(~pl.col("split"))["id"]
    if len(clashes) and not rename:
        lists = [
            str(one.files[len(one.files) // 2]) for one in sets if clashes[0] in one.variants["id"]
        ]
        raise InputError(
            f"{len(clashes):,} variant IDs are duplicates, such as {clashes[0]!r} in "
            f"{' and '.join(lists[:2])}: remove them, or pass --rename-duplicates."
        )
    by_site = pl.concat_str("chromosome", "position", "a2", "a1", separator=":")
    variants = variants.with_columns(
        id=pl.when(repeated | (name == ".")).then(by_site).otherwise(name)
    )
    if variants["id"].n_unique() < len(variants):
        number = pl.int_range(1, pl.len() + 1).over("id")
        variants = variants.with_columns(
            id=pl.when(number > 1).then(pl.format("{}#{}", name, number)).otherwise(name)
        )
    count = (variants["id"] != ids).sum()
    return variants, [f"{count:,} variants with no ID of their own are named chr:pos:ref:alt."]
