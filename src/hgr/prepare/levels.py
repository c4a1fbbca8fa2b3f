"""The rules that settle each column's levels. They need only counts, so they serve rows and
marginals alike."""

import re
from dataclasses import replace
from itertools import compress

import numpy as np

from hgr.base.arrays import Bools, Floats, Ints, blocks_of, offsets_of
from hgr.base.text import listed
from hgr.core.basis import FEW_VALUES
from hgr.core.design import TableDesign
from hgr.core.encoding import codes_of
from hgr.core.frames import Name
from hgr.core.marginals import Pairwise
from hgr.core.schema import (
    BINS,
    BLANK,
    MAX_REPEATED_VALUES,
    MIN_ROWS,
    Column,
    Schema,
    Tally,
    fit_column,
    min_rows,
)
from hgr.prepare.identifiers import units_by_level
from hgr.prepare.sampling import Sampling

_MISSING_CODE = re.compile(r"-\d0{2,}|-?9{2,}\d?|-[19]")
_MOST_COMPARED = 10_000  # pairs of columns, which take about a second
_STRETCH = 64  # of neighbouring values, which are enough to judge a column against all others


def settle(
    source: Pairwise, n_columns: int, has_target: bool, least: float, sampling: Sampling
) -> Pairwise:
    """Apply the rules to the columns and the covariates. A design's codes are rewritten.

    Labels of under `least` rows or units are pooled, a lone value beside gaps becomes a flag, and
    whole numbers that only name things get an effect for each value.
    """
    schema, counts = source.schema, blocks_of(source.level_counts, source.offsets)
    codes = _codes_among_numbers(source, len(schema) - has_target, has_target)
    starts, used, support = source.offsets[:-1], source.level_counts > 0, source.level_counts
    # A value that only says which unit a row is of must not get an effect of its own.
    shared = {name for cluster in sampling.clusters for name in cluster.attributes}
    codes -= {j for j in codes if schema.names[j] in shared}
    most_bins = None
    if (units := sampling.units) is not None and least and isinstance(source, TableDesign):
        support = units_by_level(source, units)
        least = min(least, min_rows(units.max() + 1))
        if has_target and units is not sampling.copies:
            most_bins = max(int(units.max() + 1) // MIN_ROWS, 2)
        for j in map(schema.index, sampling.names):
            support[starts[j] : source.offsets[j + 1]] = counts[j]
    rarest = np.minimum.reduceat(np.where(used, support, np.inf), starts).tolist()
    gaps = used[source.offsets[1:] - 1].tolist()
    changed = {}
    for j, old in enumerate(schema.columns[: len(schema) - has_target]):
        new = old
        if j in codes and has_target:
            new = old.as_labels()
        elif most_bins and old.name in shared and old.kind == "numeric" and old.size > most_bins:
            new = _binned(old, counts[j], min(most_bins, BINS))
        elif j not in codes and old.kind == "numeric" and old.size > MAX_REPEATED_VALUES:
            new = _binned(old, counts[j]) if isinstance(source, TableDesign) else old
        if new.kind == "categorical" and j < n_columns and rarest[j] < least:
            common = support[starts[j] :][: len(new.levels)] >= least
            new = new if common.all() else replace(new, levels=tuple(compress(new.levels, common)))
        if gaps[j] and j < n_columns:
            new = as_flag(new, counts[j] if new is old else _counts_under(new, old, counts[j]))
        if new is not old:
            changed[j] = new
    return regrouped(source, changed)


def regrouped(source: Pairwise, changed: dict[int, Column]) -> Pairwise:
    """With these columns in the place of finer ones."""
    if not changed:
        return source
    groups = {j: codes_of(new, source.schema[j].values()) for j, new in changed.items()}
    schema = Schema(tuple(changed.get(j, column) for j, column in enumerate(source.schema)))
    return source.regrouped(schema, groups)


def as_flag(column: Column, counts: Floats) -> Column:
    """One value or blank, as in a column of ticks, is two levels. Others stay as they are."""
    used = counts[:-1].nonzero()[0]
    if (
        column.identifier
        or len(used) != 1
        or min(counts[used[0]], counts[-1]) < min_rows(counts.sum())
    ):
        return column
    labels = column.as_labels()
    return replace(labels, levels=(BLANK, *labels.levels[used[0] : used[0] + 1]))


def missing_codes(schema: Schema) -> dict[float, list[Name]]:
    """Numbers such as -999 that fill an outer bin, far from the others, may stand for no value."""
    found: dict[float, list[Name]] = {}
    for column in schema:
        if len(values := column.centres) > FEW_VALUES and column.unit == "number":
            low, second, last_but_one, high = values[[0, 1, -2, -1]].tolist()
            for value, gap in (low, second - low), (high, high - last_but_one):
                if gap > last_but_one - second and _MISSING_CODE.fullmatch(f"{value:.15g}"):
                    found.setdefault(value, []).append(column.key)
    return found


def note_missing_code(value: float, names: list[Name]) -> str:
    return (
        f"In {listed(names)}, {value:.0f} looks like a code for a missing value, on which a "
        f"relation may rest. If it is one, read the file with --missing={value:.0f}."
    )


def _counts_under(new: Column, old: Column, counts: Floats) -> Floats:
    return np.bincount(codes_of(new, old.values()), counts, new.width).astype(np.float64)


def _binned(column: Column, counts: Floats, bins: int | None = None) -> Column:
    new = fit_column(column.name, Tally(column.centres, counts[:-1], column.unit), bins=bins)
    return replace(new, numbered=column.numbered, notation=column.notation)


def _codes_among_numbers(source: Pairwise, count: int, has_target: bool) -> set[int]:
    """Which of the first `count` columns are whole numbers whose neighbours share nothing."""
    # With no target, the estimate of a pair decides for itself wherever each value has a bin.
    least, n = FEW_VALUES if has_target else MAX_REPEATED_VALUES, source.n
    columns = source.schema.columns[:count]
    whole = [
        j for j, c in enumerate(columns) if least < len(c.centres) <= n / MIN_ROWS and c.is_whole
    ]
    # What is mostly 0 is an amount, however its other values are heaped.
    whole = [
        j for j in whole if columns[j].centres[0] or source.level_counts[source.offsets[j]] < n / 2
    ]
    if not whole:
        return set()
    if has_target:
        table = source.counts([count], whole)
        widths = np.diff(source.offsets)[whole]
        return set(compress(whole, differ_from_neighbours(table, widths, source.schema[count])))
    if not isinstance(source, TableDesign):
        return set()
    # Among thousands of such columns, as of pixels, each is held against only some of the others.
    others = range(0, len(source.schema), 1 + len(whole) * len(source.schema) // _MOST_COMPARED)
    return {j for j in whole if _is_code(source, j, others)}


def _is_code(design: TableDesign, j: int, others: range) -> bool:
    """Whether some other column tells apart a stretch of this one's values."""
    if np.median(design.level_counts[design.offsets[j] : design.offsets[j + 1]]) < MIN_ROWS:
        return False  # a measure that is heaped on a few values
    first = np.uint16((design.schema[j].size - _STRETCH) // 2)
    rows = np.flatnonzero(design.codes[j] - first < _STRETCH)
    columns = [j, *(other for other in others if other != j)]
    codes = np.array([design.codes[other].take(rows) for other in columns])
    weights = None if design.weights is None else design.weights[rows]
    part = TableDesign(design.schema.select(columns), codes, weights)
    table = part.counts([0], range(len(columns)))[first : first + _STRETCH + 1]
    width = np.array([len(table)])
    blocks = [*zip(part.schema, blocks_of(table.T, part.offsets), strict=True)][1:]
    return any(differ_from_neighbours(block, width, column)[0] for column, block in blocks)


def differ_from_neighbours(table: Floats, widths: Ints, other: Column) -> Bools:
    """Von Neumann's ratio, for columns of these `widths` that `table` counts against `other`.

    Take the mean of `other` at each value. For a measure, successive means are close. For a code
    they are as far apart as any two. A column is a code if its means are nearer to the second case,
    by enough that separate effects would predict better, and by five standard errors.
    """
    table = table[:-1]
    rows, owner = table.sum(axis=0), np.repeat(np.arange(len(widths)), widths)
    rows[offsets_of(widths)[1:] - 1] = 0  # missing is nobody's neighbour
    used = rows > 0
    table, rows, owner = table[:, used], rows[used], owner[used]
    sums, squares = table, rows  # of the indicators of labels
    if other.kind == "numeric":  # by rank, so that no outlier decides
        by_bin = table.sum(axis=1)
        ranks = (by_bin.cumsum() - by_bin / 2) / max(by_bin.sum(), 1e-300)
        sums, squares = (ranks @ table)[None], ranks**2 @ table

    def total(values: Floats, owners: Ints = owner) -> Floats:
        return np.asarray(np.bincount(owners, values, len(widths)), np.float64)

    n, steps, means = total(rows), (total(np.ones(len(rows))) - 1).clip(min=0), sums / rows
    noise = total(squares - (sums * means).sum(axis=0)) / (n - steps - 1).clip(min=1)
    overall = np.array([total(own) for own in sums]) / n.clip(min=1e-300)
    sizes = ((means - overall[:, owner]) ** 2).sum(axis=0)
    weights = (owner[1:] == owner[:-1]) * rows[1:] * rows[:-1] / (rows[1:] + rows[:-1])
    apart = total(weights * (np.diff(means) ** 2).sum(axis=0), owner[1:]) - steps * noise
    unrelated = total(weights * (sizes[1:] + sizes[:-1]), owner[1:]) - steps * noise
    chance = noise * np.maximum(steps, 5 * np.sqrt(3 * steps)) + 1e-9
    return np.asarray(apart > np.maximum(unrelated / 2, chance))
