"""`correlation` with given columns, and with several columns a side."""

import numpy as np
import pandas as pd
import pytest

import hgr


@pytest.fixture
def random():
    return np.random.default_rng(0)


def labels(codes):
    return np.char.add("v", codes.astype(str))


def test_normal_columns_give_the_partial_correlation(random):
    z, u, v = random.normal(size=(3, 5000))
    found = hgr.correlation(np.exp(z + u), z + 0.6 * u + 0.8 * v, given=z)
    assert found.value == pytest.approx(0.6, abs=0.02)
    assert found.interval[0] < 0.6 < found.interval[1] < found.interval[0] + 0.06
    assert found.information == pytest.approx(-np.log(0.8), abs=0.02)
    assert found.to_frame()["given"].to_list() == ["given"]


def test_sets_of_normal_columns_give_the_canonical_correlation(random):
    a, b, u, v = random.normal(size=(4, 4000))
    found = hgr.correlation(np.c_[a, b], {"sum": a + b + 2**0.5 * u, "noise": v})
    assert found.value == pytest.approx(0.5**0.5, abs=0.03)
    assert (found.x, found.y) == (("x0", "x1"), ("sum", "noise"))


def test_columns_that_act_only_together_are_seen(random):
    a, b = random.integers(2, size=(2, 500))
    for found in hgr.correlation(a, a ^ b, given=b), hgr.correlation([a, b], a ^ b):
        assert found.value == pytest.approx(1)
        assert found.information == pytest.approx(np.log(2), abs=0.01)
    u, v = random.normal(size=(2, 500))
    assert hgr.correlation([u, v], u * v).value > 0.95


def flipped_by(chances, n=20_000):
    """A fair bit and its copy, which is flipped with a chance that depends on z."""
    random = np.random.default_rng(1)
    z, x = random.integers(len(chances), size=n), random.integers(2, size=n)
    return x, x ^ (random.random(n) < np.array(chances)[z]), labels(z)


def test_the_value_is_the_root_mean_square_over_the_given_labels():
    assert hgr.correlation(*flipped_by([0.2, 0.8, 0.2])).value == pytest.approx(0.6, abs=0.015)
    assert hgr.correlation(*flipped_by([0.1, 0.5])).value == pytest.approx(0.32**0.5, abs=0.015)


def test_it_is_dits_where_every_label_has_the_same_strength():
    dit = pytest.importorskip("dit", reason="needs dit, from the extra `bench`")
    from dit.divergences import maximum_correlation

    cells = [(x, y, z) for x in range(2) for y in range(2) for z in range(2)]
    shares = [(0.2 if x ^ y ^ z else 0.8) / 4 for x, y, z in cells]
    theirs = maximum_correlation(dit.Distribution(cells, shares), [[0], [1]], [2])
    assert hgr.correlation(*flipped_by([0.2, 0.8])).value == pytest.approx(theirs, abs=0.015)


def independent_given(case, random, n=400):
    z, (u, v), kind = (
        random.normal(size=(8, n)),
        random.normal(size=(2, n)),
        random.integers(4, size=n),
    )
    shared, given = {
        "curve": (np.sin(2 * z[0]), z[0]),
        "product": (z[0] * z[1], z[:2].T),
        "sum": (z.sum(axis=0), z.T),
        "labels": ((kind % 2) ^ (z[0] > 0), [labels(kind), z[0] > 0]),
        "mixed": ((kind - 1.5) * z[0], [labels(kind), z[0]]),
        "spread": (None, z[0]),
    }[case]
    if shared is None:
        return np.exp(z[0]) * u, np.exp(z[0]) * v, given
    return (
        labels(np.digitize(shared + u, (-1, 1))) if case == "mixed" else shared + u,
        shared + v,
        given,
    )


@pytest.mark.parametrize("case", ["curve", "product", "sum", "labels", "mixed", "spread"])
def test_the_level_is_kept(case, random):
    p_values = [hgr.correlation(*independent_given(case, random)).p_value for _ in range(60)]
    assert np.count_nonzero(np.less(p_values, 0.05)) <= 7


