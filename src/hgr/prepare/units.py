"""The units that rows come in, such as patients or states, found from the data.

A column whose values recur parts the rows. The parts are units if they look sampled as wholes:
other columns are constant within them, they come in runs or in equal sizes, or the column's name
says so.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from hgr.base.arrays import Bools, Codes, Floats, Ints
from hgr.base.jit import kernel
from hgr.core.design import TableDesign
from hgr.core.frames import Table
from hgr.core.schema import MIN_ROWS, WELL_KNOWN
from hgr.prepare.profiles import TIES, Profiled, agreement_by_chance, exact_codes

_MANY_UNITS = 15  # fewer labels are more likely kinds, such as species, than a sample of units
_MANY_ATTRIBUTES = 3  # one or two may be other names of the same kinds
_MOST_UNEVEN = 4  # geometric sizes give 2
_MOST_DISTINCT = 0.8  # of the cases
_MOST_TRIED, _MOST_KEPT = 8, 3
_HEAD = 4000  # rows, in which runs are looked for


@dataclass(frozen=True, eq=False)
class Cluster:
    """One way in which the rows come in groups."""

    index: Ints  # each row's group, from 0
    source: str  # in words
    names: tuple[str, ...] = ()  # the columns that name the groups
    attributes: tuple[str, ...] = ()  # the others that are constant within them
    # Whether new rows come from new groups. If not, the `names` are predictors like any other.
    sampled: bool = True
    keyed: bool = True  # a column has a value for each group; else they are only runs of rows
    personal: bool = False  # the names are left out even where nothing is predicted

    @property
    def count(self) -> int:
        return int(self.index.max()) + 1


def given_cluster(
    index: Ints, design: TableDesign, columns: Sequence[Profiled], last: int
) -> Cluster:
    """The groups that a user gave. Of the columns, those before `last` may name them."""
    index = _numbered(index)
    constant = np.flatnonzero(_constant_within(design, index, np.arange(len(columns)))).tolist()
    keys = [j for j in constant if j < last and columns[j].distinct >= 0.9 * (index.max() + 1)]
    names = tuple(columns[j].name for j in keys if _is_name(columns[j]))
    others = tuple(columns[j].name for j in constant if columns[j].name not in names)
    return Cluster(index, "the given groups", names, others, personal=True)


def find_clusters(
    design: TableDesign,
    columns: Sequence[Profiled],
    rows: Table,
    last: int,
    stated: Collection[str],
    copies: Ints | None,
) -> list[Cluster]:
    """The columns before `last` may name units, unless the user `stated` their kind."""
    cases = design.n_rows if copies is None else int(copies.max()) + 1
    chance = agreement_by_chance(design)
    recurring = [
        j for j, c in enumerate(columns) if len(c.ties) and c.distinct <= _MOST_DISTINCT * cases
    ]
    ties = np.full((len(recurring), TIES, 2), -1)
    for own, j in zip(ties, recurring, strict=True):
        pairs = columns[j].ties
        pairs = pairs if copies is None else pairs[copies[pairs[:, 0]] != copies[pairs[:, 1]]]
        own[: len(pairs)] = pairs
    shared, adjacent = (own.tolist() for own in _screen(design.codes, ties, chance))
    suspects = [
        (constant, j)
        for j, constant, in_runs in zip(recurring, shared, adjacent, strict=True)
        if _is_worth_trying(design, columns[j], j, constant - 1, in_runs, cases)
    ]
    clusters: list[Cluster] = []
    seen: set[str] = set()
    for _, j in sorted(suspects, key=lambda s: (-s[0], columns[s[1]].kind, columns[s[1]].name))[
        :_MOST_TRIED
    ]:
        if columns[j].name in seen or len(clusters) == _MOST_KEPT:
            continue
        codes = exact_codes(rows.column(columns[j].name))
        if (codes < 0).mean() < 0.5 and (
            found := _judge(design, columns, j, _numbered(codes), last, stated, cases)
        ):
            clusters.append(found)
            constant = {*found.names, *found.attributes}
            seen |= {
                c.name for c in columns if c.name in constant and c.distinct >= 0.9 * found.count
            }
    return clusters or _runs(design, columns, chance, cases)


def _is_worth_trying(
    design: TableDesign, column: Profiled, j: int, attributes: int, in_runs: int, cases: int
) -> bool:
    if attributes >= _MANY_ATTRIBUTES or (
        _is_called_a_unit(column) and _may_be_units(column.distinct, cases)
    ):
        return True
    if column.distinct < max(_MANY_UNITS, np.sqrt(cases)):
        return False
    if attributes > 0 or in_runs:
        return True
    if column.distinct > column.size:
        return column.kind == "categorical"
    return column.whole and _are_alike(
        design.level_counts[design.offsets[j] : design.offsets[j + 1]]
    )


def _judge(
    design: TableDesign,
    columns: Sequence[Profiled],
    j: int,
    index: Ints,
    last: int,
    stated: Collection[str],
    cases: int,
) -> Cluster | None:
    """The groups that column j makes, if they are units."""
    key, sizes, first = columns[j], np.bincount(index), _first_rows(index)
    if len(sizes) > _MOST_DISTINCT * cases:
        return None
    varied = np.flatnonzero([column.distinct > 1 for column in columns])
    constant = varied[_constant_within(design, index, varied)].tolist()
    keys = [k for k in constant if columns[k].distinct >= 0.9 * key.distinct]
    names = [k for k in keys if _is_name(columns[k])]
    numbers = [k for k in keys if k not in names]
    if not names and len(numbers) < _MANY_ATTRIBUTES:  # a code, where few numbers could be one
        whole = [k for k in numbers if columns[k].whole]
        names = sorted(whole, key=lambda k: (k >= last, np.ptp(columns[k].centres)))[:1]
    attributes = [k for k in constant if k not in names and k != j]
    called = any(_is_called_a_unit(columns[k]) for k in names) and _may_be_units(len(sizes), cases)
    if len(constant) == len(varied) and not called:
        return None  # then the rows are repeats, or the columns determine each other
    in_runs = int(np.count_nonzero(np.diff(index))) < 1.2 * len(sizes)
    planned = in_runs or _are_alike(sizes)
    if key.kind == "numeric" and not called:
        # What is worked out from a number, such as its class, changes smoothly with it.
        attributes = [k for k in attributes if _is_rough(design.codes[k, first])]
        is_sorted = bool((np.diff(first) > 0).all() or (np.diff(first) < 0).all())
        planned = (in_runs and not is_sorted) or (key.whole and _are_alike(sizes))
        # Equal measurements come by chance, with many single rows, or at a floor such as 0.
        chance = not planned and (sizes == 1).mean() > 0.25
        if chance or _unevenness(sizes) > _MOST_UNEVEN:
            return None
    many = len(sizes) >= max(_MANY_UNITS, np.sqrt(cases))
    described = len(attributes) >= _MANY_ATTRIBUTES
    if not (called or described or (many and (planned or attributes or len(names) > 1))):
        return None
    usual = float(np.median(sizes[index])) * cases / len(index)
    personal = called and any(columns[k].names_people for k in names)
    personal |= bool(np.quantile(sizes[index], 0.9) * cases / len(index) < MIN_ROWS)
    # The target is no predictor, so its labels are kinds.
    if names and min(names) >= last and not personal:
        return None
    sampled = personal or not names
    sampled |= usual < WELL_KNOWN and (called or len(names) > 1 or (planned and described))
    sampled |= usual < WELL_KNOWN / 2 and planned and bool(attributes)
    sampled |= usual < WELL_KNOWN and planned and _has_waves(design, columns, index)
    if any(columns[k].name in stated for k in names):
        sampled = personal = False
    source = ", ".join(repr(columns[k].key) for k in (names or [j, *attributes])[:3])
    if sampled:  # then a plain number, such as a year, may still show a trend
        names = [k for k in names if _is_name(columns[k])]
    return Cluster(
        index, source, tuple(columns[k].name for k in names if k < last),
        tuple(columns[k].name for k in constant if k not in names), bool(sampled),
        personal=bool(personal),
    )  # fmt: skip


def _runs(
    design: TableDesign, columns: Sequence[Profiled], chance: Floats, cases: int
) -> list[Cluster]:
    """Runs of rows over which some labels are constant together, unless sorting made them."""
    head = design.codes[:, :_HEAD]
    if head.shape[1] < 4 * _MANY_UNITS:
        return []
    excess = (_share_unchanged(design.codes, _HEAD) - chance) / (1 - chance).clip(min=1e-9)
    # Two rows a unit give an excess of a half.
    clear = excess > np.maximum(
        0.4, 5 * np.sqrt(chance / (1 - chance).clip(min=1e-9) / head.shape[1])
    )
    steady = [j for j in np.flatnonzero(clear).tolist() if columns[j].distinct <= columns[j].size]
    if not steady:
        return []
    changes = np.zeros(design.n_rows, np.bool_)
    for j in steady:
        changes[1:] |= design.codes[j, 1:] != design.codes[j, :-1]
    index = changes.cumsum()
    count, starts = int(index[-1]) + 1, np.append(0, np.flatnonzero(changes))
    if not max(2 * _MANY_UNITS, np.sqrt(cases)) <= count <= 0.6 * cases:
        return []
    # A flag that only switches now and then has some very long runs, and many of one row.
    sizes = np.bincount(index)
    if _unevenness(sizes) > _MOST_UNEVEN or (
        len(steady) < _MANY_ATTRIBUTES and (sizes == 1).mean() > 0.25
    ):
        return []
    patterns = np.unique(design.codes[np.ix_(np.array(steady), starts)], axis=1).shape[1]
    # Sorting gives each pattern one run, and most of the possible patterns occur.
    sparse = len(steady) >= _MANY_ATTRIBUTES and chance[steady].prod() * count < 0.05
    if count < 1.5 * patterns and not sparse:
        return []
    source = "runs of " + ", ".join(repr(columns[j].key) for j in steady[:3])
    return [Cluster(index, source, attributes=tuple(columns[j].name for j in steady), keyed=False)]


def _is_called_a_unit(column: Profiled) -> bool:
    return column.whole and column.names_cases


def _may_be_units(count: int, cases: int) -> bool:
    """A few labels with thousands of rows each are kinds, whatever they are called."""
    return cases <= WELL_KNOWN * count**2


def _is_name(column: Profiled) -> bool:
    return column.kind == "categorical" or _is_called_a_unit(column)


def _has_waves(design: TableDesign, columns: Sequence[Profiled], index: Ints) -> bool:
    """Whether some number, such as a year or a visit, tells apart the rows of every group."""
    most = np.bincount(index).max()
    return any(
        len(np.unique(index << 16 | design.codes[j])) == len(index)
        for j, column in enumerate(columns)
        if column.kind == "numeric" and most <= column.distinct <= 1.5 * most
    )


def _are_alike(sizes: Floats | Ints) -> bool:
    """Whether most groups have one size, as a plan gives and chance does not."""
    sizes = sizes[sizes > 0]
    return bool((usual := np.median(sizes)) > 1 and (sizes == usual).mean() >= 0.8)


def _unevenness(sizes: Ints) -> float:
    """The size of a row's group over that of a group, on average."""
    return float((sizes**2).mean() / sizes.mean() ** 2)


