"""`read_summary`: a scan's effects, lined up with a reference panel and checked against it.

They are the pairwise marginals of SNPs with the trait, and the panel has those between SNPs.
"""

import math
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np
import polars as pl

from hgr.base.arrays import Bools, Floats, Ints, offsets_of
from hgr.base.display import Part, Shown
from hgr.base.fork import check_polars_threads
from hgr.base.text import listed
from hgr.base.threads import one_blas_thread, thread_map
from hgr.errors import InputError
from hgr.genome.alignment import Alignment, align
from hgr.genome.genotypes import Genotypes
from hgr.genome.linkage import Blocks, measure_linkage, shrink
from hgr.genome.packed import PackedDesign, allele_frequencies, evenly
from hgr.genome.panel import Panel
from hgr.genome.read import read_genotypes
from hgr.genome.study import Adjustment, snp_faults
from hgr.genome.summary_file import read_statistics
from hgr.io.paths import Paths

_FEWEST_PEOPLE, _MOST_PEOPLE = 100, 10_000
# So many pairs of SNPs are kept, unless that leaves blocks too short: a million SNPs fit in 2 GB.
_PAIRS, _BLOCK = 450_000_000, (450, 2048)
MAX_SNPS, _LARGEST_Z = 4_000_000, 1e4
_ASSUMED_PEOPLE = 1e5
_UNEVEN = 0.6  # a precision under this share of the usual one is taken to come from fewer people
# Past these, the reference is of another population than the scan.
_FST, _MISFIT, _CONTRADICTIONS = 0.01, 0.1, 0.03


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Shown):
    """Summary statistics at the SNPs of `reference`, for its a1 and chromosome by chromosome.

    `z` is each effect over its `standard_errors`, which are those that it would have with the
    trait's whole variance as noise. Each rests on its `shares` of the `n` people, whose number may
    be NaN. `misfit`, from 0 to 1, is how far the z-scores are from the reference's linkage.
    """

    target: str
    reference: Genotypes
    z: Floats
    standard_errors: Floats
    shares: Floats
    n: float
    linkage: tuple[Blocks, ...]
    misfit: float
    dropped: pl.DataFrame  # the id and the reason of each row that was left out
    notes: tuple[str, ...]

    @property
    def left_out(self) -> dict[str, str]:
        """Why each of the file's other SNPs was left out."""
        return dict(self.dropped.iter_rows())

    @property
    def linkage_error(self) -> float:
        """The variance of the error in a correlation. Times an effect's square, it is the noise
        that this effect leaves in its neighbours' z-scores."""
        return 1 / len(self.reference) + self.misfit**2

    def refuse(self, **options: object) -> None:
        """What belongs to rows must not be ignored in silence."""
        if given := [name for name, value in options.items() if value is not None]:
            raise InputError(f"Summary statistics take no {given[0]}: the scan has settled that.")

    def __hgr_table__(self) -> NoReturn:
        raise InputError(
            "Summary statistics hold no rows: they are for `fit`, `select` and `lasso_path`."
        )

    def panel(self, columns: Ints, effects: Floats) -> tuple[Panel, Floats]:
        """These SNPs, and their values [level, 1] for `effects` in standard errors."""
        panel = Panel.of_snps(self.reference, columns, Adjustment.fit({}, len(self.reference)))
        values = np.zeros((len(columns), 4))
        values[:, :3] = np.arange(3) - 2 * allele_frequencies(panel.counts)[:, None]
        values *= (effects * self.standard_errors[columns])[:, None]
        return panel, values.reshape(-1, 1)

    def _parts(self) -> Iterator[Part]:
        title = f"Summary statistics of {self.target}: {len(self.z):,} SNPs"
        yield from (f"{title}, with linkage from {len(self.reference):,} people", *self.notes)


