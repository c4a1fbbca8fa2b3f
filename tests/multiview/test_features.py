import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

import hgr
from hgr import CommonFeatures
from hgr.multiview import covariance, fit

VIEWS = {"a": "a*", "b": "b*", "c": "c*"}


def planted(n=600, width=4, seed=0, signal=1.0):
    """Three views of numbers that share one hidden variable, and that variable."""
    random = np.random.default_rng(seed)
    hidden = random.normal(size=n)
    columns = {
        f"{view}{j}": signal * hidden * random.uniform(0.5, 1) + random.normal(size=n)
        for view in VIEWS
        for j in range(width)
    }
    return pl.DataFrame(columns), hidden


def test_each_column_a_view_is_the_eigenproblem_of_b(survey, stacked_cdm):
    frame = survey()
    values = np.linalg.eigvalsh(stacked_cdm(frame)[0])[::-1]
    model = CommonFeatures(4).fit(frame)
    np.testing.assert_allclose(model.eigenvalues_, values[:4])
    np.testing.assert_allclose(model.explained_ratio_, values[:4] / values.sum())
    scores = model.transform(frame)
    np.testing.assert_allclose(scores.T @ scores / len(frame), np.eye(4), atol=1e-10)
    parts = np.array(list(model.transform_views(frame).values()))
    np.testing.assert_allclose(parts.sum(axis=0) / model.eigenvalues_, scores, atol=1e-10)
    squared = (parts * scores).mean(axis=1) ** 2 / parts.var(axis=1)
    np.testing.assert_allclose(model.summary_.explained_by_view, squared)
    np.testing.assert_allclose(model.summary_.view_shares.sum(axis=0), 1)


def test_farms_gives_the_published_values(public_data):
    model = CommonFeatures(2).fit(hgr.read_table(public_data / "tables" / "farms.csv"))
    np.testing.assert_allclose(model.singular_values_, [0.806175, 0.745114], atol=1e-6)


def test_corrections_follow_their_textbook_formulas(survey, stacked_cdm):
    frame = survey()
    cdm = stacked_cdm(frame)[0]
    q, inertias = frame.width, np.linalg.eigvalsh(cdm)[::-1] / frame.width
    adjusted = (q / (q - 1) * (inertias - 1 / q).clip(0)) ** 2
    average = q / (q - 1) * ((inertias**2).sum() - (len(cdm) - q) / q**2)
    for correction, total in [("benzecri", adjusted.sum()), ("greenacre", average)]:
        model = CommonFeatures(3, correction=correction).fit(frame)
        np.testing.assert_allclose(model.explained_ratio_, adjusted[:3] / total)


def test_two_linear_views_are_canonical_correlation_analysis():
    frame = planted()[0].with_columns(label=pl.Series(list("xyz") * 200))
    model = CommonFeatures(3, {"a": ["a*", "label"], "b": "b*"}, numeric="linear").fit(frame)
    blocks = (
        frame.select("^a.$", "label").to_dummies("label", drop_first=True),
        frame.select("^b.$"),
    )
    a, b = (np.linalg.qr(x.to_numpy() - x.to_numpy().mean(axis=0))[0] for x in blocks)
    np.testing.assert_allclose(model.eigenvalues_ - 1, np.linalg.svd(a.T @ b)[1][:3])
    assert model.score(frame) == pytest.approx(model.eigenvalues_.mean() - 1)


def test_arrays_and_frames_score_alike_with_and_without_gaps():
    frame = planted()[0]
    model = CommonFeatures(2, {"c": "c*", "a": "a*"}, numeric="linear").fit(frame)
    shifted = frame.to_numpy() * 3 + 7
    in_place = CommonFeatures(2, [range(4), range(4, 12)], numeric="linear")
    copied = clone(in_place).fit(pl.DataFrame(shifted))
    np.testing.assert_allclose(in_place.fit_transform(shifted), copied.transform(shifted))
    np.testing.assert_allclose(in_place.p_values_, copied.p_values_)
    for rows in (frame, frame.with_columns(a1=np.nan)):
        np.testing.assert_allclose(model.transform(rows.to_numpy()), model.transform(rows))
    with pytest.raises(hgr.InputError, match="'a1' holds infinity"):
        model.transform(frame.with_columns(a1=np.inf).to_numpy())
    assert list(model.set_output(transform="polars").transform(frame).columns) == [
        "common1",
        "common2",
    ]


