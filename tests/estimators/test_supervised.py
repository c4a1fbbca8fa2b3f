import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

import hgr
from hgr.genome.packed import pack


@pytest.fixture(params=["polars", "pandas"])
def penguins(request):
    table = hgr.example().sample(fraction=1, shuffle=True, seed=0)
    table = table if request.param == "polars" else pd.DataFrame(table.to_dict(as_series=False))
    return table[[name for name in table.columns if name != "species"]], table["species"]


def test_a_grid_search_over_a_pipeline_takes_a_mixed_frame(penguins):
    pipeline = make_pipeline(hgr.RenyiSelector(), hgr.RenyiClassifier())
    search = GridSearchCV(pipeline, {"renyiselector__k": [1, 3]}, cv=3).fit(*penguins)
    assert search.best_params_ == {"renyiselector__k": 3}
    assert search.best_score_ > 0.96


@pytest.mark.parametrize("output", ["default", "pandas", "polars"])
def test_the_selector_keeps_names_and_types(penguins, output):
    X, y = penguins
    selector = hgr.RenyiSelector(4).set_output(transform=output)
    kept = selector.fit_transform(X, y)
    assert list(kept.columns) == [
        name for name in X.columns if name in selector.selection_.features
    ]
    assert list(kept["island"]) == list(X["island"])
    np.testing.assert_array_equal(np.asarray(kept["bill_length_mm"], float), X["bill_length_mm"])
    if output == "default":
        assert kept["bill_length_mm"].dtype == X["bill_length_mm"].dtype


def test_columns_go_by_name(penguins):
    X, y = penguins
    model = hgr.RenyiClassifier().fit(X, y)
    np.testing.assert_array_equal(model.predict(X[list(X.columns)[::-1]]), model.predict(X))
    with pytest.raises(hgr.InputError, match="island"):
        model.predict(X[list(X.columns)[1:]])


def test_whole_numbers_are_classes_to_the_selector():
    x = np.random.default_rng(0).integers(2, size=(600, 3))
    y = np.where(x[:, 0], 1, 2 * x[:, 1])  # x0 says nothing of the mean
    assert hgr.RenyiSelector().fit(x, y).get_support().tolist() == [True, True, False]
    assert hgr.RenyiSelector(1, target_type="numeric").fit(x, y).selection_.features == ["x1"]


def test_batches_add_up_even_when_labels_and_classes_come_late():
    table = hgr.example()  # sorted by species, so the first batch has one class
    counts = hgr.marginals(table)
    classifier, selector = hgr.RenyiClassifier(), hgr.RenyiSelector(3)
    early = hgr.Schema(tuple(column for column in counts.schema if column.kind == "numeric"))
    for batch in table.iter_slices(20):
        classifier.partial_fit(batch.drop("species"), batch["species"], schema=early)
        selector.partial_fit(batch.drop("species"), batch["species"], schema=early)
    whole = hgr.RenyiClassifier().fit(counts, "species")
    np.testing.assert_allclose(
        classifier.predict_proba(table), whole.predict_proba(table), atol=1e-7
    )
    assert (
        selector.selection_.features
        == hgr.RenyiSelector(3).fit(counts, "species").selection_.features
    )


def test_partial_fit_goes_on_from_fit_and_a_pickle_holds_no_rows():
    x = np.random.default_rng(0).integers(3, size=(20_000, 3))
    y = x[:, 0] > x[:, 1]
    model = hgr.RenyiClassifier().fit(x[:15_000], y[:15_000])
    pickled = pickle.dumps(model)
    assert len(pickled) < 10_000
    with pytest.raises(hgr.InputError, match="without its counts"):
        pickle.loads(pickled).partial_fit(x, y)
    model.partial_fit(x[15_000:], y[15_000:])
    np.testing.assert_allclose(
        model.h(x), hgr.RenyiClassifier(clip=False).fit(x, y).h(x), atol=1e-8
    )


def test_a_class_that_was_announced_and_never_seen_has_no_probability():
    model = hgr.RenyiClassifier().partial_fit({"x": list("ab") * 9}, [1, 3] * 9, classes=[1, 2, 3])
    assert model.predict({"x": ["a", "b"]}).tolist() == [1, 3]
    assert model.predict_proba({"x": ["a"]})[0, 1] == 0


def test_genotypes_go_through_both_estimators_and_a_saved_file(tmp_path):
    copies, causal = np.random.default_rng(1).binomial(2, 0.5, (600, 300)), 123
    (tmp_path / "study.bed").write_bytes(
        b"\x6c\x1b\x01" + pack(copies.T.astype(np.uint8)).tobytes()
    )
    (tmp_path / "study.bim").write_text("".join(f"1 rs{j} 0 {j + 1} A G\n" for j in range(300)))
    (tmp_path / "study.fam").write_text("".join(f"f p{i} 0 0 0 -9\n" for i in range(600)))
    genotypes = hgr.read_genotypes(tmp_path / "study.bed")
    y = ((copies[:, causal] == 1) ^ (np.random.default_rng(0).random(600) < 0.1)).astype(int)
    assert cross_val_score(hgr.RenyiClassifier(), genotypes, y, cv=2).mean() > 0.85
    hgr.save(hgr.RenyiClassifier().fit(genotypes, y), tmp_path / "classifier.hgr")
    chances = hgr.load(tmp_path / "classifier.hgr").predict_proba(genotypes)[:, 1]
    assert chances[copies[:, causal] == 1].mean() == pytest.approx(0.9, abs=0.05)
    hgr.save(hgr.RenyiSelector(1).fit(genotypes, y), tmp_path / "selector.hgr")
    selector = hgr.load(tmp_path / "selector.hgr")
    np.testing.assert_array_equal(selector.transform(genotypes), copies[:, selector.get_support()])
    np.testing.assert_array_equal(selector.transform(genotypes)[:, 0] == 1, copies[:, causal] == 1)
    assert selector.selection_.to_frame()["pattern"].to_list() == ["over-dominant"]
    assert isinstance(selector.selection_.effects(), pl.DataFrame)
    assert len(selector.selection_.plot_effects().axes) == 1
