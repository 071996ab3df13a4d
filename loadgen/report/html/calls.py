"""What became of the calls: by step, by tool, by percentile and by error."""

from loadgen.report import words
from loadgen.report.html import cells
from loadgen.report.html.axis import Axis
from loadgen.report.html.chart import PENS, Chart, Dot, Line
from loadgen.report.html.page import Badge, Block, Cell, Charts, Code, Facts, Figure, Prose, Section, Table
from loadgen.report.html.percentiles import LATENCY, distribution_chart, percentile_chart
from loadgen.report.html.search import landmarks
from loadgen.report.overall import overall
from loadgen.summary.model import Figures, StepFigures, Summary

_OUTCOME_HEAD = ("offered", "goodput/s", "errors", *cells.LATENCY_HEAD)


def _outcomes(figures: Figures) -> list[Cell]:
    counts = (f"{figures.offered:,}", words.number(figures.goodput), words.percent(figures.error_share))
    return [*counts, *cells.latencies(figures.latency_ms)]


def _telling_steps(summary: Summary) -> list[tuple[str, StepFigures]]:
    if named := landmarks(summary):
        return named
    steps = summary.steps if summary.kind == "stages" else list(filter(None, [summary.headline_step]))
    kept = sorted(steps, key=lambda step: -step.offered)[:PENS]
    return [(f"{step.purpose}, {cells.load_of(step)}", step) for step in sorted(kept, key=lambda step: step.start_s)]


def objectives_section(summary: Summary) -> Section:
    objectives: list[list[Cell]] = [
        [
            each.metric,
            "the whole run" if each.scope == "all" else each.scope,
            cells.verdict(each.verdict),
            *words.objective(each)[1:],
            Prose(each.detail) if each.detail else "",
        ]
        for each in summary.objectives
    ]
    recoveries: list[list[Cell]] = [
        [
            each.stage,
            Badge("not by the run's end", "bad") if each.seconds is None else cells.with_unit(each.seconds, "s"),
        ]
        for each in summary.recoveries
    ]
    return Section(
        "Objectives",
        [
            Table(["objective", "of", "verdict", "observed", "allowed", ""], objectives, (0, 1, 2, 5)),
            Table(["after", "latency and errors were as before in"], recoveries, (0, 1), "Recovery from spikes"),
        ],
    )


def method_section(summary: Summary) -> Section:
    steps = [] if summary.kind == "matrix" else summary.steps
    rows: list[list[Cell]] = [
        [
            step.purpose,
            cells.load_of(step),
            _step_verdict(step),
            f"{step.seconds:,.1f}",
            *_outcomes(step),
            Prose(step.reason) if step.reason else "",
        ]
        for step in steps
    ]
    note = (
        "In the order run. Latency is of ok calls, from when each was due; errors are all calls that failed, timed out "
        f"or were never sent. {cells.few_calls_note(*(step.latency_ms for step in steps))}"
    )
    head = ["step", "load", "verdict", "seconds", *_OUTCOME_HEAD, ""]
    marked = summary.knee.step if summary.knee else None
    table = Table(head, rows, (0, 2, len(head) - 1), note=note, marked_row=marked)
    return Section("Method", [Prose(summary.method), table])


def _step_verdict(step: StepFigures) -> Cell:
    if step.rule == "generator":
        return Badge("not valid", "doubt")
    return words.UNKNOWN if step.passed is None else cells.verdict("pass" if step.passed else "fail")


def percentiles_section(summary: Summary) -> Section:
    step = summary.headline_step
    if not step or summary.kind == "matrix":
        return Section("Percentiles", [])
    steps = _telling_steps(summary)
    charts = [percentile_chart("All calls" if len(steps) > 1 else f"All calls: {steps[0][0]}", steps)]
    if len(step.series) > 1:
        named = [(cells.series_name(series), series) for series in cells.busiest_first(step)]
        charts.append(percentile_chart(f"Each tool at {cells.load_of(step)}", named, _busiest_note(step)))
    else:
        charts.append(distribution_chart(f"Distribution at {cells.load_of(step)}", step))
    clocks = (
        ("Latency: from when due", step.latency_ms),
        ("Service: from when sent", step.service_ms),
        ("Send lag: the generator's lateness", step.send_lag_ms),
    )
    rows: list[list[Cell]] = [
        [name, *map(words.number, (ms.mean, ms.p50, ms.p90, ms.p95, ms.p99, ms.p99_9, ms.max))]
        for name, ms in clocks
        if ms.count
    ]
    head = [
        f"ms, over {step.ok:,} ok calls at {cells.load_of(step)}",
        "mean",
        "p50",
        "p90",
        "p95",
        "p99",
        "p99.9",
        "max",
    ]
    return Section("Percentiles", [Charts(charts), Table(head, rows)])


def _busiest_note(step: StepFigures) -> str:
    return f"The {PENS} busiest of {len(step.series)}." if len(step.series) > PENS else ""


def series_section(summary: Summary) -> Section:
    named = [] if summary.kind == "matrix" else _telling_steps(summary)
    if summary.kind == "stages" and len(named) > 1 and (shown := overall(summary)):
        named = [(shown.where.capitalize(), shown.step), *named]
    blocks: list[Block] = [
        Table(
            ["name", "method", *_OUTCOME_HEAD],
            [[each.label, each.method, *_outcomes(each)] for each in cells.busiest_first(step)],
            (0, 1),
            title,
            cells.few_calls_note(*(each.latency_ms for each in step.series)),
        )
        for title, step in named
        if len(step.series) > 1
        or len(named) == 1
        or step is (named[0][1] if summary.kind == "stages" else summary.headline_step)
    ]
    if summary.kind == "steady" and (step := summary.headline_step) and len(step.series) > 1:
        blocks.append(Charts([_series_over_time(step, "p50"), _series_over_time(step, "p99")]))
    return Section("Tools and flows", blocks)


def _series_over_time(step: StepFigures, rank: str) -> Chart:
    lines = [
        Line(cells.series_name(each), [Dot(point.at_s, getattr(point, f"{rank}_ms")) for point in each.slices])
        for each in cells.busiest_first(step)[:PENS]
    ]
    return Chart(f"{rank} of each over time", Axis("scored time", "clock"), LATENCY, lines, note=_busiest_note(step))


def errors_section(summary: Summary) -> Section:
    totals = summary.totals
    if not totals.offered and not summary.grouped_errors:
        return Section("Errors", [])
    names = ("offered", "ok", "failed", "timed_out", "dropped", "cancelled")
    counts = Facts([(name.replace("_", " "), f"{getattr(totals, name):,}") for name in names])
    classes = sorted({**totals.errors, "dropped": totals.dropped}.items(), key=lambda pair: -pair[1])
    rows: list[list[Cell]] = [
        [kind, f"{count:,}", Figure(words.percent(count / totals.offered), share=count / totals.offered)]
        for kind, count in classes
        if count
    ]
    groups: list[list[Cell]] = [
        [words.error_count(each), each.name, each.kind, Code(words.error_message(each))]
        for each in summary.grouped_errors
    ]
    lead = "Over the whole run, preflight and warm-up included. A dropped call was due and never sent."
    return Section(
        "Errors",
        [
            Prose(lead if rows or groups else f"None in {totals.offered:,} calls, preflight and warm-up included."),
            *([counts] if totals.ok != totals.offered else []),
            Table(["class", "calls", "of all offered"], rows, title="By class"),
            Table(["times", "call", "class", "one of the messages"], groups, (1, 2, 3), "By call and message"),
        ],
    )
