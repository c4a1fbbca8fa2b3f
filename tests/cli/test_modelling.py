import io
import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import hgr
from hgr.cli.main import main


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Run a command in a folder that holds penguins.csv, and give what it printed."""
    monkeypatch.chdir(tmp_path)
    hgr.example().write_csv("penguins.csv")

    def command(line):
        capfd.readouterr()
        main(line.split())
        return capfd.readouterr().out

    return command


def test_select_prints_what_the_function_gives(run):
    printed = json.loads(run("select penguins.csv --target Species -k 2 --json -o steps.csv"))
    expected = hgr.select(hgr.example(), "species", k=2)
    assert printed["features"] == expected.features == pl.read_csv("steps.csv")["column"].to_list()
    assert printed["correlation"] == pytest.approx(expected.correlation)


@pytest.mark.parametrize("options", ["", "-k 3", "--pairs"])
def test_fit_then_predict_classes(run, options):
    run(f"fit penguins.csv -t species -o model.hgr {options}")
    table = pl.read_csv(io.StringIO(run("predict model.hgr penguins.csv --keep species")))
    assert (table["prediction"] == table["species"]).mean() > 0.96
    np.testing.assert_allclose(table[:, 2:], hgr.load("model.hgr").predict_proba(hgr.example()))


def test_fit_then_predict_a_number_with_covariates(run):
    run("fit penguins.csv -t body_mass_g --covariates sex,island -o model.hgr")
    run("predict model.hgr penguins.csv --keep body_mass_g -o out.csv")
    assert pl.read_csv("out.csv").select(pl.corr("body_mass_g", "prediction")).item() > 0.9


def test_select_and_fit_run_from_counts_alone(run):
    run("count penguins.csv -o site.hgr")
    assert not json.loads(run("select site.hgr -t species --json"))["held_out"]
    run("fit site.hgr -t species -k 3 -o model.hgr")
    rows = json.loads(run("predict model.hgr penguins.csv --keep species --json"))["predictions"]
    assert np.mean([row["species"] == row["prediction"] for row in rows]) > 0.95


def test_a_saved_estimator_predicts_and_formulas_stay_text(run):
    table = pl.DataFrame({"x": ["01", "1"] * 10})
    hgr.save(hgr.RenyiClassifier().fit(table, ["=1+1", "b"] * 10), "model.hgr")
    table[1:2].write_csv("new.csv")
    table[:1].write_csv("other.csv")
    assert run("predict model.hgr new.csv").splitlines()[1].startswith("b,")
    assert run("predict model.hgr other.csv").splitlines()[1].startswith("'=1+1,")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("select penguins.csv", "--target"),
        ("select penguins.csv -t speces", "did you mean 'species'"),
        ("select penguins.csv -t sex -k 0", "k must be"),
        ("select penguins.csv -t sex --pcs 3", "--pcs is for genotype"),
        ("select one.csv -t y", "one row"),
        ("fit constant.csv -t y -o model.hgr", "only one value"),
        ("fit penguins.csv -t sex -o penguins.csv", "is an input"),
        ("predict penguins.csv penguins.csv", "not a file that hgr saved"),
    ],
)
def test_bad_input_gets_one_sentence(run, capfd, line, cause):
    pl.DataFrame({"x": [1], "y": [2]}).write_csv("one.csv")
    pl.DataFrame({"x": [1, 2, 3], "y": [2, 2, 2]}).write_csv("constant.csv")
    with pytest.raises(SystemExit, match="2"):
        run(line)
    (message,) = capfd.readouterr().err.splitlines()
    assert cause in message


def test_the_commands_do_not_import_the_slow_libraries():
    code = "import sys, hgr.cli.select, hgr.cli.predict; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"sklearn", "scipy.stats", "matplotlib", "pandas"} & set(loaded.stdout.split())


def test_mice_are_fitted_from_a_bed_and_scored_again(run, public_data):
    mice = public_data / "genotypes" / "mice" / "mice.bed"
    snp = json.loads(run(f"fit {mice} -o model.hgr --scores score --json"))["strongest"][0]["id"]
    assert snp in {"rs6180537", "rs6181499", "rs13479389", "rs13479390"}
    table = pl.read_csv(io.StringIO(run(f"predict model.hgr {mice}")))
    assert table["prediction"].value_counts()["count"].min() in (162, 163, 164)  # of 164 albinos
    assert table.columns[:2] == ["FID", "IID"]
