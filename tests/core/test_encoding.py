import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hgr import InputError, UnseenLevelWarning
from hgr.core.basis import Whitening, basis
from hgr.core.encoding import encode, encode_new
from hgr.core.folds import row_order
from hgr.core.frames import as_table
from hgr.core.marginals import Marginals
from hgr.core.schema import MAX_LEVELS

DAY = dt.timedelta(days=1)
MIXED = {
    "number": [2.5, None, -1.0, 2.5],
    "whole": [3, 1, None, 2],
    "label": ["b", "a", None, "b"],
    "flag": [True, None, False, True],
    "date": [dt.date(2020, 1, 2), dt.date(1960, 5, 1), None, dt.date(2020, 1, 2)],
    "moment": [dt.datetime(2020, 1, 1, h, tzinfo=dt.UTC) for h in (3, 2, 1)] + [None],
    "span": [2 * DAY, DAY, None, DAY],
}
MIXED_CODES = [
    [1, 2, 0, 1], [2, 0, 3, 1], [1, 0, 3, 1], [1, 3, 0, 1], [1, 0, 2, 1], [2, 1, 0, 3], [1, 0, 2, 0]
]  # fmt: skip
LIBRARIES = {
    "lists": dict,
    "polars": pl.DataFrame,
    "pandas": pd.DataFrame,
    "pandas nullable": lambda data: pd.DataFrame(data).convert_dtypes(),
    "pandas arrow": lambda data: pa.table(data).to_pandas(types_mapper=pd.ArrowDtype),
    "arrow": pa.table,
    "numpy": lambda data: {name: np.array(column, dtype=object) for name, column in data.items()},
}


@pytest.mark.parametrize("repeats", [1, 100])
@pytest.mark.parametrize("library", LIBRARIES)
def test_every_library_gives_the_same_codes(library, repeats):
    data = {name: column * repeats for name, column in MIXED.items()}
    design = encode(LIBRARIES[library](data))
    assert design.codes[:, :4].tolist() == MIXED_CODES
    assert design.schema == encode(data).schema


def test_categories_are_labels_and_unused_ones_are_dropped():
    labels = ["b", "a", None] * 100
    columns = [
        pd.Series(pd.Categorical(labels, categories=["z", "b", "a"])),
        pl.Series(labels, dtype=pl.Categorical),
        pl.Series(labels, dtype=pl.Enum(["z", "b", "a"])),
        pa.array(labels).dictionary_encode(),
    ]
    for column in columns:
        design = encode({"x": column})
        assert design.schema[0].levels == ("a", "b")
        assert design.codes[0, :3].tolist() == [1, 0, 3]


@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=400))
def test_codes_count_the_edges_below(values):
    design = encode({"x": np.array(values)})
    assert (design.codes[0] == np.searchsorted(design.schema[0].edges, values, "right")).all()
    assert (design.level_counts[:-1] > 0).all()


@pytest.mark.parametrize("n", [200, 630, 1001, 5000])
def test_bins_depend_on_ranks_alone(n):
    x = np.random.default_rng(n).normal(size=n)
    codes = encode({"x": x, "exp": np.exp(3 * x), "reversed": -x}).codes
    assert (codes[0] == codes[1]).all()
    assert (codes[0] == 62 - codes[2]).all()
    assert np.ptp(np.bincount(codes[0])) <= 1


def test_a_common_value_leaves_the_other_bins_to_the_rest():
    x = np.append(np.zeros(9000), np.arange(1, 1001))
    design = encode({"x": x})
    assert design.level_counts[0] == 9000
    assert design.schema[0].size >= 63


def test_weights_equal_repeated_rows():
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=900), "y": rng.choice(list("abc"), 900)}
    weights = rng.integers(0, 4, 900)
    weighted = Marginals.of(encode(data, weights=weights))
    repeated = Marginals.of(encode({name: c.repeat(weights) for name, c in data.items()}))
    assert weighted.schema == repeated.schema
    assert (weighted.matrix == repeated.matrix).all()


def test_labels_match_by_value_and_unseen_ones_are_reported():
    fitted = encode({"x": [1, 2, 3, 3]}, types={"X": "categorical"})
    assert encode({"x": [1.0, 3.0, None]}, fitted.schema).codes.tolist() == [[0, 2, 4]]
    new = encode({"x": ["2", "new"]}, fitted.schema)
    assert new.codes.tolist() == [[1, 3]]
    with pytest.warns(UnseenLevelWarning, match="'x' .1 of 2 rows"):
        encode_new(as_table({"x": ["2", "new"]}), fitted.schema, fitted.level_counts)


def test_labels_past_the_limit_are_pooled():
    labels = [f"id{i}" for i in range(MAX_LEVELS + 5)] + ["common"] * 3
    assert encode({"x": labels}).schema[0].levels == ("common",)


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, "more than once"),
        ({"a": []}, {}, "no rows"),
        ({"a": [1], "b": [1, 2]}, {}, "differ in length"),
        ({"a": [1, 2]}, {"weights": [1, -1]}, "negative"),
        ({"age": [1, 2]}, {"types": {"agee": "numeric"}}, "did you mean 'age'"),
        ({"a": ["1", "x"]}, {"types": {"a": "numeric"}}, "has 'x'"),
        (pl.DataFrame({"a": [[1], [2]]}), {}, "lists"),
        (np.arange(3), {}, "2-D"),
    ],
)
def test_bad_input_names_its_cause(data, options, cause):
    with pytest.raises(InputError, match=cause):
        encode(data, **options)


def mixed_design(n=3001):
    rng = np.random.default_rng(1)
    x = np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n))
    return encode({"x": x, "y": rng.choice(list("abcd"), n), "z": rng.poisson(2, n)})


def test_marginals_add_subtract_and_refuse_another_schema():
    design = mixed_design()
    first = np.arange(design.n_rows) < 1000
    whole, a, b = (Marginals.of(d) for d in (design, design.take(first), design.take(~first)))
    assert (sum([a, b.select([2, 0, 1])]).matrix == whole.matrix).all()
    assert ((whole - a).matrix == b.matrix).all()
    with pytest.raises(InputError, match="'x'"):
        whole + Marginals.of(mixed_design(500))


@pytest.mark.parametrize("smooth", [1, 4, None])
def test_features_are_white_and_their_gram_matches_dense_rows(smooth, monkeypatch):
    monkeypatch.setattr("hgr.core.basis._TILE_LEVELS", 70)
    design = mixed_design()
    whitening = Whitening.of(design, smooth)
    rows = [features[codes] for features, codes in zip(whitening.bases, design.codes, strict=True)]
    for features in rows:
        assert np.allclose(features.mean(0), 0)
        assert np.allclose(features.T @ features / design.n, np.eye(features.shape[1]))
    dense = np.hstack(rows)
    for source in (design, Marginals.of(design)):
        assert np.allclose(whitening.gram(source, range(3)), dense.T @ dense / design.n)
    assert basis(design.schema[1], np.array([5.0, 0, 0, 0, 0, 0])).shape == (6, 0)


def test_the_order_of_rows_follows_from_their_content():
    design = mixed_design(600)
    shuffled = design.take(np.random.default_rng(2).permutation(600))
    assert (design.take(row_order(design)).codes == shuffled.take(row_order(shuffled)).codes).all()
