"""gzip, Parquet, workbooks, folders, globs and tables of counts."""

import datetime as dt
import gzip
import multiprocessing
import sys

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hgr
from hgr.core.frames import as_table
from hgr.io.options import ReadingNote
from hgr.io.tables import looks_like_counts, read_counts

FRAME = pl.DataFrame({"kind": ["a", "b", "a", None], "size": [1.5, None, 3.0, 4.0]})


def test_gzip(tmp_path):
    path, packed = tmp_path / "table.CSV.GZ", gzip.compress(FRAME.write_csv().encode())
    path.write_bytes(packed)
    assert_frame_equal(hgr.read_table(path), FRAME)
    path.write_bytes(packed[:-12])
    with pytest.raises(hgr.InputError, match="damaged"):
        hgr.read_table(path)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_folders_globs_and_lists(tmp_path, suffix):
    folder = tmp_path / "parts [old]"
    folder.mkdir()
    files = [folder / f"{part}.{suffix}" for part in (0, 1)]
    getattr(FRAME[:2], f"write_{suffix}")(files[0])
    getattr(FRAME[2:].select(pl.col("size").cast(int), "kind"), f"write_{suffix}")(files[1])
    (folder / "_SUCCESS").touch()
    (folder / f"._0.{suffix}").write_bytes(b"\0\5")
    for source in (folder, tmp_path / "parts*" / f"?.{suffix}", files):
        assert_frame_equal(hgr.read_table(source), FRAME)
    with pytest.warns(ReadingNote, match="more than once"):
        assert_frame_equal(hgr.read_table([*files, files[0]]), FRAME)
    (folder / "notes.txt").touch()
    with pytest.warns(ReadingNote, match=r"notes\.txt is not read"):
        assert_frame_equal(hgr.read_table(folder), FRAME)
    (folder / "notes.txt").unlink()
    getattr(FRAME.rename({"size": "width"}), f"write_{suffix}")(folder / f"2.{suffix}")
    with pytest.raises(hgr.InputError, match=f"'size' that .*2.{suffix} lacks"):
        hgr.read_table(folder)


def test_folder_names_give_columns(tmp_path):
    for year, site in [(2023, "New%20York"), (2024, "__HIVE_DEFAULT_PARTITION__")]:
        (folder := tmp_path / f"year={year}" / f"site={site}").mkdir(parents=True)
        FRAME[:1].write_parquet(folder / "0.parquet")
    assert hgr.read_table(tmp_path).rows() == [("a", 1.5, 2023, "New York"), ("a", 1.5, 2024, None)]


def test_parquet_takes_the_options_about_columns(tmp_path):
    FRAME.write_parquet(path := tmp_path / "table.parquet")
    assert hgr.read_table(path, drop="KIND", missing=[3])["size"].to_list() == [1.5, None, None, 4]


@pytest.mark.parametrize("name", ["table.parquet", "table.xlsx"])
def test_damaged_and_absent_files(tmp_path, name):
    with pytest.raises(hgr.InputError, match="There is no file"):
        hgr.read_table(tmp_path / name)
    (tmp_path / name).write_text("a,b\n1,2\n")
    with pytest.raises(hgr.InputError, match=f"{name} is damaged"):
        hgr.read_table(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "message"), [("a.bed", "read_genotypes"), ("a.h5", "not a table")]
)
def test_other_formats_are_named(tmp_path, name, message):
    (tmp_path / name).write_text("[1, 2]")
    with pytest.raises(hgr.InputError, match=message):
        hgr.read_table(tmp_path / name)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_reading_after_a_fork_is_refused_and_does_not_hang(tmp_path):
    FRAME.write_csv(path := tmp_path / "table.csv")
    hgr.read_table(path)
    with (
        multiprocessing.get_context("fork").Pool(1) as pool,
        pytest.raises(hgr.InputError, match="spawn"),
    ):
        pool.apply_async(hgr.read_table, [path]).get(timeout=60)


def test_workbooks(tmp_path):
    xlsxwriter = pytest.importorskip("xlsxwriter", reason="needs the dev extra")
    rows = [
        ("01234", 1.25e-12, dt.datetime(2024, 2, 3), True, dt.datetime(2024, 2, 3, 9, 30)),
        ("NA", 1 / 3, dt.datetime(2024, 2, 4), False, dt.datetime(2024, 2, 3)),
        ("a, b", None, None, True, None),
    ]
    with xlsxwriter.Workbook(
        path := tmp_path / "b.xlsx", {"default_date_format": "d/m/yy"}
    ) as book:
        book.add_worksheet("Read me").write("A1", "Our data")
        sheet = book.add_worksheet("Data")
        sheet.write("B2", "A title")
        for line, row in enumerate([("code", "p", "day", "ok", "seen"), *rows], 3):
            sheet.write_row(line, 1, row)
        sheet.write_formula("C7", "=1/0", None, "#DIV/0!")
    with pytest.warns(ReadingNote, match="line 4"):
        frame = hgr.read_table(path)
    assert frame.columns == ["code", "p", "day", "ok", "seen"]
    assert frame.rows() == rows
    assert_frame_equal(hgr.read_table(path, header_row=4), frame)
    with pytest.raises(hgr.InputError, match="only 'Read me', 'Data'"):
        hgr.read_table(path, sheet="Other")


def test_several_sheets_need_a_choice(tmp_path):
    xlsxwriter = pytest.importorskip("xlsxwriter", reason="needs the dev extra")
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        FRAME.write_excel(book, "2023")
        FRAME.reverse().write_excel(book, "2024")
    with pytest.raises(hgr.InputError, match="--sheet"):
        hgr.read_table(path)
    assert_frame_equal(hgr.read_table(path, sheet="2024"), FRAME.reverse())


@pytest.mark.filterwarnings("ignore::hgr.io.options.ReadingNote")
@pytest.mark.parametrize(
    "text",
    [
        "grade,5,7\n1,3,0\n2,4,6\n",
        ",5,7\n1,3,\n2,4,6\n",
        "5\t7\n1\t3\t0\n2\t4\t6\n",
        "grade,5,7,All\n1,3,0,3\n2,4,6,10\nAll,7,6,13\n",
        "Grades\n\ngrade;5;7;Total\n1;3;-;3\n2;4;6;10\nTotal;7;6;13\n",
    ],
)
def test_tables_of_counts(tmp_path, text):
    (path := tmp_path / "counts.csv").write_text(text)
    counts = read_counts(path)
    assert counts.columns[1:] == ["5", "7"]
    assert counts.rows() == [("1", 3, 0), ("2", 4, 6)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("k,a,b\nx,1,-2\ny,1,1\n", "not negative, but 'b'"),
        ("k,a,b\nx,1,u\ny,1,v\n", "should hold counts"),
        ("k,a,b\nx,1,2\nx,1,1\n", "more than one row labelled 'x'"),
    ],
)
def test_bad_counts(tmp_path, text, message):
    (path := tmp_path / "counts.csv").write_text(text)
    with pytest.raises(hgr.InputError, match=message):
        read_counts(path)


def test_public_tables(public_data):
    caithness = public_data / "tables" / "caithness.csv"
    assert read_counts(caithness)[:, 1:].to_numpy().sum() == 5387
    assert looks_like_counts(as_table(hgr.read_table(caithness)))
    assert not looks_like_counts(as_table(hgr.read_table(public_data / "tables" / "farms.csv")))
    adult = hgr.read_table(public_data / "uci" / "adult.csv.gz")
    assert adult.shape == (48_842, 16)
    assert adult.null_count().to_numpy().sum() == 6465
