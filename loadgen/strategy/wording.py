"""Phrases that the verdicts of several strategies share."""

from collections.abc import Iterable

from loadgen.metrics import fmt
from loadgen.strategy.step import StepResult


def has_flows(results: Iterable[StepResult]) -> bool:
    return any(series.is_flow for result in results for series in result.series)


def performance(result: StepResult) -> str:
    calls = result.calls
    parts = [f"{fmt.number(result.goodput() or 0)} ok calls/s"]
    parts += [f"p{rank} {fmt.duration(at_s)}" for rank in (50, 95, 99) if (at_s := calls.latency.percentile_s(rank))]
    return ", ".join([*parts, f"{fmt.percent(calls.error_share)} errors" if calls.error_share else "no errors"])


def crash(crashes: int) -> str:
    return "The server's process crashed" + (f" {crashes:,} times" if crashes > 1 else "")
