import numpy as np
import polars as pl
import pytest
from scipy.stats import hypergeom

import hgr


@pytest.mark.parametrize("rho", [0.3, -0.6, 0.9])
def test_a_gaussian_pair_has_its_closed_form(rho):
    x, noise = np.random.default_rng(0).normal(size=(2, 20_000))
    found = hgr.correlation(np.exp(x), rho * x + (1 - rho**2) ** 0.5 * noise)
    assert found.information == pytest.approx(-np.log(1 - rho**2) / 2, rel=0.06)
    assert found.direction == ("rising" if rho > 0 else "falling")
    assert found.event is None


def test_labels_lose_exactly_the_mean_over_permutations():
    rng = np.random.default_rng(1)
    x = rng.integers(12, size=300)
    y = np.where(rng.random(300) < 0.5, x, rng.integers(12, size=300))
    table, k = np.histogram2d(x, y, 12)[0], np.arange(1, 100)

    def terms(counts):
        return counts * np.log(counts) - 0.5

    chance = sum(
        hypergeom.pmf(k, 300, a, b) @ terms(k) for a in table.sum(axis=1) for b in table.sum(axis=0)
    )
    found = hgr.correlation(x.astype(str), y.astype(str))
    assert found.information == pytest.approx((terms(table[table > 0]).sum() - chance) / 300, 1e-3)
    assert found.direction is None


def test_thousands_of_labels_share_only_what_is_real():
    rng = np.random.default_rng(2)
    town = rng.integers(1500, size=6000)
    other = np.where(rng.random(6000) < 0.3, town % 2, 2 + rng.integers(20, size=6000))
    found = hgr.correlation(town.astype(str), other.astype(str))
    assert 0.05 < found.information < 0.3 * np.log(2)  # the sample's own is over 1.4


def test_a_rare_shared_event_ranks_low_and_is_named():
    rng = np.random.default_rng(3)
    a, b, c, d = rng.normal(size=(4, 4000))
    none = np.arange(4000) % 50 == 0
    frame = pl.DataFrame(
        {
            "garage": np.where(none, "none", np.where(a > 0, "attached", "apart")),
            "area": np.where(none, 0, np.exp(b)), "c": c, "d": c**2 + d,
        }
    )  # fmt: skip
    found = hgr.dependence(frame)
    first, second = found.to_frame(significant=True).iter_rows(named=True)
    assert (first["x"], first["direction"], second["x"]) == ("c", None, "garage")
    assert second["correlation"] > 0.99 > first["correlation"]
    assert second["information"] == pytest.approx(-0.02 * np.log(0.02) - 0.98 * np.log(0.98), 0.05)
    pair = found.pair("garage", "area")
    assert pair.information == pytest.approx(found.information[0, 1])
    assert "80 rows where garage is 'none' and area is 0; without them no relation" in repr(pair)


def test_tied_modes_give_functions_that_rise():
    rng = np.random.default_rng(4)
    grade = rng.integers(30, size=5000)
    rate = grade + rng.integers(2, size=5000) / 4
    found = hgr.correlation(rate, np.char.add("g", (100 + grade).astype(str)))
    assert (np.diff(np.asarray(found.f)) > 0).all()
    assert (np.diff(np.asarray(found.g)) > 0).all()
