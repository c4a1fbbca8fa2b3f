"""The rows of a regression that are held out together."""

from typing import cast

import numpy as np

from hgr.base.arrays import Array, Ints
from hgr.core.design import TableDesign
from hgr.core.folds import Fold, draw_folds, row_order
from hgr.core.schema import Column, Schema
from hgr.genome.packed import PackedDesign
from hgr.genome.structure import families
from hgr.regression.least_squares import RowRegression

FOLDS = 5
_TELLING_SNPS = 200  # enough to tell people apart


def folds_of(regression: RowRegression, shares: list[float]) -> tuple[list[Fold], Ints | None]:
    """The folds that have rows, and the units or families that they keep together."""
    study, units = regression.problem.study, getattr(regression.design, "units", None)
    if study is not None and study.kinship is not None:
        units = families(study.kinship, cast(PackedDesign, regression.design).people)
    folds = draw_folds(_row_order(regression), regression.weights, shares, units)
    return [fold for fold in folds if len(fold[0])], units


def _row_order(regression: RowRegression) -> Ints:
    """Rows by target, and within one value in an order that follows from their content."""
    y, design = regression.y, regression.design
    target: Array = y[:, 0]
    if regression.problem.has_classes:
        # Classes by frequency, so that their names do not move the rows.
        y = np.column_stack([1 - y[:, 0], y]) if y.shape[1] == 1 else y
        counts = y.sum(axis=0) if regression.weights is None else regression.weights @ y
        target = (y @ np.argsort(np.argsort(-counts, kind="stable"))).astype(np.int16)
    if isinstance(design, PackedDesign):  # as labels, which no swap of alleles changes
        snps = np.arange(0, design.n_columns, design.n_columns // _TELLING_SNPS + 1)
        schema = Schema((Column("", "categorical", (0, 1)),) * len(snps))
        design = TableDesign(schema, design.codes(snps).astype(np.uint16))
    return row_order(cast(TableDesign, design), target)
