"""The options that several commands share."""

import os
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

Target = Annotated[
    str | None, Parameter(name=["--target", "-t"], help="The column or phenotype to predict.")
]
Size = Annotated[
    int | None,
    Parameter(name="-k", help="How many columns to select. By default, held-out rows decide."),
]
Covariates = Annotated[
    list[str] | None,
    Parameter(help="Columns to adjust for, with no penalty: a,b or the option repeated."),
]
Output = Annotated[Path | None, Parameter(name=["--output", "-o"], help="The file to write.")]
Json = Annotated[bool, Parameter(name="--json", help="Print the result as JSON.")]
Threads = Annotated[int | None, Parameter(help="How many threads to use. By default, every core.")]


def use_threads(threads: int | None) -> None:
    """Apply `--threads` to the kernels, linear algebra and polars."""
    if threads is not None:
        from threadpoolctl import threadpool_limits

        from hgr.core.threads import set_threads

        set_threads(threads)
        threadpool_limits(threads)
        # For the pools that have not started yet.
        os.environ.update(POLARS_MAX_THREADS=str(threads), OPENBLAS_NUM_THREADS=str(threads))


def split_names(given: list[str] | None) -> list[str] | None:
    """The names in an option that was repeated, or given as a,b."""
    return given and [name.strip() for names in given for name in names.split(",")]
