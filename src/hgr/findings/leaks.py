"""Columns that give a target away, and so were probably recorded after it."""

import numpy as np

from hgr.base.arrays import Bools, Floats, Ints
from hgr.core.design import TableDesign
from hgr.core.schema import Column
from hgr.findings.finding import Finding, joined, percent
from hgr.findings.shares import explained, is_linear, is_one_to_one
from hgr.prepare.problem import Problem
from hgr.selection.result import Selection
from hgr.selection.select import select_columns

_GIVEN_AWAY = 0.98  # of the target's variance, by one column
_SUSPECT = 0.85  # as by a copy of two even classes with 4% of them wrong,
_LEAD = 5  # if its rivals leave this many times as much
_CLASS_ROWS = 20  # a smaller class may be told apart by luck
_MARKED = 0.25  # of the variance of being empty, which one group of classes explains
_STRAY = 0.002  # of a class's rows


def find_leaks(problem: Problem, selection: Selection) -> tuple[list[Finding], Selection | None]:
    """The leaks, and the selection without them if any column is left."""
    schema, name, usable = problem.source.schema, problem.target.key, problem.usable
    whole, best = np.zeros((2, problem.n_columns))
    reasons, past = dict[int, str](), _left_by_past(problem)
    for j in usable.tolist():
        table = problem.source.counts([j], [len(schema) - 1])
        whole[j], best[j] = _shares(problem, schema[j], table[:, :-1])
        # Two series that only rise explain each other, but no better than the last value does.
        if _LEAD * (1 - whole[j]) > past and not (
            is_one_to_one(table) and is_linear(schema[j], problem.target, table)
        ):
            whole[j] = best[j] = 0
        if whole[j] >= _GIVEN_AWAY:
            reasons[j] = f"gives {percent(whole[j])} of its variance"
        elif _has_few_values(problem) and (empty := _empty_by_class(schema[j], table[:, :-1])):
            reasons[j] = f"is {empty} for some outcomes and not for others"

    def without(columns: Ints) -> Selection | None:
        if not len(others := np.setdiff1d(usable, columns)):
            return None
        return select_columns(problem.keep(others), None, as_stated=selection.classes is None)

    rest = without(np.array([*reasons])) if reasons else selection
    while len(others := np.setdiff1d(usable, [*reasons])) > 2 and best[others].max() >= _SUSPECT:
        j = int(others[best[others].argmax()])
        rivals = without(np.array([*reasons, j]))
        if rivals is None or 1 - rivals.correlation**2 < _LEAD * (1 - min(best[j], _GIVEN_AWAY)):
            break
        rest, reasons[j] = rivals, f"gives {percent(whole[j])} of its variance"
        if whole[j] < _SUSPECT:
            reasons[j] = "tells one of its classes from the rest"
    findings = []
    for reason in dict.fromkeys(reasons.values()):
        names = [schema[j].key for j in reasons if reasons[j] == reason]
        verb, who = ("leak", "each") if len(names) > 1 else ("leaks", "it")
        text = f"{joined(names)} probably {verb} {name}: {who} {reason}. "
        findings.append(
            Finding(
                f"{text}Check that {who} is known before the target is.", "leak", [*names, name]
            )
        )
    return findings, rest


def _has_few_values(problem: Problem) -> bool:
    return problem.has_classes or problem.target.size <= 2


def _ranks(problem: Problem) -> Floats:
    """Of the target's bins, with a variance of 1."""
    shares = problem.target_counts / problem.target_counts.sum()
    ranks = shares.cumsum() - shares / 2 - 0.5
    return np.asarray(ranks / np.sqrt(shares @ ranks**2))


def _left_by_past(problem: Problem) -> float:
    """The share of a drifting number's variance that its last value leaves."""
    time, design = problem.sampling.time, problem.source
    if time is None or _has_few_values(problem) or not isinstance(design, TableDesign):
        return np.inf
    return float(np.diff(_ranks(problem)[design.codes[-1, time.order]]).var())


def _shares(problem: Problem, column: Column, table: Floats) -> tuple[float, float]:
    """What a column alone explains of the target, and of the class that it tells best."""
    whole = explained(column, table, None if problem.has_classes else _ranks(problem))[0]
    if not problem.has_classes:
        return whole, whole
    by_level, by_class = table.sum(axis=1), table.sum(axis=0)
    # This screen flatters a column of many levels, for which `explained` corrects.
    apart = ((table**2).T @ (1 / by_level.clip(min=1e-300))) > _SUSPECT * by_class
    large = np.minimum(by_class, by_class.sum() - by_class) >= _CLASS_ROWS
    own = [explained(column, np.c_[c, by_level - c])[0] for c in table.T[apart & large]]
    return whole, max([whole, *(share for share in own if share >= _GIVEN_AWAY)])


def _empty_by_class(column: Column, table: Floats) -> str | None:
    """What the column is, missing or 0, always or never for some classes and not for others."""
    by_class, blanks = table.sum(axis=0), {"missing": table[-1]}
    if column.kind == "numeric" and column.size > _CLASS_ROWS:  # an amount, and not a flag
        blanks["0"] = table[:-1][column.centres == 0].sum(axis=0)
    for word, empty in blanks.items():
        for rows in empty, by_class - empty:
            never = (rows <= _STRAY * by_class) & (by_class >= _CLASS_ROWS / 2)
            if _agreement(never, by_class - rows, by_class) > (_MARKED, _SUSPECT)[word == "0"]:
                return word
    return None


def _agreement(classes: Bools, rows: Floats, by_class: Floats) -> float:
    """The squared correlation of being in these classes with being one of the `rows` of each."""
    n, inside, marked = by_class.sum(), by_class[classes].sum(), rows.sum()
    if min(inside, n - inside, marked, n - marked) < _CLASS_ROWS / 2:
        return 0.0
    spread = inside * (n - inside) * marked * (n - marked)
    return float((n * rows[classes].sum() - inside * marked) ** 2 / spread)
