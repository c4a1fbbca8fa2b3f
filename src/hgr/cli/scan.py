"""`hgr scan`: each column or SNP against a target, one at a time."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import hgr
from hgr.association.scan import Scan
from hgr.base.text import split_names, text_table
from hgr.cli.inputs import ClusterOptions, StudyOptions, TableOptions, open_source
from hgr.cli.options import Covariates, Json, Output, Raw, Target, Threads
from hgr.cli.output import note, print_json, say, write_csv
from hgr.errors import InputError
from hgr.genome.genotypes import Genotypes
from hgr.io.archive import atomic_write
from hgr.io.paths import is_genotypes

_SHOWN = 20
_PICTURES = (".png", ".svg", ".pdf")


def scan(
    *paths: Path,
    target: Target = None,
    k: Annotated[int | None, Parameter(name="-k")] = None,
    covariates: Covariates = None,
    output: Output = None,
    plot: Path | None = None,
    raw: Raw = False,
    json: Json = False,
    threads: Threads = None,
    reading: TableOptions = TableOptions(),
    study: StudyOptions = StudyOptions(),
    cluster: ClusterOptions = ClusterOptions(),
) -> None:
    """Test each column or SNP against a target, one at a time.

    With -o, every result is written as CSV (tab-separated for .tsv); for genotypes, a name ending
    in .html gets a page with the plots.

    Parameters
    ----------
    paths
        A table, its saved counts, or genotype files.
    k
        How many of the strongest to print. By default 20, or all of them with --json.
    plot
        A .png, .svg or .pdf to draw in: for genotypes, the Manhattan and QQ plots.
    """
    if k is not None and k < 1:
        raise InputError(f"-k must be at least 1, not {k}.")
    if plot is not None and plot.suffix.lower() not in _PICTURES:
        raise InputError(f"--plot takes a name ending in .png, .svg or .pdf, not {plot}.")
    if output is not None and output.suffix.lower() in _PICTURES:
        raise InputError(f"-o writes the results as text: draw with --plot {output}.")
    names = split_names(covariates) or None
    page = output if output is not None and output.suffix.lower() == ".html" else None
    if cluster != ClusterOptions() and is_genotypes(paths):
        raise InputError("A scan of genotypes is one pass on this machine, and takes no cluster.")
    with open_source(paths, (output, plot), reading, cluster, study) as source:
        data = source.data
        if target is None and not isinstance(data, Genotypes):
            raise InputError("Name the column to test against with --target.")
        if page is not None and not isinstance(data, Genotypes):
            raise InputError("For a page on a table, run `hgr report` with --target.")
        result = hgr.scan(data, target, names, **source.options)
    for sentence in result.notes:
        note(sentence)
    facts: dict[str, object] = {"notes": result.notes}
    if isinstance(result, Scan):
        rows = result.to_frame()[:k]
    else:
        facts |= {"n": result.n, "inflation": result.inflation}
        rows = result.to_frame(k) if json else result.leaders(k or _SHOWN)
        if page is not None and isinstance(data, Genotypes):
            from hgr.pages.genome import genome_page

            with atomic_write(page) as file:
                file.write(genome_page(data, result).encode())
    if output is not None and page is None:
        write_csv(result.to_frame().iter_slices(100_000), output, raw)
    if plot is not None:
        with atomic_write(plot) as file:
            result.plot().savefig(file, format=plot.suffix[1:].lower(), dpi=150)
    for path in filter(None, (output, plot)):
        note(f"Wrote {path}.")
    if json:
        print_json({"target": result.target, **facts, "results": rows})
    else:
        say(f"{result.summary()}\n{text_table(rows, k or _SHOWN)}")
