"""Whether repeated rows and weights are counts of independent cases, or copies of one.

One rule serves both, so a weight of 2 is always the row written twice.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hgr.base.arrays import Array, Bools, Floats, Ints
from hgr.core.design import TableDesign
from hgr.core.folds import mixed, row_hashes
from hgr.core.frames import Table
from hgr.core.marginals import Marginals
from hgr.core.schema import MIN_ROWS
from hgr.core.values import Numbers
from hgr.prepare.profiles import Profiled, agreement_by_chance, exact_codes

_FEWEST_DISTINCT = 20  # so few rows, however often they come, are a table of counts
_UNEXPLAINED = 5  # times as many repeats as chance would give
_LIKELIEST = 8  # columns of the fewest values, in which near repeats are looked for
_HARMLESS = 0.25  # standard errors by which copies may move a test and be passed over


@dataclass(frozen=True)
class Repeats:
    copies: Ints | None = None  # each row's independent case; None if weights and rows are counts
    note: str | None = None


def find_repeats(design: TableDesign, columns: Sequence[Profiled], rows: Table) -> Repeats:
    """Which rows of `design`, the codes of `rows`, are one case."""
    weights, count = design.weights, design.n_rows
    # Pasted rows often get numbers of their own.
    used = [j for j, c in enumerate(columns) if c.distinct > 1 and not _numbers_rows(c, design)]
    if len(used) < 2:
        used = [j for j, c in enumerate(columns) if c.distinct > 1]
    # Two columns of names may simply determine each other.
    too_plain = len(used) < 3 and all(columns[j].whole for j in used)
    if weights is None and (too_plain or any(columns[j].distinct == count for j in used)):
        return Repeats()
    if not used or (weights is not None and _are_cells(design, columns)):
        return Repeats()
    if (
        count >= _FEWEST_DISTINCT
        and not too_plain
        and any(columns[j].distinct == count for j in used)
    ):
        return _each_row(design)
    binned = [j for j in used if columns[j].distinct > columns[j].size]
    chance = agreement_by_chance(design)
    chance[binned] *= [columns[j].size / columns[j].distinct for j in binned]
    if weights is None and count * chance[used].prod() > 1:
        return Repeats()
    hashes = row_hashes(design, used)
    if weights is None and len(_multiplicities(hashes)) == count:
        return Repeats()
    for j in binned:
        hashes += _hashed(rows, columns[j], j)
    if weights is None and _is_harmless(design, mass := _multiplicities(hashes)):
        unexplained = (mass > 1).mean() > _UNEXPLAINED * count * chance[used].prod()
        return Repeats(note=_copies_note((count - len(mass)) * unexplained, False))
    _, first, case = np.unique(hashes, return_index=True, return_inverse=True)
    mass = np.bincount(case, weights).astype(np.float64)
    shares = weights is not None and bool((weights % 1).any())
    repeated = np.full(len(mass), True) if shares else mass > 1
    if not repeated.any():
        return Repeats()
    # The chance that a new row equals a given one, as the rows that differ from it in one column
    # show. Unlike the columns' own shares, that allows for their dependence.
    crowding = np.zeros(len(mass))
    for j in sorted(used, key=lambda j: -chance[j])[:_LIKELIEST]:
        own = row_hashes(design, [j], first)
        if j in binned:
            own += _hashed(rows, columns[j], j)[first]
        alike = _others(own)
        odds = alike / (len(mass) - 1 - alike).clip(min=1)
        crowding = np.maximum(crowding, _others(hashes[first] - own) * odds)
    labels = [columns[j].distinct for j in used if columns[j].kind == "categorical"]
    if len(labels) == len(used):
        too_plain |= bool(
            2 * min(labels) >= repeated.sum() and np.median(mass[repeated]) >= MIN_ROWS
        )
    too_plain |= len(used) < 3 and len(mass) in labels
    if (
        len(mass) < _FEWEST_DISTINCT
        or too_plain
        or repeated.mean() <= _UNEXPLAINED * crowding.mean()
    ):
        return _each_row(design) if _is_sample(weights, len(mass), shares) else Repeats()
    if not shares and _is_harmless(design, mass):
        return Repeats(note=_copies_note(mass.sum() - len(mass), False))
    # A value that many cases share, such as a row of zeros, is no row that was pasted.
    atoms = (mass >= MIN_ROWS) & (np.median(mass) == 1) & (not shares)
    atoms[atoms] = (crowding[atoms] > 1 / _UNEXPLAINED) | _is_empty(
        rows, [columns[j] for j in used], first[atoms]
    )
    if weights is None:
        case = np.unique(np.where(atoms[case], ~np.arange(count), case), return_inverse=True)[1]
        extra = count - case.max() - 1
        return Repeats(case, _copies_note(extra, True)) if extra else Repeats()
    return Repeats(case, _each_row(design).note) if (repeated & ~atoms).any() else Repeats()


def worth_of(marginals: Marginals) -> float:
    """The weight that stands for one case in marginals: 1 if it counts cases, or else Kish's."""
    worth = 1 + marginals.excess / marginals.n
    if not marginals.excess or worth <= 0:
        return 1.0
    cases, chance = marginals.n / worth, agreement_by_chance(marginals).prod()
    # A table of counts has about a row for each pattern that is at all likely.
    sparse = cases >= _FEWEST_DISTINCT and cases * chance < 1 / _UNEXPLAINED**2
    shares = cases * chance > _UNEXPLAINED and (marginals.level_counts % 1).any()
    return worth if sparse or shares else 1.0


