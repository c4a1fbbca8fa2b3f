"""Selection among the columns and the pairs of columns that matter only together."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hgr.base.arrays import blocks_of, stacked_indices
from hgr.core.design import TableDesign
from hgr.core.schema import Schema
from hgr.errors import InputError
from hgr.glm.families import class_targets, identity, logit
from hgr.glm.interactions import MOST_CLASSES, Coarse
from hgr.glm.search import search
from hgr.model.pairs import Pairs, no_pairs
from hgr.prepare.problem import Problem
from hgr.selection.result import Evidence, Selection


def select_with_pairs(problem: Problem, select: Callable[[Problem], Selection]) -> Selection:
    """Offer `select` one more column for each pair that helps a model of all the columns."""
    source = problem.source
    if problem.study is not None or not isinstance(source, TableDesign):
        raise InputError("Pairs of columns need a table's rows, not marginals or genotypes.")
    pairs = _helpful_pairs(problem)
    if not len(pairs.columns):
        return select(problem)
    count, own = problem.n_columns, source.select(range(problem.n_columns))
    paired = pairs.extend(own, pairs.schema(own.schema))
    schema = Schema((*paired.schema, *source.schema.columns[count:]))
    codes = np.vstack([paired.codes, source.codes[count:]])
    wider = replace(source, schema=schema, codes=codes, counted=None)
    found = select(replace(problem, source=wider, n_columns=len(paired.schema)))
    return _on_columns(found, own, pairs, paired.schema)


def _helpful_pairs(problem: Problem) -> Pairs:
    source, rows = problem.with_target(), problem.columns
    assert isinstance(source, TableDesign)
    assert isinstance(rows, TableDesign)
    if problem.amounts is None:
        if len(problem.classes) > MOST_CLASSES:
            raise InputError(f"Pairs are searched for up to {MOST_CLASSES} classes.")
        found = search(source, class_targets(source.codes[-1]), [logit], True)
    else:
        y = problem.amounts - np.median(problem.amounts)
        found = search(source, y[:, None] / np.abs(y).max(), [identity], True)
    # A selection gives each cell a value of its own, so the cells must be few.
    groups = int(np.clip(problem.n**0.25, 2, 8))
    return Coarse.of(rows, groups).paired(problem.usable[found.pairs.columns])


def _on_columns(found: Selection, design: TableDesign, pairs: Pairs, terms: Schema) -> Selection:
    """The same selection, with each pair as its two columns. The first of them has no correlation
    of its own, and the second that of the pair."""
    model, count = found.model, len(design.schema)
    chosen = [terms.names.index(name) for name in model.schema.names]
    reached: dict[int, float] = {}
    for term, correlation in zip(chosen, found.correlations, strict=True):
        for j in [term] if term < count else pairs.columns[term - count].tolist():
            reached.setdefault(j, np.nan)
        reached[next(reversed(reached))] = correlation
    columns, kept = list(reached), [term for term in chosen if term >= count]
    places = [[columns.index(j) for j in pairs.columns[term - count]] for term in kept]
    levels = stacked_indices(design.offsets, columns)
    values = dict(zip(chosen, blocks_of(model.values, model.schema.offsets), strict=True))
    blocks = [
        values.get(j, np.zeros((terms[j].width, len(model.intercept)))) for j in columns + kept
    ]
    counts = dict(zip(chosen, blocks_of(model.counts, model.schema.offsets), strict=True))
    model = replace(
        model,
        schema=design.schema.select(columns),
        pairs=Pairs(np.array(places), pairs.groups[levels]) if kept else no_pairs(),
        values=np.vstack([model.values[:0], *blocks]),
        counts=np.concatenate([design.level_counts[levels], *(counts[term] for term in kept)]),
    )
    others = set(design.schema.keys) - set(model.schema.keys)
    reasons = {name: why for name, why in found.left_out.items() if name in others}
    notes = [f"{terms[term].name} is selected as a pair." for term in kept]
    evidence = Evidence((np.array(list(reached.values())), reasons))
    return replace(found, model=model, evidence=evidence, notes=(*found.notes, *notes))
