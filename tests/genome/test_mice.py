"""Known answers in 1,814 real mice."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hgr

TYR = {"rs6180537", "rs6181499", "rs13479389", "rs13479390"}


@pytest.fixture(scope="module")
def folder(public_data):
    return public_data / "genotypes"


@pytest.fixture(scope="module")
def mice(folder):
    """With the mixed model off, as in the figures that others have published."""
    traits = folder / "mice/mice_phenotypes.csv"
    return hgr.read_genotypes(folder / "mice/mice", phenotypes=traits, mixed=False)


def test_albino_is_recessive_at_tyr(mice):
    top = hgr.scan(mice, "albino").to_frame(4)
    assert set(top["id"]) == TYR
    assert_allclose(top["correlation"], 0.9899, atol=5e-5)
    selection = hgr.select(mice, "albino")
    (snp,) = selection.to_frame().to_dicts()
    assert snp["id"] in TYR
    assert snp["pattern"] == "recessive"
    assert selection.credible_sets[snp["id"]] == pytest.approx(dict.fromkeys(TYR, 0.25))
    assert np.sum(selection.classify(mice) != mice.people["albino"].to_numpy()) == 3


def test_cd8_peaks_on_chromosome_17(mice):
    top = hgr.scan(mice, "CD8").to_frame(1).row(0, named=True)
    assert (top["id"], top["chromosome"], top["n"]) == ("rs3665150", "17", 1319)
    assert top["correlation"] == pytest.approx(0.428, abs=5e-4)


def test_hdl_peaks_on_x_only_when_sex_is_ignored(mice):
    naive = hgr.scan(mice.with_rules(adjust_sex=False), "Biochem.HDL").to_frame(1)
    assert naive["chromosome"][0] == "X"
    assert "X" not in hgr.scan(mice, "Biochem.HDL").to_frame(100)["chromosome"]
    assert "X" not in hgr.select(mice, "Biochem.HDL", k=3).to_frame()["chromosome"]


@pytest.mark.parametrize(("suffix", "module"), [("pgen", "pgenlib"), ("vcf.gz", "cyvcf2")])
def test_other_formats_give_the_same_results(folder, mice, suffix, module):
    pytest.importorskip(module, reason="needs the genetics extra")
    copy = hgr.read_genotypes(
        folder / f"formats/mice_chr7.{suffix}", phenotypes=folder / "mice/mice_phenotypes.csv"
    ).with_rules(mixed=False)
    same = mice[:, copy.names]
    assert_array_equal(copy.to_numpy(), same.to_numpy())
    assert hgr.scan(copy, "albino").to_frame().equals(hgr.scan(same, "albino").to_frame())
    assert hgr.select(copy, "CD8", k=3).to_frame().equals(hgr.select(same, "CD8", k=3).to_frame())


def test_swapping_alleles_changes_nothing(mice, write_plink):
    part = mice[:, (mice.variants["chromosome"] == "17").to_numpy()]
    variants, copies = part.variants, part.to_numpy()
    swap = np.arange(len(variants)) % 3 > 0
    bed = write_plink(
        np.where(swap, 2 - copies, copies),
        chromosome=17,
        ids=variants["id"],
        position=variants["position"],
        a1=np.where(swap, variants["a2"], variants["a1"]),
        a2=np.where(swap, variants["a1"], variants["a2"]),
    )
    swapped, trait = hgr.read_genotypes(bed, mixed=False), mice.people["CD8"]
    first, second = hgr.select(part, trait, k=6), hgr.select(swapped, trait, k=6)
    assert first.features == second.features
    assert_array_equal(first.to_frame()["pattern"], second.to_frame()["pattern"])
    assert_allclose(second.predict(part), first.predict(part), atol=1e-8)
    assert_allclose(first.predict(swapped), first.predict(part), atol=1e-8)


def test_the_genotypic_statistic_is_plinks(folder, mice, plink):
    out = plink("plink1.9", "--bfile", folder / "mice/mice", "--chr", "1-7", "--model", "--cell", 0)
    rows = [line.split() for line in (out / "plink.model").read_text().splitlines()]
    theirs = {row[1]: float(row[7]) for row in rows if row[4] == "GENO"}
    scan = hgr.scan(mice[:, list(theirs)].with_rules(min_count=1), "albino")
    assert_allclose(scan.statistics, list(theirs.values()), rtol=1e-3, atol=1e-4)
