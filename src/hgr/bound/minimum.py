"""The least maximal correlation that the pairwise marginals allow: its bound and certificate."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from scipy.linalg import solve_triangular
from scipy.special import chdtrc

from hgr.association.kernel import despiked
from hgr.base.arrays import Floats, Ints, blocks_of, offsets_of
from hgr.base.display import Part, Tabular
from hgr.base.linalg import least_squares, pivoted_root
from hgr.base.stats import LEVEL, pillai_p_value
from hgr.base.text import shorten
from hgr.bound.certificate import Verdict, certify
from hgr.cluster import Client
from hgr.core.basis import Whitening
from hgr.core.encoding import Types, Weights
from hgr.core.frames import Name
from hgr.core.marginals import Pairwise
from hgr.core.schema import MIN_ROWS, Column, Schema
from hgr.core.values import Label
from hgr.errors import InputError
from hgr.model.additive import AdditiveModel, Fitted
from hgr.prepare.inputs import Data, Target, prepare, require_target

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from hgr.bound.joint import Joint


MAX_FEATURES = 10_000


@dataclass(frozen=True)
class Violation:
    """The combination of `levels` at which h for the class `label` is lowest, and below 0."""

    levels: dict[Name, Label]
    label: Label
    value: float


@dataclass(frozen=True, eq=False, repr=False)
class MinimumCorrelation(Fitted, Tabular):
    """How much the target must depend on the columns, in any joint with these marginals.

    `lower_bound` holds for exactly these marginals, and is the minimum itself if `certified`.
    Otherwise `violation` shows where h fails, and `searched` says whether every other minimiser
    of the regression was ruled out too. `estimate` is the bound for the population behind a
    sample of `n` rows. If certified, `h` is the minimiser's `P(y | x)`.
    """

    lower_bound: float
    estimate: float
    certified: bool
    violation: Violation | None
    searched: bool
    n: float | None
    model: AdditiveModel
    left_out: dict[Name, str]
    notes: tuple[str, ...]
    _source: Pairwise = field(repr=False)

    def joint(self, exact: bool = False) -> "Joint":
        """The minimising distribution: in closed form if that is proven, else by the programme.

        `exact=True` runs the programme in any case.
        """
        from hgr.bound.joint import minimising_joint

        return minimising_joint(
            self._source, self.model.intercept, self.model.values, self.certified, exact
        )

    def to_frame(self) -> pl.DataFrame:
        """What each level adds to h, with the strongest column first."""
        return self.model.effects(ranked=True)

    def plot(self, columns: list[Name] | None = None) -> "Figure":
        """The terms of h for these columns, or for the strongest."""
        return self.model.plot(columns, ranked=True)

    def _parts(self) -> Iterator[Part]:
        about = (
            f"Minimum correlation of {shorten(self.target, 60)} with {len(self.columns)} columns"
        )
        bound = f"{'exactly' if self.certified else 'at least'} {self.lower_bound:.4f}"
        lines = [f"{about}: {bound}"]
        if self.n is not None:
            kind = "" if self.certified else "bound "
            lines = [
                f"{about}: estimated {kind}{self.estimate:.4f} (n = {self.n:,.0f})",
                f"For the sample's own marginals, chance included: {bound}",
            ]
        if self.violation is None:
            lines.append("Certified: h is a probability at every combination of levels")
        else:
            label = shorten(self.violation.label)
            levels = [f"{shorten(k)} = {shorten(v)}" for k, v in self.violation.levels.items()]
            lines.append(
                f"Not proven tight: h({label}) = {self.violation.value:.3g} at "
                + ", ".join(levels[:6] + ["…"] * (len(levels) > 6))
            )
        if not self.searched:
            lines.append("The regression has other minimisers, too many to search")
        lines += [
            f"Left out {shorten(name)}: {why}" for name, why in list(self.left_out.items())[:5]
        ]
        yield from lines


def minimum_correlation(
    data: Data,
    target: Target,
    *,
    weights: Weights = None,
    types: Types | None = None,
    client: Client | None = None,
) -> MinimumCorrelation:
    """Bound the target's maximal correlation with all the columns, from pairwise marginals alone.

    `data` is a table, its marginals, its files, or a mapping from pairs of names to their
    tables, as `pairwise_marginals` takes. Weights that sum to 1 make the rows a distribution.
    """
    if isinstance(data, Mapping) and all(isinstance(key, tuple) for key in data):
        from hgr.bound.published import pairwise_marginals

        data = pairwise_marginals(data)
    require_target(data, target)
    problem = prepare(
        data, target, weights=weights, groups=False, types=types, client=client, min_count=0
    )
    source = problem.with_target()
    counts = blocks_of(source.level_counts, source.offsets)
    if (size := np.count_nonzero(source.level_counts) - len(counts)) > MAX_FEATURES:
        raise InputError(
            f"The bound takes at most {MAX_FEATURES:,} levels in all, and these columns have "
            f"{size:,}: select some first."
        )
    last, n = len(counts) - 1, source.n
    whitening = Whitening.of(source)
    covariance, split = whitening.gram(source, range(last + 1)), whitening.offsets[-2]
    gram, cross = covariance[:split, :split], covariance[:split, split:]
    coefficients, null_space = least_squares(gram, cross)

    classes = counts[last].nonzero()[0]
    shares = counts[last][classes] / n
    values = whitening.expand(coefficients @ whitening.bases[last][classes].T * shares, range(last))
    schema = source.schema.select(range(last))
    used = source.level_counts[: len(values)].nonzero()[0]
    offsets = offsets_of([int(np.count_nonzero(count)) for count in counts[:last]])
    null_space = whitening.expand(null_space, range(last))[used]
    verdict = certify(values[used] + shares / last, offsets, null_space)
    values[used] = verdict.h - shares / last

    bound = float(np.sqrt(np.clip(np.linalg.eigvalsh(cross.T @ coefficients)[-1], 0, 1)))
    is_sample = not problem.is_population
    labels = tuple(source.schema[last].labels[code] for code in classes)
    return MinimumCorrelation(
        lower_bound=bound,
        estimate=min(_estimate(source, covariance, whitening.offsets), bound)
        if is_sample
        else bound,
        certified=verdict.certified,
        violation=_violation(verdict, schema, counts, labels),
        searched=verdict.exhaustive,
        n=n if is_sample else None,
        model=replace(problem.model(problem.usable, shares, values), numeric=False, classes=labels),
        left_out=problem.left_out,
        notes=problem.notes,
        _source=source,
    )


def _estimate(source: Pairwise, covariance: Floats, offsets: Ints) -> float:
    """The population's bound, from as many of each column's features as the rows can support."""
    counts = blocks_of(source.level_counts, source.offsets)
    smooth = int(max(3, source.n / (20 * len(counts))))
    sizes = [
        _supported(column, count, smooth)
        for column, count in zip(source.schema, counts, strict=True)
    ]
    if source.schema[-1].kind == "numeric" and source.schema[-1].size > 10:
        sizes[-1] = min(sizes[-1], 4)
    *x, y = (np.arange(start, start + size) for start, size in zip(offsets, sizes, strict=False))
    kept = np.concatenate(x)
    if not len(kept) or not len(y):
        return 0.0
    gram, cross = covariance[np.ix_(kept, kept)], covariance[np.ix_(kept, y)]
    root, order = pivoted_root(gram)
    rank = root.shape[1]
    inner = solve_triangular(root[:rank], cross[order[:rank]], lower=True)
    return _population_estimate(root, inner, source.n)


def _supported(column: Column, counts: Floats, smooth: int) -> int:
    """How many leading features of a column's basis go into the estimate."""
    present = np.sort(counts[counts > 0])[::-1]
    if column.kind == "numeric":
        often = len(present) <= 10 and present[-1] >= MIN_ROWS
        return len(present) - 1 if often else min(len(present) - 1, smooth + int(counts[-1] > 0))
    rarer = present.sum() - np.cumsum(present)
    return int(np.count_nonzero(np.minimum(present, rarer) >= MIN_ROWS))


