"""A batch's maximal correlation and its gradient, on arrays of columns x rows.

Each side becomes a few polynomials of its ranks, whitened on the batch. The best functions of the
two sides then have a closed form, so there is no adversary to train and no state to keep. The
gradient is written out: autograd's hundred small operations took eight times as long.
"""

import numpy as np

from hgr.base.arrays import Array, Floats, Ints
from hgr.base.jit import subroutine, vector_kernel
from hgr.errors import InputError

_ANCHORS = 16
_MAX_LABELS = 1024
_NOISE = 16  # about the rows times σ₁² for independent numbers
_RIDGE = 1e-4
# What the functions of a numeric `given` fail to explain is alike on both sides, and must not be
# whitened into a finding.
_RIDGE_OF_RESIDUALS = 1e-2


class Side:
    """Indicators of labels, or up to `most` Legendre polynomials of each column's ranks."""

    def __init__(self, values: Array, most: int) -> None:
        self.values = values
        columns, rows = values.shape
        if values.dtype.kind == "f":
            self.order = values.argsort()
            count = min(most, max(rows // (8 * columns), 1))
            self.features, self.slopes = _polynomials(values, self.order, count)
        else:
            cells = _cells(values)
            self.features = (cells == np.arange(cells.max() + 1)[:, None]).astype(np.float64)

    def gradient(self, by_feature: Floats) -> Floats:
        """From a gradient in the features of numbers to that in the numbers."""
        return _pull_back(self.values, self.order, self.slopes, by_feature)


def dependence(f: Side, g: Side, given: Side | None) -> tuple[float, Floats, Floats]:
    """The maximal correlation less its noise, and its gradient in each side's features."""
    sides, rows = (f.features, g.features), f.features.shape[1]
    if given is None:
        square, *pulls = _square(*sides, rows - 1.0, _RIDGE)
    elif given.values.dtype.kind == "f":
        known = _whitened(given.features, 1e-3 * _RIDGE)[0]
        a, b = (own - own @ known.T @ known for own in sides)
        square, *pulls = _square(a, b, rows - 1 - np.vdot(known, known), _RIDGE_OF_RESIDUALS)
        pulls = [own - own @ known.T @ known for own in pulls]
    else:
        square, pulls = 0.0, [np.empty_like(own) for own in sides]
        for cell in map(np.flatnonzero, given.features):
            a, b = (own.take(cell, 1) for own in sides)
            part, *parts = _square(a, b, len(cell) - 1.0, _RIDGE)
            square += part * len(cell) / rows
            for pull, own in zip(pulls, parts, strict=True):
                pull[:, cell] = own * (len(cell) / rows)
    # A root keeps its pull on weak dependence. This one is smooth within the noise.
    square, noise = min(square, 1), _NOISE / rows
    scale = ((1 + noise) / (abs(square) + noise)) ** 0.5
    slope = (square < 1) * scale * (1 - abs(square) / (abs(square) + noise) / 2)
    return square * scale, slope * pulls[0], slope * pulls[1]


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


@vector_kernel
def _centre(features: Floats) -> None:
    for own in features:
        mean = 0.0
        for i in range(len(own)):
            mean += own[i] / len(own)
        for i in range(len(own)):
            own[i] -= mean


@vector_kernel
def _whitened(features: Floats, least: float) -> tuple[Floats, Floats, float]:
    """Centres the features in place. Gives them whitened, the map to those, and its ridge.

    Directions of under `least` variance fade out.
    """
    width, rows = features.shape
    _centre(features)
    # Features that are about as many as the rows would fit anything, unless they are shrunk.
    ridge, gram = rows * (least + min(width / rows, 1) ** 6), features @ features.T
    for j in range(width):
        gram[j, j] += ridge
    whitener = np.ascontiguousarray(np.linalg.inv(np.linalg.cholesky(gram)))
    return whitener @ features, whitener, ridge


@vector_kernel
def _square(f: Floats, g: Floats, free: float, least: float) -> tuple[float, Floats, Floats]:
    """σ₁², times the share of Σσ² that is more than shuffled rows would give. It may be under 0."""
    if free < 2:
        return 0.0, np.zeros(f.shape), np.zeros(g.shape)
    (f, to_f, f_ridge), (g, to_g, g_ridge) = _whitened(f, least), _whitened(g, least)
    cross = f @ g.T
    squares, axes = np.linalg.eigh(cross @ cross.T)
    top, total, axis = squares[-1], squares.sum() + 1e-12, axes[:, -1:].copy()
    a, b = np.vdot(f.ravel(), f.ravel()), np.vdot(g.ravel(), g.ravel())
    room, chance = max(1 - max(a, b) / free, 0.1), a * b / free
    share = (1 - chance / total) / room
    by_cross = 2 * share * (axis @ (axis.T @ cross)) + 2 * top * chance / total**2 / room * cross
    by_a = 2 * top / free / room * (share * (a > b and room > 0.1) - b / total)
    by_b = 2 * top / free / room * (share * (b > a and room > 0.1) - a / total)
    return (
        top * share,
        _unwhitened(f, g, to_f, cross, by_cross, by_a * f_ridge),
        _unwhitened(g, f, to_g, cross.T.copy(), by_cross.T.copy(), by_b * g_ridge),
    )


@subroutine
def _unwhitened(
    f: Floats, g: Floats, whitener: Floats, cross: Floats, by_cross: Floats, by_ridge: float
) -> Floats:
    """The gradient in the features that `f` was whitened from."""
    within = by_ridge * (whitener @ whitener.T) - by_cross @ cross.T
    gradient: Floats = whitener.T @ by_cross @ g + whitener.T @ within @ f
    return gradient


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
            anchors[j] += values[order[i]] / (end - start)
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
def _polynomials(values: Floats, order: Ints, count: int) -> tuple[Floats, Floats]:
    """Legendre polynomials of each column's ranks from -1 to 1, and their slopes in the rank."""
    columns, rows = values.shape
    features, slopes = np.zeros((columns * count, rows)), np.ones((columns * count, rows))
    for c in range(columns):
        places, widths, _ = _steps(values[c], order[c])
        x, first = values[c], c * count
        ranks = features[first]
        for j in range(len(places)):
            place, inverse = places[j], 1 / widths[j]
            for i in range(rows):
                t = (x[i] - place) * inverse
                ranks[i] += t / np.sqrt(1 + t * t) / len(places)
        for d in range(1, count):
            k = first + d
            for i in range(rows):
                last, before = features[k - 1, i], features[k - 2, i] if d > 1 else 1.0
                features[k, i] = ((2 * d + 1) * ranks[i] * last - d * before) / (d + 1)
                slopes[k, i] = (d + 1) * last + ranks[i] * slopes[k - 1, i]
    return features, slopes


@vector_kernel
def _pull_back(values: Floats, order: Ints, slopes: Floats, by_feature: Floats) -> Floats:
    columns, rows = values.shape
    gradient, count = np.zeros((columns, rows)), len(slopes) // columns
    for c in range(columns):
        x, own, by_rank = values[c], gradient[c], np.zeros(rows)
        for k in range(c * count, (c + 1) * count):
            for i in range(rows):
                by_rank[i] += by_feature[k, i] * slopes[k, i]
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
            for i in range(start, end):
                own[order[c, i]] += by_anchor[j] / (end - start)
    return gradient
