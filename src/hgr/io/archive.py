"""Saved files: one `.npz` of plain arrays, with a JSON entry and no pickle."""

import json
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from hgr.base.arrays import Array
from hgr.errors import InputError
from hgr.io.atomic import atomic_write

FORMAT_VERSION = 2

_ARRAY = "$array"
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, AttributeError,
    LookupError, TypeError, ValueError, ArithmeticError, MemoryError,
)  # fmt: skip


class Archive(NamedTuple):
    version: int
    kind: str
    state: Any


def write_archive(kind: str, state: object, path: str | os.PathLike[str]) -> None:
    """An existing file is replaced whole or not at all."""
    arrays: dict[str, Array] = {}

    def set_aside(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise InputError(f"This {kind} holds a {type(value).__name__}, which cannot be saved.")
        name = f"array{len(arrays)}"
        arrays[name] = value
        return {_ARRAY: name}

    header = {"format": "hgr", "version": FORMAT_VERSION, "kind": kind, "state": state}
    text = json.dumps(header, default=set_aside)
    arrays["header"] = np.frombuffer(text.encode(), np.uint8)
    with atomic_write(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, True, 1) as z:
        for name, array in arrays.items():
            with z.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)


@contextmanager
def read_archive(path: str | os.PathLike[str]) -> Iterator[Archive]:
    """What the file holds. Decode it inside the block, where any fault counts as damage."""
    with open(path, "rb") as file:  # noqa: PTH123
        try:
            with np.load(file, allow_pickle=False) as entries:
                header = json.loads(
                    entries["header"].tobytes(),
                    object_hook=lambda d: entries[d[_ARRAY]] if _ARRAY in d else d,
                )
            if not header["version"] > FORMAT_VERSION:
                yield Archive(header["version"], header["kind"], header["state"])
                return
        except _DAMAGE as error:
            raise InputError(f"{path} is damaged, or is not a file that hgr saved.") from error
    raise InputError(
        f"{path} has format version {header['version']} and this hgr reads up to "
        f"{FORMAT_VERSION}: upgrade hgr."
    )
