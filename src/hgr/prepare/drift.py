"""Rows in time: which column orders them, how long each column remembers, and which relations are
more than two columns drifting."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from hgr.base.arrays import Bools, Codes, Floats, Ints
from hgr.base.jit import kernel
from hgr.base.stats import LEVEL
from hgr.core.basis import basis
from hgr.core.design import TableDesign
from hgr.core.folds import row_order
from hgr.core.frames import Table
from hgr.core.values import Numbers
from hgr.prepare.profiles import Profiled

ENOUGH_STEPS = 150  # independent ones, for Bartlett's formula to hold
_FEWEST_ROWS = 30
_HEAD = 20_000  # rows in order, which show whether a column drifts
_MOST_STEPS = 1 << 15  # longer series are thinned for their spectra
_BINNED_STEPS = 1024  # in a longer walk a step is smaller than a bin
_FEWEST_BLOCKS = 10
_MOST_RECENT = 128  # columns' whiteners, of 0.6 MB each
# The deviance by which another kind of drift fits better by chance: Akaike's, for two parameters.
_OTHER_DRIFT = 4
_SIZES = (1, 4, 12)  # of the sets of functions with which one column explains another


@dataclass(frozen=True, eq=False)
class Time:
    order: Ints  # of the rows
    clock: str | None  # the column that gives it


def find_time(
    design: TableDesign, columns: Sequence[Profiled], rows: Table, last: int, only_dates: bool
) -> Time | None:
    """The order in which some columns drift: that of a date, of a count, or of the rows."""
    count = design.n_rows
    if count < _FEWEST_ROWS:
        return None
    clocks = [
        (c.dated, c.distinct, -j)
        for j, c in enumerate(columns[:last])
        if (c.dated and c.distinct >= _FEWEST_ROWS)
        or (c.regular and c.distinct == count and not only_dates)
    ]
    if not clocks:
        return None if only_dates else _by_position(design, columns)
    j = -max(clocks)[2]
    values = rows.column(columns[j].name)
    if isinstance(values, Numbers):
        times = values.values
    else:
        times = np.append(np.argsort(np.argsort(np.array(values.names, str))), np.nan)[values.index]
    tied = columns[j].distinct < count
    order = row_order(design, times) if tied else np.argsort(times, kind="stable")
    others = np.delete(np.arange(len(columns)), j)
    # Rows of one time are in an order that follows from their content, so only steps count.
    head = order[np.unique(times[order], return_index=True)[1]] if tied else order
    memory = _lag_one(design.codes, others, head[:_HEAD])[0]
    drifts = (memory > max(0.15, 4 / np.sqrt(len(head)))).any()
    return Time(order, columns[j].name) if drifts else None


def _by_position(design: TableDesign, columns: Sequence[Profiled]) -> Time | None:
    """The rows' own order, if two numbers wander down it. Sorting gives only curves plus noise."""
    numbers = np.flatnonzero(
        [c.kind == "numeric" and c.distinct > design.n_rows / 4 for c in columns]
    )
    if len(numbers) < 2:
        return None
    memory, rises = _lag_one(design.codes, numbers, np.arange(min(design.n_rows, _HEAD // 10)))
    wandering = numbers[(memory > 0.8) & (np.abs(rises) < 1)]
    if len(wandering) < 2:
        return None
    time = Time(np.arange(design.n_rows), None)
    if (np.abs(rises) < 1).all():
        return time
    return time if sum(map(Series(design, time).is_walk, wandering[:10].tolist())) > 1 else None


@dataclass(frozen=True, eq=False)
class Series:
    """The columns of a design, in the order of time."""

    design: TableDesign
    time: Time
    _known: dict[int, Floats] = field(default_factory=dict, init=False)  # cosines, by column
    _recent: dict[int, Floats] = field(default_factory=dict, init=False)  # whiteners

    def _functions(self, j: int, size: int, rows: Ints) -> Floats:
        """[row, function] of a column: a number's smoothest first, and labels' most lasting."""
        column, (start, stop) = self.design.schema[j], self.design.offsets[j : j + 2]
        counts, codes = self.design.level_counts[start:stop].copy(), self.design.codes[j, rows]
        counts[-1] *= not counts[:-1].any()  # a gap counts as average
        features = basis(column, counts, size)[:, : _SIZES[-1]]
        if column.kind == "categorical":
            lagged = features[codes[1:_HEAD]].T @ features[codes[:_HEAD][:-1]]
            features = features @ np.linalg.eigh(lagged + lagged.T)[1][:, ::-1]
        return np.asarray(features[:, :size][codes])

    @cached_property
    def autocorrelations(self) -> Floats:
        """[lag from 1, column], of a column's level or its spread, until they first fall to 0."""
        from scipy.fft import irfft, next_fast_len, rfft

        n, found = self.design.n_rows, []
        for j in range(len(self.design.schema)):
            values = self._functions(j, 2, self.time.order).T.astype(np.float32)
            if not len(values) or (values[:, 1:] * values[:, :-1]).mean(axis=1).max() < 2 / np.sqrt(
                n
            ):
                found.append(np.empty(0))
                continue
            size = next_fast_len(3 * n // 2, real=True)
            sums = irfft(np.abs(rfft(values - values.mean(axis=1, keepdims=True), size)) ** 2, size)
            lags = sums[:, 1 : n // 2] / sums[:, :1].clip(min=1e-30)
            found.append(
                np.trim_zeros((lags * np.minimum.accumulate(lags > 0, axis=1)).max(axis=0))
            )
        out = np.zeros((max(map(len, found)), len(found)))
        for column, own in zip(out.T, found, strict=True):
            column[: len(own)] = own
        return out

    def blocks(self, j: int) -> Ints | None:
        """Each row's stretch of time, ten times as long as column j remembers, if it does."""
        n, memory = self.design.n_rows, 1 + 2 * self.autocorrelations[:, j].sum()
        if memory < 1.5:
            return None
        blocks = np.empty(n, np.int64)
        blocks[self.time.order] = np.arange(n) * max(_FEWEST_BLOCKS, int(n / 10 / memory)) // n
        return blocks

    def p_value(self, x: int, y: int) -> float:
        """Whether either column explains the other better than a drift of its own would, or both
        follow a trend."""
        names = self.design.names  # of which a selection may have left the clock out
        clock = names.index(self.time.clock) if self.time.clock in names else None
        tests = [self._explains(a, b) for a, b in ((x, y), (y, x)) if b != clock]
        if clock is not None and len(tests) == 2 and min(tests) > 1e-9:
            tests.append(max(1 if self.is_walk(j) else self._explains(clock, j) for j in (x, y)))
        return min(min(tests) * len(tests), 1.0)

    def is_walk(self, j: int) -> bool:
        """Whether a column wanders from its last value, and is no trend or season plus noise."""
        from scipy.fft import dct

        if len(self._steps) > _BINNED_STEPS:
            return self._thinned.is_walk(j)
        column, response = self.design.schema[j], self._cosines(j)[:, :1]
        if not response.size:
            return False
        if column.kind == "numeric":  # ranks would put corners into a smooth curve
            values = np.append(column.centres, np.nan)[self.design.codes[j, self._steps]]
            response = dct(np.nan_to_num(values - np.nanmean(values)), norm="ortho")[1:, None]
        # A smooth curve leaves the quicker changes to its noise, which is white.
        late = self._bands[:-1] >= len(self._steps) / 6
        squares = self._precisions @ (self._by_band(response * response)[:, 0] * late)
        deviances, (power, back, noise) = self._deviances(squares + 1e-300, late), self._models.T
        best = np.flatnonzero((power <= 1) & (back == 0))
        best = best[deviances[best].argmin()]
        # Bins add a little noise, but it must not outweigh the steps at the middle frequency.
        floor = noise[best] * (len(self._steps) ** 2 / 5) ** power[best] > 2
        if floor or deviances[best] > deviances[noise.argmax()] - _OTHER_DRIFT / 2:
            return False
        # Fisher's test for a period, which shows in two neighbouring cosines. A flatter spectrum
        # than a walk's would take the slow cosines of one walk in fifty for peaks.
        walks = np.flatnonzero((power == 1) & (back == 0))
        precisions = self._precisions[walks[deviances[walks].argmin()]]
        whitened = (response[:, 0] ** 2 * precisions.repeat(np.diff(self._bands)))[_SIZES[1] :]
        peak = (whitened[1:] + whitened[:-1]).max() * 0.455  # χ²'s median
        return bool(peak < 3 * np.log(1000 * len(whitened)) * np.median(whitened))

    def _explains(self, x: int, y: int) -> float:
        """A likelihood ratio test of y's regression on x, where the errors are a drift plus noise.

        Cosines of time make such errors independent, so it is weighted least squares.
        """
        from scipy.fft import idct
        from scipy.special import chdtrc

        given, response = self._cosines(x), self._cosines(y)[:, :1]
        (count, width), p_value = given.shape, 1.0
        if not width or not response.size:
            return 1.0
        whiteners = self._whiteners(x)
        total = self._precisions @ self._by_band(response * response)[:, 0] * (1 + 1e-9)
        cross = self._precisions @ self._by_band(given * response)
        parts = np.einsum("mab,mb->ma", whiteners, cross)
        left = (total[:, None] - np.cumsum(parts**2, axis=1)).clip(min=1e-9 * total[:, None])
        sizes = sorted({min(size, width, count // 8) for size in _SIZES})
        alone = self._deviances(total)
        for k in sizes:
            deviances = self._deviances(left[:, k - 1])
            deviances += _OTHER_DRIFT * (alone > alone.min())
            best = deviances.argmin()
            # With Bartlett's correction for few rows.
            gain = max(alone.min() - deviances[best], 0) * (1 - (k + 8) / count)
            if chdtrc(k, gain) < LEVEL:
                # Columns that jump, or are restless at the same times, agree more by chance.
                fit = given[:, :k] @ (parts[best, :k] @ whiteners[best, :k, :k])
                scales = np.sqrt(self._precisions[best]).repeat(np.diff(self._bands))
                steps = idct(
                    np.pad(np.array([fit, response[:, 0] - fit]) * scales, ((0, 0), (1, 0))),
                    norm="ortho",
                )
                squares = steps**2
                gain /= max(squares.prod(axis=0).mean() / squares.mean(axis=1).prod(), 1)
            p_value = min(p_value, float(chdtrc(k, gain)) * len(sizes))
        return p_value

    def _deviances(self, squares: Floats, bands: Bools | bool = True) -> Floats:
        widths = np.diff(self._bands) * bands
        return np.asarray(widths.sum() * np.log(squares) - self._log_precisions @ widths)

    def _by_band(self, terms: Floats) -> Floats:
        return np.add.reduceat(terms, self._bands[:-1])

    def _whiteners(self, j: int) -> Floats:
        """[model, function, function] inverse Cholesky factors of a column's moments. They are most
        of a test's work, and pairs come in tiles, so the last few are kept."""
        if (found := self._recent.get(j)) is None:
            own = self._cosines(j)
            products = np.array([own[a:b].T @ own[a:b] for a, b in pairwise(self._bands)])
            moments = np.tensordot(self._precisions, products, 1)
            moments += 1e-9 * moments[:, :1, :1].clip(min=1e-30) * np.eye(own.shape[1])
            if len(self._recent) >= _MOST_RECENT:
                self._recent.clear()
            found = self._recent[j] = np.linalg.inv(np.linalg.cholesky(moments))
        return found

    @cached_property
    def _log_precisions(self) -> Floats:
        return np.log(self._precisions)

    def _cosines(self, j: int) -> Floats:
        """[frequency from 1, function]."""
        from scipy.fft import dct

        if j not in self._known:
            self._known[j] = dct(self._functions(j, _SIZES[-1], self._steps), axis=0, norm="ortho")[
                1:
            ].astype(np.float32)
        return self._known[j].astype(np.float64)

    @cached_property
    def _thinned(self) -> "Series":
        return Series(
            self.design, Time(self._steps[:: 1 + len(self._steps) // _BINNED_STEPS], None)
        )

    @cached_property
    def _steps(self) -> Ints:
        return self.time.order[:: 1 + len(self.time.order) // _MOST_STEPS]

    @cached_property
    def _bands(self) -> Ints:
        """Of frequencies, within which a spectrum is nearly flat."""
        return np.unique(np.geomspace(1, len(self._steps), 60).round().astype(np.int64)) - 1

    @cached_property
    def _models(self) -> Floats:
        """[model, (power, return, noise)] of the spectra `(λ / λ₁ + return)^-power + noise`."""
        top = float(len(self._steps)) ** 2
        return np.array(
            [
                (power, back, noise)
                for power in (0.75, 1, 2)
                for back in (0, *np.geomspace(30, top / 3, 7))
                for noise in (
                    0,
                    *(1 + back) ** -power * np.geomspace((top / (1 + back)) ** -power, 30, 20),
                )
            ]
        )

    @cached_property
    def _precisions(self) -> Floats:
        """[model, band]."""
        middles = (self._bands[:-1] + self._bands[1:] + 1) / 2
        power, back, noise = self._models.T[:, :, None]
        steps = np.sin(np.pi / 2 * middles / len(self._steps)) ** 2
        return np.asarray(1 / ((steps / steps[0] + back) ** -power + noise))


@kernel
def _lag_one(codes: Codes, columns: Ints, order: Ints) -> Floats:
    """Each column's autocorrelation, of its codes or their distance from the mean; and the share
    of its changes that are rises, less that of falls."""
    out = np.zeros((2, len(columns)))
    for k in range(len(columns)):
        x, mean = codes[columns[k]], 0.0
        for row in order:
            mean += x[row] / len(order)
        level, spread, far, steps, far_steps, rises, changes = 0.0, 0.0, 0.0, 0.0, 0.0, 0, 0
        for i in range(1, len(order)):
            now, before = x[order[i]] - mean, x[order[i - 1]] - mean
            level, spread, far = level + now**2, spread + abs(now), far + 1
            steps, far_steps = (
                steps + (now - before) ** 2,
                far_steps + (abs(now) - abs(before)) ** 2,
            )
            rises, changes = rises + (now > before) - (now < before), changes + (now != before)
        spread = level - spread**2 / far
        if changes:
            of_spread = 1 - far_steps / 2 / spread if spread > 1e-6 * level else 0.0
            out[0, k], out[1, k] = max(1 - steps / 2 / level, of_spread), rises / changes
    return out
