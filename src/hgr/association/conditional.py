"""Two sets of columns against each other, once a third is taken out of both.

Each set becomes functions: those of each column, and then their products, smoothest first. The
given labels are taken out exactly, cell by cell, and the other given functions by least squares.
Under conditional independence what is left of x is uncorrelated with what is left of y.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hgr.association.adjusted import MOST_PRODUCTS, product_sums, units_p_value
from hgr.association.kernel import Constants, despiked
from hgr.base.arrays import Array, Floats, Ints
from hgr.base.linalg import inverse_root, whitener
from hgr.base.stats import LEVEL, pillai_p_value
from hgr.base.threads import spans

MOST_GIVEN = 300  # functions
_MOST_TESTED = 256  # functions of x, or of y
_MOST_CELLS = 20_000
_MOST_HELD = 40_000_000  # values of one side's functions
_MOST_MODIFIERS = 24  # given functions with which a relation may change
_LEAST_LEFT = 1e-5  # of a function's variance
_CHUNK = 1 << 20
# Each test's roughness of x and of y, and its share of the level. None is a side's two smoothest
# functions and their products with the given ones, which show `y = x xor z`.
_TESTS: dict[tuple[float | None, float | None], float] = {
    (1, 1): 0.45, (2, 2): 0.15, (4, 4): 0.07, (8, 1): 0.05, (1, 8): 0.05, (8, 8): 0.02,
    (np.inf, np.inf): 0.01, (None, 1): 0.1, (1, None): 0.1,
}  # fmt: skip


class Variable(NamedTuple):
    """A column in rows that all have a value."""

    codes: Array
    functions: Floats  # (codes, k), the smoothest or the commonest label's first
    numeric: bool


class Terms(NamedTuple):
    """Products of some variables' functions."""

    codes: list[Array]
    factors: list[Floats]  # for each variable, (codes, terms)
    roughness: Floats

    @classmethod
    def of(cls, variables: Sequence[Variable], most: int, taken: int = 0) -> "Terms":
        """The smoothest, by the hyperbolic cross, but for those of the first `taken` alone."""
        orders, roughness = np.zeros((1, 0), np.int64), np.zeros(1)
        for place, variable in enumerate(variables):
            own = np.arange(min(variable.functions.shape[1], most) + 1)
            orders = np.c_[orders.repeat(len(own), axis=0), np.tile(own, len(orders))]
            labels = np.array([not v.numeric for v in variables[: place + 1]])
            alone = (np.count_nonzero(orders, axis=1) == 1) & orders[:, labels].any(axis=1)
            roughness = np.where(alone, 1, (1.0 + orders).prod(axis=1) - 1)
            spent = ~orders[:, taken:].any(axis=1)
            kept = np.lexsort((orders.sum(axis=1), roughness))
            kept = np.r_[kept[spent[kept]][:most], kept[~spent[kept]][:most]]
            orders, roughness = orders[kept], roughness[kept]
        wanted = orders[:, taken:].any(axis=1)
        factors = [
            np.c_[np.ones(len(v.functions)), v.functions][:, own]
            for v, own in zip(variables, orders[wanted].T, strict=True)
        ]
        return cls([v.codes for v in variables], factors, roughness[wanted])

    def at(self, rows: slice) -> Floats:
        """[row, term]."""
        values: Floats = self.factors[0].take(self.codes[0][rows], axis=0)
        for codes, factor in zip(self.codes[1:], self.factors[1:], strict=True):
            values *= factor.take(codes[rows], axis=0)
        return values


class Trial(NamedTuple):
    """One resolution of each side."""

    x: float | None
    y: float | None
    share: float
    squares: Floats  # the sample's canonical correlations, squared
    a: int
    b: int


