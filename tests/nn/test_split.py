import numpy as np
import pytest

pytest.importorskip("torch", reason="needs the nn extra")

from hgr.nn.fit import split_rows

CELLS = np.arange(200, dtype=np.float32).reshape(100, 2)


def split(weights, seed=0):
    return split_rows(CELLS, weights, 0.1, np.random.default_rng(seed))


def test_a_row_with_a_fractional_weight_stays_in_one_part():
    parts = [set(rows) for rows in split(np.full(100, 20.5))]
    assert list(map(len, parts)) == [80, 10, 10] and len(set.union(*parts)) == 100


def test_the_seed_moves_the_split():
    assert set(split(None)[2]) != set(split(None, seed=1)[2])
