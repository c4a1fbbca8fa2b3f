"""The `hgr` command. Each subcommand loads only when it is called."""

import atexit
import gc
import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter
from threadpoolctl import threadpool_limits

from hgr import __version__
from hgr.base.threads import set_threads
from hgr.cli.output import note
from hgr.errors import InputError, MissingExtraError

_COMMANDS = {  # module:function
    "report:report": "Show what depends on what, and which columns predict a target.",
    "graph:graph": "Find which columns depend on each other directly.",
    "select:select": "Find the few columns or SNPs that predict a target.",
    "scan:scan": "Test each column or SNP against a target, one at a time.",
    "select:fit": "Fit a model and save it.",
    "predict:predict": "Apply a saved model to new rows or another cohort.",
    "views:common": "Extract the features that several views share.",
    "counts:schema": "Agree on the levels and bins under which several sites count.",
    "counts:count": "Save a table's pairwise counts, without its rows.",
    "counts:merge": "Add up saved counts.",
}

app = App(
    name="hgr",
    help="Find what depends on what in a table or a genome, how, and which few columns matter.",
    version=__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
for _place, (_path, _summary) in enumerate(_COMMANDS.items()):
    app.command(f"hgr.cli.{_path}", name=_path.split(":")[1], help=_summary, sort_key=_place)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Whatever the user can mend ends in one sentence and exit code 2."""
    if arguments is None:  # collecting the libraries' objects took a quarter of a small command
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # redirected on Windows, it cannot hold χ²
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _use_threads(sys.argv[1:] if arguments is None else arguments)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(str(message))
            app(arguments, exit_on_error=False, print_error=False)
            sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has what it wanted
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (InputError, MissingExtraError, CycloptsError) as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.")
    except MemoryError:
        _fail("There is not enough memory for this input.")
    except KeyboardInterrupt:
        _fail("Interrupted.", 130)


def _use_threads(arguments: Sequence[str]) -> None:
    """Apply `--threads` before a command loads: polars and BLAS size their pools on import."""
    if given := re.search(r" --threads[ =](-?\d+) ", f" {' '.join(arguments)} "):
        set_threads(int(given[1]))
        if "polars" not in sys.modules:
            os.environ.update(POLARS_MAX_THREADS=given[1], OPENBLAS_NUM_THREADS=given[1])
        threadpool_limits(int(given[1]))


def _fail(message: str, code: int = 2) -> NoReturn:
    note(f"hgr: {message}")
    sys.exit(code)
