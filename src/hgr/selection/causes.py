"""The credible set of each SNP that was selected from genotypes."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, cast

import numpy as np

from hgr.base.arrays import Floats, Ints, offsets_of
from hgr.base.linalg import whitener
from hgr.base.progress import track
from hgr.base.threads import one_blas_thread
from hgr.genome.credible import LINKED, credible_set, window_of
from hgr.genome.mixed import MixedModel
from hgr.genome.patterns import pattern_directions
from hgr.genome.study import Study
from hgr.regression.least_squares import RowRegression

_PATTERNS = np.array([0.7, 0.1, 0.1, 0.1])  # the prior chance of each mode of inheritance
_CANDIDATES = 500  # the neighbours in closest linkage


class _Noise(NamedTuple):
    """What the selected SNPs leave of the trait, as some SNPs' features meet it."""

    gradients: Callable[[Ints], Floats]  # [feature, output]
    shared: Callable[[Ints], Floats]  # [feature, axis]: their part that relatives have in common
    variance: float  # of the gradient of a feature of length 1


@one_blas_thread()
def credible_sets(
    regression: RowRegression, columns: Ints, coefficients: Floats
) -> tuple[dict[str, float], ...]:
    """Each SNP gives way in turn to each of its neighbours. The selected SNPs nearby are fitted
    anew beside it, and the others keep their `coefficients`."""
    genotypes, sizes = cast(Study, regression.problem.study).genotypes, regression.sizes
    chromosomes = genotypes.chromosome_index
    noise_at = _noise(regression, columns, coefficients)
    owners, sets = np.repeat(columns, sizes[columns]), []
    for lead in track(columns.tolist(), "Finding credible sets", len(columns)):
        window = window_of(lead, chromosomes)
        near, others = _closest(regression, lead, window), np.intersect1d(columns, window)
        others, noise = others[others != lead], noise_at(lead)
        snps, count = np.concatenate([near, others, [lead]]), sizes[near].sum()
        shared = noise.shared(snps)
        gram = regression.gram(snps) - shared @ shared.T
        own, beside, last = slice(count), slice(count, -sizes[lead]), slice(-sizes[lead], None)
        # The covariances with the residual and the lead's own effect, once `others` are fitted.
        cross = gram[:, last] @ coefficients[owners == lead] + noise.gradients(snps)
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
        squares = np.square(directions @ rest[pairs]).sum(axis=2) / lengths / noise.variance
        chances = _PATTERNS * directions.any(axis=2)
        members, probabilities = credible_set(
            squares, lengths, chances / chances.sum(axis=1, keepdims=True),
            squares.max() / lengths.flat[squares.argmax()],
        )  # fmt: skip
        names = genotypes.names.gather(near[members])
        sets.append(dict(zip(names, probabilities.tolist(), strict=True)))
    return tuple(sets)


def _noise(
    regression: RowRegression, columns: Ints, coefficients: Floats
) -> Callable[[int], _Noise]:
    """The noise around each SNP. Among relatives, the rest of the genome is no independent noise:
    it favours some neighbours over others, so a mixed model takes it out."""
    study, average = cast(Study, regression.problem.study), regression.features.averager
    fitted = regression.predict(regression, columns, coefficients)
    residuals = (regression.y - fitted) @ regression.target.whiten
    free = max(regression.n - 1 - regression.rank - len(coefficients), 1)
    variance = float(np.mean(residuals**2))
    if study.kinship is None or variance < 1e-9:
        plain = _Noise(average(residuals), lambda _: np.zeros((1, 0)), max(variance, 1e-9) / free)
        return lambda _: plain
    design = study.design.keep(columns)
    models = [
        MixedModel(study.kinship, design, one, regression.terms, cases=False, rough=True)
        for one in residuals.T
    ]

    @cache
    def in_part(part: int) -> _Noise:
        nulls = [model.null(part) for model in models]
        ratios = np.array([model.ratios[0] for model in models])
        spreads = np.array([null.whitener[0, 0] for null in nulls])
        # Several classes share the axes of the first.
        axes = nulls[0].basis[:, len(models[0].fixed) - 1 :] * np.sqrt(len(residuals))
        return _Noise(
            average(np.hstack([null.residuals for null in nulls]) / ratios),
            average(axes),
            float(np.mean(1 / spreads**2 / ratios)) / free,
        )

    parts = study.kinship.stored_parts[study.design.snps]
    return lambda snp: in_part(int(parts[snp]))


def _closest(regression: RowRegression, lead: int, window: Ints) -> Ints:
    shared = np.square(regression.gram([lead], window)).sum(axis=0)
    linked = np.add.reduceat(shared, offsets_of(regression.sizes[window])[:-1]) + (window == lead)
    count = min(np.count_nonzero(linked >= LINKED), _CANDIDATES)
    return np.sort(window[np.argsort(-linked.round(9), kind="stable")[:count]])
