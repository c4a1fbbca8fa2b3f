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
from hgr.io.archive import atomic_write
from hgr.io.spellings import FORMULA

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

_PICTURES = (".png", ".svg", ".pdf")
# A spreadsheet does not run a plain number, or a lone sign.
_HARMLESS = r"^([+-]|[+-][0-9.,]+([eE][+-]?[0-9]+)?)$"


def note(*remarks: str) -> None:
    """Print remarks, on standard error."""
    for remark in remarks:
        print(printable(remark), file=sys.stderr)


def print_json(value: object) -> None:
    """Print JSON from plain values, arrays and frames (as lists of rows). NaN becomes null."""
    print(json.dumps(_plain(value), indent=2, default=str))


def show(text: str, facts: object, json: bool) -> None:
    """Print a command's result, as text or as JSON."""
    if json:
        print_json(facts)
    else:
        print("\n".join(map(printable, text.split("\n"))))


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


def check_picture(plot: Path | None, output: Path | None) -> None:
    """Refuse a --plot that is no picture, and an output that is one."""
    if plot is not None and plot.suffix.lower() not in _PICTURES:
        raise InputError(f"--plot takes a name ending in .png, .svg or .pdf, not {plot}.")
    if output is not None and output.suffix.lower() in _PICTURES:
        raise InputError(f"-o writes the results as text: draw with --plot {output}.")


def write_picture(figure: "Figure", plot: Path) -> None:
    with atomic_write(plot) as file:
        figure.savefig(file, format=plot.suffix[1:].lower(), dpi=150)


def write_page(page: str, output: Path) -> None:
    """Write an HTML page, whole or not at all."""
    with atomic_write(output) as file:
        file.write(page.encode())


def write_csv(parts: "Iterable[pl.DataFrame]", output: Path | None, raw: bool = False) -> None:
    """Write frames as one CSV, to standard output or to a file, with tabs if it ends in .tsv.

    Unless `raw`, text that a spreadsheet would run gets a leading apostrophe, which `read_table`
    takes off again.
    """
    separator = "\t" if output is not None and output.suffix.lower() == ".tsv" else ","
    if output is None:
        sys.stdout.flush()
        _write_parts(parts, sys.stdout.buffer, separator, raw)
    else:
        with atomic_write(output) as file:
            _write_parts(parts, file, separator, raw)


def _write_parts(
    parts: "Iterable[pl.DataFrame]", file: BinaryIO, separator: str, raw: bool
) -> None:
    import polars as pl

    def defused(text: pl.Expr) -> pl.Expr:
        risky = text.str.contains(f"^{FORMULA}") & ~text.str.contains(_HARMLESS) & (not raw)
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
