"""What a target is: an amount or classes, and what marginals can say where it has gaps."""

import numpy as np

from hgr.base.arrays import Bools, Floats, blocks_of
from hgr.base.stats import LEVEL, pillai_p_value
from hgr.base.text import listed
from hgr.core.marginals import Marginals
from hgr.core.schema import BLANK, MAX_LEVELS, MIN_ROWS, min_rows, tally
from hgr.core.values import Labels, Numbers, Values, as_labels, label_of
from hgr.errors import InputError
from hgr.prepare.problem import Problem

FEW_CLASSES = 20
_TAIL = 20  # values, the fewest that show a tail
_UNLIKELY = 9  # times the mean gap, which a Pareto tail passes once in 8,000 times
# The χ² divergence of a column between the rows with a target and all rows. Correlations between
# columns differ by about as much, and a selection ignores gains of that size.
_MOST_SHIFT = 0.02


def as_classes(values: Values, name: str) -> Labels:
    """Each value as a class, unless they are plainly measurements."""
    if isinstance(values, Labels) and len(values.names) <= MAX_LEVELS:
        return values
    counted = tally(values)
    many = len(counted.values) > MAX_LEVELS
    if many or (
        isinstance(values, Numbers)
        and len(counted.values) > 2
        and np.any(np.mod(counted.values, 1))
    ):
        raise InputError(
            f"Unknown label type: the target {name!r} looks continuous, with "
            f"{len(counted.values):,} different values. A classifier needs classes, and "
            "hgr.RenyiRegressor takes numbers."
        )
    return as_labels(values)


def blank_as_class(values: Values, weights: Floats | None) -> Values:
    """A target of one value or blank is two classes, and not a constant with gaps."""
    if (present := values.present).all():
        return values
    counted, n = tally(values, weights), len(values) if weights is None else weights.sum()
    if len(counted.values) != 1 or min(counted.weights[0], n - counted.weights[0]) < min_rows(n):
        return values
    return Labels(present.astype(np.int8), [BLANK, *tally(as_labels(values), weights).values])


def find_typos(values: Numbers, name: str, kept: Bools | None) -> tuple[Bools, str | None]:
    """The `kept` rows whose amount is so far out that it would decide a fit, and a note."""
    typos = far_values(
        values.values if kept is None else np.where(kept, values.values, np.nan), 1.2
    )
    if not typos.any():
        return typos, None
    rows = [
        f"row {i + 1:,} ({label_of(values.values[i], values.unit)})" for i in np.flatnonzero(typos)
    ]
    return typos, (
        f"{name!r} is so far from all its other values in {listed(rows, 5)} that this is "
        f"taken for a typo, and left out. To keep it, mark {name!r} numeric."
    )


def far_values(values: Floats, inflation: float = 1) -> Bools:
    """The few values that the tail of the others does not lead to, if they multiply the sum of
    squares by `inflation`.

    In a Pareto tail the k-th gap between logarithms, times k, is exponential, and Hill's estimate
    gives its mean. Lighter tails have smaller gaps, so a truly heavy tail stays.
    """
    usable, none = np.isfinite(values), np.zeros(len(values), np.bool_)
    amounts = values if usable.all() else values[usable]
    # One value of n is at most √n deviations out.
    if len(amounts) < _TAIL or np.ptp(amounts) <= min(np.log(len(amounts)), 9) * amounts.std():
        return none
    centre = np.median(amounts)
    far, counts = (a[::-1] for a in np.unique(np.abs(amounts - centre), return_counts=True))
    top = far[far > 0][: MIN_ROWS + max(_TAIL, round(len(far) ** 0.5))]
    if len(top) < _TAIL:
        return none
    gaps = np.arange(1, len(top)) * np.log(top[:-1] / top[1:])
    squares = np.cumsum((counts * far**2)[::-1])[::-1]
    for k in range(MIN_ROWS - 1, 0, -1):
        # The gap must also be a slip of the hand, such as a digit too many.
        stands_out = (
            gaps[k - 1] > _UNLIKELY * gaps[MIN_ROWS - 1 :].mean() and top[k - 1] > 3 * top[k]
        )
        if (
            stands_out
            and squares[k - 1] > inflation * squares[k]
            and counts[:k].sum() <= max(k, len(amounts) / 100)
        ):
            return np.asarray(usable & (np.abs(values - centre) >= top[k - 1]))
    return none


