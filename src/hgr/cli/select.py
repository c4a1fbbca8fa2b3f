"""`hgr select` and `hgr fit`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from hgr.cli.options import (
    Output,
    Raw,
    Reference,
    Size,
    TargetOptions,
    open_source,
    open_summary,
)
from hgr.cli.output import note, show, write_csv
from hgr.errors import InputError
from hgr.fitting import fit as fit_to
from hgr.fitting import fit_model
from hgr.genome.export import score_paths, write_scores
from hgr.genome.genotypes import Genotypes
from hgr.model.additive import AdditiveModel
from hgr.polygenic.result import Polygenic
from hgr.prepare.inputs import prepare
from hgr.prepare.problem import Problem
from hgr.saved import save
from hgr.selection.pairs import select_with_pairs
from hgr.selection.result import Selection
from hgr.selection.select import select as select_in
from hgr.selection.select import select_columns

Scores = Annotated[
    Path | None, Parameter(help="For genotypes, the prefix of score files for `plink2 --score`.")
]


def select(
    *paths: Path,
    options: TargetOptions = TargetOptions(),
    k: Size = None,
    output: Output = None,
    pairs: bool = False,
    reference: Reference = None,
    scores: Scores = None,
    raw: Raw = False,
) -> None:
    """Find the few columns or SNPs that predict a target.

    With -o, a name ending in .hgr gets the fitted model, and any other the selection as CSV.

    Args:
        paths: A table, its saved counts, genotype files, or summary statistics.
        pairs: Also find columns that matter only together.
    """
    if reference:
        summary = open_summary(paths, reference, _outputs(output, scores), options)
        selection = select_in(summary, k=k, pairs=pairs)
    else:
        with _prepared(paths, output, scores, options) as problem:
            choose = partial(select_columns, k=k, eager=True)
            selection = select_with_pairs(problem, choose) if pairs else choose(problem)
    note(*selection.notes)
    if output is not None:
        if output.suffix == ".hgr":
            save(selection, output)
        else:
            write_csv([selection.to_frame()], output, raw)
        note(f"Wrote {output}.")
    _write_scores(selection.model, scores)
    show(repr(replace(selection, notes=())), describe_selection(selection), options.json)


def fit(
    *paths: Path,
    output: Annotated[Path, Parameter(name=["--output", "-o"], help="The model file to write.")],
    options: TargetOptions = TargetOptions(),
    k: Size = None,
    pairs: Annotated[bool | None, Parameter(negative="--no-pairs")] = None,
    reference: Reference = None,
    scores: Scores = None,
) -> None:
    """Fit a model and save it.

    A table's target of labels, or of up to 10 whole numbers, gets the classifier and any other the
    regressor, on all the columns or the best k. Genotypes and summary statistics get a
    polygenic model, or with k the model of `hgr select`.

    Args:
        paths: A table, its saved counts, genotype files, or summary statistics.
        pairs: Add the pairs of columns that help on held-out rows. By default, if there are rows.
    """
    if reference:
        outputs = _outputs(output, scores)
        model = fit_to(open_summary(paths, reference, outputs, options), k=k, pairs=bool(pairs))
    else:
        with _prepared(paths, output, scores, options) as problem:
            model = fit_model(problem, k, pairs)
    if isinstance(model, Selection):
        note(*model.notes)
        facts = describe_selection(model)
    elif isinstance(model, Polygenic):
        note(*model.notes)
        facts = {"target": model.target, "classes": model.classes, "n": model.n, "r2": model.r2}
        facts |= {"auc": model.auc, "snps": model.n_snps, "strongest": model.to_frame(100)}
        facts |= {"converged": model.converged, "notes": model.notes}
    else:
        note(*model.notes, *(f"Left out {n!r}: {why}." for n, why in model.left_out.items()))
        strengths = model.to_frame()
        facts = {"target": model.target, "features": strengths["column"].to_list()}
        facts |= {"classes": model.classes, "strengths": strengths, "left_out": model.left_out}
    save(model, output)
    note(f"Wrote {output}.")
    _write_scores(model.model, scores)
    show(repr(replace(model, notes=())), facts, options.json)


@contextmanager
def _prepared(
    paths: Sequence[Path], output: Path | None, scores: Path | None, options: TargetOptions
) -> Iterator[Problem]:
    with open_source(paths, _outputs(output, scores), options) as source:
        data, target = source.data, options.target
        if not isinstance(data, Genotypes):
            if scores is not None:
                raise InputError("--scores is for genotype files, and the input is a table.")
            if target is None:
                raise InputError("Name the column to predict with --target.")
        problem = prepare(data, target, options.adjusted_for, packed=True, **source.options)
        yield problem


def _outputs(output: Path | None, scores: Path | None) -> list[Path | None]:
    return [output, *(score_paths(scores) if scores else ())]


def _write_scores(model: AdditiveModel, scores: Path | None) -> None:
    """Write the score files if they were asked for: last, so that a refusal loses no model."""
    if scores is not None and model.panel is not None:
        written = write_scores(model.panel, model.values, scores, model.classes)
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
        "credible_sets": selection.credible_sets,
        "left_out": selection.left_out,
        "notes": selection.notes,
    }
