"""How much a few columns say about another.

Labels are counted in their joint cells, which is exact. What numbers add is a regression in B, and
so is everything when there are only pairwise counts.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import pairwise
from math import exp, expm1, log, tanh
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from hgr.base.arrays import Codes, Floats, blocks_of
from hgr.base.linalg import cholesky, inverse_root
from hgr.base.stats import entropy
from hgr.base.threads import spans, thread_map
from hgr.core.basis import Whitening, basis, common_labels, default_smoothness, label_functions
from hgr.core.design import TableDesign
from hgr.core.marginals import Pairwise
from hgr.links.cells import Cells, members

_MOST_FUNCTIONS = 3000  # of all columns, for which B takes 72 MB
_MOST_SMOOTH, _MOST_LABELS = 8, 100  # of one column
_ROWS_A_LABEL = 20
_MOST_CELLS = 30_000  # free ones, so that all cells fit 16 bits
_HIDDEN = 0.003  # the share of a function's variance that bins leave unexplained in any case


class Node(NamedTuple):
    """A column as the search sees it."""

    numeric: bool  # a number with few values counts as labels
    levels: Codes  # of each code: the commonest is 0, and the rarest are pooled
    functions: Floats  # (codes, k); a number has more than its `size`, for the tests
    size: int  # its functions as a parent
    # The entropy in each of its functions as a child, which no fit can gain more than. A number
    # has two, for its level and its spread.
    entropies: list[float]


def _nodes(source: Pairwise, n: float) -> list[Node]:
    counts = [own * n / source.n for own in blocks_of(source.level_counts, source.offsets)]
    smooth = min(default_smoothness(n), _MOST_SMOOTH, _MOST_FUNCTIONS // len(counts))
    numeric = [
        column.kind == "numeric" and int(np.count_nonzero(own[:-1])) > smooth + 1
        for column, own in zip(source.schema, counts, strict=True)
    ]
    wanted = np.array([common_labels(own) for own in counts])
    most = int(np.clip(n / _ROWS_A_LABEL, 4, _MOST_LABELS))
    while np.where(numeric, smooth, wanted.clip(1, most)).sum() > _MOST_FUNCTIONS:
        most -= 1
    nodes = []
    for j, (own, size) in enumerate(zip(counts, wanted.clip(1, most).tolist(), strict=True)):
        functions, places = label_functions(own, 1 if numeric[j] else size)
        levels = places.astype(np.uint16)
        if numeric[j]:  # a gap counts as average
            present = np.append(own[:-1], 0)
            functions = basis(source.schema[j], present, 3 * smooth) * (n / present.sum()) ** 0.5
            nodes.append(Node(True, levels, functions, smooth, [entropy(own)] * 2))
        else:
            shares = np.bincount(levels, own, size + 1).clip(min=1e-9) / n
            rest = shares[::-1].cumsum()[::-1]
            parts = -np.diff(rest * np.log(rest)) - (shares * np.log(shares))[:-1]
            nodes.append(Node(False, levels, functions, size, parts.clip(min=1e-12).tolist()))
    return nodes


def _covariance(source: Pairwise, features: Whitening) -> Floats:
    """B. From rows it takes a time that does not grow with the number of labels."""
    if not isinstance(source, TableDesign):
        return features.gram(source, range(len(source.schema)))
    tables = [np.ascontiguousarray(own, np.float32) for own in features.bases]

    def of_rows(rows: slice) -> Floats:
        block = np.hstack(
            [own.take(c[rows], axis=0) for own, c in zip(tables, source.codes, strict=True)]
        )
        if source.weights is not None:
            block *= np.sqrt(source.weights[rows, None])
        return np.asarray(block.T @ block)

    large = features.offsets[-1] > 300
    pieces = spans(source.n_rows, 2500 * (1 + large))
    parts = thread_map(of_rows, pieces, parallel=large, progress="Relating columns")
    return reduce(np.add, parts, np.zeros(parts[0].shape)) / source.n


class Families:
    """A *family* is a column, the child, with the columns that explain it, its parents.

    `n` is the evidence in rows, and `effects` has each pair's design effect.
    """

    def __init__(self, source: Pairwise, n: float, effects: Floats) -> None:
        self.source, self.n, self.effects, self.nodes = source, n, effects, _nodes(source, n)
        self.sizes = [node.size for node in self.nodes]
        self.gaps = source.level_counts[source.offsets[1:] - 1] / source.n
        features = Whitening([node.functions[:, : node.size] for node in self.nodes])
        self.matrix, self.offsets = _covariance(source, features), features.offsets
        self.matrix.flat[:: len(self.matrix) + 1] += 1e-4  # more than rounding
        has_rows = isinstance(source, TableDesign)
        self.counted = sum(has_rows << j for j, node in enumerate(self.nodes) if not node.numeric)
        self._places = [np.arange(*ends) for ends in pairwise(self.offsets)]
        self._ranks = [len(node.entropies) for node in self.nodes]
        levels, weights = {}, None
        if isinstance(source, TableDesign):
            levels = {j: self.nodes[j].levels.take(source.codes[j]) for j in members(self.counted)}
            weights = source.weights
        self.cells = Cells(levels, [size + 1 for size in self.sizes], weights)
        self._fits: dict[tuple[int, int], list[float]] = {}

    def by_pair(self, squares: Floats) -> Floats:
        """Sums over the blocks of a matrix like B."""
        return np.add.reduceat(np.add.reduceat(squares, self.offsets[:-1]), self.offsets[:-1], 1)

    def labels(self, child: int, parents: int) -> int:
        """The parents in whose cells the child is counted."""
        return parents & self.counted if self.counted >> child & 1 else 0

    def _shape(self, child: int, parents: int) -> tuple[int, int]:
        """The parents' number of cells, and the number of their functions beside those."""
        sizes, labels, cells, functions = self.sizes, self.labels(child, parents), 1, 0
        for j in members(parents):
            if labels >> j & 1:
                cells *= sizes[j] + 1
            else:
                functions += sizes[j]
        return cells, functions

    def _parameters(self, child: int, cells: int, functions: int) -> int:
        """The number that are free, or 0 if the rows cannot carry them."""
        free = self.sizes[child] * (cells - 1)
        if free >= self.n or free >= _MOST_CELLS or 3 * functions >= self.n:
            return 0
        return free + self._ranks[child] * functions

    def affords(self, child: int, parents: int) -> bool:
        """Whether the rows can carry a family's parameters."""
        return not parents or self._parameters(child, *self._shape(child, parents)) > 0

    def information(self, child: int, parents: int) -> float:
        """In nats a row, with no correction for chance."""
        total, own, known = 0.0, 1 << child, self.cells.entropies
        if labels := self.labels(child, parents):
            if not (labels | own in known and labels in known):
                widest = max(members(labels), key=self.sizes.__getitem__)
                self.cells.count(child, labels ^ 1 << widest, [widest])
            total = known[own] + known[labels] - known[labels | own]
        if labels != parents:
            total += sum(self.fit(child, parents)) - sum(self.fit(child, labels))
        return total

    def extended(
        self, child: int, parents: int, others: Sequence[int]
    ) -> Iterator[tuple[int, float, float]]:
        """The parents with each of the `others` that the rows afford; and in nats, the
        log-likelihood that each such family gains, and what its parameters cost."""
        (cells, functions), sizes = self._shape(child, parents), self.sizes
        counted, parameters, labels = self.labels(child, -1), {}, []
        for j in others:
            if counted >> j & 1:
                if free := self._parameters(child, cells * (sizes[j] + 1), functions):
                    parameters[parents | 1 << j] = free
                    labels.append(j)
            elif free := self._parameters(child, cells, functions + sizes[j]):
                parameters[parents | 1 << j] = free
        self.cells.count(child, parents & counted, labels)
        # Nested labels fill few of their cells, and it is then cheaper to name those.
        filled, naming = self.cells.filled.get, 1 + log(sizes[child] + 1)
        known, own, n = self.cells.entropies, 1 << child, self.n
        for family, free in parameters.items():
            if family & ~counted:
                gain = self.information(child, family)
            else:  # the same with no call, since most of a search on labels is this line
                gain = known[own] + known[family] - known[family | own]
            yield family, n * gain, min(free, naming * filled(family | own, free))

    def determines(self, parents: int, child: int) -> bool:
        """Whether so little is left of the child that it would seem unrelated to anything."""
        if not self.affords(child, parents):
            return False
        if (node := self.nodes[child]).numeric:
            return self.fit(child, parents)[0] > 1.5  # 95% of its variance
        return self.information(child, parents) > 0.7 * sum(node.entropies)

    def leak(self, x: int, y: int, given: int) -> float:
        """The information that x and y may show only because the given numbers are in bins."""
        if not any(self.source.schema[j].unresolved for j in members(given)):
            return 0.0
        return min(1.5 * _HIDDEN * exp(self.fit(x, given)[0] + self.fit(y, given)[0]), 1) ** 2 / 2

    def freedom(self, child: int, parents: int) -> int:
        """Twice the log-likelihood that chance gives a family, in the cells that have rows."""
        labels, own = self.labels(child, parents), 1 << child
        functions = sum([self.sizes[j] for j in members(parents ^ labels)])
        total = len(self.nodes[child].entropies) * functions
        if labels:
            self.information(child, labels)
            filled = self.cells.filled
            total += int(filled[labels | own] - filled[labels] - filled[own]) + 1
        return total

    def fit(self, child: int, parents: int) -> list[float]:
        """What an additive regression gains in each of the child's functions.

        The normal likelihood has no bound, and would rate one shared rare event above all else.
        So each gain levels off at its function's entropy.
        """
        node = self.nodes[child]
        if not parents:
            return [0.0] * len(node.entropies)
        if (found := self._fits.get((child, parents))) is None:
            size = len(node.entropies)
            own = self._places[child][:size]
            places = np.concatenate([*[self._places[j] for j in members(parents)], own])
            block = self.matrix.take(places[:, None] * len(self.matrix) + places)
            block.ravel()[:: len(block) + 1][-size:] += _HIDDEN
            root, failed = lapack.dpotrf(block.T, lower=True, overwrite_a=True, clean=False)
            if failed:  # counts that were pooled or noised need not fit together
                return [0.0] * size
            gains = [_HIDDEN / 2 - log(left) for left in root.diagonal()[-size:].tolist()]
            found = self._fits[child, parents] = [
                most * (tanh(gain / most) if node.numeric else -expm1(-gain / most))
                for gain, most in zip(gains, node.entropies, strict=True)
            ]
        return found

    def directions(self, x: int, y: int, given: int, most: int) -> tuple[Floats, Floats]:
        """(codes, k) functions of a parent x and a child y that correlate best after `given`."""
        a, b = self.sizes[x], len(self.nodes[y].entropies)
        places = np.concatenate(
            [*(self._places[j] for j in (*members(given), x)), self._places[y][:b]]
        )
        block = self.matrix[np.ix_(places, places)]
        rest = cholesky(block, 0)[-a - b :, -a - b :]
        rest = rest @ rest.T
        left, right = (inverse_root(own, _HIDDEN) for own in (rest[:a, :a], rest[a:, a:]))
        u, _, v = np.linalg.svd(left @ rest[:a, a:] @ right.T, full_matrices=False)
        return (
            self.nodes[x].functions[:, :a] @ left.T @ u[:, :most],
            self.nodes[y].functions[:, :b] @ right.T @ v[:most].T,
        )
