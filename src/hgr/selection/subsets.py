"""The best k columns of a least-squares problem: forward steps, then swaps.

Everything here works on one dense Gram matrix of whitened features, in which column j owns the
features `starts[j]:starts[j + 1]`. A set's value is the variance it explains, summed over the
target's components.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from hgr.base.arrays import Floats, Ints, blocks_of, offsets_of
from hgr.base.jit import vector_kernel
from hgr.base.linalg import inverse_root

# Keeps duplicate and nested columns solvable, and gives them a gain of 0.
_JITTER = 1e-8
# Differences in explained variance below this are rounding, and the earlier column wins.
_TIE = 1e-10
# Multiplications spent on swaps from one start. It binds only beyond about a hundred columns.
_SWAP_WORK = 10_000_000_000
_FEW_FEATURES = 128  # which are whitened at once faster than column by column
_SWAPS_APART = 16  # columns, for each further exchange that is tried in one round


@dataclass(frozen=True)
class Subsets:
    """A least-squares problem, and the `costs` in explained variance of using each column."""

    gram: Floats
    cross: Floats
    starts: Ints
    costs: Floats
    negligible: float = 0.0  # a gain after which a large set is not searched again
    cut_short: list[int] = field(default_factory=list)  # sizes of sets whose swaps ran out of work

    def features(self, columns: Sequence[int]) -> Ints:
        spans = [np.arange(self.starts[j], self.starts[j + 1]) for j in columns]
        return np.concatenate([np.empty(0, np.int64), *spans])

    def whitener(self, columns: Sequence[int]) -> Floats:
        """Lower triangular W that makes these columns' features orthonormal, in their order."""
        return _inverse_root(self._among(self.features(columns)))

    def value(self, columns: Sequence[int]) -> float:
        """Explained variance less the columns' costs."""
        explained = self.whitener(columns) @ self.cross[self.features(columns)]
        return float(np.vdot(explained, explained) - self.costs[list(columns)].sum())

    def forward(
        self, first: Sequence[int] = (), among: Sequence[int] | None = None
    ) -> Iterator[tuple[int, float]]:
        """The columns `first`, then always the best next one, each with the variance it adds."""
        barred = np.zeros(len(self.costs), bool)
        if among is not None:
            barred = ~np.isin(np.arange(len(barred)), among)
        factor, residual = np.empty((len(self.gram), 0)), self.cross.copy()
        none, rank = np.zeros(2, np.int64), 0
        for step in range(np.count_nonzero(~barred)):
            if step < len(first):
                column = first[step]
            else:
                gains = _gains(self.gram, self.starts, factor, residual, factor, residual, none)[0]
                column = _first_best(np.where(barred, -np.inf, gains - self.costs))
            barred[column] = True
            own = slice(self.starts[column], self.starts[column + 1])
            fresh = self.gram[own].T - factor @ factor[own].T
            whitener = _inverse_root(fresh[own])
            fresh, explained = fresh @ whitener.T, whitener @ residual[own]
            rank, before = rank + fresh.shape[1], rank
            if rank > factor.shape[1]:  # spare columns are zero, and so change nothing
                factor = np.hstack(
                    [factor, np.zeros((len(factor), rank - factor.shape[1] + rank // 8))]
                )
            factor[:, before:rank] = fresh
            residual -= fresh @ explained
            yield column, float(np.vdot(explained, explained))

    def greedy(self, k: int, first: Sequence[int] = ()) -> list[int]:
        return [column for _, (column, _) in zip(range(k), self.forward(first), strict=False)]

    def ranked(self, columns: Sequence[int]) -> list[int]:
        """These columns, strongest first: each adds the most to those before it."""
        columns = sorted(columns)
        own, starts = self.features(columns), offsets_of(np.diff(self.starts)[columns])
        alone = Subsets(self._among(own), self.cross[own], starts, self.costs[columns])
        return [columns[place] for place, _ in alone.forward()]

    def _among(self, features: Ints) -> Floats:
        return self.gram.take(features, axis=0).take(features, axis=1)

    def swapped(self, columns: Sequence[int], seen: set[frozenset[int]]) -> list[int]:
        """Make the best exchange of one column for another until none helps.

        Sets in `seen` have been improved from already, so the search ends at them.
        """
        best, value = list(columns), self.value(columns)
        work = 1 + len(self.features(best)) ** 2 * len(self.gram)
        for _ in range(_SWAP_WORK // work):
            if not 0 < len(best) < len(self.costs) or frozenset(best) in seen:
                break
            seen.add(frozenset(best))
            changes, before = self._exchanges(best), value
            # In a large set, working out the changes costs many times what checking one does.
            for _ in range(1 + len(best) // _SWAPS_APART):
                place, column = divmod(_first_best(changes.ravel()), len(self.costs))
                if changes[place, column] <= 0:
                    break
                trial = [*best[:place], column, *best[place + 1 :]]
                if (trial_value := self.value(trial)) > value + _TIE:
                    best, value = trial, trial_value
                changes[place] = changes[:, column] = -np.inf
            if value - before <= self.negligible * (len(best) > _SWAPS_APART):
                break
        else:
            self.cut_short.append(len(best))
        return best

    def best(self, starting_sets: Iterable[Sequence[int]]) -> list[int]:
        """The best of the sets that swaps reach from these."""
        seen: set[frozenset[int]] = set()
        ends = [self.swapped(columns, seen) for columns in starting_sets]
        return ends[_first_best(np.array([self.value(columns) for columns in ends]))]

    def backward(self, k: int) -> list[int]:
        """The k columns left by dropping the least useful one at a time.

        This finds columns that matter only together, which forward steps pass over.
        """
        kept = list(range(len(self.costs)))
        whitener = self.whitener(kept)
        inverse = whitener.T @ whitener
        coefficients = inverse @ self.cross
        empty, none = np.empty((len(inverse), 0)), np.zeros(2, np.int64)
        while len(kept) > k:
            losses = _gains(inverse, self.starts, empty, coefficients, empty, coefficients, none)[0]
            column = kept.pop(len(kept) - 1 - _first_best((self.costs - losses)[kept[::-1]]))
            own = slice(self.starts[column], self.starts[column + 1])
            root = _inverse_root(inverse[own, own])
            lost = inverse[:, own] @ root.T
            coefficients -= lost @ (root @ coefficients[own])
            inverse -= lost @ lost.T
        return kept

    def _exchanges(self, columns: list[int]) -> Floats:
        """The change in value from putting each column (across) in each chosen one's place."""
        features, whitener = self.features(columns), self.whitener(columns)
        factor, explained = self.gram[features].T @ whitener.T, whitener @ self.cross[features]
        # In the chosen columns' orthonormal basis, the directions that only one of them spans.
        edges = np.concatenate([[0], np.cumsum(np.diff(self.starts)[columns])])
        owner = np.repeat(np.arange(len(columns)), np.diff(edges))
        if len(features) <= _FEW_FEATURES:
            alone = whitener @ _inverse_root(whitener.T @ whitener * (owner[:, None] == owner)).T
        else:
            blocks = blocks_of(whitener.T, edges)
            alone = np.vstack([_inverse_root(own @ own.T) @ own for own in blocks]).T
        lost = alone.T @ explained
        residual = self.cross - factor @ explained
        changes = _gains(self.gram, self.starts, factor, residual, factor @ alone, lost, edges)
        changes -= (np.bincount(owner, (lost**2).sum(axis=1)) - self.costs[columns])[:, None]
        changes -= self.costs
        changes[:, columns] = -np.inf
        return changes


def _first_best(values: Floats) -> int:
    return int((values >= values[values.argmax()] - _TIE).argmax())


def _inverse_root(matrix: Floats) -> Floats:
    try:
        return inverse_root(matrix, _JITTER)
    except np.linalg.LinAlgError:  # rounding has made a nearly singular matrix indefinite
        values, vectors = np.linalg.eigh(matrix)
        return inverse_root(vectors * values.clip(min=0) @ vectors.T, _JITTER * max(1, values[-1]))


@vector_kernel
def _gains(
    gram: Floats,
    starts: Ints,
    factor: Floats,
    residual: Floats,
    freed: Floats,
    freed_cross: Floats,
    edges: Ints,
) -> Floats:
    """The variance that each column (across) would add once each group (down) is given up.

    `factor` holds every feature's covariance with the orthonormal directions in use, and
    `freed[:, edges[i]:edges[i + 1]]` with those that giving up group i sets free.
    """
    targets = residual.shape[1]
    gains = np.zeros((len(edges) - 1, len(starts) - 1))
    widest = 1
    for j in range(len(starts) - 1):
        widest = max(widest, starts[j + 1] - starts[j])
    left = np.empty((widest, widest))
    root = np.empty((widest, widest))
    solved = np.empty((targets, widest))
    for j in range(len(starts) - 1):
        at, size = starts[j], starts[j + 1] - starts[j]
        for a in range(size):
            for b in range(a + 1):
                total = gram[at + a, at + b]
                for r in range(factor.shape[1]):
                    total -= factor[at + a, r] * factor[at + b, r]
                left[a, b] = total
        for i in range(len(edges) - 1):
            for a in range(size):
                for b in range(a + 1):
                    total = left[a, b]
                    for r in range(edges[i], edges[i + 1]):
                        total += freed[at + a, r] * freed[at + b, r]
                    for r in range(b):
                        total -= root[a, r] * root[b, r]
                    if b < a:
                        root[a, b] = total * root[b, b]
                    else:  # the diagonal is kept inverted
                        root[a, a] = 1 / np.sqrt(total + _JITTER) if total > 10 * _JITTER else 0.0
                for t in range(targets):
                    total = residual[at + a, t]
                    for r in range(edges[i], edges[i + 1]):
                        total += freed[at + a, r] * freed_cross[r, t]
                    for r in range(a):
                        total -= root[a, r] * solved[t, r]
                    total *= root[a, a]
                    solved[t, a] = total
                    gains[i, j] += total * total
    return gains
