"""How every result shows itself: as text, in a notebook, and to pandas."""

from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

from hgr.base.text import cell, printable, text_table

if TYPE_CHECKING:
    import polars as pl


class Listing(NamedTuple):
    """A frame, of which so many rows are shown."""

    frame: "pl.DataFrame"
    most: int = 20


Part = str | Listing


class Shown:
    """A result that says once what to show of it."""

    def _parts(self) -> Iterable[Part]:
        """Its heading, and then lines and tables."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n".join(p if isinstance(p, str) else text_table(*p) for p in self._parts())

    def _repr_html_(self) -> str:
        parts = [
            _table(*part) if isinstance(part, Listing) else _line(part, heading=not place)
            for place, part in enumerate(self._parts())
        ]
        return f"<div>{''.join(parts)}</div>"


class Tabular(Shown):
    """A result with a `to_frame`."""

    def to_pandas(self, *arguments: object, **options: object) -> Any:
        """`to_frame` as a pandas frame."""
        return as_pandas(self.to_frame(*arguments, **options))  # type: ignore[attr-defined]


def as_pandas(frame: "pl.DataFrame") -> Any:
    """polars' own conversion needs pyarrow, which pandas does not."""
    import pandas

    return pandas.DataFrame({column.name: column.to_numpy() for column in frame})


def like(data: object, frame: "pl.DataFrame") -> Any:
    """A frame with a row for each of the data's: for a pandas frame a pandas one, on its index."""
    given: Any = data
    return as_pandas(frame).set_axis(given.index) if hasattr(data, "iloc") else frame


def _line(text: str, heading: bool) -> str:
    text = "<br>".join(escape(printable(line)) for line in text.split("\n"))
    return f"<p><b>{text}</b></p>" if heading else f"<p>{text}</p>"


def _table(frame: "pl.DataFrame", most: int) -> str:
    """With no style of its own but alignment, so that it follows the notebook's theme."""
    columns = []
    for series in frame.head(most):
        style = f'style="text-align: {"right" if series.dtype.is_numeric() else "left"}"'
        cells = [f"<td {style}>{escape(cell(x, series.name))}</td>" for x in series.to_list()]
        columns.append([f"<th {style}>{escape(printable(series.name))}</th>", *cells])
    head, *rows = [f"<tr>{''.join(row)}</tr>" for row in zip(*columns, strict=True)] or [""]
    more = f"<p>… and {frame.height - most:,} more</p>" * (frame.height > most)
    return f"<table><thead>{head}</thead><tbody>{''.join(rows)}</tbody></table>{more}"


def left_out_listing(reasons: dict[Any, str]) -> list[Listing]:
    """The columns that are left out and why, if there are any."""
    import polars as pl

    frame = pl.DataFrame({"left out": [*map(str, reasons)], "why": [*reasons.values()]})
    return [Listing(frame, 10)] if reasons else []
