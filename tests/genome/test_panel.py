import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hgr
from hgr.base.state import from_state, to_state
from hgr.genome.alignment import align
from hgr.genome.export import write_scores
from hgr.genome.panel import Panel
from hgr.genome.study import make_study

N, P = 400, 12
CHOSEN = [0, 1, 2, 3]
A1, A2 = np.array(list("AACA" + "A" * 8)), np.array(list("GCTT" + "G" * 8))  # rs3 is A/T
COMPLEMENT = np.vectorize(dict(zip("ACGT", "TGCA", strict=True)).get)


@pytest.fixture
def copies(draw):
    return draw(N, P, 0.2, 0.3, missing=0.03)


def panel_of(bed, columns=CHOSEN, covariates=None):
    study = make_study(hgr.read_genotypes(bed), np.sin(np.arange(N)), covariates)
    return Panel.of(study, np.asarray(columns))


@pytest.fixture
def panel(write_plink, copies):
    return panel_of(write_plink(copies, a1=A1, a2=A2))


@pytest.mark.parametrize("swap", [False, True])
@pytest.mark.parametrize("flip", ["none", "all", "some"])
@pytest.mark.parametrize("renamed", [False, True])
def test_any_coding_of_a_cohort_gives_the_same_calls(
    write_plink, copies, panel, swap, flip, renamed
):
    flipped = {"none": False, "all": True, "some": np.arange(P) % 2 == 1}[flip]
    a1, a2 = (np.where(flipped, COMPLEMENT(a), a) for a in ((A2, A1) if swap else (A1, A2)))
    ids = {"ids": [f"x{j}" for j in range(P)], "chromosome": "chr1"} if renamed else {"position": 7}
    bed = write_plink(2 - copies if swap else copies, "other", a1=a1, a2=a2, **ids)
    cohort = panel.match(hgr.read_genotypes(bed)[:, ::-1])
    assert_array_equal(cohort.allele_counts, copies[:, CHOSEN])
    values = np.random.default_rng(0).normal(size=(4, 4))
    levels = np.nan_to_num(copies[:, CHOSEN], nan=3).astype(int)
    assert_allclose(
        cohort.scores(values.reshape(-1, 1))[:, 0], values[range(4), levels].sum(axis=1)
    )


def test_one_person_is_aligned_by_the_other_snps(write_plink, copies, panel):
    bed = write_plink(copies[:1], "other", a1=COMPLEMENT(A1), a2=COMPLEMENT(A2))
    assert_array_equal(panel.match(hgr.read_genotypes(bed)).allele_counts, copies[:1, CHOSEN])


@pytest.mark.parametrize(("flipped", "people"), [([3], N), ([0, 3, 5], 10)])
def test_an_at_snp_of_doubtful_strand_counts_as_average(
    write_plink, copies, panel, flipped, people
):
    a1, a2 = (np.where(np.isin(range(P), flipped), COMPLEMENT(a), a) for a in (A1, A2))
    with pytest.warns(hgr.UnseenLevelWarning, match="rs3"):
        cohort = panel.match(
            hgr.read_genotypes(write_plink(copies[:people], "other", a1=a1, a2=a2))
        )
    assert cohort.places[3] == -1 and "1 A/T or C/G with no telling" in cohort.notes[0]
    assert np.isnan(cohort.allele_counts[:, 3]).all()


def test_absent_and_mismatched_snps_are_reported_and_too_many_refused(write_plink, copies, panel):
    other = hgr.read_genotypes(write_plink(copies, "other", a1=A1, a2=["C", *A2[1:]]))
    with pytest.warns(hgr.UnseenLevelWarning, match="'rs0', 'rs1'"):
        cohort = panel.match(other[:, np.arange(P) != 1])
    assert "2 as in the model, 1 absent, 1 with other alleles" in cohort.notes[0]
    with pytest.raises(hgr.InputError, match="3 absent; scoring needs at least 50%"):
        panel.match(other[:, 3:])


def test_an_allele_that_nobody_carries_may_be_unnamed(write_plink, panel):
    bed = write_plink(np.zeros((2, P)), "other", a1="0", a2=["A", *A2[1:]])
    assert panel.match(hgr.read_genotypes(bed)).allele_counts[0].tolist() == [2, 0, 0, 0]


