"""From a prepared problem to its direct links: a search proposes them, and tests remove some.

Tests alone, as in the PC algorithm, lose weak links. A search alone keeps false ones wherever its
order or its model is wrong.
"""

from collections.abc import Callable
from functools import cache, partial
from itertools import combinations

import numpy as np
from scipy.special import chdtrc

from hgr.base.arrays import Ints
from hgr.base.progress import track
from hgr.base.stats import discoveries
from hgr.core.design import TableDesign
from hgr.links.cells import members
from hgr.links.checks import Link, by_counts, by_rows, is_exact, left_after, without_gaps
from hgr.links.families import Families
from hgr.links.search import best_parents
from hgr.links.triples import find_triples
from hgr.prepare.drift import ENOUGH_STEPS
from hgr.prepare.problem import Problem

MOST_ROWS = 25_000  # enough to find a strength of 0.03; past them the time does not grow
_FALSE_SHARE = 0.04  # of the links; and so of the tables of independent columns that get one
_MOST_AROUND = 4  # neighbours, whose subsets are tried
_STILL_CLEAR = 0.01  # the p-value that a link needs after columns that explain most of it

Doubt = Callable[[Link], float]


def families_of(problem: Problem) -> Families:
    """Of the usable columns, in all rows or a sample of them."""
    source, columns = problem.source, problem.usable
    n = MOST_ROWS if problem.is_population else min(source.n, MOST_ROWS)
    effects = np.ones((len(columns), len(columns)))
    if problem.effects:
        effects = problem.effects.of_groups(columns, columns, problem.effects.design.weights)
        effects = 1 + (effects.clip(min=1) - 1) * n / source.n
    if isinstance(source, TableDesign) and source.n_rows > MOST_ROWS:
        weights = np.ones(source.n_rows) if source.weights is None else source.weights
        draws = np.floor(weights * n / source.n + np.random.default_rng(0).random(len(weights)))
        rows = np.flatnonzero(draws)
        codes = np.array([source.codes[j].take(rows) for j in columns])
        source = TableDesign(
            source.schema.select(columns), codes, draws[rows] if draws.max() > 1 else None
        )
    elif len(columns) < len(source.schema):
        source = source.select(columns)
    return Families(source, n, effects)


def drift_doubt(problem: Problem, families: Families) -> Doubt:
    """The p-value that two columns only drift alike, or 0 where they do not both drift."""
    if problem.effects is None or (series := problem.effects.series) is None:
        return lambda _: 0.0
    columns = problem.usable
    drift = problem.effects.of_time(columns, columns)

    def doubt(link: Link) -> float:
        x, y = link[:2]
        if drift[x, y] < 1.2:
            return 0.0
        steps, freedom = problem.n / drift[x, y], max(families.freedom(y, 1 << x), 1)
        slowed = float(chdtrc(freedom, freedom + 2 * steps * link.information))
        if drift[x, y] < 1.5 or (steps > ENOUGH_STEPS and slowed < 1e-6):
            return slowed
        return series.p_value(int(columns[x]), int(columns[y]))

    return doubt


