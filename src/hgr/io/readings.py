"""From a survey of each column to the one way it is read, or to the question that settles it."""

import math
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace

from hgr.base.text import listed
from hgr.core.frames import Notation, find_name
from hgr.core.schema import BLANK, Column, Schema
from hgr.errors import InputError
from hgr.io.conversion import Reading
from hgr.io.options import ReadOptions, note
from hgr.io.spellings import GAPS, PADDED, Form, label_key, tidy
from hgr.io.survey import DAY_FIRST, EITHER_FIRST, MONTH_FIRST, Survey

_ORDERS = (DAY_FIRST, MONTH_FIRST, EITHER_FIRST)
_MANY_VALUES = 30  # more than any list of chromosomes, grades or sizes


@dataclass
class _Judge:
    """Decides each column with the whole file as evidence."""

    surveys: dict[str, Survey]
    options: ReadOptions
    separator: str
    file: str
    fitted: dict[str, Column]  # how a schema has each column
    seen: set[Form] = field(default_factory=set)
    merged: dict[str, str] = field(default_factory=dict)
    apart: dict[str, str] = field(default_factory=dict)
    padded: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for found in self.surveys.values():
            if not any(form.kind in ("text", "code") for form in found.forms):
                self.seen.update(found.forms)

    def reading(self, name: str, forced: str | None) -> Reading:
        """The reading, with a record of it. Units must be those of the fit, unless `forced`."""
        before, options = self._notation(name), self.options
        lenient = forced == "numeric" or before.lenient
        reading = self._reading(name, forced or ("numeric" if lenient else None))
        notation = Notation(
            None,
            None,
            None,
            (*options.missing,),
            lenient,
            options.ignore_case,
            options.exact_labels,
        )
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
            self.padded[name] = f"codes like {found.examples[PADDED]!r} make every cell a label"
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
        odd = [form for form in forms if form.kind != kind or form.unit not in ("", unit)]
        odd_count = sum(found.forms[form] for form in odd)
        measured = count > _MANY_VALUES or any(form.style for form in forms if form not in odd)
        if measured and (odd_count * 3 <= count or all(form.kind == kind for form in odd)):
            usual = next(form for form in forms if (form.kind, form.unit) == (kind, unit))
            cell = found.examples[odd[0]]
            raise InputError(
                f"Column {name!r} of {self.file} holds {kind}s like {found.examples[usual]!r} but "
                f"also {cell!r}: pass --missing {cell!r} if that means no value, or "
                f"--numeric {name!r} or --categorical {name!r}."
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
                self.merged.setdefault(name, f"{label!r} is read as {first!r}")
            elif (other := by_letters.setdefault(label.casefold(), label)) != label:
                self.apart.setdefault(name, f"{label!r} and {other!r} are kept apart")
        return usual

    def tell(self) -> None:
        """One note for each kind of doubt, however many columns raised it."""
        for doubts, remedy in [
            (self.merged, "--exact-labels keeps such spellings apart"),
            (self.apart, "--ignore-case merges such labels"),
            (self.padded, "--numeric reads it as numbers"),
        ]:
            for name, what in list(doubts.items())[:1]:
                more = f" (and likewise in {len(doubts) - 1} more)" if len(doubts) > 1 else ""
                note(f"{self.file}: in column {name!r}{more}, {what}; {remedy}.")


def decide(
    surveys: dict[str, Survey],
    unnamed: Collection[str],
    options: ReadOptions,
    separator: str,
    file: str,
    schema: Schema | None = None,
) -> dict[str, Reading]:
    """A reading for each column that is wanted. Those with neither name nor values are not."""
    fitted, names = {}, list(surveys)
    for column in schema or ():
        with suppress(InputError):  # whoever needs the column will say so
            fitted[column.name if column.name in surveys else find_name(column.name, names)] = (
                column
            )
    judge = _Judge(surveys, options, separator, file, fitted)
    readings = {
        name: judge.reading(name, forced)
        for name, forced in options.wanted(list(surveys)).items()
        if name not in unnamed or any(form.kind != "gap" for form in surveys[name].forms)
    }
    judge.tell()
    return readings
