"""Covariates as numbers: labels become indicators, and what adds nothing is left out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hgr.core.arrays import Bools, Floats
from hgr.core.frames import Labels, Numbers, Values, as_labels, as_numbers
from hgr.errors import InputError

MAX_TERMS = 1000


@dataclass(frozen=True)
class Term:
    """One column of the covariate matrix: a covariate, or the indicator of one of its labels."""

    column: str
    level: str | None
    mean: float
    reference: str | None = None  # the label that has no indicator

    @property
    def name(self) -> str:
        return self.column if self.level is None else f"{self.column}={self.level}"


def is_known(values: Values) -> Bools:
    known: Bools = np.isfinite(values.values) if isinstance(values, Numbers) else values.index >= 0
    return known


def rows_of(values: Values, rows: np.ndarray) -> Values:
    if isinstance(values, Numbers):
        return Numbers(values.values[rows], values.unit)
    return Labels(values.index[rows], values.names)


def fit_terms(columns: Mapping[str, Values], n_rows: int) -> list[Term]:
    """The terms of complete columns, refused before anything large is built from them."""
    terms: list[Term] = []
    for name, values in columns.items():
        if isinstance(values, Numbers):
            terms.append(Term(name, None, float(values.values.mean())))
            continue
        counts = np.bincount(values.index, minlength=len(values.names)).tolist()
        seen = sorted(
            (-count, str(label)) for label, count in zip(values.names, counts, strict=True) if count
        )
        terms += [Term(name, label, -count / n_rows, seen[0][1]) for count, label in seen[1:]]
        if len(terms) > min(MAX_TERMS, n_rows - 4):
            raise InputError(
                f"The covariate {name!r} has {len(seen):,} labels, too many for {n_rows:,} people "
                f"(the limit is {MAX_TERMS:,} columns in all): leave it out with --covariates."
            )
    if len(terms) > min(MAX_TERMS, n_rows - 4):
        raise InputError(
            f"{len(terms):,} covariate columns are too many for {n_rows:,} people (the limit is "
            f"{MAX_TERMS:,})."
        )
    return terms


def term_matrix(terms: Sequence[Term], columns: Mapping[str, Values], n_rows: int) -> Floats:
    """Values [person, term]. An absent column, a missing value or a new label is the average."""
    matrix = np.empty((len(terms), n_rows))
    by_column: dict[str, list[int]] = {}
    for position, term in enumerate(terms):
        matrix[position] = term.mean
        by_column.setdefault(term.column, []).append(position)
    for name, positions in by_column.items():
        if name not in columns:
            continue
        if terms[positions[0]].level is None:
            numbers = as_numbers(columns[name], name).values
            np.copyto(matrix[positions[0]], numbers, where=np.isfinite(numbers))
            continue
        labels = as_labels(columns[name])
        places = {terms[position].level: position for position in positions}
        places[terms[positions[0]].reference] = -1
        place = np.array([*(places.get(str(label), -2) for label in labels.names), -2])[
            labels.index
        ]
        for position in positions:
            np.copyto(matrix[position], place == position, where=place != -2)
    return matrix.T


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
