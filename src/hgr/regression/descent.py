"""Block coordinate descent for the group lasso, on the lower triangle of a Gram matrix.

Why this is fast: an epoch reads each stored entry once, and uses it both ways. A row's product
with the new coefficients before it gives `left`; adding the row, times its own new coefficient,
gives `rest`, the part from the diagonal block on. Their sum is the Gram matrix times the
coefficients, so the duality gap is known after every epoch for nothing. All three are linear in
the coefficients, so Anderson's extrapolation from earlier epochs needs no pass of its own either.
"""

import numpy as np

from hgr.base.arrays import Array, Floats, Ints
from hgr.base.jit import kernel, subroutine, vector_kernel

_MEMORY = 8  # epochs that an extrapolation combines (1.5x on the mice)
# An inactive column below this share of its limit is skipped until the next epoch over all
# columns (1.1x on the mice and on the benchmark `small`).
_SKIP_BELOW, _FULL_EVERY = 0.995, 20


@subroutine
def _epoch(
    triangle: Array, starts: Ints, cross: Floats, limits: Floats, old: Array, new: Array, move: bool
) -> None:
    """From state `old` to `new`, each [coefficients, left, rest][component, feature].

    Without `move` the coefficients stay, and only `rest` is filled in. A column with an infinite
    limit is skipped, at zero. Rows are taken two at a time, an odd last one twice.
    """
    beta, left, rest = new[0], new[1], new[2]
    components, at = len(beta), 0
    # A column enters only if it passes its limit by more than rounding.
    entry = 1 + (1e-6 if triangle.itemsize == 4 else 1e-10)
    for j in range(len(starts) - 1):
        start, stop = starts[j], starts[j + 1]
        block = triangle[at : at + (stop - start) * stop]
        at += len(block)
        was_active = False
        for k in range(components):
            for f in range(start, stop):
                beta[k, f], left[k, f], rest[k, f] = old[0, k, f], 0, 0
                was_active |= beta[k, f] != 0
        keep = 1.0 if was_active else 0.0
        if move and limits[j] < np.inf:
            for f in range(start, stop, 2):
                other = min(f + 1, stop - 1)
                row, pair = block[(f - start) * stop :], block[(other - start) * stop :]
                for k in range(components):
                    before = beta[k, :start]
                    first = second = rest[k, f]  # still zero, and of the right type
                    for g in range(len(before)):
                        first += row[g] * before[g]
                        second += pair[g] * before[g]
                    left[k, f], left[k, other] = first, second
            square = 0.0
            for k in range(components):
                for f in range(start, stop):
                    beta[k, f] += cross[k, f] - left[k, f] - old[2, k, f]
                    square += np.float64(beta[k, f]) * beta[k, f]
            # No diagonal block exceeds the identity, so this shrink never raises the objective.
            norm = np.sqrt(square)
            keep = 1 - limits[j] / norm if norm > limits[j] * (1 if was_active else entry) else 0.0
            for k in range(components):
                for f in range(start, stop):
                    beta[k, f] *= keep
        for f in range(start, stop if keep else start, 2):
            other = min(f + 1, stop - 1)
            row, pair = block[(f - start) * stop :], block[(other - start) * stop :]
            for k in range(components):
                sums, first, second = rest[k, :stop], beta[k, f], beta[k, other]
                if other == f:
                    second -= second
                for g in range(len(sums)):
                    sums[g] += first * row[g] + second * pair[g]


@subroutine
def _measure(
    starts: Ints, cross: Floats, variance: float, limits: Floats, state: Array, slopes: Floats
) -> tuple[float, float]:
    """The objective, and the duality gap relative to it.

    `slopes` gets each inactive column's gradient as a share of its limit, and 1 for the others.
    """
    explained = along = penalty = 0.0
    worst = 1.0
    for j in range(len(starts) - 1):
        if limits[j] == np.inf:
            continue
        size = slope = 0.0
        for k in range(len(cross)):
            for f in range(np.uint64(starts[j]), np.uint64(starts[j + 1])):
                value = np.float64(state[0, k, f])
                gradient = cross[k, f] - state[1, k, f] - state[2, k, f]
                explained += value * cross[k, f]
                along += value * gradient
                size += value * value
                slope += gradient * gradient
        penalty += limits[j] * np.sqrt(size)
        slope = np.sqrt(slope) / limits[j]
        worst, slopes[j] = max(worst, slope), 1.0 if size else slope
    product = variance - explained
    square = product - along
    primal = square / 2 + penalty
    # The residual, scaled down until no column passes its limit, is a point of the dual.
    return primal, 1 - (product / worst - square / (2 * worst * worst)) / primal


