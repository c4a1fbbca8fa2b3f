"""A study: the people, SNPs, trait and covariates that an analysis keeps, and why the rest went."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from hgr.core.arrays import Array, Bools, Floats, Ints
from hgr.core.frames import Labels, Numbers, Values, as_table, find_name, read_column
from hgr.errors import InputError
from hgr.genome.components import principal_components
from hgr.genome.covariates import (
    Term,
    fit_terms,
    independent_columns,
    is_known,
    rows_of,
    term_matrix,
)
from hgr.genome.genotypes import Genotypes
from hgr.genome.packed import PackedDesign
from hgr.genome.people import MISSING_CODE, columns_by_id, has_ids
from hgr.genome.quality import on_sex_chromosomes, person_call_rates, snp_faults

if TYPE_CHECKING:
    from hgr.genome.panel import Panel

MAX_CLASSES = 50
SEX_TERM = "SEX (for X and Y)"
PC_TERM = "genotype PC"


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """Complete cases and usable SNPs. `rows` and `columns` say which of the original they are."""

    genotypes: Genotypes
    rows: Ints
    columns: Ints
    target: Values
    target_name: str
    covariates: Floats  # [person, term] of full rank, with no intercept
    terms: tuple[Term, ...]
    sex_linked: Bools  # for each kept SNP
    all_counts: Ints  # [original SNP, level] among the kept people
    faults: Array  # for each original SNP, its index in `reasons`; 0 if kept
    reasons: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def design(self) -> PackedDesign:
        return self.genotypes.design

    @property
    def covariate_names(self) -> tuple[str, ...]:
        return tuple(term.name for term in self.terms)

    def panel(self, columns: ArrayLike, partners: bool = False) -> "Panel":
        """What a model must remember of these SNPs to score another cohort."""
        from hgr.genome.panel import Panel

        return Panel.of(self, np.asarray(columns, np.int64), partners)


def prepare(genotypes: Genotypes, target: Any = None, covariates: Any = None) -> Study:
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
    kept = genotypes.take(rows) if len(rows) < len(genotypes) else genotypes
    trait = rows_of(trait, rows)
    outcomes = outcome_matrix(trait, name)
    columns = {key: rows_of(values, rows) for key, values in columns.items()}
    terms = fit_terms(columns, len(rows))

    sex_linked = on_sex_chromosomes(kept) & rules.adjust_sex
    faults, reasons = snp_faults(kept, sex_linked)
    snps = np.flatnonzero(faults == 0)
    tallies = zip(np.bincount(faults, minlength=len(reasons))[1:], reasons[1:], strict=True)
    dropped = [f"{count:,} SNPs dropped: {reason}." for count, reason in tallies if count]
    if not len(snps):
        raise InputError(
            f"No SNP is left to analyse among {len(rows):,} people; {' '.join(dropped)}"
        )

    added: dict[str, Values] = {
        f"{PC_TERM}{i + 1}": Numbers(scores)
        for i, scores in enumerate(principal_components(kept, rules.pcs).T)
    }
    if sex_linked[snps].any():
        added[SEX_TERM] = sex_labels(kept)
    terms += fit_terms(added, len(rows))
    terms, matrix = _useful_terms(terms, columns | added, outcomes, name, notes)

    notes += dropped
    if any(term.column == SEX_TERM for term in terms):
        notes.append(f"Adjusted for sex, since {sex_linked[snps].sum():,} SNPs lie on X or Y.")
    notes.append(
        f"Kept {len(rows):,} of {len(genotypes):,} people and {len(snps):,} of "
        f"{len(faults):,} SNPs."
    )
    return Study(
        kept[:, snps], rows, snps, trait, name, matrix, tuple(terms), sex_linked[snps],
        kept.design.level_counts, faults, tuple(reasons), tuple(notes),
    )  # fmt: skip


def sex_labels(genotypes: Genotypes) -> Labels:
    codes = genotypes.people["SEX"].fill_null(0).to_numpy().astype(np.int64)
    return Labels(codes, ["unknown", "male", "female"])


def covariate_columns(genotypes: Genotypes, covariates: Any) -> dict[str, Values]:
    """Covariates given as names in `genotypes.people`, as a file or a frame with an IID column, or
    as an array or frame with a row for each person."""
    people = genotypes.people
    if isinstance(covariates, str) and not os.path.isfile(covariates):  # noqa: PTH113
        covariates = [covariates]
    if isinstance(covariates, list | tuple) and all(isinstance(c, str) for c in covariates):
        names = [find_name(name, people.columns) for name in covariates]
        return {name: read_column(people[name], name) for name in names}
    if not isinstance(covariates, str | os.PathLike):
        flat = not isinstance(covariates, dict) and np.ndim(covariates) == 1
        covariates = as_table({"x0": covariates} if flat else covariates)
    if isinstance(covariates, str | os.PathLike) or has_ids(covariates):
        covariates = as_table(columns_by_id(people, covariates, "covariates")[0])
    if covariates.n_rows != len(people) and covariates.names:
        raise InputError(
            f"The covariates have {covariates.n_rows:,} rows for {len(people):,} people: give one "
            "row a person, or an IID column."
        )
    return {name: covariates.column(name) for name in covariates.names}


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


def _trait(genotypes: Genotypes, target: Any, notes: list[str]) -> tuple[str, Values]:
    people = genotypes.people
    if target is None:
        target = _only_phenotype(genotypes)
    if not isinstance(target, str):
        return _given_trait(people, target)
    name = find_name(target, people.columns)
    trait = read_column(people[name], name)
    if isinstance(trait, Numbers) and _holds_only(trait, (0, 1, 2)) and 2 in trait.values:
        if 1 in trait.values and (zeros := np.sum(trait.values == 0)):
            notes.append(
                f"{name!r} is read as 1 control and 2 case, so its {zeros:,} zeros are missing; "
                "if it is a count, add 1 to it."
            )
            trait = Numbers(np.where(trait.values == 0, np.nan, trait.values))
    return name, trait


def _only_phenotype(genotypes: Genotypes) -> str:
    names = [name for name in genotypes.trait_names if genotypes.people[name].count()]
    if not names:
        raise InputError("These genotypes come with no phenotype: give a file with --pheno.")
    if len(names) > 1:
        listed = ", ".join(map(repr, names[:8])) + (" and more" if len(names) > 8 else "")
        raise InputError(f"Choose a phenotype with --target: there are {listed}.")
    return names[0]


def _given_trait(people: pl.DataFrame, target: Any) -> tuple[str, Values]:
    name = str(getattr(target, "name", None) or "target")
    index = getattr(target, "index", None)
    if getattr(index, "inferred_type", None) == "string" and index.isin(people["IID"]).any():
        # A pandas Series indexed by ID would be wrong by position.
        target = columns_by_id(people, {"IID": index.to_list(), "y": target}, "phenotypes")[0]["y"]
    trait = read_column(target, name)
    if len(trait) != len(people):
        raise InputError(f"The target has {len(trait):,} values for {len(people):,} people.")
    if isinstance(trait, Numbers) and _holds_only(trait, (MISSING_CODE, 0, 1, 2)):
        trait = Numbers(np.where(trait.values == MISSING_CODE, np.nan, trait.values))
    return name, trait


def _holds_only(trait: Numbers, codes: tuple[int, ...]) -> bool:
    return bool(np.all(np.isin(trait.values, codes) | np.isnan(trait.values)))


def _complete_people(
    genotypes: Genotypes, name: str, trait: Values, columns: dict[str, Values], notes: list[str]
) -> Ints:
    wanted = {f"no value for {name!r}": is_known(trait)}
    wanted |= {f"no value for the covariate {key!r}": is_known(v) for key, v in columns.items()}
    if least := genotypes.rules.min_person_call_rate:
        wanted[f"under {100 * least:g}% of SNPs called"] = person_call_rates(genotypes) >= least
    kept = np.ones(len(genotypes), np.bool_)
    for reason, passes in wanted.items():
        if lost := np.sum(kept & ~passes):
            notes.append(f"{lost:,} people dropped: {reason}.")
        kept &= passes
        if kept.sum() < 4:
            raise InputError(f"Only {kept.sum()} people are left without those with {reason}.")
    return np.flatnonzero(kept)


def _useful_terms(
    terms: list[Term], columns: dict[str, Values], outcomes: Floats, name: str, notes: list[str]
) -> tuple[list[Term], Floats]:
    """Without terms that repeat others, and without the added sex when the trait is sex itself."""
    matrix = term_matrix(terms, columns, len(outcomes))
    if not terms:
        return terms, matrix
    for_sex = np.array([term.column == SEX_TERM for term in terms])
    independent = independent_columns(np.hstack([matrix, outcomes]))
    useful = independent[: len(terms)]
    if not independent[len(terms) :].any():
        useful &= ~for_sex
        if not independent_columns(np.hstack([matrix[:, useful], outcomes]))[useful.sum() :].any():
            raise InputError(
                f"The covariates explain all of {name!r}, so nothing is left for SNPs."
            )
    if idle := [term.name for term, gone in zip(terms, ~useful & ~for_sex, strict=True) if gone]:
        listed = ", ".join(map(repr, idle[:5])) + (" and more" if len(idle) > 5 else "")
        notes.append(f"Covariates left out, as constant or implied by the others: {listed}.")
    return [term for term, use in zip(terms, useful, strict=True) if use], matrix[:, useful]
