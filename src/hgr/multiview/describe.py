"""Coordinates, contributions and squared cosines, as correspondence analysis reports them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from hgr.base.arrays import Codes, Floats, blocks_of
from hgr.core.encoding import codes_of, read_numbers
from hgr.core.frames import Table
from hgr.core.schema import Column, Schema
from hgr.errors import InputError
from hgr.multiview.components import ratio
from hgr.multiview.features import are_grades
from hgr.multiview.model import AdditiveViews


class _Points(NamedTuple):
    """The levels of one column, or the column as a whole. The last three are points x k."""

    column: str
    levels: list[str | None]
    counts: Floats
    coordinates: Floats
    parts: Floats  # covariances of their terms with the scores; NaN if supplementary
    squared_cosines: Floats


def describe_columns(
    model: AdditiveViews, table: Table, supplementary: Schema, weights: Floats
) -> pl.DataFrame:
    """A row for each level and each numeric column; see `CommonFeatures.describe_columns`."""
    scores = model.summed_scores(table, list(model.views))[0]
    scores -= np.average(scores, axis=0, weights=weights)
    scores = ratio(scores, np.sqrt(np.average(scores**2, axis=0, weights=weights)))
    weighted, n = scores * weights[:, None], weights.sum()

    def sums(column: Column, codes: Codes) -> Floats:
        return np.column_stack([np.bincount(codes, own, column.width) for own in weighted.T])

    def of_levels(column: Column, values: Floats) -> _Points:
        codes = codes_of(column, table.column(column.name))
        counts, totals = (
            np.bincount(codes, weights, column.width).astype(float),
            sums(column, codes),
        )
        free = counts * values.any(axis=-1)  # gaps and rare levels are held at 0
        parts = (totals - np.outer(counts, ratio((free > 0) @ totals, free.sum()))) * values
        if not _has_levels(column, model.summary.n):
            return of_number(column, parts.sum(axis=0))
        seen = np.flatnonzero(counts)
        means, own = totals[seen] / counts[seen, None], counts[seen, None]
        levels: list[str | None] = [str(column.labels[code]) for code in seen]
        squares = ratio(own * means**2, n - own)
        return _Points(column.name, levels, counts[seen], means, parts[seen], squares)

    def of_number(column: Column, parts: Floats, linear: bool = False) -> _Points:
        values = read_numbers(column, table.column(column.name))
        known = weights * np.isfinite(values)
        values = np.where(known > 0, values, 0)
        centred = (values - ratio(known @ values, known.sum())) * (known > 0)
        products = centred @ weighted
        spread = known @ (scores - ratio(known @ scores, known.sum())) ** 2
        r = ratio(products, np.sqrt(known @ centred**2 * spread))[None]
        parts = parts * products if linear else parts
        return _Points(column.name, [None], known.sum(keepdims=True), r, parts[None], r**2)

    def every() -> Iterator[_Points]:
        coded, none = model.coded, np.full(scores.shape[1], np.nan)
        values = blocks_of(coded.values, coded.schema.offsets)
        yield from map(of_levels, coded.schema, values)
        for linear, slopes in zip(model.linear, model.slopes, strict=True):
            yield of_number(linear.reading, slopes, linear=True)
        for column in supplementary:
            if column.kind == "numeric":
                yield of_number(column, none)
            if _has_levels(column, n) and not column.identifier:
                yield of_levels(column, none)

    points = list(every())
    parts = np.vstack([own.parts for own in points])
    keys = {
        "column": pl.Series([own.column for own in points for _ in own.levels]),
        "level": pl.Series([level for own in points for level in own.levels], dtype=pl.String),
        "n": np.concatenate([own.counts for own in points]),
        "supplementary": np.isnan(parts[:, 0]),
    }
    measures = _measures(
        np.vstack([own.coordinates for own in points]),
        ratio(parts, np.nansum(parts, axis=0)),
        np.vstack([own.squared_cosines for own in points]),
    )
    return pl.DataFrame(keys | measures)


def describe_rows(
    model: AdditiveViews, table: Table, weights: Floats, singular_values: Floats
) -> pl.DataFrame:
    """A row for each row; see `CommonFeatures.describe_rows`."""
    if model.squared_distances is None:
        raise InputError("Rows have distances only in a fresh fit in which each column is a view.")
    summary, schema = model.summary, model.coded.schema
    total, away = model.summed_scores(table, list(model.views))[0], np.zeros(table.n_rows)
    scores = ratio(total, np.sqrt(summary.moments.total_variance))
    for column, own in zip(
        schema, blocks_of(model.squared_distances, schema.offsets), strict=False
    ):
        away += own[codes_of(column, table.column(column.name))]
    for linear in model.linear:
        values = read_numbers(linear.reading, table.column(linear.name))
        away += np.nan_to_num((values - linear.mean) * linear.scale) ** 2
    contributions = weights[:, None] * scores**2 / summary.n
    cosines = ratio(total**2, away[:, None] * summary.eigenvalues)
    return pl.DataFrame(_measures(scores * singular_values, contributions, cosines))


def _has_levels(column: Column, n: float) -> bool:
    return column.kind == "categorical" or are_grades(column, n)


def _measures(coordinates: Floats, contributions: Floats, cosines: Floats) -> dict[str, pl.Series]:
    parts = {"coordinate": coordinates, "contribution": contributions, "squared cosine": cosines}
    return {
        f"{name} {number}": pl.Series(values, nan_to_null=True)
        for name, part in parts.items()
        for number, values in enumerate(part.T, 1)
    }
