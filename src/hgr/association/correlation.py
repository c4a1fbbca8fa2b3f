"""The maximal correlation of two columns, estimated from a sample."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, cast, overload

import numpy as np
import polars as pl

from hgr.association.estimate import estimate_one, why_no_estimate, why_not_estimable
from hgr.association.events import SharedEvent, describe_levels, find_event
from hgr.association.evidence import PairEvidence
from hgr.association.information import directions, share_of_pairs
from hgr.association.joint import JointCorrelation, Several, columns_of, joint_correlation
from hgr.association.kernel import LOWER, P_VALUE, ROWS, UPPER, VALUE
from hgr.association.modes import modes
from hgr.base.arrays import Array, Floats
from hgr.base.display import Listing, Part, Tabular
from hgr.base.linalg import fixed_signs
from hgr.base.text import estimate_text
from hgr.core.design import TableDesign
from hgr.core.encoding import Types, codes_of
from hgr.core.frames import take_rows
from hgr.core.marginals import Pairwise
from hgr.core.schema import Column, Schema
from hgr.core.values import Label, Vector, read_column
from hgr.prepare.inputs import prepare

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAY_TIE = 0.9  # below this, the second mode of a smooth relation is well under the first


@dataclass(frozen=True, eq=False, repr=False)
class Function(Tabular):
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

    def _parts(self) -> Iterator[Part]:
        yield Listing(self.to_frame())


@dataclass(frozen=True, eq=False, repr=False)
class Correlation(Tabular):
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
    design_effect: float = 1.0  # how many of the counted rows are worth an independent one

    @cached_property
    def plug_in(self) -> float:
        """σ_1 of the sample's own table of labels and bins, which overstates the population's."""
        if self.reason or min(self.counts.any(axis=1).sum(), self.counts.any(axis=0).sum()) < 2:
            return np.nan
        return float(modes(self.counts, 1).singular_values[0])

    @cached_property
    def _share(self) -> tuple[Floats, Floats]:
        if not self.value > 0:
            return np.array([self.value]), np.array([np.nan])
        return share_of_pairs(self._design(self.counts), np.array([0]), np.array([1]), None)

    def _design(self, counts: Floats) -> TableDesign:
        """These counts of f's levels by g's, as a row for each cell."""
        schema = Schema((self.f.column, self.g.column))
        return TableDesign.of_cells(schema, counts / self.design_effect)

    @property
    def information(self) -> float:
        """The mutual information in nats, beyond what chance gives. It is 0 where `value` is."""
        return float(self._share[0][0])

    @property
    def direction(self) -> str | None:
        """Either "rising" or "falling", if that is most of the relation of two ordered columns."""
        return cast(str | None, directions(*self._share)[0])

    @cached_property
    def event(self) -> SharedEvent | None:
        """The few rows that make the value, if much less is left without them."""
        found = find_event(self.counts, self.f.scores, self.g.scores) if self.value > 0 else None
        if found is None:
            return None
        rest = self._design(self.counts * np.outer(~found[0], ~found[1]))
        without = float(np.nan_to_num(pair_of(rest, 0, 1).value))
        x, y = map(
            describe_levels, (self.f.column, self.g.column), found, (self.f.counts, self.g.counts)
        )
        rows = self.counts[np.ix_(*found)].sum() * self.n / self.counts.sum()
        return SharedEvent(rows, x, y, without) if without < self.value - 0.2 else None

    def __float__(self) -> float:
        return self.value

    def to_frame(self) -> pl.DataFrame:
        lower, upper = self.interval
        return pl.DataFrame(
            {
                "x": self.f.column.name, "y": self.g.column.name, "correlation": self.value,
                "lower": lower, "upper": upper, "p_value": self.p_value, "n": self.n,
                "information": self.information,
            }
        )  # fmt: skip

    def plot(self) -> "Figure":
        """Where the rows lie, beside the f and g that correlate best."""
        from hgr.plots.pair import plot_pair

        return plot_pair(self)

    def summary(self) -> str:
        return estimate_text(self.value, self.interval, self.p_value, self.n, self.reason)

    def _parts(self) -> Iterator[Part]:
        yield f"Maximal correlation {self.summary()}"
        yield from ([str(self.event)] if self.event else [])
        yield from self.notes


@overload
def correlation(
    x: Vector, y: Vector, *, weights: Vector | None = None,
    groups: Vector | Literal[False] | None = None, types: Types | None = None,
) -> Correlation: ...  # fmt: skip
@overload
def correlation(
    x: Several, y: Several, given: Several | None = None, *, weights: Vector | None = None,
    groups: Vector | Literal[False] | None = None, types: Types | None = None,
) -> Correlation | JointCorrelation: ...  # fmt: skip
def correlation(
    x: Several,
    y: Several,
    given: Several | None = None,
    *,
    weights: Vector | None = None,
    groups: Vector | Literal[False] | None = None,
    types: Types | None = None,
) -> Correlation | JointCorrelation:
    """Estimate the largest correlation between any function of x and any function of y.

    Args:
        x, y: Numbers, labels, booleans, dates or durations: one column each, or a frame of several.
            Rows with a missing value are left out.
        given: One or more columns to take out of both. The test is then of independence given them.
        weights: One number a row. A weight of 2 is the row written twice.
        groups: Each row's independent unit. By default they are found from the data.
        types: To read a column, or "x", "y" or "given", as "numeric" or "categorical".
    """
    sides = (
        columns_of(x, "x"),
        columns_of(y, "y"),
        [] if given is None else columns_of(given, "given"),
    )
    if [len(side) for side in sides] != [1, 1, 0]:
        return joint_correlation(sides, weights, groups, types)
    names, (x, y) = [side[0][0] for side in sides[:2]], [side[0][1] for side in sides[:2]]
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
        if result[VALUE] > _MAY_TIE:
            f, g = _plainest(counts, f, g, [source.schema[c].kind == "numeric" for c in (i, j)])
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
        design_effect=evidence.of_groups(np.array([i]), np.array([j])).item() if evidence else 1.0,
    )


def _plainest(counts: Floats, f: Floats, g: Floats, numeric: list[bool]) -> tuple[Floats, Floats]:
    """Where modes tie, any mix of them serves. If a number's ranks do as well, they are taken."""
    if not any(numeric):
        return f, g
    margins = counts.sum(axis=1), counts.sum(axis=0)
    x, y = (own.cumsum() - own / 2 for own in margins)
    # A label's score is the mean rank of its rows.
    x = x if numeric[0] else counts @ y / margins[0].clip(min=1e-300)
    y = y if numeric[1] else x @ counts / margins[1].clip(min=1e-300)
    x, y, n = _standard(x, margins[0]), _standard(y, margins[1]), counts.sum()
    as_good = abs(x @ counts @ y) > 0.99 * abs(f @ counts @ g)
    if as_good and abs(margins[0] @ (x * f)) < 0.95 * n:
        return x, y * np.sign(x @ counts @ y)
    return f, g


def _standard(scores: Floats, counts: Floats) -> Floats:
    centred = (scores - np.average(scores, weights=counts)) * (counts > 0)
    return centred / max(float(np.average(centred**2, weights=counts)) ** 0.5, 1e-300)


def _sign(f: Floats, counts: Floats) -> float:
    """The sign with which a number's function mostly rises."""
    return -1.0 if (f * counts) @ (counts.cumsum() - counts / 2) < 0 else 1.0
