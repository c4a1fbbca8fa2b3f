"""The options that several commands share."""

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
Raw = Annotated[bool, Parameter(help="Write text as it is, even where a spreadsheet would run it.")]
# `main` applies it.
Threads = Annotated[int | None, Parameter(help="How many threads to use. By default, every core.")]
