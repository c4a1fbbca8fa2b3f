"""Pairwise counts: all that most methods need, and they add across chunks, folds and sites."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from hgr.base.arrays import Array, Codes, Floats, Ints, blocks_of, offsets_of, stacked_indices
from hgr.base.display import Listing, Part, Shown
from hgr.base.jit import kernel
from hgr.base.state import check, is_finite
from hgr.base.threads import thread_map
from hgr.core.design import Columns, TableDesign, pair_counts
from hgr.core.schema import Schema
from hgr.errors import InputError

Chosen = str | int | Sequence[str | int] | Ints  # columns, by name or position
MAX_TOTAL_LEVELS = 20_000  # 3.2 GB of counts


@dataclass(frozen=True, eq=False)
class Marginals(Shown):
    """The count of every pair of levels. `matrix` is symmetric, in blocks at `schema.offsets`."""

    schema: Schema
    matrix: Floats
    excess: float = 0.0  # Σ w (w - 1) over the rows, which tells how many stand behind the weights

    @classmethod
    def of(cls, design: TableDesign) -> "Marginals":
        """Count all pairs of a design's columns."""
        check_total_levels(design.schema)
        widths = np.diff(design.offsets).tolist()
        return cls(
            design.schema,
            count_all_pairs(design.codes, widths, design.weights),
            excess_of(design.weights),
        )

    @property
    def names(self) -> tuple[str, ...]:
        return self.schema.names

    @property
    def offsets(self) -> Ints:
        return self.schema.offsets

    @cached_property
    def level_counts(self) -> Floats:
        """The weight of every level, stacked."""
        return self.matrix.diagonal().copy()

    @property
    def n(self) -> float:
        """The total weight of the rows."""
        return float(self.level_counts[: self.offsets[1]].sum())

    def counts(self, left: Chosen, right: Chosen | None = None) -> Floats:
        """The tables of some columns against others, or against themselves, side by side."""
        rows = stacked_indices(self.offsets, self._positions(left))
        columns = rows if right is None else stacked_indices(self.offsets, self._positions(right))
        return self.matrix[np.ix_(rows, columns)]

    def select(self, columns: Chosen) -> "Marginals":
        """These columns, by name or position."""
        return Marginals(
            self.schema.select(self._positions(columns)), self.counts(columns), self.excess
        )

    def regrouped(self, schema: Schema, groups: Mapping[int, Codes]) -> "Marginals":
        """Under `schema`, where code i of column j is `groups[j][i]`."""
        every = [groups.get(j, np.arange(column.width)) for j, column in enumerate(self.schema)]
        return Marginals(
            schema, regroup(self.matrix, every, [column.width for column in schema]), self.excess
        )

    def _positions(self, columns: Chosen) -> Columns:
        if isinstance(columns, np.ndarray) and columns.dtype.kind == "i":
            return columns
        chosen = [columns] if isinstance(columns, str | int) else columns
        return [self.schema.index(j) if isinstance(j, str) else int(j) for j in chosen]

    def __add__(self, other: "Marginals") -> "Marginals":
        return Marginals(
            self.schema, self.matrix + self._aligned(other), self.excess + other.excess
        )

    def __radd__(self, other: int) -> "Marginals":
        return self if other == 0 else NotImplemented  # so that `sum` works

    def __sub__(self, other: "Marginals") -> "Marginals":
        difference = self.matrix - self._aligned(other)
        if difference.min() < -1e-9 * self.n:
            raise InputError("These counts are not part of the counts they are subtracted from.")
        return Marginals(self.schema, difference.clip(min=0), self.excess - other.excess)

    def _aligned(self, other: "Marginals") -> Floats:
        if not isinstance(other, Marginals):
            raise TypeError(f"Marginals combine with marginals, not with {type(other).__name__}.")
        if alone := sorted(set(self.names) ^ set(other.names)):
            raise InputError(f"The schemas differ: only one has the column {alone[0]!r}.")
        theirs = [other.names.index(name) for name in self.names]
        for column, j in zip(self.schema, theirs, strict=True):
            if column != other.schema[j]:
                part = "bins" if column.kind == "numeric" else "levels"
                raise InputError(
                    f"The schemas differ in the {part} of column {column.name!r}: "
                    "count both under one schema."
                )
        return other.matrix if self.names == other.names else other.counts(theirs)

    def __repr__(self) -> str:
        return f"Marginals({len(self.schema)} columns, {len(self.matrix)} levels, n={self.n:,.0f})"

    def _parts(self) -> Iterable[Part]:
        counts = blocks_of(self.level_counts, self.offsets)
        columns = {
            "column": self.names, "kind": [column.kind for column in self.schema],
            "levels": [np.count_nonzero(c[:-1]) for c in counts],
            "missing": [round(c[-1]) for c in counts],
        }  # fmt: skip
        return repr(self), Listing(pl.DataFrame(columns))

    def validate(self) -> None:
        levels = self.offsets[-1]
        sound = levels and is_finite(self.matrix, levels, levels) and self.matrix.min() >= 0
        sound = sound and -self.n <= self.excess < np.inf
        check(sound, "the counts do not fit the schema")


# Either gives `schema`, `names`, `offsets`, `n`, `level_counts`, `counts` and `select`.
Pairwise = TableDesign | Marginals


