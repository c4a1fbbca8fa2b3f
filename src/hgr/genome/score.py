"""The score test of SNPs against one trait. It needs only sums by genotype of a few vectors."""

from contextlib import suppress

import numpy as np
from scipy.special import chdtri, comb

from hgr.base.arrays import Bools, Floats, Ints
from hgr.base.jit import vector_kernel
from hgr.base.threads import spans, thread_map
from hgr.genome.effects import EFFECTS, linear_effects, to_log_odds
from hgr.genome.kinship import Kinship
from hgr.genome.mixed import Heritability, MixedModel
from hgr.genome.null_model import (
    NullModel,
    Saddlepoint,
    Separated,
    class_correction,
    linear_null,
    log_chi_square_tail,
    log_f_tail,
    logistic_null,
)
from hgr.genome.packed import MISSING, PackedDesign, snp_contrasts
from hgr.genome.study import independent_columns

TESTS = ("chi-square", "F", "saddlepoint", "rare homozygote")
# The rows of a result. `deviance` is the chi-square on `df` that has the p-value.
FIELDS = (
    "correlation",
    "statistic",
    "log10_p",
    "df",
    "test",
    "deviance",
    "additive_log10_p",
    *EFFECTS,
)
CORRELATION, STATISTIC, LOG10_P, DF, TEST, DEVIANCE, ADDITIVE, BETA = range(8)
_DIGITS = 3  # bytes for each person's value: seven decimal places
_COLLINEAR = 1e-5  # a feature with a smaller share of its variance left is one of the covariates
_TAIL = np.log(0.1)  # above this, the standard laws are as good
_MATERIAL = np.log(1.25)  # a smaller change of p is not worth leaving the standard test for
_TASK_SNPS, _TASK_BYTES = 5000, 1 << 31
# Pooled homozygotes are also tested alone if they are this many. So that chance gets no second try
# at ordinary levels, that counts only under this p.
_FEWEST_ALONE, _ALONE = 5, np.log(1e-5)


def score_snps(
    design: PackedDesign, outcomes: Floats, covariates: Floats, classes: bool,
    kinship: Kinship | None, rough: bool = False,
) -> tuple[Floats, Heritability | None]:  # fmt: skip
    """`FIELDS` [field, SNP], and a mixed model's heritability. df is 0 for a SNP with no test."""
    everything, adjusted = np.arange(design.n_columns), covariates.shape[1] > 0
    if outcomes.shape[1] > 1:
        found = ScoreTest(design, outcomes, linear_null(outcomes, covariates), True).run(everything)
        if adjusted or kinship is not None:
            _class_by_class(design, outcomes, covariates, kinship, found)
        return found, None
    if kinship is None:
        logistic = classes and adjusted
        null = (
            logistic_null(outcomes[:, 0], covariates)
            if logistic
            else linear_null(outcomes, covariates)
        )
        return ScoreTest(design, outcomes, null, classes).run(everything), None
    model = MixedModel(kinship, design, outcomes[:, 0], covariates, classes, rough)
    found = np.empty((len(FIELDS), design.n_columns))
    _ = design.contrasts, design.has_missing

    def test(part: int) -> None:
        columns = np.flatnonzero(model.parts == part)
        found[:, columns] = ScoreTest(design, outcomes, model.null(part), classes, model.df).run(
            columns
        )

    thread_map(test, model.solutions, progress="Testing SNPs")
    return found, model.heritability


