"""Each SNP's effect a copy of a1, and its dominance deviation, from sums by genotype.

For a quantitative trait these are least squares. For cases, each genotype's people are replaced by
the binomial sample with the same variance and skewness, and a logistic model is fitted to those
three. Without covariates that is the exact fit.
"""

import numpy as np
from scipy.special import expit, logit

from hgr.base.arrays import Floats, Ints
from hgr.base.jit import kernel
from hgr.base.threads import thread_map
from hgr.genome.null_model import logistic_null
from hgr.genome.packed import DOSAGE_UNIT, PackedDesign

EFFECTS = ("beta", "standard_error", "dominance", "dominance_standard_error")
_STEPS, _REFIT_STEPS = 60, 7
_LARGEST_STEP = 2.0


def linear_effects(scores: Floats, covariances: Floats) -> Floats:
    """`EFFECTS` [4, SNP] at unit variance, from the moments of copies and heterozygosity."""
    copies, shared, mixed = covariances.T
    with np.errstate(divide="ignore", invalid="ignore"):
        slope = shared / copies
        left = mixed - slope * shared
        dominance = (scores[:, 1] - slope * scores[:, 0]) / left
        return np.array([scores[:, 0] / copies, copies**-0.5, dominance, left**-0.5])


def refitted(
    design: PackedDesign, cases: Floats, covariates: Floats, columns: Ints, effects: Floats
) -> Floats:
    """`effects` [4, SNP] of these SNPs from whole logistic fits, in the people who are called.

    Beside covariates, the three binomials put a large dominance deviation up to a third out.
    """
    plain = np.column_stack([np.ones(len(cases)), covariates - covariates.mean(axis=0)])
    plain = np.linalg.qr(plain)[0] * np.sqrt(len(cases))
    null = plain.T @ logit(logistic_null(cases, covariates).fitted[:, 0].clip(1e-9, 1 - 1e-9))
    rows = np.ascontiguousarray(plain.T)

    def refit(j: int) -> Floats:
        copies, found = design.dosages(columns[j : j + 1])[0] / DOSAGE_UNIT, effects[:, j].copy()
        called, start = copies <= 2, null / len(cases)
        own = np.array([copies, 1 - np.abs(copies - 1)])
        own -= (own @ called / called.sum())[:, None]
        terms = np.vstack([rows, own * called])
        for row in (0, 2) if np.isfinite(found[2]) else (0,):
            x, fit = terms[: len(start) + 1], np.append(start, found[row] * (row == 0))
            for _ in range(_REFIT_STEPS):
                risks = expit(fit @ x)
                information = x * (risks * (1 - risks) * called) @ x.T
                inverse = np.linalg.pinv(information, hermitian=True)
                step = inverse @ (x @ ((cases - risks) * called))
                fit += step
                if np.abs(step).max() < 1e-3:
                    break
            else:  # the estimate is infinite, so Firth's stays
                break
            start, found[row : row + 2] = fit, (fit[-1], np.sqrt(inverse[-1, -1]))
        return found

    return np.reshape(thread_map(refit, range(len(columns)), progress="Fitting effects"), (-1, 4)).T


