"""What a cell of text spells (a number, a date, a truth value, a gap or a label), and its value."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

import polars as pl

from hgr.core.frames import Notation

# These mean "no value" wherever they stand.
GAPS = frozenset({
    "", "?", "N/A", "n/a", "NaN", "nan", "NaT", "NULL", "<NA>", "\\N", "#N/A", "#DIV/0!",
    "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!",
})  # fmt: skip
# These do among numbers and dates, in any letter case. Among labels, NA may be Namibia.
GAP_WORDS = frozenset(gap.lower() for gap in GAPS) | {
    "na", "n.a.", "n.a", "none", "nil", "missing", "unknown", "not available", "n.d.", "nd",
    "k.a.", "-", "--", "---", "–", "—", ".", "..", "...", "#na", "#nv", "-nan", "0000-00-00",
    "0000-00-00 00:00:00", ":",
}  # fmt: skip

# Text that a spreadsheet would run is written behind an apostrophe, and so is text that has one.
FORMULA = r"'*[=+\-@\t\r]"
ESCAPED = re.compile(f"^'({FORMULA})")

_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩]|(?:USD|EUR|GBP|CHF) )"
_NUMBER = re.compile(
    rf"(?P<open>\()?[-+]?(?P<currency>{_CURRENCY})? ?[-+(]?"
    r"(?P<digits>\d{1,3}(?:[ ']\d{3})+(?:[.,]\d+)?|[.,]?\d[\d.,]*)(?P<exponent>[eE][-+]?\d+)?\)?-?"
    r"(?P<unit> ?[%‰€$£]| ?°[CF]?| [^\W\d_][^\s\d.,]{0,7}[23]?|[kmcμ]?[gml]|lbs?|ms|min)?"
    r"(?(open)\)?)"
)
_WITH_POINT = re.compile(r"(\d*|[1-9]\d{0,2}((,\d\d)*,\d{3}|([, ']\d{3})+))(\.\d*)?")
_WITH_COMMA = re.compile(r"(\d*|[1-9]\d{0,2}([. ']\d{3})+)(,\d+)?")
_CODE = re.compile(r"[A-Z]+[-_/. ]?\d[\w./-]*|\d+[A-Z]\w*")
_LONGEST_WHOLE = 18  # digits that always fit an Int64

_MONTH = (
    "(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
# %1 and %2 stand for the day and the month, in an order that one cell may not settle.
_DAYS = [
    (r"[12]\d{3}([-/.])\d\d?\1\d\d?", r"%Y\1%m\1%d"),
    (r"\d\d?\.\d\d?\.[12]\d{3}", "%d.%m.%Y"),
    (r"\d\d\.\d\d\.\d\d", "%d.%m.%y"),
    (r"\d\d?([-/])\d\d?\1[12]\d{3}", r"%1\1%2\1%Y"),
    (r"\d\d?/\d\d?/\d\d", "%1/%2/%y"),
    (rf"\d\d?(\.?[- ]?){_MONTH}(,?[- ]?)[12]\d{{3}}", r"%d\1%B\2%Y"),
    (rf"\d\d?([- ]){_MONTH}\1\d\d", r"%d\1%B\1%y"),
    (rf"{_MONTH} \d\d?(,?) [12]\d{{3}}", r"%B %d\1 %Y"),
    (rf"[A-Z][a-z][a-z], \d\d? {_MONTH} [12]\d{{3}}", "%a, %d %B %Y"),
    (r"[12]\d{3}([-/M])(0[1-9]|1[0-2])$", r"%Y\1%m"),
    (r"(?:0?[1-9]|1[0-2])/(?:19|20)\d\d$", "%m/%Y"),
    (rf"{_MONTH}([- ])[12]\d{{3}}$", r"%B\1%Y"),
    (rf"[12]\d{{3}}([- ]){_MONTH}$", r"%Y\1%B"),
]
_DAY_PATTERNS = [(re.compile(pattern), template) for pattern, template in _DAYS]
# Where a name has several meanings, CST is that of RFC 2822, IST is India's and BST is Britain's.
_ZONES = {
    "Z": "+00", "UTC": "+00", "GMT": "+00", "WET": "+00", "WEST": "+01", "BST": "+01", "CET": "+01",
    "CEST": "+02", "EET": "+02", "EEST": "+03", "MSK": "+03", "WAT": "+01", "SAST": "+02",
    "EAT": "+03", "IST": "+0530", "SGT": "+08", "HKT": "+08", "JST": "+09", "KST": "+09",
    "AWST": "+08", "ACST": "+0930", "ACDT": "+1030", "AEST": "+10", "AEDT": "+11", "NZST": "+12",
    "NZDT": "+13", "BRT": "-03", "AST": "-04", "ADT": "-03", "EST": "-05", "EDT": "-04",
    "CST": "-06", "CDT": "-05", "MST": "-07", "MDT": "-06", "PST": "-08", "PDT": "-07",
    "AKST": "-09", "AKDT": "-08", "HST": "-10",
}  # fmt: skip
_PLACE = r"[A-Z][a-z]+(?:/[A-Za-z_-]+)+"  # Europe/Paris
_CLOCK = re.compile(
    r"(?P<gap>T|,? )\d\d?:\d\d(?P<seconds>:\d\d(\.\d+)?)?(?P<half> ?[AaPp][Mm])?"
    rf"(?:(?P<zone> ?({'|'.join(_ZONES)}|(GMT|UTC)?[-+]\d\d?(:?\d\d)?))|(?P<place> {_PLACE}))?"
)
_TIME = re.compile(r"\d{1,4}:[0-5]\d(:[0-5]\d(\.\d+)?)?( ?[AaPp][Mm])?")

Kind = Literal["gap", "number", "date", "time", "truth", "code", "text"]


class Form(NamedTuple):
    """A way to spell a cell.

    A number's `style` is its decimal mark: ".?" or ",?" where that may also group thousands,
    "float" for 1e5 or inf, and "" for a whole number. A date's is its format.
    """

    kind: Kind
    style: str = ""
    unit: str = ""
    plain: bool = True  # a number with only a sign, digits, one mark and an exponent


PADDED = Form("code", "0")  # 01234


def tidy(cell: str) -> str:
    """A label without stray blanks or a spreadsheet's escape, and with accents stored one way."""
    text = unicodedata.normalize("NFC", cell).replace("\xa0", " ").strip().strip("\0\u200b\ufeff")
    return text[1:] if text[:1] == "'" and ESCAPED.match(text) else text


