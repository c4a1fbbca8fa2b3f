"""Whether people are related or of several populations, and who belongs to one family.

Among unrelated people of one population, SNPs on different chromosomes are independent, whatever
the linkage within each and however polygenic the trait. Both tests here look for that to fail.
"""

import numpy as np
from scipy.special import ndtri

from hgr.base.arrays import Bools, Floats, Ints, offsets_of
from hgr.base.threads import spans, thread_map
from hgr.genome import kernels
from hgr.genome.features import SnpFeatures
from hgr.genome.kinship import MIN_SNPS, Background, Kinship
from hgr.genome.null_model import linear_null
from hgr.genome.packed import LEVELS, PackedDesign, evenly

_Z = -ndtri(1e-4)
_SCORED, _PAIRED = 4000, 128  # SNPs in all for the one test, and on each side for the other
_FAMILY_SNPS, _NEIGHBOURS = 2048, 6
_CLOSE = 0.85  # of the usual distance: half siblings are at about 0.8, and full ones at 0.55
_LARGEST_FAMILY = 0.1  # of the people, so that there are still folds to draw


def shows_structure(background: Background, outcomes: Floats, covariates: Floats) -> bool:
    """Whether one half of the genome tells of the other, at all or along this trait."""
    design = background.sample(_SCORED)
    if design.n_columns < MIN_SNPS:
        return False
    parts = background.parts[design.snps]
    middle = parts[len(parts) // 2]
    middle += middle == parts[0]
    # Neighbouring stretches of one chromosome are linked, so two are left between the halves.
    first, second = parts < middle - background.is_cut, parts >= middle + background.is_cut
    if not (first.any() and second.any()):
        return False
    return _halves_correlate(design, first, second) or _scores_correlate(
        design, first, second, outcomes, covariates
    )


def _halves_correlate(design: PackedDesign, first: Bools, second: Bools) -> bool:
    """Relatives raise the mean r² between the halves above the 1 / (n - 1) of chance."""
    left, right = (evenly(np.flatnonzero(half), _PAIRED) for half in (first, second))
    chosen = design.keep(np.concatenate([left, right]))
    additive = offsets_of(chosen.sizes)[:-1]
    gram = SnpFeatures(chosen).gram(np.arange(chosen.n_columns))
    squares, a, n = gram[additive][:, additive] ** 2, len(left), design.n_rows - 1
    excess = n * squares[:a, a:].sum() - a * len(right)
    within = [
        max(own.sum() - len(own) ** 2 / n, len(own)) for own in (squares[:a, :a], squares[a:, a:])
    ]
    return bool(excess > _Z * np.sqrt(2 * within[0] * within[1]))


def _scores_correlate(
    design: PackedDesign, first: Bools, second: Bools, outcomes: Floats, covariates: Floats
) -> bool:
    """Polygenic scores from the two halves, learnt on some people, agree in the others if ancestry
    bears on the trait. That shows structure far too slight for the mean r²."""
    null = linear_null(outcomes, covariates)
    learning = np.random.default_rng(0).random(design.n_rows) < 0.5
    additive, halves = design.contrasts[:, 0], np.column_stack([first, second])
    others = np.column_stack([np.ones(design.n_rows), null.basis])[~learning]
    if len(others) < others.shape[1] + 10:
        return False
    sums = design.sums(null.residuals * learning[:, None], digits=1)
    effects = np.einsum("jl,jlk->kj", additive, sums.reshape(design.n_columns, LEVELS, -1))
    for effect in effects:
        values = (additive * effect[:, None])[:, :, None] * halves[:, None]
        scores = design.scores(values.reshape(-1, 2))[~learning]
        scores -= others @ np.linalg.lstsq(others.T @ others, others.T @ scores)[0]
        products = scores[:, 0] * scores[:, 1]
        if products.sum() > _Z * np.sqrt(products @ products):
            return True
    return False


def families(kinship: Kinship, people: Ints) -> Ints:
    """A number for each of these people of the files, which close relatives share."""
    design = kinship.design.take(rows_of(kinship, people))
    snps = np.resize(evenly(np.arange(design.n_columns), _FAMILY_SNPS), _FAMILY_SNPS)

    def packed(span: slice) -> Ints:
        codes = np.ascontiguousarray(design.codes(snps[span]).T)
        return np.packbits(np.hstack([codes > 0, codes == 2]), axis=1).view(np.uint64)

    bits, n = np.hstack(thread_map(packed, spans(len(snps), 64))), len(people)
    others, distances = np.zeros((2, n, _NEIGHBOURS), np.int64)
    thread_map(
        lambda span: kernels.fill_nearest(bits, span.start, others[span], distances[span]),
        spans(n, 32),
        progress="Finding families",
    )
    shares = np.unpackbits(bits[:: n // 2000 + 1].view(np.uint8), axis=1).mean(axis=0)
    close = np.flatnonzero(distances < _CLOSE * 2 * shares @ (1 - shares))
    family, members = np.arange(n), [[person] for person in range(n)]
    for link in close[np.argsort(distances.flat[close], kind="stable")].tolist():
        a, b = family[link // _NEIGHBOURS], family[others.flat[link]]
        if a != b and len(members[a]) + len(members[b]) <= max(_LARGEST_FAMILY * n, 2):
            small, large = sorted((a, b), key=lambda one: len(members[one]))
            family[members[small]] = large
            members[large] += members[small]
    return family


def rows_of(kinship: Kinship, people: Ints) -> Ints:
    """Where these people of the files stand in the kinship."""
    places = np.zeros(kinship.design.n_people, np.int64)
    places[kinship.design.people] = np.arange(kinship.design.n_rows)
    return places[people]
