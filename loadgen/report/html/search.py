"""A search's curves, and why its knee is where it is."""

from collections.abc import Callable, Iterator

from loadgen.metrics import fmt
from loadgen.metrics.tally import FLOW
from loadgen.report import tables
from loadgen.report.blocks import Cards, Cell, Table, Tile
from loadgen.report.diagnosis import RULES, diagnose, lightest_step
from loadgen.report.html.axis import Axis
from loadgen.report.html.chart import MAX_LINES, Chart, Dot, Line, Mark
from loadgen.report.html.over_time import CORES
from loadgen.report.html.page import Block, Charts, PageSection
from loadgen.report.html.percentiles import LATENCY
from loadgen.strategy.step import Mode
from loadgen.summary.model import KneeSummary, SeriesFigures, StepFigures

# These steps have other arrivals, or met a server that an overload had changed.
_OFF_THE_CURVE = ("check", "limit", "random", "surge", "recovery", "safe hold")
_LOAD_TITLES = {"rate": "offered load per second", "concurrency": "sessions at once", "agents": "agents"}


class Curves:
    """A dot for each load that was tried: the step that the result names, or else the last there."""

    def __init__(self, summary: KneeSummary) -> None:
        knee = summary.knee
        named = [summary.step_at(index) for index in ((knee.failed_step, knee.step) if knee else ())]
        steady = [step for step in summary.steps if step.purpose not in _OFF_THE_CURVE]
        by_load = {step.load: step for step in (*steady, *filter(None, named))}
        self.steps = [by_load[load] for load in sorted(by_load)]
        self.mode: Mode = self.steps[-1].mode if self.steps else "rate"
        self.marks = [Mark(summary.safe.load, f"safe {fmt.load(summary.safe.load, self.mode)}")] if summary.safe else []
        if knee and knee.value is not None:
            name = "rate limit" if knee.outcome == "rate_limited" else "knee"
            self.marks.append(Mark(knee.value, f"{name} {fmt.load(knee.value, knee.over)}"))
        elif knee and knee.sustained is not None and knee.outcome in ("above_range", "generator_limited"):
            self.marks.append(Mark(knee.sustained, f"passed {fmt.load(knee.sustained, knee.over)}"))

    def line(self, name: str, value: Callable[[StepFigures], float | None], *, guide: bool = False) -> Line:
        dots = [Dot(step.load, value(step), failed=step.passed is False and not guide) for step in self.steps]
        return Line(name, dots, guide=guide)

    def chart(self, title: str, y: Axis, lines: list[Line]) -> Chart:
        x = Axis(_LOAD_TITLES[self.mode], "linear" if self.mode == "rate" else "log")
        return Chart(title, x, y, lines, self.marks)


def load_curves(summary: KneeSummary) -> Charts:
    curves = Curves(summary)
    latency = [
        curves.line("p50", lambda step: step.latency_ms.p50),
        curves.line("p95", lambda step: step.latency_ms.p95),
        curves.line("p99", lambda step: step.latency_ms.p99),
    ]
    goodput = [curves.line("goodput", lambda step: step.goodput)]
    if curves.mode == "rate":
        goodput.append(curves.line("offered", _offered_per_s, guide=True))
    title = "Offered and goodput" if curves.mode == "rate" else "Goodput against load"
    return Charts(
        [curves.chart("Latency against load", LATENCY, latency), curves.chart(title, Axis("calls/s"), goodput)]
    )


def _offered_per_s(step: StepFigures) -> float | None:
    """With flows, the load counts iterations, so the calls are counted instead."""
    if not any(series.method == FLOW for series in step.series):
        return step.load
    return step.offered / step.seconds if step.seconds else None


def why_section(summary: KneeSummary) -> PageSection:
    knee, diagnosis = summary.knee, diagnose(summary)
    title = "Why the knee is there" if knee and knee.outcome == "found" else "What gave way"
    if not knee or not diagnosis:
        return PageSection(title, [])
    failed = diagnosis.step
    rule = RULES.get(knee.rule or "", "Calls failed") + (f" in `{knee.culprit}`" if knee.culprit else "")
    cards = [
        Tile("What gave way first", rule, f"At {failed.load_text}: {failed.reason or knee.reason}."),
        Tile("Computing or waiting", diagnosis.answer, diagnosis.evidence),
    ]
    blocks: list[Block] = [Cards(cards), _around_the_knee(summary), Charts(list(_cause_charts(summary)))]
    return PageSection(title, blocks)


def landmarks(summary: KneeSummary) -> list[tuple[str, StepFigures]]:
    """The lightest step, the holds of the safe load and the knee, and the step that failed."""
    if not (knee := summary.knee):
        return []
    held, failed = summary.step_at(knee.step), summary.step_at(knee.failed_step)
    light = lightest_step(summary)
    named = (
        ("Light load", light if light and held and light.load < held.load else None),
        ("Safe load", summary.safe_step),
        ("At the knee" if knee.value is not None else "Highest held", held),
        ("Beyond" if held else "Failed", failed),
    )
    return [(f"{name}, {step.load_text}", step) for name, step in named if step]


def _around_the_knee(summary: KneeSummary) -> Table:
    rows: list[list[Cell]] = [
        [
            name,
            fmt.number(step.goodput),
            fmt.percent(step.error_share),
            *tables.latencies(step.latency_ms),
            fmt.number(step.server_cpu_cores),
            fmt.percent(step.generator_cpu_share),
        ]
        for name, step in landmarks(summary)
    ]
    note = tables.few_calls_note(*(step.latency_ms for _, step in landmarks(summary)))
    return Table(["", "goodput/s", "errors", *tables.LATENCY_HEAD, "server cores", "generator CPU"], rows, note=note)


def _cause_charts(summary: KneeSummary) -> Iterator[Chart]:
    curves, culprit = Curves(summary), summary.knee.culprit if summary.knee else None
    heaviest = max(curves.steps, key=lambda step: len(step.series))
    shown = sorted(heaviest.busiest_first, key=lambda series: series.label != culprit)[:MAX_LINES]
    if len(shown) > 1:
        yield curves.chart("Median of each tool", LATENCY, [_median_line(curves, series) for series in shown])
    if len(shown) <= 1 or any(map(_failed_percent, curves.steps)):
        errors = curves.line("errors", _failed_percent)
        yield curves.chart("Errors against load", Axis("% of calls sent", reach=1), [errors])
    cpu = [
        curves.line("server", lambda step: step.server_cpu_cores),
        curves.line("busiest generator worker", lambda step: step.generator_cpu_share),
    ]
    yield curves.chart("CPU against load", CORES, cpu)


def _failed_percent(step: StepFigures) -> float | None:
    """Without dropped calls: a search drops them itself, to keep the queue of an overload short."""
    return 100 * (step.failed + step.timed_out) / step.sent if step.sent else None


def _median_line(curves: Curves, wanted: SeriesFigures) -> Line:
    def median_ms(step: StepFigures) -> float | None:
        same = (each for each in step.series if (each.method, each.name) == (wanted.method, wanted.name))
        return next((each.latency_ms.p50 for each in same), None)

    return curves.line(wanted.legend, median_ms)
