"""`hgr schema`: the levels and bins under which several sites count."""

from pathlib import Path

from hgr.cli.count import MinCount, Saved, count_table, save_and_tell
from hgr.cli.inputs import ClusterOptions, TableOptions
from hgr.cli.options import Json, Threads, use_threads
from hgr.cli.output import check_output
from hgr.io.agreement import join_schemas
from hgr.io.paths import is_saved, table_files
from hgr.io.privacy import MIN_COUNT


def schema(
    *paths: Path,
    output: Saved,
    min_count: MinCount = MIN_COUNT,
    json: Json = False,
    threads: Threads = None,
    reading: TableOptions = TableOptions(),
    cluster: ClusterOptions = ClusterOptions(),
) -> None:
    """Save a table's levels and bins, with no counts, or join several sites' into one schema.

    Parameters
    ----------
    paths
        A table, or the .hgr files that the sites made with this command.
    """
    use_threads(threads)
    files = table_files(paths)
    check_output(output, files)
    if is_saved(files[0]):
        found = join_schemas(files)
    else:
        found = count_table(files, None, min_count, reading, cluster).schema
    save_and_tell(found, output, json)
