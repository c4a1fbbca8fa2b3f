"""Finding the pairs of columns that explain a residual, and their features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from hgr.base.arrays import Floats, Ints, blocks_of, offsets_of
from hgr.core.basis import Whitening, coarse_groups, places
from hgr.core.design import TableDesign
from hgr.core.marginals import Marginals, Pairwise
from hgr.core.schema import Column, Schema
from hgr.errors import InputError
from hgr.glm.penalties import PAIR
from hgr.glm.rows import Rows
from hgr.glm.terms import Term, indicators, principal, walk
from hgr.model.pairs import GROUPS, Pairs, no_pairs

PairChoice = Literal["auto"] | bool | Sequence[tuple[str, str]]

MOST_CLASSES = 12  # for which pairs are searched
_SHAPES = 12  # of a number, inside a pair
_SCREENED_SHAPES = 5
_MOST_SCREENED = 500  # features whose products are searched
_STRENGTHS = np.geomspace(0.5, 500, 5)  # a pair's prior variance, over the noise in its estimate


@dataclass(frozen=True, eq=False)
class Coarse:
    """Each column as a pair sees it: its levels' groups, features of those, and their variances."""

    pairs: Pairs
    bases: Sequence[Floats]
    variances: Sequence[Floats]

    @classmethod
    def of(cls, design: TableDesign, most: int = GROUPS) -> "Coarse":
        counts = blocks_of(design.level_counts, design.offsets)
        parts = (_coarsen(c, own, most) for c, own in zip(design.schema, counts, strict=True))
        maps, bases, variances = zip(*parts, strict=True)
        return cls(replace(no_pairs(), groups=np.concatenate(maps)), bases, variances)

    def paired(self, columns: Ints) -> Pairs:
        return replace(self.pairs, columns=columns) if len(columns) else no_pairs()

    def term(self, i: int, j: int, n: float) -> Term:
        """The products of two columns' features that vary most."""
        sizes = np.outer(self.variances[i], self.variances[j])
        most, ranked = int(min(0.6 * n**0.5, 60) + 4), np.sort(sizes, axis=None)[::-1]
        # Products that tie stay or go together, so no label's name decides.
        a, b = np.nonzero(sizes >= ranked[:most].min(initial=np.inf) * (1 - 1e-9))
        products = self.bases[i][:, None, a] * self.bases[j][None, :, b]
        # The two extra rows are the codes "other" and "missing", which a pair never takes.
        basis = np.zeros((len(self.bases[i]) * len(self.bases[j]) + 2, len(a)))
        basis[:-2] = products.reshape(len(basis) - 2, len(a))
        return Term(basis, [(PAIR, len(a))])


def check_pairs(pairs: PairChoice, source: Pairwise) -> None:
    """Refuse a choice that is malformed, or that this source cannot serve."""
    if isinstance(pairs, str) and pairs == "auto":
        return
    if not isinstance(pairs, bool | np.bool_) and not (
        isinstance(pairs, list | tuple)
        and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs)
    ):
        raise InputError("pairs must be 'auto', True, False, or a list of (column, column).")
    if pairs and isinstance(source, Marginals):
        raise InputError("Pairs of columns need rows: pairwise marginals hold no triples.")


def named_pairs(schema: Schema, named: Sequence[tuple[str, str]]) -> Ints:
    """The positions (pairs, 2) of the pairs that a user lists."""
    found = {tuple(sorted(map(schema.index, pair))) for pair in named}
    if any(i == j for i, j in found):
        raise InputError("A pair needs two different columns.")
    return np.array(sorted(found), np.int64).reshape(-1, 2)


def _coarsen(column: Column, counts: Floats, most: int) -> tuple[Ints, Floats, Floats]:
    """Group 0 has no rows, and is average. The features' variances sum to 1."""
    groups = coarse_groups(column, counts, most)
    shares = np.bincount(groups, counts)[1:] / counts.sum()
    if column.kind == "categorical":
        shapes = indicators(shares)
    else:
        present = counts[:-1].nonzero()[0]
        own, fine = counts[present] / counts.sum(), walk(places(counts[present]), _SHAPES)
        fine -= own @ fine / own.sum()
        shapes = np.zeros((len(shares), fine.shape[1] + 1))
        np.add.at(shapes[:, 1:], groups[present] - 1, fine * own[:, None])
        shapes /= shares[:, None]
        shapes[-1, 0] = 0.5 * (counts[-1] > 0)
        shapes = principal(shapes, shares)
    variances = shares @ shapes**2
    total = max(variances.sum(), 1e-300)
    return groups, np.pad(shapes / total**0.5, ((1, 0), (0, 0))), variances / total


class Screen:
    """A score test of every pair, which products of the columns' features make one matrix product.

    With too many columns for that, it takes those with the largest `strengths`.
    """

    def __init__(self, design: TableDesign, coarse: Coarse, strengths: Floats) -> None:
        bases = [
            basis if column.kind == "categorical" else basis[:, :_SCREENED_SHAPES]
            for basis, column in zip(coarse.bases, design.schema, strict=True)
        ]
        sizes = np.array([basis.shape[1] for basis in bases])
        order = np.argsort(-strengths, kind="stable")
        order = order[np.array([v.sum() > 0 for v in coarse.variances])[order]]
        self.columns = np.sort(order[np.cumsum(sizes[order]) <= _MOST_SCREENED])
        self.starts = offsets_of(sizes[self.columns])[:-1]
        groups = blocks_of(coarse.pairs.groups, design.offsets)
        features = Whitening([bases[j][groups[j]] for j in self.columns.tolist()])
        self.rows = Rows.for_factorising(design.select(self.columns), features)
        self.first, self.second = np.triu_indices(len(self.columns), 1)
        self.pairs = np.column_stack([self.columns[self.first], self.columns[self.second]])

    def sums(self, residuals: Floats, variances: Floats) -> Floats:
        """Each product's score and its variance (2, outputs, features, features)."""
        parts = (self.rows, residuals), (self.rows.squared(), variances)
        return np.array([list(map(rows.gram, by_row.T)) for rows, by_row in parts])

    def evidence(self, sums: Floats, inflation: Floats) -> tuple[Floats, Floats]:
        """Each pair's log Bayes factor at its likeliest prior variance, and that variance.

        `inflation` holds the columns' design effects. A product has about the smaller of two.
        """
        widths = np.diff(self.starts, append=sums.shape[-1])
        own = inflation[self.columns].repeat(widths)
        squares, variances = sums[0] ** 2 / np.minimum.outer(own, own), sums[1].clip(min=0)

        def by_pair(values: Floats) -> Floats:
            return np.add.reduceat(np.add.reduceat(values.sum(0), self.starts), self.starts, 1)

        scale = len(variances) / by_pair(variances).clip(min=1e-100)
        spread = scale.repeat(widths, 0).repeat(widths, 1)
        factors = []
        for strength in _STRENGTHS:
            prior = strength * spread
            gain = squares * prior / (1 + prior * variances) - np.log1p(prior * variances)
            factors.append(by_pair(gain)[self.first, self.second] / 2)
        best = _STRENGTHS[np.argmax(factors, axis=0)]
        return np.max(factors, axis=0), best * scale[self.first, self.second]
