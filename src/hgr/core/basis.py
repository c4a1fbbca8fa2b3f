"""Centred, whitened features of each column, and the matrix B of their covariances.

A numeric column is fine bins plus a few smooth functions over them. Those depend on ranks
alone, so no outlier or change of scale moves them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np

from hgr.base.arrays import Floats, Ints, offsets_of
from hgr.base.jit import vector_kernel
from hgr.base.simd import add_row
from hgr.core.design import Columns
from hgr.core.marginals import Pairwise
from hgr.core.schema import BINS, Column, min_rows

FEW_VALUES = 16  # up to here a number can have an effect for each value
MANY_LEVELS = 64  # from here on, a matrix of a label's contrasts costs more than it saves
_MANY_COLUMNS, _SMALL_WORK = 80, 16_000
_TILE_LEVELS = 2500  # counts are projected a tile at a time, 50 MB at most


def smooth_shapes(counts: Floats, size: int) -> Floats:
    """(..., bins, size) functions from smooth to rough: normal score, its square, then cosines."""
    middles = (np.cumsum(counts, axis=-1) - counts / 2) / counts.sum(axis=-1, keepdims=True)
    distinct, which = np.unique(middles.clip(1e-12, 1 - 1e-12), return_inverse=True)
    # SciPy's `ndtri` would add 20 ms of imports to the commands that need nothing else of it.
    scores = np.array(list(map(NormalDist().inv_cdf, distinct.tolist())))
    shapes = np.empty((*counts.shape, max(size, 2)))
    shapes[..., 0] = scores[which].reshape(counts.shape)
    shapes[..., 1] = shapes[..., 0] ** 2
    shapes[..., 2:] = cosines(counts.shape[-1], size - 2)
    return shapes[..., :size]


def default_smoothness(n: float) -> int:
    """How many smooth functions of a numeric column `n` rows can afford."""
    return int(np.clip(round(n**0.25), 2, 12))


def cosines(bins: int, size: int) -> Floats:
    """(bins, size) cosines of 1, 2, ... half periods over the bins."""
    places = (np.arange(bins) + 0.5) / bins
    return np.asarray(np.cos(np.pi * np.outer(places, np.arange(1, size + 1))))


def basis(column: Column, counts: Floats, smooth: int | None = None) -> Floats:
    """(width, df) features with mean 0 and identity covariance under `counts`, a count a code.

    Missing is a level of its own, and labels with no count get zeros: they are average. A bin with
    none lies between its neighbours. A numeric column gets `smooth` functions of its bins (all that
    there are for None), smoothest first, after one that marks missing values if it has any. Labels
    get a full set, in which each feature parts one level from all that are rarer.
    """
    return bases([column], [counts], [smooth])[0]


def bases(
    columns: Sequence[Column], counts: Sequence[Floats], smooths: Sequence[int | None]
) -> list[Floats]:
    """`basis` of many columns. Those that use the same codes are worked out as one stack."""
    alike: dict[tuple[str, int | None, bytes], list[int]] = {}
    for j, (column, own, smooth) in enumerate(zip(columns, counts, smooths, strict=True)):
        alike.setdefault((column.kind, smooth, own.astype(bool).tobytes()), []).append(j)
    found: dict[int, Floats] = {}
    for (kind, smooth, _), members in alike.items():
        stack = np.array([counts[j] for j in members], np.float64)
        used, rows = stack[0].nonzero()[0][None], np.arange(len(stack))[:, None]
        if kind == "categorical":
            used = np.argsort(-stack, axis=1, kind="stable")[:, : used.size]
        shares = stack[rows, used] / stack.sum(axis=1, keepdims=True)
        if used.shape[1] < 2:
            blocks = np.zeros((*shares.shape, 0))
        elif kind == "categorical":
            blocks = helmert(shares)
        else:
            blocks = _smooth(shares, int(stack[0, -1] > 0), smooth)
        features = np.zeros((*stack.shape, blocks.shape[2]))
        features[rows, used] = blocks
        present = used[0, used[0] < stack.shape[1] - 1]
        if kind == "numeric" and 1 < len(present) < stack.shape[1] - 1:
            places = np.interp(np.arange(stack.shape[1] - 1), present, np.arange(len(present)))
            below = places.astype(np.int64).clip(max=len(present) - 2)
            low, high = features[:, present[below]], features[:, present[below + 1]]
            features[:, :-1] = low + (places - below)[:, None] * (high - low)
        found.update(zip(members, features, strict=True))
    return [found[j] for j in range(len(found))]


def helmert(shares: Floats) -> Floats:
    """(columns, levels, levels - 1) contrasts, orthonormal under `shares` (columns, levels)."""
    (own, below), steps = _helmert_values(shares), np.arange(shares.shape[1] - 1)
    features: Floats = np.tri(len(steps) + 1, len(steps), -1) * below[:, None]
    features[:, steps, steps] = own
    return features


def common_labels(counts: Floats) -> int:
    """How many labels have rows enough for a function, and leave enough to pool the rest."""
    rare = min_rows(counts.sum())
    return int(min((counts >= rare).sum(), (np.sort(counts).cumsum() >= rare).sum() - 1))


def label_functions(counts: Floats, size: int) -> tuple[Floats, Ints]:
    """The first `size` features of labels; and their places by count, the later ones pooled."""
    places = np.argsort(np.argsort(-counts, kind="stable")).clip(max=size)
    shares = np.bincount(places, counts, size + 1).clip(min=1e-9) / counts.sum()
    return helmert(shares[None])[0][places], places


def _helmert_values(shares: Floats) -> tuple[Floats, Floats]:
    """Each contrast's value at its own level, and at all the later ones."""
    from_here = np.cumsum(shares[..., ::-1], axis=-1)[..., ::-1]
    own, rarer, both = shares[..., :-1], from_here[..., 1:], from_here[..., :-1]
    return np.sqrt(rarer / (own * both)), -np.sqrt(own / (rarer * both))


