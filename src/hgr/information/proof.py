"""Branch and bound for the largest profit of any product, which proves Wyner's lower bound.

The best factor of the variable with most levels is a softmax, which leaves as the profit
Σ_i H(p_i) + logsumexp(-expected price) over the other factors p_i. On a simplex, each entropy lies
under its tangent at the centre. With the tangents in its place the function is convex in each
factor, so its largest value on a product of simplices is at their corners.
"""

import math
import time
from dataclasses import dataclass
from itertools import combinations, product
from typing import Self

import numpy as np

from hgr.base.arrays import Array, Floats
from hgr.information.distributions import outer_rows, unfold
from hgr.information.products import Products

# The gap, in nats, that a search in so many dimensions proves in well under a second.
AFFORDABLE_SLACK = {1: 1e-8, 2: 5e-7, 3: 1e-4, 4: 1e-3, 5: 1e-2}
_BATCH = 4096
_MAX_REGIONS = 1_500_000
_ROUNDING = 1e-12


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
