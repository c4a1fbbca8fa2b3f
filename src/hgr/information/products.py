"""Product distributions, and the search for the most profitable ones.

At prices Λ, one for each cell of a joint distribution, a product distribution earns its entropy
less its expected price. Wyner's problem is solved when no product makes a profit and those that
break even mix to the joint. Everything here works on many products at once: each is a row that
holds its factors side by side. Local search finds such products, and branch and bound proves that
none earns more, which gives Wyner's lower bound.
"""

import math
import time
from dataclasses import dataclass
from itertools import combinations, product
from typing import Self

import numpy as np

from hgr.base.arrays import Array, Floats
from hgr.information.distributions import entropy_terms, outer_rows, unfold

# The gap, in nats, that a search in so many dimensions proves in well under a second.
AFFORDABLE_SLACK = {1: 1e-8, 2: 5e-7, 3: 1e-4, 4: 1e-3, 5: 1e-2}
_BATCH = 4096
_MAX_REGIONS = 1_500_000
_ROUNDING = 1e-12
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
        return np.asarray(entropy_terms(products).sum(axis=1) - self.cells(products) @ prices)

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
            earned = entropy_terms(here) - (self.cells(here) * prices) @ self.incidence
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


def dimension(shape: tuple[int, ...]) -> int:
    """The number of dimensions that the search must cover."""
    return sum(shape) - len(shape) - (max(shape) - 1)


@dataclass(frozen=True)
class _Regions:
    """Products of simplices. Regions run along the last axis, so that NumPy's loops are long."""

    corners: list[Floats]  # for each searched variable: corners x levels x regions
    barred: Floats  # levels of the softmax x regions: infinite where an empty cell is in the way

    def take(self, chosen: Array) -> Self:
        return type(self)([c.take(chosen, -1) for c in self.corners], self.barred.take(chosen, -1))

    def halves(self) -> Self:
        """Each region cut across its longest edge, in Hellinger distance."""
        edges = [
            (variable, a, b)
            for variable, corners in enumerate(self.corners)
            for a, b in combinations(range(len(corners)), 2)
        ]
        roots = [np.sqrt(corners) for corners in self.corners]
        longest = np.argmin([(roots[v][a] * roots[v][b]).sum(axis=0) for v, a, b in edges], axis=0)
        halves = [np.concatenate([corners, corners], axis=-1) for corners in self.corners]
        for edge, (variable, a, b) in enumerate(edges):
            cut = np.flatnonzero(longest == edge)
            middle = (self.corners[variable][a][:, cut] + self.corners[variable][b][:, cut]) / 2
            halves[variable][a][:, cut] = middle
            halves[variable][b][:, cut + len(longest)] = middle
        return type(self)(halves, np.tile(self.barred, 2))


def largest_profit(space: Products, prices: Floats, slack: float) -> tuple[float, Floats]:
    """A proved bound on the profit, and products to climb from in case it is not near zero.

    The best factor of the variable with most levels is a softmax, which leaves as the profit
    Σ_i H(p_i) + logsumexp(-expected price) over the other factors p_i. On a simplex, each entropy
    lies under its tangent at the centre. With the tangents in its place the function is convex in
    each factor, so its largest value on a product of simplices is at their corners.

    The search ends once the bound is under `slack`, or when it finds a profit above half of it, or
    at its limit of regions or of time. The bound holds in every case.
    """
    last = int(np.argmax(space.shape))
    searched = [variable for variable in range(len(space.shape)) if variable != last]
    costs = unfold(space.dense(prices), last).T
    waiting = [_faces(space, searched, last)]
    ceilings = [math.inf]
    closed, visited, best, suspects = -math.inf, 0, -math.inf, np.zeros((0, len(space.owner)))
    # First in, first out: the whole simplex is refined evenly, so a search cut short still counts.
    while waiting:
        regions = waiting.pop(0)
        ceilings.pop(0)
        centres = [corners.mean(axis=0) for corners in regions.corners]
        bounds = _ceiling(regions.corners, centres, costs, regions.barred)
        values = _ceiling([centre[None] for centre in centres], centres, costs, regions.barred)
        top = values.argmax()
        if values[top] > best:
            best, suspects = values[top], np.zeros((1, len(space.owner)))
            for variable, centre in zip(searched, centres, strict=True):
                suspects[0, space.parts[variable]] = centre[:, top]
            mass = outer_rows([centre[None, :, top] for centre in centres])[0]
            cost = costs @ mass + regions.barred[:, top]
            factor = np.exp(cost.min() - cost)
            suspects[0, space.parts[last]] = factor / factor.sum()
        visited += len(bounds)
        if best > slack / 2 or visited > _MAX_REGIONS or time.monotonic() > space.deadline:
            return max(closed, bounds.max(), *ceilings) + _ROUNDING, suspects
        closed = max(closed, bounds[bounds <= slack].max(initial=-math.inf))
        unsettled = np.flatnonzero(bounds > slack)
        for start in range(0, len(unsettled), _BATCH):
            batch = unsettled[start : start + _BATCH]
            waiting.append(regions.take(batch).halves())
            ceilings.append(bounds[batch].max())
    return closed + _ROUNDING, suspects


def _faces(space: Products, searched: list[int], last: int) -> _Regions:
    """The regions to start from: with empty cells, each choice of the levels that have mass."""
    sizes = [space.shape[variable] for variable in searched]
    if space.empty is None:
        return _Regions([np.eye(n)[:, :, None] for n in sizes], np.zeros((space.shape[last], 1)))
    subsets = [list(product((0.0, 1.0), repeat=size))[1:] for size in sizes]
    masks = [np.array(same) for same in zip(*product(*subsets), strict=True)]
    barred = outer_rows(masks) @ space.empty[last] > 0
    corners = []
    for mask in masks:  # a face has fewer corners, so its first one fills the spare places
        levels = np.arange(mask.shape[1])
        chosen = np.where(mask > 0, levels, mask.argmax(axis=1)[:, None])
        corners.append((chosen.T[:, None, :] == levels[:, None]).astype(np.float64))
    return _Regions(corners, np.where(barred, np.inf, 0).T).take(np.flatnonzero(~barred.all(1)))


def _ceiling(corners: list[Floats], centres: list[Floats], costs: Floats, barred: Floats) -> Floats:
    """The largest value, over each region's corners, of the profit with tangents for entropies."""
    count = barred.shape[1]
    mass, tangent = np.ones((1, 1, count)), np.zeros((1, count))
    for points, centre in zip(corners, centres, strict=True):
        heights = -(points * np.log(np.maximum(centre, 1e-300))).sum(axis=1)
        tangent = (tangent[:, None] + heights).reshape(-1, count)
        mass = (mass[:, None, :, None] * points[:, None]).reshape(len(tangent), -1, count)
    cost = costs @ mass + barred
    least = cost.min(axis=1)
    softmax = np.log(np.exp(least[:, None] - cost).sum(axis=1)) - least
    return np.asarray((tangent + softmax).max(axis=0))