def _class_by_class(
    design: PackedDesign,
    outcomes: Floats,
    covariates: Floats,
    kinship: Kinship | None,
    found: Floats,
) -> None:
    """Test each class against all rarer ones. These tests are independent, so they add up, and each
    has its own logistic model, in which people's variances differ as their risks do."""
    members = np.column_stack([1 - outcomes.sum(axis=1), outcomes])
    rows, total = np.arange(len(members)), np.zeros_like(found)
    for label in np.argsort(-members.sum(axis=0), kind="stable")[:-1]:
        cases, terms = members[rows, label, None], covariates[rows]
        terms = terms[:, independent_columns(terms)]
        if np.ptp(cases) and len(rows) > terms.shape[1] + 4:
            with suppress(Separated):
                step = score_snps(design.take(rows), cases, terms, True, kinship, rough=True)[0]
                total[:TEST] += step[:TEST]
                total[DEVIANCE] += step[DEVIANCE]
                total[TEST] = np.maximum(total[TEST], step[TEST])
        rows = rows[cases[:, 0] == 0]
    log_p = log_chi_square_tail(total[DEVIANCE], total[DF].clip(min=1).astype(np.int64))
    total[LOG10_P] = np.abs(log_p) / np.log(10)
    found[STATISTIC:ADDITIVE] = total[STATISTIC:ADDITIVE]


