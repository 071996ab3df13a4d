"""Charts, drawn by pygal as SVG that the page's own style sheet colours.

Lines differ in dash and marker as well as in colour.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from markupsafe import Markup
lazy import pygal  # type: ignore[import-untyped]
lazy from pygal.etree import etree  # type: ignore[import-untyped]
lazy from pygal.style import Style  # type: ignore[import-untyped]

from loadgen.report.html.axis import Axis, Ruler
from loadgen.text import printable

MAX_LINES = 6
"""The lines that one chart can tell apart."""
_SIZES = {"half": (540, 290), "third": (360, 260)}
_MOST_MARKERS = 30
_DENSE_FROM = 500
_MARKERS = (
    "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "m-3.5-3.5h7v7h-7z",
    "m0-5l4.6 8h-9.2z",
    "m0-5l5 5l-5 5l-5-5z",
    "m0 5l4.6-8h-9.2z",
    "m-5 0l8-4.6v9.2z",
)
_CROSS = "m-4.5-4.5l9 9m0-9l-9 9"


class Dot(NamedTuple):
    x: float
    y: float | None
    """None breaks the line."""
    interval: tuple[float, float] | None = None
    failed: bool = False


@dataclass(frozen=True)
class Line:
    name: str
    dots: Sequence[Dot]
    pen: int | None = None
    """By default, its index among the chart's lines."""
    guide: bool = False
    """Drawn in grey, as something to read the other lines against."""
    markers: bool = True
    """Where the dots are few."""

    @property
    def has_markers(self) -> bool:
        return self.markers and not self.guide and len(self.dots) <= _MOST_MARKERS


class Mark(NamedTuple):
    """A labelled upright line."""

    x: float
    label: str


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    lines: Sequence[Line]
    marks: Sequence[Mark] = ()
    note: str = ""

    @cached_property
    def drawn(self) -> list[tuple[str, Line]]:
        """The lines that have something to show, each with its class in the style sheet."""
        return [
            ("guide-pen" if line.guide else f"pen-{(index if line.pen is None else line.pen) % MAX_LINES}", line)
            for index, line in enumerate(self.lines)
            if any(self.position(dot.x, dot.y) for dot in line.dots)
        ]

    @property
    def has_failures(self) -> bool:
        return any(dot.failed for line in self.lines for dot in line.dots)

    def position(self, x: float, y: float | None) -> tuple[float, float] | None:
        across, up = self.x.position(x), self.y.position(y)
        return None if across is None or up is None else (across, up)


class _Layer(NamedTuple):
    """One pygal series."""

    classes: str
    values: list[Any]
    dots: bool


def drawing(chart: Chart, share: str = "half") -> Markup:
    """Of a chart that has something drawn, for a "half" or a "third" of the page's width."""
    width, height = _SIZES[share]
    drawn = chart.drawn
    points = [
        position
        for _, line in drawn
        for dot in line.dots
        for y in (dot.y, *(dot.interval or ()))
        if (position := chart.position(dot.x, y))
    ]
    marks = [(at, mark.label) for mark in chart.marks if (at := chart.x.position(mark.x)) is not None]
    across = chart.x.ruler([x for x, _ in points] + [x for x, _ in marks], tight=True)
    up = chart.y.ruler([y for _, y in points])
    layers = [layer for pen, line in drawn for layer in _layers(chart, pen, line, up)]
    if marks:
        ends = [({"value": (x, up.high), "tooltip": printable(label, 28)}, (x, up.low), None) for x, label in marks]
        layers.insert(0, _Layer("mark", [end for three in ends for end in three], dots=True))
    graph = _plot(layers, across, up, chart.x.title, (width, height))
    _restyle(graph, layers, width)
    label = printable(f"{chart.title}: {', '.join(line.name for _, line in drawn)}")
    svg = Element("svg", {"viewBox": f"0 0 {width} {height}", "class": "chart", "role": "img", "aria-label": label})
    svg.append(graph)
    return Markup(tostring(svg, encoding="unicode"))


def swatch(pen: str, marked: bool = False) -> Markup:
    """A line's entry in a legend; or, for "failed", the cross's."""
    if pen == "failed":
        shapes = f'<path class="cross" d="M15 7{_CROSS}"/>'
    else:
        shapes = f'<path class="line" d="M0 7h30"/><path class="marker" d="M15 7{_marker(pen) * marked}"/>'
    return Markup(f'<svg class="swatch series {pen}" viewBox="0 0 30 14" aria-hidden="true">{shapes}</svg>')


def _marker(classes: str) -> str:
    return _MARKERS[int(classes[-1])] if classes.startswith("pen-") else ""