class _Web:
    """Links, each of which is measured after the columns around it."""

    def __init__(self, families: Families) -> None:
        self.families, self.left = families, cache(partial(left_after, families))
        self.fixes = cache(families.determines)

    def hold(self, links: list[Link]) -> None:
        self.near = [0] * len(self.families.nodes)
        for link in links:
            self.toggle(link)

    def toggle(self, link: Link) -> None:
        self.near[link.child] ^= 1 << link.parent
        self.near[link.parent] ^= 1 << link.child

    def weakest(self, link: Link) -> Link:
        """The link after those of the columns around it that leave the least of it."""
        (x, y), given = link[:2], link.given & self.near[link.child]
        around = [1 << j for j in members(self.near[x] & self.near[y] | given)]
        around.sort(key=lambda own: self.left(x, y, own).information)
        chosen = (own for size in range(4) for own in combinations(around[:_MOST_AROUND], size))
        sets = [own for own in map(sum, chosen) if not self.fixes(own, x) | self.fixes(own, y)]
        options = [self.left(x, y, own) for own in sorted({given, *sets})]
        return min(options, key=lambda option: option.information)

    def doubt(self, link: Link, least: float) -> float:
        """The p-value after the link's own columns, or after others that explain most of it."""
        families, other = self.families, self.weakest(link)
        if other.information < max(least, families.leak(*other[:3])):
            return 1.0
        link = by_counts(families, link.child, link.parent, link.given & self.near[link.child])
        # A regression makes too little of a column with many gaps.
        shared = members(self.near[link.child] & self.near[link.parent] & ~link.given)
        if gappy := [1 << j for j in shared if families.gaps[j] > 1 / 3][:1]:
            after = link._replace(given=link.given | gappy[0], p_value=0.0)
            if by_rows(families, after, link.information / 4) > _STILL_CLEAR:
                return 1.0
        if other.information < link.information / 2:
            if not is_exact(families, other):
                p_value = by_rows(families, other, max(other.information, link.information / 4))
                return p_value if p_value < _STILL_CLEAR else 1.0
            if other.p_value > _STILL_CLEAR:
                return 1.0
        exact = is_exact(families, link)
        return link.p_value if exact else by_rows(families, link, link.information)

    def strongest(self, links: list[Link], most: float) -> list[Link]:
        """Up to `most` links. Each column's strongest comes first."""
        if len(links) <= most:
            return links
        self.hold(links)
        ranked = sorted(links, key=lambda link: -self.weakest(link).information)
        best = {j: link for link in ranked[::-1] for j in link[:2]}
        ranked.sort(key=lambda link: link not in (best[link.child], best[link.parent]))
        return ranked[: int(most)]


def find_links(
    families: Families, nodes: Ints, least: float, most: float, drifting: Doubt
) -> tuple[list[Link], bool]:
    """The links among `nodes`, of at least so many nats; and whether there were over `most`."""
    proposed = [
        by_counts(families, child, parent, own ^ 1 << parent)
        for child, own in best_parents(families, nodes).items()
        for parent in members(own)
    ]
    web, tested, pairs = _Web(families), [], max(len(nodes) * (len(nodes) - 1) // 2, 1)
    links = web.strongest(proposed, 1.2 * most)  # the others are not worth a test
    web.hold(links)
    # One at a time, so that of two columns that say the same, one keeps its link.
    level = _FALSE_SHARE * len(links) / pairs
    for link in track(sorted(links, key=lambda own: own.information), "Testing links", len(links)):
        p_value = drifting(link)
        p_value = max(p_value, web.doubt(link, least)) if p_value <= level else 1.0
        if p_value <= level:
            tested.append(link._replace(p_value=p_value))
        else:
            web.toggle(link)
    tested.sort(key=lambda link: link.p_value)
    tested = tested[: discoveries(np.array([own.p_value for own in tested]), _FALSE_SHARE, pairs)]
    web.hold(kept := web.strongest(tested, most))
    measured = [
        without_gaps(families, web.weakest(own))._replace(p_value=own.p_value) for own in kept
    ]
    cut = len(kept) < len(tested) or (len(links) < len(proposed) and len(kept) > most / 2)
    return [link for link in measured if link.information >= least], cut


def with_triples(
    families: Families, nodes: Ints, links: list[Link], least: float, drifting: Doubt
) -> list[Link]:
    """The links, and those of three columns that are related only all together."""
    linked = {frozenset(link[:2]): link for link in links}
    for triple in find_triples(families, nodes):
        new = {frozenset(link[:2]): link for link in triple if link.information >= least}
        if len(new.keys() & linked.keys()) < 2 and max(map(drifting, triple)) < _STILL_CLEAR:
            linked = new | linked
    return [*linked.values()]
