"""Wyner's problem by column generation, with second-order steps in the prices.

The dual asks for the cheapest prices at which no product distribution makes a profit. Each round
finds the local maxima of the profit, which are the columns, and takes one step of sequential
quadratic programming. The step's multipliers are the columns' weights in the mixture. Its metric
says how the maxima slide as prices change, which turns the hundreds of rounds that a linear
master problem needs into tens.
"""

import math
import time

import numpy as np
from scipy.linalg import cho_solve, solve_triangular
from scipy.optimize import nnls

from hgr.base.arrays import Bools, Floats
from hgr.base.progress import track
from hgr.information.distributions import entropy, entropy_terms, marginal
from hgr.information.mixtures import Mixture, make_exact, slices
from hgr.information.products import Products

_MAX_ATTEMPTS, _MAX_ROUNDS = 8, 100
# A step may undo the gains of this many before it. Steps that must always gain stall when a
# column of little weight has a steep profit, as happens under weak dependence.
_MEMORY = 10
_MAX_PROFIT = 0.1  # nats: past this, a step has left the range of its model


class Exchange:
    """The state of the method on one joint distribution."""

    def __init__(self, joint: Floats, deadline: float) -> None:
        self.joint = joint
        self.best = slices(joint)
        self.space = space = Products(joint, deadline)
        # Errors count relative to each cell, but the price of a tiny one must not leap for that.
        self.root = np.sqrt(space.target + 1e-6)
        self.random = np.random.default_rng(0)
        # Σ_i -log P(x_i | the rest) is feasible, and proves the mutual information.
        rests = [joint.sum(axis=axis, keepdims=True) for axis in range(joint.ndim)]
        self.prices: Floats = np.sum(
            [np.log(np.broadcast_to(r, joint.shape)[joint > 0] / space.target) for r in rests], 0
        )
        self.active = np.zeros((0, len(space.owner)))
        self.weights = np.zeros(0)
        self.pool = self.active
        self.metric = np.zeros((len(space.target),) * 2)
        self.centre = np.concatenate([marginal(joint, axis) for axis in range(joint.ndim)])
        # About the size of C or above: √(modes · χ²) bounds the sum of the singular values.
        dependence = max(entropy(self.centre) - entropy(joint), 1e-16)
        self.scale = min(math.sqrt(2 * dependence * min(joint.shape)), 1)
        self.damping = self.scale
        self.admit(self._explore(self.prices, 1e-6))

    def admit(self, products: Floats) -> bool:
        """Add columns, raising all prices so that none profits. Says whether one did."""
        self.pool = np.vstack([products, self.pool])
        excess = self.space.profit(self.pool, self.prices).max()
        self.prices = self.prices + excess
        return bool(excess > 1e-8)

    def search(self, more_starts: Floats) -> bool:
        """Look hard for a profitable product that the rounds missed, and admit what is found."""
        starts = np.vstack([self.space.sweep(more_starts, self.prices, 1), self.active])
        found = self._explore(self.prices, 1e-13, effort=12)
        return self.admit(np.vstack([found, self.space.climb(starts, self.prices, 1e-13)]))

    def run(self) -> bool:
        """Improve prices and weights until they agree (True), or time or patience runs out."""
        for _ in range(_MAX_ATTEMPTS):
            converged = self._attempt()
            found = self._mixture()
            if found.conditional_entropy > self.best.conditional_entropy:
                self.best = found
            if converged:
                return True
            self.admit(self.active)
            if time.monotonic() > self.space.deadline:
                break
            self.damping = min(self.damping, 1e-2 * self.scale)
        return False

    def _attempt(self) -> bool:
        space = self.space
        costs = [self._cost(self.prices, self.pool)]
        for _ in track(range(_MAX_ROUNDS), "Improving W", None):
            step, promised, misfit, spare = self._step()
            if abs(promised) < 1e-11 * self.scale + 1e-14 and misfit < 1e-7 * self.scale + 1e-14:
                return True
            if time.monotonic() > space.deadline:
                break
            precision = max(1e-3 * promised, 1e-15)
            trial = self.prices + step
            peaks = self._explore(trial, precision)
            profits = space.profit(peaks, trial)
            cost = self._cost(trial, peaks)
            cuts = peaks[np.argsort(-profits)]
            gains = cost < max(costs[-_MEMORY:]) - 0.02 * abs(promised) + 1e-14
            if gains and profits.max() < _MAX_PROFIT + max(space.profit(self.pool, self.prices)):
                self.prices = trial
                costs.append(cost)
                if self.weights @ profits[: len(self.weights)] < 0.6 * promised + 1e-14:
                    self.damping = max(self.damping / 3, 1e-7 * self.scale)
            else:
                self.damping = min(self.damping * 2, 1e3)
                peaks = space.climb(np.vstack([self.active, cuts[:4]]), self.prices, precision)
                costs[-1] = max(costs[-1], self._cost(self.prices, peaks))
            self.metric = self._sliding(peaks[: len(self.weights)])
            pool = np.vstack([peaks, cuts, self.active, spare])
            self.pool = pool[_distinct(pool, 0.03 * math.sqrt(self.scale))]
        return False

    def _mixture(self) -> Mixture:
        """The active columns, nudged by Gauss-Newton steps until they equal the joint."""
        space, products, weights = self.space, self.active, self.weights
        target, root = space.target, np.sqrt(space.target)
        misfit = np.abs(weights @ space.cells(products) / target - 1).max()
        for _ in range(8):
            if misfit < 1e-14 or time.monotonic() > space.deadline:
                break
            cells, scale = space.cells(products), np.sqrt(weights)[:, None]
            moves = np.dstack([space.jacobian(products), cells]) * scale[:, :, None]
            matrix = moves.transpose(1, 0, 2).reshape(len(target), -1) / root[:, None]
            wanted = (target - weights @ cells) / root
            solved = np.linalg.solve(matrix @ matrix.T + 1e-12 * np.eye(len(target)), wanted)
            step = (solved @ matrix).reshape(len(weights), -1) / scale
            moved = space.move(products, step[:, :-1])
            reweighted = weights * np.exp(np.clip(step[:, -1], -5, 5))
            left = np.abs(reweighted @ space.cells(moved) / target - 1).max()
            if left >= misfit:
                break
            products, weights, misfit = moved, reweighted, left
        return make_exact(Mixture(weights, tuple(products[:, p] for p in space.parts)), self.joint)

    def _cost(self, prices: Floats, peaks: Floats) -> float:
        """The dual's cost, plus the most profit that a mixture of these products could make.

        A product far from the marginals can have only a small weight when C is small, and its
        profit must count for no more, or it would block every step.
        """
        profits = self.space.profit(peaks, prices)
        order = np.argsort(-profits)
        distances = -peaks @ np.log(self.centre) - entropy_terms(peaks).sum(axis=1)
        filled = np.cumsum(3 * self.scale / np.maximum(distances[order], 1e-300)).clip(max=1)
        filled[-1] = 1
        return float(prices @ self.space.target + np.diff(filled, prepend=0) @ profits[order])

    def _step(self) -> tuple[Floats, float, float, Floats]:
        """Weigh the pool: the change of prices, its promised gain, the misfit, unused columns."""
        target, root = self.space.target, self.root
        cells, profits = self.space.cells(self.pool), self.space.profit(self.pool, self.prices)
        damping = self.damping + 1e-13 * self.metric.trace()
        lower = np.linalg.cholesky(self.metric + damping * np.eye(len(target)))
        errors = solve_triangular(lower, ((cells - target) / root).T, lower=True)
        # Minimise |errors·w|²/2 - profits·w over the simplex, as non-negative least squares: one
        # row holds the sum at 1, and (10 - profits·w/10)²/2 stands in for the linear term.
        rows = np.vstack([errors, profits / 10, np.full(len(profits), 100.0)])
        wanted = np.concatenate([np.zeros(len(target)), [10.0, 100.0]])
        weights = nnls(rows, wanted, maxiter=100 * len(profits))[0]
        weights /= weights.sum()
        excess = weights @ cells - target
        step = cho_solve((lower, True), excess / root) / root
        step += weights @ (profits - cells @ step)  # so that the active columns break even
        used = weights > 0
        self.active, self.weights = self.pool[used], weights[used]
        spare = self.pool[~used][np.argsort(-profits[~used])[: len(target)]]
        promised = self._cost(self.prices, self.pool) - (self.prices + step) @ target
        return step, promised, float(np.abs(excess).sum()), spare

    def _explore(self, prices: Floats, precision: float, effort: int = 1) -> Floats:
        """Local maxima of the profit: first those of the active columns, then new ones."""
        space, n_cells = self.space, len(self.space.target)
        starts = space.scatter(min(effort * (30 + 2 * n_cells), 1500), self.random)
        fresh = space.sweep(starts, prices, 8)
        fresh = fresh[np.argsort(-space.profit(fresh, prices))]
        products = np.vstack([space.sweep(self.active, prices, 2), fresh])
        kept = _distinct(products, 0.15)
        kept[: len(self.active)] = True
        count = len(self.active) + effort * (8 + self.joint.size // max(self.joint.shape))
        return space.climb(products[kept][:count], prices, precision)

    def _sliding(self, peaks: Floats) -> Floats:
        """How the mixture answers a change of prices as its columns follow their maxima."""
        values, vectors = self.space.curvature(peaks, self.prices)
        reach = np.sqrt(self.weights[:, None] / np.maximum(values, 1e-5 * self.scale))
        moves = self.space.jacobian(peaks) @ (vectors * reach[:, None, :])
        root = self.root
        matrix = moves.transpose(1, 0, 2).reshape(len(root), -1) / root[:, None]
        return np.asarray(matrix @ matrix.T)


def _distinct(products: Floats, radius: float) -> Bools:
    """Which products have no earlier one within this Hellinger distance."""
    roots = np.sqrt(products)
    close = roots @ roots.T > products[0].sum() - radius**2 / 2
    return np.asarray(close.argmax(axis=1) == np.arange(len(products)))
