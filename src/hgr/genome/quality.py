"""Filters on SNPs and people, and which SNPs lie on the sex chromosomes."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from hgr.base.arrays import Array, Bools, Floats, Ints
from hgr.genome.packed import LEVELS, MISSING

if TYPE_CHECKING:
    from hgr.genome.genotypes import Genotypes

MALE, FEMALE = 1, 2
_LAST_HUMAN_CODE = 26  # PLINK numbers X, Y, XY and MT from 23


def allele_frequencies(counts: Ints) -> Floats:
    """The frequency of A1 among the calls, from counts [SNP, level]; NaN without calls."""
    called = counts[:, 0] + counts[:, 1] + counts[:, 2]
    with np.errstate(invalid="ignore"):
        frequencies: Floats = (counts[:, 1] + 2 * counts[:, 2]) / (2 * called)
    return frequencies


def call_rates(counts: Ints) -> Floats:
    people = int(counts[:1].sum())
    rates: Floats = (people - counts[:, MISSING]) / max(people, 1)
    return rates


def chromosome_names(chromosomes: pl.Series) -> dict[str, str]:
    """Each spelling's plain name: chr7 is 7, and 23 is X unless the species has more autosomes."""
    plain = {name: name.upper().removeprefix("CHR") for name in chromosomes.unique()}
    numbers = [int(name) for name in plain.values() if name.isdecimal()]
    human = "X" not in plain.values() and max(numbers, default=0) <= _LAST_HUMAN_CODE
    codes = {"23": "X", "24": "Y", "25": "XY", "26": "MT"} if human else {}
    return {given: (codes | {"M": "MT"}).get(name, name) for given, name in plain.items()}


def on_sex_chromosomes(
    genotypes: "Genotypes", kinds: tuple[str, ...] = ("X", "Y", "Z", "W")
) -> Bools:
    """Which SNPs lie on these chromosomes."""
    runs = genotypes.stored_variants["chromosome"].rle().struct.unnest()
    wanted = [given for given, name in chromosome_names(runs["value"]).items() if name in kinds]
    stored = np.repeat(np.isin(runs["value"].to_numpy(), wanted), runs["len"].to_numpy())
    flags: Bools = stored[genotypes.design.snps]
    return flags


def person_call_rates(genotypes: "Genotypes") -> Floats:
    """Each person's share of called SNPs. Y is left out, since females have none."""
    design = genotypes.design
    counted = ~on_sex_chromosomes(genotypes, ("Y", "W"))
    gapped = np.flatnonzero(counted & design.has_gaps)
    is_gap = np.tile(np.arange(LEVELS) == MISSING, len(gapped)).astype(np.float64)
    rates: Floats = 1 - design.scores(is_gap[:, None], gapped)[:, 0] / max(counted.sum(), 1)
    return rates


def snp_faults(genotypes: "Genotypes", sex_linked: Bools) -> tuple[Array, list[str]]:
    """Why each SNP is dropped, as an index into the reasons: the first that applies, or 0."""
    rules, design = genotypes.rules, genotypes.design
    counts, sex = design.level_counts, genotypes.people["SEX"]
    rates = call_rates(counts)
    if sex_linked.any() and (males := int((sex == MALE).sum())):
        rates[on_sex_chromosomes(genotypes, ("Y",))] *= len(sex) / males
    unknown = sex.null_count()
    faults = {
        f"on X or Y while {unknown:,} people have no known sex (give a SEX column, or --no-sex)": (
            sex_linked & (unknown > 0)
        ),
        f"called in under {100 * rules.min_call_rate:g}% of people": rates < rules.min_call_rate,
        f"minor allele frequency under {rules.min_maf:g}": (
            np.abs(allele_frequencies(counts) - 0.5) > 0.5 - rules.min_maf + 1e-12
        ),
        f"fewer than {rules.min_count:,} people outside the commonest genotype": design.sizes == 0,
    }
    first = np.zeros(design.n_columns, np.uint8)
    for code, applies in reversed(list(enumerate(faults.values(), 1))):
        first[applies] = code
    return first, ["", *faults]
