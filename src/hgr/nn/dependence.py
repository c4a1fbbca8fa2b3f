"""A batch's maximal correlation and its gradient, on arrays of columns x rows.

Each side becomes a few polynomials of its ranks, whitened on the batch. The best functions of the
two sides then have a closed form, so there is no adversary to train and no state to keep. The
gradient is written out: autograd's hundred small operations took eight times as long.
"""

import numpy as np

from hgr.base.arrays import Array, Floats, Ints
from hgr.base.jit import subroutine, vector_kernel
from hgr.base.simd import add_row
from hgr.errors import InputError

_ANCHORS = 16
_MAX_LABELS = 1024
_SMALL = 256  # entries of a matrix
_NOISE = 16  # about the rows times σ₁² for independent numbers
_RIDGE = 1e-4
# What the functions of a numeric `given` fail to explain is alike on both sides, and must not be
# whitened into a finding.
_RIDGE_OF_RESIDUALS = 1e-2


class Side:
    """Indicators of labels, or up to `most` Legendre polynomials of each column's ranks."""

    def __init__(self, values: Array, most: int) -> None:
        self.values, self.numeric, self.finite = values, values.dtype.kind == "f", True
        if self.numeric:
            self.order = values.argsort()
            self.features, self.slopes, self.finite = _polynomials(values, self.order, most)
        else:
            cells = _cells(values)
            self.features = (cells == np.arange(cells.max() + 1)[:, None]).astype(np.float64)

    def gradient(self, by_feature: Floats, factor: float) -> Floats:
        """From a multiple of a gradient in the features of numbers to that in the numbers."""
        return _pull_back(self.values, self.order, self.slopes, by_feature, factor)


def dependence(
    f: Side, g: Side, given: Side | None, wanted: tuple[bool, bool]
) -> tuple[float, list[Floats]]:
    """The maximal correlation less its noise, and its gradient in each side that is `wanted`."""
    sides, rows = (f.features, g.features), f.features.shape[1]
    if given is None:
        square, *pulls = _square(*sides, rows - 1.0, _RIDGE, *wanted)
    elif given.numeric:
        known = _whitener(given.features, 1e-3 * _RIDGE)[0] @ given.features
        a, b = (own - own @ known.T @ known for own in sides)
        free = rows - 1 - np.vdot(known, known)
        square, *pulls = _square(a, b, free, _RIDGE_OF_RESIDUALS, *wanted)
        pulls = [own - own @ known.T @ known for own in pulls]
    else:
        square, pulls = (
            0.0,
            [np.empty((len(own) * w, rows)) for own, w in zip(sides, wanted, strict=True)],
        )
        for cell in map(np.flatnonzero, given.features):
            a, b = (own.take(cell, 1) for own in sides)
            part, *parts = _square(a, b, len(cell) - 1.0, _RIDGE, *wanted)
            square += part * len(cell) / rows
            for pull, own in zip(pulls, parts, strict=True):
                pull[:, cell] = own * (len(cell) / rows)
    # A root keeps its pull on weak dependence. This one is smooth within the noise.
    square, noise = min(square, 1), _NOISE / rows
    scale = ((1 + noise) / (abs(square) + noise)) ** 0.5
    slope = (square < 1) * scale * (1 - abs(square) / (abs(square) + noise) / 2)
    return square * scale, [
        side.gradient(pull, slope) for side, pull in zip((f, g), pulls, strict=True) if len(pull)
    ]


def _cells(labels: Array) -> Ints:
    """A code for each combination of labels."""
    if len(labels) == 1:
        found = np.unique(labels)
        codes = found.searchsorted(labels[0])
    else:
        found, codes = np.unique(labels.T, axis=0, return_inverse=True)
    if len(found) > _MAX_LABELS:
        raise InputError(
            f"Integers are labels, and a batch may have {_MAX_LABELS:,}, not {len(found):,}: "
            "pass numbers as floats."
        )
    return np.ravel(codes)


# The network's own step leaves BLAS and LAPACK out of the cache, and calling them for matrices of
# six rows took 90 µs. So small ones are worked in loops.


@subroutine
def _inner(a: Floats, b: Floats) -> Floats:
    """a bᵀ."""
    if len(a) * len(b) > _SMALL:
        return a @ b.T
    out = np.empty((len(a), len(b)))
    for i in range(len(a)):
        for j in range(len(b)):
            total = 0.0
            for k in range(a.shape[1]):
                total += a[i, k] * b[j, k]
            out[i, j] = total
    return out