def test_covariates_of_the_cohort_or_else_their_average(write_plink, copies):
    bed, age = write_plink(copies), np.arange(N) % 50.0
    panel = panel_of(bed, covariates={"age": age})
    frame = {"IID": [f"p{i}" for i in range(N)], "age": age[::-1]}
    assert_allclose(
        panel.match(hgr.read_genotypes(bed, covariates=frame)).covariates.T, [age[::-1]]
    )
    with pytest.warns(hgr.UnseenLevelWarning, match="'age'"):
        assert_allclose(panel.match(hgr.read_genotypes(bed)).covariates, age.mean())


@pytest.mark.parametrize("swap", [False, True])
def test_description_names_alleles_and_patterns(write_plink, copies, swap):
    values = np.array([[0, 1, 2.1, 0], [0, -1, -0.9, 0], [0, 0.1, 1, 0], [0, 1, 0.1, 0]])
    if swap:
        copies, values = 2 - copies, values[:, [2, 1, 0, 3]]
    panel = panel_of(write_plink(copies, a1="G" if swap else "A", a2="A" if swap else "G"))
    frame = from_state(Panel, to_state(panel)).describe(values.ravel())
    assert frame["pattern"].to_list() == ["additive", "dominant", "recessive", "over-dominant"]
    assert frame.select("major", "minor").unique().rows() == [("G", "A")]
    assert frame["minor/minor"].to_list() == [2.1, -0.9, 1, 0.1]


def test_plink2_reproduces_the_score_with_missing_calls_and_x(write_plink, copies, plink, tmp_path):
    bed = write_plink(copies, chromosome=[1] * 3 + ["X"] * 9, sex=2)
    panel, values = panel_of(bed), np.random.default_rng(0).normal(size=(4, 4, 1))
    values[:, 3] = 0
    # plink2 scores X by genotype only under an autosome's name.
    as_autosomes = write_plink(2 - copies, "renamed", a1="G", a2="A")
    with_x = write_plink(2 - copies, "other", a1="G", a2="A", chromosome=[1] * 3 + ["X"] * 9)
    total = np.zeros(N)
    for path in write_scores(panel, values.reshape(-1, 1), tmp_path / "model"):
        cohort = as_autosomes if "haploid" in path.name else with_x
        flags = ["header-read", path.suffixes[-2][1:], "no-mean-imputation", "cols=scoresums"]
        plink("plink2", "--bfile", cohort.with_suffix(""), "--score", path, *flags)
        total += pl.read_csv(tmp_path / "plink.sscore", separator="\t", infer_schema_length=N)[
            "SCORE_SUM"
        ].to_numpy()
    ours = panel.match(hgr.read_genotypes(bed)).scores(values.reshape(-1, 1))[:, 0]
    assert_allclose(total, ours, atol=1e-4)


def test_sex_counts_as_average_in_a_cohort_that_does_not_give_it(write_plink, copies):
    panel = panel_of(write_plink(copies, chromosome="X", sex=[1, 2, 2, 2] * (N // 4)))
    cohort = hgr.read_genotypes(write_plink(copies[:3], "other", chromosome=23, sex=[1, 2, 0]))
    male, female, unknown = panel.match(cohort).covariates[:, 0]
    assert abs(male - female) == 1
    assert unknown == pytest.approx(0.25 * male + 0.75 * female)


def test_drift_past_a_half_is_no_other_strand(write_plink):
    """The first A/T SNP has drifted, as they all have a little. The second is flipped."""
    rng = np.random.default_rng(0)
    ours = np.append([0.38, 0.1], rng.uniform(0.15, 0.35, 198))
    theirs = np.append([0.63, 0.9], ours[2:] + rng.uniform(-0.08, 0.08, 198))
    a2 = np.where(np.arange(200) < 100, "T", "G")
    cohort = hgr.read_genotypes(write_plink(rng.binomial(2, theirs, (4000, 200)), a2=a2))
    assert np.flatnonzero(align(cohort.variants, ours, cohort).places < 0).tolist() == [1]
