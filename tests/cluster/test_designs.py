"""One suite for every design: table codes, packed genotypes and cluster shards."""

import numpy as np
import pytest

from hgr.core.encoding import encode
from hgr.genome.packed import Bed, PackedDesign, pack
from hgr.genome.shards import ShardedDesign

KINDS = ["table", "weighted table", "packed", "packed files", "shards", "shards in memory"]


def one_hot(codes, widths):
    return np.hstack([np.eye(width)[column] for column, width in zip(codes, widths, strict=True)])


def bed_file(path, codes):
    path.write_bytes(b"\x6c\x1b\x01" + pack(codes).tobytes())
    return Bed(np.memmap(path, np.uint8, "r", 3).reshape(len(codes), -1), path)


@pytest.fixture(params=[(kind, n) for kind in KINDS for n in (9, 1003)], ids=str)
def case(request, tmp_path):
    """A design of some rows, its dense one-hot matrix, and the rows' weights."""
    kind, n = request.param
    rng = np.random.default_rng(n)
    codes = rng.choice(4, (23, n), p=[0.5, 0.3, 0.15, 0.05]).astype(np.uint8)
    codes[::2] %= 3
    rows, weights = rng.permutation(n)[: n - 2], np.ones(n)
    if "table" in kind:
        weights = rng.random(n) if "weighted" in kind else weights
        values = np.where(codes == 3, np.nan, codes).T
        design = encode(values, weights=weights if "weighted" in kind else None)
        dense = one_hot(design.codes, np.diff(design.offsets))
        return design.take(rows), dense[rows], weights[rows]
    beds = [Bed(pack(codes))]
    if kind in ("packed files", "shards"):
        beds = [bed_file(tmp_path / "a.bed", codes[:8]), bed_file(tmp_path / "b.bed", codes[8:])]
    design, snps = PackedDesign(beds, n), rng.permutation(23)[:19]
    if "shards" in kind:
        design = ShardedDesign.of(design, request.getfixturevalue("client"))
    return design.take(rows).keep(snps), one_hot(codes[snps], [4] * 19)[rows], weights[rows]


def part(design, dense, columns):
    return np.hstack([dense[:, design.offsets[j] : design.offsets[j + 1]] for j in columns])


def test_sums(case):
    design, dense, weights = case
    vectors = np.random.default_rng(0).normal(size=(len(dense), 3)) * [1, 1e-6, 1e9]
    for columns in (None, [11, 2, 3]):
        chosen = dense if columns is None else part(design, dense, columns)
        error = design.sums(vectors, columns) - chosen.T @ (vectors * weights[:, None])
        assert (np.abs(error) < 1e-10 * np.abs(vectors).max(axis=0)).all()
    np.testing.assert_allclose(design.sums(np.ones((len(dense), 1)))[:, 0], weights @ dense)


def test_scores(case):
    design, dense, _ = case
    for columns in (None, [11, 2, 3]):
        chosen = dense if columns is None else part(design, dense, columns)
        coefficients = np.random.default_rng(0).normal(size=(chosen.shape[1], 3))
        scores = design.scores(coefficients, columns)
        np.testing.assert_allclose(scores, chosen @ coefficients, atol=1e-12)


def test_counts(case):
    design, dense, weights = case
    left, right = [7, 0, 18, 4, 5], [5, 12]
    a, b = part(design, dense, left), part(design, dense, right)
    np.testing.assert_allclose(design.counts(left), a.T * weights @ a, atol=1e-10)
    np.testing.assert_allclose(design.counts(left, right), a.T * weights @ b, atol=1e-10)
    assert (design.n_rows, design.offsets[-1]) == dense.shape
