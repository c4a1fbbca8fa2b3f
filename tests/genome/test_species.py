"""Other species' chromosomes, PLINK's filters, and files as other programs write them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import gammaln

import hgr
from hgr.genome.export import write_scores
from hgr.genome.filters import hardy_weinberg

SEX = np.arange(400) % 2 + 1


@pytest.mark.parametrize("x", [20, 23, 27, 30, 39])
def test_x_is_told_from_the_calls(write_plink, draw, x):
    copies, chromosome = draw(400, 180), np.repeat([x - 2, x - 1, x], 60)
    copies[SEX == 1, 120:] = 2 * (copies[SEX == 1, 120:] == 2)
    trait = 3 * SEX + np.random.default_rng(1).normal(size=400)
    scan = hgr.scan(hgr.read_genotypes(write_plink(copies, chromosome=chromosome, sex=SEX)), trait)
    assert scan.n_tested == 180 and scan.p_values.min() > 1e-4
    unsexed = hgr.scan(hgr.read_genotypes(write_plink(copies, chromosome=chromosome)), trait)
    assert unsexed.n_tested == 120 and "no known sex" in unsexed.left_out["rs179"]


@pytest.mark.parametrize("sex", [0, SEX])
def test_26_autosomes_are_all_kept(write_plink, draw, sex):
    bed = write_plink(draw(400, 180), chromosome=np.arange(180) // 30 + 21, sex=sex)
    assert not hgr.read_genotypes(bed).on_chromosomes(("X", "Y", "MT")).any()
    assert hgr.read_genotypes(bed, autosomes=25).on_chromosomes().sum() == 30
    with pytest.raises(hgr.InputError, match="no chromosome 24"):
        hgr.read_genotypes(bed, autosomes=19)


def test_a_chr_set_line_is_read(write_plink, draw, plink):
    pytest.importorskip("pgenlib", reason="needs the genetics extra")
    bed = write_plink(draw(20, 3), chromosome=[23, 29, 30], sex=2)
    folder = plink(
        "plink2", "--bfile", bed.with_suffix(""), "--cow", "--output-chr", 26, "--make-pgen"
    )
    assert hgr.read_genotypes(folder / "plink.pgen").on_chromosomes().tolist() == [
        False,
        False,
        True,
    ]


def test_filters(write_plink, draw, tmp_path):
    copies = draw(400, 6, 0.4, 0.6)
    copies[:, 1] = 2 * (copies[:, 1] > 0)
    bed = write_plink(copies, chromosome=[1, 1, 2, 3, 4, "X"])
    (tmp_path / "keep").write_text("#FID IID\n" + "".join(f"p{i} p{i}\n" for i in range(300)))
    (tmp_path / "snps").write_text("rs0 rs1\nrs3\nrs4\nrs5\n")
    genotypes = hgr.read_genotypes(
        bed, keep=tmp_path / "keep", remove=["p0"], extract=tmp_path / "snps",
        chromosomes="chr1-3,23", min_hardy_weinberg=1e-6,
    )  # fmt: skip
    assert_array_equal(genotypes.to_numpy(), copies[1:300, [0, 1, 3, 5]])
    assert "Hardy-Weinberg" in hgr.scan(genotypes, np.arange(299.0)).left_out["rs1"]
    for options, cause in ({"keep": ["q"]}, "None of the people"), ({"chromosomes": 9}, "some 9"):
        with pytest.raises(hgr.InputError, match=cause):
            hgr.read_genotypes(bed, **options)


@pytest.mark.parametrize("counts", [(50, 40, 10), (90, 0, 10), (5, 90, 5), (99, 1, 0)])
def test_hardy_weinberg_against_enumeration(counts):
    rare = counts[1] + 2 * counts[2]
    mixed = np.arange(rare % 2, rare + 1, 2)
    tables = np.array([100 - (rare + mixed) // 2, mixed, (rare - mixed) // 2])
    chances = np.exp(mixed * np.log(2) - gammaln(tables + 1).sum(axis=0))
    tail = chances[chances <= chances[mixed == counts[1]] * (1 + 1e-9)].sum() / chances.sum()
    assert_allclose(hardy_weinberg(np.array([[*counts, 0]])), tail)


def test_more_columns_comments_and_padding_are_read(write_plink, draw):
    copies = draw(5, 3)
    bed = write_plink(copies)
    for path in (bed.with_suffix(".bim"), bed.with_suffix(".fam")):
        path.write_text("# made by hand\n" + path.read_text().replace("\n", " 1.5 NA\n"))
    data = np.frombuffer(bed.read_bytes(), np.uint8).copy()
    data[4::2] |= 0xFC
    bed.write_bytes(data)
    genotypes = hgr.read_genotypes(bed)
    assert_array_equal(genotypes.to_numpy(), copies)
    assert genotypes.people["PHENO2"].to_list() == [1.5] * 5


def test_phenotype_files(write_plink, draw, tmp_path):
    bed, file = write_plink(draw(5, 2)), tmp_path / "y.txt"
    rows = ["case\t-9.5\t3", "NA\t-9\t-9", "NONE\t-8.2\t1", "control\t-9.1\t2", "case\t-10\t5"]
    file.write_text("FID IID a b c\n" + "".join(f"p{i}\tp{i}\t{r}\n" for i, r in enumerate(rows)))
    people = hgr.read_genotypes(bed, phenotypes=file).people
    assert people["a"].to_list() == ["case", None, None, "control", "case"]
    assert (people["b"][1], people["c"][1]) == (-9, None)
    file.write_text("FID IID age weight\np0 p0 20 70\np1 p1 80\n")
    with pytest.raises(hgr.InputError, match="3 fields on line 3"):
        hgr.read_genotypes(bed, phenotypes=file)


def test_vcf_records_that_hold_no_diploid_call(tmp_path):
    pytest.importorskip("cyvcf2", reason="needs the genetics extra")
    head = "##fileformat=VCFv4.2\n#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b\n"
    vcf = tmp_path / "a.vcf"
    vcf.write_text(
        (head + "1 1 u G A . . . BAF 1 0\n1 2 v G A . . . GT 0/1 1/1\n").replace(" ", "\t")
    )
    genotypes = hgr.read_genotypes(vcf)
    assert genotypes.names.to_list() == ["v"] and "neither GT nor DS" in genotypes.notes[0]
    vcf.write_text((head + "1 2 v G A . . . GT 0/0/0/1 0/1/1/1\n").replace(" ", "\t"))
    with pytest.raises(hgr.InputError, match="ploidy 4"):
        hgr.read_genotypes(vcf)


def test_what_only_looks_like_a_models_variant(write_plink, draw, tmp_path):
    copies, a1 = draw(400, 4), ["AT", "A", "A", "A"]
    bed = write_plink(copies, a1=a1, a2=["A", "G", "G", "G"], ids=["rs0", "rs1", "rs2", "."])
    selection = hgr.select(hgr.read_genotypes(bed), copies.sum(axis=1) + SEX, k=4)
    other = write_plink(copies, "other", a1="A", a2=["AT", "G", "G", "G"], chromosome=[1, 2, 1, 1])
    with pytest.warns(hgr.UnseenLevelWarning):
        assert "2 absent" in selection.panel.match(hgr.read_genotypes(other)).notes[0]
    with pytest.raises(hgr.InputError, match="would skip '1:4000:G:A'"):
        write_scores(selection.panel, selection.coefficients, tmp_path / "m")
