"""Which SNPs a selection among relatives may take: those that the mixed model bears out."""

import numpy as np

from hgr.base.arrays import Floats, Ints
from hgr.base.threads import one_blas_thread
from hgr.genome.loci import clumps
from hgr.genome.null_model import Separated
from hgr.genome.packed import PackedDesign
from hgr.genome.score import DF, LOG10_P, score_snps
from hgr.genome.study import Study, independent_columns

# Held-out people share the ancestry of the others, so the folds cannot undo a false pass here.
_RATE = 0.01
_MOST_LOCI, _MOST_SNPS = 500, 2000


@one_blas_thread()
def vetted_snps(
    study: Study, design: PackedDesign, y: Floats, terms: Floats, k: int | None
) -> Ints:
    """The SNPs of the loci that pass Benjamini and Hochberg's line, or of the best `k` if more.

    `design`, `y` and `terms` may hold only a fold's people; then the others have no say in it.
    """
    key = design.people.tobytes()
    if key not in study.evidence:
        study.evidence[key] = _evidence(study, design, y, terms)
    log10_p, loci = study.evidence[key], list[Ints]()
    line = -np.log10(_RATE * np.arange(1, _MOST_LOCI + 1) / len(log10_p))
    ranked = np.sort(log10_p)[::-1]
    least = max(min(line[-1], ranked[min(50 * k, len(ranked) - 1)] if k else np.inf), 0)
    for members in clumps(study.genotypes, log10_p, least):
        passes = len(loci) < _MOST_LOCI and log10_p[members[0]] >= line[len(loci)]
        if not passes and len(loci) >= (k or 0):
            break
        loci.append(members)
    if not loci:
        return np.empty(0, np.int64)
    # Too few loci for k leave room for all their SNPs.
    floor = min(log10_p[loci[-1][0]], line[min(len(loci), _MOST_LOCI) - 1]) * (
        len(loci) >= (k or 0)
    )
    share = max(_MOST_SNPS // len(loci), 2)
    return np.sort(np.concatenate([snps[log10_p[snps] >= floor][:share] for snps in loci]))


def _evidence(study: Study, design: PackedDesign, y: Floats, terms: Floats) -> Floats:
    classes, untested = y.shape[1] > 1 or len(np.unique(y)) == 2, np.full(design.n_columns, -1.0)
    if y.shape[1] > 1:
        y = y[:, y.any(axis=0)][:, 1:]
    if not y.size or not np.ptp(y):
        return untested
    outcomes = (y > y.min()).astype(np.float64) if classes else y
    terms = terms[:, independent_columns(terms)]
    try:
        found = score_snps(design, outcomes, terms, classes, study.kinship)[0]
    except Separated:  # in this fold
        return untested
    return np.where((found[DF] > 0) & (design.sizes > 0), found[LOG10_P], untested)
