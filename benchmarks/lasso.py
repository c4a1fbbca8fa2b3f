"""The lasso path beside adelie: `python -m benchmarks.lasso [job ...]`.

ADELIE_PYTHON names the Python of an environment that has adelie; without it only hgr is timed.
Simulated files are kept in HGR_SCRATCH (by default a temporary folder). `huge` and `cluster` write
7.5 GB there, and run only when named.
"""

import os
import subprocess
import sys
import tempfile
import threading
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import scipy.sparse
from scipy.stats import rankdata

import hgr
from benchmarks.harness import run_jobs, seconds, show
from benchmarks.simulate import trait, write_genotypes
from hgr.base.threads import spans
from hgr.cluster import connect
from hgr.genome.study import make_study

PEER = os.environ.get("ADELIE_PYTHON")
# People, SNPs, missing share, causal SNPs, and the last penalty over the first for hgr and for
# adelie: their penalties differ in form, so each has the ratio that ends near the same size.
STUDIES = {
    "sparse": (10_000, 100_000, 0, 100, 0.119, 0.1255),
    "missing": (10_000, 100_000, 0.02, 100, 0.127, None),
    "polygenic": (10_000, 100_000, 0, 5000, 0.2, 0.151),
    "small": (2000, 20_000, 0, 30, 0.095, 0.098),
    "huge": (10_000, 3_000_000, 0, 100, 0.1545, None),
}


def adelie(folder, **job):
    np.savez(
        folder / "job.npz", **{"coding": "genotypes", "storage": "files", "matched": True} | job
    )
    script = Path(__file__).with_name("adelie_peer.py")
    subprocess.run([PEER, script, folder / "job.npz", folder / "result.npz"], check=True)
    return dict(np.load(folder / "result.npz"))


def compare(label, ours, name, peer):
    """At adelie's default tolerance and at hgr's gap. Its conversion of the input is left out."""
    for tol, solving, gap in peer["runs"][[0, -1]]:
        ending = f"{peer['n_active'][-1]:,} active, tol {tol:.0e}, gap {gap:.0e}"
        show(label, ours, f"{name} ({ending}; {peer['converting']:.2g} s converting)", solving)


def simulated(folder, n, p, missing=0):
    prefix = folder / f"g{n}_{p}_{missing}"
    if not Path(f"{prefix}.fam").exists():
        write_genotypes(prefix, n, p, missing)
    return Path(f"{prefix}.bed")


def with_own_megabytes(job):
    """The job's result, and the process's peak resident memory outside mapped files (Linux)."""
    peak, ended = 0, threading.Event()

    def watch():
        nonlocal peak
        while not ended.wait(0.005):
            status = Path("/proc/self/status").read_text()
            peak = max(peak, int(status.split("RssAnon:")[1].split()[0]) / 1024)

    threading.Thread(target=watch).start()
    try:
        return job(), peak
    finally:
        ended.set()


def largest_gap(path, genotypes, y, covariates):
    """The largest relative duality gap, from the predictions and a plain sum over every SNP."""
    study = make_study(genotypes, y, covariates)
    residuals = y[:, None] - path.predict(genotypes, covariates)
    weights, worst = path.weights[study.columns], np.ones(len(path.penalties))
    for span in spans(len(weights), 20_000):
        part = study.design.keep(np.arange(span.start, span.stop))
        sums = part.sums(residuals, digits=3).reshape(part.n_columns, 4, -1)
        norms = np.linalg.norm(part.contrasts @ sums, axis=1) / len(y)
        worst = np.maximum(worst, (norms / weights[span, None]).max(axis=0) / path.penalties)
    squares, products = (residuals**2).mean(axis=0), y @ residuals / len(y)
    primal = squares / 2 + path.penalties * (path.norms @ path.weights[path.positions])
    return (1 - (products / worst - squares / (2 * worst**2)) / primal).max()


def study(folder, name):
    """The .bed, the trait, the covariates, and the job from the file to the path."""
    n, p, missing, causal, ratio, _ = STUDIES[name]
    bed = simulated(folder, n, p, missing)
    y, covariates = trait(hgr.read_genotypes(bed).design, causal)[0], None
    if missing:
        covariates = np.random.default_rng(1).normal(size=(n, 10))
        y = y + covariates.sum(axis=1) / 10

    def job(**options):
        return hgr.lasso_path(hgr.read_genotypes(bed), y, 100, ratio, covariates, **options)

    return bed, y, covariates, job


def genome(folder, name):
    bed, y, covariates, job = study(folder, name)
    path, megabytes = with_own_megabytes(job)
    ours = min(seconds(job), seconds(job))
    label = f"{name}, {len(y):,} x {len(path.weights):,}, {path.n_active[-1]:,} SNPs at the end"
    gap = largest_gap(path, hgr.read_genotypes(bed), y, covariates)
    print(f"{label}: {ours:.3g} s, {megabytes:.0f} MB beside the file, largest gap {gap:.1e}")
    if PEER and (ratio := STUDIES[name][-1]):
        for storage in ("files", "sparse"):
            peer = adelie(folder, bed=str(bed), y=y, min_ratio=ratio, storage=storage)
            compare(label, ours, f"adelie on {storage}", peer)


def cluster(folder):
    """The variants' names are read beforehand; the workers count, filter and sweep the calls."""
    bed, y, *_ = study(folder, "huge")
    genotypes, ratio, times = hgr.read_genotypes(bed), STUDIES["huge"][4], []
    for workers in (1, 2):
        with connect(workers=workers, threads=1) as client:
            job = partial(hgr.lasso_path, genotypes, y, 100, ratio, client=client)
            job(max_active=1)  # the workers load their kernels
            times.append(min(seconds(job, 0) for _ in range(3)))
    show("huge, two single-threaded workers", times[1], "one worker", times[0])