@kernel
def to_log_odds(effects: Floats, joint: Floats, masses: Floats, skews: Floats, out: Floats) -> None:
    """Turn one-step `effects` into maximum likelihood, and put the likelihood ratio in `out`.

    `joint` is the one-step effect of a copy beside the dominance. `masses` and `skews` [SNP,
    genotype] are the sums of the second and third cumulants of people's status.
    """
    sizes, risks, cases = np.empty(3), np.empty(3), np.empty(3)
    for j in range(len(masses)):
        w = masses[j]
        total = w[0] + w[1] + w[2]
        mean = (w[1] + 2 * w[2]) / total
        plain = w[1] + 4 * w[2] - total * mean**2
        out[j] = np.nan
        if not (np.isfinite(effects[0, j]) and plain > 0):
            continue
        kept = 1 / (effects[1, j] ** 2 * plain)  # the share of the information that is left
        for g in range(3):
            risks[g] = min(max((1 - skews[j, g] / w[g]) / 2, 1e-6), 1 - 1e-6) if w[g] > 0 else 0.5
            sizes[g] = max(w[g], 0) / (risks[g] * (1 - risks[g]))
        if np.isfinite(effects[2, j]):
            centre, deviation, spread, before = (
                joint[j] * mean + effects[2, j] * w[1] / total,
                0,
                0,
                0,
            )
            for g in range(3):
                shift = joint[j] * g + effects[2, j] * (g == 1) - centre
                cases[g] = sizes[g] * risks[g] + w[g] * shift
            empty = min(cases.min(), (sizes - cases).min()) < 0.25  # then Haldane's half is added
            for g in range(3):
                ill, well = max(cases[g], 0) + empty / 2, max(sizes[g] - cases[g], 0) + empty / 2
                contrast = 1.0 if g == 1 else -0.5
                deviation += contrast * np.log(ill / well * (1 - risks[g]) / risks[g])
                spread += contrast**2 * (1 / ill + 1 / well)
                before += contrast**2 / w[g]
            effects[2, j] = deviation
            effects[3, j] *= np.sqrt(spread / before)
        # Only the cases' copies in all matter, and the most that they can have is that of the table
        # in which the genotypes separate them from the controls. Then Firth's penalty is used.
        left, excess = sizes[0] * risks[0] + sizes[1] * risks[1] + sizes[2] * risks[2], 0.0
        for step in range(3):
            g = 2 - step if effects[0, j] > 0 else step
            cases[g] = min(left, sizes[g])
            left -= cases[g]
            excess += (g - mean) * (cases[g] - sizes[g] * risks[g])
        separated = abs(effects[0, j]) * plain > abs(excess) - 0.25
        if not separated:
            for g in range(3):
                cases[g] = sizes[g] * risks[g] + w[g] * (g - mean) * effects[0, j]
        beta, information, ratio = _fit(sizes, risks, cases, mean, separated)
        effects[0, j], effects[1, j], out[j] = beta, (kept * information) ** -0.5, kept * ratio


@kernel
def _fit(
    sizes: Floats, risks: Floats, cases: Floats, mean: float, firth: bool
) -> tuple[float, float, float]:
    """The slope, its information and the likelihood ratio, by Newton's method."""
    a = b = 0.0
    i0 = i1 = i2 = 1.0
    for step in range(_STEPS):
        u0 = u1 = j0 = j1 = j2 = 0.0
        odds, factor = np.exp(a - b * mean), np.exp(b)
        for g in range(3):
            x, p = g - mean, risks[g] * odds / (1 - risks[g] + risks[g] * odds)
            weight, rest = sizes[g] * p * (1 - p), cases[g] - sizes[g] * p
            if firth and step:
                rest += weight * (i2 - 2 * x * i1 + x * x * i0) / (i0 * i2 - i1**2) * (0.5 - p)
            u0, u1 = u0 + rest, u1 + x * rest
            j0, j1, j2 = j0 + weight, j1 + x * weight, j2 + x * x * weight
            odds *= factor
        i0, i1, i2 = j0, j1, j2
        da, db = (i2 * u0 - i1 * u1) / (i0 * i2 - i1**2), (i0 * u1 - i1 * u0) / (i0 * i2 - i1**2)
        size = abs(da) + abs(db)
        damping = min(_LARGEST_STEP / size, 0.7 if firth else 1.0)
        a, b = a + da * damping, b + db * damping
        if size < 1e-4:
            break
    ratio = 0.0
    for g in range(3):
        shift = a + b * (g - mean)
        ratio += 2 * (cases[g] * shift - sizes[g] * np.log1p(risks[g] * np.expm1(shift)))
    return b, i2 - i1**2 / i0, max(ratio, 0.0)
