"""False findings and power when rows depend on each other, with every option at its default."""

import warnings
from functools import partial

import numpy as np
import polars as pl
from scipy.signal import lfilter
from scipy.special import ndtr

import hgr
from benchmarks.harness import run_jobs

COLUMNS = 20

# Each turns standard normal values into a column of its kind.
KINDS = {
    "numbers": lambda z: z,
    "labels": lambda z: (ndtr(z) * 6).astype(int).astype(str),
    "rare flags": lambda z: z > 1.75,
    "long tails": lambda z: np.floor(1 / ndtr(z).clip(1e-4) ** 1.2).astype(int).astype(str),
}


# Each gives standard normal (rows, columns), each row's unit, and the weights. `draw` makes
# independent rows.
def independent(rng, draw):
    return draw(1000), np.arange(1000), None


def survey(rng, draw):
    return draw(1000), np.arange(1000), 1500 * rng.lognormal(size=1000)


def whole_weights(rng, draw):
    return draw(1000), np.arange(1000), rng.integers(1, 10, 1000)


def repeats(rng, draw):
    unit = np.append(np.arange(1000), rng.integers(1000, size=100))
    return draw(1000)[unit], unit, None


def panel(rng, draw, units, sizes, shared):
    unit = np.arange(units).repeat(rng.integers(*sizes, units))
    return shared**0.5 * draw(units)[unit] + (1 - shared) ** 0.5 * draw(len(unit)), unit, None


def in_time(rng, draw, memory):
    z = lfilter([1], [1, -memory], draw(1000), axis=0)
    return (z - z.mean(axis=0)) / z.std(axis=0), None, None


SAMPLES = {
    "Independent rows": independent,
    "Survey weights": survey,
    "Whole weights": whole_weights,
    "10% repeated": repeats,
    "48 units of 7 rows": partial(panel, units=48, sizes=(7, 8), shared=1),
    "200 units of 1 to 9": partial(panel, units=200, sizes=(1, 10), shared=1),
    "200 units of 5, half shared": partial(panel, units=200, sizes=(5, 6), shared=0.5),
    "AR(1) at 0.8": partial(in_time, memory=0.8),
    "Random walks": partial(in_time, memory=1),
}


def table(rng, sample, kind, strength=0.0):
    """Columns that are independent but for the odd ones, each tied to the one before it."""

    def draw(n):
        z = rng.normal(size=(n, COLUMNS))
        z[:, 1::2] = strength * z[:, ::2] + (1 - strength**2) ** 0.5 * z[:, 1::2]
        return z

    z, unit, weights = SAMPLES[sample](rng, draw)
    frame = pl.DataFrame({f"x{j}": KINDS[kind](column) for j, column in enumerate(z.T)})
    # A measurement, as real tables have: rows of a few flags alone could be equal by chance.
    if unit is None:
        return frame.with_columns(day=np.arange(len(z))), unit, weights
    if np.bincount(unit).mean() > 2:
        return frame.with_columns(plot_id=unit), unit, weights
    return frame.with_columns(size=rng.normal(size=len(z))[unit]), unit, weights


def rates(p_values):
    p_values = np.concatenate(p_values)
    p_values = p_values[~np.isnan(p_values)]
    return f"{(p_values < 0.05).mean():.1%}, {(p_values < 0.001).mean():.2%}"


def level(tables=40, samples=SAMPLES):
    """`correlation` is given the units or the weights, since two columns may not show them."""
    print("| Rows | Columns | dependence | scan | correlation | select |")
    above = np.triu_indices(COLUMNS, 1)
    for sample in samples:
        for kind in KINDS:
            rng, found, chosen = np.random.default_rng(2027), ([], [], []), 0
            for _ in range(tables):
                frame, unit, weights = table(rng, sample, kind)
                found[0].append(hgr.dependence(frame, weights=weights).p_values[above])
                target = frame["x0"] if kind != "long tails" else frame["x0"] == "1"
                if target.n_unique() < 2:
                    continue
                others = frame.drop("x0")
                found[1].append(hgr.scan(others, target, weights=weights).p_values[: COLUMNS - 1])
                chosen += any(
                    name[0] == "x" for name in hgr.select(others, target, weights=weights).columns
                )
                if unit is not None:
                    pairs = zip(frame[:, :COLUMNS:2], frame[:, 1:COLUMNS:2], strict=True)
                    found[2].append(
                        [
                            hgr.correlation(*pair, weights=weights, groups=unit).p_value
                            for pair in pairs
                        ]
                    )
            shown = " | ".join(rates(p) if p else "" for p in found)
            print(f"| {sample} | {kind} | {shown} | {chosen} of {tables} |", flush=True)


def power(tables=40):
    """The share of weakly related pairs found, against the same test on one row a unit."""
    print("| Rows |", " | ".join(KINDS), "|")
    tied = np.arange(0, COLUMNS, 2), np.arange(1, COLUMNS, 2)
    for sample in list(SAMPLES)[1:7]:
        cells = []
        for kind, scale in zip(KINDS, (2.8, 4.5, 9, 6), strict=True):
            rng, hits = np.random.default_rng(2027), np.zeros(2)
            units = table(rng, sample, kind)[1].max() + 1
            for _ in range(tables):
                frame, unit, weights = table(rng, sample, kind, min(scale / units**0.5, 0.9))
                single = frame[np.unique(unit, return_index=True)[1]]
                for k, found in enumerate(
                    (hgr.dependence(frame, weights=weights), hgr.dependence(single, groups=False))
                ):
                    hits[k] += (found.p_values[tied] < 0.05).mean() / tables
            cells.append("{:.0%} against {:.0%}".format(*hits))
        print(f"| {sample} |", " | ".join(cells), "|", flush=True)


def covariates(tables=40, n=2000):
    """Columns that are independent of the target once the covariate z is known."""
    cases = {
        "Logistic target, noisy copies of z": lambda rng, z: (
            2 * z > rng.logistic(size=n),
            z + 0.3 * rng.normal(size=(50, n)),
        ),
        "Curved target, close copies of z": lambda rng, z: (
            np.exp(z) + rng.normal(size=n),
            z + 0.05 * rng.normal(size=(50, n)),
        ),
        "2% target, long-tailed labels": lambda rng, z: (
            z / 2 + rng.normal(size=n) > 2.3,
            KINDS["long tails"](rng.normal(size=(50, n))),
        ),
        "2% target, rare flags": lambda rng, z: (
            z / 2 + rng.normal(size=n) > 2.3,
            rng.random((50, n)) < 0.01,
        ),
        "Lognormal target, long-tailed labels": lambda rng, z: (
            np.exp(z / 2 + 1.5 * rng.normal(size=n)),
            KINDS["long tails"](rng.normal(size=(50, n))),
        ),
    }
    print("| Case | scan | select |")
    for name, case in cases.items():
        rng, found, chosen = np.random.default_rng(2027), [], 0
        for _ in range(tables):
            z = rng.normal(size=n)
            y, columns = case(rng, z)
            frame = pl.DataFrame({f"x{j}": x for j, x in enumerate(columns)})
            found.append(hgr.scan(frame, y, z).p_values)
            chosen += bool(hgr.select(frame, y, covariates=z).columns)
        print(f"| {name} | {rates(found)} | {chosen} of {tables} |", flush=True)


def main():
    warnings.simplefilter("ignore")
    run_jobs(level, power, covariates)


if __name__ == "__main__":
    main()
