"""Several sites: one schema from those that each fitted alone, and the sum of their counts."""

import os
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from hgr.base.state import from_state
from hgr.core.marginals import Marginals
from hgr.core.schema import Column, Schema, fit_column, label_order, spelling, tally
from hgr.core.values import Numbers
from hgr.counting.privacy import shareable
from hgr.errors import InputError
from hgr.io.archive import read_archive
from hgr.io.options import note

HasSchema = Schema | Marginals | str | os.PathLike[str]


def schema_of(source: HasSchema) -> Schema:
    """The schema itself, that of marginals, or that in a saved file."""
    if isinstance(source, Marginals | Schema):
        return source.schema if isinstance(source, Marginals) else source
    kind = type(source).__name__
    if isinstance(source, str | os.PathLike):
        with read_archive(source) as saved:
            if (kind := saved.kind) in ("Marginals", "Schema"):
                return from_state(
                    Schema, saved.state["schema"] if kind == "Marginals" else saved.state
                )
    raise InputError(f"A schema comes from marginals or a saved schema, not a {kind}.")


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
    units = {c.notation.units for c in told if c.notation and any(c.notation.units or ())}
    if len(units) > 1:
        raise InputError(f"Column {first.name!r} has other units at one site than at another.")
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
    joined = fit_column(first.name, replace(counted, weights=counted.weights**2))
    unresolved = max(column.unresolved for column in (joined, *told))
    return replace(joined, unresolved=unresolved, notation=first.notation)
