"""Each kind of finding on a table that is built to have it, and on one that is not."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import hgr

N = 2000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def plain(rng):
    """Three measures and a label, of which y follows two."""
    a, b, c = rng.normal(size=(3, N))
    kind = rng.choice(list("pqrs"), N)
    return {"a": a, "b": b, "c": c, "kind": kind, "y": a + (kind == "p") + rng.normal(size=N)}


def said(table, kind, target=None):
    return [finding for finding in hgr.report(table, target).findings if finding.kind == kind]


def test_a_clean_table_has_nothing_to_attend_to(plain):
    first, second = hgr.report(plain, "y").findings
    assert first.startswith("y is best predicted by a and kind, with a correlation of 0.7")
    assert second == "2 pairs of columns are linked directly: a with y; kind with y."
    assert pickle.loads(pickle.dumps(first)).columns == ("y", "a", "kind")


@pytest.mark.parametrize("wrong", [0, 0.02])
def test_a_leak_is_named_and_the_rest_is_selected_without_it(plain, rng, wrong):
    y = plain["y"] > 0
    table = plain | {"y": y, "refund": np.where(y ^ (rng.random(N) < wrong), "sent", "none")}
    leak, target = hgr.report(table, "y").findings[:2]
    assert (leak.kind, leak.columns) == ("leak", ("refund", "y"))
    assert target.startswith("Without refund, y is best predicted by a and kind")


def test_a_strong_predictor_with_rivals_is_no_leak(plain, rng):
    y = plain["a"] + 0.3 * rng.normal(size=N)
    assert not said(plain | {"y": y, "near": plain["a"] + 0.2 * rng.normal(size=N)}, "leak", "y")


def test_columns_that_matter_only_together(plain, rng):
    table = plain | {"y": plain["a"] + plain["b"] * plain["c"] + rng.normal(size=N)}
    [finding] = said(table, "interaction", "y")
    assert finding.columns == ("b", "c")


def test_copies_formulas_and_bands(plain, rng):
    weight, height = rng.normal(75, 12, N).round(1), rng.normal(1.7, 0.1, N).round(2)
    late = rng.random(N) < 0.02
    table = plain | {
        "twice": 2 * plain["c"] + 32, "total": plain["a"] + 3 * plain["b"] - 5, "weight": weight,
        "height": height, "bmi": (weight / height**2).round(2), "net": weight - plain["y"] + late,
        "band": np.array(["low", "mid", "high"])[np.digitize(plain["y"], [-1, 1])],
    }  # fmt: skip
    assert said(table, "copy") == ["twice is a copy of c."]
    assert set(said(table, "derived")) == {
        "band follows from y: each of its values covers one range.",
        "total is exactly a + 3 × b − 5.",
        f"weight is y + net in {1 - late.mean():.0%} of the rows.",
        "weight is almost exactly height^2 × bmi.",
    }


def test_nested_labels_name_only_the_next_level(rng):
    town = rng.integers(60, size=N)
    county = town // 5
    county[0] = (county[0] + 1) % 4 + county[0] // 4 * 4
    table = {"town": town, "county": county, "state": town // 20}
    table = {name: np.char.add("x", own.astype(str)) for name, own in table.items()}
    assert said(table | {"sales": rng.normal(size=N)}, "nested") == [
        "town is nested in county: each town has one county, but for 1 row.",
        "county is nested in state: each county has one state.",
    ]


def test_gaps_that_follow_another_column_and_gaps_that_do_not(plain, rng):
    cancelled = rng.random(N) < 0.05
    diverted = cancelled | (rng.random(N) < 0.003)
    table = plain | {
        "cancelled": cancelled,
        "left": np.where(cancelled, np.nan, plain["b"] + rng.normal(size=N)),
        "landed": np.where(diverted, np.nan, rng.normal(size=N)),
        "c": np.where(rng.random(N) < 0.3, np.nan, plain["c"]),
    }  # fmt: skip
    text = f"left is missing in {cancelled.sum()} rows: exactly those where cancelled is True. "
    text += "landed is missing in those rows and a few more."
    assert said(table, "gaps") == said(hgr.marginals(table), "gaps") == [text]
    leaks = said(table, "leak", "cancelled")
    assert [leak.columns for leak in leaks] == [("left", "cancelled"), ("landed", "cancelled")]
    scan = hgr.scan(table, "cancelled")
    assert scan.to_frame().row(0)[:2] == ("left", pytest.approx(1))
    assert len(scan.notes) == 2


def test_a_code_for_missing_an_outlier_and_repeats(plain, rng):
    broken = np.arange(N) % 40 == 7
    table = plain | {name: np.where(broken, -200, plain[name]) for name in "bc"}
    table["a"][99] = 5000
    frame = pl.DataFrame(table)
    found = {f.kind: f for f in hgr.report(pl.concat([frame, frame[200:500]])).findings}
    assert found["missing code"].columns == found["event"].columns == ("b", "c")
    assert "b is -200 and c is -200" in found["event"]
    assert found["outlier"].startswith("a has an outlier: 5000 (row 100)")
    assert "300" in found["rows"]


def test_a_report_saves_and_shows_itself_in_a_frame(plain, tmp_path):
    report = hgr.report(pd.DataFrame(plain), title="<Plain>")
    report.save(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text("utf-8") == report.html
    assert report._repr_html_().startswith('<iframe srcdoc="&lt;!doctype html&gt;')
    assert report.to_pandas()["finding"].tolist() == report.findings
    with pytest.raises(hgr.InputError, match="need a target"):
        hgr.report(plain, k=2)


@pytest.mark.parametrize("rows", [4, 9, 25])
def test_tiny_tables_with_gaps_get_a_page(rows):
    penguins = hgr.example()[:: 344 // rows]
    assert "Findings" in hgr.report(penguins, "body_mass_g").html


def test_series_that_only_trend_alike_are_neither_leaks_nor_copies(rng):
    day = np.arange(300)
    rising = rng.normal(1, 0.7, (3, 300)).cumsum(axis=1)
    table = {"day": day, "prices": np.exp(rising[0] / 100), "people": rising[1], "y": rising[2]}
    table |= {f"w{j}": rng.normal(size=300).cumsum() for j in range(3)}
    found = hgr.report(table, "y").findings
    assert found[0].startswith("y is best predicted by")
    copies = [finding for finding in found if finding.kind == "copy"]
    assert copies
    assert all("in step with" in finding for finding in copies)
    [leak] = said(table | {"cents": 100 * table["y"]}, "leak", "y")
    assert leak.columns == ("cents", "y")


@pytest.mark.parametrize("as_label", [False, True])
def test_a_column_that_gives_away_one_class_is_a_leak(plain, rng, as_label):
    status = np.where(plain["y"] > 2, "paid", rng.choice(["current", "late", "grace"], N))
    owed = (status != "paid") * rng.lognormal(size=N)
    owed = np.array(list("abcd"))[np.digitize(owed, [1e-9, 1, 2])] if as_label else owed
    table = plain | {"y": status, "owed": owed}
    leak, target = hgr.report(table, "y").findings[:2]
    assert leak.columns == ("owed", "y")
    assert as_label or "it is always 0 where y is 'paid'." in leak
    assert target.startswith("Without owed, y is best predicted by a")
    assert target.endswith("for the classes that are easiest to tell apart.")


def test_a_class_that_several_measures_set_apart_has_no_leak():
    assert not said(hgr.example(), "leak", "species")


def test_each_kind_of_copy_is_called_what_it_is(plain, rng):
    price = np.select([plain["kind"] == own for own in "pqrs"], [3, 1, 4, 2])
    table = plain | {"price": price, "grown": np.exp(plain["a"]), "rounded": plain["b"].round(2)}
    assert said(table, "copy") == [
        "grown is a rising function of a.",
        "rounded is nearly a copy of b.",
        "price is one to one with kind.",
    ]


def test_the_terms_of_a_target_and_its_bands_are_leaks(plain, rng):
    low, high = plain["y"] + rng.normal(size=(2, N))
    table = plain | {"low": low, "high": high, "y": (low + high) / 2}
    leak, target = hgr.report(table, "y").findings[:2]
    assert (leak.kind, {*leak.columns}) == ("leak", {"low", "high", "y"})
    assert "y is best predicted by a and kind" in target
    [leak] = said(plain | {"grade": np.where(plain["y"] > 1, "high", "low")}, "leak", "y")
    assert leak.columns == ("grade", "y")


def test_formulas_are_short_and_their_links_are_no_news(plain, rng):
    a, b, off_a, off_b = rng.normal(10, 1, (4, N))
    table = {"p": a, "q": b, "off_p": off_a, "off_q": off_b, "net_p": a - off_a, "net_q": b - off_b}
    table |= {"net_gap": a - off_a - b + off_b, "gap": a - b, "rate": a * b / 1e6}
    table |= {"age": a + off_b / 12, "c": plain["a"], "y": plain["y"]}
    findings = hgr.report(table).findings
    assert {own for own in findings if own.kind == "derived"} == {
        "p is exactly off_p + net_p.",
        "q is exactly off_q + net_q.",
        "net_p is exactly net_q + net_gap.",
        "p is exactly q + gap.",
        "age is exactly p + off_q / 12.",
        "rate is exactly p × q / 1,000,000.",
    }
    assert "derived and nested columns aside" in findings[0]
