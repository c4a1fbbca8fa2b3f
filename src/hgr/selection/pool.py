"""Some of a regression's columns as one dense Gram matrix, small even if they have many levels."""

from dataclasses import dataclass

import numpy as np

from hgr.base.arrays import Bools, Floats, Ints, blocks_of, offsets_of, stacked_indices
from hgr.base.linalg import inverse_root, whitener
from hgr.core.basis import MANY_LEVELS
from hgr.errors import InputError
from hgr.regression.least_squares import Regression

MAX_POOL_FEATURES = 12_000
WIDE = 200  # a column with more features is always searched through fewer directions
_BACKFITS = 4
_RIVALS = 8  # wide columns, beside each of which alone another's effect is worked out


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
    def of(cls, regression: Regression, columns: Ints) -> "Pool":
        sizes = regression.sizes[columns]
        wide = sizes > min(WIDE, max(MANY_LEVELS, 2 * sizes[sizes <= MANY_LEVELS].sum()))
        if (count := sizes[~wide].sum()) > MAX_POOL_FEATURES:
            raise InputError(
                f"The search takes {MAX_POOL_FEATURES:,} levels at once, and the likely columns "
                f"have {count:,}: ask for fewer, or leave out those with the most levels."
            )
        if wide.any():
            return _narrowed(regression, columns, wide)
        gram = np.ascontiguousarray(regression.gram(columns), np.float64)
        return cls(columns, sizes, gram, regression.cross(columns), offsets_of(sizes), {})

    def in_features(self, by_direction: Floats, chosen: list[int]) -> Floats:
        """Coefficients (directions of `chosen`, k) as coefficients of their features."""
        if not self.turns.keys() & chosen:
            return by_direction
        blocks = blocks_of(by_direction, offsets_of(np.diff(self.starts)[chosen]))
        turned = zip(chosen, blocks, strict=True)
        return np.vstack([self.turns[j] @ own if j in self.turns else own for j, own in turned])


def _narrowed(regression: Regression, columns: Ints, is_wide: Bools) -> Pool:
    """The pool with a few directions for each wide column. No table of two of them is counted."""
    wide, narrow, sizes = columns[is_wide], columns[~is_wide], regression.sizes[columns]
    at = offsets_of(sizes[is_wide])
    among, across = regression.gram(narrow), regression.gram(wide, narrow)
    turns = _directions(regression, wide, narrow, among, across)

    def turned(matrix: Floats) -> Floats:
        blocks = blocks_of(matrix, at[at <= len(matrix)])  # of the first columns, or all
        return np.vstack([turn.T @ own for turn, own in zip(turns, blocks, strict=False)])

    widths = sizes.copy()
    widths[is_wide] = [turn.shape[1] for turn in turns]
    starts, ends = offsets_of(widths), offsets_of(widths[is_wide])
    between = np.zeros((ends[-1], ends[-1]))
    for k, turn in enumerate(turns):
        block = turned(regression.gram_times(wide[: k + 1], wide[k : k + 1], turn))
        own = slice(ends[k], ends[k + 1])
        between[: own.stop, own], between[own, : own.stop] = block, block.T
    across = turned(across)
    back = np.argsort(stacked_indices(starts, np.argsort(~is_wide, kind="stable")))
    gram = np.block([[between, across], [across.T, among]])[np.ix_(back, back)]
    cross = np.vstack([turned(regression.cross(wide)), regression.cross(narrow)])[back]
    named = dict(zip(np.flatnonzero(is_wide).tolist(), turns, strict=True))
    return Pool(columns, sizes, gram, cross, starts, named)


def _directions(
    regression: Regression, wide: Ints, narrow: Ints, among: Floats, across: Floats
) -> list[Floats]:
    """For each wide column, an orthonormal basis of the effects that a fit can give it.

    In any fit its effect is its covariance with the target less that with the other columns'
    effects. So the basis is exact beside a few narrow columns, and otherwise close.
    """
    at, cross = offsets_of(regression.sizes[wide]), regression.cross(wide)
    spans, root = [*map(slice, at[:-1], at[1:])], inverse_root(among, 1e-8)
    strongest = np.argsort(-regression.norms(cross, wide, 1)[:, 0], kind="stable")[:_RIVALS]
    trials = [cross]
    trials += [regression.gram_times(wide, wide[[k]], cross[spans[k]]) for k in strongest]
    fit, of_narrow = np.zeros_like(cross), regression.cross(narrow)
    for _ in range(_BACKFITS):
        rest = cross - across @ (root.T @ (root @ (of_narrow - across.T @ fit)))
        for k, own in enumerate(spans):
            fit[own] += rest[own] - regression.gram_times(wide[k : k + 1], wide, fit)
        trials.append(fit.copy())
    turns = []
    for spanning in blocks_of(np.hstack(trials + [across] * (len(among) <= WIDE)), at):
        spanning = spanning / np.linalg.norm(spanning, axis=0).clip(min=1e-300)
        for _ in range(2):  # the second pass mends the rounding of the first
            spanning = spanning @ whitener(spanning.T @ spanning, 1e-13)
        turns.append(spanning if spanning.size else np.eye(len(spanning), 1))
    return turns