def mixed_table(n, p, levels=10, numeric=0):
    """Correlated columns, of which all but the first `numeric` are labels, and a target."""
    rng = np.random.default_rng(0)
    shared = rng.normal(size=n)
    values = 0.5 * shared + rng.normal(size=(p, n))
    edges = np.quantile(values[0], np.arange(1, levels) / levels)
    values[numeric:] = np.searchsorted(edges, values[numeric:])
    y = np.sin(values[:: max(p // 10, 1)]).sum(axis=0) + 3 * rng.normal(size=n)
    names = [f"level{i}" for i in range(levels)]
    labels = pl.Series(names, dtype=pl.Enum(names))
    frame = pl.DataFrame(
        {f"x{j}": x if j < numeric else labels[x.astype(int)] for j, x in enumerate(values)}
    )
    return frame, y, values.T, np.where(np.arange(p) < numeric, 0, levels)


def tables(folder):
    for n, p, numeric, ratio in (
        (1_000_000, 50, 0, 1e-3), (1_000_000, 50, 25, 1e-3), (1000, 10, 5, 1e-3),
        (1000, 5000, 0, 0.3), (1000, 5000, 2500, 0.3),
    ):  # fmt: skip
        frame, y, values, levels = mixed_table(n, p, numeric=numeric)
        path = hgr.lasso_path(frame, y, min_ratio=ratio)
        ours = seconds(lambda: hgr.lasso_path(frame, y, min_ratio=ratio))  # noqa: B023
        one_row = seconds(lambda: path.predict(frame[:1]), 0.2)  # noqa: B023
        label = f"{n:,} x {p:,}, {numeric:,} numeric, {path.n_active[-1]} active"
        coded = seconds(lambda: hgr.lasso_path(values, y, min_ratio=ratio))  # noqa: B023
        print(f"{label}: {ours:.3g} s, from adelie's array {coded:.3g} s; one row {one_row:.2g} s")
        if PEER:
            peer = adelie(folder, coding="table", table=values, levels=levels, y=y, min_ratio=ratio)
            compare(label, ours, "adelie one_hot", peer)


def auc(scores, y):
    """For each column of `scores`."""
    cases = y.sum()
    return (y @ rankdata(scores, axis=0) - cases * (cases + 1) / 2) / (cases * (len(y) - cases))


def predicted(design, peer, coding):
    """adelie's predictions [person, penalty], and a function from a penalty to its SNPs."""
    betas = scipy.sparse.csr_array((peer["data"], peer["indices"], peer["indptr"]))
    used, width = np.unique(betas.indices), 1 if coding == "additive" else 2
    copies = design.codes(used // width).T
    features = copies if width == 1 else copies == 1 + used % 2
    return features @ betas[:, used].toarray().T, lambda k: np.unique(betas[[k]].indices // width)


def accuracy(folder, n=10_000, p=20_000, causal=60, seeds=range(4)):
    """Each method picks its penalty on 2,000 more people, and is scored on 8,000 others."""
    everyone = hgr.read_genotypes(simulated(folder, 2 * n, p))
    design, (fit, pick, test) = everyone.design, np.split(np.arange(2 * n), [n, n + n // 5])
    bed = folder / "fitted.bed"
    bed.write_bytes(b"\x6c\x1b\x01" + design.raw_bytes(np.arange(p))[:, : n // 4].tobytes())

    def judge(predictions, active, y, snps):
        best = auc(predictions[pick], y[pick]).argmax()
        assert best < 99, "the path ended too soon"
        # A causal SNP is found if one of the first to be chosen is in linkage with it.
        first = active(min(k for k in range(100) if len(active(k)) >= 2 * causal))
        linkage = np.corrcoef(design.codes(snps), design.codes(first))[:causal, causal:] ** 2
        found = np.isin(snps, first).sum(), (linkage.max(axis=1) > 0.5).sum()
        return *found, auc(predictions[test], y[test])[best], len(active(best))

    print("| Trait | Method | Causal SNPs | Or a partner | Held-out AUC | SNPs used |")
    for kind in ("mixed", "additive"):
        rows = {}
        for seed in seeds:
            y, snps = trait(design, causal, 0.5, kind == "additive", prevalence=0.3, seed=seed)
            path = hgr.lasso_path(everyone.take(fit), y[fit], min_ratio=0.1)
            used = np.array([int(name.removeprefix("rs")) for name in path.features])
            scores = judge(path.predict(everyone), lambda k: used[path.norms[k] > 0], y, snps)  # noqa: B023
            rows.setdefault("hgr", []).append(scores)
            for coding in ("genotypes", "additive") if PEER else ():
                peer = adelie(
                    folder, bed=str(bed), y=y[fit], min_ratio=0.08, coding=coding, matched=False
                )
                scores = judge(*predicted(design, peer, coding), y, snps)
                rows.setdefault(f"adelie, {coding}", []).append(scores)
        for method, scores in rows.items():
            exact, near, area, size = np.mean(scores, axis=0)
            print(f"| {kind} | {method} | {exact:.1f} | {near:.1f} | {area:.3f} | {size:.0f} |")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(os.environ.get("HGR_SCRATCH", scratch))
        jobs = {name: partial(genome, folder, name) for name in STUDIES}
        jobs |= {job.__name__: partial(job, folder) for job in (tables, accuracy, cluster)}
        for name, job in jobs.items():
            job.__name__ = name
        run_jobs(*(jobs[name] for name in jobs if sys.argv[1:] or name not in ("huge", "cluster")))


if __name__ == "__main__":
    main()