def test_groups_weights_and_drift_are_no_evidence(random):
    index, rejected = np.repeat(np.arange(40), 10), 0
    for _ in range(20):
        z = random.normal(size=400)
        x, y = random.normal(size=(2, 40))[:, index] + z + random.normal(size=(2, 400))
        rejected += hgr.correlation(x, y, z, groups=index).p_value < 0.05
        x, y = z + random.normal(size=(2, 400))
        rejected += (
            hgr.correlation(x, y, z, weights=100 * random.lognormal(size=400)).p_value < 0.05
        )
        rejected += hgr.correlation(*random.normal(size=(3, 400)).cumsum(axis=1)).p_value < 0.05
    assert rejected <= 6


def test_a_weight_of_two_is_the_row_written_twice(random):
    z, u, v = random.normal(size=(3, 300))
    times = random.integers(3, size=300)
    weighted = hgr.correlation(z + u, z + u + v, z, weights=times, groups=False)
    repeated = hgr.correlation(*(own.repeat(times) for own in (z + u, z + u + v, z)), groups=False)
    assert weighted.n == repeated.n
    assert weighted.interval == pytest.approx(repeated.interval, abs=1e-4)


def test_a_persons_name_can_be_given(random):
    person = np.repeat(np.arange(300), 4)
    x, y = 3 * random.normal(size=300)[person] + random.normal(size=(2, 1200))
    names = pd.Series(labels(person), name="patient_id")
    assert hgr.correlation(x, y, names).value == 0
    assert hgr.correlation(x, x + y, names).value > 0.5


def test_gaps_are_left_out_but_a_blank_tick_is_a_value(random):
    z, u, v = random.normal(size=(3, 1000))
    found = hgr.correlation(z + u, z + v, np.where(np.arange(1000) < 300, np.nan, z))
    assert (found.value, found.n) == (0, 700)
    found = hgr.correlation(
        3 * (z > 0) + u, 3 * (z > 0) + v, ["x" if own > 0 else None for own in z]
    )
    assert (found.value, found.n) == (0, 1000)


def test_what_cannot_be_estimated_says_why(random):
    u, v = random.normal(size=(2, 100))
    assert "determine" in hgr.correlation(u > 0, v, labels(1 * (u > 0))).notes[-1]
    assert "too few rows" in hgr.correlation(u, v, labels(np.arange(100))).reason
    assert "one value" in hgr.correlation(np.ones(100), v, u).reason
    assert np.isnan(hgr.correlation(u, v, np.full(100, np.nan)).value)
    with pytest.raises(hgr.InputError, match="not names"):
        hgr.correlation(u, v, ["age"])
    with pytest.raises(hgr.InputError, match="length"):
        hgr.correlation(u, v, u[:50])


def test_a_frame_of_one_column_is_that_column(random):
    frame = pd.DataFrame(random.normal(size=(200, 2)).cumsum(axis=1), columns=["a", "b"])
    assert (
        hgr.correlation(frame[["a"]], frame["b"]).value == hgr.correlation(frame.a, frame.b).value
    )


def test_a_weak_switch_between_grades_is_seen_along_the_grades():
    found = 0
    for seed in range(20):
        random = np.random.default_rng(seed)
        (z, other), (u, v) = random.integers(5, size=(2, 2000)), random.normal(size=(2, 2000))
        x, y = random.normal(size=(2, 5, 5))[:, z, other] + (u, v + 0.17 * u * np.sign(z - 1.5))
        x, y = (np.digitize(own, (-1, 0, 1)) for own in (x, y))
        x, y, *given = (np.array(list("qapbr"))[own] for own in (x, y, z, other))
        found += hgr.correlation(x, y, given).p_value < 0.05
    assert found >= 17


def test_too_many_columns_are_refused_at_once(random):
    rows = random.normal(size=(50, 3000))
    with pytest.raises(hgr.InputError, match="300 columns in all, not 3,000"):
        hgr.correlation(rows[:, 0], rows[:, 1], given=rows[:, 2:])


def test_dates_in_text_can_be_given(random):
    days = np.datetime64("2020-01-01") + np.arange(500)
    x, y = np.arange(500) / 100 + random.normal(size=(2, 500))
    assert hgr.correlation(x, y, groups=False).value > 0.5
    assert hgr.correlation(x, y, given=days.astype(str), groups=False).value == 0
