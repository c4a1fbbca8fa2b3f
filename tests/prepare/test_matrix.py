"""Every method on every kind of input: the same rows give the same answer."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import hgr
from hgr.cli.main import main
from hgr.cluster import connect
from hgr.core import encoding
from hgr.io import delimited, sources, tables

N = 3000
COLUMNS = ["x", "tick", "mail", "postcode", "noise"]
ROWS = ["pandas", "numpy", "csv", "parquet", "stream-csv", "stream-parquet", "cluster"]


def make_table():
    """A tick, a near-identifier, integer codes, gaps in a skewed target and in classes, weights."""
    random = np.random.default_rng(0)
    x, tick, code = random.normal(size=N), random.random(N) < 0.4, random.integers(40, size=N)
    score = x + 1.5 * tick + random.normal(size=40)[code]
    gap = pl.Series(random.random(N) < 0.2)
    return pl.DataFrame(
        {
            "x": x,
            "tick": ["yes" if ticked else None for ticked in tick],
            "mail": [f"secret{max(row, 1)}" for row in range(N)],
            "postcode": 10_000 + 37 * code,
            "noise": random.normal(size=N),
            "amount": pl.Series(np.exp(0.4 * score + 0.2 * random.normal(size=N))).set(gap, None),
            "kind": pl.Series(np.where(score > random.logistic(size=N), "a", "b")).set(gap, None),
            "w": random.uniform(0.5, 2, N),
        }
    )


TABLE = make_table()


@pytest.fixture(scope="module")
def client():
    pytest.importorskip("distributed", reason="needs the extra `cluster`")
    with connect(workers=2, threads=1) as client:
        yield client


@pytest.fixture
def small_parts(monkeypatch):
    """Every file is large, and is read in many pieces."""
    monkeypatch.setattr(tables, "LARGE_CELLS", 100)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 50_000)
    monkeypatch.setattr(sources, "FRAME_CELLS", 2 * N)


@pytest.fixture(params=ROWS)
def given(request, tmp_path):
    """From a polars frame to the same rows as another kind of input, and what goes with it."""
    kind = request.param
    if kind.startswith("stream"):
        request.getfixturevalue("small_parts")

    def convert(frame):
        if kind == "pandas":
            return frame.to_pandas(), {}
        if kind == "numpy":
            arrays = [column.to_numpy() for column in frame]
            return np.rec.fromarrays(arrays, names=frame.columns), {}
        for number, part in enumerate(frame.iter_slices(1100)):
            if kind.endswith("csv"):
                part.write_csv(tmp_path / f"{number}.csv")
            else:
                part.write_parquet(tmp_path / f"{number}.parquet")
        return tmp_path, {"client": request.getfixturevalue("client")} if kind == "cluster" else {}

    return convert


def of_selection(found):
    return found.columns, [*found.correlations, found.n, *found.predict(TABLE[:50])]


def of_classifier(found):
    return found.columns, found.predict_proba(TABLE[:50]).ravel()


def of_regressor(found):
    return found.columns, [*found.predict(TABLE[:50]), *found.predict_interval(TABLE[:50]).ravel()]


def of_scan(found):
    return found.columns, [*found.values, *found.p_values, *found.n]


def of_path(found):
    return found.columns, found.predict(TABLE[:50]).ravel()


def of_bound(found):
    return found.columns, [found.lower_bound, found.estimate, found.n]


def of_graph(found):
    return found.edges, found.strengths


def fitted(estimator, data, target, weights, client=None):
    return estimator.fit(data, target, weights, client=client)


# The target, and the method's names and figures.
METHODS = {
    "select": ("amount", lambda *a, **k: of_selection(hgr.select(*a, **k))),
    "select classes": ("kind", lambda *a, **k: of_selection(hgr.select(*a, 3, **k))),
    "covariates": ("amount", lambda *a, **k: of_selection(hgr.select(*a, 2, ["x"], **k))),
    "classifier": ("kind", lambda *a, **k: of_classifier(hgr.fit_classifier(*a, **k))),
    "regressor": ("amount", lambda *a, **k: of_regressor(hgr.fit(*a, **k))),
    "lasso": ("amount", lambda *a, **k: of_path(hgr.lasso_path(*a, 10, 0.15, **k))),
    "bound": ("kind", lambda *a, **k: of_bound(hgr.minimum_correlation(*a, **k))),
    "scan": ("amount", lambda *a, **k: of_scan(hgr.scan(*a, **k))),
    "adjusted scan": ("kind", lambda *a, **k: of_scan(hgr.scan(*a, ["x"], **k))),
    "dependence": ("amount", lambda d, _, **k: ([], hgr.dependence(d, **k).values.ravel())),
    "graph": ("amount", lambda d, _, **k: of_graph(hgr.graph(d, **k))),
    "selector": (
        "amount",
        lambda *a, **k: of_selection(fitted(hgr.RenyiSelector(), *a, **k).selection_),
    ),
    "classifier estimator": (
        "kind",
        lambda *a, **k: of_classifier(fitted(hgr.RenyiClassifier(), *a, **k).model_),
    ),
    "common features": (
        "amount",
        lambda d, _, weights, **k: ([], hgr.CommonFeatures().fit(d, None, weights).eigenvalues_),
    ),
    "local information": (
        "kind",
        lambda d, _, weights, **k: (
            [],
            [hgr.local_common_information(d, weights=weights, joint=False).value],
        ),
    ),
}


def frame_for(target):
    return TABLE.select(*COLUMNS, target, "w")


@pytest.mark.parametrize("method", METHODS)
def test_the_same_rows_give_the_same_answer(method, given):
    target, run = METHODS[method]
    names, figures = run(frame_for(target), target, weights="w")
    data, options = given(frame_for(target))
    found = run(data, target, weights="w", **options)
    assert found[0] == names
    assert_allclose(found[1], figures, rtol=1e-7, atol=1e-10)


def test_the_answers_are_right():
    """What the others are held to."""
    found = hgr.select(frame_for("amount"), "amount", weights="w")
    known = TABLE.drop_nulls("amount")
    assert set(found.columns) == {"x", "tick", "postcode"}
    assert found.n == pytest.approx(known["w"].sum())
    reached = np.corrcoef(found.predict(known), known["amount"])[0, 1]
    assert reached - 0.03 < found.correlation < reached + 0.01
    assert "mail" in found.left_out
    scan = hgr.scan(frame_for("kind"), "kind", weights="w")
    assert scan.p_values[scan.columns.index("tick")] < 1e-10


@pytest.mark.parametrize(
    ("method", "same"), [("selector", "select"), ("classifier estimator", "classifier")]
)
def test_an_estimator_is_its_function(method, same):
    target, run = METHODS[same]
    names, figures = run(frame_for(target), target, weights="w")
    estimator = hgr.RenyiSelector() if same == "select" else hgr.RenyiClassifier()
    frame = TABLE.to_pandas()
    estimator.fit(frame[COLUMNS], frame[target], frame["w"])
    found = (
        of_selection(estimator.selection_) if same == "select" else of_classifier(estimator.model_)
    )
    assert found[0] == names
    assert_allclose(found[1], figures, rtol=1e-7)


@pytest.mark.parametrize("method", METHODS)
def test_marginals_come_close(method):
    target, run = METHODS[method]
    frame = frame_for(target)
    names, figures = run(frame, target, weights="w")
    found = run(hgr.marginals(frame, weights="w"), target, weights=None)
    assert set(found[0]) == set(names)
    if "scan" in method:
        figures, found = figures[: len(names)], (names, found[1][: len(names)])
    errors = np.abs(np.array(found[1]) - figures) / np.maximum(np.abs(figures), 1)
    # Counts cannot take the logarithmic link that this target needs.
    assert np.nanmean(errors) < (0.4 if method == "regressor" else 0.04)


@pytest.mark.parametrize("options", [[], ["--stream"], ["--workers", "2"]], ids=str)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_commands_give_what_the_functions_give(options, suffix, tmp_path, capsys):
    if "--workers" in options:
        pytest.importorskip("distributed", reason="needs the extra `cluster`")
    path, model = tmp_path / f"table.{suffix}", tmp_path / "model.hgr"
    getattr(TABLE, f"write_{suffix}")(path)

    def run(command, target, *words):
        other = "kind" if target == "amount" else "amount"
        shared = ["-t", target, "--drop", other, "--weights", "w", "--json", *options]
        main([command, str(path), *shared, *map(str, words)])
        return json.loads(capsys.readouterr().out)

    selection = hgr.select(frame_for("amount"), "amount", weights="w")
    printed = run("select", "amount")
    assert (printed["features"], printed["held_out"]) == (selection.columns, True)
    assert printed["correlation"] == pytest.approx(selection.correlation)
    if "--workers" in options and suffix == "csv":
        return  # each command starts a cluster
    run("fit", "kind", "-o", model)
    expected = hgr.fit_classifier(frame_for("kind"), "kind", weights="w")
    assert_allclose(hgr.load(model).predict_proba(TABLE), expected.predict_proba(TABLE), 1e-7)
    if "--workers" not in options:
        scan = hgr.scan(frame_for("kind"), "kind", weights="w").to_frame().drop_nans()
        rows = run("scan", "kind")["results"][: len(scan)]
        assert_allclose([row["correlation"] for row in rows], scan["correlation"])
        page = run("report", "amount", "-o", tmp_path / "page.html")
        assert page["selection"]["correlation"] == pytest.approx(selection.correlation)


def test_no_saved_model_lists_a_near_identifier(given, tmp_path_factory):
    data, options = given(frame_for("kind"))
    path = tmp_path_factory.mktemp("saved") / "model.hgr"
    for model in (
        hgr.fit_classifier(data, "kind", weights="w", **options),
        hgr.select(data, "kind", 5, weights="w", **options),
        hgr.RenyiSelector(5).fit(data, "kind", "w", **options),
        hgr.RenyiClassifier().fit(data, "kind", "w", **options),
        hgr.CommonFeatures().fit(data, None, "w"),
        hgr.fit_classifier(hgr.marginals(frame_for("kind")), "kind"),
    ):
        hgr.save(model, path)
        with np.load(path) as archive:
            assert b"secret" not in archive["header"].tobytes()


def test_a_large_table_keeps_its_codes_in_a_file(monkeypatch):
    expected = hgr.select(frame_for("amount"), "amount", weights="w")
    monkeypatch.setattr(encoding, "_MOST_IN_MEMORY", 100)
    found = hgr.select(frame_for("amount"), "amount", weights="w")
    assert_allclose(found.correlations, expected.correlations)
