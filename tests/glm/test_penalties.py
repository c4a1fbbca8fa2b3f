import numpy as np
import pytest
from scipy.optimize import minimize

from hgr.core.basis import Whitening
from hgr.core.encoding import encode
from hgr.glm import penalties
from hgr.glm.penalties import MAIN, SMOOTH, tune
from hgr.glm.ridge import Dual, Primal
from hgr.glm.rows import Rows


def regression(n, sizes, scales):
    random = np.random.default_rng(0)
    x = random.standard_normal((n, sum(sizes))) + 0.3 * random.standard_normal((n, 1))
    effects = random.standard_normal(sum(sizes)) * np.repeat(scales, sizes)
    return x, (x @ effects + random.standard_normal(n))[:, None]


@pytest.mark.parametrize("side", ["features", "rows"])
def test_ridge_and_its_freedoms_match_dense_algebra(side):
    x, y = regression(30, [40], [1])
    weights, penalty = np.linspace(0.5, 2, 30), np.linspace(0.1, 5, 40)
    gram, cross = x.T * weights @ x, x.T * weights @ y
    ridge = Primal(gram, cross) if side == "features" else Dual(x, weights, y, np.ones(30, bool))
    inverse = np.linalg.inv(gram + np.diag(penalty))
    np.testing.assert_allclose(ridge.solve(penalty), inverse @ cross, atol=1e-8)
    np.testing.assert_allclose(ridge.freedoms(), np.diag(inverse @ gram), atol=1e-5)


@pytest.mark.parametrize("side", ["features", "rows"])
def test_held_out_errors_are_those_of_refitting_without_each_row(side):
    x, y = regression(30, [20], [1])
    everyone = np.ones(30, bool)
    ridge = Primal(x.T @ x, x.T @ y) if side == "features" else Dual(x, np.ones(30), y, everyone)
    rows = Rows(encode(x), Whitening([]), x)
    found = ridge.held_out(rows, everyone, y - x @ ridge.solve(np.full(20, 2.0)))
    for row, others in enumerate(~np.eye(30, dtype=bool)):
        fit = np.linalg.solve(x[others].T @ x[others] + 2 * np.eye(20), x[others].T @ y[others])
        np.testing.assert_allclose(found[row], y[row] - x[row] @ fit)


def test_tuned_penalties_maximise_the_marginal_likelihood(monkeypatch):
    # With one group of each kind, the pull toward the kind changes nothing.
    monkeypatch.setattr(penalties, "_SETTLED", 1e-8)
    x, y = regression(120, [10, 15], [1, 0.2])
    groups = np.repeat([0, 1], [10, 15])

    def deviance(logs):
        covariance = np.eye(120) + x * np.exp(-logs)[groups] @ x.T
        squares = y[:, 0] @ np.linalg.solve(covariance, y[:, 0])
        return 120 * np.log(squares) + np.linalg.slogdet(covariance)[1]

    ridge = Primal(x.T @ x, x.T @ y)
    tuned = tune(ridge, x.T @ y, (y**2).sum(), 120, groups, np.array([MAIN, SMOOTH]), {})
    assert tuned.converged
    np.testing.assert_allclose(tuned.penalties, np.exp(minimize(deviance, [0, 0]).x)[groups], 1e-3)
