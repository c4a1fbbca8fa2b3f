from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hgr
from hgr.information.completion import least_trace

local = hgr.local_common_information
COUNTS = np.array([[14, 18, 17, 10], [18, 19, 19, 2], [9, 12, 6, 8], [12, 16, 12, 4]])


def weakened(joint, epsilon):
    joint = joint / joint.sum()
    return (1 - epsilon) * np.outer(joint.sum(axis=1), joint.sum(axis=0)) + epsilon * joint


def equal_bits(d, rho):
    """The joint of the pairwise class for d fair bits with every correlation rho."""
    signs = 1 - 2 * np.indices((2,) * d)
    return (1 + rho * (signs.sum(axis=0) ** 2 - d) / 2) / 2**d


def test_two_variables_give_the_nuclear_norm(flipped):
    result = local(COUNTS)
    expected = np.outer(COUNTS.sum(axis=1), COUNTS.sum(axis=0)) / COUNTS.sum()
    cdm = (COUNTS - expected) / np.sqrt(expected * COUNTS.sum())
    np.testing.assert_allclose(result.modes, np.linalg.svd(cdm)[1][:3])
    assert result.value == result.lower == pytest.approx(np.linalg.norm(cdm, "nuc"))
    assert result.epsilon == pytest.approx(np.linalg.norm(cdm))
    assert result.is_dependent(0.3) and not result.is_sub_dependent(0.3)
    assert local(COUNTS, base=2).value == pytest.approx(0.4627, abs=5e-5)
    assert local(np.kron(flipped(0.1), flipped(0.2)), base=2).value == pytest.approx(2.7123, 1e-4)


def test_theorems_7_and_8_as_epsilon_shrinks():
    errors = []
    for epsilon in (0.1, 0.01, 0.001):
        joint = weakened(COUNTS, epsilon)
        result = local(joint)
        w = result.auxiliary
        np.testing.assert_allclose(w.joint(), joint, atol=1e-15)
        assert hgr.wyner(joint).upper <= w.information()
        parts = np.abs(w.part_information() / result.modes - 1).max()
        errors.append([abs(w.information() / result.value - 1), parts])
    assert (np.array(errors[1:]) < 0.15 * np.array(errors[:-1])).all()
    assert max(errors[-1]) < 1e-3


def test_the_auxiliary_variable(information):
    joint = weakened(COUNTS, 0.2)
    w = local(joint).auxiliary
    assert w.values.tolist() == [1, -1, 2, -2, 3, -3]
    assert w.parts[3].tolist() == [0, -1, 0]
    full = w.posterior() * joint[..., None]
    np.testing.assert_allclose(full.sum(axis=(0, 1)), w.weights)
    assert w.information() == pytest.approx(information(full.reshape(16, 6)))
    drawn, levels = w.sample(100_000)
    seen = np.zeros_like(full)
    np.add.at(seen, (*levels.T, drawn), 1e-5)
    np.testing.assert_allclose(seen, full, atol=2e-3)


def test_strong_dependence_has_no_w_and_is_no_upper_bound():
    erasure = [[0.15, 0.35, 0], [0, 0.35, 0.15]]
    result = local(erasure, base=2)
    assert result.value == pytest.approx(0.7902, abs=5e-5)
    assert result.value < hgr.wyner(erasure, base=2).lower
    assert not result.exists and result.auxiliary is None
    assert "too strong" in repr(result)


def test_the_local_value_is_not_wyners_even_under_weak_dependence():
    joint = weakened(np.eye(8), 0.002)
    assert local(joint).value == pytest.approx(0.002 * 7)
    assert hgr.wyner(joint).upper < 0.002 * 2 * np.log(8) * 1.05


def test_independence_and_empty_levels():
    result = local(np.einsum("a,b,c->abc", [1, 0, 2], [3, 4], [5, 6.0]))
    assert result.value == 0
    assert result.auxiliary.information() == pytest.approx(0, abs=1e-14)
    assert local([[5, 1, 2], [0, 0, 0], [1, 6, 2]]).value == pytest.approx(0.603944, abs=1e-6)


@pytest.mark.parametrize(
    ("d", "rho", "value"), [(3, 0.1, 0.15), (5, 0.05, 0.125), (3, -0.1, 0.3), (5, -0.02, 0.2)]
)
def test_equally_correlated_bits(d, rho, value):
    joint = equal_bits(d, rho)
    result = local(joint)
    assert result.lower - 1e-12 <= value <= result.value + 1e-12
    assert result.value - result.lower < 1e-8
    assert result.in_pairwise_class
    np.testing.assert_allclose(result.pairwise_joint(), joint, atol=1e-8)
    mixed = result.auxiliary.joint()
    for pair in combinations(range(d), 2):
        rest = tuple(set(range(d)) - set(pair))
        np.testing.assert_allclose(mixed.sum(axis=rest), joint.sum(axis=rest), atol=1e-8)


