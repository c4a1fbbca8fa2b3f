"""Marginals from plain two-way tables, as a study would publish them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from hgr.base.arrays import Floats, offsets_of
from hgr.core.marginals import Marginals, check_total_levels
from hgr.core.schema import Column, Schema, label_order
from hgr.core.values import Label
from hgr.errors import InputError

_CHECKED_CELLS = 2_000  # up to here a linear programme settles whether a joint exists


@dataclass(frozen=True)
class _Table:
    names: tuple[str, str]
    values: Floats
    labels: tuple[list[Label] | None, list[Label] | None]


def pairwise_marginals(
    tables: Mapping[tuple[str, str], Any],
    *,
    levels: Mapping[str, Sequence[Label]] | None = None,
    n: float | None = None,
    tolerance: float = 1e-3,
) -> Marginals:
    """Marginals from one table of counts or shares for each pair of variables.

    A table is an array (with levels 0, 1, ... or those in `levels`), a pandas frame, a polars
    frame whose first column holds the row labels, or what `crosstab` gives. `n` is the number of
    rows; by default it is the smallest total if every entry is whole, and otherwise the tables are
    a population's. Shares that differ between tables by at most `tolerance` count as rounding.
    """
    read = [_read(pair, table) for pair, table in tables.items()]
    if not read:
        raise InputError("There are no tables.")
    if n is not None and not 1 <= n < np.inf:
        raise InputError(f"n must be a number of rows, not {n}.")
    found = _levels(read, levels or {})
    _check_complete(read, list(found))
    schema = Schema(
        tuple(
            Column(name, "categorical", tuple(sorted(found[name], key=label_order)))
            for name in found
        )
    )
    check_total_levels(schema)
    blocks = {table.names: _placed(table, schema, found) for table in read}
    margins = _agreed_margins(blocks, tolerance)

    matrix = np.diag(np.concatenate([margins[name] for name in schema.names]))
    spans = dict(zip(schema.names, map(slice, schema.offsets, schema.offsets[1:]), strict=False))
    for (left, right), block in blocks.items():
        raked = _raked(block, margins[left], margins[right])
        if raked is None:
            raise InputError(
                f"The zeros in the table of {left!r} and {right!r} contradict the other tables."
            )
        matrix[spans[left], spans[right]], matrix[spans[right], spans[left]] = raked, raked.T
    _check_possible(matrix, schema)
    if n is None:
        whole = all(not (table.values % 1).any() for table in read)
        n = min(table.values.sum() for table in read) if whole else 1.0
    return Marginals(schema, matrix * n)


def _read(pair: Any, table: Any) -> _Table:
    if not isinstance(pair, tuple) or len(pair) != 2 or str(pair[0]) == str(pair[1]):
        raise InputError(f"Each table's key must be two different names, not {pair!r}.")
    labels: Any = (None, None)
    if hasattr(table, "row_labels"):
        labels = (list(table.row_labels), list(table.column_labels))
    elif isinstance(table, pl.DataFrame):
        labels, table = (table[:, 0].to_list(), table.columns[1:]), table[:, 1:]
    elif hasattr(table, "iloc") and table.ndim == 2:
        labels = (table.index.tolist(), table.columns.tolist())
    about = f"The table of {pair[0]!r} and {pair[1]!r}"
    try:
        values = np.array(table, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{about} must hold only numbers.") from None
    if values.ndim != 2 or not np.isfinite(values).all() or (values < 0).any() or not values.any():
        raise InputError(
            f"{about} must be two-way, with finite entries that are not negative or all zero."
        )
    if any(side is not None and len(set(map(str, side))) < len(side) for side in labels):
        raise InputError(f"{about} has a label twice.")
    return _Table((str(pair[0]), str(pair[1])), values, labels)


def _levels(tables: list[_Table], given: Mapping[str, Sequence[Label]]) -> dict[str, list[Label]]:
    """Each variable's levels, in the order that its unlabelled tables follow."""
    found: dict[str, dict[str, Label]] = {name: {} for table in tables for name in table.names}
    sources = [(str(name), list(labels)) for name, labels in given.items()]
    sources += [
        (name, side) for t in tables for name, side in zip(t.names, t.labels, strict=True) if side
    ]
    for name, labels in sources:
        if name not in found:
            raise InputError(f"There are levels for {name!r}, which is in no table.")
        for label in np.array(labels, dtype=object):
            plain = label.item() if isinstance(label, np.generic) else label
            found[name].setdefault(str(plain), plain if isinstance(plain, Label) else str(plain))
    for table in tables:
        for name, size in zip(table.names, table.values.shape, strict=True):
            found[name] = found[name] or {str(level): level for level in range(size)}
    return {name: list(labels.values()) for name, labels in found.items()}


