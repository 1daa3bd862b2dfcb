"""One HTML file that needs no network: headings, tables and figures."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import jinja2
from markupsafe import Markup

from brokerlab.reports import drawing
from brokerlab.reports.tables import Table


@dataclass(frozen=True)
class Section:
    title: str
    note: str = ""
    svg: bytes | None = None
    tables: Sequence[Table] = ()
    listings: dict[str, str] = field(default_factory=dict)
    """Text to show as it is, by its heading."""
    failure: str = ""
    """What a benchmark that checks a promise has found broken. Its command then exits with 1."""
    is_narrow: bool = False
    """Whether its figure is a paper's column wide, and not the page."""


@dataclass(frozen=True)
class Page:
    title: str
    sections: Sequence[Section]
    verdict: str = ""
    reasons: Sequence[str] = ()
    warnings: Sequence[str] = ()
    headlines: dict[str, str] = field(default_factory=dict)

    def html(self) -> str:
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader("brokerlab.reports", "."),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        # matplotlib has escaped every text inside a figure.
        templates.filters["figure"] = lambda svg, index: Markup(drawing.inline(svg, f"f{index}"))
        return templates.get_template("page.html.j2").render(page=self)
