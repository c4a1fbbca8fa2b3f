"""The H-score, and the losses of eq. 44 and 45.

All three are `ridge/2 Σ_i E‖f_i‖² - 1/2 Σ_ij w_ij H(f_i, f_j)` for some weights w. That is a
quadratic plus a quartic form in the features, so the gradient is short to write down and gives
the value too (Euler's theorem). Autograd then has one node to visit in place of dozens.
"""

from collections.abc import Sequence, Sized
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hgr.errors import InputError
from hgr.multiview.views import pair_penalties


class _Terms(NamedTuple):
    """Which member of the family. `weights` is one number for all pairs, or the matrix w."""

    weights: float | Tensor
    self_pairs: bool
    ridge: float
    nested: bool
    unbiased: bool


def h_score(f: Tensor, g: Tensor, *, nested: bool = False, unbiased: bool = True) -> Tensor:
    """`E[fᵀg] - E[f]ᵀE[g] - tr(E[ffᵀ] E[ggᵀ]) / 2` for two tensors of rows x k: higher is better.

    Its maximum over all functions is half the sum of the k largest squared singular values.
    `nested` and `unbiased` are as in `CommonInformationLoss`. On centred features this is the
    Soft-HGR objective, and with `nested` that of NeuralSVD.
    """
    return _evaluate((f, g), _Terms(-1.0, False, 0.0, nested, unbiased))


class CommonInformationLoss(torch.nn.Module):
    """The loss whose minimisers are the features that the views have in common.

    Call it with one tensor of rows x k for each view, or with one of views x rows x k.

    Args:
        gamma: `None` is eq. 45. A number, or a symmetric matrix with one for each pair of views, is
            eq. 44; features whose correlation is too weak to repay `1 / gamma` go to zero.
        nested: Average the loss over the first 1, 2, ..., k features, which puts them in order.
        unbiased: Take products of expectations over distinct rows only, so that the expected loss,
            and so its optimum, is the same for every batch size. `False` gives the exact value for
            the distribution that the rows themselves make up.
    """

    matrix: Tensor | None

    def __init__(self, gamma: Any = None, *, nested: bool = False, unbiased: bool = True) -> None:
        super().__init__()
        if isinstance(gamma, Tensor | np.ndarray):
            gamma = gamma.tolist()
        if gamma is not None:
            gamma = pair_penalties(gamma, len(gamma) if isinstance(gamma, Sized) else 2)
        self.gamma = gamma
        self.nested = nested
        self.unbiased = unbiased
        matrix = torch.from_numpy(gamma).float() if isinstance(gamma, np.ndarray) else None
        self.register_buffer("matrix", matrix, persistent=False)

    def forward(self, features: Sequence[Tensor] | Tensor) -> Tensor:
        if self.matrix is not None:
            if len(self.matrix) != len(features):
                raise InputError(f"gamma is for {len(self.matrix)} views, not {len(features)}.")
            terms = _Terms(self.matrix, False, 1.0, self.nested, self.unbiased)
        elif self.gamma is None:
            terms = _Terms(1.0, True, 0.0, self.nested, self.unbiased)
        else:
            terms = _Terms(self.gamma, False, 1.0, self.nested, self.unbiased)
        return _evaluate(features, terms)

    def extra_repr(self) -> str:
        return f"gamma={self.gamma}, nested={self.nested}, unbiased={self.unbiased}"


def _evaluate(features: Sequence[Tensor] | Tensor, terms: _Terms) -> Tensor:
    if len(features) < 2:
        raise InputError(f"The loss needs at least two views, not {len(features)}.")
    tensors: tuple[Tensor, ...]
    if isinstance(features, Tensor):
        shape, tensors = features.shape[1:], (features,)
    else:
        shape, tensors = features[0].shape, tuple(features)
        if others := [part.shape for part in features if part.shape != shape]:
            raise InputError(
                f"Every view's features must have one shape, not {tuple(shape)} and "
                f"{tuple(others[0])}."
            )
    if len(shape) != 2 or shape[0] < 2:
        raise InputError(
            "Each view's features must be rows x k with at least two rows, "
            f"not of shape {tuple(shape)}."
        )
    value: Tensor = _Loss.apply(terms, *tensors)  # type: ignore[no-untyped-call]
    return value


