"""The penalised fit, through the regressor and the classifier."""

import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit, logsumexp

import hgr
from hgr.core.encoding import encode
from hgr.glm import families, search, solver
from hgr.glm.terms import main_terms


def table(n, seed=0):
    """A curve, a label, a pair and noise; and the true score."""
    random = np.random.default_rng(seed)
    a, b, c, noise = random.standard_normal((4, n))
    group = random.integers(4, size=n)
    frame = pl.DataFrame({"a": a, "b": b, "c": c, "group": group.astype(str), "noise": noise})
    return frame, np.sin(2 * a) + 0.8 * (group == 1) + np.tanh(b) * np.tanh(c), random


@pytest.mark.parametrize("factorise", [True, False])
@pytest.mark.parametrize("name", ["identity", "log", "logit", "softmax"])
def test_the_solver_finds_the_penalised_optimum(name, factorise, monkeypatch):
    monkeypatch.setattr(solver, "_TOLERANCE", 1e-9)
    frame, score, random = table(200)
    design = encode(frame.select("a", "group"), weights=random.uniform(1, 2, 200))
    terms = main_terms(design.schema.columns, np.split(design.level_counts, design.offsets[1:-1]))
    y, loss = {
        "identity": (score[:, None], lambda s, y: (s - y)[:, 0] ** 2 / 2),
        "log": (np.exp(score)[:, None], lambda s, y: (np.exp(s) - y * s)[:, 0]),
        "logit": (1.0 * (score > 0)[:, None], lambda s, y: (np.logaddexp(0, s) - y * s)[:, 0]),
        "softmax": (
            np.eye(3)[np.digitize(score, [0, 1])],
            lambda s, y: logsumexp(s, axis=1) - (y * s).sum(axis=1),
        ),
    }[name]
    task = solver.Task(design, y, terms, factorise)
    start = solver.first_fit(task, getattr(families, name, families.logit))
    fit = solver.solve(task, start, 0, np.ones(len(task.kinds)))
    x = np.hstack(
        [np.ones((200, 1)), *(t.basis[c] for t, c in zip(terms, design.codes, strict=True))]
    )

    def objective(flat):
        beta = flat.reshape(-1, y.shape[1])
        return (
            design.weights @ loss(x @ beta, y) + fit.penalties[task.groups] @ (beta**2).sum(1) / 2
        )

    best = minimize(objective, np.zeros(fit.coefficients.size))
    assert fit.converged
    assert objective(fit.coefficients.ravel()) == pytest.approx(best.fun, abs=1e-3)


@pytest.mark.parametrize("link", ["identity", "log"])
def test_the_link_and_the_pair_are_found(link):
    (frame, score, random), (new, truth, _) = table(3000), table(2000, 1)
    mean = (lambda s: 5 + s) if link == "identity" else np.exp
    model = hgr.fit(frame, mean(score) * random.gamma(100, 0.01, 3000))
    assert model.link == link
    assert model.pairs[0] == ("b", "c")
    assert np.mean((model.predict(new) - mean(truth)) ** 2) < 0.03 * mean(truth).var()


def test_an_additive_target_gets_no_pair():
    for seed in range(6):
        frame, _, random = table(500, seed)
        y = frame["a"].to_numpy() ** 2 + random.standard_normal(500)
        assert not hgr.fit(frame, y if seed % 2 else y > 1).pairs


def test_a_line_goes_on_into_a_long_tail_and_a_product_does_not_explode():
    random = np.random.default_rng(0)
    x = random.exponential(size=5000)
    line = hgr.fit({"x": x}, 2 * x - 3 + 0.3 * random.standard_normal(5000))
    assert_allclose(line.predict({"x": [*x[:99], 12]}), 2 * np.append(x[:99], 12) - 3, 0.05, 0.1)
    u, v = random.random((2, 2000))
    y = np.exp(4 * u + 3 * v) * random.gamma(50, 0.02, 2000)
    with pytest.warns(hgr.UnseenLevelWarning):
        low, high = hgr.fit({"u": u, "v": v}, y).predict({"u": [-np.inf, 1e9], "v": [-5, 1e9]})
    assert 0 < low < 1
    assert y.max() / 2 < high < 3 * y.max()


