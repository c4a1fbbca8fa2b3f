"""From data, a target and covariates to a least-squares problem."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hgr.base.arrays import Bools, Floats
from hgr.base.threads import one_blas_thread
from hgr.core.covariates import Covariates, covariate_names, covariate_table
from hgr.core.design import TableDesign
from hgr.core.encoding import Types, as_kind, encode, read_types, read_weights
from hgr.core.frames import Label, Labels, Numbers, Table, Values, as_table, read_column
from hgr.core.marginals import Marginals, as_pairwise
from hgr.core.schema import label_order
from hgr.errors import InputError
from hgr.genome.features import SnpFeatures
from hgr.genome.genotypes import Genotypes
from hgr.genome.packed import PackedDesign
from hgr.prepare.counted import counted_if_files, names_files
from hgr.prepare.labelled import without_lone_labels
from hgr.regression.features import TableFeatures
from hgr.regression.least_squares import MarginalProblem, Problem, RowProblem, Setting

__all__ = ["MarginalProblem", "Problem", "RowProblem", "make_problem"]

MAX_CLASSES = 200


@one_blas_thread()
def make_problem(
    data: Any,
    target: Any = None,
    covariates: Any = None,
    *,
    weights: Any = None,
    types: Types | None = None,
    smooth: int | None = None,
    client: Any = None,
    lone_labels: bool = True,
) -> Problem:
    """Set up the regression of `target` on every other column. Rows with no target are dropped."""
    if names_files(data):
        (data, weights, types), client = counted_if_files(data, weights, types, client), None
    if smooth is not None and smooth < 1:
        raise InputError(f"A numeric column needs at least 1 smooth function, not {smooth}.")
    problem: Problem
    if isinstance(data, Genotypes | PackedDesign):
        if weights is not None or types:
            raise InputError("Weights and types apply to tables, not to genotypes.")
        problem = _of_genotypes(data, target, covariates, client)
    elif target is None:
        raise InputError("Name the target column, or give one value a row.")
    elif client is not None:
        raise InputError("To use a cluster on a table, count it first with hgr.marginals.")
    elif isinstance(data, Marginals):
        as_pairwise(data, weights, types)
        problem = _of_marginals(data, target, covariates, smooth)
    else:
        problem = _of_table(data, target, covariates, weights, types, smooth, lone_labels)
    name = problem.target.name
    if not problem.target.whiten.any():
        raise InputError(f"The target {name!r} is constant, so nothing can predict it.")
    if problem.variance.trace() < 1e-10:
        raise InputError(f"The covariates determine the target {name!r}, so nothing is left.")
    if not problem.sizes.any():
        first, why = next(iter(problem.features.left_out.items()), ("", "there are no others"))
        raise InputError(f"No column can predict {name!r} ({f'{first!r}: ' * bool(first)}{why}).")
    return problem


def _of_table(
    data: Any,
    target: Any,
    covariates: Any,
    weights: Any,
    types: Types | None,
    smooth: int | None,
    lone_labels: bool,
) -> RowProblem:
    if isinstance(data, TableDesign):
        name, values = _given_target(target, data.n_rows)
        return _of_rows(data, name, values, covariates, smooth)
    table = as_table(data)
    kinds, row_weights = read_types(table, types), read_weights(table, weights)
    if table.n_rows < 2:
        raise InputError(f"The table has {'only one row' if table.n_rows else 'no rows'}.")
    used = [table.find(weights)] if isinstance(weights, str) else []
    if isinstance(target, str | int):
        name = table.find(target)
        values = as_kind(table.column(name), kinds.get(name), name)
        used.append(name)
    else:
        name, values = _given_target(target, table.n_rows)
    names = covariate_names(covariates)
    if names is None and isinstance(covariates, list) and len(covariates) != table.n_rows:
        names = list(map(str, covariates))  # pandas columns may be named by numbers
    if names is None:
        given = covariate_table(covariates, table.n_rows)
        kinds_given = {}
    else:
        names = _covariates_among([table.find(c) for c in names], used)
        given, kinds_given = _view(table, names), kinds
        used += names
    others = [c for c in table.names if c not in used and kinds.get(c) != "ignore"]
    if not others:
        raise InputError(f"There is no column besides the target {name!r} to predict it from.")
    # Rows with no target get no weight, so that they shape no bin.
    present = _present(values, name, row_weights)
    fit_weights = row_weights
    if not present.all():
        fit_weights = np.where(present, 1.0 if row_weights is None else row_weights, 0.0)
    design = encode(
        _view(table, others), None, fit_weights, {c: kinds[c] for c in others if c in kinds}
    )
    if not lone_labels:
        design = without_lone_labels(design, len(others))
    coding = Covariates.fit(given, kinds_given, fit_weights) if given.names else None
    return _assemble(
        TableDesign(design.schema, design.codes, row_weights), name, values, present, given, coding,
        names is None, smooth,
    )  # fmt: skip


def _of_rows(
    design: TableDesign | PackedDesign,
    name: str,
    values: Values,
    covariates: Any,
    smooth: int | None,
) -> RowProblem:
    """For data that is encoded already, with the target and covariates given beside it."""
    weights = design.weights if isinstance(design, TableDesign) else None
    present = _present(values, name, weights)
    given = coding = None
    if covariates is not None:
        given = covariate_table(covariates, design.n_rows)
        coding = Covariates.fit(
            given, {}, np.where(present, 1.0 if weights is None else weights, 0.0)
        )
    return _assemble(design, name, values, present, given, coding, True, smooth)


def _assemble(
    design: TableDesign | PackedDesign, name: str, values: Values, present: Bools,
    given: Table | None, coding: Covariates | None, apart: bool, smooth: int | None,
) -> RowProblem:  # fmt: skip
    terms = np.empty((design.n_rows, 0)) if coding is None else coding.terms(given)
    if not present.all():
        rows = np.flatnonzero(present)
        design, terms = design.take(rows), terms[rows]
        values = (
            Numbers(values.values[rows])
            if isinstance(values, Numbers)
            else Labels(values.index[rows], values.names)
        )
    y, classes = _outputs(values, name, ordered=False)
    features = (
        SnpFeatures(design) if isinstance(design, PackedDesign) else TableFeatures(design, smooth)
    )
    return RowProblem(features, y, terms, Setting(name, classes, coding, apart))


def _of_genotypes(
    data: Genotypes | PackedDesign, target: Any, covariates: Any, client: Any
) -> RowProblem:
    from hgr.genome.study import prepare

    design = data if isinstance(data, PackedDesign) else data.design
    if client is not None:
        from hgr.genome.shards import ShardedDesign

        design = ShardedDesign.of(design, client)
    if isinstance(data, PackedDesign):
        name, values = _given_target(target, data.n_rows)
        return _of_rows(design, name, values, covariates, None)
    study = prepare(replace(data, design=design), target, covariates)
    y, classes = _outputs(study.target, study.target_name, ordered=True)
    setting = Setting(study.target_name, classes, study=study)
    return RowProblem(SnpFeatures(study.design), y, study.covariates, setting)


def _of_marginals(
    marginals: Marginals, target: Any, covariates: Any, smooth: int | None
) -> MarginalProblem:
    names = covariate_names(covariates)
    if names is None or not isinstance(target, str | int):
        raise InputError("Marginals have no rows, so the target and covariates must be names.")
    schema = marginals.schema
    column = schema[schema.index(target)]
    names = _covariates_among([schema[name].name for name in names], [column.name])
    own = [schema.names.index(name) for name in (*names, column.name)]
    others = [j for j in range(len(schema)) if j not in own]
    if not others:
        raise InputError(
            f"There is no column besides the target {column.name!r} to predict it from."
        )
    coding, terms = Covariates.of_marginals(marginals.select(own[:-1]))
    counts = marginals.counts(own[-1:]).diagonal()
    if why := column.why_unusable(counts):
        raise InputError(f"The target {column.name!r} cannot be predicted: {why}.")
    seen = np.flatnonzero(counts[:-1])
    values: Values = Labels(seen, list(column.labels))
    if column.kind == "numeric":
        values = Numbers(column.centres[seen])
    y, classes = _outputs(values, column.name, ordered=True, repeated=True)
    mean = counts[seen] @ y / counts[seen].sum()
    by_level = np.zeros((len(terms) + column.width, terms.shape[1] + y.shape[1]))
    by_level[: len(terms), : terms.shape[1]] = terms
    # Each term is centred within its own column's levels.
    for j in range(len(names)):
        start, stop = coding.schema.offsets[j : j + 2]
        first = sum(schema[i].width for i in own[:j])
        by_level[first : first + schema[own[j]].width, start:stop] -= coding.means[start:stop]
    # Rows with no target cannot be taken out of the counts. They count as average, and the others
    # are scaled up so that the effects do not shrink.
    by_level[len(terms) + seen, terms.shape[1] :] = (y - mean) * (counts.sum() / counts[seen].sum())
    return MarginalProblem(
        TableFeatures(marginals.select(others), smooth),
        by_level,
        np.concatenate([coding.means, mean]),
        marginals.counts(own),
        marginals.counts(others, own),
        Setting(column.name, classes, coding if names else None),
    )


def _view(table: Table, names: Sequence[str]) -> Table:
    return Table(tuple(names), table.n_rows, lambda j: table.column(names[j]))


def _covariates_among(names: Sequence[str], taken: Sequence[str]) -> list[str]:
    if clash := [name for name in names if name in taken]:
        raise InputError(f"{clash[0]!r} cannot be both a covariate and the target or weights.")
    return list(dict.fromkeys(names))


def _given_target(target: Any, n_rows: int) -> tuple[str, Values]:
    name = getattr(target, "name", None)
    name = name if isinstance(name, str) and name else "target"
    values = read_column(target, name)
    if len(values) != n_rows:
        raise InputError(f"The target has {len(values):,} values and the data has {n_rows:,} rows.")
    return name, values


def _present(values: Values, name: str, weights: Floats | None) -> Bools:
    """Which rows have a target and some weight."""
    present = values.index >= 0 if isinstance(values, Labels) else ~np.isnan(values.values)
    if weights is not None:
        present &= weights > 0
    if not present.any():
        raise InputError(f"The target {name!r} is missing in every row.")
    return present


def _outputs(
    values: Values, name: str, *, ordered: bool, repeated: bool = False
) -> tuple[Floats, tuple[Label, ...] | None]:
    """y [row, output] and the classes. `repeated` says that a row stands for many."""
    if isinstance(values, Numbers):
        if np.isinf(values.values).any():
            raise InputError(f"The target {name!r} has infinite values.")
        return values.values[:, None], None
    seen = np.flatnonzero(np.bincount(values.index)).tolist()
    if not ordered:
        seen.sort(key=lambda code: label_order(values.names[code]))
    if len(seen) == len(values) > 2 and not repeated:
        raise InputError(f"The target {name!r} has a different label in every row.")
    if len(seen) > MAX_CLASSES:
        raise InputError(
            f"A target can have {MAX_CLASSES} classes at most, and {name!r} has {len(seen):,}."
        )
    shown = seen[1:] if len(seen) == 2 else seen
    y = (values.index[:, None] == np.array(shown)).astype(np.float64)
    return y, tuple(values.names[code] for code in seen)
