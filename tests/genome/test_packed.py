import os
import pickle
import platform
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from llvmlite import binding

from hgr import Genotypes, InputError
from hgr.genome.features import SnpFeatures
from hgr.genome.packed import Bed, PackedDesign, pack, snp_contrasts
from hgr.genome.screen import Query


def random_design(n, p, seed=0, min_count=1):
    rng = np.random.default_rng(seed)
    codes = rng.binomial(2, rng.uniform(0, 1, (p, 1)), (p, n)).astype(np.uint8)
    codes[::3][rng.random(codes[::3].shape) < 0.1] = 3
    return PackedDesign([Bed(pack(codes))], n, min_count=min_count), codes


def dense_features(design, codes):
    """[SNP, 2, person]"""
    return np.take_along_axis(design.contrasts, codes[:, None, :].astype(int), axis=2)


def check_kernels(n, seed=0):
    design, codes = random_design(n, 7, seed)
    dense = np.eye(4)[codes.T].reshape(n, -1)
    # Digits of 127 and -127 everywhere would overflow a narrow sum first.
    digits = np.random.default_rng(seed).integers(-127, 128, (n, 5)).astype(float)
    digits[:, :2] = 127, -127
    np.testing.assert_array_equal(design.sums(digits), dense.T @ digits)
    np.testing.assert_array_equal(design.counts(range(7)), dense.T @ dense)
    np.testing.assert_array_equal(design.codes(), codes)
    values = np.arange(56.0).reshape(28, 2)
    np.testing.assert_array_equal(design.scores(values), dense @ values)


@given(st.integers(1, 1100), st.integers(0, 100))
def test_kernels_at_any_number_of_people(n, seed):
    check_kernels(n, seed)


def test_kernels_across_tiles():
    check_kernels(21_001)


@pytest.mark.parametrize("target", ["generic", "avx2"])
def test_kernels_on_other_processors(target):
    features = ""
    if target == "avx2":
        if platform.machine() != "x86_64" or not binding.get_host_cpu_features().get("avx2"):
            pytest.skip("needs AVX2")
        features = "+avx,+avx2,+popcnt"
    script = f"import runpy; runpy.run_path({__file__!r})['check_kernels'](21_001)"
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_the_bytes_are_plinks():
    # People with two, no, one and missing copies of A1, the first in the low bits.
    assert pack(np.array([[2, 0, 1, 3, 1]])).tolist() == [[0b01_10_11_00, 0b10]]


def test_padding_bits_are_never_counted():
    design = PackedDesign([Bed(np.full((1, 2), 0b01010111, np.uint8))], 5)
    assert design.genotype_counts.tolist() == [[2, 0, 0, 3]]


@given(st.lists(st.integers(0, 40), min_size=4, max_size=4), st.integers(1, 12))
def test_contrasts_are_white_and_ignore_which_allele_is_counted(counts, min_count):
    counts = np.array(counts)
    ours, swapped = snp_contrasts(np.array([counts, counts[[2, 1, 0, 3]]]), min_count)
    used = ours[ours.any(axis=1)]
    np.testing.assert_allclose(used @ counts, 0, atol=1e-10)
    np.testing.assert_allclose(used * counts @ used.T, counts.sum() * np.eye(len(used)), atol=1e-10)
    np.testing.assert_allclose(ours[:, :3], swapped[:, 2::-1] * [[-1], [1]], atol=1e-12)
    assert not ours[:, 3].any()


def test_rare_genotypes_get_no_effect_of_their_own():
    counts = np.array([[900, 97, 3, 0], [500, 3, 497, 0], [994, 3, 3, 0], [500, 400, 100, 0]])
    few_homozygotes, few_heterozygotes, nearly_constant, common = snp_contrasts(counts, 10)
    assert few_homozygotes[0, 2] == few_homozygotes[0, 1] and not few_homozygotes[1].any()
    assert abs(few_heterozygotes[0, :3] @ [1, -2, 1]) < 1e-12 and not few_heterozygotes[1].any()
    assert not nearly_constant.any()
    assert common[1].any()


