"""The mixed model against dense linear algebra, and on traits whose causes are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import hgr
from hgr.genome.structure import families

N, P = 600, 1500
CHROMOSOME = np.arange(P) * 10 // P + 1
FAMILY = np.arange(N) // 6


@pytest.fixture(scope="module")
def siblings():
    rng = np.random.default_rng(0)
    parents = rng.random((4, N // 6, P)) < rng.uniform(0.15, 0.85, P)
    parents = parents[:, FAMILY].astype(float)
    first, second = rng.random((2, N, P // 30)).repeat(30, axis=2) < 0.5
    return np.where(first, parents[0], parents[1]) + np.where(second, parents[2], parents[3])


@pytest.fixture
def genotypes(siblings, write_plink):
    return hgr.read_genotypes(write_plink(siblings, chromosome=CHROMOSOME))


def heritable(copies, seed):
    """With causes on the odd chromosomes alone."""
    rng = np.random.default_rng(seed)
    genetic = copies @ (rng.normal(size=P) * (CHROMOSOME % 2))
    return stats.zscore(genetic) + rng.normal(size=len(copies))


def reared(seed):
    rng = np.random.default_rng(seed)
    return 0.7 * rng.normal(size=N)[FAMILY] + rng.normal(size=N)


def test_kinship_products_equal_the_dense_matrix(write_plink, draw):
    copies = draw(301, 701, missing=0.03)
    chromosome = np.arange(701) // 200 + 1
    people = np.random.default_rng(0).permutation(301)[:250]
    kinship = hgr.read_genotypes(write_plink(copies, chromosome=chromosome))[
        people
    ].background.kinship
    z = copies[people]
    z = stats.zscore(np.where(np.isnan(z), np.rint(np.nanmean(z, axis=0)), z))
    vectors = np.random.default_rng(1).normal(size=(5, 250))
    for vector, part, found in zip(
        vectors, range(-1, 4), kinship.times(vectors, np.arange(-1, 4)), strict=True
    ):
        rest = z[:, chromosome != part + 1]
        assert_allclose(found, rest @ (vector @ rest) / rest.shape[1], atol=5e-4)


def test_heritability_and_effects_against_generalised_least_squares(genotypes, siblings):
    age = np.random.default_rng(5).normal(size=N)
    trait, z = heritable(siblings, 1) + age, stats.zscore(siblings)
    scan = hgr.scan(genotypes, trait, age)
    free = np.linalg.svd(np.column_stack([np.ones(N), age]))[0][:, 2:]
    y, z, g = free.T @ trait, free.T @ z, free.T @ siblings
    values, vectors = np.linalg.eigh(z @ z.T / P)

    def deviance(h):
        spectrum = h * values + 1 - h
        return len(y) * np.log((y @ vectors) ** 2 @ (1 / spectrum)) + np.log(spectrum).sum()

    h = optimize.minimize_scalar(deviance, bounds=(0, 0.99)).x
    error = np.sqrt(2e-4 / (deviance(h + 0.01) + deviance(h - 0.01) - 2 * deviance(h)))
    assert scan.heritability.value == pytest.approx(h, abs=0.03)
    assert scan.heritability.standard_error == pytest.approx(error, rel=0.2)
    own = CHROMOSOME == 3
    inverse = np.linalg.inv(h * z[:, ~own] @ z[:, ~own].T / np.sum(~own) + (1 - h) * np.eye(N - 2))
    information = np.sum(g[:, own] * (inverse @ g[:, own]), axis=0)
    beta = y @ inverse @ g[:, own] / information
    errors = np.sqrt((y @ inverse @ y - beta**2 * information) / (N - 3) / information)
    assert np.corrcoef(scan.estimates[0, own] / scan.estimates[1, own], beta / errors)[0, 1] > 0.998
    assert_allclose(scan.estimates[1, own], errors, rtol=0.08)
    assert "a mixed model is used" in " ".join(scan.notes) and "heritability" in scan.summary()


@pytest.mark.parametrize("kind", ["numbers", "cases", "classes"])
def test_chromosomes_with_no_cause_are_not_inflated(genotypes, siblings, kind):
    cuts = {"numbers": None, "cases": [1.2], "classes": [-0.5, 1]}[kind]
    traits = [heritable(siblings, seed) for seed in range(4)]
    if cuts:
        traits = [np.array(list("abc"))[np.digitize(trait, cuts)] for trait in traits]

    def inflation(mixed):
        p = [hgr.scan(genotypes, t, mixed=mixed).p_values[CHROMOSOME % 2 == 0] for t in traits]
        return stats.chi2.isf(np.median(p), 1) / stats.chi2.median(1)

    assert 0.85 < inflation(None) < 1.12
    assert inflation(False) > 1.2


def test_risks_that_differ_by_ancestry_make_no_hit(write_plink):
    rng, group = np.random.default_rng(0), np.arange(1200) % 2
    frequencies = special.expit(rng.normal(-1.5, 1, (2, P)))
    bed = write_plink(rng.binomial(2, frequencies[group]), chromosome=CHROMOSOME)
    ill = rng.random(1200) < np.where(group, 0.3, 0.02)
    classes = np.array(["well", "a", "b"])[ill * rng.integers(1, 3, 1200)]
    genotypes = hgr.read_genotypes(bed)
    for scan in (hgr.scan(genotypes, ill), hgr.scan(genotypes, classes, group, mixed=False)):
        assert np.nanmin(scan.p_values) > 1e-5
        assert np.mean(scan.p_values < 0.01) < 0.016


def test_slight_structure_is_found_where_it_bears_on_the_trait(write_plink):
    rng, group = np.random.default_rng(0), np.arange(2000) % 2
    frequencies = rng.uniform(0.2, 0.8, P) + rng.normal(0, 0.015, (2, P))
    genotypes = hgr.read_genotypes(
        write_plink(rng.binomial(2, frequencies[group]), chromosome=CHROMOSOME)
    )
    assert hgr.scan(genotypes, group + rng.normal(size=2000)).heritability is not None


def test_unrelated_people_need_no_mixed_model(write_plink, draw):
    copies = draw(N, P // 3).repeat(3, axis=1)  # in complete linkage, three at a time
    genotypes = hgr.read_genotypes(write_plink(copies, chromosome=CHROMOSOME))
    assert hgr.scan(genotypes, heritable(copies, 0)).heritability is None
    assert hgr.scan(genotypes, heritable(copies, 0), mixed=True).heritability.value > 0.3
    with pytest.raises(hgr.InputError, match="needs 200 common"):
        hgr.scan(hgr.Genotypes.from_array(copies[:, :50]), copies[:, 60], mixed=True)


def test_order_coding_and_the_choice_of_snps_change_nothing(genotypes, siblings, write_plink):
    trait = heritable(siblings, 2)
    people = [f"p{i}" for i in range(N)][::-1]
    turned = write_plink(2 - siblings[::-1], "turned", chromosome=CHROMOSOME, people=people)
    part = hgr.scan(hgr.read_genotypes(turned, chromosomes="2-3"), trait[::-1])
    whole = hgr.scan(genotypes, trait).log10_p
    assert_allclose(part.log10_p, whole[np.isin(CHROMOSOME, (2, 3))], atol=0.01)


def test_families_are_found_from_the_calls(genotypes):
    found = families(genotypes.background.kinship, np.arange(N))
    assert len(set(zip(found, FAMILY, strict=True))) <= len(set(FAMILY)) + 2
    assert len(set(found)) > 90


def test_a_selection_takes_the_cause_and_nothing_of_rearing(genotypes, siblings):
    assert not any(hgr.select(genotypes, reared(seed)).columns for seed in range(5))
    trait = reared(0) + 1.5 * (siblings[:, 700] == 1)
    assert hgr.select(genotypes, trait).columns == ["rs700"]
    assert len(hgr.select(genotypes, trait, k=3).columns) == 3


def test_a_selection_finds_a_cause_that_its_neighbour_hides(siblings, write_plink):
    copies, rng = siblings.copy(), np.random.default_rng(3)
    copies[:, 701] = np.where(rng.random(N) < 0.6, copies[:, 700], copies[:, 701])
    hidden = -np.polyfit(copies[:, 701], copies[:, 700], 1)[0]
    trait = reared(0) + 2 * (copies[:, 700] + hidden * copies[:, 701])
    genotypes = hgr.read_genotypes(write_plink(copies, chromosome=CHROMOSOME))
    assert hgr.scan(genotypes, trait).p_values[701] > 1e-3
    assert hgr.select(genotypes, trait).columns == ["rs700", "rs701"]


def test_credible_sets_among_relatives_follow_generalised_least_squares(siblings, write_plink):
    copies, rng = siblings.copy(), np.random.default_rng(3)
    for j in 751, 752, 753:  # they differ from the cause in whole families
        copies[:, j] = np.where(rng.random(N)[FAMILY] < 0.05, copies[:, j], copies[:, 750])
    genotypes = hgr.read_genotypes(write_plink(copies, chromosome=CHROMOSOME))
    z = stats.zscore(copies[:, CHROMOSOME != 6])
    root = np.linalg.cholesky(4 * z @ z.T / z.shape[1] + np.eye(N))
    whitened = np.linalg.solve(root, np.column_stack([np.ones(N), copies[:, 750:754]]))
    errors = []
    for noise in rng.normal(size=(6, N)):
        y = 1.2 * copies[:, 750] + root @ noise
        fits = [np.linalg.lstsq(whitened[:, [0, j]], np.linalg.solve(root, y)) for j in range(1, 5)]
        exact = special.softmax([-fit[1][0] / 2 for fit in fits])
        (found,) = hgr.select(genotypes, y, k=1).credible_sets.values()
        errors.append(np.abs([found.get(f"rs{j}", 0) for j in range(750, 754)] - exact).max())
    assert np.mean(errors) < 0.08  # least squares errs by 0.21


def test_noisy_folds_do_not_overrule_a_significant_locus(genotypes, siblings, monkeypatch):
    monkeypatch.setattr("hgr.selection.validation.Curve.worthwhile_size", lambda _: 0)
    assert hgr.select(genotypes, reared(0) + 1.5 * (siblings[:, 700] == 1)).columns == ["rs700"]


def test_the_mice(public_data):
    folder = public_data / "genotypes/mice"
    mice = hgr.read_genotypes(folder / "mice", phenotypes=folder / "mice_phenotypes.csv")
    assert np.nanmin(hgr.scan(mice, "Obesity.EndNormalBW").p_values) > 5e-8
    lead = hgr.scan(mice, "albino").loci().row(0, named=True)
    assert (lead["id"], lead["pattern"]) == ("rs6180537", "recessive")
