"""`hgr scan`: each column or SNP against a target, one at a time."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import hgr
from hgr.association.scan import Scan
from hgr.base.text import text_table
from hgr.cli.options import (
    ClusterOptions,
    Output,
    Raw,
    TargetOptions,
    open_source,
)
from hgr.cli.output import note, show, write_csv, write_page
from hgr.errors import InputError
from hgr.genome.genotypes import Genotypes
from hgr.io.archive import atomic_write
from hgr.io.paths import is_genotypes

_SHOWN = 20
_PICTURES = (".png", ".svg", ".pdf")


def scan(
    *paths: Path,
    options: TargetOptions = TargetOptions(),
    k: Annotated[int | None, Parameter(name="-k")] = None,
    output: Output = None,
    plot: Path | None = None,
    raw: Raw = False,
) -> None:
    """Test each column or SNP against a target, one at a time.

    With -o, every result is written as CSV (tab-separated for .tsv); for genotypes, a name ending
    in .html gets a page with the plots.

    Args:
        paths: A table, its saved counts, or genotype files.
        k: How many of the strongest to print. By default 20, or all of them with --json.
        plot: A .png, .svg or .pdf to draw in: for genotypes, the Manhattan and QQ plots.
    """
    if k is not None and k < 1:
        raise InputError(f"-k must be at least 1, not {k}.")
    if plot is not None and plot.suffix.lower() not in _PICTURES:
        raise InputError(f"--plot takes a name ending in .png, .svg or .pdf, not {plot}.")
    if output is not None and output.suffix.lower() in _PICTURES:
        raise InputError(f"-o writes the results as text: draw with --plot {output}.")
    page = output if output is not None and output.suffix.lower() == ".html" else None
    if options.cluster != ClusterOptions() and is_genotypes(paths):
        raise InputError("A scan of genotypes is one pass on this machine, and takes no cluster.")
    with open_source(paths, (output, plot), options) as source:
        data, target = source.data, options.target
        if target is None and not isinstance(data, Genotypes):
            raise InputError("Name the column to test against with --target.")
        if page is not None and not isinstance(data, Genotypes):
            raise InputError("For a page on a table, run `hgr report` with --target.")
        result = hgr.scan(data, target, options.adjusted_for, **source.options)
    note(*result.notes)
    facts: dict[str, object] = {"target": result.target, "notes": result.notes}
    if isinstance(result, Scan):
        rows = result.to_frame()[:k]
    else:
        facts |= {"n": result.n, "inflation": result.inflation}
        rows = result.to_frame(k) if options.json else result.leaders(k or _SHOWN)
        if page is not None and isinstance(data, Genotypes):
            from hgr.pages.reports import genome_page

            write_page(genome_page(data, result), page)
    if output is not None and page is None:
        write_csv(result.to_frame().iter_slices(100_000), output, raw)
    if plot is not None:
        with atomic_write(plot) as file:
            result.plot().savefig(file, format=plot.suffix[1:].lower(), dpi=150)
    note(*(f"Wrote {path}." for path in (output, plot) if path))
    text = f"{result.summary()}\n{text_table(rows, k or _SHOWN)}"
    show(text, facts | {"results": rows}, options.json)
