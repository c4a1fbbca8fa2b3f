import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, stats

import hgr


def dense_oracle(table):
    joint = table / table.sum()
    product = np.outer(joint.sum(1), joint.sum(0))
    return np.linalg.svd((joint - product) / np.sqrt(product), compute_uv=False)


def assert_sound(found, table):
    joint, k = table / table.sum(), len(found.singular_values)
    for scores, masses in ((found.f, joint.sum(1)), (found.g, joint.sum(0))):
        assert_allclose(masses @ scores, 0, atol=1e-8)
        assert_allclose(scores.T * masses @ scores, np.eye(k), atol=1e-8)
    assert_allclose(found.f.T @ joint @ found.g, np.diag(found.singular_values), atol=1e-8)
    assert_allclose(found.singular_values, dense_oracle(table)[:k], atol=1e-9)


@pytest.mark.parametrize(
    ("name", "inertias"),
    [
        # As printed by the R package ca (Nenadic and Greenacre).
        ("smoke", [74759, 10017, 414]),
        ("author", [7664, 3688, 2411, 1383, 1002, 723, 659, 455, 374, 263, 113]),
    ],
)
def test_published_inertias(public_data, name, inertias):
    found = hgr.modes(pl.read_csv(public_data / "tables" / f"{name}.csv"))
    assert (found.inertias * 1e6).round().tolist() == inertias


def test_fishers_caithness_table(public_data):
    """As printed by `corresp` in the R package MASS (Venables and Ripley)."""
    found = hgr.modes(pd.read_csv(public_data / "tables" / "caithness.csv", index_col=0))
    assert round(found.singular_values[0], 7) == 0.4463684
    assert (-found.f[:, 0]).round(8).tolist() == [0.89679252, 0.98731818, -0.07530627, -1.5743471]
    hair = [1.21871379, 0.522575, 0.09414671, -1.31888486, -2.45176017]
    assert (-found.g[:, 0]).round(8).tolist() == hair
    assert found.rows.labels[0] == "blue"


@given(st.integers(2, 7), st.integers(2, 7), st.integers(0, 10**6), st.booleans())
def test_all_modes_rebuild_the_table(rows, columns, seed, as_sparse):
    table = np.random.default_rng(seed).integers(1, 4, (rows, columns)) ** 3
    found = hgr.modes(sparse.coo_matrix(table) if as_sparse else table)
    assert_sound(found, table)
    assert_allclose(found.reconstruct(), table, atol=1e-7)
    assert_allclose(found.chi_square, stats.chi2_contingency(table, False)[0], atol=1e-9)
    assert_allclose(
        np.linalg.norm(found.dependence_matrix(), "nuc"), found.rho(min(table.shape) - 1), atol=1e-9
    )
    away = found.rows.squared_distances > 1e-9
    assert_allclose(found.rows.squared_cosines.sum(1)[away], 1)
    assert_allclose(found.columns.contributions.sum(0), 1)
    assert_allclose(found.supplementary_rows(3 * table), found.rows.coordinates, atol=1e-8)
    assert_allclose(
        found.supplementary_columns(table.T[0]), found.columns.coordinates[:1], atol=1e-8
    )


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize("shape", ["one block", "four blocks", "many blocks", "rank one"])
def test_a_few_modes_of_a_large_table(wrap, shape):
    rng = np.random.default_rng(0)
    if shape == "rank one":
        table = np.outer(rng.random(120), rng.random(150))
    else:
        count = {"one block": 1, "four blocks": 4, "many blocks": 20}[shape]
        blocks = [rng.poisson(2, (120 // count, 160 // count)) + 0.0 for _ in range(count)]
        table = sparse.block_diag(blocks).toarray()
    assert_sound(hgr.modes(wrap(table), 6), table)


def test_an_empty_row_is_reported():
    found = hgr.modes([[5, 1, 2], [0, 0, 0], [1, 6, 2]])
    assert round(found.singular_values[0], 6) == 0.603944
    assert found.rows.empty == (1,)
    assert "Empty rows: 1" in repr(found)
    x = pd.Categorical(list("aabb"), categories=list("abc"))
    assert hgr.modes(hgr.crosstab(pd.Series(x), list("uvvv"))).rows.empty == ("c",)


def test_signs_are_fixed_where_entries_tie():
    table = np.array([[30, 10, 5], [10, 30, 10], [5, 10, 30]])
    for same in (table, table / 7, sparse.csr_array(table)):
        assert np.sign(hgr.modes(same).f.round(9)).tolist() == [[1, -1], [0, 1], [-1, -1]]


@pytest.mark.parametrize("levels", [4, 6000])
def test_crosstab_matches_pandas(levels):
    rng = np.random.default_rng(1)
    x, y = rng.integers(levels, size=(2, 30_000)).astype(float)
    x[::7], weights = np.nan, rng.integers(1, 4, 30_000)
    frame = pd.DataFrame({"x": x, "y": y.astype(int).astype(str), "w": weights})
    table = hgr.crosstab(frame["x"], frame["y"], weights)
    assert sparse.issparse(table.counts) == (levels == 6000)
    cells = sparse.coo_array(table.counts)
    ours = {
        (table.row_labels[i], table.column_labels[j]): n
        for i, j, n in zip(*cells.coords, cells.data, strict=True)
    }
    assert ours == frame.groupby(["x", "y"])["w"].sum().to_dict()


def test_supplementary_rows_go_by_label():
    table = pl.DataFrame({"": ["r", "s", "t"], "a": [5, 1, 2], "b": [1, 6, 2], "c": [2, 2, 9]})
    found = hgr.modes(table)
    assert_allclose(found.supplementary_rows(table[:, ["c", "a", "b"]]), found.rows.coordinates)
    assert [text.get_text() for text in found.plot().axes[0].texts].count("t") == 1
    assert len(found.plot_scree().axes[0].patches) == 2


@pytest.mark.parametrize(
    ("table", "k", "cause"),
    [
        ([[1, -2], [3, 4]], None, "negative"),
        ([[1, np.nan], [3, 4]], None, "missing"),
        ([[0, 0], [0, 0]], None, "no counts"),
        ([[1, 2], [3]], None, "one length"),
        ([[1, 2]], None, "two rows"),
        ([[1, 2], [3, 4]], 2, "from 1 to"),
        (sparse.eye_array(20_000), None, "give a k"),
    ],
)
def test_bad_tables_name_their_cause(table, k, cause):
    with pytest.raises(hgr.InputError, match=cause):
        hgr.modes(table, k)


def test_the_margins_of_a_pandas_crosstab_are_no_levels():
    penguins = hgr.example()
    x, y = (penguins[name].to_numpy() for name in ("species", "island"))
    with_margins = hgr.modes(pd.crosstab(x, y, margins=True))
    assert with_margins.table.n == 344
    assert with_margins.singular_values == pytest.approx(
        hgr.modes(hgr.crosstab(x, y)).singular_values
    )
