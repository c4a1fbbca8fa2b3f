"""Tables on a real local cluster."""

import os
import socket
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import hgr
from hgr import cluster as clients
from hgr.cluster import connect
from hgr.counting.count import count_parts
from hgr.io.options import ReadOptions
from hgr.io.parquet import parquet_parts

pytest.importorskip("distributed", reason="needs the cluster extra")


@pytest.fixture(scope="module")
def frame():
    random, n = np.random.default_rng(0), 6000
    return pl.DataFrame(
        {
            "x": np.sort(random.normal(size=n)),
            "kind": [*random.choice(["a", "b"], n - 10), *["late"] * 10],
            "count": random.poisson(3, n),
        }
    )


def write(frame, folder, suffix="parquet"):
    for index, part in enumerate(frame.iter_slices(600)):
        getattr(part, f"write_{suffix}")(folder / f"{index}.{suffix}")
    return folder


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_cluster_counts_as_memory_does(client, frame, tmp_path, monkeypatch, suffix):
    monkeypatch.chdir(write(frame, tmp_path, suffix))  # the workers stay where they were
    expected, counted = hgr.marginals(frame), hgr.marginals(f"*.{suffix}", client=client)
    assert counted.schema == expected.schema
    np.testing.assert_array_equal(counted.matrix, expected.matrix)


def test_local_clusters_listen_on_loopback_only(client):
    import psutil

    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [own for process in processes for own in process.net_connections()]
    assert {own.laddr.ip for own in sockets if own.status == "LISTEN"} == {"127.0.0.1"}


def test_workers_have_the_threads_that_they_were_given(client):
    assert list(client.run(pl.thread_pool_size).values()) == [1, 1]


def test_starting_workers_leaves_the_environment_as_it_was(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    monkeypatch.delenv("POLARS_MAX_THREADS", raising=False)
    with connect(workers=1, threads=1):
        assert os.environ["OMP_NUM_THREADS"] == "7" and "POLARS_MAX_THREADS" not in os.environ


def test_an_unreadable_part_is_an_error(client, frame, tmp_path):
    part = write(frame, tmp_path) / "7.parquet"
    whole = part.read_bytes()
    part.write_bytes(whole[:4] + bytes(2000) + whole[2004:])  # only a worker reads this far
    with pytest.raises(hgr.InputError, match=r"7\.parquet is damaged"):
        hgr.marginals(tmp_path, client=client)


def test_a_killed_worker_changes_nothing(fresh_client, frame, tmp_path):
    @dataclass
    class Fatal:
        """A part that kills the first worker to count it."""

        part: object
        marker: Path

        def frames(self, names=None):
            if "kind" in names and not self.marker.exists():
                self.marker.touch()
                os._exit(1)
            return self.part.frames(names)

    files = sorted(write(frame, tmp_path).iterdir())
    parts = parquet_parts(files, ReadOptions(), None)
    parts[6] = Fatal(parts[6], tmp_path / "killed")
    counted = count_parts(parts, None, None, lambda _: None, fresh_client, 5)
    assert (tmp_path / "killed").exists()
    np.testing.assert_array_equal(counted.matrix, hgr.marginals(frame).matrix)


def test_losing_the_last_worker_is_an_error(monkeypatch):
    def leave(_):
        from distributed import get_worker

        worker = get_worker()
        worker.loop.add_callback(worker.close, executor_wait=False)  # and it is not restarted
        time.sleep(30)

    monkeypatch.setattr(clients, "_WORKER_SECONDS", 0.5)
    with connect(workers=1, threads=1) as own, pytest.raises(hgr.InputError, match="no workers"):
        clients.sum_on_cluster(own, leave, [0, 1], "Leaving")


def test_a_cluster_without_this_version_is_refused(client):
    def pretend(version):
        import sys

        sys.modules["hgr_kept"] = sys.modules.get("hgr_kept") or __import__("hgr")
        sys.modules["hgr_kept"].__version__ = version
        sys.modules["hgr"] = version and sys.modules["hgr_kept"]  # None makes its import fail

    try:
        for version, message in [("0.0.1", "worker .* has hgr 0.0.1"), (None, "has no hgr")]:
            client.run(pretend, version)
            with (
                connect(client.scheduler.address) as own,
                pytest.raises(hgr.InputError, match=message),
            ):
                clients.sum_on_cluster(own, abs, [1], "Summing")
    finally:
        client.run(pretend, hgr.__version__)


def test_an_unreachable_scheduler_is_a_quick_error(monkeypatch):
    monkeypatch.setattr(clients, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:  # bound, so that nothing else takes the port, but not listening
        closed.bind(("127.0.0.1", 0))
        address, started = f"127.0.0.1:{closed.getsockname()[1]}", time.monotonic()
        with pytest.raises(hgr.InputError, match=f"answers at {address}"), connect(address):
            pass
    assert time.monotonic() - started < 20


@pytest.mark.parametrize("choice", [{"workers": 0}, {"workers": 1, "scheduler": "127.0.0.1:1"}])
def test_senseless_clusters_are_refused(choice):
    with pytest.raises(hgr.InputError, match="--workers"), connect(**choice):
        pass
