"""`hgr predict`."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import polars as pl

from hgr.base.text import split_names
from hgr.cli.options import (
    Output,
    Raw,
    ReadingOptions,
    StudyOptions,
    open_genotypes,
)
from hgr.cli.output import check_output, note, print_json, write_csv
from hgr.core.frames import as_table
from hgr.errors import InputError
from hgr.genome.genotypes import Genotypes
from hgr.glm.predictor import Predictor
from hgr.glm.regressor import Regressor
from hgr.io.options import ReadOptions
from hgr.io.paths import is_genotypes, table_files
from hgr.io.sources import new_rows
from hgr.model.additive import NewData
from hgr.polygenic.result import Polygenic
from hgr.regression.path import LassoFit, LassoPath
from hgr.saved import load
from hgr.selection.result import Selection

Model = Predictor | Polygenic | Selection | LassoFit
Outputs = Callable[[NewData], list[pl.Series]]


def predict(
    model: Path,
    *paths: Path,
    output: Output = None,
    keep: list[str] | None = None,
    explain: bool = False,
    interval: float | None = None,
    raw: Raw = False,
    options: ReadingOptions = ReadingOptions(),
    study: StudyOptions = StudyOptions(),
) -> None:
    """Apply a saved model to new rows or another cohort, and write CSV with a line for each.

    Args:
        model: A file from `hgr fit`, `hgr select -o` or `hgr.save`.
        paths: A table, or genotype files.
        keep: Columns to copy beside the predictions, such as an ID: a,b or the option repeated.
        explain: Add each term's contribution to the row's score.
        interval: For an amount, add bounds that hold this share of rows, such as 0.9.
    """
    if not paths:
        raise InputError("Name the table or genotypes to predict for, after the model.")
    if options.json and output is not None:
        raise InputError("--json prints the predictions and -o writes them as CSV: choose one.")
    fitted = _predictor(model)
    if interval is not None and not isinstance(fitted, Regressor):
        raise InputError("--interval needs the model that `hgr fit` gives a table's amount.")
    kept, outputs = split_names(keep), partial(_outputs, fitted, explain, interval)
    if is_genotypes(paths):
        genotypes = open_genotypes(paths, study, options.reading)
        check_output(output, [model, *genotypes.files])
        parts = iter([_for_cohort(fitted, genotypes, kept, outputs)])
    else:
        study.refuse_for_tables()
        check_output(output, [model, *table_files(paths)])
        parts = _for_table(fitted, paths, options.reading, kept, outputs)
    if options.json:
        print_json({"predictions": pl.concat(parts)})
    else:
        write_csv(parts, output, raw)


def _predictor(path: Path) -> Model:
    """The model in a file, or inside the estimator there."""
    saved = load(path)
    fitted = getattr(saved, "model_", None) or getattr(saved, "selection_", saved)
    fitted = fitted.at() if isinstance(fitted, LassoPath) else fitted
    if not isinstance(fitted, Model):
        raise InputError(
            f"{path} holds a {type(saved).__name__}, which predicts nothing: run `hgr fit`."
        )
    return fitted


def _for_table(
    fitted: Model, paths: Sequence[Path], reading: ReadOptions, kept: list[str], outputs: Outputs
) -> Iterator[pl.DataFrame]:
    if fitted.model.panel is not None:
        raise InputError("This model was fitted on genotypes, so it needs genotypes.")
    for frame, typed in new_rows(table_files(paths), reading, fitted.model.reads, kept):
        yield _beside(typed, kept, outputs(frame))


def _for_cohort(
    fitted: Model, genotypes: Genotypes, kept: list[str], outputs: Outputs
) -> pl.DataFrame:
    if (panel := fitted.model.panel) is None:
        raise InputError("This model was fitted on a table, so it needs a table.")
    with warnings.catch_warnings(action="ignore"):  # predicting gives the same warnings below
        cohort = panel.match(genotypes)
    note(*cohort.notes)
    # The SNPs' part alone, which is what the exported score files add up to.
    scores = cohort.scores(fitted.model.values)
    names = ["score"] if scores.shape[1] == 1 else [f"score({c})" for c in fitted.classes or ()]
    columns = [*outputs(genotypes), *map(pl.Series, names, scores.T)]
    return _beside(genotypes.people, ["FID", "IID", *kept], columns)


def _outputs(fitted: Model, explain: bool, level: float | None, data: NewData) -> list[pl.Series]:
    columns = _predictions(fitted, data)
    with warnings.catch_warnings(action="ignore"):  # they are the same again
        if level is not None and isinstance(fitted, Regressor):
            columns += map(pl.Series, ("low", "high"), fitted.predict_interval(data, level).T)
        if explain:
            columns += [part.alias(f"effect of {part.name}") for part in fitted.explain(data)]
    return columns


def _predictions(fitted: Model, data: NewData) -> list[pl.Series]:
    if fitted.classes is None:
        return [pl.Series("prediction", fitted.model.amounts(fitted.model.scores(data)))]
    chances = fitted.predict_proba(data)
    likeliest = pl.Series("prediction", fitted.classes, strict=False).gather(chances.argmax(axis=1))
    return [likeliest, *map(pl.Series, [f"P({label})" for label in fitted.classes], chances.T)]


def _beside(frame: pl.DataFrame, kept: list[str], columns: list[pl.Series]) -> pl.DataFrame:
    names = dict.fromkeys(map(as_table(frame).find, kept))
    if clash := [column.name for column in columns if column.name in names]:
        raise InputError(f"--keep cannot copy {clash[0]!r}: the output has a column of that name.")
    return pl.DataFrame([*map(frame.get_column, names), *columns])
