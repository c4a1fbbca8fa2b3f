"""The graph of direct links: where each column goes, and the figure."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from hgr.base.arrays import Floats, Ints
from hgr.base.text import listed, shorten
from hgr.core.frames import Name
from hgr.plots.charts import BLUE, GREY, INK, new_figure

if TYPE_CHECKING:
    from hgr.links.graph import Graph

_LETTER, _PADDING, _HEIGHT = 0.62, 1.6, 2.3  # of a label's box with the gap to the next, in ems
_STEP = 3.6  # ems from a column to one that is linked to it
_WIDEST = 96  # ems
_FONT = 9  # points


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
    boxes = np.array([(_LETTER * len(text) + _PADDING, _HEIGHT) for text in texts.values()])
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


def plot_graph(graph: "Graph") -> Figure:
    """The figure grows with the graph, so that its text keeps one size."""
    texts = labels(graph)
    places = layout(texts, graph.edges, graph.strengths)
    corners = [(x + _LETTER * len(texts[name]) / 2, y) for name, (x, y) in places.items()]
    width, height = np.max([(0, 0), *corners], axis=0) + 2
    margin = max(44 - width, 2) / 2  # the key and the note need the width
    with new_figure((width + 2 * margin) * _FONT / 72, (height + 6) * _FONT / 72, None) as figure:
        axes = figure.add_axes((0, 0, 1, 1), xlim=(-margin, width + margin), ylim=(height + 5, -1))
        axes.set_axis_off()
        lines = [(places[x], places[y]) for x, y in graph.edges]
        axes.add_collection(LineCollection(lines[::-1], **_strokes(graph.strengths[::-1])))
        box = {"boxstyle": "round,pad=0.25", "facecolor": "white", "edgecolor": GREY, "lw": 0.6}
        for name, (x, y) in places.items():
            axes.text(x, y, texts[name], ha="center", va="center", color=INK, bbox=box)
        if alone := [shorten(name, 16) for name in graph.columns if name not in places]:
            said = f"No link: {listed(alone, int(width + 2 * margin) // 13)}"
            axes.text(1 - margin, height + 4, said, color=INK)
        if graph.edges:
            steps = np.array([0.1, 0.3, 0.6, 0.9])
            keys = [
                Line2D([], [], color=c, lw=w)
                for c, w in zip(*_strokes(steps).values(), strict=True)
            ]
            axes.legend(
                keys, ["strength 0.1", *map(str, steps[1:])], ncols=4, loc="lower left",
                bbox_to_anchor=(-margin, height + 3), bbox_transform=axes.transData,
            )  # fmt: skip
    return figure


def _strokes(strengths: Floats) -> dict[str, Any]:
    colours = [(BLUE, 0.3 + 0.7 * min(1.4 * strength, 1)) for strength in strengths]
    return {"colors": colours, "linewidths": 0.5 + 3.5 * strengths**1.5}
