"""Damaged files end in one clear error, or in genotypes that are safe to compute on."""

import gzip
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import hgr
from hgr.base.state import from_state, to_state
from hgr.genome.panel import Panel
from hgr.genome.study import make_study

IDS = [f"p{i}" for i in range(522)]


@pytest.fixture
def bed(write_plink, draw):
    trait = np.random.default_rng(0).integers(1, 3, 522)
    return write_plink(draw(522, 12, missing=0.02), trait=trait)


def keep_lines(path, count):
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:count]))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda bed: bed.write_bytes(bed.read_bytes()[:-5]), r"study\.bed is truncated"),
        (lambda bed: bed.write_bytes(bed.read_bytes() + b"\0"), r"study\.bed is too long"),
        (lambda bed: bed.write_bytes(bed.read_bytes()[:-131]), r"or the \.bed is truncated"),
        (lambda bed: bed.write_bytes(b""), "not a PLINK .bed"),
        (lambda bed: bed.write_text("chr1\t10\t20\n"), "not a PLINK .bed"),
        (lambda bed: bed.write_bytes(b"\x6c\x1b\x00" + bed.read_bytes()[3:]), "person by person"),
        (lambda bed: keep_lines(bed.with_suffix(".bim"), 11), r"\.bim has the wrong length"),
        (lambda bed: keep_lines(bed.with_suffix(".bim"), 0), r"study\.bim is empty"),
        (lambda bed: keep_lines(bed.with_suffix(".fam"), 500), r"\.fam has the wrong length"),
        (lambda bed: keep_lines(bed.with_suffix(".fam"), 521), "more people than the 521"),
        (lambda bed: bed.with_suffix(".fam").unlink(), r"study\.fam beside it"),
        (lambda bed: bed.unlink(), r"no file .*study\.bed"),
        (lambda bed: bed.with_suffix(".bim").write_text("1 rs1 0 x A G\n"), "'x' where its pos"),
    ],
)
def test_the_error_names_the_cause(bed, damage, cause):
    damage(bed)
    with pytest.raises(hgr.InputError, match=cause):
        hgr.read_genotypes(bed)


def damaged(data, rng):
    start = int(rng.integers(len(data)) if rng.random() < 0.7 else rng.integers(min(len(data), 16)))
    stop = start + int(rng.geometric(0.2))
    junk = [rng.bytes(stop - start), b"\n", b" ", b"\t\t", b"\0", b"-", b"#", b'"', b"9" * 30, b""]
    return [
        data[:start],
        data[:start] + junk[rng.integers(len(junk))] + data[stop:],
        data[:start] + rng.bytes(len(data[start:stop])) + data[stop:],
        data[:stop] + data[start:],
    ][rng.integers(4)]


def outcomes(main, files, rounds):
    """Damage one file at a time, and count the refusals and the scans that ran."""
    rng, refused, ran = np.random.default_rng(0), 0, 0
    for turn in range(rounds):
        file = files[turn % len(files)]
        whole = file.read_bytes()
        file.write_bytes(damaged(whole, rng))
        try:
            genotypes = hgr.read_genotypes(main)
            copies = genotypes.to_numpy()
            scan = hgr.scan(genotypes, np.arange(len(genotypes)) % 2)
        except hgr.InputError as error:
            assert "\n" not in str(error)
            refused += 1
        else:
            # The kernels counted exactly the calls that there are.
            np.testing.assert_array_equal(scan.counts[:, 1], (copies == 1).sum(axis=0))
            assert np.all(scan.counts.sum(axis=1) == len(genotypes))
            ran += 1
        genotypes = None  # unmapped before the file changes
        file.write_bytes(whole)
    return refused, ran


def test_random_damage_to_bed_bim_and_fam(bed):
    refused, ran = outcomes(bed, [bed, bed.with_suffix(".bim"), bed.with_suffix(".fam")], 240)
    assert refused > 50
    assert ran > 20


def test_random_damage_to_pgen_pvar_and_psam(bed, plink):
    pytest.importorskip("pgenlib", reason="needs the genetics extra")
    pgen = plink("plink2", "--bfile", bed.with_suffix(""), "--make-pgen") / "plink.pgen"
    refused, ran = outcomes(pgen, [pgen, pgen.with_suffix(".pvar"), pgen.with_suffix(".psam")], 150)
    assert refused > 30
    assert ran > 10


def test_random_damage_to_vcf(bed, plink):
    pytest.importorskip("cyvcf2", reason="needs the genetics extra")
    vcf = plink("plink2", "--bfile", bed.with_suffix(""), "--export", "vcf") / "plink.vcf"
    assert outcomes(vcf, [vcf], 60)[0] > 20
    packed = vcf.with_suffix(".vcf.gz")
    packed.write_bytes(gzip.compress(vcf.read_bytes())[:-200])
    with pytest.raises(hgr.InputError, match="truncated"):
        hgr.read_genotypes(packed)


def test_a_bgzip_file_cut_between_blocks(bed, plink):
    pytest.importorskip("cyvcf2", reason="needs the genetics extra")
    vcf = plink("plink2", "--bfile", bed.with_suffix(""), "--export", "vcf", "bgz") / "plink.vcf.gz"
    assert hgr.read_genotypes(vcf).shape == (522, 12)
    vcf.write_bytes(vcf.read_bytes()[:-28])
    with pytest.raises(hgr.InputError, match="is truncated"):
        hgr.read_genotypes(vcf)


def test_a_tampered_panel_is_refused_or_scores_safely(bed):
    genotypes = hgr.read_genotypes(bed, covariates={"IID": IDS, "site": list("abc") * 174})
    panel, refused = Panel.of(make_study(genotypes), np.array([3, 1])), 0
    state = to_state(panel)
    nodes = [state, state["adjustment"], state["variants"], state["markers"]]
    spots = [(node, key) for node in nodes for key in node]
    spots += [(column, 0) for column in state["variants"].values()]
    for node, key in spots:
        before = node[key]
        for node[key] in (
            None,
            -1,
            "x",
            [],
            [1, 2],
            ["a", "b"],
            np.full((2, 4), 0),
            np.array([99]),
        ):
            try:
                damaged_panel = from_state(Panel, state)
            except (ValueError, TypeError, LookupError, AttributeError):  # as hgr.load expects
                refused += 1
                continue
            damaged_panel.describe(np.arange(8.0))
            with suppress(hgr.InputError), warnings.catch_warnings(action="ignore"):
                assert np.isfinite(damaged_panel.match(genotypes).scores(np.ones((8, 1)))).all()
        node[key] = before
    assert refused > 100


def test_a_kept_model_still_scores_a_cohort():
    """The file was fitted on y = 2 * [snp1 has two copies] + [snp3 has one] + age / 10."""
    model = hgr.load(Path(__file__).parents[1] / "saved/v1/Selection-genotypes.hgr")
    cohort = hgr.Genotypes.from_array([[0, 2, 0, 1], [1, 1, 2, 0], [2, 2, 1, 2]])
    predictions = model.predict(cohort, {"age": [10, 20, 50]})
    np.testing.assert_allclose(predictions, [4, 2, 7], atol=1e-4)
