"""Text files as people save and type them."""

import csv
import datetime as dt
import io
import math
import warnings

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import hgr
from hgr.io import delimited
from hgr.io.options import ReadingNote

CLEAN = """\
name,kind,size,price,day,ok,code
Zoë A,red,1200,1234.5,2024-01-15,true,01234
"Bob, B",NA,35,0.25,2024-02-03,false,1234
Cy,None,4000,-12.75,2023-12-31,true,90210
Di,red,,3.5,2024-03-04,false,12345
"""
EXPECTED = pl.DataFrame(
    {
        "name": ["Zoë A", "Bob, B", "Cy", "Di"],
        "kind": ["red", "NA", "None", "red"],
        "size": [1200, 35, 4000, None],
        "price": [1234.5, 0.25, -12.75, 3.5],
        "day": [
            dt.date(*day) for day in [(2024, 1, 15), (2024, 2, 3), (2023, 12, 31), (2024, 3, 4)]
        ],
        "ok": [True, False, True, False],
        "code": ["01234", "1234", "90210", "12345"],
    }
)
HEADER, BODY = CLEAN.split("\n", 1)


def rewritten(separator=",", **dialect):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, **dialect).writerows(csv.reader(io.StringIO(CLEAN)))
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def read_text(text, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return hgr.read_table(path, **options)

    return read_text


@pytest.fixture
def column(read):
    def read_cells(*cells, separator=";", **options):
        lines = [f"{cell}{separator}k{row}\n" for row, cell in enumerate(cells)]
        return read(f"x{separator}key\n" + "".join(lines), **options)["x"].to_list()

    return read_cells


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank lines": "\n" + CLEAN.replace("\nCy", "\n\n   \n,,,,,,\nCy") + ",,,,,,\n\n",
    "tabs": rewritten("\t"),
    "bars": rewritten("|"),
    "blanks": rewritten(" ", quoting=csv.QUOTE_ALL).replace('" "', '"   "'),
    "all quoted": rewritten(quoting=csv.QUOTE_ALL),
    "blank after each separator": rewritten(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "decimal commas": rewritten(";").replace(".", ","),
    "thousands points": rewritten(";").replace(".", ",").replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200", '"1,200"').replace("1234.5", '"1,234.5"'),
    "stray blanks": CLEAN.replace("red", " red\xa0", 1).replace("35", " 35 ").replace("ok", "ok "),
    "separate accents": CLEAN.replace("ë", "e\u0308"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in rows alone": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "sep line": "sep=;\n" + rewritten(";"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "comment header": "# " + CLEAN,
    "TRUE": CLEAN.replace("true", "TRUE"),
    "n/a": CLEAN.replace(",,", ",n/a,"),
    "NA": CLEAN.replace(",,", ",NA,"),
    "spreadsheet error": CLEAN.replace(",,", ",#DIV/0!,").replace("1200", "1 200"),
}
NOTED = {
    "joined files": CLEAN.replace("\nCy", f"\n{HEADER}\nCy"),
    "title": "Sales, by day\n\n" + CLEAN,
    "padded title": "Sales,,,,,,\n,,,,,,\n" + CLEAN,
    "metadata": "# Exported: 2024-05-01\nSource,shop\n" + CLEAN,
    "group names": "who,who,what,what,when,when,when\n" + CLEAN,
    "units": f"{HEADER}\n,,cm,EUR,,,\n{BODY}",
    "totals": CLEAN + "Total,,5235,1225.5,,,\n",
    "totals and means": CLEAN + "Total,,5235,1225.5,,,\nMean,,1745,306.4,,,\nNote: net\n",
    "remarks": CLEAN + "\nSource: our shop\n",
    "pandas' row numbers": "".join(
        f"{row - 1 if row else ''},{line}\n" for row, line in enumerate(CLEAN.splitlines())
    ),
    "R's row numbers": HEADER
    + "".join(f'\n"{row + 1}",{line}' for row, line in enumerate(BODY.splitlines())),
    "letter case": CLEAN.replace("red", "RED", 1),
}


@pytest.mark.parametrize("variant", SAME)
def test_variants_read_as_the_clean_file(read, variant):
    with warnings.catch_warnings(action="error"):
        assert_frame_equal(read(SAME[variant]), EXPECTED)


@pytest.mark.parametrize("variant", NOTED)
def test_what_is_left_out_is_told(read, variant):
    with pytest.warns(ReadingNote):
        assert_frame_equal(read(NOTED[variant]), EXPECTED)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1e3", "2.5E-1", "+4", ".5", "-inf"], [1000, 0.25, 4, 0.5, -math.inf]),
        (["(12.5)", "3.25-", "−4.5", "１２.５"], [-12.5, -3.25, -4.5, 12.5]),
        (["$1,200.50", "-$3.00", "($4.00)"], [1200.5, -3, -4]),
        (["1 234,5 €", "0,25 €"], [1234.5, 0.25]),
        (["1'234.5", "1,23,456.75"], [1234.5, 123456.75]),
        (["12.5%", "7%"], [12.5, 7]),
        (["12.5 kg", "7 kg", "8"], [12.5, 7, 8]),
        (["1.5", "NaN", "-", "null", "None", "."], [1.5, None, None, None, None, None]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["12345678901234567890", "1"], ["12345678901234567890", "1"]),
        (["1", "2", "22", "X"], ["1", "2", "22", "X"]),
        (["250.83", "V57", "401.9", "428.1"], ["250.83", "V57", "401.9", "428.1"]),
        (["red", "#N/A", "NaN", "NA"], ["red", None, None, "NA"]),
        (["12:15 AM", "1:00 pm"], [dt.timedelta(minutes=15), dt.timedelta(hours=13)]),
        (["1. White", "2. Black", "1. White"], ["1. White", "2. Black", "1. White"]),
        (["1.2.3", "10.0.1"], ["1.2.3", "10.0.1"]),
        (["9:30", "26:00:30"], [dt.timedelta(hours=9.5), dt.timedelta(hours=26, seconds=30)]),
    ],
)
def test_spellings_of_values(column, cells, values):
    assert column(*cells) == values