@dataclass(frozen=True, eq=False)
class Contrasts:
    """The `basis` of many labels as running sums: it multiplies as that matrix, in linear time."""

    width: int
    used: Ints  # the codes that have rows, commonest first
    own: Floats
    below: Floats
    transposed: bool = False

    @classmethod
    def of(cls, counts: Floats) -> "Contrasts":
        used = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        own, below = _helmert_values(counts[used] / counts.sum())
        return cls(len(counts), used, own[:, None], below[:, None])

    @property
    def shape(self) -> tuple[int, int]:
        return (len(self.own), self.width) if self.transposed else (self.width, len(self.own))

    @property
    def T(self) -> "Contrasts":
        return replace(self, transposed=not self.transposed)

    def __len__(self) -> int:
        return self.shape[0]

    def __matmul__(self, given: Floats) -> Floats:
        matrix = given[:, None] if given.ndim == 1 else given
        if self.transposed:
            sums = matrix[self.used]
            out = self.own * sums[:-1] + self.below * np.cumsum(sums[:0:-1], axis=0)[::-1]
        else:
            out = np.zeros((self.width, matrix.shape[1]))
            out[self.used[1:]] = np.cumsum(self.below * matrix, axis=0)
            out[self.used[:-1]] += self.own * matrix
        return out.reshape(len(out), *given.shape[1:])


def _smooth(shares: Floats, has_missing: int, smooth: int | None) -> Floats:
    bins = shares.shape[1] - has_missing
    size = bins - 1 if smooth is None else min(smooth, bins - 1)
    shapes = np.zeros((*shares.shape, 1 + has_missing + size))
    shapes[..., 0] = 1
    shapes[:, bins:, 1 : 1 + has_missing] = 1
    shapes[:, :bins, 1 + has_missing :] = smooth_shapes(shares[:, :bins], size)
    roots = np.sqrt(shares)[..., None]
    q, r = np.linalg.qr(roots * shapes)
    features: Floats = (q * np.where(r.diagonal(0, 1, 2) < 0, -1, 1)[:, None] / roots)[..., 1:]
    return features