def test_pairs_that_the_score_test_misses_are_taken_together(monkeypatch):
    random = np.random.default_rng(0)
    X = random.standard_normal((40, 7))[random.integers(40, size=2000)]
    X += 0.3 * random.standard_normal(X.shape)
    i, j = np.triu_indices(7, 1)
    truth = (X[:, i] * X[:, j]) @ random.standard_normal(21)
    y = truth + random.standard_normal(len(X))
    every = hgr.RenyiRegressor().fit(X[:600], y[:600])
    monkeypatch.setattr(search, "_FEW_PAIRS", 0)
    screened = hgr.RenyiRegressor().fit(X[:600], y[:600])
    errors = [np.std(model.predict(X[600:]) - truth[600:]) for model in (every, screened)]
    assert len(every.model_.pairs) == 21 and errors[0] < 0.9 * errors[1]


def test_a_curve_does_not_ripple_where_rows_are_few():
    random = np.random.default_rng(0)
    x = np.where(random.random(20_000) < 0.95, 0, random.lognormal(size=20_000))
    model = hgr.fit({"x": x}, random.random(20_000) < expit(4 * (x > 1) - 2))
    curve = model.decision_function({"x": np.quantile(x[x > 0], np.linspace(0.01, 0.99, 300))})
    assert np.abs(np.diff(curve)).sum() < 2.2 * 4


def test_a_rare_class_gets_its_true_probabilities_and_class_weights_move_the_odds():
    random = np.random.default_rng(0)
    x, new = random.standard_normal((2, 20_000, 3))
    y, truth = random.random(20_000) < expit(2 * x[:, 0] - 6), expit(2 * new[:, 0] - 6)
    plain = hgr.RenyiClassifier().fit(x, y)
    for rows in truth < 0.005, truth > 0.1:
        assert plain.predict_proba(new[rows])[:, 1].mean() == pytest.approx(truth[rows].mean(), 0.3)
    for weights, ratio in ("balanced", (1 - y.mean()) / y.mean()), ({True: 3}, 3):
        weighted = hgr.RenyiClassifier(class_weight=weights).fit(x, y)
        assert_allclose(
            weighted.decision_function(new), plain.decision_function(new) + np.log(ratio)
        )
    by_h = hgr.RenyiClassifier(class_weight="balanced", calibrate=False).fit(x, y)
    assert by_h.predict(x[y]).mean() > 0.7


@pytest.mark.parametrize("noise", ["even", "growing", "counts"])
def test_intervals_cover_in_each_third(noise):
    def sample(n, seed):
        frame, score, random = table(n, seed)
        errors = random.standard_t(5, n) * (np.exp(score / 2) if noise == "growing" else 1)
        return frame, random.poisson(np.exp(score + 1)) if noise == "counts" else 3 * score + errors

    model, (new, y) = hgr.RenyiRegressor().fit(*sample(4000, 0)), sample(9000, 1)
    low, high = model.predict_interval(new).T
    covered = ((low <= y) & (y <= high))[np.argsort(model.predict(new))]
    assert_allclose(covered.reshape(3, -1).mean(axis=1), 0.9, atol=0.03)


def test_standard_errors_are_those_of_group_means():
    random = np.random.default_rng(0)
    group = np.repeat([0, 1], [300, 900])
    effects = hgr.fit({"g": group.astype(str)}, 3 * group + random.standard_normal(1200)).effects()
    assert effects["rows"].to_list() == [300, 900]
    assert_allclose(effects["error"], np.sqrt(1 / 300 + 1 / 900) * np.array([0.75, 0.25]), 0.1)


@pytest.mark.parametrize("classes", [False, True])
def test_a_weight_is_a_repeated_row_and_order_changes_nothing(classes):
    frame, score, random = table(700)
    y, weights = 3 * score + random.standard_normal(700), random.integers(4, size=700)
    y, rows = y > 0 if classes else y, random.permutation(np.repeat(np.arange(700), weights))
    weighted, repeated = hgr.fit(frame, y, weights=weights), hgr.fit(frame[rows], y[rows])
    assert weighted.pairs
    assert_allclose(weighted.explain(frame), repeated.explain(frame), atol=1e-6)
    if not classes:
        assert_allclose(weighted.predict_interval(frame), repeated.predict_interval(frame), 1e-5)


