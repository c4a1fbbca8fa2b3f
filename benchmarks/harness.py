"""Timing beside a peer, shared by every benchmark."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

DATA = Path(os.environ.get("HGR_DATA", Path(__file__).parents[2] / "shared" / "data"))
HGR = [sys.executable, "-m", "hgr"]


def seconds(job: Callable[[], object], budget: float = 1.0) -> float:
    """The best time of as many runs as start within `budget` seconds, and at least one."""
    best, started = float("inf"), time.perf_counter()
    while True:
        before = time.perf_counter()
        job()
        now = time.perf_counter()
        best = min(best, now - before)
        if now - started >= budget:
            return best


def command_seconds(*command: object, budget: float = 3.0) -> float:
    """The best time of a whole process."""
    words = [str(word) for word in command]
    # An installed package has its bytecode, and a clone must be free to write it.
    free = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return seconds(lambda: subprocess.run(words, check=True, capture_output=True, env=free), budget)


def extra_megabytes(job: Callable[[], object]) -> float:
    """How far the job raises this process's peak resident memory above where it stood (Linux)."""

    def megabytes(field: str) -> float:
        status = Path("/proc/self/status").read_text()
        return int(status.split(field + ":")[1].split()[0]) / 1024

    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    job()
    return megabytes("VmHWM") - before


def show(job: str, ours: float, peer: str, theirs: float) -> None:
    """Print one row of a Markdown table: job, our time, peer, its time, ratio."""
    print(f"| {job} | {ours:.3g} s | {peer} | {theirs:.3g} s | {theirs / ours:.1f}x |", flush=True)


def run_jobs(*jobs: Callable[..., object]) -> None:
    """Run the jobs that the command line names, or all of them. `wide:500` passes the number."""
    named = {job.__name__: job for job in jobs}
    wanted = [word.split(":") for word in sys.argv[1:] or named]
    if unknown := {name for name, *_ in wanted} - set(named):
        sys.exit(f"No job {min(unknown)!r}; there are: {', '.join(named)}.")
    for name, *numbers in wanted:
        named[name](*map(int, numbers))