def _violation(
    verdict: Verdict, schema: Schema, counts: list[Floats], classes: tuple[Label, ...]
) -> Violation | None:
    if verdict.certified:
        return None
    levels = {
        column.key: column.labels[count.nonzero()[0][level]]
        for column, count, level in zip(schema, counts, verdict.worst_levels, strict=False)
    }
    return Violation(levels, classes[verdict.worst_class], verdict.lowest)


# From the variance that a sample's regression explains to the correlation in the population.


def _population_estimate(root: Floats, inner: Floats, n: float) -> float:
    """From a root of the whitened features' covariance, and the target's with its directions."""
    rank, explained = len(inner), inner.T @ inner
    if not inner.size:
        return 0.0
    if rank > n / 2:
        return _cross_validated(root, inner, n)
    if pillai_p_value(np.trace(explained), rank, len(explained), n - 1) > LEVEL:
        return 0.0
    # With one component this is the adjusted R².
    top = min(float(np.linalg.eigvalsh(explained)[-1]), 1.0)
    return float(np.sqrt(np.clip(despiked(top, rank + 1, len(explained), n - 1, 0.0), 0, 1)))


def _cross_validated(root: Floats, inner: Floats, n: float) -> float:
    """With about as many features as rows no correction is reliable, but a ridge still predicts.

    This is its correlation on new rows by generalised cross-validation, and so errs low.
    """
    values, vectors = np.linalg.eigh(root.T @ root)
    kept, cross = values > 1e-9, root @ inner
    values, turned = values[kept], (vectors[:, kept] * np.sqrt(values[kept])).T @ inner
    # The score test: under independence the target has no leaning toward the strong directions.
    components, free = cross.shape[1], n - 1
    mean = components * values.sum() / free
    variance = 2 * components * (values @ values - values.sum() ** 2 / free) / (free * (free + 2))
    if (
        variance < 1e-12
        or chdtrc(2 * mean**2 / variance, 2 * mean * np.vdot(cross, cross) / variance) > LEVEL
    ):
        return 0.0
    errors = [np.eye(components)]
    for ridge in np.geomspace(1e-3, 1e3, 40) * values.mean():
        kept_share = values / (values + ridge)
        if kept_share.sum() < 0.8 * free:
            fitted = turned.T * (kept_share * (2 - kept_share) / values) @ turned
            errors.append((errors[0] - fitted) / (1 - kept_share.sum() / free) ** 2)
    best = min(errors, key=np.trace)
    return float(np.sqrt(np.clip(1 - np.linalg.eigvalsh(best)[0], 0, 1)))
