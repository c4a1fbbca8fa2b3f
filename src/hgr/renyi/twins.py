"""Columns that say exactly the same, such as SNPs in complete linkage.

The lasso may share an effect among them in any way. Using only the first is as good a solution,
and one that rounding cannot change.
"""

import numpy as np

from hgr.core.arrays import Floats, Ints
from hgr.core.schema import offsets_of
from hgr.renyi.regression import Problem

_TIE, _SAME = 1e-11, 1e-10
_FEATURES_AT_ONCE, _MOST_FEATURES = 256, 5000


def find_twins(problem: Problem, columns: Ints, scores: Floats) -> Ints:
    """Those of `columns`, sorted by falling `scores`, that equal one at an earlier position."""
    tied = -np.diff(scores) < _TIE * scores[1:]
    follows, leads = np.append(False, tied), np.append(tied, False)
    if not tied.any():
        return columns[:0]
    columns, opens = columns[follows | leads], np.flatnonzero(~follows[follows | leads])
    # Twins tie, so only ties are compared, a few whole runs of them at a time.
    parts = offsets_of(problem.sizes[columns])[opens] // _FEATURES_AT_ONCE
    found = [columns[:0]]
    for part in np.split(columns, opens[1:][np.diff(parts) > 0]):
        part = np.sort(part)
        part = part[np.cumsum(problem.sizes[part]) <= _MOST_FEATURES]
        starts = offsets_of(problem.sizes[part])[:-1]
        squares = np.square(problem.gram(part))
        # The inner products of the columns' projections, which are equal only for twins.
        products = np.add.reduceat(np.add.reduceat(squares, starts), starts, axis=1)
        own = products.diagonal()
        same = products > (1 - _SAME) * np.maximum.outer(own, own)
        same &= problem.sizes[part] == problem.sizes[part, None]
        found.append(part[np.tril(same, -1).any(axis=1)])
    return np.concatenate(found)
