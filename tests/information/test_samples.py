"""What is a table and what is rows, and the estimate against populations of known value."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import hgr

local = hgr.local_common_information
COUNTS = pd.DataFrame([[30, 10, 5], [10, 30, 8], [4, 9, 20]], list("abc"), list("xyz"))


def noisy_copies(n, d, levels, share, seed=0):
    """Columns copy one hidden label, or are drawn anew. Eq. 42 is d share² (levels - 1) / 2."""
    random = np.random.default_rng(seed)
    hidden, own = random.integers(levels, size=(n, 1)), random.integers(levels, size=(n, d))
    return np.where(random.random((n, d)) < share, hidden, own)


@pytest.mark.parametrize(
    ("n", "d", "levels", "share"),
    [
        (2000, 20, 2, 0.32),
        (1000, 20, 2, 0.29),
        (2500, 25, 5, 0.29),
        (2000, 5, 3, 0.4),
        (4000, 12, 8, 0.3),
    ],
)
def test_the_estimate_finds_shared_modes_too_weak_for_single_pairs(n, d, levels, share):
    truth = d * share**2 * (levels - 1) / 2
    found = [local(noisy_copies(n, d, levels, share, seed), joint=False) for seed in range(4)]
    assert np.mean([one.value for one in found]) == pytest.approx(truth, rel=0.12)
    assert all(one.interval[0] < truth < one.interval[1] < 2 * truth for one in found)
    assert "an estimate" in repr(found[0]) and "dual" not in repr(found[0])


def test_independence_is_zero_also_when_rows_are_repeated():
    rows = noisy_copies(1000, 20, 4, 0)
    for sample in rows, rows.repeat(5, axis=0):
        result = local(sample, joint=False)
        assert result.value == result.interval[0] == 0


def test_one_pair_among_many_columns():
    rows = np.hstack([noisy_copies(4000, 2, 2, 0.4), noisy_copies(4000, 30, 4, 0, seed=1)])
    assert local(rows, joint=False).value == pytest.approx(0.16, abs=0.04)


def test_a_labelled_table_is_a_table_everywhere():
    array = COUNTS.to_numpy()
    for table in COUNTS, pl.DataFrame({"": list("abc"), **COUNTS.to_dict("list")}):
        assert local(table).value == pytest.approx(hgr.modes(array).rho(2))
        assert local(table).levels == (tuple("abc"), tuple("xyz"))
        assert hgr.wyner(table).upper == pytest.approx(hgr.wyner(array).upper)


def test_rows_are_rows_everywhere():
    x, y = noisy_copies(1000, 2, 2, 0.3).T
    table = hgr.crosstab(x, y)
    for rows in pd.DataFrame({"x": x, "y": y}), pl.DataFrame({"x": x, "y": y.astype(str)}):
        assert hgr.wyner(rows).upper == pytest.approx(hgr.wyner(table.counts).upper)
        assert hgr.modes(rows).rho() == pytest.approx(abs(np.corrcoef(x, y)[0, 1]))


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_crosstab_is_the_sample_that_it_counts(share):
    x, y = noisy_copies(3000, 2, 20, share).T.astype(str)
    table, expected = hgr.crosstab(x, y), local({"x": x, "y": y}).value
    assert local(table).value == pytest.approx(expected)
    assert (expected == 0) == (share == 0)
    assert local(table, estimate=False).value == pytest.approx(hgr.modes(table).rho(19))


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_frame_of_a_samples_counts_never_passes_for_exact(share):
    x, y = noisy_copies(3000, 2, 20, share).T.astype(str)
    rows = pd.DataFrame({"x": x, "y": y})
    expected = local(rows).value
    for counted in pd.crosstab(rows.x, rows.y), rows.value_counts().unstack(fill_value=0):
        assert local(counted).value == pytest.approx(expected)
    shares = pd.crosstab(rows.x, rows.y, normalize=True)
    assert local(shares).value == pytest.approx(hgr.modes(shares).rho(19))
    if not share:
        with pytest.raises(hgr.InputError, match=r"about 0 as a sample: pass estimate="):
            local(counted.rename_axis(index=None, columns=None))


@pytest.mark.parametrize("method", [local, hgr.wyner, hgr.modes])
def test_what_is_unclear_is_refused(method):
    rows = noisy_copies(500, 2, 2, 0)
    for unclear in rows, rows.tolist(), pd.DataFrame(rows[:15]):
        with pytest.raises(hgr.InputError, match="joint=True or joint=False"):
            method(unclear)
    method(rows, joint=False)


def test_epsilon_is_of_the_whole_joint():
    result = local([[[1, 0], [0, 1]], [[0, 1], [1, 0]]])
    assert result.epsilon == pytest.approx(1) and not result.is_dependent(0.01)
    a, b = noisy_copies(500, 2, 2, 0).T
    with pytest.raises(hgr.InputError, match="only the joint can tell"):
        local({"a": a, "b": b, "c": a ^ b}).is_dependent(0.01)


def test_supplementary_points_go_by_labels():
    modes = hgr.modes(COUNTS)
    for table in COUNTS, COUNTS[::-1], COUNTS.T:
        np.testing.assert_allclose(modes.supplementary_columns(table), modes.columns.coordinates)
    np.testing.assert_allclose(modes.supplementary_rows(COUNTS.T), modes.rows.coordinates)
    one = modes.supplementary_columns(COUNTS["y"][::-1])
    np.testing.assert_allclose(one[0], modes.columns.coordinates[1])
    moves = COUNTS.set_axis(list("abc"), axis=1)  # the same labels both ways
    modes = hgr.modes(moves)
    np.testing.assert_allclose(modes.supplementary_columns(moves), modes.columns.coordinates)
    np.testing.assert_allclose(modes.supplementary_rows(moves), modes.rows.coordinates)


def test_too_many_given_values_are_refused():
    with pytest.raises(hgr.InputError, match="20,000"):
        hgr.wyner(np.ones((2, 2, 20_000)), given=2)


def test_conditional_common_information(flipped):
    joint = np.stack([0.3 * flipped(0.1), 0.5 * np.full((2, 2), 0.25), 0.2 * np.eye(2) / 2], axis=1)
    result = hgr.wyner(joint, given=1, base=2)
    assert (result.lower, result.upper) == pytest.approx((0.3 * 0.872761 + 0.2,) * 2, abs=1e-6)
    np.testing.assert_allclose(result.auxiliary.joint(), joint, atol=1e-12)
    rows = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "xor": [0, 1, 1, 0]}
    assert hgr.wyner(rows, given="xor", base=2).lower == pytest.approx(1)
    for given in 3, "a", [0, 1], 0.5:
        with pytest.raises(hgr.InputError, match="given"):
            hgr.wyner(joint, given=given)
