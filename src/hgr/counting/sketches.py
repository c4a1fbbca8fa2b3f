"""A column's distinct values and their weights in bounded memory. Sketches add across parts."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from hgr.base.arrays import Array, Bools, Floats, Ints
from hgr.base.jit import kernel
from hgr.core.schema import BINS, tally
from hgr.core.values import Numbers, Unit

MOST_CELLS = 1 << 15
MOST_LABELS = 100_000


@dataclass(frozen=True)
class NumberSketch:
    """Sorted cells of numbers that agree in all but the last `shift` bits.

    The shift is the least that leaves at most `MOST_CELLS` cells. So the sketch is exact for
    that many distinct values, and never depends on the order of the rows or on where parts end.
    """

    lows: Floats
    highs: Floats
    weights: Floats
    rows: Floats
    unit: Unit
    shift: int = 0

    @classmethod
    def of(cls, numbers: Numbers, weights: Floats | None) -> "NumberSketch":
        """Sketch the numbers. If they are writable, they may be sorted in place."""
        if weights is not None:
            counted, rows = tally(numbers, weights), tally(numbers, np.sign(weights)).weights
            values = np.asarray(counted.values) + 0.0  # -0.0 has other bits than 0.0
            return cls(values, values, counted.weights, rows, numbers.unit)._merged()
        values = np.require(numbers.values, np.float64, ["C", "W"])
        values.sort()
        values = values[: np.searchsorted(values, np.nan)]
        values[np.searchsorted(values, 0) : np.searchsorted(values, 0, side="right")] = 0
        starts, shift = _cell_starts(values, 0)
        ends = np.append(starts, len(values))[1:]
        highs, weights = values[ends - 1], (ends - starts).astype(np.float64)
        return cls(values[starts], highs, weights, weights, numbers.unit, shift)

    def __add__(self, other: "NumberSketch") -> "NumberSketch":
        return self._joined(other)._merged()

    def _joined(self, other: "NumberSketch") -> "NumberSketch":
        order = np.argsort(np.concatenate([self.lows, other.lows]), kind="stable")
        lows, highs, weights, rows = (
            np.concatenate([getattr(self, field), getattr(other, field)])[order]
            for field in ("lows", "highs", "weights", "rows")
        )
        return NumberSketch(lows, highs, weights, rows, self.unit, max(self.shift, other.shift))

    def _merged(self) -> "NumberSketch":
        starts, shift = _cell_starts(self.lows, self.shift)
        weights, rows = np.add.reduceat(self.weights, starts), np.add.reduceat(self.rows, starts)
        highs = np.maximum.reduceat(self.highs, starts)
        return NumberSketch(self.lows[starts], highs, weights, rows, self.unit, shift)

    def crowded(self) -> "NumberSketch":
        """The cells that are too heavy to place bin edges well, and can be split.

        They occur where most values lie close together and the rest are spread far.
        """
        spread = self.lows < self.highs
        return self.where(spread & (self.weights > self.weights[spread].sum() / (5 * BINS)))

    def where(self, keep: Bools) -> "NumberSketch":
        parts = (self.lows[keep], self.highs[keep], self.weights[keep], self.rows[keep])
        return NumberSketch(*parts, self.unit, self.shift)

    def holds(self, values: Floats) -> Bools:
        """Which of the values fall in a cell."""
        cells = np.searchsorted(self.lows, values, side="right") - 1
        inside: Bools = (cells >= 0) & (values <= self.highs[cells])
        return inside

    def refined(self, finer: "NumberSketch") -> "NumberSketch":
        """With `finer`, a sketch of the rows in the crowded cells, in their place."""
        return self.where(~self.crowded().holds(self.lows))._joined(finer)


def _cell_starts(ordered: Floats, shift: int) -> tuple[Ints, int]:
    """Where cells start, at the least shift from `shift` up that leaves few enough of them."""
    starts = np.empty(MOST_CELLS, dtype=np.int64)
    count, shift = _find_cells(ordered.view(np.uint64), shift, starts)
    return starts[:count], shift


@kernel
def _find_cells(bits: Array, least: int, starts: Ints) -> tuple[int, int]:
    # Whenever the cells run out, one more bit is dropped from those found so far.
    count, shift = min(len(bits), 1), np.uint64(least)
    starts[0] = 0
    for row in range(1, len(bits)):
        while (bits[row] ^ bits[row - 1]) >> shift:
            if count < len(starts):
                starts[count] = row
                count += 1
                break
            shift += np.uint64(1)
            count = 1
            for start in starts[1:]:
                starts[count] = start
                count += (bits[start] ^ bits[start - 1]) >> shift != 0
    return count, int(shift)


@dataclass(frozen=True)
class LabelSketch:
    """The heaviest labels, in a frame of `label`, `weight` and `rows`."""

    counts: pl.DataFrame

    @classmethod
    def of(cls, series: pl.Series, weights: Floats | None) -> "LabelSketch":
        if weights is None:
            counts = series.alias("label").value_counts(name="rows")
            counts = counts.select("label", weight=pl.col("rows").cast(pl.Float64), rows="rows")
            return cls._pruned(counts.cast({"rows": pl.Int64}))
        rows = pl.DataFrame({"label": series, "weight": weights, "rows": np.sign(weights)})
        return cls._pruned(rows.cast({"rows": pl.Int64}).group_by("label").sum())

    def __add__(self, other: "LabelSketch") -> "LabelSketch":
        return self._pruned(pl.concat([self.counts, other.counts]).group_by("label").sum())

    @classmethod
    def _pruned(cls, counts: pl.DataFrame) -> "LabelSketch":
        # Ties go by hash, so that every part keeps the same labels and their weights can add up.
        if len(counts) > MOST_LABELS:
            counts = counts.top_k(MOST_LABELS, by=["weight", pl.col("label").hash()])
        return cls(counts)


Sketch = NumberSketch | LabelSketch
