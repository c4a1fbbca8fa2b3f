"""The classifier's features, scaled so that an equal ridge on each is a sensible prior."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from hgr.base.arrays import Floats
from hgr.classifier.ridge import BEND, MAIN
from hgr.core.basis import smooth_shapes
from hgr.core.schema import Column

# Bends over all numeric columns together: the solves cost the cube of the number of features.
_MOST_BENDS = 400
_FEW_LEVELS = 64


@dataclass(frozen=True)
class Term:
    """A column's features (codes, features), and the kind and size of each group of them."""

    basis: Any
    groups: list[tuple[int, int]]


def bends_allowed(n: float, numeric_columns: int) -> int:
    """How many cosines each numeric column gets: more with more rows, fewer with more columns."""
    return int(min(n**0.5 / 3, min(n / 5, _MOST_BENDS) / max(numeric_columns, 1)))


def term(column: Column, counts: Floats, bends: int) -> Term:
    """Centred features of one column. A level with no rows gets zeros, and so is average."""
    used = counts.nonzero()[0]
    if column.kind == "categorical":
        shapes, bends = contrasts(len(used)), 0
    else:
        shapes, bends = _numeric_shapes(column.centres, counts, bends)
    basis = np.zeros((len(counts), shapes.shape[1]))
    basis[used] = shapes - counts[used] @ shapes / counts.sum()
    groups = [(MAIN, shapes.shape[1] - bends), (BEND, bends)]
    return Term(basis, groups if bends else groups[:1])


def sparse_term(column: Column, counts: Floats, bends: int) -> Term:
    """The same, but many labels are plain indicators: beside a free constant, the same model."""
    from scipy.sparse import eye_array

    if column.kind == "numeric" or column.size <= _FEW_LEVELS:
        return term(column, counts, bends)
    basis = eye_array(len(counts), format="csc")[:, counts.nonzero()[0]]
    return Term(basis, [(MAIN, basis.shape[1])])


def contrasts(levels: int) -> Floats:
    """Features under which a ridge shrinks all levels alike toward their mean, rare ones most."""
    return (_few_contrasts if levels <= _FEW_LEVELS else _contrasts)(levels)


def _contrasts(levels: int) -> Floats:
    steps = np.arange(1, levels)
    helmert = np.triu(np.ones((levels, levels - 1)))
    helmert[steps, steps - 1] = -steps
    return np.asarray(helmert / np.sqrt(2 * steps * (steps + 1)))


_few_contrasts = cache(_contrasts)


def _numeric_shapes(centres: Floats, counts: Floats, bends: int) -> tuple[Floats, int]:
    """A line in the ranks and one in the values, a mark for missing, a random walk's cosines."""
    present = counts[:-1].nonzero()[0]
    shares, has_missing = counts[present] / counts[present].sum(), int(counts[-1] > 0)
    lines = min(len(present) - 1, 2)
    bends = min(bends, len(present) - 1) if len(present) > 2 else 0
    smooth = smooth_shapes(shares, 2 + bends)
    smooth[:, 1] = centres[present] / max(np.abs(centres[present]).max(), 1e-300)
    smooth -= shares @ smooth
    smooth[:, :lines] /= np.sqrt(4 * lines * shares @ smooth[:, :lines] ** 2).clip(min=1e-300)
    shapes = np.zeros((len(present) + has_missing, lines + has_missing + bends))
    shapes[: len(present), :lines] = smooth[:, :lines]
    shapes[len(present) :, lines : lines + has_missing] = 1
    shapes[: len(present), lines + has_missing :] = smooth[:, 2:] / np.arange(2, 2 * bends + 1, 2)
    return shapes, bends
