"""The features of each column, scaled so that an equal ridge on a group is a sensible prior."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from hgr.base.arrays import Floats, Ints
from hgr.base.progress import track
from hgr.core.basis import Whitening, places, smooth_shapes
from hgr.core.schema import Column
from hgr.glm.penalties import CONSTANT, MAIN, SMOOTH

_FEW_LEVELS = 64
# Over all numeric columns together: the solves cost the cube of the number of features.
_MOST_RAMPS = 300


@dataclass(frozen=True)
class Term:
    """A column's features (codes, features), and the kind and size of each group of them.

    Many labels have a SciPy sparse array, which multiplies like a dense one.
    """

    basis: Floats
    groups: list[tuple[int, int]]


def stacked(terms: Sequence[Term]) -> tuple[Whitening, Ints, Ints]:
    """The features, of which the first is the constant; each one's group; each group's kind."""
    first, *others = (t.basis for t in terms)
    ones = np.ones((first.shape[0], 1))
    if isinstance(first, np.ndarray):
        first = np.hstack([ones, first])
    else:
        from scipy.sparse import hstack

        first = hstack([ones, first], "csr")
    kinds, sizes = np.array([(CONSTANT, 1), *(g for t in terms for g in t.groups if g[1])]).T
    return Whitening([first, *others]), np.repeat(np.arange(len(sizes)), sizes), kinds


def main_terms(
    columns: Sequence[Column], counts: Sequence[Floats], iterative: bool = False, detail: float = 1
) -> list[Term]:
    """A term for each column. For an `iterative` solver, which knows only the Hessian's diagonal,
    a curve's features are uncorrelated and many labels are sparse."""
    ramps = _ramps(columns, counts[0].sum(), detail)
    # In a wide table most numbers have the same counts, and so the same functions of rank.
    ranked = lru_cache(16)(lambda own: _of_ranks(np.frombuffer(own), ramps, iterative))
    return [
        _curve(c.centres, own, *ranked(own.astype(np.float64).tobytes()))
        if c.kind == "numeric"
        else _labels(own, iterative)
        for c, own in track(zip(columns, counts, strict=True), "Making terms", len(columns))
    ]


def most_features(columns: Sequence[Column], n: float, detail: float = 1) -> int:
    """A bound on the features of `main_terms`, before the memory for them is taken."""
    ramps = _ramps(columns, n, detail)
    return 1 + sum(min(c.size, ramps) + 2 if c.kind == "numeric" else c.size for c in columns)


def _ramps(columns: Sequence[Column], n: float, detail: float) -> int:
    """More rows give a curve more ramps, and more columns fewer."""
    curves = sum(c.kind == "numeric" and c.size > 2 for c in columns)
    return int(min(1.5 * detail * n**0.5, min(detail * n, _MOST_RAMPS) / max(curves, 1)) + 1e-6)


def indicators(counts: Floats) -> Floats:
    """Centred features under which a ridge shrinks all levels alike. Unused levels are average."""
    used = counts.nonzero()[0]
    basis = np.zeros((len(counts), len(used)))
    basis[used] = np.eye(len(used)) - counts[used] / counts.sum()
    return basis[:, 1:] * 2**0.5 if len(used) == 2 else basis


def _labels(counts: Floats, sparse: bool) -> Term:
    if not sparse or np.count_nonzero(counts) <= _FEW_LEVELS:
        basis = indicators(counts)
    else:  # beside a free constant, the same model
        from scipy.sparse import eye_array

        basis = eye_array(len(counts), format="csc")[:, counts.nonzero()[0]]
    return Term(basis / 2**0.5, [(MAIN, basis.shape[1])])


def walk(at: Floats, steps: int) -> Floats:
    """(places, steps) ramps, which under an equal ridge add up to a random walk from 0 to 1."""
    if len(at) - 1 <= steps:
        return np.asarray(np.tri(len(at), len(at) - 1, -1) * np.sqrt(np.diff(at)))
    return np.asarray((steps * at[:, None] - np.arange(steps)).clip(0, 1) / max(steps, 1) ** 0.5)


def principal(shapes: Floats, shares: Floats) -> Floats:
    """Centred, uncorrelated features with the same prior as `shapes`, the largest first."""
    shapes = shapes - shares @ shapes
    variances, vectors = np.linalg.eigh(shapes.T * shares @ shapes)
    return np.asarray(shapes @ vectors[:, variances > 1e-9 * variances.max(initial=0)][:, ::-1])


def _of_ranks(counts: Floats, ramps: int, uncorrelated: bool) -> tuple[Floats, Floats]:
    """At the bins that have rows: the normal score, and a random walk."""
    present = counts[:-1][counts[:-1] > 0]
    shares, bends = present / present.sum(), walk(places(present), ramps * (len(present) > 2))
    return smooth_shapes(shares, 1), principal(bends, shares) if uncorrelated else bends


def _curve(centres: Floats, counts: Floats, scores: Floats, bends: Floats) -> Term:
    """Lines in the value and in the normal score, which for a skewed number is like its logarithm;
    a mark for missing; and then the bends."""
    present = counts[:-1].nonzero()[0]
    shares, values = counts[present] / counts[present].sum(), centres[present]
    lines = np.column_stack([values / max(np.abs(values).max(), 1e-300), scores])
    lines -= shares @ lines
    straight = principal(lines / np.sqrt(8 * shares @ lines**2).clip(min=1e-150), shares)
    main = straight.shape[1] + int(counts[-1] > 0)
    basis = np.zeros((len(counts), main + bends.shape[1]))
    basis[present, : straight.shape[1]], basis[present, main:] = straight, bends
    basis[-1, straight.shape[1] : main] = 1
    basis[counts > 0] -= counts @ basis / counts.sum()
    return Term(basis, [(MAIN, main), (SMOOTH, bends.shape[1])])


def gradients(column: Column, values: Floats, counts: Floats) -> Floats:
    """The slope (codes, outputs) of a column's effect within each bin.

    It is the gentler of the chords to the two neighbours, and 0 at a peak, so nothing overshoots.
    An outer bin has one neighbour, and takes a chord over an eighth of the bins for the other.
    """
    slopes, used = np.zeros(values.shape), counts[:-1].nonzero()[0]
    if column.kind == "categorical" or len(used) < 3:
        return slopes
    x, y, far = column.centres[used, None] / 2, values[used] / 2, max(len(used) // 8, 2)
    ends, starts = np.arange(len(used) + 1), np.arange(-1, len(used))
    ends[-1], starts[0], starts[-1] = -1, far, -1 - far
    with np.errstate(all="ignore"):
        chords = (y[ends] - y[starts]) / (x[ends] - x[starts])
    chords[~np.isfinite(chords)] = 0
    before, after = chords[:-1], chords[1:]
    slopes[used] = np.minimum(np.maximum(before, np.minimum(after, 0)), np.maximum(after, 0))
    return slopes
