"""The rules by which input is read, each against a case whose right answer is known."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.pipeline import make_pipeline

import hgr
from hgr import InputError, UnseenLevelWarning


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("mark", ["x", 1.0, True])
@pytest.mark.parametrize("counted", [False, True])
def test_one_value_or_blank_is_a_flag(mark, counted, random):
    ticked = random.random(2000) < 0.5
    y = ticked ^ (random.random(2000) < 0.1)
    frame = pl.DataFrame({"tick": [mark if t else None for t in ticked], "y": y})
    data, truth = hgr.marginals(frame) if counted else frame, np.corrcoef(ticked, y)[0, 1]
    found = [
        hgr.dependence(data).values[0, 1],
        hgr.scan(data, "y").values[0],
        hgr.scan(data, "tick").values[0],
        hgr.select(data, "y").correlation,
        hgr.select(data, "tick").correlation,
        hgr.minimum_correlation(data, "y").lower_bound,
        hgr.correlation(frame["tick"], y).value,
        hgr.CommonFeatures(1).fit(data).eigenvalues_[0] - 1,
    ]
    assert_allclose(found, truth, atol=0.01)
    assert (hgr.fit_classifier(data, "y").predict(frame) == ticked).all()
    assert np.ptp(hgr.lasso_path(data, "y").predict(frame)[:, -1]) == pytest.approx(truth, abs=0.02)


@pytest.mark.parametrize("count", [30, 200, 400, 1500])
def test_postcodes_as_integers_give_what_they_give_as_labels(count, random):
    code = random.integers(count, size=20 * count)
    y = 2 * random.normal(size=count)[code] + random.normal(size=len(code))
    frame, labels = pl.DataFrame({"code": 10_000 + code, "y": y}), {"code": "categorical"}
    for method in (
        lambda **k: hgr.select(frame, "y", **k).correlation,
        lambda **k: hgr.scan(frame, "y", **k).values[0],
        lambda **k: hgr.dependence(frame, **k).values[0, 1],
        lambda **k: np.mean(hgr.fit_classifier(frame[:, :1], y > 0, **k).predict(frame) == (y > 0)),
    ):
        assert method() == pytest.approx(method(types=labels), abs=0.03)
        assert method() > 0.78


@pytest.mark.parametrize(
    "shape", [np.sqrt, np.zeros_like, lambda x: np.sin(x / 40), lambda x: x > 99]
)
def test_whole_measurements_stay_numbers(shape, random):
    x = random.integers(500, size=20_000)
    y = shape(x) + 0.3 * random.normal(size=len(x))
    (column,) = hgr.select({"x": x}, y, 1).model.schema
    assert (column.kind, column.size) == ("numeric", 63)


def test_integers_past_the_floats_stay_apart(random):
    code = random.integers(20, size=2000)
    big, y = code + 10**18, random.normal(size=20)[code]
    for column in big, pl.Series(big), pd.Series(big), big.tolist(), pd.array(big, "Int64"):
        assert hgr.crosstab(column, code).shape == (20, 20)
        for types in None, {"big": "categorical"}:
            found = hgr.select({"big": column}, y, types=types)
            assert_allclose(found.predict({"big": column[:2]}), y[:2], atol=1e-6)
    assert hgr.fit_classifier({"code": code}, big).classes == tuple(np.unique(big).tolist())


def test_bare_pandas_arrays_are_columns():
    frame = hgr.example().to_pandas()
    expected = hgr.correlation(frame["species"], frame["island"]).value
    for x in frame["species"].values, pd.Categorical(frame["species"]), pd.Index(frame["species"]):
        assert hgr.correlation(x, frame["island"].values).value == expected
        assert len(hgr.RenyiClassifier().fit(frame[["island"]], x).classes_) == 3


def test_one_index_in_two_orders_is_refused(random):
    frame = pd.DataFrame({"x": random.normal(size=100), "y": random.normal(size=100)})
    other = frame.sample(frac=1, random_state=0)
    for call in (
        lambda: hgr.correlation(frame["x"], other["y"]),
        lambda: hgr.crosstab(frame["x"], other["y"]),
        lambda: hgr.select(frame, other["y"]),
        lambda: hgr.select(frame, "y", covariates=other[["x"]]),
        lambda: hgr.dependence(frame, weights=other["x"].abs()),
        lambda: hgr.RenyiClassifier().fit(frame, other["y"] > 0),
    ):
        with pytest.raises(InputError, match="index"):
            call()
    assert hgr.correlation(other["x"], other["x"] ** 3).value > 0.9


def test_numbered_columns_come_back_as_numbers(random, tmp_path):
    frame = pd.DataFrame(random.normal(size=(500, 3)))
    frame[3] = frame[1] > 0
    selection = hgr.select(frame, 3, 1, covariates=[0])
    hgr.save(selection, tmp_path / "model.hgr")
    for found in selection, hgr.load(tmp_path / "model.hgr"):
        assert (found.features, found.target, list(found.left_out)) == ([1], 3, [2])
    assert frame[selection.features].shape == (500, 1)
    assert hgr.dependence(frame).columns == [0, 1, 2, 3]
    assert hgr.lasso_path(frame, 3).features[0] == 1
    for method in hgr.scan, hgr.fit_classifier, hgr.minimum_correlation:
        assert method(frame, 3).columns == [0, 1, 2]


def test_sparse_input_is_its_dense_form(random):
    X = sparse.random_array((500, 6), density=0.3, rng=random).tocsr()
    y = X.toarray()[:, 2] + 0.1 * random.normal(size=500)
    assert_allclose(hgr.dependence(X).values, hgr.dependence(X.toarray()).values)
    kept = hgr.RenyiSelector().fit_transform(X, y)
    assert_allclose(kept.toarray(), X.toarray()[:, [2]])


def test_a_sparse_table_that_would_fill_the_disk_is_refused():
    with pytest.raises(InputError, match="not 200,000 x 200,000"):
        hgr.scan(sparse.eye_array(200_000), np.arange(200_000))


def test_marginals_take_names():
    counts = hgr.marginals(hgr.example())
    table = hgr.crosstab(hgr.example()["species"], hgr.example()["island"]).counts
    assert_allclose(counts.counts("species", ["ISLAND"])[:3, :3], table)


def test_a_selector_that_keeps_nothing_says_so(random):
    X, y = random.normal(size=(300, 3)), random.integers(2, size=300)
    for data in X, pd.DataFrame(X, columns=list("abc")), pl.DataFrame(X):
        with pytest.warns(match="keeps none"), pytest.raises(InputError, match="kept none"):
            make_pipeline(hgr.RenyiSelector(), hgr.RenyiClassifier()).fit(data, y)


def test_whole_numbers_are_classes_where_their_order_means_nothing(random):
    y = random.integers(6, size=2000)
    X = random.normal(size=(2000, 8))
    X[:, :3] += random.normal(size=(6, 3))[y] * [2, 1.5, 1]
    found, selector = hgr.select(X, y), hgr.RenyiSelector().fit(X, y)
    assert found.features == selector.selection_.features == hgr.select(X, y.astype(str)).features
    assert found.predict(X).mean() == pytest.approx(y.mean())
    rating = (X[:, 4] + 0.3 * X[:, 5]).round().clip(-2, 2)
    assert hgr.select(X, rating).classes is None


def test_ignoring_the_target_does_not_change_its_kind():
    penguins = hgr.example()
    assert hgr.select(penguins, "body_mass_g", types={"body_mass_g": "ignore"}).classes is None


def test_rare_and_unseen_labels_count_as_average(random):
    shop = [*random.choice(["a", "b"], 500), "once"]
    y = np.append(np.equal(shop[:-1], "a") + random.normal(size=500), 4)
    found = hgr.select({"shop": shop}, y, 1)
    with pytest.warns(UnseenLevelWarning, match="'shop'"):
        assert_allclose(found.predict({"shop": ["new", "once"]}), y.mean())


@pytest.mark.parametrize(
    "change",
    [
        pl.col("shop") + "!",
        pl.col("mass") * 1000,
        pl.col("mass") / 1000,
        pl.lit(None, pl.Float64).alias("mass"),
        pl.lit(None, pl.String).alias("shop"),
    ],
    ids=range(5),
)
def test_a_column_unlike_the_fit_is_named(change, random):
    frame = pl.DataFrame(
        {"shop": random.zipf(1.5, 2000).astype(str), "mass": random.normal(4000, 800, 2000)}
    )
    y = (frame["mass"] > 4000) ^ (frame["shop"] == "1")
    for model in hgr.fit_classifier(frame[:1500], y[:1500]), hgr.select(frame[:1500], y[:1500], 2):
        with warnings.catch_warnings(action="error"):
            model.predict(frame[1500:].rename(str.upper))
        with pytest.warns(UnseenLevelWarning, match=change.meta.output_name()):
            model.predict(frame[1500:].with_columns(change))


def test_marginals_with_few_targets_are_right_or_refused(random):
    x, z = random.normal(size=(2, 20_000))
    y = x + 0.25 * random.normal(size=20_000)
    frame = pl.DataFrame({"x": x, "z": z, "near": x + random.normal(size=20_000)})
    at_random = frame.with_columns(y=np.where(random.random(20_000) < 0.1, y, np.nan))
    rows, counted = hgr.select(at_random, "y"), hgr.select(hgr.marginals(at_random), "y")
    assert (counted.features, counted.n) == (["x"], pytest.approx(rows.n))
    assert counted.correlation == pytest.approx(0.97, abs=0.01)
    assert_allclose(counted.predict(frame[:50]), rows.predict(frame[:50]), atol=0.15)
    by_z = frame.with_columns(y=np.where(z > 1.28, y, np.nan))
    assert hgr.select(by_z, "y").features == ["x"]
    with pytest.raises(InputError, match="'z' differs"):
        hgr.select(hgr.marginals(by_z), "y")


def test_marginals_of_a_skewed_target_are_right_or_refused(random, tmp_path):
    x, noise = random.normal(size=(2, 20_000))
    mild = pl.DataFrame({"x": x, "y": np.exp(0.8 * x) + 0.2 * noise})
    hgr.save(hgr.marginals(mild), tmp_path / "counts.hgr")
    for counts in hgr.marginals(mild), hgr.load(tmp_path / "counts.hgr"):
        expected = hgr.select(mild, "y").correlation
        assert hgr.select(counts, "y").correlation == pytest.approx(expected, abs=0.015)
    with pytest.raises(InputError, match="only in bins"):
        hgr.select(hgr.marginals({"x": x, "y": np.exp(2 * x) + noise}), "y")


@pytest.mark.parametrize("kind", ["long tail", "rare flags"])
def test_marginals_of_noise_select_nothing(kind):
    found = 0
    for random in map(np.random.default_rng, range(20)):
        shape = (10, 3000)
        tail = kind == "long tail"
        X = random.zipf(1.3, shape).clip(max=500) if tail else random.random(shape) < 0.003
        data = {f"c{j}": x.astype(str) for j, x in enumerate(X)} | {"y": random.random(3000) < 0.03}
        found += bool(hgr.select(hgr.marginals(data), "y").features)
    assert found == 0


def test_an_unrelated_covariate_changes_no_scan(random):
    x, z, noise = random.normal(size=(3, 4000))
    frame = pl.DataFrame({"x": x, "z": z, "months": 12 * z, "y": x * noise})
    plain, adjusted = hgr.scan(frame, "y"), hgr.scan(frame, "y", ["z"])
    assert adjusted.values[0] == pytest.approx(plain.values[0], abs=0.05)
    assert (adjusted.values[1], adjusted.p_values[1]) == (0, 1)


def test_an_amount_that_is_mostly_zero_is_no_code(random):
    steps = random.integers(1, 60, 8000) * (random.random(8000) < 0.3)
    y = random.normal(size=60)[steps] + steps / 20
    assert hgr.select({"gain": 150 * steps}, y).model.schema[0].kind == "numeric"


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%S+00:00"])
def test_dates_that_pandas_left_as_text_are_dates(random, spelling):
    days = pd.date_range("2020-01-01", periods=400)
    dates = pd.DataFrame({"day": days, "noise": random.normal(size=400)})
    dates["sales"] = np.sin(np.arange(400) / 20) + random.normal(size=400)
    text = dates.assign(day=days.strftime(spelling))
    assert_allclose(hgr.dependence(text).values, hgr.dependence(dates).values)
    assert hgr.dependence(text).values[0, 2] > 0.4
    assert_allclose(hgr.fit(text, "sales").predict(text), hgr.fit(dates, "sales").predict(dates))
    assert hgr.report(text, "sales").findings == hgr.report(dates, "sales").findings
    days, high = text[["day"]], text["sales"] > 0
    assert hgr.RenyiClassifier().fit(days, high).partial_fit(days, high).score(days, high) > 0.65
    assert "day" in hgr.dependence(text, types={"day": "categorical"}).left_out
