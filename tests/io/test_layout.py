"""The block above the data, the fields of a row and the remarks below, as exports have them."""

import datetime as dt
import warnings

import polars as pl
import pytest

import hgr
from hgr.io import delimited
from hgr.io.options import ReadingNote, ReadOptions

pytestmark = pytest.mark.filterwarnings("ignore::hgr.io.options.ReadingNote")

KINDS = ["red", "blue", "green"]
ROWS = [(100 + i, KINDS[i % 3], 1.5 + i * 7 % 11, 40 + i * 5 % 13) for i in range(24)]
BODY = "".join(",".join(map(str, row)) + "\n" for row in ROWS)
NAMES = ["id", "kind", "low", "high"]
HEADER = "id,kind,low,high\n"
NUMBERED = [f"column_{i}" for i in (1, 2, 3, 4)]


@pytest.fixture
def read(tmp_path):
    def read_text(text, **options):
        (path := tmp_path / "table.csv").write_text(text, encoding="utf-8")
        return hgr.read_table(path, **options)

    return read_text


@pytest.mark.parametrize(
    ("above", "names"),
    [
        ("", NUMBERED),
        ("Our plots\n", NUMBERED),
        ("# seen in May, 2020\n", NUMBERED),
        ("# " + "a long comment, with a comma\n# " * 70 + "end\n" + HEADER, NAMES),
        ("The plots were sown in May, weeded, cut, and weighed.\n\n" + HEADER, NAMES),
        ("Station,Oslo,Year,2020\nHeight,94,Since,1937\n\n" + HEADER, NAMES),
        (HEADER + 'ID,Kind?,"Lowest,\nin cm?",high\n{"I":1},{"I":2},{"I":3},{"I":4}\n', NAMES),
        (HEADER + ",Response,Open-Ended Response,Open-Ended Response\n", NAMES),
        (HEADER + ",,cm,cm\n---,---,---,---\n", NAMES),
        ("Site,Oslo,,\nYear,2020,1,\n" + HEADER, NAMES),
        ("Plots, sown, May, 2024\n" + HEADER, NAMES),
        (",A,A,B\n,x,y,x\nid,,,\n", ["id", "A x", "A y", "B x"]),
        (",,Day 1,\n" + HEADER, NAMES),
        ("id,kind,Day 1,\n,,low,high\n", ["id", "kind", "Day 1 low", "Day 1 high"]),
        ("Yields\n,,Wheat,Rye\nid,kind,t,t\n", ["id", "kind", "Wheat t", "Rye t"]),
        ("id,kind,Men,\n,,2020,2021\n", ["id", "kind", "Men 2020", "Men 2021"]),
        ("id,kind,2020,2021\n", ["id", "kind", "2020", "2021"]),
    ],
)  # fmt: skip
def test_the_block_above_the_data(read, above, names):
    with warnings.catch_warnings(record=True, action="always") as notes:
        frame = read(above + BODY)
    assert (frame.columns, frame.rows()) == (names, ROWS)
    assert bool(notes) == (above.count("\n") != 1 or names == NUMBERED)


@pytest.mark.parametrize("first", ["7,?,2.5,41", "7,mauve,2.5,41", "7,,,", ",mauve,,41", ",red,,"])
@pytest.mark.parametrize("header", ["", HEADER])
def test_an_odd_first_row_is_still_a_row(read, header, first):
    assert read(f"{header}{first}\n{BODY}").height == 25


