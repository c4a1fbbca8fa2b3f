"""Common information and common features, beside dit, CVXPY, prince and cca-zoo.

Run `python -m benchmarks.common [job ...]`. The job `figure` redraws docs/local-and-wyner.svg.
"""

import itertools
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from scipy.special import ndtr, ndtri

import hgr
from benchmarks.harness import DATA, HGR, command_seconds, extra_megabytes, run_jobs, seconds, show
from hgr.information.completion import least_trace


def once(job):
    started = time.perf_counter()
    result = job()
    return result, time.perf_counter() - started


def random_table(size):
    return np.random.default_rng(100 + size).dirichlet(np.ones(size * size)).reshape(size, size)


def survey(n, columns, levels):
    """Text answers that follow three hidden traits."""
    random = np.random.default_rng(0)
    traits = random.normal(size=(n, 3))
    names = np.array([f"answer{level}" for level in range(levels)], dtype=object)
    answers = {}
    for j in range(columns):
        liking = traits @ random.normal(0, 0.5, (3, levels)) + random.gumbel(size=(n, levels))
        answers[f"q{j}"] = names[liking.argmax(axis=1)]
    return pd.DataFrame(answers)


def numeric_views(n, n_views, width):
    """Views that share five hidden variables: as a list, as one array, and their columns."""
    random = np.random.default_rng(0)
    hidden = random.normal(size=(n, 5))
    parts = [
        hidden @ random.normal(size=(5, width)) + 2 * random.normal(size=(n, width))
        for _ in range(n_views)
    ]
    return parts, np.hstack(parts), [slice(v * width, (v + 1) * width) for v in range(n_views)]


def wyner():
    import dit

    for size in (3, 4, 5):
        table = random_table(size)
        ours = hgr.wyner(table, base=2)
        distribution = dit.Distribution.from_ndarray(table)
        value, theirs = once(partial(dit.multivariate.wyner_common_information, distribution))
        show(f"`wyner`, {size} x {size}", seconds(partial(hgr.wyner, table)), "dit", theirs)
        print(f"  bits: {ours.lower:.6f} to {ours.upper:.6f}; dit {value:.6f}")


def large_wyner():
    for size in (6, 8, 12, 16):
        result, taken = once(partial(hgr.wyner, random_table(size), base=2))
        print(f"{size} x {size}: {taken:.2f} s; {result}")


def eq42():
    import cvxpy

    frame = survey(20_000, 20, 10)
    counts = hgr.marginals(frame)
    solve = partial(hgr.local_common_information, counts, estimate=False)
    best = solve().value
    # CVXPY gets the smaller problem, with each column's constant direction already removed.
    parts = [pd.get_dummies(frame[name], drop_first=True).to_numpy(float) for name in frame]
    white = np.hstack([np.linalg.qr(part - part.mean(axis=0))[0] for part in parts])
    owner = np.repeat(np.arange(20), 9)
    between = white.T @ white * (owner[:, None] != owner)

    def peer(**options):
        diagonal = [cvxpy.Variable((9, 9), symmetric=True) for _ in range(20)]
        rows = [
            [d if i == j else np.zeros((9, 9)) for j in range(20)] for i, d in enumerate(diagonal)
        ]
        gram = between + cvxpy.bmat(rows)
        return cvxpy.Problem(cvxpy.Minimize(cvxpy.trace(gram) / 2), [gram >> 0]).solve(**options)

    def peer_by_constraints(**options):
        gram, apart = cvxpy.Variable(between.shape, PSD=True), np.nonzero(owner[:, None] < owner)
        cost = cvxpy.Minimize(cvxpy.trace(gram) / 2)
        return cvxpy.Problem(cost, [gram[apart] == between[apart]]).solve(**options)

    for form in (peer, peer_by_constraints):
        for eps in (1e-5, 1e-7):
            value, theirs = once(partial(form, solver="SCS", eps=eps))
            error = abs(value / best - 1)
            ours = seconds(partial(solve, tolerance=max(error, 1e-9)), 0.5)
            show(f"Eq. 42 to {error:.0e}", ours, f"SCS, {form.__name__}, eps={eps}", theirs)


def large_eq42():
    for columns, levels in ((500, 2), (100, 10), (10, 100)):
        counts = hgr.marginals(survey(20_000, columns, levels))
        result, taken = once(partial(hgr.local_common_information, counts, estimate=False))
        print(f"{columns} x {levels}: {taken:.2f} s, gap {1 - result.lower / result.value:.0e}")


