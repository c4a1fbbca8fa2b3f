"""The credible set of each SNP that was selected from genotypes."""

from typing import cast

import numpy as np

from hgr.base.arrays import Floats, Ints, offsets_of
from hgr.base.linalg import whitener
from hgr.base.progress import track
from hgr.genome.credible import LINKED, WINDOW, credible_set
from hgr.genome.patterns import pattern_directions
from hgr.genome.study import Study
from hgr.regression.least_squares import RowRegression

_PATTERNS = np.array([0.7, 0.1, 0.1, 0.1])  # the prior chance of each mode of inheritance
_CANDIDATES = 500  # the neighbours in closest linkage


def credible_sets(
    regression: RowRegression, columns: Ints, coefficients: Floats
) -> tuple[dict[str, float], ...]:
    """Each SNP gives way in turn to each of its neighbours. The selected SNPs nearby are fitted
    anew beside it, and the others keep their `coefficients`."""
    genotypes, sizes = cast(Study, regression.problem.study).genotypes, regression.sizes
    chromosomes = genotypes.stored_chromosomes[1][genotypes.design.snps]
    fitted = regression.predict(regression, columns, coefficients)
    residuals = (regression.y - fitted) @ regression.target.whiten
    free = max(regression.n - 1 - regression.rank - len(coefficients), 1)
    noise = max(float(np.mean(residuals**2)), 1e-9) / free
    gradients = regression.features.averager(residuals)
    owners, sets = np.repeat(columns, sizes[columns]), []
    for lead in track(columns.tolist(), "Finding credible sets", len(columns)):
        window = np.arange(max(lead - WINDOW, 0), min(lead + WINDOW + 1, len(sizes)))
        window = window[chromosomes[window] == chromosomes[lead]]
        near, others = _closest(regression, lead, window), np.intersect1d(columns, window)
        others = others[others != lead]
        gram, count = regression.gram(np.concatenate([near, others, [lead]])), sizes[near].sum()
        own, beside, last = slice(count), slice(count, -sizes[lead]), slice(-sizes[lead], None)
        # The covariances with the residual and the lead's own effect, once `others` are fitted.
        cross = gram[:, last] @ coefficients[owners == lead]
        cross[own] += gradients(near)
        whiten = whitener(gram[beside, beside]) if len(others) else np.empty((0, 0))
        across = gram[own, beside] @ whiten
        rest, left = (
            cross[own] - across @ whiten.T @ cross[beside],
            gram[own, own] - across @ across.T,
        )
        # A SNP with one feature has it twice, and no pattern uses the second.
        pairs = offsets_of(sizes[near])[:-1, None] + np.arange(2) * (sizes[near, None] - 1)
        directions = pattern_directions(genotypes.design.keep(near))
        lengths = np.sum(directions @ left[pairs[:, :, None], pairs[:, None]] * directions, axis=2)
        lengths = lengths.clip(min=1e-6)
        squares = np.square(directions @ rest[pairs]).sum(axis=2) / lengths / noise
        chances = _PATTERNS * directions.any(axis=2)
        members, probabilities = credible_set(
            squares, lengths, chances / chances.sum(axis=1, keepdims=True),
            squares.max() / lengths.flat[squares.argmax()],
        )  # fmt: skip
        names = genotypes.names.gather(near[members])
        sets.append(dict(zip(names, probabilities.tolist(), strict=True)))
    return tuple(sets)


def _closest(regression: RowRegression, lead: int, window: Ints) -> Ints:
    shared = np.square(regression.gram([lead], window)).sum(axis=0)
    linked = np.add.reduceat(shared, offsets_of(regression.sizes[window])[:-1]) + (window == lead)
    count = min(np.count_nonzero(linked >= LINKED), _CANDIDATES)
    return np.sort(window[np.argsort(-linked.round(9), kind="stable")[:count]])
