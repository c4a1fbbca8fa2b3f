"""After a fork, work on genotypes gives the parent's answer or is refused. It never hangs."""

import multiprocessing
import sys

import numpy as np
import polars as pl
import pytest

import hgr
from hgr.genome.export import write_scores

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]


def outcome_in_child(call, expected):
    def run():
        try:
            sys.exit(0 if repr(call()) == expected else 4)
        except hgr.InputError as error:
            sys.exit(3 if "forked process" in str(error) else 4)

    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    child.join(15)
    outcome = {0: "works", 3: "refused", None: "hangs"}.get(child.exitcode, "differs")
    child.kill()
    return outcome


def calls_on(bed, copies, y):
    """What must work in a forked process, and what may be refused there."""
    ids = [f"p{i}" for i in range(len(y))]
    ages = pl.DataFrame({"IID": ids, "age": np.arange(len(y)) % 47})
    g = hgr.read_genotypes(bed, covariates=ages)
    plain, few = hgr.read_genotypes(bed), hgr.read_genotypes(bed)[:, :5]
    scan, selection = hgr.scan(g), hgr.select(g, k=2)
    by_class = hgr.select(g, np.array(["a", "b", "c"])[copies[:, 7].astype(int)], 2)
    path, selector = hgr.lasso_path(g), hgr.RenyiSelector(k=2).fit(plain, y)
    working = {
        "from_array": lambda: hgr.Genotypes.from_array(copies).variants.rows()[:9],
        "by ID": lambda: g[::2, ["rs7", "rs3"]].variants.rows(),
        "by mask": lambda: g[y > 0, np.arange(g.shape[1]) > 4].to_numpy().sum(),
        "rules": lambda: hgr.scan(g.with_rules(min_maf=0.3, min_person_call_rate=0.5)),
        "no components": lambda: g.principal_components(0).rows(),
        "as a table": lambda: hgr.dependence(few),
        "scan": lambda: hgr.scan(g),
        "scan with an array": lambda: hgr.scan(g, y, ages["age"].to_numpy()).summary(),
        "scan's parts": lambda: (scan.to_frame().rows(), scan.columns, scan.left_out),
        "selection's plot": lambda: selection.plot(),
        "path": lambda: hgr.lasso_path(g),
        "path's parts": lambda: (path.to_frame().rows(), path.plot()),
        "select": lambda: hgr.select(g, k=2),
        "selection's parts": lambda: (selection.to_frame().rows(), selection.effects().rows()),
        "classes": lambda: (by_class.to_frame().rows(), by_class.effects().rows()),
        "selector": lambda: hgr.RenyiSelector(k=2).fit(plain, y).get_feature_names_out(),
        "save": lambda: hgr.save(selection, bed.with_suffix(".hgr")),
        "load": lambda: hgr.load(bed.with_suffix(".hgr")),
    }
    refusable = {
        "read": lambda: hgr.read_genotypes(bed),
        "components": lambda: g.principal_components(2).shape,
        "covariates by ID": lambda: hgr.scan(g, y, ages),
        "scan's plot": lambda: scan.plot(),
        "predict": lambda: selection.predict(g),
        "transform": lambda: selector.transform(plain),
        "write_scores": lambda: write_scores(selection.panel, selection.coefficients, bed),
    }
    return working, refusable


def test_genotypes_after_a_fork(write_plink, draw):
    copies = draw(300, 60)
    y = copies[:, 7] + copies[:, 30] + np.random.default_rng(0).normal(size=300) - 2
    bed = write_plink(copies, trait=y, sex=[1, 2] * 150, chromosome=[1] * 50 + [23] * 10)
    working, refusable = calls_on(bed, copies, y)
    for name, call in (working | refusable).items():
        allowed = ("works",) if name in working else ("works", "refused")
        assert outcome_in_child(call, repr(call())) in allowed, name
