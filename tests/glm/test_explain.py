"""Contributions add up to the score, whatever the model."""

import io

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import hgr
from hgr.cli.main import main
from hgr.genome.packed import pack
from hgr.plots.charts import to_svg

PENGUINS = hgr.example().drop_nulls("body_mass_g")


def test_contributions_add_up_to_the_score():
    pairs = [("bill_length_mm", "island")]
    mass = hgr.fit(PENGUINS, "body_mass_g", pairs=pairs)
    score = (np.log if mass.link == "log" else np.asarray)(mass.predict(PENGUINS))
    assert_allclose(mass.explain(PENGUINS).sum_horizontal(), score)
    chances = (sex := hgr.fit(PENGUINS, "sex")).predict_proba(PENGUINS)
    assert_allclose(sex.explain(PENGUINS).sum_horizontal(), np.log(chances[:, 1] / chances[:, 0]))
    logits = (species := hgr.fit(PENGUINS, "species", pairs=pairs)).decision_function(PENGUINS)
    assert_allclose(species.explain(PENGUINS).sum_horizontal(), logits.max(axis=1))
    assert_allclose(species.explain(PENGUINS, label="Adelie").sum_horizontal(), logits[:, 0])
    selection = hgr.select(PENGUINS, "body_mass_g", 2, ["sex"])
    assert_allclose(selection.explain(PENGUINS).sum_horizontal(), selection.predict(PENGUINS))
    for model in mass, species:
        assert "bill_length_mm × island" in to_svg(model.plot()).replace(
            "island × bill_length_mm", "bill_length_mm × island"
        )
        assert "contribution" in to_svg(model.plot_explanation(PENGUINS, 5))


def test_contributions_and_importances_are_the_true_terms():
    x = np.random.default_rng(0).standard_normal((3000, 3))
    model = hgr.RenyiRegressor().fit(
        x, 3 * x[:, 0] - x[:, 2] + np.random.default_rng(1).normal(size=3000)
    )
    parts = model.explain(x).select("x0", "x1", "x2").to_numpy()
    assert (parts - (x - x.mean(axis=0)) * [3, 0, -1]).std() < 0.06
    assert_allclose(model.feature_importances_, [0.75, 0, 0.25], atol=0.02)


def test_snps_are_explained_too(tmp_path):
    random = np.random.default_rng(0)
    codes = random.choice(4, (20, 400), p=[0.25, 0.5, 0.24, 0.01]).astype(np.uint8)
    (tmp_path / "s.bed").write_bytes(b"\x6c\x1b\x01" + pack(codes).tobytes())
    (tmp_path / "s.bim").write_text("".join(f"1 rs{j} 0 {j + 1} A G\n" for j in range(20)))
    (tmp_path / "s.fam").write_text("".join(f"f p{i} 0 0 0 -9\n" for i in range(400)))
    genotypes = hgr.read_genotypes(tmp_path / "s.bed")
    model = hgr.select(genotypes, codes[3] + random.standard_normal(400), 2)
    assert_allclose(model.explain(genotypes).sum_horizontal(), model.predict(genotypes))


def test_the_command_explains_and_gives_intervals(tmp_path, capsys):
    table, path = str(tmp_path / "table.csv"), str(tmp_path / "model.hgr")
    PENGUINS.write_csv(table)
    main(["fit", table, "-t", "body_mass_g", "-o", path])
    capsys.readouterr()
    main(["predict", path, table, "--explain", "--interval", "0.8"])
    lines, model = pl.read_csv(io.StringIO(capsys.readouterr().out)), hgr.load(path)
    assert_allclose(lines.select("low", "high"), model.predict_interval(PENGUINS, 0.8), 1e-5)
    assert_allclose(lines.select("^effect of .*$"), model.explain(PENGUINS), 1e-5, 1e-9)


@pytest.mark.parametrize("classes", [False, True])
def test_select_finds_columns_that_matter_only_together(classes, tmp_path):
    random = np.random.default_rng(0)
    x, new = random.standard_normal((2, 2000, 8))
    y, truth = (np.sign(own[:, 2] * own[:, 5]) + own[:, 0] for own in (x, new))
    y = y + 0.3 * random.standard_normal(2000)
    hgr.save(hgr.select(x, y > 0 if classes else y, pairs=True), tmp_path / "model.hgr")
    found = hgr.load(tmp_path / "model.hgr")
    assert sorted(found.columns) == ["x0", "x2", "x5"]
    assert len(found.left_out) == 5
    reached = np.corrcoef(found.predict(new), truth > 0 if classes else truth)[0, 1]
    assert reached > 0.7
    assert found.correlation == pytest.approx(reached, abs=0.1)
    assert "x2 × x5" in repr(found.notes)
    assert hgr.select(x, y).columns == ["x0"]
    assert not hgr.select(x, random.standard_normal(2000), pairs=True).columns
