"""Charts over time, and a soak's drift."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from loadgen.metrics import fmt
from loadgen.metrics.growth import MIB
from loadgen.report.blocks import Badge, Cell, Figure, Table
from loadgen.report.html.axis import Axis
from loadgen.report.html.chart import Chart, Dot, Line, Mark
from loadgen.report.html.page import Charts, PageSection
from loadgen.report.html.percentiles import LATENCY
from loadgen.strategy.leaks import SETTLING_SHARE
from loadgen.summary.drift import BATCHES, Drift, drifts, is_level, soak_step
from loadgen.summary.model import Point, Summary

CORES = Axis("cores", reach=1)
# A rate over a sliver of time is mostly chance.
_LEAST_SLICE_S = 0.25
_TIME = Axis("time into the run", "clock")


class History:
    def __init__(self, summary: Summary, marks: Sequence[Mark] = ()) -> None:
        self._summary = summary
        ends_s = [0.0, *(point.at_s for point in summary.timeline)]
        self._width_s = min((later - earlier for earlier, later in pairwise(ends_s)), default=1.0)
        self._points = [point for point in summary.timeline if point.seconds >= _LEAST_SLICE_S]
        self._marks = marks

    def line(self, name: str, value: Callable[[Point], float | None], pen: int | None = None) -> Line:
        dots: list[Dot] = []
        for point in self._points:
            middle_s = point.at_s - self._width_s / 2
            if dots and middle_s - dots[-1].x > 2.5 * self._width_s:
                dots.append(Dot(middle_s, None))
            dots.append(Dot(middle_s, value(point)))
        return Line(name, dots, pen, markers=len(dots) < 15)

    def chart(self, title: str, y: Axis, *lines: Line) -> Chart:
        return Chart(title, _TIME, y, lines, self._marks)

    def overview(self) -> list[Chart]:
        return [self._latency(), self._goodput(), self._in_flight(), self._errors()]

    def _latency(self) -> Chart:
        return self.chart(
            "Latency over time",
            LATENCY,
            self.line("p50", lambda point: point.p50_ms),
            self.line("p95", lambda point: point.p95_ms),
            self.line("p99", lambda point: point.p99_ms),
        )

    def _goodput(self) -> Chart:
        lines = [self.line("goodput", lambda point: point.ok / point.seconds)]
        if any(point.not_ok for point in self._points):
            lines.append(self.line("errors", lambda point: point.not_ok / point.seconds, pen=4))
        # With flows, a rate counts iterations, which cannot be read against calls.
        if not any(series.method == "flow" for step in self._summary.steps for series in step.series):
            lines.append(Line("offered", list(self._loads(closed=False)), guide=True))
        return self.chart("Goodput over time", Axis("calls/s"), *lines)

    def _in_flight(self) -> Chart:
        lines = [self.line("in flight", lambda point: point.in_flight)]
        if any(step.mode != "rate" for step in self._summary.steps):
            lines.append(Line("sessions", list(self._loads(closed=True)), guide=True))
        return self.chart("In flight", Axis("calls or flows", reach=5), *lines)

    def _errors(self) -> Chart:
        def percent(point: Point) -> float | None:
            return 100 * point.not_ok / (point.ok + point.not_ok) if point.ok + point.not_ok else None

        return self.chart("Errors over time", Axis("% of calls", reach=1), self.line("errors", percent))

    def resources(self, whose: str) -> list[Chart]:
        """Of the "server" or the "generator"."""

        def level(field: str, per: int = 1) -> Line:
            name = f"{whose}_{field}"
            return self.line(whose, lambda point: None if (it := getattr(point, name)) is None else it / per)

        return [
            self.chart("CPU", CORES, level("cpu_cores")),
            self.chart("Resident memory", Axis("MiB"), level("rss_bytes", MIB)),
            self.chart("Open descriptors", Axis(reach=5), level("descriptors")),
        ]

    def _loads(self, *, closed: bool) -> Iterator[Dot]:
        for step in self._summary.steps:
            if (step.mode != "rate") != closed:
                yield Dot(step.start_s, None)
            elif is_level(step):
                yield from (Dot(step.start_s, step.load), Dot(step.start_s + step.seconds, step.load))
            else:
                yield from (Dot(step.start_s + each.at_s - each.seconds / 2, each.load) for each in step.slices)


def drift_section(summary: Summary) -> PageSection:
    if not (step := soak_step(summary)):
        return PageSection("Drift", [])
    found = drifts(step)
    note = (
        f"Over {fmt.clock(step.seconds)} at {step.load_text}, without the first {SETTLING_SHARE:.0%}. The line runs "
        f"through the means of {BATCHES} equal spans, since neighbouring samples are not independent. A slope "
        "describes this run: a cache that is still filling looks like a leak, and a slow cycle like a trend."
    )
    per_s, per = (3600, "an hour") if step.seconds >= 1800 else (60, "a minute")
    head = ["", "finding", "fitted start", "fitted end", f"slope, {per}", "95% interval"]
    table = Table(head, [_drift_row(drift, per_s, summary) for drift in found], (0, 1), note=note)
    return PageSection("Drift", [table, Charts([_drift_chart(drift) for drift in found])])


def _drift_row(drift: Drift, per_s: int, summary: Summary) -> list[Cell]:
    slope, margin = drift.trend.slope_per_s * per_s, drift.trend.margin_per_s * per_s
    low, middle, high = (fmt.signed(drift.amount(it), it) for it in (slope - margin, slope, slope + margin))
    return [
        drift.quantity.name,
        _finding(drift, summary),
        *(drift.amount(level) for _, level in drift.fitted),
        Figure(middle),
        f"{low} to {high}",
    ]


def _finding(drift: Drift, summary: Summary) -> Badge:
    """Where the verdict has judged the same resource, the two must agree."""
    growth = drift.judged_growth(summary)
    if growth and growth.finding == "leak":
        return Badge("leak", "bad")
    if growth and growth.finding == "level" and drift.finding == "rising":
        return Badge("rose, but no leak")
    return Badge(drift.finding, "doubt" if drift.finding == "rising" else "plain")


def _drift_chart(drift: Drift) -> Chart:
    per, unit = (MIB, "MiB") if drift.quantity.unit == "bytes" else (1, drift.quantity.unit)
    measured = Line("measured", [Dot(at_s, level / per) for at_s, level in drift.samples], markers=False)
    lines = [measured, Line("fitted", [Dot(at_s, level / per) for at_s, level in drift.fitted], markers=False)]
    return Chart(drift.quantity.name, Axis("scored time", "clock"), Axis(unit), lines)
