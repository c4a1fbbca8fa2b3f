"""Three columns that are related only all together, as two bits and their exclusive or are.

No pair shows them, so the search is never led there. The mean product of the three does.
"""

from itertools import permutations

import numpy as np
from scipy.special import chdtrc

from hgr.base.arrays import Array, Floats, Ints
from hgr.base.progress import track
from hgr.core.design import TableDesign
from hgr.links.checks import Link, is_exact, left_after
from hgr.links.families import Families

_WORK = 1e10  # rows times columns cubed, of the screen
_FEWEST_ROWS, _MOST_ROWS = 150, 1000  # of the screen, which sees a correlation of 0.4 and of 0.15
_SCREEN = 4  # standard errors
_MOST_TESTED = 200
_PAIRS_SHOW = 0.1  # of a triple's squared correlation: a pair with less is unrelated
_LEAST_SHARE = 0.02
_FALSE_SHARE = 0.005  # of the tables of independent columns


def find_triples(families: Families, nodes: Ints) -> list[list[Link]]:
    """The three links of each, strongest first."""
    design = families.source
    if not isinstance(design, TableDesign) or len(nodes) < 3:
        return []
    related = families.by_pair(families.matrix**2)
    related -= np.outer(families.sizes, families.sizes) * families.effects / families.n
    found = []
    for triple in _screen(families, design, nodes, related[np.ix_(nodes, nodes)]).tolist():
        share, p_value = _test(families, design, triple)
        if (p_value := p_value * len(nodes) ** 3 / 6) < _FALSE_SHARE:
            links = _links(families, triple, -np.log1p(-share) / 2, p_value)
            share = -np.expm1(-2 * min(link.information for link in links))
            second = np.sort(related[triple, np.roll(triple, 1)])[1]
            if share > max(second / _PAIRS_SHOW, _LEAST_SHARE):
                found.append((share, triple, links))
    kept: list[tuple[list[int], list[Link]]] = []
    for share, triple, links in sorted(found, reverse=True):
        # A column that follows one of the three makes a weaker triple with the other two.
        echoes = (related[own, order].min() for own, _ in kept for order in permutations(triple))
        if max(echoes, default=0) < share / 4:
            kept.append((triple, links))
    return [links for _, links in kept]


def _test(families: Families, design: TableDesign, triple: list[int]) -> tuple[float, float]:
    """The squared correlation of one column with the product of the others, and its p-value."""
    rows = np.flatnonzero(np.all([design.codes[j] != design.schema[j].size for j in triple], 0))
    weights = np.ones(len(rows)) if design.weights is None else design.weights[rows]
    shares, values = weights / max(weights.sum(), 1e-300), _values(families, design, triple, rows)
    values -= (values @ shares)[:, None]
    products = values.prod(axis=0)
    # Rare values that meet make the products vary more than independence would.
    variance = max(shares @ products**2, (values**2 @ shares).prod(), 1e-9)
    share = min((shares @ products) ** 2 / variance, 0.99)
    evidence = (
        weights.sum() * families.n / design.n / families.effects[triple, np.roll(triple, 1)].max()
    )
    return share, chdtrc(1, evidence * share)


def _values(families: Families, design: TableDesign, columns: list[int], rows: Ints) -> Floats:
    """[column, row] of each one's first function."""
    return np.array(
        [families.nodes[j].functions[:, 0].take(design.codes[j][rows]) for j in columns]
    )


def _screen(families: Families, design: TableDesign, nodes: Ints, related: Floats) -> Ints:
    """The triples whose product stands out in some of the rows, but at most one of whose pairs."""
    count = min(int(np.clip(_WORK / len(nodes) ** 3, _FEWEST_ROWS, _MOST_ROWS)), int(families.n))
    shares = None if design.weights is None else design.weights / design.n
    random = np.random.default_rng(0)
    rows = random.choice(design.n_rows, count, shares is not None or count > design.n_rows, shares)
    # Three rare values that meet by luck must not stand out.
    values: Array = _values(families, design, nodes.tolist(), rows).clip(-2, 2).astype(np.float32)
    values -= values.mean(axis=1, keepdims=True)
    values /= values.std(axis=1, keepdims=True).clip(min=0.5)
    triples, sizes = [], []
    for first in track(range(len(nodes) - 2), "Screening triples", len(nodes) - 2):
        later = values[first + 1 :]
        squares = ((later * (values[first] / count)) @ later.T) ** 2
        second, third = np.divmod(np.flatnonzero(squares > _SCREEN**2 / count), len(later))
        own, second, third = squares[second, third], second + first + 1, third + first + 1
        pairs = related[first, second], related[first, third], related[second, third]
        pure = (second < third) & (sum(pair > _PAIRS_SHOW * own for pair in pairs) <= 1)
        triples.append([second[pure] * 0 + first, second[pure], third[pure]])
        sizes.append(own[pure])
    return nodes.take(np.hstack(triples).T[np.argsort(-np.concatenate(sizes))[:_MOST_TESTED]])


def _links(families: Families, triple: list[int], information: float, p_value: float) -> list[Link]:
    """Each pair after the third column. Cells, where they hold it all, tell what it shares."""
    links = []
    for x, y, z in (triple[k:] + triple[:k] for k in range(3)):
        link = Link(x, y, 1 << z, information, p_value)
        if is_exact(families, link) and (counted := left_after(families, *link[:3])[3]) < np.inf:
            link = link._replace(information=counted)
        links.append(link)
    return links
