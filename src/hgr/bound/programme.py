"""The exact minimum, as a convex programme over every combination of levels.

Marginals here are a levels x levels matrix of pairwise probabilities with each variable's
`offsets` into it, and a cell is one level of each variable.
"""

import math
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from hgr.base.arrays import Floats, Ints
from hgr.errors import ConvergenceWarning, InputError, require

MAX_CELLS = 100_000
MAX_CONSTRAINTS = 3_000
MAX_CLASSES = 8
NO_JOINT = "No joint distribution has these pairwise marginals, though each two of them agree."


@dataclass(frozen=True)
class Solution:
    """The cells that the marginals allow (cells x variables), and their probabilities."""

    cells: Ints
    probabilities: Floats
    converged: bool = True


def any_joint(pairs: Floats, offsets: Ints) -> Solution:
    """Some distribution with these pairwise marginals, by linear programming."""
    from scipy.optimize import linprog

    cells = _possible_cells(pairs, offsets)
    matrix, moments = _moment_constraints(pairs, offsets, cells)
    cost = np.zeros(len(cells))
    result = _interruptible(lambda: linprog(cost, A_eq=matrix, b_eq=moments, method="highs-ipm"))
    if not result.success:
        raise InputError(NO_JOINT)
    return Solution(cells, _normalised(result.x))


def least_dependent_joint(pairs: Floats, offsets: Ints) -> Solution:
    """The distribution with these marginals whose last variable depends least on the others.

    The squared maximal correlation is the top eigenvalue of `Σ_x v_x v_xᵀ / P(x)`, where `v_x`
    holds `P(x, ·)` in whitened contrasts of the classes. Each term is bounded by a matrix `M_x`
    through `[[P(x), v_xᵀ], [v_x, M_x]] ⪰ 0`, and their sum by `t·I`.
    """
    shares = np.diag(pairs)[offsets[-2] :]
    if len(shares) > MAX_CLASSES:
        raise InputError(
            f"The exact programme takes at most {MAX_CLASSES} classes, not {len(shares)}."
        )
    clarabel = require("clarabel", "exact")
    cells = _possible_cells(pairs, offsets)
    matrix, moments = _moment_constraints(pairs, offsets, cells)
    point = np.unique(cells[:, :-1], axis=0, return_inverse=True)[1].ravel()
    points, side = int(point.max()) + 1, len(shares)

    from_cells, from_bounds, cone = _cone_of_a_point(shares, clarabel)
    placed = sparse.coo_array(
        (np.ones(len(cells)), (point * side + cells[:, -1], np.arange(len(cells)))),
        shape=(points * side, len(cells)),
    )
    each_point = sparse.eye_array(points)
    identity = np.eye(side - 1)[np.tril_indices(side - 1)][:, None]
    mean_bound = sparse.kron(np.full((1, points), 1 / points), sparse.eye_array(len(identity)))
    # Unknowns: P on the cells and the M_x, both times `points` so that they are near 1, then t.
    constraints = sparse.block_array(
        [
            [matrix / points, None, None],
            [-sparse.eye_array(len(cells)), None, None],
            [
                -sparse.kron(each_point, from_cells) @ placed,
                -sparse.kron(each_point, from_bounds),
                None,
            ],
            [None, mean_bound, -identity],
        ],
        format="csc",
    )
    constraints.eliminate_zeros()
    cones = [clarabel.ZeroConeT(len(moments)), clarabel.NonnegativeConeT(len(cells))]
    cones += [cone] * points + [clarabel.PSDTriangleConeT(side - 1)]
    solution, converged = _minimise_last(constraints, moments, cones, clarabel)
    return Solution(cells, _normalised(solution[: len(cells)]), converged)


def check_size(offsets: Ints) -> None:
    """Refuse variables that are too many or too wide for the programmes."""
    sizes = np.diff(offsets).tolist()
    cells = math.prod(sizes)
    if cells > MAX_CELLS:
        raise InputError(
            f"The exact programme takes at most {MAX_CELLS:,} combinations of levels, and these "
            f"columns have about 10^{math.log10(cells):.1f}: select fewer columns first."
        )
    free = [size - 1 for size in sizes]
    constraints = sum(free) + (sum(free) ** 2 - sum(f * f for f in free)) // 2
    if constraints > MAX_CONSTRAINTS:
        raise InputError(
            f"The exact programme takes at most {MAX_CONSTRAINTS:,} free entries in the pairwise "
            f"tables, and these have {constraints:,}: merge some levels first."
        )


