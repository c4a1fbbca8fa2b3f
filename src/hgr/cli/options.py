"""The options that commands share, and how a command opens its input under them."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Literal, TypedDict

from cyclopts import Parameter

from hgr.base.text import split_names
from hgr.cli.output import check_output
from hgr.cluster import Client, connect
from hgr.core.frames import Table
from hgr.core.marginals import Marginals
from hgr.errors import InputError
from hgr.genome.genotypes import Genotypes
from hgr.genome.read import read_genotypes
from hgr.genome.summary import Summary, read_summary
from hgr.io.options import ReadOptions
from hgr.io.paths import is_genotypes, is_saved, table_files
from hgr.io.sources import open_files

Size = Annotated[
    int | None,
    Parameter(name="-k", help="How many columns to select. By default, held-out rows decide."),
]
Output = Annotated[Path | None, Parameter(name=["--output", "-o"], help="The file to write.")]
Json = Annotated[bool, Parameter(name="--json", help="Print the result as JSON.")]
Raw = Annotated[bool, Parameter(help="Write text as it is, even where a spreadsheet would run it.")]


@Parameter(name="*", group="Reading a table", show_default=False)
@dataclass(frozen=True, kw_only=True)
class TableOptions(ReadOptions):
    """How a command reads a table.

    Attributes:
        weights: A column that says how many rows each row stands for.
        groups: A column that names each row's independent unit. By default they are found.
        no_groups: Take every row, and every unit of weight, as independent.
        stream: Read a column at a time, to spare memory. By default, for large input.
    """

    weights: str | None = None
    groups: str | None = None
    no_groups: bool = False
    stream: Annotated[bool | None, Parameter(negative="--no-stream")] = None


@Parameter(name="*", group="Cluster")
@dataclass(frozen=True, kw_only=True)
class ClusterOptions:
    """Where a command runs.

    Attributes:
        scheduler: The address of a Dask scheduler whose workers can read the files.
        workers: Start this many local worker processes.
    """

    scheduler: str | None = None
    workers: int | None = None

    def connect(self) -> AbstractContextManager[Client | None]:
        """A Dask client for the length of a `with` block, or None without a cluster."""
        return connect(self.scheduler, self.workers)


@Parameter(name="*", group="Genotypes")
@dataclass(frozen=True, kw_only=True)
class StudyOptions:
    """Phenotypes, covariates and filters.

    Attributes:
        pheno: A phenotype file, joined by ID. By default, the .fam or .psam.
        covar: A covariate file, joined by ID. All its columns are used unless --covariates names
            some.
        pcs: Principal components to compute from the genotypes and adjust for.
        maf: Drop SNPs with a lower minor allele frequency.
        call_rate: Drop SNPs called in a lower share of people.
        person_call_rate: Drop people with a lower share of SNPs called.
        min_count: Pool a homozygote seen in fewer people with the heterozygotes.
        no_sex: Treat X and Y like any chromosome, with no adjusting for sex.
        rename_duplicates: Name variants that share an ID by position and alleles.
        remove: A file of people to leave out, with IID or FID and IID on each line.
        extract: A file with the IDs of the SNPs to take.
        chr: The chromosomes to take, such as 1-5,X.
        chr_set: The species' number of autosomes. By default, the files or the calls tell.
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
    remove: Path | None = None
    extract: Path | None = None
    chr: str | None = None
    chr_set: int | None = None

    def refuse_for_tables(self) -> None:
        """These options must not be ignored in silence."""
        for field in fields(self):
            if getattr(self, field.name) != field.default:
                flag = field.name.replace("_", "-")
                raise InputError(f"--{flag} is for genotype files, and the input is a table.")


@Parameter(name="*", group="Genotypes")
@dataclass(frozen=True, kw_only=True)
class AnalysisOptions(StudyOptions):
    """For a study that is analysed. `hgr predict` has a --keep of its own, for columns."""

    keep: Annotated[Path | None, Parameter(help="A file of the only people to take.")] = None
    hwe: Annotated[
        float, Parameter(help="Drop SNPs with a lower p-value of Hardy-Weinberg proportions.")
    ] = 0.0
    mixed: Annotated[
        bool | None,
        Parameter(
            negative="--no-mixed",
            help="Use a mixed model. By default, if the genotypes show relatives or structure.",
        ),
    ] = None


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ReadingOptions:
    """What every command that reads rows takes.

    Attributes:
        threads: How many threads to use. By default, every core.
    """

    json: Json = False
    threads: int | None = None  # `main` applies it
    reading: TableOptions = TableOptions()


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Options(ReadingOptions):
    """For the commands that can run on a cluster."""

    cluster: ClusterOptions = ClusterOptions()


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class TargetOptions(Options):
    """For the commands that relate a table or genotypes to a target.

    Attributes:
        target: The column or phenotype to predict.
        covariates: Columns to adjust for, with no penalty: a,b or the option repeated.
    """

    target: Annotated[str | None, Parameter(name=["--target", "-t"])] = None
    covariates: list[str] | None = None
    study: AnalysisOptions = AnalysisOptions()

    @property
    def adjusted_for(self) -> list[str] | None:
        """The covariates' names."""
        return split_names(self.covariates) or None


