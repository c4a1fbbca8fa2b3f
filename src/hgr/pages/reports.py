"""The pages on a table, a table of counts, a genetic study and common features."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from markupsafe import Markup

from hgr.base.arrays import Floats
from hgr.base.text import shorten
from hgr.pages.page import Block, Panel, Section, render_page, templates
from hgr.plots.association import (
    MOST_IN_PAGE,
    MOST_LABELLED,
    MOST_NUMBERED,
    clustered,
    plot_heat_map,
)
from hgr.plots.genome import plot_scan
from hgr.plots.multiview import plot_components, plot_scores

if TYPE_CHECKING:  # a page loads only the method that it is on
    from hgr.association.correlation import Correlation
    from hgr.association.matrix import Dependence
    from hgr.association.modes import Modes
    from hgr.genome.genotypes import Genotypes
    from hgr.genome.scan import GenomeScan
    from hgr.multiview.components import Components
    from hgr.selection.result import Selection

_PLOTTED_PAIRS = 8
_LISTED = 200
_LEADERS = 15
_TOP_VIEWS = 5


def table_page(name: str, found: Dependence, selection: Selection | None, credit: str = "") -> str:
    """The page: what depends on what, how, and which columns predict the target."""
    sections = [_overview(found), _strongest(found), _columns(found, selection)]
    if selection is not None:
        sections.insert(2, _prediction(selection))
    size = f"{found.total:,.10g} rows, {len(found.columns):,} columns. {credit}"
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
        "chance among this many pairs.",
        *found.notes,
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
    units = found.evidence.effects.sampling.units_named if found.evidence else ()
    for x, y in pairs.head(5000).select("x", "y").iter_rows():
        if all(sum(name in pair for pair in plotted) < 3 and name not in units for name in (x, y)):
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


def _prediction(selection: Selection) -> Section:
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


def _columns(found: Dependence, selection: Selection | None) -> Section:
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


def genome_page(genotypes: Genotypes, scan: GenomeScan, selection: Selection | None = None) -> str:
    """One offline HTML page on a trait."""
    notes = dict.fromkeys([*scan.notes, *(selection.notes if selection else ())])
    study = Section("People, SNPs and covariates", [list(notes)])
    sections = [_scan_section(scan, selection), study]
    if selection is not None:
        sections.insert(1, _selection_section(selection))
    source = f"{genotypes.files[0].name}: " if genotypes.files else ""
    subtitle = f"{source}{scan.n:,} people, {scan.n_tested:,} SNPs"
    return render_page(f"Genetics of {scan.target}", subtitle, sections)


def _scan_section(scan: GenomeScan, selection: Selection | None) -> Section:
    marked = [*map(str, selection.columns)] if selection else []
    rings = " Rings mark the selected SNPs." if marked else ""
    return Section(
        "One SNP at a time",
        [
            f"{scan.summary()}.",
            plot_scan(scan, marked),
            "Each SNP is tested as three unordered genotypes, after the covariates. The dashed "
            f"line is genome-wide significance; the grey band is where chance would lie.{rings}",
            scan.leaders(_LEADERS),
        ],
    )


def _selection_section(selection: Selection) -> Section:
    blocks: list[Block] = [selection.summary().rstrip(".") + "."]
    if selection.columns:
        snps = selection.to_frame()
        partners = snps.select("id", "partners").unique(maintain_order=True)
        blocks += [
            "The correlation is that of all the SNPs down to each row, in people left out of the "
            "fit. Effects are about the average, on the trait's scale, and the pattern is that of "
            "the minor allele.",
            snps.drop("partners"),
            selection.plot_effects(),
        ]
        if len(linked := partners.filter(partners["partners"] != "")):
            blocks += ["A partner in linkage, shown with its r², may as well be the cause.", linked]
    if len(selection.columns) > 1:
        blocks.append(selection.plot())
    return Section("SNPs that predict together", blocks)


def common_page(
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
