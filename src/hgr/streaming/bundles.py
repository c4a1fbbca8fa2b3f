"""All pair counts of many rows, several narrow columns at a time.

Columns whose widths multiply to a small number are joined into one. The table of two such
bundles holds the table of every pair of their members, for one visit to each row.
"""

import math

import numpy as np

from hgr.core.arrays import Codes, Floats
from hgr.core.design import TableDesign
from hgr.core.schema import Column, Schema, offsets_of, stacked_indices
from hgr.core.threads import thread_map

_WIDEST = 100  # the table of two bundles still fits the first-level cache
_ROWS_PER_CELL = 20  # with fewer, taking the tables apart costs more than was saved


def count_all_pairs(codes: Codes, widths: list[int], weights: Floats | None) -> Floats:
    """The symmetric matrix of pair counts, for `codes` (columns, rows) below `widths`."""
    bundles = _bundles(widths, min(_WIDEST, math.sqrt(codes.shape[1] / _ROWS_PER_CELL)))
    if len(bundles) > 0.8 * len(widths):
        return _count(codes, widths, weights)
    shapes = [[widths[j] for j in bundle] for bundle in bundles]
    joined = np.empty((len(bundles), codes.shape[1]), dtype=np.uint16)

    def join(b: int) -> None:
        joined[b] = codes[bundles[b][0]]
        for j in bundles[b][1:]:
            joined[b] *= np.uint16(widths[j])
            joined[b] += codes[j]

    thread_map(join, range(len(bundles)))
    matrix = _count(joined, list(map(math.prod, shapes)), weights)
    matrix = _take_apart(np.ascontiguousarray(_take_apart(matrix, shapes).T), shapes)
    order = [j for bundle in bundles for j in bundle]
    levels = stacked_indices(offsets_of([widths[j] for j in order]), np.argsort(order))
    return matrix[np.ix_(levels, levels)]


def _bundles(widths: list[int], widest: float) -> list[list[int]]:
    """Each bundle starts with the widest column left, and takes the widest that still fit."""
    left, bundles = sorted(range(len(widths)), key=lambda j: -widths[j]), []
    while left:
        bundles.append([left.pop(0)])
        room = widest / widths[bundles[-1][0]]
        for j in [j for j in left if widths[j] <= room]:
            if widths[j] <= room and len(bundles[-1]) < 8:
                bundles[-1].append(j)
                left.remove(j)
                room /= widths[j]
    return bundles


def _count(codes: Codes, widths: list[int], weights: Floats | None) -> Floats:
    schema = Schema(tuple(Column("", "numeric", centres=np.zeros(width - 1)) for width in widths))
    return TableDesign(schema, codes, weights).counts(range(len(widths)))


def _take_apart(matrix: Floats, shapes: list[list[int]]) -> Floats:
    """From a row for each level of a bundle to a row for each level of its members."""
    rows = []
    blocks = np.split(matrix, np.cumsum(list(map(math.prod, shapes)))[:-1])
    for block, shape in zip(blocks, shapes, strict=True):
        for member in range(len(shape)):
            others = tuple(axis for axis in range(len(shape)) if axis != member)
            rows.append(block.reshape(*shape, -1).sum(axis=others))
    return np.concatenate(rows)
