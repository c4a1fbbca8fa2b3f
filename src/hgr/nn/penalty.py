"""A penalty on the dependence between a model's output and a protected attribute."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from hgr.base.arrays import Array
from hgr.errors import InputError
from hgr.nn.dependence import Side, dependence


class DependencePenalty(torch.nn.Module):
    """A batch's maximal correlation, less its sampling noise. Add a multiple of it to a loss.

    It is near 0, on either side, for independent tensors, and near 1 when one is a function of the
    other. Each is rows, or rows x columns. Floats are numbers; integers and booleans are labels.
    It is worked out on the CPU, and has first derivatives in `output` and `protected`.

    Args:
        n_functions: How many functions of each numeric column to use, if the batch has the rows.
    """

    def __init__(self, n_functions: int = 6) -> None:
        super().__init__()
        if not (isinstance(n_functions, int) and n_functions > 0):
            raise InputError(f"n_functions must be a count above 0, not {n_functions!r}.")
        self.n_functions = n_functions

    def forward(self, output: Tensor, protected: Tensor, given: Tensor | None = None) -> Tensor:
        """With `given`, only the dependence among rows that are alike in it counts."""
        value: Tensor = _Penalty.apply(output, protected, given, self.n_functions)  # type: ignore[no-untyped-call]
        return value

    def extra_repr(self) -> str:
        return f"n_functions={self.n_functions}"


class _Penalty(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, output: Tensor, protected: Tensor, given: Tensor | None, most: int
    ) -> Tensor:
        x, z = _columns(output, "output", output), _columns(protected, "protected", output)
        known = None if given is None else Side(_columns(given, "given", output), 2 * most + 4)
        f, g = Side(x, most), Side(z, most)
        if np.isfinite(x).all():
            value, *pulls = dependence(f, g, known)
        else:  # a gradient scaler expects to see its overflow
            value, pulls = math.nan, [side.features * math.nan for side in (f, g)]
        dtype = torch.promote_types(output.dtype, torch.float32)
        ctx.gradients = [
            torch.from_numpy(side.gradient(pull).T.reshape(like.shape)).to(like.device, dtype)
            if wanted
            else None
            for side, pull, like, wanted in zip(
                (f, g), pulls, (output, protected), ctx.needs_input_grad, strict=False
            )
        ]
        return torch.scalar_tensor(value, dtype=dtype, device=output.device)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        scaled = (None if own is None else own * outer.to(own.device) for own in ctx.gradients)
        return *scaled, None, None


def _columns(values: Tensor, name: str, output: Tensor) -> Array:
    """Columns x rows, with numbers in float64: the polynomials of few values are collinear."""
    if not isinstance(values, Tensor) or values.is_complex():
        raise InputError(f"{name} must be a real tensor, not a {type(values).__name__}.")
    if values.ndim not in (1, 2) or not values.numel() or values.shape[0] != output.shape[0]:
        raise InputError(
            f"{name} must be rows or rows x columns, with the output's rows, "
            f"not of shape {tuple(values.shape)}."
        )
    array = (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    array = array.reshape(len(array), -1).T
    if array.dtype.kind != "f":
        return array
    if name != "output" and not np.isfinite(array).all():
        raise InputError(f"{name} has missing or infinite values.")
    return array.astype(np.float64, order="C")