@pytest.mark.parametrize(
    "pattern",
    ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%m-%Y",
     "%d %b %Y", "%d-%b-%y", "%d%b%Y", "%B %d, %Y"],
)  # fmt: skip
def test_spellings_of_dates(column, pattern):
    days = [dt.date(2024, 2, 3), dt.date(2023, 12, 31)]
    assert column(*(day.strftime(pattern) for day in days), "NA") == [*days, None]


@pytest.mark.parametrize(
    "cell",
    ["2024-01-15 13:30", "2024-01-15T13:30:00.000", "2024-01-15T13:30:00Z", "1/15/2024 1:30 PM",
     "2024-01-15 14:30:00+01:00", "2024-01-15 08:30:00 -0500", "2024-01-15 13:30:00 UTC"],
)  # fmt: skip
def test_moments_are_in_utc(column, cell):
    assert column(cell, "2024-01-16") == [
        dt.datetime(2024, 1, 15, 13, 30),
        dt.datetime(2024, 1, 16),
    ]


@pytest.mark.parametrize(
    ("cells", "named", "options", "values"),
    [
        (["01/02/2024", "03/04/2024"], "--dates dmy", {"dates": "mdy"},
         [dt.date(2024, 1, 2), dt.date(2024, 3, 4)]),
        (["1.200", "35"], "--decimal ','", {"decimal": ","}, [1200, 35]),
        (["1,200", "35"], "--decimal ','", {"decimal": ","}, [1.2, 35]),
        (["1.5", "2.5", "3.5", "<0.1"], "--missing '<0.1'", {"missing": "<0.1"},
         [1.5, 2.5, 3.5, None]),
        (["1.5", "2.5", "3.5", "about 4"], "--numeric 'x'", {"numeric": "X"},
         [1.5, 2.5, 3.5, None]),
        (["1.5 kg", "2.5 kg", "300 g"], "--categorical 'x'", {"categorical": "x"},
         ["1.5 kg", "2.5 kg", "300 g"]),
        (["2024-01-15", "2024-01-16", "2024-01-17", "2024-02-30"], "'2024-02-30'", {"numeric": "x"},
         [*(dt.date(2024, 1, day) for day in (15, 16, 17)), None]),
        (["1.5", "2,5"], "both decimal marks", {"categorical": "x"}, ["1.5", "2,5"]),
        (["13/01/2024", "01/13/2024"], "one order", {"missing": "01/13/2024"},
         [dt.date(2024, 1, 13), None]),
    ],
)  # fmt: skip
def test_ambiguity_names_the_option_that_settles_it(column, cells, named, options, values):
    with pytest.raises(hgr.InputError, match=named):
        column(*cells)
    assert column(*cells, **options) == values