class ScoreTest:
    """One trait and its null model, ready to be tested against any SNPs of a design."""

    def __init__(
        self, design: PackedDesign, outcomes: Floats, null: NullModel, classes: bool,
        residual_df: int | None = None,
    ) -> None:  # fmt: skip
        self.design, self.null, self.classes, self.width = design, null, classes, outcomes.shape[1]
        self.residual_df = residual_df or design.n_rows - 1 - null.basis.shape[1]
        self.ratios = np.array(null.ratios or (1, 1), np.float64)
        # The linear score test divides by the people left after the covariates, not by all.
        self.people = design.n_rows if null.weights is not None else self.residual_df + 1
        self.totals = np.append(len(outcomes) - outcomes.sum(), outcomes.sum(axis=0))
        self.start = self.width + null.basis.shape[1]  # of the vectors after the basis
        vectors = [null.residuals, null.basis, *[outcomes] * classes]
        self.total = float(design.n_rows)  # the residuals' sum of squares, each over its variance
        if null.weights is not None:
            if null.ratios is None:
                self.total = float(
                    null.residuals[:, 0] ** 2 @ (1 / np.maximum(null.weights, 1e-12))
                )
            weights = null.weights[:, None]
            vectors += [null.fitted, weights * (1 - 2 * null.fitted), weights]
        self.vectors = np.hstack(vectors)
        # A mixed model is solved to three places, so two bytes hold it.
        self.digits = design.quantise(self.vectors, _DIGITS - (null.ratios is not None))
        self.spread = float(np.sqrt(np.mean(null.residuals**2)))
        self.saddlepoint = None if classes else Saddlepoint.of(null.residuals[:, 0] / self.spread)

    def run(self, columns: Ints) -> Floats:
        """`FIELDS` [field, SNP]."""
        design = self.design
        _ = design.contrasts, design.has_missing  # computed once, not by each thread
        size = _TASK_BYTES // (design.row_bytes * len(self.digits.layout))
        parts = thread_map(
            lambda span: self._test(columns[span]),
            spans(len(columns), min(max(size, 1), _TASK_SNPS)),
            progress="Testing SNPs",
        )
        return np.hstack(parts)

    def _test(self, columns: Ints) -> Floats:
        design, null = self.design, self.null
        if design.has_dosages:
            sums, counts, blur = design.dosage_sums(self.vectors, null.weights, columns)
            features = snp_contrasts(np.rint(counts).astype(np.int64), design.min_count)
        else:
            sums, counts = (
                design.digit_sums(self.digits, columns),
                design.genotype_counts[columns].astype(np.float64),
            )
            features, blur = design.contrasts[columns], np.zeros((len(columns), 2))
        counts = counts[:, :MISSING].copy()
        masses = counts if null.weights is None else sums[:, :MISSING, -1].copy()
        # Of the two features, and then of the copies of a1 and of being heterozygous.
        products, moments = (
            np.empty((2, len(columns), 2, self.width)),
            np.empty((2, len(columns), 5)),
        )
        _fill_moments(features, sums, counts, masses, blur, self.start, products, moments)
        sums, features = sums[:, :MISSING], features[:, :, :MISSING]
        scores, n_features = self._whitened_scores(products[0], moments[0])
        n, rank = design.n_rows, scores.shape[2]
        trace = np.einsum("jfc,jfc->j", scores, scores) / n
        explained = np.minimum(_largest_eigenvalue(scores, trace * n) / self.total, 1)
        df = n_features * rank
        safe_df = np.maximum(df, 1)
        statistic = score = trace * self.people
        if self.classes:
            log_p = log_chi_square_tail(score, safe_df)
        else:
            share, left = np.minimum(explained, 1 - 1e-15), self.residual_df - safe_df
            statistic = share / safe_df / ((1 - share) / left)
            log_p = log_f_tail(share, safe_df, left)

        out = np.full((len(FIELDS), len(columns)), np.nan)
        out[TEST], out[DEVIANCE] = TESTS.index("chi-square" if self.classes else "F"), score
        tail = np.flatnonzero(log_p < _TAIL)
        pooling = _pooling(features[tail])
        ratio, thin = self._correction(
            (pooling @ counts[tail, :, None])[:, :, 0], pooling @ sums[tail]
        )
        used = _correct(log_p, tail, score[tail] * ratio, safe_df[tail], thin)
        out[TEST, tail[used]] = TESTS.index("saddlepoint")
        out[DEVIANCE, tail[used]] *= ratio[used]
        for level in (0, 2):
            pooled = (counts[:, level] >= _FEWEST_ALONE) & (counts[:, level] < design.min_count)
            if len(rare := np.flatnonzero(pooled & (df > 0))):
                alone = self._alone(counts[rare, level], sums[rare, level])
                better = alone < np.minimum(log_p[rare], _ALONE)
                rare = rare[better]
                log_p[rare], out[TEST, rare] = alone[better], TESTS.index("rare homozygote")
                out[DEVIANCE, rare] = chdtri(df[rare], np.exp(log_p[rare]).clip(min=1e-300))
        out[:TEST] = np.sqrt(explained), statistic, np.abs(log_p) / np.log(10), df
        if self.width == 1:
            out[ADDITIVE:] = self._effects(
                products[1, :, :, 0], moments[1], sums, counts, n_features
            )
        return out

    def _correction(self, sizes: Floats, sums: Floats) -> tuple[Floats, Bools]:
        """The saddlepoint's factor on each statistic, and whether the SNP needs it."""
        residuals = sums[:, :, : self.width]
        if self.saddlepoint is not None:
            return self.saddlepoint.correction(sizes, residuals[:, :, 0] / self.spread)
        if self.null.ratios is None:
            return class_correction(sizes, sums[:, :, self.start :][:, :, : self.width], residuals)
        # The table in which unrelated people would have given these scores.
        expected = sums[:, :, -3:-2]
        observed = expected + residuals * self.null.whitener / np.sqrt(self.ratios[0])
        observed = observed.clip(0, sizes[:, :, None])
        return class_correction(sizes, observed, observed - expected)

    def _alone(self, sizes: Floats, sums: Floats) -> Floats:
        """The log p-value of a few homozygotes against all others, doubled for the second try."""
        residuals, n = sums[:, : self.width], self.design.n_rows
        if self.saddlepoint is not None:
            z = residuals / self.spread
            ratio = self.saddlepoint.correction(sizes[:, None], z)[0]
            ones = np.ones(len(sizes), np.int64)
            return np.asarray(log_chi_square_tail(z[:, 0] ** 2 / sizes * ratio, ones) + np.log(2))
        # Fisher's test for each class, in a population at the risk that these people have.
        observed = sums[:, self.start :][:, : self.width]
        observed = np.column_stack([sizes - observed.sum(axis=1), observed])
        expected = observed - np.column_stack([-residuals.sum(axis=1), residuals])
        drawn, more = np.rint(sizes)[:, None, None], np.arange(int(sizes.max()) + 2)
        marked = np.rint(expected / sizes[:, None] * n).clip(self.totals, n)[:, :, None]
        ways = comb(marked, more) * comb(n - marked, drawn - more) / comb(n, drawn)
        tails = np.sum(ways * (more >= np.rint(observed)[:, :, None]), axis=2)
        return np.asarray(
            np.log(np.nan_to_num(tails, nan=1).min(axis=1).clip(min=1e-300) * max(self.width, 2))
        )

    def _effects(
        self, scores: Floats, moments: Floats, sums: Floats, counts: Floats, n_features: Ints
    ) -> Floats:
        """The additive test's -log10 p, and then `EFFECTS`."""
        null, ones = self.null, np.ones(len(scores), np.int64)
        effects = linear_effects(scores, moments[:, 2:])
        effects[2:, n_features < 2] = np.nan
        effects[:, moments[:, 2] <= _COLLINEAR * moments[:, 0]] = np.nan
        effects[:2] /= np.array([self.ratios[0], np.sqrt(self.ratios[0])])[:, None]
        effects[2:] /= np.array([self.ratios[1], np.sqrt(self.ratios[1])])[:, None]
        effects[1::2] /= np.abs(null.whitener[0, 0])
        squares = np.nan_to_num((effects[0] / effects[1]) ** 2)
        if self.saddlepoint is not None:
            n, left = self.design.n_rows, self.residual_df - 1
            share = np.minimum(squares / n, 1 - 1e-15)
            both = np.minimum(share + (effects[2] / effects[3]) ** 2 / n, 1 - 1e-15)
            effects[1] *= np.sqrt(n * (1 - share) / left)
            effects[3] *= np.sqrt(n * (1 - both) / (left - 1))
            log_p = log_f_tail(share, ones, ones * left)
            tail = np.flatnonzero(log_p < _TAIL)
            sizes = counts[tail]
            centred = np.arange(3) - (sizes @ np.arange(3) / sizes.sum(axis=1))[:, None]
            slopes = scores[tail, 0] / self.spread / np.sum(sizes * centred**2, axis=1)
            ratio, thin = self.saddlepoint.correction(sizes, sizes * centred * slopes[:, None])
            _correct(log_p, tail, squares[tail] * ratio, ones[tail], thin)
        else:
            if null.weights is None:
                risk = null.fitted[0, 0]
                effects /= risk * (1 - risk)
                masses = counts * (risk * (1 - risk))
                skews = masses * (1 - 2 * risk)
            else:
                skews, masses = sums[:, :, -2].copy(), sums[:, :, -1].copy()
            with np.errstate(divide="ignore", invalid="ignore"):
                joint = effects[0] - effects[2] * moments[:, 3] / moments[:, 2]
            deviance = np.empty(len(scores))
            to_log_odds(effects, joint, masses, skews, deviance)
            log_p = log_chi_square_tail(np.nan_to_num((effects[0] / effects[1]) ** 2), ones)
            tail = np.flatnonzero((squares > 2.7) & np.isfinite(deviance))
            _correct(log_p, tail, deviance[tail], ones[tail], ones[tail] > 0)
        return np.vstack(
            [np.where(np.isnan(effects[0]), np.nan, np.abs(log_p) / np.log(10)), effects]
        )

    def _whitened_scores(self, products: Floats, moments: Floats) -> tuple[Floats, Ints]:
        """Scores [SNP, 2, outcome] of unit variance after the covariates, and how many are real."""
        scores = (
            products * self.null.whitener[0, 0]
            if self.width == 1
            else products @ self.null.whitener
        )
        # A Cholesky factor of each 2 x 2 covariance, which skips a feature with nothing left.
        first, real_first = _unit_scale(moments[:, 0], moments[:, 2])
        shared = moments[:, 3] * first
        second, real_second = _unit_scale(moments[:, 1], moments[:, 4] - shared**2)
        scores[:, 0] *= first[:, None]
        scores[:, 1] = (scores[:, 1] - shared[:, None] * scores[:, 0]) * second[:, None]
        return scores / np.sqrt(self.ratios)[:, None], real_first.astype(np.int64) + real_second