@one_blas_thread()
def read_summary(path: Paths | pl.DataFrame, reference: Genotypes | Paths) -> Summary:
    """Read a scan's results, for use as the `data` of `fit` and `select`.

    Args:
        path: GWAS-SSF, or the output of plink2, BOLT-LMM, regenie or `hgr scan`, plain, .gz or
            .zst; several such files, as of a chromosome each; or a frame with their columns.
        reference: Genotypes of the scan's ancestry, or their files, which give the linkage. Their
            filters on SNPs apply.
    """
    check_polars_threads()
    given = [path] if isinstance(path, str | os.PathLike | pl.DataFrame) else list(path)
    sources = [one if isinstance(one, pl.DataFrame) else Path(one).expanduser() for one in given]
    if not sources:
        raise InputError("No file of summary statistics was given.")
    table = pl.concat(map(read_statistics, sources))
    reference = reference if isinstance(reference, Genotypes) else read_genotypes(reference)
    if len(reference) < _FEWEST_PEOPLE:
        raise InputError(
            f"Linkage needs a reference of {_FEWEST_PEOPLE} people or more, not {len(reference)}."
        )
    reference = reference.take(evenly(np.arange(len(reference)), _MOST_PEOPLE))
    found = align(table[:, :5], table["frequency"].to_numpy(), reference, "as in the reference")
    kept = _usable(table, found, reference)
    notes = [*reference.notes, f"Of {len(table):,} SNPs with statistics: {found.tally}."]
    if not len(kept.rows):
        raise InputError(f"No SNP is left. {' '.join([notes[-1], *kept.notes])}")
    if len(kept.rows) > MAX_SNPS:
        raise InputError(
            f"Linkage is kept for {MAX_SNPS:,} SNPs at most, and {len(kept.rows):,} match: take "
            "about a million with --extract."
        )
    beta, errors, frequencies, sizes, z_only = (column.to_numpy() for column in table[:, 5:])
    del table
    frequencies = np.where(found.swapped, 1 - frequencies, frequencies)
    own = allele_frequencies(reference.design.genotype_counts)[found.places]
    odd, fst = _odd_frequencies(frequencies, own, kept.rows)
    kept.drop("a frequency that contradicts the reference", odd)

    chromosomes = reference.chromosome_index
    places = found.places[kept.rows]
    rows = kept.rows[np.lexsort((places, chromosomes[places]))]
    places, beta = found.places[rows], np.where(found.swapped, -beta, beta)[rows]
    frequencies = np.where(np.isfinite(frequencies), frequencies, own)[rows]
    errors, sizes = errors[rows], sizes[rows]
    if z_only.any():
        scales = np.where(z_only[rows], _errors_of(beta, sizes, frequencies), 1)
        beta, errors = beta * scales, errors * scales
        unit = "standard deviations of the trait" if np.isfinite(sizes).any() else "arbitrary units"
        notes.append(f"There are z-scores and no effects, so scores are in {unit}.")
    shares, n = _shares(sizes, errors, frequencies)
    # A SNP's own effect is no part of the noise in its own test, but it is in its neighbours'.
    errors = np.sqrt(errors**2 + np.nan_to_num(beta**2 / (shares * n)))
    z = beta / errors
    linkage, wrong = _linkage(reference.design.keep(places), chromosomes[places], z, shares)
    kept.drop("an effect that contradicts the reference's linkage", rows[wrong])
    summary = Summary(
        sources[0].name.partition(".")[0] if isinstance(sources[0], Path) else "target",
        reference[:, places[~wrong]], z[~wrong], errors[~wrong], shares[~wrong], n, linkage,
        shrink(linkage, z[~wrong]), kept.dropped(),
        (*notes, *kept.notes, f"Kept {len(kept.rows):,} SNPs."),
    )  # fmt: skip
    signs = [f"Fst is {fst:.3f}"] * (fst > _FST + 0.25 / len(reference))
    signs += [f"the misfit of its linkage is {summary.misfit:.2f}"] * (summary.misfit > _MISFIT)
    signs += [f"{wrong.mean():.0%} of the SNPs contradict its linkage"] * bool(
        wrong.sum() > max(_CONTRADICTIONS * len(wrong), 10)
    )
    if signs:
        warnings.warn(
            f"The reference seems to be of another ancestry than the scan: {' and '.join(signs)}. "
            "Expect weaker scores, and credible sets that miss.",
            stacklevel=3,
        )
    return summary


