"""How far real searches land from capacities known beforehand, how much they vary, and how long they take."""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from benchmarks.sink import sink
from tests.support.capacity import CAPACITY_STDIO, capacity_server
from tests.support.reference import reference_server
from tests.support.runs import LOADGEN, started, write_plan

RUN_LIMIT_S = 600
CPU_WORK = [{"tool": "cpu_work", "args": {"iterations": 10_000}}]


@dataclass
class Server:
    truth: float | None
    """None where there must be no knee."""
    flags: str
    load: dict[str, Any] = field(default_factory=dict)
    pool: int = 0
    workload: list[dict[str, Any]] = field(default_factory=list)
    options: tuple[str, ...] = ()
    outcome: str = "found"


SERVERS = {
    "4 slots x 40 ms": Server(100, "--slots 4 --ms 40"),
    "8 slots x 40 ms, exponential": Server(200, "--slots 8 --ms 40 --random"),
    "10 slots x 10 ms, exponential": Server(1000, "--slots 10 --ms 10 --random"),
    "16 slots x 4 ms": Server(4000, "--slots 16 --ms 4"),
    "stdio pool, 4 children x 10 ms": Server(400, "--slots 1 --ms 10", pool=4),
    "429 over 300/s, burst 300": Server(300, "--slots 100 --ms 5 --limit 300 --burst 300", outcome="rate_limited"),
    "5 ms and 100 ms tools, 4 to 1, on 12 slots": Server(
        500, "--slots 12 --tool fast:5 --tool slow:100", workload=[{"tool": "fast", "weight": 4}, {"tool": "slow"}]
    ),
    "Collapses under a queue": Server(400, "--slots 8 --ms 20 --collapse"),
    "10 slots x 10 ms": Server(1000, "--slots 10 --ms 10"),
    "10 slots x 10 ms, two workers": Server(1000, "--slots 10 --ms 10", options=("--processes", "2")),
    "Concurrency: 12 slots": Server(12, "--slots 12 --ms 30", {"knee": "concurrency"}),
    "Agents: 200/s, think 1 s": Server(208, "--slots 8 --ms 40", {"knee": "agents", "think": "1s"}),
    "No knee up to max": Server(None, "--slots 50 --ms 20", {"max": 500}, outcome="above_range"),
}
CPU_BOUND = "CPU-bound SDK server"
TOO_FAST = "A server faster than the generator"


def summary_of(plan: dict[str, Any], *options: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with started([*LOADGEN, "run", write_plan(folder, plan), *options], folder) as running:
            summary: dict[str, Any] = running.wait(RUN_LIMIT_S).summary
    return summary


def search(server: Server, seed: int) -> dict[str, Any]:
    flags = [*server.flags.split(), "--seed", str(seed)]
    with ExitStack() as stack:
        if server.pool:
            target = {"command": [*CAPACITY_STDIO, *flags], "pool": server.pool}
        else:
            target = {"url": stack.enter_context(capacity_server(*flags)).url}
        return summary_of({"target": target, "workload": server.workload, "load": server.load}, *server.options)


def report(name: str, truths: Sequence[float | None], outcome: str, summaries: list[dict[str, Any]]) -> None:
    knees = [summary["knee"] or {"outcome": None, "value": None} for summary in summaries]
    right = [
        knee["outcome"] == outcome
        and (truth is None or abs(knee["value"] / truth - 1) <= 0.1)
        and summary["seconds"] < 120
        for knee, truth, summary in zip(knees, truths, summaries, strict=True)
    ]
    values = [knee["value"] for knee in knees if knee["value"]]
    spread = ", ".join(f"{pick(values):,.0f}" for pick in (min, statistics.median, max)) if values else "none"
    seconds = [summary["seconds"] for summary in summaries]
    known = sorted(filter(None, truths))
    span = " to ".join(dict.fromkeys(f"{truth:,.0f}" for truth in known[:1] + known[-1:])) or "none"
    print(
        f"| {name} | {span} | {sum(right)}/{len(right)} | {spread} "
        f"| {statistics.median(seconds):.0f}, {max(seconds):.0f} |",
        flush=True,
    )
    for summary, good in zip(summaries, right, strict=True):
        if not good:
            print(f"  {name}, after {summary['seconds']:.0f} s: {summary['verdict']}", file=sys.stderr)


def cpu_bound(runs: int) -> None:
    """Its truth, the goodput of a closed loop that keeps it busy, moves with the machine and so is taken anew."""
    with reference_server() as server:
        plan = {"target": {"url": server.url}, "workload": CPU_WORK}

        def saturated() -> float:
            return float(summary_of(plan | {"load": {"concurrency": 8, "duration": "5s"}})["steps"][0]["goodput"])

        goodputs, summaries = [saturated()], []
        for _ in range(runs):
            summaries.append(summary_of(plan))
            goodputs.append(saturated())
    report(CPU_BOUND, [statistics.fmean(pair) for pair in pairwise(goodputs)], "found", summaries)


def too_fast(runs: int) -> None:
    with tempfile.TemporaryDirectory() as folder, sink(Path(folder), "json") as server:
        report(
            TOO_FAST, [None] * runs, "generator_limited", [summary_of({"target": server.target}) for _ in range(runs)]
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--at-once", type=int, default=1, help="searches side by side, against servers that use no CPU")
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="TEXT", help="the rows whose names hold one of these"
    )
    given = parser.parse_args()

    def wanted(name: str) -> bool:
        return any(text in name for text in given.only)

    print("| Server | Truth | Right, within 10% and 2 min | Lowest, median, highest | Seconds: median, most |")
    print("|---|---|---|---|---|")
    with ThreadPoolExecutor(given.at_once) as pool:
        # Seed by seed, so that those side by side are different servers and do not peak together.
        searches = {
            (name, seed): pool.submit(search, server, seed)
            for seed in range(given.runs)
            for name, server in SERVERS.items()
            if wanted(name)
        }
    for name in filter(wanted, SERVERS):
        summaries = [searches[name, seed].result() for seed in range(given.runs)]
        report(name, [SERVERS[name].truth] * given.runs, SERVERS[name].outcome, summaries)
    for name, benchmark in ((CPU_BOUND, cpu_bound), (TOO_FAST, too_fast)):
        if wanted(name):
            benchmark(given.runs)


if __name__ == "__main__":
    main()
