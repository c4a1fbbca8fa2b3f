"""Plots of fitted models: effects, the correlation as columns are added, and lasso paths."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from hgr.base.arrays import Floats
from hgr.base.text import shorten
from hgr.core.frames import Name, find_name, take_rows
from hgr.core.schema import MISSING
from hgr.plots.charts import BLUE, GREY, ORANGE, correlation_bars, new_figure

if TYPE_CHECKING:
    from hgr.regression.path import LassoPath


_MOST_PANELS = 12
_MOST_LEVELS = 14
_MOST_CLASSES = 8
_MOST_STEPS = 40


class Grid(NamedTuple):
    """A pair of columns: their names, their groups' names, and each cell's effect and rows."""

    names: tuple[str, str]
    down: list[str]
    across: list[str]
    effects: Floats
    rows: Floats
    label: str


def plot_effects(
    effects: pl.DataFrame,
    columns: Sequence[Name] | None = None,
    grids: Mapping[str, Grid] | None = None,
) -> Figure:
    """One panel for each of `columns`, or of the first few, from a model's table of effects."""
    if "class" in effects.columns:  # SNPs list their classes down the table
        named = effects.with_columns(pl.format("effect on {}", "class").alias("class"))
        effects = named.pivot("class", index=["column", "level"], values="effect")
    names = list(dict.fromkeys(effects["column"]))
    if isinstance(columns, Name):
        columns = [columns]
    shown = [find_name(name, names) for name in columns] if columns else names[:_MOST_PANELS]
    outputs = [name for name in effects.columns if name.startswith("effect")][:_MOST_CLASSES]
    across = min(max(len(shown), 1), 3)
    down = max(-(-len(shown) // across), 1)
    with new_figure(4.2 * across, 2.6 * down + 0.3 * (len(outputs) > 1)) as figure:
        for place, name in enumerate(shown):
            axes = figure.add_subplot(down, across, place + 1)
            axes.set_title(shorten(name, 36), loc="left")
            if grids and name in grids:
                _heatmap(figure, axes, grids[name])
                continue
            levels = take_rows(effects, np.flatnonzero(effects["column"] == name))
            draw = _curve if "value" in levels and levels["value"].count() > 4 else _dots
            draw(axes, levels, outputs)
        if not shown:
            figure.text(0.5, 0.5, "No column was selected", ha="center")
        elif len(outputs) > 1:
            labels = [shorten(output.removeprefix("effect on ")) for output in outputs]
            if lines := next((axes.lines for axes in figure.axes if axes.lines), None):
                figure.legend(lines[: len(outputs)], labels, loc="outside upper center", ncols=4)
    return figure


def plot_contributions(parts: dict[str, float], title: str) -> Figure:
    """A bar for each of the largest parts of one row's score. The first part is the intercept."""
    (_, intercept), *terms = parts.items()
    terms.sort(key=lambda term: -abs(term[1]))
    if len(rest := terms[_MOST_LEVELS:]):
        terms[_MOST_LEVELS:] = [(f"{len(rest)} more", sum(value for _, value in rest))]
    values = [value for _, value in terms]
    with new_figure(6.5, 1.1 + 0.24 * max(len(terms), 2)) as figure:
        axes = figure.add_subplot()
        colours = [ORANGE if value > 0 else BLUE for value in values]
        axes.bar_label(
            axes.barh(range(len(terms)), values, 0.65, color=colours), fmt="%+.4g", padding=3
        )
        axes.set_yticks(range(len(terms)), [shorten(name, 36) for name, _ in terms])
        axes.axvline(0, color=GREY, linewidth=0.6)
        axes.use_sticky_edges = False
        axes.margins(x=0.2)
        axes.set(ylim=(max(len(terms), 1) - 0.4, -0.6), xlabel="contribution")
        score = f"{intercept + sum(values):.5g}, from an average of {intercept:.5g}"
        axes.set_title(f"Score of {shorten(title, 40)}: {score}", loc="left")
    return figure


def _heatmap(figure: Figure, axes: Axes, grid: Grid) -> None:
    """Cells with no rows are faint."""
    reach = max(np.abs(grid.effects[grid.rows > 0]).max(), 1e-300)
    image = axes.imshow(
        grid.effects, "RdBu_r", vmin=-reach, vmax=reach, aspect="auto", origin="lower",
        alpha=np.where(grid.rows > 0, 1, 0.3), interpolation="none",
    )  # fmt: skip
    sides = (axes.yaxis, grid.down), (axes.xaxis, grid.across)
    for name, (axis, labels) in zip(grid.names, sides, strict=True):
        ticks = np.linspace(0, len(labels) - 1, min(len(labels), 9)).round().astype(int).tolist()
        axis.set_ticks(ticks, [shorten(labels[tick].split(" to ")[0], 9) for tick in ticks])
        axis.set_label_text(shorten(name, 24))
    axes.tick_params(axis="x", labelrotation=90)
    figure.colorbar(image, label=shorten(grid.label, 24))


def _errors(levels: pl.DataFrame, output: str) -> Floats | None:
    """Half the width of the 95% band."""
    name = output.replace("effect", "error", 1)
    return 1.96 * levels[name].to_numpy() if name in levels else None


def plot_steps(steps: pl.DataFrame, label: str) -> Figure:
    """The `correlation` reached as each `column` is added."""
    steps = steps.head(_MOST_STEPS)
    names = [("+ " if i else "") + shorten(name, 36) for i, name in enumerate(steps["column"])]
    return correlation_bars(names, steps["correlation"].to_numpy(), label)


def _curve(axes: Axes, levels: pl.DataFrame, outputs: list[str]) -> None:
    """A numeric column's bins, evenly spaced so that a long tail cannot squash the rest."""
    bins = take_rows(levels, np.flatnonzero(levels["value"].is_not_null()))
    missing = take_rows(levels, np.flatnonzero(levels["level"] == MISSING))
    lines = [axes.plot(bins[output].to_numpy(), linewidth=1.6)[0] for output in outputs]
    for line, output in zip(lines, outputs, strict=True):
        if (half := _errors(bins, output)) is not None:
            low, high = bins[output].to_numpy() - half, bins[output].to_numpy() + half
            axes.fill_between(
                range(bins.height), low, high, color=line.get_color(), alpha=0.2, lw=0
            )
    rows = bins["rows"].to_numpy()  # along the foot, on a scale of their own
    axes.fill_between(
        range(bins.height), 0.12 * rows / rows.max(), step="mid", color=GREY, alpha=0.35, lw=0,
        transform=axes.get_xaxis_transform(),
    )  # fmt: skip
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
        commonest = np.argsort(-levels["share"].to_numpy(), kind="stable")[:_MOST_LEVELS]
        key = levels["value" if levels["value"].count() else outputs[0]].to_numpy()
        shown = take_rows(levels, commonest[np.argsort(key[commonest], kind="stable")])
    places = np.arange(shown.height)
    for output in outputs:
        middles = shown[output].to_numpy()
        [dots] = axes.plot(middles, places, "o", markersize=4.5)
        if (half := _errors(shown, output)) is not None:
            axes.hlines(places, middles - half, middles + half, dots.get_color(), linewidth=1)
    sizes = [f" ({rows:,.0f})" for rows in shown["rows"]] if "rows" in shown else [""] * len(places)
    names = [shorten(level, 18) + size for level, size in zip(shown["level"], sizes, strict=True)]
    axes.set_yticks(places, names)
    axes.set_ylim(shown.height - 0.4, -0.6)
    axes.locator_params(axis="x", nbins=4)
    axes.axvline(0, color=GREY, linewidth=0.6)
    hidden = levels.height - shown.height
    axes.set_xlabel(f"effect ({hidden} rarer levels not shown)" if hidden else "effect")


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