@dataclass(frozen=True, eq=False)
class Whitening:
    """One (width, df) matrix of features a column. Any matrices will do, such as cut `basis`es."""

    bases: Sequence[Floats]

    @classmethod
    def of(cls, source: Pairwise, smooth: int | None = None) -> "Whitening":
        counts = np.split(source.level_counts, source.offsets[1:-1])
        return cls(bases(source.schema.columns, counts, [smooth] * len(counts)))

    @cached_property
    def offsets(self) -> Ints:
        """Column j owns the features `offsets[j]:offsets[j + 1]`."""
        return offsets_of([features.shape[1] for features in self.bases])

    def project(self, by_level: Floats, columns: Columns | None = None) -> Floats:
        """Sums by level (levels, k) as sums by feature (features, k)."""
        return self._apply(columns, by_level, transposed=True)

    def expand(self, by_feature: Floats, columns: Columns | None = None) -> Floats:
        """Coefficients of features (features, k) as effects of levels (levels, k)."""
        return self._apply(columns, by_feature, transposed=False)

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

    def _tiles(self, columns: Columns) -> list[Ints]:
        chosen = np.asarray(columns, dtype=np.int64)
        tile = np.cumsum([len(self.bases[j]) for j in chosen]) // _TILE_LEVELS
        return np.split(chosen, np.flatnonzero(np.diff(tile)) + 1)

    def _apply(self, columns: Columns | None, stacked: Floats, transposed: bool) -> Floats:
        chosen = np.arange(len(self.bases)) if columns is None else np.asarray(columns, np.int64)
        if len(chosen) > _MANY_COLUMNS and self._flat and self._are_small(stacked):
            given = np.require(
                stacked[:, None] if stacked.ndim == 1 else stacked, np.float64, ["C", "W"]
            )
            out = _multiply_blocks(*self._flat, chosen, given, transposed)
            return out.reshape(len(out), *stacked.shape[1:])
        matrices = [self.bases[j].T if transposed else self.bases[j] for j in chosen.tolist()]
        out = np.empty((sum(matrix.shape[0] for matrix in matrices), *stacked.shape[1:]))
        read = written = 0
        for matrix in matrices:
            height, width = matrix.shape
            out[written : written + height] = matrix @ stacked[read : read + width]
            read, written = read + width, written + height
        return out

    def _are_small(self, stacked: Floats) -> bool:
        """Whether a call for each matrix would cost more than its product."""
        assert self._flat
        return len(self._flat[0]) * stacked[:1].size < _SMALL_WORK * len(self.bases)

    @cached_property
    def _flat(self) -> tuple[Floats, Ints, Ints] | None:
        """All the matrices' cells in a row, where each starts, and their shapes."""
        if any(isinstance(own, Contrasts) for own in self.bases):
            return None
        shapes = np.array([own.shape for own in self.bases])
        return np.concatenate(self.bases, axis=None), offsets_of(shapes.prod(axis=1)), shapes


@vector_kernel
def _multiply_blocks(
    cells: Floats, starts: Ints, shapes: Ints, columns: Ints, given: Floats, transposed: bool
) -> Floats:
    """`Whitening._apply` for many small matrices, ten times as fast as a product for each."""
    height = 0
    for j in columns:
        height += shapes[j, int(transposed)]
    out, levels, features = np.zeros((height, given.shape[1])), 0, 0
    for j in columns:
        for a in range(shapes[j, 0]):
            for b in range(shapes[j, 1]):
                value = cells[starts[j] + a * shapes[j, 1] + b]
                read, written = (
                    (levels + a, features + b) if transposed else (features + b, levels + a)
                )
                add_row(out, written, given, read, value)
        levels, features = levels + shapes[j, 0], features + shapes[j, 1]
    return out


def places(counts: Floats) -> Floats:
    """Where a number's bins lie from 0 to 1: by rank, but a value that many rows share takes no
    more room than a few bins. Thin stretches get little room, so a curve cannot bend in them."""
    room = np.minimum(counts, 3 * counts.sum() / min(len(counts), BINS))
    middles = np.cumsum(room) - room / 2
    return np.asarray((middles - middles[0]) / max(middles[-1] - middles[0], 1e-300))


def coarse_groups(column: Column, counts: Floats, most: int) -> Ints:
    """Each code's group, of about `most`: a number's stretches and then its gaps, or the commonest
    labels and all the rest. Group 0 takes the codes that have no rows."""
    groups, used = np.zeros(len(counts), np.int64), counts.nonzero()[0]
    if column.kind == "categorical":
        # Levels that tie with the first that does not fit join it, so names decide nothing.
        least = np.sort(counts)[-most] if len(used) > most else 0
        groups[used] = np.where(counts[used] > least, np.cumsum(counts[used] > least), most)
    else:
        if len(present := counts[:-1].nonzero()[0]) <= most:
            groups[present] = 1 + np.arange(len(present))
        else:
            groups[present] = 1 + places(counts[present]) * (most - 1e-6) + 1e-7
        groups[-1] = (most + 1) * (counts[-1] > 0)
    return np.unique(np.append(groups, 0), return_inverse=True)[1][:-1]
