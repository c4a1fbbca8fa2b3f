"""Two sets of columns against each other, once a third is taken out of both.

Each set becomes functions: those of each column, and then their products, smoothest first. The
given labels are taken out exactly, cell by cell, and the other given functions by least squares.
Under conditional independence what is left of x is uncorrelated with what is left of y.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import permutations
from typing import Literal, NamedTuple

import numpy as np

from hgr.association.adjusted import MOST_PRODUCTS, product_sums, units_p_value
from hgr.association.information import share_of_strip
from hgr.association.kernel import Constants, despiked
from hgr.base.arrays import Array, Floats, Ints
from hgr.base.linalg import inverse_root, whitener
from hgr.base.progress import track
from hgr.base.stats import LEVEL, entropy, pillai_p_value
from hgr.base.threads import spans
from hgr.core.basis import smooth_shapes

MOST_GIVEN = 250  # functions
MOST_TESTED = 256  # functions of x, or of y
_MOST_CELLS = 20_000
_MOST_HELD = 40_000_000  # values of one side's functions
_MOST_MODIFIERS = 24  # given functions with which a relation may change
_LEAST_LEFT = 1e-5  # of a function's variance
_CHUNK = 1 << 20
_FIRST = np.ones(1)


class Resolution(NamedTuple):
    """Which of a side's functions are tested."""

    roughness: float  # the most; or 0 for the one function that the given columns move most
    # They may also be times the given functions, which shows `y = x xor z`; or times curves in
    # the side's own fit, since what a value says of it depends on the value that was due.
    varying: Literal["given", "fit", None] = None


# Each test's roughness of x and of y, and its share of the level.
_STEADY = {
    (0, 0): 0.15, (1, 1): 0.2, (2, 2): 0.15, (4, 4): 0.07, (8, 1): 0.05, (1, 8): 0.05, (8, 8): 0.02,
    (np.inf, np.inf): 0.01,
}  # fmt: skip
_VARYING = {Resolution(0, "given"): 0.06, Resolution(1, "given"): 0.04, Resolution(1, "fit"): 0.05}
_TESTS = {(Resolution(x), Resolution(y)): share for (x, y), share in _STEADY.items()} | {
    sides: share
    for own, share in _VARYING.items()
    for sides in permutations([own, Resolution(own.roughness)])
}
_FIT_CURVES = 5


class Variable(NamedTuple):
    """A column in rows that all have a value."""

    codes: Array
    functions: Floats  # (codes, k), the smoothest or the commonest label's first
    numeric: bool
    exact: bool  # each code is one value
    line: Floats | None = None  # a number's own values, which few rows' ranks only roughly follow


class Terms(NamedTuple):
    """Products of some variables' functions."""

    codes: list[Array]
    factors: list[Floats]  # for each variable, (codes, terms)
    roughness: Floats

    @classmethod
    def of(cls, variables: Sequence[Variable], most: int, taken: int = 0) -> "Terms":
        """The `most` smoothest, but for those of the first `taken` variables alone."""
        kinds = tuple((min(v.functions.shape[1], most), v.numeric) for v in variables)
        orders, roughness = _smoothest(kinds, most, taken)
        factors = [
            np.hstack([np.ones((len(v.functions), 1)), v.functions]).take(own, axis=1)
            for v, own in zip(variables, orders.T, strict=True)
        ]
        return cls([v.codes for v in variables], factors, roughness)

    def at(self, rows: slice) -> Floats:
        """[row, term]."""
        values: Floats = self.factors[0].take(self.codes[0][rows], axis=0)
        for codes, factor in zip(self.codes[1:], self.factors[1:], strict=True):
            values *= factor.take(codes[rows], axis=0)
        return values


