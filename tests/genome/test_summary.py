"""Summary statistics and credible sets, against the genotypes that they were taken from."""

import gzip
import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hgr
from hgr.cli.main import main
from hgr.polygenic import fit as fitting

N, P = 3000, 400
CAUSES = {50: 0.55, 64: -0.35, 250: 0.3}
SITES = {"chromosome": np.arange(P) // 200 + 1}


def linked(n, seed, p=P, stay=0.95):
    """Copies [person, SNP], where each allele repeats the one before it with this chance."""
    random = np.random.default_rng(seed)
    alleles = random.random((p, 2, n)) < 0.35
    for j in range(1, p):
        alleles[j] = np.where(
            (random.random((2, n)) < stay) & (j % 40 > 0), alleles[j - 1], alleles[j]
        )
    return alleles.sum(axis=1).T.astype(float)


def genetic(copies):
    return copies[:, list(CAUSES)] @ list(CAUSES.values())


@pytest.fixture(autouse=True)
def few_passes(monkeypatch):
    monkeypatch.setattr(fitting, "_PASSES", (100, 100))


@pytest.fixture(scope="module")
def study():
    copies = linked(N, 0)
    return copies, genetic(copies) + np.random.default_rng(1).normal(size=N)


@pytest.fixture
def bed(write_plink, study):
    return write_plink(study[0], trait=study[1], **SITES)


@pytest.fixture
def tests(bed):
    return hgr.scan(hgr.read_genotypes(bed)).to_ssf()


@pytest.fixture
def reference(write_plink):
    """Other people, with the other allele counted."""
    return hgr.read_genotypes(write_plink(2 - linked(800, 2), "reference", a1="G", a2="A", **SITES))


def error_of(model, reference):
    """Against the true score, as a share of its variance."""
    truth = genetic(2 - reference.to_numpy())
    return np.var(model.predict(reference) - truth) / truth.var()


def test_a_fit_finds_the_true_score_and_saves(tests, reference, tmp_path):
    summary = hgr.read_summary(tests, reference)
    assert not summary.left_out
    hgr.save(hgr.fit(summary), tmp_path / "model.hgr")
    model = hgr.load(tmp_path / "model.hgr")
    assert error_of(model, reference) < 0.1
    assert model.predict(reference).mean() == pytest.approx(0, abs=1e-9)
    assert model.converged
    assert model.r2 is None


def test_a_selection_has_the_effects_of_a_joint_regression(tests, bed, study):
    selection = hgr.select(hgr.read_summary(tests, bed))
    frame, (copies, y) = selection.to_frame(), study
    assert len(frame) == 3
    assert all(any(f"rs{j}" in one for one in selection.credible_sets.values()) for j in CAUSES)
    x = np.column_stack([copies[:, [int(name[2:]) for name in frame["id"]]], np.ones(N)])
    assert_allclose(frame["beta"], np.linalg.lstsq(x, y)[0][:3], rtol=0.03)
    assert selection.correlation == pytest.approx(np.corrcoef(genetic(copies), y)[0, 1], abs=0.01)
    assert frame["p_value"].max() < 5e-8
    assert [len(hgr.fit(hgr.read_summary(tests, bed), k=k).columns) for k in (1, 6)] == [1, 6]


def test_every_layout_gives_the_same_statistics(tests, bed, reference, plink, tmp_path):
    expected = hgr.read_summary(tests, reference)
    tests.write_csv(tmp_path / "ssf.tsv", separator="\t", null_value="#NA")
    hgr.scan(hgr.read_genotypes(bed)).to_frame().write_csv(tmp_path / "scan.csv")
    shared = {"ALLELE1": "effect_allele", "ALLELE0": "other_allele", "BETA": "beta"}
    shared |= {"SE": "standard_error", "A1FREQ": "effect_allele_frequency"}
    bolt = tests.select(SNP="rsid", CHR="chromosome", BP="base_pair_location", GENPOS=0.5, **shared)
    regenie = tests.select(
        CHROM="chromosome", GENPOS="base_pair_location", **shared, N="n", TEST=pl.lit("ADD")
    )
    (tmp_path / "bolt.gz").write_bytes(gzip.compress(bolt.write_csv(separator="\t").encode()))
    for part in 0, 1:
        text = regenie[200 * part :][:200].write_csv(separator=" ")
        (tmp_path / f"{part}.regenie").write_text("##a comment\n" + text)
    for names in ["ssf.tsv"], ["scan.csv"], ["bolt.gz"], ["1.regenie", "0.regenie"]:
        found = hgr.read_summary([tmp_path / name for name in names], reference)
        assert_allclose(found.z, expected.z, rtol=0.03 if "bolt.gz" in names else 1e-4)
    assert hgr.select(hgr.read_summary(tmp_path / "bolt.gz", reference)).to_frame().height == 3
    plink("plink2", "--bfile", bed.with_suffix(""), "--glm", "allow-no-covars")
    found = hgr.read_summary(tmp_path / "plink.PHENO1.glm.linear", reference)
    assert_allclose(found.z, expected.z, atol=1e-3)


def test_plinks_other_layouts(tests, bed, reference, write_plink, study, plink, tmp_path):
    expected, prefix = hgr.read_summary(tests, reference), bed.with_suffix("")
    plink("plink2", "--bfile", prefix, "--glm", "zs", "allow-no-covars", "cols=+ax,-ref,-alt")
    found = hgr.read_summary(tmp_path / "plink.PHENO1.glm.linear.zst", reference)
    assert_allclose(found.z, expected.z, atol=1e-3)
    cases = write_plink(study[0], "cases", trait=1 + (study[1] > 1), sex=np.arange(N) % 2 + 1)
    plink("plink1.9", "--bfile", cases.with_suffix(""), "--assoc", "--ci", 0.95)
    found = hgr.read_summary(tmp_path / "plink.assoc", cases)
    beta = hgr.scan(hgr.read_genotypes(cases)).estimates[0]
    assert np.corrcoef(found.z * found.standard_errors, beta)[0, 1] > 0.999
    plink(
        "plink2", "--bfile", cases.with_suffix(""), "--glm", "sex", "interaction", "allow-no-covars"
    )
    with pytest.raises(hgr.InputError, match="ADDxSEX tests"):
        hgr.read_summary(next(tmp_path.glob("plink.PHENO1.glm.logistic*")), cases)


def test_z_scores_alone_give_effects_in_standard_deviations(tests, reference, study):
    z = (pl.col("beta") / pl.col("standard_error")).alias("z-score")
    only = tests.with_columns(z).drop("beta").with_columns(standard_error=None)
    found, expected = (hgr.read_summary(table, reference) for table in (only, tests))
    assert_allclose(found.z, expected.z, atol=1e-9)
    assert_allclose(found.standard_errors * study[1].std(), expected.standard_errors, rtol=0.04)


def test_a_lone_snp_keeps_the_p_value_of_the_scan(draw):
    copies = draw(250, 50)
    y = 0.7 * copies[:, 9] + np.random.default_rng(0).normal(size=250)
    genotypes = hgr.Genotypes.from_array(copies)
    selection = hgr.select(hgr.read_summary(hgr.scan(genotypes, y).to_frame(), genotypes), k=1)
    expected = -np.log10(stats.pearsonr(copies[:, 9], y).pvalue)
    assert selection.log10_p == pytest.approx([expected], rel=0.025)


def test_odds_ratios_beside_a_covariate_are_read_as_log_odds(write_plink, study, plink, tmp_path):
    bed = write_plink(study[0], trait=1 + (study[1] > 1), sex=np.arange(N) % 2 + 1, **SITES)
    plink("plink2", "--bfile", bed.with_suffix(""), "--glm", "sex", "allow-no-covars")
    summary = hgr.read_summary(next(tmp_path.glob("plink.PHENO1.glm.logistic*")), bed)
    expected = hgr.scan(hgr.read_genotypes(bed), covariates=["SEX"]).estimates[0]
    assert_allclose(summary.z * summary.standard_errors, expected, atol=5e-3)


def test_a_p_value_overrules_a_wald_score_that_has_collapsed(tests, reference):
    wide = tests.with_columns(standard_error=tests["standard_error"].clone().scatter(250, 1.0))
    found, expected = (hgr.read_summary(table, reference).z[250] for table in (wide, tests))
    assert found == pytest.approx(expected, rel=0.02)


def test_faulty_rows_are_named_and_do_no_harm(tests, reference):
    def changed(column, row, value):
        return tests[column].clone().scatter(row, value)

    faulty = tests.with_columns(
        changed("beta", [251, 100, 7], [-tests["beta"][251], 0.4, None]),
        changed("effect_allele", 8, "C"),
        changed("effect_allele_frequency", 9, 0.9),
    )
    summary = hgr.read_summary(pl.concat([faulty, tests[10]]), reference)
    words = ["linkage", "linkage", "no estimate", "other alleles", "frequency", "listed before"]
    expected = dict(zip(["rs251", "rs100", "rs7", "rs8", "rs9", "rs10"], words, strict=True))
    assert summary.left_out.keys() == expected.keys()
    assert all(word in summary.left_out[name] for name, word in expected.items())
    assert error_of(hgr.fit(summary), reference) < 0.1


@pytest.mark.parametrize("given", [True, False])
def test_sample_sizes_may_differ_by_snp(tests, bed, study, reference, given):
    few = hgr.scan(hgr.read_genotypes(bed)[:900], study[1][:900]).to_ssf()
    mixed = pl.concat([tests[::2], few[1::2]])
    summary = hgr.read_summary(mixed if given else mixed.drop("n"), reference)
    assert not summary.left_out
    assert error_of(hgr.fit(summary), reference) < 0.15


def test_another_ancestry_warns_and_the_score_stays_in_bounds(tests, write_plink, reference):
    tighter = write_plink(linked(800, 3, stay=0.999), "tighter", **SITES)
    with pytest.warns(UserWarning, match="another ancestry.*linkage"):
        summary = hgr.read_summary(tests, tighter)
    assert error_of(hgr.fit(summary), reference) < 1
    drifted = np.random.default_rng(0).beta(3, 6, P)
    with pytest.warns(UserWarning, match="another ancestry.*Fst"):
        hgr.read_summary(tests.with_columns(effect_allele_frequency=drifted), reference)


@pytest.mark.filterwarnings("error")
def test_unlinked_snps_and_a_null_trait_raise_no_alarm(draw):
    genotypes = hgr.Genotypes.from_array(draw(1500, 300))
    tests = hgr.scan(genotypes[:1000], np.random.default_rng(0).normal(size=1000)).to_frame()
    summary = hgr.read_summary(tests, genotypes[1000:])
    assert hgr.fit(summary).predict(genotypes).std() < 0.1
    assert hgr.select(summary).to_frame().is_empty()


def test_what_cannot_be_used_is_refused(tests, reference, tmp_path):
    for column in "effect_allele", "other_allele", "beta", "standard_error":
        with pytest.raises(hgr.InputError, match=f"no column .*'{column}'"):
            hgr.read_summary(tests.drop(column), reference)
    whole = gzip.compress(tests.write_csv().encode())
    (tmp_path / "cut.gz").write_bytes(whole[: len(whole) // 2])
    summary = hgr.read_summary(tests, reference)
    for call, cause in [
        (lambda: hgr.read_summary(tmp_path / "cut.gz", reference), "damaged"),
        (lambda: hgr.read_summary(tests, reference[:30]), "100 people"),
        (lambda: hgr.read_summary(tests.with_columns(chromosome=9), reference), "400 absent"),
        (lambda: hgr.read_summary(tests.with_columns(TEST=pl.lit("REC")), reference), "REC tests"),
        (lambda: hgr.fit(summary, covariates=["age"]), "no covariates"),
        (lambda: hgr.dependence(summary), "no rows"),
    ]:
        with pytest.raises(hgr.InputError, match=cause):
            call()


def test_the_commands_take_a_reference(tests, reference, plink, tmp_path, capsys):
    tests.write_csv(path := tmp_path / "height.tsv", separator="\t")
    panel, model, scores = reference.files[0], tmp_path / "m.hgr", tmp_path / "m"

    def run(*words):
        main([str(word) for word in words])
        return capsys.readouterr().out

    facts = json.loads(run("select", path, "--reference", panel, "--json"))
    assert (facts["target"], len(facts["credible_sets"])) == ("height", 3)
    assert "400 SNPs" in run("fit", path, "--reference", panel, "-o", model, "--scores", scores)
    total = 0
    for mode in "dominant", "recessive":
        flags = [
            f"{scores}.{mode}.tsv",
            "header-read",
            mode,
            "no-mean-imputation",
            "cols=scoresums",
        ]
        plink("plink2", "--bfile", panel.with_suffix(""), "--score", *flags)
        total += pl.read_csv(tmp_path / "plink.sscore", separator="\t")["SCORE_SUM"]
    assert_allclose(total, pl.read_csv(run("predict", model, panel).encode())["score"], atol=1e-4)


def test_credible_sets_hold_the_cause_of_any_pattern():
    copies, random = linked(1500, 4, 160, 0.99), np.random.default_rng(5)
    copies[:, 21] = 2 - copies[:, 20]
    genotypes, held, sizes = hgr.Genotypes.from_array(copies), [], []
    for _ in range(30):
        a, b = random.integers(40), random.integers(80, 120)
        y = 0.35 * copies[:, a] + 0.7 * (copies[:, b] == 2) + random.normal(size=1500)
        for members in hgr.select(genotypes, y, k=2).credible_sets.values():
            assert 0.95 <= sum(members.values()) <= 1 + 1e-9
            assert ("snp20" in members) == ("snp21" in members)
            held.append(f"snp{a}" in members or f"snp{b}" in members)
            sizes.append(len(members))
    assert np.mean(held) >= 0.93
    assert np.mean(sizes) < 10  # some 20 SNPs have r² over 0.8 with each cause


def test_the_lasso_from_summary_statistics_is_that_of_the_blocks(tests, reference, tmp_path):
    from sklearn.linear_model import Lasso

    summary = hgr.read_summary(tests, reference)
    path, linkage = hgr.lasso_path(summary, tolerance=1e-8), np.zeros((len(summary.z),) * 2)
    for span, square in (block for part in summary.linkage for block in part):
        linkage[span, span] = square / 32767
    root, count = np.linalg.cholesky(linkage), len(linkage)
    y = np.linalg.solve(root, summary.z / np.sqrt(N))
    oracle = Lasso(path.penalties[40] * path.weights[0] / count, fit_intercept=False, tol=1e-10)
    expected = oracle.set_params(max_iter=100_000).fit(root.T, y).coef_
    assert_allclose(path.norms[40], np.abs(expected)[path.positions], atol=1e-4)
    hgr.save(path, tmp_path / "path.hgr")
    predicted = hgr.load(tmp_path / "path.hgr").predict(reference)[:, 60]
    assert np.polyfit(predicted, genetic(linked(800, 2)), 1)[0] == pytest.approx(1, abs=0.2)
