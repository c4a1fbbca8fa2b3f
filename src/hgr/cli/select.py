"""`hgr select` and `hgr fit`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from hgr.base.text import split_names
from hgr.cli.inputs import ClusterOptions, Source, StudyOptions, TableOptions, open_source
from hgr.cli.options import Covariates, Json, Output, Raw, Size, Target, Threads
from hgr.cli.output import note, print_json, say, write_csv
from hgr.errors import InputError
from hgr.fitting import fit_model
from hgr.genome.export import score_paths, write_scores
from hgr.genome.genotypes import Genotypes
from hgr.prepare.inputs import prepare
from hgr.prepare.problem import Problem
from hgr.saved import save
from hgr.selection.result import Selection
from hgr.selection.select import select_columns

Scores = Annotated[
    Path | None, Parameter(help="For genotypes, the prefix of score files for `plink2 --score`.")
]


def select(
    *paths: Path,
    target: Target = None,
    k: Size = None,
    covariates: Covariates = None,
    output: Output = None,
    scores: Scores = None,
    raw: Raw = False,
    json: Json = False,
    threads: Threads = None,
    reading: TableOptions = TableOptions(),
    study: StudyOptions = StudyOptions(),
    cluster: ClusterOptions = ClusterOptions(),
) -> None:
    """Find the few columns or SNPs that predict a target.

    With -o, a name ending in .hgr gets the fitted model, and any other the selection as CSV.

    Parameters
    ----------
    paths
        A table, its saved counts, or genotype files.
    """
    with open_source(paths, _outputs(output, scores), reading, cluster, study) as source:
        problem, as_stated = _prepared(source, target, covariates, scores)
        selection = select_columns(problem, k, as_stated=as_stated, eager=True)
    _finish(selection, scores)
    if output is not None:
        if output.suffix == ".hgr":
            save(selection, output)
        else:
            write_csv([selection.to_frame()], output, raw)
        note(f"Wrote {output}.")
    if json:
        print_json(describe_selection(selection))
    else:
        say(repr(selection))


def fit(
    *paths: Path,
    output: Annotated[Path, Parameter(name=["--output", "-o"], help="The model file to write.")],
    target: Target = None,
    k: Size = None,
    covariates: Covariates = None,
    pairs: bool = False,
    scores: Scores = None,
    json: Json = False,
    threads: Threads = None,
    reading: TableOptions = TableOptions(),
    study: StudyOptions = StudyOptions(),
    cluster: ClusterOptions = ClusterOptions(),
) -> None:
    """Fit a model and save it.

    A table's target of labels, or of up to 10 whole numbers, gets the classifier, on all the
    columns or the best k. Other targets, --numeric TARGET and genotypes get the model of
    `hgr select`.

    Parameters
    ----------
    paths
        A table, its saved counts, or genotype files.
    pairs
        Let the classifier use pairs of columns too.
    """
    with open_source(paths, _outputs(output, scores), reading, cluster, study) as source:
        problem, as_stated = _prepared(source, target, covariates, scores)
        model = fit_model(problem, k, pairs, as_stated)
    if isinstance(model, Selection):
        _finish(model, scores)
        facts = describe_selection(model)
    else:
        for sentence in (
            *model.notes,
            *(f"Left out {n!r}: {why}." for n, why in model.left_out.items()),
        ):
            note(sentence)
        strengths = model.to_frame()
        facts = {
            "target": model.target, "features": strengths["column"].to_list(),
            "classes": model.classes, "strengths": strengths, "left_out": model.left_out,
        }  # fmt: skip
    save(model, output)
    note(f"Wrote {output}.")
    if json:
        print_json(facts)
    else:
        say(repr(model))


def _outputs(output: Path | None, scores: Path | None) -> Sequence[Path | None]:
    return [output, *(score_paths(scores) if scores else ())]


def _prepared(
    source: Source, target: str | None, covariates: list[str] | None, scores: Path | None
) -> tuple[Problem, bool]:
    """The problem, and whether the user stated the target's kind."""
    if not isinstance(source.data, Genotypes):
        if scores is not None:
            raise InputError("--scores is for genotype files, and the input is a table.")
        if target is None:
            raise InputError("Name the column to predict with --target.")
    problem = prepare(
        source.data, target, split_names(covariates) or None, packed=True, **source.options
    )
    return problem, problem.target.name in (source.options["types"] or ())


def _finish(selection: Selection, scores: Path | None) -> None:
    """Show the notes, and write the score files if they were asked for."""
    for sentence in selection.notes:
        note(sentence)
    if scores is not None and selection.panel is not None:
        written = write_scores(selection.panel, selection.coefficients, scores, selection.classes)
        note(f"Wrote {', '.join(map(str, written))}.")


def describe_selection(selection: Selection) -> dict[str, object]:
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
