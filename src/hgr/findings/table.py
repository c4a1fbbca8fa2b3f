"""All the findings on a table."""

from collections.abc import Collection, Iterator
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from hgr.association.matrix import Dependence
from hgr.base.arrays import Array, Floats
from hgr.base.stats import LEVEL
from hgr.base.threads import thread_map
from hgr.core.design import TableDesign
from hgr.core.encoding import read_numbers
from hgr.core.frames import Name, Table
from hgr.core.schema import Column
from hgr.core.values import label_of
from hgr.findings.finding import Finding, among, joined
from hgr.findings.formulas import find_formulas, sample_of
from hgr.findings.gaps import find_gaps
from hgr.findings.overlaps import find_overlaps
from hgr.findings.shares import is_linear, is_one_to_one
from hgr.prepare.levels import missing_codes, note_missing_code
from hgr.prepare.problem import Problem
from hgr.prepare.targets import far_values

if TYPE_CHECKING:
    from hgr.links.graph import Graph

_NAMED_LINKS = 3


def find_in_table(
    problem: Problem,
    rows: Table | None,
    found: Dependence,
    graph: "Graph | None",
    target: Name | None,
) -> Iterator[Finding]:
    """All but what predicts the target. Marginals have no `rows`, and so no formula or outlier."""
    codes = missing_codes(problem.source.schema)
    for value, names in codes.items():
        yield Finding(note_missing_code(value, names), "missing code", names)
    copies = graph.copies if graph else {}
    for name, others in copies.items():
        yield from _copies(problem, name, others)
    skipped = {*found.left_out, *(name for others in copies.values() for name in others)}
    coded = {name for own in codes.values() for name in own}
    exact = _of_numbers(problem, rows, skipped, coded) if rows else []
    overlaps = find_overlaps(found, skipped | found.units_named)
    yield from (told := exact + [own for own in overlaps if not among(own.columns, exact)])
    if graph is not None:
        yield _links(found, graph, [own for own in told if own.kind in ("derived", "nested")])
    yield from find_gaps(problem, target)
    yield from (Finding(note, "rows") for note in problem.sampling.notes)
    for why in dict.fromkeys(found.left_out.values()):
        names = [name for name, own in found.left_out.items() if own == why]
        subject = f"{joined(names)} {'are' if len(names) > 1 else 'is'} left out of the pairs"
        yield Finding(f"{subject}: {'in each, ' * (len(names) > 1)}{why}.", "left out", names)


def _copies(problem: Problem, name: Name, others: list[Name]) -> Iterator[Finding]:
    """How each column that shares a node of the graph repeats the first."""
    schema, ways = problem.source.schema, dict[tuple[str, str], list[Name]]()
    for other in others:
        i, j = schema.index(name), schema.index(other)
        x, y, table = schema[i], schema[j], problem.source.counts([i], [j])
        nearly = "" if is_one_to_one(table) else "nearly "
        linear = is_linear(x, y, table)
        if (nearly or not linear) and _trends(problem, i):
            way = "trends in step with", "trend in step with"
        elif linear or x.kind == y.kind == "categorical":
            way = f"is {nearly}a copy of", f"are {nearly}copies of"
        elif x.kind == y.kind and (direction := _direction(*np.nonzero(table[:-1, :-1]))):
            way = f"is {nearly}a {direction} function of", f"are {nearly}{direction} functions of"
        else:
            way = f"is {nearly}one to one with", f"are {nearly}one to one with"
        ways.setdefault(way, []).append(other)
    for way, names in ways.items():
        yield Finding(f"{joined(names)} {way[len(names) > 1]} {name}.", "copy", [name, *names])


def _direction(x: Array, y: Array) -> str | None:
    """Whether one set of ranks is rising or falling with another, if it is either."""
    with np.errstate(all="ignore"):
        together = np.corrcoef(x, y)[0, 1] if len(x) > 1 else 0
    return "rising" if together > 0.98 else "falling" if together < -0.98 else None


def _trends(problem: Problem, j: int) -> bool:
    """Whether a number only rises, or only falls, in a table that follows time."""
    source, time = problem.source, problem.sampling.time
    if time is None or not isinstance(source, TableDesign) or source.schema[j].kind != "numeric":
        return False
    return _direction(np.arange(len(time.order)), source.codes[j][time.order]) is not None


def _links(found: Dependence, graph: "Graph", told: list[Finding]) -> Finding:
    related, count = np.count_nonzero(np.triu(found.adjusted_p_values < LEVEL, 1)), len(graph.edges)
    if not count:
        return Finding(graph.summary(), "links")
    # What a formula or a nesting makes is strong, and is no news.
    fresh = islice((edge for edge in graph.edges if not among(edge, told)), _NAMED_LINKS)
    first = strongest = graph.edges[:_NAMED_LINKS]
    if count > _NAMED_LINKS:
        first = [*fresh] or strongest
    text = "1 pair of columns is" if count == 1 else f"{count:,} pairs of columns are"
    text += " linked directly" + f", of {related:,} that are related" * bool(related > count)
    but = ", derived and nested columns aside" * (first != strongest)
    text += f". The strongest{but}: " if count > len(first) else ": "
    text += "; ".join(f"{x} with {y}" for x, y in first)
    return Finding(text + ".", "links", dict.fromkeys(name for edge in first for name in edge))


def _of_numbers(
    problem: Problem, rows: Table, skipped: Collection[Name], coded: Collection[Name]
) -> list[Finding]:
    """Formulas and outliers, from one more reading of each column of numbers."""
    columns = [c for c in problem.source.schema if c.kind == "numeric" and c.key not in skipped]
    some = sample_of(rows)

    def read(column: Column) -> tuple[Floats, Finding | None]:
        values = read_numbers(column, rows.column(column.name))
        far = np.flatnonzero(far_values(values) & (column.key not in coded))
        if not len(far):
            return values[some], None
        shown = [f"{label_of(values[i], column.unit)} (row {i + 1:,})" for i in far[:5]]
        shown += [""] * (len(far) - 5)
        text = f"{column.name} has {'outliers' if len(far) > 1 else 'an outlier'}: "
        text += f"{joined(shown, 4)}, far from all its other values."
        return values[some], Finding(text, "outlier", [column.key])

    read_back = thread_map(
        read, columns, parallel=rows.n_rows > 20_000, progress="Checking numbers"
    )
    numbers = {c.key: x for c, (x, _) in zip(columns, read_back, strict=True) if c.unit == "number"}
    return [*find_formulas(numbers), *(finding for _, finding in read_back if finding)]
