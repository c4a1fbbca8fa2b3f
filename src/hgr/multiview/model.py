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
from hgr.multiview.components import Components, ratio
from hgr.multiview.lines import Line, refuse_infinities


@dataclass(frozen=True, eq=False)
class AdditiveViews:
    """`effects` (levels x k) and `counts` follow `schema`; `slopes` (lines x k) follow `lines`."""

    views: dict[str, list[str]]
    schema: Schema
    effects: Floats
    counts: Floats
    lines: tuple[Line, ...]
    slopes: Floats
    summary: Components

    @cached_property
    def _places(self) -> dict[str, int]:
        """Each column's position among the coded columns, or from there on among the lines."""
        names = (*self.schema.names, *(line.name for line in self.lines))
        return {name: place for place, name in enumerate(names)}

    @cached_property
    def _view_of(self) -> dict[str, str]:
        return {name: view for view, own in self.views.items() for name in own}

    def summed_scores(self, table: Table, views: list[str]) -> tuple[Floats, Bools]:
        """The sum of these views' features, and which of them each row has."""
        members = [
            (self._places[name], v) for v, view in enumerate(views) for name in self.views[view]
        ]
        coded = [(place, v) for place, v in members if place < len(self.schema)]
        lines = [(place - len(self.schema), v) for place, v in members if place >= len(self.schema)]
        present = np.zeros((len(views), table.n_rows), np.bool_)
        columns = [place for place, _ in coded]
        levels = stacked_indices(self.schema.offsets, columns)
        design = encode_new(table, self.schema.select(columns), self.counts[levels])
        total = design.scores(self.effects[levels])
        for column, codes, (_, v) in zip(design.schema, design.codes, coded, strict=True):
            present[v] |= codes != column.size

        def centred(place: int) -> Floats:
            line = self.lines[place]
            return read_numbers(line.column, table.column(line.name)) - line.mean

        for span in spans(len(lines), 64):
            chosen = [place for place, _ in lines[span]]
            parallel = table.n_rows > 20_000
            values = np.array(thread_map(centred, chosen, parallel=parallel))
            known = np.isfinite(values)
            for row, (_, v) in zip(known, lines[span], strict=True):
                present[v] |= row
            if not known.all():
                for place, row in zip(chosen, values, strict=True):
                    refuse_infinities(self.lines[place].name, row)
                values[~known] = 0
            total += values.T @ self.slopes[chosen]
        return total, present.T

    @property
    def reads(self) -> Schema:
        """The columns that new rows must have."""
        return Schema((*self.schema, *(line.column for line in self.lines)))

    def transform(self, table: Table) -> Floats:
        """The shared scores, from all views."""
        return self.summary.moments.shared(*self.summed_scores(table, list(self.views)))

    def affine(self, names: Sequence[str]) -> tuple[Floats, Floats] | None:
        """The shared scores of complete rows as `rows @ matrix - offset`, if they are that."""
        plain = all(x.unit == "number" and x.is_near_zero for x in self.lines)
        if len(self.schema) or not plain:
            return None
        slopes = ratio(self.slopes, np.sqrt(self.summary.moments.total_variance))
        padded = np.vstack([slopes, np.zeros(slopes.shape[1])])
        matrix = padded[[self._places.get(name, -1) for name in names]]
        return matrix, np.array([line.mean for line in self.lines]) @ slopes

    def to_frame(self) -> pl.DataFrame:
        """What each level adds to its view's features. A linear column has one row, its slope."""
        keys = [(column.name, str(label)) for column in self.schema for label in column.labels]
        keys += [(line.name, "(slope)") for line in self.lines]
        names, labels = zip(*keys, strict=True)
        counts = np.append(self.counts, np.full(len(self.lines), self.summary.n))
        values = dict(
            zip(self.summary.names, np.vstack([self.effects, self.slopes]).T, strict=True)
        )
        described = {
            "view": [self._view_of[name] for name in names],
            "column": names,
            "level": labels,
        }
        return take_rows(pl.DataFrame(described | {"n": counts} | values), np.flatnonzero(counts))

    def leading_columns(self, most: int = 8) -> pl.DataFrame:
        """For each component, the columns whose terms have the largest standard deviation."""
        squares = self.counts[:, None] * self.effects**2 / self.summary.n
        coded = np.sqrt([part.sum(axis=0) for part in np.split(squares, self.schema.offsets[1:])])
        scales = np.array([line.scale or 1 for line in self.lines])
        spreads = np.vstack([coded[:-1], np.abs(self.slopes) / scales[:, None]])
        names = list(self._places)
        rows = [
            (component, self._view_of[names[j]], names[j], own[j])
            for component, own in zip(self.summary.names, spreads.T, strict=True)
            for j in np.argsort(-own, kind="stable")[:most]
        ]
        return pl.DataFrame(rows, schema=["component", "view", "column", "sd"], orient="row")

    def validate(self) -> None:
        k, levels = len(self.summary.eigenvalues), self.schema.offsets[-1]
        named = [name for own in self.views.values() for name in own]
        sound = (
            is_finite(self.effects, levels, k)
            and is_finite(self.counts, levels)
            and is_finite(self.slopes, len(self.lines), k)
            and tuple(self.views) == self.summary.views
            and sorted(named) == sorted(self._places)
        )
        check(sound, "the views do not fit the columns")
