"""The classifier, the regressor and the bound, beside published errors, EBM and LightGBM.

python -m benchmarks.prediction [tables] [intervals] [uci] [large] [use] [bound] [commands]

`tables` keeps the peers' losses and CPU seconds in the file that HGR_PEERS names, if it is set.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from sklearn import datasets
from sklearn.linear_model import LinearRegression, SGDClassifier
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from threadpoolctl import threadpool_limits

import hgr
from benchmarks import sklearn_peer
from benchmarks.harness import DATA, HGR, command_seconds, run_jobs, seconds, show
from benchmarks.real_tables import AMOUNTS, CLASSES, HELD_BACK, split
from benchmarks.sklearn_peer import logistic, one_hot

SPLITS = 100
# Test errors in "Discrete Rényi Classifiers": plain, randomised, and with pairs.
PUBLISHED = {
    "adult": (17, 21, 16),
    "credit": (13, 16, 16),
    "kr_vs_kp": (5, 10, 5),
    "promoters": (6, 16, 3),
    "votes, complete rows": (3, 4, 3),
}


def table(name):
    if name == "breast_cancer":
        return datasets.load_breast_cancer(return_X_y=True, as_frame=True)
    frame = pd.read_csv(next(DATA.glob(f"*/{name.split(',')[0]}.csv*")))
    frame = frame.dropna(subset=None if "complete" in name else "class")
    return frame.drop(columns=["class", "split"], errors="ignore"), frame["class"]


def estimator(method, classes):
    """With its defaults, on one thread."""
    if method == "hgr":
        return hgr.RenyiClassifier() if classes else hgr.RenyiRegressor()
    if method == "ebm":
        from interpret import glassbox

        kind = "Classifier" if classes else "Regressor"
        return getattr(glassbox, f"ExplainableBoosting{kind}")(n_jobs=1)
    import lightgbm

    return (lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor)(n_jobs=1, verbose=-1)


def trial(method, name):
    """The log-loss or root mean squared error on the test rows, and the fit's CPU seconds."""
    (train, test, known, truth), model = split(name), estimator(method, name in CLASSES)
    with threadpool_limits(1):
        start = time.process_time()
        model.fit(train, known)
        spent = time.process_time() - start
    if name in CLASSES:
        return log_loss(truth, model.predict_proba(test), labels=model.classes_), spent
    return root_mean_squared_error(truth, model.predict(test)), spent


def peer_trial(method, name):
    path = Path(os.environ.get("HGR_PEERS", os.devnull))
    for line in map(json.loads, path.read_text().splitlines() if path.exists() else ()):
        if line[:2] == [method, name]:
            return line[2:]
    found = trial(method, name)
    with path.open("a") as file:
        print(json.dumps([method, name, *found]), file=file)
    return found


def tables():
    hgr.set_threads(1)
    for name in "modeldata/concrete", "ISLR/Default":  # loads the kernels
        trial("hgr", name)
    print("| Table | Held back | Loss | Over EBM's | Over LightGBM's | Seconds | EBM's over ours |")
    for names in AMOUNTS, CLASSES:
        ratios = {}
        for name in names:
            loss, spent = trial("hgr", name)
            ebm, lgb = (peer_trial(method, name) for method in ("ebm", "lgb"))
            ratios[name] = a, b, c = loss / ebm[0], loss / lgb[0], ebm[1] / spent
            held = "yes" * (name in HELD_BACK)
            print(f"| {name} | {held} | {loss:.4g} | {a:.3f} | {b:.3f} | {spent:.2f} | {c:.0f}x |")
        for held in "yes", "":
            own = [ratio for name, ratio in ratios.items() if name in HELD_BACK or not held]
            a, b, c = np.exp(np.log(own).mean(axis=0))
            print(f"| Geometric mean | {held} | | {a:.3f} | {b:.3f} | | {c:.0f}x |", flush=True)
    hgr.set_threads(None)


