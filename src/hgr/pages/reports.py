"""The pages on a table of counts, a genetic study and common features."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import polars as pl

from hgr.base.arrays import Floats
from hgr.pages.page import Block, Panel, Section, render_page
from hgr.plots.genome import plot_scan
from hgr.plots.multiview import plot_components, plot_scores

if TYPE_CHECKING:  # a page loads only the method that it is on
    from hgr.association.correlation import Correlation
    from hgr.association.modes import Modes
    from hgr.genome.genotypes import Genotypes
    from hgr.genome.scan import GenomeScan
    from hgr.multiview.components import Components
    from hgr.selection.result import Selection

_LEADERS = 15
_TOP_VIEWS = 5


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
    loci = scan.loci(top=_LEADERS).select("id", "chromosome", "snps", "pattern")
    regions = [
        Panel(
            f"{lead}, chromosome {chromosome}",
            scan.plot_locus(lead),
            f"Significant SNPs: {count:,}." + f" Pattern: {pattern}." * bool(pattern),
        )
        for lead, chromosome, count, pattern in loci.iter_rows()
    ]
    return Section(
        "One SNP at a time",
        [
            f"{scan.summary()}.",
            plot_scan(scan, marked),
            "Each SNP is tested as three unordered genotypes, after the covariates. The dashed "
            f"line is genome-wide significance; the grey band is where chance would lie.{rings}",
            "Each row is a locus, shown by its lead SNP. The effect, beta, is that of a copy of "
            "a1, in log odds for cases, and the pattern is that of the minor allele.",
            scan.leaders(_LEADERS),
            *[regions] * bool(regions),
        ],
    )


def _selection_section(selection: Selection) -> Section:
    blocks: list[Block] = [selection.summary().rstrip(".") + "."]
    if selection.columns:
        snps = selection.to_frame()
        sets = snps.select("id", "credible_set").unique(maintain_order=True)
        blocks += [
            "The correlation is that of all the SNPs down to each row, in people left out of the "
            "fit. Effects are about the average, on the trait's scale, and the pattern is that of "
            "the minor allele.",
            snps.drop("credible_set"),
            selection.plot_effects(),
        ]
        blocks += ["A credible set holds the cause of its signal with 95% probability.", sets]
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
