"""The all-pairs matrix, single pairs, scans, modes, plots and the report, beside their peers."""

import resource
import subprocess
import sys
import tempfile
import time
import warnings
from functools import cache, partial
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

import hgr
from benchmarks.harness import HGR, command_seconds, extra_megabytes, run_jobs, seconds, show


@cache
def mixed(rows, columns, seed=0):
    """Half numbers and half text labels of 2 to 30 levels, all tied to five hidden factors."""
    rng = np.random.default_rng(seed)
    factors, data = rng.normal(size=(5, rows)), {}
    for j in range(columns):
        z = 0.7 * factors[j % 5] + 0.3 * factors[(j + 1) % 5] + 0.65 * rng.normal(size=rows)
        if j % 2:
            levels = rng.integers(2, 31)
            codes = np.searchsorted(np.sort(rng.normal(size=levels - 1)), z)
            data[f"c{j}"] = pl.Series([f"level {i}" for i in rng.permutation(levels)]).gather(codes)
        else:
            data[f"c{j}"] = [z, np.exp(z), z**2][j % 3]
    return pl.DataFrame(data)


def dython(frame):
    from dython.nominal import associations

    labels = frame.select(pl.col(pl.String)).columns
    # Integer codes and its process pool are dython's best settings; the faster way counts.
    coded = frame.with_columns(pl.col(labels).rank("dense")).to_pandas()
    pools = [True] if frame.height >= 1_000_000 else [False, True]
    options = {"nominal_columns": labels, "compute_only": True}
    return min(
        seconds(lambda pool=pool: associations(coded, multiprocessing=pool, **options))
        for pool in pools
    )


def matrix_against(rows, columns):
    frame, size = mixed(rows, columns), f"{rows:,} x {columns:,}"
    hgr.dependence(mixed(1000, 10))
    memory = extra_megabytes(lambda: hgr.dependence(frame))
    as_pandas = frame.to_pandas()
    ours = seconds(lambda: hgr.dependence(frame), 2), seconds(lambda: hgr.dependence(as_pandas), 2)
    theirs = dython(frame)
    show(f"`dependence`, {size}, polars (+{memory:.0f} MB)", ours[0], "dython", theirs)
    show(f"`dependence`, {size}, pandas", ours[1], "dython", theirs)
    return ours[0]


def matrix():
    matrix_against(1000, 10)
    matrix_against(100_000, 50)


def large_matrix():
    ours, frame = matrix_against(1_000_000, 50), mixed(1_000_000, 50)
    numbers = frame.with_columns(pl.col(pl.String).rank("dense"))  # not timed
    spearman = seconds(lambda: numbers.select(pl.all().rank()).corr())
    show("`dependence`, 1,000,000 x 50, polars", ours, "polars Spearman", spearman)


def wide(columns=5000):
    """Independent numbers, but for 50 curved pairs."""
    from scipy.stats import rankdata

    table = np.random.default_rng(0).normal(size=(1000, columns))
    table[:, 1:100:2] += 0.3 * table[:, :100:2] ** 2
    hgr.dependence(table[:, :400])
    started = time.perf_counter()
    found = hgr.dependence(table)
    related, ours = found.to_frame(significant=True).height, time.perf_counter() - started
    theirs = seconds(lambda: np.corrcoef(rankdata(table, axis=0).T), 4)
    job = f"`dependence`, 1,000 x {columns:,}, and its {related} related pairs"
    show(job, ours, "ranks and `corrcoef`", theirs)
    show("With every value", ours + seconds(lambda: found.values, 0), "the same", theirs)


def many_labels():
    rng = np.random.default_rng(0)
    labels = {
        f"c{j}": np.char.add("v", rng.integers(2000, size=6000).astype(str)) for j in range(200)
    }
    with tempfile.TemporaryDirectory() as name:
        file, page = Path(name, "table.csv"), Path(name, "report.html")
        pl.DataFrame(labels | {"y": rng.normal(size=6000)}).write_csv(file)
        ours = command_seconds(*HGR, "report", file, "-t", "y", "-o", page, budget=10)
    megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    job = "`hgr report -t y`, 200 columns of 2,000 labels"
    print(f"| {job} | {ours:.3g} s, {megabytes:.0f} MB | | | |")


