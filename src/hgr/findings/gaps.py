"""Gaps that carry information: columns that are missing together, or where another has a value."""

from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np

from hgr.association.events import describe_levels
from hgr.base.arrays import Bools, Floats, Ints, blocks_of
from hgr.base.stats import pillai_p_value
from hgr.core.frames import Name
from hgr.core.schema import MIN_ROWS, Column, min_rows
from hgr.findings.finding import Finding, joined, percent
from hgr.findings.shares import explained
from hgr.prepare.problem import Problem

_TOGETHER = 0.8  # the share of either's gaps that two columns have in common
_TELLING = 0.25  # of the variance of the gaps, which another column explains
_TELLING_OF_TARGET = 0.01
_SURE = 1e-4
_FEW = 0.005  # of the rows that a sentence names, which it need not describe
_MOST_FAMILIES, _MOST_PATTERNS = 40, 4


def find_gaps(problem: Problem, target: Name | None) -> list[Finding]:
    """One finding for each family of columns whose gaps are not at random."""
    source, findings = problem.source, list[Finding]()
    gaps = source.level_counts[source.offsets[1:] - 1]
    waiting = np.minimum(gaps, problem.n - gaps) >= max(min_rows(problem.n), 3)
    for _ in range(_MOST_FAMILIES):
        if not waiting.any():
            break
        j = int(np.where(waiting, gaps, -1).argmax())
        lacking = source.counts([j], range(len(gaps)))[-1]
        common = lacking[source.offsets[1:] - 1]
        # Two columns that are mostly empty share most gaps by chance.
        apart = gaps + gaps[j] - 2 * common
        family = waiting & (apart <= (1 - _TOGETHER) * min(gaps[j], problem.n - gaps[j]))
        waiting &= ~family
        findings += _of_family(problem, np.flatnonzero(family), target)
    return findings


class _Cause(NamedTuple):
    """The column that best tells where another is missing."""

    share: float  # of the gaps' variance
    gappy: int
    column: Column
    table: Floats  # [level, present or missing]
    high: Bools  # the levels in which gaps are common


def _of_family(problem: Problem, family: Ints, target: Name | None) -> list[Finding]:
    source = problem.source
    gaps = source.level_counts[source.offsets[family + 1] - 1]
    family, gaps = family[np.argsort(gaps, kind="stable")], np.sort(gaps)
    names, rows = [source.schema.keys[j] for j in family], gaps * problem.sampling.worth
    patterns = family[np.unique(gaps, return_index=True)[1]][:_MOST_PATTERNS]
    causes = [cause for j in patterns.tolist() for cause in _causes(problem, j, family, target)]
    cause = max(causes, key=lambda cause: cause.share, default=None)
    lead = family[0] if cause is None else cause.gappy
    own = gaps[family == lead].item()
    within = (
        source.counts([lead], family)[-1, np.cumsum(np.diff(source.offsets)[family]) - 1] == own
    )
    same = within & (gaps == own)
    subject = joined([*compress(names, same)]) + (
        " are missing" if same.sum() > 1 else " is missing"
    )
    count, others = f"{rows[same][0]:,.0f} rows", [*compress(names, ~same)]
    also = f" {joined(others)} {'are' if len(others) > 1 else 'is'} missing in "
    also += "those rows and a few more." if within.all() else "nearly the same rows."
    also *= bool(others)
    if cause is None:
        text = f"{subject} in {'the same ' * int(same.sum() > 1)}{count}.{also}"
        return [Finding(text, "gaps", names)] * (len(names) > 1)
    other, table, counts = cause.column, cause.table, cause.table.sum(axis=1)
    inside, outside = (
        table[part, 1].sum() / table[part].sum() for part in (cause.high, ~cause.high)
    )
    # Of a column's labels, the shorter list is named.
    most = 2 * np.count_nonzero(cause.high) > np.count_nonzero(counts) + 1
    flipped = most and other.kind == "categorical" and not cause.high[-1]
    where = _where(other, ~cause.high if flipped else cause.high, counts)
    if (inside, outside) == (1, 0):
        text = f"{subject} in {count}: {'all but' if flipped else 'exactly'} those where {where}."
    else:
        first, second = map(percent, (outside, inside) if flipped else (inside, outside))
        text = f"{subject} in {first} of the rows where {where}, and in {second} of the others."
    return [Finding(text + also, "gaps", [*names, other.key])]


def _causes(problem: Problem, j: int, family: Ints, target: Name | None) -> Iterator[_Cause]:
    """The columns outside the family that tell much of column j's gaps."""
    source, weights = problem.source, getattr(problem.source, "weights", None)
    lacking = source.counts([j], range(len(source.schema)))[-1]
    tables = blocks_of(np.c_[source.level_counts - lacking, lacking], source.offsets)
    for k in np.setdiff1d(problem.usable, family).tolist():
        column, table = source.schema[k], tables[k]
        if column.name in problem.sampling.units_named:
            continue
        effect = problem.effects.of_groups([k], [k], weights).item() if problem.effects else 1.0
        # Its own gaps count only beside values that tell: gaps that overlap have their families.
        present = np.vstack([table[:-1], [0, 0]])
        share, groups = min(explained(column, own / effect) for own in (table, present))
        is_target, rows = column.key == target, present.sum() / effect
        least = _TELLING_OF_TARGET if is_target else _TELLING
        if share > least and pillai_p_value(share, groups - 1, 1, rows - 1) < _SURE:
            high = _where_high(column, table)
            if _is_plain(np.array([table[high].sum(axis=0), table[~high].sum(axis=0)]), least / 2):
                # Of columns that tell as much, the target and then the simplest is named.
                yield _Cause(share * (1 + 0.1 * is_target) - 1e-5 * groups, j, column, table, high)


def _is_plain(split: Floats, least: float) -> bool:
    """Whether the two parts that a sentence names show the relation, in more than a few gaps."""
    spread = split.sum(axis=0).prod() * split.sum(axis=1).prod()
    return bool(np.linalg.det(split) ** 2 > least * spread and split[0, 1] >= MIN_ROWS)


def _where_high(column: Column, table: Floats) -> Bools:
    """The levels in which gaps are common: for a number, its best split in two."""
    counts = table.sum(axis=1)
    rates, overall = table[:, 1] / counts.clip(min=1e-300), table[:, 1].sum() / counts.sum()
    if column.kind == "numeric" and np.ptp(rates[:-1][counts[:-1] > 0]) > 0:
        excess, below = np.cumsum(table[:-1, 1] - overall * counts[:-1]), counts[:-1].cumsum()
        gains = excess**2 / (below * (counts.sum() - below)).clip(min=1e-9)
        cut = int(gains.argmax())
        low = np.arange(len(counts)) <= cut
        return np.asarray((low if excess[cut] > 0 else ~low) & (counts > 0))
    return np.asarray(
        (rates > (overall + rates[counts >= min_rows(counts.sum())].max()) / 2) & (counts > 0)
    )


def _where(column: Column, chosen: Bools, counts: Floats) -> str:
    present = chosen[:-1] & (counts[:-1] > 0)
    if not present.any():
        return f"{column.name} is missing"
    gappy = chosen[-1] and counts[-1] > _FEW * counts[chosen].sum()
    return describe_levels(column, present, counts[:-1]) + " (or is missing)" * bool(gappy)
