"""Searches of simulated servers whose knee is known: `python -m tests.strategy.sweep [RUNS] [PART OF A NAME]`."""

import random
import statistics
import sys
from collections import Counter
from dataclasses import dataclass, field

from loadgen.plan.model import Load, Plan, Slo, Think
from tests.strategy.simulator import Freezes, Generator, Server, simulate


@dataclass
class Case:
    truth: float
    server: dict = field(default_factory=dict)
    over: str = "rate"
    think: Think = Load().think
    slo: Slo = field(default_factory=Slo)
    noisy: bool = False
    """Server and generator each freeze for 50 to 200 ms, every 15 s on average."""

    def run(self, seed):
        rng = random.Random(seed)
        server, generator = Server(**self.server), Generator()
        if self.noisy:
            server.freezes, generator.freezes = Freezes.at_random(rng, 15), Freezes.at_random(rng, 15)
        return simulate(Plan(load=Load(knee=self.over, think=self.think), slo=self.slo), server, seed, generator)

    def is_close(self, value):
        return value is not None and abs(value / self.truth - 1) <= 0.1


RANDOM = {"scatter": "exponential"}
MIX = {"service_s": 0.01, "tools": (("fast", 9, 1), ("slow", 1, 31))}
COLLECTS = Freezes((second, second + 0.05) for second in range(1, 1000, 2))

CASES = {
    "8 slots x 40 ms": Case(200),
    "8 x 40 ms, noisy": Case(200, noisy=True),
    "4 x 40 ms, exponential": Case(100, {"slots": 4, **RANDOM}),
    "1 x 5 ms, lognormal": Case(200, {"slots": 1, "service_s": 0.005, "scatter": "lognormal"}),
    "10 x 10 ms, exponential, noisy": Case(1000, {"slots": 10, "service_s": 0.01, **RANDOM}, noisy=True),
    "8 x 2 ms, noisy": Case(4000, {"service_s": 0.002}, noisy=True),
    "64 x 500 ms": Case(128, {"slots": 64, "service_s": 0.5}),
    "4 stdio children x 10 ms": Case(400, {"slots": 1, "children": 4, "service_s": 0.01, "scatter": "lognormal"}),
    "429 over 300/s, burst 300": Case(300, {"slots": 64, "limit": 300, "burst": 300}),
    "429 over 100/s, burst 1,000": Case(100, {"slots": 64, "limit": 100, "burst": 1000}),
    "429 over 500/s, burst 50, noisy": Case(500, {"slots": 64, "limit": 500, "burst": 50}, noisy=True),
    "503 when full": Case(200, {"sheds": True}),
    "fast and slow tools, one pool": Case(200, MIX),
    "fast and slow tools, two pools": Case(258, {**MIX, "pool_per_tool": True}),
    "collapses": Case(200, {"collapses": True}),
    "3% background errors": Case(200, {"background": 0.03}),
    "GC pauses, cold start": Case(400, {"service_s": 0.02, "cold_s": 4, "freezes": COLLECTS}),
    "p95 under 100 ms": Case(200, slo=Slo(percentiles={95: 0.1})),
    "p99 under 250 ms, noisy": Case(200, slo=Slo(percentiles={99: 0.25}), noisy=True),
    "concurrency, 1 slot": Case(1, {"slots": 1}, "concurrency"),
    "concurrency, 5 slots, exponential": Case(5, {"slots": 5, **RANDOM}, "concurrency"),
    "concurrency, 8 slots, noisy": Case(8, {}, "concurrency", noisy=True),
    "concurrency, 12 slots, 503": Case(12, {"slots": 12, "sheds": True}, "concurrency"),
    "concurrency, 50 slots": Case(50, {"slots": 50, "service_s": 0.1, "scatter": "lognormal"}, "concurrency"),
    "concurrency, p95 under 90 ms": Case(16, {}, "concurrency", slo=Slo(percentiles={95: 0.09})),
    "agents, think 1 s": Case(208, {}, "agents"),
    "agents, think 1 s, exponential, noisy": Case(104, {"slots": 4, **RANDOM}, "agents", noisy=True),
    "agents, think 5 s": Case(1008, {}, "agents", Think(mean=5)),
    "agents, p95 under 150 ms": Case(208, {}, "agents", slo=Slo(percentiles={95: 0.15})),
}


def main(runs="20", name_part=""):
    print("| Server | Truth | Within 10% | Lowest, median, highest | Seconds: median, most |\n|---|---|---|---|---|")
    for name, case in CASES.items():
        if name_part not in name:
            continue
        done = [case.run(seed) for seed in range(int(runs))]
        values = sorted(run.knee.value for run in done if run.knee.value) or [0]
        others = Counter(run.knee.outcome for run in done if not run.knee.value)
        seconds = [run.seconds for run in done]
        print(
            f"| {name} | {case.truth:g} | {sum(case.is_close(run.knee.value) for run in done)}/{runs} "
            f"| {values[0]:g}, {statistics.median_low(values):g}, {values[-1]:g}"
            + "".join(f"; {count} {outcome}" for outcome, count in others.items())
            + f" | {statistics.median(seconds):.0f}, {max(seconds):.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
