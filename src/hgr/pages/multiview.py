"""The page that `hgr common` writes."""

from typing import Any

import polars as pl

from hgr.base.arrays import Floats
from hgr.multiview.components import Components
from hgr.pages.page import Block, Section, render_page
from hgr.plots.multiview import plot_components, plot_scores

_TOP_VIEWS = 5


def common_report(
    name: str,
    summary: Components,
    scores: Floats | None,
    color: Any = None,
    columns: pl.DataFrame | None = None,
) -> str:
    """Components, the views and `columns` that carry them, and the rows' `scores` if given."""
    components: list[Block] = [
        _headline(summary),
        plot_components(summary),
        summary.to_frame(),
        "The held-out correlation is the mean correlation between the views' features, on rows "
        "left out of a second fit. The p-values are adjusted for the number of components.",
    ]
    leading = (
        summary.views_frame()
        .sort(pl.col("component").cast(pl.Enum(summary.names)), -pl.col("share"))
        .group_by("component", maintain_order=True)
        .head(_TOP_VIEWS)
    )
    about = (
        "A view's share is its part of the component. Explained is the squared correlation of "
        "its feature with the shared score."
    )
    sections = [
        Section("Components", components if summary.held_out.n else components[:-1]),
        Section("Leading views", [about, leading]),
    ]
    if columns is not None:
        about = "The standard deviation of what each column adds to its view's feature."
        sections.append(Section("Leading columns", [about, columns]))
    if scores is not None:
        sections.insert(1, Section("Scores", [plot_scores(scores, color)]))
    if summary.notes:
        sections.append(Section("Notes", [list(summary.notes)]))
    subtitle = f"{summary.n:,.0f} rows, {len(summary.views)} views"
    return render_page(f"Common features of {name}", subtitle, sections)


def _headline(summary: Components) -> str:
    if not summary.held_out.n:
        return "No rows were held out, so the components are not tested."
    real = int((summary.held_out.p_values < 0.05).sum())
    return f"The views agree on {real} of {len(summary.names)} components (p < 0.05)."
