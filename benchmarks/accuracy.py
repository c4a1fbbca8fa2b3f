"""The estimate's error, interval and test against known truth, beside its peers."""

import warnings

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

import hgr
from benchmarks.families import CATEGORICAL, NEW_CATEGORICAL, NEW_NUMERIC, NULLS, NUMERIC
from benchmarks.harness import run_jobs

# Sizes evenly spaced on a log scale, each with its number of samples.
SIZES = {200: 20, 600: 10, 1800: 6, 5500: 3, 17_000: 2, 50_000: 2}
SETS = {
    "Numbers": NUMERIC,
    "Numbers, new families": NEW_NUMERIC,
    "Labels": CATEGORICAL,
    "Labels, new families": NEW_CATEGORICAL,
}


def correspondence(x, y):
    """The first singular value by prince, with numbers in `n ** (1/3)` quantile bins."""
    import prince

    if x.dtype.kind == "f":
        x, y = (
            pd.qcut(v, round(len(v) ** (1 / 3)), labels=False, duplicates="drop") for v in (x, y)
        )
    table = pd.DataFrame({"x": x, "y": y}).groupby(["x", "y"]).size().unstack(fill_value=0)
    return prince.CA(1, random_state=0).fit(table).eigenvalues_[0] ** 0.5


def split_sample(x, y):
    """Functions from one half's table, correlated on the other half; in ten random halvings."""
    if x.dtype.kind == "f":
        bins = round(len(x) ** (1 / 3))
        x, y = (pd.qcut(v, bins, labels=False, duplicates="drop") for v in (x, y))
    x, y = (np.unique(v, return_inverse=True)[1] for v in (x, y))
    rng, found = np.random.default_rng(0), []
    for _ in range(10):
        fit, test = np.array_split(rng.permutation(len(x)), 2)
        table = sparse.coo_array((np.ones(len(fit)), (x[fit], y[fit])), (x.max() + 1, y.max() + 1))
        # A little smoothing, or labels seen once would take the top mode.
        rows, columns = (np.sqrt(table.sum(axis) + 1) for axis in (1, 0))
        excess = (table.toarray() - np.outer(table.sum(1), table.sum(0)) / len(fit)) / np.outer(
            rows, columns
        )
        left, _, right = randomized_svd(excess, 1, random_state=0)
        found.append(np.corrcoef((left[:, 0] / rows)[x[test]], (right[0] / columns)[y[test]])[0, 1])
    return max(np.nan_to_num(found).mean(), 0)


def phi_k(x, y):
    from phik import phik_from_array

    if x.dtype.kind == "f":  # quantile bins serve it better than its default, even ones
        return phik_from_array(x, y, num_vars=["x", "y"], quantile=True)
    return phik_from_array(x, y)


def association(x, y):
    from dython.nominal import cramers_v

    return abs(np.corrcoef(x, y)[0, 1]) if x.dtype.kind == "f" else cramers_v(x, y)


def samples(families):
    for number, family in enumerate(families.values()):
        for n, count in SIZES.items():
            for repeat in range(count):
                yield (
                    number,
                    n,
                    repeat,
                    *family(np.random.default_rng([2027, number, n, repeat]), n),
                )


def error():
    print("| Mean absolute error | hgr |", " | ".join(f"n = {n:,}" for n in SIZES), "| Coverage |")
    for title, families in SETS.items():
        rows = []
        for number, n, _, x, y, truth in samples(families):
            found = hgr.correlation(x, y)
            inside = found.interval[0] - 1e-9 <= truth <= found.interval[1] + 1e-9
            rows.append((number, n, abs(found.value - truth), inside))
        cells = (
            pd.DataFrame(rows, columns=["family", "n", "error", "inside"])
            .groupby(["family", "n"])
            .mean()
        )
        by_size = " | ".join(f"{e:.3f}" for e in cells.groupby("n")["error"].mean())
        print(
            f"| {title} | {cells['error'].mean():.4f} | {by_size} | {cells['inside'].mean():.0%} |"
        )


def peers():
    """On the first sample of each family and size."""
    print("| Mean absolute error | prince | phik | dython |")
    for title, families in SETS.items():
        errors = [
            [abs(peer(x, y) - truth) for peer in (correspondence, phi_k, association)]
            for _, _, repeat, x, y, truth in samples(families)
            if repeat == 0
        ]
        print(
            f"| {title} |", " | ".join(f"{e:.3f}" for e in np.nanmean(errors, 0)), "|", flush=True
        )


def corrected():
    """Beside a peer without the sample's upward bias, on the same samples.

    Last is the error of Pearson's correlation on a Gaussian pair of the same strength: about what
    is left if f and g are known.
    """
    print("| Mean absolute error | hgr | Split-sample | Known functions |")
    for title, families in SETS.items():
        rows = [
            (
                number,
                n,
                abs(hgr.correlation(x, y).value - truth),
                abs(split_sample(x, y) - truth),
                (1 - truth**2) * (2 / np.pi / n) ** 0.5,
            )
            for number, n, repeat, x, y, truth in samples(families)
            if repeat < 3
        ]
        errors = pd.DataFrame(rows).groupby([0, 1]).mean().mean()
        print(f"| {title} |", " | ".join(f"{e:.4f}" for e in errors), "|", flush=True)


def level():
    print("| Independent columns | Rejected at 5% | At 0.1% | Mean value |")
    above = np.triu_indices(200, 1)
    for name, column in NULLS.items():
        rng = np.random.default_rng(2027)
        found = hgr.dependence({f"c{j}": column(rng) for j in range(200)})
        p_values = found.p_values[above][~np.isnan(found.p_values[above])]
        rates = f"{(p_values < 0.05).mean():.1%} | {(p_values < 0.001).mean():.2%}"
        print(f"| {name} | {rates} | {np.nanmean(found.values[above]):.3f} |", flush=True)


def main():
    warnings.simplefilter("ignore")
    run_jobs(error, peers, corrected, level)


if __name__ == "__main__":
    main()
