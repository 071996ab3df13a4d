"""A matrix's setups side by side: warm calls apart from cold trials."""

from collections.abc import Callable, Sequence
from typing import get_args

from loadgen.report import words
from loadgen.report.html import cells
from loadgen.report.html.axis import Axis
from loadgen.report.html.chart import PENS, Chart, Dot, Line
from loadgen.report.html.context import name_of, text_of
from loadgen.report.html.page import Block, Cards, Cell, Charts, Figure, Prose, Section, Table, Tile
from loadgen.report.html.percentiles import LATENCY, percentile_chart
from loadgen.report.summary import CaseFigures, Contrast, Cost, Interval, Summary, Timing, TimingPhase

_MOST_CALLS_CHARTED = 12
_INTERVALS = "Bars are 95% intervals, from the spread between rounds."

Measure = Callable[[CaseFigures], tuple[float | None, Interval | None]]


def _call(case: CaseFigures | Contrast) -> str:
    return case.tool + ("" if case.payload_bytes is None else f", {words.size(case.payload_bytes)}")


def _median(case: CaseFigures) -> tuple[float | None, Interval | None]:
    return case.latency_ms.p50, case.p50_interval_ms


def _goodput(case: CaseFigures) -> tuple[float | None, Interval | None]:
    return case.goodput, case.goodput_interval


def _setup_names(summary: Summary) -> list[str]:
    return list(dict.fromkeys([*(setup.name for setup in summary.setups), *(case.setup for case in summary.cases)]))


def _chart(
    summary: Summary, title: str, x: Axis, y: Axis, placed: Sequence[tuple[float, CaseFigures]], measure: Measure
) -> Chart:
    names, ordered = _setup_names(summary), sorted(placed, key=lambda pair: pair[0])
    lines = [Line(name, [Dot(at, *measure(case)) for at, case in ordered if case.setup == name]) for name in names]
    more = f" The first {PENS} of {len(names)} setups; the tables have all." if len(names) > PENS else ""
    has_intervals = any(measure(case)[1] for _, case in placed)
    return Chart(title, x, y, lines[:PENS], note=_INTERVALS * has_intervals + more)


def _by_concurrency(summary: Summary, call: str) -> list[Chart]:
    placed = [(float(case.concurrency), case) for case in summary.cases if _call(case) == call]
    x = Axis("calls at once", "log", ticks=sorted({at for at, _ in placed}))
    return [
        _chart(summary, f"Warm median: {call}", x, LATENCY, placed, _median),
        _chart(summary, f"Warm goodput: {call}", x, Axis("calls/s"), placed, _goodput),
    ]


def matrix_charts(summary: Summary) -> Charts:
    if not summary.cases:
        return Charts([])
    first = summary.cases[0]
    median, goodput = _by_concurrency(summary, _call(first))
    fewest = min(case.concurrency for case in summary.cases)
    alone = [case for case in summary.cases if case.concurrency == fewest and case.tool == first.tool]
    sizes = sorted({case.payload_bytes or 0 for case in alone})
    if len(sizes) > 1:
        x = Axis("payload", label=lambda at: words.size(sizes[round(at)]), ticks=range(len(sizes)))
        placed = [(float(sizes.index(case.payload_bytes or 0)), case) for case in alone]
        median = _chart(summary, f"Warm median, {fewest} at once", x, LATENCY, placed, _median)
    return Charts([median, goodput])


def matrix_sections(summary: Summary) -> list[Section]:
    checklist = Cards([Tile("", item.question, item.answer) for item in summary.checklist])
    return [
        _cold(summary),
        _warm(summary),
        _contrasts(summary),
        Section("Before you choose", [checklist]),
        _setups(summary),
    ]


def _warm(summary: Summary) -> Section:
    order = _setup_names(summary)
    calls = list(dict.fromkeys(map(_call, summary.cases)))
    head = ["setup", "at once", "ok", "errors", "goodput/s", *cells.LATENCY_HEAD, "client CPU", "server CPU"]
    blocks: list[Block] = []
    costs: list[list[Cell]] = []
    for place, call in enumerate(calls):
        cases = [case for case in summary.cases if _call(case) == call]
        cases.sort(key=lambda case: (case.concurrency, order.index(case.setup)))
        note = "Small figures are 95% intervals. CPU is in ms a call. " + cells.few_calls_note(
            *(case.latency_ms for case in cases)
        )
        blocks.append(Table(head, [_case_row(case) for case in cases], title=call, note=note))
        blocks.append(Charts(_by_concurrency(summary, call) if place < _MOST_CALLS_CHARTED else []))
        costs += [_cost_row(case) for case in cases]
    if calls:
        first = [case for case in summary.cases if _call(case) == calls[0]]
        tails = [
            percentile_chart(f"{calls[0]}, {count} at once", [(c.setup, c) for c in _at(first, count, order)])
            for count in sorted({min(case.concurrency for case in first), max(case.concurrency for case in first)})
        ]
        blocks.append(Charts(tails, "Percentiles"))
    head = ["call", "setup", "at once", "client memory", "server memory", "sent a call", "received a call"]
    blocks.append(Table([*head, "server starts", "connections", "streams"], costs, (0, 1), "Memory and traffic"))
    return Section("Warm calls", blocks)


