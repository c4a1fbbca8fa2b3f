import json

import numpy as np
import polars as pl
import pytest

import hgr
from hgr.cli.main import main

VIEWS = {"bill": "bill*", "size": ["flipper*", "body*"]}
OPTIONS = ["--views", "bill", "size=flipper,body*", "-k", "2"]


@pytest.fixture(autouse=True)
def penguins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hgr.example().write_csv("penguins.csv")


@pytest.mark.parametrize("stream", [[], ["--stream"]])
def test_writes_the_estimators_scores_and_a_report(tmp_path, capsys, stream):
    main(
        [
            "common",
            "penguins.csv",
            *OPTIONS,
            "-o",
            "out.csv",
            "--keep",
            "Species",
            "--json",
            *stream,
        ]
    )
    model = hgr.CommonFeatures(2, VIEWS).fit(hgr.example())
    written = pl.read_csv("out.csv")
    assert written.columns == ["species", "common1", "common2"]
    np.testing.assert_allclose(written[:, 1:], model.transform(hgr.example()), atol=1e-6)
    printed = json.loads(capsys.readouterr().out)
    np.testing.assert_allclose(printed["eigenvalues"], model.eigenvalues_)
    page = (tmp_path / "out.html").read_text()
    assert "Gentoo" in page and "flipper_length_mm" in page


def test_runs_from_merged_counts(capsys):
    frame = hgr.example().select("species", "island", "sex")
    schema = hgr.marginals(frame).schema
    hgr.save(hgr.marginals(frame[::2], schema) + hgr.marginals(frame[1::2], schema), "all.hgr")
    main(["common", "all.hgr", "-o", "levels.csv"])
    model = hgr.CommonFeatures(2).fit(frame)
    np.testing.assert_allclose(pl.read_csv("levels.csv")["common1"], model.effects()["common1"])
    assert "not tested" in capsys.readouterr().err


def test_names_stay_text(tmp_path):
    frame = hgr.example().select(**{"<script>": "species", "$a$": "island", "=1+1": "sex"})
    frame.write_csv("odd.csv")
    main(["common", "odd.csv", "--keep", "=1+1", "-o", "out.csv"])
    assert (tmp_path / "out.csv").read_text().startswith("'=1+1,")
    page = (tmp_path / "out.html").read_text()
    assert "&lt;script&gt;" in page and "<script>" not in page.partition("</main>")[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--views", "bill", "wing"], "No column matches 'wing'"),
        (["-o", "penguins.csv"], "is an input"),
        (["-o", "notes.csv"], "would replace notes.html"),
        (["--gamma", "0.01"], "Every feature is zero"),
    ],
)
def test_mistakes_end_in_one_sentence(tmp_path, capsys, options, message):
    (tmp_path / "notes.html").write_text("mine")
    with pytest.raises(SystemExit, match="2"):
        main(["common", "penguins.csv", *options])
    assert message in capsys.readouterr().err


def test_neural(capsys):
    pytest.importorskip("torch", reason="needs the extra `nn`")
    main(["common", "penguins.csv", *OPTIONS[:-1], "1", "--neural", "-o", "out.csv"])
    additive = hgr.CommonFeatures(1, VIEWS).fit_transform(hgr.example())[:, 0]
    assert abs(np.corrcoef(pl.read_csv("out.csv")["common1"], additive)[0, 1]) > 0.8
