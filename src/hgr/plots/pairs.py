"""Plots of one pair's relation, and of a scan."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hgr.base.arrays import Ints
from hgr.base.text import printable, shorten
from hgr.errors import InputError
from hgr.plots.charts import BLUE, GREY, ORANGE, correlation_bars, new_figure

if TYPE_CHECKING:
    from hgr.association.correlation import Correlation, Function
    from hgr.association.scan import Scan

_MOST_LABELS = 10
_MOST_BARS = 30
_WIDTH, _HEIGHT = 7.4, 2.55


def plot_pair(pair: "Correlation") -> Figure:
    """Three panels: where rows crowd, f of x, and g of y."""
    if pair.reason:
        raise InputError(f"There is nothing to plot: {pair.reason}.")
    # Fixed margins: measuring every label for a fitted layout would double the drawing time.
    with new_figure(_WIDTH, _HEIGHT, layout=None) as figure:
        joint, left, right = (
            figure.add_axes((x / _WIDTH, 0.29, 1.35 / _WIDTH, 0.6)) for x in (1, 3.45, 5.9)
        )
        _plot_joint(joint, pair)
        _plot_function(left, pair.f, "f", BLUE)
        _plot_function(right, pair.g, "g", ORANGE)
    return figure


def plot_scan(scan: "Scan") -> Figure:
    """The strongest columns as bars."""
    ranked = scan.to_frame()
    values = ranked["correlation"].to_numpy()
    values = values[~np.isnan(values)][:_MOST_BARS]  # columns with no estimate come last
    names = [shorten(name, 36) for name in ranked["column"][: len(values)]]
    return correlation_bars(names, values, f"maximal correlation with {shorten(scan.target, 36)}")


def _shown(function: "Function") -> Ints:
    """A number's bins in order; or the labels that carry most of the mode, by their score."""
    used = np.flatnonzero(function.counts)
    if function.column.kind == "numeric":
        return used
    weight = function.counts * (0.25 + function.scores**2)
    used = used[np.argsort(-weight[used], kind="stable")[:_MOST_LABELS]]
    return used[np.argsort(function.scores[used], kind="stable")]


def _ticks(function: "Function", shown: Ints) -> tuple[Ints, list[str]]:
    column, places = function.column, np.arange(len(shown))
    if column.kind == "numeric":
        places = np.unique(np.linspace(0, len(shown) - 1, 3).round().astype(np.int64))
    texts = [str(column.labels[code]) for code in shown[places]]
    return places, [text[:10] if column.unit == "date" else _clip(text) for text in texts]


def _clip(label: str) -> str:
    return printable(label if len(label) <= 14 else label[:13] + "…")


def _plot_joint(axes: Axes, pair: "Correlation") -> None:
    xs, ys = _shown(pair.f), _shown(pair.g)
    # Bins are joined until a cell holds a few rows.
    cells = int(np.clip(np.sqrt(pair.n / 3), 4, 32))
    starts = [
        np.arange(0, len(shown), -(-len(shown) // cells) if f.column.kind == "numeric" else 1)
        for f, shown in ((pair.f, xs), (pair.g, ys))
    ]
    seen = np.add.reduceat(np.add.reduceat(pair.counts[np.ix_(xs, ys)], starts[0]), starts[1], 1)
    by_x = np.add.reduceat(pair.f.counts[xs], starts[0])
    by_y = np.add.reduceat(pair.g.counts[ys], starts[1])
    lift = (seen + 0.5) / (np.outer(by_x, by_y) / pair.n + 0.5)
    extent = (-0.5, len(xs) - 0.5, -0.5, len(ys) - 0.5)
    axes.imshow(
        np.sqrt(lift.T), "Blues", aspect="auto", origin="lower", extent=extent, interpolation="none"
    )
    labels = pair.f.column.kind == "categorical"
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(*_ticks(pair.f, xs), fontsize=8, **(slant if labels else {}))
    axes.set_yticks(*_ticks(pair.g, ys), fontsize=8)
    if not labels:
        axes.set_xlabel(shorten(pair.f.column.name, 24))
    axes.set_title(shorten(pair.g.column.name, 24), y=1, fontsize=9)


def _plot_function(axes: Axes, function: "Function", letter: str, colour: str) -> None:
    shown = _shown(function)
    scores = function.scores[shown]
    if function.column.kind == "numeric":
        # Bins are evenly spaced, so that a long tail cannot squash the rest.
        axes.plot(
            scores, color=colour, linewidth=1.8, marker="o" * (len(shown) <= 12), markersize=4
        )
        axes.axhline(0, color=GREY, linewidth=0.6)
        axes.set_xticks(*_ticks(function, shown))
        axes.locator_params("y", nbins=4)
    else:
        axes.barh(range(len(shown)), scores, 0.65, color=colour)
        axes.set_yticks(*_ticks(function, shown))
        axes.locator_params("x", nbins=4)
        if hidden := np.count_nonzero(function.counts) - len(shown):
            axes.set_xlabel(f"{hidden:,} more not shown", fontsize=8)
    axes.tick_params(labelsize=8)
    axes.set_title(f"{letter}({shorten(function.column.name, 20)})", y=1, fontsize=9)
