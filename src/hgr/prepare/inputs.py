"""The one way in: from data, a target, covariates, weights and types to a prepared problem.

This alone decides what is a class, an identifier, a rare level and a missing target. No method
looks at raw input, and a frame, a file and a cluster's files take the same steps.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import starmap
from typing import Literal, cast

import numpy as np

from hgr.base.arrays import Floats, Ints, blocks_of
from hgr.base.threads import one_blas_thread
from hgr.cluster import Client
from hgr.core.covariates import Covariates, CovariatesLike, covariate_names, covariate_table
from hgr.core.design import TableDesign
from hgr.core.encoding import Types, Weights, as_kind, encode, read_types, read_weights
from hgr.core.frames import Name, Table, TableLike, as_table, read_target
from hgr.core.marginals import Marginals
from hgr.core.schema import MAX_LEVELS, Column, fit_column, label_order, min_rows, tally
from hgr.core.values import Numbers, Values, Vector
from hgr.errors import InputError
from hgr.genome.genotypes import Genotypes
from hgr.genome.shards import ShardedDesign
from hgr.genome.study import StudyCovariates, make_study
from hgr.genome.summary import Summary
from hgr.io.options import ReadOptions
from hgr.io.paths import Paths, is_genotypes, table_files
from hgr.io.sources import names_files, open_files
from hgr.prepare.identifiers import identifiers
from hgr.prepare.levels import as_flag, missing_codes, note_missing_code, regrouped, settle
from hgr.prepare.problem import Problem
from hgr.prepare.profiles import exact_codes, profiled
from hgr.prepare.repeats import as_evidence, worth_of
from hgr.prepare.sampling import Sampling, find_sampling
from hgr.prepare.targets import as_classes, blank_as_class, find_typos, without_missing_target

Data = TableLike | Marginals | Genotypes | Paths
Target = Name | Vector | None
# Each row's unit, by a column's name or one value a row. None finds the units from the data, and
# False takes every row and every unit of weight as independent.
Groups = Name | Vector | Literal[False] | None

_FEWEST_GROUPS = 4
_UNCHECKED = (
    "Counts cannot show repeated rows, units or drift, so the rows are taken as independent."
)


def open_data(
    data: Data, types: Types | None = None, client: Client | None = None
) -> Table | Marginals | Genotypes:
    """Any data as rows, counts or genotypes."""
    if isinstance(data, Table | Marginals | Genotypes):
        return data
    if not names_files(data):
        return as_table(cast(TableLike, data))
    if is_genotypes(data):
        raise InputError("These are genotype files: open them with hgr.read_genotypes first.")
    # Ignored columns are read too, since one may hold the target or the weights.
    kinds = {name: kind for name, kind in (types or {}).items() if kind != "ignore"}
    ignored = {name: "categorical" for name in types or () if name not in kinds}
    return open_files(table_files(data), ReadOptions().with_types(ignored | kinds), client)


def prepare(
    data: Data,
    target: Target = None,
    covariates: StudyCovariates = None,
    *,
    weights: Weights = None,
    groups: Groups = None,
    types: Types | None = None,
    client: Client | None = None,
    columns: Sequence[str] | None = None,
    classes: bool = False,
    min_count: float | None = None,
    jointly: bool = True,
    packed: bool = False,
) -> Problem:
    """The problem of predicting `target`, or without one of relating the columns to each other.

    Args:
        columns: The only columns to take, in this order.
        classes: Each value of the target is a class, however few rows have it.
        min_count: Labels with fewer rows are pooled; by default `min_rows`. It is 0 for methods
            that work from the exact table, or that choose a resolution for each pair.
        jointly: The columns are fitted together, so their counts with each other matter.
        packed: The method takes a study's SNPs as they are stored. Others get them as labels.
    """
    opened = open_data(data, types, client)
    if isinstance(opened, Genotypes):
        if weights is not None or types or is_given(groups):
            raise InputError("Weights, groups and types apply to tables, not to genotypes.")
        if packed:
            return _of_genotypes(opened, target, covariates, client)
        (opened, target), groups = _snps_as_labels(opened, target), False
    covariates = cast(CovariatesLike, covariates)
    if isinstance(opened, Marginals):
        if weights is not None or types:
            raise InputError("Weights and types apply when counting; these marginals are counted.")
        if is_given(groups):
            raise InputError("Groups need rows, and marginals hold none.")
        worth = 1.0 if groups is False else worth_of(opened)
        opened = opened if worth == 1 else Marginals(opened.schema, opened.matrix / worth)
        problem, given = _of_marginals(opened, target, covariates, columns, jointly), None
        notes = (*problem.notes, *[_UNCHECKED] * (groups is None))
        problem = replace(problem, sampling=Sampling(worth=worth), notes=notes)
    else:
        problem, given = _read_rows(
            opened, target, covariates, weights, groups, types, columns, classes
        )
    source, count = problem.source, problem.n_columns
    is_population = abs(source.n - 1) < 1e-6
    sampling = problem.sampling
    if isinstance(source, TableDesign) and source.weights is not None and sampling.copies is None:
        source = TableDesign(source.schema, source.codes, as_counts(source.weights))
    least = min_rows(source.n) * (not is_population) if min_count is None else min_count
    if sampling.units is not None:  # a label's weight no longer shows how few have it
        least = max(least, min_rows(sampling.units.max() + 1))
    source = settle(source, count, problem.has_target, least, sampling)
    counts = blocks_of(source.level_counts, source.offsets)
    reasons = (
        (c.key, c.why_unusable(own)) for c, own in zip(source.schema, counts[:count], strict=False)
    )
    problem = replace(
        problem, source=source, is_population=is_population, min_rows=least,
        left_out={name: why for name, why in reasons if why} | problem.left_out,
    )  # fmt: skip
    if isinstance(source, TableDesign) and sampling:
        problem = replace(problem, source=replace(source, units=_held_out_together(problem)))
    if problem.has_target and (why := problem.target.why_unusable(counts[-1])):
        why += ", so it is constant (one class)" * (not problem.target.identifier)
        raise InputError(f"The target {problem.target.key!r} cannot be used: {why}.")
    if given is None or not isinstance(source, TableDesign):
        return problem
    kinds = {
        name: c.kind for name, c in zip(given.names, source.schema.columns[count:], strict=False)
    }
    coding = Covariates.fit(given, kinds, source.weights).curved(
        source.select(range(count, count + len(kinds)))
    )
    return replace(problem, covariates=coding, terms=coding.terms(given))


def is_given(groups: Groups) -> bool:
    return groups is not None and groups is not False


def _held_out_together(problem: Problem) -> Ints | None:
    """The sampled groups, or else stretches of time if the target drifts, or else the cases."""
    units, series = problem.sampling.units, problem.effects.series if problem.effects else None
    if units is problem.sampling.copies and series and problem.has_target:
        blocks = series.blocks(len(problem.source.schema) - 1)
        return units if blocks is None else blocks
    return units


def as_counts(weights: Floats) -> Floats:
    """Positive weights that average under 1 are shares, and cannot be counts of rows."""
    return weights / mean if (mean := weights.mean()) < 1 else weights


def _read_rows(
    table: Table,
    target: Target,
    covariates: CovariatesLike,
    weights: Weights,
    groups: Groups,
    types: Types | None,
    columns: Sequence[str] | None = None,
    classes: bool = False,
) -> tuple[Problem, Table | None]:
    """The rows that count, encoded with every level as it was read; and their covariates."""
    kinds, row_weights = read_types(table, types), read_weights(table, weights)
    if not table.n_rows:
        raise InputError("The table has no rows.")
    taken = [table.find(name) for name in (target, weights) if isinstance(name, Name)]
    index = _read_groups(table, groups)
    named = covariate_names(covariates, table.n_rows)
    own = _covariates_among([table.find(name) for name in named or ()], taken)
    given = covariate_table(covariates, table) if named is None else table.pick(own)
    if columns is None:
        spoken_for = {
            *taken,
            *own,
            *[table.find(g) for g in [groups] if is_given(g) and isinstance(g, Name)],
        }
        columns = [n for n in table.names if n not in spoken_for and kinds.get(n) != "ignore"]
    rows, kept, notes = table.pick([*columns, *own]).dated({*columns} - {*kinds}), None, []
    if named is None:  # a name that the data has too is changed here, and never shown
        rows = rows.beside({f"\0{name}": given.column(name) for name in given.names})
    if row_weights is not None:
        kept = row_weights > 0
    values, stated = None, isinstance(target, Name) and table.find(target) in kinds
    if target is not None:
        name, values = read_target(table, target)
        values = as_kind(values, kinds[name] if stated else None, name)
        values = blank_as_class(as_classes(values, name) if classes else values, row_weights)
        if not (present := values.present).all():
            lacking = ~present @ (np.ones(len(present)) if row_weights is None else row_weights)
            notes.append(f"{lacking:,.10g} rows with no {name!r} are left out.")
            kept = present if kept is None else kept & present
        if isinstance(values, Numbers) and not stated:
            typos, note = find_typos(values, name, kept)
            if note:
                notes.append(note)
                kept = ~typos if kept is None else kept & ~typos
        if kept is not None and not kept.any():
            raise InputError(f"The target {name!r} is missing in every row.")
        if not columns:
            raise InputError(f"There is no column besides the target {name!r} to predict it from.")
        while name in rows.names:
            name += "_"
        rows = rows.beside({name: values})
    if kept is not None and not kept.all():
        chosen = np.flatnonzero(kept)
        rows, given = rows.take(chosen), given.take(chosen)
        values = None if values is None else values.take(chosen)
        row_weights = None if row_weights is None else row_weights[chosen]
        index = None if index is None else index[chosen]
    if values is not None and rows.n_rows == 1 and row_weights is None:
        raise InputError("The table has only one row, and one sample shows no dependence.")
    kinds = {
        name: kinds[name] for name in (*columns, *own) if kinds.get(name, "ignore") != "ignore"
    }
    last = rows.names[-1] if classes else None

    def fit(name: str, values: Values, weights: Floats | None) -> Column:
        counted = tally(values, weights)
        if name == last:
            column = Column(name, "categorical", tuple(sorted(counted.values, key=label_order)))
        else:  # `settle` joins the bins of what is no code
            column = fit_column(name, counted, MAX_LEVELS)
        return profiled(column, values, counted)

    design, sampling = encode(rows, None, row_weights, kinds, fit), Sampling()
    notes += starmap(note_missing_code, missing_codes(design.schema).items())
    if groups is not False:
        sampling = find_sampling(design, rows, len(columns), kinds, index)
    if sampling.copies is not None:
        scaled, worth = as_evidence(sampling.copies, row_weights)
        sampling = replace(sampling, worth=worth)
        if scaled is not row_weights:  # bins follow from the weights and their scale
            design = encode(rows, None, scaled, kinds, fit)
    hidden = identifiers(design, len(columns), sampling, kinds, values is not None)
    left_out = {c.key: "it names the units" for c in hidden.values() if c.name in sampling.names}
    # A copy, since a result may go back to the rows after the caller has changed theirs.
    amounts = values.values.copy() if isinstance(values, Numbers) else None
    problem = Problem(
        regrouped(design, hidden),
        len(columns),
        values is not None,
        amounts,
        covariates_apart=named is None,
        target_stated=stated,
        sampling=sampling,
        notes=(*notes, *sampling.notes),
        left_out=left_out,
    )
    return problem, given if given.names else None


def _read_groups(table: Table, groups: Groups) -> Ints | None:
    if groups is None or groups is False:
        return None
    if groups is True:
        raise InputError("groups is a column's name, one value a row, None or False, not True.")
    values = (
        table.column(groups)
        if isinstance(groups, Name)
        else table.aligned(groups, "the vector of groups")
    )
    index = exact_codes(as_kind(values, None, "groups"))
    if (count := len(np.unique(index))) < _FEWEST_GROUPS:
        raise InputError(
            f"Evidence needs at least {_FEWEST_GROUPS} groups, and there are {count}: "
            "adjust for so few as a covariate."
        )
    return index


def _of_marginals(
    marginals: Marginals,
    target: Target,
    covariates: CovariatesLike,
    columns: Sequence[str] | None,
    jointly: bool,
) -> Problem:
    schema, named = marginals.schema, covariate_names(covariates)
    if named is None or not isinstance(target, Name | None):
        raise InputError("Marginals have no rows, so the target and covariates must be names.")
    taken = [] if target is None else [schema[str(target)].name]
    own = _covariates_among([schema[str(name)].name for name in named], taken)
    if columns is None:
        columns = [name for name in schema.names if name not in (*taken, *own)]
    if (order := (*columns, *own, *taken)) != schema.names:
        marginals = marginals.select(order)
    if target is None:
        return Problem(marginals, len(columns))
    if not columns:
        raise InputError(f"There is no column besides the target {taken[0]!r} to predict it from.")
    counts, column = marginals.level_counts[marginals.offsets[-2] :], marginals.schema[-1]
    problem = Problem(marginals, len(columns), True)
    if (flag := as_flag(column, counts)) is not column:
        problem = replace(problem, source=regrouped(marginals, {len(order) - 1: flag}))
    elif 0 < counts[-1] < marginals.n and jointly:
        problem = replace(
            problem,
            source=without_missing_target(marginals),
            without_target=counts[-1] / marginals.n,
            notes=(f"{counts[-1]:,.10g} rows with no {taken[0]!r} are left out.",),
        )
    return problem


@one_blas_thread()
def _of_genotypes(
    genotypes: Genotypes, target: Target, covariates: StudyCovariates, client: Client | None
) -> Problem:
    if client is not None:
        genotypes = replace(genotypes, design=ShardedDesign.of(genotypes.design, client))
    study = make_study(genotypes, target, covariates)
    trait, design = study.target, encode({study.target_name: study.target})
    amounts = trait.values if isinstance(trait, Numbers) else None
    return Problem(design, 0, True, amounts, terms=study.covariates, study=study, notes=study.notes)


def _snps_as_labels(genotypes: Genotypes, target: Target) -> tuple[Table, Target]:
    if target is None:
        return as_table(genotypes), None
    if genotypes.covariate_names or genotypes.rules.pcs:
        raise InputError("This cannot adjust for a study's covariates: use `scan` or `select`.")
    study = make_study(genotypes, target)
    return as_table(study.genotypes).beside({study.target_name: study.target}), study.target_name


def require_target(data: Data, target: Target) -> None:
    """Only a study may leave its target unnamed."""
    if target is None and not isinstance(data, Genotypes | Summary):
        raise InputError("Name the target column, or give one value a row.")


def _covariates_among(names: Sequence[str], taken: Sequence[str]) -> list[str]:
    if clash := [name for name in names if name in taken]:
        raise InputError(f"{clash[0]!r} cannot be both a covariate and the target or weights.")
    return list(dict.fromkeys(names))
