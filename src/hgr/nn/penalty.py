"""A penalty on the dependence between a model's output and a protected attribute.

Each side becomes a few smooth functions of its ranks, whitened on the batch. The best functions of
the two sides then have a closed form, so there is no adversary to train and no state to keep.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from hgr.errors import InputError

_ANCHORS = 16
_MAX_LABELS = 1024
_NOISE = 16  # about the rows times σ₁² for independent numbers
_RIDGE = 1e-4
# What the functions of a numeric `given` fail to explain is alike on both sides, and must not be
# whitened into a finding.
_RIDGE_OF_RESIDUALS = 1e-2


class DependencePenalty(torch.nn.Module):
    """A batch's maximal correlation, less its sampling noise. Add a multiple of it to a loss.

    It is near 0, on either side, for independent tensors, and near 1 when one is a function of the
    other. Each is rows, or rows x columns. Floats are numbers; integers and booleans are labels.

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
        output = _columns(output, "output", output)
        protected = _columns(protected, "protected", output)
        dtype = torch.promote_types(output.dtype, torch.float32)
        if not output.isfinite().all():  # a gradient scaler expects to see its overflow
            return output.sum(dtype=dtype) * math.nan
        with torch.autocast(output.device.type, enabled=False):
            f, g = _features(output, self.n_functions), _features(protected, self.n_functions)
            if given is None:
                square = _square(f, g, len(f) - 1, _RIDGE)
            elif (given := _columns(given, "given", output)).is_floating_point():
                known = _whitened(_features(given, 2 * self.n_functions + 4), 1e-3 * _RIDGE)
                f, g = (side - known @ (known.T @ side) for side in (f, g))
                free = len(f) - 1 - float(known.detach().square().sum())
                square = _square(f, g, free, _RIDGE_OF_RESIDUALS)
            else:
                cells = _cells(given)
                order, sizes = cells.argsort(), cells.bincount().tolist()
                parts = zip(f[order].split(sizes), g[order].split(sizes), strict=True)
                squares = [len(a) * _square(a, b, len(a) - 1, _RIDGE) for a, b in parts]
                square = torch.stack(squares).sum() / len(f)
            # A root keeps its pull on weak dependence. This one is smooth within the noise.
            square, noise = square.clamp(max=1), _NOISE / len(f)
            return (square * ((1 + noise) / (square.abs() + noise)).sqrt()).to(dtype)

    def extra_repr(self) -> str:
        return f"n_functions={self.n_functions}"


def _columns(values: Tensor, name: str, output: Tensor) -> Tensor:
    if not isinstance(values, Tensor) or values.is_complex():
        raise InputError(f"{name} must be a real tensor, not a {type(values).__name__}.")
    if values.ndim not in (1, 2) or not values.numel() or len(values) != len(output):
        raise InputError(
            f"{name} must be rows or rows x columns, with the output's rows, "
            f"not of shape {tuple(values.shape)}."
        )
    if name != "output" and not values.isfinite().all():
        raise InputError(f"{name} has missing or infinite values.")
    return values.reshape(len(values), -1).to(output.device)


def _cells(labels: Tensor) -> Tensor:
    """A code for each combination of labels."""
    one = labels.shape[1] == 1
    found = torch.unique(
        labels[:, 0] if one else labels, dim=None if one else 0, return_inverse=True
    )
    if len(found[0]) > _MAX_LABELS:
        raise InputError(
            f"Integers are labels, and a batch may have {_MAX_LABELS:,}, not {len(found[0]):,}: "
            "pass numbers as floats."
        )
    codes: Tensor = found[1]
    return codes


def _features(values: Tensor, most: int) -> Tensor:
    """Indicators of labels, or cosines of each column's ranks."""
    # The cosines of a column of few values are collinear, which float32 cannot whiten.
    dtype = torch.float32 if values.device.type == "mps" else torch.float64
    if not values.is_floating_point():
        return one_hot(_cells(values)).to(dtype)
    rows, columns = values.shape
    count = min(most, max(rows // (8 * columns), 1))
    waves = math.pi * torch.arange(1, count + 1, dtype=dtype, device=values.device)
    return (_soft_ranks(values.to(dtype))[..., None] * waves).cos().flatten(1)


def _soft_ranks(values: Tensor) -> Tensor:
    """Ranks from 0 to 1 that have a gradient: a smooth step at the mean of each run of values."""
    if len(values) < 2:
        return values * 0
    count, ordered = min(_ANCHORS, len(values)), values.sort(dim=0).values
    runs = torch.arange(len(values), device=values.device) * count // len(values)
    anchors = ordered.new_zeros(count, values.shape[1]).index_add(0, runs, ordered)
    anchors = anchors / runs.bincount()[:, None]
    gaps = anchors.diff(dim=0)
    # The floor keeps the gradient finite at ties, and hardly moves with an outlier.
    usual, mean = gaps.median(dim=0).values, gaps.mean(dim=0)
    floor = torch.where(usual > 1e-12 * mean, usual / 4, mean / 100)
    widths = gaps / 2 + floor + (floor <= 1e-12 * anchors[0].abs())
    steps = ((values[:, None] - anchors[1:] + gaps / 2) / widths).atan()  # long tails, for outliers
    return steps.mean(dim=1) / math.pi + 0.5


def _whitened(features: Tensor, ridge: float) -> Tensor:
    """Centred, orthonormal columns, except that directions of under `ridge` variance fade out."""
    rows, width = features.shape
    centred = features - features.mean(dim=0)
    # Features that are about as many as the rows would fit anything, unless they are shrunk.
    ridge += min(width / rows, 1) ** 6
    identity = torch.eye(width, dtype=features.dtype, device=features.device)
    root = torch.linalg.cholesky(torch.addmm(identity, centred.T, centred, beta=ridge * rows))
    white: Tensor = torch.linalg.solve_triangular(root.T, centred, upper=True, left=False)
    return white


def _square(f: Tensor, g: Tensor, free: float, ridge: float) -> Tensor:
    """σ₁², times the share of Σσ² that is more than shuffled rows would give. It may be under 0."""
    if free < 2:
        return f.sum() * 0
    f, g = _whitened(f, ridge), _whitened(g, ridge)
    cross = f.T @ g
    squares = torch.linalg.eigvalsh(cross @ cross.T if f.shape[1] < g.shape[1] else cross.T @ cross)
    a, b, total = f.square().sum(), g.square().sum(), squares.sum()
    room = (1 - torch.maximum(a, b) / free).clamp(min=0.1)
    square: Tensor = squares[-1] * (total - a * b / free) / (total + 1e-12) / room
    return square