class _Loss(torch.autograd.Function):
    """Takes a tensor for each view, or a single one that stacks them."""

    @staticmethod
    def forward(ctx: Any, terms: _Terms, *tensors: Tensor) -> Tensor:
        features = _stacked(tensors)
        quadratic, gradient = _gradients(features, terms)
        ctx.terms = terms
        ctx.save_for_backward(gradient, *tensors)
        # <f, gradient> counts the quadratic part twice and the quartic part four times.
        return (gradient + quadratic).mul_(features).sum() * 0.25

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        gradient, *tensors = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative is wanted
            gradient = _gradients(_stacked(tensors), ctx.terms)[1]
        gradient = gradient * outer
        return (None, gradient) if len(tensors) == 1 else (None, *gradient.unbind())


def _stacked(tensors: Sequence[Tensor]) -> Tensor:
    features = tensors[0] if len(tensors) == 1 else torch.stack(tuple(tensors))
    # The terms nearly cancel, which half precision cannot follow.
    return features if features.dtype == torch.float64 else features.float()


def _gradients(features: Tensor, terms: _Terms) -> tuple[Tensor, Tensor]:
    """The gradient of the quadratic part and of the whole, for views x rows x k features."""
    n_views, n, k = features.shape
    common = 1.0 if isinstance(terms.weights, Tensor) else terms.weights
    scale = common / (n - terms.unbiased)
    with torch.autocast(features.device.type, enabled=False):
        partners = _over_partners(features, terms)
        quadratic = partners.sum(1, keepdim=True).sub(partners, alpha=n).mul_(scale / n)
        if terms.ridge:
            quadratic.add_(features, alpha=terms.ridge / n)
        moments = _over_partners(torch.bmm(features.mT, features), terms)
        prefixes = None
        if terms.nested:
            # The share of the prefixes that hold a feature, and that hold both of two features.
            shares = torch.linspace(1, 1 / k, k, dtype=features.dtype, device=features.device)
            prefixes = torch.minimum(shares, shares[:, None])
            quadratic, moments = quadratic * shares, moments * prefixes
        gradient = quadratic.baddbmm(features, moments.expand(n_views, k, k), alpha=scale / n)
        if terms.unbiased:
            gradient.sub_(_same_row(features, terms, prefixes), alpha=scale / n)
        return quadratic, gradient


def _over_partners(values: Tensor, terms: _Terms) -> Tensor:
    """`Σ_j w_ij values[j]` for each view i, leaving out a weight that all pairs share."""
    if isinstance(terms.weights, Tensor):
        return (terms.weights.to(values) @ values.flatten(1)).view_as(values)
    if terms.self_pairs:
        return values.sum(0, keepdim=True)
    return values.flip(0) if len(values) == 2 else values.sum(0) - values


def _same_row(features: Tensor, terms: _Terms, prefixes: Tensor | None) -> Tensor:
    """The part of the quartic gradient that pairs each row with itself, which is its bias.

    For view i it is `Σ_j w_ij <f_i, f_j> f_j`, row by row.
    """

    def dots(products: Tensor) -> Tensor:
        return products.sum(-1, keepdim=True) if prefixes is None else products @ prefixes

    n_views, _, k = features.shape
    weights = terms.weights
    if isinstance(weights, Tensor) and prefixes is not None:
        by_pair = dots(features[:, None] * features) * features
        return torch.einsum("ij,ijnk->ink", weights.to(features), by_pair)
    if n_views == 2 and not isinstance(weights, Tensor):
        same = features.flip(0) * dots(features[0] * features[1])
        return same.addcmul_(features, dots(features * features)) if terms.self_pairs else same
    # A row's features are views x k: multiply through the smaller of its two Gram matrices.
    rows = features.transpose(0, 1)
    if isinstance(weights, Tensor):
        return torch.bmm(torch.bmm(rows, rows.mT) * weights.to(rows), rows).transpose(0, 1)
    if prefixes is None and n_views <= k:
        same = torch.bmm(torch.bmm(rows, rows.mT), rows).transpose(0, 1)
    else:
        outer = torch.bmm(rows.mT, rows)
        same = torch.bmm(rows, outer if prefixes is None else outer.mul_(prefixes)).transpose(0, 1)
    return same if terms.self_pairs else same.addcmul(features, dots(features * features), value=-1)