@lru_cache(maxsize=4096)
def form_of(cell: str) -> Form:
    """How the cell is spelled."""
    if ESCAPED.match(cell):
        return Form("text")
    text = tidy(unicodedata.normalize("NFKC", cell)).replace("−", "-").replace("’", "'")
    lower = text.lower()
    if lower in GAP_WORDS or re.fullmatch(": [a-z]{1,3}", text):  # Eurostat flags its gaps too
        return Form("gap")
    if lower in ("true", "false"):
        return Form("truth")
    if lower.lstrip("+-") in ("inf", "infinity"):
        return Form("number", "float", plain=text == cell)
    if pattern := _date_format(text):  # first, or 1990 Jan would be a number and its unit
        return Form("date", pattern)
    if (number := _NUMBER.fullmatch(text)) and (form := _number_form(number, cell)):
        return form
    if _TIME.fullmatch(text):
        return Form("time")
    return Form("code" if _CODE.fullmatch(text) else "text")


def is_value(cell: str) -> bool:
    """Whether the cell is a number, a date or a time."""
    return form_of(cell).kind in ("number", "date", "time")


def names_day(pattern: str) -> bool:
    """Whether a date's format has a day, and not just a year and a month."""
    return "%d" in pattern or "%1" in pattern


def _number_form(number: re.Match[str], cell: str) -> Form | None:
    digits = number["digits"]
    point, comma = _WITH_POINT.fullmatch(digits), _WITH_COMMA.fullmatch(digits)
    if not (point or comma) or not digits.isascii() or cell.count("(") != cell.count(")"):
        return None
    if digits[-1] == "." and (number["unit"] or "")[1:2].isalpha():  # 1. White, 2. Black
        return None
    if re.match(r"0\d", cell.strip()):
        return PADDED
    if digits.isdigit() and len(digits) > _LONGEST_WHOLE:
        return Form("code")
    marks = re.sub(r"[^.,]", "", digits)
    if point and comma:
        style = (marks or "float") if number["exponent"] else marks and marks + "?"
    else:
        style = "." if point else ","
    unit = ((number["currency"] or "") + (number["unit"] or "")).strip()
    bare = cell.lstrip("+-") == digits + (number["exponent"] or "")
    return Form("number", style, unit, bare and len(re.sub(r"\d", "", digits)) == len(marks) < 2)