def _layers(chart: Chart, pen: str, line: Line, up: Ruler) -> Iterator[_Layer]:
    whiskers: list[Any] = []
    for dot in line.dots:
        low, high = dot.interval or (0, 0)
        if low < high and dot.y is not None and (top := chart.position(dot.x, high)):
            whiskers += [chart.position(dot.x, low) or (top[0], up.low), top, None]
    if whiskers:
        yield _Layer(f"whisker {pen}", whiskers, dots=False)
    positions = [chart.position(dot.x, dot.y) for dot in line.dots]
    has_stroke = any(this and following for this, following in pairwise(positions))
    if has_stroke and not line.has_markers:
        yield _Layer(f"dense {pen}" if len(positions) > _DENSE_FROM else pen, positions, dots=False)
        return
    values = [
        position
        and {"value": position, "tooltip": _tooltip(chart, line, dot), "node": {"data-failed": int(dot.failed)}}
        for dot, position in zip(line.dots, positions, strict=True)
    ]
    yield _Layer(pen, values, dots=True)


def _tooltip(chart: Chart, line: Line, dot: Dot) -> str:
    return printable(f"{line.name} at {chart.x.describe(dot.x)}: {chart.y.describe(dot.y or 0)} {chart.y.title}")


def _plot(layers: Sequence[_Layer], across: Ruler, up: Ruler, x_title: str, size: tuple[int, int]) -> Element:
    # Otherwise the type of pygal's trees depends on whether lxml happens to be installed.
    etree.to_etree()
    plot = pygal.XY(
        width=size[0],
        height=size[1],
        margin=2,
        margin_bottom=4,
        margin_top=22,
        margin_right=22,
        spacing=8,
        # Room for a phone's lettering, which is larger against the chart.
        style=Style(label_font_size=16, title_font_size=11),
        css=(),
        js=(),
        show_legend=False,
        truncate_label=-1,
        allow_interruptions=True,
        x_title=printable(x_title, 48) or None,
        xrange=(across.low, across.high),
        range=(up.low, up.high),
        x_labels=[{"value": position, "label": printable(label, 12)} for position, label in across.ticks],
        y_labels=[{"value": position, "label": printable(label, 12).rjust(4)} for position, label in up.ticks],
    )
    for layer in layers:
        plot.add("", layer.values, show_dots=layer.dots)
    # The rest of pygal's tree is its own styles and scripts.
    graph: Element = plot.render_tree().find("g")
    return graph


def _restyle(graph: Element, layers: Sequence[_Layer], width: int) -> None:
    for group in list(graph.iter("g")):
        classes = group.get("class", "").split()
        if "series" in classes:
            layer = layers[int(classes[1].removeprefix("serie-"))]
            group.set("class", f"series {layer.classes}")
            dots = group.findall("g[@class='dots']")
            if dots and layer.classes == "mark":
                _label_marks(group, dots, width)
            else:
                for dot in dots:
                    _reshape(dot, _marker(layer.classes) or _MARKERS[0])
        elif "guides" in classes:
            group[:] = [child for child in group if child.tag != "title"]
    graph[:] = [child for child in graph if not child.get("class", "").endswith(("text-overlay", "tooltip-overlay"))]


def _centre(dot: Element) -> tuple[float, float]:
    circle = next(dot.iter("circle"))
    return float(circle.attrib["cx"]), float(circle.attrib["cy"])


def _reshape(dot: Element, marker: str) -> None:
    (x, y), failed = _centre(dot), dot.find("circle[@data-failed='1']") is not None
    dot[:] = dot.findall("title")
    shape = {"class": "cross" if failed else "marker", "d": f"M{x:.1f} {y:.1f}{_CROSS if failed else marker}"}
    SubElement(dot, "path", shape)


def _label_marks(group: Element, dots: Sequence[Element], chart_width: int) -> None:
    """A label that would overlap the one before it goes on a second line, or else is left out."""
    group[:] = []
    free_from = dict.fromkeys(("-5", "13"), float("-inf"))
    for dot in dots:
        if not (label := dot.findtext("title")):
            continue
        x, width = _centre(dot)[0], len(label) * 8
        centred = max(-20.0, min(x - width / 2, chart_width - 50.0 - width))
        # On the second line it stands beside its mark, which would otherwise strike it through.
        for (y, free), left in zip(free_from.items(), (centred, min(x + 4, chart_width - 50.0 - width)), strict=True):
            if left >= free:
                SubElement(group, "text", x=f"{left + width / 2:.1f}", y=y).text = label
                free_from[y] = left + width + 4
                break
