import io

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import hgr
from hgr.genome.null_model import log_chi_square_tail, log_f_tail


def indicators(copies):
    """Heterozygote and homozygote, with a missing call at the average."""
    called = ~np.isnan(copies)
    both = np.column_stack([copies == 1, copies == 2]).astype(float)
    return np.where(called[:, None], both, both[called].mean(axis=0))


def residual(values, covariates):
    design = np.column_stack([np.ones(len(values)), covariates])
    return values - design @ np.linalg.lstsq(design, values)[0]


def test_quantitative_trait_against_least_squares(write_plink, draw):
    copies, rng = draw(601, 12, 0.3, 0.7, missing=0.05), np.random.default_rng(1)
    covariates = rng.normal(size=(601, 3)) + np.nan_to_num(copies[:, :3])
    trait = rng.normal(size=601) + covariates[:, 0] + 0.5 * (copies[:, 1] == 1)
    scan = hgr.scan(hgr.read_genotypes(write_plink(copies)), trait, covariates)
    before = np.sum(residual(trait, covariates) ** 2)
    after = np.array(
        [np.sum(residual(trait, np.hstack([covariates, indicators(c)])) ** 2) for c in copies.T]
    )
    f = (before - after) / 2 / (after / 595)
    assert_allclose(scan.values, np.sqrt(1 - after / before), rtol=1e-4)
    assert_allclose(scan.statistics, f, rtol=1e-4)
    assert_allclose(scan.p_values, stats.f.sf(f, 2, 595), rtol=1e-3)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_classes_against_the_contingency_table(write_plink, draw, n_classes):
    copies = draw(900, 8, 0.3, 0.7)
    trait = np.random.default_rng(1).integers(n_classes, size=900)
    scan = hgr.scan(hgr.read_genotypes(write_plink(copies)), [f"class {c}" for c in trait])
    for j, snp in enumerate(copies.T):
        table = stats.contingency.crosstab(snp, trait).count
        test = stats.chi2_contingency(table)
        whitened = (table - test.expected_freq) / np.sqrt(900 * test.expected_freq)
        assert scan.values[j] == pytest.approx(np.linalg.norm(whitened, 2), rel=1e-4)
        assert scan.statistics[j] == pytest.approx(test.statistic, rel=1e-4)
        assert scan.p_values[j] == pytest.approx(test.pvalue, rel=1e-3)


def test_cases_with_covariates_against_the_logistic_score_test(write_plink, draw):
    copies, rng = draw(700, 6, 0.3, 0.7, missing=0.03), np.random.default_rng(1)
    age = rng.normal(size=700) + np.nan_to_num(copies[:, 0])
    cases = rng.random(700) < special.expit(1.5 * age - 2)
    scan = hgr.scan(hgr.read_genotypes(write_plink(copies)), cases, age)
    null = np.column_stack([np.ones(700), age])
    fit = optimize.root(lambda b: null.T @ (cases - special.expit(null @ b)), np.zeros(2))
    risks = special.expit(null @ fit.x)
    for statistic, snp in zip(scan.statistics, copies.T, strict=True):
        full = np.hstack([null, indicators(snp)])
        score = full.T @ (cases - risks)
        expected = score @ np.linalg.solve(full.T * (risks * (1 - risks)) @ full, score)
        assert statistic == pytest.approx(expected, rel=1e-2)  # leverages move it by about 2/n


def test_matched_pairs_give_mcnemars_test(write_plink, draw):
    carriers = draw(200, 5, 0.3, 0.3).clip(0, 1)
    pairs = [f"pair {i // 2}" for i in range(200)]
    scan = hgr.scan(hgr.read_genotypes(write_plink(carriers)), np.arange(200) % 2, {"pair": pairs})
    differences = carriers[1::2] - carriers[::2]
    expected = differences.sum(axis=0) ** 2 / np.abs(differences).sum(axis=0)
    assert_allclose(scan.statistics, expected, atol=1e-4)


def test_swapped_alleles_and_row_order_change_nothing(write_plink, draw):
    copies = draw(800, 300, 0.01, 0.99, missing=0.02)
    age = np.random.default_rng(1).normal(size=800)
    for trait in (np.exp(age[::-1]), np.arange(800) % 20 == 0):
        plain = hgr.scan(hgr.read_genotypes(write_plink(copies)), trait, age)
        turned = hgr.read_genotypes(write_plink(2 - copies[::-1], "turned"))
        assert_allclose(hgr.scan(turned, trait[::-1], age[::-1]).log10_p, plain.log10_p, atol=1e-5)


