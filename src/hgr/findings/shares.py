"""How much of one column another gives away."""

import numpy as np

from hgr.base.arrays import Floats
from hgr.core.basis import coarse_groups
from hgr.core.schema import Column

_ROWS_A_GROUP = 8
_LINEAR = 0.9995  # the squared correlation that rounding to a few digits leaves


def explained(column: Column, table: Floats, scores: Floats | None = None) -> tuple[float, int]:
    """The share of the variance that the rows of `table`, the codes of `column`, explain beyond
    chance; and in how many groups they were taken. Missing is a value like any other.

    The variance is that of the `scores` of the table's columns, or else of their indicators.
    """
    if not (n := table.sum()):
        return 0.0, 0
    groups = coarse_groups(column, table.sum(axis=1), max(int(n / _ROWS_A_GROUP), 2))
    merged = np.zeros((groups.max() + 1, table.shape[1]))
    np.add.at(merged, groups, table)
    merged, shares = merged[1:], table.sum(axis=0) / n
    if scores is None:
        sums, squares, mean = merged, n, shares
    else:
        sums, squares, mean = merged @ scores[:, None], n * shares @ scores**2, shares @ scores
    within = squares - ((sums**2).sum(axis=1) / merged.sum(axis=1)).sum()
    total = squares - n * np.sum(mean**2)
    if total <= 1e-9 * squares or n <= len(merged) + 1:
        return 0.0, len(merged)
    return float(1 - within / (n - len(merged)) / (total / (n - 1))), len(merged)


def is_one_to_one(table: Floats) -> bool:
    """Whether each row of a pair's table that has counts has them in a column of its own."""
    used = table > 0
    return bool(used.sum() == used.any(axis=0).sum() == used.any(axis=1).sum())


def is_linear(x: Column, y: Column, table: Floats) -> bool:
    """Whether two numbers differ only in their units."""
    if x.kind != "numeric" or y.kind != "numeric":
        return False
    rows, columns = np.nonzero(table[:-1, :-1])
    with np.errstate(all="ignore"):  # a value may be infinite
        moments = np.cov(x.centres[rows], y.centres[columns], aweights=table[rows, columns], ddof=0)
        return bool(moments[0, 1] ** 2 > _LINEAR * moments[0, 0] * moments[1, 1])


def is_banded(table: Floats, fine: Column, coarse: Column) -> bool:
    """Whether each of a few columns of the table has its own stretch of the rows."""
    if fine.kind != "numeric":
        return False
    used = (table > 0)[table.any(axis=1)][:, table.any(axis=0)]
    if coarse.unresolved or 3 * used.shape[1] > len(used) or (used.sum(axis=0) > 1).sum() < 2:
        return False
    first, last = used.argmax(axis=0), len(used) - 1 - used[::-1].argmax(axis=0)
    order = np.lexsort((last, first))
    # Two stretches may meet inside a bin.
    return bool((first[order][1:] >= last[order][:-1] + (not fine.unresolved)).all())
