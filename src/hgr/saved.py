"""Saving and loading, and the migration of files from earlier formats."""

import importlib
import os
from typing import Any

from hgr.base.state import from_state, to_state
from hgr.core.marginals import Marginals
from hgr.core.schema import Schema
from hgr.counting.privacy import shareable
from hgr.errors import InputError
from hgr.io.archive import read_archive, write_archive

State = dict[str, Any]

# A file names its kind, never a module, so loading one can run only these classes.
_KINDS = {
    "Schema": "hgr.core.schema",
    "Marginals": "hgr.core.marginals",
    "Selection": "hgr.selection.result",
    "LassoPath": "hgr.regression.path",
    "Polygenic": "hgr.polygenic.result",
    "Classifier": "hgr.classifier.classifier",
    "RenyiClassifier": "hgr.estimators.classifier",
    "Regressor": "hgr.glm.regressor",
    "RenyiRegressor": "hgr.estimators.regressor",
    "RenyiSelector": "hgr.estimators.selector",
    "CommonFeatures": "hgr.estimators.common_features",
    "NeuralCommonFeatures": "hgr.nn",
}


def save(obj: object, path: str | os.PathLike[str], *, private: bool = True) -> None:
    """Write a model, marginals or a schema. An existing file is replaced whole or not at all.

    Marginals and schemas lose their identifier columns, and the labels and values of under five
    rows are pooled, unless `private` is False. Even so, counts are not anonymous.
    """
    kind = type(obj).__name__
    if kind not in _KINDS:
        raise InputError(f"A {kind} cannot be saved; these can: {', '.join(_KINDS)}.")
    if private and isinstance(obj, Marginals | Schema):
        obj = shareable(obj)  # type: ignore[type-var]
    write_archive(kind, to_state(obj), path)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote, in this release or an earlier one."""
    with read_archive(path) as (version, kind, state):
        if version == 1:
            state = _from_version_1(kind, state)
        return from_state(getattr(importlib.import_module(_KINDS[kind]), kind), state)


def _from_version_1(kind: str, state: State) -> State:
    """Version 1 had a model of its own for each method. Schemas and marginals are as they were."""
    if "params" in state:
        state = state | {"parameters": state["params"]}
    if kind == "Selection":
        return _selection(state)
    if kind == "Classifier":
        return _classifier(state)
    if kind == "RenyiSelector":
        return state | {"selection": _selection(state["selection"])}
    if kind == "RenyiClassifier":
        return state | {"model": _classifier(state["model"])}
    if kind == "CommonFeatures":
        return state | {"model": _views(state["model"])}
    return state


def _only(state: State, names: str) -> State:
    return {name: state[name] for name in names.split() if name in state}


def _selection(state: State) -> State:
    old = state["model"]
    model = {"schema": {"columns": []}, "counts": old["level_counts"]}
    model |= _only(old, "schema panel intercept values slopes covariates covariates_apart")
    model |= _only(state, "target numeric classes link")
    return _only(state, "evidence held_out lower_bound n notes") | {"model": model}


def _classifier(state: State) -> State:
    if "evidence" in state:  # on genotypes it was a selection
        return _only(_selection(state), "model n notes") | {"left_out": {}}
    model = _only(state, "schema pairs target classes intercept values counts link")
    terms = len(state["schema"]["columns"]) + len(state["pairs"]["columns"])
    n = float(state["counts"].sum()) / terms
    return {"model": model | {"numeric": False}, "n": n, "left_out": state["left_out"]}


def _views(state: State) -> State:
    fields = ("name", "unit", "mean", "scale")
    linear = [dict(zip(fields, column, strict=True)) for column in state["lines"]]
    intercept = [0.0] * len(state["summary"]["eigenvalues"])
    coded = _only(state, "schema counts") | {"values": state["effects"], "intercept": intercept}
    return _only(state, "views slopes summary") | {"coded": coded, "linear": linear}
