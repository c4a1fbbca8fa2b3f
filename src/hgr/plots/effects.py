"""Plots of fitted models: each column's effect, and the correlation as columns are added."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from hgr.base.text import shorten
from hgr.core.frames import Name, find_name
from hgr.core.schema import MISSING
from hgr.plots.charts import BLUE, GREY, new_figure

if TYPE_CHECKING:
    from hgr.regression.path import LassoPath


_MOST_PANELS = 12
_MOST_LEVELS = 14
_MOST_CLASSES = 8
_MOST_STEPS = 40


def plot_effects(effects: pl.DataFrame, columns: Sequence[Name] | None = None) -> Figure:
    """One panel for each of `columns`, or of the first few, from a model's table of effects."""
    if "class" in effects.columns:  # SNPs list their classes down the table
        named = effects.with_columns(pl.format("effect on {}", "class").alias("class"))
        effects = named.pivot("class", index=["column", "level"], values="effect")
    names = effects["column"].unique(maintain_order=True).to_list()
    if isinstance(columns, Name):
        columns = [columns]
    shown = [find_name(name, names) for name in columns] if columns else names[:_MOST_PANELS]
    outputs = [name for name in effects.columns if name.startswith("effect")][:_MOST_CLASSES]
    across = min(max(len(shown), 1), 3)
    down = max(-(-len(shown) // across), 1)
    with new_figure(3.3 * across, 2.4 * down + 0.3 * (len(outputs) > 1)) as figure:
        for place, name in enumerate(shown):
            axes = figure.add_subplot(down, across, place + 1)
            axes.set_title(shorten(name, 36), loc="left")
            levels = effects.filter(pl.col("column") == name)
            (_curve if "value" in levels and levels["value"].count() > 4 else _dots)(
                axes, levels, outputs
            )
        if not shown:
            figure.text(0.5, 0.5, "No column was selected", ha="center")
        elif len(outputs) > 1:
            labels = [shorten(output.removeprefix("effect on ")) for output in outputs]
            figure.legend(
                figure.axes[0].lines[: len(outputs)], labels, loc="outside upper center", ncols=4
            )
    return figure


def plot_steps(steps: pl.DataFrame, label: str) -> Figure:
    """The `correlation` reached as each `column` is added."""
    steps = steps.head(_MOST_STEPS)
    with new_figure(6.5, 0.8 + 0.24 * max(steps.height, 2)) as figure:
        axes = figure.add_subplot()
        places = np.arange(steps.height)
        bars = axes.barh(places, steps["correlation"], 0.65, color=BLUE)
        axes.bar_label(bars, fmt="%.3f", padding=3)
        names = [("+ " if i else "") + shorten(name, 36) for i, name in enumerate(steps["column"])]
        axes.set_yticks(places, names)
        axes.set(xlim=(0, 1.08), ylim=(max(steps.height, 1) - 0.4, -0.6), xlabel=label)
    return figure


def _curve(axes: Axes, levels: pl.DataFrame, outputs: list[str]) -> None:
    """A numeric column's bins, evenly spaced so that a long tail cannot squash the rest."""
    bins, missing = levels.drop_nulls("value"), levels.filter(pl.col("level") == MISSING)
    lines = [axes.plot(bins[output].to_numpy(), linewidth=1.6)[0] for output in outputs]
    count = 4 - missing.height - (len(bins["level"][0]) > 7)
    ticks = np.linspace(0, bins.height - 1, count).round().astype(int).tolist()
    names = [shorten(bins["level"][tick][:10], 10) for tick in ticks]
    if missing.height:
        ticks.append(1.3 * bins.height)
        names.append("missing")
        for line, output in zip(lines, outputs, strict=True):
            axes.plot(ticks[-1], missing[output][0], "o", color=line.get_color(), markersize=4)
    axes.set_xticks(ticks, names)
    axes.locator_params(axis="y", nbins=4)
    axes.axhline(0, color=GREY, linewidth=0.6)
    axes.set_ylabel("effect")


def _dots(axes: Axes, levels: pl.DataFrame, outputs: list[str]) -> None:
    """The commonest levels, each with a dot at its effect."""
    shown = levels
    if "share" in levels:  # genotypes come in their own order
        shown = levels.sort("share", descending=True, maintain_order=True).head(_MOST_LEVELS)
        shown = shown.sort("value" if levels["value"].count() else outputs[0], nulls_last=True)
    places = np.arange(shown.height)
    for output in outputs:
        axes.plot(shown[output].to_numpy(), places, "o", markersize=4.5)
    axes.set_yticks(places, [shorten(level, 18) for level in shown["level"]])
    axes.set_ylim(shown.height - 0.4, -0.6)
    axes.locator_params(axis="x", nbins=4)
    axes.axvline(0, color=GREY, linewidth=0.6)
    hidden = levels.height - shown.height
    axes.set_xlabel(f"effect ({hidden} rarer levels not shown)" if hidden else "effect")


# The picture of a lasso path.


def plot_path(path: "LassoPath", named: int) -> Figure:
    """The first `named` columns to enter in colour, and the others in grey."""
    with new_figure(7, 4) as figure:
        axes = figure.subplots()
        others = np.stack(np.broadcast_arrays(path.penalties, path.norms[:, named:].T), axis=2)
        axes.add_collection(LineCollection(list(others), colors=GREY, linewidths=0.5))
        lines = [axes.plot(path.penalties, norms)[0] for norms in path.norms[:, :named].T]
        axes.set(xscale="log", xlabel="penalty", ylabel="standard deviation of the effect")
        axes.set_title(f"Columns that predict {path.target}", loc="left")
        axes.invert_xaxis()
        # The default labels of a logarithmic axis are formulas, which charts do not parse.
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
        figure.legend(lines, [*map(str, path.columns)][:named], loc="outside right upper")
    return figure
