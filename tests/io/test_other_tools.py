"""Arrow, JSON, zip, statisticians' files, and Parquet as other tools leave it."""

import datetime as dt
import decimal
import gzip
import zipfile

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hgr
from hgr.io.options import ReadingNote, ReadOptions
from hgr.io.paths import table_files
from hgr.io.sources import open_files

DAYS = [dt.date(2024, 1, day) for day in (1, 2, 3)]
FRAME = pl.DataFrame({"kind": ["a", "Total", None], "size": [1.25, None, 3.0], "day": DAYS})


@pytest.fixture
def arrow():
    return pytest.importorskip("pyarrow", reason="needs the dev extra")


@pytest.fixture
def pq(arrow):
    return pytest.importorskip("pyarrow.parquet")


@pytest.fixture
def readstat():
    return pytest.importorskip("pyreadstat", reason="needs the stats extra")


@pytest.mark.parametrize(
    ("name", "writer"),
    [("t.feather", "ipc"), ("t.arrow", "ipc_stream"), ("t.json", "json"), ("t.jsonl", "ndjson"),
     ("lines.json", "ndjson")],
)  # fmt: skip
def test_formats(tmp_path, name, writer):
    getattr(FRAME, f"write_{writer}")(path := tmp_path / name)
    for source in (path, tmp_path):
        assert_frame_equal(hgr.read_table(source), FRAME)
    assert open_files(table_files(path), ReadOptions(), stream=True).n_rows == 3
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(hgr.InputError, match=name):
        hgr.read_table(path)