def intervals(splits=5):
    """The percentage of test rows inside the 90% interval."""
    print("| Table | All | Lowest third of predictions | Middle | Highest |")
    for name in AMOUNTS:
        shares = []
        for seed in range(splits):
            train, test, known, truth = split(name, seed)
            model = hgr.RenyiRegressor().fit(train, known)
            low, high = model.predict_interval(test).T
            inside = ((low <= truth) & (truth <= high))[np.argsort(model.predict(test))]
            shares.append([part.mean() for part in (inside, *np.array_split(inside, 3))])
        cells = (f"{100 * share:.1f}" for share in np.mean(shares, axis=0))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def ours(**options):
    return lambda X, y: hgr.RenyiClassifier(**options).fit(X, y)


def errors(fit, X, y, splits):
    """Test errors in percent on seeded 70/30 splits."""
    found = []
    for seed in range(splits):
        train, test, known, truth = train_test_split(X, y, test_size=0.3, random_state=seed)
        found.append(100 * np.mean(fit(train, known).predict(test) != truth))
    return np.array(found)


def uci():
    """Each figure after the default's is followed by the published one."""
    print("| Table | Default | h | Randomised | h with pairs |")
    by_h = {"calibrate": False}
    rules = ours(**by_h), ours(rule="randomized", random_state=0, **by_h), ours(pairs=True, **by_h)
    for name, published in PUBLISHED.items():
        X, y = table(name)
        splits = SPLITS if len(X) < 1000 else SPLITS // 20 if len(X) < 10_000 else 1
        default, *own = (errors(fit, X, y, splits).mean() for fit in (ours(), *rules))
        cells = [f"{error:.2f} ({figure})" for error, figure in zip(own, published, strict=True)]
        print(f"| {name} | {default:.2f} | {' | '.join(cells)} |", flush=True)


