import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import hgr
from hgr.core.values import Labels, as_labels
from hgr.genome.pca import informative_snps
from hgr.genome.study import make_study


@pytest.mark.parametrize(
    ("codes", "kept"),
    [([1, 2, 0, -9], [1, 2]), ([0, 1, -9, "NA"], [0, 1]), ([0, 1, 2, 2.5], [0, 1, 2, 2.5])],
)
def test_phenotype_codes(write_plink, draw, codes, kept):
    study = make_study(hgr.read_genotypes(write_plink(draw(400, 3), trait=codes * 100)))
    labels = as_labels(study.target)
    assert [labels.names[i] for i in labels.index] == kept * 100
    assert isinstance(study.target, Labels) == (len(kept) == 2)


def test_every_drop_is_counted_with_its_reason(write_plink, draw):
    copies = draw(500, 20)
    copies[::5, 0] = np.nan
    copies[:, 1] = np.arange(500) % 25 == 20
    copies[:, 2] = 0
    copies[9, 3:] = np.nan
    trait, age = np.random.default_rng(1).normal(size=(2, 500))
    trait[:3], age[2:7] = np.nan, np.nan
    bed = write_plink(copies)
    genotypes = hgr.read_genotypes(bed, min_maf=0.05, min_person_call_rate=0.5)
    study = make_study(genotypes, trait, {"age": age})
    assert study.notes == (
        "3 people dropped: no value for 'target'.",
        "4 people dropped: no value for the covariate 'age'.",
        "1 people dropped: under 50% of SNPs called.",
        "1 SNPs dropped: called in under 90% of people.",
        "2 SNPs dropped: minor allele frequency under 0.05.",
        "Adjusted for 'age'.",
        "Kept 492 of 500 people and 17 of 20 SNPs.",
    )
    assert study.columns.tolist() == list(range(3, 20))
    assert_allclose(study.covariates[:, 0], age[study.rows])


def test_covariates_are_of_full_rank(write_plink, draw):
    age = np.random.default_rng(0).normal(size=100)
    table = {"age": age, "site": list("abcd") * 25, "months": 12 * age, "one": np.ones(100)}
    study = make_study(hgr.read_genotypes(write_plink(draw(100, 3))), np.arange(100.0), table)
    assert study.adjustment.names == ("age", "site", "site", "site")
    assert "'months', 'one'" in study.notes[0]


def test_the_trait_is_not_its_own_covariate_when_one_file_holds_both(write_plink, draw):
    y, age = np.random.default_rng(0).normal(size=(2, 100))
    frame = pl.DataFrame({"IID": [f"p{i}" for i in range(100)], "y": y, "age": age})
    genotypes = hgr.read_genotypes(write_plink(draw(100, 3)), phenotypes=frame, covariates=frame)
    assert make_study(genotypes, "Y").adjustment.names == ("age",)
    with pytest.raises(hgr.InputError, match="Choose a phenotype"):
        make_study(genotypes)
    with pytest.raises(hgr.InputError, match="explain all of 'y'"):
        make_study(genotypes, "y", ["y"])


def test_frames_and_series_with_ids_are_not_taken_by_position(write_plink, draw):
    pd = pytest.importorskip("pandas", reason="needs pandas")
    genotypes = hgr.read_genotypes(write_plink(draw(100, 3)))
    y, age = np.random.default_rng(0).normal(size=(2, 100))
    frame = pd.DataFrame({"IID": genotypes.people["IID"].to_list(), "y": y, "age": age})[::-1]
    indexed = frame.set_index("IID")
    for covariates in (frame[["IID", "age"]], indexed[["age"]], indexed["age"]):
        study = make_study(genotypes, indexed["y"], covariates)
        assert_allclose(study.target.values, y)
        assert_allclose(study.covariates[:, 0], age)


def test_zeros_beside_cases_and_controls_are_missing_in_a_phenotype_file(write_plink, draw):
    frame = {"IID": [f"p{i}" for i in range(300)], "status": [0, 1, 2] * 100}
    study = make_study(hgr.read_genotypes(write_plink(draw(300, 3)), phenotypes=frame))
    assert len(study.rows) == 200
    assert "100 zeros are missing" in study.notes[0]


@pytest.mark.parametrize(
    ("target", "covariates", "cause"),
    [
        (None, None, "no phenotype"),
        (np.ones(100), None, "the same in all"),
        (np.arange(99), None, "99 values and the data has 100 people"),
        (np.full(100, np.nan), None, "leaves 0"),
        ("IID", None, "100 different labels"),
        (np.arange(100), np.eye(100), "too many"),
        (np.arange(100), ["age"], "no column 'age'"),
    ],
)
def test_refusals(write_plink, draw, target, covariates, cause):
    with pytest.raises(hgr.InputError, match=cause):
        make_study(hgr.read_genotypes(write_plink(draw(100, 3))), target, covariates)


@pytest.fixture
def three_populations():
    rng = np.random.default_rng(0)
    population = np.repeat([0, 1, 2], [200, 120, 80])
    frequencies = np.clip(rng.uniform(0.2, 0.8, 900) + rng.normal(0, 0.1, (3, 900)), 0.05, 0.95)
    copies = rng.binomial(2, frequencies[population]).astype(float)
    copies[rng.random(copies.shape) < 0.02] = np.nan
    return copies, population


def test_components_are_the_singular_vectors(write_plink, three_populations):
    copies, _ = three_populations
    genotypes = hgr.read_genotypes(write_plink(copies))
    used = copies[:, informative_snps(genotypes)]
    mean = np.nanmean(used, axis=0)
    exact = np.linalg.svd(np.nan_to_num((used - mean) / np.sqrt(mean * (2 - mean))))[0][:, :2]
    found = genotypes.principal_components(4).select("PC1", "PC2").to_numpy()
    assert_allclose(np.abs(found.T @ exact) / np.sqrt(400), np.eye(2), atol=1e-4)


def test_components_ignore_row_order_and_the_counted_allele(write_plink, three_populations):
    copies, _ = three_populations
    copies = copies[:, np.nanmean(copies, axis=0) != 1]
    plain = hgr.read_genotypes(write_plink(copies)).principal_components(5)
    turned = hgr.read_genotypes(write_plink(2 - copies, "turned"))[::-1].principal_components(5)
    assert_allclose(turned[::-1, 2:].to_numpy(), plain[:, 2:].to_numpy(), atol=1e-2)


def test_a_long_linked_region_makes_no_component(write_plink, three_populations):
    copies, _ = three_populations
    copies[:, 100:220] = np.random.default_rng(1).binomial(2, 0.5, (400, 1))
    scores = hgr.read_genotypes(write_plink(copies)).principal_components(2)[:, 2:].to_numpy()
    assert np.abs(np.corrcoef(copies[:, 100], scores.T)[0, 1:]).max() < 0.2


def test_components_remove_confounding_by_ancestry(write_plink, three_populations):
    copies, population = three_populations
    trait = population + np.random.default_rng(1).normal(size=400)
    bed = write_plink(copies)
    assert hgr.scan(hgr.read_genotypes(bed), trait, mixed=False).inflation > 3
    assert 0.8 < hgr.scan(hgr.read_genotypes(bed, pcs=2), trait, mixed=False).inflation < 1.2
