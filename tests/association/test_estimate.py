import datetime as dt
import itertools

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import hgr
from benchmarks.families import CATEGORICAL, NULLS, NUMERIC, cauchy, gaussian, modes

FAMILIES = NUMERIC | CATEGORICAL


def facts(result):
    return [result.value, *result.interval, result.p_value, result.n]


@pytest.mark.parametrize("name", FAMILIES)
def test_the_estimate_is_near_the_truth(name):
    draws = [FAMILIES[name](np.random.default_rng(seed), 5000) for seed in range(4)]
    assert np.mean([abs(hgr.correlation(x, y).value - truth) for x, y, truth in draws]) < 0.05


@pytest.mark.parametrize("name", NULLS)
def test_independent_pairs_are_rarely_rejected(name):
    rng = np.random.default_rng(0)
    found = hgr.dependence({f"c{j}": NULLS[name](rng) for j in range(70)})
    p_values = found.p_values[np.triu_indices(70, 1)]
    assert np.nanmean(p_values < 0.05, where=~np.isnan(p_values)) < 0.065
    assert np.nanmean(found.values[np.triu_indices(70, 1)]) < 0.02


def test_the_p_value_follows_the_permutation_test():
    rng = np.random.default_rng(3)
    x = rng.integers(3, size=90)
    y = np.where(rng.random(90) < 0.2, x, rng.integers(4, size=90))

    def chi_square(shuffled):
        table = np.bincount(4 * x + shuffled, minlength=12).reshape(3, 4)
        return (table**2 / np.outer(table.sum(1), table.sum(0))).sum()

    exact = np.mean([chi_square(rng.permutation(y)) >= chi_square(y) for _ in range(4000)])
    assert hgr.correlation(x.astype(str), y.astype(str)).p_value == pytest.approx(exact, rel=0.35)


def test_a_rare_overlap_is_no_surer_than_fishers_test():
    for both in range(2, 8):
        table = np.array([[both, 10 - both], [10 - both, 980 + both]])
        found = hgr.correlation(list("aabb"), list("uvuv"), weights=table.ravel())
        assert found.p_value > 0.9 * stats.fisher_exact(table, "greater").pvalue


@given(st.sampled_from(list(NUMERIC)), st.integers(20, 1500), st.integers(0, 10**6))
def test_numbers_count_by_rank_alone(name, n, seed):
    rng = np.random.default_rng(seed)
    x, y, _ = NUMERIC[name](rng, n)
    order, plain = rng.permutation(n), facts(hgr.correlation(x, y))
    assert facts(hgr.correlation(stats.rankdata(x)[order] ** 3, y[order])) == plain
    assert_allclose(facts(hgr.correlation(y, -x)), plain, rtol=1e-6, atol=1e-7)


@given(st.sampled_from(list(CATEGORICAL)), st.integers(20, 1500), st.integers(0, 10**6))
def test_labels_count_whatever_they_are_called(name, n, seed):
    x, y, _ = CATEGORICAL[name](np.random.default_rng(seed), n)
    renamed = [label[::-1] + "!" for label in x]
    found, again = hgr.correlation(x, y), hgr.correlation(renamed[::-1], y[::-1])
    assert_allclose(
        [again.value, again.p_value], [found.value, found.p_value], rtol=1e-6, atol=1e-7
    )
    assert found.reason or 0 <= found.interval[0] <= found.value <= found.interval[1] <= 1


def test_one_outlier_or_typo_moves_nothing():
    x, y, _ = gaussian(0)(np.random.default_rng(0), 500)
    assert hgr.correlation(np.append(x, 50), np.append(y, 50)).value == 0
    assert facts(hgr.correlation(cauchy(x), cauchy(y))) == facts(hgr.correlation(x, y))
    x, y, _ = modes(4, 0.5)(np.random.default_rng(0), 500)
    typo = hgr.correlation([*x, "?"], [*y, "?"])
    assert typo.value == pytest.approx(hgr.correlation(x, y).value)
    assert typo.plug_in == pytest.approx(1)


def test_integer_codes_are_not_mistaken_for_amounts():
    for family in (modes(100, 0.6), modes(50, weak=0.3)):
        x, y, truth = family(np.random.default_rng(0), 10_000)
        assert hgr.correlation(x.astype(int), y.astype(int)).value == pytest.approx(truth, abs=0.04)


def test_small_samples():
    noise = hgr.correlation(*np.random.default_rng(0).normal(size=(2, 30)))
    assert noise.p_value > 0.05
    assert noise.interval[0] == 0
    assert hgr.correlation(range(10), np.arange(10) ** 3).value > 0.99
    assert "4 rows" in hgr.correlation([1, 2, 3], [1, 2, 3]).reason


