"""`hgr predict`."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from hgr.base.text import split_names
from hgr.classifier.classifier import Classifier
from hgr.cli.inputs import TableOptions, read_parts
from hgr.cli.options import Json, Output, Threads, use_threads
from hgr.cli.output import check_output, note, print_json, write_csv
from hgr.cli.study import StudyOptions, is_genotypes, open_genotypes
from hgr.core.frames import as_table
from hgr.core.schema import Schema
from hgr.errors import InputError
from hgr.genome.genotypes import Genotypes
from hgr.io.options import ReadOptions
from hgr.io.paths import table_files
from hgr.saved import load
from hgr.selection.select import Selection

Model = Classifier | Selection


def predict(
    model: Path,
    *paths: Path,
    output: Output = None,
    keep: list[str] | None = None,
    json: Json = False,
    threads: Threads = None,
    reading: TableOptions = TableOptions(),
    study: StudyOptions = StudyOptions(),
) -> None:
    """Apply a saved model to new rows or another cohort, and write CSV with a line for each.

    Parameters
    ----------
    model
        A file from `hgr fit`, `hgr select -o` or `hgr.save`.
    paths
        A table, or genotype files.
    keep
        Columns to copy beside the predictions, such as an ID: a,b or the option repeated.
    """
    use_threads(threads)
    if not paths:
        raise InputError("Name the table or genotypes to predict for, after the model.")
    if json and output is not None:
        raise InputError("--json prints the predictions and -o writes them as CSV: choose one.")
    fitted = _predictor(model)
    kept = split_names(keep)
    if is_genotypes(paths):
        genotypes = open_genotypes(paths, study, reading)
        check_output(output, [model, *genotypes.files])
        parts = iter([_for_cohort(fitted, genotypes, kept)])
    else:
        study.refuse_for_tables()
        check_output(output, [model, *table_files(paths)])
        parts = _for_table(fitted, paths, reading, kept)
    if json:
        print_json({"predictions": pl.concat(parts)})
    else:
        write_csv(parts, output, "\t" if output and output.suffix == ".tsv" else ",")


def _predictor(path: Path) -> Model:
    """The model in a file, or inside the estimator there."""
    saved = load(path)
    fitted = getattr(saved, "model_", None) or getattr(saved, "selection_", saved)
    if not isinstance(fitted, Model):
        raise InputError(
            f"{path} holds a {type(saved).__name__}, which predicts nothing: run `hgr fit`."
        )
    return fitted


def _for_table(
    fitted: Model, paths: Sequence[Path], reading: ReadOptions, kept: list[str]
) -> Iterator[pl.DataFrame]:
    if isinstance(fitted, Classifier):
        schema = fitted.schema
    else:
        effects = fitted.model
        if effects.schema is None:
            raise InputError("This model was fitted on genotypes, so it needs genotypes.")
        schema = Schema(
            (*effects.schema, *(effects.covariates.schema if effects.covariates else ()))
        )
    for frame in read_parts(paths, reading, schema):
        yield _beside(frame, kept, _predictions(fitted, frame))


def _for_cohort(fitted: Model, genotypes: Genotypes, kept: list[str]) -> pl.DataFrame:
    if isinstance(fitted, Classifier) or fitted.panel is None:
        raise InputError("This model was fitted on a table, so it needs a table.")
    with warnings.catch_warnings(action="ignore"):  # predicting gives the same warnings below
        cohort = fitted.panel.match(genotypes)
    for sentence in cohort.notes:
        note(sentence)
    # The SNPs' part alone, which is what the exported score files add up to.
    scores = cohort.scores(fitted.coefficients)
    names = ["score"] if scores.shape[1] == 1 else [f"score({c})" for c in fitted.classes or ()]
    columns = [*_predictions(fitted, genotypes), *map(pl.Series, names, scores.T)]
    return _beside(genotypes.people, ["FID", "IID", *kept], columns)


def _predictions(fitted: Model, data: Any) -> list[pl.Series]:
    if fitted.classes is None:
        return [pl.Series("prediction", fitted.predict(data))]
    chances = fitted.predict_proba(data)
    likeliest = pl.Series("prediction", fitted.classes, strict=False).gather(chances.argmax(axis=1))
    return [likeliest, *map(pl.Series, [f"P({label})" for label in fitted.classes], chances.T)]


def _beside(frame: pl.DataFrame, kept: list[str], columns: list[pl.Series]) -> pl.DataFrame:
    names = dict.fromkeys(map(as_table(frame).find, kept))
    if clash := [column.name for column in columns if column.name in names]:
        raise InputError(f"--keep cannot copy {clash[0]!r}: the output has a column of that name.")
    return pl.DataFrame([*map(frame.get_column, names), *columns])
