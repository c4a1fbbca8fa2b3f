"""`hgr graph`: the direct links among a table's columns."""

from pathlib import Path

import hgr
from hgr.cli.options import Options, Output, Raw, open_source
from hgr.cli.output import check_picture, note, show, write_csv, write_page, write_picture
from hgr.errors import InputError


def graph(
    *paths: Path,
    options: Options = Options(),
    output: Output = None,
    plot: Path | None = None,
    min_strength: float | None = None,
    raw: Raw = False,
) -> None:
    """Find the pairs of columns whose relation the other columns do not explain.

    With -o, the links are written as CSV (tab-separated for .tsv), or as GraphML for .graphml.

    Args:
        paths: A table, or its saved counts.
        plot: A .png, .svg or .pdf to draw the graph in.
        min_strength: Leave out weaker links. By default 0.03, and at most three links a column.
    """
    check_picture(plot, output)
    if output is not None and output.suffix.lower() == ".html":
        raise InputError("For a page with the graph, run `hgr report`.")
    with open_source(paths, (output, plot), options) as source:
        found = hgr.graph(source.data, min_strength=min_strength, **source.options)
    if output is not None and output.suffix.lower() == ".graphml":
        write_page(found.to_graphml(), output)
    elif output is not None:
        write_csv([found.to_frame()], output, raw)
    if plot is not None:
        write_picture(found.plot(), plot)
    facts = {
        "columns": found.columns, "edges": found.to_frame(), "copies": found.copies,
        "left_out": found.left_out, "notes": found.notes,
    }  # fmt: skip
    show(repr(found), facts, options.json)
    note(*(f"Wrote {path}." for path in (output, plot) if path))
