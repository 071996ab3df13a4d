"""A matrix's setups side by side: warm calls apart from cold trials."""

from collections.abc import Callable, Sequence

from loadgen.report import words
from loadgen.report.html import cells
from loadgen.report.html.axis import Axis
from loadgen.report.html.chart import PENS, Chart, Dot, Line
from loadgen.report.html.context import name_of, text_of
from loadgen.report.html.page import Cards, Cell, Charts, Figure, Prose, Section, Table, Tile
from loadgen.report.html.percentiles import LATENCY, percentile_chart
from loadgen.summary.model import (
    CaseFigures,
    Contrast,
    Cost,
    Figures,
    Interval,
    Summary,
    Timing,
    TimingPhase,
    milliseconds,
)

_MOST_CALLS_CHARTED = 6
_INTERVALS = "Bars are 95% intervals between rounds."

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
        _chart(summary, f"Median: {call}", x, LATENCY, placed, _median),
        _chart(summary, f"Goodput: {call}", x, Axis("calls/s"), placed, _goodput),
    ]


def matrix_tiles(summary: Summary) -> list[Tile]:
    """The lightest warm case and the first cold figure, for the first few setups."""
    warm, cold = [], []
    for setup in summary.setups[:3]:
        like_first = (case for case in summary.cases if _call(case) == _call(summary.cases[0]))
        if case := min((c for c in like_first if c.setup == setup.name), key=lambda c: c.concurrency, default=None):
            median = cells.with_unit(case.latency_ms.p50, "ms")
            warm.append(Tile(f"Warm, {setup.name}", median, f"median of {_call(case)}, {case.concurrency} at once"))
        if timing := next((each for each in setup.timings if each.phase == "initialization"), None):
            note = f"median of {timing.name}, " + ("with its start" if setup.transport == "stdio" else "server running")
            cold.append(Tile(f"Cold, {setup.name}", cells.with_unit(timing.ms.p50, "ms"), note))
    return warm + cold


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
        median = _chart(summary, f"Median: {first.tool}, {fewest} at once", x, LATENCY, placed, _median)
    return Charts([median, goodput])


def matrix_sections(summary: Summary) -> list[Section]:
    """The seven phases of a session's life, each apart, after what they add up to."""
    return [
        _contrasts(summary),
        Section("Before you choose", [Cards([Tile("", item.question, item.answer) for item in summary.checklist])]),
        _cold(summary, "set-up", "Cold set-up"),
        _cold(summary, "initialization", "Cold initialization"),
        _warm(summary, "Warm calls", [case for case in summary.cases if case.concurrency == 1]),
        _warm(summary, "Concurrent calls", [case for case in summary.cases if case.concurrency > 1]),
        _cold(summary, "streaming", "Streaming"),
        _cold(summary, "recovery", "Recovery"),
        _cold(summary, "shutdown", "Shutdown"),
        _costs(summary),
        _setups(summary),
    ]


def _side_by_side(summary: Summary, cases: list[CaseFigures]) -> list[CaseFigures]:
    calls, setups = list(dict.fromkeys(map(_call, summary.cases))), _setup_names(summary)
    return sorted(cases, key=lambda case: (calls.index(_call(case)), case.concurrency, setups.index(case.setup)))


def _warm(summary: Summary, title: str, cases: list[CaseFigures]) -> Section:
    cases = _side_by_side(summary, cases)
    head = ["call", "at once", "setup", "ok", "failed", "timed out", "goodput/s", *cells.LATENCY_HEAD]
    note = f"Small figures are 95% intervals. {cells.few_calls_note(*(case.latency_ms for case in cases))}"
    charts = []
    for call in list(dict.fromkeys(map(_call, cases)))[:_MOST_CALLS_CHARTED]:
        most = max(case.concurrency for case in cases if _call(case) == call)
        named = {case.setup: case for case in cases if (_call(case), case.concurrency) == (call, most)}
        lines = [(name, named.get(name, Figures())) for name in _setup_names(summary)]
        charts += _by_concurrency(summary, call) if most > 1 else []
        charts.append(percentile_chart(call + (f", {most} at once" if most > 1 else ""), lines))
    per_row = 3 if any(case.concurrency > 1 for case in cases) else _MOST_CALLS_CHARTED
    rows = [Charts(charts[start : start + per_row]) for start in range(0, len(charts), per_row)]
    return Section(title, [Table(head, [_case_row(case) for case in cases], (0, 2), note=note), *rows])


