"""Figures in one style, made without pyplot so that no global state or window is touched."""

import io
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from hgr.base.arrays import Floats

BLUE, ORANGE, GREY, INK = "#2166ac", "#d95f02", "#9aa3ad", "#1c2430"

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a label with two `$` is not a formula
    "svg.fonttype": "none",  # text stays text, in the reader's fonts
    "svg.hashsalt": "hgr",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.prop_cycle": cycler(
        color=[BLUE, ORANGE, "#1b9e77", "#7570b3", "#e7298a", "#66a61e", "#e6ab02", "#666666"]
    ),
    "legend.frameon": False,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
}
_STYLE_LOCK = threading.RLock()  # matplotlib's settings belong to the whole process


class Chart(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_svg_(self) -> str:
        return to_svg(self)


@contextmanager
def new_figure(width: float, height: float, layout: Any = "constrained") -> Iterator[Figure]:
    """A figure, in inches. Draw inside the block: the style applies to what is made there."""
    with _STYLE_LOCK, mpl.rc_context(_STYLE):
        yield Chart(figsize=(width, height), layout=layout)


def correlation_bars(names: list[str], values: Floats, label: str) -> Figure:
    """A labelled bar for each name, from the top down."""
    with new_figure(6.5, 0.8 + 0.24 * max(len(names), 2)) as figure:
        axes = figure.add_subplot()
        bars = axes.barh(range(len(names)), values, 0.65, color=BLUE)
        axes.bar_label(bars, fmt="%.3f", padding=3)
        axes.set_yticks(range(len(names)), names)
        axes.set(xlim=(0, 1.08), ylim=(max(len(names), 1) - 0.4, -0.6), xlabel=label)
    return figure


def to_svg(figure: Figure) -> str:
    """An `<svg>` element for a page."""
    text = io.StringIO()
    with _STYLE_LOCK, mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the glyphs
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    svg = text.getvalue()
    # matplotlib's style element would apply to the whole page.
    return re.sub(r"<style.*?</style>", "", svg[svg.index("<svg") :], count=1, flags=re.DOTALL)
