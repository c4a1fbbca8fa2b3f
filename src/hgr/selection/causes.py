"""The credible set of each SNP that was selected from genotypes."""

from typing import cast

import numpy as np

from hgr.base.arrays import Ints, offsets_of
from hgr.base.linalg import whitener
from hgr.genome.credible import WINDOW, credible_set
from hgr.genome.patterns import pattern_directions
from hgr.genome.study import Study
from hgr.regression.least_squares import Regression

_PATTERNS = np.array([0.7, 0.1, 0.1, 0.1])  # the prior chance of each mode of inheritance
_CANDIDATES = 200  # the neighbours in closest linkage


def credible_sets(regression: Regression, columns: Ints) -> tuple[dict[str, float], ...]:
    """Each SNP gives way in turn to each of its neighbours, with the others in the model."""
    genotypes = cast(Study, regression.problem.study).genotypes
    chromosomes = genotypes.stored_chromosomes[1][genotypes.design.snps]
    gram, cross, sizes = regression.gram(columns), regression.cross(columns), regression.sizes
    owners, width = np.repeat(columns, sizes[columns]), regression.target.width
    left = regression.variance.trace() - np.sum((whitener(gram).T @ cross) ** 2)
    noise = max(left, 1e-9) / width / max(regression.n - 1 - regression.rank - len(gram), 1)
    sets = []
    for lead in columns.tolist():
        near = np.arange(max(lead - WINDOW, 0), min(lead + WINDOW + 1, len(sizes)))
        near = near[chromosomes[near] == chromosomes[lead]]
        shared = np.square(regression.gram([lead], near)).sum(axis=0)
        linked = np.add.reduceat(shared, offsets_of(sizes[near])[:-1]) + (near == lead)
        near = np.sort(near[np.argsort(-linked.round(9), kind="stable")[:_CANDIDATES]])
        others = owners != lead
        whiten = whitener(gram[others][:, others]) if others.any() else np.empty((0, 0))
        across = regression.gram(near, columns)[:, others] @ whiten
        own = regression.gram(near) - across @ across.T
        rest = regression.cross(near) - across @ whiten.T @ cross[others]
        # A SNP with one feature has it twice, and no pattern uses the second.
        pairs = offsets_of(sizes[near])[:-1, None] + (np.arange(2) * (sizes[near, None] - 1))
        directions = pattern_directions(genotypes.design.keep(near))
        lengths = np.sum(directions @ own[pairs[:, :, None], pairs[:, None]] * directions, axis=2)
        squares = np.square(directions @ rest[pairs]).sum(axis=2) / lengths.clip(min=1e-6) / noise
        chances = _PATTERNS * directions.any(axis=2)
        chances /= chances.sum(axis=1, keepdims=True)
        best = np.unravel_index(squares.argmax(), squares.shape)
        signal = squares[best] / max(lengths[best], 1e-6)
        members, probabilities = credible_set(squares, lengths.clip(min=0), chances, signal)
        names = genotypes.names.gather(near[members])
        sets.append(dict(zip(names, probabilities.tolist(), strict=True)))
    return tuple(sets)
