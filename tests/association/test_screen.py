"""A wide table's pairs, tested from the rows, against each pair's own table of counts."""

import numpy as np
import pytest

import hgr
from hgr.association import all_pairs, screen
from hgr.association.kernel import P_VALUE
from hgr.base.stats import holm


def table(gaps):
    rng, n = np.random.default_rng(0), 600
    draws = [
        lambda: rng.normal(size=n), lambda: rng.poisson(3, n), lambda: rng.integers(8, size=n),
        lambda: rng.zipf(1.5, n).clip(max=400), lambda: rng.integers(200, size=n),
    ]  # fmt: skip
    columns = {f"c{j}": draws[j % 5]().astype(float) for j in range(40)}
    columns |= {"wave": np.sin(9 * columns["c0"]) + rng.normal(size=n), "same": np.ones(n)}
    for values in columns.values():
        values[rng.random(n) < gaps] = np.nan
    # These two share few rows.
    columns["early"] = np.where(np.arange(n) < 320, columns["c5"], np.nan)
    columns["late"] = np.where(np.arange(n) > 280, columns["c5"], np.nan)
    columns["only late"] = np.where(np.arange(n) < 500, 0, 1.0)  # constant where the next is known
    columns["not late"] = np.where(np.arange(n) < 500, columns["c10"], np.nan)
    return columns, {f"c{j}": "categorical" for j in range(40) if j % 5 > 1}


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_the_screen_changes_no_finding(monkeypatch, gaps):
    columns, types = table(gaps)
    plain = hgr.dependence(columns, types=types, groups=False)
    monkeypatch.setattr(all_pairs, "_FEWEST_CELLS", 0)
    screened = hgr.dependence(columns, types=types, groups=False)
    found = screened.to_frame(significant=True)
    assert found.equals(plain.to_frame(significant=True))
    assert {("c0", "wave"), ("early", "late")} <= set(found.select("x", "y").rows())
    np.testing.assert_array_equal(screened.n, plain.n)
    np.testing.assert_allclose(screened.values, plain.values, atol=0.002 * bool(gaps))
    errors = np.abs(screened.p_values - plain.p_values)[:40, :40]
    assert 0 < np.quantile(errors, 0.9) < (0.1 if gaps else 1e-4)


def test_holm_among_many_follows_its_definition():
    p_values = np.random.default_rng(0).random(500) ** 6
    ordered = np.sort(p_values)
    expected = np.maximum.accumulate(ordered * np.arange(500, 0, -1)).clip(max=1)
    np.testing.assert_allclose(np.sort(holm(np.append(p_values, np.nan)))[:-1], expected)


def test_the_screen_keeps_its_precision_on_many_rows(monkeypatch):
    rng = np.random.default_rng(0)
    columns = {f"flag{j}": rng.random(300_000) < 0.3 for j in range(6)}
    plain = hgr.dependence(columns, groups=False)
    monkeypatch.setattr(all_pairs, "_is_worth_screening", lambda *_: True)
    np.testing.assert_allclose(
        hgr.dependence(columns, groups=False).p_values, plain.p_values, rtol=0.03
    )


def test_the_screen_clears_the_pairs_of_few_rows_too():
    rows = np.random.default_rng(0).normal(size=(60, 30))
    plain = hgr.dependence(rows).p_values
    screened = screen.screen_all(hgr.dependence(rows).source)[P_VALUE]
    above = np.triu_indices(30, 1)
    np.testing.assert_allclose(screened[above], plain[above], atol=1e-3)


@pytest.mark.parametrize("rows", ["repeated", "weighted", "weighted by a pair"])
def test_the_screen_changes_no_finding_among_repeats_or_weights(monkeypatch, rows):
    rng = np.random.default_rng(0)
    data, weights = rng.normal(size=(1000, 20)), None
    data[:, 1] += data[:, 0] ** 2
    data[rng.random(data.shape) < 0.02] = np.nan
    if rows == "repeated":
        data = data[rng.permutation(np.append(np.arange(1000), np.arange(150)))]
    else:
        weights = rng.uniform(0.5, 1.5, 1000)
        weights *= 1 + 4 * (rows != "weighted") * (data[:, 2] * data[:, 3] > 0)
    plain = hgr.dependence(data, weights=weights)
    monkeypatch.setattr(all_pairs, "_FEWEST_CELLS", 0)
    screened = hgr.dependence(data, weights=weights)
    assert screened._pairs._waiting is not None
    found = screened.to_frame(significant=True).drop("n")
    assert found.equals(plain.to_frame(significant=True).drop("n"))
    assert found.height == 1 + (rows == "weighted by a pair")
    np.testing.assert_allclose(screened.n, plain.n)
    np.testing.assert_allclose(screened.values, plain.values, atol=1e-9)
