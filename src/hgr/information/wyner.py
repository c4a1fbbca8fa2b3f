"""Wyner's common information (eq. 2 and 38), between a reached and a proved bound."""

import math
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hgr.association.crosstab import holds_rows
from hgr.base.arrays import Floats, Ints
from hgr.base.display import Part, Tabular
from hgr.base.progress import track
from hgr.base.text import unit_name
from hgr.core.frames import as_table
from hgr.core.marginals import Marginals
from hgr.core.schema import label_order
from hgr.core.values import Label, as_labels
from hgr.errors import ConvergenceWarning, InputError
from hgr.information.distributions import as_joint, entropy, marginal, nats_per_unit, unfold
from hgr.information.exchange import Exchange
from hgr.information.mixtures import Mixture, anneal, join, slices
from hgr.information.products import AFFORDABLE_SLACK, dimension, largest_profit
from hgr.prepare.inputs import open_data

MAX_CELLS = 100_000
MAX_GIVEN = 1000  # combinations of values: each is a problem of its own, and W has a column for it
_MAX_EXCHANGE_CELLS, _MAX_EXCHANGE_LEVELS = 1024, 256
_MAX_RESTARTS = 30


@dataclass(frozen=True, eq=False, repr=False)
class WynerInformation(Tabular):
    """`lower <= C <= upper`, always.

    `upper` is I(W; X) of `auxiliary`, a mixture that equals the joint. `converged` says that the
    search ended because it could not improve on that mixture, and not for lack of time. With
    `given`, W also holds the given variables' values, and `upper` is I(W; X | them). From rows,
    `n` counts the complete ones, and `levels` has the labels along each column's axis.
    """

    upper: float
    lower: float
    auxiliary: Mixture
    converged: bool
    base: float | None
    n: int | None = None
    levels: dict[str, tuple[Label, ...]] | None = None

    @property
    def gap(self) -> float:
        """How far `upper` may be above the minimum."""
        return self.upper - self.lower

    @property
    def weights(self) -> Floats:
        """P(W)."""
        return self.auxiliary.weights

    @property
    def conditionals(self) -> tuple[Floats, ...]:
        """P(X_i | W): an array of W x levels for each variable."""
        return self.auxiliary.conditionals

    def to_frame(self) -> pl.DataFrame:
        """The mixture, a row for each variable, value of W and level."""
        return self.auxiliary.to_frame()

    def _parts(self) -> Iterator[Part]:
        yield (
            f"Wyner common information: at most {self.upper:.6f} {unit_name(self.base)}, reached "
            f"by a W of {len(self.weights)} values, and proved at least {self.lower:.6f}"
            + ("" if self.converged else " (not converged)")
            + (f"\nThis is for the table of {self.n:,} rows, noise included." if self.n else "")
        )


class _Bounds(NamedTuple):
    mixture: Mixture
    lower: float
    converged: bool


