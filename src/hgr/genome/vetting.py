"""Which SNPs a selection among relatives may take: those that the mixed model bears out."""

import numpy as np

from hgr.base.arrays import Floats, Ints
from hgr.base.stats import GENOME_WIDE
from hgr.base.threads import one_blas_thread
from hgr.genome.credible import window_of
from hgr.genome.loci import clumps
from hgr.genome.null_model import Separated
from hgr.genome.packed import PackedDesign
from hgr.genome.score import DF, LOG10_P, score_snps
from hgr.genome.study import Study, independent_columns

# Held-out people share the ancestry of the others, so the folds cannot undo a false pass here.
_RATE = 0.01
_MOST_LOCI, _MOST_SNPS = 500, 2000
_MOST_GIVEN = 50  # leads, each of which costs the test two covariates


@one_blas_thread()
def vetted_snps(
    study: Study, design: PackedDesign, y: Floats, terms: Floats, k: int | None
) -> Ints:
    """The SNPs of the loci that pass Benjamini and Hochberg's line, or of the best `k` if more.

    `design`, `y` and `terms` may hold only a fold's people; then the others have no say in it.
    """
    key = design.people.tobytes()
    if key not in study.evidence:
        log10_p = _evidence(study, design, y, terms)
        leads = [snps[0] for snps in _loci(study, log10_p, 0, len(log10_p))[:_MOST_GIVEN]]
        study.evidence[key] = log10_p, _further_snps(study, design, y, terms, leads)
    log10_p, further = study.evidence[key]
    return np.unique(np.concatenate([further, *_loci(study, log10_p, k or 0, len(log10_p))]))


def established(study: Study | None, columns: Ints) -> int:
    """How many of these vetted SNPs lie by one that the mixed model finds significant. A few large
    families make the folds too noisy to overrule that."""
    if study is None or study.kinship is None:
        return 0
    log10_p = study.evidence[study.design.people.tobytes()][0]
    chromosomes = study.genotypes.chromosome_index
    strongest = [log10_p[window_of(snp, chromosomes)].max() for snp in columns.tolist()]
    return int(np.sum(strongest > -np.log10(GENOME_WIDE)))


def _loci(study: Study, log10_p: Floats, k: int, tests: int) -> list[Ints]:
    """The strong SNPs of each locus that passes among so many `tests`, and of at least `k` loci."""
    line, loci = -np.log10(_RATE * np.arange(1, _MOST_LOCI + 1) / tests), list[Ints]()
    ranked = np.sort(log10_p)[::-1]
    least = max(min(line[-1], ranked[min(50 * k, len(ranked) - 1)] if k else np.inf), 0)
    for members in clumps(study.genotypes, log10_p, least):
        passes = len(loci) < _MOST_LOCI and log10_p[members[0]] >= line[len(loci)]
        if not passes and len(loci) >= k:
            break
        loci.append(members)
    if not loci:
        return []
    # Too few loci for k leave room for all their SNPs.
    floor = min(log10_p[loci[-1][0]], line[min(len(loci), _MOST_LOCI) - 1]) * (len(loci) >= k)
    return [snps[log10_p[snps] >= floor][: max(_MOST_SNPS // len(loci), 2)] for snps in loci]


def _further_snps(
    study: Study, design: PackedDesign, y: Floats, terms: Floats, leads: list[int]
) -> Ints:
    """The SNPs near the `leads` that pass given them. Linked causes of opposite sign hide each
    other from a test of one SNP at a time."""
    if not leads:
        return np.empty(0, np.int64)
    chromosomes = study.genotypes.chromosome_index
    windows = [window_of(lead, chromosomes) for lead in leads]
    near, given = np.unique(np.concatenate(windows)), design.keep(leads)
    features = np.take_along_axis(given.contrasts, given.codes()[:, None], axis=2)
    terms = np.hstack([terms, features.reshape(-1, design.n_rows).T])
    log10_p = np.full(design.n_columns, -1.0)
    log10_p[near] = _evidence(study, design.keep(near), y, terms)
    return np.concatenate([near[:0], *_loci(study, log10_p, 0, len(near))])


def _evidence(study: Study, design: PackedDesign, y: Floats, terms: Floats) -> Floats:
    classes, untested = y.shape[1] > 1 or len(np.unique(y)) == 2, np.full(design.n_columns, -1.0)
    if y.shape[1] > 1:
        y = y[:, y.any(axis=0)][:, 1:]
    if not y.size or not np.ptp(y):
        return untested
    outcomes = (y > y.min()).astype(np.float64) if classes else y
    terms = terms[:, independent_columns(terms)]
    try:
        found = score_snps(design, outcomes, terms, classes, study.kinship, rough=True)[0]
    except Separated:  # in this fold
        return untested
    return np.where((found[DF] > 0) & (design.sizes > 0), found[LOG10_P], untested)
