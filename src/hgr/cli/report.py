"""`hgr report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from cyclopts import Parameter

import hgr
from hgr.cli.options import (
    Size,
    TableOptions,
    TargetOptions,
    open_source,
)
from hgr.cli.output import check_output, note, show, write_page
from hgr.core.frames import Table
from hgr.data import CREDIT, PENGUINS
from hgr.errors import InputError
from hgr.genome.genotypes import Genotypes
from hgr.io.paths import table_files
from hgr.io.tables import looks_like_counts, read_counts

if TYPE_CHECKING:
    from hgr.pages.report import Report

_DEFAULT_OUTPUT = Path("report.html")
_OUR_MARK = b'<meta name="generator" content="hgr">'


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
            data, credit = source.data, CREDIT if example else ""
            if target is None and not isinstance(data, Genotypes) and (k or names):
                raise InputError("-k and --covariates need a --target to predict.")
            if target is None and isinstance(data, Table) and looks_like_counts(data):
                note(
                    f"{source.name} is read as a case a row. For a table of counts, pass --counts."
                )
            found = hgr.report(
                data, target, k, names, title=source.name, credit=credit, **source.options
            )
        page, text, facts = found.html, repr(found), _describe(found)
    write_page(page, output)
    show(text, facts, options.json)
    note(f"Wrote {output}.")


def _default_output() -> Path:
    if _DEFAULT_OUTPUT.is_file() and _OUR_MARK not in _DEFAULT_OUTPUT.read_bytes():
        raise InputError(f"{_DEFAULT_OUTPUT} exists and is not an hgr report: name a file with -o.")
    return _DEFAULT_OUTPUT


def _on_counts(path: Path, reading: TableOptions) -> tuple[str, str, dict[str, Any]]:
    """The page, the summary for the terminal, and the summary as JSON."""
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


def _describe(found: "Report") -> dict[str, object]:
    """A report as JSON."""
    facts: dict[str, object] = {"findings": [finding.to_dict() for finding in found.findings]}
    if found.scan is not None:
        facts |= {"n": found.scan.n, "inflation": found.scan.inflation}
    if pairs := found.dependence:
        facts |= {
            "n": pairs.total,
            "columns": pairs.columns,
            "edges": found.graph.to_frame() if found.graph else [],
            "pairs": pairs.to_frame(significant=True),
            "left_out": pairs.left_out,
            "notes": pairs.notes,
        }
    if found.selection is None:
        return facts | {"selection": None}
    from hgr.cli.select import describe_selection  # which loads every model

    return facts | {"selection": describe_selection(found.selection)}