def test_json_as_services_write_it(tmp_path):
    lines = '{"a": 1, "at": {"city": "Łódź"}, "tags": [1]}\n{"a": "2.5", "late": true}\n{}\n'
    (path := tmp_path / "t.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    with pytest.warns(ReadingNote, match="'tags'"):
        frame = hgr.read_table(path)
    assert frame.columns == ["a", "at.city", "late"]
    assert frame.rows() == [(1, "Łódź", None), (2.5, None, True), (None, None, None)]
    for text in ('{"a": {"0": 1, "1": 2}}', "[1, 2]", "[[1, 2], [3, 4]]"):
        (path := tmp_path / "t.json").write_text(text)
        with pytest.raises(hgr.InputError, match="records"):
            hgr.read_table(path)


def test_zip(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "t.zip", "w") as archive:
        archive.writestr("d/t.csv", FRAME.write_csv().encode("utf-16"))
        archive.writestr("__MACOSX/d/._t.csv", "")
        archive.writestr("README.txt", "Our data")
    assert_frame_equal(hgr.read_table(path, encoding="utf-16"), FRAME)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("u.csv", "a\n1\n")
    with pytest.raises(hgr.InputError, match=r"u\.csv"):
        hgr.read_table(path)
    path.write_text("a\n1\n")
    with pytest.raises(hgr.InputError, match="damaged"):
        hgr.read_table(path)


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_value_labels_and_missing_codes(readstat, tmp_path, suffix):
    pd = pytest.importorskip("pandas", reason="needs the dev extra")
    gap, missing = (9, {"missing_ranges": {"sex": [9]}})
    if suffix == "dta":
        gap, missing = "a", {"missing_user_values": {"sex": ["a"]}}
    rows = pd.DataFrame({"sex": [1, 2, gap], "trust": [1, 4, 7], "day": DAYS})
    labels = {"sex": {1: "man", 2: "woman", gap: "refused"}, "trust": {1: "none", 7: "full"}}
    path = tmp_path / f"t.{suffix}"
    getattr(readstat, f"write_{suffix}")(rows, path, variable_value_labels=labels, **missing)
    with pytest.warns(ReadingNote, match="7 is full"):
        frame = hgr.read_table(path)
    assert frame.rows() == [*zip(["man", "woman", None], [1, 4, 7], DAYS, strict=True)]
    path.write_text("a\n1\n")
    with pytest.raises(hgr.InputError, match="damaged"):
        hgr.read_table(path)


def test_sas_transport(readstat, tmp_path):
    readstat.write_xport(FRAME[:2], path := tmp_path / "t.xpt")
    assert_frame_equal(hgr.read_table(path), FRAME[:2])


def test_times_in_workbooks(tmp_path):
    xlsxwriter = pytest.importorskip("xlsxwriter", reason="needs the dev extra")
    hours = [(9.5, 30, 24), (0, 0.25, 45_000 * 24), (18, 1700, 45_001 * 24)]
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        for j, style in enumerate(["hh:mm", "[h]:mm:ss", "yyyy-mm-dd"]):
            sheet.write(0, j, "abc"[j])
            sheet.write_column(
                1, j, [h[j] / 24 for h in hours], book.add_format({"num_format": style})
            )
    frame = hgr.read_table(path)
    assert frame[:, :2].rows() == [tuple(dt.timedelta(hours=h) for h in row[:2]) for row in hours]
    assert frame["c"][0] == dt.datetime(1900, 1, 1)


@pytest.mark.parametrize(
    ("log", "name"),
    [("_delta_log/0.json", "Delta Lake"), (".hoodie/hoodie.properties", "Hudi"),
     ("metadata/v1.metadata.json", "Iceberg"), ("_temporary/0/2.parquet", "_temporary")],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore::hgr.io.options.ReadingNote")
def test_folders_that_hold_more_than_the_table(tmp_path, log, name):
    for file in ("data/0.parquet", "data/1.parquet", log):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        FRAME.write_parquet(tmp_path / file)
    for source in (tmp_path, tmp_path / "**" / "*.parquet"):
        with pytest.raises(hgr.InputError, match=name):
            hgr.read_table(source)
    assert_frame_equal(hgr.read_table(tmp_path / "data" / "0.parquet"), FRAME)


def test_a_stored_index(pq, tmp_path):
    pd = pytest.importorskip("pandas", reason="needs the dev extra")
    pd.DataFrame({"a": [1, 2, 3]}, index=[5, 3, 9]).to_parquet(path := tmp_path / "t.parquet")
    with pytest.warns(ReadingNote, match="index"):
        assert hgr.read_table(path).columns == ["a"]


def test_only_folders_below_the_given_one_name_columns(pq, tmp_path):
    (folder := tmp_path / "run=7" / "table" / "year=2024").mkdir(parents=True)
    for name in ("0.parquet", "1.parquet"):
        FRAME.write_parquet(folder / name)
        for source in (folder.parent, folder.parent / "*" / "*.parquet"):
            assert hgr.read_table(source).columns == [*FRAME.columns, "year"]
            streamed = open_files(table_files(source), ReadOptions(), stream=True)
            assert streamed.names == (*FRAME.columns, "year")
        assert hgr.read_table(folder).columns == FRAME.columns


def test_an_added_column(tmp_path):
    FRAME.drop("size").write_parquet(tmp_path / "0.parquet")
    FRAME.write_parquet(tmp_path / "1.parquet")
    with pytest.warns(ReadingNote, match="lack 'size'"):
        assert hgr.read_table(tmp_path)["size"].to_list() == [None] * 3 + [1.25, None, 3]
    FRAME.with_columns(size=pl.lit("big"), more=1).write_parquet(tmp_path / "2.parquet")
    assert hgr.read_table(tmp_path, drop=["size", "more"]).shape == (9, 2)


@pytest.mark.parametrize("zones", [["+05:30"], ["Europe/Paris", "+05:30", "UTC", None]])
def test_time_zones(arrow, pq, tmp_path, capfd, monkeypatch, zones):
    monkeypatch.setenv("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "")  # so that it is put back
    monkeypatch.delenv("POLARS_IGNORE_TIMEZONE_PARSE_ERROR")
    for i, zone in enumerate(zones):
        at = arrow.array([86_400_000], arrow.timestamp("ms", zone))
        pq.write_table(arrow.table({"at": at}), tmp_path / f"{i}.parquet")
    assert set(hgr.read_table(tmp_path)["at"]) == {dt.datetime(1970, 1, 2, tzinfo=dt.UTC)}
    assert not capfd.readouterr().err


def test_decimal256(arrow, pq, tmp_path):
    wide = arrow.array([decimal.Decimal("1.5")], arrow.decimal256(50, 2))
    pq.write_table(arrow.table({"a": wide, "b": [1]}), path := tmp_path / "t.parquet")
    with pytest.raises(hgr.InputError, match=r"'a' of .* is decimal256"):
        hgr.read_table(path)
    assert hgr.read_table(path, drop="a").rows() == [(1,)]
