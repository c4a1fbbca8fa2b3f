"""One offline HTML page, from sections of text, tables and figures."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

from hgr.base.text import cell
from hgr.plots.charts import to_svg


@dataclass(frozen=True)
class Panel:
    """A figure with a heading. Panels that follow each other share rows."""

    title: str
    figure: Figure
    caption: str = ""


# Text is a paragraph, a list of texts a bulleted list, and Markup is trusted as it is.
Block = str | pl.DataFrame | Figure | Sequence[Panel] | Sequence[str]


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def templates() -> Environment:
    """The templates, which escape every value."""
    environment = Environment(
        loader=PackageLoader("hgr.pages"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"cell": cell, "svg": lambda figure: Markup(to_svg(figure))}
    environment.tests |= {
        "frame": lambda block: isinstance(block, pl.DataFrame),
        "figure": lambda block: isinstance(block, Figure),
    }
    return environment


def render_page(title: str, subtitle: str, sections: Sequence[Section]) -> str:
    """The page. It loads nothing and runs no script."""
    page = templates().get_template("page.html")
    return page.render(title=title, subtitle=subtitle, sections=sections)
