"""What one cell of text spells: a number, a date, a truth value, a gap or a label."""

import re
import unicodedata
from functools import lru_cache
from typing import Literal, NamedTuple

# These mean "no value" wherever they stand.
GAPS = frozenset({
    "", "?", "N/A", "n/a", "NaN", "nan", "NaT", "NULL", "<NA>", "\\N", "#N/A", "#DIV/0!",
    "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!",
})  # fmt: skip
# These do among numbers and dates, in any letter case. Among labels, NA may be Namibia.
_GAP_WORDS = frozenset(gap.lower() for gap in GAPS) | {
    "na", "n.a.", "n.a", "none", "nil", "missing", "unknown", "not available", "n.d.", "nd",
    "k.a.", "-", "--", "---", "–", "—", ".", "..", "...", "#na", "#nv", "-nan", "0000-00-00",
    "0000-00-00 00:00:00",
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

_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]*"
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
]
_DAY_PATTERNS = [(re.compile(pattern), template) for pattern, template in _DAYS]
_CLOCK = re.compile(
    r"(?P<gap>T|,? )\d\d?:\d\d(?P<seconds>:\d\d(\.\d+)?)?(?P<half> ?[AaPp][Mm])?"
    r"(?P<zone> ?(Z|UTC|[-+]\d\d(:?\d\d)?))?"
)
_TIME = re.compile(r"\d{1,3}:[0-5]\d(:[0-5]\d(\.\d+)?)?( ?[AaPp][Mm])?")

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
    if lower in _GAP_WORDS:
        return Form("gap")
    if lower in ("true", "false"):
        return Form("truth")
    if lower.lstrip("+-") in ("inf", "infinity"):
        return Form("number", "float", plain=text == cell)
    if (number := _NUMBER.fullmatch(text)) and (form := _number_form(number, cell)):
        return form
    if pattern := _date_format(text):
        return Form("date", pattern)
    if _TIME.fullmatch(text):
        return Form("time")
    return Form("code" if _CODE.fullmatch(text) else "text")


def _number_form(number: re.Match[str], cell: str) -> Form | None:
    digits = number["digits"]
    point, comma = _WITH_POINT.fullmatch(digits), _WITH_COMMA.fullmatch(digits)
    if not (point or comma) or not digits.isascii() or cell.count("(") != cell.count(")"):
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
        if clock := _CLOCK.fullmatch(text, day.end()):
            half, zone = clock["half"] or "", clock["zone"] or ""
            return "".join([
                day.expand(template),
                clock["gap"],
                "%I:%M" if half else "%H:%M",
                ":%S%.f" if clock["seconds"] else "",
                re.sub(r"\w+", "%p", half),
                re.sub(r"[-+].*", "%#z", zone),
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
