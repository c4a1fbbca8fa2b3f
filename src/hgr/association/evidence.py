"""Pairs of columns whose rows are not independent: which table of counts stands for each.

A table divided by its design effect has the evidence of so many independent rows, so the one
estimate serves every kind of sample.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hgr.association.kernel import LOWER, P_VALUE, ROWS, UPPER, VALUE
from hgr.base.arrays import Array, Bools, Floats, Ints, offsets_of
from hgr.base.stats import LEVEL
from hgr.base.threads import spans
from hgr.core.basis import Whitening
from hgr.core.design import TableDesign
from hgr.prepare.drift import ENOUGH_STEPS
from hgr.prepare.problem import Problem
from hgr.prepare.sampling import DesignEffects

Estimator = Callable[[Floats], Floats]  # from a tile's counts to its (left, right, fields) results

_RELATED = 1e-3  # the p-value at which the weights are taken to depend on a column
_MOST_CASES, _MOST_CELLS = 50_000, 25_000_000  # with which to see if they depend on a pair
_NEGLIGIBLE = 1.03  # a design effect that is no more than chance gives


@dataclass(frozen=True, eq=False)
class PairEvidence:
    effects: DesignEffects

    @classmethod
    def of(cls, problem: Problem) -> "PairEvidence | None":
        """None for independent rows."""
        return cls(problem.effects) if problem.effects else None

    @property
    def design(self) -> TableDesign:
        return self.effects.design

    @property
    def cases(self) -> TableDesign | None:
        """One row of each case and no weights, if such rows are independent."""
        sampling = self.effects.sampling
        if sampling.copies is None or sampling.clusters or sampling.time:
            return None
        return self.effects.with_weights(None).take(self._first_rows)

    def of_groups(self, left: Ints, right: Ints) -> Floats:
        """[left, right] design effects of the weights and the groups."""
        return self.effects.of_groups(left, right, self.design.weights)

    def estimate(self, left: Ints, right: Ints, run: Estimator) -> Floats:
        """The results of a tile. `run` is called last for the values that are kept."""
        widths = [np.diff(self.design.offsets)[side] for side in (left, right)]

        def spread(by_pair: Array) -> Array:
            if (by_pair == by_pair[0, 0]).all():
                return by_pair[:1, :1]
            return by_pair.repeat(widths[0], axis=0).repeat(widths[1], axis=1)

        def scaled(design: TableDesign) -> tuple[Floats, Floats]:
            counts = design.counts(left, None if left is right else right)
            effects = self.effects.of_groups(left, right, design.weights)
            return counts, np.where(np.abs(np.log(effects)) < np.log(_NEGLIGIBLE), 1, effects)

        counts, effects = scaled(self.design)
        rows = _present(counts, widths)
        table = guard = counts / spread(effects)
        # Weights that say nothing of a pair only add noise, and each case then counts once.
        singly, jointly = self.informative(left, right)
        for plain, applies in self._plain(left, right):
            if (applies := applies & ~jointly).any():
                counts, effects = scaled(plain)
                guard = np.where(spread(applies), counts / spread(effects), guard)
        table = np.where(spread(singly), table, guard)

        drift = self.effects.of_time(left, right)
        short = (drift < 1.2) | (rows >= ENOUGH_STEPS * drift)
        # Where the rows of a cluster follow each other, both effects are the same one.
        drift = (drift / self.of_groups(left, right).clip(min=1)).clip(min=1)
        slowed = spread(np.where(short & (drift > _NEGLIGIBLE), drift, 1))
        # A few heavy rows give a weighted table long tails, so both must reject.
        floor = run((guard / slowed).round(9))[..., P_VALUE] if (singly & ~jointly).any() else 0
        results = run((table / slowed).round(9))
        p_values = np.maximum(results[..., P_VALUE], floor)
        if self.effects.series is not None:
            p_values = self._beyond_drift(
                left, right, results, p_values, drift, short, lambda: run(table.round(9))
            )
        results[..., P_VALUE], results[..., ROWS] = p_values, rows
        results[p_values >= LEVEL, VALUE] = results[p_values >= LEVEL, LOWER] = 0
        return results

    def _beyond_drift(
        self,
        left: Ints,
        right: Ints,
        results: Floats,
        p_values: Floats,
        drift: Floats,
        short: Bools,
        by_row: Callable[[], Floats],
    ) -> Floats:
        """The p-values, once each drifting pair has had a second test, that allows for a trend."""
        series, p_values = self.effects.series, p_values.copy()
        assert series is not None
        slowed = short & (drift > 1.5) & (p_values > 1e-9)
        plain = by_row() if slowed.any() else results.copy()
        doubted = slowed | ~short
        if series.time.clock is not None:  # a walk goes anywhere in time
            clock = self.design.schema.index(series.time.clock)
            for i, j in zip(*np.nonzero((left == clock)[:, None] != (right == clock)), strict=True):
                doubted[i, j] = series.is_walk(int(left[i] + right[j] - clock))
        for i, j in zip(*np.nonzero(doubted & (plain[..., P_VALUE] < 1)), strict=True):
            found = plain[i, j].copy()
            second = found[P_VALUE]
            if second < LEVEL:
                second = max(second, series.p_value(int(left[i]), int(right[j])))
            if slowed[i, j] and p_values[i, j] <= second:
                p_values[i, j] = min(2 * p_values[i, j], 1)
                continue
            p_values[i, j] = min(second * (1 + slowed[i, j]), 1)
            reach = (found[[LOWER, UPPER]] - found[VALUE]) * np.sqrt(drift[i, j])
            found[[LOWER, UPPER]] = (found[VALUE] + reach).clip(0, 1)
            results[i, j] = found
        return p_values

    def _plain(self, left: Ints, right: Ints) -> list[tuple[TableDesign, Bools]]:
        """The designs in which cases, or groups, count alike; each with the pairs that it suits."""
        everywhere = np.ones((len(left), len(right)), np.bool_)
        found = [] if self._by_case is None else [(self._by_case, everywhere)]
        for design, likeness in zip(self._by_group, self.effects.likeness, strict=True):
            if design is not None:
                found.append((design, np.outer(likeness[left], likeness[right]) > 0.5))
        return found

    @cached_property
    def _by_case(self) -> TableDesign | None:
        if (copies := self.effects.sampling.copies) is None:
            return None
        sizes = np.bincount(copies)
        return self.effects.with_weights(None if sizes.max() == 1 else 1 / sizes[copies])

    @cached_property
    def _by_group(self) -> list[TableDesign | None]:
        weights = (self._by_case or self.design).weights
        weights = np.ones(self.design.n_rows) if weights is None else weights
        return [
            self.effects.with_weights(weights / totals[cluster.index])
            if np.ptp(totals := np.bincount(cluster.index, weights)) > 1e-9
            else None
            for cluster in self.effects.sampling.clusters
        ]

    def informative(self, left: Ints, right: Ints) -> tuple[Bools, Bools]:
        """For which pairs the weights depend on a column or both together; and only the latter."""
        if self._weighting is None:
            return (none := np.zeros((len(left), len(right)), np.bool_)), none
        related, leading, logs = self._weighting
        y = leading[right].reshape(-1, len(logs))
        jointly, squares = np.empty((len(left), len(right)), np.bool_), (y * y).T
        for span in spans(len(left), 256):
            x = leading[left[span]].reshape(-1, len(logs)) * logs
            far = (x @ y.T) ** 2 > 20 * (x * x) @ squares  # p = 1e-5
            jointly[span] = far.reshape(-1, 2, len(right), 2).any(axis=(1, 3))
        return jointly | related[left, None] | related[right], jointly

    @cached_property
    def _first_rows(self) -> Ints:
        assert self.effects.sampling.copies is not None
        return np.unique(self.effects.sampling.copies, return_index=True)[1]

    @cached_property
    def _weighting(self) -> tuple[Bools, Array, Array] | None:
        """The columns that the weights depend on; and of some cases, each column's first two
        features and the logarithms of their weights."""
        from scipy.special import chdtrc

        if (copies := self.effects.sampling.copies) is None:
            return None
        logs, first = np.log(np.bincount(copies, self.design.weights)), self._first_rows
        if np.ptp(logs) < 1e-9:
            return None
        step = 1 + len(first) // min(_MOST_CASES, _MOST_CELLS // len(self.design.schema))
        cases = self.effects.with_weights(None).take(first[::step])
        logs = (logs - logs.mean())[::step] / logs.std()
        features = Whitening.of(cases, 4)
        squares = (
            np.cumsum(np.append(0, features.project(cases.sums(logs[:, None])) ** 2)) / cases.n
        )
        sizes = np.diff(features.offsets).clip(min=1)
        leading = np.zeros((len(sizes), 2, len(logs)), np.float32)
        for own, basis, codes in zip(leading, features.bases, cases.codes, strict=True):
            own[: basis.shape[1]] = basis[:, :2].T[:, codes]
        related = chdtrc(sizes, np.diff(squares[features.offsets])) < _RELATED
        return related, leading, logs.astype(np.float32)


def _present(counts: Floats, widths: list[Ints]) -> Floats:
    """Each pair's total, without the levels for missing."""
    for own in widths:
        starts = offsets_of(own)
        counts = (np.add.reduceat(counts, starts[:-1]) - counts[starts[1:] - 1]).T
    return counts