def test_pairs_do_not_see_exclusive_or():
    result = local([[[1, 0], [0, 1]], [[0, 1], [1, 0]]])
    assert result.value == 0
    assert result.pairwise_distance == pytest.approx(0.5)
    assert not result.in_pairwise_class and "pairs only" in repr(result)


def test_marginals_may_have_no_joint_in_the_class():
    copies = np.zeros((2,) * 4)
    copies[0, 0, 0, 0] = copies[1, 1, 1, 1] = 0.5
    with pytest.raises(hgr.InputError, match="No joint of the pairwise class"):
        local(copies).pairwise_joint()


def test_eq_42_matches_cvxpy(survey, stacked_cdm):
    cvxpy = pytest.importorskip("cvxpy", reason="needs the extra `exact`")
    frame = survey(sizes=(2, 3, 9, 4, 4))
    cdm, owner = stacked_cdm(frame)
    gram = cvxpy.Variable(cdm.shape, PSD=True)
    between = np.nonzero(owner[:, None] < owner)
    problem = cvxpy.Problem(cvxpy.Minimize(cvxpy.trace(gram) / 2), [gram[between] == cdm[between]])
    expected = problem.solve(cvxpy.CLARABEL)
    assert local(frame, estimate=False).value == pytest.approx(expected, rel=1e-6)


@given(st.integers(0, 10**6), st.lists(st.integers(1, 6), min_size=2, max_size=7))
def test_eq_42_is_feasible_and_closes_its_gap(seed, sizes):
    random = np.random.default_rng(seed)
    owner = np.repeat(np.arange(len(sizes)), sizes)
    loadings = random.normal(size=(len(owner), random.integers(1, 12)))
    loadings *= 10.0 ** random.uniform(-2, 0, len(sizes))[owner, None]
    apart = owner[:, None] != owner
    between = loadings @ loadings.T * apart
    found = least_trace(between, sizes, 1e-8)
    assert found.converged
    assert found.upper <= (loadings**2).sum() / 2 * (1 + 1e-8)
    rebuilt = found.factor @ found.factor.T * apart
    np.testing.assert_allclose(rebuilt, between, atol=1e-7 * found.upper)


def test_stopping_early_still_brackets_the_optimum(survey):
    frame = survey()
    with pytest.warns(hgr.ConvergenceWarning):
        early = local(frame, estimate=False, time_limit=1e-9)
    assert early.lower < local(frame, estimate=False).value < early.value


@pytest.mark.parametrize(("n", "levels", "decay"), [(500, 50, 0), (5000, 1000, 1.2), (60, 2, 0)])
def test_independent_samples_do_not_add_up(n, levels, decay):
    random = np.random.default_rng(0)
    shares = np.arange(1.0, levels + 1) ** -decay
    columns = {
        f"c{j}": random.choice(levels, n, p=shares / shares.sum()).astype(str) for j in "abcd"
    }
    columns |= {"number": random.normal(size=n), "id": np.arange(n).astype(str)}
    result = local(columns)
    assert result.value == 0
    assert "'id' is left out" in result.notes[0]


def test_the_estimate_is_near_the_truth_and_skips_missing_rows():
    random = np.random.default_rng(0)
    x = random.integers(10, size=20_000)
    y = np.where(random.random(len(x)) < 0.2, x, random.integers(10, size=len(x)))
    assert local({"x": x, "y": y}).value == pytest.approx(0.2 * 9, rel=0.05)
    gaps = np.where(random.random(len(x)) < 0.4, np.nan, y)
    assert local({"x": x, "y": gaps}).value == pytest.approx(0.2 * 9, rel=0.07)
    assert local({"x": x, "y": x}).value == pytest.approx(9)


def test_rows_weights_and_merged_marginals_agree(survey):
    frame = survey(n=2000)
    expected = local(frame).value
    schema = hgr.marginals(frame).schema
    merged = hgr.marginals(frame[:700], schema) + hgr.marginals(frame[700:], schema)
    assert local(merged).value == pytest.approx(expected) != 0
    assert local(frame.group_by(pl.all()).len(), weights="len").value == pytest.approx(expected)


def test_a_tall_array_is_ambiguous():
    rows = np.random.default_rng(0).integers(3, size=(500, 2))
    with pytest.raises(hgr.InputError, match="joint=True or joint=False"):
        local(rows)
    assert local(rows, joint=False).value == 0
