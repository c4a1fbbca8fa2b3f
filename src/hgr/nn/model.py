"""The fitted model: from a table to what the networks read, and on to ordered features."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hgr.base.arrays import Array, Bools, Floats, blocks_of, offsets_of, stacked_indices
from hgr.base.state import check, is_finite
from hgr.base.threads import spans
from hgr.core.basis import smooth_shapes
from hgr.core.encoding import encode_new, read_numbers
from hgr.core.frames import Table
from hgr.core.schema import MIN_ROWS, Schema
from hgr.errors import InputError

# Rows x views in one pass, which keeps a hidden layer in the cache. 256 inputs count as a view.
_VIEW_ROWS = 8192

Augment = Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Inputs:
    """One float32 a cell: a number's normal score, or a label's rank in frequency.

    NaN stands for what counts as average: gaps, rare and unseen labels, constant columns.
    `schema` has the views' columns in order, and `counts` the weight of each of their levels.
    Without `scale`, numbers stay as they are. `pixels` all get one mean and standard deviation.
    """

    views: dict[str, list[str]]
    schema: Schema
    counts: Floats
    scale: bool
    pixels: bool = False

    @property
    def by_rank(self) -> bool:
        """Whether numbers become normal scores."""
        return self.scale and not self.pixels

    @cached_property
    def _mean_and_spread(self) -> tuple[float, float]:
        numeric = [j for j, column in enumerate(self.schema) if len(column.centres)]
        if not (self.scale and self.pixels and any(self._column_counts[j][0] for j in numeric)):
            return 0, 1
        values = np.concatenate([self.schema[j].centres for j in numeric])
        counts = np.concatenate([self._column_counts[j][:-1] for j in numeric])
        mean = np.average(values, weights=counts)
        return mean, np.average((values - mean) ** 2, weights=counts) ** 0.5 or 1

    @cached_property
    def _starts(self) -> Array:
        return offsets_of([len(own) for own in self.views.values()])

    @cached_property
    def _column_counts(self) -> list[Floats]:
        return blocks_of(self.counts, self.schema.offsets)

    @cached_property
    def _values(self) -> list[Floats]:
        """For each column, the value of each of its bins or labels."""
        values = []
        for column, counts in zip(self.schema, self._column_counts, strict=True):
            own = np.full(column.width, np.nan)
            kept = np.flatnonzero(counts[: len(column.levels)] >= MIN_ROWS)
            if column.why_unusable(counts):
                pass
            elif column.kind == "numeric":
                scores = smooth_shapes(counts[:-1], 1)[:, 0]
                own[:-1] = scores - np.average(scores, weights=counts[:-1])
            elif len(kept) > 1:
                own[kept[np.argsort(-counts[kept], kind="stable")]] = np.arange(len(kept))
            values.append(own)
        return values

    @cached_property
    def label_shares(self) -> list[Floats]:
        """For each column, the shares of its kept labels by rank; none for numbers."""
        shares = []
        for column, counts, own in zip(self.schema, self._column_counts, self._values, strict=True):
            kept = counts[~np.isnan(own)] if column.kind == "categorical" else counts[:0]
            shares.append(np.sort(kept)[::-1] / max(kept.sum(), 1))
        return shares

    @cached_property
    def widths(self) -> dict[str, int]:
        """How many inputs each view's network gets."""
        each = [max(len(shares), 1) for shares in self.label_shares]
        return dict(zip(self.views, np.add.reduceat(each, self._starts[:-1]).tolist(), strict=True))

    def positions(self, views: list[str]) -> list[int]:
        """Where these views stand among all."""
        wanted = set(views)
        return [position for position, view in enumerate(self.views) if view in wanted]

    def notes(self) -> list[str]:
        """A sentence for each column that tells the networks nothing."""
        return [
            f"Column {column.name!r} is left out: "
            f"{column.why_unusable(counts) or f'it has no two labels with {MIN_ROWS} rows each'}."
            for column, counts, own in zip(
                self.schema, self._column_counts, self._values, strict=True
            )
            if np.isnan(own).all() and (self.by_rank or column.kind == "categorical")
        ]

    def read(self, table: Table, views: list[str]) -> tuple[Array, Bools]:
        """Rows x columns of cells, NaN outside `views`, and which views each row has."""
        columns = stacked_indices(self._starts, self.positions(views)).tolist()
        cells = np.full((len(self.schema), table.n_rows), np.nan, np.float32)
        labelled = [j for j in columns if self.schema[j].kind == "categorical"]
        if labelled:
            counts = self.counts[stacked_indices(self.schema.offsets, labelled)]
            design = encode_new(table, self.schema.select(labelled), counts)
            for j, codes in zip(labelled, design.codes, strict=True):
                cells[j] = self._values[j][codes]
        for j in columns:
            if self.schema[j].kind == "numeric":
                cells[j] = self._numbers(table, j)
        present = np.array([~np.isnan(own).all(axis=0) for own in blocks_of(cells, self._starts)])
        return torch.from_numpy(cells).T.contiguous().numpy(), present.T

    def _numbers(self, table: Table, j: int) -> Floats:
        column = self.schema[j]
        numbers = read_numbers(column, table.column(column.name))
        if self.by_rank:
            return np.interp(numbers, column.centres, self._values[j][:-1])
        if (np.abs(numbers) > np.finfo(np.float32).max).any():
            remedy = "" if self.pixels else ": use scale=True"
            raise InputError(f"Column {column.name!r} has infinite values{remedy}.")
        mean, spread = self._mean_and_spread
        return (numbers - mean) / spread

    def validate(self) -> None:
        named = tuple(name for own in self.views.values() for name in own)
        sound = named == self.schema.names and all(self.views.values())
        counted = is_finite(self.counts, self.schema.offsets[-1]) and (self.counts >= 0).all()
        check(sound and counted, "the views do not fit the columns")