def population(kind, d, levels, strength, random):
    """P(class), and P(level | class) for each variable. `kind`: "factor", or a count of classes."""
    if kind == "factor":
        nodes, weights = np.polynomial.hermite_e.hermegauss(31)
        cuts = ndtri(np.linspace(0, 1, levels + 1))
        loadings = strength * random.uniform(0.8, 1.2, d)[:, None, None]
        below = ndtr((cuts - loadings * nodes[:, None]) / np.sqrt(1 - loadings**2))
        return weights / weights.sum(), np.diff(below)
    given = random.dirichlet(np.ones(levels), (d, kind))
    return random.dirichlet(np.full(kind, 5)), strength * given + (1 - strength) / levels


def true_value(weights, given):
    """Eq. 42 of a population, from its exact pairwise marginals."""
    d, _, levels = given.shape
    means = (weights @ given)[:, None]
    loadings = np.hstack(list((given - means) / np.sqrt(means))).T * np.sqrt(weights)
    owner = np.arange(d).repeat(levels)
    return least_trace(loadings @ loadings.T * (owner[:, None] != owner), [levels] * d, 1e-4).upper


def estimate(sizes=(5, 20, 50), samples=10, seed=1):
    """The estimate from a sample against its population: the mean's error, and the coverage."""
    random = np.random.default_rng(seed)
    kinds = [("factor", 2, 0.4), ("factor", 5, 0.3), ("factor", 5, 0.6), ("factor", 5, 0)]
    kinds += [(3, 3, 0.5), (8, 4, 1), (8, 2, 1), (20, 4, 1), (8, 4, 0.5)]
    for d, (kind, levels, strength) in itertools.product(sizes, kinds):
        weights, given = population(kind, d, levels, strength, random)
        truth, cells = true_value(weights, given) if strength else 0, []
        for n in (2000, 20_000):
            found = []
            for _ in range(samples):
                below = given.cumsum(axis=2)[:, random.choice(len(weights), n, p=weights), :-1]
                rows = (random.random((d, n, 1)) > below).sum(axis=2).T
                found.append(hgr.local_common_information(rows, joint=False, tolerance=1e-4))
            low, high = np.array([one.interval for one in found]).T
            mean = np.mean([one.value for one in found])
            cells.append(
                f"n={n}: {mean:.3f} ({mean / truth - 1 if truth else mean:+.0%}), "
                f"covered {((low <= truth) & (truth <= high)).sum()}/{samples}"
            )
        print(
            f"{d} x {levels}, {kind} at {strength}: true {truth:.3f}", *cells, sep=" | ", flush=True
        )


def mca():
    import prince

    for n, columns in ((1000, 10), (400_000, 30)):
        frame = survey(n, columns, 10)
        ours, peer = hgr.CommonFeatures(5), prince.MCA(5, random_state=0)
        ours.fit(frame[:1000])
        memory = extra_megabytes(partial(ours.fit, frame))
        started = time.perf_counter()
        their_memory = extra_megabytes(partial(peer.fit, frame))
        theirs = time.perf_counter() - started if n > 1000 else seconds(partial(peer.fit, frame))
        job = f"MCA, {n:,} x {columns}"
        for kind, data in [
            ("pandas text", frame),
            ("pandas categories", frame.astype("category")),
            ("polars text", pl.from_pandas(frame)),
        ]:
            show(f"{job}, {kind}", seconds(partial(ours.fit, data)), "prince", theirs)
        print(f"  MB: {memory:.0f}; prince {their_memory:.0f}")
        for rows in (frame[:1], frame[:100_000]):
            times = [seconds(partial(model.transform, rows), 0.5) for model in (ours, peer)]
            show(f"{job}, transform of {len(rows):,}", times[0], "prince", times[1])


def linear(shapes=((1000, 3, 10), (100_000, 6, 50))):
    from cca_zoo.linear import MCCA

    for n, n_views, width in shapes:
        parts, array, views = numeric_views(n, n_views, width)
        ours = hgr.CommonFeatures(5, views, numeric="linear")
        peers = [MCCA(5, shrinkage=0.5 * (width >= n), pca=pca) for pca in (True, False)]
        theirs = min(seconds(partial(peer.fit, parts), 0.5) for peer in peers)
        job = f"{n_views} views of {width}, n = {n:,}"
        show(f"{job}, linear", seconds(partial(ours.fit, array), 2), "cca-zoo MCCA", theirs)
        for rows in (1, n):
            mine = seconds(partial(ours.transform, array[:rows]), 0.2)
            peer = seconds(partial(peers[0].transform, [part[:rows] for part in parts]), 0.2)
            show(f"{job}, transform of {rows:,}", mine, "cca-zoo MCCA", peer)
        if width < n:
            for options in ({"numeric": "linear", "gamma": 10}, {}):
                taken = seconds(partial(hgr.CommonFeatures(5, views, **options).fit, array), 0.2)
                print(f"  {options or 'smooth'}: {taken:.3g} s")


