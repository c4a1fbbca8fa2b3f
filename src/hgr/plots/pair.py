"""The picture of two columns: where their rows lie, and the functions that correlate best."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from hgr.base.arrays import Ints
from hgr.base.text import shorten
from hgr.core.basis import coarse_groups
from hgr.errors import InputError
from hgr.plots.charts import BLUE, GREY, ORANGE, new_figure
from hgr.plots.shades import LEGEND, PALETTE, affordable_bins, group_names, shades

if TYPE_CHECKING:
    from hgr.association.correlation import Correlation, Function

_MOST_DOWN, _MOST_ACROSS = 36, 16
_WIDTH, _FONT = 11.6, 10


class _Axis:
    """One column as it is drawn: a number's stretches in order, or labels by their score."""

    def __init__(self, function: "Function", most: int) -> None:
        self.column, counts = function.column, function.counts
        self.numeric = self.column.kind == "numeric"
        # The labels that are shown are those that carry most of the mode.
        weights = counts if self.numeric else counts * (0.25 + function.scores**2)
        most = affordable_bins(counts.sum()) if self.numeric else most
        groups = coarse_groups(self.column, np.append(weights, 0), most)[:-1]
        self.members = (groups == np.arange(1, groups.max() + 1)[:, None]) * 1.0
        self.counts = self.members @ counts
        self.scores = self.members @ (counts * function.scores) / self.counts
        self.names = np.array(group_names(self.column, groups, counts))
        if not self.numeric:
            order = np.argsort(self.scores, kind="stable")
            self.members, self.counts = self.members[order], self.counts[order]
            self.scores, self.names = self.scores[order], self.names[order]

    def ticks(self, most: int) -> tuple[Ints, list[str]]:
        count = len(self.names)
        shown = min(count, most) if self.numeric else count
        places = np.linspace(0, count - 1, shown).round().astype(np.int64)
        return places, self.names[places].tolist()


def plot_pair(pair: "Correlation") -> Figure:
    """Three panels: where rows crowd, f of x, and g of y."""
    if pair.reason:
        raise InputError(f"There is nothing to plot: {pair.reason}.")
    x, y = _Axis(pair.f, _MOST_ACROSS), _Axis(pair.g, _MOST_DOWN)
    inner = max(2.3, *(0.17 * len(axis.names) for axis in (x, y) if not axis.numeric), 0)
    below = 0.6 if x.numeric else 0.35 + 0.055 * max(map(len, x.names))
    height = below + inner + 0.35
    # Fixed margins: measuring every label for a fitted layout would double the drawing time.
    with new_figure(_WIDTH, height, layout=None) as figure:
        joint, key, left, right = (
            figure.add_axes((start / _WIDTH, below / height, width / _WIDTH, inner / height))
            for start, width in ((1.6, 3), (4.68, 0.1), (6.9, 1.6), (10, 1.5))
        )
        seen = x.members @ pair.counts @ y.members.T
        image = joint.imshow(
            shades(seen, np.outer(x.counts, y.counts) / seen.sum()).T, ListedColormap(PALETTE),
            vmin=-0.5, vmax=len(PALETTE) - 0.5, aspect="auto", origin="lower", interpolation="none",
        )  # fmt: skip
        figure.colorbar(image, key).set_ticks([*LEGEND], labels=[*LEGEND.values()])
        joint.set_xticks(*x.ticks(4))
        joint.set_yticks(*y.ticks(6))
        if x.numeric:
            joint.set_xlabel(shorten(x.column.name, 36), fontsize=_FONT)
        else:
            joint.tick_params("x", labelrotation=45)
            for label in joint.get_xticklabels():
                label.set(horizontalalignment="right", rotation_mode="anchor")
        title = (
            y.column.name if x.numeric else f"{shorten(y.column.name)} by {shorten(x.column.name)}"
        )
        joint.set_title(shorten(title, 52), y=1, fontsize=_FONT + 1)
        _plot_function(left, x, "f", BLUE)
        _plot_function(right, y, "g", ORANGE)
        for axes in figure.axes:
            axes.tick_params(labelsize=_FONT)
    return figure


def _plot_function(axes: Axes, axis: _Axis, letter: str, colour: str) -> None:
    if axis.numeric:
        # Stretches are evenly spaced, so that a long tail cannot squash the rest.
        marker = "o" * (len(axis.scores) <= 12)
        axes.plot(axis.scores, color=colour, linewidth=1.8, marker=marker, markersize=4)
        axes.axhline(0, color=GREY, linewidth=0.6)
        axes.set_xticks(*axis.ticks(3 if max(map(len, axis.names)) < 8 else 2))
        axes.locator_params("y", nbins=4)
    else:
        axes.barh(range(len(axis.scores)), axis.scores, 0.65, color=colour)
        axes.set_yticks(*axis.ticks(0))
        axes.set_ylim(-0.5, len(axis.scores) - 0.5)
        axes.locator_params("x", nbins=3)
    axes.set_title(f"{letter}({shorten(axis.column.name, 18)})", y=1, fontsize=_FONT + 1)
