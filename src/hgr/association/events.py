"""A rare event that two columns share, and on which their maximal correlation rests."""

from dataclasses import dataclass

import numpy as np

from hgr.base.arrays import Bools, Floats
from hgr.base.text import listed
from hgr.core.schema import Column, min_rows

_RARE = 0.1  # of the rows
_APART = 1.5  # standard deviations of f or g; one event in ten rows scores 3


@dataclass(frozen=True)
class SharedEvent:
    rows: float  # in which both columns have it
    x: str  # what it is in each column
    y: str
    without: float  # the maximal correlation of the rows that have it in neither

    def __str__(self) -> str:
        rest = f"it is {self.without:.2f}" if self.without > 0 else "no relation is left"
        return (
            f"It rests on {self.rows:,.0f} rows where {self.x} and {self.y}; without them {rest}."
        )


def find_event(counts: Floats, f: Floats, g: Floats) -> tuple[Bools, Bools] | None:
    """The few levels of each column whose rows give most of the correlation of f and g."""
    products, n = counts * np.outer(f, g), counts.sum()
    for sign in 1, -1:
        down, across = (sign * own > max(_APART, (sign * own).max() / 3) for own in (f, g))
        rare = max(counts[down].sum(), counts[:, across].sum()) < _RARE * n
        if rare and products[np.ix_(down, across)].sum() > 0.7 * products.sum() > 0:
            return down, across
    return None


def describe_levels(column: Column, chosen: Bools, counts: Floats) -> str:
    """Such as "size is 0", "size is about 90 or more", or "kind is 'a', 'b'"."""
    codes, used = np.flatnonzero(chosen & (counts > 0)), np.flatnonzero(counts)
    if column.kind == "categorical":
        codes = codes[np.argsort(-counts[codes], kind="stable")]
        # A label of a few rows may name a person.
        common = [column.labels[c] for c in codes if counts[c] >= min_rows(counts.sum())]
        return f"{column.name} is {listed(common, 3) if common else 'a rare label'}"
    low, high = (column.labels[code] for code in codes[[0, -1]])
    about = "about " * bool(column.unresolved and (column.centres[codes[0]] % 1 or len(codes) > 1))
    if len(codes) > 1 and (codes[0] == used[0]) != (codes[-1] == used[-1]):
        end = f"{high} or less" if codes[0] == used[0] else f"{low} or more"
        return f"{column.name} is {about}{end}"
    return f"{column.name} is {about}{low}" + f" to {high}" * (len(codes) > 1)
