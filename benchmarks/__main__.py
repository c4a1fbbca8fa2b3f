"""Every benchmark in turn, each in a process of its own so that none warms or crowds another."""

import subprocess
import sys

AREAS = [
    "accuracy",
    "calibration",
    "pairs",
    "selection",
    "prediction",
    "lasso",
    "scan",
    "polygenic",
    "common",
    "neural",
    "streaming",
]

failed = []
for area in AREAS:
    print(f"\n## {area}\n", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{area}"], check=False).returncode:
        failed.append(area)
sys.exit(f"These did not finish: {', '.join(failed)}." if failed else 0)
