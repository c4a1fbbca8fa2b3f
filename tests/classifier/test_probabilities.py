import numpy as np
import polars as pl
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax

import hgr
from hgr.model.link import link_from_rows


def log_loss(probabilities, y):
    return -np.log(probabilities[np.arange(len(y)), y]).mean()


@pytest.mark.parametrize(("n", "classes"), [(400, 3), (25_000, 2)])
def test_the_link_is_the_logistic_regression_on_h(n, classes):
    random = np.random.default_rng(0)
    h, weights = random.dirichlet(np.ones(classes), n), random.uniform(0.5, 2, n)
    y = (4 * h + np.arange(classes) + random.gumbel(size=h.shape)).argmax(axis=1)
    smoothed = np.eye(classes)[y] * weights.sum() + 2 * np.bincount(y, weights) / weights.sum()

    def loss(point):
        return -(weights @ (smoothed * log_softmax(point[0] * h + point[1:], axis=1))).sum() / n**2

    best = minimize(loss, np.zeros(1 + classes), tol=1e-8).x
    found = link_from_rows(h.T, y, weights)(h)
    np.testing.assert_allclose(found, softmax(best[0] * h + best[1:], axis=1), atol=1e-3)


def test_marginals_of_columns_independent_within_each_class_give_bayes_rule():
    random = np.random.default_rng(0)
    cells = np.indices((3, 3, 3, 3)).reshape(4, -1)
    laws = random.dirichlet(np.ones(3), (3, 3))  # column, class, level
    joint = np.array([0.9, 0.09, 0.01])[cells[3]]
    for law, levels in zip(laws, cells, strict=False):
        joint = joint * law[cells[3], levels]
    frame = pl.DataFrame(dict(zip("abcy", cells.astype(str), strict=True)))
    model = hgr.fit_classifier(hgr.marginals(frame, weights=1e9 * joint), "y")
    joint = joint.reshape(-1, 3)
    truth = joint / joint.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(model.predict_proba(frame[::3]), truth, atol=1e-3)


@pytest.mark.parametrize("shape", [np.asarray, np.exp], ids=["normal", "skewed"])
@pytest.mark.parametrize("correlation", [0, 0.7])
@pytest.mark.parametrize(("slope", "bias"), [(0.5, -5), (1.5, -7), (2, 0)])
def test_marginals_give_probabilities_nearly_as_good_as_h_on_rows(shape, correlation, slope, bias):
    random = np.random.default_rng(0)
    z = np.sqrt(1 - correlation) * random.standard_normal((40_000, 4))
    x = shape(z + np.sqrt(correlation) * random.standard_normal((40_000, 1)))
    truth = expit(bias + slope * (x - x.mean()) / x.std() @ [1, 0.7, -0.5, 0])
    y = (random.random(40_000) < truth).astype(int)
    frame = pl.DataFrame(x).with_columns(y=y)
    from_rows, found = (
        hgr.fit_classifier(data, "y", clip=clip).predict_proba(frame[20_000:])
        for data, clip in ((frame[:20_000], True), (hgr.marginals(frame[:20_000]), "auto"))
    )
    assert log_loss(found, y[20_000:]) < 1.1 * log_loss(from_rows, y[20_000:])
    top = np.argsort(found[:, 1])[-200:]
    assert found[top, 1].mean() == pytest.approx(truth[20_000:][top].mean(), abs=0.15)


@pytest.mark.parametrize("options", [{}, {"ridge": 0, "smoothing": 0}, {"smoothing": np.inf}])
def test_marginals_of_separable_classes_with_copied_columns(options):
    y = np.arange(600) % 3
    x = y + np.random.default_rng(0).random(600) / 2
    frame = pl.DataFrame({"label": y.astype(str), "x": x, "copy": x, "y": y})
    model = hgr.fit_classifier(hgr.marginals(frame, weights=np.full(600, 1e6)), "y", **options)
    assert log_loss(model.predict_proba(frame), y) < 0.01


def test_probabilities_from_marginals_survive_saving(tmp_path):
    penguins = hgr.example()
    model = hgr.fit_classifier(hgr.marginals(penguins), "species")
    hgr.save(model, tmp_path / "model.hgr")
    loaded = hgr.load(tmp_path / "model.hgr")
    np.testing.assert_array_equal(loaded.predict_proba(penguins), model.predict_proba(penguins))


def test_adult_from_marginals(public_data):
    adult = pl.read_csv(public_data / "uci" / "adult.csv.gz")
    train, test = (adult.filter(split=part).drop("split") for part in ("train", "test"))
    from_rows, counted = (hgr.fit_classifier(d, "class") for d in (train, hgr.marginals(train)))
    y = np.searchsorted(counted.classes, test["class"])
    losses = [log_loss(model.predict_proba(test), y) for model in (from_rows, counted)]
    assert losses[1] < 1.1 * losses[0]


def test_tables_that_disagree_a_little_do_not_turn_a_sure_class_into_another():
    random = np.random.default_rng(0)
    y = random.integers(3, size=2000)
    frame = pl.DataFrame({"label": y.astype(str), "x": y + random.random(2000) / 2, "y": y})
    counts = hgr.marginals(frame)
    # The tables with the target come from a tenth of the rows.
    matrix, first = counts.matrix.copy(), counts.offsets[-2]
    few = 10 * hgr.marginals(frame[:200], counts.schema).matrix
    matrix[first:], matrix[:, first:] = few[first:], few[:, first:]
    model = hgr.fit_classifier(hgr.Marginals(counts.schema, matrix), "y")
    assert log_loss(model.predict_proba(frame), y) < 0.05
