import pickle

import numpy as np
import polars as pl
import pytest

import hgr
from benchmarks.selection import best_explained, planted, tangled
from hgr.plots.charts import to_svg


@pytest.fixture(scope="module")
def mixed():
    random = np.random.default_rng(0)
    n = 1500
    # The variance of x² is 2.
    x, group = random.uniform(-2.178, 2.178, n), random.choice(list("abcd"), n)
    return pl.DataFrame(
        {
            "noise": random.standard_normal(n),
            "group": group,
            "x": x,
            "echo": x + 0.2 * random.standard_normal(n),
            "id": [f"row {i}" for i in range(n)],
            "many": random.integers(150, size=n).astype(str),
            "same": np.ones(n),
            "y": x**2 + 1.5 * (group == "b") + random.standard_normal(n),
        }
    )


def test_it_finds_the_true_columns_and_says_why_not_the_others(mixed):
    found = hgr.select(mixed, "Y")
    assert found.features == ["x", "group"]
    assert found.correlation == pytest.approx(np.sqrt(2.42 / 3.42), abs=0.03)
    assert found.correlation < found.lower_bound
    assert set(found.left_out) == {"noise", "echo", "id", "many", "same"}
    assert found.left_out["echo"] == "it mostly repeats x"
    assert "identifier" in found.left_out["id"]
    effects = dict(found.effects().filter(column="group").select("level", "effect").iter_rows())
    assert effects["b"] - effects["a"] == pytest.approx(1.5, abs=0.2)
    assert "group" in to_svg(found.plot())
    assert "group" in to_svg(found.plot_effects())


def test_it_finds_the_exhaustive_optimum():
    hits = 0
    for seed in range(1000, 1020):
        X, y, k = tangled(seed)
        hits += hgr.select(X, y, k=k).lower_bound ** 2 == pytest.approx(
            best_explained(X, y, k), abs=1e-6
        )
    assert hits >= 19


def test_it_prefers_true_columns_to_their_copies_in_a_wide_table():
    X, y, true = planted(8000, 150, 0)
    assert set(hgr.select(X, y, k=8).features) == {f"x{j}" for j in true}


def test_it_finds_columns_that_matter_only_together():
    random = np.random.default_rng(0)
    shared, difference, others = np.split(random.standard_normal((2000, 8)), [1, 2], axis=1)
    X = np.hstack([others + 0.3 * difference, shared, shared + 0.2 * difference])
    assert set(hgr.select(X, difference[:, 0], k=2).features) == {"x6", "x7"}


def test_a_column_of_many_levels_gets_its_exact_least_squares_fit():
    random = np.random.default_rng(0)
    shop, other, size = random.integers([[300], [300], [3]], size=(3, 3000))
    shop[:1500] = np.arange(1500) % 300  # no shop is rare
    size = (size + shop) % 4
    y = random.standard_normal(300)[shop] + size % 2 + random.standard_normal(3000)
    data = {"other": other.astype(str), "shop": shop.astype(str), "size": size}
    found = hgr.select(data, y)
    indicators = np.hstack([np.eye(300)[shop], np.eye(4)[size]])
    assert found.features == ["shop", "size"]
    np.testing.assert_allclose(
        found.predict(data), indicators @ np.linalg.lstsq(indicators, y)[0], atol=1e-5
    )


@pytest.mark.parametrize("classes", [0, 2, 4])
def test_noise_selects_nothing(classes):
    selected = 0
    for seed in range(15):
        random = np.random.default_rng(seed)
        X = np.column_stack([random.integers(12, size=(200, 15)), random.standard_normal((200, 5))])
        y = (
            random.integers(classes, size=200).astype(str)
            if classes
            else random.standard_normal(200)
        )
        found = hgr.select(X, y)
        selected += bool(found.features)
    assert selected <= 1
    assert (found.correlation, found.to_frame().height, found.effects().height) == (0, 0, 0)
    assert np.ptp(found.predict(X), axis=0).max() == 0


def test_forced_columns_on_noise_have_no_honest_correlation():
    random = np.random.default_rng(0)
    frame = pl.DataFrame(random.integers(4, size=(300, 100))).with_columns(
        y=random.standard_normal(300)
    )
    for data in frame, hgr.marginals(frame):
        found = hgr.select(data, "y", k=6)
        assert found.lower_bound > 0.35
        assert found.correlation < 0.15


def test_held_out_rows_are_not_copies_of_the_others_when_rows_repeat():
    correlations = []
    for seed in range(5):
        x, y = np.random.default_rng(seed).integers([[30], [2]], size=(2, 600)).astype(str)
        correlations.append(hgr.select({"x": x}, y, k=1).correlation)
    assert np.mean(correlations) < 0.07  # in the sample it is 0.22


def test_row_order_and_label_names_change_nothing(mixed):
    renamed = mixed.with_columns(pl.col("group").replace({"a": "z", "b": "q"}))
    first, second = (
        hgr.select(mixed, "y"),
        hgr.select(renamed.sample(fraction=1, shuffle=True, seed=1), "y"),
    )
    assert first.features == second.features
    np.testing.assert_allclose(first.correlations, second.correlations, atol=1e-9)


