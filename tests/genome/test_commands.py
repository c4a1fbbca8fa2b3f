"""Genotypes from end to end: the commands, the estimators and saved models."""

import io
import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_score

import hgr
from hgr.cli.main import main


@pytest.fixture
def copies(draw):
    return draw(1200, 60, 0.3, 0.45, missing=0.01)


@pytest.fixture
def cases(copies):
    """Caused by a recessive SNP and an over-dominant one."""
    noise = np.random.default_rng(1).normal(size=len(copies))
    return 1 + (3 * (copies[:, 5] == 2) + 2 * (copies[:, 40] == 1) + noise > 2)


@pytest.fixture
def bed(write_plink, copies, cases):
    ids = [f"rs{j}" for j in range(59)] + ["=1+<script>"]
    return write_plink(copies[:900], trait=cases[:900], chromosome=np.arange(60) // 30 + 1, ids=ids)


@pytest.fixture
def run(capsys):
    def command(*words):
        main(list(map(str, words)))
        return capsys.readouterr()

    return command


def test_scan_prints_writes_and_draws(run, bed, tmp_path):
    table, picture = tmp_path / "scan.csv", tmp_path / "scan.png"
    out, err = run("scan", bed, "-o", table, "--plot", picture, "-k", 2, "--json")
    assert {row["id"] for row in json.loads(out)["results"]} == {"rs5", "rs40"}
    assert "Kept 900 of 900 people and 60 of 60 SNPs." in err
    assert "'=1+<script>" in pl.read_csv(table)["id"]
    assert picture.read_bytes().startswith(b"\x89PNG")
    assert "genomic inflation" in run("scan", bed).out


def test_scan_takes_a_table(run, tmp_path):
    x, noise = np.random.default_rng(0).normal(size=(2, 500))
    pl.DataFrame({"noise": noise, "x": x, "y": x**2}).write_csv(tmp_path / "t.csv")
    results = json.loads(run("scan", tmp_path / "t.csv", "-t", "Y", "--json").out)["results"]
    assert [row["column"] for row in results] == ["x", "noise"]
    assert "noise" in run("scan", tmp_path / "t.csv", "-t", "y").out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["{bed}", "-o", "{fam}"], "is an input"),
        (["{bed}", "--maf", "0.7"], "from 0 to 0.5"),
        (["{bed}", "--pcs", "99"], "99 principal components"),
        (["{bed}", "-t", "height"], "no column 'height'"),
        (["{bed}", "--plot", "scan.txt"], ".png"),
        (["{bed}", "--pheno", "nowhere.txt"], "no file nowhere.txt"),
        (["table.csv", "-t", "y", "--pcs", "2"], "--pcs is for genotype files"),
    ],
)
def test_scan_refuses_in_one_line(run, capsys, bed, words, cause):
    with pytest.raises(SystemExit, match="2"):
        run("scan", *(word.format(bed=bed, fam=bed.with_suffix(".fam")) for word in words))
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_fit_then_predict_in_a_cohort_coded_otherwise(
    run, bed, write_plink, copies, cases, tmp_path
):
    model = tmp_path / "model.hgr"
    facts = json.loads(run("fit", bed, "-o", model, "--scores", tmp_path / "m", "--json").out)
    assert facts["auc"] > 0.85
    assert {row["id"]: row["pattern"] for row in facts["strongest"][:2]} == {
        "rs5": "recessive",
        "rs40": "over-dominant",
    }
    assert (tmp_path / "m.recessive.tsv").exists()
    chromosome = np.arange(60) // 30 + 1
    other = write_plink(2 - copies[900:], "other", a1="C", a2="T", chromosome=chromosome)
    out, err = run("predict", model, other)
    predicted = pl.read_csv(io.StringIO(out))
    assert "60 on the other strand" in err
    assert np.mean(predicted["prediction"].to_numpy() == cases[900:]) > 0.7
    as_fitted = hgr.read_genotypes(write_plink(copies[900:], "plain", chromosome=chromosome))
    assert_allclose(predicted["P(2)"], hgr.load(model).predict_proba(as_fitted)[:, 1])


def test_the_report_shows_the_scan_and_the_selection(run, bed, tmp_path):
    run("report", bed, "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert all(
        words in page for words in ("genomic inflation", "over-dominant", "<svg", "Kept 900")
    )
    assert "=1+<script>" not in page


def test_estimators_take_genotypes(bed, copies, cases, tmp_path):
    genotypes, y = hgr.read_genotypes(bed), cases[:900]
    selector = hgr.RenyiSelector(k=2).fit(genotypes, y)
    assert selector.get_feature_names_out().tolist() == ["rs5", "rs40"]
    assert_allclose(np.asarray(selector.transform(genotypes)), copies[:900, [5, 40]])
    assert (
        cross_val_score(hgr.RenyiClassifier(), genotypes, y, cv=3, scoring="roc_auc").min() > 0.85
    )
    classifier = hgr.RenyiClassifier().fit(genotypes, y)
    hgr.save(classifier, tmp_path / "c.hgr")
    assert_allclose(
        hgr.load(tmp_path / "c.hgr").predict_proba(genotypes), classifier.predict_proba(genotypes)
    )
