"""Linkage from a reference panel, in independent blocks, and how well it fits a scan's z-scores.

A band cut out of a correlation matrix has negative eigenvalues, along which a solver runs away.
Whole blocks have none.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hgr.base.arrays import Array, Bools, Floats, Ints, offsets_of
from hgr.base.jit import vector_kernel
from hgr.base.threads import spans, thread_map
from hgr.genome.packed import COPIES, PackedDesign, allele_frequencies, evenly

UNIT = 32767  # a correlation of 1, in two bytes
_SMALLEST = 32  # SNPs in a block
_WINDOW = 256
# The least shrinkage. Effects then pass more freely between near-equal SNPs, for 0.001 of r².
_RIDGE = 0.05
_STRONG = 4.0  # a z-score
_CONTRADICTS = 4.0  # standard errors
_CHECKED_BLOCKS, _CHECKED_SNPS = 60, 200  # for the misfit: so many blocks, and so many of each
_MISFITS = np.geomspace(0.002, 0.9, 40)


@dataclass(frozen=True)
class Blocks:
    """The SNPs `edges[b]:edges[b + 1]` have a square of `values`, in `UNIT`s, one after another."""

    edges: Ints
    values: Array

    @classmethod
    def of(cls, squares: Sequence[Array], first: int = 0) -> "Blocks":
        """From squares that are in `UNIT`s already."""
        edges = first + offsets_of([len(square) for square in squares])
        return cls(edges, np.concatenate([square.ravel() for square in squares]))

    def __iter__(self) -> Iterator[tuple[slice, Array]]:
        at = 0
        for start, stop in pairwise(self.edges.tolist()):
            size = stop - start
            yield slice(start, stop), self.values[at : at + size**2].reshape(size, size)
            at += size**2


def overlap(a: Floats, b: Floats) -> Floats:
    """The factor [a, b] on the correlations of SNPs typed in these shares of the people, if the
    fewer are among the more. It is as though a SNP were average in those who lack it."""
    ratios = np.sqrt(a[:, None] / b)
    return np.asarray(np.minimum(ratios, 1 / ratios))


def in_units(correlations: Array) -> Array:
    return np.asarray(np.rint(correlations * UNIT), np.int16)


def standardised_levels(counts: Ints) -> Floats:
    """Values [SNP, level] that make the copies of a1 a centred vector of length 1."""
    copies = np.nan_to_num(COPIES - 2 * allele_frequencies(counts)[:, None])
    lengths = np.sqrt(np.sum(counts * copies**2, axis=1, keepdims=True))
    return np.asarray(copies / np.where(lengths > 0, lengths, np.inf))


def correlations_of(design: PackedDesign, columns: Ints) -> Array:
    """Between these SNPs' copies of a1, in single precision. A missing call is average."""
    levels = standardised_levels(design.genotype_counts[columns]).astype(np.float32)
    z = _looked_up(levels, design.codes(columns))
    return np.asarray(z @ z.T)


def _linked_blocks(design: PackedDesign, largest: int) -> Iterator[tuple[slice, Array]]:
    """One chromosome's SNPs in blocks of up to `largest`, each with its correlations."""
    start, width = 0, _WINDOW
    while start < design.n_columns:
        columns = np.arange(start, min(start + width, design.n_columns))
        correlations = correlations_of(design, columns)
        # Mallows' rule: a pair's estimate removes its true r² from the error, and adds 1 / n.
        starts = _best_starts(correlations, 2 / design.n_rows, largest)
        edges = [len(columns)]
        while edges[0]:
            edges.insert(0, int(starts[edges[0]]))
        if columns[-1] + 1 < design.n_columns:  # a late cut cannot see what lies beyond it
            edges = [edge for edge in edges if edge <= 0.8 * width]
        for a, b in pairwise(edges):
            yield slice(start + a, start + b), correlations[a:b, a:b]
        longest = max(np.diff(edges), default=width)
        start, width = start + edges[-1], int(min(max(2 * longest, _WINDOW), 1.25 * largest + 1))


@vector_kernel
def _looked_up(levels: Array, codes: Array) -> Array:
    out = np.empty(codes.shape, np.float32)
    for j in range(len(codes)):
        none, one, two = levels[j, 0], levels[j, 1], levels[j, 2]
        for i in range(codes.shape[1]):
            code = codes[j, i]
            high = two if code == 2 else np.float32(0)
            out[j, i] = (none if code == 0 else one) if code < 2 else high
    return out


@vector_kernel
def _best_starts(correlations: Array, cost: float, largest: int) -> Ints:
    """For each end, where the last block starts in the cut with the most r² less `cost` inside."""
    size = len(correlations)
    best, inside = np.zeros(size + 1), np.zeros(size)
    starts = np.zeros(size + 1, np.int64)
    for end in range(1, size + 1):
        running, best[end] = 0.0, -1e30
        for start in range(end - 1, max(end - largest, 0) - 1, -1):
            if start < end - 1:
                running += correlations[end - 1, start] ** 2 - cost
            inside[start] += running
            allowed = end - start >= min(_SMALLEST, size)
            if allowed and best[start] + inside[start] > best[end]:
                best[end], starts[end] = best[start] + inside[start], start
    return starts


