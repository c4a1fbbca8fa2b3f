"""The model that suits a target."""

from hgr.classifier.classifier import Classifier, classifier_of
from hgr.errors import InputError
from hgr.prepare.problem import Problem
from hgr.prepare.targets import may_be_classes
from hgr.selection.result import Selection
from hgr.selection.select import select_columns

_FEW_CLASSES = 10


def fit_model(
    problem: Problem, k: int | None, pairs: bool, as_stated: bool
) -> Classifier | Selection:
    """The classifier for a table whose target has classes, on all the columns or the best `k`; and
    otherwise a selection. Unless its kind is `as_stated`, a few whole numbers are classes."""
    classes = problem.has_classes or (not as_stated and may_be_classes(problem, _FEW_CLASSES))
    if problem.study is not None or not classes:
        if pairs:
            raise InputError("--pairs is for a table whose target has classes.")
        return select_columns(problem, k, as_stated=True, eager=True)
    problem = problem.as_classes()
    if k is not None:
        chosen = select_columns(problem, k, as_stated=True).columns
        problem = problem.keep([*map(problem.source.schema.keys.index, chosen)])
    elif len(problem.source.schema) > problem.n_columns + 1:
        raise InputError("The classifier uses every column: --covariates matters only with -k.")
    return classifier_of(problem, pairs=pairs)