@subroutine
def _add_product(out: Floats, factor: float, a: Floats, b: Floats) -> Floats:
    """`out`, with a multiple of aᵀ b added to it."""
    if a.size > _SMALL:
        product = a.T @ b
        for i in range(len(out)):
            add_row(out, i, product, i, factor)
    else:
        for i in range(len(out)):
            for j in range(len(a)):
                add_row(out, i, b, j, factor * a[j, i])
    return out


@subroutine
def _product(a: Floats, b: Floats) -> Floats:
    """aᵀ b."""
    return _add_product(np.zeros((a.shape[1], b.shape[1])), 1.0, a, b)


@subroutine
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        for j in range(a.shape[1]):
            total += a[i, j] * b[i, j]
    return total


@vector_kernel
def _whitener(features: Floats, least: float) -> tuple[Floats, float]:
    """Centres the features in place. Gives the map that whitens them, and its ridge.

    Directions of under `least` variance fade out.
    """
    width, rows = features.shape
    for j in range(width):
        total = 0.0
        for i in range(rows):
            total += features[j, i]
        for i in range(rows):
            features[j, i] -= total / rows
    # Features that are about as many as the rows would fit anything, unless they are shrunk.
    ridge, root = rows * (least + min(width / rows, 1) ** 6), _inner(features, features)
    inverse = np.zeros((width, width))
    for i in range(width):  # a row of the Cholesky factor, and the same row of its inverse
        root[i, i] += ridge
        inverse[i, i] = 1
        for j in range(i + 1):
            left = root[i, j]
            for k in range(j):
                left -= root[i, k] * root[j, k]
            root[i, j] = np.sqrt(left) if j == i else left / root[j, j]
            if j < i:
                add_row(inverse, i, inverse, j, -root[i, j])
        for j in range(i + 1):
            inverse[i, j] /= root[i, i]
    return inverse, ridge


@subroutine
def _leading(matrix: Floats) -> Floats:
    """The projection on a positive semidefinite matrix's first eigenvector, by squaring it."""
    for _ in range(40):
        scale = 1 / max(_dot(matrix, matrix), 1e-300)  # for a trace of 1
        matrix = _add_product(np.zeros(matrix.shape), scale, matrix, matrix)
        if _dot(matrix, matrix) > 1 - 1e-12:
            break
    return matrix


@vector_kernel
def _square(
    f: Floats, g: Floats, free: float, least: float, in_f: bool, in_g: bool
) -> tuple[float, Floats, Floats]:
    """σ₁², times the share of Σσ² that is more than shuffled rows would give. It may be under 0.

    Its gradients follow, with no rows unless they are asked for.
    """
    swapped = len(f) > len(g)
    if swapped:
        f, g, in_f, in_g = g, f, in_g, in_f
    by_f, by_g = np.zeros((len(f) * in_f, f.shape[1])), np.zeros((len(g) * in_g, g.shape[1]))
    value = 0.0
    if free >= 2:
        (to_f, f_ridge), (to_g, g_ridge) = _whitener(f, least), _whitener(g, least)
        cross = _inner(to_f, _inner(to_g, _inner(f, g)))
        first = _product(_leading(_inner(cross, cross)), cross)
        top, total = _dot(first, cross), _dot(cross, cross) + 1e-12
        a, b = len(f) - f_ridge * _dot(to_f, to_f), len(g) - g_ridge * _dot(to_g, to_g)
        room, chance = max(1 - max(a, b) / free, 0.1), a * b / free
        share = (1 - chance / total) / room
        value, by_cross = top * share, np.zeros(cross.shape)
        for i in range(len(cross)):
            add_row(by_cross, i, first, i, 2 * share)
            add_row(by_cross, i, cross, i, 2 * top * chance / total**2 / room)
        if in_f:
            by_a = 2 * top / free / room * (share * (a > b and room > 0.1) - b / total)
            _unwhiten(by_f, f, g, to_f, to_g, cross, by_cross, by_a * f_ridge)
        if in_g:
            by_b = 2 * top / free / room * (share * (b > a and room > 0.1) - a / total)
            _unwhiten(by_g, g, f, to_g, to_f, cross.T.copy(), by_cross.T.copy(), by_b * g_ridge)
    return (value, by_g, by_f) if swapped else (value, by_f, by_g)


@subroutine
def _unwhiten(
    out: Floats,
    f: Floats,
    g: Floats,
    to_f: Floats,
    to_g: Floats,
    cross: Floats,
    by_cross: Floats,
    by_ridge: float,
) -> None:
    """Add the gradient in `f`, from that in the whitened sides' `cross` (f's features, g's)."""
    pulled = _product(by_cross, to_f)
    _add_product(out, 1.0, _product(to_g, pulled), g)
    inverse = _product(to_f, to_f)
    within = _add_product(np.zeros(inverse.shape), by_ridge, inverse, inverse)
    _add_product(out, 1.0, _add_product(within, -1.0, _product(cross, to_f), pulled), f)


