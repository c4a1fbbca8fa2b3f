"""The report on a genetic study: who was kept, the scan, and the SNPs that predict the trait."""

from hgr.genome.genotypes import Genotypes
from hgr.genome.scan import GenomeScan
from hgr.pages.page import Block, Section, render_page
from hgr.plots.genome import plot_scan
from hgr.selection.result import Selection

_LEADERS = 15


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
