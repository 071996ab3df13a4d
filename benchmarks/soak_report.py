"""How long the report of a long soak takes to build, and how large it is.

Synthetic reports go through the real aggregator. The server in them leaks memory at a known rate, and nothing else
drifts. Usage: python benchmarks/soak_report.py FOLDER [--hours 8] [--tools 10]
"""

import argparse
import math
import random
import subprocess
import sys
from pathlib import Path
from time import perf_counter

from loadgen.metrics.histogram import Histogram
from loadgen.metrics.meter import Readings
from loadgen.metrics.resources import OwnUsage, Usage
from loadgen.metrics.tally import Series, Tally
from loadgen.metrics.worker_report import Part, WorkerReport
from loadgen.strategy.base import Judgement
from loadgen.strategy.step import Step
from loadgen.summary.aggregator import Aggregator
from loadgen.summary.figures import with_figures
from loadgen.summary.folder import RunFolder
from loadgen.summary.model import SteadySummary

MIB = 1 << 20
LEAK_BYTES_AN_HOUR = 12 * MIB
WOBBLE_LASTS_S = 500
CALLS_A_TOOL = 100


def soaked(hours: float, tools: int, reports: int) -> Aggregator:
    rng, seconds = random.Random(0), hours * 3600 / reports
    # Drawing every latency afresh would take longer than all the rest.
    tallies = {
        Series("tools/call", f"tool_{number}"): [_tally(rng, 0.002 * (1 + number % 20)) for _ in range(40)]
        for number in range(tools)
    }
    aggregator, wobble, likeness = Aggregator(), 0.0, math.exp(-seconds / WOBBLE_LASTS_S)
    aggregator.begin(Step("rate", round(tools * CALLS_A_TOOL / seconds, 1), hours * 3600, "steady"), 0.0, 1, 2000)
    for count in range(1, reports + 1):
        wobble = likeness * wobble + rng.gauss(0, 3 * MIB * math.sqrt(1 - likeness**2))
        rss_bytes = int(200 * MIB + LEAK_BYTES_AN_HOUR * count * seconds / 3600 + wobble)
        report = WorkerReport(
            seconds=seconds,
            step=0,
            scoring=True,
            elapsed_s=count * seconds,
            parts=[Part(0, True, {series: rng.choice(drawn) for series, drawn in tallies.items()})],
            in_flight=rng.randint(2, 12),
            readings=Readings(),
            samples=[],
            loop_lag=Histogram.of([0.0002]),
            own=OwnUsage(0.1 * seconds, 1.0, 0.0, 0.0, rss_bytes=80 * MIB, descriptors=30, machine_busy_s=seconds),
            server=Usage(seconds, rng.uniform(0.3, 0.5) * seconds, rss_bytes, rng.randint(40, 44)),
        )
        aggregator.take("synthetic", report)
    aggregator.steps[0].judgement, aggregator.steps[0].settled = Judgement(True), True
    return aggregator


def _tally(rng: random.Random, median_s: float) -> Tally:
    latency = Histogram.of(median_s * rng.lognormvariate(0, 0.6) for _ in range(CALLS_A_TOOL))
    return Tally(ok=CALLS_A_TOOL, latency=latency, service=latency, send_lag=Histogram.of_zeros(CALLS_A_TOOL))


def store(aggregator: Aggregator, folder: Path) -> None:
    seconds = aggregator.steps[0].result.seconds
    summary = SteadySummary(status="complete", exit_code=0, verdict="A synthetic soak.", seconds=seconds)
    RunFolder(folder).write(with_figures(summary, aggregator))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--hours", type=float, default=8)
    parser.add_argument("--tools", type=int, default=10)
    parser.add_argument("--reports", type=int, default=5760, help="the aggregator keeps at most 1,000 slots of time")
    options = parser.parse_args()
    aggregator = soaked(options.hours, options.tools, options.reports)
    started = perf_counter()
    store(aggregator, options.folder)
    stored = perf_counter()
    subprocess.run([sys.executable, "-m", "loadgen", "report", options.folder], check=True)
    for name, seconds in (("summary.json", stored - started), ("report.html", perf_counter() - stored)):
        print(f"{name}: {seconds:.2f} s, {(options.folder / name).stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
