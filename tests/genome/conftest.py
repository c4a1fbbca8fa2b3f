import shutil
import subprocess

import numpy as np
import pytest


@pytest.fixture
def write_plink(tmp_path):
    """Write copies of A1 [person, SNP] (NaN for no call) as a .bed, .bim and .fam."""

    def write(copies, name="study", *, trait=-9, sex=0, people=None, **bim):
        n, p = copies.shape
        bits = np.select([copies == 2, copies == 1, copies == 0], [0, 2, 3], 1).T
        bits = np.pad(bits, ((0, 0), (0, -n % 4))).reshape(p, -1, 4)
        bed = tmp_path / f"{name}.bed"
        bed.write_bytes(b"\x6c\x1b\x01" + (bits @ 4 ** np.arange(4)).astype(np.uint8).tobytes())
        variants = {
            "chromosome": 1,
            "ids": [f"rs{j}" for j in range(p)],
            "cm": 0,
            "position": 1000 * np.arange(1, p + 1),
            "a1": "A",
            "a2": "G",
        } | bim
        people = [f"p{i}" for i in range(n)] if people is None else people
        for suffix, columns, length in (
            (".bim", variants.values(), p),
            (".fam", (people, people, 0, 0, sex, trait), n),
        ):
            rows = zip(*(np.broadcast_to(column, length) for column in columns), strict=True)
            bed.with_suffix(suffix).write_text("".join(" ".join(map(str, r)) + "\n" for r in rows))
        return bed

    return write


@pytest.fixture
def draw():
    """Unlinked SNPs in Hardy-Weinberg proportions, as copies of A1 [person, SNP]."""

    def copies(n, p, low=0.2, high=0.8, missing=0.0, seed=0):
        rng = np.random.default_rng(seed)
        frequency = rng.uniform(low, high, p)
        values = (rng.random((2, n, p), np.float32) < frequency).sum(axis=0).astype(float)
        if missing:
            values[rng.random((n, p)) < missing] = np.nan
        return values

    return copies


@pytest.fixture
def plink(tmp_path):
    """Run plink1.9 or plink2 in the test's folder, with `plink` as the prefix of its output."""

    def run(program, *arguments):
        if not shutil.which(program):
            pytest.skip(f"needs {program}")
        words = [program, *map(str, arguments), "--threads", "1", "--memory", "700"]
        subprocess.run([*words, "--out", "plink"], cwd=tmp_path, check=True, capture_output=True)
        return tmp_path

    return run
