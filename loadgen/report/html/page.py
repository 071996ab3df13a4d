"""A page of blocks, and the one place where they become HTML. It holds no script, and its policy forbids any."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from loadgen import __version__
from loadgen.report.blocks import Badge, Cards, Code, Facts, Prose, Table, Tile
from loadgen.report.html.chart import Chart, drawing, swatch
from loadgen.text import printable

_TEMPLATES = Path(__file__).with_name("templates")
_LONGEST_TEXT = 4000


@dataclass(frozen=True)
class Charts:
    """Side by side where there is room. Those with nothing to draw are left out."""

    charts: Sequence[Chart]
    title: str = ""

    @property
    def drawn(self) -> list[Chart]:
        return [chart for chart in self.charts if chart.drawn]


type Block = Prose | Code | Table | Facts | Cards | Charts


@dataclass(frozen=True)
class PageSection:
    title: str
    blocks: Sequence[Block]

    @property
    def anchor(self) -> str:
        return "-".join(self.title.lower().split())


@dataclass(frozen=True)
class Page:
    kind: str
    """Above the headline: "Knee search"."""
    subject: str
    badge: Badge
    headline: str
    verdict: str = ""
    byline: Sequence[str] = ()
    tiles: Sequence[Tile] = ()
    doubts: Sequence[str] = ()
    opening: Sequence[Block] = ()
    """The rest of the first screen."""
    sections: Sequence[PageSection] = ()


def has_content(block: Block) -> bool:
    match block:
        case Table():
            return bool(block.rows)
        case Facts():
            return bool(block.pairs)
        case Cards():
            return bool(block.cards)
        case Charts():
            return bool(block.drawn)
    return bool(block.text)


def render(page: Page) -> str:
    """Empty blocks and sections are left out."""
    style = (_TEMPLATES / "style.css").read_text(encoding="utf-8")
    return (
        _environment()
        .get_template("base.html")
        .render(
            page=page,
            sections=[section for section in page.sections if any(map(has_content, section.blocks))],
            style=Markup(style),
            style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
            version=__version__,
        )
    )


def _shown(value: object) -> object:
    return printable(value, _LONGEST_TEXT) if isinstance(value, str) and not isinstance(value, Markup) else value


def _prose(text: str) -> Markup:
    parts = printable(text, _LONGEST_TEXT).split("`")
    if len(parts) % 2 == 0:
        parts = ["`".join(parts)]
    return Markup().join(Markup("<code>%s</code>") % part if index % 2 else part for index, part in enumerate(parts))


def _lines(text: str) -> Markup:
    return Markup("\n").join(printable(line, len(line) * 10) for line in text.rstrip().split("\n"))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        prose=_prose, lines=_lines, drawing=drawing, swatch=swatch, kind=lambda value: type(value).__name__
    )
    environment.tests.update(filled=has_content)
    return environment
