"""Each column as a few centred, whitened features: what the solver needs of any kind of data."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from hgr.base.arrays import Floats, Ints, stacked_indices
from hgr.core.basis import Whitening, bases
from hgr.core.design import TableDesign
from hgr.core.marginals import Marginals, Pairwise

# Numbers with this few values may well be codes, so each value gets its own effect.
_FEW_VALUES = 16
# In a table this narrow, every pair is counted once and folds subtract from those counts.
_FEW_COLUMNS, _FEW_LEVELS = 64, 4000
# With few rows, multiplying out the features beats filling tables that are mostly empty.
_FEW_ROWS, _DENSE_CELLS = 10_000, 1 << 24


class Features(Protocol):
    """The features of chosen columns are stacked in the order of the columns."""

    @property
    def design(self) -> Any: ...

    @property
    def weights(self) -> Floats | None: ...

    @property
    def storage(self) -> type[np.floating[Any]]:
        """The precision in which the solver keeps the Gram matrix."""

    @property
    def sizes(self) -> Ints:
        """The number of features of each column."""

    @property
    def left_out(self) -> dict[str, str]:
        """Why each column without features has none."""

    def take(self, rows: Ints, weights: Floats | None, rest: Any = None) -> "Features":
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


def default_smoothness(n: float) -> int:
    """How many smooth functions of a numeric column `n` rows can afford."""
    return int(np.clip(round(n**0.25), 2, 12))


class TableFeatures:
    """The features of a table's columns, from its rows or only from its marginals."""

    storage = np.float64

    def __init__(self, design: Any, smooth: int | None = None) -> None:
        self.design = design
        self.smooth = smooth
        self._count: Callable[[], Pairwise] = self._count_pairs

    @property
    def weights(self) -> Floats | None:
        weights: Floats | None = self.design.weights
        return weights

    @cached_property
    def _level_counts(self) -> list[Floats]:
        return np.split(self.design.level_counts, self.design.offsets[1:-1])

    @cached_property
    def left_out(self) -> dict[str, str]:
        pairs = zip(self.design.schema, self._level_counts, strict=True)
        return {column.name: why for column, n in pairs if (why := column.why_unusable(n))}

    @cached_property
    def whitening(self) -> Whitening:
        n = self.design.n
        smooth = default_smoothness(n) if self.smooth is None else self.smooth
        columns = self.design.schema.columns
        few = min(_FEW_VALUES, n / 10) if self.smooth is None else 0
        counts = [
            0 * own if column.name in self.left_out else own
            for column, own in zip(columns, self._level_counts, strict=True)
        ]
        return Whitening(
            bases(columns, counts, [None if c.size <= few else smooth for c in columns])
        )

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.whitening.offsets)

    @cached_property
    def pairs(self) -> Pairwise:
        """Where pair counts come from: marginals if they are small, or else the rows."""
        return self._count()

    def _count_pairs(self) -> Pairwise:
        source: Pairwise = self.design
        if isinstance(source, TableDesign) and self._counts_all_pairs:
            return Marginals.of(source)
        return source

    @property
    def _counts_all_pairs(self) -> bool:
        design = self.design
        narrow = len(design.names) <= _FEW_COLUMNS and design.offsets[-1] <= _FEW_LEVELS
        return bool(narrow and design.n_rows > _FEW_ROWS)

    def take(self, rows: Ints, weights: Floats | None, rest: Any = None) -> "TableFeatures":
        design = TableDesign(self.design.schema, self.design.codes.take(rows, axis=1), weights)
        part = TableFeatures(design, self.smooth)
        if rest is not None and self._counts_all_pairs:
            part._count = lambda: self.pairs - Marginals.of(rest.design)  # type: ignore[operator]
        return part

    def gram(self, left: Ints, right: Ints | None = None) -> Floats:
        design, other = self.design, left if right is None else right
        height, width = int(self.sizes[left].sum()), int(self.sizes[other].sum())
        if not height * width:
            return np.zeros((height, width))
        if (
            isinstance(design, TableDesign)
            and design.n_rows <= _FEW_ROWS
            and design.n_rows * max(height, width) <= _DENSE_CELLS
            and height * width <= 256 * len(left) * len(other)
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
        design = self.design
        return lambda columns: self.whitening.project(
            design.sums(vectors, columns) / design.n, columns
        )

    def expand(self, coefficients: Floats, columns: Ints) -> Floats:
        return self.whitening.expand(coefficients, columns)

    def candidates(
        self, residuals: Floats, weights: Floats, limits: Floats, count: int
    ) -> tuple[Ints, Ints]:
        return np.flatnonzero(self.sizes), np.empty(0, np.int64)

    def counted_products(self, by_level: Floats, columns: Ints) -> Floats:
        """From marginals, every feature's mean product with effects `by_level` of `columns`."""
        counts = self.design.matrix[stacked_indices(self.design.offsets, columns)]
        return self.whitening.project(counts.T @ by_level / self.design.n)