def _possible_cells(pairs: Floats, offsets: Ints) -> Ints:
    """The cells with no pair of levels that has probability 0."""
    sizes = np.diff(offsets)
    cells = np.indices(sizes.tolist()).reshape(len(sizes), -1).T
    for i in range(len(sizes)):
        levels = cells + offsets[:-1]
        cells = cells[(pairs[levels[:, i : i + 1], levels] > 0).all(axis=1)]
    if not len(cells):
        raise InputError(NO_JOINT)
    return cells


def _moment_constraints(pairs: Floats, offsets: Ints, cells: Ints) -> tuple[Any, Floats]:
    """The marginals as `matrix @ P = moments`.

    Each variable's first level is implied by the rest, which keeps the matrix sparse and drops
    the equations that merely repeat others.
    """
    rows, columns = [np.full(len(cells), 0)], [np.arange(len(cells))]
    for i, j in zip(*np.triu_indices(cells.shape[1]), strict=True):
        present = np.flatnonzero((cells[:, i] > 0) & (cells[:, j] > 0))
        rows.append((cells[present, i] + offsets[i]) * len(pairs) + cells[present, j] + offsets[j])
        columns.append(present)
    owner = np.repeat(np.arange(cells.shape[1]), np.diff(offsets))
    wanted = np.triu(pairs > 0) & ((owner[:, None] != owner) | np.eye(len(pairs), dtype=bool))
    wanted[offsets[:-1]] = wanted[:, offsets[:-1]] = False
    wanted[0, 0] = True  # this spare slot stands for the total
    entries = np.flatnonzero(wanted)
    row, column = np.searchsorted(entries, np.concatenate(rows)), np.concatenate(columns)
    matrix = sparse.csc_array((np.ones(len(row)), (row, column)), (len(entries), len(cells)))
    return matrix, np.concatenate([[1], pairs.ravel()[entries[1:]]])


def _cone_of_a_point(shares: Floats, clarabel: Any) -> tuple[Floats, Floats, Any]:
    """Maps from `P(x, ·)` and from `M_x` into the packed `[[P(x), v_xᵀ], [v_x, M_x]]`."""
    side, root = len(shares), np.sqrt(shares)
    contrasts = np.linalg.svd(root[None])[2][1:] / root
    row, column = np.tril_indices(side)
    from_cells = np.zeros((len(row), side))
    from_cells[column == 0] = np.vstack([np.ones(side), np.sqrt(2) * contrasts])
    from_bounds = np.eye(len(row))[:, column > 0]
    if side > 2:
        return from_cells, from_bounds, clarabel.PSDTriangleConeT(side)
    # The 2 x 2 semidefinite cone is a turned second-order cone, which is solved much faster.
    turn = np.array([[1, 0, 1], [1, 0, -1], [0, np.sqrt(2), 0]])
    return turn @ from_cells, turn @ from_bounds, clarabel.SecondOrderConeT(3)


def _minimise_last(
    constraints: Any, moments: Floats, cones: list[Any], clarabel: Any
) -> tuple[Floats, bool]:
    """Minimise the last unknown, with `(moments, 0) - constraints @ x` in the cones."""
    rows, unknowns = constraints.shape
    cost = np.zeros(unknowns)
    cost[-1] = 1
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    solver = clarabel.DefaultSolver(
        sparse.csc_matrix((unknowns, unknowns)),
        cost,
        sparse.csc_matrix(constraints),
        np.concatenate([moments, np.zeros(rows - len(moments))]),
        cones,
        settings,
    )
    solution = _interruptible(solver.solve)
    status = str(solution.status)
    if "PrimalInfeasible" in status:
        raise InputError(NO_JOINT)
    converged = status in ("Solved", "AlmostSolved")
    if not converged:
        warnings.warn(f"The exact programme stopped early: {status}.", ConvergenceWarning, 4)
    return np.array(solution.x), converged


def _interruptible(solve: Callable[[], Any]) -> Any:
    """Solve on another thread: Ctrl-C reaches a thread that waits, and not one that solves."""
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(solve())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result()


def _normalised(masses: Floats) -> Floats:
    masses = np.maximum(masses, 0)
    return np.asarray(masses / masses.sum())
