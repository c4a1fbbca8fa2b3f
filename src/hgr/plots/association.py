"""Plots of a pair, a scan, the dependence matrix and correspondence analysis."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hgr.base.arrays import Floats, Ints
from hgr.base.stats import LEVEL
from hgr.base.text import printable, shorten
from hgr.core.schema import min_rows
from hgr.errors import InputError
from hgr.plots.charts import BLUE, GREY, ORANGE, correlation_bars, new_figure

if TYPE_CHECKING:
    from hgr.association.correlation import Correlation, Function
    from hgr.association.matrix import Dependence
    from hgr.association.modes import Modes
    from hgr.association.scan import Scan

_MOST_LABELS = 10
_MOST_BARS = 30
_WIDTH, _HEIGHT = 7.4, 2.55
MOST_LABELLED = 60
MOST_IN_PAGE = 250
MOST_NUMBERED = 20
_MOST_NAMED = 40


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
    # A label of a few rows may name a person.
    common = (function.counts >= min_rows(function.counts.sum())) | (column.kind == "numeric")
    texts = [str(column.labels[code]) if common[code] else "(rare)" for code in shown[places]]
    return places, [text[:10] if column.unit == "date" else _clip(text) for text in texts]


def _clip(label: str) -> str:
    return printable(label if len(label) <= 14 else label[:13] + "…")


def _plot_joint(axes: Axes, pair: "Correlation") -> None:
    xs, ys = _shown(pair.f), _shown(pair.g)
    # Bins are joined until a cell holds a few rows.
    cells = int(np.clip(np.sqrt(pair.counts.sum() / 3), 4, 32))
    starts = [
        np.arange(0, len(shown), -(-len(shown) // cells) if f.column.kind == "numeric" else 1)
        for f, shown in ((pair.f, xs), (pair.g, ys))
    ]
    seen = np.add.reduceat(np.add.reduceat(pair.counts[np.ix_(xs, ys)], starts[0]), starts[1], 1)
    by_x = np.add.reduceat(pair.f.counts[xs], starts[0])
    by_y = np.add.reduceat(pair.g.counts[ys], starts[1])
    lift = (seen + 0.5) / (np.outer(by_x, by_y) / pair.counts.sum() + 0.5)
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


def clustered(found: "Dependence", most: int) -> tuple[list[str], Floats]:
    """The `most` most related columns, with like ones side by side, and their values.

    Values that are not significant among so many pairs are 0, so that luck draws no pattern.
    """
    values = np.where(found.adjusted_p_values >= LEVEL, 0, found.values)
    usable = np.flatnonzero(values.diagonal() == 1)
    strength = np.nansum(values, axis=0)[usable]
    chosen = np.sort(usable[np.argsort(-strength, kind="stable")[:most]])
    chosen = chosen[_leaf_order(np.nan_to_num(values[np.ix_(chosen, chosen)]))]
    return [found.source.names[j] for j in chosen], values[np.ix_(chosen, chosen)]


def _leaf_order(values: Floats) -> Ints:
    if len(values) < 3:
        return np.arange(len(values))
    from scipy.cluster.hierarchy import leaves_list, linkage

    distances = 1 - values[np.triu_indices(len(values), 1)]
    tree = linkage(distances, "average", optimal_ordering=len(values) <= MOST_IN_PAGE)
    order: Ints = leaves_list(tree).astype(np.int64)
    strength = values.sum(axis=0)[order]
    return order if strength @ np.linspace(1, -1, len(order)) >= 0 else order[::-1]


def plot_heat_map(found: "Dependence") -> Figure:
    """All columns at a glance. Their names are written when they fit."""
    names, values = clustered(found, 2000)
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
