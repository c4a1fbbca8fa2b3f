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
from hgr.association.correlation import pair_of
from hgr.core.encoding import encode
from hgr.core.schema import Column, Schema

# Families with a known maximal correlation, none of which had a part in fitting the constants.


def partial_sums(rng, n):
    """Sums of the first 2 and all 5 of like terms (Dembo, Kagan and Shepp)."""
    x = rng.gamma(2, size=n)
    return x, x + rng.gamma(3, size=n), (2 / 5) ** 0.5


def extremes(rng, n):
    """The least and the greatest of three draws (Terrell)."""
    draws = rng.random((3, n))
    return draws.min(axis=0), draws.max(axis=0), 1 / 3


def shares(rng, n):
    """Two parts of a Dirichlet(a, b, c) have √(ab / (a + c)(b + c))."""
    x, y, _ = rng.dirichlet([4, 4, 1], n).T
    return x, y, 0.8


def common_shock(rng, n):
    shock = rng.poisson(3, n)
    return shock + rng.poisson(3, n), shock + rng.poisson(3, n), 0.5


def mirrored(rng, n):
    """A random sign hides the trend and leaves the maximal correlation."""
    x, y, truth = partial_sums(rng, n)
    return x * rng.choice([-1, 1], n), y, truth


def from_table(joint):
    joint = joint / joint.sum()
    truth = np.linalg.svd(joint / np.sqrt(np.outer(joint.sum(1), joint.sum(0))))[1][1]

    def draw(rng, n):
        x, y = np.divmod(rng.choice(joint.size, n, p=joint.ravel()), joint.shape[1])
        return rng.permutation(len(joint)).astype(str)[x], y.astype(str), truth

    return draw


def copies(levels, chance):
    """y is x with this chance, and else independent: every mode has that strength."""
    return from_table(chance * np.eye(levels) + (1 - chance) / levels)


NUMBERS = [partial_sums, extremes, shares, common_shock, mirrored]
LABELS = [
    from_table(np.array([[5, 1], [2, 4]])),
    from_table(np.column_stack([np.eye(6), np.ones(6)])),  # erased half of the time
    from_table(0.5 + sum(np.roll(np.eye(9), step, 0) for step in range(3)) * 3),  # a ring
    from_table(0.6 ** abs(np.subtract.outer(np.arange(8), np.arange(8)))),
    from_table((1 + 8 * np.eye(14)) * np.outer(*[0.8 ** np.arange(14)] * 2)),
    copies(18, 0.45),
]
NULLS = {
    "few numbers": lambda rng: rng.normal(size=12),
    "many numbers": lambda rng: rng.exponential(size=800),
    "mostly zeros": lambda rng: rng.random(400) * (rng.random(400) < 0.07),
    "counts": lambda rng: rng.poisson(2, 150),
    "few flags": lambda rng: rng.random(25) < 0.4,
    "rare flags": lambda rng: rng.random(600) < 0.03,
    "few labels": lambda rng: rng.integers(4, size=50).astype(str),
    "sparse labels": lambda rng: rng.integers(80, size=300).astype(str),
    "long tail": lambda rng: rng.zipf(1.6, 700).astype(str),
}


def facts(result):
    return [result.value, *result.interval, result.p_value, result.n]


@pytest.mark.parametrize(
    ("families", "n", "allowed"),
    [
        (NUMBERS, 60, 0.16), (NUMBERS, 200, 0.056), (NUMBERS, 1000, 0.02), (NUMBERS, 5000, 0.01),
        (LABELS, 60, 0.2), (LABELS, 200, 0.052), (LABELS, 1000, 0.023), (LABELS, 5000, 0.009),
    ],
)  # fmt: skip
def test_the_estimate_is_near_the_truth_and_its_interval_covers(families, n, allowed):
    rng = np.random.default_rng(n)
    errors, covered, widths = [], [], []
    for family in families * 40:
        x, y, truth = family(rng, n)
        found = hgr.correlation(x, y)
        errors.append(abs(found.value - truth))
        covered.append(found.interval[0] <= truth <= found.interval[1])
        widths.append(found.interval[1] - found.interval[0])
    assert np.mean(errors) < allowed
    assert np.mean(covered) > (0.92 if n >= 200 else 0.88)
    assert np.mean(widths) < 7.5 * allowed  # an exact normal interval is 4.9 mean errors wide


def test_a_rare_strong_mode_is_not_averaged_with_common_weak_ones():
    joint = np.pad(600 * np.eye(6) + 120, (1, 0), constant_values=1.0)
    joint[0, 0] = 60
    x, y, truth = from_table(joint)(np.random.default_rng(0), 20_000)
    assert hgr.correlation(x, y).value == pytest.approx(truth, abs=0.04)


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


