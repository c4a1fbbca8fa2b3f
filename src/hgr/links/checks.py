"""The test of each link that the search proposes, and the columns that are copies of another."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, chdtri

from hgr.association.conditional import Conditional, Variable
from hgr.base.stats import entropy
from hgr.core.design import TableDesign
from hgr.links.cells import members
from hgr.links.families import Families

_MOST_GIVEN = 50  # functions
_TESTED = 2  # modes
# Rows are tested until a true link would show this many nats: far past any doubt.
_ENOUGH = 60
_FEWEST_ROWS = 1000
_TOO_LITTLE = 8  # nats, with which a test would often miss
_SAME = 0.99


class Link(NamedTuple):
    parent: int
    child: int
    given: int
    information: float
    p_value: float


def by_counts(families: Families, child: int, parent: int, given: int) -> Link:
    """What `parent` adds to the `given` columns, with the likelihood ratio's p-value."""
    family, node = given | 1 << parent, families.nodes[child]
    if node.numeric:
        before, after = families.fit(child, given), families.fit(child, family)
        gains = [new - old for new, old in zip(after, before, strict=True)]
    else:
        gains = [families.information(child, family) - families.information(child, given)]
    freedom = families.freedom(child, family) - families.freedom(child, given)
    freedom = max(freedom, families.freedom(child, 1 << parent), 1)
    gain, rows = max(sum(gains), 0), families.n / families.effects[child, parent]
    # A number's spread follows its level, so the two gains are not added.
    shared = max(gains) - freedom / 4 / rows if node.numeric else gain - freedom / 2 / rows
    return Link(parent, child, given, max(shared, 0), float(chdtrc(freedom, 2 * rows * gain)))


def left_after(families: Families, x: int, y: int, given: int) -> Link:
    """What is left of a relation, with whichever column as the child shows more of it."""
    links = [
        by_counts(families, child, parent, given)
        for child, parent in ((x, y), (y, x))
        if families.affords(child, given | 1 << parent)
    ]
    return max(links, key=lambda link: link.information, default=Link(x, y, given, np.inf, 0))


def is_exact(families: Families, link: Link) -> bool:
    """Whether the cells hold all that the rows could show."""
    columns = link.given | 1 << link.child | 1 << link.parent
    return not columns & ~families.counted and not any(families.gaps[j] for j in members(columns))


def by_rows(families: Families, link: Link, expected: float, care: int = 1) -> float:
    """The p-value of the conditional test, in the rows that have all of the link's columns.

    A regression errs where parents act together or a spread changes, and a gap in one column lets
    another stand in for it. A true link would hold about the `expected` information.
    """
    design = families.source
    if not isinstance(design, TableDesign):
        return link.p_value
    weights = np.ones(design.n_rows) if design.weights is None else design.weights
    weights = weights * max(families.n / design.n, 1)  # probabilities are then counts
    effect = families.effects[link.child, link.parent] * max(design.n / families.n, 1)
    given = sorted(members(link.given), key=families.gaps.__getitem__)
    while True:
        known = np.ones(design.n_rows, np.bool_)
        for j in (link.child, link.parent, *given):
            if families.gaps[j]:
                known &= design.codes[j] != design.schema[j].size
        evidence = expected * (weights @ known) / effect
        if evidence > _TOO_LITTLE or not given or families.gaps[given[-1]] < 1 / 3:
            break
        given.pop()  # it is missing too often to explain the link
    rows = np.flatnonzero(known)
    if len(rows) < 2:
        return 1.0
    exact = [j for j in given if not (families.nodes[j].numeric and design.schema[j].unresolved)]
    fewest = max(_FEWEST_ROWS, 6 * sum(design.schema[j].size for j in exact))
    a, b = families.sizes[link.parent], len(families.nodes[link.child].entropies)
    step = max(int(min(evidence / care / (_ENOUGH + a + b), len(rows) / fewest)), 1)
    # At random, since rows often come in a cycle.
    rows = rows[np.random.default_rng(0).random(len(rows)) * step < 1]
    link = link._replace(given=sum(1 << j for j in given))
    x, y = (
        [Variable(design.codes[j].take(rows), own, False, False)]
        for j, own in zip(link[:2], families.directions(*link[:3], _TESTED), strict=True)
    )
    others = [
        Variable(design.codes[j].take(rows), node.functions, node.numeric, j in exact)
        for j, node in ((j, families.nodes[j]) for j in given)
    ]
    most = int(min(_MOST_GIVEN, weights[rows].sum() / 30))
    test = Conditional(x, y, others, weights[rows], None, effect, most, thorough=False)
    if not test.p_value < 1e-4 and families.labels(link.child, 1 << link.parent):
        test = replace(test, thorough=True)  # the search saw it in cells
    # The modes were chosen on these rows among others, which costs degrees of freedom.
    freedom = float(min(a, b, _TESTED) ** 2)
    statistic = chdtri(freedom, np.nan_to_num(test.p_value, nan=1).clip(1e-300))
    freedom += (min(a * b, _TESTED * (a + b)) - freedom) / step
    p_value = float(chdtrc(freedom, statistic))
    if step > 1 and care == 1 and 1e-6 < p_value < 0.3:  # as when a few rare rows hold the link
        return by_rows(families, link, expected, care=6)
    return max(link.p_value, p_value)


