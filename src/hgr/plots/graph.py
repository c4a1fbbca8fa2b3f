"""The figure of the direct links."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from hgr.base.arrays import Floats
from hgr.base.text import listed, shorten
from hgr.plots.charts import BLUE, GREY, INK, new_figure
from hgr.plots.layout import LETTER, labels, layout

if TYPE_CHECKING:
    from hgr.links.graph import Graph

_FONT = 9  # points


def plot_graph(graph: "Graph") -> Figure:
    """The figure grows with the graph, so that its text keeps one size."""
    texts = labels(graph)
    places = layout(texts, graph.edges, graph.strengths)
    corners = [(x + LETTER * len(texts[name]) / 2, y) for name, (x, y) in places.items()]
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