def test_smooth_features_find_what_linear_ones_miss():
    random = np.random.default_rng(0)
    x = random.normal(size=(2000, 2))
    data = np.column_stack([x, x[:, 0] ** 2 + random.normal(size=2000) * 0.3])
    views = [slice(0, 2), 2]
    assert CommonFeatures(1, views).fit(data[:1000]).score(data[1000:]) > 0.9
    assert CommonFeatures(1, views, numeric="linear").fit(data[:1000]).score(data[1000:]) < 0.2


def test_eq_43_for_two_views_lowers_the_singular_values(survey):
    frame = survey(sizes=(5, 6))
    modes = hgr.local_common_information(frame, estimate=False).modes
    model = CommonFeatures(2, gamma=20).fit(frame)
    np.testing.assert_allclose(model.eigenvalues_ / 2, modes[:2] - 1 / 20, rtol=1e-6)
    with pytest.raises(hgr.InputError, match=f"zero at this gamma.*above {1 / modes[0]:.4g}"):
        CommonFeatures(1, gamma=0.99 / modes[0]).fit(frame)
    with pytest.warns(UserWarning, match="Only 1 of the 2"):
        scores = CommonFeatures(2, gamma=2 / modes[:2].sum()).fit_transform(frame)
    np.testing.assert_allclose(scores.std(axis=0), [1, 0])


def test_eq_43_tends_to_eq_42(survey):
    frame = survey(sizes=(3, 3, 4))
    limit = hgr.local_common_information(frame, estimate=False)
    errors = [
        limit.value
        - CommonFeatures(len(limit.modes), gamma=gamma).fit(frame).eigenvalues_.sum() / 2
        for gamma in (1e2, 1e3, 1e4, 1e5)
    ]
    np.testing.assert_allclose(np.divide(errors[:-1], errors[1:]), 10, rtol=0.2)


def test_a_matrix_of_penalties_reaches_a_minimum_of_eq_44(survey):
    frame = survey(sizes=(5, 3, 4))
    gamma = np.array([[0, 30, 5], [30, 0, 0], [5, 0, 0]])
    parts = list(CommonFeatures(2, gamma=np.triu(gamma)).fit(frame).transform_views(frame).values())
    for i, column in enumerate(frame):
        # The gradient in f_i(x) is f_i (I + Σ γ_ij E[f_j f_jᵀ]) - Σ γ_ij E[f_j | x].
        metric = np.eye(2) + sum(g * f.T @ f / len(f) for g, f in zip(gamma[i], parts, strict=True))
        slope = parts[i] @ metric - np.tensordot(gamma[i], parts, 1)
        indicators = column.to_frame().to_dummies().to_numpy()
        np.testing.assert_allclose(indicators.T @ slope / len(frame), 0, atol=1e-6)


@pytest.mark.parametrize("numeric", ["smooth", "linear"])
@pytest.mark.parametrize("gamma", [None, 20.0, [[0, 9, 20], [9, 0, 5], [20, 5, 0]]])
def test_the_operator_gives_what_the_matrix_gives(monkeypatch, survey, gamma, numeric):
    frame = planted(300, 40)[0].hstack(survey(300))
    model = CommonFeatures(1, {"a": ["a*", "q0"], "b": "b*", "c": "q1"}, gamma, numeric=numeric)
    weights = np.arange(300) % 3
    formed = clone(model).fit(frame, sample_weight=weights)
    monkeypatch.setattr(fit, "MAX_FORMED", 0)
    model.fit(frame, sample_weight=weights)
    np.testing.assert_allclose(model.transform(frame), formed.transform(frame), atol=1e-4)
    np.testing.assert_allclose(model.explained_ratio_, formed.explained_ratio_, rtol=1e-5)
    held_out = model.summary_.held_out, formed.summary_.held_out
    np.testing.assert_allclose(held_out[0].correlation, held_out[1].correlation, atol=0.02)


@pytest.mark.parametrize(("n", "tolerance"), [(30, 1e-6), (200, 0.2)])
def test_very_wide_views_are_whitened_along_their_leading_axes(monkeypatch, n, tolerance):
    frame = planted(n, 60)[0]
    expected = CommonFeatures(1, VIEWS, numeric="linear").fit_transform(frame)
    for module, name, value in [(fit, "MAX_FORMED", 0), (covariance, "MAX_FORMED", 0)]:
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(covariance, "_SKETCH", 40)
    found = CommonFeatures(1, VIEWS, numeric="linear").fit_transform(frame)
    np.testing.assert_allclose(found, expected, atol=tolerance)


