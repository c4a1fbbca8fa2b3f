"""A genome-wide scan: each SNP's own maximal correlation with a trait, and its p-value."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from scipy.special import ndtri

from hgr.base.arrays import Array, Floats, Ints
from hgr.base.fork import check_polars_threads
from hgr.base.stats import GENOME_WIDE
from hgr.base.text import text_table
from hgr.base.threads import one_blas_thread
from hgr.core.frames import Labels
from hgr.genome.association import TESTS, ScoreTest
from hgr.genome.covariates import SEX_TERM
from hgr.genome.genotypes import Genotypes
from hgr.genome.packed import MISSING
from hgr.genome.quality import allele_frequencies
from hgr.genome.study import Study, outcome_matrix

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_IMPLIED = "implied by the covariates"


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
        check_polars_threads()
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
        return self.variants[rows].select(
            "id",
            pl.exclude("id"),
            *(pl.Series(name, column, nan_to_null=True) for name, column in numbers.items()),
            test=_labelled(np.where(self.faults[rows], 0, self.tests[rows] + 1), TESTS),
            left_out=_labelled(self.faults[rows], self.reasons[1:]),
        )

    def plot(self) -> "Figure":
        """The Manhattan and QQ plots."""
        from hgr.plots.genome import plot_scan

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
        return frame.drop("n", "statistic", "df", "p_value", "log10_p", "left_out").insert_column(
            7, pl.Series("p_value", list(map(_written_p, frame["log10_p"])), pl.String)
        )

    def __repr__(self) -> str:
        return f"{self.summary()}\n{text_table(self.leaders())}"


@one_blas_thread()
def scan_study(genotypes: Genotypes, study: Study) -> GenomeScan:
    """Test each SNP of a study of these genotypes, as three unordered genotypes."""
    outcomes = outcome_matrix(study.target, study.target_name)
    classes = isinstance(study.target, Labels) or bool(np.isin(outcomes, (0, 1)).all())
    # As in PLINK, sex is a covariate of X and Y alone, unless the user names it.
    for_sex = np.array([name == SEX_TERM for name in study.covariate_names], np.bool_)
    apart = study.sex_linked & for_sex.any()
    p = len(study.faults)
    values, statistics, log10_p = np.full((3, p), np.nan)
    df, tests = np.zeros(p, np.int64), np.zeros(p, np.uint8)
    for chosen, matrix in ((~apart, study.covariates[:, ~for_sex]), (apart, study.covariates)):
        if not chosen.any():
            continue
        found = ScoreTest(study.design, outcomes, matrix, classes).run(np.flatnonzero(chosen))
        where = study.columns[chosen]
        values[where], statistics[where] = found.correlation, found.statistic
        df[where], tests[where] = found.df, found.test
        log10_p[where] = np.abs(found.log_p) / np.log(10)

    implied = (study.faults == 0) & (df == 0)
    faults = np.where(implied, len(study.reasons), study.faults)
    values[implied] = statistics[implied] = log10_p[implied] = np.nan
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
        faults,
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
