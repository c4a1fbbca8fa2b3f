"""Gaps that carry information: columns that are missing together, or where another has a value."""

import numpy as np

from hgr.association.events import describe_levels
from hgr.base.arrays import Bools, Floats, Ints, blocks_of
from hgr.base.stats import pillai_p_value
from hgr.core.frames import Name
from hgr.core.schema import Column, min_rows
from hgr.findings.finding import Finding, joined, percent
from hgr.findings.shares import explained
from hgr.prepare.problem import Problem

_TOGETHER = 0.8  # the share of either's gaps that two columns have in common
_TELLING = 0.25  # of the variance of the gaps, which another column explains
_TELLING_OF_TARGET = 0.01
_SURE = 1e-4
_MOST_FAMILIES = 40


def find_gaps(problem: Problem, target: Name | None) -> list[Finding]:
    """One finding for each family of columns whose gaps are not at random."""
    source, findings = problem.source, []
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
        if finding := _of_family(problem, j, np.flatnonzero(family), lacking, target):
            findings.append(finding)
    return findings


def _of_family(
    problem: Problem, j: int, family: Ints, lacking: Floats, target: Name | None
) -> Finding | None:
    """`lacking` counts the gaps of the family's column j at every level."""
    source, names = problem.source, [problem.source.schema.keys[k] for k in family]
    blocks = blocks_of(np.c_[source.level_counts - lacking, lacking], source.offsets)
    shares = np.zeros(len(blocks))
    for k in np.setdiff1d(problem.usable, family).tolist():
        column, weights = source.schema[k], getattr(source, "weights", None)
        effect = problem.effects.of_groups([k], [k], weights).item() if problem.effects else 1.0
        share, groups = explained(column, blocks[k] / effect)
        is_target, rows = column.key == target, problem.n / effect
        telling = share > (_TELLING_OF_TARGET if is_target else _TELLING)
        if telling and pillai_p_value(share, groups - 1, 1, rows - 1) < _SURE:
            # Of columns that tell as much, the target and then the simplest is named.
            shares[k] = share * (1 + 0.1 * is_target) - 1e-5 * groups
    gaps = source.level_counts[source.offsets[family + 1] - 1] * problem.sampling.worth
    count = f"{gaps.max():,.0f} rows" if np.ptp(gaps) < 1 else f"{gaps.min():,.0f} to {gaps.max():,.0f} rows"
    subject = f"{joined(names)} {'are missing together' if len(names) > 1 else 'is missing'}"
    if not shares.any():
        return Finding(f"{subject}, in {count}.", "gaps", names) if len(names) > 1 else None
    other, table = source.schema[k := int(shares.argmax())], blocks[k]
    rates, overall = table[:, 1] / table.sum(axis=1).clip(min=1e-300), lacking[source.offsets[j + 1] - 1] / problem.n
    high = _where_high(other, table, rates, overall)
    inside, outside = (table[own, 1].sum() / table[own].sum() for own in (high, ~high))
    counts = table.sum(axis=1)
    flipped = not high[-1] and 2 * np.count_nonzero(high) > np.count_nonzero(counts) + 1
    where = _where(other, ~high if flipped else high, counts)
    if (inside, outside) == (1, 0):
        text = f"{subject} {'except' if flipped else 'exactly'} when {where} ({count})."
    else:
        first, second = map(percent, (outside, inside) if flipped else (inside, outside))
        text = f"{subject} in {first} of the rows where {where}, and in {second} of the others."
    # A value that is there, or absent, for one outcome alone was probably recorded after it.
    if other.key == target and shares[k] > _TELLING and (outside < 0.002 or inside > 0.998):
        return Finding(f"{text} That probably leaks {target}.", "leak", [*names, other.key])
    return Finding(text, "gaps", [*names, other.key])


def _where_high(column: Column, table: Floats, rates: Floats, overall: float) -> Bools:
    """The levels in which gaps are common: for a number, its best split in two."""
    counts = table.sum(axis=1)
    if column.kind == "numeric" and np.ptp(rates[:-1][counts[:-1] > 0]) > 0:
        excess, below = np.cumsum(table[:-1, 1] - overall * counts[:-1]), counts[:-1].cumsum()
        gains = excess**2 / (below * (counts.sum() - below)).clip(min=1e-9)
        cut = int(gains.argmax())
        low = np.arange(len(counts)) <= cut
        return np.asarray((low if excess[cut] > 0 else ~low) & (counts > 0))
    return np.asarray((rates > (overall + rates[counts >= min_rows(counts.sum())].max()) / 2) & (counts > 0))


def _where(column: Column, chosen: Bools, counts: Floats) -> str:
    present = chosen[:-1] & (counts[:-1] > 0)
    if not present.any():
        return f"{column.name} is missing"
    return describe_levels(column, present, counts[:-1]) + " or missing" * bool(chosen[-1] * counts[-1])
