"""One offline HTML page, from sections of text, tables and figures."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import TYPE_CHECKING, TypeAlias

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from hgr.base.text import cell, shorten

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Panel:
    """A figure with a heading. Panels that follow each other share rows."""

    title: str
    figure: "Figure | int"  # or the number of one that the page's script draws
    caption: str = ""


# Text is a paragraph, a list of texts a bulleted list, and Markup is trusted as it is.
Block: TypeAlias = "str | pl.DataFrame | Figure | Sequence[Panel] | Sequence[str]"


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def _svg(figure: "Figure") -> Markup:
    from hgr.plots.charts import to_svg  # matplotlib takes longer to load than a small report

    return Markup(to_svg(figure))


@cache
def _templates() -> Environment:
    """The templates, which escape every value."""
    environment = Environment(
        loader=PackageLoader("hgr.pages"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "cell": cell,
        "shorten": shorten,
        "svg": _svg,
    }
    environment.tests |= {
        "frame": lambda block: isinstance(block, pl.DataFrame),
        "figure": lambda block: hasattr(block, "savefig"),
    }
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def fragment(template: str, **values: object) -> Markup:
    """Part of a page."""
    return Markup(_templates().get_template(template).render(values))


def render_page(
    title: str, subtitle: str, sections: Sequence[Section], pictures: object = None
) -> str:
    """The page. It loads nothing, and can run no script but its own, which draws the `pictures`."""
    script = (files("hgr.pages") / "templates" / "explore.js").read_text("utf-8")
    digest = b64encode(sha256(script.encode()).digest()).decode()
    page = fragment(
        "page.html", title=title, subtitle=subtitle, sections=sections, pictures=pictures,
        script=Markup(script), script_hash=digest,
    )  # fmt: skip
    return str(page)
