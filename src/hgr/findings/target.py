"""What predicts a target, alone and in pairs."""

import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hgr.core.design import TableDesign
from hgr.core.frames import Name, Table
from hgr.findings.finding import Finding, joined
from hgr.findings.leaks import find_leaks
from hgr.findings.shares import explained
from hgr.fitting import fit_model
from hgr.glm.interactions import MOST_CLASSES
from hgr.glm.predictor import Predictor
from hgr.prepare.problem import Problem
from hgr.selection.result import Selection

_MOST_ROWS, _MOST_COLUMNS, _MOST_LEVELS = 10_000, 30, 300  # in which pairs are looked for
_STRONG_PAIR = 0.15  # of the strongest term's effect
_MOST_PAIRS = 3
_SAME = 0.9  # of a column's variance, with which another stands in for it


def find_predictors(
    problem: Problem, selection: Selection, rows: Table | None
) -> Iterator[Finding]:
    """The leaks, and then the columns and the pairs that matter once those are out."""
    leaks, rest = find_leaks(problem, selection, rows)
    yield from leaks
    if rest is not None:
        names = [name for leak in leaks for name in leak.columns[:-1]]
        yield _selected(rest, f"Without {joined(names)}, " * bool(names))
        keys = problem.source.schema.keys
        yield from _interactions(problem, rest, [j for j in problem.usable if keys[j] not in names])


def _selected(selection: Selection, opening: str = "") -> Finding:
    name, columns = selection.target, selection.columns
    if not columns:
        text = f"{opening}{'n' if opening else 'N'}o column predicts {name} better than chance."
        return Finding(text, "target", [name])
    how = "on held-out rows" if selection.held_out else "corrected for chance"
    text = f"{opening}{name} is best predicted by {joined(columns, 10)}, with a correlation of "
    digits = 3 if selection.correlation > 0.99 else 2
    text += f"{selection.correlation:.{digits}f} {how}"
    if len(columns) > 1 and not np.isnan(first := selection.correlations[0]):
        text += f" ({first:.{digits}f} from {columns[0]} alone)"
    if len(selection.classes or ()) > 2:
        text += ", for the classes that are easiest to tell apart"
    return Finding(text + ".", "target", [name, *columns])


def _interactions(problem: Problem, selection: Selection, columns: list[int]) -> Iterator[Finding]:
    """The strongest pairs of a model on the selected columns and on as many others as is quick."""
    source = problem.source
    if not isinstance(source, TableDesign) or len(selection.classes or ()) > MOST_CLASSES:
        return
    usable = [j for j in columns if source.schema[j].width <= _MOST_LEVELS]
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
    pairs = list[tuple[Name, Name]]()
    for k in np.argsort(-of_pairs):
        if of_pairs[k] > _STRONG_PAIR * strengths.max() and len(pairs) < _MOST_PAIRS:
            named = [*selection.columns, *(name for pair in pairs for name in pair)]
            a, b = (_as_named(few, name, named) for name in model.pairs[k])
            if a != b and not {(a, b), (b, a)} & {*pairs}:
                pairs.append((a, b))
    if pairs:
        text = f"These columns act on {selection.target} together, and not only each by itself: "
        text += "; ".join(f"{a} with {b}" for a, b in pairs)
        yield Finding(text + ".", "interaction", dict.fromkeys(n for pair in pairs for n in pair))


def _as_named(problem: Problem, name: Name, named: list[Name]) -> Name:
    """A column, or the one that the findings have named of which it is nearly a copy."""
    source, schema = problem.source, problem.source.schema
    for other in [] if name in named else [own for own in named if own in schema.keys]:
        i, j = schema.index(other), schema.index(name)
        table, shares = source.counts([i], [j]), []
        for first, second, own in (i, j, table), (j, i, table.T):
            ranks = own.sum(axis=0).cumsum() if schema[second].kind == "numeric" else None
            shares.append(explained(schema[first], own, ranks)[0])
        if min(shares) > _SAME:
            return other
    return name
