import numpy as np
import pytest

from hgr.core.basis import Whitening
from hgr.core.design import TableDesign
from hgr.core.schema import Column, Schema
from hgr.glm.rows import Rows


@pytest.mark.parametrize("n", [50, 3000], ids=["multiplied", "counted"])
@pytest.mark.parametrize("shapes", [[(5, 3), (300, 7), (9, 0), (12, 4), (200, 2)], [(300, 7)]])
def test_products_are_those_of_the_dense_matrix_under_weights_of_any_sign(n, shapes):
    random = np.random.default_rng(0)
    columns = [Column(f"{j}", "categorical", (*range(a - 2),)) for j, (a, _) in enumerate(shapes)]
    codes = np.array([random.integers(levels, size=n) for levels, _ in shapes], np.uint16)
    bases = [random.standard_normal(shape) for shape in shapes]
    x = np.hstack([basis[own] for basis, own in zip(bases, codes, strict=True)])
    rows = Rows(TableDesign(Schema(tuple(columns)), codes), Whitening(bases))
    for weights in np.ones(n), np.zeros(n), random.standard_normal(n).round():
        np.testing.assert_allclose(rows.gram(weights), x.T * weights @ x, atol=1e-9)
        np.testing.assert_allclose(rows.squared().gram(weights), x.T**2 * weights @ x**2, atol=1e-9)