def as_evidence(copies: Ints, weights: Floats | None) -> tuple[Floats | None, float]:
    """Weights on the scale of independent cases, and the given weight that one of them stands for.

    Their sum is about Kish's effective number of cases. A case far heavier than nearly all others
    would leave those no say, and is trimmed.
    """
    mass = np.bincount(copies, weights).astype(np.float64)
    trimmed = mass.clip(max=4 * np.quantile(mass, 0.99))
    worth, usual = trimmed @ trimmed / trimmed.sum(), float(np.median(mass))
    worth = usual if worth < 1.25 * usual else worth  # so that a few copies need no weights
    if worth == 1 and (trimmed == mass).all():
        return weights, 1.0
    scaled = (trimmed / mass / worth)[copies] * (1 if weights is None else weights)
    return None if (scaled == 1).all() else scaled, mass.sum() / scaled.sum()


def _each_row(design: TableDesign) -> Repeats:
    assert design.weights is not None
    if (design.weights == 1).all():
        return Repeats()
    if not (design.weights % 1).any() and _is_harmless(design, design.weights):
        return Repeats()
    return Repeats(
        np.arange(design.n_rows),
        "The weights are read as sampling weights, so each row is one case whatever their scale. "
        "If they count independent cases, pass groups=False (--no-groups).",
    )


def _are_cells(design: TableDesign, columns: Sequence[Profiled]) -> bool:
    """Whether the rows are the cells of a table of counts, whatever else is written beside them."""
    sides = [j for j, c in enumerate(columns) if 1 < c.distinct <= min(design.n_rows / 2, c.size)]
    dense = np.log([columns[j].distinct for j in sides]).sum() <= np.log(4 * design.n_rows)
    return (
        bool(sides and dense) and len(_multiplicities(row_hashes(design, sides))) == design.n_rows
    )


def _is_sample(weights: Floats | None, patterns: int, shares: bool) -> bool:
    """Whether weighted rows of a few labels are a survey's, and not the cells of a table."""
    if weights is None or len(weights) <= patterns:
        return False
    return shares or bool(
        len(weights) >= 100 and np.ptp(weights) and np.quantile(weights, 0.1) >= 10
    )


def _is_harmless(design: TableDesign, mass: Floats) -> bool:
    """Whether the copies of cases that have this `mass` could move no test."""
    widest = np.sort(np.diff(design.offsets))[-2:]
    return bool((mass @ mass / mass.sum() - 1) * np.sqrt(widest.prod() / 2) < _HARMLESS)


def _copies_note(count: float, matter: bool) -> str | None:
    if not count:
        return None
    found = f"Chance does not explain {count:,.0f} repeated row{'s' * (int(count) > 1)}"
    if not matter:
        return f"{found}, but so few do not matter."
    return (
        f"{found}, so repeats add no evidence. If each is a case, pass groups=False (--no-groups)."
    )


def _numbers_rows(column: Profiled, design: TableDesign) -> bool:
    labels = column.kind == "categorical" and design.weights is None
    return column.distinct == design.n_rows and (labels or (column.regular and column.whole))


def _multiplicities(hashes: Array) -> Floats:
    ends = np.flatnonzero(np.diff(np.sort(hashes)))
    return np.diff(ends, prepend=-1, append=len(hashes) - 1).astype(np.float64)


def _hashed(rows: Table, column: Profiled, j: int) -> Array:
    values = rows.column(column.name)
    if not isinstance(values, Numbers):
        return mixed(exact_codes(values) + (j + 1 << 40))
    bits = np.where(values.present, values.values + 0.0, np.inf).view(np.uint64)
    return mixed(mixed(bits) + np.uint64(j))


def _others(keys: Array) -> Ints:
    """For each key, how many others equal it."""
    _, group, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return np.asarray(counts[group] - 1)


def _is_empty(rows: Table, columns: Sequence[Profiled], places: Ints) -> Bools:
    """Which of these rows have no measurement but 0."""
    empty = np.full(len(places), not all(column.kind == "categorical" for column in columns))
    for column in columns if len(places) else ():
        if isinstance(values := rows.column(column.name), Numbers):
            empty &= np.nan_to_num(values.values[places]) == 0
    return empty
