"""A study: the people, SNPs, trait and covariates that an analysis keeps, and why the rest went."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from hgr.base.arrays import Array, Bools, Floats, Ints
from hgr.base.state import check
from hgr.base.text import listed
from hgr.base.threads import one_blas_thread
from hgr.core.covariates import Covariates, CovariatesLike, covariate_names, covariate_table
from hgr.core.frames import Name, Table, as_table, find_name, read_target
from hgr.core.values import Labels, Numbers, Values, Vector, read_column
from hgr.errors import InputError
from hgr.genome.filters import fails_hardy_weinberg
from hgr.genome.genotypes import Genotypes
from hgr.genome.kinship import Kinship
from hgr.genome.packed import (
    LEVELS,
    MISSING,
    PackedDesign,
    call_rates,
    is_rare,
    snp_contrasts,
)
from hgr.genome.people import MALE, MISSING_CODE, SEX_NAMES, columns_by_id, id_columns, in_order_of
from hgr.genome.structure import shows_structure

StudyCovariates = CovariatesLike | os.PathLike[str]
MAX_TERMS = 1000
# The covariates that a study adds by itself.
SEX_TERM = "SEX (for X and Y)"
PC_TERM = "genotype PC"
_CODES = (MISSING_CODE, 0, 1, 2)
MAX_CLASSES = 50
MAX_UNKNOWN_SEX = 0.05  # past this share of people, X and Y are dropped instead of them


@dataclass(frozen=True, eq=False)
class Adjustment:
    """Covariates as a matrix of full rank: the terms `used` of those that `coding` makes."""

    coding: Covariates
    used: Ints

    @classmethod
    def fit(cls, columns: Mapping[str, Values], n_rows: int) -> Self:
        """From complete columns. Every term is used that a constant and those before it leave."""
        table = _table(columns, n_rows)
        coding = Covariates.fit(table, {}, None)
        widths = {c.name: max(c.size - 1, 1) for c in coding.schema}
        if sum(widths.values()) > min(MAX_TERMS, n_rows - 4):
            raise InputError(
                f"The covariates take {sum(widths.values()):,} columns, too many for {n_rows:,} "
                f"people (the limit is {MAX_TERMS:,}): name fewer with --covariates, starting by "
                f"leaving out {max(widths, key=widths.__getitem__)!r}."
            )
        return cls(coding, np.flatnonzero(independent_columns(coding.terms(table))))

    @property
    def names(self) -> tuple[str, ...]:
        """The covariate behind each term that is used."""
        owners = np.searchsorted(self.coding.schema.offsets, self.used, "right") - 1
        return tuple(self.coding.names[owner] for owner in owners)

    def matrix(self, columns: Mapping[str, Values], n_rows: int) -> Floats:
        """Values [person, term]. An absent column, a missing value or a new label is average."""
        unknown = Labels(np.full(n_rows, -1), [])
        filled = {name: columns.get(name, unknown) for name in self.coding.names}
        return self.coding.terms(_table(filled, n_rows))[:, self.used]

    def validate(self) -> None:
        known = (self.used >= 0) & (self.used < len(self.coding.means))
        check(self.used.ndim == 1 and known.all(), "the terms in use are not among the covariates")


def covariate_columns(genotypes: Genotypes, given: StudyCovariates) -> dict[str, Values]:
    """Covariates given as names in `genotypes.people`, as a file or a frame with an IID column, or
    as an array or frame with a row for each person."""
    people = genotypes.people
    covariates: Any = given
    is_file = isinstance(covariates, os.PathLike) or (
        isinstance(covariates, str) and covariates not in people and Path(covariates).is_file()
    )
    if not is_file and (wanted := covariate_names(covariates, len(people))) is not None:
        names = [find_name(name, people.columns) for name in wanted]
        return {name: read_column(people[name], name) for name in names}
    covariates = in_order_of(people, covariates)
    is_table = isinstance(covariates, Mapping) or np.ndim(covariates) == 2
    if is_file or (is_table and id_columns(as_table(covariates).names)):
        covariates = columns_by_id(people, covariates, "covariates")[0]
    table = covariate_table(covariates, as_table(people))
    return {name: table.column(name) for name in table.names}


def component_columns(scores: Floats) -> dict[str, Values]:
    return {f"{PC_TERM}{i + 1}": Numbers(column) for i, column in enumerate(scores.T)}


def is_known(values: Values) -> Bools:
    return np.isfinite(values.values) if isinstance(values, Numbers) else values.present


def sex_labels(genotypes: Genotypes) -> Labels:
    codes = np.nan_to_num(genotypes.people["SEX"].to_numpy()).astype(np.int64)
    return Labels(codes - MALE, ["male", "female"])


def independent_columns(matrix: Floats) -> Bools:
    """Which columns add something to a constant and to the columns before them."""
    centred = matrix - matrix.mean(axis=0)
    lengths = np.linalg.norm(centred, axis=0)
    varies = lengths > 1e-12 * np.linalg.norm(matrix, axis=0)
    unit = centred / np.where(varies, lengths, np.inf)
    left = unit.T @ unit
    kept = np.zeros(len(left), np.bool_)
    for j in range(len(left)):
        if left[j, j] > 1e-9:
            kept[j] = True
            left[j:, j:] -= np.outer(left[j:, j], left[j, j:] / left[j, j])
    return kept


def _table(columns: Mapping[str, Values], n_rows: int) -> Table:
    return Table(tuple(columns), n_rows, list(columns.values()).__getitem__)


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """Complete cases and usable SNPs. `rows` and `columns` say which of the original they are."""

    genotypes: Genotypes
    rows: Ints
    columns: Ints
    target: Values
    target_name: str
    covariates: Floats  # [person, term] of full rank, with no intercept
    adjustment: Adjustment
    sex_linked: Bools  # for each kept SNP
    all_counts: Ints  # [original SNP, level] among the kept people
    faults: Array  # for each original SNP, its index in `reasons`; 0 if kept
    reasons: tuple[str, ...]
    notes: tuple[str, ...]
    people: Genotypes  # the kept people at all the original SNPs
    kinship: Kinship | None  # where a mixed model is used
    mixed_notes: tuple[str, ...]  # those of the notes that say so
    # For each set of people that a selection has been fitted to: the mixed model's -log10 p, and
    # the SNPs that pass only beside the leads.
    evidence: dict[bytes, tuple[Floats, Ints]] = field(default_factory=dict)

    @property
    def design(self) -> PackedDesign:
        return self.genotypes.design

    @property
    def plain_notes(self) -> tuple[str, ...]:
        """The notes of a method that uses the kinship only to find families."""
        return tuple(note for note in self.notes if note not in self.mixed_notes)


@one_blas_thread()
def make_study(
    genotypes: Genotypes, target: Name | Vector | None = None, covariates: StudyCovariates = None
) -> Study:
    """Apply the genotypes' rules for one trait.

    `target` is a column of `genotypes.people` or one value a person; by default the only phenotype.
    `covariates` are as for `covariate_columns`; by default those read with the genotypes.
    """
    notes, rules = list(genotypes.notes), genotypes.rules
    name, trait = _trait(genotypes, target, notes)
    if covariates is None:
        covariates = [other for other in genotypes.covariate_names if other != name]
    columns = covariate_columns(genotypes, covariates)

    rows = _complete_people(genotypes, name, trait, columns, notes)
    kept = _kept_people(genotypes, rows)
    trait = trait.take(rows)
    outcomes = outcome_matrix(trait, name)
    columns = {key: values.take(rows) for key, values in columns.items()}

    sex_linked = kept.on_chromosomes() & rules.adjust_sex
    faults, reasons = snp_faults(kept, sex_linked)
    snps = np.flatnonzero(faults == 0)
    tallies = zip(np.bincount(faults, minlength=len(reasons))[1:], reasons[1:], strict=True)
    dropped = [f"{count:,} SNPs dropped: {reason}." for count, reason in tallies if count]
    if not len(snps):
        raise InputError(
            f"No SNP is left to analyse among {len(rows):,} people. {' '.join(dropped)}".strip()
        )

    added = component_columns(kept.components.scores)
    if sex_linked[snps].any():
        added[SEX_TERM] = sex_labels(kept)
    adjustment, matrix = _adjust(columns | added, outcomes, name, notes)

    notes += dropped
    if named := [key for key in columns if key in adjustment.names]:
        notes.append(f"Adjusted for {listed(named)}.")
    if rules.pcs:
        notes.append(f"Adjusted for {rules.pcs} principal components of the genotypes.")
    if SEX_TERM in adjustment.names:
        notes.append(f"Adjusted for sex, since {sex_linked[snps].sum():,} SNPs lie on X or Y.")
    kinship, mixed_notes = _kinship(kept, outcomes, matrix)
    notes += mixed_notes
    notes.append(
        f"Kept {len(rows):,} of {len(genotypes):,} people and {len(snps):,} of "
        f"{len(faults):,} SNPs."
    )
    return Study(
        kept[:, snps], rows, snps, trait, name, matrix, adjustment, sex_linked[snps],
        kept.design.expected_counts, faults, tuple(reasons), tuple(notes), kept, kinship,
        mixed_notes,
    )  # fmt: skip


def outcome_matrix(trait: Values, name: str) -> Floats:
    """A complete trait as one column of numbers, or as an indicator for each class but the first.

    Numbers with two values are two classes.
    """
    if isinstance(trait, Numbers):
        values = trait.values
        low, high = values.min(), values.max()
        two_valued = np.all((values == low) | (values == high))
        outcomes = (values > low if two_valued else values)[:, None].astype(np.float64)
    else:
        seen = np.flatnonzero(np.bincount(trait.index))
        if len(seen) > min(MAX_CLASSES, max(len(trait) // 2, 2)):
            raise InputError(
                f"The trait {name!r} has {len(seen):,} different labels, too many for "
                f"{len(trait):,} people (the limit is {MAX_CLASSES})."
            )
        outcomes = (trait.index[:, None] == seen[1:]).astype(np.float64)
    if not outcomes.size or not np.ptp(outcomes):
        raise InputError(f"The trait {name!r} is the same in all {len(trait):,} people kept.")
    return outcomes


def _trait(
    genotypes: Genotypes, target: Name | Vector | None, notes: list[str]
) -> tuple[str, Values]:
    people = as_table(genotypes.people)
    given = _only_phenotype(genotypes) if target is None else in_order_of(genotypes.people, target)
    name, trait = read_target(people, given, "people")
    if not isinstance(trait, Numbers) or not np.isin(trait.values[trait.present], _CODES).all():
        return name, trait
    codes = np.nan_to_num(trait.values, nan=-1).clip(min=-1).astype(np.int64)
    zeros, ones, twos = np.bincount(codes + 1, minlength=4)[1:]
    if zeros and ones and twos:
        # PLINK's convention belongs to a study's own phenotypes, whether named or passed as values.
        own = map(genotypes.people.get_column, genotypes.trait_names)
        if not any(c.dtype.is_numeric() and np.array_equal(c.fill_null(-1), codes) for c in own):
            return name, Numbers(np.where(codes < 0, np.nan, trait.values))
        notes.append(
            f"{name!r} is read as 1 control and 2 case, so its {zeros:,} zeros are missing; "
            "if it is a count, add 1 to it."
        )
        codes[codes == 0] = -1
    return name, Labels(codes, [0, 1, 2])


def _only_phenotype(genotypes: Genotypes) -> str:
    names = [name for name in genotypes.trait_names if name.casefold() not in SEX_NAMES]
    names = [name for name in names if genotypes.people[name].count()]
    if not names:
        raise InputError("These genotypes come with no phenotype: give a file with --pheno.")
    if len(names) > 1:
        raise InputError(f"Choose a phenotype with --target: there are {listed(names)}.")
    return names[0]


def _complete_people(
    genotypes: Genotypes, name: str, trait: Values, columns: dict[str, Values], notes: list[str]
) -> Ints:
    wanted = {f"no value for {name!r}": is_known(trait)}
    wanted |= {f"no value for the covariate {key!r}": is_known(v) for key, v in columns.items()}
    if least := genotypes.rules.min_person_call_rate:
        wanted[f"under {100 * least:g}% of SNPs called"] = person_call_rates(genotypes) >= least
    sexed = is_known(sex_labels(genotypes))
    complete = np.logical_and.reduce(list(wanted.values()))
    few_unsexed = 0 < np.sum(complete & ~sexed) <= MAX_UNKNOWN_SEX * complete.sum()
    if few_unsexed and genotypes.rules.adjust_sex and genotypes.on_chromosomes().any():
        wanted["no known sex, which X and Y need"] = sexed
    kept = np.ones(len(genotypes), np.bool_)
    for reason, passes in wanted.items():
        if lost := np.sum(kept & ~passes):
            notes.append(f"{lost:,} people dropped: {reason}.")
        kept &= passes
        if kept.sum() < 4:
            raise InputError(f"Dropping the people with {reason} leaves {kept.sum()}, too few.")
    return np.flatnonzero(kept)


def _kept_people(genotypes: Genotypes, rows: Ints) -> Genotypes:
    if len(rows) == len(genotypes):
        return genotypes
    kept = genotypes.last_analysis.get(rows.tobytes())
    if kept is None:
        genotypes.last_analysis.clear()
        kept = genotypes.last_analysis[rows.tobytes()] = genotypes.take(rows)
    return kept


def _kinship(
    kept: Genotypes, outcomes: Floats, covariates: Floats
) -> tuple[Kinship | None, tuple[str, ...]]:
    """The people's kinship and notes on it, if the rules or the data call for a mixed model."""
    asked, background = kept.rules.mixed, kept.background
    if asked is False or not (asked or shows_structure(background, outcomes, covariates)):
        return None, ()
    kinship = background.kinship
    why = "As asked," if asked else "The genotypes show relatives or population structure, so"
    part = "stretch of the chromosome" if background.is_cut else "chromosome"
    note = (
        f"{why} a mixed model is used, with a kinship from {kinship.n_snps:,} SNPs that leaves "
        f"out each {part} in turn."
    )
    advice = "It has more power with the whole genome: give all the files, and use --chr."
    mapped = kept.stored_chromosomes[0] != ["0"]
    return kinship, (note, *[advice] * (background.is_cut and mapped))


