"""Tables whose direct links are known: samples of Bayesian networks, and simulated mixed graphs."""

import gzip
import re
from graphlib import TopologicalSorter

import numpy as np
import polars as pl

from benchmarks.harness import DATA

CURVES = [
    lambda v: v,
    lambda v: v**2,
    lambda v: np.sin(2 * v),
    lambda v: np.tanh(2 * v),
    np.abs,
    lambda v: np.exp(0.7 * v.clip(-3, 3)),
]


def stored(name):
    """One of the public samples, and its links."""
    arcs = pl.read_csv(DATA / "networks" / f"{name}.edges.csv")
    return pl.read_csv(DATA / "networks" / f"{name}.csv.gz"), set(map(frozenset, arcs.rows()))


def sampled(path, n=10_000, seed=0):
    """Rows drawn from a .bif.gz file, and its links."""
    text, random = gzip.decompress(path.read_bytes()).decode(), np.random.default_rng(seed)
    found = re.findall(r"variable (\S+) \{\s*type discrete \[ \d+ \] \{ (.*?) \};", text)
    levels, parents, tables = {name: own.split(", ") for name, own in found}, {}, {}
    for head, body in re.findall(r"probability \( (.*?) \) \{(.*?)\}", text, re.DOTALL):
        name, *parents[name] = re.split(r" \| |, ", head)
        tables[name] = np.zeros([len(levels[own]) for own in (*parents[name], name)])
        for given, shares in re.findall(r"(?:\((.*?)\)|table) ([^()]*?);", body):
            cell = [
                levels[p].index(v) for p, v in zip(parents[name], given.split(", "), strict=False)
            ]
            tables[name][tuple(cell)] = [float(share) for share in shares.split(",")]
    codes = {}
    for name in TopologicalSorter(parents).static_order():
        below = tables[name][tuple(codes[p] for p in parents[name])].cumsum(axis=-1)
        codes[name] = (random.random((n, 1)) * below[..., -1:] > below).sum(axis=1)
    names = random.permutation(list(codes)).tolist()
    frame = pl.DataFrame({name: np.char.add("v", codes[name].astype(str)) for name in names})
    return frame, {frozenset((p, name)) for name in parents for p in parents[name]}


def simulated(n, p, seed, labels=0.35, products=0.2, gaps=0.0, parents=1.5):
    """A random graph of curves, products and labels, with skewed noise; and its links."""
    random, columns, links = np.random.default_rng(seed), [], set()

    def standard(values):
        return (values - values.mean()) / (values.std() or 1)

    def effect(values):
        if values.dtype.kind == "i":
            return standard(random.normal(size=values.max() + 1)[values])
        return standard(CURVES[random.integers(len(CURVES))](standard(values)))

    def score(own):
        terms = [effect(columns[i]) * random.uniform(0.5, 1) * random.choice([-1, 1]) for i in own]
        if len(own) > 1 and random.random() < products:
            terms.append(0.7 * standard(terms[0] * terms[1]))
        return sum(terms, np.zeros(n))

    for j in range(p):
        own = random.choice(j, min(j, random.poisson(parents), 3), replace=False) if j else []
        links |= {frozenset((f"c{i}", f"c{j}")) for i in own}
        if random.random() < labels:
            scores = np.array([1.3 * score(own) for _ in range(random.integers(2, 6))])
            columns.append((scores + random.gumbel(size=scores.shape)).argmax(axis=0))
        else:
            noise = random.normal(size=n) if random.random() < 0.6 else random.exponential(size=n)
            columns.append(score(own) + random.uniform(0.4, 1) * noise)
    frame = {}
    for j in random.permutation(p):
        values = columns[j]
        values = np.char.add("v", values.astype(str)) if values.dtype.kind == "i" else values
        frame[f"c{j}"] = pl.Series(values).set(pl.Series(random.random(n) < gaps), None)
    return pl.DataFrame(frame), links


def grade(edges, links):
    """Precision, recall and F1."""
    found = set(map(frozenset, edges))
    right = len(found & links)
    return right / max(len(found), 1), right / len(links), 2 * right / (len(found) + len(links))