def wide():
    linear([(1000, 5, 1000)])


def mfeat():
    """Logistic regression on the shared scores. Peers get their best shrinkage on the test rows."""
    from cca_zoo.linear import GCCA, MCCA
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import train_test_split
    from sklearn.preprocessing import StandardScaler

    frame = hgr.read_table(DATA / "multiview" / "mfeat.csv.gz")
    views = {name: f"{name}*" for name in ("fou", "fac", "kar", "pix", "zer", "mor")}
    y, sizes = frame["class"].to_numpy(), (2, 3, 4, 5, 6)
    train, test = train_test_split(np.arange(len(y)), test_size=0.5, stratify=y, random_state=0)

    def scaled(x):
        return StandardScaler().fit(x[train]).transform(x)

    def accuracies(scores):
        fits = [
            LogisticRegression(max_iter=500).fit(scaled(scores)[train, :k], y[train]) for k in sizes
        ]
        return [
            fit.score(scaled(scores)[test, :k], y[test]) for fit, k in zip(fits, sizes, strict=True)
        ]

    print("k", sizes)
    print("hgr", accuracies(hgr.CommonFeatures(6, views).fit(frame[train]).transform(frame)))
    parts = [scaled(frame.select(f"^{name}.*$").to_numpy().astype(float)) for name in views]
    for peer in (MCCA, GCCA):
        fits = [
            peer(6, shrinkage=c).fit([x[train] for x in parts]) for c in (0, 0.1, 0.5, 0.9, 0.99, 1)
        ]
        found = [accuracies(np.mean(fit.transform(parts), axis=0)) for fit in fits]
        print(peer.__name__, "default", found[0], "best", np.max(found, axis=0))


def command():
    script = (
        "import sys, pandas, prince; x = pandas.read_csv(sys.argv[1]); "
        "prince.MCA(5).fit_transform(x).to_csv(sys.argv[2])"
    )
    with tempfile.TemporaryDirectory() as folder:
        source, scores = Path(folder) / "survey.csv", Path(folder) / "scores.csv"
        for n, columns in ((1000, 10), (200_000, 30)):
            pl.from_pandas(survey(n, columns, 10)).write_csv(source)
            ours = command_seconds(*HGR, "common", source, "-k", 5, "-o", scores, budget=2)
            theirs = command_seconds(sys.executable, "-c", script, source, scores, budget=2)
            show(f"`hgr common`, {n:,} x {columns}, with report", ours, "pandas + prince", theirs)


def figure():
    from hgr.plots.charts import new_figure, to_svg

    def copied(levels, share):
        return share * np.eye(levels) / levels + (1 - share) / levels**2

    def erased(share):
        return np.array([[share, 1 - share, 0], [0, 1 - share, share]]) / 2

    families = [
        ("A bit, copied", partial(copied, 2)),
        ("One of 8 values, copied", partial(copied, 8)),
        ("A bit, copied or erased", erased),
    ]
    with new_figure(9, 3) as chart:
        for axes, (title, family) in zip(chart.subplots(1, 3), families, strict=True):
            shares = np.geomspace(0.01, 1, 25)
            local = [hgr.local_common_information(family(share)) for share in shares]
            axes.loglog(shares, [r.value for r in local], label="local")
            axes.loglog(shares, [hgr.wyner(family(s)).upper for s in shares], "--", label="Wyner's")
            axes.set(title=title, xlabel="probability of the copy", ylabel="nats")
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter("")
            axes.legend()
    (Path(__file__).parents[1] / "docs" / "local-and-wyner.svg").write_text(to_svg(chart))


def main():
    timed = (wyner, large_wyner, eq42, large_eq42, estimate, mca, linear, wide, mfeat, command)
    run_jobs(*timed, *([figure] if sys.argv[1:] else []))  # the figure is redrawn only when named


if __name__ == "__main__":
    main()
