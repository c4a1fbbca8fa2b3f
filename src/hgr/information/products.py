"""Product distributions, and the search for the most profitable ones.

At prices Λ, one for each cell of a joint distribution, a product distribution earns its entropy
less its expected price. Wyner's problem is solved when no product makes a profit and those that
break even mix to the joint. Everything here works on many products at once: each is a row that
holds its factors side by side.
"""

import time
from itertools import combinations

import numpy as np

from hgr.base.arrays import Floats
from hgr.information.distributions import outer_rows, surprise, unfold

_TINY = 1e-300


class Products:
    """The product distributions that put no mass on the empty cells of `joint`."""

    def __init__(self, joint: Floats, deadline: float) -> None:
        self.deadline = deadline
        self.shape = joint.shape
        self.support = np.flatnonzero(joint)
        self.target = joint.ravel()[self.support]
        ends = np.cumsum(self.shape)
        self.starts = ends - self.shape
        self.parts = [slice(*span) for span in zip(self.starts, ends, strict=True)]
        self.owner = np.repeat(np.arange(joint.ndim), self.shape)
        self.same_owner = self.owner[:, None] == self.owner
        self.levels = np.column_stack(np.nonzero(joint)) + self.starts  # cells x variables
        self.incidence = np.zeros((len(self.support), ends[-1]))
        np.put_along_axis(self.incidence, self.levels, 1, axis=1)
        self.empty = None if joint.all() else self._by_variable((joint == 0).astype(np.float64))

    def cells(self, products: Floats) -> Floats:
        """The mass of each product on each cell of the support."""
        return outer_rows([products[:, part] for part in self.parts])[:, self.support]

    def profit(self, products: Floats, prices: Floats) -> Floats:
        """Entropy less expected price."""
        return np.asarray(surprise(products).sum(axis=1) - self.cells(products) @ prices)

    def dense(self, prices: Floats) -> Floats:
        """The prices in the shape of the joint, with 0 on its empty cells."""
        array = np.zeros(self.shape)
        array.ravel()[self.support] = prices
        return array

    def scatter(self, count: int, random: np.random.Generator) -> Floats:
        """Random products of every spread, each grown from a cell of the support."""
        seeds = self.incidence[random.integers(len(self.support), size=count)]
        products = seeds.copy()
        mass = random.standard_exponential(seeds.shape) ** random.uniform(0.3, 4, (count, 1))
        if self.empty is not None:  # a factor that leaves levels out opens others to the rest
            mass *= (random.random(seeds.shape) < random.uniform(0, 1.3, (count, 1))) | (seeds > 0)
        for variable in random.permutation(len(self.shape)):
            part = self.parts[variable]
            factor = mass[:, part] + _TINY * seeds[:, part]
            if self.empty is not None:
                factor *= self._others(np.sign(products), variable) @ self.empty[variable] == 0
            products[:, part] = factor / factor.sum(axis=1, keepdims=True)
        return products

    def sweep(self, products: Floats, prices: Floats, rounds: int) -> Floats:
        """Give each factor in turn its best value for the others, which is a softmax."""
        products = products.copy()
        unfolded = self._by_variable(self.dense(prices))
        for _ in range(rounds):
            for variable, part in enumerate(self.parts):
                cost = self._others(products, variable) @ unfolded[variable]
                if self.empty is not None:
                    barred = self._others(np.sign(products), variable) @ self.empty[variable]
                    cost[barred > 0] = np.inf
                factor = np.exp(cost.min(axis=1, keepdims=True) - cost)
                products[:, part] = factor / factor.sum(axis=1, keepdims=True)
        return products

    def curvature(self, products: Floats, prices: Floats) -> tuple[Floats, Floats]:
        """Eigenvalues and eigenvectors of minus the profit's Hessian, in the Fisher metric."""
        count, width = products.shape
        dense = self.dense(prices)
        coupling = np.zeros((count, width, width))
        for i, j in combinations(range(len(self.shape)), 2):
            rest = [products[:, part] for v, part in enumerate(self.parts) if v not in (i, j)]
            block = outer_rows([np.ones((count, 1)), *rest]) @ unfold(dense, i, j)
            coupling[:, self.parts[i], self.parts[j]] = block.reshape(count, self.shape[i], -1)
        tangent = self.tangent(products)
        hessian = tangent.mT @ (coupling + coupling.mT) @ tangent + np.eye(width)
        return np.linalg.eigh(hessian)

    def tangent(self, products: Floats) -> Floats:
        """For each product, the change of its factors per unit of the Fisher metric."""
        centring = np.eye(len(self.owner)) - products[:, :, None] * self.same_owner
        return np.asarray(centring * np.sqrt(products)[:, None, :])

    def jacobian(self, products: Floats) -> Floats:
        """The change of each cell's mass per unit of that metric: products x cells x levels."""
        root = np.sqrt(products)[:, None, :]
        score = self.incidence / np.maximum(root, _TINY) * (root > 0) - root
        return np.asarray(self.cells(products)[:, :, None] * score)

    def move(self, products: Floats, step: Floats) -> Floats:
        """The products after a step in that metric, taken in the logarithms."""
        moved = products * np.exp(np.clip(step / np.sqrt(products + _TINY), -30, 30))
        return np.asarray(moved / np.add.reduceat(moved, self.starts, axis=1)[:, self.owner])

    def climb(self, products: Floats, prices: Floats, precision: float) -> Floats:
        """Newton's method to the nearest local maxima: sweeps crawl when dependence is weak."""
        products = products.copy()
        moving = np.arange(len(products))
        lengths = np.array([1.0, 0.3, 0.06])
        for _ in range(12):
            if not moving.size or time.monotonic() > self.deadline:
                break
            here = products[moving]
            earned = surprise(here) - (self.cells(here) * prices) @ self.incidence
            mean = np.add.reduceat(earned, self.starts, axis=1)[:, self.owner]
            slope = (earned - mean * here) / np.sqrt(here + _TINY)
            values, vectors = self.curvature(here, prices)
            along = (slope[:, None, :] @ vectors)[:, 0]
            # At a saddle, step away; and never further than a unit along any axis.
            scaled = along / (np.abs(values) + np.abs(along) + 1e-14)
            step = (vectors @ scaled[:, :, None])[:, :, 0]
            trials = np.concatenate([self.move(here, length * step) for length in lengths])
            trials = self.sweep(np.concatenate([trials, here]), prices, 1)
            gains = self.profit(trials, prices).reshape(-1, len(here))
            gains[0] += 1e-14  # the full step, when rounding hides the difference
            products[moving] = trials[gains.argmax(axis=0) * len(here) + np.arange(len(here))]
            moving = moving[(along * scaled).sum(axis=1) > precision]
        return products

    def _others(self, products: Floats, variable: int) -> Floats:
        return outer_rows([products[:, p] for v, p in enumerate(self.parts) if v != variable])

    def _by_variable(self, array: Floats) -> list[Floats]:
        return [unfold(array, variable) for variable in range(array.ndim)]
