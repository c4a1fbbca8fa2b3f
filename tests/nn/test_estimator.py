import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.cross_decomposition import CCA
from sklearn.utils.estimator_checks import check_estimator

import hgr
from hgr.errors import ConvergenceWarning, InputError, UnseenLevelWarning

torch = pytest.importorskip("torch", reason="needs the nn extra")

from hgr.nn import CommonInformationLoss, NeuralCommonFeatures  # noqa: E402

HALVES = {"left": slice(0, 4), "right": slice(4, 8)}
BRIEF = {"max_steps": 40, "hidden": (8,), "validation_fraction": 0}
PENGUINS = {"body": ["bill_*", "flipper_*", "body_*"], "kind": ["species", "island"]}


def rings(n, seed=0):
    """Two points with one radius and unrelated angles, each beside two columns of noise."""
    random = np.random.default_rng(seed)
    radius, angles = random.uniform(0.5, 2, n), random.uniform(0, 2 * np.pi, (2, n))
    views = [[radius * np.cos(a), radius * np.sin(a), *random.normal(size=(2, n))] for a in angles]
    return np.column_stack(views[0] + views[1]), radius


def labels(n_views, n=6000):
    """Noisy copies of a label with five values, as text, and their matrix B."""
    random = np.random.default_rng(0)
    source = random.choice(5, n, p=[0.3, 0.25, 0.2, 0.15, 0.1])
    kept = random.random((n_views, n)) < np.array([0.9, 0.75, 0.6, 0.4, 0.3])[source]
    codes = np.where(kept, source, random.integers(0, 5, (n_views, n)))
    indicators = np.hstack(np.eye(5)[codes])
    whitened = (indicators - indicators.mean(0)) / np.sqrt(indicators.mean(0))
    return codes.T.astype(str), whitened.T @ whitened / n


def loss_reached(X, gamma):
    model = NeuralCommonFeatures(2, gamma=gamma).fit(X)
    features = torch.tensor(np.array(list(model.transform_views(X).values())))
    return CommonInformationLoss(gamma, unbiased=False)(features).item(), model


@pytest.fixture(scope="module")
def ring_model():
    return NeuralCommonFeatures(views=HALVES).fit(rings(2000)[0])


@pytest.fixture(scope="module")
def penguin_model():
    return NeuralCommonFeatures(views=PENGUINS, hidden=(8,)).fit(hgr.example())


def test_labels_reach_the_optimum_of_eq_45():
    X, B = labels(3)
    top = np.linalg.eigvalsh(B)[:-3:-1]
    reached, model = loss_reached(X, None)
    assert reached == pytest.approx(-(top**2).sum() / 4, rel=0.01)
    np.testing.assert_allclose(model.eigenvalues_, top, rtol=0.02)


@pytest.mark.parametrize("gamma", [10.0, 1000.0])
def test_two_labels_reach_the_optimum_of_eq_43(gamma):
    X, B = labels(2)
    shrunk = np.linalg.svd(B[:5, 5:], compute_uv=False)[:2] - 1 / gamma
    assert loss_reached(X, gamma)[0] == pytest.approx(-gamma * (shrunk**2).sum() / 2, rel=0.01)


def test_a_matrix_of_penalties_reaches_what_the_eigensolver_does():
    X = labels(3)[0]
    gamma = np.array([[0, 10, 30], [10, 0, 20], [30, 20, 0]])
    exact = hgr.CommonFeatures(2, gamma=gamma).fit(X).transform_views(X)
    optimum = CommonInformationLoss(gamma, unbiased=False)(list(map(torch.tensor, exact.values())))
    assert loss_reached(X, gamma)[0] == pytest.approx(optimum.item(), rel=0.01)


def test_defaults_find_a_signal_that_linear_cca_cannot_see(ring_model):
    (X, _), (new, radius) = rings(2000), rings(2000, seed=1)
    linear = CCA(1).fit(X[:, :4], X[:, 4:]).transform(new[:, :4], new[:, 4:])
    assert abs(np.corrcoef(linear[0][:, 0], linear[1][:, 0])[0, 1]) < 0.1
    left, right = ring_model.transform_views(new).values()
    assert np.corrcoef(left[:, 0], right[:, 0])[0, 1] > 0.9
    assert abs(np.corrcoef(ring_model.transform(new)[:, 0], radius)[0, 1]) > 0.8
    assert ring_model.p_values_[0] < 1e-6
    assert ring_model.n_iter_ < ring_model.max_steps


