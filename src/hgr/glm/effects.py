"""A fit's coefficients as the parts of an additive model."""

from dataclasses import replace

import numpy as np

from hgr.base.arrays import Floats, blocks_of, offsets_of
from hgr.core.basis import Whitening
from hgr.glm.search import Found
from hgr.glm.terms import gradients
from hgr.model.additive import AdditiveModel
from hgr.model.pairs import Pairs
from hgr.prepare.problem import Problem


def centred(features: Whitening, coefficients: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """The intercept, and the levels' values, which average 0 in each term."""
    values = features.expand(coefficients)
    widths = [basis.shape[0] for basis in features.bases]
    sums = np.add.reduceat(counts[:, None] * values, offsets_of(widths)[:-1])
    means = sums / counts[: widths[0]].sum()
    return means.sum(axis=0), values - means.repeat(widths, 0)


def model_of(
    problem: Problem, intercept: Floats, values: Floats, counts: Floats, pairs: Pairs
) -> AdditiveModel:
    """On the usable columns and these pairs. A column's level with no rows is average, while a
    pair's cell with none keeps the value that its neighbours give it."""
    model = problem.model(problem.usable, intercept, values)
    model.values[np.flatnonzero(model.counts == 0)] = 0
    return replace(model, counts=counts, pairs=pairs)


def with_gradients(model: AdditiveModel, outputs: slice = slice(None)) -> AdditiveModel:
    """With curves in the place of steps, in these outputs."""
    offsets = model.schema.offsets
    values, counts = blocks_of(model.values[:, outputs], offsets), blocks_of(model.counts, offsets)
    slopes = np.zeros((offsets[-1], model.values.shape[1]))
    slopes[:, outputs] = np.vstack(list(map(gradients, model.schema, values, counts)))
    return replace(model, gradients=slopes)


def effects_of(found: Found) -> tuple[Floats, Floats, Floats]:
    """The intercept, the levels' values, and their standard errors."""
    features, fit = found.task.rows.features, found.fit
    assert fit.posterior is not None
    variances = fit.noise * fit.posterior.variances(features)
    # A standard error grows with its term's design effect, which the penalties only allow for.
    widths = [basis.shape[0] for basis in features.bases]
    errors = np.sqrt(variances * found.design_effects.repeat(widths)[:, None])
    return *centred(features, fit.coefficients, found.task.design.level_counts), errors
