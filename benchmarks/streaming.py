"""Reading files, counting past memory, and counting on a cluster.

    python -m benchmarks.streaming [read] [count] [peer] [scale] [workers] [commands]

The tables are written once, into the folder that HGR_SCRATCH names or a temporary one.
"""

import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

import hgr
from benchmarks.harness import HGR, command_seconds, seconds, show
from hgr.cluster import connect

MILLION = 1_000_000


def table(n: int, p: int, mixed: bool, seed: int = 0) -> pl.DataFrame:
    """Half text labels and half whole numbers, of 3 to 24 values; if `mixed`, a quarter floats."""
    random = np.random.default_rng(seed)
    shared = random.integers(0, 3, n, dtype=np.uint8)
    columns = {}
    for j in range(p):
        size = (3, 5, 8, 12, 24)[j % 5]
        codes = (shared + random.integers(0, size - 1, n, dtype=np.uint8)) % size
        if j % 2:
            columns[f"c{j}"] = pl.Series([f"label_{i}" for i in range(size)]).gather(codes)
        elif mixed and j % 4 == 0:
            columns[f"c{j}"] = pl.Series((shared + random.normal(size=n)).round(6))
        else:
            columns[f"c{j}"] = pl.Series(codes.astype(np.int64))
    return pl.DataFrame(columns)


def parquet_folder(scratch: Path, millions: int, mixed: bool) -> Path:
    """Files of 1,000,000 rows x 20 columns."""
    folder = scratch / f"{'mixed' if mixed else 'discrete'}-{millions}"
    folder.mkdir(exist_ok=True)
    for part in range(millions):
        if not (file := folder / f"{part:03}.parquet").exists():
            table(MILLION, 20, mixed, part).write_parquet(file)
    return folder


def text_file(scratch: Path, n: int, p: int, suffix: str = "csv") -> Path:
    if not (file := scratch / f"table-{n}x{p}.{suffix}").exists():
        frame = table(n, p, mixed=True)
        if suffix == "xlsx":
            frame.write_excel(file)
        elif suffix == "txt":
            frame.write_csv(file, separator=";", decimal_comma=True)
        elif suffix == "csv.gz":
            frame.to_pandas().to_csv(file, index=False)
        else:
            frame.write_csv(file)
    return file


def count_once(frames: Iterable[pl.DataFrame], schema: hgr.Schema) -> None:
    """The peer: each file is read and encoded once, and NumPy counts each pair on two threads.

    It is handed the labels and the bin edges, which hgr has to find.
    """
    sizes, totals = [column.width for column in schema], {}
    pairs = list(itertools.combinations(range(len(sizes)), 2))
    for frame in frames:
        encoded = frame.select(
            pl.col(c.name).cast(pl.Enum(c.levels)).to_physical()
            if c.kind == "categorical"
            else pl.lit(pl.Series(c.edges)).search_sorted(pl.col(c.name).cast(float)).alias(c.name)
            for c in schema
        )
        codes = [column.to_numpy().astype(np.uint16) for column in encoded]

        def count(pair: tuple[int, int], codes: list = codes) -> None:
            i, j = pair
            cells = np.bincount(
                codes[i] * np.uint16(sizes[j]) + codes[j], None, sizes[i] * sizes[j]
            )
            totals[pair] = totals.get(pair, 0) + cells

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(count, pairs))


def read(scratch: Path) -> None:
    for n, p, suffix, peer in [
        (300, 8, "csv", pd.read_csv),
        (MILLION, 20, "csv", partial(pd.read_csv, engine="pyarrow")),
        (MILLION, 20, "csv", partial(pd.read_csv, engine="c")),
        (1000, 5000, "csv", pd.read_csv),
        (200_000, 20, "csv.gz", pd.read_csv),
        (200_000, 20, "txt", lambda file: pd.read_csv(file, sep=";", decimal=",")),
        (20_000, 20, "xlsx", pl.read_excel),
    ]:
        file = text_file(scratch, n, p, suffix)
        ours = seconds(partial(hgr.read_table, file))
        theirs = seconds(partial(peer, file))
        form = {"txt": "semicolons, decimal commas"}.get(suffix, suffix)
        name = "polars" if suffix == "xlsx" else f"pandas {getattr(peer, 'keywords', '')}"
        show(f"`read_table`, {n:,} x {p:,}, {form}", ours, name, theirs)


