"""The tables that the terminal, Markdown and HTML share."""

from collections import Counter
from collections.abc import Sequence
from functools import singledispatch

from loadgen.metrics import fmt
from loadgen.metrics.error_groups import OTHER_MESSAGES
from loadgen.metrics.worker_report import ErrorSample
from loadgen.report.all_stages import all_stages
from loadgen.report.blocks import Badge, Cell, Code, Figure, Prose, Table, TextBlock, Tone
from loadgen.report.capacity import capacity_tiles
from loadgen.summary.model import Figures, KneeSummary, Percentiles, ProbeFinding, StagesSummary, StepFigures, Summary

LATENCY_HEAD = ("p50 ms", "p95 ms", "p99 ms", "max ms")
OUTCOME_HEAD = ("offered", "goodput/s", "errors", *LATENCY_HEAD)

_TONES: dict[str, Tone] = {"pass": "good", "fail": "bad", "no_data": "doubt", "not_tested": "doubt"}


@singledispatch
def main_tables(summary: Summary) -> list[TextBlock]:
    """The figures beside the verdict in the terminal and Markdown. A feature registers its own for its kind of run."""
    step = summary.headline_step
    return [series_table(step, f"At {step.load_text}")] if step else []


@main_tables.register
def _(summary: KneeSummary) -> list[TextBlock]:
    rows = [[each.label, each.value, each.note] for each in capacity_tiles(summary)]
    knee = "the knee, " if summary.knee and summary.knee.value else ""
    named = (("the safe load, ", summary.safe_step), (knee, summary.headline_step))
    by_tool = [series_table(step, f"At {name}{step.load_text}") for name, step in named if step]
    return [Table(["", "", ""], rows, (0, 1, 2), "Capacity"), *by_tool, steps_table(summary.steps)]


@main_tables.register
def _(summary: StagesSummary) -> list[TextBlock]:
    whole = all_stages(summary.steps)
    return [series_table(whole, whole.purpose.capitalize()), steps_table(summary.steps)] if whole else []


def verdict(name: str) -> Badge:
    return Badge(name.replace("_", " "), _TONES.get(name, "plain"))


def latencies(ms: Percentiles) -> list[Figure]:
    """The cells under LATENCY_HEAD."""
    least_calls = ((ms.p50, 2), (ms.p95, 20), (ms.p99, 100), (ms.max, 0))
    return [Figure(fmt.number(value), faint=0 < ms.count < least) for value, least in least_calls]


def few_calls_note(*all_ms: Percentiles) -> str:
    few = any(0 < ms.count < 100 for ms in all_ms)
    return "A percentile in italics rests on too few calls to differ from the slowest." if few else ""


def outcomes(figures: Figures) -> list[Cell]:
    """The cells under OUTCOME_HEAD."""
    counts = f"{figures.offered:,}", fmt.number(figures.goodput), fmt.percent(figures.error_share)
    return [*counts, *latencies(figures.latency_ms)]


def series_table(step: StepFigures, where: str) -> Table:
    rows = [[each.label, each.method, *outcomes(each)] for each in step.busiest_first]
    note = few_calls_note(*(each.latency_ms for each in step.series))
    return Table(["name", "method", *OUTCOME_HEAD], rows, (0, 1), f"{where} for {fmt.clock(step.seconds)}", note)


def step_verdict(step: StepFigures) -> Cell:
    if step.rule == "generator":
        return Badge("not valid", "doubt")
    return "" if step.passed is None else verdict("pass" if step.passed else "fail")


def steps_table(steps: Sequence[StepFigures], marked_row: int | None = None) -> Table:
    rows = [
        [step.purpose, step.load_text, step_verdict(step), f"{step.seconds:,.1f}", *outcomes(step), Prose(step.reason)]
        for step in steps
    ]
    note = (
        "In the order run. Latency is of ok calls, from when each was due; errors are all calls that failed, timed out "
        f"or were never sent. {few_calls_note(*(step.latency_ms for step in steps))}"
    )
    head = ["step", "load", "verdict", "seconds", *OUTCOME_HEAD, ""]
    return Table(head, rows, (0, 2, len(head) - 1), "Steps", note, marked_row, folded=True)


def objectives_table(summary: Summary, title: str = "Objectives") -> Table:
    rows: list[list[Cell]] = [
        [verdict(each.verdict), each.name, each.observed_text, each.limit_text, Prose(each.detail)]
        for each in sorted(summary.objectives, key=lambda each: each.verdict == "pass")
    ]
    return Table(["verdict", "objective", "observed", "allowed", ""], rows, (0, 1, 4), title)


def probes_table(probes: Sequence[ProbeFinding], title: str) -> Table:
    rows: list[list[Cell]] = [[probe.name, verdict(probe.verdict), Prose(probe.evidence)] for probe in probes]
    return Table(["probe", "verdict", "evidence"], rows, (0, 1, 2), title)


def error_classes_table(summary: Summary) -> Table:
    totals = summary.totals
    rows: list[list[Cell]] = [
        [kind, f"{count:,}", Figure(fmt.percent(count / totals.offered), share=count / totals.offered)]
        for kind, count in (+Counter(totals.errors | {"dropped": totals.dropped})).most_common()
    ]
    return Table(
        ["class", "calls", "of all offered"],
        rows,
        title="Errors by class, with preflight's" if summary.preflight.not_ok else "Errors by class",
    )


def error_groups_tables(summary: Summary) -> list[Table]:
    """Those under load, and then preflight's, which are in no verdict."""
    rows = _error_rows(summary.grouped_errors)
    if dropped := summary.totals.dropped:
        why = "; a search keeps the queue of an overload short" * bool(summary.capacities)
        rows.append([f"{dropped:,}", "dropped", "", f"due, and never sent{why}"])
    titled = {
        "Errors over the whole run": rows,
        "Errors in preflight, before any load": _error_rows(summary.preflight_errors),
    }
    return [Table(["times", "class", "call", "message"], each, (1, 2, 3), title) for title, each in titled.items()]


def _error_rows(groups: Sequence[ErrorSample]) -> list[list[Cell]]:
    other = {OTHER_MESSAGES: "other messages, such as: "}
    return [
        [fmt.number(each.count or None), each.kind, each.name, Code(other.get(each.pattern, "") + each.detail)]
        for each in groups
    ]
