"""Finding listed SNPs in a cohort, and which of their alleles it counts."""

from typing import NamedTuple

import numpy as np
import polars as pl

from hgr.base.arrays import Array, Bools, Floats, Ints
from hgr.genome.chromosomes import chromosome_names
from hgr.genome.genotypes import Genotypes
from hgr.genome.packed import allele_frequencies, call_rates

_STRAY_FLIPS = 0.01  # this share of flips still counts as one strand throughout
# A frequency tells the strand only this far from a half, and from this many people.
_STRAND_MAF, _STRAND_PEOPLE = 0.4, 50
# While so few frequencies contradict the strand of the other SNPs, one must be so many usual gaps
# out to count.
_RARE_DISSENT, _DRIFTS = 0.05, 8
# The ways in which alleles may agree, best first, and then the ways in which they may not.
_SAME, _SWAPPED, _FLIPPED, _BOTH, _OTHER, _ABSENT = range(6)


class Alignment(NamedTuple):
    places: Ints  # of each SNP in the cohort, or -1
    swapped: Bools  # the cohort counts its a2
    outcomes: dict[str, Bools]
    n_palindromes: int  # A/T and C/G SNPs that were placed

    @property
    def tally(self) -> str:
        found = self.outcomes.items()
        return ", ".join(f"{which.sum():,} {words}" for words, which in found if which.any())


def align(
    variants: pl.DataFrame, frequencies: Floats, cohort: Genotypes, same: str = "as in the model"
) -> Alignment:
    """Line up the first of `variants`, whose a1 have these `frequencies` or NaN. Any further ones
    only help to show the cohort's strand.

    SNPs match by ID, or else by position; the alleles must agree, on either strand. The letters of
    an A/T or C/G SNP cannot show its strand. Two things can: the other SNPs, if all lie on one
    strand; and the allele's frequency, if far from a half. Such a SNP is used when one of them
    tells and the other does not contradict it.
    """
    places, ways, palindrome = _look_up(variants, cohort)
    flips = ways[(places >= 0) & ~palindrome] >= _FLIPPED
    own = slice(len(frequencies))
    places, ways, palindrome = places[own], ways[own], palindrome[own]
    swapped, flipped = np.isin(ways, (_SWAPPED, _BOTH)), np.isin(ways, (_FLIPPED, _BOTH))
    if len(ambiguous := np.flatnonzero(palindrome)):
        share = flips.sum() / max(len(flips), 1)
        by_others = int(share <= _STRAY_FLIPS) - int(share >= 1 - _STRAY_FLIPS)
        counts = cohort.design.keep(places[ambiguous]).genotype_counts
        theirs = (allele_frequencies(counts) - 0.5) * np.where(swapped[ambiguous], -1, 1)
        ours = frequencies[ambiguous] - 0.5
        informative = np.minimum(np.abs(ours), np.abs(theirs)) >= 0.5 - _STRAND_MAF
        informative &= call_rates(counts) * len(cohort) >= _STRAND_PEOPLE
        dissent = np.sum(informative & (by_others * ours * theirs < 0))
        if 0 < dissent < _RARE_DISSENT * informative.sum():
            # The minor alleles show how far frequencies drift, whatever the strand.
            drift = np.sqrt(np.mean((np.abs(ours) - np.abs(theirs))[informative] ** 2))
            informative &= np.abs(ours - by_others * theirs) > _DRIFTS * drift
        strand = by_others + np.where(informative, np.sign(ours * theirs), 0)
        flipped[ambiguous] = strand < 0
        swapped[ambiguous] ^= strand < 0
        places[ambiguous[strand == 0]] = -1
    placed = places >= 0
    outcomes = {
        same: placed & ~flipped & ~swapped,
        "with swapped alleles": placed & ~flipped & swapped,
        "on the other strand": placed & flipped,
        "absent": ways == _ABSENT,
        "with other alleles": ways == _OTHER,
        "A/T or C/G with no telling the strand": ~placed & palindrome,
    }
    return Alignment(places, swapped, outcomes, int(np.sum(placed & palindrome)))


