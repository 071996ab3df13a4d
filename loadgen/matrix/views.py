"""A matrix's page, and its tables for the terminal and Markdown."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

from loadgen.matrix.cases import call_name
from loadgen.matrix.charts import call_charts, opening_charts
from loadgen.metrics import fmt
from loadgen.probes.views import probes_section
from loadgen.report.blocks import Cards, Cell, Figure, Prose, Table, TextBlock, Tile
from loadgen.report.html.context import name_of, text_of
from loadgen.report.html.page import Page, PageSection
from loadgen.report.html.run import page_of, run_page
from loadgen.report.tables import OUTCOME_HEAD, few_calls_note, latencies, main_tables, outcomes
from loadgen.summary.model import CaseFigures, Contrast, Cost, Interval, MatrixSummary, Timing, TimingPhase

_CASE_HEAD = ("call", "concurrency", "setup")
_MOST_TILED_SETUPS = 3


@main_tables.register
def _(summary: MatrixSummary) -> list[TextBlock]:
    findings: list[list[Cell]] = [[*_case_cells(each), each.finding] for each in summary.contrasts]
    cold = [
        [phase, name, *(fmt.number(by_setup[each].ms.p50 if each in by_setup else None) for each in _names(summary))]
        for phase in get_args(TimingPhase)
        for name, by_setup in _timings(summary, phase).items()
    ]
    against = "".join(each.against for each in summary.contrasts[:1])
    return [
        replace(_capacity_table(summary), title="Capacity"),
        replace(_cases_table(summary.cases), title="Warm calls (95% intervals in brackets)"),
        Table([*_CASE_HEAD, "finding"], findings, (0, 2, 3), f"Against {against}"),
        replace(_costs_table(summary.cases), title="CPU time and bytes for each call (peak memory in brackets)"),
        Table(["", "", *_names(summary)], cold, (0, 1), "Cold trials (median ms; the report says why one is missing)"),
        replace(_checklist(summary), title="Before you choose"),
    ]


@page_of.register
def _(summary: MatrixSummary) -> Page:
    """The phases of a session's life come in order, after what they add up to."""
    names, cases = _names(summary), summary.cases
    headline = " against ".join(names) if len(names) == 2 else f"{fmt.counted(len(names), 'setup')} measured"
    failed = [probe for probe in summary.probes if probe.verdict == "fail"]
    alone, together = ([case for case in cases if (case.concurrency > 1) == many] for many in (False, True))
    keys = dict.fromkeys(key for setup in summary.setups for key in setup.settings)
    settings = [[name_of(key), *(text_of(key, setup.settings.get(key)) for setup in summary.setups)] for key in keys]
    verdicts = [Prose(f"{setup.name}: {setup.verdict}") for setup in summary.setups if setup.verdict]
    return run_page(
        summary,
        kind="Transport matrix",
        headline=headline,
        tiles=_tiles(summary),
        opening=[opening_charts(cases, names)],
        doubts=[f"The probe {probe.name} failed on {probe.setup}. {probe.evidence}" for probe in failed],
        sections=[
            PageSection("Capacity", [_capacity_table(summary), *verdicts]),
            PageSection("Differences", [_contrasts_table(summary.contrasts)]),
            PageSection("Before you choose", [_checklist(summary)]),
            _cold_section(summary, "set-up", "Cold set-up"),
            _cold_section(summary, "initialization", "Cold initialization"),
            PageSection("Warm calls", [_cases_table(alone), *call_charts(alone, names)]),
            PageSection("Concurrent calls", [_cases_table(together), *call_charts(together, names)]),
            _cold_section(summary, "streaming", "Streaming"),
            _cold_section(summary, "recovery", "Recovery"),
            _cold_section(summary, "shutdown", "Shutdown"),
            PageSection("Costs", [_costs_table(cases)]),
            PageSection("Setups", [Table(["", *names], settings, range(len(names) + 1))]),
            probes_section(summary),
            PageSection("Method", [Prose(summary.method)]),
        ],
    )


def _names(summary: MatrixSummary) -> list[str]:
    return list(dict.fromkeys([*(setup.name for setup in summary.setups), *(case.setup for case in summary.cases)]))


def _tiles(summary: MatrixSummary) -> list[Tile]:
    """The lightest warm case and the first cold figure, for the first few setups."""
    warm, cold = [], []
    first_call = [case for case in summary.cases if call_name(case) == call_name(summary.cases[0])]
    for setup in summary.setups[:_MOST_TILED_SETUPS]:
        own = [case for case in first_call if case.setup == setup.name]
        if case := min(own, key=lambda case: case.concurrency, default=None):
            note = f"median of {call_name(case)}, concurrency {case.concurrency}"
            warm.append(Tile(f"Warm, {setup.name}", fmt.with_unit(case.latency_ms.p50, "ms"), note))
        if timing := next((each for each in setup.timings if each.phase == "initialization"), None):
            note = f"median of {timing.name}, " + ("with its start" if setup.transport == "stdio" else "server running")
            cold.append(Tile(f"Cold, {setup.name}", fmt.with_unit(timing.ms.p50, "ms"), note))
    return warm + cold