def may_be_classes(problem: Problem, most: int = FEW_CLASSES) -> bool:
    """Whether a numeric target is two values, or up to `most` whole numbers that repeat."""
    if problem.target.kind != "numeric" or problem.target.unresolved:
        return False
    count = len(problem.target_counts.nonzero()[0])
    return count <= 2 or (count <= min(most, problem.n / 2) and problem.target.is_whole)


def order_means_nothing(problem: Problem) -> bool:
    """Whether a target's whole numbers only name classes.

    Each column that is related to the target scores its values in some way. An amount's scores
    rise with it, so they are classes if the amount holds under half of what those scores explain.
    """
    source, used = problem.source, problem.target_counts.nonzero()[0]
    if problem.study is not None or len(used) < 3 or not len(problem.usable):
        return False
    shares = problem.target_counts[used] / problem.n
    amount = problem.target.centres[used] - shares @ problem.target.centres[used]
    amount *= np.sqrt(shares / (shares @ amount**2))
    table = source.counts([len(source.schema) - 1], range(problem.n_columns))[used].T / problem.n
    along, total = 0.0, 0.0
    for block in map(blocks_of(table, source.offsets).__getitem__, problem.usable.tolist()):
        block = block[block.any(axis=1)]
        expected = block.sum(axis=1, keepdims=True) * shares
        excess = (block - expected) / np.sqrt(expected)
        sizes = len(block) - 1, len(used) - 1
        chance = sizes[0] * sizes[1] / problem.n
        if (energy := np.vdot(excess, excess)) > chance * (
            1 + 5 * np.sqrt(2 / (chance * problem.n))
        ):
            scores = np.linalg.eigh(excess.T @ excess)[1][:, -1]
            along, total = (
                along + (energy - chance) * (scores @ amount) ** 2,
                total + energy - chance,
            )
    return along < total / 2


def without_missing_target(marginals: Marginals) -> Marginals:
    """The counts of the rows that have the target, which is last.

    Each column's table with the target is known for those rows. Between two other columns only the
    dependence over all rows is, so that is carried over, unless the gaps make it another.
    """
    everyone, lacking = marginals.level_counts, marginals.matrix[-1]
    n, first = marginals.n - lacking[-1], marginals.offsets[-2]
    before, after = everyone / marginals.n, (everyone - lacking).clip(min=0) / n
    ratios = np.divide(after, before, out=np.zeros(len(after)), where=before > 0)
    starts = marginals.offsets[:-2]
    common = everyone[:first] >= MIN_ROWS
    shifts = np.add.reduceat((before * (ratios - 1) ** 2)[:first] * common, starts)
    sizes = (np.add.reduceat(common, starts, dtype=np.int64) - 1).clip(min=1)
    odds = lacking[-1] / n
    for j in np.flatnonzero(shifts - sizes * odds / marginals.n > _MOST_SHIFT):
        if pillai_p_value(shifts[j] / odds, sizes[j], 1, marginals.n - 1) < LEVEL / len(sizes):
            raise InputError(
                f"The target {marginals.names[-1]!r} is missing in {lacking[-1]:,.0f} rows, and "
                f"{marginals.names[j]!r} differs in those. Counts cannot leave them out of the "
                "other pairs: give the table, or count only the rows that have a target."
            )
    # The whitened dependence is kept, and centred anew on each column's shares in these rows.
    roots = np.sqrt(ratios)
    excess = (marginals.matrix / marginals.n - np.outer(before, before)) * roots * roots[:, None]
    for _ in range(2):
        sums = np.add.reduceat(excess, marginals.offsets[:-1])
        excess = (excess - after[:, None] * sums.repeat(np.diff(marginals.offsets), axis=0)).T
    matrix = n * (excess + np.outer(after, after))
    for own in map(slice, marginals.offsets[:-1], marginals.offsets[1:]):
        matrix[own, own] = np.diag(n * after[own])
    matrix[first:-1] = marginals.matrix[first:-1]
    matrix[:, first:-1] = marginals.matrix[:, first:-1]
    return Marginals(marginals.schema, matrix)
