"""The options of a genetic study, shared by the commands that take genotypes."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import Parameter

from hgr.errors import InputError
from hgr.genome.formats import is_genotypes as is_genotypes
from hgr.io.options import ReadOptions

if TYPE_CHECKING:
    from hgr.genome.genotypes import Genotypes


@Parameter(name="*", group="Genotypes")
@dataclass(frozen=True, kw_only=True)
class StudyOptions:
    """Phenotypes, covariates and filters.

    Attributes
    ----------
    pheno
        A phenotype file, joined by ID. By default, the .fam or .psam.
    covar
        A covariate file, joined by ID. All its columns are used unless --covariates names some.
    pcs
        Principal components to compute from the genotypes and adjust for.
    maf
        Drop SNPs with a lower minor allele frequency.
    call_rate
        Drop SNPs called in a lower share of people.
    person_call_rate
        Drop people with a lower share of SNPs called.
    min_count
        Pool a homozygote seen in fewer people with the heterozygotes.
    no_sex
        Treat X and Y like any chromosome, with no adjusting for sex.
    rename_duplicates
        Name variants that share an ID by position and alleles.
    """

    pheno: Path | None = None
    covar: Path | None = None
    pcs: int = 0
    maf: float = 0.0
    call_rate: float = 0.9
    person_call_rate: float = 0.0
    min_count: int = 10
    no_sex: bool = False
    rename_duplicates: bool = False

    def refuse_for_tables(self) -> None:
        """These options must not be ignored in silence."""
        for field in fields(self):
            if getattr(self, field.name) != field.default:
                flag = field.name.replace("_", "-")
                raise InputError(f"--{flag} is for genotype files, and the input is a table.")


def open_genotypes(
    paths: Sequence[Path], study: StudyOptions, reading: ReadOptions | None = None
) -> "Genotypes":
    """The genotypes under these options. `reading` is for the phenotype and covariate files."""
    from hgr.genome.read import read_genotypes

    if getattr(reading, "weights", None):
        raise InputError("--weights is for tables: every genotyped person counts once.")
    return read_genotypes(
        paths,
        phenotypes=study.pheno,
        covariates=study.covar,
        pcs=study.pcs,
        min_maf=study.maf,
        min_call_rate=study.call_rate,
        min_person_call_rate=study.person_call_rate,
        min_count=study.min_count,
        adjust_sex=not study.no_sex,
        rename_duplicates=study.rename_duplicates,
        **{field.name: getattr(reading, field.name) for field in fields(ReadOptions) if reading},
    )