def _correct(log_p: Floats, tail: Ints, deviances: Floats, df: Ints, thin: Bools) -> Bools:
    """Put in the saddlepoint's p-values where they matter, and say where in the `tail` that is."""
    corrected = log_chi_square_tail(deviances, df)
    used: Bools = thin & (np.abs(corrected - log_p[tail]) > _MATERIAL)
    log_p[tail[used]] = corrected[used]
    return used


@vector_kernel
def _fill_moments(
    contrasts: Floats, sums: Floats, counts: Floats, masses: Floats, blur: Floats, stop: int,
    products: Floats, moments: Floats,
) -> None:  # fmt: skip
    """For the contrasts, and then for copies and heterozygosity, each centred over the calls:
    their `products` with the residuals, and as `moments` two raw squares and their covariances.

    The vectors up to `stop` are the residuals and the basis. `blur` is what dosages between 0 and
    1, and between 1 and 2, lack of the variance that calls would have.
    """
    width, f = products.shape[3], np.empty((2, 3))
    for j in range(len(sums)):
        called = max(counts[j, 0] + counts[j, 1] + counts[j, 2], 1e-9)
        for kind in range(2):
            for g in range(3):
                f[0, g] = g if kind else contrasts[j, 0, g]
                f[1, g] = (g == 1) if kind else contrasts[j, 1, g]
            for a in range(2):
                mean = (
                    f[a, 0] * counts[j, 0] + f[a, 1] * counts[j, 1] + f[a, 2] * counts[j, 2]
                ) / called
                for g in range(3):
                    f[a, g] -= mean
            xx = xy = yy = 0.0
            for g in range(3):
                x, y, mass = f[0, g], f[1, g], masses[j, g]
                xx, xy, yy = xx + mass * x * x, xy + mass * x * y, yy + mass * y * y
            for g in range(2):
                x, y, mass = f[0, g + 1] - f[0, g], f[1, g + 1] - f[1, g], blur[j, g]
                xx, xy, yy = xx - mass * x * x, xy - mass * x * y, yy - mass * y * y
            moments[kind, j, 0], moments[kind, j, 1] = xx, yy
            for c in range(stop):
                x = f[0, 0] * sums[j, 0, c] + f[0, 1] * sums[j, 1, c] + f[0, 2] * sums[j, 2, c]
                y = f[1, 0] * sums[j, 0, c] + f[1, 1] * sums[j, 1, c] + f[1, 2] * sums[j, 2, c]
                if c < width:
                    products[kind, j, 0, c], products[kind, j, 1, c] = x, y
                else:
                    xx, xy, yy = xx - x * x, xy - x * y, yy - y * y
            moments[kind, j, 2], moments[kind, j, 3], moments[kind, j, 4] = xx, xy, yy


def _unit_scale(raw: Floats, left: Floats) -> tuple[Floats, Bools]:
    real = (left > _COLLINEAR * raw) & (raw > 1e-6)
    return real / np.sqrt(np.where(real, left, 1)), real


def _largest_eigenvalue(scores: Floats, trace: Floats) -> Floats:
    """Of each SNP's 2 x 2 matrix of scores times their transpose."""
    if scores.shape[2] == 1:
        return trace
    square = scores @ scores.transpose(0, 2, 1)
    half_gap = np.hypot((square[:, 0, 0] - square[:, 1, 1]) / 2, square[:, 0, 1])
    largest: Floats = trace / 2 + half_gap
    return largest


def _pooling(features: Floats) -> Floats:
    """Matrices [SNP, group, genotype] that add up the genotypes which the features treat as one."""
    additive = features[:, 0]
    low, high = additive[:, 0] == additive[:, 1], additive[:, 2] == additive[:, 1]
    pooling = np.zeros((len(features), 3, 3))
    pooling[:, 0, 0], pooling[:, 1, 0], pooling[:, 1, 2], pooling[:, 2, 2] = ~low, low, high, ~high
    pooling[:, 1, 1] = low | high | (features[:, 1, 1] != 0)  # else too few to weigh
    return pooling
