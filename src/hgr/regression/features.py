"""Each column as a few centred, whitened features: what the solver needs of any kind of data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, cast

import numpy as np

from hgr.base.arrays import Bools, Floats, Ints, blocks_of
from hgr.base.threads import thread_map
from hgr.core.basis import FEW_VALUES, MANY_LEVELS, Contrasts, Whitening, bases, default_smoothness
from hgr.core.design import Design, TableDesign
from hgr.core.marginals import Marginals, Pairwise

# In a table this narrow, every pair is counted once and folds subtract from those counts.
_FEW_COLUMNS, _FEW_LEVELS = 64, 4000
# With few rows, multiplying out the features beats filling tables that are mostly empty.
_FEW_ROWS, _DENSE_CELLS = 10_000, 1 << 24

_SUMS = 1 << 18  # by level, at a time


class Features(Protocol):
    """The features of chosen columns are stacked in the order of the columns."""

    @property
    def design(self) -> Design: ...

    @property
    def weights(self) -> Floats | None: ...

    @property
    def storage(self) -> type[np.floating[Any]]:
        """The precision in which the solver keeps the Gram matrix."""

    @property
    def sizes(self) -> Ints:
        """The number of features of each column."""

    def take(
        self, rows: Ints, weights: Floats | None, rest: "Features | None" = None
    ) -> "Features":
        """The features of these rows, whitened anew. `rest` may be those of all other rows."""

    def gram(self, left: Ints, right: Ints | None = None) -> Floats:
        """Mean products [feature, feature]."""

    def averager(self, vectors: Floats) -> Callable[[Ints], Floats]:
        """A function from columns to their mean products [feature, k] with `vectors` [row, k]."""

    def expand(self, coefficients: Floats, columns: Ints) -> Floats:
        """Coefficients [feature, k] as effects [level, k]."""

    def candidates(
        self, residuals: Floats, weights: Floats, limits: Floats, count: int
    ) -> tuple[Ints, Ints]:
        """For `residuals` [k, component, row]: every column whose score for residual k may pass
        its weight times `limits[k]`, and then any others among the `count` best for the last."""


@dataclass(frozen=True, eq=False)
class TableFeatures:
    """The features of a table's columns, from its rows or only from its marginals."""

    source: Pairwise
    usable: Bools
    smooth: int | None = None
    # For a fold, the features of all rows and of those held out, whose counts differ by its own.
    between: "tuple[TableFeatures, TableDesign] | None" = None

    storage = np.float64

    @property
    def design(self) -> TableDesign:
        assert isinstance(self.source, TableDesign)
        return self.source

    @property
    def weights(self) -> Floats | None:
        return self.design.weights

    @cached_property
    def whitening(self) -> Whitening:
        source, columns = self.source, self.source.schema.columns
        smooth = default_smoothness(source.n) if self.smooth is None else self.smooth
        few = min(FEW_VALUES, source.n / 10) if self.smooth is None else 0
        counts = source.level_counts * self.usable.repeat(np.diff(source.offsets))
        sizes = [None if column.size <= few else smooth for column in columns]
        blocks = blocks_of(counts, source.offsets)
        many = {
            j: Contrasts.of(blocks[j])
            for j in np.flatnonzero(
                np.add.reduceat(counts > 0, source.offsets[:-1], dtype=np.int64) > MANY_LEVELS
            ).tolist()
            if columns[j].kind == "categorical"
        }
        found = bases(
            columns, [own * (j not in many) if many else own for j, own in enumerate(blocks)], sizes
        )
        return Whitening([cast(Floats, many.get(j, own)) for j, own in enumerate(found)])

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.whitening.offsets)

    @cached_property
    def pairs(self) -> Pairwise:
        """Where pair counts come from: marginals if they are small, or else the rows."""
        source = self.source
        narrow = len(source.names) <= _FEW_COLUMNS and source.offsets[-1] <= _FEW_LEVELS
        if isinstance(source, Marginals) or not narrow or source.n_rows <= _FEW_ROWS:
            return source
        if self.between and isinstance(whole := self.between[0].pairs, Marginals):
            return whole - Marginals.of(self.between[1])
        return Marginals.of(source)

    def take(
        self, rows: Ints, weights: Floats | None, rest: "Features | None" = None
    ) -> "TableFeatures":
        codes = self.design.codes
        codes = codes if len(rows) == self.design.n_rows else codes.take(rows, axis=1)
        between = (self, rest.design) if isinstance(rest, TableFeatures) else None
        units = None if self.design.units is None else self.design.units[rows]
        whole = between and weights is None and self.weights is None  # so the difference is exact
        counts = self.design.level_counts - between[1].level_counts if between and whole else None
        source = TableDesign(self.source.schema, codes, weights, counts, units)
        return replace(self, source=source, between=between)

    def gram(self, left: Ints, right: Ints | None = None) -> Floats:
        design, other = self.source, left if right is None else right
        height, width = int(self.sizes[left].sum()), int(self.sizes[other].sum())
        if not height * width:
            return np.zeros((height, width))
        if (
            isinstance(design, TableDesign)
            and design.n_rows <= _FEW_ROWS
            and design.n_rows * max(height, width) <= _DENSE_CELLS
            and height * width <= 256 * len(left) * len(other)
            and max(self.sizes[left].max(), self.sizes[other].max()) < MANY_LEVELS
        ):
            rows = self._dense(left)
            return rows @ (rows if right is None else self._dense(right)).T
        return self.whitening.gram(self.pairs, left, right)

    def _dense(self, columns: Ints) -> Floats:
        """Features [feature, row], scaled so that their products are means."""
        design, by_column = self.design, self.whitening.bases
        out = np.concatenate([by_column[j].T.take(design.codes[j], axis=1) for j in columns])
        out *= np.sqrt((1 if self.weights is None else self.weights) / design.n)
        return out

    def averager(self, vectors: Floats) -> Callable[[Ints], Floats]:
        design, whitening, means = self.design, self.whitening, vectors / self.design.n
        means, widths = np.ascontiguousarray(means), np.diff(design.offsets)

        def of_part(columns: Ints) -> Floats:
            return whitening.project(design.sums(means, columns), columns)

        def average(columns: Ints) -> Floats:
            # A number has many more bins than features, so sums are projected while in cache.
            part = widths[columns].cumsum() // max(_SUMS // means.shape[1], len(means))
            parts = np.split(columns, np.flatnonzero(np.diff(part)) + 1)
            return np.concatenate(thread_map(of_part, parts))

        return average

    def expand(self, coefficients: Floats, columns: Ints) -> Floats:
        return self.whitening.expand(coefficients, columns)

    def candidates(
        self, residuals: Floats, weights: Floats, limits: Floats, count: int
    ) -> tuple[Ints, Ints]:
        return np.flatnonzero(self.sizes), np.empty(0, np.int64)

    def gram_times(self, left: Ints, right: Ints, coefficients: Floats) -> Floats:
        """`gram(left, right) @ coefficients`. From rows, no table is counted."""
        source, by_level = self.source, self.expand(coefficients, right)
        if isinstance(source, Marginals):
            sums = source.counts(right, left).T @ by_level
        else:
            sums = source.sums(source.scores(by_level, right), left)
        return self.whitening.project(sums / source.n, left)

    def squared_lengths(self, j: int) -> Floats:
        """Of column j's features at each of its levels."""
        if not isinstance(features := self.whitening.bases[j], Contrasts):
            return np.asarray((features**2).sum(axis=1))
        counts = self.source.level_counts[slice(*self.source.offsets[j : j + 2])]
        return np.divide(self.source.n - counts, counts, np.zeros(len(counts)), where=counts > 0)
