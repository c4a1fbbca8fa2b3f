"""Every benchmark in turn, each in a process of its own so that none warms or crowds another.

With `--quick`, a few small jobs of each area, which take under 15 minutes in all.
"""

import subprocess
import sys
import tempfile
import time

from benchmarks.harness import DATA

QUICK = {
    "accuracy": "level",
    "calibration": "level:2 covariates:2",
    "pairs": "matrix wide:1000 many_labels pair plots report",
    "graph": "networks speed",
    "selection": "exhaustive speed growth command",
    "prediction": "intervals:1 large use commands",
    "lasso": "small",
    "scan": "small",
    "polygenic": "quick",
    "common": "eq42 linear mfeat",
    "neural": "step interfaces",
    "mnist": "--quick --sizes 4",
    "streaming": "read count commands",
}

if sys.argv[1:] not in ([], ["--quick"]):
    sys.exit("The only option is --quick. For one area, run `python -m benchmarks.AREA`.")
failed = []
with tempfile.TemporaryDirectory() as scratch:
    for area, jobs in QUICK.items():
        print(f"\n## {area}\n", flush=True)
        words, started = jobs.split() * len(sys.argv[1:]), time.perf_counter()
        if area == "mnist":
            words = [DATA / "mnist", "--results", f"{scratch}/mnist.json", *words]
        if subprocess.run([sys.executable, "-m", f"benchmarks.{area}", *words]).returncode:
            failed.append(area)
        print(f"\n{time.perf_counter() - started:.0f} s", flush=True)
sys.exit(f"These did not finish: {', '.join(failed)}." if failed else 0)
