"""Counting in parts gives what counting in memory gives."""

import datetime as dt
import itertools

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hgr
from hgr.core.marginals import count_all_pairs
from hgr.core.values import Numbers, factorize
from hgr.counting import count, sketches
from hgr.counting.sketches import NumberSketch
from hgr.io import delimited, sources


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(count, "is_large", lambda *_, **__: True)
    monkeypatch.setattr(sources, "FRAME_CELLS", 4000)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 30_000)


def awkward(n=3000):
    """Sorted, with a label, a gap and many values that first appear in the last rows."""
    random = np.random.default_rng(0)
    row = np.arange(n)
    return pl.DataFrame(
        {
            "sorted": np.sort(random.lognormal(size=n)),
            "late label": np.where(row < n - 9, random.choice(["a", "b", "NA"], n), "z"),
            "late variety": np.where(row < n - 400, 1, row),
            "late values": pl.Series(row % 3).set(pl.Series(row < n - 100), None),
            "day": [dt.date(2020, 1, 1) + dt.timedelta(int(d)) for d in row // 7],
            "flag": pl.Series(random.random(n) < 0.3).set(pl.Series(row % 50 == 0), None),
            "town": [f"t{t}" for t in random.zipf(1.3, n)],
            "serial": [f"s{i}" for i in row],
        }
    )


def write(frame, folder, form):
    if form == "lazy":
        return frame.lazy()
    if form == "folder":
        for index, part in enumerate(frame.iter_slices(1100)):
            part.write_parquet(folder / f"{index}.parquet")
        return folder
    getattr(frame, f"write_{form}")(path := folder / f"table.{form}")
    return path


def assert_same(ours, theirs):
    assert ours.schema == theirs.schema
    np.testing.assert_allclose(ours.matrix, theirs.matrix, rtol=1e-12)


@pytest.mark.parametrize("form", ["parquet", "csv", "folder", "lazy"])
@pytest.mark.parametrize("drop", [[], ["late variety"]], ids=["recount", "one count"])
def test_streaming_fits_the_schema_of_the_whole_table(tmp_path, form, drop):
    frame = awkward().drop(drop)
    streamed = hgr.marginals(write(frame, tmp_path, form))
    assert_same(streamed, hgr.marginals(frame))
    assert streamed.schema["late label"].levels == ("NA", "a", "b", "z")


def test_counts_are_those_of_group_by(tmp_path):
    frame = awkward().select("late label", "late values", "flag")
    counted = hgr.marginals(write(frame, tmp_path, "parquet"))
    for i, j in itertools.combinations(range(3), 2):
        left, right = (
            dict(zip(c.labels, itertools.count())) for c in counted.schema.select([i, j])
        )
        expected = np.zeros((len(left), len(right)))
        for a, b, rows in frame.group_by(frame.columns[i], frame.columns[j]).len().rows():
            expected[left.get(a, -1), right.get(b, -1)] = rows
        np.testing.assert_array_equal(counted.counts([i], [j]), expected)


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_a_given_schema_decides_the_levels(tmp_path, form):
    frame = awkward()
    schema = hgr.marginals(frame[::2].select(reversed(frame.columns[1:]))).schema
    streamed = hgr.marginals(write(frame, tmp_path, form), schema=schema)
    assert_same(streamed, hgr.marginals(frame, schema=schema))
    with pytest.raises(hgr.InputError, match="no column 'flag'"):
        hgr.marginals(write(frame.drop("flag"), tmp_path, form), schema=schema)


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_weights_are_repeated_rows(tmp_path, form):
    frame = awkward().drop("serial")
    times = np.where(np.arange(len(frame)) < 700, 0, np.arange(len(frame)) % 4)
    path = write(frame.with_columns(times=times), tmp_path, form)
    repeated = frame[np.repeat(np.arange(len(frame)), times)]
    assert_same(hgr.marginals(path, weights="Times"), hgr.marginals(repeated))


def test_types_override_how_columns_are_read(tmp_path):
    frame = awkward().with_columns(text=pl.col("late variety").cast(pl.String))
    types = {
        "late values": "categorical",
        "text": "numeric",
        "town": "ignore",
        "day": "categorical",
    }
    streamed = hgr.marginals(write(frame, tmp_path, "parquet"), types=types)
    assert_same(streamed, hgr.marginals(frame, types=types))
    assert streamed.schema["late values"].levels == (0, 1, 2)


@pytest.mark.parametrize("shape", ["normal", "zeros", "crowded"])
def test_bins_hold_equal_shares_past_the_size_of_a_sketch(monkeypatch, shape):
    monkeypatch.setattr(sketches, "MOST_CELLS", 4096)
    monkeypatch.setattr(sources, "FRAME_CELLS", 20_000)
    random = np.random.default_rng(1)
    values = random.normal(size=100_000)
    if shape == "zeros":
        values[:60_000] = 0
    if shape == "crowded":  # most of a day's events among others spread over decades
        values = 1.7e9 + np.where(random.random(len(values)) < 0.8, values * 1e3, values * 3e8)
    fits = [
        hgr.marginals(pl.LazyFrame({"x": order}))
        for order in (np.sort(values), values[::-1].copy())
    ]
    assert_same(*fits)
    shares = np.sort(fits[0].level_counts[:-1])[: -1 if shape == "zeros" else None]
    assert len(shares) >= 60
    assert np.median(shares) == pytest.approx(shares.mean(), rel=0.03)
    assert shares.max() < 1.5 * shares.mean()


def test_frequent_labels_survive_a_long_tail(monkeypatch):
    monkeypatch.setattr(sketches, "MOST_LABELS", 500)
    labels = [f"rare{i}" if i % 4 else f"common{i // 4000}" for i in range(12_000)]
    counted = hgr.marginals(pl.LazyFrame({"x": labels}))
    by_label = dict(zip(counted.schema["x"].labels, counted.level_counts, strict=True))
    assert [by_label[f"common{i}"] for i in range(3)] == [1000] * 3
    assert counted.n == 12_000


def test_odd_columns_and_empty_files(tmp_path):
    frame = awkward().rename({"town": "^a$", "late label": "*", "sorted": "^b$"})
    frame = frame.with_columns(
        nothing=None,
        kind=pl.col("flag").cast(pl.String).cast(pl.Categorical),
        price=pl.col("late values").cast(pl.Decimal(8, 2)),
        zero=pl.Series([0.0, -0.0, np.nan] * 1000),
    )
    for form in ("parquet", "csv"):
        (folder := tmp_path / form).mkdir()
        for index, part in enumerate([frame.clear(), frame[:1000], frame[1000:]]):
            getattr(part, f"write_{form}")(folder / f"{index}.{form}")
        assert_same(hgr.marginals(folder), hgr.marginals(hgr.read_table(folder)))


def test_an_unreadable_part_is_an_error(tmp_path):
    folder = write(awkward(), tmp_path, "folder")
    whole = (folder / "1.parquet").read_bytes()
    for damaged in (whole[:-20], whole[:4] + bytes(3000) + whole[3004:]):
        (folder / "1.parquet").write_bytes(damaged)
        with pytest.raises(hgr.InputError, match=r"1\.parquet is damaged"):
            hgr.marginals(folder)


def test_too_many_levels_are_refused(monkeypatch):
    monkeypatch.setattr(sources, "FRAME_CELLS", 10**6)
    wide = pl.DataFrame(np.random.default_rng(0).normal(size=(300, 400)))
    with pytest.raises(hgr.InputError, match="limited to 20,000 levels"):
        hgr.marginals(wide.lazy())
    with pytest.raises(hgr.InputError, match="limited to 20,000 levels"):
        hgr.marginals(wide[:200].lazy())


@given(st.lists(st.integers(1, 30), min_size=1, max_size=9))
def test_bundles_count_as_a_dense_one_hot_matrix_does(widths, monkeypatch):
    monkeypatch.setattr("hgr.core.marginals._FEWEST_SPARED", 1)
    random = np.random.default_rng(0)
    codes = np.array([random.integers(0, width, 20_000) for width in widths], dtype=np.uint16)
    one_hot = np.hstack([np.eye(width)[row] for row, width in zip(codes, widths, strict=True)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hgr.core.marginals._FEWEST_SPARED", 1)
        np.testing.assert_array_equal(count_all_pairs(codes, widths, None), one_hot.T @ one_hot)


@given(st.lists(st.none() | st.text("ab", max_size=3), min_size=1), st.integers(1, 20))
def test_factorize_gives_the_column_back(cells, limit):
    codes = np.empty(len(cells), dtype=np.uint16)
    values = factorize(pl.Series(cells, dtype=pl.String), limit, codes)
    assert (values is None) == (len(set(cells)) > limit)
    assert values is None or values.gather(codes).to_list() == cells


@given(values=st.lists(st.floats(), max_size=60), cut=st.integers(0, 60))
def test_sketches_add_as_their_rows_do(values, cut):
    def sketch(part):
        return NumberSketch.of(Numbers(np.array(part, dtype=float)), None)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sketches, "MOST_CELLS", 8)
        whole, summed = sketch(values), sketch(values[cut:]) + sketch(values[:cut])
    assert len(whole.lows) <= 8
    assert whole.rows.sum() == np.count_nonzero(~np.isnan(values))
    for field in ("lows", "highs", "weights"):
        np.testing.assert_array_equal(getattr(summed, field), getattr(whole, field))