def count(scratch: Path) -> None:
    for n in (1000, MILLION):
        frame = table(n, 20, mixed=False)

        def group_by(frame: pl.DataFrame = frame) -> None:
            pairs = itertools.combinations(frame.columns, 2)
            pl.collect_all(frame.lazy().group_by(*pair).len() for pair in pairs)

        job, ours = f"`marginals`, frame of {n:,} x 20", seconds(partial(hgr.marginals, frame))
        once = seconds(partial(count_once, [frame], hgr.marginals(frame).schema))
        show(job, ours, "the faster of `group_by` and `bincount`", min(seconds(group_by), once))
    file = text_file(scratch, MILLION, 20)
    print(f"| `marginals`, CSV of 1,000,000 x 20 | {seconds(lambda: hgr.marginals(file)):.3g} s |")


def peer(scratch: Path) -> None:
    for mixed in (False, True):
        folder = parquet_folder(scratch, 10, mixed)
        schema = hgr.marginals(folder).schema
        ours = seconds(partial(hgr.marginals, folder), budget=2)
        theirs = seconds(
            lambda f=folder, s=schema: count_once(map(pl.read_parquet, f.iterdir()), s)
        )
        given = seconds(partial(hgr.marginals, folder, schema), 2)
        job = f"`marginals`, Parquet 10,000,000 x 20, {'mixed' if mixed else 'discrete'}"
        show(job, ours, "polars and `bincount`", theirs)
        show("The same, given the schema as the peer is", given, "the same", theirs)


_MEASURE = """
import sys, hgr
from benchmarks.harness import seconds
hgr.marginals(sys.argv[1])  # loads the kernels
elapsed = min(seconds(lambda: hgr.marginals(sys.argv[2]), 0) for _ in range(2))
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024
print(f"| {elapsed:.3g} s | {peak:.0f} MB |")
"""


def scale(scratch: Path) -> None:
    """Each size in a process of its own, whose whole peak memory is reported (Linux)."""
    for mixed, millions in itertools.product((False, True), (10, 100)):
        folder = parquet_folder(scratch, millions, mixed)
        print(f"| {'mixed' if mixed else 'discrete'} | {millions * MILLION:,}", end=" ", flush=True)
        subprocess.run([sys.executable, "-c", _MEASURE, folder / "000.parquet", folder], check=True)


def workers(scratch: Path) -> None:
    times = {}
    for number in (1, 2):
        with connect(workers=number, threads=1) as client:
            for mixed in (False, True):
                files = sorted(parquet_folder(scratch, 100, mixed).iterdir())
                hgr.marginals(files[:4], client=client)  # loads the kernels
                times[number, mixed] = seconds(partial(hgr.marginals, files, client=client))
    for mixed in (False, True):
        job = f"Two workers, Parquet 100,000,000 x 20, {'mixed' if mixed else 'discrete'}"
        show(job, times[2, mixed], "one worker", times[1, mixed])


def commands(scratch: Path) -> None:
    site, small = scratch / "site.hgr", text_file(scratch, 300, 8)
    for job, *words in [
        (
            "`hgr count`, Parquet 10,000,000 x 20",
            "count",
            parquet_folder(scratch, 10, True),
            "-o",
            site,
        ),
        ("`hgr merge`, those counts", "merge", site, "-o", scratch / "all.hgr"),
        ("`hgr schema`, CSV 300 x 8", "schema", small, "-o", scratch / "schema.hgr"),
        ("`hgr count`, CSV 300 x 8", "count", small, "-o", site),
    ]:
        print(f"| {job} | {command_seconds(*HGR, *words, budget=2):.3g} s |", flush=True)


def main(names: list[str] | None = None) -> None:
    jobs = {job.__name__: job for job in (read, count, peer, scale, workers, commands)}
    with tempfile.TemporaryDirectory() as temporary:
        for name in names or jobs:
            jobs[name](Path(os.environ.get("HGR_SCRATCH", temporary)))


if __name__ == "__main__":
    main(sys.argv[1:])