def _look_up(wanted: pl.DataFrame, genotypes: Genotypes) -> tuple[Ints, Ints, Bools]:
    """Each SNP's place or -1, the way in which its alleles agree, and whether it was found and is
    a palindrome."""
    positions, cohort = wanted["position"].filter(wanted["position"] > 0), genotypes.variants
    near = cohort["id"].is_in(wanted["id"].implode()) | cohort["position"].is_in(
        positions.implode()
    )
    candidates, cohort = near.arg_true().to_numpy(), cohort.filter(near)
    ours, theirs = _keyed(wanted, genotypes, "row"), _keyed(cohort, genotypes, "place")
    a1, a2, b1, b2 = (_hashed(side[allele]) for side in (wanted, cohort) for allele in ("a1", "a2"))
    c1, c2 = _complements(a1), _complements(a2)
    unseen = _hashed(pl.Series(["0", "."]))  # PLINK's and VCF's name for what nobody carries
    places, ways = np.full(len(wanted), -1), np.full(len(wanted), _ABSENT)

    def take_better(pairs: pl.DataFrame) -> None:
        rows, at = pairs["row"].to_numpy(), pairs["place"].to_numpy()
        free = np.isin(b1[at], unseen), np.isin(b2[at], unseen)
        agree = [
            ((b1[at] == x[rows]) | free[0]) & ((b2[at] == y[rows]) | free[1])
            & (x[rows] != 0) & (y[rows] != 0)
            for x, y in ((a1, a2), (a2, a1), (c1, c2), (c2, c1))
        ]  # fmt: skip
        found = np.select(agree, list(range(_OTHER)), _OTHER)
        order = np.lexsort((at, found, rows))
        best = order[np.diff(rows[order].astype(np.int64), prepend=-1) > 0]
        best = best[found[best] < ways[rows[best]]]
        places[rows[best]], ways[rows[best]] = at[best], found[best]

    own, other = pl.col("chromosome"), pl.col("chromosome_right")
    named = ours.drop("position").join(theirs.drop("position"), on="id")
    take_better(named.filter((own == other) | (own == "0") | (other == "0")))
    by_id = places.copy()
    # A/AT and AT/A may both be listed at one site, so a swap under the ID is not the last word.
    unsettled = ours.drop("id").filter(pl.Series(ways > _SAME), pl.col("position") > 0)
    take_better(unsettled.join(theirs.drop("id"), on=["chromosome", "position"]))
    # A>AT and AT>A are an insertion and a deletion. They are one variant only under one ID, in a
    # file that swaps other alleles too, as plink 1.9 does.
    swapped = np.isin(ways, (_SWAPPED, _BOTH))
    indels = swapped & (wanted["a1"].str.len_bytes() != wanted["a2"].str.len_bytes()).to_numpy()
    ways[indels & ((places != by_id) | (swapped.sum() == indels.sum()))] = _ABSENT
    found = ways < _OTHER
    places[found], places[~found] = candidates[places[found]], -1
    return places, ways, found & (c1 == a2) & (c2 == a1)


def _keyed(variants: pl.DataFrame, cohort: Genotypes, index: str) -> pl.DataFrame:
    plain = chromosome_names(variants["chromosome"].unique(), cohort.numbered)
    chromosomes = pl.col("chromosome").replace_strict(plain, return_dtype=pl.String)
    return variants.select(chromosomes, "id", "position").with_row_index(index)


def _hashed(alleles: pl.Series) -> Array:
    return alleles.str.to_uppercase().hash().to_numpy()


def _complements(alleles: Array) -> Array:
    """0 for what is not one base."""
    bases = _hashed(pl.Series([*"ACGT"]))
    return np.select([alleles == base for base in bases], list(bases[::-1]), np.uint64(0))
