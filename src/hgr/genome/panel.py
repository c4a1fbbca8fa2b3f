"""What a model remembers of its SNPs: enough to describe them and to find them in a new cohort."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Annotated, NamedTuple, Self

import numpy as np
import polars as pl

from hgr.base.arrays import Bools, Floats, Ints
from hgr.base.fork import check_polars_threads
from hgr.base.state import check
from hgr.base.text import listed
from hgr.core.frames import Values, take_rows
from hgr.errors import InputError, UnseenLevelWarning
from hgr.genome.chromosomes import chromosome_names
from hgr.genome.genotypes import VARIANT_SCHEMA, Genotypes
from hgr.genome.packed import COPIES, LEVELS, MISSING, PackedDesign, allele_frequencies, call_rates
from hgr.genome.study import (
    PC_TERM,
    SEX_TERM,
    Adjustment,
    Study,
    StudyCovariates,
    covariate_columns,
    is_known,
    sex_labels,
)

Variants = Annotated[pl.DataFrame, VARIANT_SCHEMA]
MIN_MATCHED = 0.5
_N_MARKERS = 200
_SWAP = np.array([2, 1, 0, MISSING], np.uint8)
_GENOTYPES = ("major/major", "major/minor", "minor/minor")
# By copies of the minor allele, so that the names do not depend on which allele a file counts.
_PATTERNS = {
    "additive": (0, 1, 2),
    "dominant": (0, 1, 1),
    "recessive": (0, 0, 1),
    "over-dominant": (0, 1, 0),
}
_COMPLEMENT = {"A": "T", "T": "A", "C": "G", "G": "C"}
_UNSEEN = ("0", ".")  # PLINK's and VCF's name for an allele that nobody carries
_STRAY_FLIPS = 0.01  # this share of flips still counts as one strand throughout
# A frequency tells the strand only this far from a half, and from this many people.
_STRAND_MAF, _STRAND_PEOPLE = 0.4, 50

MIN_R2 = 0.8
WINDOW = 250  # SNPs on each side, in the file's order
_MOST_LISTED = 10


@dataclass(frozen=True, eq=False)
class Panel:
    """A model's SNPs and covariates. It holds nothing of any one person."""

    variants: Variants
    counts: Ints  # [SNP, level] among the people of the fit
    adjustment: Adjustment
    markers: Variants  # SNPs from all over the genome, which show another cohort's strand
    partners: tuple[str, ...]
    renamed: tuple[str, ...] = ()  # the IDs that were made up, which no other program knows

    @classmethod
    def of(cls, study: Study, columns: Ints, partners: bool) -> Self:
        design, genotypes = study.design, study.genotypes
        spread, snps = design.snps[:: -(-design.n_columns // _N_MARKERS)], design.snps[columns]
        variants, renamed = _named(genotypes, snps), genotypes.renamed
        return cls(
            variants,
            design.genotype_counts[columns],
            study.adjustment,
            _named(genotypes, spread),
            linkage_partners(genotypes, columns) if partners else ("",) * len(columns),
            () if renamed is None else tuple(compress(variants["id"], renamed[snps])),
        )

    @property
    def names(self) -> list[str]:
        return self.variants["id"].to_list()

    def match(self, genotypes: Genotypes, covariates: StudyCovariates = None) -> "Cohort":
        """Line another cohort up with the model. What it lacks counts as average."""
        check_polars_threads()
        if not isinstance(genotypes, Genotypes):
            raise InputError("This model was fitted on genotypes, so it needs genotypes to score.")
        places, swapped, summary, n_palindromes = _align(self, genotypes)
        present = places >= 0
        if present.sum() < MIN_MATCHED * len(present):
            raise InputError(
                f"{summary}; scoring needs at least {MIN_MATCHED:.0%} of them, found by ID "
                "or by position on the same genome build."
            )
        notes = [f"{summary}."] if len(present) else []
        if n_palindromes:
            notes.append(
                f"{n_palindromes:,} A/T or C/G SNPs took their strand from the cohort's "
                "other SNPs and from their frequency."
            )
        if any(name.startswith(PC_TERM) for name in self.adjustment.names):
            notes.append("The fit's principal components are held at their average.")
        columns, faults = self._covariates(genotypes, covariates)
        if not present.all():
            lost = self.variants["id"].filter(~present).to_list()
            faults.append(f"{len(lost):,} of the model's SNPs count as average: {listed(lost)}.")
        for fault in faults:
            warnings.warn(fault, UnseenLevelWarning, stacklevel=3)
        matrix = self.adjustment.matrix(columns, len(genotypes))
        return Cohort(genotypes.design.keep(places[present]), places, swapped, matrix, tuple(notes))

    def _covariates(
        self, genotypes: Genotypes, given: StudyCovariates
    ) -> tuple[dict[str, Values], list[str]]:
        """The cohort's values of the model's covariates. Components belong to the fit's people."""
        names = list(dict.fromkeys(self.adjustment.names))
        names = [name for name in names if name != SEX_TERM and not name.startswith(PC_TERM)]
        own = [name for name in names if name in genotypes.people.columns]
        columns = covariate_columns(genotypes, own)
        if given is not None:
            columns |= covariate_columns(genotypes, given)
        lacking = [
            name for name in names if name not in columns or not is_known(columns[name]).all()
        ]
        faults = [f"Covariates count as average where not given: {listed(lacking)}."]
        return columns | {SEX_TERM: sex_labels(genotypes)}, faults if lacking else []

    def describe(
        self, coefficients: Floats, classes: Sequence[object] | None = None
    ) -> pl.DataFrame:
        """Each SNP's alleles, the effect of each genotype about the average, and their pattern.

        `coefficients` are [4 * SNP] or [4 * SNP, output]; several outputs give a row a class.
        """
        width = 1 if coefficients.ndim == 1 else coefficients.shape[1]
        values = coefficients.reshape(len(self.counts), LEVELS, width)
        frequency = allele_frequencies(self.counts)
        a1, a2 = self.variants["a1"], self.variants["a2"]
        a1_major = (frequency > 0.5) | ((frequency == 0.5) & (a1 > a2).to_numpy())
        counts = np.where(a1_major[:, None], self.counts[:, 2::-1], self.counts[:, :3])
        effects = np.where(a1_major[:, None, None], values[:, 2::-1], values[:, :3])
        effects = effects - values[:, MISSING:]
        rows = np.repeat(np.arange(len(counts)), width)
        flat = effects.transpose(0, 2, 1).reshape(-1, 3)
        snps = {name: self.variants[name] for name in ("id", "chromosome", "position")}
        snps["major"] = a1.zip_with(pl.Series(a1_major), a2)
        snps["minor"] = a2.zip_with(pl.Series(a1_major), a1)
        snps["maf"] = pl.Series(np.where(a1_major, 1 - frequency, frequency))
        frame = {name: column.gather(rows) for name, column in snps.items()}
        if width > 1:
            labels = [str(label) for label in (range(width) if classes is None else classes)]
            frame["class"] = pl.Series(labels * len(counts), dtype=pl.String)
        frame |= {name: pl.Series(flat[:, copies]) for copies, name in enumerate(_GENOTYPES)}
        frame["pattern"] = pl.Series(list(map(pattern_of, flat, counts[rows])), dtype=pl.String)
        frame["partners"] = pl.Series(self.partners, dtype=pl.String).gather(rows)
        return pl.DataFrame(frame)

    def effects(
        self, coefficients: Floats, classes: Sequence[object] | None = None
    ) -> pl.DataFrame:
        """The effects of `describe` in long form, each genotype named by its alleles."""
        snps = self.describe(coefficients, classes)
        named = {"column": snps["id"]} | ({"class": snps["class"]} if "class" in snps else {})
        frame = take_rows(pl.DataFrame(named), np.arange(len(snps)).repeat(3))
        alleles = zip(snps["major"], snps["minor"], strict=True)
        levels = [level for a, b in alleles for level in (f"{a}/{a}", f"{a}/{b}", f"{b}/{b}")]
        effects = np.column_stack([snps[name].to_numpy() for name in _GENOTYPES]).ravel()
        return frame.hstack([pl.Series("level", levels, pl.String), pl.Series("effect", effects)])

    def validate(self) -> None:
        sound = (
            not any(column.has_nulls() for column in (*self.variants, *self.markers))
            and self.counts.shape == (len(self.variants), LEVELS)
            and len(self.partners) == len(self.variants)
            and (self.counts >= 0).all()
            and self.counts[:, :MISSING].any(axis=1).all()
        )
        check(sound, "the SNPs and their counts do not fit together")


@dataclass(frozen=True, eq=False)
class Cohort:
    """Another cohort's calls at a model's SNPs, with the model's allele counted."""

    design: PackedDesign  # the SNPs that were found
    places: Ints  # where each of the model's SNPs lies in the cohort, or -1
    swapped: Bools  # the cohort counts the model's a2
    covariates: Floats
    notes: tuple[str, ...]

    def scores(self, coefficients: Floats) -> Floats:
        """Each person's sum [person, k] of `coefficients` [4 * SNP, k]."""
        width = coefficients.shape[1]
        values = coefficients.reshape(len(self.places), LEVELS, width)
        values = np.where(self.swapped[:, None, None], values[:, _SWAP], values)
        present = self.places >= 0
        total = self.design.scores(values[present].reshape(LEVELS * present.sum(), width))
        scores: Floats = total + values[~present, MISSING].sum(axis=0)
        return scores

    @property
    def allele_counts(self) -> Floats:
        """Copies [person, SNP] of the model's a1, with NaN for no call."""
        levels = np.full((len(self.places), self.design.n_rows), MISSING, np.uint8)
        levels[self.places >= 0] = self.design.codes()
        levels[self.swapped] = _SWAP[levels[self.swapped]]
        return COPIES[levels.T]


def _named(genotypes: Genotypes, snps: Ints) -> pl.DataFrame:
    """Stored variants, with another species' numbers for X and Y as those letters."""
    variants, numbered = take_rows(genotypes.stored_variants, snps), genotypes.numbered or {}
    names = [numbered.get(name, name) for name in variants["chromosome"]]
    return variants.replace_column(0, pl.Series("chromosome", names, pl.String))


def pattern_of(effects: Floats, counts: Ints) -> str:
    """The mode of inheritance that correlates best, over people, with three genotypes' effects."""
    if not effects.any():
        return "none"
    if effects[1] == effects[2]:  # the homozygotes were too few to have an effect of their own
        return "additive or dominant"
    if abs(effects @ [1, -2, 1]) < 1e-9 * np.ptp(effects) and counts[1] < counts[2]:
        return "unknown"  # the heterozygotes were too few, as among inbred lines, and lie midway
    shapes = np.array([*_PATTERNS.values(), effects], np.float64)
    shapes -= (shapes @ counts / counts.sum())[:, None]
    products = shapes * counts @ shapes.T
    fits = np.abs(products[-1, :-1]) / np.sqrt(np.maximum(products.diagonal()[:-1], 1e-12))
    return list(_PATTERNS)[np.argmax(fits >= fits.max() * (1 - 1e-9))]


class _Found(NamedTuple):
    place: int = -1
    swapped: bool = False
    flipped: bool = False
    palindrome: bool = False
    seen: bool = False


def _align(panel: Panel, cohort: Genotypes) -> tuple[Ints, Bools, str, int]:
    """Each SNP's place in the cohort or -1, whether the cohort counts its a2, a summary, and how
    many A/T and C/G SNPs were placed.

    SNPs match by ID, or else by position; the alleles must agree, on either strand. The letters of
    an A/T or C/G SNP cannot show its strand. Two things can: the cohort's other SNPs, the markers
    among them, if all lie on one strand; and the allele's frequency, if far from a half. Such a SNP
    is used when one of them tells and the other does not contradict it.
    """
    found = _look_up(pl.concat([panel.variants, panel.markers]), cohort)
    own = np.array(found, np.int64).reshape(-1, 5)[: len(panel.variants)].T
    places, (swapped, flipped, palindrome, seen) = own[0], own[1:] > 0
    ambiguous = np.flatnonzero(palindrome)
    if len(ambiguous):
        flips = [one.flipped for one in found if one.place >= 0 and not one.palindrome]
        share = sum(flips) / max(len(flips), 1)
        by_others = int(share <= _STRAY_FLIPS) - int(share >= 1 - _STRAY_FLIPS)
        counts = cohort.design.keep(places[ambiguous]).genotype_counts
        theirs = (allele_frequencies(counts) - 0.5) * np.where(swapped[ambiguous], -1, 1)
        ours = allele_frequencies(panel.counts[ambiguous]) - 0.5
        informative = np.minimum(np.abs(ours), np.abs(theirs)) >= 0.5 - _STRAND_MAF
        informative &= call_rates(counts) * len(cohort) >= _STRAND_PEOPLE
        strand = by_others + np.where(informative, np.sign(ours * theirs), 0)
        flipped[ambiguous] = strand < 0
        swapped[ambiguous] ^= strand < 0
        places[ambiguous[strand == 0]] = -1
    placed = places >= 0
    outcomes = {
        "as in the model": placed & ~flipped & ~swapped,
        "with swapped alleles": placed & ~flipped & swapped,
        "on the other strand": placed & flipped,
        "absent": ~seen,
        "with other alleles": ~placed & seen & ~palindrome,
        "A/T or C/G with no telling the strand": ~placed & palindrome,
    }
    parts = [f"{which.sum():,} {words}" for words, which in outcomes.items() if which.any()]
    summary = f"Of the model's {len(places):,} SNPs: {', '.join(parts)}"
    return places, swapped, summary, int(np.sum(placed & palindrome))


def _look_up(wanted: pl.DataFrame, genotypes: Genotypes) -> list[_Found]:
    cohort = genotypes.variants
    positions = wanted["position"].filter(wanted["position"] > 0)
    near = cohort["id"].is_in(wanted["id"].implode()) | cohort["position"].is_in(
        positions.implode()
    )
    places = near.arg_true()
    rows = cohort[places]
    numbered = genotypes.numbered
    ours = chromosome_names(wanted["chromosome"], numbered)
    theirs = chromosome_names(rows["chromosome"], numbered)
    by_id, by_site = defaultdict(list), defaultdict(list)
    for place, (chromosome, name, position, a1, a2) in zip(places, rows.iter_rows(), strict=True):
        by_id[name].append((theirs[chromosome], (place, a1.upper(), a2.upper())))
        if position > 0:
            by_site[theirs[chromosome], position].append(by_id[name][0][1])
    found, indels = list[_Found](), {}
    for chromosome, name, position, a1, a2 in wanted.iter_rows():
        own = ours[chromosome]
        named = [snp for other, snp in by_id[name] if own == other or "0" in (own, other)]
        one = _best(a1.upper(), a2.upper(), [*named, *by_site[own, position]])
        if one.swapped and len(a1) != len(a2):
            indels[len(found)] = any(one.place == place for place, _, _ in named)
        found.append(one)
    # A>AT and AT>A are an insertion and a deletion. They are one variant only under one ID, in a
    # file that swaps other alleles too, as plink 1.9 does.
    swaps = sum(one.swapped for one in found) > len(indels)
    return [
        one if indels.get(i, True) and (swaps or i not in indels) else _Found()
        for i, one in enumerate(found)
    ]


def _best(a1: str, a2: str, candidates: list[tuple[int, str, str]]) -> _Found:
    """The first candidate that has these alleles; failing that, their complements."""
    other = _COMPLEMENT.get(a1), _COMPLEMENT.get(a2)
    palindrome = other == (a2, a1)
    # Every candidate is tried as it stands first: A/AT and AT/A may both be listed at one site.
    for flipped, swapped, (first, second) in (
        (False, False, (a1, a2)),
        (False, True, (a2, a1)),
        (True, False, other),
        (True, True, other[::-1]),
    ):
        for place, b1, b2 in candidates:
            if first and second and b1 in (first, *_UNSEEN) and b2 in (second, *_UNSEEN):
                return _Found(place, swapped, flipped, palindrome, True)
    return _Found(seen=bool(candidates))


def linkage_partners(genotypes: Genotypes, columns: Ints) -> tuple[str, ...]:
    """Each SNP's closest partners on its chromosome, with r²: "rs1 (1.00), rs2 (0.93)"."""
    design, stored = genotypes.design, genotypes.stored_variants
    partners = []
    for column in columns:
        near = np.arange(max(column - WINDOW, 0), min(column + WINDOW + 1, design.n_columns))
        variants = take_rows(stored, design.snps[near])
        chromosomes = variants["chromosome"]
        beside = (chromosomes == chromosomes[int(column - near[0])]).to_numpy() & (near != column)
        r2 = np.where(beside, squared_correlations(design.counts([column], near)), 0)
        close = np.argsort(-r2.round(9), kind="stable")[: np.sum(r2 >= MIN_R2)].tolist()
        words = [f"{variants['id'][j]} ({r2[j]:.2f})" for j in close[:_MOST_LISTED]]
        if len(close) > _MOST_LISTED:
            words.append(f"{len(close) - _MOST_LISTED} more")
        partners.append(", ".join(words))
    return tuple(partners)


def squared_correlations(counts: Floats) -> Floats:
    """r² of allele counts among people called at both SNPs, from one SNP's pair counts."""
    tables = counts.reshape(LEVELS, -1, LEVELS)[:MISSING, :, :MISSING]
    powers = np.arange(3.0) ** np.arange(3)[:, None]
    moments = np.einsum("au,ujv,bv->abj", powers, tables, powers, optimize=True)
    n, x, y = moments[0, 0], moments[1, 0], moments[0, 1]
    spread = (n * moments[2, 0] - x**2) * (n * moments[0, 2] - y**2)
    r2: Floats = (n * moments[1, 1] - x * y) ** 2 / np.maximum(spread, 1)
    return r2
