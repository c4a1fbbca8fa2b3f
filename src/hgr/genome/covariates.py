"""A study's covariates: where they come from, and which of their terms add anything."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from hgr.base.arrays import Bools, Floats, Ints
from hgr.base.state import check
from hgr.core.covariates import Covariates, CovariatesLike, covariate_names, covariate_table
from hgr.core.frames import Labels, Numbers, Table, Values, as_table, find_name, read_column
from hgr.errors import InputError
from hgr.genome.genotypes import Genotypes
from hgr.genome.people import columns_by_id, has_ids, in_order_of
from hgr.genome.quality import MALE

StudyCovariates = CovariatesLike | os.PathLike[str]
MAX_TERMS = 1000
# The covariates that a study adds by itself.
SEX_TERM = "SEX (for X and Y)"
PC_TERM = "genotype PC"


@dataclass(frozen=True, eq=False)
class Adjustment:
    """Covariates as a matrix of full rank: the terms `used` of those that `coding` makes."""

    coding: Covariates
    used: Ints

    @classmethod
    def fit(cls, columns: Mapping[str, Values], n_rows: int) -> Self:
        """From complete columns. Every term is used that a constant and those before it leave."""
        table = _table(columns, n_rows)
        coding = Covariates.fit(table, {}, None)
        widths = {c.name: max(c.size - 1, 1) for c in coding.schema}
        if sum(widths.values()) > min(MAX_TERMS, n_rows - 4):
            raise InputError(
                f"The covariates take {sum(widths.values()):,} columns, too many for {n_rows:,} "
                f"people (the limit is {MAX_TERMS:,}): name fewer with --covariates, starting by "
                f"leaving out {max(widths, key=widths.__getitem__)!r}."
            )
        return cls(coding, np.flatnonzero(independent_columns(coding.terms(table))))

    @property
    def names(self) -> tuple[str, ...]:
        """The covariate behind each term that is used."""
        owners = np.searchsorted(self.coding.schema.offsets, self.used, "right") - 1
        return tuple(self.coding.names[owner] for owner in owners)

    def matrix(self, columns: Mapping[str, Values], n_rows: int) -> Floats:
        """Values [person, term]. An absent column, a missing value or a new label is average."""
        unknown = Labels(np.full(n_rows, -1), [])
        filled = {name: columns.get(name, unknown) for name in self.coding.names}
        return self.coding.terms(_table(filled, n_rows))[:, self.used]

    def validate(self) -> None:
        known = (self.used >= 0) & (self.used < len(self.coding.means))
        check(self.used.ndim == 1 and known.all(), "the terms in use are not among the covariates")


def covariate_columns(genotypes: Genotypes, given: StudyCovariates) -> dict[str, Values]:
    """Covariates given as names in `genotypes.people`, as a file or a frame with an IID column, or
    as an array or frame with a row for each person."""
    people = genotypes.people
    covariates: Any = given
    is_file = isinstance(covariates, os.PathLike) or (
        isinstance(covariates, str) and covariates not in people and Path(covariates).is_file()
    )
    if not is_file and (wanted := covariate_names(covariates, len(people))) is not None:
        names = [find_name(name, people.columns) for name in wanted]
        return {name: read_column(people[name], name) for name in names}
    covariates = in_order_of(people, covariates)
    is_table = isinstance(covariates, Mapping) or np.ndim(covariates) == 2
    if is_file or (is_table and has_ids(as_table(covariates))):
        covariates = columns_by_id(people, covariates, "covariates")[0]
    table = covariate_table(covariates, as_table(people))
    return {name: table.column(name) for name in table.names}


def is_known(values: Values) -> Bools:
    return np.isfinite(values.values) if isinstance(values, Numbers) else values.present


def sex_labels(genotypes: Genotypes) -> Labels:
    codes = np.nan_to_num(genotypes.people["SEX"].to_numpy()).astype(np.int64)
    return Labels(codes - MALE, ["male", "female"])


def independent_columns(matrix: Floats) -> Bools:
    """Which columns add something to a constant and to the columns before them."""
    centred = matrix - matrix.mean(axis=0)
    lengths = np.linalg.norm(centred, axis=0)
    varies = lengths > 1e-12 * np.linalg.norm(matrix, axis=0)
    unit = centred / np.where(varies, lengths, np.inf)
    left = unit.T @ unit
    kept = np.zeros(len(left), np.bool_)
    for j in range(len(left)):
        if left[j, j] > 1e-9:
            kept[j] = True
            left[j:, j:] -= np.outer(left[j:, j], left[j, j:] / left[j, j])
    return kept


def _table(columns: Mapping[str, Values], n_rows: int) -> Table:
    return Table(tuple(columns), n_rows, list(columns.values()).__getitem__)
