"""The graph of direct links, on tables whose links are known."""

import json
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from scipy.stats import entropy

import hgr
from hgr.cli.main import main
from hgr.links.cells import Cells, members
from hgr.plots.layout import labels, layout

LINKS = {("a", "b"), ("b", "c"), ("c", "kind"), ("d", "kind"), ("kind", "e")}


def curved(n=2000, seed=0):
    random = np.random.default_rng(seed)
    a, d, noise, *errors = random.normal(size=(7, n))
    b = a**2 + 0.5 * errors[0]
    c = np.tanh(b - 1) + 0.4 * errors[1]
    kind = np.digitize(c + d + 0.5 * errors[2], (-1, 0.5))
    e = np.array([1, -1, 2])[kind] + errors[3]
    columns = {"a": a, "b": b, "c": c, "d": d, "kind": np.array(list("pqr"))[kind], "e": e}
    return pl.DataFrame(columns | {"noise": noise})


@pytest.fixture(scope="module")
def found():
    return hgr.graph(curved())


def test_curves_and_labels_get_their_links_and_no_others(found):
    assert set(found.edges) == LINKS
    assert found.to_frame()["strength"].is_sorted(descending=True)
    assert (found.p_values < 1e-10).all()
    assert found.summary() == "5 direct links join 6 of 7 columns."
    assert set(found.neighbours("KIND")) == {"c", "d", "e"}


def test_an_indirect_relation_is_explained(found):
    assert found.explain("a", "c") == ["b"]
    assert found.explain("e", "d") == ["kind"]
    assert found.explain("a", "b") == found.explain("a", "noise") == []
    with pytest.raises(hgr.InputError, match="no column"):
        found.explain("a", "z")


def test_the_strength_of_normal_columns_is_their_partial_correlation():
    covariance = np.array([[1, 0.6, 0.6], [0.6, 1, 0.6], [0.6, 0.6, 1]])
    rows = np.random.default_rng(0).multivariate_normal(np.zeros(3), covariance, 10_000)
    assert hgr.graph(rows).strengths == pytest.approx([0.375] * 3, abs=0.025)


def test_marginals_give_the_links_that_pairs_show():
    from_counts = hgr.graph(hgr.marginals(curved()))
    assert set(from_counts.edges) >= LINKS
    assert len(from_counts.edges) <= len(LINKS) + 1
    assert from_counts.explain("a", "c") == ["b"]


def test_a_large_table_is_sampled():
    large = hgr.graph(curved(100_000))
    assert set(large.edges) == LINKS
    assert "25,000 rows" in large.notes[-1]


def test_a_gap_in_a_column_does_not_link_its_neighbours():
    random = np.random.default_rng(0)
    z, u, v = random.normal(size=(3, 5000))
    gapped = np.where(random.random(5000) < 0.25, np.nan, z)
    assert set(hgr.graph({"x": z + u, "z": gapped, "y": z + v}).edges) == {("x", "z"), ("z", "y")}


def test_rare_events_and_rows_in_a_cycle_keep_their_links():
    random = np.random.default_rng(0)
    u, v, w = random.normal(size=(3, 24_000))
    turn = np.arange(24_000) % 2
    columns = {"turn": turn, "u": u + 2 * turn, "rare": w > 2.9, "v": v + 6 * (w > 2.9)}
    assert set(hgr.graph(columns, groups=False).edges) == {("turn", "u"), ("rare", "v")}


def test_close_numbers_in_a_chain_are_linked_only_in_turn():
    steps = np.random.default_rng(0).normal(size=(20_000, 4)) * (1, 0.1, 0.1, 0.1)
    assert set(hgr.graph(steps.cumsum(axis=1)).edges) == {("x0", "x1"), ("x1", "x2"), ("x2", "x3")}


@pytest.mark.parametrize("kind", ["bits", "signs", "sum of labels"])
def test_columns_that_are_related_only_all_together(kind):
    random = np.random.default_rng(0)
    a, b, error, *others = random.normal(size=(9, 2000))
    c = (a > 0) ^ (b > 0)
    if kind == "bits":
        a, b = a > 0, b > 0
    elif kind == "sum of labels":
        a, b = random.integers(3, size=(2, 2000))
        a, b, c = (np.array(list("pqr"))[own] for own in (a, b, (a + b) % 3))
    echo = (c == c[0]) + error / 2
    found = hgr.graph({"a": a, "b": b, "c": c, "echo": echo, **dict(enumerate(others))})
    assert set(found.edges) == {("a", "b"), ("a", "c"), ("b", "c"), ("c", "echo")}
    if kind == "bits":  # they share one bit
        assert found.strengths[:3] == pytest.approx([0.75**0.5] * 3, abs=0.01)


def test_merged_rows_give_the_entropies_of_all_rows():
    codes = np.random.default_rng(0).binomial((1, 2, 3, 2, 4), 0.3, (6000, 5)).astype(np.uint16)
    cells = Cells(dict(enumerate(codes.T)), [2, 3, 4, 3, 5], None)
    cells.expect(1, 0b11101)
    cells.count(1, 0b00101, [3, 4])
    for columns in (0b01111, 0b10111, 0b01101, 0b10101):
        counts = np.unique(codes[:, members(columns)], axis=0, return_counts=True)[1]
        assert cells.entropies[columns] == pytest.approx(entropy(counts))
        assert cells.filled[columns] == len(counts)


