"""The timing floor, percentiles against known truth, start-up time, a large data file, and many agents."""

import math
import statistics
import subprocess
import tempfile
import time
import uuid
from pathlib import Path
from typing import Any

from benchmarks.sink import LOADGEN, sink
from tests.support.capacity import capacity_server
from tests.support.runs import run_plan, write_plan


def summary_of(plan: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        summary: dict[str, Any] = run_plan(Path(folder), plan).summary
    return summary


def floor(folder: Path) -> None:
    for mode in ("json", "stdio"):
        with sink(folder, mode) as server:
            (step,) = summary_of({"target": server.target, "load": {"rate": 2000, "duration": "10s"}})["steps"]
        lag, latency = step["send_lag_ms"], step["latency_ms"]
        print(
            f"A server that takes no time, {mode}, 2,000/s: send lag p50 {lag['p50']:.3f} ms, p99 {lag['p99']:.3f} ms; "
            f"latency p50 {latency['p50']:.3f} ms, p99 {latency['p99']:.3f} ms"
        )


def percentiles() -> None:
    def exponential_ms(percent: float) -> float:
        return -50 * math.log(1 - percent / 100)

    def stalled_ms(percent: float) -> float:
        # A fifth of the calls fall due in the stall, and wait for what is left of it.
        return max(0, (percent - 80) / 20) * 2000 + 10

    cases = (
        ("Always 20 ms", "--ms 20", 1000, lambda _: 20),
        ("Exponential, mean 50 ms", "--ms 50 --random", 2000, exponential_ms),
        ("10 ms, with a 2 s stall", "--ms 10 --stall-at 4 --stall-for 2", 200, stalled_ms),
    )
    for name, flags, rate, truth_ms in cases:
        with capacity_server("--slots", 5000, *flags.split()) as server:
            summary = summary_of({"target": {"url": server.url}, "load": {"rate": rate, "duration": "10s"}})
        latency = summary["steps"][0]["latency_ms"]
        pairs = ", ".join(f"p{each} {latency[f'p{each}']:.1f} ms for {truth_ms(each):.1f}" for each in (50, 90, 99))
        print(f"{name}: {pairs}; {summary['totals']['sent']:,} sent, {server.calls():,} received")


def start_up(folder: Path) -> None:
    def help_s() -> float:
        started = time.perf_counter()
        subprocess.run([LOADGEN, "--help"], check=True, capture_output=True)
        return time.perf_counter() - started

    def first_call_s() -> float:
        with sink(folder, "json") as server:
            plan = write_plan(folder, {"target": server.target, "load": {"rate": 10, "duration": "0.2s"}})
            started = time.perf_counter()
            with subprocess.Popen([LOADGEN, "run", plan], cwd=folder, stdout=subprocess.DEVNULL) as run:
                while not server.calls() and run.poll() is None:
                    time.sleep(0.002)
                return time.perf_counter() - started

    for name, timed in (("loadgen --help", help_s), ("From the command to the first call", first_call_s)):
        print(f"{name}: {statistics.median(timed() for _ in range(5)):.2f} s")


def large_data(folder: Path) -> None:
    with (folder / "rows.csv").open("w") as file:
        file.write("id,count,text\n")
        while file.tell() < 100e6:
            file.writelines(f"{uuid.uuid4()},{row},some words to search for {row}\n" for row in range(10_000))
    arguments = {column: f"{{{{ rows.{column} }}}}" for column in ("id", "count", "text")}
    with sink(folder, "json") as server:
        plan = {
            "target": server.target,
            "workload": [{"tool": "echo", "args": arguments}],
            "data": {"rows": "rows.csv"},
        }
        started = time.perf_counter()
        subprocess.run([LOADGEN, "run", write_plan(folder, plan), "--mcp-check"], check=True, capture_output=True)
    print(f"Preflight with a CSV file of 100 MB, from the command: {time.perf_counter() - started:.1f} s")


def agents(folder: Path) -> None:
    with sink(folder, "json") as server:
        summary = summary_of(
            {"target": server.target, "load": {"agents": 10_000, "think": "2s..8s", "duration": "15s"}}
        )
    (worker,) = summary["workers"]
    print(
        f"10,000 agents on one worker: {worker['peak_rss_bytes'] / 1e6:.0f} MB, {worker['cpu_share']:.0%} of a core, "
        f"{summary['totals']['ok']:,} of {summary['totals']['offered']:,} calls ok, {summary['seconds']:.0f} s in all"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        floor(Path(scratch))
        percentiles()
        start_up(Path(scratch))
        large_data(Path(scratch))
        agents(Path(scratch))
