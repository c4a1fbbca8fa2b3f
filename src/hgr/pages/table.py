"""The reports on a table of rows, and on a table of counts."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from markupsafe import Markup

from hgr.association.correlation import Correlation
from hgr.association.matrix import Dependence
from hgr.association.modes import Modes
from hgr.base.text import shorten
from hgr.pages.page import Block, Panel, Section, render_page, templates
from hgr.plots.heatmap import MOST_IN_PAGE, MOST_LABELLED, MOST_NUMBERED, clustered, plot_heat_map

if TYPE_CHECKING:
    from hgr.selection.result import Selection

_PLOTTED_PAIRS = 8
_LISTED = 200


def table_page(
    name: str, found: Dependence, selection: "Selection | None", credit: str = ""
) -> str:
    """The page: what depends on what, how, and which columns predict the target."""
    sections = [_overview(found), _strongest(found), _columns(found, selection)]
    if selection is not None:
        sections.insert(2, _prediction(selection))
    size = f"{found.source.n:,.10g} rows, {len(found.columns):,} columns. {credit}"
    return render_page(name, size, sections)


def counts_page(name: str, modes: Modes, estimate: Correlation | None) -> str:
    """The correspondence analysis of a table of counts."""
    (down, across), n = modes.table.shape, modes.table.n
    heading = f"Modes of a {down:,} x {across:,} table, n = {n:,.10g}, χ² = {modes.chi_square:,.2f}"
    first: list[Block] = [
        "Rows that lie close have like profiles, and so have columns. A row and a column that lie "
        "the same way from the centre occur together more than chance would have them.",
        modes.plot(),
    ]
    if estimate is not None:
        first.insert(0, f"Read as a sample, the maximal correlation is {estimate.summary()}.")
    sections = [Section("Map", first), Section("Modes", [modes.to_frame(), modes.plot_scree()])]
    for title, points in (("Rows", modes.rows), ("Columns", modes.columns)):
        frame = points.to_frame()
        leading = [c for c in frame.columns if not c[-1].isdigit() or c.split()[-1] in ("1", "2")]
        sections.append(Section(title, [frame.select(leading)]))
    return render_page(name, heading, sections)


def _overview(found: Dependence) -> Section:
    usable = len(found.columns) - len(found.left_out)
    blocks: list[Block] = [
        f"{found.summary()} Maximal correlation is 0 for independent columns and 1 when some "
        "function of one equals some function of the other. A blank cell cannot be told from "
        "chance among this many pairs."
    ]
    if usable > MOST_LABELLED:
        which = f"the {MOST_IN_PAGE} most related" if usable > MOST_IN_PAGE else "the same"
        blocks += [
            plot_heat_map(found),
            f"Below are {which} columns by name. Point at a cell for its value.",
        ]
    return Section("What depends on what", [*blocks, _heat_table(found)])


def _strongest(found: Dependence) -> Section:
    pairs = found.to_frame(significant=True)
    if not pairs.height:
        return Section("Strongest pairs", ["No pair stands out from chance."])
    # One column with many near copies must not take every plot.
    plotted: list[tuple[str, str]] = []
    for x, y in pairs.head(5000).select("x", "y").iter_rows():
        if all(sum(name in pair for pair in plotted) < 3 for name in (x, y)):
            plotted.append((x, y))
        if len(plotted) == _PLOTTED_PAIRS:
            break
    panels = []
    for x, y in plotted:
        # Labels read best on the vertical axis.
        x, y = (y, x) if found.source.schema[x].kind == "categorical" else (x, y)
        pair = found.pair(x, y)
        panels.append(Panel(f"{x} and {y}", pair.plot(), pair.summary()))
    listed = f"The {_LISTED} strongest" if pairs.height > _LISTED else "All"
    return Section(
        "Strongest pairs",
        [
            "In each, the first panel is dark where rows are more common than chance. The others "
            "show f and g, the functions of the two columns that correlate best: values with like "
            "scores go together. Numbers are spaced by rank.",
            panels,
            f"{listed} of the related pairs, with their 95% intervals:",
            pairs.drop("p_value").head(_LISTED),
        ],
    )


def _prediction(selection: "Selection") -> Section:
    blocks: list[Block] = [selection.summary(), *selection.notes]
    if selection.features:
        how = "on rows left out of the fit" if selection.held_out else "corrected for the fit"
        blocks += [
            f"Each bar is the correlation of the target with all the columns down to it, {how}.",
            selection.plot(),
            "A column's effect is what its value adds to the predicted amount or probability.",
            selection.plot_effects(),
        ]
    return Section(f"What predicts {selection.target}", blocks)


def _columns(found: Dependence, selection: "Selection | None") -> Section:
    source, blocks = found.source, list[Block]()
    reasons = {**(selection.left_out if selection else {}), **found.left_out}
    if reasons:
        left_out = pl.DataFrame({"left out": [*map(str, reasons)], "why": list(reasons.values())})
        blocks += ["These columns were left out of the matrix or of the prediction:", left_out]
    counts = np.split(source.level_counts, source.offsets[1:-1])
    read = {
        "column": source.names,
        "read as": [f"{c.unit}s" if c.kind == "numeric" else "labels" for c in source.schema],
        "levels or bins": [
            None if c.identifier else np.count_nonzero(n[:-1])
            for c, n in zip(source.schema, counts, strict=True)
        ],
        "missing": [round(n[-1]) for n in counts],
    }
    blocks += [
        "How each column was read; --numeric and --categorical change it.",
        pl.DataFrame(read),
    ]
    return Section("Columns", blocks)


def _heat_table(found: Dependence) -> Markup:
    """A table whose labels stay in view while it scrolls."""
    names, values = clustered(found, MOST_IN_PAGE)
    table = templates().get_template("heatmap.html")
    short, numbers = [shorten(name, 28) for name in names], len(names) <= MOST_NUMBERED
    return Markup(table.render(names=names, short=short, values=values.tolist(), numbers=numbers))
