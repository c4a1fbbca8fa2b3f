"""Writing a file whole or not at all, and saved files: one `.npz` with JSON and no pickle."""

import json
import os
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from hgr.base.arrays import Array
from hgr.errors import InputError

FORMAT_VERSION = 2

_ARRAY = "$array"
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, AttributeError,
    LookupError, TypeError, ValueError, ArithmeticError, MemoryError, SyntaxError, TokenError,
)  # fmt: skip


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only if the block ends well."""
    given = Path(path)
    if given.is_dir():
        raise InputError(f"Cannot write {given}: it is a folder.")
    if given.exists() and not given.is_file():  # a pipe or a device must not be replaced
        with given.open("wb") as stream:
            yield stream
        return
    final = given.resolve()
    if not final.parent.is_dir():
        raise InputError(f"Cannot write {given}: the folder {given.parent} does not exist.")
    draft = final.with_name(f".hgr-{secrets.token_hex(6)}.part")
    try:
        with draft.open("xb") as file:
            if final.exists():
                shutil.copymode(final, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(final)
    finally:
        draft.unlink(missing_ok=True)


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