@subroutine
def _extrapolate(
    states: Array, steps: Floats, products: Floats, newest: int, used: int, out: Array
) -> None:
    """The mix of `states` whose mix of `steps` is shortest, with shares that sum to 1."""
    for a in range(used):
        total = 0.0
        for f in range(steps.shape[1]):
            total += steps[a, f] * steps[newest, f]
        products[a, newest] = products[newest, a] = total
    system = np.ones((used, used + 1))
    for a in range(used):
        for b in range(used):
            system[a, b] = products[a, b]
        system[a, a] = products[a, a] * (1 + 1e-8) + 1e-200
    for a in range(used):
        for b in range(used):
            ratio = system[b, a] / system[a, a] if b != a else 0.0
            for c in range(used + 1):
                system[b, c] -= ratio * system[a, c]
    total = 0.0
    for a in range(used):
        total += system[a, used] / system[a, a]
    for f in range(len(out)):
        out[f] = states[newest, f]
    for a in range(used):
        share = system[a, used] / system[a, a] / total
        for f in range(len(out)):
            out[f] += share * (states[a, f] - states[newest, f])


@vector_kernel
def descend(
    triangle: Array,
    starts: Ints,
    cross: Floats,
    variance: float,
    limits: Floats,
    coefficients: Array,
    tolerance: float,
    epochs: int,
    last: Floats,
) -> float:
    """Improve `coefficients` [component, feature] in place, and give the relative gap.

    Column j owns the features `starts[j]:starts[j + 1]`, and its norm costs `limits[j]`.
    `last` gets the last epoch's step and the gradient, if the tolerance was not reached.
    """
    size = coefficients.size
    shape = (3, len(coefficients), coefficients.shape[1])
    flat = coefficients.reshape(size)
    states = np.empty((_MEMORY, 3 * size), coefficients.dtype)
    point = np.zeros(3 * size, coefficients.dtype)
    steps, products = np.empty((_MEMORY, size)), np.empty((_MEMORY, _MEMORY))
    for f in range(size):
        point[f] = flat[f]
    in_play, slopes = np.empty(len(limits)), np.empty(len(limits))
    gap, count, newest, full = np.inf, 0, 0, True
    for epoch in range(epochs + 1):
        newest = count % _MEMORY
        state = states[newest]
        now = limits if full else in_play
        _epoch(triangle, starts, cross, now, point.reshape(shape), state.reshape(shape), epoch > 0)
        mixed = False
        if epoch > 0:
            objective, gap = _measure(starts, cross, variance, now, state.reshape(shape), slopes)
            for f in range(size):
                steps[newest, f], flat[f] = state[f] - point[f], state[f]
            if full and gap <= tolerance:
                return gap
            if full:
                # The mix below must be zero wherever a column is skipped.
                for j in range(len(limits)):
                    skip = slopes[j] < _SKIP_BELOW
                    for a in range(min(count, _MEMORY) if skip else 0):
                        for k in range(len(cross)):
                            for f in range(starts[j], starts[j + 1]):
                                skip &= states[a, k * shape[2] + f] == 0
                    in_play[j] = np.inf if skip else limits[j]
            count += 1
            _extrapolate(states, steps, products, newest, min(count, _MEMORY), point)
            trial = _measure(starts, cross, variance, in_play, point.reshape(shape), slopes)[0]
            mixed = trial <= objective
            # Only an epoch over all columns can end the descent.
            full = gap <= 1.5 * tolerance or epoch == epochs - 1 or epoch % _FULL_EVERY == 0
        for f in range(0 if mixed else 3 * size):
            point[f] = state[f]
    for k in range(len(cross)):
        for f in range(shape[2]):
            at = k * shape[2] + f
            last[0, k, f] = steps[newest, at]
            last[1, k, f] = cross[k, f] - states[newest, size + at] - states[newest, 2 * size + at]
    return gap


@kernel
def append_rows(gram: Floats, lengths: Ints, out: Array) -> None:
    """Write the first `lengths[f]` entries of each row of `gram` one after another."""
    at = 0
    for f in range(len(lengths)):
        row, target = gram[f], out[at : at + lengths[f]]
        for g in range(len(target)):
            target[g] = row[g]
        at += lengths[f]


@kernel
def keep_rows(triangle: Array, sources: Ints, kept: Ints, lengths: Ints) -> None:
    """Close up a triangle around the `kept` features, whose rows start at `sources`."""
    at = 0
    for f in range(len(kept)):
        row, target = triangle[sources[f] :], triangle[at : at + lengths[f]]
        for g in range(len(target)):
            target[g] = row[np.uint64(kept[g])]
        at += lengths[f]
