"""What a model remembers of its SNPs: enough to describe them and to find them in a new cohort."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress, islice
from typing import Annotated, Self

import numpy as np
import polars as pl

from hgr.base.arrays import Bools, Floats, Ints
from hgr.base.fork import check_polars_threads
from hgr.base.state import check, is_finite
from hgr.base.text import listed
from hgr.core.frames import take_rows
from hgr.core.values import Values
from hgr.errors import InputError, UnseenLevelWarning
from hgr.genome.alignment import Alignment, align
from hgr.genome.genotypes import VARIANT_SCHEMA, Genotypes
from hgr.genome.packed import COPIES, LEVELS, MISSING, PackedDesign, allele_frequencies
from hgr.genome.patterns import patterns_of
from hgr.genome.study import (
    PC_TERM,
    SEX_TERM,
    Adjustment,
    Study,
    StudyCovariates,
    component_columns,
    covariate_columns,
    is_known,
    sex_labels,
)

Variants = Annotated[pl.DataFrame, VARIANT_SCHEMA]
MIN_MATCHED = 0.5
_N_MARKERS = 200
_SWAP = np.array([2, 1, 0, MISSING], np.uint8)
_GENOTYPES = ("major/major", "major/minor", "minor/minor")
_MOST_LISTED = 10


@dataclass(frozen=True, eq=False)
class Ancestry:
    """The principal components as `loadings` [SNP, component] for a copy of a1."""

    variants: Variants
    frequencies: Floats
    loadings: Floats

    def project(self, genotypes: Genotypes) -> Floats | None:
        """Scores [person, component], or None if the cohort has too few of the SNPs."""
        found = align(self.variants, self.frequencies, genotypes)
        present = found.places >= 0
        if present.mean() < MIN_MATCHED:
            return None
        centred = np.nan_to_num(COPIES - 2 * self.frequencies[:, None])
        cohort = Cohort.of(genotypes, found, np.empty((len(genotypes), 0)))
        # The SNPs that were found stand in for the others.
        masses = self.loadings**2 * (self.frequencies * (1 - self.frequencies))[:, None]
        shares = masses[present].sum(axis=0) / masses.sum(axis=0).clip(min=1e-300)
        scores = cohort.scores(
            (centred[:, :, None] * self.loadings[:, None]).reshape(-1, len(shares))
        )
        return np.asarray(scores / shares.clip(min=0.1))

    def validate(self) -> None:
        count = len(self.variants)
        sound = count and is_finite(self.loadings, count, self.loadings.shape[-1])
        sound = sound and is_finite(self.frequencies, count)
        check(sound and not any(c.has_nulls() for c in self.variants), "bad principal components")


@dataclass(frozen=True, eq=False)
class Panel:
    """A model's SNPs and covariates. It holds nothing of any one person."""

    variants: Variants
    counts: Ints  # [SNP, level] among the people of the fit
    adjustment: Adjustment
    markers: Variants  # SNPs from all over the genome, which show another cohort's strand
    partners: tuple[str, ...] = ()  # by r², in files from before there were credible sets
    renamed: tuple[str, ...] = ()  # the IDs that were made up, which no other program knows
    ancestry: Ancestry | None = None
    credible_sets: tuple[dict[str, float], ...] = ()  # each member's chance of being the cause

    @classmethod
    def of(cls, study: Study, columns: Ints) -> Self:
        panel = cls.of_snps(study.genotypes, columns, study.adjustment)
        if not study.people.rules.pcs:
            return panel
        _, design, loadings = study.people.components
        frequencies = allele_frequencies(design.genotype_counts)
        ancestry = Ancestry(_named(study.people, design.snps), frequencies, loadings)
        return replace(panel, ancestry=ancestry)

    @classmethod
    def of_snps(cls, genotypes: Genotypes, columns: Ints, adjustment: Adjustment) -> Self:
        design, renamed = genotypes.design, genotypes.renamed
        spread, snps = design.snps[:: -(-design.n_columns // _N_MARKERS)], design.snps[columns]
        variants = _named(genotypes, snps)
        made_up = () if renamed is None else tuple(compress(variants["id"], renamed[snps]))
        counts = design.genotype_counts[columns]
        return cls(variants, counts, adjustment, _named(genotypes, spread), renamed=made_up)

    @property
    def names(self) -> list[str]:
        return self.variants["id"].to_list()

    def match(self, genotypes: Genotypes, covariates: StudyCovariates = None) -> "Cohort":
        """Line another cohort up with the model. What it lacks counts as average."""
        check_polars_threads()
        if not isinstance(genotypes, Genotypes):
            raise InputError("This model was fitted on genotypes, so it needs genotypes to score.")
        listed_snps = pl.concat([self.variants, self.markers])
        found = align(listed_snps, allele_frequencies(self.counts), genotypes)
        present = found.places >= 0
        summary = f"Of the model's {len(present):,} SNPs: {found.tally}"
        if present.sum() < MIN_MATCHED * len(present):
            raise InputError(
                f"{summary}; scoring needs at least {MIN_MATCHED:.0%} of them, found by ID "
                "or by position on the same genome build."
            )
        notes = [f"{summary}."] if len(present) else []
        if found.n_palindromes:
            notes.append(
                f"{found.n_palindromes:,} A/T or C/G SNPs took their strand from the cohort's "
                "other SNPs and from their frequency."
            )
        columns, faults = self._covariates(genotypes, covariates)
        if self.ancestry and (scores := self.ancestry.project(genotypes)) is not None:
            columns |= component_columns(scores)
            notes.append("The cohort is projected on the fit's principal components.")
        elif self.ancestry:
            faults.append(
                "The principal components count as average: the cohort lacks most of their SNPs."
            )
        elif any(name.startswith(PC_TERM) for name in self.adjustment.names):
            notes.append(
                "This file predates projection: its principal components count as average."
            )
        if not present.all():
            lost = self.variants["id"].filter(~present).to_list()
            faults.append(f"{len(lost):,} of the model's SNPs count as average: {listed(lost)}.")
        for fault in faults:
            warnings.warn(fault, UnseenLevelWarning, stacklevel=3)
        matrix = self.adjustment.matrix(columns, len(genotypes))
        return Cohort.of(genotypes, found, matrix, tuple(notes))

    def _covariates(
        self, genotypes: Genotypes, given: StudyCovariates
    ) -> tuple[dict[str, Values], list[str]]:
        """The cohort's values of the model's covariates, apart from the components."""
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
        frame["pattern"] = patterns_of(flat, counts[rows])
        if self.credible_sets or not len(counts):
            sets = pl.Series([*map(_written, self.credible_sets)], dtype=pl.String)
            frame["credible_set"] = sets.gather(rows)
        elif self.partners:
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
            and {len(self.partners), len(self.credible_sets)} <= {0, len(self.variants)}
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

    @classmethod
    def of(
        cls, genotypes: Genotypes, found: Alignment, covariates: Floats, notes: tuple[str, ...] = ()
    ) -> Self:
        design = genotypes.design.keep(found.places[found.places >= 0])
        return cls(design, found.places, found.swapped, covariates, notes)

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
    if not numbered:
        return variants
    names = [numbered.get(name, name) for name in variants["chromosome"]]
    return variants.replace_column(0, pl.Series("chromosome", names, pl.String))


def _written(members: dict[str, float]) -> str:
    """As in "rs1 (0.62), rs2 (0.35)"."""
    words = [f"{name} ({chance:.2f})" for name, chance in islice(members.items(), _MOST_LISTED)]
    return ", ".join(words + [f"{len(members) - len(words)} more"] * (len(members) > len(words)))
