"""Joint distributions held as arrays with an axis for each variable."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from hgr.association.crosstab import as_crosstab
from hgr.base.arrays import Floats
from hgr.errors import InputError

MAX_ENTRIES = 50_000_000


def as_joint(values: ArrayLike) -> Floats:
    """Probabilities or counts, checked and scaled to sum to 1."""
    if hasattr(type(values), "columns"):
        values = as_crosstab(values)
    try:
        array = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
        if array.dtype.kind in "cUSMm":
            raise TypeError(array.dtype)
        array = array.astype(np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(
            "A joint distribution must be a rectangular array of real numbers."
        ) from error
    if array.ndim < 2:
        raise InputError(
            f"A joint distribution needs an axis for each of two or more variables, "
            f"not the shape {array.shape}."
        )
    if not np.isfinite(array).all():
        raise InputError("A joint distribution cannot hold NaN or infinite values.")
    if (array < 0).any():
        raise InputError(f"A joint distribution cannot hold negative values, like {array.min():g}.")
    if not array.any():
        raise InputError("A joint distribution cannot be empty or all zero.")
    array /= array.max()  # so that the sum cannot overflow
    return np.asarray(array / array.sum())


def nats_per_unit(base: float | None) -> float:
    """What to divide nats by: 1 for no base, ln 2 for bits."""
    if base is None:
        return 1.0
    if not 1 < base < math.inf:
        raise InputError(f"The base of the logarithm must be above 1, not {base}.")
    return math.log(base)


def entropy_terms(masses: Floats) -> Floats:
    """-p log p of each mass, and 0 for none."""
    return np.asarray(-masses * np.log(np.maximum(masses, 1e-300)))


def entropy(masses: Floats) -> float:
    """In nats, of masses that need not sum to 1 and are not rescaled."""
    return float(entropy_terms(masses).sum())


def marginal(joint: Floats, *axes: int) -> Floats:
    """The distribution of the variables on `axes`, in the joint's order."""
    return np.asarray(joint.sum(axis=tuple(a for a in range(joint.ndim) if a not in axes)))


def outer_rows(factors: Sequence[Floats]) -> Floats:
    """Row by row, the flattened outer product of the factors."""
    product = factors[0]
    for factor in factors[1:]:
        width = product.shape[1] * factor.shape[1]
        product = (product[:, :, None] * factor[:, None, :]).reshape(len(factor), width)
    return product


def unfold(array: Floats, *axes: int) -> Floats:
    """The array as a matrix whose columns run over `axes`, and its rows over the rest."""
    rest = [axis for axis in range(array.ndim) if axis not in axes]
    return array.transpose(*rest, *axes).reshape(-1, math.prod(array.shape[a] for a in axes))


def pairwise_joint(marginals: Sequence[Floats], lifts: dict[tuple[int, int], Floats]) -> Floats:
    """Proposition 9's array for pairs with P(x, y) = P(x) P(y) (1 + lift). It may be negative."""
    shape = [len(marginal) for marginal in marginals]
    check_entries(math.prod(shape))
    lift = np.ones(shape)
    for (i, j), own in lifts.items():
        spread = [size if axis in (i, j) else 1 for axis, size in enumerate(shape)]
        lift += own.reshape(spread)
    return np.asarray(lift * reduce(np.multiply.outer, marginals))


def check_entries(entries: int) -> None:
    """Refuse an array over all cells that would be too large, before it is allocated."""
    if entries > MAX_ENTRIES:
        raise InputError(
            f"This needs an array of over {MAX_ENTRIES:,} entries, one for each combination of "
            f"levels: take fewer variables, or use samples."
        )
