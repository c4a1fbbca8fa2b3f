"""`hgr scan`: each column or SNP against a target, one at a time."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import hgr
from hgr.base.text import split_names, text_table
from hgr.cli.inputs import ClusterOptions, TableOptions, open_table
from hgr.cli.options import Covariates, Json, Output, Target, Threads, use_threads
from hgr.cli.output import check_output, note, print_json, say, write_csv
from hgr.cli.study import StudyOptions, is_genotypes, open_genotypes
from hgr.errors import InputError
from hgr.io.atomic import atomic_write
from hgr.io.paths import table_files

_SHOWN = 20
_PICTURES = (".png", ".svg", ".pdf")


def scan(
    *paths: Path,
    target: Target = None,
    k: Annotated[int | None, Parameter(name="-k")] = None,
    covariates: Covariates = None,
    output: Output = None,
    plot: Path | None = None,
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
    use_threads(threads)
    if not paths:
        raise InputError("Name a table, saved counts or genotypes to read.")
    if k is not None and k < 1:
        raise InputError(f"-k must be at least 1, not {k}.")
    if plot is not None and plot.suffix.lower() not in _PICTURES:
        raise InputError(f"--plot takes a name ending in .png, .svg or .pdf, not {plot}.")
    if output is not None and output.suffix.lower() in _PICTURES:
        raise InputError(f"-o writes the results as text: draw with --plot {output}.")
    names = split_names(covariates) or None
    page = output if output is not None and output.suffix.lower() == ".html" else None
    result: Any
    if is_genotypes(paths):
        from hgr.genome.scan import scan_genotypes

        if cluster != ClusterOptions():
            raise InputError(
                "A scan of genotypes is one pass on this machine, and takes no cluster."
            )
        genotypes = open_genotypes(paths, study, reading)
        for path in (output, plot):
            check_output(path, genotypes.files)
        result = scan_genotypes(genotypes, target, names)
        for sentence in result.notes:
            note(sentence)
        if page is not None:
            from hgr.pages.genome import genome_page

            with atomic_write(page) as file:
                file.write(genome_page(genotypes, result).encode())
        facts = {"n": result.n, "inflation": result.inflation, "notes": result.notes}
        rows = result.to_frame(k) if json else result.leaders(k or _SHOWN)
        heading = result.summary()
    else:
        study.refuse_for_tables()
        if target is None:
            raise InputError("Name the column to test against with --target.")
        if page is not None:
            raise InputError("For a page on a table, run `hgr report` with --target.")
        for path in (output, plot):
            check_output(path, table_files(paths))
        table = open_table(paths, reading, cluster)
        result = hgr.scan(table.data, target, names, weights=table.weights, types=table.types)
        facts, rows = {}, result.to_frame()[:k]
        heading = repr(result).partition("\n")[0]

    if output is not None and page is None:
        parts = result.to_frame().iter_slices(100_000)
        write_csv(parts, output, "\t" if output.suffix == ".tsv" else ",")
    if plot is not None:
        with atomic_write(plot) as file:
            result.plot().savefig(file, format=plot.suffix[1:].lower(), dpi=150)
    for path in filter(None, (output, plot)):
        note(f"Wrote {path}.")
    if json:
        print_json({"target": result.target, **facts, "results": rows})
    else:
        say(f"{heading}\n{text_table(rows, k or _SHOWN)}")