def test_columns_of_one_random_number_a_unit_earn_no_effect():
    random = np.random.default_rng(0)
    units, x = np.arange(60).repeat(40), random.standard_normal(2400)
    data = {"x": x} | {f"u{j}": random.standard_normal(60)[units] for j in range(8)}
    y = x + random.standard_normal(60)[units] + random.normal(0, 0.5, 2400)
    model = hgr.fit(data, y, groups=units)
    strengths = dict(model.to_frame().iter_rows())
    assert strengths.pop("x") == pytest.approx(1, abs=0.1)
    assert np.linalg.norm(list(strengths.values())) < 0.15  # 1 would fit the units exactly


def test_a_fit_that_starts_on_a_sample_ends_on_all_rows(monkeypatch):
    frame, score, random = table(8000)
    shop = np.where(np.arange(8000) < 12, "rare", "usual")
    frame, y = (
        frame.with_columns(shop=shop),
        score + 3 * (shop == "rare") + random.normal(0, 0.3, 8000),
    )
    whole = hgr.fit(frame, y)
    monkeypatch.setattr(search, "SAMPLE", 1000)
    errors = hgr.fit(frame, y).predict(frame) - whole.predict(frame)
    assert errors.std() < 0.06
    assert abs(errors[:12].mean()) < 0.3


def test_a_fit_that_stops_early_says_so(monkeypatch):
    frame, score, _ = table(300)
    monkeypatch.setattr(solver, "_MAX_STEPS", 1)
    with pytest.warns(hgr.ConvergenceWarning):
        assert not hgr.fit(frame, score > 0).converged


def test_marginals_and_batches_give_the_additive_fit():
    frame, score, random = table(4000)
    frame = frame.with_columns(y=score + random.standard_normal(4000))
    counts, batches = hgr.marginals(frame), hgr.RenyiRegressor()
    counted = hgr.fit(counts, "y")
    assert (counted.predict(frame) - hgr.fit(frame, "y", pairs=False).predict(frame)).std() < 0.05
    low, high = counted.predict_interval(frame).T
    assert frame["y"].is_between(pl.Series(low), pl.Series(high)).mean() == pytest.approx(0.9, 0.02)
    for batch in frame.iter_slices(1000):
        batches.partial_fit(batch.drop("y"), batch["y"], schema=counts.schema)
    assert_allclose(batches.predict(frame), counted.predict(frame), atol=1e-6)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_units_of_the_target_change_nothing(scale):
    frame, score, _ = table(300)
    assert_allclose(
        hgr.fit(frame, score * scale).predict(frame) / scale,
        hgr.fit(frame, score).predict(frame),
        atol=1e-6,
    )


def test_saving_keeps_every_answer(tmp_path):
    frame, score, _ = table(600)
    regressor = hgr.RenyiRegressor(pairs=[("b", "c")]).fit(frame, np.exp(score))
    classifier = hgr.RenyiClassifier(class_weight={1: 2.0}).fit(frame, np.digitize(score, [0, 1]))
    for model in regressor, regressor.model_, classifier:
        hgr.save(model, tmp_path / "model.hgr")
        for loaded in hgr.load(tmp_path / "model.hgr"), pickle.loads(pickle.dumps(model)):
            assert loaded.explain(frame).equals(model.explain(frame))
            assert loaded.effects().equals(model.effects())
            if model is classifier:
                assert loaded.class_weight == {1: 2.0}
            else:
                assert_allclose(loaded.predict_interval(frame), model.predict_interval(frame))


def test_bad_input_is_refused():
    frame, score, _ = table(100)
    for call, cause in [
        (lambda: hgr.RenyiRegressor().fit(frame, np.where(score > 0, "a", "b")), "holds labels"),
        (lambda: hgr.fit(frame, np.append(score[1:], np.inf)), "infinite"),
        (lambda: hgr.fit(frame, score, pairs="all"), "pairs must be"),
        (lambda: hgr.fit(frame, score, pairs=[("a", "a")]), "two different"),
        (lambda: hgr.fit(hgr.marginals(frame), "a", pairs=True), "need rows"),
        (lambda: hgr.fit(frame, score).predict_interval(frame, 90), "between 0 and 1"),
        (lambda: hgr.fit_classifier(frame, score > 0, class_weight={"x": 2}), "not a class"),
        (lambda: hgr.fit_classifier(frame, score > 0, class_weight="even"), "must be 'balanced'"),
    ]:
        with pytest.raises(hgr.InputError, match=cause):
            call()
