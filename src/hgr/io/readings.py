"""From the spellings in each column to the one way it is read, or to the question that settles it.

Surveys of spellings add, so a file can be typed part by part.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from hgr.base.text import listed
from hgr.base.threads import spans, thread_map
from hgr.core.frames import Notation, find_name
from hgr.core.schema import BLANK, Column, Schema
from hgr.errors import InputError
from hgr.io.options import ReadOptions, note
from hgr.io.spellings import (
    GAPS,
    PADDED,
    Form,
    Reading,
    Tried,
    form_of,
    label_key,
    names_day,
    parse_dates,
    tidy,
)

MOST_LABELS = 2000  # a column with more is not searched for two spellings of one word
_ONE_BY_ONE = 200  # more distinct cells than this are judged by one cell of each shape
_MOST_SHAPES = 2000
_STACKED_CELLS = 200_000
_STACKED_ROWS = 20_000
_PROBES = 8
_PLAIN = re.compile(r"[-+]?(0|[1-9][0-9]{0,17})((?P<mark>[.,])[0-9]+([eE][-+]?[0-9]+)?)?")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_WHOLE, _POINT, _COMMA = Reading("whole"), Reading("number"), Reading("number", ",")

DAY_FIRST, MONTH_FIRST, EITHER_FIRST = (Form("date", order) for order in ("dmy", "mdy", "?"))
_ORDERS = (DAY_FIRST, MONTH_FIRST, EITHER_FIRST)
_REMEDIES = {
    "merged": "--exact-labels keeps such spellings apart",
    "apart": "--ignore-case merges such labels",
    "padded": "--numeric reads it as numbers",
}
_MANY_VALUES = 30  # more than any list of chromosomes, grades or sizes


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


def survey(cells: pl.DataFrame) -> tuple[dict[str, Survey], Tried]:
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
        for span in spans(len(columns), 1 + _STACKED_CELLS // height * (height < _STACKED_ROWS))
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
) -> Tried:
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
    if len(found) == 1:
        cells = text if chosen is None else text.filter(chosen)
        _survey_distinct(cells.value_counts(name="len").drop_nulls(), found[0])
        return
    column = pl.int_range(len(text), dtype=pl.UInt32) // (len(text) // len(found))
    rows = text.to_frame().lazy().with_columns(column=column)
    rows = rows if chosen is None else rows.filter(chosen)
    counts = rows.group_by(pl.all()).len().drop_nulls().collect(engine="in-memory")
    for (j,), own in counts.partition_by("column", as_dict=True, include_key=False).items():
        _survey_distinct(own, found[j])


def _survey_distinct(counts: pl.DataFrame, found: Survey) -> None:
    found.labels = Counter(dict(counts.rows())) if len(counts) <= MOST_LABELS else None
    if found.labels is not None and len(counts) <= _ONE_BY_ONE:
        examples = [(cell, 1) for cell in sorted(found.labels)]
    else:
        cell = pl.col("cell")
        shape = cell.str.replace_many(list("012345678"), ["9"] * 9)
        shapes = counts.group_by(shape.alias("shape"), zero=cell.str.contains(r"^\D*0"))
        ranked = shapes.agg(cell.max(), pl.len()).sort("len", "cell", descending=True)
        examples = ranked.select("cell", "len").head(_MOST_SHAPES).rows()
        if len(ranked) > _MOST_SHAPES:
            found.add(Form("text"), ranked["cell"][-1], int(ranked["len"][_MOST_SHAPES:].sum()))
    for example, count in examples:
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


class ColumnJudge:
    """Decides how each column is read, with the whole file as evidence."""

    def __init__(
        self, surveys: dict[str, Survey], options: ReadOptions, separator: str, file: str
    ) -> None:
        self.surveys, self.options, self.separator, self.file = surveys, options, separator, file
        self.seen: set[Form] = set()
        for found in surveys.values():
            if not any(form.kind in ("text", "code") for form in found.forms):
                self.seen.update(found.forms)
        self.fitted: dict[str, Column] = {}  # how a schema has each column
        self.remarks: dict[str, dict[str, str]] = {kind: {} for kind in _REMEDIES}

    def readings(
        self, unnamed: Collection[str] = (), schema: Schema | None = None
    ) -> dict[str, Reading]:
        """A reading for each column that is wanted. Those with neither name nor values are not."""
        surveys, names = self.surveys, list(self.surveys)
        for column in schema or ():
            with suppress(InputError):  # whoever needs the column will say so
                name = column.name if column.name in surveys else find_name(column.name, names)
                self.fitted[name] = column
        readings = {
            name: self._recorded(name, forced)
            for name, forced in self.options.wanted(names).items()
            if name not in unnamed or any(form.kind != "gap" for form in surveys[name].forms)
        }
        for kind, remarks in self.remarks.items():  # one note each, however many columns raised it
            for name, what in list(remarks.items())[:1]:
                more = f" (and likewise in {len(remarks) - 1} more)" if len(remarks) > 1 else ""
                note(f"{self.file}: in column {name!r}{more}, {what}; {_REMEDIES[kind]}.")
        return readings

    def _recorded(self, name: str, forced: str | None) -> Reading:
        """The reading, with a record of it. Units must be those of the fit, unless `forced`."""
        before, options = self._notation(name), self.options
        lenient = forced == "numeric" or before.lenient
        reading = self._reading(name, forced or ("numeric" if lenient else None))
        notation = replace(options.notation, lenient=lenient)
        if reading.kind in ("whole", "number"):
            examples = self.surveys[name].examples
            forms = {form: cell for form, cell in examples.items() if form.kind == "number"}
            units = {form.unit: cell for form, cell in forms.items()}
            if not forced:
                self._check_units(name, units, before.units)
            marked = options.decimal or {form.style for form in forms} - {"", "float"}
            decimal = reading.decimal if marked else None
            notation = replace(notation, units=tuple(sorted(units)), decimal=decimal)
        elif any("%1" in pattern for pattern in reading.formats):
            notation = replace(notation, dates=reading.order)
        return replace(reading, notation=notation)

    def _notation(self, name: str) -> Notation:
        return (name in self.fitted and self.fitted[name].notation) or Notation()

    def _known(self, name: str) -> list[str]:
        levels = self.fitted[name].levels if name in self.fitted else ()
        return [level for level in levels if isinstance(level, str) and level != BLANK]

    def _check_units(self, name: str, found: dict[str, str], known: tuple[str, ...] | None) -> None:
        if not known:
            return
        # A bare number is in the fit's unit, except that a spreadsheet also writes 90% as 0.9.
        allowed = {*known, *[""] * (known != ("%",) or "%" in found)}
        for unit in sorted(found.keys() - allowed):
            before = f"in {listed(filter(None, known))}" if any(known) else "with no unit"
            raise InputError(
                f"Column {name!r} of {self.file} holds {found[unit]!r}, but it was fitted "
                f"{before}: convert it, or pass --numeric {name!r} to take the numbers as they are."
            )

    def _reading(self, name: str, forced: str | None) -> Reading:
        found = self.surveys[name]
        forms = [form for form in found.forms if form.kind != "gap"]
        kinds = {form.kind for form in forms}
        numbers = [form for form in forms if form.kind == "number"]
        units = {form.unit for form in numbers} - {""}
        if forced == "categorical" or self._known(name):
            return self._labels(name)
        if forced == "numeric" and "date" not in kinds and kinds != {"time"}:
            return replace(self._numbers(name, numbers), kind="number")
        if kinds == {"number"} and len(units) <= 1:
            return self._numbers(name, numbers)
        if kinds == {"date"} or (forced and "date" in kinds):
            return self._dates(name)
        if kinds == {"time"}:
            return Reading("time")
        if kinds == {"truth"}:
            return Reading("truth")
        # Numbers beside codes like V57 or 01234 are codes too, unless those may be typing errors.
        codes = sum(found.forms[form] for form in forms if form.kind == "code")
        many = sum(found.forms[form] for form in numbers) > _MANY_VALUES
        fractions = any(form.style for form in numbers)
        if not codes or (codes <= 2 and many and (fractions or PADDED not in forms)):
            self._refuse_spoiled(name, forms)
        elif (many or codes > _MANY_VALUES) and set(forms) - set(numbers) == {PADDED}:
            code = found.examples[PADDED]
            self.remarks["padded"][name] = f"codes like {code!r} make every cell a label"
        return self._labels(name)

    def _refuse_spoiled(self, name: str, forms: list[Form]) -> None:
        """A few odd cells among many values must not turn the values into labels unasked."""
        found = self.surveys[name]
        votes: Counter[tuple[str, str]] = Counter()
        for form in forms:
            votes[form.kind, form.unit] += found.forms[form]
        if not votes or (leader := votes.most_common(1)[0])[0][0] not in ("number", "date"):
            return
        (kind, unit), count = leader
        if kind == "date" and not any(names_day(f.style) for f in forms if f.kind == "date"):
            return  # 2011-12 beside 2012-13 is a season
        odd = [form for form in forms if form.kind != kind or form.unit not in ("", unit)]
        odd_count = sum(found.forms[form] for form in odd)
        measured = count > _MANY_VALUES or any(form.style for form in forms if form not in odd)
        if measured and (odd_count * 3 <= count or all(form.kind == kind for form in odd)):
            usual = next(form for form in forms if (form.kind, form.unit) == (kind, unit))
            cell = found.examples[odd[0]]
            remedy = f"--missing {cell!r} if that means no value, or --numeric {name!r}"
            if odd[0].kind == "number":  # flags, as in 47.9 e, come in many columns at once
                alike = [
                    other
                    for other, own in self.surveys.items()
                    if other == name
                    or (
                        len({form.unit for form in own.forms}) > 1
                        and all(form.kind in ("number", "gap") for form in own.forms)
                    )
                ]
                remedy = f"--numeric {','.join(alike)!r} to take the numbers without their marks,"
            raise InputError(
                f"Column {name!r} of {self.file} holds {kind}s like {found.examples[usual]!r} but "
                f"also {cell!r}: pass {remedy} or --categorical {name!r}."
            )

    def _numbers(self, name: str, forms: list[Form]) -> Reading:
        styles = {form.style for form in forms} - {""}
        decimal = self._decimal(name, forms) if styles - {"float"} else "."
        fractions = {decimal, decimal + "?", "float"}
        plain = styles <= fractions and all(form.plain for form in forms)
        return Reading("number" if styles & fractions else "whole", decimal, plain)

    def _decimal(self, name: str, forms: list[Form]) -> str:
        examples = {form.style: self.surveys[name].examples[form] for form in forms}
        marks = examples.keys() & {".", ","}
        if len(marks) == 2:
            raise InputError(
                f"Column {name!r} of {self.file} has both decimal marks, in {examples['.']!r} and "
                f"{examples[',']!r}: correct the file, or pass --categorical {name!r}."
            )
        if self.options.decimal and marks - {self.options.decimal}:
            raise InputError(
                f"Column {name!r} of {self.file} holds {examples[marks.pop()]!r}, which does not "
                f"fit --decimal {self.options.decimal!r}."
            )
        marks = marks or {form.style for form in self.seen if form.kind == "number"} & {".", ","}
        if self.options.decimal or len(marks) == 1:
            return self.options.decimal or marks.pop()
        # Fields split by commas go with a decimal point, and so does a column of 1.250s.
        usual, before = {",": ".", ";": ","}.get(self.separator), self._notation(name).decimal
        if before and usual in (None, before):
            return before
        if not before and (usual == "." or (usual is None and examples.keys() == {".?"})):
            return "."
        raise InputError(
            f"{examples.get('.?') or examples[',?']!r} in column {name!r} of {self.file} may have "
            "decimals or thousands: name the decimal mark with --decimal '.' or --decimal ','."
        )

    def _dates(self, name: str) -> Reading:
        found = self.surveys[name]
        formats = tuple(f.style for f in found.forms if f.kind == "date" and f not in _ORDERS)
        own = {form.style: found.examples[form] for form in _ORDERS[:2] if form in found.forms}
        given: str | None = self.options.dates
        if len(own) == 2 or (given and own.keys() - {given}):
            raise InputError(
                f"The dates {' and '.join(map(repr, own.values()))} in column {name!r} of "
                f"{self.file} do not fit {f'--dates {given}' if given else 'one order'}: correct "
                f"that, or pass --categorical {name!r}."
            )
        orders = set(own) or {form.style for form in _ORDERS[:2] if form in self.seen}
        if len(orders) != 1:
            given = given or self._notation(name).dates
        if not given and len(orders) != 1 and EITHER_FIRST in found.forms:
            raise InputError(
                f"{found.examples[EITHER_FIRST]!r} in column {name!r} of {self.file} may have the "
                "day or the month first: pass --dates dmy or --dates mdy."
            )
        return Reading("date", formats=formats, order=given or min(orders, default="dmy"))

    def _labels(self, name: str) -> Reading:
        labels = self.surveys[name].labels
        if labels is None:
            return Reading("label", renamed=None)
        clean = {cell: tidy(cell) for cell in labels}
        usual = {} if self.options.exact_labels else self._usual_spellings(name, labels, clean)
        final = {cell: None if new in GAPS else usual.get(new, new) for cell, new in clean.items()}
        return Reading("label", renamed=tuple(pair for pair in final.items() if pair[0] != pair[1]))

    def _usual_spellings(
        self, name: str, labels: Counter[str], clean: dict[str, str]
    ) -> dict[str, str]:
        """For each other spelling of a label, the schema's or else the commonest."""
        known = set(self._known(name))
        rows = dict.fromkeys(known, math.inf)
        for cell, label in clean.items():
            if label not in GAPS:
                rows[label] = rows.get(label, 0) + labels[cell]
        firsts: dict[str, str] = {}
        by_letters: dict[str, str] = {}
        usual = {}
        for label in sorted(rows, key=lambda label: (-rows[label], label.isupper(), label)):
            first = firsts.setdefault(label_key(label, self.options.ignore_case), label)
            if label in known:
                by_letters[label.casefold()] = label
            elif first != label:
                usual[label] = first
                self.remarks["merged"].setdefault(name, f"{label!r} is read as {first!r}")
            elif (other := by_letters.setdefault(label.casefold(), label)) != label:
                self.remarks["apart"].setdefault(name, f"{label!r} and {other!r} are kept apart")
        return usual