def test_three_rare_homozygotes_make_no_hit(write_plink, draw):
    copies, cases = draw(2000, 2, 0.02, 0.02).clip(0, 1), np.arange(2000) < 40
    copies[:3, 0] = 2
    bed = write_plink(copies)
    scan = hgr.scan(hgr.read_genotypes(bed), cases)
    assert scan.df[0] == 1
    assert scan.p_values[0] > 0.005
    assert hgr.scan(hgr.read_genotypes(bed, min_count=1), cases).statistics[0] > 100


def test_a_thin_table_is_near_its_exact_tail(write_plink):
    copies, cases = np.zeros((3000, 1)), np.arange(3000) < 30
    copies[27:39] = 1
    scan = hgr.scan(hgr.read_genotypes(write_plink(copies)), cases)
    assert stats.chi2.sf(scan.statistics[0], 1) < 1e-15
    assert 0.5 < scan.p_values[0] / stats.hypergeom.sf(2, 3000, 30, 12) < 2


@pytest.mark.parametrize("kind", ["few cases", "few cases, strong covariate", "skewed"])
def test_null_p_values_are_calibrated(write_plink, draw, kind):
    genotypes = hgr.read_genotypes(write_plink(draw(2000, 2500, 0.005, 0.15)))
    rng = np.random.default_rng(1)
    age, found, textbook = rng.normal(size=2000), [], []
    for _ in range(24):
        trait, covariates = {
            "few cases": (rng.random(2000) < 0.02, None),
            "few cases, strong covariate": (rng.random(2000) < special.expit(1.5 * age - 5), age),
            "skewed": (rng.lognormal(size=2000) + age, age),
        }[kind]
        scan = hgr.scan(genotypes, trait, covariates)
        found.append(scan.p_values)
        textbook.append(
            stats.chi2.sf(scan.statistics * (scan.df if kind == "skewed" else 1), scan.df)
        )
    for level in (1e-2, 1e-3):
        assert 0.4 < np.mean(np.array(found) < level) / level < 1.3
    assert np.sum(np.array(found) < 1e-4) <= 12  # six are due
    assert np.sum(np.array(textbook) < 1e-4) > 30


@pytest.fixture
def with_x(write_plink, draw):
    """Ten autosomal SNPs, thirty on X, and a trait that differs by sex alone."""
    copies, sex = draw(800, 40), np.arange(800) % 2 + 1
    copies[sex == 1, 10:] = 2 * (copies[sex == 1, 10:] == 2)
    trait = 2 * sex + np.random.default_rng(1).normal(size=800)
    return lambda x="X", sex=sex: write_plink(
        copies, chromosome=[1] * 10 + [x] * 30, sex=sex, trait=trait
    )


@pytest.mark.parametrize("x", ["X", "chrX", "23"])
def test_x_does_not_light_up_for_a_trait_that_differs_by_sex(with_x, x):
    adjusted = hgr.scan(hgr.read_genotypes(with_x(x)))
    naive = hgr.scan(hgr.read_genotypes(with_x(x), adjust_sex=False))
    assert adjusted.p_values[10:].min() > 1e-4
    assert naive.p_values[10:].max() < 1e-8
    assert_allclose(adjusted.p_values[:10], naive.p_values[:10])


def test_x_is_dropped_when_sex_is_unknown(with_x):
    scan = hgr.scan(hgr.read_genotypes(with_x(sex=0)))
    assert np.isnan(scan.values[10:]).all()
    assert "no known sex" in scan.left_out["rs10"]


def test_a_few_people_of_unknown_sex_are_dropped_instead(with_x):
    scan = hgr.scan(hgr.read_genotypes(with_x(sex=(np.arange(800) % 2 + 1) * (np.arange(800) > 9))))
    assert (scan.n, scan.n_tested) == (790, 40)
    assert "10 people dropped: no known sex" in scan.notes[0]


def test_sex_itself_can_be_the_trait(with_x):
    assert hgr.scan(hgr.read_genotypes(with_x()), "SEX").p_values[10:].max() < 1e-8