@pytest.mark.parametrize("numeric", ["smooth", "linear"])
def test_only_the_planted_mode_is_significant(numeric):
    frame, hidden = planted(signal=0.6)
    model = CommonFeatures(4, VIEWS, numeric=numeric).fit(frame)
    assert (model.p_values_ < 0.05).tolist() == [True, False, False, False]
    assert np.corrcoef(model.transform(frame)[:, 0], hidden)[0, 1] > 0.8


def test_noise_is_seldom_significant_even_when_rows_repeat():
    random = np.random.default_rng(0)
    tables = random.integers(8, size=(40, 1000, 2))
    assert sum(CommonFeatures(2).fit(table).p_values_.min() < 0.05 for table in tables) <= 4


def test_noise_with_more_columns_than_rows_scores_nothing():
    model = CommonFeatures(3, VIEWS).fit(planted(40, 100, signal=0)[0])
    assert model.p_values_.min() > 0.05
    assert model.summary_.held_out.correlation.max() < 0.4
    assert abs(model.score(planted(200, 100, seed=1, signal=0)[0])) < 0.1


def test_a_typo_an_identifier_and_a_constant_make_no_component(survey):
    frame = survey()
    typo = pl.DataFrame(dict.fromkeys(frame.columns, "typo"))
    spoilt = frame.vstack(typo).with_columns(id=pl.row_index().cast(pl.String), one=1)
    model = CommonFeatures(2).fit(spoilt)
    np.testing.assert_allclose(model.eigenvalues_, CommonFeatures(2).fit(frame).eigenvalues_)
    assert "identifier" in model.summary_.notes[0] and "one value" in model.summary_.notes[1]
    kept = CommonFeatures(2, min_count=0).fit(spoilt)
    assert kept.eigenvalues_[0] == pytest.approx(4) and kept.p_values_[0] > 0.05


def test_a_numbers_rare_values_count_as_average():
    random = np.random.default_rng(0)
    counts = np.repeat(np.arange(12), [300, 150, 5, 4, 4, 4, 4, 4, 4, 4, 4, 13])
    frame = pl.DataFrame({name: random.permutation(counts) for name in "abc"})
    model = CommonFeatures(1).fit(frame)
    own = model.transform_views(frame)["a"][:, 0]
    assert not own[frame["a"].is_between(3, 10)].any()
    assert model.eigenvalues_[0] < 1.5  # the columns are independent


def test_linear_views_leave_out_identifiers():
    frame = pl.DataFrame(np.random.default_rng(0).standard_normal((200, 3)).cumsum(axis=1))
    plain = CommonFeatures(2, numeric="linear").fit(frame)
    model = CommonFeatures(2, numeric="linear").fit(frame.with_row_index("id"))
    np.testing.assert_allclose(model.eigenvalues_, plain.eigenvalues_)
    assert "identifier" in model.summary_.notes[0]


@pytest.mark.parametrize("levels", [100, 400])  # the matrix is formed, and then not
def test_many_labels_give_the_correspondence_analysis_of_their_indicators(levels):
    random = np.random.default_rng(0)
    shared = np.arange(1200) % levels
    codes = [np.where(random.random(1200) < 0.5, shared, random.permutation(shared)) for _ in "abc"]
    frame = pl.DataFrame(
        {name: [f"x{c}" for c in own] for name, own in zip("abc", codes, strict=True)}
    )
    model = CommonFeatures(2, min_count=0).fit(frame, groups=False)
    indicators = frame.to_dummies().to_numpy().astype(float)
    rows = (indicators - indicators.mean(axis=0)) / np.sqrt(indicators.mean(axis=0))
    left, values, _ = np.linalg.svd(rows, full_matrices=False)
    np.testing.assert_allclose(model.eigenvalues_, values[:2] ** 2 / 1200)
    cosines = (left[:, 0] * values[0]) ** 2 / (rows**2).sum(axis=1)
    np.testing.assert_allclose(model.describe_rows(frame)["squared cosine 1"], cosines, atol=1e-8)


def test_new_rows():
    model = CommonFeatures(2).fit(pl.DataFrame({"x": list("aabbcc"), "y": list("uuvvwu")}))
    with pytest.warns(hgr.UnseenLevelWarning, match="'y'"):
        scores = model.transform({"x": ["a"], "y": ["NEW"]})
    alone = model.transform_views({"x": ["a"]}, views="x")["x"]
    np.testing.assert_allclose(scores, alone / model.eigenvalues_)
    for columns in ({"x": ["a"]}, {"x": ["a"], "why": ["u"]}):
        with pytest.raises(hgr.InputError, match="no column 'y'"):
            model.transform(columns)


