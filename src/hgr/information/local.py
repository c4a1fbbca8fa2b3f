"""ε-common information: Wyner's problem with W confined to small tilts (Theorem 7, eq. 42)."""

import math
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from hgr.association.crosstab import Crosstab, as_crosstab, dense, holds_rows
from hgr.base.arrays import Floats, blocks_of, offsets_of
from hgr.base.display import Part, Tabular
from hgr.base.linalg import fixed_signs
from hgr.base.text import unit_name
from hgr.core.basis import basis
from hgr.core.encoding import Types, Weights
from hgr.core.frames import as_table
from hgr.core.marginals import Marginals
from hgr.core.schema import MAX_REPEATED_VALUES, MIN_ROWS, Column
from hgr.core.values import Label
from hgr.errors import ConvergenceWarning, InputError
from hgr.information.completion import Completion, least_trace
from hgr.information.denoise import Estimate, estimate_blocks, sample_blocks
from hgr.information.distributions import as_joint, marginal, nats_per_unit, pairwise_joint
from hgr.information.mixtures import LocalAuxiliary
from hgr.multiview.features import make_features
from hgr.prepare.inputs import Groups, open_data

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_TOTAL_LEVELS = 4000
_ROUNDING = 1e-14


@dataclass(frozen=True, eq=False, repr=False)
class LocalInformation(Tabular):
    """The optimum of eq. 42, which lies between the dual bound `lower` and `value`.

    `modes` splits the value by mode; for two variables these are the singular values of B.
    `features` holds each variable's tilts (levels x modes), so that P(x | ±w) = P(x) (1 ± tilt).
    `epsilon` is the root of the joint's χ² divergence from independence; from rows or marginals,
    of the part that pairs show. `pairwise_distance` is the total variation between a given joint
    and the one that its pairs imply; eq. 42 is the ε-common information only where that is 0.
    An estimate from a sample has an `interval` of about 95%, and its `lower` bounds the solver's
    error only.
    """

    value: float
    lower: float
    modes: Floats
    epsilon: float
    names: tuple[str, ...]
    levels: tuple[tuple[Label, ...], ...]
    marginals: tuple[Floats, ...]
    features: tuple[Floats, ...]
    converged: bool
    base: float | None
    pairwise_distance: float | None = None
    n: float | None = None
    notes: tuple[str, ...] = ()
    interval: tuple[float, float] | None = None

    @property
    def sub_epsilon(self) -> float:
        """The least ε for which the variables are sub-ε dependent: the value in nats."""
        return self.value * nats_per_unit(self.base)

    def is_dependent(self, epsilon: float) -> bool:
        """Whether the joint lies within ε of independence in χ² (Definition 3)."""
        if self.epsilon <= epsilon and self.pairwise_distance is None and len(self.names) > 2:
            raise InputError(
                "The pairs lie within ε of independence, but only the joint can tell whether all "
                "the variables do: pass it as an array with an axis for each."
            )
        return self.epsilon <= epsilon

    def is_sub_dependent(self, epsilon: float) -> bool:
        """Whether it does in the nuclear norm (Definition 4)."""
        return self.sub_epsilon <= epsilon

    @property
    def largest_tilt(self) -> float:
        """Above 1, eq. 28 has negative entries."""
        return float(max(np.abs(tilt).max(initial=0) for tilt in self.features))

    @property
    def exists(self) -> bool:
        """Whether the dependence is weak enough for the W of eq. 28 to be a random variable."""
        return self.largest_tilt <= 1 + 1e-12

    @cached_property
    def auxiliary(self) -> LocalAuxiliary | None:
        """The W of eq. 28, or None where it does not exist."""
        if not self.exists:
            return None
        return LocalAuxiliary.of(self.marginals, self.features, self._shares)

    @property
    def in_pairwise_class(self) -> bool | None:
        """Proposition 9's test. None where only the pairs are known."""
        return None if self.pairwise_distance is None else self.pairwise_distance < 1e-9

    def pairwise_joint(self) -> Floats:
        """The one joint of Proposition 9's class that has these pairwise marginals."""
        pairs = combinations(enumerate(self.features), 2)
        lifts = {(i, j): f * self._shares @ g.T for (i, f), (j, g) in pairs}
        joint = pairwise_joint(self.marginals, lifts)
        if joint.min() < -1e-8:
            raise InputError(
                f"No joint of the pairwise class has these marginals: a cell would be "
                f"{joint.min():.3g}."
            )
        return joint.clip(0)

    @property
    def _shares(self) -> Floats:
        return np.asarray(self.modes / self.modes.sum())

    def to_frame(self) -> pl.DataFrame:
        """A row for each mode."""
        numbers = np.arange(1, len(self.modes) + 1)
        return pl.DataFrame({"mode": numbers, "information": self.modes, "share": self._shares})

    def plot(self) -> "Figure":
        """The information in each mode."""
        from hgr.plots.multiview import plot_local_modes

        return plot_local_modes(self)

    def _parts(self) -> Iterator[Part]:
        if self.interval is None:
            value, doubt = f"{self.value:.6f}", f"dual bound {self.lower:.6f}"
        else:
            value = f"about {self.value:.3g}"
            doubt = "an estimate; 95% interval {:.3g} to {:.3g}".format(*self.interval)
        lines = [
            f"Local common information of {len(self.names)} variables: {value} "
            f"{unit_name(self.base)} in {len(self.modes)} modes ({doubt})"
        ]
        if not self.exists:
            lines.append(
                f"The dependence is too strong for its W to exist (a tilt of "
                f"{self.largest_tilt:.3g}), so this does not bound Wyner's common information."
            )
        if self.in_pairwise_class is False:
            lines.append(
                f"This sees pairs only, and the joint is {self.pairwise_distance:.3g} in total "
                f"variation from what they imply."
            )
        yield from [*lines, *self.notes]


