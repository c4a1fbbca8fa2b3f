"""What predicts a target, alone and in pairs, and what predicts it too well."""

import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hgr.base.arrays import Floats, Ints
from hgr.core.design import TableDesign
from hgr.core.frames import Name
from hgr.findings.finding import Finding, joined, percent
from hgr.findings.shares import explained
from hgr.fitting import fit_model
from hgr.glm.interactions import MOST_CLASSES
from hgr.glm.predictor import Predictor
from hgr.prepare.problem import Problem
from hgr.selection.result import Selection
from hgr.selection.select import select_columns

_GIVEN_AWAY = 0.98  # of the target's variance, by one column
_SUSPECT = 0.85  # as by a copy of two even classes with 4% of them wrong,
_LEAD = 5  # if all the other columns leave this many times as much
_MOST_ROWS, _MOST_COLUMNS, _MOST_LEVELS = 10_000, 30, 300  # in which pairs are looked for
_STRONG_PAIR = 0.15  # of the strongest term's effect
_MOST_PAIRS = 3


def find_predictors(problem: Problem, selection: Selection) -> Iterator[Finding]:
    """The leaks, and then the columns and the pairs that matter once those are out."""
    name, shares, keys = problem.target.key, _shares(problem), problem.source.schema.keys
    usable, leaks = problem.usable, list[Name]()
    while len(usable) and (best := shares[usable].max()) >= _SUSPECT:
        suspects = usable[shares[usable] >= min(best, _GIVEN_AWAY)]
        others, rest = np.setdiff1d(usable, suspects), None
        if len(others):
            rest = select_columns(problem.keep(others), None, as_stated=selection.classes is None)
        leads = rest and len(others) > 1 and 1 - rest.correlation**2 > _LEAD * (1 - best)
        if best < _GIVEN_AWAY and not leads:
            break
        for j in suspects.tolist():
            text = f"{keys[j]} probably leaks {name}: alone it gives {percent(shares[j])} of its "
            text += "variance. Check that it is known before the target is."
            yield Finding(text, "leak", (keys[j], name))
            leaks.append(keys[j])
        if rest is None:
            return
        usable, selection = others, rest
    yield _selected(selection, f"Without {joined(leaks)}, " * bool(leaks))
    yield from _interactions(problem, selection, usable)


def _shares(problem: Problem) -> Floats:
    """What each column alone explains of the target's classes, or of its ranks."""
    source, shares, counts = problem.source, np.zeros(problem.n_columns), problem.target_counts
    ranks = None if problem.has_classes else counts.cumsum() - counts / 2
    for j in problem.usable.tolist():
        table = source.counts([j], [len(source.schema) - 1])[:, :-1]
        shares[j] = explained(source.schema[j], table, ranks)[0]
    return shares.round(9)


def _selected(selection: Selection, opening: str = "") -> Finding:
    name, columns = selection.target, selection.columns
    if not columns:
        text = f"{opening}{'n' if opening else 'N'}o column predicts {name} better than chance."
        return Finding(text, "target", [name])
    how = "on held-out rows" if selection.held_out else "corrected for chance"
    text = f"{opening}{name} is best predicted by {joined(columns, 10)}, with a correlation of "
    text += f"{selection.correlation:.2f} {how}"
    if len(columns) > 1 and not np.isnan(first := selection.correlations[0]):
        text += f" ({first:.2f} from {columns[0]} alone)"
    return Finding(text + ".", "target", [name, *columns])


def _interactions(problem: Problem, selection: Selection, columns: Ints) -> Iterator[Finding]:
    """The strongest pairs of a model on the selected columns and on as many others as is quick."""
    source = problem.source
    if not isinstance(source, TableDesign) or len(selection.classes or ()) > MOST_CLASSES:
        return
    usable = [j for j in columns.tolist() if source.schema[j].width <= _MOST_LEVELS]
    place = {name: rank for rank, name in enumerate(selection.columns)}
    chosen = sorted(usable, key=lambda j: place.get(source.schema.keys[j], len(place)))
    if len(chosen) < 2:
        return
    few = problem.keep(sorted(chosen[:_MOST_COLUMNS])).sample(_MOST_ROWS)
    if np.count_nonzero(few.target_counts) < 2:
        return
    with warnings.catch_warnings(action="ignore"):  # only its pairs are read
        model = fit_model(replace(few, target_stated=selection.classes is None), None, "auto")
    assert isinstance(model, Predictor)
    strengths = model.model.strengths()
    of_pairs = strengths[len(strengths) - len(model.pairs) :]
    strongest = np.argsort(-of_pairs)[:_MOST_PAIRS]
    pairs = [model.pairs[k] for k in strongest if of_pairs[k] > _STRONG_PAIR * strengths.max()]
    if pairs:
        text = f"For {selection.target}, what one column does depends on another in: "
        text += "; ".join(f"{a} with {b}" for a, b in pairs)
        yield Finding(text + ".", "interaction", dict.fromkeys(n for pair in pairs for n in pair))
