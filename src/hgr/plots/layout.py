"""Where each column goes in the graph and in the matrix, for figures and for the page."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from hgr.base.arrays import Floats, Ints
from hgr.base.text import shorten
from hgr.core.frames import Name

if TYPE_CHECKING:
    from hgr.association.matrix import Dependence
    from hgr.links.graph import Graph

MOST_LABELLED, MOST_IN_PAGE = 60, 300  # columns of the matrix: named in a figure, and in the page
LETTER, _PADDING, _HEIGHT = 0.62, 1.6, 2.3  # of a label's box with the gap to the next, in ems
_STEP = 3.6  # ems from a column to one that is linked to it
_WIDEST = 96  # ems


def clustered(found: "Dependence", most: int) -> tuple[Ints, Floats]:
    """The `most` most related columns, with like ones side by side, and their values.

    Values that are not significant among so many pairs are 0, so that luck draws no pattern.
    """
    values = found.clear_values
    usable = np.flatnonzero(values.diagonal() == 1)
    strength = np.nansum(values, axis=0)[usable]
    chosen = np.sort(usable[np.argsort(-strength, kind="stable")[:most]])
    chosen = chosen[_leaf_order(np.nan_to_num(values[np.ix_(chosen, chosen)]))]
    return chosen, values[np.ix_(chosen, chosen)]


def _leaf_order(values: Floats) -> Ints:
    if len(values) < 3:
        return np.arange(len(values))
    from scipy.cluster.hierarchy import leaves_list, linkage

    distances = 1 - values[np.triu_indices(len(values), 1)]
    tree = linkage(distances, "average", optimal_ordering=len(values) <= MOST_IN_PAGE)
    order: Ints = leaves_list(tree).astype(np.int64)
    strength = values.sum(axis=0)[order]
    return order if strength @ np.linspace(1, -1, len(order)) >= 0 else order[::-1]


def labels(graph: "Graph") -> dict[Name, str]:
    """The text of each node that has a link or a copy, with the number of its copies."""
    shown = {name for edge in graph.edges for name in edge} | set(graph.copies)
    return {
        name: shorten(name) + (f" +{len(graph.copies[name])}" if name in graph.copies else "")
        for name in graph.columns
        if name in shown
    }


def layout(
    texts: Mapping[Name, str], edges: Sequence[tuple[Name, Name]], strengths: Floats
) -> dict[Name, tuple[float, float]]:
    """The centre of each node's text, in ems from a corner of the picture. No two texts overlap.

    Distances follow those along the links, and strong links are short. The same graph always gets
    the same places.
    """
    from scipy.sparse.csgraph import connected_components, shortest_path

    if not texts:
        return {}
    place = {name: j for j, name in enumerate(texts)}
    lengths = np.zeros((len(place), len(place)))
    ends = np.array([(place[x], place[y]) for x, y in edges], np.int64).reshape(-1, 2)
    # A column with many links needs room around it.
    crowding = np.sqrt(np.bincount(ends.ravel(), minlength=len(place))[ends].prod(axis=1)) ** 0.5
    lengths[ends[:, 0], ends[:, 1]] = _STEP * (1.2 - 0.5 * strengths) * crowding
    boxes = np.array([(LETTER * len(text) + _PADDING, _HEIGHT) for text in texts.values()])
    distances, part = shortest_path(lengths, directed=False), connected_components(lengths)[1]
    points, parts = np.zeros_like(boxes), []
    for label in np.argsort(-np.bincount(part), kind="stable"):
        own = np.flatnonzero(part == label)
        lines = np.argwhere(lengths[np.ix_(own, own)])
        points[own] = _apart(_spread(distances[np.ix_(own, own)], boxes[own]), boxes[own], lines)
        for _ in range(4):  # a page can grow only downward
            if (excess := (np.ptp(points[own, 0]) + boxes[own, 0].max()) / _WIDEST) <= 1:
                break
            squeezed = points[own] * (0.95 / excess, excess**0.3)
            points[own] = _apart(squeezed, boxes[own], lines[:0])
        points[own] -= (points[own] - boxes[own] / 2).min(axis=0)
        parts.append((own, (points[own] + boxes[own] / 2).max(axis=0) + 1))
    # The parts fill rows, the largest first.
    width = max(parts[0][1][0], min((2 * sum(size.prod() for _, size in parts)) ** 0.5, _WIDEST))
    left = top = bottom = 0.0
    for own, size in parts:
        if left + size[0] > width:
            left, top = 0.0, bottom
        points[own] += left, top
        left, bottom = left + size[0], max(bottom, top + size[1])
    return {name: (x, y) for name, (x, y) in zip(texts, points.tolist(), strict=True)}


def _spread(distances: Floats, boxes: Floats) -> Floats:
    """Stress majorisation from classical scaling."""
    count = len(distances)
    if count < 3:
        return np.outer(np.arange(count), (0, distances.max()))
    squares = distances**2 - (distances**2).mean(axis=0)
    values, vectors = np.linalg.eigh(squares.mean(axis=1, keepdims=True) - squares)
    start = vectors[:, :-3:-1] * np.sqrt(values[:-3:-1].clip(min=0) / 2)
    start = start * np.where(start[0] < 0, -1, 1) + np.random.default_rng(0).normal(size=(count, 2))
    weights = np.divide(1, distances**2, where=distances > 0, out=np.zeros_like(distances))
    inverse = np.linalg.inv(np.diag(weights.sum(axis=1)) - weights + 1 / count)
    points: Floats = start
    for _ in range(min(150, 5_000_000 // count**2 + 20)):
        flat = points[:, 0] + 1j * points[:, 1]
        pull = weights * distances / np.abs(flat[:, None] - flat).clip(min=1e-9)
        points = inverse @ (pull.sum(axis=1)[:, None] * points - pull @ points)
    # Text is wide, and a crowded graph needs room for it.
    points *= (boxes[:, 0].mean() / _HEIGHT) ** 0.35, 1
    points *= max(
        (6 * boxes.prod(axis=1).sum() / (np.ptp(points, axis=0) + _STEP).prod()) ** 0.5, 1
    )
    return points


def _off_lines(points: Floats, boxes: Floats, lines: Ints) -> Floats:
    """A step for each node away from the lines behind it, which would look like its own links."""
    start, end = points[lines.T]
    lengths = np.hypot(*(end - start).T)
    along = (end - start) / lengths[:, None].clip(min=1e-9)
    across = along[:, ::-1] * (1, -1)
    ahead, aside = (points @ way.T - (start * way).sum(axis=1) for way in (along, across))
    depths = (boxes / 2 - 0.2) @ np.abs(across).T - np.abs(aside)
    behind = (depths > 0) & (ahead > 0.01) & (ahead < lengths - 0.01)
    pushes = np.copysign(depths.clip(max=1), aside) * behind / 3
    steps: Floats = pushes @ across
    np.add.at(steps, lines, -(pushes.sum(axis=0)[:, None] * across / 2)[:, None])
    return steps


def _apart(points: Floats, boxes: Floats, lines: Ints) -> Floats:
    """Push boxes off each other, and for a while off the lines."""
    from scipy.spatial import KDTree

    widest, rounds = boxes.max(axis=0), min(150, 5_000_000 // (len(points) * len(lines) + 1))
    while True:
        if (rounds := rounds - 1) > 0:
            points += _off_lines(points, boxes, lines)
        i, j = KDTree(points / widest).query_pairs(1, np.inf, output_type="ndarray").T
        gaps = points[i] - points[j]
        overlaps = (boxes[i] + boxes[j]) / 2 - np.abs(gaps)
        if not (hit := (overlaps > 0).all(axis=1)).any() and rounds <= 0:
            return points
        shorter = overlaps == overlaps.min(axis=1, keepdims=True)
        pushes = (np.copysign(overlaps / 2 + 0.05, gaps) * shorter)[hit]
        np.add.at(points, i[hit], pushes)
        np.add.at(points, j[hit], -pushes)
        points *= 1.002 if rounds <= 0 else 1  # which ends any jam
