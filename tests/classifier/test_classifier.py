import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.optimize import minimize
from scipy.special import expit, softmax

import hgr
from hgr.classifier import clipping, training
from hgr.core.encoding import encode
from hgr.glm import penalties, ridge
from hgr.glm import rows as products
from hgr.plots.charts import to_svg


def sample(n, seed, classes=2):
    """A mixed table, its classes, and their true probabilities."""
    random = np.random.default_rng(seed)
    x, z, group = random.standard_normal(n), random.exponential(size=n), random.integers(5, size=n)
    logits = np.column_stack([np.zeros(n), 1.5 * x**2 - 3 + (group == 1) * 2, 2 * np.log(z)])
    truth = softmax(logits[:, :classes], axis=1)
    y = (random.random((n, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    table = {"x": x, "z": z, "group": np.array(list("abcde"))[group], "noise": random.random(n)}
    return pl.DataFrame(table), y, truth


def indicators(x):
    return np.hstack([np.eye(column.max() + 1)[column] for column in x.T])


@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_are_near_the_true_ones(classes):
    X, y, _ = sample(6000, 0, classes)
    new, _, truth = sample(3000, 1, classes)
    frame = X.with_columns(y=y)
    for data, error in (frame, 0.05), (hgr.marginals(frame), 0.08):
        found = hgr.fit_classifier(data, "y").predict_proba(new)
        assert np.abs(found - truth).mean() < error
        assert found.min() >= 0
        np.testing.assert_allclose(found.sum(axis=1), 1)


def test_with_no_ridge_and_no_clipping_h_is_plain_least_squares():
    random = np.random.default_rng(0)
    x, y = random.integers(3, size=(200, 4)), random.integers(3, size=200)
    model = hgr.fit_classifier(x.astype(str), y, ridge=0, clip=False, calibrate=False)
    h = indicators(x) @ np.linalg.lstsq(indicators(x), np.eye(3)[y])[0]
    np.testing.assert_allclose(model.h(x.astype(str)), h, atol=1e-6)
    assert (model.predict(x.astype(str)) == h.argmax(axis=1)).all()


def test_clipped_h_is_the_least_dependent_conditional_with_the_marginals():
    random = np.random.default_rng(0)
    x = random.integers(2, size=(400, 4))
    y = (random.random(400) < expit(x @ [3, 3, -2, 1] - 4)).astype(int)
    cells, place, counts = np.unique(x, axis=0, return_inverse=True, return_counts=True)
    rows = np.column_stack([np.ones(len(cells)), cells]).T
    keeps_marginals = {
        "type": "eq",
        "fun": lambda h: rows @ (counts * h - np.bincount(place, y)) / 400,
    }
    oracle = minimize(
        lambda h: counts @ h**2 / 400, np.full(len(cells), 0.5), bounds=[(0, 1)] * len(cells),
        constraints=keeps_marginals, tol=1e-12,
    )  # fmt: skip
    h = hgr.fit_classifier(x, y, ridge=0, clip=True).h(cells)[:, 1]
    assert h.min() < -0.1
    np.testing.assert_allclose(h.clip(0, 1), oracle.x, atol=2e-3)


@pytest.mark.parametrize("clip", [False, True])
@pytest.mark.parametrize(
    ("module", "name", "value", "n"),
    [(products, "_DENSE_WORK", 0, 1500), (training, "_is_wide", lambda *_: True, 400)],
    ids=["counted", "dual"],
)
def test_every_factorised_route_gives_the_same_fit(monkeypatch, module, name, value, n, clip):
    X, y, _ = sample(n, 0, 3)
    weights = np.random.default_rng(0).uniform(0.5, 3, n)
    dense = hgr.fit_classifier(X, y, clip=clip, weights=weights)
    monkeypatch.setattr(module, name, value)
    other = hgr.fit_classifier(X, y, clip=clip, weights=weights)
    np.testing.assert_allclose(other.h(X), dense.h(X), atol=1e-5)
    np.testing.assert_allclose(other.predict_proba(X), dense.predict_proba(X), atol=1e-5)


def test_h_from_marginals_is_that_of_the_rows_without_clipping():
    X, y, _ = sample(800, 0, 3)
    frame = X.with_columns(y=y)
    plain = hgr.fit_classifier(frame, "y", clip=False)
    counted = hgr.fit_classifier(hgr.marginals(frame), "y")
    np.testing.assert_allclose(plain.h(X), counted.h(X), atol=1e-7)
    assert plain.effects().columns == counted.effects().columns


@pytest.mark.parametrize(
    ("module", "limit"), [(penalties, "_MAX_ROUNDS"), (clipping, "_MAX_STEPS")]
)
def test_a_fit_that_stops_early_says_so(monkeypatch, module, limit):
    X, _, truth = sample(1500, 0)
    design = encode(X.with_columns(y=truth.argmax(axis=1)))
    assert training.train(design, "auto", "auto", True).converged
    monkeypatch.setattr(module, limit, 1)
    with pytest.warns(hgr.ConvergenceWarning):
        assert not training.train(design, "auto", "auto", True).converged


def test_a_wide_table_of_noise_gives_no_confidence_and_a_signal_is_found():
    random = np.random.default_rng(0)
    x, new = random.integers(3, size=(2, 150, 300))
    noise = hgr.fit_classifier(x, random.integers(2, size=150))
    assert np.abs(noise.predict_proba(new) - 0.5).mean() < 0.12
    assert (hgr.fit_classifier(x, x[:, 7] > 0).predict(new) == (new[:, 7] > 0)).mean() > 0.9


@pytest.mark.parametrize(("columns", "pairs"), [(4, True), (60, "auto"), (4, [("x1", "x0")])])
def test_pairs_learn_exclusive_or(columns, pairs):
    x, new = np.random.default_rng(0).standard_normal((2, 1500, columns))
    y, truth = (rows[:, 0] * rows[:, 1] > 0 for rows in (x, new))
    model = hgr.fit_classifier(x, y, pairs=pairs)
    assert (model.predict(new) == truth).mean() > 0.9
    assert model.to_frame()["column"][0] == "x0 × x1"
    assert (hgr.fit_classifier(x, y, pairs=False).predict(new) == truth).mean() < 0.6


def test_the_randomised_rule_draws_by_the_squares_of_h():
    model = hgr.fit_classifier(
        {"x": list("ab") * 100}, [0, 0] * 20 + [1, 0] * 60 + [1, 1] * 20, ridge=0
    )
    drawn = model.predict({"x": ["a"] * 20_000}, "randomized", seed=0)
    assert drawn.mean() == pytest.approx(0.8**2 / (0.8**2 + 0.2**2), abs=0.01)


def test_row_order_and_label_names_change_nothing():
    X, y, _ = sample(500, 0, 3)
    renamed = X.with_columns(pl.col("group").replace({"a": "z", "c": "A"}))
    first, second = (
        hgr.fit_classifier(X, y, pairs=True),
        hgr.fit_classifier(renamed[::-1], 2 - y[::-1], pairs=True),
    )
    np.testing.assert_allclose(
        first.predict_proba(X), second.predict_proba(renamed)[:, ::-1], atol=1e-6
    )


def test_unseen_labels_are_average_and_reported_and_a_lost_column_is_an_error():
    X, y, _ = sample(500, 0)
    model = hgr.fit_classifier(X, y)
    row = X[:1].drop("group")
    with pytest.warns(hgr.UnseenLevelWarning, match="group"):
        unseen = model.h(row.with_columns(group=pl.lit("new")))
    np.testing.assert_allclose(
        unseen[0], model.h(row.join(X["group"].to_frame(), how="cross")).mean(axis=0)
    )
    with pytest.raises(hgr.InputError, match="no column 'group'"):
        model.predict(row)


def test_names_and_identifiers_stay_out_of_the_model():
    X, y, _ = sample(300, 0)
    names = [f"person {max(i, 1)}" for i in range(300)]
    model = hgr.fit_classifier(
        X.with_columns(name=pl.Series(names), id=pl.int_range(300).cast(str)), y
    )
    assert "identifier" in model.left_out["id"]
    assert "name" not in model.columns


def test_effects_add_up_to_h_and_are_drawn_as_text():
    frame = pd.DataFrame({"$a$": ["<b>", "$x$", None] * 30, "n": np.arange(90.0)})
    model = hgr.fit_classifier(frame, np.arange(90) % 3 == 0, clip=True)
    effects = dict(model.effects().filter(column="$a$").select("level", "effect").iter_rows())
    h = model.h(pd.DataFrame({"$a$": ["<b>", None], "n": [5, 5]}))[:, 1]
    assert h[0] - h[1] == pytest.approx(effects["<b>"] - effects["(missing)"])
    assert "$x$" in to_svg(model.plot())


def test_bad_input_is_refused():
    X, y, _ = sample(600, 0)
    for target, options, cause in [
        (np.zeros(600), {}, "only one value"),
        (y[1:], {}, "599 values"),
        ("x", {}, "continuous"),
        (y, {"ridge": -1}, "ridge must be"),
        (y, {"pairs": ["x", "z"]}, "pairs must be"),
        (y, {"weights": -y}, "negative"),
    ]:
        with pytest.raises(hgr.InputError, match=cause):
            hgr.fit_classifier(X, target, **options)
    with pytest.raises(hgr.InputError, match="need rows"):
        hgr.fit_classifier(hgr.marginals(X), "group", pairs=True)


@pytest.mark.parametrize(("penalty", "tolerance"), [(2, 0.004), ("auto", 0.012)])
def test_many_levels_give_the_same_fit_by_gradients_as_by_factorising(
    monkeypatch, penalty, tolerance
):
    random = np.random.default_rng(0)
    shop, x = random.integers(720, size=6000), random.standard_normal(6000)
    truth = expit(random.standard_normal(720)[shop] + x)
    data, y = {"shop": shop.astype(str), "x": x}, random.random(6000) < truth
    iterated = hgr.fit_classifier(data, y, ridge=penalty, smoothing=penalty)
    monkeypatch.setattr(training, "_is_iterative", lambda *_: False)
    factorised = hgr.fit_classifier(data, y, ridge=penalty, smoothing=penalty)
    np.testing.assert_allclose(
        iterated.predict_proba(data), factorised.predict_proba(data), atol=tolerance
    )
    np.testing.assert_allclose(iterated.model.intercept, factorised.model.intercept, atol=tolerance)


def test_too_many_rows_for_their_classes_are_refused():
    rows = np.arange(250_000)
    x = np.random.default_rng(0).standard_normal((len(rows), 1))
    with pytest.raises(hgr.InputError, match="200,000 rows"):
        hgr.RenyiClassifier().fit(x, rows % 500, groups=False)


def test_marginals_with_too_many_features_are_refused(monkeypatch):
    monkeypatch.setattr(ridge, "MAX_FACTORISED", 20)
    with pytest.raises(hgr.InputError, match="takes 20 features"):
        hgr.fit_classifier(hgr.marginals(hgr.example()), "species")


def test_adult_on_its_own_split(public_data):
    adult = pl.read_csv(public_data / "uci" / "adult.csv.gz")
    train, test = (adult.filter(split=part).drop("split") for part in ("train", "test"))
    wrong = hgr.fit_classifier(train, "class").predict(test) != test["class"].to_numpy()
    assert wrong.mean() < 0.145
