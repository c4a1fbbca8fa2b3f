"""A penalty on the dependence between a model's output and a protected attribute."""

import math
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from hgr.base.arrays import Floats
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
        most = self.n_functions
        f, g = _side(output, "output", output, most), _side(protected, "protected", output, most)
        known = None if given is None else _side(given, "given", output, 2 * most + 4)
        tracked = torch.is_grad_enabled()
        wanted = tracked and output.requires_grad, tracked and protected.requires_grad
        inputs = list(compress((output, protected), wanted))
        if f.finite:
            value, gradients = dependence(f, g, known, wanted)
        else:  # a gradient scaler expects to see its overflow
            value, gradients = math.nan, [np.full(own.shape[::-1], math.nan) for own in inputs]
        dtype = torch.float64 if output.dtype == torch.float64 else torch.float32
        if not inputs:
            return torch.scalar_tensor(value, dtype=dtype, device=output.device)
        # A product with the gradient has that gradient, whatever value is then written over it.
        # An autograd function of our own would add 50 µs to a step.
        total = _product(inputs[0], gradients[0], dtype)
        if len(inputs) == 2:
            total = total + _product(inputs[1], gradients[1], dtype).to(output.device)
        total.detach().fill_(value)
        return total

    def extra_repr(self) -> str:
        return f"n_functions={self.n_functions}"


def _product(values: Tensor, gradient: Floats, dtype: torch.dtype) -> Tensor:
    if values.ndim > 1 or values.dtype != dtype:
        values = values.reshape(-1).to(dtype)
    flat = torch.from_numpy(gradient.T.astype("d" if dtype == torch.float64 else "f", "C").ravel())
    return values.dot(flat if values.is_cpu else flat.to(values.device))


def _side(values: Tensor, name: str, output: Tensor, most: int) -> Side:
    if not isinstance(values, Tensor) or values.is_complex():
        raise InputError(f"{name} must be a real tensor, not a {type(values).__name__}.")
    array = (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    if array.ndim not in (1, 2) or not array.size or len(array) != output.shape[0]:
        raise InputError(
            f"{name} must be rows or rows x columns, with the output's rows, "
            f"not of shape {array.shape}."
        )
    array = array[None] if array.ndim == 1 else array.T
    # In float64, since the polynomials of few values are collinear.
    side = Side(array.astype(np.float64, "C") if array.dtype.kind == "f" else array, most)
    if not side.finite and name != "output":
        raise InputError(f"{name} has missing or infinite values.")
    return side