@pytest.mark.parametrize("types", [None, {"x": "categorical", "y": "categorical"}])
def test_integers_and_floats_score_alike(types):
    frame = pl.DataFrame({"x": [1, 2, 3, 1, 2, 3], "y": [1, 1, 2, 2, 3, 3]})
    model = CommonFeatures(2, types=types).fit(frame)
    np.testing.assert_array_equal(model.transform(frame.cast(pl.Float64)), model.transform(frame))


@pytest.mark.parametrize("numeric", ["smooth", "linear"])
def test_an_absent_view_is_made_up_for_by_the_others(numeric):
    frame = planted()[0]
    model = CommonFeatures(1, VIEWS, numeric=numeric).fit(frame)
    full, partial = model.transform(frame), model.transform(frame.drop("^c.$"))
    assert np.corrcoef(full.T, partial.T)[0, 1] > 0.9
    assert (full * partial).sum() / (partial**2).sum() == pytest.approx(1, abs=0.02)
    blank = frame.with_columns(pl.col("^c.$") * None)
    np.testing.assert_allclose(model.transform(blank), partial)
    np.testing.assert_allclose(model.transform(frame, views=["b", "a"]), partial)
    for broken in (frame.drop("c0"), frame.rename(lambda name: name.replace("c", "d"))):
        with pytest.raises(hgr.InputError, match="no column 'c0'"):
            model.transform(broken)


@pytest.mark.parametrize("numeric", ["smooth", "linear"])
def test_row_order_weights_and_frame_library_change_nothing(numeric):
    frame = hgr.example()
    model = CommonFeatures(
        3, {"a": "bill*", "b": ["species", "sex"], "c": "body*"}, numeric=numeric
    )
    weights = np.arange(len(frame)) % 3
    weighted = clone(model).fit(frame.to_pandas(), sample_weight=weights)
    model.fit(frame[np.random.default_rng(0).permutation(np.arange(len(frame)).repeat(weights))])
    np.testing.assert_allclose(model.transform(frame), weighted.transform(frame), atol=1e-8)
    np.testing.assert_allclose(model.p_values_, weighted.p_values_, rtol=1e-6)


def test_merged_marginals_and_batches_give_the_fit_on_rows():
    frame = hgr.example().sort("species")
    expected = CommonFeatures(3).fit_transform(frame)
    schema = hgr.marginals(frame).schema
    merged = hgr.marginals(frame[:100], schema) + hgr.marginals(frame[100:], schema)
    counted, batched = CommonFeatures(3).fit(merged), CommonFeatures(3)
    for batch in frame.iter_slices(50):
        batched.partial_fit(batch, schema=schema)
    np.testing.assert_allclose(counted.transform(frame), expected, atol=1e-8)
    np.testing.assert_allclose(batched.transform(frame), expected, atol=1e-8)
    assert np.isnan(counted.p_values_).all()


def test_batches_may_bring_new_labels_but_not_outgrow_their_bins(survey):
    frame, model = survey().sort("q0", "q1", descending=True), CommonFeatures(2)
    for batch in frame.iter_slices(50):
        model.partial_fit(batch)
    np.testing.assert_allclose(model.transform(frame), CommonFeatures(2).fit_transform(frame))
    numbers = planted()[0].sort("a0")
    with pytest.raises(hgr.InputError, match=r"'a0' lie outside.*schema"):
        CommonFeatures(1).partial_fit(numbers[:300]).partial_fit(numbers[300:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 13}, "has rank 12"),
        ({"n_components": 0}, "whole number"),
        ({"views": {"a": "q0"}}, "at least two views"),
        ({"views": {"a": ["q0", "q1"], "b": "q1"}}, "in both"),
        ({"views": {"a": "q0", "b": "qq1"}}, "nearest is 'q1'"),
        ({"views": [0, 9]}, "asks for column 9"),
        ({"gamma": -1}, "positive"),
        ({"gamma": np.ones((2, 2))}, "each of the 4 views"),
        ({"numeric": "cubic"}, "numeric must be"),
        ({"shrinkage": 2}, "between 0 and 1"),
        ({"correction": "benzecri", "gamma": 5}, "gamma is None"),
    ],
)
def test_bad_options(survey, options, message):
    with pytest.raises(hgr.InputError, match=message):
        CommonFeatures(**options).fit(survey())