def _check_complete(tables: list[_Table], names: list[str]) -> None:
    seen: set[frozenset[str]] = set()
    for table in tables:
        if frozenset(table.names) in seen:
            raise InputError(f"There are two tables of {table.names[0]!r} and {table.names[1]!r}.")
        seen.add(frozenset(table.names))
    for left, right in combinations(names, 2):
        if frozenset((left, right)) not in seen:
            raise InputError(f"There is no table of {left!r} and {right!r}: every pair needs one.")


def _placed(table: _Table, schema: Schema, found: dict[str, list[Label]]) -> Floats:
    """The table as shares, with a row and a column for every code."""
    places, widths = [], []
    for name, labels, size in zip(table.names, table.labels, table.values.shape, strict=True):
        if labels is None and size != len(found[name]):
            raise InputError(
                f"The table of {table.names[0]!r} and {table.names[1]!r} has {size} levels of "
                f"{name!r}, which elsewhere has {len(found[name])}."
            )
        column = schema[name]
        codes = {str(level): code for code, level in enumerate(column.levels)}
        places.append([codes[str(label)] for label in labels or found[name]])
        widths.append(column.width)
    block = np.zeros(widths)
    block[np.ix_(*places)] = table.values / table.values.sum()
    return block


def _agreed_margins(blocks: dict[tuple[str, str], Floats], tolerance: float) -> dict[str, Floats]:
    """Each variable's shares, on which all of its tables must agree."""
    views: dict[str, dict[tuple[str, str], Floats]] = {}
    for pair, block in blocks.items():
        for axis, name in enumerate(pair):
            views.setdefault(name, {})[pair] = block.sum(axis=1 - axis)
    margins = {}
    for name, by_pair in views.items():
        pairs, shares = list(by_pair), np.array(list(by_pair.values()))
        if (gap := np.ptp(shares, axis=0).max()) > tolerance + 1e-12:
            # The table furthest from the others is named first.
            odd = np.abs(shares - np.median(shares, axis=0)).max(axis=1).argmax()
            (a, b), (c, d) = pairs[odd], pairs[np.abs(shares - shares[odd]).max(axis=1).argmax()]
            raise InputError(
                f"The table of {a!r} and {b!r} contradicts that of {c!r} and {d!r}: their shares "
                f"of {name!r} differ by {gap:.2g} (raise `tolerance` if that is rounding)."
            )
        margins[name] = shares.mean(axis=0)
    return margins


def _raked(block: Floats, rows: Floats, columns: Floats) -> Floats | None:
    """The table scaled to the agreed margins, if its zeros allow that."""
    for _ in range(10_000):
        block = block * (rows / block.sum(axis=1).clip(min=1e-300))[:, None]
        if np.abs(block.sum(axis=0) - columns).max() < 1e-13:
            return np.asarray(block)
        block = block * (columns / block.sum(axis=0).clip(min=1e-300))
    return None


def _check_possible(matrix: Floats, schema: Schema) -> None:
    """Refuse tables that agree two at a time and yet belong to no joint distribution."""
    used = matrix.diagonal().nonzero()[0]
    pairs, owner = matrix[np.ix_(used, used)], np.searchsorted(schema.offsets, used, "right") - 1
    root = np.sqrt(pairs.diagonal())
    values, vectors = np.linalg.eigh(pairs / np.outer(root, root))
    if values[0] < -1e-9:
        blame = np.bincount(owner, vectors[:, 0] ** 2)
        names = [schema.names[j] for j in np.sort(np.argsort(-blame)[:3])]
        raise InputError(
            f"No joint distribution has these tables: those among {', '.join(map(repr, names))} "
            "most contradict each other."
        )
    sizes = np.bincount(owner)
    if len(sizes) > 2 and np.prod(sizes, dtype=float) <= _CHECKED_CELLS:
        from hgr.bound.programme import any_joint

        any_joint(pairs, offsets_of(sizes))
