"""Columns that give a target away, and so were probably recorded after it."""

import numpy as np

from hgr.association.events import describe_levels
from hgr.base.arrays import Bools, Floats, Ints
from hgr.core.design import TableDesign
from hgr.core.encoding import read_numbers
from hgr.core.frames import Table
from hgr.core.schema import Column
from hgr.findings.finding import Finding, joined, percent
from hgr.findings.formulas import find_formulas, sample_of
from hgr.findings.shares import explained, is_banded, is_linear, is_one_to_one
from hgr.prepare.problem import Problem
from hgr.selection.result import Selection
from hgr.selection.select import select_columns

_GIVEN_AWAY = 0.98  # of the target's variance, by one column
_SUSPECT = 0.85  # as by a copy of two even classes with 4% of them wrong,
_LEAD = 5  # if its rivals leave this many times as much
_CLASS_ROWS = 20  # a smaller class may be told apart by luck
_MARKED = 0.25  # of the variance of being empty, which one group of classes explains
_STRAY = 0.002  # of a class's rows


def find_leaks(
    problem: Problem, selection: Selection, rows: Table | None
) -> tuple[list[Finding], Selection | None]:
    """The leaks, and the selection without them if any column is left."""
    schema, name, usable = problem.source.schema, problem.target.key, problem.usable
    whole, best = np.zeros((2, problem.n_columns))
    reasons, past = dict[int, str](), _left_by_past(problem)
    for j in usable.tolist():
        table = problem.source.counts([j], [len(schema) - 1])
        whole[j], best[j] = _shares(problem, schema[j], table[:, :-1])
        if is_one_to_one(table) and is_linear(schema[j], problem.target, table):
            reasons[j] = "is a copy of it"
        elif _LEAD * (1 - whole[j]) > past:
            # Two series that only rise explain each other, but no better than the last value does.
            whole[j] = best[j] = 0
        elif whole[j] >= _GIVEN_AWAY:
            reasons[j] = f"gives {percent(whole[j])} of its variance"
        elif _has_few_values(problem):
            if empty := _empty_by_class(schema[j], problem.target, table[:, :-1]):
                reasons[j] = empty
        elif is_banded(table[:-1, :-1].T, problem.target, schema[j]):
            reasons[j] = "has one value for each range of it"

    def without(columns: Ints) -> Selection | None:
        if not len(others := np.setdiff1d(usable, columns)):
            return None
        return select_columns(problem.keep(others), None, as_stated=selection.classes is None)

    rest = without(np.array([*reasons])) if reasons else selection
    parts = _parts_of_target(problem, rest, rows) if rest and rows else []
    if parts:
        reasons |= dict.fromkeys(parts, "is a term of a formula that gives it")
        rest = without(np.array([*reasons]))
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


def _parts_of_target(problem: Problem, selection: Selection, rows: Table) -> list[int]:
    """The selected columns of which the target is a sum or a product."""
    schema, some = problem.source.schema, sample_of(rows)
    columns = [schema[str(name)] for name in selection.columns] + [problem.target]
    columns = [c for c in columns if c.kind == "numeric" and c.unit == "number"]
    if (
        len(columns) < 3
        or columns[-1] is not problem.target
        or problem.target.name not in rows.names
    ):
        return []
    numbers = {c.key: read_numbers(c, rows.column(c.name))[some] for c in columns}
    name = problem.target.key
    formulas = [own.columns for own in find_formulas(numbers) if name in own.columns]
    return [schema.index(part) for own in formulas[:1] for part in own if part != name]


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


def _empty_by_class(column: Column, target: Column, table: Floats) -> str | None:
    """In words, that the column is missing or 0, always or never, for some classes alone."""
    by_class, blanks = table.sum(axis=0), {"missing": table[-1]}
    if column.kind == "numeric" and column.size > _CLASS_ROWS:  # an amount, and not a flag
        blanks["0"] = table[:-1][column.centres == 0].sum(axis=0)
    for word, empty in blanks.items():
        for how, rows in ("always", by_class - empty), ("never", empty):
            never = (rows <= _STRAY * by_class) & (by_class >= _CLASS_ROWS / 2)
            if _agreement(never, by_class - rows, by_class) > (_MARKED, _SUSPECT)[word == "0"]:
                where = describe_levels(target, never, by_class)
                return f"is {'almost ' * bool(rows[never].any())}{how} {word} where {where}"
    return None


def _agreement(classes: Bools, rows: Floats, by_class: Floats) -> float:
    """The squared correlation of being in these classes with being one of the `rows` of each."""
    n, inside, marked = by_class.sum(), by_class[classes].sum(), rows.sum()
    if min(inside, n - inside, marked, n - marked) < _CLASS_ROWS / 2:
        return 0.0
    spread = inside * (n - inside) * marked * (n - marked)
    return float((n * rows[classes].sum() - inside * marked) ** 2 / spread)