def test_scores_are_standardised_uncorrelated_and_in_order(ring_model):
    scores = ring_model.transform(rings(2000)[0])
    np.testing.assert_allclose(scores.mean(0), 0, atol=0.05)
    np.testing.assert_allclose(np.cov(scores.T), np.eye(2), atol=0.1)
    assert ring_model.eigenvalues_[0] > ring_model.eigenvalues_[1]


def test_a_component_that_holds_on_the_training_rows_only_comes_last(monkeypatch):
    monkeypatch.setattr("hgr.nn.fit.split_rows", lambda *_: np.split(np.arange(1000), [600, 800]))
    X = np.random.default_rng(0).normal(size=(1000, 4))
    X[:, 2] += X[:, 0]
    X[:, 3] = np.append(X[:600, 1], -X[600:, 1])
    fixed = {"networks": [torch.nn.PReLU(init=1)] * 2, "learning_rate": 1e-9, "patience": 1}
    model = NeuralCommonFeatures(2, [[0, 1], [2, 3]], **fixed).fit(X)
    assert model.eigenvalues_[0] < model.eigenvalues_[1]
    assert model.p_values_[0] < 0.001 < 0.5 < model.p_values_[1]


def test_wide_noise_is_not_significant():
    X = np.random.default_rng(0).normal(size=(200, 600))
    model = NeuralCommonFeatures(views=[slice(300), slice(300, 600)], hidden=(16,)).fit(X)
    assert model.p_values_.min() > 0.05
    assert "Only 20 rows" in model.summary_.notes[0]


def test_shared_gaps_are_no_shared_signal():
    X = np.random.default_rng(0).normal(size=(2000, 3))
    X[:1000, :2] = np.nan
    model = NeuralCommonFeatures(1, hidden=(16,)).fit(X)
    assert model.eigenvalues_[0] < 1.2
    assert not model.transform_views(X)["x0"][:1000].any()


def test_the_seed_alone_decides_the_fit():
    X, state = rings(300)[0], torch.get_rng_state()
    model = NeuralCommonFeatures(views=HALVES, noise=0.1, **BRIEF)
    first = model.fit_transform(X)
    assert np.array_equal(first, model.fit(X[::-1]).transform(X))
    assert not np.allclose(first, model.set_params(random_state=1).fit_transform(X))
    assert torch.equal(state, torch.get_rng_state())


def test_label_names_and_units_do_not_matter():
    table, model = hgr.example(), NeuralCommonFeatures(views=PENGUINS, **BRIEF)
    changed = table.with_columns(
        pl.col("species").cast(pl.String).str.reverse(), pl.col("body_mass_g") * 1024 + 2**30
    )
    np.testing.assert_allclose(model.fit_transform(table), model.fit_transform(changed), atol=1e-4)


def test_weights_are_repeated_rows():
    X, weights = labels(2, 200)[0], np.arange(200) % 3
    model = NeuralCommonFeatures(**BRIEF)
    weighted = model.fit(X, sample_weight=weights).transform(X)
    np.testing.assert_allclose(weighted, model.fit(X.repeat(weights, axis=0)).transform(X))


def test_outliers_and_infinities_give_ordinary_scores(ring_model):
    X = np.full((2, 8), [[1e300], [-np.inf]])
    assert np.abs(ring_model.transform(X)).max() < 20


def test_an_absent_view_is_made_up_for(penguin_model):
    table = hgr.example().drop_nulls()
    alone = penguin_model.transform(table.drop("species", "island"))
    assert np.array_equal(alone, penguin_model.transform(table, views="body"))
    assert np.corrcoef(alone[:, 0], penguin_model.transform(table)[:, 0])[0, 1] > 0.9


def test_an_unseen_label_counts_as_a_gap_and_is_reported(penguin_model):
    row = hgr.example().head(1)
    with pytest.warns(UnseenLevelWarning, match="species"):
        unseen = penguin_model.transform(row.with_columns(species=pl.lit("Emperor")))
    gap = penguin_model.transform(row.with_columns(species=pl.lit(None, pl.String)))
    assert np.array_equal(unseen, gap)


