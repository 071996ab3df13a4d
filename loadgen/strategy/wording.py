"""Figures as they stand in a verdict."""

import math
from collections.abc import Iterable

from loadgen.metrics.tally import Tally
from loadgen.strategy.step import Mode, StepResult


def figure(value: float) -> str:
    """Three significant digits, or every digit of the whole part."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def duration(seconds: float) -> str:
    return f"{figure(seconds * 1000)} ms" if seconds < 1 else f"{figure(seconds)} s"


def length(seconds: float) -> str:
    return "until stopped" if math.isinf(seconds) else f"for {duration(seconds)}"


def percent(fraction: float) -> str:
    return f"{figure(fraction * 100)}%"


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def amount(mode: Mode, load: float, *, flows: bool = False) -> str:
    """A load with its unit. Where there are flows, a rate is not one of calls, and says so."""
    if mode == "rate":
        return figure(load) + (" turns/s" if flows else "/s")
    return counted(load, "session" if mode == "concurrency" else "agent")


def has_flows(results: Iterable[StepResult]) -> bool:
    return any(series.is_flow for result in results for series in result.series)


def commonest_error(tally: Tally) -> str | None:
    classes = {**tally.errors, "dropped": tally.dropped}
    commonest = max(classes, key=classes.__getitem__)
    return commonest if classes[commonest] else None


def mostly(tally: Tally) -> str:
    error = commonest_error(tally)
    return f" (mostly {error})" if error else ""


def performance(result: StepResult) -> str:
    calls = result.calls
    parts = [f"{figure(result.goodput() or 0)} ok calls/s"]
    for rank in (50, 95, 99):
        if (latency_s := calls.latency.percentile_s(rank)) is not None:
            parts.append(f"p{rank} {duration(latency_s)}")
    parts.append(f"{percent(calls.error_share)} errors" if calls.error_share else "no errors")
    return ", ".join(parts)


def crash(crashes: int) -> str:
    return "The server's process crashed" + (f" {crashes:,} times" if crashes > 1 else "")
