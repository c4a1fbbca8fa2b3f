"""`hgr schema`, `count` and `merge`, and the other commands on what they write."""

import json
import shlex

import numpy as np
import polars as pl
import pytest

import hgr
from hgr.cli.main import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run_command(line):
        main(shlex.split(line))
        return capsys.readouterr().out

    return run_command


@pytest.fixture
def refuse(run, capsys):
    def message_of(line):
        with pytest.raises(SystemExit, match="2"):
            run(line)
        return capsys.readouterr().err

    return message_of


@pytest.fixture
def study(tmp_path):
    """Two sites, of which only the second has the ward "south"."""
    random, n = np.random.default_rng(0), 3000
    dose = random.normal(size=n)
    frame = pl.DataFrame(
        {
            "patient": [f"P{i}" for i in range(n)],
            "dose": dose.round(4),
            "ward": [*random.choice(["north", "east"], n - 300), *["south"] * 300],
            "noise": random.integers(0, 5, n),
            "ill": np.where(dose**2 + random.normal(0, 0.3, n) > 1, "yes", "no"),
        }
    )
    frame[:1500].write_csv(tmp_path / "a.csv", separator=";", decimal_comma=True)
    frame[1500:].write_parquet(tmp_path / "b.parquet")
    frame.write_csv(tmp_path / "all.csv")
    return frame


@pytest.fixture
def merged(run, study):
    run("schema a.csv -o a.schema")
    run("schema b.parquet -o b.schema")
    run("schema a.schema b.schema -o study.schema")
    run("count a.csv --schema study.schema -o a.hgr")
    run("count b.parquet --schema study.schema --stream -o b.hgr")
    return json.loads(run("merge a.hgr b.hgr -o merged.hgr --json"))


def test_merged_counts_are_those_of_the_pooled_rows(merged, study):
    assert (merged["n"], merged["columns"]) == (3000, ["dose", "ward", "noise", "ill"])
    total = hgr.marginals("merged.hgr")
    assert total.schema["ward"].levels == ("east", "north", "south")
    np.testing.assert_array_equal(total.matrix, hgr.marginals(study, schema="study.schema").matrix)


@pytest.mark.parametrize("source", ["merged.hgr", "all.csv --stream"])
def test_commands_run_without_rows(run, merged, source):
    assert json.loads(run(f"select {source} --target ILL --json"))["features"] == ["dose"]
    run(f"fit {source} --target ill -o model.hgr")
    predicted = pl.read_csv(run("predict model.hgr all.csv --keep ill").encode())
    assert (predicted["prediction"] == predicted["ill"]).mean() > 0.88
    assert "common1" in run(f"common {source} --drop noise")
    assert "dose" in run(f"report {source} -o report.html")


def test_refusals(run, refuse, merged, tmp_path):
    run("count a.csv -o own.hgr")
    assert "'dose'" in refuse("merge own.hgr b.hgr -o out.hgr")
    assert "is an input" in refuse("merge a.hgr b.hgr -o a.hgr")
    assert "is an input" in refuse("count a.csv --schema a.hgr -o a.hgr")
    assert "is a table" in refuse("merge a.csv -o out.hgr")
    assert "holds a Schema" in refuse("merge a.hgr study.schema -o out.hgr")
    assert "counted already" in refuse("count a.hgr -o out.hgr")
    assert "counted already" in refuse("select a.hgr --target ill --weights noise")
    assert "'ward'" in refuse("count a.csv --schema a.hgr --drop ward -o out.hgr")
    (tmp_path / "one.csv").write_text("DOSE,ward,noise,ill\n1.5,north,2,no\n")
    assert "give those rows away" in refuse("count one.csv --schema a.hgr -o out.hgr")
    assert not (tmp_path / "out.hgr").exists()


def test_another_site_may_spell_labels_its_own_way(run, merged, study, tmp_path):
    study.with_columns(pl.col("ward").str.to_uppercase()).write_csv(tmp_path / "loud.csv")
    run("count loud.csv --schema merged.hgr -o loud.hgr")
    np.testing.assert_array_equal(hgr.load("loud.hgr").matrix, hgr.load("merged.hgr").matrix)
