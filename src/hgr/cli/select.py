"""`hgr select`."""

from pathlib import Path

from hgr.cli.inputs import ClusterOptions, TableOptions
from hgr.cli.modelling import Scores, describe_selection, finish_selection, open_source
from hgr.cli.options import Covariates, Json, Output, Size, Target, Threads, use_threads
from hgr.cli.output import note, print_json, say, write_csv
from hgr.cli.study import StudyOptions
from hgr.saved import save


def select(
    *paths: Path,
    target: Target = None,
    k: Size = None,
    covariates: Covariates = None,
    output: Output = None,
    scores: Scores = None,
    json: Json = False,
    threads: Threads = None,
    reading: TableOptions = TableOptions(),
    study: StudyOptions = StudyOptions(),
    cluster: ClusterOptions = ClusterOptions(),
) -> None:
    """Find the few columns or SNPs that predict a target.

    With -o, a name ending in .hgr gets the fitted model, and any other the selection as CSV.

    Parameters
    ----------
    paths
        A table, its saved counts, or genotype files.
    """
    use_threads(threads)
    with open_source(paths, target, output, scores, reading, study, cluster) as source:
        selection = source.select(target, k, covariates)
    finish_selection(selection, scores)
    if output is not None:
        if output.suffix == ".hgr":
            save(selection, output)
        else:
            write_csv([selection.to_frame()], output, "\t" if output.suffix == ".tsv" else ",")
        note(f"Wrote {output}.")
    if json:
        print_json(describe_selection(selection))
    else:
        say(repr(selection))
