"""The report on a table or a study: its findings, and the page that shows them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, cast

import polars as pl
from markupsafe import escape

from hgr.association.matrix import Dependence, check_columns, dependence_of
from hgr.association.scan import scan
from hgr.base.display import Part, Tabular
from hgr.cluster import Client
from hgr.core.encoding import Types, Weights
from hgr.core.frames import Table
from hgr.errors import InputError
from hgr.findings.finding import Finding, in_order, leading
from hgr.findings.table import find_in_table
from hgr.genome.genotypes import Genotypes
from hgr.genome.study import StudyCovariates
from hgr.io.archive import atomic_write
from hgr.links.graph import MAX_COLUMNS, Graph, graph_of
from hgr.prepare.inputs import Data, Groups, Target, open_data, prepare
from hgr.selection.result import Selection
from hgr.selection.select import select, select_columns

if TYPE_CHECKING:
    from hgr.genome.scan import GenomeScan


@dataclass(frozen=True, eq=False, repr=False)
class Report(Tabular):
    """A table has `dependence` and a `graph`, and genotypes have a `scan`."""

    heading: str
    findings: list[Finding]  # sentences, each with its `kind` and `columns`
    selection: Selection | None
    _render: Callable[["Report"], str] = field(repr=False)
    dependence: Dependence | None = None
    graph: Graph | None = None
    scan: "GenomeScan | None" = None

    @cached_property
    def html(self) -> str:
        """One page that needs no other file."""
        return self._render(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the page, whole or not at all."""
        page = self.html.encode()
        with atomic_write(Path(path)) as file:
            file.write(page)

    def to_frame(self) -> pl.DataFrame:
        """A row a finding."""
        kinds = [finding.kind for finding in self.findings]
        return pl.DataFrame({"kind": kinds, "finding": [*map(str, self.findings)]})

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and script apart from the notebook's.
        return (
            f'<iframe srcdoc="{escape(self.html)}" sandbox="allow-scripts" title="hgr report" '
            'style="width: 100%; height: 800px; border: 0; resize: vertical"></iframe>'
        )

    def _parts(self) -> Iterator[Part]:
        first, rest = leading(self.findings)
        yield from (self.heading, "", *(f"- {finding}" for finding in first))
        if rest:
            yield f"… and {len(rest):,} more findings"
        if self.dependence:
            yield f"\n{replace(self.dependence, notes=(), left_out={})!r}"
        if self.selection:
            own = tuple(note for note in self.selection.notes if note not in self.findings)
            yield f"\n{replace(self.selection, notes=own)!r}"


def report(
    data: Data,
    target: Target = None,
    k: int | None = None,
    covariates: StudyCovariates = None,
    *,
    title: str = "Table",
    credit: str = "",
    weights: Weights = None,
    groups: Groups = None,
    types: Types | None = None,
    client: Client | None = None,
) -> Report:
    """What `hgr report` writes: the findings, the direct links, and every pair's picture.

    Args:
        data: A table, marginals, genotypes, or the paths of tables.
        target: A column's name or one value a row, to find what predicts it and what leaks it.
        k: How many columns to select for the target. By default, held-out rows decide.
        covariates: Names of columns, or values for each row, that are always in that model.
        title: The page's heading, and `credit` a line under it.
        weights: Row weights, or their column's name. A weight of 2 is the row written twice.
        groups: Each row's independent unit. By default they are found from the data.
        types: "numeric", "categorical" or "ignore" for the columns to read otherwise.
        client: A Dask client, to read files or sweep SNPs on a cluster.
    """
    opened = open_data(data, types, client)
    if isinstance(opened, Genotypes):
        selection = select(
            opened,
            target,
            k,
            covariates,
            weights=weights,
            groups=groups,
            types=types,
            client=client,
        )
        return _on_study(opened, cast("GenomeScan", scan(opened, target, covariates)), selection)
    if target is None and (k is not None or covariates is not None):
        raise InputError("k and covariates need a target to predict.")
    check_columns(opened.names, types)
    prepared = partial(prepare, opened, weights=weights, groups=groups, types=types)
    findings, chosen, rows = list[Finding](), None, opened if isinstance(opened, Table) else None
    if target is not None:
        from hgr.findings.target import find_predictors  # which loads every model

        predicting = prepared(target, covariates)
        chosen = select_columns(predicting, k, eager=True)
        findings += find_predictors(predicting, chosen, rows)
        del predicting  # and its codes
    problem = prepared(min_count=0)
    found = dependence_of(problem)
    graph = graph_of(problem) if len(problem.usable) <= MAX_COLUMNS else None
    findings += find_in_table(problem, rows, found, graph, chosen.target if chosen else None)
    size = f"{found.total:,.10g} rows, {len(found.columns):,} columns"
    render = partial(_table_page, title, f"{size}. {credit}")
    return Report(f"{title}: {size}", in_order(findings), chosen, render, found, graph)


def _table_page(title: str, subtitle: str, report: Report) -> str:
    from hgr.pages.table import table_page  # only a page needs Jinja

    assert report.dependence is not None
    return table_page(
        title, subtitle, report.findings, report.dependence, report.graph, report.selection
    )


def _on_study(genotypes: Genotypes, found: "GenomeScan", selection: Selection) -> Report:
    from hgr.pages.reports import genome_page

    findings = [
        Finding(selection.summary().rstrip(".") + ".", "target", selection.columns),
        *(Finding(note, "rows") for note in dict.fromkeys([*found.notes, *selection.notes])),
    ]
    page = genome_page(genotypes, found, selection)
    return Report(found.summary(), findings, selection, lambda _: page, scan=found)
