import itertools
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.stats import entropy

import hgr
from hgr.information.mixtures import anneal
from hgr.information.products import Products, largest_profit


def flipped_bits(a):
    def h(p):
        return entropy([p, 1 - p], base=2)

    return 1 + h(a) - 2 * h((1 - np.sqrt(1 - 2 * a)) / 2)


def random_joint(seed, shape, empty=0.0):
    random = np.random.default_rng(seed)
    joint = random.random(shape) ** random.uniform(0.2, 5) * (random.random(shape) >= empty)
    joint.flat[0] += 0.01
    return joint / joint.sum()


def check_mixture(result, joint):
    """The mixture equals the joint, and `upper` is its information, by an independent route."""
    full = result.weights
    for factor in result.conditionals:
        assert factor.min() >= 0
        np.testing.assert_allclose(factor.sum(axis=1), 1, atol=1e-12)
        full = np.einsum("w...,wx->w...x", full, factor)
    np.testing.assert_allclose(full.sum(axis=0), joint / joint.sum(), rtol=1e-9, atol=1e-15)
    reached = entropy(result.weights) + entropy(joint.ravel()) - entropy(full.ravel())
    assert result.upper == pytest.approx(reached, abs=1e-10)


@pytest.mark.parametrize("a", [0.1, 0.45, 0.49, 0.001])
def test_flipped_bit_meets_its_closed_form_from_both_sides(flipped, a):
    result = hgr.wyner(flipped(a), base=2)
    assert result.upper == pytest.approx(flipped_bits(a), abs=1e-8)
    assert flipped_bits(a) - 1e-7 < result.lower <= flipped_bits(a)
    assert len(result.weights) == 2


def test_known_values(flipped):
    kronecker = np.kron(flipped(0.1), flipped(0.2))
    three = np.einsum("wa,wb,wc->abc", *[2 * flipped(0.1)] * 3) / 2
    erasure = [[0.15, 0.35, 0], [0, 0.35, 0.15]]
    for joint, bits in [(kronecker, 1.578665), (three, 0.862418), (erasure, 0.881291)]:
        result = hgr.wyner(joint, base=2)
        assert result.upper == pytest.approx(bits, abs=1e-6)
        assert result.gap < 2e-4
    counts = [[14, 18, 17, 10], [18, 19, 19, 2], [9, 12, 6, 8], [12, 16, 12, 4]]
    assert 0.416 < hgr.wyner(counts, base=2).upper <= 0.416216


def test_structure_is_solved_exactly(flipped):
    independent = hgr.wyner(np.outer([1, 0, 2, 3], [4, 5]))
    assert independent.upper == pytest.approx(0, abs=1e-14)
    assert len(independent.weights) == 1
    assert hgr.wyner(np.eye(64), base=2).lower == pytest.approx(6)
    assert hgr.wyner([[[1, 0], [0, 1]], [[0, 1], [1, 0]]], base=2).lower == pytest.approx(2)
    # Six blocks whose levels each come in three copies: past the proof's reach unless reduced.
    joint = np.kron(np.kron(np.eye(6), flipped(0.1)), np.outer([1, 2, 3], [3, 1, 1]))
    result = hgr.wyner(joint, base=2)
    assert result.lower == pytest.approx(np.log2(6) + flipped_bits(0.1), abs=1e-7)
    check_mixture(hgr.wyner(joint), joint)


@given(st.integers(0, 10**6), st.integers(2, 4), st.integers(2, 5), st.sampled_from([0, 0.3]))
@settings(max_examples=20)
def test_bounds_are_ordered_and_close(seed, rows, columns, empty):
    joint = random_joint(seed, (rows, columns), empty)
    result = hgr.wyner(joint)
    margins = entropy(joint.sum(axis=0)), entropy(joint.sum(axis=1))
    mutual = sum(margins) - entropy(joint.ravel())
    assert mutual - 1e-12 <= result.lower <= result.upper <= min(margins) + 1e-12
    assert result.converged
    assert result.gap < 2e-4
    check_mixture(result, joint)


@pytest.mark.parametrize("shape", [(2, 2, 2), (2, 3, 3), (2, 2, 2, 2), (4, 4, 3)])
@pytest.mark.parametrize("empty", [0, 0.3])
def test_several_variables(shape, empty):
    joint = random_joint(1, shape, empty)
    result = hgr.wyner(joint)
    check_mixture(result, joint)
    assert result.converged
    assert result.upper >= hgr.wyner(joint.reshape(shape[0], -1)).lower