@subroutine
def _steps(values: Floats, order: Ints) -> tuple[Floats, Floats, Floats]:
    """Ranks that have a gradient are a sum of smooth steps, between the means of runs of values.

    Gives their places and widths, and how much each gap between runs adds to every width.
    """
    rows = len(values)
    count = max(min(_ANCHORS, rows), 2)
    anchors, places, gaps = np.zeros(count), np.empty(count - 1), np.empty(count - 1)
    for j in range(count):
        start, end = j * rows // count, (j + 1) * rows // count
        for i in range(start, end):
            anchors[j] += values[order[i]]
        anchors[j] /= max(end - start, 1)
    for j in range(count - 1):
        places[j], gaps[j] = (anchors[j] + anchors[j + 1]) / 2, anchors[j + 1] - anchors[j]
    # The floor keeps the gradient finite at ties. An outlier does not move the middle gaps.
    low, high = count // 4, count - 1 - count // 4
    share, whole = 1 / 4, anchors[-1] - anchors[0]
    if anchors[high] - anchors[low] <= 1e-12 * whole:
        low, high, share = 0, count - 1, 1 / 100
    shares = np.zeros(count - 1)
    shares[low:high] = share / (high - low)
    floor = (anchors[high] - anchors[low]) * share / (high - low)
    floor += floor <= 1e-12 * abs(anchors[0])
    for j in range(count - 1):
        gaps[j] = gaps[j] / 2 + floor
    return places, gaps, shares


@vector_kernel
def _polynomials(values: Floats, order: Ints, most: int) -> tuple[Floats, Floats, bool]:
    """Legendre polynomials of each column's ranks from -1 to 1, their slopes in the rank, and
    whether all values are finite."""
    columns, rows = values.shape
    count, finite = min(most, max(rows // (8 * columns), 1)), True
    features, slopes = np.zeros((columns * count, rows)), np.ones((columns * count, rows))
    for c in range(columns):
        places, widths, _ = _steps(values[c], order[c])
        x, first = values[c], c * count
        ranks, share = features[first], 1 / len(places)
        finite &= np.isfinite(x[order[c, 0]]) and np.isfinite(x[order[c, -1]])
        for j in range(len(places)):
            place, inverse = places[j], 1 / widths[j]
            for i in range(rows):
                t = (x[i] - place) * inverse
                ranks[i] += share * t / np.sqrt(1 + t * t)
        for d in range(1, count):
            k, scale = first + d, 1 / (d + 1)
            for i in range(rows):
                last, before = features[k - 1, i], features[k - 2, i] if d > 1 else 1.0
                features[k, i] = ((2 * d + 1) * ranks[i] * last - d * before) * scale
                slopes[k, i] = (d + 1) * last + ranks[i] * slopes[k - 1, i]
    return features, slopes, finite


@vector_kernel
def _pull_back(
    values: Floats, order: Ints, slopes: Floats, by_feature: Floats, factor: float
) -> Floats:
    columns, rows = values.shape
    gradient, count = np.zeros((columns, rows)), len(slopes) // columns
    for c in range(columns):
        x, own, by_rank = values[c], gradient[c], np.zeros(rows)
        for k in range(c * count, (c + 1) * count):
            for i in range(rows):
                by_rank[i] += factor * by_feature[k, i] * slopes[k, i]
        places, widths, shares = _steps(x, order[c])
        steps = len(places)
        by_anchor, by_floor = np.zeros(steps + 1), 0.0
        for j in range(steps):
            place, inverse, by_place, by_width = places[j], 1 / widths[j], 0.0, 0.0
            for i in range(rows):
                t = (x[i] - place) * inverse
                pull = by_rank[i] * (inverse / steps) / ((1 + t * t) * np.sqrt(1 + t * t))
                own[i] += pull
                by_place -= pull
                by_width -= pull * t
            by_anchor[j] += (by_place - by_width) / 2
            by_anchor[j + 1] += (by_place + by_width) / 2
            by_floor += by_width
        for j in range(steps):
            by_anchor[j] -= by_floor * shares[j]
            by_anchor[j + 1] += by_floor * shares[j]
        for j in range(steps + 1):
            start, end = j * rows // (steps + 1), (j + 1) * rows // (steps + 1)
            pull = by_anchor[j] / (end - start)
            for i in range(start, end):
                own[order[c, i]] += pull
    return gradient