def without_gaps(families: Families, link: Link) -> Link:
    """The link in the rows that have its numbers, whose gaps a regression takes for averages."""
    numbers = [j for j in link[:2] if families.nodes[j].numeric and families.gaps[j]]
    if not numbers:
        return link
    both = families.source.counts(numbers[:1], numbers[-1:])[:-1, :-1].sum() / families.source.n
    square = -np.expm1(-2 * link.information) * np.prod(1 - families.gaps[numbers]) / both**2
    return link._replace(information=max(-np.log1p(-min(square, 0.99)) / 2, link.information))


def find_copies(families: Families) -> dict[int, list[int]]:
    """The later columns that each is a copy of: in other units, or with other labels."""
    sizes, squares = np.array(families.sizes), families.by_pair(families.matrix**2)
    copies: dict[int, list[int]] = {}
    folded: set[int] = set()
    # Labels in a number's bins have other functions than it has, so this is only a screen.
    suspects = np.triu(squares > 0.9 * np.minimum.outer(sizes, sizes), 1)
    for i, j in np.argwhere(suspects).tolist():
        if i in folded or j in folded:
            continue
        smooth = families.nodes[i].numeric and families.nodes[j].numeric
        if (smooth and squares[i, j] > _SAME * max(sizes[i], sizes[j])) or _relabels(
            families, i, j
        ):
            copies.setdefault(i, []).append(j)
            folded.add(j)
    return copies


def _relabels(families: Families, i: int, j: int) -> bool:
    """Whether each column's value gives the other's, in more rows than chance would."""
    table = families.source.counts([i], [j])
    first, second, joint = (entropy(own) for own in (table.sum(0), table.sum(1), table))
    chance = 2 * np.log(len(families.sizes)) + 3 + np.count_nonzero(table)
    return bool(first + second > 2 * _SAME * joint and families.n * joint > chance)


def explaining(families: Families, x: int, y: int, near: list[int]) -> list[int]:
    """Those of `near` that, one after another, leave the least of the relation of x and y."""
    now, chosen = left_after(families, x, y, 0), []
    first = now.information
    while now.p_value < 0.01 and now.information > first / 50:
        options = [
            (left_after(families, x, y, now.given | 1 << j), j) for j in near if j not in chosen
        ]
        best = min(options, key=lambda option: option[0].information, default=None)
        if best is None or best[0].information > 0.8 * now.information:
            break
        now = best[0]
        chosen.append(best[1])
    return chosen
