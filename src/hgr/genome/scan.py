"""A genome-wide scan: each SNP's own maximal correlation with a trait, and its p-value.

The genotypic score test needs only sums by genotype of a few vectors over the packed calls.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from scipy.special import ndtri

from hgr.base.arrays import Array, Bools, Floats, Ints
from hgr.base.fork import check_polars_threads
from hgr.base.stats import GENOME_WIDE
from hgr.base.text import text_table
from hgr.base.threads import one_blas_thread, spans, thread_map
from hgr.core.frames import Labels
from hgr.genome.genotypes import Genotypes
from hgr.genome.null_model import (
    Saddlepoint,
    class_correction,
    linear_null,
    log_chi_square_tail,
    log_f_tail,
    logistic_null,
)
from hgr.genome.packed import MISSING, PackedDesign, allele_frequencies
from hgr.genome.study import SEX_TERM, Study, outcome_matrix

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_IMPLIED = "implied by the covariates"
TESTS = ("chi-square", "F", "saddlepoint")
_DIGITS = 3  # bytes for each person's value: seven decimal places
_COLLINEAR = 1e-5  # a feature with a smaller share of its variance left is one of the covariates
_TAIL = np.log(0.1)  # above this, the standard laws are as good
_MATERIAL = np.log(1.25)  # a smaller change of p is not worth leaving the standard test for
_TASK_SNPS, _TASK_BYTES = 5000, 1 << 31


@dataclass(frozen=True, eq=False, repr=False)
class GenomeScan:
    """Every SNP in the file's order. Arrays hold NaN for those that were dropped.

    `values` are maximal correlations after the covariates. `statistics` are chi-square for classes
    and F for a quantitative trait, on `df` degrees of freedom. `log10_p` is -log10 of the p-value,
    and does not underflow.
    """

    variants: pl.DataFrame
    target: str
    n: int
    values: Floats
    statistics: Floats
    df: Ints
    log10_p: Floats
    counts: Ints  # [SNP, level]: people with 0, 1 and 2 copies of a1, and with no call
    tests: Array  # an index into TESTS
    faults: Array  # an index into `reasons`, or 0 for a SNP that was tested
    reasons: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def columns(self) -> list[str]:
        return self.variants["id"].to_list()

    @property
    def p_values(self) -> Floats:
        return 10.0**-self.log10_p

    @property
    def n_tested(self) -> int:
        return int(np.sum(self.faults == 0))

    @property
    def left_out(self) -> dict[str, str]:
        """Why each dropped SNP was dropped."""
        dropped = np.flatnonzero(self.faults)
        reasons = (self.reasons[fault] for fault in self.faults[dropped])
        return dict(zip(self.variants["id"].gather(dropped), reasons, strict=True))

    @property
    def inflation(self) -> float:
        """The genomic inflation factor λ: the median p-value as a 1-df chi-square, over its due."""
        if not self.n_tested:
            return float("nan")
        median = 10.0 ** -np.nanmedian(self.log10_p)
        return float((ndtri(median / 2) / ndtri(0.25)) ** 2)

    def to_frame(self, top: int | None = None) -> pl.DataFrame:
        """A row for each SNP, strongest first and dropped ones last; or only the `top` rows."""
        strength = np.nan_to_num(self.log10_p, nan=-1)
        rows = np.arange(len(strength))
        if top is not None and 0 < top < len(rows):
            rows = np.flatnonzero(strength >= np.partition(strength, -top)[-top])
        rows = rows[np.argsort(-strength[rows], kind="stable")][:top]
        counts = self.counts[rows]
        numbers = {
            "frequency": allele_frequencies(counts),
            "n": self.n - counts[:, MISSING],
            "correlation": self.values[rows],
            "statistic": self.statistics[rows],
            "df": self.df[rows],
            "p_value": 10.0 ** -self.log10_p[rows],
            "log10_p": self.log10_p[rows],
        }
        names = dict.fromkeys(("id", *self.variants.columns))
        index = pl.Series(rows, dtype=pl.UInt32)
        taken = thread_map(lambda name: self.variants[name].gather(index), names)
        frame = dict(zip(names, taken, strict=True))
        frame |= {name: pl.Series(column, nan_to_null=True) for name, column in numbers.items()}
        frame["test"] = _labelled(np.where(self.faults[rows], 0, self.tests[rows] + 1), TESTS)
        frame["left_out"] = _labelled(self.faults[rows], self.reasons[1:])
        return pl.DataFrame(frame)

    def plot(self) -> "Figure":
        """The Manhattan and QQ plots."""
        from hgr.plots.genome import plot_scan

        check_polars_threads()
        return plot_scan(self)

    def summary(self) -> str:
        hits = np.sum(self.log10_p > -np.log10(GENOME_WIDE))
        return (
            f"Scan of {self.target}: {self.n_tested:,} SNPs in {self.n:,} people, {hits:,} with "
            f"p < {GENOME_WIDE:g}, genomic inflation {self.inflation:.2f}"
        )

    def leaders(self, top: int = 10) -> pl.DataFrame:
        """The strongest SNPs, in the few columns that fit a screen."""
        frame = self.to_frame(min(top, self.n_tested))
        shown = {name: frame[name] for name in (*frame.columns[:6], "correlation")}
        written = pl.Series(list(map(_written_p, frame["log10_p"])), dtype=pl.String)
        return pl.DataFrame(shown | {"p_value": written, "test": frame["test"]})

    def __repr__(self) -> str:
        return f"{self.summary()}\n{text_table(self.leaders())}"


@one_blas_thread()
def scan_study(genotypes: Genotypes, study: Study) -> GenomeScan:
    """Test each SNP of a study of these genotypes, as three unordered genotypes."""
    outcomes = outcome_matrix(study.target, study.target_name)
    classes = isinstance(study.target, Labels) or bool(np.isin(outcomes, (0, 1)).all())
    # As in PLINK, sex is a covariate of X and Y alone, unless the user names it.
    for_sex = np.array([name == SEX_TERM for name in study.adjustment.names], np.bool_)
    apart = study.sex_linked & for_sex.any()
    found = np.zeros((5, len(study.faults)))
    for chosen, matrix in ((~apart, study.covariates[:, ~for_sex]), (apart, study.covariates)):
        if chosen.any():
            test = ScoreTest(study.design, outcomes, matrix, classes)
            found[:, study.columns[chosen]] = test.run(np.flatnonzero(chosen))
    df, tests = found[3].astype(np.int64), found[4].astype(np.uint8)
    values, statistics, log10_p = np.where(df > 0, found[:3], np.nan)
    implied = (study.faults == 0) & (df == 0)
    notes = study.notes
    if implied.any():
        notes += (f"{implied.sum():,} of those SNPs have no test: they are {_IMPLIED}.",)
    result = GenomeScan(
        genotypes.variants,
        study.target_name,
        len(study.rows),
        values,
        statistics,
        df,
        log10_p,
        study.all_counts,
        tests,
        np.where(implied, len(study.reasons), study.faults),
        (*study.reasons, _IMPLIED),
        notes,
    )
    if result.n_tested >= 5000 and result.inflation > 1.1:
        advice = (
            f"Genomic inflation is {result.inflation:.2f}: ancestry, relatives or a polygenic "
            "trait make these p-values small. --pcs adjusts for ancestry, but not for relatives."
        )
        return replace(result, notes=(*notes, advice))
    return result


def _labelled(codes: Array, labels: tuple[str, ...]) -> pl.Series:
    """Code 0 as null, and the others as the labels in turn."""
    return pl.Series([None, *labels], dtype=pl.Enum(labels)).gather(codes)


def _written_p(log10_p: float) -> str:
    """A p-value as text, also where it is too small for a float."""
    if log10_p < 300:
        return f"{10**-log10_p:.2g}" if log10_p < 3 else f"{10**-log10_p:.1e}"
    return f"{min(10 ** (-log10_p % 1), 9.9):.1f}e-{np.ceil(log10_p):.0f}"


class ScoreTest:
    """One trait and its covariates, ready to be tested against any SNPs of a design."""

    def __init__(
        self, design: PackedDesign, outcomes: Floats, covariates: Floats, classes: bool
    ) -> None:
        self.design, self.classes, self.width = design, classes, outcomes.shape[1]
        logistic = classes and self.width == 1 and covariates.shape[1] > 0
        if logistic:
            self.null = null = logistic_null(outcomes[:, 0], covariates)
        else:
            self.null = null = linear_null(outcomes, covariates)
        self.residual_df = design.n_rows - 1 - covariates.shape[1]
        # The linear score test divides by the people left after the covariates, not by all.
        self.people = design.n_rows if logistic else self.residual_df + 1
        vectors = [null.residuals, null.basis, *[outcomes] * classes]
        self.total = float(design.n_rows)  # the residuals' sum of squares, each over its variance
        if null.weights is not None:
            self.total = float(null.residuals[:, 0] ** 2 @ (1 / np.maximum(null.weights, 1e-12)))
            vectors.append(null.weights[:, None])
        self.digits = design.quantise(np.hstack(vectors), _DIGITS)
        self.saddlepoint = (
            None if classes else Saddlepoint.of((null.residuals @ null.whitener)[:, 0])
        )

    def run(self, columns: Ints) -> Floats:
        """Five rows: each SNP's correlation, statistic, -log10 p, df and index into TESTS.

        df is 0 where the covariates leave nothing of the SNP.
        """
        design = self.design
        _ = design.sizes, design.has_missing  # computed once, not by each thread
        size = _TASK_BYTES // (design.row_bytes * len(self.digits.layout))
        parts = thread_map(
            lambda span: self._test(columns[span]),
            spans(len(columns), min(max(size, 1), _TASK_SNPS)),
            progress="Testing SNPs",
        )
        return np.hstack(parts)

    def _test(self, columns: Ints) -> Floats:
        sums = self.design.digit_sums(self.digits, columns)[:, :MISSING]
        counts = self.design.genotype_counts[columns, :MISSING].astype(np.float64)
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
        return np.array([np.sqrt(explained), statistic, np.abs(log_p) / np.log(10), df, test])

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
        scores = products[:, :, : self.width] @ null.whitener
        overlaps = products[:, :, self.width :]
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
