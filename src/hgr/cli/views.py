"""`hgr common`: the features that several views share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, cast

import numpy as np
import polars as pl
from cyclopts import Parameter

from hgr.base.arrays import Floats
from hgr.base.text import split_names
from hgr.cli.options import (
    Options,
    Raw,
    open_source,
)
from hgr.cli.output import check_output, note, show, write_csv, write_page
from hgr.core.frames import Table, as_table, find_name
from hgr.core.marginals import Marginals
from hgr.errors import InputError
from hgr.io.paths import table_files
from hgr.io.sources import new_rows
from hgr.io.tables import LARGE_CELLS
from hgr.multiview.components import Components
from hgr.multiview.fit import Correction, fit_views
from hgr.multiview.views import resolve_views


def common(
    *paths: Path,
    views: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    k: Annotated[int, Parameter(name="-k")] = 2,
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    report: Path | None = None,
    keep: list[str] | None = None,
    gamma: float | None = None,
    linear: bool = False,
    correction: Correction = None,
    neural: bool = False,
    raw: Raw = False,
    options: Options = Options(),
) -> None:
    """Extract the features that several views share.

    Args:
        paths: A table, or saved counts.
        views: The views, each as NAME=COLUMNS or just COLUMNS: names, prefixes or quoted patterns,
            with commas between them. By default each column is a view.
        k: How many components to find.
        output: Write each row's scores to this CSV file, and the report beside it. From saved
            counts, what each level adds to the scores. A name ending in .html gets the report
            alone.
        report: Write the report to this HTML file.
        keep: Columns to leave out of the fit and copy beside the scores. The first colours the
            plot.
        gamma: The penalty of eq. 43. By default, the top eigenvectors (eq. 45).
        linear: Take numbers as they are, instead of fitting smooth functions of them.
        correction: Correct the shares explained, when each column is a view.
        neural: Fit a neural network to each view.
    """
    output, report = _outputs(output, report, table_files(paths))
    if neural and (linear or correction):
        raise InputError("--linear and --correction do not apply to --neural.")
    with open_source(paths, (), options) as source:
        data = cast(Table | Marginals, source.data)
        weights, groups, types = (
            source.options["weights"],
            source.options["groups"],
            source.options["types"],
        )
        kept = [find_name(name, data.names) for name in split_names(keep, data.names)]
        others = [*kept, *(find_name(name, data.names) for name in (weights, groups) if name)]
        names = [name for name in data.names if name not in others]
        chosen = resolve_views(views and _parse_views(views, names), names)
        model, columns = None, None
        transform: Callable[[Table], Floats]
        if neural:
            from hgr.nn import NeuralCommonFeatures

            fitted = NeuralCommonFeatures(k, chosen, gamma, types=types).fit(
                data, None, weights, groups=groups
            )
            summary, transform, schema = fitted.summary_, fitted.transform, fitted._reads()
        else:
            model = fit_views(
                data, chosen, k, gamma=gamma, numeric="linear" if linear else "smooth",
                correction=correction, weights=weights, groups=groups, types=types,
            )  # fmt: skip
            summary, transform, schema = model.summary, model.transform, model.reads
            if len(chosen) < sum(map(len, chosen.values())):
                columns = model.leading_columns()

    sample: list[tuple[Floats, Any]] = []  # the first part's scores and colours, for the report

    def scored() -> Iterator[pl.DataFrame]:
        assert isinstance(data, Table)
        # Text is read again only for the columns that are copied as they were typed.
        again = kept or data.n_rows * len(data.names) > LARGE_CELLS
        parts: Iterable[tuple[Table | pl.DataFrame, pl.DataFrame]] = (
            new_rows(table_files(paths), options.reading, schema, kept, every_row=False)
            if again
            else [(data, pl.DataFrame())]
        )
        for rows, typed in parts:
            scores = transform(as_table(rows))
            if not sample:
                color = data.column(kept[0]).take(np.arange(len(scores))) if kept else None
                sample.append((scores, color))
            yield pl.DataFrame([*typed, *_frame(scores, summary, kept)])

    has_rows = isinstance(data, Table)
    if output is not None:
        write_csv(scored() if has_rows or model is None else [model.to_frame()], output, raw)
        what = "the scores" if has_rows else "what each level adds to a score"
        note(f"Wrote {what} to {output}.")
    if report is not None:
        from hgr.pages.reports import common_page

        if has_rows and not sample:
            next(scored())
        scores, color = sample[0] if sample else (None, None)
        write_page(common_page(source.name, summary, scores, color, columns), report)
        note(f"Wrote the report to {report}.")
    note(*summary.notes)
    facts = {"n": summary.n, "views": chosen, "eigenvalues": summary.eigenvalues}
    frames = {"components": summary.to_frame(), "shares": summary.views_frame()}
    show(repr(replace(summary, notes=())), facts | frames, options.json)


def _frame(scores: Floats, summary: Components, kept: list[str]) -> pl.DataFrame:
    if taken := set(kept) & set(summary.names):
        raise InputError(f"The kept column {taken.pop()!r} has the name of a score: rename it.")
    return pl.DataFrame(np.round(scores, 6), schema=summary.names, orient="row")


def _outputs(
    output: Path | None, report: Path | None, inputs: list[Path]
) -> tuple[Path | None, Path | None]:
    """Where the scores and the report go."""
    if output is not None and report is None:
        if output.suffix.lower() in (".html", ".htm"):
            output, report = None, output
        elif output.suffix:  # not for a device, such as /dev/stdout
            report = output.with_suffix(".html")
            if report.is_file() and b"<title>Common features of " not in report.read_bytes():
                raise InputError(f"The report would replace {report}: name one with --report.")
    if output is not None and report is not None and output.resolve() == report.resolve():
        raise InputError("The scores and the report need different files.")
    check_output(output, inputs)
    check_output(report, inputs)
    return output, report


def _parse_views(words: list[str], names: Sequence[str]) -> dict[str, list[str]]:
    """`NAME=a,b` or `a,b` for each view. One word alone lists the views: `gene,lipid`."""
    if len(words) == 1 and "=" not in words[0]:
        words = split_names(words, names)
    exact = {name.casefold(): name for name in names} | {name: name for name in names}
    views: dict[str, list[str]] = {}
    for word in words:
        named = "=" in word and word not in names
        view, listed = word.split("=", 1) if named else (word, word)
        if view in views:
            raise InputError(f"The view {view!r} is given twice.")
        views[view] = []
        for part in split_names([listed], names):
            whole = exact.get(part) or exact.get(part.casefold())
            prefixed = [name for name in names if name.startswith(part)]
            views[view] += [whole] if whole else prefixed or [part]
    return views
