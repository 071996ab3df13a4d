"""A whole latency distribution, on an axis that stretches the tail."""

from collections.abc import Sequence

from loadgen.report.html.axis import Axis
from loadgen.report.html.chart import PENS, Chart, Dot, Line
from loadgen.report.summary import Figures

LATENCY = Axis("ms", "log")


def percentile_chart(title: str, named: Sequence[tuple[str, Figures]], note: str = "") -> Chart:
    """Of the first few, as many as can be told apart."""
    lines = [Line(name, tail(figures.histogram), markers=False) for name, figures in named[:PENS]]
    furthest = max((dot.x for line in lines for dot in line.dots), default=1)
    ticks = [1, *(10**nines for nines in range(1, 9) if 10**nines <= max(furthest, 10))]
    return Chart(title, Axis("percentile", "log", _percentile, ticks), LATENCY, lines, note=note)


def tail(histogram: Sequence[tuple[float, int]]) -> list[Dot]:
    """A dot at x is a latency that one call in x reaches. The line ends at the slowest call."""
    total = remaining = sum(count for _, count in histogram)
    dots = []
    for latency_ms, count in histogram:
        if count > 0:
            ends = dict.fromkeys((total / remaining, total / (remaining - count + 1)))
            dots += [Dot(one_in, latency_ms) for one_in in ends]
            remaining -= count
    return dots


def _percentile(one_in: float) -> str:
    return f"{100 - 100 / one_in:.8g}"