def _is_rough(codes: Codes) -> bool:
    """Von Neumann's ratio, which is 2 for values in a random order."""
    values = codes.astype(np.float64)
    return bool((np.diff(values) ** 2).mean() > values.var())


def _numbered(codes: Ints) -> Ints:
    """From 0 with no gaps. A row with no code is a group of its own."""
    codes = np.where(codes < 0, codes.max() + 1 + np.arange(len(codes)), codes)
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]


def _first_rows(index: Ints) -> Ints:
    first = np.empty(index.max() + 1, np.int64)
    first[index[::-1]] = np.arange(len(index))[::-1]
    return first


def _constant_within(design: TableDesign, index: Ints, columns: Ints) -> Bools:
    """Which columns differ within groups under a fiftieth as often as they would by chance."""
    first, chance = _first_rows(index)[index], agreement_by_chance(design)[columns]
    expected = (1 - chance) * (len(index) - index.max() - 1)
    changes = _count_changes(design.codes, columns, first, expected / 50)
    return np.asarray((changes <= expected / 50) & (expected > 7))


@kernel
def _count_changes(codes: Codes, columns: Ints, first: Ints, enough: Floats) -> Ints:
    changes = np.zeros(len(columns), np.int64)
    for k in range(len(columns)):
        x = codes[columns[k]]
        for row in range(len(first)):
            changes[k] += x[row] != x[first[row]]
            if changes[k] > enough[k]:
                break
    return changes


