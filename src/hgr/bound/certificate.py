"""Theorem 3: the bound is the minimum if the separable function h is a probability everywhere.

h is a table of levels x classes, and `h(y | x)` is the sum of one row from each column's block.
It sums to 1 over the classes, so for any number of them it is enough that it is never negative.
"""

from dataclasses import dataclass

import numpy as np

from hgr.base.arrays import Floats, Ints

TOLERANCE = 1e-8
# Non-zero entries in the linear programme that searches the other minimisers: a second or two.
_SEARCH_LIMIT = 400_000


@dataclass(frozen=True)
class Verdict:
    """The best h found, its least value, and the class and level of each column that give it."""

    h: Floats
    lowest: float
    worst_class: int
    worst_levels: Ints
    exhaustive: bool

    @property
    def certified(self) -> bool:
        return self.lowest >= -TOLERANCE


def certify(h: Floats, offsets: Ints, null_space: Floats) -> Verdict:
    """Check h, and failing that every `h + null_space @ a`, which fits the marginals as well.

    `null_space` is levels x directions: the separable functions that vanish on all the data.
    """
    verdict = _check(h, offsets, exhaustive=True)
    if verdict.certified or null_space.shape[1] == 0:
        return verdict
    null_space = np.where(np.abs(null_space) > 1e-11, null_space, 0)
    if np.count_nonzero(null_space) * h.shape[1] > _SEARCH_LIMIT:
        return _check(h, offsets, exhaustive=False)
    shift = _best_shift(h, offsets, null_space)
    if shift is None:
        return _check(h, offsets, exhaustive=False)
    return _check(h + null_space @ shift, offsets, exhaustive=True)


def _check(h: Floats, offsets: Ints, exhaustive: bool) -> Verdict:
    """The O(levels) check: a separable function is least where each of its terms is."""
    lowest = np.minimum.reduceat(h, offsets[:-1]).sum(axis=0)
    worst = int(lowest.argmin())
    levels = [block.argmin() for block in np.split(h[:, worst], offsets[1:-1])]
    return Verdict(h, float(lowest[worst]), worst, np.array(levels), exhaustive)


def _best_shift(h: Floats, offsets: Ints, null_space: Floats) -> Floats | None:
    """The directions x classes step that raises h's least value the most, if the solver ends."""
    from scipy import sparse
    from scipy.optimize import linprog

    (levels, classes), columns, directions = h.shape, len(offsets) - 1, null_space.shape[1]
    owner = np.repeat(np.arange(columns), np.diff(offsets))
    member = sparse.coo_array((np.ones(levels), (np.arange(levels), owner)))
    each_class = sparse.eye_array(classes)
    # The last class takes minus the sum of the others' steps, so h still sums to 1.
    balanced = np.vstack([np.eye(classes - 1), -np.ones(classes - 1)])
    # Unknowns: the steps, a floor under each column's term in each class, and the least value.
    constraints = sparse.block_array(
        [
            [
                sparse.kron(balanced, sparse.coo_array(-null_space)),
                sparse.kron(each_class, member),
                None,
            ],
            [None, sparse.kron(each_class, -np.ones((1, columns))), np.ones((classes, 1))],
        ]
    )
    cost = np.zeros(constraints.shape[1])
    cost[-1] = -1
    limits = np.concatenate([h.T.ravel(), np.zeros(classes)])
    solution = linprog(cost, constraints, limits, bounds=(None, None))
    if not solution.success:
        return None
    steps = solution.x[: (classes - 1) * directions].reshape(classes - 1, directions)
    return np.asarray((balanced @ steps).T)