def _adjust(
    columns: dict[str, Values], outcomes: Floats, name: str, notes: list[str]
) -> tuple[Adjustment, Floats]:
    """The covariates' matrix, without the added sex when the trait is sex itself."""
    adjustment = Adjustment.fit(columns, len(outcomes))
    matrix = adjustment.matrix(columns, len(outcomes))
    if not independent_columns(np.hstack([matrix, outcomes]))[matrix.shape[1] :].any():
        if SEX_TERM not in columns:
            raise InputError(f"The covariates explain all of {name!r}: nothing is left for SNPs.")
        others = {key: values for key, values in columns.items() if key != SEX_TERM}
        return _adjust(others, outcomes, name, notes)
    if idle := [key for key in columns if key not in {*adjustment.names, SEX_TERM}]:
        notes.append(f"Covariates left out, as constant or implied by others: {listed(idle)}.")
    return adjustment, matrix


def person_call_rates(genotypes: Genotypes) -> Floats:
    """Each person's share of called SNPs. Y is left out, since females have none."""
    design = genotypes.design
    counted = ~genotypes.on_chromosomes(("Y", "W"))
    incomplete = np.flatnonzero(counted & design.has_missing)
    is_missing = np.tile(np.arange(LEVELS) == MISSING, len(incomplete)).astype(np.float64)
    rates: Floats = 1 - design.scores(is_missing[:, None], incomplete)[:, 0] / max(counted.sum(), 1)
    return rates