@pytest.mark.parametrize("seed", range(3))
def test_additive_and_blind_to_labels(seed):
    a, b = random_joint(seed, (2, 2)), random_joint(seed + 10, (2, 3))
    product = np.kron(a, b)
    total = hgr.wyner(a).upper + hgr.wyner(b).upper
    assert hgr.wyner(product).upper == pytest.approx(total, abs=1e-7)
    shuffled = np.random.default_rng(seed).permutation(product).T[::-1]
    assert hgr.wyner(shuffled).upper == pytest.approx(total, abs=1e-7)


def test_agrees_with_a_linear_programme_over_a_grid():
    joint = random_joint(3, (2, 2))
    p, q = (axis.ravel() for axis in np.meshgrid(*[np.linspace(0, 1, 101)] * 2))
    cells = np.array([p * q, p * (1 - q), (1 - p) * q, (1 - p) * (1 - q)])
    grid = entropy(joint.ravel()) + linprog(-entropy(cells), A_eq=cells, b_eq=joint.ravel()).fun
    assert grid - 5e-4 < hgr.wyner(joint).upper <= grid


@pytest.mark.parametrize(("shape", "empty"), [((3, 4), 0), ((4, 4), 0.3), ((2, 3, 3), 0.2)])
def test_the_proof_holds_at_any_prices(shape, empty):
    random = np.random.default_rng(0)
    space = Products(random_joint(5, shape, empty), np.inf)
    for _ in range(5):
        prices = random.uniform(0, 6, len(space.target))
        found = space.profit(space.sweep(space.scatter(500, random), prices, 200), prices).max()
        assert largest_profit(space, prices, 1e-4)[0] >= found  # gives up early, and still holds
        assert -1e-12 <= largest_profit(space, prices + found, 1e-4)[0] <= 1.01e-4


def test_tiny_cells_are_kept():
    joint = np.array([[1, 1e-12, 0.3], [1e-30, 1, 0.2], [0.1, 1e-8, 1]])
    result = hgr.wyner(joint)
    check_mixture(result, joint)
    assert result.upper == pytest.approx(hgr.wyner(joint.round(4)).upper, abs=1e-3)


def test_eight_by_eight_converges_and_beats_mutual_information(information):
    joint = random_joint(0, (8, 8))
    result = hgr.wyner(joint)
    check_mixture(result, joint)
    assert result.converged
    assert information(joint) < result.lower < result.upper


@pytest.mark.parametrize(("size", "limit"), [(20, 0.3), (50, 0.3), (6, 1e-9)])
def test_stops_at_the_time_limit_with_honest_bounds(information, size, limit):
    joint = random_joint(0, (size, size))
    started = time.process_time()
    with pytest.warns(hgr.ConvergenceWarning, match="between"):
        result = hgr.wyner(joint, time_limit=limit)
    assert time.process_time() - started < 20
    assert not result.converged
    assert information(joint) - 1e-12 <= result.lower < result.upper <= np.log(size)
    check_mixture(result, joint)


def test_annealing_gives_the_same_mixtures_however_slow_the_clock(monkeypatch):
    joint = random_joint(0, (6, 6))
    unhurried = list(itertools.islice(anneal(joint, np.inf), 4))
    monkeypatch.setattr(time, "monotonic", itertools.count().__next__)  # a second a round
    hurried = list(anneal(joint, 1000))
    monkeypatch.undo()
    assert len(hurried) == 3
    for one, other in zip(hurried, unhurried, strict=False):
        np.testing.assert_array_equal(one.weights, other.weights)
        np.testing.assert_allclose(one.joint(), joint, rtol=1e-9)
    assert unhurried[-1].information() == pytest.approx(hgr.wyner(joint).upper, rel=0.05)


@pytest.mark.parametrize("function", [hgr.wyner, hgr.local_common_information])
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([[0.5, -0.1], [0.3, 0.3]], "negative"),
        ([[0.5, np.nan], [0.3, 0.2]], "NaN"),
        ([[0, 0], [0, 0]], "all zero"),
        ([[0.5, 0.1], [0.4]], "rectangular"),
        ([["a", "b"], ["c", "d"]], "real numbers"),
        ([0.5, 0.5], "two or more"),
        (np.broadcast_to(1.0, (10**6, 10**6)), "limited to"),
    ],
)
def test_refuses_what_is_no_distribution(function, values, message):
    with pytest.raises(hgr.InputError, match=message):
        function(values)
