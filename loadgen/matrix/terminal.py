"""A matrix's tables, for the terminal."""

from typing import get_args

from loadgen.report import words
from loadgen.report.layout import table, wrapped
from loadgen.summary.model import CaseFigures, Contrast, Cost, Interval, Summary, TimingPhase


def matrix_sections(summary: Summary) -> list[str]:
    return [_cases(summary), _contrasts(summary), _timings(summary), _checklist(summary)] if summary.cases else []


def _call(case: CaseFigures | Contrast) -> str:
    return case.tool + ("" if case.payload_bytes is None else f" {words.size(case.payload_bytes)}")


def _within(interval: Interval | None) -> str:
    return words.UNKNOWN if interval is None else " to ".join(map(words.number, interval))


def _each_ms(cost: Cost, calls: int) -> str:
    return words.number(cost.cpu_s / calls * 1000 if cost.cpu_s is not None and calls else None)


def _cases(summary: Summary) -> str:
    rows = [["", "", "at once", "ok", "errors", "goodput/s", "p50 ms", "(95%)", "p99 ms", "client", "server"]]
    rows += [
        [
            _call(case),
            case.setup,
            str(case.concurrency),
            f"{case.ok:,}",
            f"{case.failed + case.timed_out:,}",
            words.number(case.goodput),
            words.number(case.latency_ms.p50),
            _within(case.p50_interval_ms),
            words.number(case.latency_ms.p99),
            _each_ms(case.client, case.sent),
            _each_ms(case.server, case.sent),
        ]
        for case in summary.cases
    ]
    return f"Warm calls (client and server: CPU ms a call):\n{table(rows, 2)}"


def _contrasts(summary: Summary) -> str:
    rows = [[_call(each), f"{each.concurrency} at once", each.setup, each.finding] for each in summary.contrasts]
    return wrapped(f"Against {summary.contrasts[0].against} (95% intervals):") + f"\n{table(rows, 4)}" if rows else ""


def _timings(summary: Summary) -> str:
    names = dict.fromkeys((timing.phase, timing.name) for setup in summary.setups for timing in setup.timings)
    medians = [{timing.name: timing.ms.p50 for timing in setup.timings} for setup in summary.setups]
    rows = [["", "", *(setup.name for setup in summary.setups)]]
    rows += [
        [phase, name, *(words.number(by_name.get(name)) for by_name in medians)]
        for phase, name in sorted(names, key=lambda pair: get_args(TimingPhase).index(pair[0]))
    ]
    return f"Cold trials (median ms; the report says why one is missing):\n{table(rows, 2)}" if names else ""


def _checklist(summary: Summary) -> str:
    items = [wrapped(f"{item.question} {item.answer}", "  - ", "    ") for item in summary.checklist]
    return "\n".join(["Before you choose:", *items]) if items else ""
