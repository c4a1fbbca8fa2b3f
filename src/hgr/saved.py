"""Saved models and marginals: one `.npz` of plain arrays, with a JSON entry and no pickle."""

import importlib
import json
import os
import zipfile
import zlib
from typing import Any, Protocol, cast

import numpy as np

from hgr.base.arrays import Array
from hgr.errors import InputError
from hgr.io.atomic import atomic_write

FORMAT_VERSION = 1

# A file names its kind, never a module, so loading one can run only these classes.
_KINDS = {
    "Schema": "hgr.core.schema",
    "Marginals": "hgr.core.marginals",
    "Selection": "hgr.selection.select",
    "Classifier": "hgr.classifier.classifier",
    "RenyiClassifier": "hgr.estimators.classifier",
    "RenyiSelector": "hgr.estimators.selector",
    "CommonFeatures": "hgr.estimators.common_features",
    "NeuralCommonFeatures": "hgr.nn",
}
_ARRAY = "$array"
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, AttributeError,
    LookupError, TypeError, ValueError, ArithmeticError, MemoryError,
)  # fmt: skip


class Savable(Protocol):
    """What `save` needs. The class's `from_state` classmethod is the inverse.

    A state is nested dicts and lists of JSON values and numeric arrays. `from_state` checks
    every shape and index that a kernel will rely on, and raises `ValueError` otherwise.
    """

    def to_state(self) -> dict[str, Any]: ...


def save(obj: Savable, path: str | os.PathLike[str], *, private: bool = True) -> None:
    """Write a model, marginals or a schema. An existing file is replaced whole or not at all.

    Marginals and schemas lose their identifier columns, and the labels and values of under five
    rows are pooled, unless `private` is False. Even so, counts are not anonymous.
    """
    kind = type(obj).__name__
    if kind not in _KINDS:
        raise InputError(f"A {kind} cannot be saved; these can: {', '.join(_KINDS)}.")
    if private and kind in ("Marginals", "Schema"):
        from hgr.counting.privacy import shareable

        obj = shareable(cast(Any, obj))
    arrays: dict[str, Array] = {}

    def set_aside(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise InputError(f"This {kind} holds a {type(value).__name__}, which cannot be saved.")
        name = f"array{len(arrays)}"
        arrays[name] = value
        return {_ARRAY: name}

    header = {"format": "hgr", "version": FORMAT_VERSION, "kind": kind, "state": obj.to_state()}
    text = json.dumps(header, default=set_aside)
    arrays["header"] = np.frombuffer(text.encode(), np.uint8)
    with atomic_write(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, True, 1) as z:
        for name, array in arrays.items():
            with z.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote."""
    with open(path, "rb") as file:  # noqa: PTH123
        try:
            with np.load(file, allow_pickle=False) as archive:
                text = archive["header"].tobytes()
                version = json.loads(text)["version"]
                if version > FORMAT_VERSION:
                    raise _NewerFormatError(
                        f"{path} has format version {version} and this hgr reads up to "
                        f"{FORMAT_VERSION}: upgrade hgr."
                    )
                header = json.loads(
                    text, object_hook=lambda d: archive[d[_ARRAY]] if _ARRAY in d else d
                )
            kind = header["kind"]
            return getattr(importlib.import_module(_KINDS[kind]), kind).from_state(header["state"])
        except _NewerFormatError:
            raise
        except _DAMAGE as error:
            raise InputError(f"{path} is damaged, or is not a file that hgr saved.") from error


class _NewerFormatError(InputError):
    pass
