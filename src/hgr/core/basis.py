"""Centred, whitened features of each column, and the matrix B of their covariances.

A numeric column is fine bins plus a few smooth functions over them. Those depend on ranks
alone, so no outlier or change of scale moves them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from hgr.core.arrays import Floats, Ints
from hgr.core.design import Columns
from hgr.core.marginals import Pairwise
from hgr.core.schema import Column, offsets_of

_TILE_LEVELS = 2500  # counts are projected a tile at a time, 50 MB at most


def smooth_shapes(counts: Floats, size: int) -> Floats:
    """(bins, size) functions from smooth to rough: the normal score, its square, then cosines."""
    middles = (np.cumsum(counts) - counts / 2) / counts.sum()
    score = np.array(list(map(NormalDist().inv_cdf, middles.clip(1e-12, 1 - 1e-12).tolist())))
    places = (np.arange(len(counts)) + 0.5) / len(counts)
    cosines = np.cos(np.pi * np.outer(places, np.arange(1, size - 1)))
    return np.column_stack([score, score**2, cosines])[:, :size]


def basis(column: Column, counts: Floats, smooth: int | None = None) -> Floats:
    """(width, df) features with mean 0 and identity covariance under `counts`, a count a code.

    Missing is a level of its own, and levels with no count get zeros: they are average. A numeric
    column gets `smooth` functions of its bins (all that there are for None), smoothest first,
    after one that marks missing values if it has any. Labels get a full set, in which each
    feature parts one level from all that are rarer.
    """
    if not (total := counts.sum()):
        return np.zeros((len(counts), 0))
    used = np.flatnonzero(counts)
    if column.kind == "categorical":
        used = used[np.argsort(-counts[used], kind="stable")]
    shares = counts[used] / total
    block = _helmert(shares) if column.kind == "categorical" else _smooth(shares, counts, smooth)
    features = np.zeros((len(counts), block.shape[1]))
    features[used] = block
    return features


def _helmert(shares: Floats) -> Floats:
    from_here = np.cumsum(shares[::-1])[::-1]
    own, rarer = shares[:-1], from_here[1:]
    features = np.tri(len(shares), len(own), -1) * -np.sqrt(own / (rarer * from_here[:-1]))
    np.fill_diagonal(features, np.sqrt(rarer / (own * from_here[:-1])))
    return features


def _smooth(shares: Floats, counts: Floats, smooth: int | None) -> Floats:
    has_missing = int(counts[-1] > 0)
    bins = len(shares) - has_missing
    if not bins:
        return np.zeros((1, 0))
    size = bins - 1 if smooth is None else min(smooth, bins - 1)
    shapes = np.zeros((len(shares), 1 + has_missing + size))
    shapes[:, 0] = 1
    shapes[bins:, 1 : 1 + has_missing] = 1
    shapes[:bins, 1 + has_missing :] = smooth_shapes(shares[:bins], size)
    roots = np.sqrt(shares)[:, None]
    q, r = np.linalg.qr(roots * shapes)
    features: Floats = (q * np.where(r.diagonal() < 0, -1, 1) / roots)[:, 1:]
    return features


@dataclass(frozen=True, eq=False)
class Whitening:
    """One (width, df) matrix of features a column. Any matrices will do, such as cut `basis`es."""

    bases: Sequence[Floats]

    @classmethod
    def of(cls, source: Pairwise, smooth: int | None = None) -> "Whitening":
        counts = np.split(source.level_counts, source.offsets[1:-1])
        return cls([basis(c, n, smooth) for c, n in zip(source.schema, counts, strict=True)])

    @cached_property
    def offsets(self) -> Ints:
        """Column j owns the features `offsets[j]:offsets[j + 1]`."""
        return offsets_of([features.shape[1] for features in self.bases])

    def project(self, by_level: Floats, columns: Columns | None = None) -> Floats:
        """Sums by level (levels, k) as sums by feature (features, k)."""
        return self._apply([features.T for features in self._chosen(columns)], by_level)

    def expand(self, by_feature: Floats, columns: Columns | None = None) -> Floats:
        """Coefficients of features (features, k) as effects of levels (levels, k)."""
        return self._apply(self._chosen(columns), by_feature)

    def gram(self, source: Pairwise, left: Columns, right: Columns | None = None) -> Floats:
        """The mean products of features over `source`: blocks of B, if it is what was whitened."""
        rows = self._tiles(left)
        columns = rows if right is None else self._tiles(right)
        blocks: list[list[Floats]] = []
        for i, row in enumerate(rows):
            blocks.append([blocks[j][i].T for j in range(i)] if right is None else [])
            for column in columns[len(blocks[i]) :]:
                counts = source.counts(row, None if column is row else column)
                blocks[i].append(self.project(self.project(counts, row).T, column).T / source.n)
        return np.block(blocks)

    def _chosen(self, columns: Columns | None) -> Sequence[Floats]:
        return self.bases if columns is None else [self.bases[j] for j in columns]

    def _tiles(self, columns: Columns) -> list[Ints]:
        chosen = np.asarray(columns, dtype=np.int64)
        tile = np.cumsum([len(self.bases[j]) for j in chosen]) // _TILE_LEVELS
        return np.split(chosen, np.flatnonzero(np.diff(tile)) + 1)

    @staticmethod
    def _apply(matrices: Sequence[Floats], stacked: Floats) -> Floats:
        out = np.empty((sum(len(matrix) for matrix in matrices), *stacked.shape[1:]))
        read = written = 0
        for matrix in matrices:
            height, width = matrix.shape
            np.matmul(matrix, stacked[read : read + width], out=out[written : written + height])
            read, written = read + width, written + height
        return out
