"""MCA, FAMD and MFA against what FactoMineR 2.13 prints for the 333 complete penguins."""

import numpy as np
import polars as pl
import pytest

import hgr
from hgr import CommonFeatures

PENGUINS = hgr.example().drop_nulls().drop("year")
LABELS = ["species", "island", "sex"]


def agrees(frame, measure, expected):
    """On the first two components. Their signs are arbitrary."""
    found = frame.select(f"{measure} 1", f"{measure} 2").to_numpy()
    np.testing.assert_allclose(found * np.sign(found[0] * expected[0]), expected, atol=1e-6)


def pick(frame, *keys):
    name = pl.coalesce("level", "column")
    return pl.concat(frame.filter(name == key) for key in keys)


def test_levels_and_rows_of_multiple_correspondence_analysis():
    model = CommonFeatures(2).fit(PENGUINS.select(LABELS))
    np.testing.assert_allclose(model.singular_values_**2, [0.60354259, 0.48168930])
    columns = model.describe_columns(PENGUINS)
    points = pick(columns, "Adelie", "Biscoe", "body_mass_g")
    places = [[0.3163743, 0.9189941], [-0.9435261, -0.2066110], [-0.713719, -0.3027089]]
    agrees(points, "coordinate", places)
    agrees(points[:2], "contribution", [[0.0242372, 0.2562394], [0.2406700, 0.0144598]])
    agrees(points[:2], "squared cosine", [[0.0781472, 0.6593815], [0.8535844, 0.0409304]])
    assert points["supplementary"].to_list() == [False, False, True]
    assert points["contribution 1"][2] is None
    rows = model.describe_rows(PENGUINS)[:2]
    agrees(rows, "contribution", [[0.0004321, 0.0125589], [0.0004860, 0.0130919]])
    agrees(rows, "squared cosine", [[0.0312087, 0.7239313], [0.0349525, 0.7514146]])


def test_a_supplementary_copy_lies_on_its_original():
    table = PENGUINS.select(*LABELS, copy="island", name=pl.format("p{}", pl.row_index()))
    columns = CommonFeatures(2, LABELS).fit(table).describe_columns(table)
    original, copy = (
        columns.filter(column=name).sort("level").select("^(coord|squared).*$").to_numpy()
        for name in ("island", "copy")
    )
    np.testing.assert_allclose(copy, original)
    assert "name" not in columns["column"]


def test_factor_analysis_of_mixed_data():
    model = CommonFeatures(3, numeric="linear").fit(PENGUINS)
    np.testing.assert_allclose(model.eigenvalues_, [4.201003, 1.997790, 1.408098], atol=1e-6)
    np.testing.assert_allclose(model.explained_ratio_, [0.4667781, 0.2219766, 0.1564553], atol=1e-6)
    points = pick(model.describe_columns(PENGUINS), "bill_length_mm", "bill_depth_mm", "Adelie")
    agrees(points[:2], "coordinate", [[0.6688088, 0.6605953], [-0.7201056, 0.3772021]])
    shares = [[0.1064758, 0.2184344], [0.1234353, 0.0712194], [0.0732460, 0.0672106]]
    agrees(points, "contribution", shares)
    first = np.abs(model.transform(PENGUINS[0])[0]) * np.sqrt(model.eigenvalues_)
    np.testing.assert_allclose(first, [2.259892, 1.080454, 1.8878666], atol=1e-6)


def test_multiple_factor_analysis():
    views = {"bill": "bill_*", "size": ["flipper_length_mm", "body_mass_g"], "labels": LABELS}
    model = CommonFeatures(2, views, numeric="linear", shrinkage=1).fit(PENGUINS)
    np.testing.assert_allclose(model.eigenvalues_, [2.55207850, 1.26410868])
    np.testing.assert_allclose(model.explained_ratio_, [0.467659807, 0.231643666])
    groups = [[0.3304251, 0.4155117], [0.3404661, 0.0014498], [0.3291088, 0.5830384]]
    np.testing.assert_allclose(model.summary_.view_shares, groups, atol=1e-6)
    points = pick(model.describe_columns(PENGUINS), "bill_length_mm", "Adelie")
    agrees(points, "contribution", [[0.1548410, 0.2781210], [0.0733086, 0.0444952]])
    with pytest.raises(hgr.InputError, match="each column is a view"):
        model.describe_rows(PENGUINS)


@pytest.mark.parametrize("numeric", ["smooth", "linear"])
def test_all_components_make_up_a_row_with_gaps(numeric, tmp_path):
    table = hgr.example().select("island", "sex", "year")
    hgr.save(CommonFeatures(4 + (numeric == "smooth"), numeric=numeric).fit(table), tmp_path / "m")
    rows = hgr.load(tmp_path / "m").describe_rows(table)
    np.testing.assert_allclose(rows.select("^squared.*$").sum_horizontal(), 1)
    np.testing.assert_allclose(rows.select("^contribution.*$").sum(), 1)


def test_a_weight_describes_as_repeated_rows_do():
    table = hgr.example().with_columns(w=pl.row_index() % 3)
    model = CommonFeatures(2, [*LABELS, "body_mass_g"]).fit(table)
    repeated = table[np.repeat(np.arange(len(table)), table["w"])].drop("w")
    found, expected = model.describe_columns(table, "w"), model.describe_columns(repeated)
    np.testing.assert_allclose(found[:, 4:].to_numpy(), expected[:, 4:].to_numpy())
    assert found["contribution 2"].sum() == pytest.approx(1)
