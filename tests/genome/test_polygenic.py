"""`hgr.fit` on genotypes, against the simulated truth and an exact ridge."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import hgr
from hgr.polygenic import fit as fitting

N = 1200


@pytest.fixture(autouse=True)
def few_passes(monkeypatch):
    monkeypatch.setattr(fitting, "_PASSES", (100, 100))


def r2(a, b):
    return np.corrcoef(a, b)[0, 1] ** 2


def noise(n, seed=1):
    return np.random.default_rng(seed).normal(size=n)


def test_many_small_effects_are_fitted_as_well_as_by_the_true_ridge(draw):
    copies = draw(3 * N, 600, missing=0.02)
    z = np.nan_to_num((copies - np.nanmean(copies[:N], 0)) / np.nanstd(copies[:N], 0))
    y = z @ noise(600, 2) / 600**0.5 + noise(3 * N)
    genotypes = hgr.Genotypes.from_array(copies)
    model = hgr.fit(genotypes[:N], y[:N])
    ridge = z[N:] @ np.linalg.solve(z[:N].T @ z[:N] + 600 * np.eye(600), z[:N].T @ y[:N])
    predicted = model.predict(genotypes[N:])
    assert r2(predicted, ridge) > 0.93
    assert r2(predicted, y[N:]) > r2(ridge, y[N:]) - 0.02
    assert model.r2 == pytest.approx(r2(predicted, y[N:]), abs=0.07)
    assert model.converged


def test_a_few_effects_of_any_pattern_beside_covariates_and_outliers(draw):
    copies, age = draw(2 * N, 300, 0.25, 0.45), 1e6 + 10 * noise(2 * N, 3)
    copies[:, 8] = copies[:, 7]
    age += 5 * copies[:, 20]  # which has no effect of its own
    genetic = (copies[:, 7] == 2) + 0.7 * (copies[:, 150] == 1) + 0.4 * copies[:, 299]
    y = genetic + age / 10 + noise(2 * N)
    y[:5] += [30, -30, 20, -20, 40]
    genotypes = hgr.Genotypes.from_array(copies)
    model = hgr.fit(genotypes[:N], y[:N], covariates={"age": age[:N]})
    top = dict(model.to_frame(4).select("id", "pattern").rows())
    assert top["snp150"] == "over-dominant"
    assert top["snp299"] == "additive"
    assert top.get("snp7", top.get("snp8")) == "recessive"
    new, given = genotypes[N:], {"age": age[N:]}
    errors = model.predict(new, given) - (genetic + age / 10)[N:]
    assert np.sqrt(np.mean(errors**2)) < 0.22
    parts = model.explain(new, given)
    assert parts.columns == ["(intercept)", "chromosome 0", "(covariates)"]
    assert_allclose(parts.sum_horizontal(), model.predict(new, given))
    model.plot_explanation(new, 0, given), model.plot()


def test_the_carriers_of_a_rare_large_effect_are_no_outliers(draw):
    copies = draw(N, 100)
    copies[:, 30] = np.arange(N) % 80 == 0
    genotypes = hgr.Genotypes.from_array(copies)
    predicted = hgr.fit(genotypes, 1e-9 * (8 * copies[:, 30] + noise(N))).predict(genotypes)
    assert predicted[::80].mean() == pytest.approx(8e-9, rel=0.1)


def test_the_long_tail_of_a_skewed_trait_is_no_outliers(draw):
    """As a metabolite that takes two enzymes: next to nothing in three quarters of the lines."""
    copies = 2.0 * (draw(600, 100, 0.29, 0.3) > 0)
    y = copies[:, 5] * copies[:, 60] * np.exp(noise(600) / 2) + 0.01 * noise(600, 4)
    genotypes, causes = hgr.Genotypes.from_array(copies), copies[200:, [5, 60]].sum(axis=1)
    predicted = hgr.fit(genotypes[:200], y[:200]).predict(genotypes[200:])
    assert np.corrcoef(predicted, causes)[0, 1] > 0.9
    assert np.polyfit(predicted, y[200:], 1)[0] == pytest.approx(1, abs=0.3)


def test_noise_predicts_nothing(draw):
    genotypes = hgr.Genotypes.from_array(draw(N, 1000))
    model = hgr.fit(genotypes[:600], noise(600))
    assert model.r2 < 0.01
    assert model.predict(genotypes[600:]).std() < 0.12


def test_cases_get_their_true_risks(draw):
    copies, sex = draw(4 * N, 200), np.arange(4 * N) % 2
    risks = expit((copies[:, :10] - copies[:, :10].mean(0)) @ (0.5 * noise(10)) + 2 * sex - 3)
    status = np.where(np.random.default_rng(5).random(4 * N) < risks, "sick", "healthy")
    genotypes, old, new = hgr.Genotypes.from_array(copies), slice(3 * N), slice(3 * N, None)
    model = hgr.fit(genotypes[old], status[old], covariates={"sex": sex[old]})
    predicted = model.predict(genotypes[new], {"sex": sex[new]})
    assert model.classes == ("healthy", "sick")
    assert np.abs(predicted - risks[new]).mean() < 0.03
    assert model.auc == pytest.approx(roc_auc_score(status[old], risks[old]), abs=0.015)
    assert_allclose(
        expit(model.explain(genotypes[new], {"sex": sex[new]}).sum_horizontal()), predicted
    )


def test_few_cases_among_rare_alleles_give_nobody_a_high_risk(draw):
    genotypes = hgr.Genotypes.from_array(draw(2 * N, 1000, 0.005, 0.03))
    model = hgr.fit(genotypes[:N], np.arange(N) % 50 == 0)
    assert model.predict(genotypes[N:]).max() < 0.15


def test_threads_change_nothing_and_the_counted_allele_only_the_draws(draw):
    copies = draw(300, 150, 0.1, 0.4)
    y = copies[:, 3] + noise(300)
    try:
        hgr.set_threads(1)
        plain = hgr.fit(genotypes := hgr.Genotypes.from_array(copies), y).predict(genotypes)
    finally:
        hgr.set_threads(None)
    turned = hgr.Genotypes.from_array(2 - copies)
    assert_allclose(hgr.fit(genotypes, y).predict(genotypes), plain, atol=1e-12)
    assert r2(hgr.fit(turned, y).predict(turned), plain) > 0.99


def test_several_files_and_some_of_their_people(draw, write_plink):
    copies = draw(500, 100)
    y = np.where(np.arange(500) % 7, copies[:, 10] - copies[:, 90] + 0.1 * noise(500), np.nan)
    ids = [f"rs{j}" for j in range(100)]
    files = [
        write_plink(copies[:, part], f"chr{k}", chromosome=k, ids=ids[part])
        for k, part in ((1, slice(70)), (2, slice(70, None)))
    ]
    parts = hgr.fit(genotypes := hgr.read_genotypes(files), y).explain(genotypes)
    for name, truth in ("chromosome 1", copies[:, 10]), ("chromosome 2", -copies[:, 90]):
        assert (parts[name] - truth).std() < 0.03


@pytest.mark.parametrize("k", [None, 1])
def test_a_new_cohort_is_projected_on_the_components(write_plink, k, tmp_path):
    random, group = np.random.default_rng(0), np.arange(800) % 2
    frequencies = random.uniform(0.3, 0.5, 500) + 0.2 * group[:, None] * random.choice([-1, 1], 500)
    copies = random.binomial(2, frequencies).astype(float)
    y = 3 * group + 0.3 * noise(800)
    study = hgr.read_genotypes(write_plink(copies[:600]), pcs=2)
    hgr.save(hgr.fit(study, y[:600], k), tmp_path / "model.hgr")
    model = hgr.load(tmp_path / "model.hgr")
    own = model.panel.match(study).covariates
    assert_allclose(own, study.principal_components(2)[:, 2:].to_numpy(), atol=0.02)
    # All of one population, with the other allele counted and a fifth of the SNPs gone.
    cohort = hgr.read_genotypes(write_plink(2 - copies[601::2], "cohort", a1="G", a2="A"))
    kept = np.union1d(np.flatnonzero(np.arange(500) % 5), cohort.places_of(model.columns[:1]))
    with pytest.warns(hgr.UnseenLevelWarning) if k is None else np.errstate():
        assert model.predict(cohort[:, kept]).mean() == pytest.approx(3, abs=0.2)


def test_too_few_people_or_cases_are_refused_and_more_classes_get_a_selection(draw):
    copies = draw(200, 20)
    genotypes = hgr.Genotypes.from_array(copies)
    with pytest.raises(hgr.InputError, match="5 in each class"):
        hgr.fit(genotypes, np.arange(200) < 3)
    assert hgr.fit(genotypes, np.array(["a", "b", "c"])[copies[:, 4].astype(int)]).columns == [
        "snp4"
    ]