def _at(cases: list[CaseFigures], concurrency: int, order: list[str]) -> list[CaseFigures]:
    return sorted((case for case in cases if case.concurrency == concurrency), key=lambda case: order.index(case.setup))


def _case_row(case: CaseFigures) -> list[Cell]:
    def cpu_ms(cost: Cost) -> str:
        return words.number(cost.cpu_s / case.sent * 1000 if cost.cpu_s is not None and case.sent else None)

    return [
        case.setup,
        f"{case.concurrency:,}",
        f"{case.ok:,}",
        words.percent(case.error_share),
        Figure(words.number(case.goodput), cells.within(case.goodput_interval)),
        Figure(words.number(case.latency_ms.p50), cells.within(case.p50_interval_ms)),
        *cells.latencies(case.latency_ms)[1:],
        cpu_ms(case.client),
        cpu_ms(case.server),
    ]


def _cost_row(case: CaseFigures) -> list[Cell]:
    traffic = (count / case.sent if count and case.sent else None for count in (case.bytes_sent, case.bytes_received))
    return [
        _call(case),
        case.setup,
        f"{case.concurrency:,}",
        *map(words.size, (case.client.peak_rss_bytes, case.server.peak_rss_bytes, *traffic)),
        *map(words.number, (case.server_starts, case.connections, case.streams)),
    ]


def _contrasts(summary: Summary) -> Section:
    def difference(value: float | None, interval: Interval | None) -> Figure:
        return Figure(cells.signed(words.number(value), value), cells.within(interval))

    rows: list[list[Cell]] = [
        [
            _call(each),
            f"{each.concurrency:,}",
            each.setup,
            each.against,
            difference(each.p50_difference_ms, each.p50_interval_ms),
            difference(each.goodput_difference, each.goodput_interval),
            Prose(each.finding),
        ]
        for each in summary.contrasts
    ]
    note = "Rounds are compared in pairs. A difference is clear only where its 95% interval leaves out zero."
    head = ["call", "at once", "setup", "against", "p50 ms", "goodput/s", "finding"]
    return Section("Differences", [Table(head, rows, (0, 2, 3, 6), note=note)])


def _cold(summary: Summary) -> Section:
    by_name: dict[tuple[TimingPhase, str], dict[str, Timing]] = {}
    for setup in summary.setups:
        for timing in setup.timings:
            by_name.setdefault((timing.phase, timing.name), {})[setup.name] = timing
    names = [setup.name for setup in summary.setups]
    rows: list[list[Cell]] = []
    for (phase, name), timings in sorted(by_name.items(), key=lambda item: get_args(TimingPhase).index(item[0][0])):
        slowest = max(timing.ms.p50 or 0.0 for timing in timings.values())
        notes: dict[str, list[str]] = {}
        for setup_name, timing in timings.items():
            notes.setdefault(timing.note, []).append(setup_name)
        said = [note if len(notes) == 1 else f"{', '.join(who)}: {note}" for note, who in notes.items() if note]
        rows.append([phase, name, *(_timing(timings.get(each), slowest) for each in names), Prose(" ".join(said))])
    note = "The median in ms, with the slowest and the number of samples beneath. Each trial starts from nothing."
    return Section("Cold trials", [Table(["phase", "", *names, ""], rows, (0, 1, len(names) + 2), note=note)])


def _timing(timing: Timing | None, slowest_ms: float) -> Cell:
    if timing is None or timing.ms.p50 is None:
        return words.UNKNOWN
    ms = timing.ms
    share = ms.p50 / slowest_ms if ms.p50 and slowest_ms else 0.0
    return Figure(words.number(ms.p50), f"max {words.number(ms.max)} of {ms.count:,}", share=share)


def _setups(summary: Summary) -> Section:
    keys = dict.fromkeys(key for setup in summary.setups for key in setup.settings)
    rows = [[name_of(key), *(text_of(key, setup.settings.get(key)) for setup in summary.setups)] for key in keys]
    head = ["", *(setup.name for setup in summary.setups)]
    return Section("Setups", [Table(head, rows, range(len(head)))])
