"""The maximal correlation of two columns, estimated from a sample."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
import polars as pl

from hgr.association.estimate import estimate_one, why_no_estimate, why_not_estimable
from hgr.association.evidence import PairEvidence
from hgr.association.kernel import LOWER, P_VALUE, ROWS, UPPER, VALUE
from hgr.association.modes import modes
from hgr.base.arrays import Array, Floats
from hgr.base.linalg import fixed_signs
from hgr.base.text import p_text, text_table
from hgr.core.encoding import Types, codes_of
from hgr.core.frames import Label, Vector, read_column, take_rows
from hgr.core.marginals import Pairwise
from hgr.core.schema import Column
from hgr.prepare.inputs import prepare

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Function:
    """A fitted f or g, with mean 0 and variance 1. Call it on values to get their scores."""

    column: Column
    scores: Floats  # at each label or bin
    counts: Floats

    def __call__(self, values: Vector | Label) -> Floats:
        """NaN for a missing value, and the average, 0, for a label that was not seen."""
        read = read_column(np.atleast_1d(values) if np.isscalar(values) else cast(Vector, values))
        return np.append(self.scores, np.nan)[codes_of(self.column, read)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.scores[self.counts > 0], dtype=dtype)

    def to_frame(self) -> pl.DataFrame:
        """Each label, or each bin's mean, with its rows and its score."""
        levels = [str(label) for label in self.column.labels[:-1]]
        frame = pl.DataFrame({"level": levels, "rows": self.counts, "score": self.scores})
        return take_rows(frame, np.flatnonzero(self.counts))

    def __repr__(self) -> str:
        return text_table(self.to_frame())


@dataclass(frozen=True, eq=False)
class Correlation:
    """What a sample says of the population's maximal correlation. NaN comes with a `reason`."""

    value: float  # 0 when independence is not rejected at the 5% level
    interval: tuple[float, float]  # 95%
    p_value: float
    n: float  # the rows that have both values
    f: Function
    g: Function
    counts: Floats  # f's levels by g's
    reason: str | None = None
    notes: tuple[str, ...] = ()

    @cached_property
    def plug_in(self) -> float:
        """σ_1 of the sample's own table of labels and bins, which overstates the population's."""
        if self.reason or min(self.counts.any(axis=1).sum(), self.counts.any(axis=0).sum()) < 2:
            return np.nan
        return float(modes(self.counts, 1).singular_values[0])

    def __float__(self) -> float:
        return self.value

    def to_frame(self) -> pl.DataFrame:
        lower, upper = self.interval
        return pl.DataFrame(
            {
                "x": self.f.column.name, "y": self.g.column.name, "correlation": self.value,
                "lower": lower, "upper": upper, "p_value": self.p_value, "n": self.n,
            }
        )  # fmt: skip

    def plot(self) -> "Figure":
        """Where the rows lie, beside the f and g that correlate best."""
        from hgr.plots.association import plot_pair

        return plot_pair(self)

    def summary(self) -> str:
        if self.reason:
            return f"not estimable: {self.reason}"
        lower, upper = self.interval
        return (
            f"{self.value:.3f} (95% interval {lower:.3f} to {upper:.3f}), "
            f"{p_text(self.p_value)}, n = {self.n:,.10g}"
        )

    def __repr__(self) -> str:
        return "\n".join([f"Maximal correlation {self.summary()}", *self.notes])


def correlation(
    x: Vector,
    y: Vector,
    *,
    weights: Vector | None = None,
    groups: Vector | Literal[False] | None = None,
    types: Types | None = None,
) -> Correlation:
    """Estimate the largest correlation between any function of x and any function of y.

    Args:
        x, y: Numbers, labels, booleans, dates or durations. Rows missing in either are left out.
        weights: One number a row. A weight of 2 is the row written twice.
        groups: Each row's independent unit. By default they are found from the data.
        types: To read "x" or "y" as "numeric" or "categorical".
    """
    names = [str(getattr(v, "name", None) or default) for v, default in ((x, "x"), (y, "y"))]
    names = names if names[0] != names[1] else ["x", "y"]
    called = dict(zip("xy", names, strict=True))
    kinds = {
        name if name in names else called.get(name, name): kind
        for name, kind in (types or {}).items()
    }
    problem = prepare(
        {names[0]: x, names[1]: y}, weights=weights, groups=groups, types=kinds, min_count=0
    )
    found = pair_of(problem.source, 0, 1, PairEvidence.of(problem))
    return replace(found, n=round(found.n * problem.sampling.worth, 6), notes=problem.notes)


def pair_of(source: Pairwise, i: int, j: int, evidence: PairEvidence | None = None) -> Correlation:
    """The estimate for two of a source's columns."""
    counts = source.counts([i], [j])
    result, f, g = estimate_one(source, i, j, counts, evidence)
    counts, reason = counts[:-1, :-1], None
    by_x, by_y = counts.sum(axis=1), counts.sum(axis=0)
    if np.isnan(result[VALUE]):
        whys = ((source.names[c], why_not_estimable(source, c)) for c in (i, j))
        own = (f"in {name!r}, {why}" for name, why in whys if why)
        reason = next(own, why_no_estimate(result[ROWS]))
    else:
        sign = _sign(f, by_x) if source.schema[i].kind == "numeric" else fixed_signs(f[:, None])[0]
        f, g = sign * f, sign * g
    return Correlation(
        float(result[VALUE]),
        (float(result[LOWER]), float(result[UPPER])),
        float(result[P_VALUE]),
        float(result[ROWS]),
        Function(source.schema[i], f, by_x),
        Function(source.schema[j], g, by_y),
        counts,
        reason,
    )


def _sign(f: Floats, counts: Floats) -> float:
    """The sign with which a number's function mostly rises."""
    return -1.0 if (f * counts) @ (counts.cumsum() - counts / 2) < 0 else 1.0
