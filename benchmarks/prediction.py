"""The classifier and the bound, beside published errors and scikit-learn.

python -m benchmarks.prediction [uci] [defaults] [fit] [large] [use] [bound] [commands]
"""

import subprocess
import sys
import tempfile
import warnings
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from sklearn import datasets
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegressionCV, SGDClassifier
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import hgr
from benchmarks.harness import DATA, HGR, command_seconds, run_jobs, seconds, show

SPLITS = 100
# The peers take seconds a fit on these, so all methods are also compared on this many splits.
PEER_SPLITS = {"adult": 10, "splice": 20, "mushroom": 20, "diamonds": 3, "digits": 20}
# Test errors in "Discrete Rényi Classifiers": plain, randomised, and with pairs.
PUBLISHED = {
    "adult": (17, 21, 16),
    "credit": (13, 16, 16),
    "kr_vs_kp": (5, 10, 5),
    "promoters": (6, 16, 3),
    "votes, complete rows": (3, 4, 3),
}
OTHERS = ["votes", "splice", "mushroom", "titanic", "penguins", "diamonds"]
BUNDLED = ["breast_cancer", "wine", "iris", "digits"]
TARGETS = {"titanic": "survived", "penguins": "sex", "diamonds": "cut"}


def table(name):
    if name in BUNDLED:
        return getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
    target = TARGETS.get(name, "class")
    frame = pd.read_csv(next(DATA.glob(f"*/{name.split(',')[0]}.csv*")))
    frame = frame.dropna(subset=None if "complete" in name else target)
    return frame.drop(columns=[target, "split"], errors="ignore"), frame[target]


def one_hot():
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    return make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )


def logistic(X, y):
    return make_pipeline(one_hot(), LogisticRegressionCV()).fit(X, y)


class Boosting:
    def __init__(self, X, y):
        self.kinds = dict.fromkeys(X.select_dtypes(exclude="number"), "category")
        self.model = HistGradientBoostingClassifier(random_state=0).fit(X.astype(self.kinds), y)

    def predict(self, X):
        return self.model.predict(X.astype(self.kinds))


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
    """Each of the first three figures is followed by the published one."""
    print(
        "| Table | Default | Randomised | Pairs | Unclipped | Splits | hgr | Logistic | Boosting |"
    )
    for name, published in PUBLISHED.items():
        X, y = table(name)
        rules = ours(), ours(rule="randomized", random_state=0), ours(pairs=True), ours(clip=False)
        own = [errors(fit, X, y, SPLITS) for fit in rules]
        splits = PEER_SPLITS.get(name, SPLITS)
        shared = [own[0][:splits], *(errors(fit, X, y, splits) for fit in (logistic, Boosting))]
        cells = [f"{e.mean():.2f} ({figure})" for e, figure in zip(own, published, strict=False)]
        cells += [f"{own[3].mean():.2f}", str(splits), *(f"{e.mean():.2f}" for e in shared)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def defaults():
    print("| Table | Splits | hgr | logistic |")
    for name in OTHERS + BUNDLED:
        X, y = table(name)
        splits = PEER_SPLITS.get(name, SPLITS)
        means = (f"{errors(fit, X, y, splits).mean():.2f}" for fit in (ours(), logistic))
        print(f"| {name} | {splits} | {' | '.join(means)} |", flush=True)


def race(job, X, y, budget=0.3):
    theirs = seconds(lambda: logistic(X, y), budget)
    show(job, seconds(lambda: ours()(X, y), budget), "LogisticRegressionCV", theirs)


def fit():
    ours()(*table("titanic"))
    for name in [*PUBLISHED, *OTHERS[1:], *BUNDLED]:
        X, y = table(name)
        race(f"Fit, {name}, {X.shape[0]:,} x {X.shape[1]}", X, y)


def simulated(n, p):
    """Half numbers and half labels of eight levels, with a logistic target."""
    random = np.random.default_rng(0)
    numbers, codes = random.standard_normal((p // 2, n)), random.integers(8, size=(p // 2, n))
    logits = numbers[:4].sum(axis=0) / 2 + random.standard_normal(8)[codes[:4]].sum(axis=0) / 2
    columns = {f"n{j}": x for j, x in enumerate(numbers)}
    columns |= {
        f"c{j}": pd.Categorical.from_codes(x, list("abcdefgh")) for j, x in enumerate(codes)
    }
    return pd.DataFrame(columns), random.logistic(size=n) < logits


def large():
    ours()(*simulated(30_000, 20))
    race("Fit, 1,000,000 x 20", *simulated(1_000_000, 20), budget=2)
    race("Fit, 1,000 x 5,000", *simulated(1000, 5000))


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


SCRIPT = """
import sys, joblib, pandas as pd
X = pd.read_csv(sys.argv[1])
y = X.pop("class")
if sys.argv[3] == "fit":
    from benchmarks.prediction import logistic
    joblib.dump(logistic(X, y), sys.argv[2])
else:
    pd.DataFrame(joblib.load(sys.argv[2]).predict_proba(X)).to_csv(sys.stdout)
"""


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
                peer = command_seconds(sys.executable, "-c", SCRIPT, path, pickled, job, budget=1)
                own = command_seconds(*HGR, *words, budget=1)
                show(f"`hgr {job}`, {path.name}, whole process", own, "a scikit-learn script", peer)


def main():
    warnings.simplefilter("ignore")
    run_jobs(uci, defaults, fit, large, use, bound, commands)


if __name__ == "__main__":
    main()
