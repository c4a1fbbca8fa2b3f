"""Some of a problem's columns as one dense Gram matrix, small even if they have many levels."""

from dataclasses import dataclass

import numpy as np

from hgr.core.arrays import Floats, Ints
from hgr.core.schema import offsets_of, stacked_indices
from hgr.errors import InputError
from hgr.renyi.problem import Problem

MAX_POOL_FEATURES = 12_000
WIDE = 200  # a column with more features is searched through fewer directions
_BACKFITS = 4


@dataclass(frozen=True)
class Pool:
    """Column `columns[j]` has `sizes[j]` features, and owns `starts[j]:starts[j + 1]` of `gram`.

    Those are its features, or for a wide column the directions `turns[j]` (features, directions).
    """

    columns: Ints
    sizes: Ints
    gram: Floats
    cross: Floats
    starts: Ints
    turns: dict[int, Floats]

    @classmethod
    def of(cls, problem: Problem, columns: Ints) -> "Pool":
        sizes = problem.sizes[columns]
        if sizes.sum() > MAX_POOL_FEATURES:
            raise InputError(
                f"The search takes {MAX_POOL_FEATURES:,} levels at once, and the likely columns "
                f"have {sizes.sum():,}: ask for fewer, or leave out those with the most levels."
            )
        gram, cross = (
            np.ascontiguousarray(problem.gram(columns), np.float64),
            problem.cross(columns),
        )
        starts, narrowed = offsets_of(sizes), sizes.copy()
        turns = _directions(gram, cross, starts) if sizes.max() > WIDE else {}
        if turns:
            gram = _turned(_turned(gram, starts, turns).T, starts, turns)
            cross = _turned(cross, starts, turns)
            narrowed[list(turns)] = [turn.shape[1] for turn in turns.values()]
        return cls(columns, sizes, gram, cross, offsets_of(narrowed), turns)

    def in_features(self, by_direction: Floats, chosen: list[int]) -> Floats:
        """Coefficients (directions of `chosen`, k) as coefficients of their features."""
        back = {place: self.turns[j].T for place, j in enumerate(chosen) if j in self.turns}
        return (
            _turned(by_direction, offsets_of(np.diff(self.starts)[chosen]), back)
            if back
            else by_direction
        )


def _directions(gram: Floats, cross: Floats, starts: Ints) -> dict[int, Floats]:
    """For each wide column, an orthonormal basis of the effects that a fit can give it.

    In any fit its effect is its covariance with the target less that with the other columns'
    effects. So the basis is exact beside a few narrow columns, and otherwise close.
    """
    sizes = np.diff(starts)
    wide = {j: slice(starts[j], starts[j + 1]) for j in np.flatnonzero(sizes > WIDE).tolist()}
    narrow = stacked_indices(starts, np.flatnonzero(sizes <= WIDE))
    trials, fit = [cross], np.zeros_like(cross)
    for _ in range(_BACKFITS):
        for own in map(slice, starts[:-1], starts[1:]):
            fit[own] += cross[own] - gram[own] @ fit
        trials.append(fit.copy())
    turns = {}
    for j, own in wide.items():
        spanning = [trial[own] for trial in trials]
        spanning += [gram[own, other] @ cross[other] for other in wide.values()]
        if len(narrow) <= WIDE:
            spanning.append(gram[own][:, narrow])
        vectors, values, _ = np.linalg.svd(np.hstack(spanning), full_matrices=False)
        turns[j] = vectors[:, : max(np.count_nonzero(values > 1e-9 * values[0]), 1)]
    return turns


def _turned(matrix: Floats, starts: Ints, turns: dict[int, Floats]) -> Floats:
    blocks = np.split(matrix, starts[1:-1])
    return np.vstack(
        [turns[j].T @ block if j in turns else block for j, block in enumerate(blocks)]
    )
