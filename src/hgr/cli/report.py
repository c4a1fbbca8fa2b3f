"""`hgr report`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from cyclopts import Parameter

import hgr
from hgr.cli.options import (
    Size,
    Source,
    TableOptions,
    TargetOptions,
    open_source,
)
from hgr.cli.output import check_output, note, show, write_page
from hgr.cli.select import describe_selection
from hgr.core.frames import Table
from hgr.data import CREDIT, PENGUINS
from hgr.errors import InputError
from hgr.genome.genotypes import Genotypes
from hgr.io.paths import table_files
from hgr.io.tables import looks_like_counts, read_counts
from hgr.selection.result import Selection

_DEFAULT_OUTPUT = Path("report.html")
_OUR_MARK = b'<meta name="generator" content="hgr">'

# The page, the summary for the terminal, and the summary as JSON.
Findings = tuple[str, str, dict[str, Any]]


def report(
    *paths: Path,
    options: TargetOptions = TargetOptions(),
    k: Size = None,
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    example: bool = False,
    counts: bool = False,
) -> None:
    """Show what depends on what, and which columns predict a target.

    Args:
        paths: A table, its saved counts, or genotype files.
        output: The page to write. By default, report.html.
        example: Use the bundled table of penguins.
        counts: The file is a table of counts, with row labels in its first column.
    """
    if example == bool(paths):
        raise InputError("Name a file to read, or pass --example, but not both.")
    output, target, names = output or _default_output(), options.target, options.adjusted_for
    if example:
        paths, target = (PENGUINS,), target or "species"
    if counts:
        if target is not None or k or names:
            raise InputError("A table of counts has no column to name as --target.")
        options.study.refuse_for_tables()
        check_output(output, table_files(paths))
        page, text, facts = _on_counts(paths[0], options.reading)
    else:
        with open_source(paths, [output], options) as source:
            selection = None
            if target is not None or isinstance(source.data, Genotypes):
                selection = hgr.select(source.data, target, k, names, **source.options)
            elif k or names:
                raise InputError("-k and --covariates need a --target to predict.")
            if isinstance(source.data, Genotypes) and selection is not None:
                page, text, facts = _on_genotypes(source.data, target, names, selection)
            else:
                page, text, facts = _on_table(source, selection, CREDIT if example else "")
    write_page(page, output)
    show(text, facts, options.json)
    note(f"Wrote {output}.")


def _default_output() -> Path:
    if _DEFAULT_OUTPUT.is_file() and _OUR_MARK not in _DEFAULT_OUTPUT.read_bytes():
        raise InputError(f"{_DEFAULT_OUTPUT} exists and is not an hgr report: name a file with -o.")
    return _DEFAULT_OUTPUT


def _on_table(source: Source, selection: Selection | None, credit: str) -> Findings:
    from hgr.pages.reports import table_page

    if selection is None and isinstance(source.data, Table) and looks_like_counts(source.data):
        note(f"{source.name} is read as one case a row. If its cells are counts, pass --counts.")
    found = hgr.dependence(source.data, **source.options)
    text = f"{source.name}: {found.total:,.10g} rows, {len(found.columns):,} columns"
    text += f"\n\n{found!r}"
    facts = {
        "n": found.total,
        "columns": found.columns,
        "pairs": found.to_frame(significant=True),
        "left_out": found.left_out,
        "notes": found.notes,
        "selection": selection and describe_selection(selection),
    }
    if selection:
        own = tuple(said for said in selection.notes if said not in found.notes)
        text += f"\n\n{replace(selection, notes=own)!r}"
    page = table_page(source.name, found, selection, credit)
    return page, text, facts


def _on_counts(path: Path, reading: TableOptions) -> Findings:
    from hgr.pages.reports import counts_page

    modes = hgr.modes(read_counts(path, reading))
    cells, estimate = modes.table.counts, None
    facts: dict[str, Any] = {"n": modes.table.n, "singular_values": modes.singular_values}
    text = repr(modes)
    if not (cells % 1).any():  # shares and probabilities are no sample
        kinds = {"x": "categorical", "y": "categorical"}
        estimate = hgr.correlation(
            *np.nonzero(cells), weights=cells[cells > 0], groups=False, types=kinds
        )
        facts["correlation"] = estimate.value
        facts |= {"interval": estimate.interval, "p_value": estimate.p_value}
        text += f"\n{estimate!r}"
    return counts_page(path.name, modes, estimate), text, facts


def _on_genotypes(
    genotypes: Genotypes, target: str | None, covariates: list[str] | None, selection: Selection
) -> Findings:
    from hgr.genome.scan import GenomeScan
    from hgr.pages.reports import genome_page

    scan = hgr.scan(genotypes, target, covariates)
    assert isinstance(scan, GenomeScan)
    facts = {"n": scan.n, "inflation": scan.inflation, "selection": describe_selection(selection)}
    return genome_page(genotypes, scan, selection), f"{scan.summary()}\n\n{selection!r}", facts