def test_a_snp_among_the_covariates_has_no_test(write_plink, draw):
    copies = draw(300, 3, 0.4, 0.6)
    genotypes, trait = hgr.read_genotypes(write_plink(copies)), np.sin(np.arange(300))
    assert hgr.scan(genotypes, trait, copies[:, 0]).df.tolist() == [1, 2, 2]
    frame = hgr.scan(genotypes, trait, indicators(copies[:, 0])).to_frame()
    assert frame.row(-1, named=True)["left_out"] == "implied by the covariates"
    assert frame["p_value"].null_count() == 1


def test_tails_do_not_underflow():
    df = np.array([1, 2, 6])
    assert_allclose(log_chi_square_tail(np.full(3, 30.0), df), stats.chi2.logsf(30, df))
    far = log_chi_square_tail(np.full(3, 5000.0), df)[0]
    assert far == pytest.approx(np.log(2) + special.log_ndtr(-np.sqrt(5000)), abs=1e-3)
    shares = np.linspace(0.4, 0.6, 400)
    log_p = log_f_tail(shares, np.ones(400, int), np.full(400, 2000))
    assert log_p[0] > np.log(1e-300) > log_p[-1]
    assert np.abs(np.diff(log_p, 2)).max() < 0.01


def test_plot_survives_odd_names_and_no_positions(write_plink, draw):
    copies = draw(300, 6)
    bed = write_plink(
        copies, chromosome=["$a$", "2", "10"] * 2, position=0, ids=[f"${j}_$" for j in range(6)]
    )
    figure = hgr.scan(hgr.read_genotypes(bed), copies[:, 0] + np.sin(np.arange(300))).plot()
    figure.savefig(io.BytesIO(), format="png")
    assert [tick.get_text() for tick in figure.axes[0].get_xticklabels()] == ["2", "10", "$a$"]


def test_statistics_agree_with_plink1(write_plink, draw, plink):
    bed = write_plink(draw(1000, 60, 0.3, 0.7), trait=np.arange(1000) % 2 + 1, sex=1)
    lines = (
        plink("plink1.9", "--bfile", bed.with_suffix(""), "--model") / "plink.model"
    ).read_text()
    rows = np.array([line.split()[7:] for line in lines.splitlines() if "GENO" in line], float)
    scan = hgr.scan(hgr.read_genotypes(bed))
    assert_allclose(np.column_stack([scan.statistics, scan.df, scan.p_values]), rows, rtol=1e-3)


def test_statistics_agree_with_plink2(write_plink, draw, plink, tmp_path):
    copies = draw(1000, 60, 0.3, 0.7)
    noise, age = np.random.default_rng(1).normal(size=(2, 1000))
    bed = write_plink(copies, trait=noise + age + 0.4 * (copies[:, 0] == 1))
    file = tmp_path / "age.txt"
    file.write_text("FID IID age\n" + "".join(f"p{i} p{i} {a}\n" for i, a in enumerate(age)))
    plink("plink2", "--bfile", bed.with_suffix(""), "--covar", file, "--glm", "genotypic")
    theirs = pl.read_csv(tmp_path / "plink.PHENO1.glm.linear", separator="\t", null_values="NA")
    theirs = theirs.filter(TEST="GENO_2DF")
    scan = hgr.scan(hgr.read_genotypes(bed, covariates=file))
    assert_allclose(scan.statistics, theirs["T_OR_F_STAT"], rtol=1e-3)
    assert_allclose(scan.p_values, theirs["P"], rtol=1e-2)


def test_a_scan_has_what_every_result_has(draw):
    copies = draw(200, 4)
    copies[:, 2] = 0
    scan = hgr.scan(hgr.Genotypes.from_array(copies), np.arange(200.0))
    assert scan.columns == ["snp0", "snp1", "snp2", "snp3"]
    assert scan.left_out == {"snp2": "fewer than 10 people outside the commonest genotype"}
    assert scan.notes[-1] == "Kept 200 of 200 people and 3 of 4 SNPs."
    assert "3 SNPs in 200 people" in scan.summary() and repr(scan).startswith(scan.summary())


def test_an_additive_effect_is_seldom_given_another_pattern(draw):
    copies, rng = draw(1000, 100, 0.2, 0.25), np.random.default_rng(0)
    genotypes, patterns = hgr.Genotypes.from_array(copies), []
    for j in range(100):
        scan = hgr.scan(genotypes[:, j : j + 1], 0.3 * copies[:, j] + rng.normal(size=1000))
        patterns.append(scan.loci(1)["pattern"][0])
    assert patterns.count("additive") >= 91