def test_dates_against_a_counter():
    days = [dt.date(2020, 1, 1) + dt.timedelta(day) for day in range(400)]
    assert hgr.correlation(days, range(400)).value > 0.99
    assert hgr.correlation(days, np.random.default_rng(0).permutation(400)).value == 0


def test_missing_rows_leave_only_their_pair():
    rng = np.random.default_rng(0)
    x, y, _ = gaussian(0.6)(rng, 4000)
    x, y = (np.where(rng.random(4000) < 0.2, np.nan, 1000 + v) for v in (x, y))
    found = hgr.correlation(x, y)
    assert found.n == (~np.isnan(x + y)).sum()
    assert found.value == pytest.approx(0.6, abs=0.04)


def test_f_and_g_are_the_functions_that_correlate():
    rng = np.random.default_rng(0)
    x = rng.normal(size=5000)
    y = x**2 + 0.1 * rng.normal(size=5000)
    found = hgr.correlation(x, y)
    f, g = found.f(x), found.g(y)
    assert_allclose([f.mean(), g.mean(), f.std(), g.std()], [0, 0, 1, 1], atol=1e-9)
    assert f @ g / 5000 == pytest.approx(found.value, abs=0.005)
    assert abs(stats.spearmanr(f, abs(x)).statistic) > 0.9


def test_the_matrix_agrees_with_pairs_marginals_weights_and_the_scan():
    penguins = hgr.example()
    found = hgr.dependence(penguins)
    for (i, x), (j, y) in itertools.combinations(enumerate(penguins), 2):
        pair = hgr.correlation(x, y)
        assert_allclose([found.values[j, i], found.p_values[i, j]], [pair.value, pair.p_value])
    assert_allclose(hgr.dependence(hgr.marginals(penguins)).values, found.values)
    assert_allclose(
        hgr.scan(penguins.drop("species"), penguins["species"]).values, found.values[0, 1:]
    )
    weights = np.arange(344) % 3
    repeated = hgr.dependence(penguins[np.arange(344).repeat(weights)])
    assert_allclose(hgr.dependence(penguins, weights=weights).values, repeated.values)


def test_p_values_are_adjusted_by_holm():
    found = hgr.dependence(hgr.example())
    above = np.triu_indices(8, 1)
    ordered = np.sort(found.p_values[above])
    expected = [
        min(1, max(p * (28 - i) for i, p in enumerate(ordered[: k + 1]))) for k in range(28)
    ]
    assert_allclose(np.sort(found.adjusted_p_values[above]), expected)


def test_columns_with_no_estimate_are_named_with_the_reason():
    x = np.arange(200.0)
    found = hgr.dependence(
        {
            "x": x, "y": x % 7, "id": x.astype(str), "same": ["a"] * 200, "gone": x * np.nan,
            "nearly same": x == 3,
        }
    )  # fmt: skip
    assert list(found.reasons) == ["id", "same", "gone", "nearly same"]
    assert "identifier" in found.pair("x", "ID").reason
    assert np.isnan(found.values[2:]).all()
    assert np.isnan(found.adjusted_p_values[0, 2:]).all()


def test_an_adjusted_scan_is_the_f_test_after_the_covariates():
    rng = np.random.default_rng(0)
    age, group = rng.normal(size=300), rng.integers(3, size=300)
    y = age + 0.4 * (group == 1) + rng.normal(size=300)
    frame = pl.DataFrame({"age": age, "group": group.astype(str), "older": age > 0, "y": y})
    found = hgr.scan(frame, "y", ["age"])
    small = np.column_stack([np.ones(300), age])
    full = np.column_stack([small, group == 1, group == 2])
    without, within = (np.linalg.lstsq(design, y)[1][0] for design in (small, full))
    assert found.p_values[0] == pytest.approx(stats.f.sf((without / within - 1) * 296 / 2, 2, 296))
    assert found.values[1] == 0 < hgr.scan(frame, "y").values[2]


def test_paths_stand_for_their_tables(tmp_path):
    penguins, path = hgr.example(), tmp_path / "penguins.parquet"
    penguins.write_parquet(path)
    assert_allclose(hgr.dependence(path).values, hgr.dependence(penguins).values)
    assert_allclose(hgr.scan(str(path), "sex").values, hgr.scan(penguins, "sex").values)
    counted = hgr.lasso_path(hgr.marginals(penguins), "species")
    assert_allclose(hgr.lasso_path(path, "species").penalties, counted.penalties)
