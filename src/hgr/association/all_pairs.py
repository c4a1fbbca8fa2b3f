"""The results for every pair of columns, of which the costly ones wait until they are read."""

from functools import cached_property

import numpy as np

from hgr.association.estimate import estimate_all, estimate_listed
from hgr.association.evidence import PairEvidence
from hgr.association.information import share_of_pairs
from hgr.association.kernel import P_VALUE, ROWS, VALUE
from hgr.base.arrays import Floats, Ints
from hgr.base.stats import LEVEL
from hgr.core.design import TableDesign
from hgr.core.marginals import Pairwise

_FEWEST_CELLS = 2e8  # in all the pairs' tables; fewer take about a second


class AllPairs:
    """`results` is (fields, columns, columns). In a wide table, a few pairs in a hundred pass the
    screen by chance and would take most of the time. They are estimated by `finished`."""

    def __init__(self, source: Pairwise, evidence: PairEvidence | None) -> None:
        self.source, self.evidence = source, evidence
        self._waiting: tuple[Ints, Ints] | None = None
        cases = evidence.cases if evidence else source
        if not isinstance(cases, TableDesign) or not _is_worth_screening(cases, bool(evidence)):
            self.results = estimate_all(source, range(len(source.schema)), None, evidence)
            return
        from hgr.association.screen import count_shared_rows, screen_all

        self.results = screen_all(cases)
        count_shared_rows(evidence.design if evidence else cases, self.results[ROWS])
        # The screen is exact but for rounding where no row is left out of a pair.
        exact = not evidence and (self.results[ROWS] == cases.n_rows).all()
        wanted = self.results[P_VALUE] < LEVEL * (1.02 if exact else 3)
        if evidence:
            every = np.arange(len(wanted))
            singly, jointly = evidence.informative(every, every)
            self.results[P_VALUE][jointly] = 0  # the cases alone say nothing of such a pair
            wanted |= singly
        # Holm's method multiplies by at least the number of the pairs that the screen cleared.
        others = np.count_nonzero(self.results[P_VALUE] >= LEVEL * 3) / 2
        i, j = np.nonzero(np.triu(wanted, 1))
        urgent = self.results[P_VALUE, i, j] * others < 5
        self._estimate(i[urgent], j[urgent])
        self._waiting = i[~urgent], j[~urgent]

    def _estimate(self, i: Ints, j: Ints) -> None:
        found = estimate_listed(self.source, i, j, self.evidence)[:ROWS]
        self.results[:ROWS, i, j] = self.results[:ROWS, j, i] = found

    def finished(self) -> Floats:
        """`results`, with no pair left waiting."""
        if waiting := self._waiting:
            self._estimate(*waiting)
            self._waiting = None
        return self.results

    def shares(self, i: Ints, j: Ints) -> tuple[Floats, Floats]:
        """These pairs' information and Spearman's correlation, for which each is counted again."""
        values, known = self.results[VALUE, i, j], self._shares
        if (new := (values > 0) & np.isnan(known[i, j])).any():
            a, b = i[new], j[new]
            known[a, b], known[b, a] = share_of_pairs(self.source, a, b, self.evidence)
        return np.where(values > 0, known[i, j], values), known[j, i]

    @cached_property
    def _shares(self) -> Floats:
        """The information above the diagonal, and Spearman's correlation below it."""
        return np.full(self.results.shape[1:], np.nan)


def _is_worth_screening(design: TableDesign, rescaled: bool) -> bool:
    widths = np.diff(design.offsets).astype(np.float64)
    cells = (widths.sum() ** 2 - widths @ widths) / 2 * (6 if rescaled else 1)  # as they cost
    visits = design.n_rows * len(widths) ** 2 / 2
    return design.weights is None and cells > max(_FEWEST_CELLS, visits / 2)