@lru_cache(256)
def _smoothest(kinds: tuple[tuple[int, bool], ...], most: int, taken: int) -> tuple[Ints, Floats]:
    """[term, variable] of which function each takes, with 0 for none, by the hyperbolic cross; and
    each term's roughness. `kinds` has each variable's count of functions, and if it is a number."""
    orders, roughness = np.zeros((1, 0), np.int64), np.zeros(1)
    for place, (count, _) in enumerate(kinds):
        own = np.arange(count + 1)
        orders = np.c_[orders.repeat(len(own), axis=0), np.tile(own, len(orders))]
        labels = np.array([not numeric for _, numeric in kinds[: place + 1]])
        alone = (np.count_nonzero(orders, axis=1) == 1) & orders[:, labels].any(axis=1)
        costs = np.where(labels & (orders > 0), (orders + 7) / 8, orders)  # labels are alike
        roughness = np.where(alone, 1, (1 + costs).prod(axis=1) - 1)
        spent = ~orders[:, taken:].any(axis=1)
        kept = np.lexsort((orders.sum(axis=1), roughness))
        kept = np.r_[kept[spent[kept]][:most], kept[~spent[kept]][:most]]
        orders, roughness = orders[kept], roughness[kept]
    wanted = orders[:, taken:].any(axis=1)
    return orders[wanted], roughness[wanted]


