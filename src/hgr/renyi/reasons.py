"""Why each column that a selection passed over was left out."""

import numpy as np

from hgr.core.arrays import Ints
from hgr.core.schema import offsets_of
from hgr.renyi.problem import Problem
from hgr.renyi.search import FALSE_DISCOVERIES, Ranking, own_p_values, p_values


def why_left_out(problem: Problem, ranking: Ranking) -> dict[str, str]:
    """A reason for each column that is not in the ranking."""
    names, reasons = problem.names, dict(problem.features.left_out)
    others = np.setdiff1d(np.flatnonzero(problem.sizes), ranking.columns)
    if not len(others):
        return reasons
    level = FALSE_DISCOVERIES / len(problem.sizes)
    related = own_p_values(problem, others) < level
    reasons |= {names[j]: "no sign of an effect on the target" for j in others[~related].tolist()}
    if related.any():
        reasons |= _why_related_left_out(problem, ranking, others[related], level)
    return reasons


def _why_related_left_out(
    problem: Problem, ranking: Ranking, columns: Ints, level: float
) -> dict[str, str]:
    names, sizes = problem.names, problem.sizes[columns]
    if not len(ranking.columns):
        return {names[j]: "its effect did not hold on held-out rows" for j in columns.tolist()}
    across, cross = problem.gram(columns, ranking.columns), problem.cross(columns)
    residual = cross - across @ ranking.coefficients(len(ranking.columns))
    gains = problem.norms(residual, columns, 1)[:, 0] ** 2
    left = problem.variance.trace() - (ranking.explained**2).sum() - gains
    helps = p_values(problem, gains, sizes, left, ranking.offsets[-1] + sizes) < level
    reasons = {}
    starts = offsets_of(sizes)
    for place, j in enumerate(columns.tolist()):
        own = slice(starts[place], starts[place + 1])
        # The share of this column's own prediction that each selected column can reproduce.
        shared = np.add.reduceat(
            ((cross[own].T @ across[own]) ** 2).sum(axis=0), ranking.offsets[:-1]
        )
        if helps[place]:
            reasons[names[j]] = "it would add less than the selected columns do"
        elif shared.max() > 0.5 * (cross[own] ** 2).sum():
            reasons[names[j]] = f"it mostly repeats {names[ranking.columns[shared.argmax()]]}"
        else:
            reasons[names[j]] = "it adds nothing to the selected columns"
    return reasons
