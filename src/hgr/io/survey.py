"""The spellings found in each column of text. Surveys add, so a file can be typed part by part."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from hgr.base.threads import spans, thread_map
from hgr.io.conversion import Reading, parse_dates
from hgr.io.spellings import Form, form_of

MOST_LABELS = 2000  # a column with more is not searched for two spellings of one word
_ONE_BY_ONE = 200  # more distinct cells than this are judged by one cell of each shape
_MOST_SHAPES = 2000
_STACKED_CELLS = 200_000
_PROBES = 8
_PLAIN = re.compile(r"[-+]?(0|[1-9][0-9]{0,17})((?P<mark>[.,])[0-9]+([eE][-+]?[0-9]+)?)?")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_WHOLE, _POINT, _COMMA = Reading("whole"), Reading("number"), Reading("number", ",")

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


def survey(cells: pl.DataFrame) -> tuple[dict[str, Survey], dict[str, tuple[Reading, pl.Series]]]:
    """A survey of every column, and the values of those that were tried as plain numbers.

    A few rows suggest a reading for each column. Only the cells that it fails on are looked at
    closely, so a wrong guess costs time and changes nothing.
    """
    found = {name: Survey() for name in cells.columns}
    if cells.is_empty():
        return found, {}
    height = cells.height
    probes = zip(*map(cells.row, range(0, height, 1 + height // _PROBES)), strict=True)
    alike: defaultdict[Reading | None, list[pl.Series]] = defaultdict(list)
    for column, probe in zip(cells.get_columns(), probes, strict=True):
        alike[_guess(probe, found[column.name])].append(column)
    # Short columns are stacked into one, since a call to polars costs as much as 5,000 cells.
    stacks = [
        (guess, columns[span])
        for guess, columns in alike.items()
        for span in spans(len(columns), 1 + _STACKED_CELLS // height)
    ]
    parallel = height * cells.width > _STACKED_CELLS
    tried = thread_map(lambda stack: _survey_stack(*stack, found), stacks, parallel=parallel)
    return found, {name: values for stack in tried for name, values in stack.items()}


def _guess(cells: tuple[str | None, ...], found: Survey) -> Reading | None:
    """The plain numbers that these cells suggest, or None for anything else."""
    guess = _WHOLE
    for cell in cells:
        if cell is None:
            continue
        if not (plain := _PLAIN.fullmatch(cell)):
            if form_of(cell).kind != "gap":
                return None
        elif mark := plain["mark"]:
            guess = _POINT if mark == "." else _COMMA
            if not _THOUSANDS.fullmatch(cell):
                found.add(Form("number", mark), cell, 0)
                break
    return guess


def _survey_stack(
    guess: Reading | None, columns: list[pl.Series], surveys: dict[str, Survey]
) -> dict[str, tuple[Reading, pl.Series]]:
    height, found = len(columns[0]), [surveys[column.name] for column in columns]
    text = pl.concat([column.alias("cell") for column in columns], rechunk=len(columns) > 1)
    if guess is None:
        _survey_cells(text, None, found)
        return {}
    cell, values = pl.col("cell"), pl.col("values")
    odd = values.is_null() | cell.is_between(pl.lit("00"), pl.lit("0:"))  # 0 and then a digit
    if guess == _COMMA:
        odd |= cell.str.contains(".", literal=True)
    unsettled = np.array([guess != _WHOLE and not own.forms for own in found])
    if unsettled.any():  # so far all like 1.200: any other number may settle the mark
        odd |= pl.lit(pl.Series(unsettled.repeat(height))) & ~cell.str.contains(
            f"^{_THOUSANDS.pattern}$"
        )
    query = text.to_frame().lazy().with_columns(values=guess.convert(cell))
    numbers, others = query.select(values, odd=odd.fill_null(True)).collect(engine="in-memory")
    is_other = others.to_numpy().reshape(-1, height)
    tops = np.arange(len(found)) * height
    firsts = tops + is_other.argmin(axis=1)
    spread = tops[:, None] + np.arange(0, height, 1 + height // _ONE_BY_ONE)
    sample = np.sort(numbers.gather(spread.ravel()).to_numpy().reshape(spread.shape), axis=1)
    varieties = (1 + (sample[:, 1:] > sample[:, :-1]).sum(axis=1)).tolist()
    for j, example in enumerate(text.gather(firsts).to_list()):
        if not is_other.flat[firsts[j]]:
            style = "" if guess == _WHOLE else guess.decimal + "?" * int(unsettled[j])
            found[j].add(Form("number", style), example, varieties[j])
    if is_other.sum() > text.null_count():
        _survey_cells(text, others, found)
    return {c.name: (guess, numbers.slice(j * height, height)) for j, c in enumerate(columns)}


def _survey_cells(text: pl.Series, chosen: pl.Series | None, found: list[Survey]) -> None:
    """Look at the distinct cells of each stacked column, or at the chosen ones."""
    rows = text.to_frame().lazy()
    if len(found) > 1:
        rows = rows.with_columns(
            column=pl.int_range(len(text), dtype=pl.UInt32) // (len(text) // len(found))
        )
    rows = rows if chosen is None else rows.filter(chosen)
    counts = rows.group_by(pl.all()).len().drop_nulls().collect(engine="in-memory")
    if len(found) == 1:
        _survey_distinct(counts, found[0])
        return
    for (j,), own in counts.partition_by("column", as_dict=True, include_key=False).items():
        _survey_distinct(own, found[j])


def _survey_distinct(counts: pl.DataFrame, found: Survey) -> None:
    found.labels = Counter(dict(counts.rows())) if len(counts) <= MOST_LABELS else None
    if found.labels is not None and len(counts) <= _ONE_BY_ONE:
        witnesses = [(cell, 1) for cell in sorted(found.labels)]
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
        _survey_dates(counts["cell"], formats, found)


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
