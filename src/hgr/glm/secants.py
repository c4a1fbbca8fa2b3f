"""The memory of L-BFGS."""

from collections import deque
from collections.abc import Callable

import numpy as np

from hgr.base.arrays import Floats


class Secants:
    """The last moves, and how each changed the gradient."""

    def __init__(self) -> None:
        self._pairs: deque[tuple[Floats, Floats, float]] = deque(maxlen=20)

    def add(self, move: Floats, change: Floats) -> None:
        """Remember a move, if the loss curved upward along it."""
        if (bend := float(np.vdot(move, change))) > 0:
            self._pairs.append((move, change, bend))

    def solve(self, gradient: Floats, guess: Callable[[Floats], Floats]) -> Floats:
        """The gradient over the Hessian, from a `guess` at that division."""
        step, along = gradient, []
        for move, change, bend in reversed(self._pairs):
            along.append(np.vdot(move, step) / bend)
            step = step - along[-1] * change
        step = guess(step)
        for move, change, bend in self._pairs:
            step = step + (along.pop() - np.vdot(change, step) / bend) * move
        return step
