"""The sparsest way to write the columns as a chain, each explained by a few before it.

This is a best order score search (BOSS): each column in turn moves to
its best place in the order. Moving whole columns escapes the local optima in which changing one
link at a time ends. The order is a device, and says nothing of causes.
"""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from scipy.linalg import lapack

from hgr.base.arrays import Bools, Floats, Ints
from hgr.base.progress import track
from hgr.links.cells import members
from hgr.links.families import Families

_CANDIDATES = 8  # for each column, by each of two measures
_MOST_PARENTS = 4
# Families scored for each column, after which the search ends with what it has. It bounds the time
# on dense tables, and the benchmark's networks gain 0.003 in mean F1 from twice as many.
_WORK = 80
_PER_LINK = 1.2  # nats, for each nat in the number of columns; a parameter costs 1
_MOST_SWEEPS = 6


def best_parents(families: Families, nodes: Ints) -> dict[int, int]:
    """The set of columns that explains each of `nodes`."""
    allowed, excess = _candidates(families, np.isin(np.arange(len(families.nodes)), nodes))
    order = sorted(nodes.tolist(), key=lambda j: -excess[j].clip(min=0).sum())
    return _Search(families, allowed).run(order)


def _candidates(families: Families, nodes: Bools) -> tuple[Bools, Floats]:
    """The pairs worth a search: those related most alone, or most after all the other columns."""
    matrix, sizes, count = families.matrix, np.array(families.sizes), len(nodes)
    precision = _inverse(matrix, 0.02 + len(matrix) / families.n)
    scales = precision.diagonal() ** -0.5
    chosen, freedom = np.zeros((count, count), np.bool_), np.outer(sizes, sizes)
    for block in (precision * scales * scales[:, None], matrix):
        statistics = families.n * families.by_pair(block**2) / families.effects
        excess = np.where(np.outer(nodes, nodes), statistics - freedom, 0)
        np.fill_diagonal(excess, 0)
        excess -= 2 * np.sqrt(2 * freedom)
        best = np.argsort(-excess, axis=1, kind="stable")[:, :_CANDIDATES]
        chosen[np.arange(count)[:, None], best] |= np.take_along_axis(excess, best, 1) > 0
    return chosen | chosen.T, excess


def _inverse(matrix: Floats, ridge: float) -> Floats:
    """In single precision, which the ridge allows and which is four times as fast."""
    lifted = matrix.astype(np.float32)
    lifted.flat[:: len(lifted) + 1] += ridge
    root, failed = lapack.spotrf(lifted.T, overwrite_a=True)
    if failed:  # counts that were pooled need not fit together
        return _inverse(matrix, 4 * ridge)
    upper: Floats = lapack.spotri(root, overwrite_c=True)[0]
    return upper + np.triu(upper, 1).T


