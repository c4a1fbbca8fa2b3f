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
from hgr.multiview import covariance


def power_law(scale, power, values, width, n):
    return covariance.default_shrinkage(width, n, scale, power)


def oas(values, width, n):
    """Chen, Wiesel, Eldar and Hero's rule, from the eigenvalues of a view's covariance."""
    trace, squares = values.sum(), values @ values
    return min((squares + trace**2) / ((n + 1) * max(squares - trace**2 / width, 1e-12)), 1)


RULES = {"OAS": oas} | {
    f"{scale} d^{power}": partial(power_law, scale, power)
    for power in (1, 1.5, 2)
    for scale in (0.001, 0.01, 0.1)
}


def fitted(rule, frame, views, k):
    whitener = covariance._whitener

    def by_rule(index, values, axes, _):
        return whitener(index, values, axes, rule(values, len(index), len(frame)))

    with patch.object(covariance, "_whitener", by_rule):
        return hgr.CommonFeatures(k, views).fit(frame)


def compare(frame, views, classes, k):
    print(f"| Rule | Agreement | Accuracy from 2 to {k} scores |")
    for name, rule in RULES.items():
        agreements, accuracies = [], []
        for train, test in StratifiedKFold(4, shuffle=True, random_state=0).split(classes, classes):
            model = fitted(rule, frame[train], views, k)
            agreements.append(model.score(frame[test]))
            scores = model.transform(frame)
            for used in range(2, k + 1):
                fit = LogisticRegression(max_iter=500).fit(scores[train, :used], classes[train])
                accuracies.append(fit.score(scores[test, :used], classes[test]))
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


if __name__ == "__main__":
    run_jobs(mfeat, nutrimouse)
