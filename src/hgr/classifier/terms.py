"""The classifier's features, scaled so that an equal ridge on each is a sensible prior."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from hgr.base.arrays import Floats
from hgr.classifier.penalties import MAIN, SMOOTH
from hgr.core.basis import helmert, smooth_shapes
from hgr.core.schema import Column

# Over all numeric columns together: the solves cost the cube of the number of features.
_MOST_COSINES = 400
_FEW_LEVELS = 64


@dataclass(frozen=True)
class Term:
    """A column's features (codes, features), and the kind and size of each group of them.

    `sparse_term` gives a SciPy sparse array, which multiplies like a dense one.
    """

    basis: Floats
    groups: list[tuple[int, int]]


def cosines_allowed(n: float, numeric_columns: int) -> int:
    """How many cosines each numeric column gets: more with more rows, fewer with more columns."""
    return int(min(n**0.5 / 3, min(n / 5, _MOST_COSINES) / max(numeric_columns, 1)))


def term(column: Column, counts: Floats, cosines: int) -> Term:
    """Centred features of one column. A level with no rows gets zeros, and so is average."""
    used = counts.nonzero()[0]
    if column.kind == "categorical":
        shapes, cosines = contrasts(len(used)), 0
    else:
        shapes, cosines = _numeric_shapes(column.centres, counts, cosines)
    basis = np.zeros((len(counts), shapes.shape[1]))
    basis[used] = shapes - counts[used] @ shapes / counts.sum()
    groups = [(MAIN, shapes.shape[1] - cosines), (SMOOTH, cosines)]
    return Term(basis, groups if cosines else groups[:1])


def sparse_term(column: Column, counts: Floats, cosines: int) -> Term:
    """The same, but many labels are plain indicators: beside a free constant, the same model."""
    from scipy.sparse import eye_array

    if column.kind == "numeric" or column.size <= _FEW_LEVELS:
        return term(column, counts, cosines)
    basis = eye_array(len(counts), format="csc")[:, counts.nonzero()[0]] / 2**0.5
    return Term(basis, [(MAIN, basis.shape[1])])


def contrasts(levels: int) -> Floats:
    """Features under which a ridge shrinks all levels alike toward their mean, rare ones most."""
    return (_contrasts if levels <= _FEW_LEVELS else _contrasts.__wrapped__)(levels)


@cache
def _contrasts(levels: int) -> Floats:
    return np.asarray(helmert(np.full((1, levels), 1 / levels))[0] / np.sqrt(2 * levels))


def _numeric_shapes(centres: Floats, counts: Floats, cosines: int) -> tuple[Floats, int]:
    """The normal score and the value, a mark for missing, and a random walk's cosines."""
    present = counts[:-1].nonzero()[0]
    shares, has_missing = counts[present] / counts[present].sum(), int(counts[-1] > 0)
    linear = min(len(present) - 1, 2)
    cosines = min(cosines, len(present) - 1) if len(present) > 2 else 0
    smooth = smooth_shapes(shares, 2 + cosines)
    smooth[:, 1] = centres[present] / max(np.abs(centres[present]).max(), 1e-300)
    smooth -= shares @ smooth
    smooth[:, :linear] /= np.sqrt(4 * linear * shares @ smooth[:, :linear] ** 2).clip(min=1e-300)
    shapes = np.zeros((len(present) + has_missing, linear + has_missing + cosines))
    shapes[: len(present), :linear] = smooth[:, :linear]
    shapes[len(present) :, linear : linear + has_missing] = 1
    shapes[: len(present), linear + has_missing :] = smooth[:, 2:] / np.arange(
        2, 2 * cosines + 1, 2
    )
    return shapes, cosines
