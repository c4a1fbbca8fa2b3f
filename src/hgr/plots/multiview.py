"""Plots of common features and of local common information."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hgr.base.arrays import Array, Floats
from hgr.base.text import shorten, unit_name
from hgr.core.schema import label_order
from hgr.core.values import Labels, as_labels, read_column
from hgr.errors import InputError
from hgr.plots.charts import BLUE, GREY, new_figure

if TYPE_CHECKING:
    from hgr.information.local import LocalInformation
    from hgr.multiview.components import Components

MOST_POINTS = 20_000
_MOST_VIEWS, _MOST_COLOURS = 20, 10


def plot_components(summary: "Components") -> Figure:
    """Eigenvalues, held-out correlations, and the views that carry each component."""
    numbers = np.arange(1, len(summary.eigenvalues) + 1)
    explained = summary.explained_by_view
    shown = np.sort(np.argsort(-explained.sum(axis=1), kind="stable")[:_MOST_VIEWS])
    tested = summary.held_out.n > 0
    with new_figure(10 if tested else 7.5, max(3, 1.1 + 0.2 * len(shown))) as figure:
        panels = figure.subplots(1, 2 + tested, width_ratios=[1] * (1 + tested) + [1.3])
        _bars(panels[0], summary.eigenvalues, "Eigenvalue", "component")
        if tested:
            colours = np.where(summary.held_out.p_values < 0.05, BLUE, GREY)
            title = "Held-out correlation (grey: p ≥ 0.05)"
            _bars(panels[1], summary.held_out.correlation, title, "component", colours)
            panels[1].set_ylim(top=1)
        axes = panels[-1]
        edges = np.arange(len(numbers) + 1) + 0.5, np.arange(len(shown) + 1) - 0.5
        cells = axes.pcolormesh(*edges, explained[shown], cmap="Blues", vmin=0, vmax=1)
        axes.set_yticks(range(len(shown)), [shorten(summary.views[view]) for view in shown])
        axes.invert_yaxis()
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        some = f", top {len(shown)} views" if len(shown) < len(explained) else ""
        axes.set(title=f"R² with the shared score{some}", xlabel="component")
        figure.colorbar(cells)
        return figure


def plot_scores(scores: Floats, color: Any = None) -> Figure:
    """The first two shared scores, or the only one against the row's number."""
    values = None if color is None else read_column(color, "color")
    if values is not None and len(values) != len(scores):
        raise InputError(f"There are {len(values)} colours for {len(scores)} rows.")
    rows = np.random.default_rng(0).permutation(len(scores))[:MOST_POINTS]
    single = scores.shape[1] == 1
    x, y = (rows, scores[rows, 0]) if single else scores[rows, :2].T
    style: dict[str, Any] = {"s": np.clip(8000 / len(rows), 3, 18), "lw": 0, "rasterized": True}
    with new_figure(6, 4.4) as figure:
        axes = figure.subplots()
        axes.set(xlabel="row" if single else "common1", ylabel="common1" if single else "common2")
        if values is None:
            axes.scatter(x, y, alpha=0.6, **style)
        elif isinstance(values, Labels) or len(np.unique(values.values)) <= _MOST_COLOURS:
            _scatter_groups(axes, x, y, as_labels(values), rows, style)
        else:
            figure.colorbar(axes.scatter(x, y, c=values.values[rows], **style))
        return figure


def plot_local_modes(result: "LocalInformation") -> Figure:
    """The information that each mode carries."""
    with new_figure(5, 3) as figure:
        title = f"Local common information: {result.value:.4g} {unit_name(result.base)}"
        _bars(figure.subplots(), result.modes, title, "mode")
        return figure


def _bars(axes: Axes, heights: Floats, title: str, label: str, colours: Any = BLUE) -> None:
    axes.bar(np.arange(1, len(heights) + 1), heights, color=colours)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(title=title, xlabel=label)


def _scatter_groups(
    axes: Axes, x: Array, y: Floats, labels: Labels, rows: Any, style: dict[str, Any]
) -> None:
    """The most frequent labels in colour, and the rest in grey."""
    index = labels.index[rows]
    counts = np.bincount(index[index >= 0])
    frequent = np.argsort(-counts, kind="stable")[: min(_MOST_COLOURS, np.count_nonzero(counts))]
    groups = sorted(frequent, key=lambda group: label_order(labels.names[group]))
    rest = ~np.isin(index, groups)
    axes.scatter(x[rest], y[rest], color="#d5d9de", **style)
    colours = "blue orange green red purple brown pink olive cyan gray".split()  # noqa: SIM905
    marks = [
        axes.scatter(x[index == group], y[index == group], color=f"tab:{colour}", **style)
        for group, colour in zip(groups, colours, strict=False)
    ]
    names = [shorten(labels.names[group]) for group in groups]
    axes.legend(marks, names, loc="center left", bbox_to_anchor=(1, 0.5), markerscale=2)