@given(st.sampled_from(NUMBERS), st.integers(20, 1500), st.integers(0, 10**6))
def test_numbers_count_by_rank_alone(family, n, seed):
    rng = np.random.default_rng(seed)
    x, y, _ = family(rng, n)
    order, plain = rng.permutation(n), facts(hgr.correlation(x, y))
    assert facts(hgr.correlation(stats.rankdata(x)[order] ** 3, y[order])) == plain
    assert_allclose(facts(hgr.correlation(y, -x)), plain, rtol=1e-6, atol=1e-7)


@given(st.sampled_from(LABELS), st.integers(20, 1500), st.integers(0, 10**6))
def test_labels_count_whatever_they_are_called(family, n, seed):
    x, y, _ = family(np.random.default_rng(seed), n)
    renamed = [label[::-1] + "!" for label in x]
    found, again = hgr.correlation(x, y), hgr.correlation(renamed[::-1], y[::-1])
    assert_allclose(
        [again.value, again.p_value], [found.value, found.p_value], rtol=1e-6, atol=1e-5
    )
    assert found.reason or 0 <= found.interval[0] <= found.value <= found.interval[1] <= 1


def test_one_outlier_or_typo_moves_nothing():
    x, y = np.random.default_rng(0).normal(size=(2, 500))
    assert hgr.correlation(np.append(x, 50), np.append(y, 50)).value == 0
    assert facts(hgr.correlation(np.exp(9 * x), np.exp(9 * y))) == facts(hgr.correlation(x, y))
    x, y, _ = copies(4, 0.5)(np.random.default_rng(0), 500)
    typo = hgr.correlation([*x, "?"], [*y, "?"])
    assert typo.value == pytest.approx(hgr.correlation(x, y).value)
    assert typo.plug_in == pytest.approx(1)


def test_integer_codes_are_not_mistaken_for_amounts():
    for family in (from_table(np.tile([[4, 1], [1, 4]], (50, 50))), copies(50, 0.3)):
        x, y, truth = family(np.random.default_rng(0), 10_000)
        assert hgr.correlation(x.astype(int), y.astype(int)).value == pytest.approx(truth, abs=0.04)


@pytest.mark.parametrize(("codes", "rows"), [(400, 25), (2000, 5)])
@pytest.mark.parametrize("rho", [0.5, 0.9])
def test_a_number_with_a_bin_for_each_code_gives_what_labels_do(codes, rows, rho):
    rng = np.random.default_rng(0)
    x = np.arange(codes * rows) % codes
    y = rho * stats.zscore(rng.normal(size=codes))[x] + rng.normal(0, (1 - rho**2) ** 0.5, len(x))
    column = Column("x", "numeric", edges=np.arange(1, codes) - 0.5, centres=np.arange(codes) * 1.0)
    schema = Schema((column, encode({"y": y}).schema[0]))
    found, labels = (
        pair_of(encode({"x": x, "y": y}, schema), 0, 1),
        hgr.correlation(x.astype(str), y),
    )
    assert found.value == pytest.approx(rho, abs=0.025)
    assert_allclose(facts(found)[:3], facts(labels)[:3], atol=0.01)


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
    x, y, truth = partial_sums(rng, 4000)
    x, y = (np.where(rng.random(4000) < 0.2, np.nan, 1000 + v) for v in (x, y))
    found = hgr.correlation(x, y)
    assert found.n == (~np.isnan(x + y)).sum()
    assert found.value == pytest.approx(truth, abs=0.03)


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
    site, group = rng.integers(3, size=(2, 600))
    y = site + 0.8 * (group == 1) + rng.normal(size=600) > 1.2
    frame = pl.DataFrame({"site": site, "group": group.astype(str), "far": site > 1, "y": y})
    found = hgr.scan(frame, "y", ["site"])
    small = np.eye(3)[site]
    full = np.column_stack([small, group == 1, group == 2])
    without, within = (np.linalg.lstsq(design, y)[1][0] for design in (small, full))
    exact = stats.f.sf((without / within - 1) * 595 / 2, 2, 595)
    assert np.log(found.p_values[0]) == pytest.approx(np.log(exact), rel=0.15)
    counted = hgr.scan(hgr.marginals(frame), "y", ["site"])
    assert counted.p_values[0] == pytest.approx(exact)
    assert (found.values[1], found.p_values[1]) == (0, 1)


def test_paths_stand_for_their_tables(tmp_path):
    penguins, path = hgr.example(), tmp_path / "penguins.parquet"
    penguins.write_parquet(path)
    assert_allclose(hgr.dependence(path).values, hgr.dependence(penguins).values)
    assert_allclose(hgr.scan(str(path), "sex").values, hgr.scan(penguins, "sex").values)
    counted = hgr.lasso_path(hgr.marginals(penguins), "species")
    assert_allclose(hgr.lasso_path(path, "species").penalties, counted.penalties)
