"""The graph of direct links and the conditional test, beside causal-learn.

`held_back` needs `HGR_NETWORKS`, a folder of .bif.gz files such as pgmpy 0.1.26 has in
`pgmpy/utils/example_models`. `power` takes minutes, nearly all of it in KCI.
"""

import os
from pathlib import Path

import numpy as np
import polars as pl

import hgr
from benchmarks.conditional_cases import CASES, conditional_case
from benchmarks.harness import run_jobs, seconds, show
from benchmarks.networks import grade, sampled, simulated, stored
from benchmarks.pairs import mixed
from hgr.links.graph import graph_of
from hgr.prepare.inputs import prepare

STORED = ["asia", "sachs", "alarm", "insurance", "hepar2"]
# The constants were chosen on those, on child, water and win95pts, and on seeds under 100.
HELD_BACK = ["cancer", "earthquake", "survey", "hailfinder", "barley", "mildew", "andes", "pigs"]
POWER = [
    ("curved", "line", 0.06),
    ("product", "square", 0.25),
    ("mixed", "wave", 0.3),
    ("labels", "switch", 0.17),
]


def pc(frame, test="chisq", bins=None):
    """The links that causal-learn's PC finds at 5%, with numbers cut into `bins` if given."""
    from causallearn.search.ConstraintBased.PC import pc

    cut = [] if bins is None else [pl.col(pl.Float64).rank() * bins // (frame.height + 1)]
    rows = frame.with_columns(*cut, pl.col(pl.String).rank("dense")).to_numpy().astype(float)
    ends = np.argwhere(pc(rows, 0.05, test, show_progress=False).G.graph)
    return [(frame.columns[i], frame.columns[j]) for i, j in ends]


def row(name, *grades):
    cells = (" / ".join(f"{figure:.2f}" for figure in own) for own in grades)
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def networks():
    """Precision, recall and F1: of hgr, of hgr on marginals, and of PC."""
    found = []
    for name in STORED:
        frame, links = stored(name)
        graphs = hgr.graph(frame).edges, hgr.graph(hgr.marginals(frame)).edges, pc(frame)
        found.append([grade(edges, links) for edges in graphs])
        row(name, *found[-1])
    row("mean", *np.mean(found, axis=0))


def held_back(names=HELD_BACK):
    for name in names:
        frame, links = sampled(Path(os.environ["HGR_NETWORKS"]) / f"{name}.bif.gz")
        peer = [grade(pc(frame), links)] if frame.width < 40 else []
        found = hgr.graph(frame)
        row(name, grade(found.edges, links), *peer)
        if node := {copy: own for own, copies in found.copies.items() for copy in copies}:
            folded = {frozenset(node.get(end, end) for end in link) for link in links}
            row(f"{name}, copies as one", grade(found.edges, {e for e in folded if len(e) == 2}))


def curves(sizes=(500, 2000, 10_000)):
    """Six graphs of 20 columns: hgr, PC with Fisher's z, and PC with χ² on 3 and on 5 bins."""
    for n in sizes:
        found = []
        for frame, links in (simulated(n, 20, seed) for seed in range(100, 106)):
            peers = pc(frame, "fisherz"), pc(frame, bins=3), pc(frame, bins=5)
            found.append([grade(edges, links) for edges in (hgr.graph(frame).edges, *peers)])
        row(f"{n:,} rows", *np.mean(found, axis=0))


def independent_columns(n, p, seed):
    """Numbers, counts, rare flags and long-tailed labels, some with gaps."""
    random = np.random.default_rng(seed)
    kinds = [
        lambda: random.normal(size=n),
        lambda: random.lognormal(0, 2, n) * (random.random(n) < 0.3),
        lambda: random.poisson(2, n),
        lambda: random.random(n) < 0.03,
        lambda: np.char.add("v", random.integers(random.integers(2, 12), size=n).astype(str)),
        lambda: np.char.add("v", random.zipf(1.6, n).astype(str)),
    ]
    columns = (pl.Series(f"c{j}", kinds[random.integers(6)]()) for j in range(p))
    return pl.DataFrame(
        [own.set(pl.Series(random.random(n) < random.choice([0, 0, 0.2])), None) for own in columns]
    )


def false_links(tables=200):
    """The share of tables of independent columns that get a link."""
    for n, p in ((50, 5), (200, 20), (2000, 5), (2000, 30)):
        graphs = (hgr.graph(independent_columns(n, p, 100 + seed)) for seed in range(tables))
        print(f"| {n:,} x {p} | {np.mean([bool(own.edges) for own in graphs]):.1%} |", flush=True)


def ours(x, y, z):
    x, y, *z = (np.char.add("v", v.astype(str)) if v.dtype.kind == "i" else v for v in (x, y, *z))
    return hgr.correlation(x, y, z).p_value


def kci(x, y, z):
    from causallearn.utils.cit import CIT

    z = [np.eye(v.max() + 1)[v] if v.dtype.kind == "i" else v for v in z]
    rows = np.column_stack([x, y, *z]).astype(float)
    return CIT(rows, "kci")(0, 1, list(range(2, rows.shape[1])))


def level(samples=150, sizes=(200, 2000)):
    """How often a true conditional independence is rejected at 5%."""
    for case in CASES:
        shares = (
            np.mean([ours(*conditional_case(case, n, 1000 + s)) < 0.05 for s in range(samples)])
            for n in sizes
        )
        print(f"| {case} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


def power(samples=8):
    """How often hgr and KCI reject at 5%, on the same 2,000 rows."""
    for case, effect, strength in POWER:
        drawn = [conditional_case(case, 2000, 1000 + s, effect, strength) for s in range(samples)]
        shares = (np.mean([test(*own) < 0.05 for own in drawn]) for test in (ours, kci))
        print(
            f"| {case}, {effect} | {' | '.join(f'{share:.0%}' for share in shares)} |", flush=True
        )


def speed():
    for name in ("alarm", "hepar2"):
        frame, _ = stored(name)
        hgr.graph(frame), pc(frame[:100])  # imports and compilation
        show(name, seconds(lambda f=frame: hgr.graph(f)), "PC", seconds(lambda f=frame: pc(f)))
    for case in ("curved", "five numbers"):
        own = conditional_case(case, 2000, 0)
        show(case, seconds(lambda o=own: ours(*o)), "KCI", seconds(lambda o=own: kci(*o)))


def scale():
    """The time that the graph adds to a prepared table."""
    for n, p in ((1_000_000, 50), (10_000, 300), (10_000, 1000)):
        problem = prepare(mixed(n, p), min_count=0)
        print(f"| {n:,} x {p:,} | {seconds(lambda q=problem: graph_of(q)):.2g} s |", flush=True)


if __name__ == "__main__":
    run_jobs(networks, held_back, curves, false_links, level, power, speed, scale)