def summed_squares(correlations: Array, z: Floats) -> float:
    """The sum of a block's squared true effects, in standard errors, by its LD scores."""
    scores = np.einsum("ij,ij->i", correlations, correlations)
    return max(float(np.sum((z**2 - 1) / scores)), 0)


def _contradicted(correlations: Array, z: Floats, n_people: int) -> Bools:
    """The SNPs whose z-scores their neighbours' rule out. The worst goes first, since it taints
    the others.

    A cause also stands out from what its neighbours predict. An error does so in a way that only
    the other sign would mend, or that needs a far larger effect than any z-score shows.
    """
    found = np.zeros(len(z), np.bool_)
    precision = np.linalg.inv((1 - _RIDGE) * correlations + _RIDGE * np.eye(len(z)))
    noise = 1 + summed_squares(correlations, z) / n_people
    while True:
        left, own = np.where(found, 0, z), np.where(found, 1, precision.diagonal())
        effects, spreads = precision @ left * ~found, np.sqrt(noise * own)
        as_given, turned = (np.abs(effects - k * own * left) / spreads for k in (0, 2))
        wrong = (turned < 2.5) & (as_given**2 - turned**2 > _CONTRADICTS**2)
        wrong |= as_given - 1.5 * np.abs(left).max() / spreads > _CONTRADICTS
        if not wrong.any():
            return found
        unexplained = effects - effects.clip(np.minimum(left, 0), np.maximum(left, 0))
        worst = int(np.argmax(np.where(wrong, np.abs(unexplained) / spreads, -1)))
        found[worst] = True
        precision -= np.outer(precision[worst], precision[worst] / own[worst])


def measure_linkage(
    design: PackedDesign, z: Floats, shares: Floats, largest: int
) -> tuple[Blocks, Bools]:
    """A chromosome's blocks, without the SNPs that contradict them; and which those are."""
    squares, wrong, unequal = [], np.zeros(len(z), np.bool_), np.ptp(shares) > 0
    for span, correlations in _linked_blocks(design, largest):
        if unequal:
            correlations = correlations * overlap(shares[span], shares[span])
        wrong[span] = _contradicted(correlations, z[span], design.n_rows)
        if wrong[span].any():
            correlations = correlations[np.ix_(~wrong[span], ~wrong[span])]
        squares.append(in_units(correlations))
    return Blocks.of(squares), wrong


def _misfit_losses(square: Array, z: Floats) -> Floats:
    """For each ε, the deviance of the z-scores around the strongest, if their linkage is
    (1 - ε) R + ε I and they carry a polygenic signal."""
    start = max(min(int(np.abs(z).argmax()) - _CHECKED_SNPS // 2, len(z) - _CHECKED_SNPS), 0)
    near = slice(start, start + _CHECKED_SNPS)
    correlations = square[near, near] / UNIT
    values, vectors = np.linalg.eigh(correlations)
    # A signal that was free to fit would pass any misfit off as huge effects that cancel.
    signal = 2 * summed_squares(correlations, z[near]) / len(values)
    variances = (
        values.clip(min=0) * (1 - _MISFITS[:, None]) + _MISFITS[:, None] + signal * values**2
    )
    return np.asarray(np.sum((z[near] @ vectors) ** 2 / variances + np.log(variances), axis=1))


def shrink(linkage: Sequence[Blocks], z: Floats) -> float:
    """Move the blocks toward the identity by as much as the z-scores contradict them, and give
    that share for the whole genome. It is near 0 for a reference of the scan's own population.

    Else near-equal SNPs get huge opposite effects. That takes a strong signal, so a block with one
    may be moved further.
    """
    blocks = [(square, z[span]) for part in linkage for span, square in part if len(square)]
    some = evenly(np.arange(len(blocks)), _CHECKED_BLOCKS)
    losses = np.sum([_misfit_losses(*blocks[b]) for b in some], axis=0)
    # The least that the z-scores allow: among unlinked SNPs, any would fit.
    misfit = float(_MISFITS[np.argmax(losses < losses.min() + _CONTRADICTS**2)])

    def move(span: slice) -> None:
        for square, own in blocks[span]:
            share = max(misfit, _RIDGE)
            if np.abs(own).max() > _STRONG:
                share = max(share, _MISFITS[_misfit_losses(square, own).argmin()])
            square[:] = np.rint(square * np.float32(1 - share))
            np.fill_diagonal(square, UNIT)

    thread_map(move, spans(len(blocks), 32), progress="Checking linkage")
    return misfit
