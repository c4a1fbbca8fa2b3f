"""The few columns that predict a target: the best subset, refitted and checked on other rows."""

import math
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import cast

import numpy as np

from hgr.base.arrays import Bools, Ints, offsets_of
from hgr.base.stats import LEVEL
from hgr.base.text import listed
from hgr.cluster import Client
from hgr.core.encoding import Types, Weights
from hgr.core.frames import Name
from hgr.errors import InputError
from hgr.genome.study import StudyCovariates
from hgr.genome.summary import Summary
from hgr.genome.vetting import established
from hgr.model.additive import AdditiveModel
from hgr.model.link import Link, link_from_rows
from hgr.prepare.inputs import Data, Groups, Target, prepare, require_target
from hgr.prepare.problem import Problem
from hgr.prepare.targets import may_be_classes, order_means_nothing
from hgr.regression.least_squares import CountedRegression, Regression, RowRegression, regression_of
from hgr.selection.causes import credible_sets
from hgr.selection.joint import select_jointly
from hgr.selection.pairs import select_with_pairs
from hgr.selection.result import Evidence, Findings, Selection
from hgr.selection.search import Ranking, own_p_values, p_values, search
from hgr.selection.validation import Curve, corrected_curve, held_out_curve, top_correlations

MAX_K = 1_000


def select(
    data: Data | Summary,
    target: Target = None,
    k: int | None = None,
    covariates: StudyCovariates = None,
    *,
    pairs: bool = False,
    weights: Weights = None,
    groups: Groups = None,
    types: Types | None = None,
    smooth: int | None = None,
    client: Client | None = None,
) -> Selection:
    """Find the `k` columns whose additive effects predict `target` best, and refit them.

    Args:
        data: A table, marginals, genotypes, or the paths of tables. Summary statistics give the
            SNPs that are jointly significant.
        target: A column's name or one value a row. Rows without one are left out.
        k: How many columns. By default, the fewest that do as well on held-out rows as any
            number does, which on noise is none.
        covariates: Names of columns, or values for each row, that are always in the model.
        pairs: Also find columns that matter only together. A pair counts once toward `k`.
        weights: Row weights, or their column's name. A weight of 2 is the row written twice.
        groups: Each row's independent unit. By default they are found from the data.
        types: "numeric", "categorical" or "ignore" for the columns to read otherwise.
        smooth: How many smooth functions make a numeric column's effect.
        client: A Dask client, to read files or sweep SNPs on a cluster.
    """
    if isinstance(data, Summary):
        data.refuse(
            target=target, covariates=covariates, pairs=pairs or None, weights=weights,
            groups=groups, types=types, smooth=smooth, client=client,
        )  # fmt: skip
        return select_jointly(data, checked_size(k))
    require_target(data, target)
    problem = prepare(
        data,
        target,
        covariates,
        weights=weights,
        groups=groups,
        types=types,
        client=client,
        packed=True,
    )
    # A cluster may be gone by the time that the figures are read.
    chosen = partial(select_columns, k=k, smooth=smooth, eager=client is not None)
    return select_with_pairs(problem, chosen) if pairs else chosen(problem)


def checked_size(k: int | None) -> int | None:
    if k is not None and not (isinstance(k, int | np.integer) and 1 <= k <= MAX_K):
        raise InputError(f"k must be a whole number from 1 to {MAX_K:,}, not {k!r}.")
    return k


def select_columns(
    problem: Problem,
    k: int | None,
    smooth: int | None = None,
    *,
    as_stated: bool = False,
    eager: bool = False,
) -> Selection:
    """`select` on a prepared problem. Whole numbers whose order means nothing are classes, unless
    the user gave the target's kind or it is to stay `as_stated`."""
    checked_size(k)
    if problem.is_population and k is None:
        raise InputError("These weights sum to 1, and choosing k needs them as counts of rows.")
    numeric, notes, name = not problem.has_classes, list(problem.notes), problem.target.key
    as_stated |= problem.target_stated
    if not as_stated and may_be_classes(problem) and order_means_nothing(problem):
        problem = problem.as_classes()
        notes.append(
            f"The values of {name!r} are read as classes, since their order means nothing."
        )
    elif not as_stated and may_be_classes(problem) and len(problem.classes) > 2:
        notes.append(
            f"The {len(problem.classes)} values of {name!r} are read as amounts; if they name "
            "classes, mark it categorical."
        )
    regression = regression_of(problem, smooth, _rare_classes(problem, notes))
    ranking, curve = search(regression, k, fair=k is None), None
    if k is None and len(ranking.columns):
        curve = _curve(regression, ranking, fair=True)
        size = max(curve.worthwhile_size(), established(problem.study, ranking.columns))
        ranking = search(regression, size, fair=True)
    size = len(ranking.columns)
    if k is not None and size < k:
        notes.append(f"Only {size} columns can be used, fewer than the {k} asked for.")
    two_valued = may_be_classes(problem, 2)
    model = replace(
        regression.model(ranking.columns, ranking.coefficients(size)),
        numeric=numeric,
        classes=problem.classes if problem.has_classes or two_valued else None,
    )
    if isinstance(regression, RowRegression) and model.panel and size:
        sets = credible_sets(regression, ranking.columns, ranking.coefficients(size))
        model = replace(model, panel=replace(model.panel, credible_sets=sets))
    if isinstance(regression, RowRegression) and problem.study and model.classes:
        curve = curve or held_out_curve(regression, size, fair=False)
        model = replace(model, link=_link(model, regression, curve, size))
    evidence = Evidence(partial(_findings, regression, ranking, curve))
    if k is None or eager or not isinstance(regression, RowRegression):
        evidence()
    return Selection(
        model=model,
        evidence=evidence,
        held_out=isinstance(regression, RowRegression),
        lower_bound=float(top_correlations(regression, ranking.steps().sum(axis=0)[None])[0]),
        n=round(regression.n * problem.sampling.worth, 6),
        notes=tuple(notes),
        converged=ranking.converged,
    )