def snp_faults(genotypes: Genotypes, sex_linked: Bools) -> tuple[Array, list[str]]:
    """Why each SNP is dropped, as an index into the reasons: the first that applies, or 0."""
    rules, design = genotypes.rules, genotypes.design
    counts, sex = design.expected_counts, genotypes.people["SEX"]
    rates = call_rates(counts)
    if sex_linked.any() and (males := int((sex == MALE).sum())):
        rates[genotypes.on_chromosomes(("Y",))] *= len(sex) / males
    unknown = sex.null_count()
    faults = {
        f"on X or Y while {unknown:,} people have no known sex (give a SEX column, or --no-sex)": (
            sex_linked & (unknown > 0)
        ),
        f"called in under {100 * rules.min_call_rate:g}% of people": rates < rules.min_call_rate,
        f"minor allele frequency under {rules.min_maf:g}": is_rare(counts, rules.min_maf),
        f"out of Hardy-Weinberg proportions at p < {rules.min_hardy_weinberg:g}": (
            fails_hardy_weinberg(genotypes)
        ),
        f"fewer than {rules.min_count:,} people outside the commonest genotype": (
            ~snp_contrasts(counts, rules.min_count).any(axis=(1, 2))
            if design.has_dosages
            else design.sizes == 0
        ),
    }
    first = np.zeros(design.n_columns, np.uint8)
    for code, applies in reversed(list(enumerate(faults.values(), 1))):
        first[applies] = code
    return first, ["", *faults]