def test_short_labels_keep_their_case_unless_told(column):
    with pytest.warns(ReadingNote, match="--ignore-case"):
        assert column("AA", "Aa", "aa", "AA") == ["AA", "Aa", "aa", "AA"]
    with pytest.warns(ReadingNote, match="'m' is read as 'M'"):
        assert column("M", "m", "M", "F.", "F", "F", ignore_case=True) == [*"MMMFFF"]


def test_one_typing_error_does_not_turn_numbers_into_labels(column):
    for typo in ("1O5", "05.3"):
        with pytest.raises(hgr.InputError, match=f"also '{typo}'"):
            column(*(i + 0.5 for i in range(100)), typo)
    with pytest.warns(ReadingNote, match="--numeric"):
        assert column(*range(90_000, 90_100), "02134")[-2:] == ["90099", "02134"]


def test_other_columns_settle_marks_and_order(read):
    frame = read("a;b;c;d\n1.200;0,5;01/02/2024;25/12/2024\n35;1,5;03/04/2024;01/01/2024\n")
    assert frame.row(0) == (1200, 0.5, dt.date(2024, 2, 1), dt.date(2024, 12, 25))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("a,b\n", "no rows"),
        ("a,b,a\n1,2,3\n", "more than one column named 'a'"),
        ("a,b,a \nx,y,z\n", "more than one column named 'a'"),
        ("a,b\n1,2\n3,4\n5,6,7\n8,9\n", "Line 4 of .* has 3 fields"),
        ('a,b\n1,2\n3,4\n5,"6\n8,9\n', "Line 4 of .* never closes"),
        ("a,b\nZoë,1\n".encode("cp1252"), "--encoding"),
        ("a,b\nZoë,1\n".encode("utf-16"), "--encoding"),
    ],
)
def test_bad_files_get_one_sentence(read, text, message):
    with pytest.raises(hgr.InputError, match=message):
        read(text)


