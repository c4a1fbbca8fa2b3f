"""Selection against exhaustive search, abess, mRMR and mutual information.

python -m benchmarks.selection [exhaustive] [recovery] [speed] [growth] [command]
"""

import sys
import tempfile
import warnings
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

import hgr
from benchmarks.harness import HGR, command_seconds, run_jobs, seconds, show

LEVELS, TRUE = 4, 8


def planted(n, p, seed):
    """Eight true columns of unequal strength, two noisy copies of each, and noise; shuffled."""
    random = np.random.default_rng(seed)
    X = random.integers(LEVELS, size=(n, p))
    effects = random.standard_normal((TRUE, LEVELS))
    effects -= effects.mean(axis=1, keepdims=True)
    effects *= np.geomspace(1, 0.25, TRUE)[:, None] / effects.std(axis=1, keepdims=True)
    logits = sum(effects[j, X[:, j]] for j in range(TRUE))
    y = (random.logistic(size=n) < logits).astype(int)
    for copy in range(TRUE, 3 * TRUE):
        X[:, copy] = np.where(random.random(n) < 0.85, X[:, copy % TRUE], X[:, copy])
    order = random.permutation(p)
    return np.ascontiguousarray(X[:, order]), y, set(np.flatnonzero(order < TRUE))


def tangled(seed):
    """Up to 15 columns of 2 to 5 levels, all cut from a few shared factors, and a size."""
    random = np.random.default_rng(seed)
    n, p = random.integers(200, 1500), random.integers(8, 16)
    latent = random.standard_normal((n, 4)) @ random.standard_normal((4, p))
    latent += random.uniform(0.3, 1.5) * random.standard_normal((n, p))
    levels = random.integers(2, 6, p)
    X = latent.argsort(axis=0).argsort(axis=0) * levels // n
    signal = sum(random.standard_normal(5)[X[:, j]] for j in random.permutation(p)[:6])
    y = signal + signal.std() * random.standard_normal(n)
    return X, (y > np.quantile(y, random.uniform(0.3, 0.8))).astype(int), int(random.integers(2, 7))


def best_explained(X, y, k):
    """The largest R² of any k columns' indicators, by trying every set."""
    blocks = [np.eye(column.max() + 1)[column][:, 1:] for column in X.T]
    owner = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    covariance = np.cov(np.column_stack([*blocks, y]).T)
    best = 0
    for chosen in combinations(range(len(blocks)), k):
        used = np.flatnonzero(np.isin(owner, chosen))
        cross = covariance[used, -1]
        gram = covariance[np.ix_(used, used)] + 1e-12 * np.eye(len(used))
        best = max(best, cross @ np.linalg.solve(gram, cross))
    return best / covariance[-1, -1]


def by_hgr(X, y):
    return {int(name[1:]) for name in hgr.select(X, y, k=TRUE).features}


def by_selector(X, y):
    return set(hgr.RenyiSelector(TRUE).fit(X, y).get_support(indices=True))


def by_abess(X, y, model="LinearRegression", threads=1):
    import abess

    indicators = (X[:, :, None] == np.arange(1, LEVELS)).reshape(len(X), -1).astype(float)
    groups = np.repeat(np.arange(X.shape[1]), LEVELS - 1)
    fit = getattr(abess, model)(support_size=TRUE, group=groups, thread=threads).fit(indicators, y)
    return set(groups[fit.coef_ != 0])


def by_abess_logistic(X, y):
    return by_abess(X, y, "LogisticRegression")


def by_abess_threaded(X, y):
    return by_abess(X, y, threads=0)


def with_figures(X, y):
    return hgr.select(X, y, k=TRUE).correlation


def by_mrmr(X, y):
    from mrmr import mrmr_classif

    frame = pd.DataFrame(X).astype(str).rename(columns=str)
    options = {"cat_features": list(frame), "cat_encoding": "target", "show_progress": False}
    return set(map(int, mrmr_classif(frame, pd.Series(y), TRUE, n_jobs=1, **options)))


def by_mutual_information(X, y):
    from sklearn.feature_selection import mutual_info_classif

    return set(np.argsort(-mutual_info_classif(X, y, discrete_features=True))[:TRUE])


