"""The plots of correspondence analysis."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from hgr.base.text import shorten
from hgr.errors import InputError
from hgr.plots.charts import BLUE, GREY, ORANGE, new_figure

if TYPE_CHECKING:
    from hgr.association.modes import Modes

_MOST_LABELS = 40
_MOST_BARS = 30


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
            for i in np.argsort(-weight)[:_MOST_LABELS]:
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
