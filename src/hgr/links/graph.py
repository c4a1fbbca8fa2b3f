"""Which columns depend on each other directly."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

import numpy as np
import polars as pl

from hgr.association.information import linfoot
from hgr.association.matrix import check_columns
from hgr.base.arrays import Floats
from hgr.base.display import Listing, Part, Tabular, left_out_listing
from hgr.base.text import listed, printable
from hgr.base.threads import one_blas_thread
from hgr.cluster import Client
from hgr.core.design import TableDesign
from hgr.core.encoding import Types, Weights
from hgr.core.frames import Name, find_name
from hgr.errors import InputError, require
from hgr.links.cells import members
from hgr.links.checks import explaining, find_copies
from hgr.links.families import Families
from hgr.links.learn import MOST_ROWS, drift_doubt, families_of, find_links, with_triples
from hgr.prepare.inputs import Data, Groups, open_data, prepare
from hgr.prepare.problem import Problem

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_COLUMNS = 1000
_MIN_STRENGTH = 0.03
_LINKS_A_COLUMN, _LINKS_IN_ANY_CASE = 3, 20


@dataclass(frozen=True, eq=False, repr=False)
class Graph(Tabular):
    """Links have no direction, and claim no cause."""

    columns: list[Name]  # the nodes: no copy, and none that is left out
    edges: list[tuple[Name, Name]]  # strongest first
    strengths: Floats  # of each edge, as the correlation of a normal pair that shares as much
    p_values: Floats
    given: list[tuple[Name, ...]]  # the columns after which each edge was measured
    copies: dict[Name, list[Name]]  # for the nodes that have any
    left_out: dict[Name, str]
    notes: tuple[str, ...]
    _families: Families | None = field(default=None, repr=False)

    def _node(self, name: Name) -> Name:
        """The node that holds a column."""
        nodes = {own: own for own in (*self.columns, *self.left_out)}
        nodes |= {copy: node for node, own in self.copies.items() for copy in own}
        spelt = {str(own): node for own, node in nodes.items()}
        if (node := spelt[find_name(name, list(spelt))]) in self.left_out:
            raise InputError(f"{node!r} is not in the graph: {self.left_out[node]}.")
        return node

    def neighbours(self, column: Name) -> list[Name]:
        """The columns that are linked to this one, strongest first."""
        node = self._node(column)
        return [y if x == node else x for x, y in self.edges if node in (x, y)]

    def explain(self, x: Name, y: Name) -> list[Name]:
        """The columns that account for the relation of two that have no link, the chief one first.

        The list is empty if the two are linked, or are not related at all.
        """
        x, y = self._node(x), self._node(y)
        if x == y or y in self.neighbours(x) or self._families is None:
            return []
        keys = self._families.source.schema.keys
        near = [keys.index(own) for own in dict.fromkeys(self.neighbours(x) + self.neighbours(y))]
        return [keys[j] for j in explaining(self._families, keys.index(x), keys.index(y), near)]

    def to_frame(self) -> pl.DataFrame:
        """A row a link, strongest first."""
        x, y = (
            pl.Series([str(edge[end]) for edge in self.edges], dtype=pl.String) for end in (0, 1)
        )
        given = pl.Series([", ".join(map(str, own)) for own in self.given], dtype=pl.String)
        return pl.DataFrame(
            {"x": x, "y": y, "strength": self.strengths, "p_value": self.p_values, "given": given}
        )

    def to_networkx(self) -> Any:
        """A `networkx.Graph`. Nodes have `copies`, and edges `strength` and `p_value`."""
        network = require("networkx", "graph").Graph()
        for node in self.columns:
            network.add_node(node, copies=", ".join(map(str, self.copies.get(node, ()))))
        for edge, strength, p_value in zip(self.edges, self.strengths, self.p_values, strict=True):
            network.add_edge(*edge, strength=float(strength), p_value=float(p_value))
        return network

    def to_graphml(self) -> str:
        """The text of a GraphML file with the same attributes, for Gephi, Cytoscape or igraph."""
        root = ElementTree.Element("graphml", xmlns="http://graphml.graphdrawing.org/xmlns")
        for key, owner, kind in (
            ("copies", "node", "string"),
            ("strength", "edge", "double"),
            ("p_value", "edge", "double"),
        ):
            about = {"id": key, "for": owner, "attr.name": key, "attr.type": kind}
            ElementTree.SubElement(root, "key", about)
        body = ElementTree.SubElement(root, "graph", edgedefault="undirected")

        def add(tag: str, names: dict[str, Name], **values: object) -> None:
            # XML cannot hold control characters.
            item = ElementTree.SubElement(body, tag, {k: printable(str(names[k])) for k in names})
            for key, value in values.items():
                ElementTree.SubElement(item, "data", key=key).text = printable(str(value))

        for node in self.columns:
            add("node", {"id": node}, copies=", ".join(map(str, self.copies.get(node, ()))))
        for (x, y), strength, p in zip(self.edges, self.strengths, self.p_values, strict=True):
            add("edge", {"source": x, "target": y}, strength=strength, p_value=p)
        ElementTree.indent(root)
        return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'

    def plot(self) -> "Figure":
        """The linked columns, with a thicker line for a stronger link."""
        from hgr.plots.graph import plot_graph

        return plot_graph(self)

    def summary(self) -> str:
        count, linked = len(self.edges), len({name for edge in self.edges for name in edge})
        if not count:
            return f"No direct link is found among {len(self.columns):,} columns."
        links = "1 direct link joins" if count == 1 else f"{count:,} direct links join"
        return f"{links} {linked:,} of {len(self.columns):,} columns."

    def _parts(self) -> Iterator[Part]:
        yield from (self.summary(), *self.notes)
        yield from (f"{node!r} stands also for {listed(own)}." for node, own in self.copies.items())
        if self.edges:
            yield Listing(self.to_frame())
        yield from left_out_listing(self.left_out)


def graph(
    data: Data,
    *,
    min_strength: float | None = None,
    weights: Weights = None,
    groups: Groups = None,
    types: Types | None = None,
    client: Client | None = None,
) -> Graph:
    """Find the pairs of columns whose relation the other columns do not explain.

    Args:
        data: A frame, an array, marginals, or the paths of tables.
        min_strength: Weaker links are left out, however certain. By default it is 0.03, and only
            the strongest are kept if there are more than three links a column.
        weights: Row weights, or their column's name. A weight of 2 is the row written twice.
        groups: Each row's independent unit. By default they are found from the data.
        types: "numeric", "categorical" or "ignore" for the columns to read otherwise.
        client: A Dask client, to read files on a cluster.
    """
    if min_strength is not None and not 0 <= min_strength < 1:
        raise InputError(f"The least strength is from 0 to under 1, not {min_strength}.")
    opened = open_data(data, types, client)
    check_columns(opened.names, types, MAX_COLUMNS, "A graph is found")
    problem = prepare(opened, weights=weights, groups=groups, types=types, min_count=0)
    if len(names := problem.source.names) < 2:
        raise InputError(f"A graph needs two columns, and there is only {names[0]!r}.")
    return graph_of(problem, min_strength)


@one_blas_thread()
def graph_of(problem: Problem, min_strength: float | None = None) -> Graph:
    """`graph` of a problem that was prepared with no target, and with no label pooled."""
    keys, notes = [problem.source.schema.keys[j] for j in problem.usable], list(problem.notes)
    if len(keys) < 2 or (problem.n < 8 and not problem.is_population):
        return Graph(keys, [], np.empty(0), np.empty(0), [], {}, problem.left_out, problem.notes)
    families = families_of(problem)
    copies = find_copies(families)
    nodes = np.setdiff1d(np.arange(len(keys)), [j for own in copies.values() for j in own])
    most: float = np.inf
    if min_strength is None:
        min_strength, most = _MIN_STRENGTH, max(_LINKS_A_COLUMN * len(nodes), _LINKS_IN_ANY_CASE)
    least = -np.log1p(-(min_strength**2)) / 2
    drifting = drift_doubt(problem, families)
    links, cut = find_links(families, nodes, least, most, drifting)
    links = with_triples(families, nodes, links, least, drifting)
    if cut:
        notes.append(
            f"Only the strongest links are kept: min_strength={min_strength} (--min-strength) "
            "gives all."
        )
    links.sort(key=lambda link: -round(link.information, 9))
    if not isinstance(problem.source, TableDesign):
        notes.append(
            "Counts of pairs cannot show columns that act together, so links may be false."
        )
    if problem.n > MOST_ROWS:
        notes.append(f"Links are judged on the evidence of {MOST_ROWS:,} rows.")
    return Graph(
        [keys[j] for j in nodes],
        [(keys[min(link[:2])], keys[max(link[:2])]) for link in links],
        linfoot(np.array([link.information for link in links])),
        np.array([link.p_value for link in links]),
        [tuple(keys[j] for j in members(link.given)) for link in links],
        {keys[j]: [keys[k] for k in own] for j, own in copies.items()},
        problem.left_out,
        tuple(notes),
        families,
    )
