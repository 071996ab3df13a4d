"""The first screen: the answer, its figures and its doubts."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from loadgen.errors import ExitCode
from loadgen.matrix.page import matrix_tiles
from loadgen.report import words
from loadgen.report.html import cells
from loadgen.report.html.axis import clock
from loadgen.report.html.page import Badge, Tile
from loadgen.report.overall import Overall, overall
from loadgen.report.words import TRANSPORTS
from loadgen.strategy.wording import counted
from loadgen.summary.drift import drift_warnings
from loadgen.summary.model import Summary

_FEW_CALLS = 100
_UNFINISHED = {"running": "Unfinished run", "interrupted": "Interrupted run", "failed": "Failed run"}
_NO_KNEE = {
    "below_range": "Fails at the lightest load",
    "refusing": "The server stopped serving",
    "unstable": "No stable knee",
    "generator_limited": "The generator was the limit",
}


def badge(summary: Summary) -> Badge:
    if summary.exit_code == ExitCode.OK:
        return Badge("Complete" if summary.kind == "probe" else "Valid measurement", "good")
    if summary.exit_code == ExitCode.FELL_SHORT:
        return Badge("Fell short", "bad")
    return Badge("No verdict" if summary.exit_code is None else "Not a valid measurement", "doubt")


def headline(summary: Summary) -> str:
    if summary.status != "complete":
        return _UNFINISHED[summary.status]
    if knee := summary.knee:
        if knee.value is not None:
            return (
                f"{'Rate limit' if knee.outcome == 'rate_limited' else 'Knee'} at {words.load(knee.value, knee.over)}"
            )
        if knee.outcome == "above_range" and knee.sustained is not None:
            return f"No knee up to {words.load(knee.sustained, knee.over)}"
        return _NO_KNEE.get(knee.outcome, "No knee")
    if summary.kind == "probe":
        failed = sum(probe.verdict == "fail" for probe in summary.probes)
        return f"{counted(failed, 'probe') if failed else 'No probe'} failed"
    if summary.kind == "matrix":
        names = [setup.name for setup in summary.setups]
        return (
            " against ".join(names) if len(names) == 2 else f"{len(names)} setups compared" if names[1:] else "Matrix"
        )
    short = "Fell short: " if summary.exit_code == ExitCode.FELL_SHORT else ""
    if len(summary.steps) == 1:
        return f"{short}{cells.load_of(summary.steps[0])} for {clock(summary.steps[0].seconds)}"
    return f"{short}{len(summary.steps)} stages over {clock(sum(step.seconds for step in summary.steps))}"


def verdict(summary: Summary) -> str:
    return summary.verdict or "This run had not ended when its results were last saved. The figures cover what had run."


def subject(summary: Summary) -> str:
    return str(summary.target.get("address") or "")


def byline(summary: Summary) -> Iterator[str]:
    target, environment = summary.target, summary.environment
    server = target.get("server") or {}
    if name := " ".join(str(server[key]) for key in ("name", "version") if server.get(key)):
        yield name
    if transport := TRANSPORTS.get(target.get("transport", "")):
        yield f"MCP {target.get('protocol')} over {transport}" + (" with TLS" if environment.get("tls") else "")
    with suppress(KeyError, ValueError):
        yield datetime.fromisoformat(environment["date"]).strftime("%Y-%m-%d %H:%M %Z")
    calls = f"{summary.totals.offered:,} calls in " if summary.totals.offered else ""
    yield calls + clock(summary.seconds)
    yield from (f"{name}: {value}" for name, value in (environment.get("labels") or {}).items())


def _standing(summary: Summary) -> Overall | None:
    """An unfinished or fruitless search has no step that may pass for its result."""
    if summary.kind == "knee" and not (summary.knee and summary.knee.step is not None):
        return None
    return None if summary.kind == "matrix" else overall(summary)


def tiles(summary: Summary) -> list[Tile]:
    if summary.kind == "probe":
        counts = Counter[str](probe.verdict for probe in summary.probes)
        names = ("fail", "pass", "info", "not_tested", "not_applicable")
        return [Tile(name.replace("_", " ").capitalize(), str(counts[name])) for name in names if counts]
    if summary.kind == "matrix":
        return matrix_tiles(summary)
    if not (shown := _standing(summary)):
        return []
    step, where = shown
    lost = step.failed + step.timed_out + step.dropped
    return [
        Tile("Goodput", cells.with_unit(step.goodput, "/s"), where),
        Tile("Median latency", cells.with_unit(step.latency_ms.p50, "ms"), f"of {step.ok:,} ok calls"),
        Tile(
            "p99 latency",
            cells.with_unit(step.latency_ms.p99, "ms"),
            f"max {cells.with_unit(step.latency_ms.max, 'ms')}",
        ),
        Tile("Errors", words.percent(step.error_share), f"{lost:,} of {step.offered:,} calls"),
        Tile(
            "Server CPU",
            words.number(step.server_cpu_cores),
            "not sampled" if step.server_cpu_cores is None else "cores",
        ),
        Tile("Generator CPU", words.percent(step.generator_cpu_share), "of its busiest worker"),
    ]


def doubts(summary: Summary) -> Iterator[str]:
    yield from summary.warnings
    # Runs stored by the first release lack these among their warnings.
    yield from (warning for warning in drift_warnings(summary) if warning not in summary.warnings)
    for probe in summary.probes:
        if probe.verdict == "fail" and probe.setup:
            yield f"The probe {probe.name} failed on {probe.setup}. {probe.evidence}"
    if (shown := _standing(summary)) and 0 < shown.step.ok < _FEW_CALLS:
        yield f"The percentiles rest on {shown.step.ok} ok calls, so p99 is only the slowest of them."
