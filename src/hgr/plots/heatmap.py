"""The dependence matrix as a clustered heat map: a figure, or a table for the page."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from hgr.base.arrays import Floats, Ints
from hgr.base.stats import LEVEL
from hgr.base.text import shorten
from hgr.plots.charts import new_figure

if TYPE_CHECKING:
    from hgr.association.matrix import Dependence

MOST_LABELLED = 60
MOST_IN_PAGE = 250
MOST_NUMBERED = 20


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
