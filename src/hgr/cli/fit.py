"""`hgr fit`."""

from pathlib import Path
from typing import Annotated

import numpy as np
from cyclopts import Parameter

from hgr.classifier.classifier import Classifier, fit_classifier
from hgr.cli.inputs import ClusterOptions, TableOptions
from hgr.cli.modelling import Scores, Source, describe_selection, finish_selection, open_source
from hgr.cli.options import Covariates, Json, Size, Target, Threads, use_threads
from hgr.cli.output import note, print_json, say
from hgr.cli.study import StudyOptions
from hgr.core.encoding import encode
from hgr.core.frames import as_table
from hgr.core.marginals import Marginals
from hgr.errors import InputError
from hgr.genome.genotypes import Genotypes
from hgr.saved import save
from hgr.selection.select import Selection

_FEW_CLASSES = 10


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
    use_threads(threads)
    model: Classifier | Selection
    with open_source(paths, target, output, scores, reading, study, cluster) as source:
        if target is not None and _has_classes(source, target, reading):
            model = _classifier(source, target, k, covariates, pairs)
        elif pairs:
            raise InputError("--pairs is for a table whose target has classes.")
        else:
            model = source.select(target, k, covariates)
            finish_selection(model, scores)
    save(model, output)
    note(f"Wrote {output}.")
    if not json:
        say(repr(model))
    elif isinstance(model, Selection):
        print_json(describe_selection(model))
    else:
        strengths = model.to_frame()
        facts = {"target": model.target, "features": strengths["column"].to_list()}
        print_json(
            facts | {"classes": model.classes, "strengths": strengths, "left_out": model.left_out}
        )


def _has_classes(source: Source, target: str, reading: TableOptions) -> bool:
    if isinstance(source.data, Genotypes):
        return False
    if isinstance(source.data, Marginals):
        column, types = source.data.schema[target], reading.types(source.data.names)
    else:
        table, types = as_table(source.data), source.types or {}
        name = table.find(target)
        column = encode({name: table.column(name)}).schema[0]
    if column.name in types or column.kind == "categorical":
        return types.get(column.name) != "numeric"
    whole = np.allclose(column.centres, column.centres.round(), rtol=0, atol=1e-9)
    return column.size <= 2 or (column.size <= _FEW_CLASSES and whole)


def _classifier(
    source: Source, target: str, k: int | None, covariates: list[str] | None, pairs: bool
) -> Classifier:
    data, types = source.data, dict(source.types or {})
    if k is not None:
        if not isinstance(data, Marginals):
            types[as_table(data).find(target)] = "categorical"
        selection = Source(data, source.weights, types).select(target, k, covariates)
        adjusted = selection.model.covariates
        kept = [*selection.features, *(adjusted.names if adjusted else ()), selection.target]
        if isinstance(data, Marginals):
            data = data.select([data.names.index(name) for name in kept])
        else:
            types |= {name: "ignore" for name in data.columns if name not in kept}
    elif covariates:
        raise InputError("The classifier uses every column: --covariates matters only with -k.")
    model = fit_classifier(data, target, pairs=pairs, weights=source.weights, types=types)
    for name, reason in model.left_out.items():
        note(f"Left out {name!r}: {reason}.")
    return model
