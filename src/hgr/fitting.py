"""The model that suits a target."""

from dataclasses import replace

from hgr.classifier.classifier import Classifier, classifier_of
from hgr.cluster import Client
from hgr.core.encoding import Types, Weights
from hgr.errors import InputError
from hgr.genome.study import StudyCovariates
from hgr.genome.summary import Summary
from hgr.glm.interactions import PairChoice
from hgr.glm.regressor import Regressor, regressor_of
from hgr.polygenic.fit import polygenic_from, polygenic_of
from hgr.polygenic.result import Polygenic
from hgr.prepare.inputs import Data, Groups, Target, prepare, require_target
from hgr.prepare.problem import Problem
from hgr.prepare.targets import may_be_classes
from hgr.selection.result import Selection
from hgr.selection.select import select, select_columns

_FEW_CLASSES = 10


def fit(
    data: Data | Summary,
    target: Target = None,
    k: int | None = None,
    covariates: StudyCovariates = None,
    *,
    pairs: PairChoice = "auto",
    weights: Weights = None,
    groups: Groups = None,
    types: Types | None = None,
    client: Client | None = None,
) -> Classifier | Regressor | Polygenic | Selection:
    """The model that `hgr fit` saves: a classifier for a table whose target is labels or up to 10
    whole numbers, a regressor for other tables, and a polygenic model for genotypes or summary
    statistics.

    Args:
        data: A table, marginals, genotypes, summary statistics, or the paths of tables.
        target: A column's name or one value a row. Rows without one are left out.
        k: Use only the columns that `select` finds, this many. Genotypes with a trait of over
            two classes always get a selection.
        covariates: Columns that are in the model whatever `k` is.
        pairs: "auto" adds the pairs of columns that help on held-out rows, where there are rows.
            False adds none, and a list of (name, name) just those.
        weights: Row weights, or their column's name. A weight of 2 is the row written twice.
        groups: Each row's independent unit. By default they are found from the data.
        types: "numeric", "categorical" or "ignore" for the columns to read otherwise.
        client: A Dask client, to read files or sweep SNPs on a cluster.
    """
    if isinstance(data, Summary):
        data.refuse(
            target=target, covariates=covariates, weights=weights, groups=groups, types=types,
            client=client, pairs=None if pairs in (False, "auto") else pairs,
        )  # fmt: skip
        return polygenic_from(data) if k is None else select(data, k=k)
    require_target(data, target)
    problem = prepare(
        data,
        target,
        covariates,
        weights=weights,
        groups=groups,
        types=types,
        client=client,
        packed=True,
    )
    return fit_model(problem, k, pairs)


def fit_model(
    problem: Problem, k: int | None, pairs: PairChoice | None
) -> Classifier | Regressor | Polygenic | Selection:
    """`fit` on a prepared problem. A few whole numbers are classes, unless stated otherwise."""
    pairs = "auto" if pairs is None else pairs
    if problem.study is not None:
        if pairs and pairs != "auto":
            raise InputError("Pairs of columns apply to tables, not to genotypes.")
        if k is None and not (problem.has_classes and len(problem.classes) > 2):
            return polygenic_of(problem)
        return select_columns(problem, k, as_stated=True, eager=True)
    if problem.covariates is not None and problem.covariates_apart:
        raise InputError("A table's covariates must be among its columns: give their names.")
    classes = problem.has_classes or (
        not problem.target_stated and may_be_classes(problem, _FEW_CLASSES)
    )
    problem = problem.as_classes() if classes else problem
    if k is not None:
        chosen = select_columns(problem, k, as_stated=True).columns
        problem = problem.keep([*map(problem.source.schema.keys.index, chosen)])
    elif len(problem.source.schema) > problem.n_columns + 1:
        problem = replace(problem.keep(range(problem.n_columns)), left_out=problem.left_out)
    return classifier_of(problem, pairs=pairs) if classes else regressor_of(problem, pairs)