@dataclass(frozen=True, eq=False)
class Conditional:
    """The dependence of x and y after `given`.

    Without `units`, a weight counts so many rows. `effect` is the design effect.
    """

    x: Sequence[Variable]
    y: Sequence[Variable]
    given: Sequence[Variable]
    weights: Floats
    units: Ints | None = None
    effect: float = 1.0
    most_given: int = MOST_GIVEN
    modified: bool = True  # also look for a relation that changes with the given columns

    @cached_property
    def n(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def _cells(self) -> tuple[Ints, list[Variable], int]:
        """Each row's cell; the given variables; and how many of the first make the cells."""
        cells, count = np.zeros(len(self.weights), np.int64), 0
        order = sorted(self.given, key=lambda v: (v.numeric, -len(v.functions)))
        for variable in order:
            if variable.numeric:
                break
            finer = np.unique(cells * len(variable.functions) + variable.codes, return_inverse=True)
            if count and len(finer[0]) > min(self.n / 5, _MOST_CELLS):
                break
            cells, count = finer[1], count + 1
        return cells, order, count

    @cached_property
    def _sides(self) -> list[Terms]:
        most = max(min(int(self.n / 10), _MOST_TESTED, _MOST_HELD // len(self.weights)), 1)
        return [Terms.of(side, most) for side in (self.x, self.y)]

    @cached_property
    def _rests(self) -> tuple[list[Floats], Floats]:
        """[row, function] of each side less its fit, and the share of each row that is left."""
        from scipy.sparse import csr_array

        cells, given, count = self._cells
        weights, sizes = self.weights, np.bincount(cells, self.weights)
        most = min(int((self.n - len(sizes)) / 6), self.most_given)
        fitted = [Terms.of(given, max(most, 1), count)] if len(given) > count else []
        split = len(fitted[0].roughness) if fitted else 0
        width = split + sum(len(side.roughness) for side in self._sides)
        pieces = spans(len(cells), _CHUNK // width + 1)

        def values() -> Iterator[Floats]:
            return (np.hstack([t.at(rows) for t in (*fitted, *self._sides)]) for rows in pieces)

        held = list(values()) if len(pieces) < 8 else None
        gram, means = np.zeros((width, width)), np.zeros((len(sizes), width))
        for rows, block in zip(pieces, held or values(), strict=True):
            scaled = block * np.sqrt(weights[rows, None])
            gram += scaled.T @ scaled
            starts = np.arange(len(block) + 1)
            shares = weights[rows] / sizes[cells[rows]]
            means += csr_array((shares, cells[rows], starts), (len(block), len(sizes))).T @ block
        gram -= means.T @ (means * sizes[:, None])
        root = inverse_root(gram[:split, :split], ridge := 1e-8 * self.n)
        turn = np.vstack([-root.T @ (root @ gram[:split, split:]), np.eye(width - split)])
        rests = -(means @ turn)[cells]
        for rows, block in zip(pieces, held or values(), strict=True):
            rests[rows] += block @ turn
        rank = split - ridge * (root**2).sum()
        left = (1 - 1 / sizes[cells].clip(min=1)) * (1 - rank / max(self.n - len(sizes), 1))
        return np.hsplit(rests, [len(self._sides[0].roughness)]), left.clip(min=0)

    @cached_property
    def free(self) -> float:
        """The rows that the given functions leave."""
        return float(self.weights @ self._rests[1])

    @cached_property
    def _whitened(self) -> dict[tuple[int, int], Floats]:
        return {}

    def _width(self, side: int, roughness: float | None) -> int:
        """How many functions; or -1 for those that change with the given ones."""
        if roughness is None and self.given and self.modified:
            return -1
        return int(np.count_nonzero(self._sides[side].roughness <= (roughness or 1)))

    def _functions(self, side: int, roughness: float | None) -> Floats:
        """[row, function] of what is left of one side, with an identity covariance."""
        if (key := (side, self._width(side, roughness))) not in self._whitened:
            rest = self._rests[0][side][:, : max(key[1], 0) or max(self._width(side, 1), 1)]
            if key[1] < 0:
                most = min(self.n / 25, _MOST_TESTED, _MOST_HELD / len(rest)) / rest.shape[1] - 1
                terms = Terms.of(self.given, int(np.clip(most, 1, _MOST_MODIFIERS)))
                count = np.count_nonzero(terms.roughness <= 3) * (most >= 1)
                modifiers = np.c_[np.ones(len(rest)), terms.at(slice(None))[:, :count]]
                rest = (modifiers[:, :, None] * rest[:, None]).reshape(len(rest), -1)
            covariance = rest.T @ (rest * self.weights[:, None]) / self.n
            self._whitened[key] = rest @ whitener(covariance, _LEAST_LEFT)
        return self._whitened[key]

    def _cross(self, x: Floats, y: Floats) -> Floats:
        return np.asarray(x.T @ (y * self.weights[:, None]) / self.n)

    @cached_property
    def _trials(self) -> list[Trial]:
        found: dict[tuple[int, int], Trial] = {}
        for (of_x, of_y), share in _TESTS.items():
            if (key := (self._width(0, of_x), self._width(1, of_y))) in found:
                found[key] = found[key]._replace(share=found[key].share + share)
                continue
            x, y = self._functions(0, of_x), self._functions(1, of_y)
            a, b = x.shape[1], y.shape[1]
            if a and b and a + b + 2 < self.free:
                squares = np.linalg.svd(self._cross(x, y), compute_uv=False).clip(max=1) ** 2
                found[key] = Trial(of_x, of_y, share, squares, a, b)
        return list(found.values())

    @property
    def is_determined(self) -> bool:
        """Whether the given columns leave nothing of x, or nothing of y."""
        return not all(self._functions(side, np.inf).size for side in (0, 1))

    def _by_law(self, trial: Trial) -> float:
        rows = self.free / (self.effect if self.units is None else 1)
        if rows <= trial.a + trial.b:
            return 1.0
        return pillai_p_value(trial.squares.sum(), trial.a, trial.b, rows)

    def _by_units(self, trial: Trial) -> float:
        """With the variance that the units show, which may change with the given columns."""
        from scipy.special import chdtrc

        x, y = self._functions(0, trial.x), self._functions(1, trial.y)
        if (size := trial.a * trial.b) > MOST_PRODUCTS:  # Satterthwaite's law, from the mean alone
            own = self.weights @ ((x * x).sum(axis=1) * (y * y).sum(axis=1)) / self.n / size
            scale, statistic = max(own, 1), self.free * trial.squares.sum() / self.effect
            return float(chdtrc(size / scale, statistic / scale**2))
        total = self.n * self._cross(x, y).ravel()
        y = y / np.sqrt(self._rests[1].clip(min=1e-9))[:, None]
        if self.units is None:
            return units_p_value(product_sums(x, y, None), self.weights, total)
        sums = product_sums(x, y * self.weights[:, None], self.units)
        return units_p_value(sums, np.ones(sum(map(len, sums))), total)

    @cached_property
    def p_value(self) -> float:
        """A weighted Bonferroni bound over the resolutions. NaN if too few rows are left."""
        if not self._trials:
            return 1.0 if self.is_determined and self.free > 4 else np.nan
        total, best = sum(trial.share for trial in self._trials), 1.0
        bounds = [self._by_law(trial) * total / trial.share for trial in self._trials]
        for place in np.argsort(bounds, kind="stable"):
            if bounds[place] < best and best > 1e-30:
                by_units = self._by_units(self._trials[place]) * total / self._trials[place].share
                best = min(best, max(bounds[place], by_units))
        return best

    def _square(self, trial: Trial) -> float:
        """The top mode's σ², less what noise adds."""
        rows = max(self.free / self.effect, 2.0 * (trial.a + trial.b))
        energy = trial.squares.sum() - trial.a * trial.b / rows
        return despiked(trial.squares[0], trial.a, trial.b, rows, energy)

    def estimate(self) -> tuple[float, float, float]:
        """The largest correlation of what is left, and its 95% interval."""
        if not self._trials:
            return (0.0, 0.0, 0.0) if self.p_value == 1 else (np.nan,) * 3
        rows, constants = self.free / self.effect, Constants()
        least = min(trial.a + trial.b for trial in self._trials)

        def merit(trial: Trial) -> float:
            deviance = -rows * np.log(1 - 0.99 * self._square(trial))
            return float(deviance - constants.roughness * np.sqrt(trial.a + trial.b - least))

        trial = max(self._trials, key=merit)
        x, y = self._functions(0, trial.x), self._functions(1, trial.y)
        left, _, right = np.linalg.svd(self._cross(x, y), full_matrices=False)
        f, g, value = x @ left[:, 0], y @ right[0], np.sqrt(self._square(trial))
        influence = f * g - np.sqrt(trial.squares[0]) * (f * f + g * g) / 2  # the delta method
        if self.units is None:
            variance = self.weights @ influence**2
        else:
            variance = (np.bincount(self.units, self.weights * influence) ** 2).sum()
        variance = max(variance / self.n, (1 - value**2) ** 2 * self.effect) / self.free
        reach = constants.width * np.sqrt(variance) + 1 / rows
        lower, upper = float(max(value - reach, 0)), float(min(value + reach, 1))
        return (float(value), lower, upper) if self.p_value < LEVEL else (0.0, 0.0, upper)
