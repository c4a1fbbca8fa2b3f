"""The few columns that predict a target: the best subset, refitted and checked on other rows."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hgr.base.arrays import Ints, offsets_of
from hgr.core.encoding import Types
from hgr.core.frames import Label, label_of
from hgr.errors import InputError
from hgr.model.calibration import link_from_rows
from hgr.regression.problem import Problem, RowProblem, make_problem
from hgr.selection.result import Evidence, Findings
from hgr.selection.result import Selection as Selection
from hgr.selection.search import FALSE_DISCOVERIES, Ranking, own_p_values, p_values, search
from hgr.selection.validation import Curve, corrected_curve, held_out_curve, top_correlations

MAX_K = 1_000
_RARE_ROWS = 5


def select(
    data: Any,
    target: Any = None,
    k: int | None = None,
    covariates: Any = None,
    *,
    weights: Any = None,
    types: Types | None = None,
    smooth: int | None = None,
    client: Any = None,
) -> Selection:
    """Find the `k` columns whose additive effects predict `target` best, and refit them.

    Args:
        data: A table, marginals, genotypes, or the paths of tables to count in bounded memory.
        target: A column's name or one value a row. Rows without one are left out.
        k: How many columns. By default, the fewest that do as well on held-out rows as any
            number does, which on noise is none.
        covariates: Names of columns, or values for each row, that are always in the model.
        weights: Row weights, or their column's name. A weight of 2 is the row written twice.
        types: "numeric", "categorical" or "ignore" for the columns to read otherwise.
        smooth: How many smooth functions make a numeric column's effect.
        client: A Dask client, to count files or sweep SNPs on a cluster.
    """
    if k is not None and not (isinstance(k, int | np.integer) and 1 <= k <= MAX_K):
        raise InputError(f"k must be a whole number from 1 to {MAX_K:,}, not {k!r}.")
    problem = make_problem(
        data, target, covariates, weights=weights, types=types, smooth=smooth, client=client,
        lone_labels=False,
    )  # fmt: skip
    if problem.n <= 1 + 1e-6 and (k is None or isinstance(problem, RowProblem)):
        raise InputError(
            "The weights sum to 1 or less, and selection needs them as counts of rows."
        )
    problem, notes = _without_rare_classes(problem)
    ranking, curve = search(problem, k, fair=k is None, thorough=k is not None), None
    if k is None:
        curve = _curve(problem, ranking, fair=True)
        ranking = search(problem, curve.worthwhile_size(), fair=True, thorough=True)
    size = len(ranking.columns)
    evidence = Evidence(partial(_findings, problem, ranking, curve))
    if (
        k is not None
        and isinstance(problem, RowProblem)
        and problem.weights is None
        and client is None
    ):
        problem.y = problem.y.copy()  # the caller may change theirs before the folds are run
    else:
        evidence()
    notes += list(problem.study.notes if problem.study else _target_notes(problem))
    if k is not None and size < k:
        notes.append(f"Only {size} columns can be used, fewer than the {k} asked for.")
    selection = Selection(
        target=problem.target.name,
        classes=_classes(problem),
        numeric=problem.target.classes is None,
        model=problem.effects(ranking.columns, ranking.coefficients(size), partners=True),
        evidence=evidence,
        held_out=isinstance(problem, RowProblem),
        lower_bound=float(top_correlations(problem, ranking.steps().sum(axis=0)[None])[0]),
        n=problem.n,
        notes=tuple(notes),
    )
    if isinstance(problem, RowProblem) and problem.study and selection.classes:
        return _calibrated(selection, problem)
    return selection


def _without_rare_classes(problem: Problem) -> tuple[Problem, list[str]]:
    """Every class weighs the same, so one mistyped label would pick a column of its own."""
    classes = problem.target.classes
    if not isinstance(problem, RowProblem) or classes is None or len(classes) == 2:
        return problem, []
    shares = problem.target.mean
    rare = (shares * problem.n < _RARE_ROWS - 1e-6) & (shares < 0.1 * shares.max())
    if not rare.any() or np.count_nonzero(~rare) < 2:
        return problem, []
    names = [repr(label) for label, is_rare in zip(classes, rare, strict=True) if is_rare]
    listed = ", ".join(names[:5]) + " and more" * (len(names) > 5)
    note = f"Classes of under {_RARE_ROWS} rows took no part in the selection: {listed}."
    return problem.take(np.flatnonzero(~problem.y[:, rare].any(axis=1))), [note]


def _curve(problem: Problem, ranking: Ranking, fair: bool) -> Curve:
    if isinstance(problem, RowProblem) and len(ranking.columns):
        return held_out_curve(problem, len(ranking.columns), fair)
    return corrected_curve(problem, ranking)


def _findings(problem: Problem, ranking: Ranking, curve: Curve | None) -> Findings:
    if curve is None or not isinstance(problem, RowProblem):
        curve = _curve(problem, ranking, fair=False)
    correlations = np.full(curve.sizes[-1] + 1, np.nan)
    correlations[curve.sizes] = curve.correlations
    reasons = {} if problem.study else why_left_out(problem, ranking)
    return correlations[1 : len(ranking.columns) + 1], reasons


def _target_notes(problem: Problem) -> list[str]:
    if not isinstance(problem, RowProblem) or problem.target.classes is not None:
        return []
    y = problem.y[:, 0]
    if (y % 1).any() or not 2 < len(values := np.unique(y)) <= 10:
        return []
    return [
        f"The {len(values)} values of {problem.target.name!r} are read as amounts; "
        "if they name classes, mark it categorical."
    ]


def _classes(problem: Problem) -> tuple[Label, ...] | None:
    """The target's labels, or its values if it is a number that takes only two."""
    if problem.target.classes is not None or not isinstance(problem, RowProblem):
        return problem.target.classes
    low, high = problem.y.min(), problem.y.max()
    two_valued = ((problem.y == low) | (problem.y == high)).all()
    return (label_of(low, "number"), label_of(high, "number")) if two_valued else None


def _calibrated(selection: Selection, problem: RowProblem) -> Selection:
    """With the link that fits each row's h, moved back by as much as the held-out folds lost."""
    h, truth = selection.as_h(problem.predict(selection.model)), selection.as_h(problem.y)
    inside = selection.lower_bound**2
    h -= max(inside - selection.correlation**2, 0) / max(1 - inside, 1e-9) * (truth - h)
    return replace(selection, link=link_from_rows(h.T, truth.argmax(axis=1), np.ones(len(h))))


# Why each column that a selection passed over was left out.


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
