"""`hgr merge`: the sum of several sites' counts."""

from pathlib import Path

from hgr.cli.count import Saved, save_and_tell
from hgr.cli.options import Json
from hgr.cli.output import check_output
from hgr.errors import InputError
from hgr.io.agreement import load_counts
from hgr.io.options import ReadOptions
from hgr.io.paths import is_saved, table_files


def merge(*paths: Path, output: Saved, json: Json = False) -> None:
    """Add up counts that were saved under one schema.

    Parameters
    ----------
    paths
        Files from `hgr count` or `hgr merge`, a folder of them, or a glob.
    """
    files = table_files(paths)
    check_output(output, files)
    if not is_saved(files[0]):
        raise InputError(f"{files[0]} is a table: `hgr count` makes the files that this adds up.")
    save_and_tell(load_counts(files, ReadOptions()), output, json)