def pair():
    import phik
    from dython.nominal import cramers_v
    from sklearn.feature_selection import mutual_info_regression

    rng = np.random.default_rng(1)
    for n in (1000, 1_000_000):
        x = rng.normal(size=n)
        y = x**2 + rng.normal(size=n)
        hgr.correlation(x, y)
        theirs = seconds(lambda x=x, y=y: phik.phik_from_array(x, y, num_vars=["x", "y"]))
        ours = seconds(lambda x=x, y=y: hgr.correlation(x, y))
        show(f"`correlation`, numbers, n = {n:,}", ours, "phik", theirs)
    for n, levels in ((1000, 10), (1_000_000, 1000)):
        x = rng.integers(levels, size=n)
        y = np.where(rng.random(n) < 0.5, x, rng.integers(levels, size=n))
        x, y = pd.Series(x.astype(str)), pd.Series(y.astype(str))
        ours = seconds(lambda x=x, y=y: hgr.correlation(x, y))
        theirs = seconds(lambda x=x, y=y: cramers_v(x, y))
        show(f"`correlation`, {levels:,} labels, n = {n:,}", ours, "dython", theirs)
    for rows, columns in ((1000, 10), (20_000, 50)):
        frame = mixed(rows, columns).with_columns(pl.col(pl.String).rank("dense"))
        x, y = frame.drop("c0").to_numpy(), frame["c0"].to_numpy()
        ours = seconds(lambda x=x, y=y: hgr.scan(x, y))
        theirs = min(seconds(partial(mutual_info_regression, x, y, n_jobs=j)) for j in (1, -1))
        show(f"`scan`, {rows:,} x {columns}", ours, "mutual_info_regression", theirs)


def modes():
    import prince
    from scipy.sparse import coo_array

    rng = np.random.default_rng(2)

    def pairs(n, rows, columns):
        place = rng.random(n)
        spread = (place + 0.15 * rng.normal(size=n)) % 1
        return (place * rows).astype(int), (spread * columns).astype(int)

    for n, levels, k in ((1000, 12, 2), (10_000_000, 1000, 10)):
        frame = pd.DataFrame(dict(zip("xy", pairs(n, levels, levels), strict=True)))

        def ours(frame=frame, k=k):
            return hgr.modes(hgr.crosstab(frame["x"], frame["y"]), k)

        def theirs(frame=frame, k=k):
            return prince.CA(k).fit(frame.groupby(["x", "y"]).size().unstack(fill_value=0))

        ours()
        job = f"`crosstab` and {k} `modes`, {n:,} pairs"
        show(job, seconds(ours), "pandas groupby + prince", seconds(theirs))
    table = coo_array((np.ones(5_000_000), pairs(5_000_000, 50_000, 20_000))).tocsr()
    started = time.perf_counter()
    memory = extra_megabytes(lambda: hgr.modes(table, 10))
    job = f"10 `modes`, sparse 50,000 x 20,000, 5,000,000 pairs (+{memory:.0f} MB)"
    print(f"| {job} | {time.perf_counter() - started:.3g} s | none | | |")


def plots():
    import matplotlib.pyplot as plt
    from dython.nominal import associations

    frame = mixed(1000, 30)
    as_pandas = frame.to_pandas()

    def theirs():
        associations(as_pandas, plot=False)["ax"].figure.savefig(BytesIO())
        plt.close("all")

    ours = seconds(lambda: hgr.dependence(frame).plot().savefig(BytesIO()), 3)
    show("Heat map from rows, 1,000 x 30", ours, "dython", seconds(theirs))


def report():
    script = (
        "import sys, pandas, dython.nominal as d;"
        "d.associations(pandas.read_csv(sys.argv[1]), plot=False, filename=sys.argv[2])"
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        file, page = folder / "table.csv", folder / "report.html"
        for rows, columns in ((1000, 10), (200_000, 30)):
            mixed(rows, columns).write_csv(file)
            ours = command_seconds(*HGR, "report", file, "-o", page)
            theirs = command_seconds(sys.executable, "-c", script, file, folder / "map.png")
            show(f"`hgr report`, {rows:,} x {columns}", ours, "dython's heat map alone", theirs)
        started = time.perf_counter()
        first = ["env", f"NUMBA_CACHE_DIR={folder}", *HGR, "report", "--example", "-o", page]
        subprocess.run(first, check=True, capture_output=True)
        job = "`hgr report --example`, first run, which compiles"
        print(f"| {job} | {time.perf_counter() - started:.3g} s | | | |")


def main():
    warnings.simplefilter("ignore")
    run_jobs(matrix, large_matrix, wide, many_labels, pair, modes, plots, report)


if __name__ == "__main__":
    main()
