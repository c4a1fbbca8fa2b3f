"""`hgr merge`: the sum of several sites' counts."""

from pathlib import Path

from hgr.cli.count import Saved, save_and_tell
from hgr.cli.inputs import load_counts
from hgr.cli.options import Json
from hgr.cli.output import check_output
from hgr.io.paths import table_files


def merge(*paths: Path, output: Saved, json: Json = False) -> None:
    """Add up counts that were saved under one schema.

    Parameters
    ----------
    paths
        Files from `hgr count` or `hgr merge`, a folder of them, or a glob.
    """
    files = table_files(paths)
    check_output(output, files)
    save_and_tell(load_counts(files), output, json)
