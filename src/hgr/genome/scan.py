"""A genome-wide scan: each SNP's own maximal correlation with a trait, its p-value and effect."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from scipy.special import ndtri

from hgr.base.arrays import Array, Floats, Ints
from hgr.base.display import Listing, Part, Tabular
from hgr.base.fork import check_polars_threads
from hgr.base.stats import GENOME_WIDE
from hgr.base.threads import one_blas_thread, thread_map
from hgr.core.values import Labels
from hgr.errors import InputError
from hgr.genome.effects import EFFECTS, refitted
from hgr.genome.genotypes import Genotypes
from hgr.genome.loci import clumps
from hgr.genome.mixed import Heritability
from hgr.genome.packed import MISSING, allele_frequencies
from hgr.genome.patterns import patterns_of
from hgr.genome.score import ADDITIVE, BETA, DF, FIELDS, LOG10_P, TEST, TESTS, score_snps
from hgr.genome.study import SEX_TERM, Study, outcome_matrix

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_REGION = 2000  # SNPs on each side that a regional plot looks at
_MOST_REFITTED = 500
# Standard errors of dominance. Most effects are additive, so most that merely lie closer to another
# pattern do so by chance.
_NOT_ADDITIVE = 2
_IMPLIED = "implied by the covariates"


@dataclass(frozen=True, eq=False, repr=False)
class GenomeScan(Tabular):
    """Every SNP in the file's order. Arrays hold NaN for those that were dropped.

    `values` are maximal correlations after the covariates. `statistics` are chi-square for classes
    and F for a quantitative trait, on `df` degrees of freedom. `log10_p` is -log10 of the p-value,
    and does not underflow. `heritability` is None unless a mixed model was used.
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
    additive_log10_p: Floats
    rough_effects: Floats
    heritability: Heritability | None
    genotypes: Genotypes  # the people who were kept, at all the SNPs
    refits: tuple[tuple[Ints, Callable[[Floats], Floats]], ...]  # SNPs, and their exact effects

    @cached_property
    @one_blas_thread()
    def estimates(self) -> Floats:
        """`EFFECTS` [4, SNP] of a1; NaN for a trait of over two classes."""
        effects = self.rough_effects.copy()
        for snps, refit in self.refits:
            effects[:, snps] = refit(effects[:, snps])
        return effects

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
        return self._frame(rows[np.argsort(-strength[rows], kind="stable")][:top])

    def _frame(self, rows: Ints) -> pl.DataFrame:
        counts = self.counts[rows]
        numbers = {
            "frequency": allele_frequencies(counts),
            "n": self.n - counts[:, MISSING],
            "correlation": self.values[rows],
            "statistic": self.statistics[rows],
            "df": self.df[rows],
            "p_value": 10.0 ** -self.log10_p[rows],
            "log10_p": self.log10_p[rows],
            **dict(zip(EFFECTS, self.estimates[:, rows], strict=True)),
            "additive_p_value": 10.0 ** -self.additive_log10_p[rows],
        }
        names = dict.fromkeys(("id", *self.variants.columns))
        index = pl.Series(rows, dtype=pl.UInt32)
        taken = thread_map(lambda name: self.variants[name].gather(index), names)
        frame = dict(zip(names, taken, strict=True))
        frame |= {name: pl.Series(column, nan_to_null=True) for name, column in numbers.items()}
        frame["test"] = _labelled(np.where(self.faults[rows], 0, self.tests[rows] + 1), TESTS)
        frame["left_out"] = _labelled(self.faults[rows], self.reasons[1:])
        return pl.DataFrame(frame)

    def loci(self, p_value: float = GENOME_WIDE, top: int | None = None) -> pl.DataFrame:
        """The independent loci under this p-value, strongest first; or only the `top` ones.

        Each has its lead SNP's row of `to_frame`, the minor allele's `pattern`, and the number
        (`snps`) and extent (`start`, `end`) of its SNPs under the p-value.
        """
        if not 0 < p_value <= 1:
            raise InputError(f"A p-value is above 0 and at most 1, not {p_value}.")
        loci = list(islice(clumps(self.genotypes, self.log10_p, -np.log10(p_value)), top))
        leads = np.array([members[0] for members in loci], np.int64)
        positions = self.variants["position"].to_numpy()
        more = [
            pl.Series("pattern", [self._pattern(lead) for lead in leads], pl.String),
            pl.Series("snps", [len(members) for members in loci], pl.Int64),
            pl.Series("start", [positions[members].min() for members in loci], pl.Int64),
            pl.Series("end", [positions[members].max() for members in loci], pl.Int64),
        ]
        return pl.DataFrame([*self._frame(leads).get_columns()[:-1], *more])

    def _pattern(self, snp: int) -> str | None:
        beta, _, dominance, error = self.estimates[:, snp]
        counts, copies = self.counts[snp, :MISSING], np.arange(3)
        if np.isnan(beta):
            return None
        if TESTS[self.tests[snp]] == "rare homozygote":
            return "recessive"
        turn = slice(None, None, -1 if counts[2] > counts[0] else 1)
        if np.isnan(dominance):
            pooled = min(counts[0], counts[2]) < self.genotypes.rules.min_count
            return "additive or dominant" if pooled else "unknown"
        if abs(dominance) < _NOT_ADDITIVE * error:
            return "additive"
        centred = copies - counts @ copies / counts.sum()
        slope = beta - dominance * counts[1] * centred[1] / (counts @ centred**2)
        effects = slope * copies + dominance * (copies == 1)
        return str(patterns_of(effects[None, turn], counts[None, turn])[0])

    def to_ssf(self) -> pl.DataFrame:
        """The additive tests in the GWAS Catalog's format, GWAS-SSF, in the genome's order."""
        rows = np.flatnonzero(np.isfinite(self.estimates[0]))
        if not len(rows):
            raise InputError("GWAS-SSF holds effects, and a trait of over two classes has none.")
        names, index = self.genotypes.stored_chromosomes
        # The format numbers X, Y and MT from 23, which only a species of 22 autosomes leaves free.
        codes = {"X": "23", "XY": "23", "Y": "24", "MT": "25"}
        free = not any(name.isdecimal() and int(name) > 22 for name in names)
        names = [codes.get(name, name) if free else name for name in names]
        order = np.argsort(
            [int(name) if name.isdecimal() else np.inf for name in names], stable=True
        )
        index, positions = index[self.genotypes.design.snps], self.variants["position"].to_numpy()
        rows = rows[np.lexsort((positions[rows], order.argsort()[index[rows]]))]
        frame, log10_p = self._frame(rows), self.additive_log10_p[rows]
        p_values = frame["additive_p_value"].cast(pl.String)
        if len(tiny := np.flatnonzero(log10_p >= 300)):
            p_values.scatter(tiny, [_written_p(value) for value in log10_p[tiny]])
        return frame.select(
            chromosome=pl.Series(names).gather(index[rows]),
            base_pair_location="position",
            effect_allele="a1",
            other_allele="a2",
            beta="beta",
            standard_error="standard_error",
            effect_allele_frequency="frequency",
            p_value=p_values,
            rsid=pl.when(pl.col("id").str.contains(r"^rs\d+$")).then("id"),
            n="n",
        )

    def plot_locus(self, snp: str) -> "Figure":
        """The p-values around a SNP, coloured by their linkage with it."""
        from hgr.genome.loci import linkage
        from hgr.plots.genome import plot_region

        lead = int(self.genotypes.places_of([snp])[0])
        chromosomes = self.genotypes.chromosome_index
        near = np.flatnonzero((chromosomes == chromosomes[lead]) & (self.faults == 0))
        if lead not in near:
            raise InputError(f"{snp!r} was not tested: {self.reasons[self.faults[lead]]}.")
        near = near[np.abs(near - lead) <= _REGION]
        return plot_region(self, lead, near, linkage(self.genotypes, lead, near))

    def plot(self) -> "Figure":
        """The Manhattan and QQ plots."""
        from hgr.plots.genome import plot_scan

        check_polars_threads()
        return plot_scan(self)

    def summary(self) -> str:
        hits = np.sum(self.log10_p > -np.log10(GENOME_WIDE))
        text = (
            f"Scan of {self.target}: {self.n_tested:,} SNPs in {self.n:,} people, {hits:,} with "
            f"p < {GENOME_WIDE:g}, genomic inflation {self.inflation:.2f}"
        )
        if self.heritability is None:
            return text
        return text + ", heritability {:.2f} (standard error {:.2f})".format(*self.heritability)

    def leaders(self, top: int = 10) -> pl.DataFrame:
        """The strongest loci in the few columns that fit a screen: those that are significant, and
        the next best down to `top` rows."""
        frame = self.loci(top=top)
        if len(frame) < top and self.n_tested:
            ranked = np.sort(np.nan_to_num(self.log10_p, nan=-1))[::-1]
            hits = int(np.sum(ranked > -np.log10(GENOME_WIDE)))
            least = ranked[min(hits + 30 * top, self.n_tested - 1)]
            frame = self.loci(min(max(10 ** -(least - 1e-9), GENOME_WIDE), 1), top)
        names = (*frame.columns[:6], "beta", "standard_error", "correlation")
        written = pl.Series(list(map(_written_p, frame["log10_p"])), dtype=pl.String)
        shown = {name: frame[name] for name in names} | {"p_value": written}
        return pl.DataFrame(shown | {"pattern": frame["pattern"], "test": frame["test"]})

    def _parts(self) -> Iterator[Part]:
        yield self.summary()
        yield Listing(self.leaders())