def wyner(
    pmf: Any,
    *,
    given: int | str | Sequence[int | str] | None = None,
    joint: bool | None = None,
    base: float | None = None,
    tolerance: float | None = None,
    time_limit: float = 20.0,
) -> WynerInformation:
    """The least I(W; X_1, ..., X_d) over all W that make the variables independent.

    `pmf` holds probabilities or counts, with an axis for each variable. Rows are counted first, and
    `joint` says which was passed where that is unclear. `given` names axes or columns Z, for the
    conditional common information: the least I(W; X | Z) with the rest independent given W and Z.

    Results are in nats, or bits with `base=2`. The proof of the lower bound aims at a gap of
    `tolerance` nats: by default 1e-8 for an alphabet of two values, up to 1e-2 for six. After about
    `time_limit` seconds the bounds found so far are returned.
    """
    n, levels = None, None
    if holds_rows(pmf, joint):
        pmf, levels = _counted(pmf)
        n = int(pmf.sum())
    _check_cells(getattr(pmf, "shape", ()))
    masses = as_joint(pmf)
    _check_cells(masses.shape)
    axes = _given_axes(given, masses.ndim, list(levels or ()))
    if not ((tolerance is None or tolerance > 0) and 0 < time_limit < math.inf):
        raise InputError("The tolerance and the time limit must be positive and finite.")
    if (strata := np.count_nonzero(marginal(masses, *axes))) > MAX_GIVEN:
        raise InputError(
            f"The given variables may take {MAX_GIVEN:,} values, and these take {strata:,}."
        )
    unit = nats_per_unit(base)
    mixture, lower, converged = _solve(masses, tolerance, time.monotonic() + time_limit, axes)
    known = entropy(marginal(masses, *axes)) if axes else 0.0
    upper = max(entropy(masses) - mixture.conditional_entropy - known, 0.0)
    lower = min(max(lower - known, 0.0), upper)  # only rounding can cross them
    converged = converged or upper - lower < 1e-5 * upper + 1e-12
    if not converged:
        warnings.warn(
            f"The search for W stopped before it converged; the common information is between "
            f"{lower / unit:.6g} and {upper / unit:.6g} {unit_name(base)}.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return WynerInformation(upper / unit, lower / unit, mixture, converged, base, n, levels)


def _check_cells(shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_CELLS:
        raise InputError(f"Wyner's common information is limited to {MAX_CELLS:,} cells.")


def _counted(source: Any) -> tuple[Floats, dict[str, tuple[Label, ...]]]:
    """The counts of the complete rows, with an axis for each column, and each axis's labels."""
    data = open_data(source, None)
    if isinstance(data, Marginals):
        raise InputError("Wyner's common information needs a joint or rows, and not marginals.")
    table, levels, codes = as_table(data), dict[str, tuple[Label, ...]](), []
    for name in table.names:
        column = as_labels(table.column(name))
        levels[name] = tuple(sorted(column.names, key=label_order))
        _check_cells(shape := [len(own) for own in levels.values()])
        place = {label: i for i, label in enumerate(levels[name])}
        codes.append(np.array([*(place[label] for label in column.names), -1])[column.index])
    if len(codes) < 2:
        raise InputError(f"Common information needs at least two columns, not {len(codes)}.")
    complete = np.array(codes)[:, np.min(codes, axis=0) >= 0]
    if not complete.size:
        raise InputError("No row has a value in every column.")
    counts = np.zeros(shape)
    np.add.at(counts, tuple(complete), 1)
    return counts, levels


def _given_axes(
    given: int | str | Sequence[int | str] | None, ndim: int, names: list[str]
) -> list[int]:
    axes = set()
    for one in () if given is None else [given] if np.ndim(given) == 0 else np.array(given, object):
        if isinstance(one, str) and one in names:
            axes.add(names.index(one))
        elif isinstance(one, int | np.integer) and -ndim <= one < ndim:
            axes.add(int(one) % ndim)
        else:
            raise InputError(f"given must name columns or axes from 0 to {ndim - 1}, not {one!r}.")
    if ndim - len(axes) < 2:
        raise InputError("Common information needs at least two variables besides the given ones.")
    return sorted(axes)


def _solve(
    joint: Floats, tolerance: float | None, deadline: float, given: Sequence[int] = ()
) -> _Bounds:
    """W must tell the blocks apart, so C is their entropy plus the mean of their own C.

    Each value of the `given` axes has blocks of its own.
    """
    blocks = []
    for values in np.argwhere(marginal(joint, *given)):
        at = dict(zip(given, values, strict=True))
        cut = tuple(slice(at[a], at[a] + 1) if a in at else slice(None) for a in range(joint.ndim))
        for block, spreads in _blocks(joint[cut]):
            for axis, level in at.items():
                spreads[axis] = coo_array(([1.0], ([0], [level])), (1, joint.shape[axis]))
            blocks.append((block, spreads))
    blocks.sort(key=lambda block: (block[0].size, -block[0].sum()))
    masses = np.array([block.sum() for block, _ in blocks])
    lower, converged, weights, factors = entropy(masses), True, [], []
    for number, (block, spreads) in enumerate(track(blocks, "Solving blocks", len(blocks))):
        # More than an equal share of the time, since most blocks need far less than the slowest.
        now, mass, share = time.monotonic(), masses[number], (len(blocks) - number) ** -0.5
        part = _solve_block(block / mass, tolerance, now + (deadline - now) * share)
        lower += mass * part.lower
        converged &= part.converged
        weights.append(mass * part.mixture.weights)
        factors.append(
            tuple(f @ s for f, s in zip(part.mixture.conditionals, spreads, strict=True))
        )
    return _Bounds(join(weights, factors), lower, converged)


def _blocks(joint: Floats) -> list[tuple[Floats, list[coo_array]]]:
    """The connected parts of the joint, with levels that say the same about the rest merged.

    Each comes with a sparse matrix a variable, which spreads a merged level over its members.
    """
    starts = np.cumsum([0, *joint.shape])
    cells = np.array(np.nonzero(joint)) + starts[:-1, None]
    links = (np.tile(cells[0], joint.ndim), cells.ravel())
    graph = coo_array((np.ones(cells.size), links), shape=(starts[-1],) * 2)
    labels = connected_components(graph, directed=False)[1]
    blocks = []
    for label in np.unique(labels[cells[0]]):
        members = [np.flatnonzero(part == label) for part in np.split(labels, starts[1:-1])]
        block, spreads = joint[np.ix_(*members)], []
        for axis, levels in enumerate(members):
            rows = unfold(block, axis).T
            masses = rows.sum(axis=1)
            # Logarithms, so that a tiny cell is never confused with an empty or another tiny one.
            profiles = np.round(np.log(np.maximum(rows / masses[:, None], 1e-300)), 11) + 0.0
            seen: dict[bytes, int] = {}
            group = np.array([seen.setdefault(row.tobytes(), len(seen)) for row in profiles])
            shares = masses / np.bincount(group, masses)[group]
            spreads.append(coo_array((shares, (group, levels)), (len(seen), joint.shape[axis])))
            block = _merge(block, axis, group)
        blocks.append((block, spreads))
    return blocks


def _merge(joint: Floats, axis: int, group: Ints) -> Floats:
    order = np.argsort(group, kind="stable")
    firsts = np.flatnonzero(np.diff(group[order], prepend=-1))
    return np.asarray(np.add.reduceat(joint.take(order, axis), firsts, axis))


def _solve_block(joint: Floats, tolerance: float | None, deadline: float) -> _Bounds:
    best = slices(joint)
    # H(X | W) ≤ Σ_i H(X_i | the rest). For two variables this proves I(X; Y).
    whole = entropy(joint)
    lower = whole - sum(whole - entropy(joint.sum(axis=axis)) for axis in range(joint.ndim))
    if whole - best.conditional_entropy - lower < 1e-13:
        return _Bounds(best, lower, True)

    def after(share: float) -> float:
        return deadline - (1 - share) * (deadline - time.monotonic())

    n_cells = np.count_nonzero(joint)
    fits = n_cells <= _MAX_EXCHANGE_CELLS and sum(joint.shape) <= _MAX_EXCHANGE_LEVELS
    slack = AFFORDABLE_SLACK.get(dimension(joint.shape)) if fits else None
    if slack is None and time.monotonic() < deadline:
        lower = max(lower, _coarse_bound(joint, after(0.25)))
    found, converged = [best], False
    if fits:
        exchange = Exchange(joint, after(0.9))
        converged, proved = _exchange(exchange, slack and (tolerance or slack))
        lower = max(lower, whole - proved)
        found.append(exchange.best)
    if not converged:
        found.extend(anneal(joint, deadline))
    return _Bounds(max(found, key=lambda mixture: mixture.conditional_entropy), lower, converged)


def _exchange(exchange: Exchange, slack: float | None) -> tuple[bool, float]:
    """Run to the end: whether it converged, and a proved bound on H(X | W), if `slack` is given."""
    space, proved = exchange.space, math.inf
    for _ in range(_MAX_RESTARTS):
        converged = exchange.run()
        if converged and exchange.search(exchange.active):
            continue
        if slack is None:
            return converged, proved
        profit, suspects = largest_profit(space, exchange.prices, slack)
        proved = min(proved, float(exchange.prices @ space.target) + profit)
        if not (converged and exchange.search(suspects)):
            return converged, proved
    return False, proved


def _coarse_bound(joint: Floats, deadline: float) -> float:
    """A lower bound from a smaller problem: merging levels or variables never raises C."""
    axis = int(np.argmax([entropy(marginal(joint, axis)) for axis in range(joint.ndim)]))
    table = unfold(joint, axis)
    table = table[table.any(axis=1)]
    if len(table) < table.shape[1]:
        table = table.T
    table = _fewer_rows(_fewer_rows(table, 16).T, 4)
    return _solve(table, 1e-3, deadline).lower


def _fewer_rows(table: Floats, count: int) -> Floats:
    """The rows summed into `count` groups of similar profile, by Ward's rule in the χ² metric."""
    if len(table) <= count:
        return table
    scale = np.sqrt(table.sum(axis=0))
    if len(table) > 256:  # first by their place on the leading mode, as Ward's rule is cubic
        root = np.sqrt(table.sum(axis=1))
        mode = np.linalg.svd(table / scale / root[:, None], full_matrices=False)[0][:, 1] / root
        table = _merge(table, 0, np.argsort(np.argsort(mode)) * 256 // len(table))
    while len(table) > count:
        masses = table.sum(axis=1)
        profiles = table / masses[:, None] / scale
        gram = profiles @ profiles.T
        distances = np.add.outer(gram.diagonal(), gram.diagonal()) - 2 * gram
        losses = distances / np.add.outer(1 / masses, 1 / masses)
        np.fill_diagonal(losses, np.inf)
        a, b = np.unravel_index(losses.argmin(), losses.shape)
        table = np.vstack([np.delete(table, [a, b], axis=0), table[a] + table[b]])
    return table
