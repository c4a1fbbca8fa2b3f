"""What saved counts hold, and how sites come to share a schema."""

import json
import zipfile

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hgr
from hgr.counting.privacy import PrivacyNote, round_between, shareable

pytestmark = pytest.mark.filterwarnings("ignore::hgr.counting.privacy.PrivacyNote")


def patients(n=200, seed=0):
    random = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "name": [f"Person {seed}-{i}" for i in range(n)],
            "number": np.arange(n) + 7001,
            "family_id": [f"F{i // 5}" for i in range(n)],
            "illness": ["kuru"] * 4 + list(random.choice(["flu", "cold"], n - 4)),
            "income": [987_654_321.25, *random.lognormal(10, 1, n - 1)],
            "children": [14, *random.integers(0, 3, n - 1)],
        }
    )


def header(path):
    with zipfile.ZipFile(path) as archive:
        return np.load(archive.open("header.npy")).tobytes().decode()


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("schema_only", [False, True])
def test_a_saved_file_points_to_no_row(tmp_path, lazy, schema_only):
    frame = patients()
    counted = hgr.marginals(frame.lazy() if lazy else frame)
    assert "kuru" in counted.schema["illness"].levels  # nothing is lost in memory
    with pytest.warns(PrivacyNote):
        hgr.save(counted.schema if schema_only else counted, path := tmp_path / "site.hgr")
    for secret in ("Person", "F1", "kuru", "family_id", "9876"):
        assert secret not in header(path)
    state = json.loads(header(path))["state"]
    columns = {column["name"]: column for column in state.get("schema", state)["columns"]}
    assert list(columns) == ["illness", "income", "children"]
    told = np.array(columns["income"]["edges"] + columns["income"]["centres"])
    assert not np.isclose(told[:, None], frame["income"].to_numpy(), rtol=1e-9).any()
    assert told.max() < frame["income"].sort()[-2]
    assert columns["children"]["centres"] == [0, 1, 2]


def test_saved_counts_are_the_counts_under_the_saved_schema(tmp_path):
    hgr.save(hgr.marginals(patients()), path := tmp_path / "site.hgr")
    saved = hgr.load(path)
    np.testing.assert_array_equal(saved.matrix, hgr.marginals(patients(), schema=path).matrix)
    assert saved.counts([1]).diagonal()[:-1].min() >= 5


@pytest.mark.parametrize("lazy", [False, True])
def test_a_heavy_weight_is_still_one_row(lazy):
    frame = patients().select("illness", weight=1000.0)
    counted = hgr.marginals(frame.lazy() if lazy else frame, weights="weight")
    assert shareable(counted).schema["illness"].levels == ("cold", "flu")


def test_the_user_can_keep_more(tmp_path):
    hgr.save(hgr.marginals(patients()), tmp_path / "all.hgr", private=False)
    assert hgr.load(tmp_path / "all.hgr").schema == hgr.marginals(patients()).schema
    everything = hgr.marginals(patients(), min_count=1)
    assert shareable(everything).schema == everything.schema
    named = hgr.marginals(patients(), types={"number": "numeric", "family_id": "categorical"})
    assert shareable(named).names == ("number", "family_id", "illness", "income", "children")
    with pytest.raises(hgr.InputError, match="--min-count 1"):
        shareable(hgr.marginals(patients()[:4]))


def test_counts_under_one_schema_add_after_saving(tmp_path):
    first = hgr.marginals(patients())
    second = hgr.marginals(patients(seed=1), schema=first.schema)
    for name, counted in [("a", first), ("b", second), ("both", first + second)]:
        hgr.save(counted, tmp_path / name)
    total = hgr.load(tmp_path / "a") + hgr.load(tmp_path / "b")
    np.testing.assert_array_equal(total.matrix, hgr.load(tmp_path / "both").matrix)
    assert "kuru" not in header(tmp_path / "b")


def test_a_joined_schema_covers_every_site():
    random = np.random.default_rng(0)
    sites = [
        pl.DataFrame(
            {
                "x": random.normal(shift, size=2000),
                "ward": random.choice(wards, 2000),
                "stage": random.integers(shift, shift + 3, 2000),
                "rarely measured": [value] * 2000,
            }
        )
        for shift, wards, value in [(0, ["a", "b"], None), (10, ["b", "c"], "yes")]
    ]
    schema = hgr.join_schemas(hgr.marginals(site) for site in sites)
    assert schema["ward"].levels == ("a", "b", "c")
    assert schema["stage"].labels[:-1] == (0, 1, 2, 10, 11, 12)
    assert schema["rarely measured"].levels == ("yes",)
    total = sum(hgr.marginals(site, schema=schema) for site in sites)
    assert total.counts([0]).diagonal().max() < 2 * 4000 / 63
    with pytest.raises(hgr.InputError, match="'ward' holds labels at one site and numbers"):
        hgr.join_schemas([schema, hgr.marginals(sites[0].with_columns(ward="stage"))])


@given(st.lists(st.floats(allow_nan=False), min_size=2, max_size=2, unique=True))
def test_an_edge_separates_its_neighbours(pair):
    low, high = sorted(pair)
    assert low < round_between(np.array([low]), np.array([high]))[0] <= high


@given(st.lists(st.floats(allow_nan=False) | st.integers(0, 3).map(float), min_size=5, max_size=80))
def test_every_saved_bin_has_five_rows(values):
    counted = hgr.marginals({"x": np.array(values)}, types={"x": "numeric"})
    saved = shareable(counted)
    assert saved.level_counts[:-1].min() >= 5
    np.testing.assert_array_equal(saved.matrix, hgr.marginals({"x": values}, saved.schema).matrix)
