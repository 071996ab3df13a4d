"""A whole latency distribution, on an axis that stretches the tail."""

import math
from collections import Counter
from collections.abc import Sequence

from loadgen.metrics.histogram import GROWTH
from loadgen.report.html.axis import Axis
from loadgen.report.html.chart import MAX_LINES, Chart, Dot, Line
from loadgen.summary.model import Figures

LATENCY = Axis("ms", "log")
_BANDS = 50


def percentile_chart(title: str, named: Sequence[tuple[str, Figures]], note: str = "") -> Chart:
    """Of the first few, as many as can be told apart."""
    lines = [Line(name, tail(figures.histogram), markers=False) for name, figures in named[:MAX_LINES]]
    furthest = max((dot.x for line in lines for dot in line.dots), default=1)
    ticks = [1, *(10**nines for nines in range(1, 9) if 10**nines <= max(furthest, 10))]
    return Chart(title, Axis("percentile", "log", _percentile, ticks), LATENCY, lines, note=note)


def distribution_chart(title: str, figures: Figures) -> Chart:
    """The share of calls in bands of equal ratio, which shows a second mode that percentiles hide."""
    bars = [(latency_ms, count) for latency_ms, count in figures.histogram if latency_ms > 0]
    dots = []
    if total := sum(count for _, count in bars):
        # A band holds whole buckets, or else the chart would show a comb that is not in the data.
        buckets = [round(math.log(latency_ms / bars[len(bars) // 2][0], GROWTH)) for latency_ms, _ in bars]
        width = (buckets[-1] - buckets[0]) // _BANDS + 1
        bands: Counter[int] = Counter()
        for bucket, (_, count) in zip(buckets, bars, strict=True):
            bands[bucket // width] += count
        for band in range(min(bands) - 1, max(bands) + 2):
            edges_ms = (bars[len(bars) // 2][0] * GROWTH ** (edge * width - 0.5) for edge in (band, band + 1))
            dots += [Dot(edge_ms, 100 * bands[band] / total) for edge_ms in edges_ms]
    return Chart(title, Axis("latency in ms", "log"), Axis("% of ok calls"), [Line("ok calls", dots, markers=False)])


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