class _Kept:
    """Which rows are still in, and the first reason that each other one went."""

    def __init__(self, ids: pl.Series) -> None:
        self.ids, self.faults = ids, np.zeros(len(ids), np.uint8)
        self.reasons, self.notes = [""], list[str]()

    @property
    def rows(self) -> Ints:
        return np.flatnonzero(self.faults == 0)

    def drop(self, reason: str, which: Bools | Ints, noted: bool = True) -> None:
        rows = np.arange(len(self.ids))[which]
        rows = rows[self.faults[rows] == 0]
        self.faults[rows] = len(self.reasons)
        self.reasons.append(reason)
        if len(rows) and noted:
            examples = listed(self.ids.gather(rows[:4]), 3)
            self.notes.append(f"{len(rows):,} SNPs dropped: {reason} ({examples}).")

    def dropped(self) -> pl.DataFrame:
        gone = np.flatnonzero(self.faults)
        reasons = pl.Series(self.reasons).gather(self.faults[gone])
        return pl.DataFrame({"id": self.ids.gather(gone), "reason": reasons})


def _usable(table: pl.DataFrame, found: Alignment, reference: Genotypes) -> _Kept:
    site = pl.concat_str("chromosome", "position", separator=":")
    kept = _Kept(table.select(pl.when(pl.col("id") != "").then("id").otherwise(site)).to_series())
    for outcome, which in found.outcomes.items():
        kept.drop(f"no match in the reference ({outcome})", which & (found.places < 0), False)
    beta, errors, sizes = table["beta", "standard_error", "n"].to_numpy().T
    sound = (errors > 1e-100) & (errors < 1e100) & (np.abs(beta) / _LARGEST_Z < errors)
    kept.drop("no estimate", ~sound | (sizes < 1))
    firsts = np.unique(found.places[kept.rows], return_index=True)[1]
    kept.drop("listed before", np.delete(kept.rows, firsts))
    faults, reasons = snp_faults(reference, np.zeros(reference.shape[1], np.bool_))
    for code, reason in enumerate(reasons[1:], 1):
        kept.drop(f"{reason}, in the reference", faults[found.places] == code)
    return kept


def _errors_of(z: Floats, sizes: Floats, frequencies: Floats) -> Floats:
    """The standard errors that go with these z-scores, for a trait of variance 1."""
    known = np.isfinite(sizes)
    people = np.where(known, sizes, np.median(sizes[known]) if known.any() else _ASSUMED_PEOPLE)
    variances = (2 * frequencies * (1 - frequencies)).clip(min=1e-4)
    return np.asarray((variances * (people + z**2)) ** -0.5)


def _shares(sizes: Floats, errors: Floats, frequencies: Floats) -> tuple[Floats, float]:
    """Each SNP's share of the people, and their number. Without one, standard errors tell."""
    if len(known := sizes[np.isfinite(sizes)]):
        n = float(known.max())
        return np.where(np.isfinite(sizes), sizes, np.median(known)) / n, n
    precisions = 1 / errors**2 / (frequencies * (1 - frequencies)).clip(min=1e-4)
    shares = precisions / np.quantile(precisions, 0.8)
    return np.where(shares < _UNEVEN, shares.clip(min=1e-6), 1), math.nan


def _odd_frequencies(theirs: Floats, ours: Floats, rows: Ints) -> tuple[Bools, float]:
    """The SNPs whose frequencies differ far more than the others' do, and Fst."""
    middle = ((theirs + ours) / 2).clip(0.01, 0.99)
    squares = (theirs - ours) ** 2 / (middle * (1 - middle))
    known = squares[rows][np.isfinite(squares[rows])]
    if not len(known):
        return np.zeros(len(ours), np.bool_), 0.0
    variance = np.median(known) / 0.455  # a χ²'s median
    # Real differences have a long tail, which a median would miss. Wrong alleles make a longer one.
    fst = float(known.clip(max=0.25).mean() / 2)
    return (squares > 36 * variance) & (np.abs(theirs - ours) > 0.1), fst


def _linkage(
    design: PackedDesign, chromosomes: Ints, z: Floats, shares: Floats
) -> tuple[tuple[Blocks, ...], Bools]:
    """Each chromosome's blocks, and the SNPs that contradict them and so are in none."""
    largest = int(np.clip(_PAIRS // len(z), *_BLOCK))
    measured = thread_map(
        lambda part: measure_linkage(design.keep(part), z[part], shares[part], largest),
        np.split(np.arange(len(z)), np.flatnonzero(np.diff(chromosomes)) + 1),
        progress="Measuring linkage",
    )
    starts = offsets_of([blocks.edges[-1] for blocks, _ in measured])
    linkage = (Blocks(b.edges + at, b.values) for (b, _), at in zip(measured, starts, strict=False))
    return tuple(linkage), np.concatenate([wrong for _, wrong in measured])