@one_blas_thread()
def scan_study(genotypes: Genotypes, study: Study) -> GenomeScan:
    """Test each SNP of a study of these genotypes, as three unordered genotypes."""
    outcomes = outcome_matrix(study.target, study.target_name)
    classes = isinstance(study.target, Labels) or bool(np.isin(outcomes, (0, 1)).all())
    # As in PLINK, sex is a covariate of X and Y alone, unless the user names it.
    for_sex = np.array([name == SEX_TERM for name in study.adjustment.names], np.bool_)
    apart = study.sex_linked & for_sex.any()
    found, heritability = np.zeros((len(FIELDS), len(study.faults))), None
    refits = []
    for chosen, matrix in ((apart, study.covariates), (~apart, study.covariates[:, ~for_sex])):
        if chosen.any():
            design = study.design if chosen.all() else study.design.keep(np.flatnonzero(chosen))
            found[:, study.columns[chosen]], heritability = score_snps(
                design, outcomes, matrix, classes, study.kinship
            )
            if classes and outcomes.shape[1] == 1 and matrix.size and study.kinship is None:
                snps = study.columns[chosen]
                strong = np.flatnonzero((found[LOG10_P, snps] > 3) & np.isfinite(found[BETA, snps]))
                strong = strong[np.argsort(-found[LOG10_P, snps[strong]])[:_MOST_REFITTED]]
                refits.append(
                    (snps[strong], partial(refitted, design, outcomes[:, 0], matrix, strong))
                )
    df, tests = found[DF].astype(np.int64), found[TEST].astype(np.uint8)
    found[:, df == 0] = np.nan
    values, statistics, log10_p = found[:DF]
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
        found[ADDITIVE],
        found[BETA:],
        heritability,
        study.people,
        tuple(refits),
    )
    if genotypes.rules.mixed is False and result.n_tested >= 5000 and result.inflation > 1.1:
        advice = (
            f"Genomic inflation is {result.inflation:.2f}: ancestry, relatives or a polygenic "
            "trait make these p-values small. A mixed model adjusts for the first two."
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