class Trial(NamedTuple):
    """One resolution of each side."""

    x: Resolution
    y: Resolution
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
    thorough: bool = True  # with indices, and tests of a relation that changes with the given

    @cached_property
    def n(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def _cells(self) -> tuple[Ints, list[Variable], int]:
        """Each row's cell; the given variables; and how many of the first make the cells."""
        cells = np.zeros(len(self.weights), np.int64)
        inside: list[Variable] = []
        outside: list[Variable] = []
        for variable in sorted(self.given, key=lambda v: (v.numeric, -len(v.functions))):
            if variable.exact:
                finer = _joined(cells, variable)
                if finer.max() < min(self.n / 5, _MOST_CELLS) or not (inside or variable.numeric):
                    cells = finer
                    inside.append(variable)
                    continue
            outside.append(variable)
        return cells, inside + outside, len(inside)

    @cached_property
    def _sides(self) -> list[Terms]:
        most = max(min(int(self.n / 10), MOST_TESTED, _MOST_HELD // len(self.weights)), 1)
        return [Terms.of(side, most) for side in (self.x, self.y)]

    def _fit(self, side: int, turn: Floats = _FIRST) -> Floats:
        """The fit of a side's first function, or of a sum of its first few, by row."""
        own, count = self._sides[side], len(turn)
        first = own._replace(factors=[factor[:, :count] for factor in own.factors]).at(slice(None))
        return np.asarray((first - self._rests[0][side][:, :count]) @ turn).round(7)

    def _curves(self, values: Floats, count: int) -> Terms:
        """Smooth functions of the ranks of a value for each row."""
        places = np.unique(values, return_inverse=True)[1]
        ranks = np.bincount(places, self.weights).cumsum() / self.n
        codes = np.unique((ranks * 499.9).astype(np.int64), return_inverse=True)[1][places]
        shapes = smooth_shapes(np.bincount(codes, self.weights).astype(float), count)
        return Terms([codes], [shapes], np.ones(shapes.shape[1]))

    def _indices(self) -> list[Terms]:
        """Curves in a plain fit of each side. Even if x is a sum of many given columns, its square
        has more of their products than the rows can afford."""
        x, y = ([own._replace(functions=own.functions[:, :1])] for own in (self.x[0], self.y[0]))
        most = min(4 * len(self.given), int(self.n / 20))
        plain, size = replace(self, x=x, y=y, most_given=most, thorough=False), int(self.n**0.4)
        return [self._curves(plain._fit(side), min(size, 40)) for side in (0, 1)]

    @cached_property
    def _rests(self) -> tuple[list[Floats], Floats]:
        """[row, function] of each side less its fit, and the share of each row that is left."""
        from scipy.sparse import csr_array

        cells, given, count = self._cells
        weights, sizes = self.weights, np.bincount(cells, self.weights)
        most = min(int((self.n - len(sizes)) / 4), self.most_given, _MOST_HELD // len(sizes))
        numbers = sum(variable.numeric for variable in given[count:])
        most = max(most, numbers)  # none may be left out
        most += sum(v.functions.shape[1] for v in given[count:] if not v.numeric)
        fitted = [Terms.of(given, max(most, 1), count)] if len(given) > count else []
        for codes, *_, line in given[count:]:
            if line is not None and (reach := np.ptp(line[codes])):
                fitted.append(
                    Terms([codes], [(line[:, None] - line[codes].mean()) / reach], np.ones(1))
                )
        fitted += self._indices() if fitted and len(given) > 1 and self.thorough else []
        split = sum(len(terms.roughness) for terms in fitted)
        width = split + sum(len(side.roughness) for side in self._sides)
        pieces = spans(len(cells), _CHUNK // width + 1)

        def values() -> Iterator[Floats]:
            for rows in track(pieces, "Taking out the given columns", len(pieces)):
                yield np.hstack([terms.at(rows) for terms in (*fitted, *self._sides)])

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
    def _whitened(self) -> dict[tuple[int, int, str | None], Floats]:
        return {}

    def _shape(self, side: int, resolution: Resolution) -> tuple[int, str | None]:
        """How many functions, with 0 for the leading one of a label's; and how they vary."""
        own, full = self._sides[side], bool(self.given) and self.thorough
        count = int(np.count_nonzero(own.roughness <= (resolution.roughness or 1)))
        leading = full and not resolution.roughness and count > 1 and len(own.codes) == 1
        return 0 if leading else max(count, 1), resolution.varying if full else None

    def _leading(self, side: int) -> Floats:
        """The weights of the sum of a side's smoothest functions that the given columns move most.

        Labels have no smoothest function. But those that are grades of something move along it
        under any cause, so the given columns show it, with no look at the other side.
        """
        if self._shape(side, Resolution(0))[0]:
            return _FIRST
        rest = self._rests[0][side][:, : self._shape(side, Resolution(1))[0]]
        left, turns = np.linalg.eigh(self._cross(rest, rest))
        return np.asarray(turns[:, (left > _LEAST_LEFT).argmax()])

    def _modifiers(self, side: int, varying: str, most: int) -> Floats:
        """[row, function] of what a relation may change with."""
        if varying == "fit":
            fit = self._fit(side, self._leading(side))
            return self._curves(fit, min(most, _FIT_CURVES)).at(slice(None))
        terms = Terms.of(self.given, min(most, _MOST_MODIFIERS))
        return terms.at(slice(None))[:, : np.count_nonzero(terms.roughness <= 2)]

    def _functions(self, side: int, resolution: Resolution) -> Floats:
        """[row, function] of what is left of one side, with an identity covariance."""
        count, varying = self._shape(side, resolution)
        if (key := (side, count, varying)) not in self._whitened:
            rest = self._rests[0][side][:, : count or None]
            if not count:
                turn = self._leading(side)
                rest = rest[:, : len(turn)] @ turn[:, None]
            most = min(self.n / 25, MOST_TESTED, _MOST_HELD / len(rest)) / max(rest.shape[1], 1) - 1
            if varying and most >= 1:
                modifiers = np.c_[np.ones(len(rest)), self._modifiers(side, varying, int(most))]
                rest = (modifiers[:, :, None] * rest[:, None]).reshape(len(rest), -1)
            self._whitened[key] = rest @ whitener(self._cross(rest, rest), _LEAST_LEFT)
        return self._whitened[key]

    def _cross(self, x: Floats, y: Floats) -> Floats:
        return np.asarray(x.T @ (y * self.weights[:, None]) / self.n)

    @cached_property
    def _trials(self) -> list[Trial]:
        found: dict[object, Trial] = {}
        for (of_x, of_y), share in _TESTS.items():
            if (key := (self._shape(0, of_x), self._shape(1, of_y))) in found:
                found[key] = found[key]._replace(share=found[key].share + share)
                continue
            x, y = self._functions(0, of_x), self._functions(1, of_y)
            a, b = x.shape[1], y.shape[1]
            if a and b and a + b + 2 < self.free:
                squares = np.linalg.svd(self._cross(x, y), compute_uv=False).clip(max=1) ** 2
                found[key] = Trial(of_x, of_y, share, squares, a, b)
        return list(found.values())

    @property
    def leading_rests(self) -> list[Floats]:
        """What is left of each side's first function, by row."""
        return [rest[:, 0] for rest in self._rests[0]]

    @property
    def is_determined(self) -> bool:
        """Whether the given columns leave nothing of x, or nothing of y."""
        return not all(self._functions(side, Resolution(np.inf)).size for side in (0, 1))

    def _by_law(self, trial: Trial) -> float:
        rows = self.free / (self.effect if self.units is None else 1)
        if rows <= trial.a + trial.b:
            return 1.0
        return pillai_p_value(trial.squares.sum(), trial.a, trial.b, rows)

    @cached_property
    def _strata(self) -> Ints:
        """Runs of about 20 rows, in the order of the fit of x's first function."""
        places = np.unique(self._fit(0), return_inverse=True)[1]
        below = np.bincount(places, self.weights).cumsum() / max(self.n / len(places), 1)
        return np.asarray(below[places] // 20, np.int64)

    def _by_units(self, trial: Trial) -> float:
        """With the variance that the units show, which may change with the given columns."""
        from scipy.special import chdtrc

        x, y = self._functions(0, trial.x), self._functions(1, trial.y)
        of_x, of_y = np.einsum("ij,ij->i", x, x), np.einsum("ij,ij->i", y, y)
        seen = self.weights @ (of_x * of_y)
        if (size := trial.a * trial.b) > MOST_PRODUCTS:  # Satterthwaite's law, from the mean alone
            scale = max(seen / self.n / size, 1)
            statistic = self.free * trial.squares.sum() / self.effect
            return float(chdtrc(size / scale, statistic / scale**2))
        # Rare events that happen never to meet hide their variance. Rows with a like fit show it.
        sums = [np.bincount(self._strata, self.weights * own) for own in (of_x, of_y, 1)]
        due = (sums[0] * sums[1] / sums[2].clip(min=1e-300)).sum()
        total = self.n * self._cross(x, y).ravel() * np.sqrt(min(1.2 * seen / due, 1))
        if self.units is None:
            y = y / np.sqrt(self._rests[1].clip(min=1e-9))[:, None]
            return units_p_value(product_sums(x, y, None), self.weights, total)
        # A cell's mean ties different units together only if it holds several.
        cells = self._cells[0]
        parts = np.unique(cells * len(cells) + self.units, return_inverse=True)[1]
        sizes = np.bincount(cells, self.weights)[cells]
        shares = np.bincount(parts, self.weights)[parts] / sizes
        left = self._rests[1] / (1 - 1 / sizes).clip(min=1e-9) * (1 - shares * (shares < 0.999))
        y = y * (self.weights / np.sqrt(left.clip(min=1e-9)))[:, None]
        sums = product_sums(x, y, self.units)
        return units_p_value(sums, np.ones(sum(map(len, sums))), total)

    @cached_property
    def p_value(self) -> float:
        """A weighted Bonferroni bound over the resolutions. NaN if too few rows are left."""
        if not (trials := self._trials):
            return 1.0 if self.is_determined and self.free > 4 else np.nan
        total, best = sum(trial.share for trial in trials), 1.0
        bounds = [self._by_law(trial) * total / trial.share for trial in trials]
        for place in np.argsort(bounds, kind="stable"):
            if bounds[place] > 4 * LEVEL:  # no finding, whatever the variance
                return float(min(best, bounds[place]))
            if bounds[place] < best and best > 1e-30:
                by_units = self._by_units(trials[place]) * total / trials[place].share
                best = min(best, max(bounds[place], by_units))
        return best

    def _square(self, trial: Trial) -> float:
        """The top mode's σ², less what noise adds."""
        rows = max(self.free / self.effect, 2.0 * (trial.a + trial.b))
        energy = trial.squares.sum() - trial.a * trial.b / rows
        top, gaps = despiked(trial.squares[0], trial.a, trial.b, rows, energy), trial.squares**0.5
        if len(gaps) > 3 and gaps[0] - gaps[2] < (1 - top) * (len(gaps) / rows) ** 0.5:
            # The largest of many like modes is large by luck. Their level is Σσ⁴/Σσ².
            clear = np.array([despiked(own, trial.a, trial.b, rows, 0.0) for own in trial.squares])
            return float(clear @ clear / clear.sum()) if clear.any() else top
        return top

    def _mode(self, trial: Trial) -> tuple[Floats, Floats]:
        """The f and g that correlate best, by row."""
        x, y = self._functions(0, trial.x), self._functions(1, trial.y)
        left, _, right = np.linalg.svd(self._cross(x, y), full_matrices=False)
        return x @ left[:, 0], y @ right[0]

    def estimate(self, p_value: float) -> tuple[float, float, float, float]:
        """The largest correlation of what is left, its 95% interval, and the information."""
        # A leading function shows only part of a relation.
        trials = [t for t in self._trials if self._shape(0, t.x)[0] and self._shape(1, t.y)[0]]
        trials = trials or self._trials
        if not trials:
            return 0.0, 0.0, 0.0, 0.0
        rows, constants = self.free / self.effect, Constants()
        least = min(trial.a + trial.b for trial in trials)

        def merit(trial: Trial) -> tuple[bool, float]:
            # A mode that a few extreme rows make does not stand out of its own noise.
            products = np.multiply(*self._mode(trial))
            evidence = (self.weights @ products) ** 2 / (self.weights @ products**2 + 1e-300)
            clear = evidence > (trial.a**0.5 + trial.b**0.5) ** 2
            deviance = -rows * np.log(1 - 0.9 * self._square(trial)) * clear
            return clear, deviance - constants.roughness * np.sqrt(trial.a + trial.b - least)

        trial = max(trials, key=merit)
        (f, g), value = self._mode(trial), np.sqrt(self._square(trial))
        influence = f * g - np.sqrt(trial.squares[0]) * (f * f + g * g) / 2  # the delta method
        if self.units is None:
            variance = self.weights @ influence**2 * self.effect
        else:
            variance = (np.bincount(self.units, self.weights * influence) ** 2).sum()
        variance = max(variance / self.n, (1 - value**2) ** 2) / self.free
        reach = constants.width * np.sqrt(variance) + 1 / rows
        # What was taken off for noise is known only roughly.
        reach += (np.sqrt(trial.squares[0]) - value) / 2
        lower, upper = float(max(value - reach, 0)), float(min(value + reach, 1))
        if p_value >= LEVEL:
            return 0.0, 0.0, upper, 0.0
        return float(value), lower, upper, self._information(trial, value)

    def _information(self, trial: Trial, value: float) -> float:
        """From counts where all is cells, and else that of normal columns with these modes."""
        cells, given, count = self._cells
        exact = [side for side in (self.x, self.y) if all(own.exact for own in side)]
        x, y = (_joined(np.zeros_like(cells), *side) for side in (self.x, self.y))
        shape = x.max() + 2, cells.max() + 1, y.max() + 2  # each table has a level for missing
        if len(exact) == 2 and count == len(given) and np.prod(shape, dtype=float) < _MOST_HELD / 4:
            places = np.ravel_multi_index((x, cells, y), shape)
            counts = np.bincount(places, self.weights, np.prod(shape)) / self.effect
            starts, labels = np.arange(shape[1] + 1) * shape[2], np.zeros(shape[1], np.bool_)
            shares = share_of_strip(counts.reshape(shape[0], -1), starts, False, labels)[:, 0]
            return float(np.bincount(cells, self.weights) @ np.nan_to_num(shares) / self.n)
        # Rougher functions' modes are echoes of the first ones', and labels' modes do not add up.
        smoothest = {trial.x, trial.y} <= {Resolution(0), Resolution(1)}
        others = trial.squares[1:] * (smoothest and not exact)
        others = (others - (trial.a + trial.b) * self.effect / self.free).clip(min=0)
        gain = float(-np.log1p(-np.append(others, value**2).clip(max=0.9999)).sum() / 2)
        if not exact:
            return gain
        before = entropy(np.bincount(cells, self.weights))
        most = min(entropy(np.bincount(_joined(cells, *side), self.weights)) for side in exact)
        return float((before - most) * np.expm1(gain / (before - most)))


def _joined(cells: Ints, *variables: Variable) -> Ints:
    """Each row's cell, once these cells are parted by more variables."""
    for own in variables:
        cells = np.unique(cells * len(own.functions) + own.codes, return_inverse=True)[1]
    return cells
