"""A matrix's charts, with a line for each setup."""

from collections.abc import Sequence
from itertools import batched

from loadgen.matrix.cases import call_name
from loadgen.metrics import fmt
from loadgen.report.html.axis import Axis
from loadgen.report.html.chart import MAX_LINES, Chart, Dot, Line
from loadgen.report.html.page import Charts
from loadgen.report.html.percentiles import LATENCY, percentile_chart
from loadgen.summary.model import CaseFigures, Figures

_MOST_CALLS = 6

type Points = Sequence[tuple[float, CaseFigures]]
"""Each case with its position on the x axis."""


def opening_charts(cases: Sequence[CaseFigures], setups: Sequence[str]) -> Charts:
    """Draws the first call. The median is drawn against the payload, where that varies."""
    if not cases:
        return Charts([])
    median, goodput = _by_concurrency(cases, setups, call_name(cases[0]))
    tool, fewest = cases[0].tool, min(case.concurrency for case in cases)
    lightest = [case for case in cases if (case.tool, case.concurrency) == (tool, fewest)]
    if len(sizes := sorted({case.payload_bytes or 0 for case in lightest})) > 1:
        x = Axis("payload", label=lambda at: fmt.size(sizes[round(at)]), ticks=range(len(sizes)))
        points = [(sizes.index(case.payload_bytes or 0), case) for case in lightest]
        median = _chart(f"Median: {tool}, concurrency {fewest}", x, LATENCY, points, setups)
    return Charts([median, goodput])


def call_charts(cases: Sequence[CaseFigures], setups: Sequence[str]) -> list[Charts]:
    charts = []
    for call in list(dict.fromkeys(map(call_name, cases)))[:_MOST_CALLS]:
        most = max(case.concurrency for case in cases if call_name(case) == call)
        busiest = {case.setup: case for case in cases if (call_name(case), case.concurrency) == (call, most)}
        charts += _by_concurrency(cases, setups, call) if most > 1 else []
        title = call + f", concurrency {most}" * (most > 1)
        charts.append(percentile_chart(title, [(name, busiest.get(name, Figures())) for name in setups]))
    per_row = 3 if any(case.concurrency > 1 for case in cases) else _MOST_CALLS
    return [Charts(row) for row in batched(charts, per_row, strict=False)]


def _by_concurrency(cases: Sequence[CaseFigures], setups: Sequence[str], call: str) -> list[Chart]:
    points = [(case.concurrency, case) for case in cases if call_name(case) == call]
    x = Axis("concurrency", "log", ticks=sorted({at for at, _ in points}))
    return [
        _chart(f"Median: {call}", x, LATENCY, points, setups),
        _chart(f"Goodput: {call}", x, Axis("calls/s"), points, setups),
    ]


def _chart(title: str, x: Axis, y: Axis, points: Points, setups: Sequence[str]) -> Chart:
    """Draws the median if `y` is the latency axis, and else goodput."""
    dots: dict[str, list[Dot]] = {name: [] for name in setups}
    for at, case in sorted(points, key=lambda point: point[0]):
        figures = (case.latency_ms.p50, case.p50_interval_ms) if y is LATENCY else (case.goodput, case.goodput_interval)
        dots[case.setup].append(Dot(at, *figures))
    note = "Bars are 95% intervals between rounds." * any(case.goodput_interval for _, case in points)
    note += f" The first {MAX_LINES} of {len(setups)} setups; the tables have all." * (len(setups) > MAX_LINES)
    return Chart(title, x, y, [Line(*line) for line in dots.items()][:MAX_LINES], note=note)
