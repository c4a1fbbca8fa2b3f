"""Plots, frames and text of results in a forked process, where polars has lost its threads."""

import multiprocessing
import sys

import numpy as np
import polars as pl
import pytest

import hgr

SHOWN = ["plot", "plot_effects", "plot_scree", "effects", "to_frame", "views_frame", "__repr__"]
SECONDS = 20


def results():
    """One of each kind of result, by name."""
    penguins = hgr.example().sort("species")  # starts polars' own threads
    x, y = penguins.drop("species"), penguins["species"]
    pair = hgr.correlation(y, penguins["body_mass_g"])
    modes = hgr.modes(hgr.crosstab(y, penguins["island"]))
    bound = hgr.minimum_correlation(penguins.select("island", "sex", "species"), "species")
    common = hgr.CommonFeatures(2, ["bill*", "sex"], numeric="linear").fit(penguins)
    copies = np.random.default_rng(0).integers(3, size=(200, 50))
    genotypes, trait = hgr.Genotypes.from_array(copies), copies[:, 7] == 1
    return {
        "correlation": pair,
        "function": pair.f,
        "crosstab": modes.table,
        "modes": modes,
        "points": modes.rows,
        "dependence": hgr.dependence(penguins),
        "scan": hgr.scan(penguins.with_columns(constant=1), "species"),
        "selection": hgr.select(penguins, "species", 4),
        "numeric selection": hgr.select(penguins, "body_mass_g", 3),
        "path": hgr.lasso_path(penguins, "body_mass_g", 5),
        "classifier": hgr.fit_classifier(penguins, "species"),
        "estimator": hgr.RenyiClassifier(pairs=[("sex", "island")]).fit(x, y),
        "common": common,
        "components": common.summary_,
        "local": hgr.local_common_information(penguins.select("species", "island", "sex")),
        "wyner": hgr.wyner([[0.4, 0.1], [0.1, 0.4]]),
        "bound": bound,
        "joint": bound.joint(),
        "gaussian": hgr.gaussian_minimum([0, 0], [[1, 0.5], [0.5, 1]]),
        "marginals": hgr.marginals(penguins),
        "schema": hgr.marginals(penguins).schema,
        "SNP scan": hgr.scan(genotypes, trait),
        "SNP selection": hgr.select(genotypes, trait, 1),
    }


def outcome(call):
    """What the call does in a child process."""

    def child():
        try:
            call()
        except hgr.InputError as error:
            sys.exit(2 if "forked process" in str(error) else 1)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(SECONDS)
    ended = {0: "works", 2: "refuses", None: "hangs"}.get(process.exitcode, "fails")
    process.kill()
    return ended


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_results_are_shown_or_refused_and_never_hang():
    import matplotlib.figure  # noqa: F401  # once, and not in every child

    found, penguins = results(), hgr.example()
    calls = {
        f"{name}.{method}": getattr(result, method)
        for name, result in found.items()
        for method in SHOWN
        if hasattr(result, method)
    }
    calls["scores"] = lambda: found["common"].plot(penguins, color="species")
    calls["lazy"] = lambda: hgr.dependence(penguins.lazy().filter(pl.col("year") > 2007))
    others = {name: end for name, call in calls.items() if (end := outcome(call)) != "works"}
    assert set(others.values()) == {"refuses"}, others
    assert all(name.startswith(("SNP", "lazy")) for name in others), others
