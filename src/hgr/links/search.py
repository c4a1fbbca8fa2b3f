"""The sparsest way to write the columns as a chain, each explained by a few before it.

This is a best order score search (BOSS): each column in turn moves to
its best place in the order. Moving whole columns escapes the local optima in which changing one
link at a time ends. The order is a device, and says nothing of causes.
"""

import numpy as np

from hgr.base.arrays import Bools, Floats, Ints
from hgr.base.linalg import inverse_root
from hgr.links.families import Families, members

_CANDIDATES = 8  # for each column, by each of two measures
_MOST_PARENTS = 4
# Families scored for each column, after which the search ends with what it has. It bounds the time
# on dense tables, and the benchmark's networks gain under 0.01 in F1 from more.
_WORK = 150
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
    root = inverse_root(matrix, 0.02 + len(matrix) / families.n)
    precision = root.T @ root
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


class _Search:
    def __init__(self, families: Families, allowed: Bools) -> None:
        self.families = families
        self.near = [sum(1 << j for j in np.flatnonzero(row).tolist()) for row in allowed]
        self._link = _PER_LINK * float(np.log(len(allowed)))
        self._effects = families.effects.tolist() if (families.effects != 1).any() else None
        self._work = _WORK * max(len(allowed), 40)
        self._scores: list[dict[int, float]] = [{0: 0.0} for _ in allowed]
        self._steps: list[dict[int, list[int]]] = [{} for _ in allowed]
        self._best: list[dict[int, tuple[float, int]]] = [{} for _ in allowed]

    def _cost(self, child: int, parents: int) -> float:
        cost = self.families.charge(child, parents) + self._link * parents.bit_count()
        if self._effects:
            cost *= sum([self._effects[child][j] for j in members(parents)]) / parents.bit_count()
        return cost

    def _score(self, child: int, parents: int) -> float:
        """The log-likelihood that the parents gain, less their cost."""
        if (found := self._scores[child].get(parents)) is None:
            gain = self.families.n * self.families.information(child, parents)
            found = self._scores[child][parents] = gain - self._cost(child, parents)
        return found

    def _additions(self, child: int, parents: int) -> list[int]:
        """The columns that would improve a family, best first, as bits."""
        if (found := self._steps[child].get(parents)) is None:
            families, scores, now = self.families, self._scores[child], self._score(child, parents)
            others = members(self.near[child] & ~parents) * (parents.bit_count() < _MOST_PARENTS)
            new = [
                j
                for j in others
                if parents | 1 << j not in scores
                and families.parameters(child, parents | 1 << j) < np.inf
            ]
            families.count_ahead(child, parents, new)
            for j in new:
                self._score(child, parents | 1 << j)
            self._work -= len(new)
            scored = sorted([(-scores.get(parents | 1 << j, now), 1 << j) for j in others])
            found = self._steps[child][parents] = [bit for loss, bit in scored if -loss > now]
        return found

    def best(self, child: int, before: int) -> tuple[float, int]:
        """The score and the parents that growing and then shrinking finds among `before`."""
        before &= self.near[child]
        if (found := self._best[child].get(before)) is None:
            parents = 0
            while before != parents and (
                bit := next((b for b in self._additions(child, parents) if b & before), 0)
            ):
                parents |= bit
            found = self._score(child, parents), parents
            while parents.bit_count() > 1:
                fewer = [parents ^ 1 << j for j in members(parents)]
                if (shrunk := max((self._score(child, own), own) for own in fewer)) < found:
                    break
                found, parents = shrunk, shrunk[1]
            self._best[child][before] = found
        return found

    def _move(self, order: list[int], column: int) -> bool:
        """Put a column in its best place, and say whether that gained."""
        now, own, near = order.index(column), 1 << column, self.near[column]
        del order[now]
        before, change, score = 0, 0.0, self.best(column, 0)[0]
        best, place, present = score, 0, score
        for position, other in enumerate(order):
            if near >> other & 1:
                change += self.best(other, before)[0] - self.best(other, before | own)[0]
                score = change + self.best(column, before | 1 << other)[0]
                if score > best + 1e-6:
                    best, place = score, position + 1
            before |= 1 << other
            present = score if position < now else present
        gained = best > present + 1e-6
        order.insert(place if gained else now, column)
        return gained

    def _settle(self, order: list[int], waiting: int) -> None:
        """Move the waiting columns, and those near any that moved, until none gains."""
        for _ in range(_MOST_SWEEPS):
            columns, waiting = [column for column in order if waiting >> column & 1], 0
            for column in columns:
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
        self._settle(order, -1)
        record, parents = self._families(order)
        # A part that is the wrong way round shows as a column with several parents, and no single
        # move mends it. Starting again with that column first raised F1 on ten networks by 0.02.
        for column in list(order):
            if parents[column].bit_count() > 1 and self._work > 0:
                trial = [column, *(other for other in order if other != column)]
                self._settle(trial, parents[column])
                if (found := self._families(trial))[0] > record + 1e-6:
                    order, (record, parents) = trial, found
        return parents
