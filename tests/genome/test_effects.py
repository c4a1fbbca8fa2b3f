"""Effects, loci, dosages, and the files that other programs read."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hgr
from hgr.cli.main import main
from hgr.genome.formats import read_file_set
from hgr.genome.packed import DOSAGE_UNIT


@pytest.mark.parametrize("adjusted", [False, True])
@pytest.mark.parametrize("kind", ["linear", "logistic.hybrid"])
def test_effects_are_plink2s(write_plink, draw, plink, tmp_path, kind, adjusted):
    copies = draw(1500, 40, 0.15, 0.45)
    noise, age = np.random.default_rng(1).normal(size=(2, 1500))
    trait = noise + age + 0.7 * copies[:, 0] + 0.5 * (copies[:, 1] == 1)
    bed = write_plink(copies, trait=trait if kind == "linear" else 1 + (trait > 1.5))
    file = tmp_path / "age.txt"
    file.write_text("FID IID age\n" + "".join(f"p{i} p{i} {a}\n" for i, a in enumerate(age)))
    ours = hgr.scan(hgr.read_genotypes(bed, covariates=file if adjusted else None)).to_frame()
    for model, test, names in (
        ([], "ADD", ("beta", "standard_error")),
        (["genotypic"], "DOMDEV", ("dominance", "dominance_standard_error")),
    ):
        given = ["--covar", file] if adjusted else ["allow-no-covars"]
        plink("plink2", "--bfile", bed.with_suffix(""), "--glm", *model, "cols=+beta", *given)
        theirs = pl.read_csv(
            tmp_path / f"plink.PHENO1.glm.{kind}", separator="\t", null_values="NA"
        )
        both = ours.join(theirs.filter(TEST=test), left_on="id", right_on="ID")
        # In standard errors. Beside covariates, only strong SNPs get a whole logistic fit.
        slack = (0.3 if model else 0.02) if adjusted and kind != "linear" else 1e-3
        assert ((both[names[0]] - both["BETA"]).abs() < slack * both["SE"]).all()
        assert_allclose(both[names[1]], both["SE"], rtol=slack)
        if not model:
            usual = both.filter(pl.col("P") > 0.01)
            assert_allclose(usual["additive_p_value"], usual["P"], rtol=0.25)


def test_a_few_homozygotes_who_are_all_cases(write_plink):
    copies, cases = (np.arange(109) % 2)[:, None].copy(), np.arange(109) < 9
    copies[:9] = 2
    row = hgr.scan(hgr.read_genotypes(write_plink(copies)), cases).loci().row(0, named=True)
    assert row["p_value"] == pytest.approx(2 * stats.fisher_exact([[9, 0], [0, 100]]).pvalue)
    assert (row["test"], row["pattern"]) == ("rare homozygote", "recessive")
    assert 3 < row["beta"] < 10  # Firth's, as the plain estimate is infinite


def test_hybrids_of_inbred_lines_lie_midway(write_plink):
    copies = 2.0 * (np.random.default_rng(0).random((300, 5)) < 0.2)
    trait = copies[:, 0] + np.random.default_rng(1).normal(0, 0.1, 300)
    selection = hgr.select(hgr.read_genotypes(write_plink(copies)), trait, k=1)
    hybrids = hgr.read_genotypes(write_plink(np.ones((3, 5)), "hybrids"))
    assert_allclose(selection.predict(hybrids), 1, atol=0.03)
    assert selection.to_frame()["pattern"].to_list() == ["unknown"]


@pytest.fixture
def linked(write_plink, draw, tmp_path):
    """Blocks of ten nearly equal SNPs, two of which bear on y; z is noise."""
    rng = np.random.default_rng(1)
    copies = np.where(
        rng.random((900, 100)) < 0.9, draw(900, 10, 0.3, 0.4).repeat(10, 1), draw(900, 100)
    )
    copies[:, 99] = 0
    y = 2 * (copies[:, 13] == 2) + 0.5 * copies[:, 77] + rng.normal(size=900)
    ids = [f"p{i}" for i in range(900)]
    pl.DataFrame({"IID": ids, "y": y, "z": rng.normal(size=900)}).write_csv(tmp_path / "t.csv")
    return [str(write_plink(copies)), "--pheno", str(tmp_path / "t.csv")]


def test_loci_in_the_terminal_and_on_the_page(linked, tmp_path, capsys):
    main(["scan", *linked, "-t", "y", "--json"])
    loci = json.loads(capsys.readouterr().out)["loci"]
    assert [(row["id"], row["pattern"]) for row in loci] == [
        ("rs13", "recessive"),
        ("rs77", "additive"),
    ]
    assert (loci[0]["snps"], loci[0]["start"], loci[0]["end"]) == (10, 11_000, 20_000)
    main(["scan", *linked, "-t", "y", "-o", str(tmp_path / "y.html")])
    assert "rs14" not in capsys.readouterr().out
    assert "rs77, chromosome 1" in (tmp_path / "y.html").read_text()


def test_several_traits_in_files_that_others_read(linked, tmp_path, plink):
    main(["scan", *linked, "--all-traits", "-o", str(tmp_path / "out.ssf.tsv")])
    ssf = pl.read_csv(tmp_path / "out.z.ssf.tsv", separator="\t")
    assert ssf.columns[:8] == [
        "chromosome", "base_pair_location", "effect_allele", "other_allele", "beta",
        "standard_error", "effect_allele_frequency", "p_value",
    ]  # fmt: skip
    assert len(ssf) == 99 and ssf["base_pair_location"].is_sorted()
    main(["scan", *linked, "-t", "y,z", "-o", str(tmp_path / "out.tsv")])
    fields = ("--clump-snp-field", "id", "--clump-field", "p_value", "--clump-r2", 0.1)
    plink("plink1.9", "--bfile", linked[0][:-4], "--clump", "out.y.tsv", *fields)
    lines = (tmp_path / "plink.clumped").read_text().split("\n")[1:]
    assert [line.split()[2] for line in lines if line] == ["rs13", "rs77"]


@pytest.fixture
def imputed(tmp_path):
    """A VCF with nothing but poorly imputed dosages."""
    pytest.importorskip("cyvcf2", reason="needs the genetics extra")
    dosages = (2 * np.random.default_rng(0).beta([[0.3], [1], [2]] * 2, 3, (6, 400))).round(3)
    head = ["#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT", *(f"p{i}" for i in range(400))]
    lines = [head, *([f"1 {j + 1} v{j} A G . . . DS", *map(str, d)] for j, d in enumerate(dosages))]
    text = "".join(" ".join(line).replace(" ", "\t") + "\n" for line in lines)
    meta = '##fileformat=VCFv4.2\n##FORMAT=<ID=DS,Number=A,Type=Float,Description="">\n'
    (tmp_path / "d.vcf").write_text(meta + text)
    return tmp_path / "d.vcf", dosages


def test_a_scan_uses_dosages_as_they_are(imputed):
    vcf, dosages = imputed
    trait = dosages[0] + np.random.default_rng(1).normal(size=400)
    scan = hgr.scan(hgr.read_genotypes(vcf), trait)
    fits = [stats.linregress(dosage, trait) for dosage in dosages]
    assert_allclose(scan.estimates[:2].T, [(fit.slope, fit.stderr) for fit in fits], atol=1e-4)
    bent = np.column_stack([np.ones(400), dosages[5], np.abs(dosages[5] - 1)])
    left = np.linalg.lstsq(bent, trait)[1][0]
    assert scan.values[5] ** 2 == pytest.approx(1 - left / 400 / trait.var(), rel=1e-3)


@pytest.mark.parametrize(("suffix", "module"), [("pgen", "pgenlib"), ("bgen", "bgen")])
def test_dosages_in_other_formats(imputed, plink, suffix, module):
    pytest.importorskip(module, reason="needs the genetics extra")
    vcf, dosages = imputed
    folder = plink(
        "plink2", "--vcf", vcf, "dosage=DS", "--make-pgen", "--export", "bgen-1.2", "ref-first"
    )
    found = read_file_set(folder / f"plink.{suffix}")
    assert_allclose(found.bed.dosages / DOSAGE_UNIT, dosages, atol=2e-4)
    assert found.variants.row(0) == ("1", "v0", 1, "G", "A") and found.people["IID"][7] == "p7"
