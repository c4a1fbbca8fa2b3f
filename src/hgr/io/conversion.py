"""From columns of text to columns of values, once each one's reading is settled."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from hgr.core.frames import Notation
from hgr.io.spellings import ESCAPED, GAPS


@dataclass(frozen=True)
class Reading:
    """How a column of text becomes values."""

    kind: Literal["whole", "number", "date", "time", "truth", "label"]
    decimal: str = "."
    plain: bool = True
    formats: tuple[str, ...] = ()
    order: str = "dmy"
    # New spellings of labels. None means that there were too many labels to list.
    renamed: tuple[tuple[str, str | None], ...] | None = ()
    notation: Notation = field(default=Notation(), compare=False)

    def convert(self, text: pl.Expr) -> pl.Expr:
        """The values of the cells."""
        if self.kind == "label":
            if self.renamed is None:
                text = text.str.normalize("NFC").str.replace_all("\xa0", " ", literal=True)
                text = text.str.strip_chars().str.strip_chars("\0\u200b\ufeff")
                return text.str.replace(ESCAPED.pattern, "$1").replace(list(GAPS), None)
            return text.replace(dict(self.renamed)) if self.renamed else text
        if self.kind == "truth":
            words = text.str.strip_chars().str.to_lowercase()
            return words.replace_strict({"true": True, "false": False}, default=None)
        if self.kind == "date":
            moments = parse_dates(text, self.formats, self.order)
            return (
                moments if any("%M" in pattern for pattern in self.formats) else moments.dt.date()
            )
        if self.kind == "time":
            parts = text.str.extract_groups(r"^\s*(\d+):(\d+)(?::([\d.]+))? ?([AaPp])?").struct
            hours, minutes, seconds = (parts[i].cast(pl.Float64, strict=False) for i in range(3))
            afternoon = 12 * (parts[3].str.to_lowercase() == "p").cast(pl.Int8)
            total = (hours % 12 + afternoon).fill_null(hours) * 3600 + minutes * 60
            total += seconds.fill_null(0)
            return (total * 1e6).round().cast(pl.Int64, strict=False).cast(pl.Duration("us"))
        if not self.plain:
            text = _bare_number(text, self.decimal)
        if self.kind == "whole":
            return text.cast(pl.Int64, strict=False)
        if self.decimal == ",":
            text = text.str.replace(",", ".", literal=True)
        return text.cast(pl.Float64, strict=False).fill_nan(None)


def _bare_number(text: pl.Expr, decimal: str) -> pl.Expr:
    """Without units, grouping or accountants' signs."""
    text = text.str.normalize("NFKC").str.replace("−", "-", literal=True).str.strip_chars()
    negative = text.str.contains(r"^[^\d]*[-(]|\d-")
    digits = text.str.extract(r"([.,]?\d(?:[\d.,'’]| \d)*(?:[eE][-+]?\d+)?|(?i:inf))")
    digits = digits.str.replace_all("[ '’.]" if decimal == "," else "[ '’,]", "")
    # Neither #DIV/0! nor "under 5" is a number.
    digits = pl.when(
        text.str.contains(r"^[-+( ]*([A-Z]{0,3}[$€£¥₹₩ ][-+( ]*)?([.,]?\d|(?i:inf))")
    ).then(digits)
    return pl.when(negative).then("-" + digits).otherwise(digits)


def parse_dates(text: pl.Expr, formats: Sequence[str], order: str) -> pl.Expr:
    """Moments in UTC from text in any of the formats, with `order` settling %1 and %2."""
    first, second = ("%d", "%m") if order == "dmy" else ("%m", "%d")
    text = text.str.strip_chars()
    # %Y would take the 24 of 1/2/24 for a year, so the short form is tried first.
    return pl.coalesce(
        text.str.to_datetime(
            pattern.replace("%1", first).replace("%2", second),
            time_unit="us",
            strict=False,
            cache=False,
        ).dt.replace_time_zone(None)
        for pattern in sorted(formats, key=lambda pattern: ("%y" not in pattern, pattern))
    )


def without_missing(cells: pl.DataFrame, missing: Sequence[str]) -> pl.DataFrame:
    """The cells, with the user's own spellings of a missing value made null."""
    if not missing:
        return cells
    text = pl.all().str.strip_chars()
    numbers = pl.Series(missing).cast(pl.Float64, strict=False).drop_nulls().implode()
    gap = text.is_in(list(missing)) | text.cast(pl.Float64, strict=False).is_in(numbers)
    return cells.select(pl.when(~gap.fill_null(False)).then(pl.all()))


def convert(
    cells: pl.DataFrame,
    readings: dict[str, Reading],
    tried: dict[str, tuple[Reading, pl.Series]] | None = None,
) -> pl.DataFrame:
    """The typed frame. A column that was `tried` with the right reading is not read again."""
    typed = {
        name: values
        for name, (guess, values) in (tried or {}).items()
        if readings.get(name) == guess
    }
    # Columns read alike share one expression, which keeps wide tables quick. They are named
    # by position, since polars takes a name like ^a$ or * for a pattern.
    alike: defaultdict[tuple[Reading, str], list[int]] = defaultdict(list)
    for position, name in enumerate(cells.columns):
        if name in typed or (reading := readings.get(name)) is None:
            continue
        if reading == Reading("label"):
            typed[name] = cells.to_series(position)
        else:
            alike[reading, name if reading.kind in ("date", "time") else ""].append(position)
    if alike:
        columns = (own.convert(pl.nth(group)).name.keep() for (own, _), group in alike.items())
        typed |= {column.name: column for column in cells.select(columns)}
    return pl.DataFrame([typed[name].alias(name) for name in readings])
