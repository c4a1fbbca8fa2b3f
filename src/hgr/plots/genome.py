"""Manhattan, QQ and regional plots."""

from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import betaincinv

from hgr.base.arrays import Floats, Ints
from hgr.base.fork import check_polars_threads
from hgr.base.stats import GENOME_WIDE
from hgr.base.text import shorten
from hgr.plots.charts import BLUE, GREY, INK, ORANGE, new_figure

if TYPE_CHECKING:
    from hgr.genome.scan import GenomeScan

_CELLS = (900, 250)  # points that share a cell of this grid would cover each other
_FEWEST_IN_REGION = 60
_P_LABEL = "−log₁₀ p"


def plot_scan(scan: "GenomeScan", marked: Collection[str] = ()) -> Figure:
    """The Manhattan plot, with the `marked` SNPs ringed, beside the QQ plot."""
    check_polars_threads()
    with new_figure(11, 3.4, layout=None) as figure:
        _manhattan(figure.add_axes((0.06, 0.15, 0.66, 0.75)), scan, marked)
        _quantiles(figure.add_axes((0.79, 0.15, 0.195, 0.75)), scan)
    return figure


def plot_strengths(variants: pl.DataFrame, strengths: Floats, title: str) -> Figure:
    """The standard deviation of each SNP's effect, along the genome."""
    check_polars_threads()
    with new_figure(9, 3.2) as figure:
        axes = figure.add_subplot()
        _dots(axes, variants, strengths, 1.1 * strengths.max() or 1)
        axes.set(ylabel="standard deviation of the effect", title=shorten(title, 60))
    return figure


def plot_region(scan: "GenomeScan", lead: int, near: Ints, r2: Floats) -> Figure:
    """The SNPs `near` a lead, as far out as they are linked with it, coloured by their `r2`."""
    positions, unit = scan.variants["position"].to_numpy() / 1e6, "position (Mb)"
    if positions[lead] > 0:
        near, r2 = near[positions[near] > 0], r2[positions[near] > 0]
    else:
        positions, unit = np.arange(len(positions), dtype=np.float64), "SNP, in the file's order"
    distances = np.abs(positions[near] - positions[lead])
    least = np.sort(distances)[min(_FEWEST_IN_REGION, len(near) - 1)]
    shown = np.flatnonzero(distances <= max(1.5 * distances[r2 >= 0.2].max(initial=0), least))
    shown = shown[np.argsort(r2[shown], kind="stable")]
    x, y, line = positions[near[shown]], scan.log10_p[near[shown]], -np.log10(GENOME_WIDE)
    with new_figure(5.4, 2.8) as figure:
        axes = figure.add_subplot()
        dots = axes.scatter(x, y, 14, r2[shown], cmap="viridis", vmin=0, vmax=1, rasterized=True)
        axes.plot(positions[lead], scan.log10_p[lead], "D", color=ORANGE, markersize=6)
        axes.axhline(line, color=ORANGE, linewidth=0.8, linestyle="--")
        axes.set(xlabel=unit, ylabel=_P_LABEL, ylim=(0, 1.1 * max(y.max(), line)))
        figure.colorbar(dots, label="r² with the lead")
    return figure


def _manhattan(axes: Axes, scan: "GenomeScan", marked: Collection[str]) -> None:
    y, line = scan.log10_p, -np.log10(GENOME_WIDE)
    tested = np.flatnonzero(np.isfinite(y))
    x = _dots(axes, scan.variants, y, 1.12 * max(y[tested].max(initial=0), line))
    axes.axhline(line, color=ORANGE, linewidth=0.8, linestyle="--")
    ringed = scan.variants["id"].is_in(list(marked)).arg_true().to_numpy()
    axes.plot(x[ringed], y[ringed], "o", color=ORANGE, markerfacecolor="none", markersize=6)
    if len(tested) and y[best := int(np.nanargmax(y))] > line:
        axes.annotate(
            shorten(scan.variants["id"][best]),
            (x[best], y[best]),
            xytext=(0, 5),
            textcoords="offset points",
            ha="center",
            color=INK,
            fontsize=8,
        )
    axes.set(ylabel=_P_LABEL, title=shorten(scan.target, 60))