def _screen(codes: Codes, ties: Ints, chance: Floats) -> tuple[Ints, Bools]:
    """For each set of `ties`, how many columns agree in nearly all, and if they are adjacent."""
    counts = (ties[..., 0] >= 0).sum(axis=1)
    adjacent = (ties[..., 1] == ties[..., 0] + 1).sum(axis=1) > 0.9 * counts
    rows, places = np.unique(ties.clip(min=0), return_inverse=True)
    return _count_agreeing(
        np.ascontiguousarray(codes.T[rows]), places.reshape(ties.shape), counts, chance
    ), adjacent


@kernel
def _count_agreeing(rows: Codes, ties: Ints, counts: Ints, chance: Floats) -> Ints:
    found, misses = np.zeros(len(ties), np.int64), np.zeros(len(chance), np.uint16)
    for j in range(len(ties)):
        misses[:] = 0
        for pair in range(counts[j]):
            first, second = rows[ties[j, pair, 0]], rows[ties[j, pair, 1]]
            for k in range(len(misses)):
                misses[k] += np.uint16(first[k] != second[k])
        for k in range(len(misses)):
            if misses[k] <= counts[j] // 16:
                found[j] += chance[k] ** (counts[j] - 3 * misses[k]) < 1e-3
    return found


@kernel
def _share_unchanged(codes: Codes, most: int) -> Floats:
    shares, count = np.zeros(len(codes)), min(most, codes.shape[1]) - 1
    for j in range(len(codes)):
        same = 0
        for row in range(count):
            same += codes[j, row] == codes[j, row + 1]
        shares[j] = same / count
    return shares
