"""Networks that turn rows x inputs, the views side by side, into views x rows x k features."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hgr.errors import InputError

# The features start small: the loss's quartic term makes large ones unstable.
_OUTPUT_GAIN = 0.15


class BatchedMLP(torch.nn.Module):
    """A separate ReLU network for each view, all run at once by batched matrix products.

    `widths` is the number of inputs of each view, and `hidden` the sizes of the hidden layers.
    With `shared`, the views use the same hidden weights, as suits patches of an image, and keep
    their own biases and last layer.
    """

    columns: Tensor
    view_order: Tensor

    def __init__(
        self,
        widths: Sequence[int],
        n_components: int,
        hidden: Sequence[int] = (64, 64),
        *,
        shared: bool = False,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        sizes = [*hidden, n_components]

        def layer(depth: int, views: int, inputs: int) -> _Layer:
            is_hidden = depth < len(hidden)
            copies = 1 if shared and is_hidden else views
            weight = torch.randn(copies, inputs, sizes[depth], generator=generator)
            # Random biases spread the units' kinks over the range of a view with few inputs.
            bias = torch.randn(views, 1, sizes[depth], generator=generator)
            spread = (1 if is_hidden else _OUTPUT_GAIN) / inputs**0.5
            return _Layer(weight * spread, bias * spread)

        # Views of one width share a product in the first layer, so none is padded to the widest.
        order = sorted(range(len(widths)), key=widths.__getitem__)
        self.groups = [(widths.count(width), width) for width in sorted(set(widths))]
        self.first = torch.nn.ModuleList(layer(0, *group) for group in self.groups)
        self.rest = torch.nn.ModuleList(
            layer(depth, len(widths), inputs) for depth, inputs in enumerate(hidden, 1)
        )
        self.in_order = order == sorted(order)
        by_view = torch.arange(sum(widths)).split(list(widths))
        self.register_buffer("columns", torch.cat([by_view[i] for i in order]), persistent=False)
        self.register_buffer("view_order", torch.tensor(order).argsort(), persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.in_order:
            inputs = inputs.index_select(1, self.columns)
        blocks = inputs.split([count * width for count, width in self.groups], dim=1)
        parts = [
            layer(block.unflatten(1, group).transpose(0, 1))
            for layer, block, group in zip(self.first, blocks, self.groups, strict=True)
        ]
        values: Tensor = parts[0] if len(parts) == 1 else torch.cat(parts)
        for layer in self.rest:
            values = layer(values.relu_())
        return values if self.in_order else values.index_select(0, self.view_order)


class _Layer(torch.nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(weight)
        self.bias = torch.nn.Parameter(bias)

    def forward(self, values: Tensor) -> Tensor:
        if len(self.weight) == 1:
            return (values @ self.weight[0]).add_(self.bias)
        return torch.bmm(values, self.weight).add_(self.bias)


class SeparateNetworks(torch.nn.Module):
    """The user's own module for each view, behind the interface of `BatchedMLP`."""

    def __init__(
        self, modules: Sequence[torch.nn.Module], widths: dict[str, int], n_components: int
    ) -> None:
        super().__init__()
        self.parts = torch.nn.ModuleList(modules)
        self.widths = widths
        self.n_components = n_components

    def forward(self, inputs: Tensor) -> Tensor:
        blocks = inputs.split(list(self.widths.values()), dim=1)
        features = []
        for view, module, block in zip(self.widths, self.parts, blocks, strict=True):
            try:
                features.append(module(block.contiguous()))
            except RuntimeError as error:
                raise InputError(
                    f"The network of the view {view!r} failed on rows x {block.shape[1]} inputs: "
                    f"{error}"
                ) from error
            if features[-1].shape != (len(inputs), self.n_components):
                raise InputError(
                    f"The network of the view {view!r} must give rows x {self.n_components} "
                    f"features, and gave the shape {tuple(features[-1].shape)}."
                )
        return torch.stack(features)
