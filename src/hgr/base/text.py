"""Names, numbers and tables as text, for results, the terminal and the report alike."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl

    from hgr.base.arrays import Array

_MARGIN = re.compile(r"(grand |row |column )?totals?:?|sum|all", re.IGNORECASE)
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """The text with control characters spelt out, so that a label cannot steer a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def shorten(text: object, length: int = 24) -> str:
    """At most `length` characters, cut in the middle since names often differ at the end."""
    full = printable(str(text))
    tail = (length - 1) // 3
    return full if len(full) <= length else f"{full[: length - 1 - tail]}…{full[-tail:]}"


def p_text(p_value: float) -> str:
    """A p-value in a sentence."""
    return "p < 1e-15" if p_value < 1e-15 else f"p = {p_value:.2g}"


def estimate_text(
    value: float, interval: tuple[float, float], p_value: float, n: float, reason: str | None
) -> str:
    """An estimate in a line, or the reason why there is none."""
    if reason:
        return f"not estimable: {reason}"
    lower, upper = interval
    return (
        f"{value:.3f} (95% interval {lower:.3f} to {upper:.3f}), {p_text(p_value)}, n = {n:,.10g}"
    )


def cell(value: object, column: str = "") -> str:
    """One value of a table's column."""
    if value == 0 and column.endswith("p_value"):
        return "<1e-300"
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float):
        if value.is_integer() and column in ("n", "rows"):
            return f"{value:,.0f}"
        if value and abs(value) < 0.001:
            return f"{value:.1e}"
        return f"{value:.3f}" if abs(value) < 1000 else f"{value:,.0f}"
    if isinstance(value, int) and (abs(value) > 9999 or column == "n"):
        return f"{value:,}"
    if isinstance(value, list | tuple):
        return ", ".join(map(cell, value))
    return printable(str(value))


def text_table(frame: "pl.DataFrame", most: int = 20) -> str:
    """The first rows of a frame in aligned columns, and a count of the rest."""
    from rich.cells import cell_len

    columns = []
    for series in frame.head(most):
        cells = [cell(value, series.name) for value in series.to_list()]
        texts = [shorten(text, 60) for text in (series.name, *cells)]
        width = max(map(cell_len, texts))
        pads = [" " * (width - cell_len(text)) for text in texts]
        right = series.dtype.is_numeric()
        columns.append([p + t if right else t + p for p, t in zip(pads, texts, strict=True)])
    lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    if frame.height > most:
        lines.append(f"… and {frame.height - most:,} more")
    return "\n".join(lines)


def split_names(words: Iterable[str] | None, names: Sequence[str] = ()) -> list[str]:
    """The names in an option that was repeated or given as a,b, unless that is one of `names`."""
    parts = (
        part for word in words or () for part in ([word] if word in names else word.split(","))
    )
    return [part if part in names else part.strip() for part in parts if part.strip()]


def unit_name(base: float | None) -> str:
    """The name of the unit of information."""
    return {None: "nats", math.e: "nats", 2: "bits"}.get(base, f"base-{base} digits")


def listed(names: Iterable[object], most: int = 8) -> str:
    """The first few names in quotes."""
    shown = list(islice(names, most + 1))
    return ", ".join(map(repr, shown[:most])) + " and more" * (len(shown) > most)


def is_margin(label: object, rows: "Array") -> bool:
    """Whether a table's last row, with this label, is called a total and sums the others."""
    named = _MARGIN.fullmatch(str(label))
    return bool(named and (abs(rows[:-1].sum(axis=0) - rows[-1]) <= 0.01 * rows[-1]).all())