def test_copies_are_folded_and_nested_labels_are_not():
    frame = curved().with_columns(
        fahrenheit=(32 - 1.8 * pl.col("c")).round(2),
        code=pl.col("kind").replace_strict({"p": 7, "q": 3, "r": 5}),
        is_p=pl.col("kind") == "p",
        same=pl.lit(1),
    )
    folded = hgr.graph(frame)
    assert folded.copies == {"c": ["fahrenheit"], "kind": ["code"]}
    assert set(folded.edges) == LINKS | {("kind", "is_p")}
    assert folded.explain("fahrenheit", "a") == ["b"]
    assert list(folded.left_out) == ["same"]


def test_independent_columns_seldom_get_a_link():
    random, linked = np.random.default_rng(0), 0
    for _ in range(60):
        columns = [
            *random.normal(size=(3, 300)), random.poisson(1, 300), random.random(300) < 0.03,
            *random.zipf(1.7, (2, 300)).astype(str), random.standard_cauchy(300),
        ]  # fmt: skip
        linked += bool(hgr.graph(dict(enumerate(columns))).edges)
    assert linked <= 4


def test_groups_weights_and_drift_make_no_links():
    random, index, linked = np.random.default_rng(0), np.repeat(np.arange(30), 20), 0
    for _ in range(8):
        rows = random.normal(size=(600, 5))
        linked += bool(hgr.graph(rows + 2 * random.normal(size=(30, 5))[index], groups=index).edges)
        linked += bool(hgr.graph(rows, weights=50 * random.lognormal(size=600)).edges)
        linked += bool(hgr.graph(rows.cumsum(axis=0)).edges)
    assert linked <= 3


def test_a_dense_table_keeps_its_strongest_links():
    random = np.random.default_rng(0)
    rows = random.normal(size=(8000, 1)) + random.normal(size=(8000, 20))
    sparse, whole = hgr.graph(rows), hgr.graph(rows, min_strength=0.03)
    assert len(sparse.edges) == 60 < len(whole.edges)
    assert "min_strength" in sparse.notes[-1]
    assert not hgr.graph(rows, min_strength=0.9).edges


def test_the_public_networks(public_data):
    scores = []
    for name in ("asia", "sachs", "alarm", "insurance", "hepar2"):
        edges = set(map(frozenset, hgr.graph(public_data / "networks" / f"{name}.csv.gz").edges))
        arcs = set(
            map(frozenset, pl.read_csv(public_data / "networks" / f"{name}.edges.csv").rows())
        )
        right = len(edges & arcs)
        scores.append((right / len(edges), 2 * right / (len(edges) + len(arcs))))
    assert (np.mean(scores, axis=0) > 0.9).all()


def test_both_exports_hold_the_graph():
    networkx = pytest.importorskip("networkx", reason="needs the extra `graph`")
    odd = hgr.graph(curved().rename({"a": '<a & "é">'}))
    direct, read = odd.to_networkx(), networkx.parse_graphml(odd.to_graphml())
    assert list(read) == list(direct) == odd.columns
    assert dict(read.edges) == dict(direct.edges)
    assert read.edges[odd.edges[0]]["strength"] == odd.strengths[0]


def test_no_two_texts_overlap():
    random, texts = np.random.default_rng(0), {j: "x" * (3 + j % 15) for j in range(150)}
    edges = [(int(random.integers(j) ** 0.5), j) for j in range(1, 140)]
    places = layout(texts, edges, random.random(len(edges)))
    for a, b in combinations(texts, 2):
        across, down = np.abs(np.subtract(places[a], places[b]))
        assert across > 0.3 * (len(texts[a]) + len(texts[b])) or down > 1.5


def test_the_figure_names_every_column(found):
    shown = [text.get_text() for text in found.plot().axes[0].texts]
    assert shown == [*labels(found).values(), "No link: 'noise'"]
    assert hgr.graph(curved().select("a", "noise")).plot().axes


@pytest.mark.parametrize("rows", [1, 3, 9, 20])
def test_a_tiny_table_is_no_error(rows):
    assert repr(hgr.graph(curved()[:rows]))


def test_bad_input_is_refused():
    for data, options, cause in (
        (curved().select("a"), {}, "two columns"),
        (np.zeros((5, 1001)), {}, "at most 1,000"),
        (curved(), {"min_strength": 1}, "strength"),
    ):
        with pytest.raises(hgr.InputError, match=cause):
            hgr.graph(data, **options)


def test_the_command(found, tmp_path, capsys):
    curved().write_csv(path := tmp_path / "table.csv")
    for name in ("links.csv", "links.graphml"):
        main(["graph", str(path), "-o", str(tmp_path / name), "--json"])
        printed = json.loads(capsys.readouterr().out)
        assert [(edge["x"], edge["y"]) for edge in printed["edges"]] == found.edges
    assert pl.read_csv(tmp_path / "links.csv").select("x", "y").rows() == found.edges
    assert (tmp_path / "links.graphml").read_text().count("<edge ") == len(LINKS)
    main(["graph", str(path), "--plot", str(tmp_path / "links.svg")])
    assert found.summary() in capsys.readouterr().out
    assert "kind" in (tmp_path / "links.svg").read_text()
