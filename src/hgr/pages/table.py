"""The page on a table: findings first, then the direct links, then the matrix."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from markupsafe import Markup

from hgr.association.correlation import Correlation
from hgr.association.matrix import Dependence
from hgr.base.arrays import Floats
from hgr.base.text import printable
from hgr.core.frames import Name, take_rows
from hgr.findings.finding import Finding, joined, leading
from hgr.links.graph import MAX_COLUMNS, Graph
from hgr.pages.page import Block, Panel, Section, fragment, render_page
from hgr.pages.pictures import pictures
from hgr.plots.layout import MOST_IN_PAGE, MOST_LABELLED, clustered, labels, layout
from hgr.selection.result import Selection

_PLOTTED_PAIRS = 6
_LISTED = 500
_MOST_NUMBERED = 20  # columns of a matrix whose cells show their values
_PAIR_FIELDS = (
    "x", "y", "information", "direction", "correlation", "lower", "upper", "adjusted_p_value", "n",
)  # fmt: skip
_EM = 15  # pixels
_TITLES = {
    "leak": "Leak", "target": "Target", "interaction": "Together", "links": "Links",
    "missing code": "Code", "copy": "Copies", "derived": "Derived", "nested": "Nested",
    "gaps": "Gaps", "event": "Few rows", "outlier": "Outliers", "rows": "Rows",
    "left out": "Left out",
}  # fmt: skip


def table_page(
    title: str, subtitle: str, findings: Sequence[Finding], found: Dependence,
    graph: Graph | None, selection: Selection | None,
) -> str:  # fmt: skip
    """Every related pair that the page shows opens its picture."""
    place = {name: j for j, name in enumerate(found.columns)}
    linked, shown = np.zeros((2, len(place), len(place)), np.bool_)
    for x, y in graph.edges if graph else ():
        linked[place[x], place[y]] = linked[place[y], place[x]] = True
    order, values = clustered(found, MOST_IN_PAGE)
    left, right, pairs = found.ranked()
    shown[np.ix_(order, order)] = shown[left[:_LISTED], right[:_LISTED]] = True
    featured = _featured(found, pairs, graph)
    for pair in featured:
        shown[place[pair.f.column.key], place[pair.g.column.key]] = True
    sections = [
        Section("Findings", [_findings(findings, place)]),
        _links(graph, findings, place, selection.target if selection else None),
        _matrix(found, order.tolist(), values),
        *([_prediction(selection)] if selection else []),
        _strongest(pairs, featured),
        _columns(found, selection),
    ]
    return render_page(title, subtitle, sections, pictures(found, linked | shown, linked, featured))


def _findings(findings: Sequence[Finding], place: dict[Name, int]) -> Markup:
    first, rest = ([(f.kind, _marked(f, place)) for f in own] for own in leading(findings))
    alerts = "leak", "missing code"
    return fragment("findings.html", first=first, rest=rest, titles=_TITLES, alerts=alerts)


def _marked(finding: Finding, place: dict[Name, int]) -> Iterator[tuple[str, int | None]]:
    """The sentence in pieces, each with its column if it is a name."""
    own = {str(name): place[name] for name in finding.columns if name in place and name != ""}
    # How to overrule the units is for the section on how the table was read.
    whole = finding.partition(". ")[0].rstrip(".") + "." if finding.kind == "rows" else finding
    names = "|".join(map(re.escape, sorted(own, key=len, reverse=True)))
    for k, text in enumerate(re.split(rf"(?<!\w)({names})(?!\w)", whole) if own else [whole]):
        find = own.get if len(text) > 4 else own.pop  # a short name may be a word too: only once
        yield printable(text), find(text, None) if k % 2 else None


def _links(
    graph: Graph | None, findings: Sequence[Finding], place: dict[Name, int], target: Name | None
) -> Section:
    if graph is None or not graph.edges:
        why = f"They are looked for among at most {MAX_COLUMNS:,} columns."
        return Section("Direct links", [graph.summary() if graph else why])
    return Section(
        "Direct links",
        [
            f"{graph.summary()} A link is a relation that the other columns do not explain; it "
            "claims no cause. Click a link for its picture, or a column for its relations.",
            _network(graph, place, target),
            "The strength is what is left given the other columns named, on the scale of a "
            "correlation.",
            *(note for note in graph.notes if note not in findings),
            graph.to_frame(),
        ],
    )


def _network(graph: Graph, place: dict[Name, int], target: Name | None) -> Markup:
    texts = labels(graph)
    centres = layout(texts, graph.edges, graph.strengths)
    at = {name: (round(x * _EM), round(y * _EM)) for name, (x, y) in centres.items()}
    sizes = {name: round((0.58 * len(text) + 0.9) * _EM) for name, text in texts.items()}
    links = [
        (f"{place[x]} {place[y]}", f"{x} and {y}: {strength:.2f}", at[x], at[y], strength)
        for (x, y), strength in zip(graph.edges, graph.strengths.tolist(), strict=True)
    ]
    nodes = [
        (place[n], joined([n, *graph.copies.get(n, ())]), texts[n], at[n], sizes[n], n == target)
        for n in texts
    ]
    width, height = np.max([(x + sizes[n] // 2, y) for n, (x, y) in at.items()], axis=0) + _EM
    return fragment("graph.html", links=links, nodes=nodes, width=width, height=height, em=_EM)


def _matrix(found: Dependence, order: list[int], values: Floats) -> Section:
    blocks: list[Block] = [
        f"{found.summary()} Maximal correlation is 0 for independent columns and 1 when some "
        "function of one equals some function of the other. A blank cell cannot be told from "
        "chance among this many pairs. Click a cell for its picture."
    ]
    if (usable := len(found.columns) - len(found.left_out)) > MOST_LABELLED:
        which = f"the {MOST_IN_PAGE} most related" if usable > MOST_IN_PAGE else "the same"
        blocks += [found.plot(), f"Below are {which} columns by name."]
    table = fragment(
        "heatmap.html",
        columns=[(j, found.source.names[j]) for j in order],
        values=np.where(np.eye(len(order)), np.nan, values).tolist(),
        numbers=len(order) <= _MOST_NUMBERED,
    )
    return Section("Every pair", [*blocks, table])


def _featured(found: Dependence, pairs: pl.DataFrame, graph: Graph | None) -> list[Correlation]:
    """The first few pairs. Neither copies, nor a column with many near copies, take every place."""
    copies = {str(name) for own in graph.copies.values() for name in own} if graph else set()
    skipped, chosen, times = found.units_named | copies, list[Correlation](), Counter[str]()
    for x, y in zip(pairs["x"][:5000], pairs["y"][:5000], strict=True):
        if len(chosen) < _PLOTTED_PAIRS and not {x, y} & skipped and max(times[x], times[y]) < 2:
            times.update((x, y))
            chosen.append(found.pair(x, y))
    return chosen


def _strongest(pairs: pl.DataFrame, featured: list[Correlation]) -> Section:
    if not pairs.height:
        return Section("Strongest pairs", ["No pair stands out from chance."])
    panels = [
        Panel(
            f"{pair.f.column.name} and {pair.g.column.name}",
            k,
            f"Maximal correlation {pair.summary()}. {pair.event or ''}",
        )
        for k, pair in enumerate(featured)
    ]
    listed = f"The first {_LISTED}" if pairs.height > _LISTED else "All"
    shown = pl.DataFrame([pairs[name] for name in _PAIR_FIELDS])
    return Section(
        "Strongest pairs",
        [
            f"{listed} of the related pairs, by how much they share: their mutual information in "
            "nats, beyond chance. Beside it is the maximal correlation, with its 95% interval. "
            "Click a row for its picture, or a heading to sort.",
            take_rows(shown, np.arange(min(pairs.height, _LISTED))),
            "The cells below show where rows are more and less common than chance would have them. "
            "The bars along the edges are f and g, the functions of the two columns that correlate "
            "best: values with like bars go together. Numbers are spaced by rank.",
            panels,
        ],
    )


def _prediction(selection: Selection) -> Section:
    blocks: list[Block] = [selection.summary(), *selection.notes]
    if selection.features:
        how = "on rows left out of the fit" if selection.held_out else "corrected for the fit"
        blocks += [
            f"Each bar is the correlation of the target with all the columns down to it, {how}.",
            selection.plot(),
            "A column's effect is what its value adds to the predicted amount or probability.",
            selection.plot_effects(),
        ]
    return Section(f"What predicts {selection.target}", blocks)


def _columns(found: Dependence, selection: Selection | None) -> Section:
    source, blocks = found.source, list[Block](found.notes)
    reasons = {**(selection.left_out if selection else {}), **found.left_out}
    if reasons:
        left_out = pl.DataFrame({"left out": [*map(str, reasons)], "why": list(reasons.values())})
        blocks += ["These columns were left out of the matrix or of the prediction:", left_out]
    counts = np.split(source.level_counts, source.offsets[1:-1])
    read = {
        "column": source.names,
        "read as": [f"{c.unit}s" if c.kind == "numeric" else "labels" for c in source.schema],
        "levels or bins": [
            None if c.identifier else np.count_nonzero(n[:-1])
            for c, n in zip(source.schema, counts, strict=True)
        ],
        "missing": [round(n[-1]) for n in counts],
    }
    blocks += [
        "How each column was read; types (--numeric, --categorical) change it.",
        pl.DataFrame(read),
    ]
    return Section("Columns", blocks)