def _dots(axes: Axes, variants: pl.DataFrame, y: Floats, top: float) -> Floats:
    """Draw a value for each SNP along the genome, and give their places on the axis."""
    x, chromosome, names, edges = _along_genome(variants)
    known = np.flatnonzero(np.isfinite(y))
    shown = known[_visible(x[known] / edges[-1], y[known] / top)]
    for parity, colour in enumerate((BLUE, "#92b4d8")):
        dots = shown[chromosome[shown] % 2 == parity]
        axes.plot(x[dots], y[dots], ".", color=colour, markersize=3.5, rasterized=True)
    labelled, free_from = [], -np.inf
    for position, centre in enumerate((edges[:-1] + edges[1:]) / 2):
        half_width = (0.005 * len(names[position]) + 0.002) * edges[-1]
        if centre - half_width >= free_from:
            labelled.append((centre, names[position]))
            free_from = centre + half_width
    axes.set_xticks(*zip(*labelled, strict=True), fontsize=8)
    axes.set(xlim=(-0.005 * edges[-1], 1.005 * edges[-1]), ylim=(0, top), xlabel="chromosome")
    return x


def _along_genome(variants: pl.DataFrame) -> tuple[Floats, Ints, list[str], Floats]:
    """Each SNP's place and chromosome, and the chromosomes' names and edges."""
    groups = variants.with_row_index().group_by("chromosome").agg("index").sort("chromosome")
    plain = groups["chromosome"].str.replace(r"(?i)^chr", "")
    groups = groups.with_columns(name=plain, number=plain.cast(pl.Int64, strict=False))
    groups = groups.sort("number", pl.col("name").str.len_chars(), "name", nulls_last=True)
    positions = variants["position"].to_numpy()
    x, chromosome = np.zeros(len(variants)), np.zeros(len(variants), np.int64)
    lengths = np.zeros(len(groups))
    for number, members in enumerate(groups["index"]):
        rows = members.to_numpy()
        placed = rows[positions[rows] > 0]
        chromosome[rows] = number
        if len(placed):  # a SNP of unknown position goes between its neighbours in the file
            x[rows] = np.interp(rows, placed, positions[placed]) - positions[placed].min()
            lengths[number] = x[rows].max()
    per_snp = max(lengths.sum(), 1) / len(variants)
    for number in np.flatnonzero(lengths == 0).tolist():
        rows = groups["index"][number].to_numpy()
        x[rows], lengths[number] = np.arange(len(rows)) * per_snp, len(rows) * per_snp
    edges = np.concatenate([[0], np.cumsum(lengths + 0.1 * lengths.mean())])
    return x + edges[chromosome], chromosome, [shorten(n, 8) for n in groups["name"]], edges


def _visible(x: Floats, y: Floats) -> Ints:
    """One point of each cell that has any, for coordinates from 0 to 1."""
    across, up = _CELLS
    occupant = np.full((across + 1) * (up + 1), -1)
    cells = (x * across).astype(np.int64) * (up + 1) + (y * up).astype(np.int64)
    occupant[cells] = np.arange(len(x))
    return occupant[occupant >= 0]


def _quantiles(axes: Axes, scan: "GenomeScan") -> None:
    observed = np.sort(scan.log10_p[np.isfinite(scan.log10_p)])[::-1]
    count = len(observed)
    if count:
        ranks = np.unique(np.geomspace(1, count, 1500).round().astype(np.int64))
        expected = -np.log10(ranks / (count + 1))
        few = ranks[np.unique(np.linspace(0, 1, 60) ** 2 * (len(ranks) - 1)).astype(np.int64)]
        band = [-np.log10(betaincinv(few, count + 1 - few, q)) for q in (0.025, 0.975)]
        axes.fill_between(-np.log10(few / (count + 1)), *band, color=GREY, alpha=0.3, linewidth=0)
        axes.plot([0, expected[0]], [0, expected[0]], color=GREY, linewidth=0.8)
        axes.plot(expected, observed[ranks - 1], ".", color=BLUE, markersize=3.5, rasterized=True)
    axes.set(xlabel=f"expected {_P_LABEL}", ylabel=f"observed {_P_LABEL}")
    axes.set(xlim=(0, None), ylim=(0, None), title=f"λ = {scan.inflation:.2f}")
