"""The package under conditions that it does not control."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from joblib import Parallel, delayed

import hgr

linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and signals")


def table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(12, 30_000))
    return {"y": x[0] ** 2 + x[1] > 1, **{f"x{j}": column for j, column in enumerate(x)}}


def work(_=None):
    data = table()
    return hgr.dependence(data).values.round(9).tolist(), hgr.select(data, "y", 2).features


def python(script, *arguments, **options):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=200, **options)


def test_threads_and_joblib_give_the_same_answer():
    expected = work()
    assert set(expected[1]) == {"x0", "x1"}
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [expected] * 4
    assert (
        Parallel(2)(delayed(hgr.dependence)(table()) for _ in "ab")[1].values.round(9).tolist()
        == expected[0]
    )


@linux
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_after_a_fork():
    penguins = hgr.example().sort("species")  # starts polars' own threads
    copies = np.random.default_rng(0).integers(3, size=(200, 50))
    genotypes = hgr.Genotypes.from_array(copies)

    def everything():
        selection = hgr.select(penguins, "sex", 2)
        on_snps = hgr.select(genotypes[10:], copies[10:, 7] == 1, 1).features
        return work(), repr(hgr.dependence(penguins)), selection.effects().rows(), on_snps

    expected = everything()
    context = multiprocessing.get_context("fork")
    child = context.Process(target=lambda: sys.exit(everything() != expected), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_kernels_compile_with_nowhere_to_cache():
    script = (
        "import numba.core.caching as caching, hgr\n"
        "def refuse(_): raise PermissionError\n"
        "caching._CacheLocator.ensure_cache_path = refuse\n"
        "print(hgr.crosstab([1, 1, 2], [1, 2, 2]).counts.tolist())"
    )
    assert python(script).stdout.strip() == "[[1, 1], [0, 1]]"


@linux
def test_limits_refuse_before_they_allocate():
    script = """
import resource, numpy as np, scipy.sparse, hgr
jobs = [
    (hgr.dependence, np.zeros((5, 60_000))),
    (hgr.marginals, np.random.default_rng(0).normal(size=(400, 1000))),
    (hgr.modes, scipy.sparse.eye_array(100_000)),
    (hgr.wyner, np.ones((1500, 1500))),
]
hgr.marginals(np.eye(9))
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**30, used + 2**30))
for function, data in jobs:
    try:
        function(data)
    except hgr.InputError:
        print("refused")
"""
    done = python(script)
    assert done.stdout.split() == ["refused"] * 4, done.stderr


@linux
def test_a_full_disk_leaves_the_old_file(tmp_path):
    work()
    (tmp_path / "report.html").write_text("old")
    script = (
        "import os, resource; from hgr.cli.main import main;"
        "main(['report', '--example', '-o', os.devnull]);"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000));"
        "main(['report', '--example', '-o', 'report.html'])"
    )
    done = python(script, cwd=tmp_path)
    assert done.returncode == 2
    assert "Traceback" not in done.stderr
    assert [(f.name, f.read_text()) for f in tmp_path.iterdir()] == [("report.html", "old")]


@linux
def test_ctrl_c_ends_a_long_job_and_writes_nothing(tmp_path):
    work()
    pl.DataFrame(np.random.default_rng(0).normal(size=(400, 3000))).write_parquet(
        tmp_path / "wide.parquet"
    )
    script = (
        "from hgr.cli.main import main; import hgr.cli.report; print();"
        "main(['report', 'wide.parquet'])"
    )
    with subprocess.Popen(
        [sys.executable, "-u", "-c", script], cwd=tmp_path,
        stdout=subprocess.PIPE, stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as job:  # fmt: skip
        job.stdout.readline()
        time.sleep(2)
        job.send_signal(signal.SIGINT)
        assert job.communicate(timeout=15)[1] == b"hgr: Interrupted.\n"
    assert job.returncode == 130
    assert os.listdir(tmp_path) == ["wide.parquet"]  # noqa: PTH208


def test_calls_from_several_threads_leave_blas_as_it_was():
    code = """
import hgr, numpy as np, threadpoolctl
from concurrent.futures import ThreadPoolExecutor
X = np.random.default_rng(0).normal(size=(3000, 20))
hgr.dependence(X)
before = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
with ThreadPoolExecutor(4) as pool:
    list(pool.map(lambda _: (hgr.dependence(X), hgr.select(X, X[:, 0])), range(16)))
assert [pool["num_threads"] for pool in threadpoolctl.threadpool_info()] == before
"""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    assert (
        subprocess.run([sys.executable, "-c", code], env=environment, check=False).returncode == 0
    )
