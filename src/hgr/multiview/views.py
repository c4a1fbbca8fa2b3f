"""Which columns make up each view."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from numbers import Integral
from typing import Any

import numpy as np

from hgr.base.arrays import Floats
from hgr.base.text import listed
from hgr.errors import InputError

Views = Mapping[Any, Any] | Sequence[Any] | None


def resolve_views(views: Views, names: Sequence[str]) -> dict[str, list[str]]:
    """The columns of each view, by name.

    `views` maps a name to columns, or lists the views without names; `None` makes each column a
    view. Columns are given as a name, a pattern such as "gene_*", a position, a slice, or a list
    of those. Columns in no view are ignored.
    """
    if views is None:
        resolved = {name: [name] for name in names}
    elif isinstance(views, str) or not isinstance(views, Iterable):
        raise InputError(f"`views` must map each view's name to its columns, not be {views!r}.")
    else:
        known = set(names)
        if not isinstance(views, Mapping):
            views = {f"view{number}": chosen for number, chosen in enumerate(views, 1)}
        resolved = {str(v): _columns(str(v), chosen, names, known) for v, chosen in views.items()}
    owners: dict[str, str] = {}
    for view, columns in resolved.items():
        if not columns:
            raise InputError(f"The view {view!r} has no columns.")
        for column in columns:
            if owners.setdefault(column, view) != view:
                raise InputError(
                    f"The column {column!r} is in both the view {owners[column]!r} and the view "
                    f"{view!r}, which would agree with each other by construction."
                )
    if len(resolved) < 2:
        raise InputError(
            f"Common features need at least two views, not {len(resolved)} "
            f"(the data has n_features={len(names)})."
        )
    return resolved


def views_at_hand(
    views: dict[str, list[str]], wanted: Any, names: Sequence[str], fitted: Sequence[str]
) -> list[str]:
    """The views to score new rows by: those `wanted`, or else all but the wholly absent ones.

    A lone column is never taken to be an absent view, and nothing is if the table has columns
    that the fit did not: those are more likely renamed. Reading such a view is then an error.
    """
    if wanted is not None:
        chosen = [str(view) for view in ([wanted] if isinstance(wanted, str) else wanted)]
        if not chosen:
            raise InputError("At least one view is needed.")
        if unknown := [view for view in chosen if view not in views]:
            raise InputError(f"There is no view {unknown[0]!r}; the views are {listed(views)}.")
        return [view for view in views if view in chosen]
    given = set(names)
    if not given <= set(fitted):
        return list(views)
    kept = [view for view, own in views.items() if own == [view] or not given.isdisjoint(own)]
    return kept or list(views)


def _columns(view: str, chosen: Any, names: Sequence[str], known: set[str]) -> list[str]:
    if isinstance(chosen, slice):
        return list(names[chosen])
    if isinstance(chosen, str):
        found = [chosen] if chosen in known else [n for n in names if fnmatchcase(n, chosen)]
        if not found:
            nearest = get_close_matches(chosen, names, 1)
            hint = f"; the nearest is {nearest[0]!r}" if nearest else ""
            raise InputError(f"No column matches {chosen!r} of the view {view!r}{hint}.")
        return found
    if isinstance(chosen, Integral) and not isinstance(chosen, bool):
        position = int(chosen)
        if not -len(names) <= position < len(names):
            raise InputError(
                f"The view {view!r} asks for column {position}, and there are {len(names)}."
            )
        return [names[position]]
    if isinstance(chosen, Iterable):
        every = (name for part in chosen for name in _columns(view, part, names, known))
        return list(dict.fromkeys(every))
    raise InputError(f"The view {view!r} holds {chosen!r}, which is no column name or position.")


def pair_penalties(gamma: Any, n_views: int) -> float | Floats:
    """One γ for all pairs of views, or the symmetric matrix of γ_ij with a zero diagonal.

    A matrix may also be given by its upper triangle alone, as eq. 43 sums over i < j.
    """
    try:
        values = np.array(gamma, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"gamma must be a number or a square matrix, not {gamma!r}.") from error
    if values.ndim == 0:
        if not 0 < values < np.inf:
            raise InputError(f"gamma must be a positive, finite number, not {gamma}.")
        return float(values)
    if values.shape != (n_views, n_views):
        raise InputError(
            f"gamma must have a row and a column for each of the {n_views} views, "
            f"not the shape {values.shape}."
        )
    np.fill_diagonal(values, 0)
    if not (np.isfinite(values).all() and values.min() >= 0 and values.any()):
        raise InputError("The entries of gamma must be finite, not negative, and not all zero.")
    if not np.tril(values).any():
        values = values + values.T
    if not np.allclose(values, values.T):
        raise InputError("The matrix gamma must be symmetric.")
    return (values + values.T) / 2