def test_the_gram_matrix_is_that_of_the_dense_features():
    design, codes = random_design(301, 70, min_count=10)
    dense = dense_features(design, codes)
    left, right = np.arange(69, 20, -1), np.arange(1, 70, 3)  # the right have no missing call
    a, b = (dense[side][dense[side].any(axis=2)] for side in (left, right))
    assert set(design.sizes) == {0, 1, 2}
    np.testing.assert_allclose(SnpFeatures(design).gram(left, right), a @ b.T / 301, atol=1e-12)


@given(st.integers(0, 1000), st.integers(1, 3), st.sampled_from([1, 30]))
def test_a_screen_never_clears_a_snp_past_its_limit(seed, components, degrees):
    rng = np.random.default_rng(seed)
    design, codes = random_design(300, 400, seed)
    # Unrelated residuals, heavy-tailed ones too, are the worst case for rounding to a few vectors.
    residuals = rng.standard_t(degrees, (1, components, 300)).repeat(12, axis=0)
    residuals += rng.normal(size=residuals.shape) * rng.choice([0.001, 0.05, 1])
    weights = np.array([1, 1, 1.2])
    products = np.einsum("jfi,kci->jkfc", dense_features(design, codes), residuals) / 300
    scores = np.linalg.norm(products, axis=(2, 3)) / weights[design.sizes, None]
    limits = np.quantile(scores, 0.99, axis=0)
    found = design.screen(Query.of(residuals, limits, weights, 5))
    assert set(np.flatnonzero((scores > limits).any(axis=1))) <= set(found.columns[found.suspect])


def test_a_screen_clears_nearly_all_the_rest():
    design, _ = random_design(2000, 2000)
    residuals = np.random.default_rng(0).normal(size=(1, 1, 2000))
    found = design.screen(Query.of(residuals, np.array([3.5 / 2000**0.5]), np.ones(3), 30))
    assert len(found.columns) == 30 and found.suspect.sum() < 15


def test_a_mapped_file_is_pickled_by_its_path(tmp_path):
    design, codes = random_design(4000, 50)
    path = tmp_path / "a.bed"
    path.write_bytes(b"\x6c\x1b\x01" + pack(codes).tobytes())
    sent = pickle.dumps(Bed(np.memmap(path, np.uint8, "r", 3, (50, 1000)), path))
    assert len(sent) < 3000
    np.testing.assert_array_equal(PackedDesign([pickle.loads(sent)], 4000).codes(), design.codes())


def test_refusals():
    design, _ = random_design(20, 3)
    with pytest.raises(InputError, match="5 bytes a SNP"):
        PackedDesign([Bed(np.zeros((3, 4), np.uint8))], 20)
    with pytest.raises(InputError, match="only once"):
        design.take([1, 1])
    with pytest.raises(InputError, match="finite values for each of 20"):
        design.sums(np.full((20, 1), np.nan))
    with pytest.raises(IndexError):
        design.sums(np.ones((20, 1)), [3])


def test_views_count_their_own_people_and_snps():
    design, codes = random_design(60, 9)
    assert design.sizes.any()  # what is known of the whole must not pass to a part unchanged
    view = design.keep([7, 0, 3]).take(np.arange(5, 40)).with_min_count(40).keep([2, 1])
    np.testing.assert_array_equal(view.genotype_counts, np.eye(4)[codes[[3, 0], 5:40]].sum(axis=1))
    assert not view.sizes.any() and view.snps.tolist() == [3, 0]


@pytest.mark.parametrize("kinds", [1, 3])
def test_more_principal_components_than_the_rank_are_refused(kinds):
    rng = np.random.default_rng(0)
    # Each kind of person is repeated, and SNPs that vary are too far apart to be pruned.
    copies = np.ones((kinds, 1200), int)
    copies[1:, ::60] = rng.integers(0, 3, (kinds - 1, 20))
    with pytest.raises(InputError, match="fewer than 4 principal components"):
        Genotypes.from_array(copies.repeat(30, axis=0)).principal_components(4)
