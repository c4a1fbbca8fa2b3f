"""`hgr report`."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import polars as pl
from cyclopts import Parameter

import hgr
from hgr.base.text import split_names
from hgr.cli.inputs import ClusterOptions, TableOptions, open_table
from hgr.cli.modelling import describe_selection
from hgr.cli.options import Covariates, Json, Size, Target, Threads, use_threads
from hgr.cli.output import check_output, note, print_json, say
from hgr.cli.study import StudyOptions, is_genotypes, open_genotypes
from hgr.data import CREDIT, PENGUINS
from hgr.errors import InputError
from hgr.io.atomic import atomic_write
from hgr.io.crosstabs import looks_like_counts, read_counts
from hgr.io.paths import table_files

_DEFAULT_OUTPUT = Path("report.html")
_OUR_MARK = b'<meta name="generator" content="hgr">'

# The page, the summary for the terminal, and the summary as JSON.
Findings = tuple[str, str, dict[str, Any]]


def report(
    *paths: Path,
    target: Target = None,
    k: Size = None,
    covariates: Covariates = None,
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    example: bool = False,
    counts: bool = False,
    json: Json = False,
    threads: Threads = None,
    reading: TableOptions = TableOptions(),
    study: StudyOptions = StudyOptions(),
    cluster: ClusterOptions = ClusterOptions(),
) -> None:
    """Show what depends on what, and which columns predict a target.

    Parameters
    ----------
    paths
        A table, its saved counts, or genotype files.
    output
        The page to write. By default, report.html.
    example
        Use the bundled table of penguins.
    counts
        The file is a table of counts, with row labels in its first column.
    """
    use_threads(threads)
    if example == bool(paths):
        raise InputError("Name a file to read, or pass --example, but not both.")
    if example:
        paths, target = (PENGUINS,), target or "species"
    output, names = output or _default_output(), split_names(covariates) or None
    if is_genotypes(paths):
        page, text, facts = _on_genotypes(paths, target, k, names, output, reading, study, cluster)
    else:
        study.refuse_for_tables()
        check_output(output, table_files(paths))
        if (k or names) and target is None:
            raise InputError("-k and --covariates need a --target to predict.")
        if counts and target is not None:
            raise InputError("A table of counts has no column to name as --target.")
        if counts:
            page, text, facts = _on_counts(paths[0], reading)
        else:
            page, text, facts = _on_table(paths, target, k, names, reading, cluster)
    with atomic_write(output) as file:
        file.write(page.encode())
    if json:
        print_json(facts)
    else:
        say(text)
    note(f"Wrote {output}.")


def _default_output() -> Path:
    if _DEFAULT_OUTPUT.is_file() and _OUR_MARK not in _DEFAULT_OUTPUT.read_bytes():
        raise InputError(f"{_DEFAULT_OUTPUT} exists and is not an hgr report: name a file with -o.")
    return _DEFAULT_OUTPUT


def _on_table(
    paths: tuple[Path, ...],
    target: str | None,
    k: int | None,
    covariates: list[str] | None,
    reading: TableOptions,
    cluster: ClusterOptions,
) -> Findings:
    table = open_table(paths, reading, cluster)
    if target is None and isinstance(table.data, pl.DataFrame) and looks_like_counts(table.data):
        note(f"{table.name} is read as one case a row. If its cells are counts, pass --counts.")
    data: Any = table.data
    selection = None
    if target is not None:
        selection = hgr.select(
            data, target, k, covariates, weights=table.weights, types=table.types
        )
    found = hgr.dependence(data, weights=table.weights, types=table.types)
    from hgr.pages.table import table_page

    page = table_page(table.name, found, selection, CREDIT if paths == (PENGUINS,) else "")
    text = f"{table.name}: {found.source.n:,.10g} rows, {len(found.columns):,} columns\n\n{found!r}"
    facts = {
        "n": found.source.n,
        "columns": found.columns,
        "pairs": found.to_frame(significant=True),
        "left_out": found.reasons,
        "selection": selection and describe_selection(selection),
    }
    return page, f"{text}\n\n{selection!r}" if selection else text, facts


def _on_counts(path: Path, reading: TableOptions) -> Findings:
    from hgr.pages.table import counts_page

    modes = hgr.modes(read_counts(path, reading))
    cells, estimate = modes.table.counts, None
    facts: dict[str, Any] = {"n": modes.table.n, "singular_values": modes.singular_values}
    text = repr(modes)
    if not (cells % 1).any():  # shares and probabilities are no sample
        kinds = {"x": "categorical", "y": "categorical"}
        estimate = hgr.correlation(*np.nonzero(cells), weights=cells[cells > 0], types=kinds)
        facts |= {
            "correlation": estimate.value,
            "interval": estimate.interval,
            "p_value": estimate.p_value,
        }
        text += f"\n{estimate!r}"
    return counts_page(path.name, modes, estimate), text, facts


def _on_genotypes(
    paths: tuple[Path, ...],
    target: str | None,
    k: int | None,
    covariates: list[str] | None,
    output: Path,
    reading: TableOptions,
    study: StudyOptions,
    cluster: ClusterOptions,
) -> Findings:
    from hgr.genome.scan import scan_genotypes
    from hgr.pages.genome import genome_page

    genotypes = open_genotypes(paths, study, reading)
    check_output(output, genotypes.files)
    scan = scan_genotypes(genotypes, target, covariates)
    with cluster.connect() as client:
        selection = hgr.select(genotypes, target, k, covariates, client=client)
    facts = {"n": scan.n, "inflation": scan.inflation, "selection": describe_selection(selection)}
    return genome_page(genotypes, scan, selection), f"{scan.summary()}\n\n{selection!r}", facts
