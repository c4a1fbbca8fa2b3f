"""The spellings found in each column of text. Surveys add, so a file can be typed part by part."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from hgr.io.spellings import Form, form_of

MOST_LABELS = 2000  # a column with more is not searched for two spellings of one word
_ONE_BY_ONE = 200  # more distinct cells than this are judged by one cell of each shape
_MOST_SHAPES = 500
_THOUSANDS = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"

DAY_FIRST, MONTH_FIRST, EITHER_FIRST = (Form("date", order) for order in ("dmy", "mdy", "?"))


@dataclass
class Survey:
    """What a column's cells look like."""

    forms: Counter[Form] = field(default_factory=Counter)  # about how many distinct cells each has
    examples: dict[Form, str] = field(default_factory=dict)
    labels: Counter[str] | None = field(default_factory=Counter)  # None once there are too many

    def add(self, form: Form, example: str, count: int = 1) -> None:
        self.forms[form] += count
        self.examples.setdefault(form, example)

    def __add__(self, other: "Survey") -> "Survey":
        labels = None
        if self.labels is not None and other.labels is not None:
            labels = self.labels + other.labels
        return Survey(
            self.forms | other.forms,
            other.examples | self.examples,
            labels if labels is None or len(labels) <= MOST_LABELS else None,
        )


def without_missing(cells: pl.DataFrame, missing: Sequence[str]) -> pl.DataFrame:
    """The cells, with the user's own spellings of a missing value made null."""
    if not missing:
        return cells
    text = pl.all().str.strip_chars()
    numbers = pl.Series(missing).cast(pl.Float64, strict=False).drop_nulls().implode()
    gap = text.is_in(list(missing)) | text.cast(pl.Float64, strict=False).is_in(numbers)
    return cells.select(pl.when(~gap.fill_null(False)).then(pl.all()))


def survey(cells: pl.DataFrame) -> dict[str, Survey]:
    """A survey of every column."""
    numbers = cells.select(pl.all().cast(pl.Float64, strict=False))
    return {text.name: _survey(text, number) for text, number in zip(cells, numbers, strict=True)}


def _survey(text: pl.Series, number: pl.Series) -> Survey:
    found = Survey()
    unread = number.null_count()
    if unread > text.null_count():
        others = text if unread == len(text) else text.filter(number.is_null())
        _survey_others(others.drop_nulls(), found)
    if unread < len(text):
        if unread:
            text, number = text.filter(number.is_not_null()), number.drop_nulls()
        _survey_numbers(text, number, found)
    return found


def _survey_numbers(text: pl.Series, number: pl.Series, found: Survey) -> None:
    """Cells that polars reads as numbers need only a few witnesses."""
    variety = len(set(number.head(_ONE_BY_ONE).to_list()))
    witnesses = [text[number.arg_max() or 0], text[number.arg_min() or 0]]
    zeros = text.str.starts_with("0")
    if zeros.any():
        padded = text.filter(zeros).str.contains(r"^0\d")
        witnesses += text.filter(zeros).filter(padded).head(1).to_list()
    pointed = text.str.contains_any([".", "e", "E", "n", "N"])
    if pointed.any():
        fractions = text.filter(pointed)
        witnesses.append(fractions[0])
        if form_of(fractions[0]).style != ".":
            witnesses += (
                fractions.filter(
                    fractions.str.contains(r"[.eE]") & ~fractions.str.contains(_THOUSANDS)
                )
                .head(1)
                .to_list()
            )
    if not pointed.all():
        witnesses.append(text[(~pointed).arg_max() or 0])
    for form, cell in {form_of(cell): cell for cell in witnesses}.items():
        found.add(form, cell, variety)


def _survey_others(text: pl.Series, found: Survey) -> None:
    counts = text.alias("cell").value_counts()
    found.labels = Counter(dict(counts.iter_rows())) if len(counts) <= MOST_LABELS else None
    distinct = counts["cell"]
    if len(distinct) <= _ONE_BY_ONE:
        witnesses = [(cell, 1) for cell in sorted(distinct)]
    else:
        cell = pl.col("cell")
        shape = cell.str.replace_many(list("012345678"), ["9"] * 9)
        shapes = counts.group_by(shape.alias("shape"), zero=cell.str.contains(r"^\D*0"))
        ranked = shapes.agg(cell.max(), pl.len()).sort("len", "cell", descending=True)
        witnesses = ranked.select("cell", "len").head(_MOST_SHAPES).rows()
        if len(ranked) > _MOST_SHAPES:
            found.add(Form("text"), ranked["cell"][-1], int(ranked["len"][_MOST_SHAPES:].sum()))
    for example, count in witnesses:
        found.add(form_of(example), example, count)
    if formats := [form.style for form in found.forms if form.kind == "date"]:
        _survey_dates(distinct, formats, found)


def _survey_dates(text: pl.Series, formats: list[str], found: Survey) -> None:
    """Find whether the day or the month comes first, and cells such as 2024-02-30."""
    cell = pl.col("cell")
    dates = text.to_frame().with_columns(dmy=parse_dates(cell, formats, "dmy"))
    day_first = month_first = pl.col("dmy")
    if any("%1" in pattern for pattern in formats):
        dates = dates.with_columns(mdy=parse_dates(cell, formats, "mdy"))
        month_first = pl.col("mdy")
        for form, condition in [
            (DAY_FIRST, day_first.is_not_null() & month_first.is_null()),
            (MONTH_FIRST, day_first.is_null() & month_first.is_not_null()),
            (EITHER_FIRST, day_first != month_first),
        ]:
            for example in dates.filter(condition)["cell"].sort().head(1):
                found.add(form, example, 0)
    failed = dates.filter(day_first.is_null() & month_first.is_null())["cell"]
    for example in failed.sort().head(_MOST_SHAPES):
        if form_of(example).kind == "date":
            found.add(Form("text"), example)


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
