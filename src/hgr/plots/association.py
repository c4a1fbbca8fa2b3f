"""Plots of a scan, the dependence matrix and correspondence analysis."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from hgr.base.text import shorten
from hgr.errors import InputError
from hgr.plots.charts import BLUE, GREY, ORANGE, correlation_bars, new_figure
from hgr.plots.layout import MOST_LABELLED, clustered

if TYPE_CHECKING:
    from hgr.association.matrix import Dependence
    from hgr.association.modes import Modes
    from hgr.association.scan import Scan

_MOST_BARS = 30
_MOST_NAMED = 40


def plot_scan(scan: "Scan") -> Figure:
    """The strongest columns as bars."""
    ranked = scan.to_frame()
    values = ranked["correlation"].to_numpy()
    values = values[~np.isnan(values)][:_MOST_BARS]  # columns with no estimate come last
    names = [shorten(name, 36) for name in ranked["column"][: len(values)]]
    return correlation_bars(names, values, f"maximal correlation with {shorten(scan.target, 36)}")


def plot_heat_map(found: "Dependence") -> Figure:
    """All columns at a glance. Their names are written when they fit."""
    order, values = clustered(found, 2000)
    names = [found.source.names[j] for j in order]
    labelled = len(names) <= MOST_LABELLED
    side = min(2.5 + 0.25 * len(names), 10) if labelled else 5.5
    with new_figure(side + 1, side) as figure:
        axes = figure.add_subplot()
        shown = values if len(names) else np.zeros((1, 1))
        image = axes.imshow(shown, cmap="Blues", vmin=0, vmax=1, interpolation="none")
        figure.colorbar(image, shrink=0.6, label="maximal correlation")
        labels = [shorten(name) for name in names] if labelled else []
        axes.set_xticks(range(len(labels)), labels, rotation=90)
        axes.set_yticks(range(len(labels)), labels)
        axes.set_xlabel("" if labelled else f"{len(names):,} columns")
    return figure


def biplot(modes: "Modes", first: int, second: int) -> Figure:
    """Rows and columns on two modes. Those that contribute most are named."""
    count = len(modes.singular_values)
    flat = count == 1 and (first, second) == (1, 2)
    if not flat and not (1 <= first <= count and 1 <= second <= count):
        raise InputError(f"There are modes 1 to {count}, so {first} and {second} cannot be drawn.")
    chosen = [first - 1] if flat else [first - 1, second - 1]
    with new_figure(7, 5) as figure:
        axes = figure.add_subplot()
        sides = ((modes.rows, "rows", BLUE, "o"), (modes.columns, "columns", ORANGE, "^"))
        for points, name, colour, marker in sides:
            used = np.flatnonzero(points.masses)
            x = points.coordinates[used, chosen[0]]
            y = np.zeros(len(used)) if flat else points.coordinates[used, chosen[1]]
            axes.scatter(x, y, 22, colour, marker=marker, label=name, rasterized=len(used) > 2000)
            weight = points.contributions[used][:, chosen] @ modes.inertias[chosen]
            for i in np.argsort(-weight)[:_MOST_NAMED]:
                label = shorten(points.labels[used[i]])
                axes.annotate(label, (x[i], y[i]), (4, 3), textcoords="offset points", color=colour)
        titles = [f"mode {i + 1} ({modes.explained[i]:.1%} of inertia)" for i in chosen]
        axes.set(xlabel=titles[0], ylabel="" if flat else titles[1])
        axes.set_aspect("equal", "datalim")
        axes.axhline(0, color=GREY, linewidth=0.6)
        axes.axvline(0, color=GREY, linewidth=0.6)
        axes.legend()
    return figure


def scree(modes: "Modes") -> Figure:
    """Each mode's share of the inertia."""
    shares = 100 * modes.explained[:_MOST_BARS]
    with new_figure(5, 3) as figure:
        axes = figure.add_subplot()
        axes.bar(np.arange(1, len(shares) + 1), shares, 0.7, color=BLUE)
        axes.locator_params("x", integer=True, min_n_ticks=1)
        axes.set(xlabel="mode", ylabel="share of inertia, %")
    return figure
