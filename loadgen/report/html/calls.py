"""The sections on what became of the calls: by percentile, by tool and by error."""

from collections.abc import Sequence

from loadgen.metrics import fmt
from loadgen.report import tables
from loadgen.report.blocks import Facts, Prose, Table
from loadgen.report.html.axis import Axis
from loadgen.report.html.chart import MAX_LINES, Chart, Dot, Line
from loadgen.report.html.page import Block, Charts, PageSection
from loadgen.report.html.percentiles import LATENCY, distribution_chart, percentile_chart
from loadgen.summary.model import StepFigures, Summary

_RANKS = {"mean": "mean", "p50": "p50", "p90": "p90", "p95": "p95", "p99": "p99", "p99.9": "p99_9", "max": "max"}

type NamedSteps = Sequence[tuple[str, StepFigures]]


def step_sections(summary: Summary, named: NamedSteps, more: Sequence[Block] = ()) -> list[PageSection]:
    """Of the named steps, or else the headline step. `more` opens the section on tools."""
    if not (main := summary.headline_step):
        return []
    named = named or [(f"{main.purpose}, {main.load_text}", main)]
    by_tool = [
        tables.series_table(step, name) for name, step in named if step.series[1:] or step is main or not named[1:]
    ]
    return [_percentiles(main, named), PageSection("Tools and flows", [*more, *by_tool])]


def _percentiles(step: StepFigures, named: NamedSteps) -> PageSection:
    charts = [percentile_chart("All calls" if named[1:] else f"All calls: {named[0][0]}", named)]
    if len(step.series) > 1:
        tools = [(series.legend, series) for series in step.busiest_first]
        charts.append(percentile_chart(f"Each tool at {step.load_text}", tools, _busiest_note(step)))
    else:
        charts.append(distribution_chart(f"Distribution at {step.load_text}", step))
    clocks = {
        "Latency: from when due": step.latency_ms,
        "Service: from when sent": step.service_ms,
        "Send lag: the generator's lateness": step.send_lag_ms,
    }
    rows = [
        [name, *(fmt.number(getattr(ms, rank)) for rank in _RANKS.values())] for name, ms in clocks.items() if ms.count
    ]
    head = [f"ms, over {step.ok:,} ok calls at {step.load_text}", *_RANKS]
    return PageSection("Percentiles", [Charts(charts), Table(head, rows)])


def _busiest_note(step: StepFigures) -> str:
    return f"The {MAX_LINES} busiest of {len(step.series)}." if len(step.series) > MAX_LINES else ""


def series_over_time(step: StepFigures) -> list[Block]:
    def chart(rank: str) -> Chart:
        lines = [
            Line(each.legend, [Dot(point.at_s, getattr(point, f"{rank}_ms")) for point in each.slices])
            for each in step.busiest_first[:MAX_LINES]
        ]
        return Chart(
            f"{rank} of each over time", Axis("scored time", "clock"), LATENCY, lines, note=_busiest_note(step)
        )

    return [Charts([chart("p50"), chart("p99")])] if step.series[1:] else []


def errors_section(summary: Summary) -> PageSection:
    totals, groups = summary.totals, tables.error_groups_tables(summary)
    if totals.ok == totals.offered and not any(table.rows for table in groups):
        return PageSection(
            "Errors", [Prose(f"None in {totals.ok:,} calls, preflight and warm-up included." * (totals.ok > 0))]
        )
    names = ("offered", "ok", "failed", "timed_out", "dropped", "cancelled")
    counts = Facts([(name.replace("_", " "), f"{getattr(totals, name):,}") for name in names])
    lead = Prose("Over the whole run, preflight and warm-up included.")
    return PageSection("Errors", [lead, counts, tables.error_classes_table(summary), *groups])
