"""All pair counts of many rows, several narrow columns at a time.

Columns whose widths multiply to a small number are joined into one. The table of two such
bundles holds the table of every pair of their members, for one visit to each row.
"""

import math

import numpy as np

from hgr.core.arrays import Codes, Floats, Ints
from hgr.core.design import TableDesign
from hgr.core.jit import kernel
from hgr.core.schema import Column, Schema, offsets_of
from hgr.core.threads import thread_map

_WIDEST = 128  # the table of two bundles about fits the first-level cache
_ROWS_PER_CELL = 20  # with fewer, taking the tables apart costs more than was saved
_MOST_MEMBERS = 6


def count_all_pairs(codes: Codes, widths: list[int], weights: Floats | None) -> Floats:
    """The symmetric matrix of pair counts, for `codes` (columns, rows) below `widths`."""
    n_rows = codes.shape[1]
    bundles = _bundles(widths, min(_WIDEST, math.sqrt(n_rows / _ROWS_PER_CELL)))
    if weights is not None or len(bundles) == len(widths) or max(widths) ** 2 > n_rows:
        schema = Schema(tuple(Column("", "numeric", centres=np.zeros(w - 1)) for w in widths))
        return TableDesign(schema, codes, weights).counts(range(len(widths)))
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
