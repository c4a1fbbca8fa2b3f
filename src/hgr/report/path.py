"""The picture of a lasso path."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from hgr.report.charts import GREY, new_figure

if TYPE_CHECKING:
    from hgr.renyi.path import LassoPath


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
        figure.legend(lines, path.features[:named], loc="outside right upper")
    return figure