OURS = {
    "hgr.select": by_hgr,
    "RenyiSelector.fit": by_selector,
    "hgr.select and its five folds": with_figures,
}
PEERS = {
    "abess, linear": by_abess,
    "abess, logistic": by_abess_logistic,
    "mRMR": by_mrmr,
    "mutual_info_classif": by_mutual_information,
}


def exhaustive(problems=200):
    hits = 0
    for seed in range(problems):
        X, y, k = tangled(seed)
        hits += hgr.select(X, y, k=k).lower_bound ** 2 > best_explained(X, y, k) - 1e-6
    print(f"select found the exhaustive optimum in {hits} of {problems} problems")


def recovery(problems=20):
    methods = {"hgr.select": by_hgr} | PEERS
    print(f"| True columns found, of {TRUE} | {' | '.join(methods)} |")
    for n, p in (500, 50), (2000, 100):
        cases = [planted(n, p, seed) for seed in range(problems)]
        found = [np.mean([len(f(X, y) & true) for X, y, true in cases]) for f in methods.values()]
        print(f"| {n:,} x {p} | {' | '.join(f'{mean:.2f}' for mean in found)} |", flush=True)


def speed():
    """Beside the fastest peer. mRMR is by far the slowest, and is timed only at the first size."""
    for place, (n, p) in enumerate(
        [(500, 50), (2000, 100), (20_000, 200), (1000, 5000), (200_000, 50)]
    ):
        X, y, _ = planted(n, p, 100)
        peers = {
            name: f
            for name, f in PEERS.items()
            if not place or f in (by_abess, by_mutual_information)
        }
        times = {name: seconds(lambda f=f, X=X, y=y: f(X, y), 0.5) for name, f in peers.items()}
        times["abess, all threads"] = seconds(lambda X=X, y=y: by_abess_threaded(X, y), 0.5)
        fastest = min(times, key=times.get)
        for name, f in OURS.items():
            ours = seconds(lambda f=f, X=X, y=y: f(X, y), 0.7)
            show(f"{name}, {n:,} x {p:,}, k = {TRUE}", ours, fastest, times[fastest])


def growth():
    """Ten times the labels, beside LightGBM's fit; and ten times the columns chosen."""
    from lightgbm import LGBMRegressor

    random = np.random.default_rng(0)
    for labels in 200, 2000:
        codes = random.integers(labels, size=(20_000, 5))
        y = sum(random.normal(size=labels)[x] / (j + 1) for j, x in enumerate(codes.T))
        X, y = (
            pd.DataFrame(codes).add_prefix("c").astype("category"),
            y + random.normal(size=20_000),
        )
        ours = seconds(lambda X=X, y=y: hgr.select(X, y))
        theirs = seconds(lambda X=X, y=y: LGBMRegressor(verbose=-1).fit(X, y))
        show(f"hgr.select and its folds, 20,000 x 5 of {labels:,} labels", ours, "LightGBM", theirs)
    X = random.normal(size=(3000, 300)) + 0.5 * random.normal(size=(3000, 1))
    y = np.sin(X[:, :30]).sum(axis=1) + 2 * random.normal(size=3000)
    few, many = (seconds(lambda k=k: hgr.select(X, y, k).correlation) for k in (10, 100))
    show("hgr.select and its folds, 3,000 x 300, k = 10", few, "k = 100", many)


SCRIPT = """
import sys, pandas as pd
from sklearn.feature_selection import mutual_info_classif
X = pd.read_csv(sys.argv[1]).dropna()
y = X.pop("species")
print(mutual_info_classif(pd.get_dummies(X), y))
"""


def command():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "penguins.csv"
        hgr.example().write_csv(path)
        ours = command_seconds(*HGR, "select", path, "--target", "species")
        theirs = command_seconds(sys.executable, "-c", SCRIPT, path)
        show("`hgr select`, penguins, whole process", ours, "a scikit-learn script", theirs)


def main():
    warnings.simplefilter("ignore")
    run_jobs(exhaustive, recovery, speed, growth, command)


if __name__ == "__main__":
    main()