def _capacity_table(summary: MatrixSummary) -> Table:
    rows: list[list[Cell]] = []
    for setup in summary.setups:
        if (knee := setup.knee) and (capacity := setup.capacity):
            promise: list[Cell] = [fmt.UNKNOWN] * 3
            if safe := capacity.safe:
                promise = [fmt.load(safe.load, knee.over), fmt.number(safe.p99_ms), fmt.percent(safe.errors_share)]
            found = fmt.load(knee.value, knee.over) if knee.value else knee.outcome.replace("_", " ")
            bounds = fmt.interval((knee.low, knee.high) if knee.low and knee.high else None)
            rows.append([setup.name, *promise, Figure(found, bounds), fmt.number(capacity.peak)])
    return Table(["setup", "safe load", "p99 ms under", "errors under", "knee (range)", "peak goodput/s"], rows)


def _checklist(summary: MatrixSummary) -> Cards:
    return Cards([Tile("", item.question, item.answer) for item in summary.checklist])


def _case_cells(case: CaseFigures | Contrast) -> list[Cell]:
    return [call_name(case), f"{case.concurrency:,}", case.setup]


def _cases_table(cases: Sequence[CaseFigures]) -> Table:
    rows = []
    for case in cases:
        offered, _, errors, *_ = outcomes(case)
        goodput = Figure(fmt.number(case.goodput), fmt.interval(case.goodput_interval))
        median, *tail = latencies(case.latency_ms)
        median = replace(median, aside=fmt.interval(case.p50_interval_ms))
        rows.append([*_case_cells(case), offered, goodput, errors, median, *tail])
    note = f"Small figures are 95% intervals. {few_calls_note(*(case.latency_ms for case in cases))}"
    return Table([*_CASE_HEAD, *OUTCOME_HEAD], rows, (0, 2), note=note)


def _costs_table(cases: Sequence[CaseFigures]) -> Table:
    def row(case: CaseFigures) -> list[Cell]:
        def cost(side: Cost) -> Figure:
            cpu_ms = side.cpu_s * 1000 / case.sent if side.cpu_s is not None and case.sent else None
            return Figure(fmt.with_unit(cpu_ms, "ms"), fmt.size(side.peak_rss_bytes))

        sizes = [total / case.sent if total and case.sent else None for total in (case.bytes_sent, case.bytes_received)]
        counts = map(fmt.number, (case.seconds, case.server_starts, case.connections, case.streams))
        return [*_case_cells(case), cost(case.client), cost(case.server), *map(fmt.size, sizes), *counts]

    head = [*_CASE_HEAD, "client", "server", "sent", "received", "secs", "starts", "conns", "streams"]
    note = "CPU time and bytes are for each call. Small figures are peak resident memory. Starts are of the server."
    return Table(head, list(map(row, cases)), (0, 2), note=note)


def _contrasts_table(contrasts: Sequence[Contrast]) -> Table:
    def difference(value: float | None, interval: Interval | None) -> Figure:
        return Figure(fmt.signed(fmt.number(value), value), fmt.interval(interval))

    rows = []
    for each in contrasts:
        median = difference(each.p50_difference_ms, each.p50_interval_ms)
        goodput = difference(each.goodput_difference, each.goodput_interval)
        rows.append([*_case_cells(each), each.against, median, goodput, Prose(each.finding)])
    note = "Rounds are compared in pairs. A difference is clear only where its 95% interval leaves out zero."
    return Table([*_CASE_HEAD, "against", "p50 ms", "goodput/s", "finding"], rows, (0, 2, 3, 6), note=note)


def _timings(summary: MatrixSummary, phase: TimingPhase) -> dict[str, dict[str, Timing]]:
    """By the timing's name, then by setup."""
    found: dict[str, dict[str, Timing]] = defaultdict(dict)
    for setup in summary.setups:
        for timing in setup.timings:
            if timing.phase == phase:
                found[timing.name][setup.name] = timing
    return found


def _cold_section(summary: MatrixSummary, phase: TimingPhase, title: str) -> PageSection:
    timings, names = _timings(summary, phase), _names(summary)
    slowest_ms = max((each.ms.p50 or 0.0 for by_setup in timings.values() for each in by_setup.values()), default=0.0)

    def cell(timing: Timing | None) -> Cell:
        if timing is None or (median := timing.ms.p50) is None:
            return fmt.UNKNOWN
        aside = f"max {fmt.number(timing.ms.max)}, n = {timing.ms.count:,}"
        return Figure(fmt.number(median), aside, share=median and median / slowest_ms)

    rows: list[list[Cell]] = []
    for name, by_setup in timings.items():
        notes = defaultdict(list)
        for setup, timing in by_setup.items():
            notes[timing.note].append(setup)
        said = [note if len(notes) == 1 else f"{', '.join(setups)}: {note}" for note, setups in notes.items() if note]
        rows.append([name, *(cell(by_setup.get(each)) for each in names), Prose(" ".join(said))])
    return PageSection(title, [Table(["median ms, from cold trials", *names, ""], rows, (0, len(names) + 1))])