class _Search:
    def __init__(self, families: Families, allowed: Bools) -> None:
        self.families = families
        self.near = [sum(1 << j for j in np.flatnonzero(row).tolist()) for row in allowed]
        self._link = _PER_LINK * float(np.log(len(allowed)))
        self._effects = families.effects.tolist() if (families.effects != 1).any() else None
        self._work = _WORK * max(len(allowed), 40)
        self._scores: list[dict[int, float]] = [{0: 0.0} for _ in allowed]
        self._steps: list[dict[int, list[int]]] = [{} for _ in allowed]
        self._shrunk: list[dict[int, tuple[float, int]]] = [{} for _ in allowed]
        self._best: list[dict[int, tuple[float, int]]] = [{} for _ in allowed]
        for child in members(families.counted):
            families.cells.expect(child, self.near[child] & families.counted)

    def _score(self, child: int, parents: int, others: Sequence[int]) -> None:
        """For the parents with each of the `others`: the log-likelihood gained, less its cost."""
        scores, links = self._scores[child], self._link * (parents.bit_count() + 1)
        if new := [j for j in others if parents | 1 << j not in scores]:
            for family, gain, cost in self.families.extended(child, parents, new):
                effect = 1.0
                if self._effects:
                    effect = fmean([self._effects[child][j] for j in members(family)])
                scores[family] = gain - (cost + links) * effect
            self._work -= len(new)

    def _additions(self, child: int, parents: int, pool: int) -> list[int]:
        """Those of the `pool` that would improve a family, best first, as bits."""
        if parents.bit_count() >= _MOST_PARENTS or not (others := members(pool & ~parents)):
            return []
        self._score(child, parents, others)
        score = self._scores[child].get
        now = self._scores[child][parents]
        losses = [(now - own, j) for j in others if (own := score(parents | 1 << j, now)) > now]
        return [1 << j for _, j in sorted(losses)]

    def _shrink(self, child: int, parents: int) -> tuple[float, int]:
        scores = self._scores[child]
        found = scores[parents], parents
        while parents.bit_count() > 1:
            fewer = [parents ^ 1 << j for j in members(parents)]
            for own in fewer:
                if own not in scores:
                    self._score(child, own & own - 1, members(own)[:1])
            if (shrunk := max([(scores[own], own) for own in fewer])) < found:
                break
            found, parents = shrunk, shrunk[1]
        return found

    def best(self, child: int, before: int) -> tuple[float, int]:
        """The score and the parents that growing and then shrinking finds among `before`."""
        before &= (pool := self.near[child])
        if (found := self._best[child].get(before)) is None:
            parents, steps, shrunk = 0, self._steps[child], self._shrunk[child]
            while before != parents:
                if (bits := steps.get(parents)) is None:
                    bits = steps[parents] = self._additions(child, parents, pool)
                for bit in bits:
                    if bit & before:
                        break
                else:
                    break
                if parents:  # a column that adds nothing to one parent seldom adds to more
                    pool = sum(bits)
                parents |= bit
            if parents not in shrunk:
                shrunk[parents] = self._shrink(child, parents)
            found = self._best[child][before] = shrunk[parents]
        return found

    def _move(self, order: list[int], column: int) -> bool:
        """Put a column in its best place, and say whether that gained."""
        now, own, near, best = order.index(column), 1 << column, self.near[column], self.best
        del order[now]
        before, place, change, record, present = 0, 0, 0.0, 0.0, 0.0
        for position, other in enumerate(order):
            before |= (bit := 1 << other)
            if near & bit:
                served, parents = best(other, before | own)
                if parents & own:
                    change += best(other, before)[0] - served
                if (score := change + best(column, before)[0]) > record + 1e-6:
                    record, place = score, position + 1
                present = score if position < now else present
        gained = record > present + 1e-6
        order.insert(place if gained else now, column)
        return gained

    def _settle(self, order: list[int], waiting: int, doing: str | None = None) -> None:
        """Move the waiting columns, and those near any that moved, until none gains."""
        for _ in range(_MOST_SWEEPS):
            columns = [column for column in order if waiting >> column & 1]
            for column in track(columns, doing, len(columns)):
                waiting &= ~(1 << column)
                if self._move(order, column):
                    waiting |= self.near[column]
            if self._work < 0:
                break

    def _families(self, order: list[int]) -> tuple[float, dict[int, int]]:
        before, total, parents = 0, 0.0, {}
        for column in order:
            score, parents[column] = self.best(column, before)
            before, total = before | 1 << column, total + score
        return total, parents

    def run(self, order: list[int]) -> dict[int, int]:
        """Each column's parents, in the best order that is found from this one."""
        self._settle(order, -1, "Searching for links")
        record, parents = self._families(order)
        # A part that is the wrong way round shows as a column with several parents, and no single
        # move mends it. Starting again with that column first raised F1 on ten networks by 0.02.
        for column in track(list(order), "Searching for links", len(order)):
            if parents[column].bit_count() > 1 and self._work > 0:
                trial = [column, *(other for other in order if other != column)]
                self._settle(trial, parents[column])
                if (found := self._families(trial))[0] > record + 1e-6:
                    order, (record, parents) = trial, found
        return parents