def test_labels_alone(read):
    body = "".join(f"{KINDS[i % 3]},{'ny'[i % 2]},{'ab'[i % 5 > 1]}\n" for i in range(30))
    with pytest.warns(ReadingNote, match="line 1 holds data"):
        assert read(body).shape == (30, 3)
    with warnings.catch_warnings(action="error"):
        assert read("kind,ill,ward\nmauve,maybe,c\n" + body).shape == (31, 3)
    with pytest.warns(ReadingNote, match="--header-row 0"):
        assert read("Ann,Rome\nBob,Oslo\nCy,Lima\n").height == 2
    assert read("yes\nno\nno\nyes\nno\nyes\n").height == 6
    assert read("a,x\n" * 30 + "b,y\n" * 30).height == 60
    assert read("a,x,1\n" * 300 + "b,y,0\n").height == 301
    boxes = "".join(f"{'Cat' * (i % 2)},{'Dog' * (i % 3 > 0)},{'ny'[i % 2]}\n" for i in range(30))
    assert read("Cat,Dog,ill\n" + boxes).columns == ["Cat", "Dog", "ill"]


def test_a_first_row_below_detection_is_not_taken_for_units(read):
    with pytest.raises(hgr.InputError, match=r"<0\.1"):
        read(HEADER + ",,<0.1,<5\n" + BODY)


@pytest.mark.parametrize(
    "below",
    ["Checked by,,,\n,the office,,\n,,thanks,\n", "\nSource: plots, sheds\n", "(24 rows)\n"],
)  # fmt: skip
def test_remarks_below(read, below):
    with pytest.warns(ReadingNote, match="remarks"):
        assert read(HEADER + BODY + below).rows() == ROWS


@pytest.mark.parametrize(
    ("header", "row"),
    [("id kind low high", "{}\t{}\t{}\t{}"), ("id kind  low\thigh", ' {} "{}" {}\t{}'),
     ("The four plots here\nid\tkind\tlow\thigh", "{}\t{}\t{}\t{}")],
)  # fmt: skip
def test_blanks_and_tabs_together(read, header, row):
    frame = read("\n".join([header, *(row.format(*cells) for cells in ROWS)]))
    assert (frame.columns, frame.rows()) == (NAMES, ROWS)


@pytest.mark.parametrize("quote", ["", '"'])
@pytest.mark.parametrize(
    ("separator", "short", "fits"),
    [(",", "7,red,2.5", True), ("\t", "7,red", True), (";", "7,NA,2", True),
     (",", "7,2.5,41", False), (",", "red,2.5,", False),
     (" ", "7,red,2.5", False), ("|", "7,red,2.5", False)],
)  # fmt: skip
def test_short_rows(read, monkeypatch, separator, short, fits, quote):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1000)
    text = f"{HEADER}{BODY * 20}{short}\n{BODY}".replace(",", separator)
    text = text.replace("blue", f"{quote}blue{separator * len(quote)}{quote}")
    if fits:
        assert read(text).height == 505
    else:
        with pytest.raises(hgr.InputError, match=r"Line 482 of .* has 3 of 4 fields"):
            read(text)


def test_many_joined_files(read):
    text = "".join(HEADER + line for line in BODY.splitlines(keepends=True)[:12])
    assert read(HEADER + BODY[: BODY.index("103")] + text + BODY).height == 39


def test_rows_to_predict_are_all_kept_but_blank_lines(tmp_path):
    (path := tmp_path / "new.csv").write_text(f"{HEADER}{BODY}\n  \n,,,\n{BODY}")
    (block,) = delimited.read_blocks(path, ReadOptions(), every_row=True)
    assert block.cells.height == 49


def test_codes_tell_names_from_data(read):
    body = "".join(f"S{i},{i}.5,{i % 4}.2\n" for i in range(1, 30))
    assert read("sample,10,250\n" + body).columns == ["sample", "10", "250"]
    assert read("s,x,y\nS0,BLQ,low\n" + body, numeric="x,y").height == 30


def test_names_in_the_last_comment(read):
    text = "# CO2\n#\n#  id kind low high\n" + BODY.replace(",", "  ")
    assert (read(text).columns, read(text).rows()) == (NAMES, ROWS)


def test_a_long_cell(read):
    assert read(f'a,b\n"{"x " * 75_000}y",1\nz,2\n')["a"].str.len_chars().to_list() == [150_001, 1]


