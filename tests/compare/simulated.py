"""Summaries of servers whose truth is known."""

import heapq
import random
from collections import defaultdict
from itertools import count
from pathlib import Path

from loadgen.compare.change import Thresholds
from loadgen.compare.comparison import compare
from loadgen.compare.sides import Side
from loadgen.metrics.histogram import Histogram
from loadgen.metrics.tally import Tally
from loadgen.strategy.base import Knee
from loadgen.summary.figures import timings
from loadgen.summary.model import CaseFigures, Percentiles, Point, SeriesFigures, StepFigures, new_summary


def _figures(calls, seconds):
    """A call is (second, latency in seconds), with None for the latency of a failure."""
    by_second = defaultdict(list)
    for second, latency_s in calls:
        by_second[second].append(latency_s)
    slices, whole = [], Histogram()
    for second, latencies_s in sorted(by_second.items()):
        ok = Histogram.of(each for each in latencies_s if each is not None)
        whole.add(ok)
        ms = Percentiles.of(ok)
        counts = {"ok": ok.count, "not_ok": len(latencies_s) - ok.count}
        slices.append(Point(at_s=second + 1, seconds=1, **counts, p50_ms=ms.p50, p95_ms=ms.p95, p99_ms=ms.p99))
    counts = {"offered": len(calls), "sent": len(calls), "ok": whole.count, "failed": len(calls) - whole.count}
    counts["errors"] = {"tool_error": counts["failed"]} if counts["failed"] else {}
    return counts | {"goodput": whole.count / seconds, "slices": slices} | timings(Tally(latency=whole))


def step(
    ms=50,
    *,
    seed=0,
    rate=100,
    seconds=3,
    slots=1000,
    exponential=False,
    errors=None,
    stall_s=0,
    purpose="steady",
    **more,
):
    """Poisson arrivals at a queue. `ms` may give several tools' times, and `errors` their shares of failures."""
    chance, tools = random.Random(seed), ms if isinstance(ms, dict) else {"work": ms}
    free_at_s, calls = [0.0] * slots, defaultdict(list)
    for due_s in sorted(chance.uniform(0, seconds) for _ in range(int(rate * seconds))):
        tool = chance.choice(list(tools))
        service_s = tools[tool] / 1000 * (chance.expovariate(1) if exponential else chance.uniform(1, 1.02))
        start_s = max(due_s, free_at_s[0], 1 + stall_s if due_s >= 1 else 0)
        heapq.heapreplace(free_at_s, start_s + service_s)
        failed = chance.random() < (errors or {}).get(tool, 0)
        calls[tool].append((int(due_s), None if failed else start_s + service_s - due_s))
    return StepFigures(
        **{"load": rate, "mode": "rate", "purpose": purpose, "seconds": seconds, "start_s": 0, "passed": True} | more,
        series=[SeriesFigures(method="tools/call", name=tool, **_figures(own, seconds)) for tool, own in calls.items()],
        **_figures([call for own in calls.values() for call in own], seconds),
    )


def summary(kind="steady", **fields):
    return new_summary(kind, **{"status": "complete", "exit_code": 0} | fields)


def steady(*arguments, **how):
    return summary(steps=[step(*arguments, **how)])


def search(value, outcome="found", *, ms=40, over="rate", rule="backlog"):
    """Latency at the highest load that passed is ten times that of the light ones."""
    steps = [step(ms, rate=rate, seconds=2) for rate in (20, 40, 80)] + [step(10 * ms, rate=value, seconds=4)]
    found = outcome == "found"
    sustained = value if found or outcome == "above_range" else None
    knee = Knee(
        outcome, value if found else None, value * 1.05 if found else None, "why", "how", over, sustained, rule, step=3
    )
    return summary("knee", steps=steps, knee=knee, exit_code=0 if sustained else 1)


def matrix(ms_by_setup, seed=0):
    shape = {"transport": "http", "tool": "echo", "payload_bytes": 1024, "concurrency": 8, "seconds": 5}
    cases = []
    for setup, ms in ms_by_setup.items():
        chance = random.Random(seed)
        calls = [(turn % 5, ms / 1000 * chance.uniform(0.9, 1.1)) for turn in range(int(40_000 / ms))]
        cases.append(CaseFigures(setup=setup, **shape, **_figures(calls, 5)))
    return summary("matrix", cases=cases)


def compared(base, new, **least):
    numbers = count()

    def side(name, runs):
        runs = runs if isinstance(runs, list) else [runs]
        return Side(name, runs, [Path(f"{name}-{next(numbers)}") for _ in runs])

    return compare(side("base", base), side("new", new), Thresholds(**least))


def verdicts(comparison):
    return {(change.subject, change.figure): change.verdict for change in comparison.changes}


def worse(comparison):
    return {key for key, verdict in verdicts(comparison).items() if verdict == "worse"}
