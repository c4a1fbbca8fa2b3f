"""The training loop, with early stopping."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from hgr.base.progress import track
from hgr.errors import InputError

_WARM_UP_STEPS = 30
_STEPS_PER_CHECK = 25
# When the validation loss stalls the step size is cut, which averages out the batches' noise.
# The stall after the last cut ends the training.
_CUTS = 2
_CUT_FACTOR = 0.3
# Eq. 45 has a plateau where each view agrees with itself alone. Leaving it takes full steps, so
# the first cut waits this many times as long.
_FIRST_WAIT = 3
_RELATIVE_TOLERANCE = 1e-3
# The very lowest validation loss is partly luck; later weights within this share of it are better.
_AS_GOOD = 0.02


@dataclass(frozen=True)
class Training:
    """How many steps were taken, the validation loss at each check, and whether it levelled off."""

    steps: int
    validation_losses: tuple[float, ...]
    converged: bool


def train(
    network: torch.nn.Module,
    batch_loss: Callable[[], Tensor],
    *,
    max_steps: int,
    learning_rate: float,
    weight_decay: float = 0.01,
    validation_loss: Callable[[], float] | None = None,
    patience: int = 8,
) -> Training:
    """Minimise `batch_loss`, which draws a batch at each call, by AdamW.

    The step size falls linearly to zero at `max_steps`. With `validation_loss`, training ends
    once `patience` checks in a row gain nothing at the smallest step size, and the network is
    left with the last weights that were about as good as any. It is left in evaluation mode.
    """
    optimiser = torch.optim.AdamW(
        network.parameters(), betas=(0.9, 0.99), weight_decay=weight_decay, fused=True
    )
    losses: list[float] = []
    best: dict[str, Tensor] = {}
    level, stalled, cuts, step = math.inf, 0, 0, 0
    network.train()
    for step in track(range(1, max_steps + 1), "Training", max_steps):
        schedule = min(step / _WARM_UP_STEPS, 1 - (step - 1) / max_steps)
        optimiser.param_groups[0]["lr"] = learning_rate * schedule * _CUT_FACTOR**cuts
        optimiser.zero_grad()
        loss = batch_loss()
        loss.backward()
        optimiser.step()
        if step % _STEPS_PER_CHECK and step < max_steps:
            continue
        # Reading a value waits for a GPU, so it is done at the checks only. NaN weights stay NaN.
        _refuse_divergence(loss.item(), step, learning_rate)
        if validation_loss is None:
            continue
        network.eval()
        losses.append(validation_loss())
        network.train()
        _refuse_divergence(losses[-1], step, learning_rate)
        if losses[-1] <= min(losses) + _AS_GOOD * abs(min(losses)):
            best = {name: value.clone() for name, value in network.state_dict().items()}
        stalled += 1
        if losses[-1] + _RELATIVE_TOLERANCE * abs(losses[-1]) < level:
            level, stalled = losses[-1], 0
        if stalled == patience * (1 if cuts else _FIRST_WAIT):
            stalled, cuts = 0, cuts + 1
            if cuts > _CUTS:
                break
    if best:
        network.load_state_dict(best)
    network.eval()
    return Training(step, tuple(losses), converged=cuts > 0 or stalled >= patience)


def _refuse_divergence(loss: float, step: int, learning_rate: float) -> None:
    if not math.isfinite(loss):
        raise InputError(
            f"The loss was {loss} by step {step}: lower learning_rate from {learning_rate:g}, "
            "and check that any network of your own gives finite values."
        )
