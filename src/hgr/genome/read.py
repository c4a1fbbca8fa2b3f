"""`read_genotypes`: from genotype, phenotype and covariate files to one `Genotypes`."""

import os
from pathlib import Path
from typing import Unpack

import polars as pl

from hgr.base.fork import check_polars_threads
from hgr.errors import InputError
from hgr.genome.formats import FileSet, read_file_set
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
    **options: Unpack[ReadKeywords],
) -> Genotypes:
    """Open genotypes, for use as the `data` of `scan`, `select`, `lasso_path` and the estimators.

    A .bed is mapped and used in place. A .pgen, VCF or BCF needs the `genetics` extra and is packed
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
    **options
        As for `read_table`, applied to the phenotype and covariate files.
    """
    check_polars_threads()
    rules = Rules(pcs, min_maf, min_call_rate, min_person_call_rate, min_count, adjust_sex)
    reading = ReadOptions(**options)
    sets = [read_file_set(file) for file in genotype_files(path)]
    first = sets[0]
    for other in sets[1:]:
        if not first.people.select("FID", "IID").equals(other.people.select("FID", "IID")):
            raise InputError(
                f"{first.files[-1]} and {other.files[-1]} do not list the same people in the same "
                "order, as the files of one study must."
            )
    people = typed_people(first.people, first.files[-1])
    variants = pl.concat([one.variants for one in sets], rechunk=True)
    variants, renamed = _with_unique_ids(variants, rename_duplicates, sets)
    split = "{:,} multi-allelic sites became one SNP for each ALT allele."
    notes = [split.format(one.n_split) for one in sets if one.n_split] + renamed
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
    return Genotypes(
        design, people, variants, tuple(files), tuple(traits), tuple(adjusted), rules, tuple(notes)
    )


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