Reference = Annotated[
    list[Path] | None,
    Parameter(
        negative="", group="Genotypes",
        help="Genotypes that give the linkage: a file, a folder or a quoted glob. The input is "
        "then summary statistics.",
    ),
]  # fmt: skip


def open_summary(
    paths: Sequence[Path], reference: Sequence[Path], outputs: Sequence[Path | None],
    options: TargetOptions,
) -> Summary:  # fmt: skip
    """Summary statistics. The options for genotypes apply to their reference."""
    study, reading = options.study, options.reading
    if not paths or is_genotypes(paths):
        raise InputError("The input must be summary statistics, and --reference names one path.")
    of_people = {
        "covariates": options.covariates, "pheno": study.pheno, "covar": study.covar,
        "pcs": study.pcs, "mixed": study.mixed, "groups": reading.groups,
        "scheduler": options.cluster.scheduler, "workers": options.cluster.workers,
    }  # fmt: skip
    if given := [name for name, value in of_people.items() if value]:
        raise InputError(f"--{given[0]} does not apply to summary statistics.")
    genotypes = open_genotypes(reference, study, reading)
    for output in outputs:
        check_output(output, [*paths, *genotypes.files])
    summary = read_summary(paths, genotypes)
    return replace(summary, target=options.target or summary.target)


def open_genotypes(paths: Sequence[Path], study: StudyOptions, reading: TableOptions) -> Genotypes:
    """The genotypes under these options. `reading` is for the phenotype and covariate files."""
    if reading.weights:
        raise InputError("--weights is for tables: every genotyped person counts once.")
    analysis = study if isinstance(study, AnalysisOptions) else AnalysisOptions()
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
        mixed=analysis.mixed,
        min_hardy_weinberg=analysis.hwe,
        keep=analysis.keep,
        remove=study.remove,
        extract=study.extract,
        chromosomes=study.chr,
        autosomes=study.chr_set,
        **{field.name: getattr(reading, field.name) for field in fields(ReadOptions)},
    )


@dataclass(frozen=True)
class Source:
    """A table, marginals or genotypes, and what goes with them in a call."""

    data: Table | Marginals | Genotypes
    name: str
    options: "SourceOptions"


class SourceOptions(TypedDict):
    weights: str | None
    groups: str | Literal[False] | None
    types: dict[str, str] | None
    client: Client | None


@contextmanager
def open_source(
    paths: Sequence[Path], outputs: Sequence[Path | None], options: Options
) -> Iterator[Source]:
    """The input, once the outputs are known to be writable and to be none of its files.

    Only a command with a target takes genotypes.
    """
    reading, cluster = options.reading, options.cluster
    study = options.study if isinstance(options, TargetOptions) else None
    if reading.groups and reading.no_groups:
        raise InputError("Pass --groups or --no-groups, not both.")
    groups: str | Literal[False] | None = False if reading.no_groups else reading.groups
    if not paths:
        raise InputError("Name a table, saved counts or genotypes to read.")
    name = paths[0].name + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
    genotypes = open_genotypes(paths, study, reading) if study and is_genotypes(paths) else None
    if study is not None and genotypes is None:
        study.refuse_for_tables()
    files = table_files(paths) if genotypes is None else list(genotypes.files)
    for output in outputs:
        check_output(output, files)
    if genotypes is not None:
        with cluster.connect() as client:
            yield Source(
                genotypes,
                name,
                {"weights": None, "groups": groups, "types": None, "client": client},
            )
        return
    if is_saved(files[0]) and reading.weights:
        raise InputError(f"{files[0]} is counted already: --weights belongs to `hgr count`.")
    with nullcontext() if is_saved(files[0]) else cluster.connect() as client:
        data = open_files(
            files, reading.keeping(reading.weights).keeping(reading.groups), client, reading.stream
        )
        types = reading.types(data.names)
        yield Source(
            data,
            name,
            {"weights": reading.weights, "groups": groups, "types": types, "client": None},
        )
