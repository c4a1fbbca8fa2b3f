"""Fit the pair estimate's `Constants`, and measure what each one earns.

Only the tuning families take part; `benchmarks.accuracy` judges the result on the new ones. The
tables are counted once and the constants are an argument of the kernel, so no trial compiles.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from benchmarks.families import CATEGORICAL, NULLS, NUMERIC, variants
from benchmarks.harness import run_jobs
from hgr.association.estimate import shapes_of
from hgr.association.kernel import LOWER, P_VALUE, ROWS, UPPER, VALUE, Constants, estimate_pairs
from hgr.base.stats import LEVEL
from hgr.base.threads import one_blas_thread
from hgr.core.encoding import encode

SIZES = {200: 12, 600: 6, 1800: 3, 5500: 2, 17_000: 1, 50_000: 1}  # rows: samples
NULL_SAMPLES = 500
GROUPS = ("Numbers", "Labels", "Codes and mixed", "Independent")
SHARES = np.array([1, 1, 1, 4])  # in the error, since most pairs of a wide table are independent
INTERVAL = ("width", "mode_error", "binning", "weak_evidence")
OFF = {"cap": 1e9, "codes_score": 1e9, "width": 1.96}  # every other term is off at 0


class Sample(NamedTuple):
    group: int
    weight: float  # so that each family and size counts alike
    truth: float
    arguments: tuple


def counted(group, weight, x, y, truth):
    source = encode({"x": x, "y": y})
    shapes = np.concatenate([shapes_of(source, 0), shapes_of(source, 1)])
    numeric = np.array([column.kind == "numeric" for column in source.schema], dtype=np.int64)
    counts = np.ascontiguousarray(source.counts([0], [1]))
    arguments = (counts, source.level_counts.copy(), shapes, source.offsets.copy(), numeric)
    return Sample(group, weight, truth, arguments)


@cache
def samples():
    numbers, labels, mixed = variants(48)
    groups = [[*NUMERIC.values(), *numbers], [*CATEGORICAL.values(), *labels], mixed]
    rng = np.random.default_rng(1)
    return [
        counted(group, 1 / count, *family(rng, n))
        for group, families in enumerate(groups)
        for family in families
        for n, count in SIZES.items()
        for _ in range(count)
    ] + [
        counted(len(groups), 1, column(rng), column(rng), 0.0)
        for column in NULLS.values()
        for _ in range(NULL_SAMPLES)
    ]


def estimates(chosen, constants):
    out = np.zeros((len(chosen), 1, 1, ROWS + 1))
    out[..., UPPER] = out[..., P_VALUE] = 1  # for a table with no estimate
    with one_blas_thread():
        for sample, result in zip(chosen, out, strict=True):
            estimate_pairs(*sample.arguments, 1, False, constants, result, np.empty(0))
    return out[:, 0, 0]


@cache
def baseline():
    return estimates(samples(), Constants())


@cache
def figures(constants):
    """Each group's mean absolute error, interval score (Gneiting and Raftery) and coverage."""
    found = baseline().copy()
    significant = np.flatnonzero(found[:, P_VALUE] < LEVEL)  # no constant moves the others
    found[significant] = estimates([samples()[k] for k in significant], constants)
    group, weight, truth = (np.array([sample[k] for sample in samples()]) for k in range(3))
    missed = (found[:, LOWER] - truth).clip(0) + (truth - found[:, UPPER]).clip(0)
    score = found[:, UPPER] - found[:, LOWER] + 2 / LEVEL * missed
    measures = (abs(found[:, VALUE] - truth), score, missed < 1e-9)
    return np.array([np.bincount(group, m * weight) / np.bincount(group, weight) for m in measures])


def loss(constants, name):
    """The logarithm of what the constant `name` is there to lower."""
    error, score, _ = figures(constants)
    return np.log(score[:-1]).mean() if name in INTERVAL else np.log(SHARES @ error)


def fit():
    """Coordinate search. A move must gain 0.5%, so the constants stay put on a flat loss."""
    best, moved = Constants(), True
    while moved:
        before = best
        for name in best._fields:
            for factor in (1.25, 0.8):
                trial = best._replace(**{name: float(f"{getattr(best, name) * factor:.2g}")})
                if loss(trial, name) < loss(best, name) - 0.005:
                    best = trial
                    break
        print(best, flush=True)
        moved = best != before


def ablate():
    """How far the error, or for the interval's terms its score, rises without each term."""
    print("| |", " | ".join(GROUPS), "|")
    full = figures(Constants())
    for title, row in zip(("Error", "Interval score", "Coverage"), full, strict=True):
        print(f"| {title} |", " | ".join(f"{figure:.4f}" for figure in row), "|")
    for name in Constants._fields:
        without = figures(Constants()._replace(**{name: OFF.get(name, 0.0)}))
        rises = (without / full - 1)[int(name in INTERVAL)]
        print(f"| No `{name}` |", " | ".join(f"{rise:+.1%}" for rise in rises), "|", flush=True)


if __name__ == "__main__":
    run_jobs(ablate, fit)
