import json
import subprocess
import sys

import polars as pl
import pytest

from hgr.cli.main import main
from hgr.cli.output import write_csv

TABLE = "a,b,same\n" + "".join(f"{i},{'xy'[i % 2]},k\n" for i in range(40))


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def report(capsys, *arguments):
    main(["report", *map(str, arguments), "--json"])
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("", [], "empty"),
        ("a,b\n1,2\n", [], "row"),
        ("a,b\n1,2\n", ["--target", "a"], "row|one value|constant"),
        (TABLE, ["--target", "sane"], "did you mean 'same'"),
        (TABLE, ["--target", "same"], "one value|constant"),
        ("a,a\n1,2\n3,4\n", [], "'a'"),
        ("eye,fair,red\nblue,3,-1\ndark,2,5\n", ["--counts"], "negative"),
        (TABLE, ["-o", "table.csv"], "is an input"),
        (TABLE, ["-o", "nowhere/report.html"], "does not exist"),
        (TABLE, ["--threads", "0"], "at least 1"),
        (TABLE, ["--colour"], "--colour"),
    ],
)
def test_bad_input_gets_one_sentence(tmp_path, capsys, text, options, cause):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(SystemExit, match="2"):
        main(["report", "table.csv", *options])
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert any(words in err for words in cause.split("|"))
    assert [path.name for path in tmp_path.iterdir()] == ["table.csv"]
    assert (tmp_path / "table.csv").read_text() == text


def test_the_default_name_never_replaces_a_users_own_page(tmp_path, capsys):
    (tmp_path / "table.csv").write_text(TABLE)
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(SystemExit):
        main(["report", "table.csv"])
    assert (tmp_path / "report.html").read_text() == "mine"
    (tmp_path / "report.html").unlink()
    for _ in range(2):
        assert report(capsys, "table.csv")["left_out"] == {"same": "it has only one value"}


def test_a_table_of_counts(tmp_path, capsys):
    (tmp_path / "counts.csv").write_text("row,u,v,w\na,5,1,2\nb,0,0,0\nc,1,6,2\n")
    found = report(capsys, "counts.csv", "--counts")
    assert (found["n"], round(found["singular_values"][0], 6)) == (17, 0.603944)


@pytest.mark.parametrize(
    ("file", "target", "first", "pair"),
    [
        ("uci/adult.csv.gz", "class", {"relationship"}, {"education", "education_num"}),
        ("uci/mushroom.csv", "CLASS", {"odor"}, {"odor", "class"}),
        ("mixed/diamonds.csv.gz", "price", {"carat", "x", "y"}, {"carat", "x"}),
    ],
)
def test_findings_on_real_tables(public_data, capsys, file, target, first, pair):
    found = report(capsys, public_data / file, "--target", target)
    assert found["selection"]["features"][0] in first
    assert any({p["x"], p["y"]} == pair and p["correlation"] > 0.95 for p in found["pairs"])


def test_a_written_csv_holds_no_formula(tmp_path):
    write_csv(
        [pl.DataFrame({"=a": ["=1+1", "@x", "-3", "+"], "n": [-1, 2, 3, 4]})], tmp_path / "out.csv"
    )
    assert (tmp_path / "out.csv").read_text() == "'=a,n\n'=1+1,-1\n'@x,2\n-3,3\n+,4\n"


def test_commands_and_the_package_load_no_heavy_library():
    script = (
        "import sys, hgr; assert 'numpy' not in sys.modules;"
        "from hgr.cli.main import main; main(['report', '--example']);"
        "assert not {'sklearn', 'torch', 'pandas', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
