"""The constants of a view's default shrinkage, beside the derived OAS rule.

Run `python -m benchmarks.shrinkage [job ...]`. Each rule is judged on held-out rows by the views'
agreement, and by how well the first shared scores tell apart classes that the fit never sees.
"""

from functools import partial
from unittest.mock import patch

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, train_test_split

import hgr
from benchmarks.harness import DATA, run_jobs
from hgr.multiview import fit
from hgr.multiview.covariance import heavy_shrinkage, oas_shrinkage

RULES = {"default": None, "OAS": oas_shrinkage} | {
    f"{scale} d^{power}": partial(heavy_shrinkage, scale=scale, power=power)
    for power in (1, 1.5, 2)
    for scale in (0.001, 0.01, 0.1)
}


def fitted(rule, frame, views, k, numeric):
    """Under this rule alone, or with None as by default."""
    only = {"heavy_shrinkage": rule or heavy_shrinkage, "oas_shrinkage": rule or oas_shrinkage}
    with patch.multiple(fit, **only):
        return hgr.CommonFeatures(k, views, numeric=numeric).fit(frame)


def compare(frame, views, classes, k, numeric="smooth"):
    print(f"| Rule | Agreement | Accuracy from 2 to {k} scores |")
    for name, rule in RULES.items():
        agreements, accuracies = [], []
        for train, test in StratifiedKFold(4, shuffle=True, random_state=0).split(classes, classes):
            model = fitted(rule, frame[train], views, k, numeric)
            agreements.append(model.score(frame[test]))
            scores = model.transform(frame)
            for used in range(2, k + 1):
                learnt = LogisticRegression(max_iter=500).fit(scores[train, :used], classes[train])
                accuracies.append(learnt.score(scores[test, :used], classes[test]))
        print(f"| {name} | {np.mean(agreements):.3f} | {np.mean(accuracies):.3f} |", flush=True)


def mfeat():
    """Only the rows that `benchmarks.common mfeat` trains on."""
    frame = hgr.read_table(DATA / "multiview" / "mfeat.csv.gz")
    digits = frame["class"].to_numpy()
    rows = train_test_split(np.arange(2000), test_size=0.5, stratify=digits, random_state=0)[0]
    views = {name: f"{name}*" for name in ("fou", "fac", "kar", "pix", "zer", "mor")}
    compare(frame[rows], views, digits[rows], 6)


def nutrimouse():
    frame = hgr.read_table(DATA / "multiview" / "nutrimouse.csv")
    groups = frame.select(pl.concat_str("genotype", "diet")).to_series().to_numpy()
    compare(frame, {"genes": "gene_*", "lipids": "lipid_*"}, groups, 4)


def private_factors():
    """Two views of 100 columns, with five strong factors each and two weak ones in common."""
    random, n, width = np.random.default_rng(0), 800, 100
    shared, columns = random.normal(size=(n, 2)), {}
    for view in "ab":
        values = shared @ random.normal(0, 0.3, (2, width)) + random.normal(size=(n, width))
        values += random.normal(size=(n, 5)) @ random.normal(0, 2, (5, width))
        columns |= {f"{view}{j}": column for j, column in enumerate(values.T)}
    compare(pl.DataFrame(columns), {"a": "a*", "b": "b*"}, shared[:, 0] > 0, 2, "linear")


if __name__ == "__main__":
    run_jobs(mfeat, nutrimouse, private_factors)