def local_common_information(
    source: Any,
    *,
    base: float | None = None,
    joint: bool | None = None,
    estimate: bool | None = None,
    weights: Weights = None,
    types: Types | None = None,
    tolerance: float | None = None,
    time_limit: float = 120.0,
) -> LocalInformation:
    """The ε-common information of two or more variables, in nats or with `base=2` in bits.

    Rows, `Marginals` and a `crosstab`, hgr's or pandas', are samples, whose noise is removed. Any
    other table is taken as exact, except that a frame of counts is refused if as a sample it would
    rule that value out. `estimate` overrides this, and `joint` says whether the source is a table
    or rows. For three or more variables the solver stops at a relative gap of `tolerance` (1e-9,
    or for an estimate 1e-6), or after `time_limit` seconds.
    """
    nats_per_unit(base)
    if not ((tolerance is None or tolerance > 0) and time_limit > 0):
        raise InputError("The tolerance and the time limit must be positive.")
    solver = _Solver(base, tolerance, time.monotonic() + time_limit)
    if joint is None and (weights is not None or types) and hasattr(type(source), "columns"):
        joint = False
    if holds_rows(source, joint):
        result = _of_sample(source, estimate is not False, weights, types, solver)
    elif weights is not None or types:
        raise InputError("Weights and types apply to rows, and this is a joint distribution.")
    else:
        result = _of_table(source, estimate, solver)
    if not result.converged:
        warnings.warn(
            f"The solver stopped before it converged; the value is between {result.lower:.6g} "
            f"and {result.value:.6g}.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return result


@dataclass(frozen=True)
class _Solver:
    base: float | None
    tolerance: float | None
    deadline: float

    def solve(
        self, blocks: Floats | Estimate, bases: list[Floats], marginals: list[Floats]
    ) -> LocalInformation:
        """From B's off-diagonal blocks in the coordinates of `bases` (levels x features)."""
        sizes = [features.shape[1] for features in bases]
        between = blocks.cleaned if isinstance(blocks, Estimate) else blocks
        between = np.where(np.abs(between) < _ROUNDING, 0, between)
        if np.count_nonzero(sizes) == 2:
            found = _two_variables(between, next(size for size in sizes if size))
        else:
            gap = self.tolerance or (1e-6 if isinstance(blocks, Estimate) else 1e-9)
            found = least_trace(between, sizes, gap, self.deadline)
        squares = (found.factor**2).sum(axis=0)
        parts = np.split(found.factor * np.sqrt(squares.sum() / squares), offsets_of(sizes)[1:-1])
        tilts = [features @ part for features, part in zip(bases, parts, strict=True)]
        signs = fixed_signs(np.vstack(tilts))
        unit = nats_per_unit(self.base)
        interval = None
        if isinstance(blocks, Estimate):
            low, high = blocks.interval(found.upper, found.factor)
            interval = (low / unit, high / unit)
        return LocalInformation(
            value=found.upper / unit,
            lower=found.lower / unit,
            modes=squares / 2 / unit,
            epsilon=float(np.linalg.norm(between) / math.sqrt(2)),
            names=tuple(f"x{j}" for j in range(len(bases))),
            levels=tuple(tuple(range(len(features))) for features in bases),
            marginals=tuple(marginals),
            features=tuple(tilt * signs for tilt in tilts),
            converged=found.converged,
            base=self.base,
            interval=interval,
        )


def _two_variables(between: Floats, split: int) -> Completion:
    """Lemma 6: the least trace is the nuclear norm, reached by the singular vectors."""
    left, values, right = np.linalg.svd(between[:split, split:], full_matrices=False)
    kept = values > max(_ROUNDING, 1e-12 * values[0])
    factor = np.vstack([left, right.T])[:, kept] * np.sqrt(values[kept])
    return Completion(factor, float(values[kept].sum()), float(values[kept].sum()), True)


def _of_table(source: Any, estimate: bool | None, solver: _Solver) -> LocalInformation:
    if hasattr(type(source), "columns"):
        crossed = getattr(source.columns, "name", None) is not None  # pandas' crosstab and pivot
        source = as_crosstab(source)
        if estimate is None and (source.counts % 1).any():
            estimate = False
        elif estimate is None and not crossed:
            return _of_unclear_counts(source, solver)
    counted = isinstance(source, Crosstab)
    _check_levels(sum(getattr(source, "shape", ())))
    joint = as_joint(source)
    _check_levels(sum(joint.shape))
    levels: tuple[tuple[Label, ...], ...] = tuple(tuple(range(size)) for size in joint.shape)
    if isinstance(source, Crosstab):
        levels, source = (source.row_labels, source.column_labels), source.counts
    if not (counted if estimate is None else estimate):
        return replace(_of_joint(joint, solver), levels=levels)
    counts = dense(source) if hasattr(source, "toarray") else np.asarray(source)
    cells = np.nonzero(counts)
    if counts.sum() < 2:
        raise InputError("An estimate needs counts, not probabilities: pass estimate=False.")
    rows = {
        f"x{j}": np.array(own)[cell]
        for j, (own, cell) in enumerate(zip(levels, cells, strict=True))
    }
    # Whole counts are so many rows. Other weights are no sample size, so `prepare` rescales them.
    groups: Groups = None if (counts % 1).any() else False
    return _of_sample(rows, True, counts[cells], None, solver, groups)


def _of_unclear_counts(table: Crosstab, solver: _Solver) -> LocalInformation:
    """The exact value, if it would also do for the population of which these may be a sample."""
    exact = _of_table(table, False, solver)
    try:
        sample = _of_table(table, True, solver)
    except InputError:  # too few to be a sample
        return exact
    if sample.interval and exact.value > sample.interval[1] + _ROUNDING:
        raise InputError(
            f"These counts give {exact.value:.3g} as an exact distribution, and about "
            f"{sample.value:.3g} as a sample: pass estimate=False or estimate=True."
        )
    return exact


def _of_joint(joint: Floats, solver: _Solver) -> LocalInformation:
    marginals = [marginal(joint, axis) for axis in range(joint.ndim)]
    bases = [basis(Column("", "categorical"), masses) for masses in marginals]
    starts = offsets_of([features.shape[1] for features in bases])
    between = np.zeros((starts[-1], starts[-1]))
    lifts = {}
    for i, j in combinations(range(joint.ndim), 2):
        excess = marginal(joint, i, j) - np.outer(marginals[i], marginals[j])
        block = bases[i].T @ excess @ bases[j]
        between[starts[i] : starts[i + 1], starts[j] : starts[j + 1]] = block
        if joint.ndim > 2:
            lifts[i, j] = bases[i] @ block @ bases[j].T
    distance = np.abs(joint - pairwise_joint(marginals, lifts)).sum() / 2 if lifts else 0
    result = solver.solve(between + between.T, bases, marginals)
    product = reduce(np.multiply.outer, marginals)
    excess = np.divide(joint - product, np.sqrt(product), out=product, where=product > 0)
    epsilon = float(np.linalg.norm(excess))
    return replace(
        result, epsilon=epsilon if epsilon > _ROUNDING else 0.0, pairwise_distance=float(distance)
    )


def _of_sample(
    source: Any,
    estimate: bool,
    weights: Weights,
    types: Types | None,
    solver: _Solver,
    groups: Groups = None,
) -> LocalInformation:
    data = open_data(source, types)
    data = data if isinstance(data, Marginals) else as_table(data)
    unused = {name for name, kind in (types or {}).items() if kind == "ignore"}
    if isinstance(weights, str) and not isinstance(data, Marginals):
        unused.add(data.find(weights))
    views = {name: [name] for name in data.names if name not in unused}
    if len(views) < 2:
        raise InputError(f"Common information needs at least two columns, not {len(views)}.")
    features, notes = make_features(
        data,
        views,
        "smooth" if estimate else MAX_REPEATED_VALUES,
        MIN_ROWS if estimate else 0,
        weights,
        types,
        groups,
    )
    _check_levels(len(features.view_of))
    features = features.as_matrices()
    counted = features.source
    bases, marginals, levels = [], [], []
    stacked = blocks_of(counted.level_counts, counted.offsets)
    for column, counts, own in zip(counted.schema, stacked, features.whitening.bases, strict=True):
        seen = np.flatnonzero(counts[:-1]) if counts[:-1].any() else np.array([column.size])
        bases.append(own[seen] * math.sqrt(counts[seen].sum() / counted.n))
        marginals.append(counts[seen] / counts[seen].sum())
        levels.append(tuple(column.labels[code] for code in seen))
    if len(np.unique(features.view_of)) < 2:
        raise InputError(f"Fewer than two columns vary. {notes[0]}")
    blocks = estimate_blocks(features) if estimate else sample_blocks(features)[0]
    result = solver.solve(blocks, bases, marginals)
    return replace(
        result, names=counted.names, levels=tuple(levels), n=counted.n, notes=tuple(notes)
    )


def _check_levels(total: int) -> None:
    if total > MAX_TOTAL_LEVELS:
        raise InputError(
            f"Local common information is limited to {MAX_TOTAL_LEVELS:,} levels in all, "
            f"and there are {total:,}."
        )