def test_column_order_and_names_and_constant_columns_change_nothing(mixed):
    turned = mixed.drop("same")[:, ::-1].rename({"noise": "a"})
    first, second = hgr.select(mixed, "y", k=2), hgr.select(turned, "y", k=2)
    np.testing.assert_allclose(first.correlations, second.correlations, atol=1e-9)


def test_weights_equal_repeated_rows(mixed):
    table, weights = mixed.drop("id")[:400], np.random.default_rng(0).integers(3, size=400)
    weighted = hgr.select(table, "y", weights=weights)
    repeated = hgr.select(table[np.repeat(np.arange(400), weights)], "y")
    assert weighted.features == repeated.features
    np.testing.assert_allclose(weighted.correlations, repeated.correlations, atol=1e-7)


def test_marginals_and_files_give_the_same_columns(mixed, tmp_path):
    mixed.write_parquet(tmp_path / "table.parquet")
    from_rows = hgr.select(mixed, "y")
    for data, held_out in (hgr.marginals(mixed), False), (tmp_path / "table.parquet", True):
        found = hgr.select(data, "y")
        assert (found.features, found.held_out) == (from_rows.features, held_out)
        assert found.correlation == pytest.approx(from_rows.correlation, abs=0.03)


def test_covariates_are_fitted_and_not_selected(mixed):
    found = hgr.select(mixed, "y", covariates=["group"])
    assert found.features == ["x"]
    assert found.correlation == pytest.approx(np.sqrt(2 / 3), abs=0.03)
    assert np.std(found.predict(mixed) - mixed["y"].to_numpy()) == pytest.approx(1, abs=0.08)


def test_several_classes_need_a_column_for_each_contrast():
    penguins = hgr.example()
    found = hgr.select(penguins, "species", k=2)
    assert (found.classify(penguins) == penguins["species"].to_numpy()).mean() > 0.94
    np.testing.assert_allclose(found.predict(penguins).sum(axis=1), 1)


def test_one_typo_in_the_target_and_a_column_does_not_win():
    random = np.random.default_rng(0)
    x, other = random.integers(3, size=(2, 500)).astype(str)
    y = ((x == "0") ^ (random.random(500) < 0.1)).astype(str)
    y[0] = other[0] = "?"
    found = hgr.select({"x": x, "other": other}, y, k=1)
    assert found.features == ["x"]
    assert "'?'" in found.notes[0]


def test_deferred_figures_ignore_later_changes_and_pickle_without_rows():
    X, y, _ = planted(20_000, 24, 0)
    y = y.astype(float)
    first, second = hgr.select(X, y, k=2), hgr.select(X, y, k=2)
    expected = first.correlation
    X[:], y[:] = 0, y[::-1].copy()
    assert len(pickled := pickle.dumps(second)) < 10_000
    assert pickle.loads(pickled).correlation == expected


def test_duplicate_columns_and_a_k_beyond_the_table():
    x = np.random.default_rng(0).integers(3, size=(300, 2))
    found = hgr.select(x[:, [0, 0, 1]], x[:, 0] + 0.5 * x[:, 1], k=5)
    assert found.features == ["x0", "x2", "x1"]
    assert found.correlation == pytest.approx(1)
    assert any("Only 3" in note for note in found.notes)


@pytest.mark.parametrize("k", [0, -1, 1.5, 10**6])
def test_bad_k_is_refused(mixed, k):
    with pytest.raises(hgr.InputError, match="k must be"):
        hgr.select(mixed, "y", k=k)


def test_odor_comes_first_on_mushroom(public_data):
    mushroom = pl.read_csv(public_data / "uci" / "mushroom.csv")
    assert hgr.select(mushroom, "class").features[0] == "odor"
    for k, published in (1, 0.9852), (2, 0.9941):
        labels = hgr.select(mushroom, "class", k=k).classify(mushroom)
        assert (labels == mushroom["class"].to_numpy()).mean() == pytest.approx(published, abs=5e-5)


@pytest.mark.parametrize("counted", [False, True])
def test_columns_of_many_labels_get_their_least_squares_fit(counted):
    rng = np.random.default_rng(0)
    codes = [rng.integers(m, size=6000) for m in (150, 300, 90, 250, 4)]
    y = sum(rng.normal(size=300)[codes[j]] for j in (0, 1, 2, 4)) + rng.normal(size=6000)
    y = (y > 0).astype(int)
    table = {f"c{j}": own.astype(str) for j, own in enumerate(codes)} | {"y": y}
    found = hgr.select(hgr.marginals(table) if counted else table, "y", k=4)
    assert sorted(found.features) == ["c0", "c1", "c2", "c4"]
    indicators = np.hstack([np.eye(codes[j].max() + 1)[codes[j]] for j in (0, 1, 2, 4)])
    fitted = indicators @ np.linalg.lstsq(indicators, y)[0]
    assert found.lower_bound == pytest.approx(np.corrcoef(fitted, y)[0, 1], abs=1e-6)
    np.testing.assert_allclose(found.predict(table), fitted, atol=1e-3)