def _case_row(case: CaseFigures) -> list[Cell]:
    return [
        _call(case),
        f"{case.concurrency:,}",
        case.setup,
        *map(words.number, (case.ok, case.failed, case.timed_out)),
        Figure(words.number(case.goodput), cells.within(case.goodput_interval)),
        Figure(words.number(case.latency_ms.p50), cells.within(case.p50_interval_ms)),
        *cells.latencies(case.latency_ms)[1:],
    ]


def _costs(summary: Summary) -> Section:
    def row(case: CaseFigures) -> list[Cell]:
        def each(total: float | None) -> float | None:
            return total / case.sent if total is not None and case.sent else None

        def cost(side: Cost) -> Figure:
            return Figure(cells.with_unit(milliseconds(each(side.cpu_s)), "ms"), words.size(side.peak_rss_bytes))

        return [
            _call(case),
            f"{case.concurrency:,}",
            case.setup,
            words.number(case.seconds),
            cost(case.client),
            cost(case.server),
            *(words.size(each(count or None)) for count in (case.bytes_sent, case.bytes_received)),
            *map(words.number, (case.server_starts, case.connections, case.streams)),
        ]

    head = [
        "call",
        "at once",
        "setup",
        "seconds",
        "client",
        "server",
        "sent",
        "received",
        "starts",
        "connections",
        "streams",
    ]
    note = "CPU time and bytes are for each call. Small figures are peak resident memory. Starts are of the server."
    return Section("Costs", [Table(head, list(map(row, _side_by_side(summary, summary.cases))), (0, 2), note=note)])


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


def _cold(summary: Summary, phase: TimingPhase, title: str) -> Section:
    by_name: dict[str, dict[str, Timing]] = {}
    for setup in summary.setups:
        for timing in setup.timings:
            if timing.phase == phase:
                by_name.setdefault(timing.name, {})[setup.name] = timing
    names = [setup.name for setup in summary.setups]
    slowest_ms = max((each.ms.p50 or 0.0 for timings in by_name.values() for each in timings.values()), default=0.0)
    rows: list[list[Cell]] = []
    for name, timings in by_name.items():
        notes: dict[str, list[str]] = {}
        for setup_name, timing in timings.items():
            notes.setdefault(timing.note, []).append(setup_name)
        said = [note if len(notes) == 1 else f"{', '.join(who)}: {note}" for note, who in notes.items() if note]
        rows.append([name, *(_timing(timings.get(each), slowest_ms) for each in names), Prose(" ".join(said))])
    return Section(title, [Table(["median ms, from cold trials", *names, ""], rows, (0, len(names) + 1))])


def _timing(timing: Timing | None, slowest_ms: float) -> Cell:
    if timing is None or timing.ms.p50 is None:
        return words.UNKNOWN
    ms = timing.ms
    share = ms.p50 / slowest_ms if ms.p50 and slowest_ms else 0.0
    return Figure(words.number(ms.p50), f"max {words.number(ms.max)}, n = {ms.count:,}", share=share)


def _setups(summary: Summary) -> Section:
    keys = dict.fromkeys(key for setup in summary.setups for key in setup.settings)
    rows = [[name_of(key), *(text_of(key, setup.settings.get(key)) for setup in summary.setups)] for key in keys]
    head = ["", *(setup.name for setup in summary.setups)]
    return Section("Setups", [Table(head, rows, range(len(head)))])