def _date_format(text: str) -> str | None:
    for pattern, template in _DAY_PATTERNS:
        if not (day := pattern.match(text)):
            continue
        if day.end() == len(text):
            return day.expand(template)
        clock = _CLOCK.fullmatch(text, day.end())
        if clock and (not clock["place"] or _is_zone(clock["place"].strip())):
            half = clock["half"] or ""
            return "".join([
                day.expand(template),
                clock["gap"],
                "%I:%M" if half else "%H:%M",
                ":%S%.f" if clock["seconds"] else "",
                re.sub(r"\w+", "%p", half),
                "%#z" if clock["zone"] else clock["place"] or "",
            ])  # fmt: skip
    return None


@lru_cache(maxsize=4096)
def label_key(label: str, ignore_case: bool = False) -> str:
    """What a label is, apart from letter width, a final period and, for a word, letter case.

    Short or repetitive labels keep their case, since AA, Aa and aa are three genotypes.
    """
    text = re.sub(r"(?<=[^\W\d])\.$", "", unicodedata.normalize("NFKC", label))
    folded = text.casefold()
    is_word = len(set(filter(str.isalpha, folded))) >= 3 or folded == "no"
    usual_case = text in (text.lower(), text.upper(), text.title(), text.capitalize())
    return folded if ignore_case or (is_word and usual_case) else text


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
            has_clock = any("%M" in pattern for pattern in self.formats)
            return moments if has_clock else moments.dt.date()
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

    def parsed(pattern: str) -> pl.Expr:
        cells = _with_offset(text) if "%#z" in pattern else text
        if not names_day(pattern):
            cells, pattern = "01 " + cells, "%d " + pattern
        pattern = pattern.replace("%1", first).replace("%2", second)
        moments = cells.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
        if place := re.search(f" ({_PLACE})$", pattern):
            local = moments.dt.replace_time_zone(
                place[1], ambiguous="earliest", non_existent="null"
            )
            moments = local.dt.convert_time_zone("UTC")
        return moments.dt.replace_time_zone(None)

    # %Y would take the 24 of 1/2/24 for a year, so the short form is tried first.
    return pl.coalesce(map(parsed, sorted(formats, key=lambda own: ("%y" not in own, own))))


def _with_offset(text: pl.Expr) -> pl.Expr:
    """With a final CET or GMT+5:30 written as +01 or +05:30."""
    text = text.str.replace(r" ?(?:GMT|UTC)?([-+])(\d(?::?\d\d)?)$", "${1}0${2}")
    text = text.str.replace(r" ?(?:GMT|UTC)?([-+][\d:]+)$", "${1}")
    offset = text.str.extract(r"([A-Z]+)$").replace_strict(_ZONES, default=None)
    return (text.str.replace(r" ?[A-Z]+$", "") + offset).fill_null(text)


def _is_zone(name: str) -> bool:
    try:
        pl.Series(dtype=pl.Datetime).dt.replace_time_zone(name)
    except pl.exceptions.PolarsError:
        return False
    return True


def without_missing(cells: pl.DataFrame, missing: Sequence[str]) -> pl.DataFrame:
    """The cells, with the user's own spellings of a missing value made null."""
    if not missing:
        return cells
    text = pl.all().str.strip_chars()
    numbers = pl.Series(missing).cast(pl.Float64, strict=False).drop_nulls().implode()
    gap = text.is_in(list(missing)) | text.cast(pl.Float64, strict=False).is_in(numbers)
    return cells.select(pl.when(~gap.fill_null(False)).then(pl.all()))


Tried = dict[str, tuple[Reading, pl.Series]]  # a guess at a column's reading, and its values


def convert(
    cells: pl.DataFrame, readings: dict[str, Reading], tried: Tried | None = None
) -> pl.DataFrame:
    """The typed frame. A column that was `tried` with the right reading is not read again."""
    guesses = (tried or {}).items()
    typed = {name: values for name, (guess, values) in guesses if readings.get(name) == guess}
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