def test_an_ignored_column_is_no_view(survey):
    assert list(CommonFeatures(types={"q1": "ignore"}).fit(survey()).views_) == ["q0", "q2", "q3"]


def test_copied_columns_lower_the_rank(survey):
    with pytest.raises(hgr.InputError, match="has rank 2"):
        CommonFeatures(3).fit(survey().select("q0", copy="q0"))


@pytest.mark.parametrize("options", [{}, {"numeric": "linear", "gamma": np.full((3, 3), 9.0)}])
def test_saves_and_loads(tmp_path, options):
    frame = hgr.example()
    model = CommonFeatures(2, [slice(0, 2), "bill*", [5, 6]], **options).fit(frame)
    hgr.save(model, tmp_path / "model.hgr")
    loaded = hgr.load(tmp_path / "model.hgr")
    np.testing.assert_array_equal(loaded.transform(frame), model.transform(frame))
    assert repr(loaded.summary_) == repr(model.summary_)
    np.testing.assert_allclose(clone(loaded).fit(frame).eigenvalues_, model.eigenvalues_)


def test_a_saved_model_names_no_rare_label(survey):
    frame = survey().vstack(pl.DataFrame(dict.fromkeys(["q0", "q1", "q2", "q3"], "secret")))
    model = CommonFeatures(2).fit(frame)
    assert "secret" not in repr(model.to_state())
    assert "under 5 rows count as average in 'q0'" in model.summary_.notes[0]
    scores = CommonFeatures.from_state(model.to_state()).transform(frame)
    np.testing.assert_array_equal(scores, model.transform(frame))


def test_weights_that_sum_to_one_are_shares():
    frame = planted()[0]
    model = CommonFeatures(2, VIEWS).fit(frame, sample_weight=np.full(600, 1 / 600))
    np.testing.assert_allclose(model.eigenvalues_, CommonFeatures(2, VIEWS).fit(frame).eigenvalues_)


def test_a_file_of_the_first_format_still_loads():
    model = hgr.load(Path(__file__).parents[1] / "saved" / "v1" / "CommonFeatures.hgr")
    released = [  # the second row has no measurements, and the third no sex
        [1.088879929, 0.146753795],
        [1.029776096, -0.304338148],
        [1.269987913, -0.724494939],
        [-1.314610095, -1.3289725],
        [-0.143281377, 0.785990397],
    ]
    scores = model.transform(hgr.example()[[0, 3, 8, 200, 300]])
    np.testing.assert_allclose(scores, released, atol=1e-8)


def test_strong_private_factors_do_not_hide_what_wide_views_share():
    random, n, width = np.random.default_rng(0), 1200, 100
    shared = random.normal(size=(n, 1))
    parts = [
        shared @ random.normal(0, 0.3, (1, width))
        + random.normal(size=(n, 5)) @ random.normal(0, 2, (5, width))
        + random.normal(size=(n, width))
        for _ in range(2)
    ]
    train, test = np.split(np.hstack(parts), 2)
    model = CommonFeatures(1, [slice(width), slice(width, None)], numeric="linear")
    assert abs(np.corrcoef(model.fit(train).transform(test).T, shared[600:].T)[0, 1]) > 0.9
    assert "light shrinkage" in model.summary_.notes[0]
    assert model.set_params(shrinkage=0.6).fit(train).score(test) < 0.3


def test_a_fit_that_stops_early_says_so(survey, monkeypatch):
    assert CommonFeatures(2, gamma=20).fit(survey()).summary_.converged
    monkeypatch.setattr("hgr.multiview.penalised._MAX_STEPS", 1)
    with pytest.warns(hgr.ConvergenceWarning):
        summary = CommonFeatures(2, gamma=20).fit(survey()).summary_
    assert not summary.converged and "not converged" in repr(summary)


def test_plots_name_the_views_and_the_groups():
    frame = hgr.example()
    model = CommonFeatures(2, {"$a$ $": "bill*", "_b": "body*"}).fit(frame)
    assert ">$a$ $<" in model.plot()._repr_svg_()
    legend = model.plot(frame, color="species").axes[0].get_legend()
    assert [text.get_text() for text in legend.texts] == ["Adelie", "Chinstrap", "Gentoo"]
    result = hgr.local_common_information(frame)
    assert len(result.plot().axes[0].patches) == len(result.modes)


def test_passes_the_checks_of_scikit_learn():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = check_estimator(CommonFeatures(), on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
