"""Which chromosome a name or a number means, in any species.

PLINK numbers X, Y, XY and MT after the last autosome, so 23 is X in people and an autosome in
sheep. Where no file or option says how many autosomes there are, the calls tell.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from hgr.base.arrays import Floats, Ints
from hgr.errors import InputError
from hgr.genome.packed import LEVELS, MISSING, PackedDesign, evenly

_AFTER_AUTOSOMES = ("X", "Y", "XY", "MT")
NOT_AUTOSOMES = ("X", "Y", "Z", "W", "MT")
HUMAN_AUTOSOMES = 22
_SNPS = 128  # of each chromosome that is looked at
_TELLING = 8  # heterozygous calls to be expected, before it means something that there are none


def numbered_after(autosomes: int) -> dict[str, str]:
    """PLINK's numbers for the other chromosomes."""
    if autosomes < 1:
        raise InputError(f"A species has at least 1 autosome, not {autosomes}.")
    return {str(autosomes + 1 + i): name for i, name in enumerate(_AFTER_AUTOSOMES)}


def chromosome_names(
    chromosomes: Iterable[str], numbered: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Each spelling's plain name: chr7 is 7. Unless `numbered`, 23 is X if it may be human."""
    plain = {name: name.upper().removeprefix("CHR") for name in set(chromosomes)}
    if numbered is None:
        last = max((int(name) for name in plain.values() if name.isdecimal()), default=0)
        human = "X" not in plain.values() and last <= HUMAN_AUTOSOMES + len(_AFTER_AUTOSOMES)
        numbered = numbered_after(HUMAN_AUTOSOMES) if human else {}
    codes = {**numbered, "M": "MT"}
    return {given: codes.get(name, name) for given, name in plain.items()}


def numbered_by_calls(
    design: PackedDesign, names: list[str], index: Ints, sex: pl.Series
) -> dict[str, str] | None:
    """Which of the last numbers are sex chromosomes; None if the calls say nothing against the
    human numbering. `index` gives each SNP's place in `names`.

    One sex is never heterozygous on X or Z, and females have no calls on Y.
    """
    numbers = sorted(int(name) for name in names if name.isdecimal() and int(name))
    if {"X", "Z"} & set(names) or not numbers:
        return None
    places = {int(name): place for place, name in enumerate(names) if name.isdecimal()}
    looked_at = numbers[-len(_AFTER_AUTOSOMES) - 1 :]
    tallies = {n: _tally(design, np.flatnonzero(index == places[n])) for n in looked_at}
    codes = np.nan_to_num(sex.to_numpy())
    sexes = [codes == 1, codes == 2]
    sexed = all(one.any() for one in sexes)
    bare = {n: _never_heterozygous(tally) for n, tally in tallies.items()}
    for number, (mixed, called) in tallies.items():
        if number == 1:
            continue
        if sexed:
            male, female = (mixed[one].sum() / max(called[one].sum(), 1) for one in sexes)
            due = [female * called[sexes[0]].sum(), male * called[sexes[1]].sum()]
            if due[0] > 5 * _TELLING and male < female / 4:
                return numbered_after(number - 1)
            if called[sexes[1]].mean() < called[sexes[0]].mean() / 10:
                return numbered_after(number - 2) | {str(number - 1): str(number - 1)}
            if due[1] > 5 * _TELLING and female < male / 4:
                return {str(number): "Z", str(number + 1): "W"}
        # In a cross or an inbred line, whole autosomes are homozygous too.
        elif bare[number] > 0.02 + 10 * max((bare[n] for n in bare if n < number), default=0.02):
            return numbered_after(number - 1)
    # Heterozygotes on 24, or on 23 outside the females, make those autosomes.
    for number, people in (HUMAN_AUTOSOMES + 1, ~sexes[1]), (HUMAN_AUTOSOMES + 2, codes >= 0):
        if number in tallies:
            mixed, called = tallies[number][:, people].sum(axis=1)
            if mixed > max(called / 20, 5 * _TELLING):
                return {}
    return None


def _tally(design: PackedDesign, snps: Ints) -> Floats:
    """Each person's heterozygous calls, and all their calls, at some of these SNPs."""
    chosen = evenly(snps, _SNPS)
    levels = np.arange(LEVELS)
    values = np.column_stack([levels == 1, levels != MISSING]).astype(np.float64)
    return design.scores(np.tile(values, (len(chosen), 1)), chosen).T


def _never_heterozygous(tally: Floats) -> float:
    """The share of people with next to no heterozygous call, where others have enough to tell."""
    usual = np.quantile(tally[0], 0.9)
    return float(np.mean(tally[0] < usual / 12)) if usual >= _TELLING else 0.0
