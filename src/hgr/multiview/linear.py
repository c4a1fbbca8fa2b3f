"""Numeric columns that enter as they are: linear features."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from hgr.base.arrays import Bools, Floats, Ints
from hgr.base.threads import spans, thread_map
from hgr.core.frames import Notation, Table
from hgr.core.schema import Column
from hgr.core.values import Numbers, Unit
from hgr.errors import InputError


@dataclass(frozen=True)
class LinearColumn:
    """The feature (value - mean) · scale. A constant has a scale of 0."""

    name: str
    unit: Unit
    mean: float
    scale: float
    notation: Notation | None = None

    @property
    def reading(self) -> Column:
        """How its values are read."""
        return Column(
            self.name, "numeric", centres=np.zeros(1), unit=self.unit, notation=self.notation
        )

    @property
    def is_near_zero(self) -> bool:
        """Whether the mean can be subtracted after multiplying, at a cost of few digits."""
        return self.scale > 0 and abs(self.mean) * self.scale < 100


@dataclass(frozen=True)
class ArrayTable(Table):
    """A table that is one array of floats, which linear features can use without a copy."""

    array: Floats = field(kw_only=True)


@dataclass(frozen=True, eq=False)
class LinearFeatures:
    """The features (values - shift) · scale of some rows. `values` is columns x rows."""

    columns: tuple[LinearColumn, ...]
    values: Floats
    shift: Floats

    def __len__(self) -> int:
        return len(self.columns)

    @cached_property
    def scale(self) -> Floats:
        return np.array([column.scale for column in self.columns])

    def select(self, chosen: Bools) -> "LinearFeatures":
        columns = tuple(self.columns[j] for j in np.flatnonzero(chosen))
        return LinearFeatures(columns, self.values[chosen], self.shift[chosen])

    def take(self, rows: Ints) -> "LinearFeatures":
        by_row = self.values.flags.f_contiguous
        return replace(self, values=self.values.T[rows].T if by_row else self.values.take(rows, 1))

    def block(self, rows: slice) -> Floats:
        return (self.values[:, rows] - self.shift[:, None]) * self.scale[:, None]

    def scores(self, slopes: Floats) -> Floats:
        scaled = slopes * self.scale[:, None]
        return np.asarray(self.values.T @ scaled - self.shift @ scaled)

    def sums(self, vectors: Floats) -> Floats:
        centred = self.values @ vectors - np.outer(self.shift, vectors.sum(axis=0))
        return np.asarray(centred * self.scale[:, None])

    def products(self) -> Floats:
        """The sums of the products of the features, over rows of weight 1."""
        square = np.zeros((len(self), len(self)))
        for rows in spans(self.values.shape[1], 1 + 10**10 // len(self) ** 2):
            square += self.values[:, rows] @ self.values[:, rows].T
        if self.shift.any():
            n_rows = self.values.shape[1]
            moved = np.outer(self.shift, self.values @ np.ones(n_rows) - n_rows * self.shift / 2)
            square -= moved + moved.T
        return square * np.outer(self.scale, self.scale)


def whole_array(table: ArrayTable) -> LinearFeatures | None:
    """Every column as a linear feature, in place. None if values are missing or far from zero."""
    array = table.array

    def moments(rows: slice) -> Any:
        return np.einsum("ij->j", array[rows]), np.einsum("ij,ij->j", array[rows], array[rows])

    chunks = spans(len(array), 1 + 250_000 // array.shape[1])
    with np.errstate(all="ignore"):
        means, squares = np.sum(thread_map(moments, chunks), axis=0) / len(array)
        scales = (squares - means**2) ** -0.5
    described = zip(table.names, means.tolist(), scales.tolist(), strict=True)
    columns = tuple(LinearColumn(name, "number", mean, scale) for name, mean, scale in described)
    plain = all(column.is_near_zero for column in columns)
    return LinearFeatures(columns, array.T, means) if plain else None


def centre(name: str, column: Numbers, weights: Floats | None, out: Floats) -> LinearColumn:
    """Write a column less its mean, with 0 where it is missing."""

    def total(*vectors: Floats) -> float:
        factors = vectors if weights is None else (*vectors, weights)
        return float(np.einsum(",".join("i" * len(factors)) + "->", *factors))

    known = np.isfinite(column.values)
    n = count = len(out) if weights is None else weights.sum()
    filled = column.values
    if not (complete := known.all()):
        refuse_infinities(name, filled)
        filled, count = np.where(known, filled, 0), total(known.astype(np.float64))
    mean = total(filled) / count if count else 0.0
    np.subtract(filled, mean, out=out)
    if not complete:
        out *= known
    spread = math.sqrt(total(out, out) / n)
    if not math.isfinite(spread):
        raise InputError(f"Column {name!r} has values too large for linear features.")
    if spread < 1e-9 * abs(mean):  # the rounding of a constant's mean must not pass for spread
        spread *= np.ptp(filled[known if weights is None else known & (weights > 0)]) > 0
    return LinearColumn(name, column.unit, mean, 1 / spread if spread else 0.0)


def refuse_infinities(name: str, values: Floats) -> None:
    """Linear features have no bound, so infinity cannot be one."""
    if np.isinf(values).any():
        raise InputError(f"Column {name!r} holds infinity, which cannot be a linear column.")
