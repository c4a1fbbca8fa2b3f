import numpy as np
import pandas as pd
import pytest

import hgr


def test_two_variables_give_the_absolute_correlation():
    assert hgr.gaussian_minimum([1, 2], [[4, -3], [-3, 9]]).value == pytest.approx(0.5)


def test_constant_features_explain_nothing():
    assert hgr.gaussian_minimum(None, [[0, 0], [0, 1]]).value == 0


def test_singular_covariance_in_wild_units_matches_least_squares():
    random = np.random.default_rng(0)
    x = random.standard_normal((200, 3))
    y = x @ [1, -2, 0.5] + random.standard_normal(200) + 7
    rows = np.column_stack([x * [1e-9, 1, 1e9], x[:, 0] + x[:, 1], np.full(200, 3.0), y])
    found = hgr.gaussian_minimum(rows.mean(axis=0), np.cov(rows.T))
    plain = np.column_stack([np.ones(200), x])
    fitted = plain @ np.linalg.lstsq(plain, y)[0]
    assert found.value == pytest.approx(np.corrcoef(fitted, y)[0, 1])
    np.testing.assert_allclose(found.predict(rows[:, :-1]), fitted, atol=1e-6)


def test_samples_have_the_given_moments():
    covariance = pd.DataFrame([[2, 1, 2], [1, 1, 1], [2, 1, 2]], columns=list("aby"))
    found = hgr.gaussian_minimum([1, 2, 3], covariance, "y")
    rows = found.sample(50_000, seed=0)
    assert found.value == pytest.approx(1)
    assert rows.columns == ["a", "b", "y"]
    np.testing.assert_allclose(rows.to_numpy().mean(axis=0), [1, 2, 3], atol=0.03)
    np.testing.assert_allclose(np.cov(rows.to_numpy().T), covariance, atol=0.05)


def test_no_other_distribution_with_these_moments_depends_less():
    random = np.random.default_rng(1)
    for _ in range(20):
        pmf = random.dirichlet(np.ones(27))
        points = np.indices((3, 3, 3)).reshape(3, -1).T
        table = pmf.reshape(9, 3)
        maximal = np.linalg.svd(table / np.sqrt(np.outer(table.sum(1), table.sum(0))))[1][1]
        covariance = np.cov(points.T, aweights=pmf, bias=True)
        assert hgr.gaussian_minimum(None, covariance).value <= maximal + 1e-12


@pytest.mark.parametrize(
    ("covariance", "cause"),
    [
        ([[1, 2], [2, 1]], "negative eigenvalue"),
        ([[1, 0.2], [0.3, 1]], "not symmetric"),
        ([[1, 0], [0, 0]], "no variance"),
        ([[1, np.nan], [np.nan, 1]], "finite"),
        ([1, 2], "square"),
    ],
)
def test_bad_covariance_is_refused(covariance, cause):
    with pytest.raises(hgr.InputError, match=cause):
        hgr.gaussian_minimum(None, covariance)