def simulated(n, p, pairs=0):
    """Half numbers and half labels of eight levels, with a logistic target and so many pairs."""
    random = np.random.default_rng(0)
    numbers, codes = random.standard_normal((p // 2, n)), random.integers(8, size=(p // 2, n))
    logits = numbers[:4].sum(axis=0) / 2 + random.standard_normal(8)[codes[:4]].sum(axis=0) / 2
    logits += (numbers[:pairs] * numbers[1 : pairs + 1]).sum(axis=0) / 2
    columns = {f"n{j}": x for j, x in enumerate(numbers)}
    columns |= {
        f"c{j}": pd.Categorical.from_codes(x, list("abcdefgh")) for j, x in enumerate(codes)
    }
    return pd.DataFrame(columns), random.logistic(size=n) < logits


def large():
    ours()(*simulated(30_000, 20))
    for n, p, pairs in (1_000_000, 20, 0), (1_000_000, 20, 6), (1000, 5000, 0):
        X, y = simulated(n, p, pairs)
        own, peer = (
            seconds(lambda model=model, X=X, y=y: model.fit(X, y), 0)
            for model in (estimator("hgr", True), estimator("lgb", True).set_params(n_jobs=None))
        )
        show(f"Fit, {n:,} x {p:,}, {pairs} true pairs", own, "LightGBM", peer)


def use():
    X, y = table("adult")
    mine, theirs = ours()(X, y), logistic(X[:5000], y[:5000])
    for name, rows in ("one row", X[:1]), (f"{len(X):,} rows", X):
        peer = seconds(lambda rows=rows: theirs.predict_proba(rows), 0.3)
        for kind, frame in ("pandas", rows), ("polars", pl.from_pandas(rows)):
            own = seconds(lambda frame=frame: mine.predict_proba(frame), 0.3)
            show(f"predict_proba, adult, {name}, {kind}", own, "one-hot logistic", peer)

    from sklearn.feature_selection import SelectKBest

    X, y = table("breast_cancer")
    selectors = (
        s.set_output(transform="pandas").fit(X, y) for s in (hgr.RenyiSelector(5), SelectKBest(k=5))
    )
    own, peer = (seconds(lambda s=s: s.transform(X[:1]), 0.3) for s in selectors)
    show("RenyiSelector.transform, one row", own, "SelectKBest", peer)

    X, y = simulated(200_000, 20)
    batches = [(X[i : i + 20_000], y[i : i + 20_000]) for i in range(0, len(X), 20_000)]

    def in_batches(model, encode):
        for rows, labels in batches:
            model.partial_fit(encode(rows), labels, classes=[False, True])
        model.predict(encode(X[:1]))

    own = seconds(lambda: in_batches(hgr.RenyiClassifier(), lambda rows: rows))
    peer = seconds(lambda: in_batches(SGDClassifier("log_loss"), one_hot().fit(X[:1000]).transform))
    show("partial_fit, 10 batches of 20,000 x 20", own, "one-hot SGDClassifier, one pass", peer)


def bound():
    import cvxpy as cp

    for name in "votes", "adult":
        X, y = table(name)
        X, signs = X.select_dtypes(exclude="number"), y == y.iloc[0]
        peer = make_pipeline(OneHotEncoder(), LinearRegression())
        theirs = seconds(lambda X=X, y=signs, peer=peer: peer.fit(X, y).score(X, y), 0.5)
        own = seconds(lambda X=X, y=y: hgr.minimum_correlation(X, y), 0.5)
        show(
            f"minimum_correlation, {name}'s labels",
            own,
            "one-hot LinearRegression, R² only",
            theirs,
        )

    bits = np.indices((2,) * 12).reshape(12, -1).T
    pmf = np.random.default_rng(0).dirichlet(np.full(len(bits), 0.1))
    both = [bits[:, i] * bits[:, j] for i, j in combinations(range(12), 2)]
    moments = np.vstack([np.ones(len(bits)), bits.T, *both])

    def by_cvxpy():
        p, t = cp.Variable(len(bits), nonneg=True), cp.Variable(len(bits) // 2)
        mass, lean = p[::2] + p[1::2], p[::2] - p[1::2]
        cones = cp.SOC(t + mass, cp.vstack([2 * lean, t - mass]))
        cp.Problem(cp.Minimize(cp.sum(t)), [moments @ p == moments @ pmf, cones]).solve("CLARABEL")

    own = seconds(
        lambda: hgr.minimum_correlation(bits[:, :-1], bits[:, -1], weights=pmf).joint(True)
    )
    show("Exact joint, 4,096 cells", own, "CVXPY with Clarabel", seconds(by_cvxpy))

    covariance = np.cov(np.random.default_rng(0).standard_normal((500, 2000)))
    own = seconds(lambda: hgr.gaussian_minimum(None, covariance), 0.3)
    peer = seconds(lambda: np.linalg.pinv(covariance[:-1, :-1], hermitian=True), 0.3)
    show("gaussian_minimum, 500 variables", own, "numpy.linalg.pinv", peer)


def commands():
    with tempfile.TemporaryDirectory() as folder:
        model, pickled = Path(folder) / "model.hgr", Path(folder) / "model.joblib"
        for path in DATA / "uci" / "credit.csv", DATA / "uci" / "adult.csv.gz":
            lines = {
                "fit": ("fit", path, "-t", "class", "-o", model),
                "predict": ("predict", model, path),
            }
            for job, words in lines.items():
                subprocess.run([*HGR, *words], check=True, capture_output=True)
                peer = command_seconds(
                    sys.executable, sklearn_peer.__file__, job, path, pickled, budget=1
                )
                own = command_seconds(*HGR, *words, budget=1)
                show(f"`hgr {job}`, {path.name}, whole process", own, "a scikit-learn script", peer)


def main():
    warnings.simplefilter("ignore")
    run_jobs(tables, intervals, uci, large, use, bound, commands)


if __name__ == "__main__":
    main()