def _rare_classes(problem: Problem, notes: list[str]) -> Bools | None:
    """Every class weighs the same, so one mistyped label would pick a column of its own."""
    counts = problem.target_counts[problem.target_counts > 0]
    rare: Bools = counts < problem.min_rows
    if not problem.has_classes or not rare.any() or np.count_nonzero(~rare) < 2:
        return None
    names = listed(compress(problem.classes, rare), 5)
    least = math.ceil(problem.min_rows)
    notes.append(f"Classes of under {least} rows took no part in the selection: {names}.")
    return rare


def _curve(regression: Regression, ranking: Ranking, fair: bool) -> Curve:
    if isinstance(regression, RowRegression):
        return held_out_curve(regression, len(ranking.columns), fair)
    return corrected_curve(cast(CountedRegression, regression), ranking)


def _findings(regression: Regression, ranking: Ranking, curve: Curve | None) -> Findings:
    reasons = {} if regression.problem.study else _why_left_out(regression, ranking)
    if not len(ranking.columns):
        return np.empty(0), reasons
    if curve is None or not isinstance(regression, RowRegression):
        curve = _curve(regression, ranking, fair=False)
    correlations = np.full(curve.sizes[-1] + 1, np.nan)
    correlations[curve.sizes] = curve.correlations
    return correlations[1 : len(ranking.columns) + 1], reasons


def _link(model: AdditiveModel, regression: RowRegression, curve: Curve, size: int) -> Link:
    """The link that fits the scores which the folds gave to the people that they had not seen."""
    assert curve.scores is not None
    h = model.h(curve.scores[:, np.searchsorted(curve.sizes, size)])
    labels = model.h(regression.y[curve.rows]).argmax(axis=1)
    return link_from_rows(h.T.copy(), labels, np.ones(len(h)))


def _why_left_out(regression: Regression, ranking: Ranking) -> dict[Name, str]:
    """A reason for each column that is not in the ranking."""
    names, reasons = regression.problem.source.schema.keys, dict(regression.problem.left_out)
    others = np.setdiff1d(np.flatnonzero(regression.sizes), ranking.columns)
    if not len(others):
        return reasons
    level = LEVEL / len(regression.sizes)
    related = own_p_values(regression, others) < level
    reasons |= {names[j]: "no sign of an effect on the target" for j in others[~related].tolist()}
    if related.any():
        reasons |= _why_related_left_out(regression, ranking, others[related], level)
    return reasons


def _why_related_left_out(
    regression: Regression, ranking: Ranking, columns: Ints, level: float
) -> dict[Name, str]:
    names, sizes = regression.problem.source.schema.keys, regression.sizes[columns]
    if not len(ranking.columns):
        return {names[j]: "its effect did not hold on held-out rows" for j in columns.tolist()}
    cross, fit = regression.cross(columns), ranking.coefficients(len(ranking.columns))
    residual = cross - regression.gram_times(columns, ranking.columns, fit)
    gains = regression.norms(residual, columns, 1)[:, 0] ** 2
    left = regression.variance.trace() - (ranking.explained**2).sum() - gains
    helps = (
        p_values(
            regression,
            gains / regression.design_effects[columns],
            sizes,
            left,
            ranking.offsets[-1] + sizes,
        )
        < level
    )
    reasons = {}
    starts = offsets_of(sizes)
    for place, j in enumerate(columns.tolist()):
        own = slice(starts[place], starts[place + 1])
        if helps[place]:
            reasons[names[j]] = "it would add less than the selected columns do"
            continue
        # The share of this column's own prediction that each selected column can reproduce.
        along = regression.gram_times(ranking.columns, columns[place : place + 1], cross[own])
        shared = regression.norms(along, ranking.columns, 1)[:, 0] ** 2
        if shared.max() > 0.5 * (cross[own] ** 2).sum():
            reasons[names[j]] = f"it mostly repeats {names[ranking.columns[shared.argmax()]]}"
        else:
            reasons[names[j]] = "it adds nothing to the selected columns"
    return reasons
