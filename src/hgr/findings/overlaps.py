"""Columns that repeat others: nested labels, bands of a number, and shared rare events."""

from collections.abc import Collection, Iterator

import numpy as np

from hgr.association.matrix import Dependence
from hgr.base.arrays import Floats
from hgr.core.frames import Name
from hgr.core.schema import Schema
from hgr.findings.finding import Finding, joined
from hgr.findings.shares import is_banded

_STRONG = 0.9
_PLAIN_EVENT = 15  # rows
_WEAK = 0.5  # a correlation without them
_MOST_PAIRS = 150  # that are looked at, by their information
_EXCEPTIONS = 0.005  # of the rows that a guess from the commonest label would get wrong


def find_overlaps(found: Dependence, skipped: Collection[Name]) -> list[Finding]:
    """Among the pairs whose maximal correlation is near 1, but for those of `skipped` columns."""
    usable = np.array([name not in skipped for name in found.columns])
    left, right, _ = found.ranked((found.clear_values > _STRONG) & np.outer(usable, usable))
    findings, within = [], dict[Name, dict[Name, float]]()
    events = list[tuple[float, dict[Name, str]]]()
    for i, j in zip(left[:_MOST_PAIRS], right[:_MOST_PAIRS], strict=True):
        pair = found.pair(found.columns[i], found.columns[j])
        x, y = pair.f.column, pair.g.column
        for fine, coarse, table in (x, y, pair.counts), (y, x, pair.counts.T):
            if is_banded(table, fine, coarse):
                text = (
                    f"{coarse.name} follows from {fine.name}: each of its values covers one range."
                )
                findings.append(Finding(text, "derived", (coarse.key, fine.key)))
                break
            if fine.unresolved or coarse.unresolved or (strays := _strays(table)) is None:
                continue
            within.setdefault(fine.key, {})[coarse.key] = strays
            break
        else:
            # The few most extreme rows of two close measures may be the same by luck.
            event = pair.event
            if event and event.without <= _WEAK * (event.rows >= _PLAIN_EVENT):
                _add_event(events, event.rows, {x.key: event.x, y.key: event.y})
    for rows, states in sorted(events, key=lambda event: (-len(event[1]), -event[0])):
        text = f"The same {rows:,.0f} rows stand apart in {len(states)} columns: "
        text += f"{joined([*states.values()], 4)}. That alone makes their correlation high."
        findings.append(Finding(text, "event", states))
    return [*findings, *_nested(found.source.schema, within)]


def _strays(table: Floats) -> float | None:
    """The rows whose column is not the usual one of their row, if they are next to none."""
    repeated = table[table.sum(axis=1) > 1]  # a label seen once has one value by chance
    free = repeated.sum() - len(repeated)
    strays = float(repeated.sum() - repeated.max(axis=1).sum())
    by_chance = free * (1 - repeated.sum(axis=0).max() / max(repeated.sum(), 1))
    return strays if by_chance >= 10 and strays <= _EXCEPTIONS * by_chance else None


def _nested(schema: Schema, within: dict[Name, dict[Name, float]]) -> Iterator[Finding]:
    """A town lies in a county and the county in a state, which need not be said of the town."""
    for fine, parents in within.items():
        direct = [p for p in parents if not any(p in within.get(q, ()) for q in parents)]
        direct = direct or [*parents]
        strays = max(parents[name] for name in direct)
        if schema[str(fine)].kind == "numeric":
            text = f"{joined(direct)} follow{'s' * (len(direct) == 1)} from {fine}"
            yield Finding(f"{text}{_but_for(strays)}.", "derived", (*direct, fine))
            continue
        text = f"{fine} is nested in {joined(direct)}: each {fine} has one "
        text += "of each" if len(direct) > 1 else str(direct[0])
        yield Finding(f"{text}{_but_for(strays)}.", "nested", (fine, *direct))


def _but_for(rows: float) -> str:
    return f", but for {rows:,.0f} row{'s' * (rows > 1)}" if rows else ""


def _add_event(
    events: list[tuple[float, dict[Name, str]]], rows: float, states: dict[Name, str]
) -> None:
    """Pairs with one column's state in common, and about as many rows, show one event."""
    same = [e for e in events if abs(e[0] - rows) <= 0.1 * rows and e[1].items() & states.items()]
    for event in same:
        events.remove(event)
        rows, states = min(rows, event[0]), event[1] | states | event[1]
    events.append((rows, states))
