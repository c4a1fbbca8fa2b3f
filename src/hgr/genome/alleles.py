"""Finding a model's SNPs in another cohort, and which way round their alleles lie."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from hgr.base.arrays import Bools, Floats, Ints
from hgr.genome.genotypes import Genotypes
from hgr.genome.quality import allele_frequencies, call_rates, chromosome_names

_COMPLEMENT = {"A": "T", "T": "A", "C": "G", "G": "C"}
_UNSEEN = ("0", ".")  # PLINK's and VCF's name for an allele that nobody carries
_STRAY_FLIPS = 0.01  # this share of flips still counts as one strand throughout
# A frequency tells the strand only this far from a half, and from this many people.
_TELLING_MAF, _TELLING_PEOPLE = 0.4, 50

STATUS = {
    "same": "as in the model",
    "swapped": "with swapped alleles",
    "flipped": "on the other strand",
    "absent": "absent",
    "mismatch": "with other alleles",
    "ambiguous": "A/T or C/G with no telling the strand",
}


@dataclass(frozen=True)
class Alignment:
    """For each of a model's SNPs: its place in the cohort or -1, and a key of `STATUS`."""

    places: Ints
    swapped: Bools  # the cohort counts the model's a2
    status: tuple[str, ...]
    n_palindromes: int  # A/T and C/G SNPs that were placed

    def summary(self) -> str:
        tally = Counter(self.status)
        parts = [f"{tally[key]:,} {words}" for key, words in STATUS.items() if tally[key]]
        return f"Of the model's {len(self.status):,} SNPs: {', '.join(parts)}"


class _Found(NamedTuple):
    place: int = -1
    swapped: bool = False
    flipped: bool = False
    palindrome: bool = False
    seen: bool = False


def align(
    variants: pl.DataFrame, frequencies: Floats, markers: pl.DataFrame, cohort: Genotypes
) -> Alignment:
    """Match by ID, or else by position; the alleles must agree, on either strand.

    The letters of an A/T or C/G SNP cannot show its strand. Two witnesses can: the cohort's other
    SNPs, `markers` among them, if all lie on one strand; and the allele's frequency, if far from a
    half. Such a SNP is used when a witness speaks and the other does not contradict it.
    """
    everything = _look_up(pl.concat([variants, markers]), cohort.variants)
    found = everything[: len(variants)]
    places = np.array([one.place for one in found], np.int64)
    swapped = np.array([one.swapped for one in found], np.bool_)
    flipped = np.array([one.flipped for one in found], np.bool_)

    doubtful = np.flatnonzero([one.palindrome for one in found])
    if len(doubtful):
        flips = [one.flipped for one in everything if one.place >= 0 and not one.palindrome]
        share = sum(flips) / max(len(flips), 1)
        by_others = int(share <= _STRAY_FLIPS) - int(share >= 1 - _STRAY_FLIPS)
        counts = cohort.design.keep(places[doubtful]).level_counts
        theirs = (allele_frequencies(counts) - 0.5) * np.where(swapped[doubtful], -1, 1)
        ours = frequencies[doubtful] - 0.5
        telling = np.minimum(np.abs(ours), np.abs(theirs)) >= 0.5 - _TELLING_MAF
        telling &= call_rates(counts) * len(cohort) >= _TELLING_PEOPLE
        verdict = by_others + np.where(telling, np.sign(ours * theirs), 0)
        flipped[doubtful] = verdict < 0
        swapped[doubtful] ^= verdict < 0
        places[doubtful[verdict == 0]] = -1

    unplaced = [
        "ambiguous" if one.palindrome else "mismatch" if one.seen else "absent" for one in found
    ]
    placed = np.where(flipped, "flipped", np.where(swapped, "swapped", "same"))
    status = np.where(places >= 0, placed, np.array(unplaced, str)).tolist()
    return Alignment(places, swapped, tuple(status), int(np.sum(places[doubtful] >= 0)))


def _look_up(wanted: pl.DataFrame, stock: pl.DataFrame) -> list[_Found]:
    positions = wanted["position"].filter(wanted["position"] > 0)
    near = stock["id"].is_in(wanted["id"].implode()) | stock["position"].is_in(positions.implode())
    places = near.arg_true()
    rows = stock[places]
    ours, theirs = chromosome_names(wanted["chromosome"]), chromosome_names(rows["chromosome"])
    by_id: dict[str, tuple[int, str, str]] = {}
    by_site = defaultdict(list)
    for place, (chromosome, name, position, a1, a2) in zip(places, rows.iter_rows(), strict=True):
        by_id[name] = place, a1.upper(), a2.upper()
        if position > 0:
            by_site[theirs[chromosome], position].append(by_id[name])
    return [
        _best(
            a1.upper(),
            a2.upper(),
            [*([by_id[name]] if name in by_id else []), *by_site[ours[chromosome], position]],
        )
        for chromosome, name, position, a1, a2 in wanted.iter_rows()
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
