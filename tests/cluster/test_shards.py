import os
import signal

import numpy as np
import pytest

import hgr
from hgr.genome.packed import pack
from hgr.genome.shards import ShardedDesign

N, P = 600, 3000


@pytest.fixture
def study(tmp_path):
    """Genotypes in a file, some of which fail the filters, and a trait with gaps."""
    rng = np.random.default_rng(0)
    codes = rng.binomial(2, rng.uniform(0, 0.5, (P, 1)), (P, N)).astype(np.uint8)
    y = (codes[::300] == 1).sum(axis=0) + rng.normal(size=N)
    y[:7] = np.nan
    codes[rng.random((P, N)) < 0.01] = 3
    bed = tmp_path / "study.bed"
    bed.write_bytes(b"\x6c\x1b\x01" + pack(codes).tobytes())
    bed.with_suffix(".bim").write_text("".join(f"1 rs{j} 0 {j + 1} A G\n" for j in range(P)))
    bed.with_suffix(".fam").write_text("".join(f"f p{i} 0 0 0 -9\n" for i in range(N)))
    return hgr.read_genotypes(bed), y


def assert_same_path(ours, theirs):
    assert ours.features == theirs.features
    assert ours.n_active[-1] > 20 and ours.converged
    np.testing.assert_array_equal(ours.norms, theirs.norms)


def test_workers_give_the_same_path_and_selection(client, study):
    assert_same_path(
        hgr.lasso_path(*study, 30, 0.2, client=client), hgr.lasso_path(*study, 30, 0.2)
    )
    assert hgr.select(*study, k=5, client=client).features == hgr.select(*study, k=5).features


def test_a_killed_worker_changes_nothing(fresh_client, study, monkeypatch):
    expected = hgr.lasso_path(*study, 30, 0.2)
    victim, rounds = min(fresh_client.run(os.getpid).values()), []
    screen = ShardedDesign.screen

    def screen_after_a_death(design, query):
        rounds.append(query)
        if len(rounds) == 2:
            os.kill(victim, signal.SIGTERM if os.name == "nt" else signal.SIGKILL)
        return screen(design, query)

    monkeypatch.setattr("hgr.genome.shards._DIRECT_BYTES", 0)  # as for a large study
    monkeypatch.setattr(ShardedDesign, "screen", screen_after_a_death)
    assert_same_path(hgr.lasso_path(*study, 30, 0.2, client=fresh_client), expected)
    assert len(rounds) > 2
    assert victim not in fresh_client.run(os.getpid).values()
    assert all(query.digits.nbytes == 8 * (N - 7) for query in rounds)


@pytest.mark.skipif(os.name == "nt", reason="a mapped file cannot be replaced on Windows")
def test_a_file_that_workers_cannot_read_is_an_error(client, study):
    bed = study[0].files[0]
    other = bed.read_bytes()[::-1]
    bed.unlink()
    with pytest.raises(hgr.InputError, match=r"worker cannot read .*study\.bed"):
        hgr.lasso_path(*study, 30, 0.2, client=client)
    bed.write_bytes(other)
    with pytest.raises(hgr.InputError, match="is not the file that was read"):
        hgr.lasso_path(*study, 30, 0.2, client=client)