def test_identifiers_and_constants_are_named_and_left_out():
    table = hgr.example().with_columns(id=pl.int_range(pl.len()).cast(pl.String), one=1.0)
    model = NeuralCommonFeatures(**BRIEF).fit(table)
    assert ["'id'" in note or "'one'" in note for note in model.summary_.notes] == [True, True]
    assert not model.summary_.view_shares[-2:].any()


def test_saved_and_pickled_models_give_the_same_scores(penguin_model, tmp_path):
    hgr.save(penguin_model, tmp_path / "model.hgr")
    for copy in hgr.load(tmp_path / "model.hgr"), pickle.loads(pickle.dumps(penguin_model)):
        assert np.array_equal(copy.transform(hgr.example()), penguin_model.transform(hgr.example()))
        assert repr(copy.summary_) == repr(penguin_model.summary_)


def test_a_kept_file_gives_the_scores_it_gave_when_saved():
    model = hgr.load(Path(__file__).parents[1] / "saved" / "v1" / "NeuralCommonFeatures.hgr")
    kept = [[-0.9639, -0.6829], [1.3672, -0.3744]]
    np.testing.assert_allclose(model.transform(hgr.example()[[0, 200]]), kept, atol=1e-3)


def own_networks(outputs=1):
    layers = torch.nn
    torch.manual_seed(0)
    return {
        view: layers.Sequential(
            layers.LazyLinear(32), layers.ReLU(), layers.Dropout(0.05), layers.Linear(32, outputs)
        )
        for view in HALVES
    }


def test_own_networks_are_copied_trained_saved_and_restored(tmp_path):
    X, networks = rings(1000)[0], own_networks()
    model = NeuralCommonFeatures(1, HALVES, networks=networks, scale=False).fit(X)
    assert model.score(rings(1000, seed=1)[0]) > 0.8
    assert networks["left"][0].has_uninitialized_params()
    hgr.save(model, tmp_path / "own.hgr")
    loaded = hgr.load(tmp_path / "own.hgr")
    with pytest.raises(InputError, match="restore"):
        loaded.transform(X)
    with pytest.raises(InputError, match="do not match"):
        loaded.restore(own_networks(outputs=3))
    assert np.array_equal(loaded.restore(own_networks()).transform(X), model.transform(X))


def test_dropout_in_own_networks_is_seeded():
    X = rings(200)[0]
    model = NeuralCommonFeatures(1, HALVES, networks=own_networks(), **BRIEF)
    assert np.array_equal(model.fit_transform(X), clone(model).fit_transform(X))


def test_stopping_at_the_step_limit_is_reported():
    with pytest.warns(ConvergenceWarning, match="raise max_steps"):
        NeuralCommonFeatures(views=HALVES, max_steps=50).fit(rings(300)[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gamma": 0.5, "patience": 2}, "at zero: raise gamma"),
        ({"learning_rate": 1e12}, "lower learning_rate"),
        ({"networks": own_networks(outputs=5)}, r"'left' must give rows x 2 .* \(2, 5\)"),
        ({"networks": [torch.nn.Linear(4, 2)]}, "one torch module for each view"),
        ({"networks": [torch.nn.Linear(3, 2)] * 2}, "'left' failed on rows x 4 inputs"),
        ({"hidden": (10**5, 10**5)}, "the limit is"),
        ({"hidden": 64}, "hidden must be"),
        ({"batch_size": 1}, "batch_size must be"),
        ({"n_components": 0}, "components must be"),
        ({"validation_fraction": 0.5}, "validation_fraction must be"),
        ({"device": "abacus"}, "cannot use the device"),
    ],
)
def test_failures_say_what_to_change(options, message):
    with pytest.raises(InputError, match=message):
        NeuralCommonFeatures(views=HALVES, **options).fit(rings(300)[0])


def test_more_components_than_the_labels_allow_are_refused():
    with pytest.raises(InputError, match="1 of the 9 components at zero: ask for fewer"):
        NeuralCommonFeatures(9, max_steps=300, validation_fraction=0).fit(labels(2, 500)[0])


@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_conventions():
    check_estimator(NeuralCommonFeatures(1, max_steps=3, hidden=(4,)))
