"""Credible sets: the fewest SNPs that hold a signal's cause with 95% probability."""

import numpy as np

from hgr.base.arrays import Floats, Ints

COVERAGE = 0.95
WINDOW = 1000  # SNPs on each side of a lead that may be its cause, or share its signal
LINKED = 0.25  # the r² with the lead under which a SNP would be another signal's cause


def window_of(lead: int, chromosomes: Ints) -> Ints:
    """The SNPs around a lead, itself among them."""
    window = np.arange(max(lead - WINDOW, 0), min(lead + WINDOW + 1, len(chromosomes)))
    return np.asarray(window[chromosomes[window] == chromosomes[lead]])


def credible_set(
    squares: Floats, lengths: Floats, chances: Floats, signal: float
) -> tuple[Ints, Floats]:
    """The members, likeliest first, and their probabilities, if one of these SNPs is the cause.

    Each way [SNP, way] of being the cause has its prior `chances`, its χ² given the other signals,
    and the share of its variance that those leave. `signal` is the prior variance of the effect,
    in units of the noise. This is the single-effect regression of Wang et al. (2020).
    """
    variances = signal * lengths
    logs = (squares * variances / (1 + variances) - np.log1p(variances)) / 2
    weights = np.sum(chances * np.exp(logs - logs[chances > 0].max()).clip(max=1), axis=1)
    weights /= weights.sum()
    order = np.argsort(-weights.astype(np.float32), kind="stable")
    last = weights[order][np.searchsorted(weights[order].cumsum(), COVERAGE)]
    members = order[weights[order] >= last * (1 - 1e-4)]  # SNPs in complete linkage stay together
    return members, weights[members]
