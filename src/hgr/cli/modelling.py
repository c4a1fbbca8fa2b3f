"""What `hgr select` and `hgr fit` share: opening the input, and showing what was found."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from hgr.base.text import split_names
from hgr.cli.inputs import ClusterOptions, TableOptions, open_table
from hgr.cli.output import check_output, note
from hgr.cli.study import StudyOptions, is_genotypes, open_genotypes
from hgr.errors import InputError
from hgr.io.paths import table_files
from hgr.selection.select import Selection, select

Scores = Annotated[
    Path | None, Parameter(help="For genotypes, the prefix of score files for `plink2 --score`.")
]


@dataclass(frozen=True)
class Source:
    """A table, marginals or genotypes, and what goes with them in a call."""

    data: Any
    weights: Any = None
    types: dict[str, str] | None = None
    client: Any = None

    def select(self, target: str | None, k: int | None, covariates: list[str] | None) -> Selection:
        names = split_names(covariates) or None
        return select(
            self.data, target, k, names, weights=self.weights, types=self.types, client=self.client
        )


@contextmanager
def open_source(
    paths: Sequence[Path],
    target: str | None,
    output: Path | None,
    scores: Path | None,
    reading: TableOptions,
    study: StudyOptions,
    cluster: ClusterOptions,
) -> Iterator[Source]:
    """The input, once the outputs are known to be writable and to be none of its files."""
    if not paths:
        raise InputError("Name a table, saved counts or genotypes to read.")
    if is_genotypes(paths):
        from hgr.genome.export import score_paths

        genotypes = open_genotypes(paths, study, reading)
        for path in (output, *(score_paths(scores) if scores else ())):
            check_output(path, genotypes.files)
        with cluster.connect() as client:
            yield Source(genotypes, client=client)
        return
    study.refuse_for_tables()
    if scores is not None:
        raise InputError("--scores is for genotype files, and the input is a table.")
    if target is None:
        raise InputError("Name the column to predict with --target.")
    check_output(output, table_files(paths))
    table = open_table(paths, reading, cluster)
    yield Source(table.data, table.weights, table.types)


def finish_selection(selection: Selection, scores: Path | None) -> None:
    """Show the notes, and write the score files if they were asked for."""
    for sentence in selection.notes:
        note(sentence)
    if scores is not None and selection.panel is not None:
        from hgr.genome.export import write_scores

        written = write_scores(selection.panel, selection.coefficients, scores, selection.classes)
        note(f"Wrote {', '.join(map(str, written))}.")


def describe_selection(selection: Selection) -> dict[str, Any]:
    """A selection as JSON."""
    return {
        "target": selection.target,
        "features": selection.features,
        "correlation": selection.correlation,
        "held_out": selection.held_out,
        "n": selection.n,
        "classes": selection.classes,
        "steps": selection.to_frame(),
        "left_out": selection.left_out,
        "notes": selection.notes,
    }
