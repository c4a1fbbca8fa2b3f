"""Columns as centred features of unit variance, from which each view's functions are summed."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Literal, cast

import numpy as np

from hgr.base.arrays import Floats, Ints, blocks_of, stacked_indices
from hgr.base.progress import track
from hgr.base.text import listed
from hgr.base.threads import spans, thread_map
from hgr.core.basis import MANY_LEVELS, Contrasts, Whitening, bases
from hgr.core.design import TableDesign
from hgr.core.encoding import Types, Weights, as_kind, encode, read_types, read_weights
from hgr.core.frames import Name, Table
from hgr.core.marginals import Marginals, Pairwise
from hgr.core.schema import MIN_ROWS, Column, Schema, tally
from hgr.core.values import Numbers, Vector
from hgr.errors import InputError
from hgr.glm.rows import Rows
from hgr.multiview.linear import ArrayTable, LinearColumn, LinearFeatures, centre, whole_array
from hgr.prepare.inputs import Groups, as_counts, is_given, prepare

Numeric = Literal["smooth", "linear"] | int

_FEW_VALUES = 32  # up to here, repeated numbers may be codes or grades
_CHUNK = 4_000_000
_MOST_BUILT = 25_000_000  # rows x features


@dataclass(frozen=True, eq=False)
class Features:
    """Features of the coded columns in `source`, and after them the `linear` ones.

    `owners` is the view of each coded column and then of each linear one.
    """

    source: Pairwise
    whitening: Whitening
    linear: LinearFeatures
    owners: Ints

    @cached_property
    def view_of(self) -> Ints:
        """The view of each feature."""
        widths = np.append(np.diff(self.whitening.offsets), np.ones(len(self.linear), np.int64))
        return np.repeat(self.owners, widths)

    @property
    def design(self) -> TableDesign:
        assert isinstance(self.source, TableDesign)
        return self.source

    @cached_property
    def _rows(self) -> Rows:
        """A short, wide table has more bins than rows, so there a matrix is the quicker."""
        rows, size = self.design.n_rows, int(self.whitening.offsets[-1])
        small = rows < size <= 3 * len(self.source.schema) and rows * size < _MOST_BUILT
        if small and np.diff(self.whitening.offsets).max() < MANY_LEVELS:
            return Rows.for_factorising(self.design, self.whitening)
        return Rows(self.design, self.whitening)

    def as_matrices(self) -> "Features":
        """With a plain array for each column's features."""
        return replace(
            self, whitening=Whitening([own @ np.eye(own.shape[1]) for own in self.whitening.bases])
        )

    def squared_distances(self) -> Floats:
        """The sum of each level's squared features."""
        parts = [np.empty(0)]
        for own in self.whitening.bases:
            if isinstance(own, Contrasts):
                squares = replace(own, own=own.own**2, below=own.below**2)
                parts.append(squares @ np.ones(own.shape[1]))
            else:
                parts.append((own**2).sum(axis=1))
        return np.concatenate(parts)

    def of_view(self, view: int) -> "Features":
        coded, linear = np.split(self.owners == view, [len(self.source.schema)])
        columns = np.flatnonzero(coded).tolist()
        return Features(
            self.source.select(columns),
            Whitening([self.whitening.bases[j] for j in columns]),
            self.linear.select(linear),
            self.owners[self.owners == view],
        )

    def take(self, rows: Ints, weights: Floats) -> "Features":
        """Some rows, with new weights."""
        design = replace(self.design.take(rows), weights=None if (weights == 1).all() else weights)
        return replace(self, source=design, linear=self.linear.take(rows))

    def scores(self, coefficients: Floats) -> Floats:
        """(features, k) to (rows, k)."""
        coded, slopes = np.split(coefficients, [self.whitening.offsets[-1]])
        if not len(coded):
            return self.linear.scores(slopes)
        scores = self._rows.scores(coded)
        return scores + self.linear.scores(slopes) if self.linear else scores

    def means(self, vectors: Floats) -> Floats:
        """The mean product of each feature with each vector: (rows, k) to (features, k)."""
        design = self.design
        weighted = vectors if design.weights is None else vectors * design.weights[:, None]
        return np.vstack([self._rows.sums(vectors), self.linear.sums(weighted)]) / design.n

    def products(self) -> Floats:
        """The mean products of all features."""
        source, whitening = self.source, self.whitening
        # A binned column has far fewer features than bins, so multiplying those beats counting.
        binned = np.array(
            [c.kind == "numeric" and c.size > _FEW_VALUES for c in source.schema], np.bool_
        )
        if isinstance(source, Marginals) or not (self.linear or binned.any()):
            return whitening.gram(source, range(len(binned)))
        if not len(binned) and source.weights is None:
            return self.linear.products() / source.n
        counted = np.flatnonzero(~binned)
        by_count = stacked_indices(whitening.offsets, counted)
        dense = np.setdiff1d(np.arange(len(self.view_of)), by_count)
        shapes = {
            j: np.ascontiguousarray(whitening.bases[j].T) for j in np.flatnonzero(binned).tolist()
        }
        square, cross = np.zeros((len(dense), len(dense))), np.zeros((len(by_count), len(dense)))
        chunks = spans(source.n_rows, _CHUNK // len(dense) + 1)
        for span in track(chunks, "Multiplying features", len(chunks)):
            block = self.linear.block(span)
            if shapes:
                looked_up = [own.take(source.codes[j, span], axis=1) for j, own in shapes.items()]
                block = np.vstack([*looked_up, block])
            if len(counted):
                sums = source.take(np.arange(span.start, span.stop)).sums(block.T, counted)
                cross += whitening.project(sums, counted)
            if source.weights is not None:
                block = block * np.sqrt(source.weights[span])
            square += block @ block.T
        products = np.empty((len(self.view_of),) * 2)
        products[np.ix_(dense, dense)] = square / source.n
        products[np.ix_(by_count, dense)] = cross / source.n
        products[np.ix_(dense, by_count)] = cross.T / source.n
        products[np.ix_(by_count, by_count)] = whitening.gram(source, counted)
        return products


def make_features(
    data: Table | Marginals,
    views: dict[str, list[str]],
    numeric: Numeric,
    min_count: float | None,
    weights: Weights = None,
    types: Types | None = None,
    groups: Groups = None,
) -> tuple[Features, list[str]]:
    """The features of the views' columns, and a note on each column that has none."""
    if numeric not in ("smooth", "linear") and not (isinstance(numeric, Integral) and numeric > 0):
        raise InputError(f"numeric must be 'smooth', 'linear' or a count, not {numeric!r}.")
    owner = {name: number for number, own in enumerate(views.values()) for name in own}
    names = list(owner)
    if isinstance(data, Table):
        if "ignore" in map((kinds := read_types(data, types)).get, names):
            raise InputError("A column that is in a view cannot have the type 'ignore'.")
        if is_given(groups) and not isinstance(groups, Name):
            data, groups = (
                data.beside(
                    {"\0groups": data.aligned(cast(Vector, groups), "the vector of groups")}
                ),
                "\0groups",
            )
        if (weights := read_weights(data, weights)) is not None:
            data, weights = data.take(rows := np.flatnonzero(weights)), as_counts(weights[rows])
        if not (n := data.n_rows if weights is None else weights.sum()):
            raise InputError("The table has no rows.")
    else:
        n = data.n
    # One typo that sits in two columns of a row would otherwise be a perfect component.
    least = min(MIN_ROWS, n / 100) if min_count is None else min_count
    prepared = partial(prepare, data, weights=weights, types=types, min_count=least)
    if isinstance(data, Marginals) or numeric != "linear":
        problem = prepared(groups=groups, columns=names)
        source, notes = problem.source, list(problem.notes)
        linear = LinearFeatures((), np.empty((0, getattr(source, "n_rows", 0))), np.zeros(0))
    elif weights is None and not is_given(groups) and _is_plain(data, names):
        labels, linear = _linear(data, names, None, kinds)
        source, notes = encode(data, Schema(())), []
        if labels:
            problem = prepared(groups=False, columns=labels)
            source, notes = problem.source, list(problem.notes)
    else:
        problem = prepared(groups=groups, columns=names)
        design, notes = cast(TableDesign, problem.source), list(problem.notes)
        usable = [column.name for column in design.schema if not column.identifier]
        linear = _linear(data, usable, design.weights, kinds)[1]
        numbers = {column.name for column in linear.columns}
        source = design.select([j for j, name in enumerate(design.names) if name not in numbers])
    n_columns = [len(own) for own in views.values()]
    alone = [n_columns[owner[name]] == 1 for name in source.names]
    found, thinned = _bases(source, alone, numeric, least)
    stacked = blocks_of(source.level_counts, source.offsets)
    for column, counts, own in zip(source.schema, stacked, found, strict=False):
        if not own.shape[1]:
            reason = column.why_unusable(counts) or "too few rows share its values"
            notes.append(f"Column {column.key!r} is left out: {reason}.")
    notes += [
        f"Column {x.name!r} is left out: it does not vary." for x in linear.columns if not x.scale
    ]
    if thinned:
        notes.append(
            f"Levels of under {math.ceil(least)} rows count as average in {listed(thinned, 5)}."
        )
    owners = np.array([owner[column.name] for column in (*source.schema, *linear.columns)])
    return Features(source, Whitening(found), linear, owners), notes


def _is_plain(table: Table, names: list[str]) -> bool:
    """Whether no row repeats and no column is named as an identifier. Linear views then need no
    codes, and making some would double their time."""
    first = table.column(names[0])
    return len(tally(first).values) == len(first) and not any(
        Column(name, "numeric").names_cases for name in names
    )


def are_grades(column: Column, n: float) -> bool:
    """Whether a column's values are so few, and so repeated, that each may have its own effect."""
    return column.size <= min(_FEW_VALUES, n / 2)


def _smooth_size(source: Pairwise) -> int:
    """How many functions of each numeric column the rows can support, and time allows."""
    n_numeric = max(sum(column.kind == "numeric" for column in source.schema), 1)
    supported = max(math.sqrt(source.n / n_numeric) / 2, min(source.n / 200, 3), 1)
    return int(min(supported, max(1000 / n_numeric, 3), 12))


def _bases(
    source: Pairwise, alone: list[bool], numeric: Numeric, least: float
) -> tuple[list[Floats], list[Name]]:
    """Each column's features, which are 0, the average, at gaps and at levels of under `least`
    rows; and the columns that have such levels. A number that is `alone` in its view may be grades.
    """
    size = _smooth_size(source) if isinstance(numeric, str) else numeric
    stacked, columns = blocks_of(source.level_counts, source.offsets), source.schema.columns
    found: dict[int, Floats] = {}
    wanted: dict[int, tuple[Column, Floats, int | None]] = {}
    for j, (column, counts) in enumerate(zip(columns, stacked, strict=False)):
        kept = np.append(counts[:-1], 0)
        if column.kind == "categorical":
            kept[len(column.levels)] = 0  # the pool of labels too rare to have a level
            wanted[j] = column, kept * (kept >= least), None
        elif numeric == "linear":
            found[j] = _centres(column, counts)
        elif numeric == "smooth" and alone[j] and are_grades(column, source.n):
            wanted[j] = column, kept * (kept >= least), None
        else:
            wanted[j] = column, kept * (kept.sum() - kept.max() >= least), size
    for j, (_, kept, smooth) in wanted.items():
        if smooth is None and np.count_nonzero(kept) > MANY_LEVELS:
            plain, scale = Contrasts.of(kept), math.sqrt(source.n / kept.sum())
            found[j] = cast(
                Floats, replace(plain, own=scale * plain.own, below=scale * plain.below)
            )
    if rest := {j: own for j, own in wanted.items() if j not in found}:
        for j, own in zip(rest, bases(*zip(*rest.values(), strict=True)), strict=True):
            # A rare number would otherwise lie between its neighbours, which may be extreme.
            kept = rest[j][1]
            found[j] = own * (kept == stacked[j])[:, None] * math.sqrt(source.n / (kept.sum() or 1))
    thinned = [
        column.key
        for j, (column, kept, _) in wanted.items()
        if found[j].shape[1] and (kept < stacked[j])[:-1].any()
    ]
    return [found[j] for j in range(len(columns))], thinned


def _centres(column: Column, counts: Floats) -> Floats:
    """A linear feature from counts alone: the mean of each bin."""
    if np.count_nonzero(counts[:-1]) < 2:
        return np.zeros((column.width, 0))
    centred = np.append(column.centres - np.average(column.centres, weights=counts[:-1]), 0)
    return np.asarray(centred[:, None] / math.sqrt(np.average(centred**2, weights=counts)))


def _linear(
    table: Table, names: list[str], weights: Floats | None, kinds: dict[str, str]
) -> tuple[list[str], LinearFeatures]:
    """The columns of labels, and the others as linear features."""
    plain = weights is None and not kinds and tuple(names) == table.names
    if plain and isinstance(table, ArrayTable) and (whole := whole_array(table)):
        return [], whole
    values = np.empty((len(names), table.n_rows))  # pages left untouched cost nothing

    def read(j: int) -> LinearColumn | None:
        column = as_kind(table.column(names[j]), kinds.get(names[j]), names[j])
        if not isinstance(column, Numbers):
            return None
        return replace(
            centre(names[j], column, weights, values[j]), notation=table.notations.get(names[j])
        )

    found = thread_map(read, range(len(names)), parallel=table.n_rows > 20_000)
    labels = [name for name, feature in zip(names, found, strict=True) if feature is None]
    columns = tuple(filter(None, found))
    values = values[[feature is not None for feature in found]] if labels else values
    return labels, LinearFeatures(columns, values, np.zeros(len(columns)))