def test_options(read):
    assert_frame_equal(read(CLEAN.encode("utf-16"), encoding="utf-16"), EXPECTED)
    assert read("5.1,x\n4.9,y\n", header_row=0).to_dict(as_series=False) == {
        "column_1": [5.1, 4.9],
        "column_2": ["x", "y"],
    }
    assert read("made by,me\na,b\nx,y\n", header_row=2).rows(named=True) == [{"a": "x", "b": "y"}]
    assert read("a:b\n1:2\n", separator=":").columns == ["a", "b"]
    assert read(CLEAN, columns=["CODE,size"], numeric="code").row(0) == (1234, 1200)
    assert read(CLEAN, drop=["name", "day"]).width == 5
    assert read("a,b\n-999.0,1\n2,-999\n", missing=[-999]).rows() == [(None, 1), (2, None)]
    assert read("a\nRed\nred\n", exact_labels=True)["a"].to_list() == ["Red", "red"]
    with pytest.raises(hgr.InputError, match="did you mean 'price'"):
        read(CLEAN, drop="prize")
    with pytest.raises(hgr.InputError, match="not a known text encoding"):
        read(CLEAN, encoding="latin-99")


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("city\nNew York\nSan Jose\nRome\n", [("New York",), ("San Jose",), ("Rome",)]),
        ("weight\n1,5\n2,25\n", [(1.5,), (2.25,)]),
        ("FID IID  y\n f1 a\t1.5\nf2   b -9\n", [("f1", "a", 1.5), ("f2", "b", -9.0)]),
        ("a,b\n5'10\",x\n6'1\",y\n5'2\",z\n", [("5'10\"", "x"), ("6'1\"", "y"), ("5'2\"", "z")]),
        ('a,b\n"two\nlines",1\n"""q""",2\n', [("two\nlines", 1), ('"q"', 2)]),
        ('a,b\nx,5"\ny,6"\nz,1\n', [("x", '5"'), ("y", '6"'), ("z", "1")]),
        ('a,b\n5" x,1\n6" y,2\nz,3\n', [('5" x', 1), ('6" y', 2), ("z", 3)]),
        ("a,b,c\nx;y,1,2\nx;z,3\nw;z,4,5\n", [("x;y", 1, 2), ("x;z", 3, None), ("w;z", 4, 5)]),
        ("kg, wet;m, tall\n1,5;2,5\n3,5;4,5\n", [(1.5, 2.5), (3.5, 4.5)]),
        ("full name\tcity\nA B\tRome\nC D\tOslo\n", [("A B", "Rome"), ("C D", "Oslo")]),
        ("a,b,c\n1\n2,x,3\n4,y\n", [(1, None, None), (2, "x", 3), (4, "y", None)]),
        ("0,1,2\n5,1,7\n3,2,2\n", [(5, 1, 7), (3, 2, 2)]),
        ("a,b\nx,NA\ny,2\nz,3\n", [("x", None), ("y", 2), ("z", 3)]),
        ("a,b\nTotal,1\nx,2\nTotal,3\n", [("Total", 1), ("x", 2), ("Total", 3)]),
        ("^a$,*,=1+1\n1,<b>,[red]\n", [(1, "<b>", "[red]")]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*is taken for the column names")
def test_unusual_but_sound_files(read, text, rows):
    assert read(text).rows() == rows


def test_whole_columns_decide_their_types(read, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2000)
    rows = [f'{i},{i},"line\n{i % 3}",01/02/{1700 + i}\n' for i in range(600)]
    with pytest.warns(ReadingNote, match="'007'"):
        frame = read("a,b,c,d\n" + "".join(rows) + "1.5,007,x,31/12/2024\n")
    assert frame["a"].to_list() == [*range(600), 1.5]
    assert frame["b"].to_list() == [*map(str, range(600)), "007"]
    assert frame["c"].n_unique() == 4
    assert frame["d"][0] == dt.date(1700, 2, 1)


def test_columns_of_many_values(read):
    rows = [
        f"{i},{i % 7}; id{i} ;{dt.date(2000, 1, 1) + dt.timedelta(i):%m/%d/%Y}" for i in range(3000)
    ]
    frame = read("\n".join(["a;b;c", *rows, "NA;;"]))
    assert frame.row(2999) == (2999.3, "id2999", dt.date(2008, 3, 18))
    assert frame.row(3000) == (None, None, None)


@given(
    rows=st.lists(
        st.tuples(
            st.integers(-(10**15), 10**15),
            st.floats(allow_nan=False, allow_infinity=False),
            st.text('xyz,;"\t|\n é', max_size=6).map(lambda text: f"<{text}>"),
            st.dates(dt.date(1900, 1, 1), dt.date(2100, 1, 1)),
        ),
        min_size=1,
        max_size=8,
    ),
    separator=st.sampled_from(",;\t|"),
)
def test_what_the_standard_library_writes_comes_back(tmp_path_factory, rows, separator):
    path = tmp_path_factory.mktemp("csv") / "table.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("a", "b", "c", "d"), *rows])
    assert hgr.read_table(path, decimal=".").rows() == rows
