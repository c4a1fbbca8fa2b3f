"""What commands print and write. Users' text stays text everywhere."""

import json
import math
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from hgr.base.text import printable
from hgr.errors import InputError
from hgr.io.atomic import atomic_write

if TYPE_CHECKING:
    import polars as pl

# What a spreadsheet would run as a formula. A plain number, or a lone sign, is harmless.
_FORMULA = r"^[=+\-@\t\r]"
_HARMLESS = r"^([+-]|[+-][0-9.,]+([eE][+-]?[0-9]+)?)$"


def say(text: str = "") -> None:
    """Print a result."""
    print("\n".join(map(printable, text.split("\n"))))


def note(text: str) -> None:
    """Print a remark, on standard error."""
    print(printable(text), file=sys.stderr)


def print_json(value: object) -> None:
    """Print JSON from plain values, arrays and frames (as lists of rows). NaN becomes null."""
    print(json.dumps(_plain(value), indent=2, default=str))


def _plain(value: Any) -> Any:
    if hasattr(value, "to_dicts"):
        value = value.to_dicts()
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def check_output(output: Path | None, inputs: Iterable[str | os.PathLike[str]]) -> None:
    """Refuse, before any work, an output that is one of the inputs or cannot be written."""
    if output is None:
        return
    if not output.parent.is_dir():
        raise InputError(f"Cannot write {output}: the folder {output.parent} does not exist.")
    if output.exists() and any(Path(path).exists() and output.samefile(path) for path in inputs):
        raise InputError(f"{output} is an input of this command: choose another output.")


def write_csv(parts: "Iterable[pl.DataFrame]", output: Path | None, separator: str = ",") -> None:
    """Write frames as one CSV, to a file or to standard output.

    Text that a spreadsheet would run gets a leading apostrophe.
    """
    if output is None:
        sys.stdout.flush()
        _write_parts(parts, sys.stdout.buffer, separator)
    else:
        with atomic_write(output) as file:
            _write_parts(parts, file, separator)


def _write_parts(parts: "Iterable[pl.DataFrame]", file: BinaryIO, separator: str) -> None:
    import polars as pl

    def defused(text: pl.Expr) -> pl.Expr:
        risky = text.str.contains(_FORMULA) & ~text.str.contains(_HARMLESS)
        return pl.when(risky).then("'" + text).otherwise(text).name.keep()

    for index, part in enumerate(parts):
        names = pl.DataFrame({"name": part.columns}).select(defused(pl.first())).to_series()
        safe = part.with_columns(
            defused(pl.nth(j).cast(pl.String))
            for j, dtype in enumerate(part.dtypes)
            if dtype in (pl.String, pl.Categorical, pl.Enum)
        )
        safe.columns = names.to_list()
        file.write(safe.write_csv(include_header=index == 0, separator=separator).encode())
