"""Pairwise counts from wherever a table lies."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack, cast

import polars as pl

from hgr.cluster import Client
from hgr.core.encoding import Types, Weights, encode, read_types
from hgr.core.frames import TableLike, as_table
from hgr.core.marginals import Marginals
from hgr.core.schema import MIN_ROWS, Schema
from hgr.counting.passes import count_parts
from hgr.counting.privacy import Fitter
from hgr.counting.sites import HasSchema, schema_of
from hgr.errors import InputError
from hgr.io.options import ReadKeywords, ReadOptions
from hgr.io.parts import LazyPart, parts_of
from hgr.io.paths import Paths, is_saved, table_files
from hgr.io.sources import load_counts, names_files
from hgr.io.tables import is_large, read_files


def marginals(
    data: TableLike | Marginals | Paths,
    schema: HasSchema | None = None,
    *,
    weights: Weights = None,
    types: Types | None = None,
    client: Client | None = None,
    min_count: int = MIN_ROWS,
    **options: Unpack[ReadKeywords],
) -> Marginals:
    """Count every pair of levels. Files and lazy frames are read in bounded memory.

    Parameters
    ----------
    data
        A frame or an array; a polars LazyFrame; or a file, folder, glob or list of files.
    schema
        Levels and bins to count under, so that results add: a schema, marginals or a saved file.
    weights
        A column's name, or for data in memory one number a row.
    types
        How to read the named columns: "numeric", "categorical" or "ignore".
    client
        A Dask client whose workers count the files' parts.
    min_count
        `hgr.save` pools labels and bins of fewer rows, and leaves out identifiers. 1 keeps all.
    options
        As for `read_table`.
    """
    given = None if schema is None else schema_of(schema)
    if names_files(data):
        files, reading = table_files(data), ReadOptions(**options)
        if not is_saved(files[0]):
            return count_files(files, reading, given, weights, types, client, min_count)
        data = load_counts(files, reading)
    elif options:
        raise InputError(f"`{next(iter(options))}` applies to files, and this data is not one.")
    if isinstance(data, Marginals):
        if given not in (None, data.schema) or weights is not None or types:
            raise InputError("These marginals are counted already: count the rows again instead.")
        return data
    if isinstance(data, pl.LazyFrame) and isinstance(weights, str | None):
        return count_parts([LazyPart(data)], given, weights, lambda _: types, client, min_count)
    table = as_table(cast(TableLike, data))
    fitter = Fitter(read_types(table, types), min_count)
    design = encode(table, given, weights, types, fit=fitter)
    return Marginals.of(design)


def count_files(
    files: list[Path],
    options: ReadOptions,
    schema: Schema | None = None,
    weights: Weights = None,
    types: Types | None = None,
    client: Client | None = None,
    min_count: int = MIN_ROWS,
    stream: bool | None = None,
) -> Marginals:
    """The files' marginals. They are streamed if `stream`, and by default if they are large."""
    options = options.with_types(types or {}).as_for(schema)
    if schema is not None and not options.columns:  # other columns need not even be readable
        options = replace(options, columns=schema.names)
    options = options.keeping(weights)
    if stream is None:
        large = client is not None or is_large(files, options, share=0.1)
        stream = large and isinstance(weights, str | None)
    if not stream:
        table = read_files(files, options, schema).table()
        kinds = options.types(table.names)
        return marginals(table, schema, weights=weights, types=kinds, min_count=min_count)
    parts = parts_of(files, options, schema, client)
    return count_parts(parts, schema, cast(str | None, weights), options.types, client, min_count)
