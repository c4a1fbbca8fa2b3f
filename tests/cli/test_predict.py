"""`hgr predict` reads new rows as the fit's were read, and loses none."""

import csv
import io

import numpy as np
import polars as pl
import pytest

import hgr
from hgr.cli.main import main

MASSES = np.random.default_rng(0).integers(1000, 3000, 300)


@pytest.fixture
def predict(tmp_path, capsys):
    def run(fitted, new, fit_options=(), options=()):
        """Fit on the masses as `fitted` spells them, and give the lines predicted for `new`."""
        lines = [f"{fitted(mass)};{mass}" for mass in MASSES]
        (tmp_path / "fit.csv").write_text("\n".join(["mass;y", *lines]), encoding="utf-8")
        (tmp_path / "new.csv").write_text(new, encoding="utf-8")
        model = str(tmp_path / "model.hgr")
        main(["fit", str(tmp_path / "fit.csv"), "-t", "y", "-o", model, *fit_options])
        capsys.readouterr()
        main(["predict", model, str(tmp_path / "new.csv"), *options])
        return list(csv.DictReader(io.StringIO(capsys.readouterr().out)))

    return run


def predicted(rows):
    return [float(row["prediction"]) for row in rows]


@pytest.mark.parametrize(
    ("new", "count"),
    [
        ("id,mass\n,\na,1500\n,\n\nb,2500\nTotal,2000\n", 5),
        ("id,mass\na,1500\nb,2500\n,\n,\n\n", 4),
        ("mass\n1500\n\n2500\n", 3),
    ],
)
def test_each_row_gets_a_line(predict, new, count):
    assert len(predict(str, new)) == count


def test_kept_columns_are_copied_as_typed(predict):
    ids = ["1.10", "12E3", "+4915", "007", "n/a"]
    new = "ID,Mass,unused\n" + "".join(f"{id_},1500.0,01/02/2024\n" for id_ in ids)
    rows = predict(str, new, options=["--keep", "id,mass"])
    assert [(row["ID"], row["Mass"]) for row in rows] == [(id_, "1500.0") for id_ in ids]


@pytest.mark.parametrize(
    ("fitted", "new", "fit_options"),
    [
        ("{} g".format, "1500 g", []),
        ("{} g".format, "1500", []),
        (lambda mass: f"{mass // 1000}.{mass % 1000:03},5", "1.500", []),
        (lambda mass: f"{mass // 1000},{mass % 1000:03}0", "1,500", []),
        (lambda mass: f"{mass % 12 + 1}/{mass % 28 + 1}/{mass}", "01/02/1500", []),
    ],
)
def test_new_rows_are_read_as_the_fit_was(predict, fitted, new, fit_options):
    rows = predict(fitted, f"id;mass\na;{new}\n", fit_options)
    assert predicted(rows) == pytest.approx([1500], abs=60)


def test_the_code_for_missing_is_remembered(predict, tmp_path):
    rows = predict(
        lambda mass: -999 if mass % 5 == 0 else mass, "id,mass\na,-999\nb,\n", ["--missing=-999"]
    )
    in_python = hgr.load(tmp_path / "model.hgr").predict({"mass": [-999]})
    assert [*predicted(rows), *in_python] == pytest.approx(
        [MASSES[MASSES % 5 == 0].mean()] * 3, abs=5
    )


@pytest.mark.parametrize(("fitted", "new"), [("{} g", "2 kg"), ("{}%", "15.5"), ("{}", "$1500")])
def test_another_unit_is_refused(predict, fitted, new, capsys):
    with pytest.raises(SystemExit):
        predict(fitted.format, f"id,mass\na,{new}\n")
    assert "--numeric 'mass'" in capsys.readouterr().err
    assert len(predict(fitted.format, f"id,mass\na,{new}\n", options=["--numeric", "mass"])) == 1


@pytest.mark.parametrize("raw", [False, True])
def test_written_labels_are_inert_and_read_back(raw, tmp_path):
    labels = ["+ve", "-/-", "-5 to 0", "=1+1", "@home", "'tis", "'=x"][: 6 if raw else 7]
    table = pl.DataFrame({"-x": labels * 30, "y": labels * 30})
    table.write_parquet(tmp_path / "table.parquet")
    hgr.save(hgr.fit_classifier(table, "y"), tmp_path / "model.hgr")
    files = [str(tmp_path / name) for name in ("model.hgr", "table.parquet", "out.csv")]
    main(["predict", *files[:2], "--keep=-x", "-o", files[2], *["--raw"] * raw])
    cells = [
        cell for row in csv.reader((tmp_path / "out.csv").read_text().split("\n")) for cell in row
    ]
    assert any(cell.startswith(("+", "-", "=", "@")) for cell in cells) == raw
    back = hgr.read_table(files[2])
    assert back["prediction"].to_list() == back["-x"].to_list() == labels * 30
