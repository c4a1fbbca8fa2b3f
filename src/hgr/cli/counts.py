"""`hgr count`, `hgr schema` and `hgr merge`: a table's pairwise counts, without its rows."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from hgr.cli.options import (
    Json,
    Options,
)
from hgr.cli.output import check_output, note, show
from hgr.core.marginals import Marginals
from hgr.core.schema import MIN_ROWS, Schema
from hgr.counting.count import count_files
from hgr.counting.privacy import shareable
from hgr.counting.sites import join_schemas, schema_of
from hgr.errors import InputError
from hgr.io.options import ReadOptions
from hgr.io.paths import is_saved, table_files
from hgr.io.sources import load_counts
from hgr.saved import save

Saved = Annotated[Path, Parameter(name=["--output", "-o"], help="The .hgr file to write.")]
MinCount = Annotated[int, Parameter(help="Pool labels and bins of fewer rows. 1 keeps everything.")]


def count(
    *paths: Path,
    output: Saved,
    schema: Path | None = None,
    min_count: MinCount = MIN_ROWS,
    options: Options = Options(),
) -> None:
    """Save a table's pairwise counts, without its rows. Counts are not anonymous.

    Args:
        paths: The table: CSV, Parquet or workbook files, a folder or a glob.
        schema: Count under the levels and bins of this file from `hgr schema` or `hgr count`.
    """
    files = table_files(paths)
    check_output(output, [*files, *filter(None, [schema])])
    agreed = None if schema is None else schema_of(schema)
    counts = _count(files, agreed, min_count, options)
    if agreed is not None:
        _note_unlisted(counts)
    _save(counts, output, options.json)


def _count(files: list[Path], schema: Schema | None, min_count: int, options: Options) -> Marginals:
    """The files' marginals, as they are saved."""
    if is_saved(files[0]):
        raise InputError(f"{files[0]} is counted already: `hgr merge` adds such files.")
    reading = options.reading
    types = {reading.groups: "ignore"} if reading.groups else None
    if types:
        note(f"Counts cannot hold groups, so {reading.groups!r} is only left out.")
    with options.cluster.connect() as client:
        counts = count_files(
            files, reading, schema, reading.weights, types, client, min_count, reading.stream
        )
    if counts.n < min_count and not reading.weights:
        raise InputError(
            f"The counts of fewer than {min_count} rows would give those rows away; "
            "--min-count 1 saves them all the same."
        )
    return shareable(counts)


def _save(saved: Marginals | Schema, output: Path, json: bool) -> None:
    """Write the file and print what it holds."""
    save(saved, output)
    rows = {"n": saved.n} if isinstance(saved, Marginals) else {}
    facts = {"output": output, **rows, "columns": saved.names, "levels": saved.offsets[-1]}
    what = f"the counts of {rows['n']:,.0f} rows in" if rows else "the levels and bins of"
    show(f"Saved {what} {len(saved.names):,} columns to {output}.", facts, json)


def _note_unlisted(counts: Marginals) -> None:
    """Another spelling at this site would otherwise vanish into the pooled level."""
    others = counts.level_counts[counts.offsets[1:] - 2]
    pooled = [
        f"{column.name!r} ({rows:,.0f} of {counts.n:,.0f} rows)"
        for column, rows in zip(counts.schema, others, strict=True)
        if column.kind == "categorical" and rows
    ]
    if pooled:
        note(f"Labels that the schema lacks are pooled in {', '.join(pooled)}.")


def merge(*paths: Path, output: Saved, json: Json = False) -> None:
    """Add up counts that were saved under one schema.

    Args:
        paths: Files from `hgr count` or `hgr merge`, a folder of them, or a glob.
    """
    files = table_files(paths)
    check_output(output, files)
    if not is_saved(files[0]):
        raise InputError(f"{files[0]} is a table: `hgr count` makes the files that this adds up.")
    _save(load_counts(files, ReadOptions()), output, json)


def schema(
    *paths: Path,
    output: Saved,
    min_count: MinCount = MIN_ROWS,
    options: Options = Options(),
) -> None:
    """Save a table's levels and bins, with no counts, or join several sites' into one schema.

    Args:
        paths: A table, or the .hgr files that the sites made with this command.
    """
    files = table_files(paths)
    check_output(output, files)
    if is_saved(files[0]):
        found = join_schemas(files)
    else:
        found = _count(files, None, min_count, options).schema
    _save(found, output, options.json)
