"""Each SNP's genotypic score test, from sums by genotype of a few vectors over the packed calls."""

from dataclasses import dataclass

import numpy as np

from hgr.base.arrays import Array, Bools, Floats, Ints
from hgr.base.threads import spans, thread_map
from hgr.genome.null_model import linear_null, logistic_null
from hgr.genome.packed import MISSING, PackedDesign
from hgr.genome.tails import Saddlepoint, class_correction, log_chi_square_tail, log_f_tail

TESTS = ("chi-square", "F", "saddlepoint")
_DIGITS = 3  # bytes for each person's value: seven decimal places
_COLLINEAR = 1e-5  # a feature with a smaller share of its variance left is one of the covariates
_TAIL = np.log(0.1)  # above this, the standard laws are as good
_MATERIAL = np.log(1.25)  # a smaller change of p is not worth leaving the standard test for
_TASK_SNPS, _TASK_BYTES = 5000, 1 << 31


@dataclass(frozen=True)
class Associations:
    """For each SNP; `df` is 0 where the covariates leave nothing of it."""

    correlation: Floats
    statistic: Floats
    df: Ints
    log_p: Floats
    test: Array  # an index into TESTS


class ScoreTest:
    """One trait and its covariates, ready to be tested against any SNPs of a design."""

    def __init__(
        self, design: PackedDesign, outcomes: Floats, covariates: Floats, classes: bool
    ) -> None:
        self.design, self.classes, self.width = design, classes, outcomes.shape[1]
        logistic = classes and self.width == 1 and covariates.shape[1] > 0
        null = (
            logistic_null(outcomes[:, 0], covariates)
            if logistic
            else linear_null(outcomes, covariates)
        )
        self.null = null
        self.residual_df = design.n_rows - 1 - covariates.shape[1]
        # The linear score test divides by the people left after the covariates, not by all.
        self.people = design.n_rows if logistic else self.residual_df + 1
        vectors = [null.residuals, null.basis, *[outcomes] * classes]
        self.total = float(design.n_rows)  # the residuals' sum of squares, each over its variance
        if null.weights is not None:
            self.total = float(null.residuals[:, 0] ** 2 @ (1 / np.maximum(null.weights, 1e-12)))
            vectors.append(null.weights[:, None])
        self.digits = design.cut(np.hstack(vectors), _DIGITS)
        self.saddlepoint = (
            None if classes else Saddlepoint.of((null.residuals @ null.whitener)[:, 0])
        )

    def run(self, columns: Ints) -> Associations:
        design = self.design
        _ = design.sizes, design.has_gaps  # computed once, not by each thread
        size = _TASK_BYTES // (design.row_bytes * len(self.digits.laid))
        parts = thread_map(
            lambda span: vars(self._test(columns[span])),
            spans(len(columns), min(max(size, 1), _TASK_SNPS)),
            progress="Testing SNPs",
        )
        return Associations(*(np.concatenate([part[key] for part in parts]) for key in parts[0]))

    def _test(self, columns: Ints) -> Associations:
        sums = self.design.digit_sums(self.digits, columns)[:, :MISSING]
        counts = self.design.level_counts[columns, :MISSING].astype(np.float64)
        features = self.design.contrasts[columns, :, :MISSING]
        scores, n_features = self._whitened_scores(features, sums, counts)
        n, rank = self.design.n_rows, scores.shape[2]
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

        tail = np.flatnonzero(log_p < _TAIL)
        ratio, thin = self._correction(features[tail], sums[tail], counts[tail])
        corrected = log_chi_square_tail(score[tail] * ratio, safe_df[tail])
        used = thin & (np.abs(corrected - log_p[tail]) > _MATERIAL)
        log_p[tail[used]] = corrected[used]
        test = np.full(len(columns), TESTS.index("chi-square" if self.classes else "F"), np.uint8)
        test[tail[used]] = TESTS.index("saddlepoint")
        return Associations(np.sqrt(explained), statistic, df, log_p, test)

    def _correction(self, features: Floats, sums: Floats, counts: Floats) -> tuple[Floats, Bools]:
        """The saddlepoint's factor on each statistic, and whether the SNP needs it."""
        pooling = _pooling(features)
        sizes = (pooling @ counts[:, :, None])[:, :, 0]
        residuals = pooling @ sums[:, :, : self.width]
        if self.saddlepoint is not None:
            return self.saddlepoint.correction(sizes, residuals[:, :, 0] * self.null.whitener[0, 0])
        start = self.width + self.null.basis.shape[1]
        return class_correction(sizes, pooling @ sums[:, :, start : start + self.width], residuals)

    def _whitened_scores(
        self, features: Floats, sums: Floats, counts: Floats
    ) -> tuple[Floats, Ints]:
        """Scores [SNP, 2, outcome] of unit variance after the covariates, and how many are real."""
        null = self.null
        products = features @ sums[:, :, : self.width + null.basis.shape[1]]
        scores, overlaps = (
            products[:, :, : self.width] @ null.whitener,
            products[:, :, self.width :],
        )
        masses = counts if null.weights is None else sums[:, :, -1]

        def covariance(a: int, b: int) -> tuple[Floats, Floats]:
            raw = np.einsum("jl,jl,jl->j", features[:, a], features[:, b], masses)
            return raw, raw - np.einsum("jc,jc->j", overlaps[:, a], overlaps[:, b])

        # A Cholesky factor of each 2 x 2 covariance, which skips a feature with nothing left.
        first, real_first = _unit_scale(*covariance(0, 0))
        shared = covariance(0, 1)[1] * first
        raw, left = covariance(1, 1)
        second, real_second = _unit_scale(raw, left - shared**2)
        scores[:, 0] *= first[:, None]
        scores[:, 1] = (scores[:, 1] - shared[:, None] * scores[:, 0]) * second[:, None]
        return scores, real_first.astype(np.int64) + real_second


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
    pooling[:, 1, 1] = low | high | (features[:, 1, 1] != 0)  # else too few, and set to average
    return pooling
