"""Fitted common features: for each view, a sum of one function of each of its columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from hgr.base.arrays import Bools, Floats, stacked_indices
from hgr.base.state import check, is_finite
from hgr.base.threads import spans, thread_map
from hgr.core.encoding import encode_new, read_numbers
from hgr.core.frames import Table, take_rows
from hgr.core.schema import Schema
from hgr.model.additive import AdditiveModel
from hgr.multiview.components import Components, ratio
from hgr.multiview.linear import LinearColumn, refuse_infinities


@dataclass(frozen=True, eq=False)
class AdditiveViews:
    """`coded` has an output for each component; `slopes` (columns x k) follow `linear`.

    Where each column is a view, `squared_distances` has each coded level's from the average.
    """

    views: dict[str, list[str]]
    coded: AdditiveModel
    linear: tuple[LinearColumn, ...]
    slopes: Floats
    summary: Components
    squared_distances: Floats | None = None

    @cached_property
    def _places(self) -> dict[str, int]:
        """Each column's position among the coded columns, or from there on among the linear."""
        columns = (*self.coded.schema, *self.linear)
        return {column.name: place for place, column in enumerate(columns)}

    @cached_property
    def _view_of(self) -> dict[str, str]:
        return {name: view for view, own in self.views.items() for name in own}

    def summed_scores(self, table: Table, views: list[str]) -> tuple[Floats, Bools]:
        """The sum of these views' features, and which of them each row has."""
        members = [
            (self._places[name], v) for v, view in enumerate(views) for name in self.views[view]
        ]
        schema = self.coded.schema
        coded = [(place, v) for place, v in members if place < len(schema)]
        linear = [(place - len(schema), v) for place, v in members if place >= len(schema)]
        present = np.zeros((len(views), table.n_rows), np.bool_)
        columns = [place for place, _ in coded]
        levels = stacked_indices(schema.offsets, columns)
        design = encode_new(table, schema.select(columns), self.coded.counts[levels])
        total = design.scores(self.coded.values[levels])
        for column, codes, (_, v) in zip(design.schema, design.codes, coded, strict=True):
            present[v] |= codes != column.size

        def centred(place: int) -> Floats:
            column = self.linear[place]
            return read_numbers(column.reading, table.column(column.name)) - column.mean

        for span in spans(len(linear), 64):
            chosen = [place for place, _ in linear[span]]
            parallel = table.n_rows > 20_000
            values = np.array(thread_map(centred, chosen, parallel=parallel))
            known = np.isfinite(values)
            for row, (_, v) in zip(known, linear[span], strict=True):
                present[v] |= row
            if not known.all():
                for place, row in zip(chosen, values, strict=True):
                    refuse_infinities(self.linear[place].name, row)
                values[~known] = 0
            total += values.T @ self.slopes[chosen]
        return total, present.T

    @property
    def reads(self) -> Schema:
        """The columns that new rows must have."""
        return Schema((*self.coded.schema, *(column.reading for column in self.linear)))

    def transform(self, table: Table) -> Floats:
        """The shared scores, from all views."""
        return self.summary.moments.shared(*self.summed_scores(table, list(self.views)))

    def affine(self, names: Sequence[str]) -> tuple[Floats, Floats] | None:
        """The shared scores of complete rows as `rows @ matrix - offset`, if they are that."""
        plain = all(x.unit == "number" and x.is_near_zero for x in self.linear)
        if len(self.coded.schema) or not plain:
            return None
        slopes = ratio(self.slopes, np.sqrt(self.summary.moments.total_variance))
        padded = np.vstack([slopes, np.zeros(slopes.shape[1])])
        matrix = padded[[self._places.get(name, -1) for name in names]]
        return matrix, np.array([column.mean for column in self.linear]) @ slopes

    def to_frame(self) -> pl.DataFrame:
        """What each level adds to its view's features. A linear column has one row, its slope."""
        keys = [
            (column.name, str(label)) for column in self.coded.schema for label in column.labels
        ]
        keys += [(column.name, "(slope)") for column in self.linear]
        rows = [(self._view_of[name], name, label) for name, label in keys]
        counts = np.append(self.coded.counts, np.full(len(self.linear), self.summary.n))
        described = map(pl.Series, ("view", "column", "level"), zip(*rows, strict=True))
        values = map(pl.Series, self.summary.names, np.vstack([self.coded.values, self.slopes]).T)
        frame = pl.DataFrame([*described, pl.Series("n", counts), *values])
        return take_rows(frame, np.flatnonzero(counts))

    def leading_columns(self, most: int = 8) -> pl.DataFrame:
        """For each component, the columns whose terms have the largest standard deviation."""
        squares = self.coded.counts[:, None] * self.coded.values**2 / self.summary.n
        coded = np.sqrt(np.add.reduceat(squares, self.coded.schema.offsets[:-1]))
        scales = np.array([column.scale or 1 for column in self.linear])
        spreads = np.vstack([coded, np.abs(self.slopes) / scales[:, None]])
        names = list(self._places)
        rows = [
            (component, self._view_of[names[j]], names[j], own[j])
            for component, own in zip(self.summary.names, spreads.T, strict=True)
            for j in np.argsort(-own, kind="stable")[:most]
        ]
        return pl.DataFrame(rows, schema=["component", "view", "column", "sd"], orient="row")

    def validate(self) -> None:
        k = len(self.summary.eigenvalues)
        named = [name for own in self.views.values() for name in own]
        levels = self.coded.schema.offsets[-1]
        sound = (
            self.coded.values.shape == (levels, k)
            and (self.squared_distances is None or is_finite(self.squared_distances, levels))
            and is_finite(self.slopes, len(self.linear), k)
            and tuple(self.views) == self.summary.views
            and sorted(named) == sorted(self._places)
        )
        check(sound, "the views do not fit the columns")