class Indicators(torch.nn.Module):
    """Turns each label's rank into centred indicators, and NaN into 0.

    This is done a batch at a time, so that many labels cost no memory over the whole table.
    """

    source: Tensor
    share: Tensor
    starts: Tensor
    is_label: Tensor

    def __init__(self, label_shares: list[Floats]) -> None:
        super().__init__()
        self.all_numbers = not any(map(len, label_shares))
        shares = [own if len(own) else np.zeros(1) for own in label_shares]
        widths = list(map(len, shares))
        self.register_buffer(
            "source", torch.arange(len(widths)).repeat_interleave(torch.tensor(widths))
        )
        self.register_buffer("share", torch.from_numpy(np.concatenate(shares)).float())
        self.register_buffer("starts", torch.from_numpy(offsets_of(widths)[:-1]))
        self.register_buffer("is_label", torch.tensor([len(own) > 0 for own in label_shares]))

    def forward(self, cells: Tensor) -> Tensor:
        known = cells.nan_to_num()
        if self.all_numbers:
            return known
        present = (~cells.isnan()).to(known.dtype)
        out = present.index_select(1, self.source).mul_(-self.share)
        places = self.starts + (known * self.is_label).long()
        return out.scatter_add_(1, places, torch.where(self.is_label, present, known))


def pick_device(device: Any) -> torch.device:
    """The device asked for, or else a GPU if there is one."""
    if device is None:
        available = torch.accelerator.is_available()
        device = torch.accelerator.current_accelerator() if available else "cpu"
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        raise InputError(f"PyTorch cannot use the device {device!r} here.") from error


class ViewNetworks(torch.nn.Module):
    """From `Inputs`' cells to views x rows x k features."""

    def __init__(self, inputs: Inputs, network: torch.nn.Module) -> None:
        super().__init__()
        self.indicators = Indicators(inputs.label_shares)
        self.network = network.float()
        width = max(len(inputs.views), sum(inputs.widths.values()) // 256)
        self.rows_at_once = max(_VIEW_ROWS // width, 64)

    def tensor(self, values: Array) -> Tensor:
        """The array on the networks' device."""
        return torch.from_numpy(values).to(self.indicators.source.device)

    def forward(self, cells: Array, augment: Augment | None = None, half: bool = False) -> Tensor:
        inputs = self.indicators(self.tensor(cells))
        if augment is not None:
            changed = augment(inputs)
            if not isinstance(changed, Tensor) or changed.shape != inputs.shape:
                raise InputError("augment must return a tensor of the shape that it is given.")
            inputs = changed.to(inputs.dtype)
        with torch.autocast(inputs.device.type, torch.bfloat16) if half else nullcontext():
            features: Tensor = self.network(inputs)
        return features.float()

    def in_parts(self, cells: Array) -> Iterator[tuple[slice, Tensor]]:
        """The features of some rows at a time, without gradients."""
        for rows in spans(len(cells), self.rows_at_once):
            with torch.no_grad():
                features = self(cells[rows])
            yield rows, features


@dataclass(frozen=True, eq=False)
class NeuralViews:
    """A view's features are `(its network's output - its row of means) @ mixing`."""

    inputs: Inputs
    networks: ViewNetworks
    means: Floats
    mixing: Floats

    def scores(self, cells: Array, present: Bools, summed: bool = False) -> Floats:
        """Views x rows x k features, 0 where a row lacks the view; or their sum, as one view."""
        scores = np.empty((1 if summed else len(self.means), len(cells), len(self.mixing)))
        for rows, features in self.networks.in_parts(cells):
            centred = features.cpu().double().numpy() - self.means[:, None]
            centred[~present[rows].T] = 0
            scores[:, rows] = (centred.sum(axis=0) if summed else centred) @ self.mixing
        return scores
