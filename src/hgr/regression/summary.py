"""The regression that summary statistics describe: z-scores for the trait, linkage for the SNPs."""

from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from hgr.base.arrays import Array, Floats, Ints
from hgr.core.design import Columns
from hgr.genome.linkage import UNIT
from hgr.genome.summary import Summary
from hgr.model.additive import AdditiveModel, panel_model
from hgr.regression.features import Features
from hgr.regression.least_squares import Check, Regression, TargetFit, side_by_side


class _Copies(NamedTuple):
    """All that the solver asks of `Features` when the regression gives the Gram matrix."""

    sizes: Ints
    storage: type = np.float32


class SummaryRegression(Regression):
    """Each SNP has one feature, its standardised copies, and the trait has variance 1."""

    def __init__(self, summary: Summary) -> None:
        self.summary, sizes = summary, np.ones(len(summary.z), np.int64)
        self.features = cast(Features, _Copies(sizes))
        # With fewer people, blocks that are taken as independent would explain more than all.
        self.n = float(np.fmax(summary.n, summary.z @ summary.z))
        self._blocks = [block for part in summary.linkage for block in part]
        self._owners = np.arange(len(self._blocks)).repeat([len(own) for _, own in self._blocks])

    @property
    def _fit(self) -> TargetFit:
        # Penalties are still given on the scale of the scan's own number of people.
        return TargetFit.of(
            0, np.zeros(1), np.eye(1) * np.nan_to_num(self.n / self.summary.n, nan=1)
        )

    @property
    def _target_powers(self) -> Floats:
        return np.array([3.0, 15.0])

    def _moments(self, columns: Ints) -> Floats:
        return np.asarray(self.summary.z[columns, None] / np.sqrt(self.n))

    def _linked(self, columns: Ints) -> Iterator[tuple[Ints, slice, Array]]:
        """For each block: the places of its `columns`, its SNPs, and the linkage between them."""
        order = np.argsort(self._owners[columns], kind="stable")
        blocks, starts = np.unique(self._owners[columns[order]], return_index=True)
        for block, places in zip(blocks.tolist(), np.split(order, starts[1:]), strict=False):
            span, square = self._blocks[block]
            yield places, span, square[columns[places] - span.start] / UNIT

    def gram(self, left: Columns, right: Columns | None = None) -> Floats:
        left, right = np.asarray(left), np.asarray(left if right is None else right)
        gram = np.zeros((len(left), len(right)))
        for places, span, rows in self._linked(left):
            inside = np.flatnonzero((right >= span.start) & (right < span.stop))
            gram[np.ix_(places, inside)] = rows[:, right[inside] - span.start]
        return gram

    def check(
        self, columns: Ints, coefficients: Floats, weights: Floats, limits: Floats, count: int
    ) -> Check:
        flat, every = side_by_side(coefficients), np.arange(len(self.sizes))
        gradients = np.tile(self.cross(every), len(coefficients))
        for places, span, rows in self._linked(columns):
            gradients[span] -= rows.T @ flat[places]
        products = 1 - self.cross(columns)[:, 0] @ flat
        squares = products - (flat * gradients[columns]).sum(axis=0)
        return Check(every, np.abs(gradients), squares, products)

    def model(self, columns: Ints, coefficients: Floats) -> AdditiveModel:
        """On the scale of the scan's effects, and about the reference's average."""
        panel, levels = self.summary.panel(columns, np.full(len(columns), np.sqrt(self.n)))
        values = levels * side_by_side(coefficients).repeat(4, axis=0)
        return panel_model(panel, self.summary.target, np.zeros(len(coefficients)), values)