def excess_of(weights: Floats | None) -> float:
    return 0.0 if weights is None else float(np.einsum("i,i", weights, weights - 1))


def check_total_levels(schema: Schema) -> None:
    """Refuse a schema whose pairwise counts would not fit, before they are allocated."""
    if (levels := schema.offsets[-1]) > MAX_TOTAL_LEVELS:
        widest = max(schema, key=lambda column: column.width)
        raise InputError(
            f"Pairwise counts are limited to {MAX_TOTAL_LEVELS:,} levels in all, and these "
            f"{len(schema):,} columns have {levels:,} ({widest.name!r} has {widest.width:,}): "
            "leave some columns out."
        )


# All pair counts of many rows, several narrow columns at a time.
#
# Columns whose widths multiply to a small number are joined into one. The table of two such
# bundles holds the table of every pair of their members, for one visit to each row.

_WIDEST = 128  # the table of two bundles about fits the first-level cache
_ROWS_PER_CELL = 20  # with fewer, taking the tables apart costs more than was saved
_MOST_MEMBERS = 6
_FEWEST_SPARED = 10_000_000  # visits to rows; fewer do not repay the bundles' memory


def count_all_pairs(codes: Codes, widths: list[int], weights: Floats | None) -> Floats:
    """The symmetric matrix of pair counts, for `codes` (columns, rows) below `widths`."""
    n_rows = codes.shape[1]
    bundles = _bundles(widths, min(_WIDEST, math.sqrt(n_rows / _ROWS_PER_CELL)))
    spared = n_rows * (len(widths) ** 2 - len(bundles) ** 2) / 2
    if weights is not None or spared < _FEWEST_SPARED or max(widths) ** 2 > n_rows:
        return pair_counts(codes, offsets_of(widths), weights, range(len(widths)))
    offsets = offsets_of(widths)
    starts = offsets_of([math.prod(widths[j] for j in bundle) for bundle in bundles])
    joined = np.empty((len(bundles), n_rows), dtype=np.uint16)
    # For each level of a bundle, the stacked levels of its members, and then -1s.
    places = np.full((starts[-1], _MOST_MEMBERS), -1, dtype=np.int64)

    def join(b: int) -> None:
        first, *rest = bundle = bundles[b]
        joined[b] = codes[first]
        for j in rest:
            joined[b] *= np.uint16(widths[j])
            joined[b] += codes[j]
        levels = np.indices([widths[j] for j in bundle]).reshape(len(bundle), -1).T
        places[starts[b] : starts[b + 1], : len(bundle)] = levels + offsets[bundle]

    thread_map(join, range(len(bundles)))
    half = np.zeros((offsets[-1], offsets[-1]))
    tasks = range(len(bundles))
    thread_map(
        lambda b: _count_bundle(joined, starts, places, b, half), tasks, progress="Counting pairs"
    )
    return half + half.T


def _bundles(widths: list[int], widest: float) -> list[list[int]]:
    """Each bundle starts with the widest column left, and takes the widest that still fit."""
    left, bundles = sorted(range(len(widths)), key=lambda j: -widths[j]), []
    while left:
        bundles.append([left.pop(0)])
        room = widest / widths[bundles[-1][0]]
        for j in [j for j in left if widths[j] <= room]:
            if widths[j] <= room and len(bundles[-1]) < _MOST_MEMBERS:
                bundles[-1].append(j)
                left.remove(j)
                room /= widths[j]
    return bundles


@kernel
def _count_bundle(joined: Codes, starts: Ints, places: Ints, a: int, half: Floats) -> None:
    """Write the rows of bundle `a`: its tables with later bundles, and half of its own."""
    x, ours = joined[a], places[starts[a] : starts[a + 1]]
    for b in range(a, len(joined)):
        y, theirs = joined[b], places[starts[b] : starts[b + 1]]
        width = np.uint64(len(theirs))
        table = np.zeros(len(ours) * len(theirs), dtype=np.uint32)
        for row in range(len(x)):
            table[x[row] * width + y[row]] += np.uint32(1)
        for i in range(len(ours)):
            for j in range(len(theirs)):
                count = table[i * len(theirs) + j] * (0.5 if a == b else 1.0)
                for m in range(ours.shape[1] if count else 0):
                    if ours[i, m] < 0:
                        break
                    for k in range(theirs.shape[1]):
                        if theirs[j, k] < 0:
                            break
                        half[ours[i, m], theirs[j, k]] += count


def regroup(matrix: Floats, groups: Sequence[Array], widths: list[int]) -> Floats:
    """Pair counts after level i of column j becomes its level `groups[j][i]` of `widths[j]`."""
    offsets = offsets_of(widths)
    new = np.concatenate([start + own for start, own in zip(offsets, groups, strict=False)])
    if np.array_equal(new, np.arange(offsets[-1])):
        return matrix
    out = np.zeros((offsets[-1], offsets[-1]))
    _add_regrouped(matrix, new.astype(np.int64), out)
    return out


@kernel
def _add_regrouped(matrix: Floats, new: Ints, out: Floats) -> None:
    for i in range(len(new)):
        for j in range(len(new)):
            out[new[i], new[j]] += matrix[i, j]
