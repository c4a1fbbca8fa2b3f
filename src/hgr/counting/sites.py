"""Several sites: one schema from those that each fitted alone, and the sum of their counts."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from hgr.core.frames import Numbers
from hgr.core.marginals import Marginals
from hgr.core.schema import Column, Schema, fit_column, label_order, spelling, tally
from hgr.counting.privacy import shareable
from hgr.errors import InputError
from hgr.io.options import ReadOptions, note
from hgr.saved import load

HasSchema = Schema | Marginals | str | os.PathLike[str]


def schema_of(source: HasSchema) -> Schema:
    """The schema itself, that of marginals, or that in a saved file."""
    found = load(source) if isinstance(source, str | os.PathLike) else source
    if isinstance(found, Marginals):
        return found.schema
    if not isinstance(found, Schema):
        raise InputError(
            f"A schema comes from marginals or a saved schema, not a {type(found).__name__}."
        )
    return found


def load_counts(files: list[Path], options: ReadOptions) -> Marginals:
    """The sum of saved marginals, in the columns that `options` wants."""
    if options.numeric or options.categorical or options.missing:
        raise InputError(
            f"{files[0]} is counted already: --numeric, --categorical and --missing belong to "
            "`hgr count`."
        )
    total = _load_columns(files[0], options)
    for file in files[1:]:
        counts = _load_columns(file, options)
        try:
            total += counts
        except InputError as error:
            raise InputError(f"Cannot add {file} to {files[0]}. {error}") from error
    return total


def _load_columns(file: Path, options: ReadOptions) -> Marginals:
    if not isinstance(counts := load(file), Marginals):
        raise InputError(f"{file} holds a {type(counts).__name__}, not a table's counts.")
    wanted = tuple(options.wanted(counts.names))
    return counts if wanted == counts.names else counts.select([*map(counts.names.index, wanted)])


def join_schemas(schemas: Iterable[HasSchema]) -> Schema:
    """A schema with every site's labels, and bins that cover every site's numbers.

    It has the columns that all sites have, and uses only what each would save.
    """
    sites = [shareable(schema_of(schema)) for schema in schemas]
    if not sites:
        raise InputError("There is no schema to join.")
    names = [name for name in sites[0].names if all(name in site.names for site in sites)]
    if not names:
        raise InputError("These schemas have no column in common.")
    if absent := sorted({name for site in sites for name in site.names} - set(names)):
        note(f"Columns that not every site has are left out: {', '.join(map(repr, absent))}.")
    return Schema(tuple(_join([site[name] for site in sites]) for name in names))


def _join(columns: list[Column]) -> Column:
    # A site that has no values in a column cannot tell what it holds.
    told = [c for c in columns if c.levels or len(c.edges) or c.centres.any()] or columns
    first = told[0]
    if all(column == first for column in told):
        return first
    holds = sorted({"label" if column.kind == "categorical" else column.unit for column in told})
    if len(holds) > 1:
        raise InputError(
            f"Column {first.name!r} holds {holds[0]}s at one site and {holds[1]}s at another: "
            f"read it alike with --numeric {first.name!r} or --categorical {first.name!r}."
        )
    if first.kind == "categorical":
        labels = {spelling(label): label for column in told for label in column.levels}
        return Column(first.name, first.kind, tuple(sorted(labels.values(), key=label_order)))
    # Bins hold about equal shares of a site's rows, so their centres stand in for the rows.
    centres = np.concatenate([column.centres for column in told])
    counted = tally(Numbers(centres, first.unit))
    # A centre that recurs is a value that many rows share, such as 0: it keeps a bin to itself.
    return fit_column(first.name, replace(counted, weights=counted.weights**2))
