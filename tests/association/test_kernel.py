import itertools

import numba
import numpy as np
import pytest
from scipy import stats

from hgr.association.kernel import beta_tail, cycle_moments, despiked


def from_python(subroutine):
    """A subroutine has no entry point of its own, so it is called through a kernel."""
    return numba.njit(lambda *arguments: subroutine(*arguments))


def test_the_beta_tail_is_scipys_far_into_the_tail():
    tail = from_python(beta_tail)
    for a, b in itertools.product([0.05, 0.5, 3.0, 200.0, 1e5], repeat=2):
        for x in stats.beta.isf([0.999, 0.6, 0.05, 1e-4, 1e-12, 1e-40], a, b):
            assert tail(x, a, b) == pytest.approx(stats.beta.sf(x, a, b), rel=1e-6, abs=0)
    assert [tail(x, 2.0, 3.0) for x in (-1.0, 0.0, 1.0, 2.0)] == [1, 1, 0, 0]


@pytest.mark.parametrize(("a", "b", "square"), [(40, 40, 0.5), (80, 5, 0.3), (20, 60, 0.8)])
def test_despiking_removes_the_bias_of_a_canonical_correlation(a, b, square):
    rng, n, tops = np.random.default_rng(0), 400, []
    for _ in range(150):
        x, y = rng.normal(size=(n, a)), rng.normal(size=(n, b))
        y[:, 0] = square**0.5 * x[:, 0] + (1 - square) ** 0.5 * y[:, 0]
        tops.append(np.linalg.norm(np.linalg.qr(x)[0].T @ np.linalg.qr(y)[0], 2) ** 2)
    assert np.mean(tops) > square + 0.03
    found = [despiked(top, a, b, float(n), 1.0) for top in tops]
    assert np.mean(found) == pytest.approx(square, abs=0.01)


def test_despiking_at_the_edges():
    assert despiked(0.3, 1, 1, 50.0, 0.3) == pytest.approx(0.3)
    assert despiked(1.0, 20, 30, 200.0, 1.0) == pytest.approx(1)
    assert despiked(0.2, 40, 40, 400.0, 0.01) == 0.01  # within the noise
    assert despiked(0.2, 40, 40, 400.0, -0.01) == 0


def test_cycle_moments_are_free_of_the_noise_in_a_sparse_table():
    moments, rng = from_python(cycle_moments), np.random.default_rng(0)
    for copied, n in ((0.0, 600), (0.4, 3000)):  # then 29 modes of that strength
        joint, found = (copied * np.eye(30) + (1 - copied) / 30) / 30, []
        for _ in range(400):
            table = rng.multinomial(n, joint.ravel()).reshape(30, 30) * 1.0
            rows, columns = table.sum(axis=1), table.sum(axis=0)
            block = (table - np.outer(rows, columns) / n) / np.sqrt(np.outer(rows, columns))
            found.append(moments(block, rows, columns, float(n)))
        # The sample's own Σσ² is too large by about 29² / n.
        second, fourth = np.mean(found, axis=0)
        assert second == pytest.approx(29 * copied**2, rel=0.015, abs=0.01)
        assert fourth == pytest.approx(29 * copied**4, rel=0.04, abs=0.002)