@pytest.mark.parametrize("pattern", ["%Y-%m", "%Y/%m", "%YM%m", "%m/%Y", "%b %Y", "%B %Y", "%Y %b"])
def test_years_and_months(read, pattern):
    months = [dt.date(1990 + i // 12, 1 + i % 12, 1) for i in range(300)]
    text = "".join(f"{month.strftime(pattern)},{i % 7}\n" for i, month in enumerate(months))
    assert read("month,n\n" + text)["month"].to_list() == months


def test_seasons_stay_labels(read):
    text = "".join(f"{year}-{year % 100 + 1:02},{year % 7}\n" for year in range(2000, 2014))
    assert read("season,n\n" + text)["season"].dtype == pl.String


def test_zones(read):
    cells = [
        "2024/07/15 7:00:00 PM GMT+5:30", "2024/07/15 6:30:00 AM GMT-7", "2024-07-15 15:30 CEST",
        "2024-07-15 09:30:00 EDT", "2024-07-15 15:30 Europe/Paris", "2024-07-15 23:30 UTC+10",
        '"Mon, 15 Jul 2024 13:30:00 GMT"', "2024-07-15T10:00:00-0330",
    ]  # fmt: skip
    frame = read("at,n\n" + "".join(f"{cell},1\n" for cell in cells))
    assert frame["at"].to_list() == [dt.datetime(2024, 7, 15, 13, 30)] * len(cells)


@pytest.mark.parametrize(
    ("name", "shape", "start"),
    [
        ("no_header_labels.csv", (31, 3), {"column_1": "young"}),
        ("no_header_question_mark.csv", (31, 5), {"column_1": 3, "column_2": None}),
        ("qualtrics.csv", (200, 4), {"Duration": 30, "Q1": 51.3}),
        ("surveymonkey.csv", (30, 3), {"Do you cycle?": "Yes"}),
        ("two_row_header_groups.csv", (20, 5), {"Gene": "G0", "Day 1 high": 49.3}),
        ("blanks_then_tab.data", (30, 4), {"weight": 2465, "name": "model 0"}),
        ("remarks_below.csv", (20, 3), {"age": 20}),
        ("year_month.csv", (60, 2), {"month": dt.date(2015, 1, 1)}),
        ("google_forms_gmt.csv", (50, 2), {"Timestamp": dt.datetime(2024, 3, 1, 7, 37, 50)}),
        ("tickbox.csv", (200, 2), {"Cat": "Cat", "allergy": "no"}),
        ("pheno_space_header.txt", (60, 3), {"IID": "P0", "y": 51.3}),
    ],
)  # fmt: skip
def test_sample_exports(samples, name, shape, start):
    frame = hgr.read_table(samples / name)
    assert frame.shape == shape
    assert frame.row(0, named=True).items() >= start.items()


def test_sample_refusals(samples):
    with pytest.raises(hgr.InputError, match="Line 9 of"):
        hgr.read_table(samples / "pheno_short_row.txt")
    with pytest.raises(hgr.InputError, match="--numeric '2020"):
        hgr.read_table(samples / "eurostat.tsv")
    flagged = hgr.read_table(samples / "eurostat.tsv", numeric="2020,2021")["2020"]
    assert (flagged[3], flagged[57]) == (None, 57.0)


@pytest.fixture
def samples(public_data):
    if not (folder := public_data.parent / "inputs").is_dir():
        pytest.skip("needs the sample exports beside the public data sets")
    return folder


def test_totals_are_left_out_wherever_a_block_ends(read, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 100)
    for rows in range(220, 240):
        body = "".join(f"shop{i},{i % 7}\n" for i in range(rows))
        with pytest.warns(ReadingNote, match="'Total'"):
            assert (
                read(f"shop,sales\n{body}Total,{sum(i % 7 for i in range(rows))}\n").height == rows
            )
