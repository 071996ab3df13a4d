"""Simulated searches of known servers: `python -m tests.strategy.sweep [RUNS] [PART OF A NAME]`."""

import random
import statistics
import sys
from collections import Counter
from dataclasses import dataclass, field

from loadgen.plan.model import Load, Plan, Slo, Think
from loadgen.strategy.objectives import percentile_s
from loadgen.strategy.step import Step
from tests.strategy.simulator import Freezes, Generator, Server, Simulation, Stateful, simulate


@dataclass
class Case:
    truth: float
    server: str | dict
    """The flags of a stateful server, or the fields of an ideal queue."""
    load: dict = field(default_factory=dict)
    slo: Slo = field(default_factory=Slo)
    noisy: bool = False

    @property
    def plan(self):
        return Plan(load=Load(**self.load), slo=self.slo)

    def fresh(self, seed):
        server = Stateful(self.server, seed) if isinstance(self.server, str) else Server(**self.server)
        generator, rng = Generator(), random.Random(seed)
        if self.noisy:
            server.freezes, generator.freezes = Freezes.at_random(rng, 15), Freezes.at_random(rng, 15)
        return server, generator

    def run(self, seed):
        server, generator = self.fresh(seed)
        return simulate(self.plan, server, seed, generator)

    def comes_true(self, capacity, seed):
        """Whether a fresh server keeps the promise for a minute, after any warm-up that the search reported."""
        safe, (server, generator) = capacity.safe, self.fresh(seed + 1000)
        waits_s = [delay.seconds for delay in capacity.delays if delay.kind in ("warm_up", "scale_out")]
        simulation, mode = Simulation(self.plan, server, generator, seed + 1000), self.load.get("knee", "rate")
        if waits_s:
            simulation.run_step(Step(mode, safe.load, max(waits_s), "warm-up", max_in_flight=50), lambda _: None)
        calls = simulation.run_step(Step(mode, safe.load, 60, "steady", 3, arrivals="poisson"), lambda _: None).calls
        return percentile_s(calls, 99) * 1000 <= safe.p99_ms and calls.error_share <= safe.errors_share


SESSIONS, AGENTS = {"knee": "concurrency"}, {"knee": "agents"}
RANDOM = {"scatter": "exponential"}
MIX = {"service_s": 0.01, "tools": (("fast", 9, 1), ("slow", 1, 31))}
COLLECTS = Freezes((second, second + 0.05) for second in range(1, 1000, 2))

IDEAL = {
    "8 slots x 40 ms": Case(200, {}),
    "8 x 40 ms, noisy": Case(200, {}, noisy=True),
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
    "p95 under 100 ms": Case(200, {}, slo=Slo(percentiles={95: 0.1})),
    "p99 under 250 ms, noisy": Case(200, {}, slo=Slo(percentiles={99: 0.25}), noisy=True),
    "concurrency, 1 slot": Case(1, {"slots": 1}, SESSIONS),
    "concurrency, 5 slots, exponential": Case(5, {"slots": 5, **RANDOM}, SESSIONS),
    "concurrency, 8 slots, noisy": Case(8, {}, SESSIONS, noisy=True),
    "concurrency, 12 slots, 503": Case(12, {"slots": 12, "sheds": True}, SESSIONS),
    "concurrency, 50 slots": Case(50, {"slots": 50, "service_s": 0.1, "scatter": "lognormal"}, SESSIONS),
    "concurrency, p95 under 90 ms": Case(16, {}, SESSIONS, slo=Slo(percentiles={95: 0.09})),
    "agents, think 1 s": Case(208, {}, AGENTS),
    "agents, think 1 s, exponential, noisy": Case(104, {"slots": 4, **RANDOM}, AGENTS, noisy=True),
    "agents, think 5 s": Case(1008, {}, AGENTS | {"think": Think(mean=5)}),
    "agents, p95 under 150 ms": Case(208, {}, AGENTS, slo=Slo(percentiles={95: 0.15})),
}
WITH_MEMORY = {
    "bucket 50/s, burst 3,000": Case(50, "--bucket 50 --burst 3000"),
    "bucket 50/s, burst 3,000, 1,000 slots": Case(50, "--bucket 50 --burst 3000 --slots 1000 --refusal http_503"),
    "bucket 20/s, burst 5": Case(20, "--bucket 20 --burst 5 --ms 1 --refusal jsonrpc_error"),
    "bucket 1/s, burst 60": Case(1, "--bucket 1 --burst 60"),
    "bucket 2/s, burst 5": Case(2, "--bucket 2 --burst 5 --refusal tool_error"),
    "quota 3,000 a minute": Case(50, "--quota 3000"),
    "quota 3,000 a minute, 1,000 slots": Case(50, "--quota 3000 --slots 1000 --refusal tool_error"),
    "quota 3,000 a minute, sliding": Case(50, "--quota 3000 --sliding"),
    "quota 60 a minute": Case(1, "--quota 60"),
    "quota 500 in 10 s": Case(50, "--quota 500 --window-s 10 --slots 50 --refusal error_text"),
    "quota 50 a second": Case(50, "--quota 50 --window-s 1"),
    "one call in ten starves": Case(71.4, "--starve-every 10 --starve-ms 140"),
    "one call in fifty starves": Case(62.5, "--starve-every 50 --starve-ms 800"),
    "sheds after 50 ms": Case(100, "--shed-ms 50 --refusal tool_error"),
    "cold for 20 s": Case(100, "--cold-s 20"),
    "cold for 45 s": Case(100, "--cold-s 45"),
    "slow for 20 s after an overload": Case(100, "--degrade-s 20"),
    "down for 20 s after an overload": Case(100, "--collapse-s 20 --refusal http_503"),
    "scales out after 15 s": Case(200, "--scale-s 15"),
    "scales out after 70 s": Case(200, "--scale-s 70"),
    "100 tools": Case(100, "--tools 100"),
    "a tool of 3 s": Case(33.3, "--slots 100 --ms 3000 --spread 0.33"),
    "a tool of 3 s, 4 slots": Case(1.33, "--ms 3000 --spread 0.33"),
    "speed wanders by 20%": Case(90, "--wander 0.2"),
    "sessions, bucket 50/s": Case(2, "--bucket 50 --burst 3000", SESSIONS),
    "sessions, quota": Case(10, "--quota 3000 --slots 40 --ms 195", SESSIONS),
    "sessions, cold": Case(12, "--slots 12 --cold-s 20", SESSIONS),
    "sessions, scales out": Case(8, "--scale-s 15 --ms 100", SESSIONS),
    "sessions, a tool of 3 s": Case(20, "--slots 20 --ms 3000 --spread 0.33", SESSIONS),
    "agents, bucket 50/s": Case(52, "--bucket 50 --burst 3000", AGENTS),
    "agents, quota": Case(52, "--quota 3000", AGENTS),
    "agents, starves": Case(75, "--starve-every 10 --starve-ms 140", AGENTS),
    "agents, slow after an overload": Case(104, "--degrade-s 20", AGENTS),
    "agents, down after an overload": Case(104, "--collapse-s 20 --refusal http_503", AGENTS),
    "agents, scales out": Case(208, "--scale-s 15", AGENTS),
    "agents, 100 tools": Case(104, "--tools 100", AGENTS),
}
CASES = IDEAL | WITH_MEMORY


def spread(values):
    return ", ".join(f"{each:.2f}" for each in (min(values), statistics.median(values), max(values))) if values else ""


def main(runs="20", name_part=""):
    print(
        "| Server | Truth | Knee / truth | Safe / truth | Promise kept | Seconds: median, most |\n" + "|---" * 6 + "|"
    )
    for name, case in CASES.items():
        if name_part not in name:
            continue
        done = [case.run(seed) for seed in range(int(runs))]
        knees = [run.knee.value / case.truth for run in done if run.knee.value]
        others = Counter(run.knee.outcome for run in done if not run.knee.value)
        found = {seed: run.conclusion.capacity for seed, run in enumerate(done) if run.conclusion.capacity.safe}
        kept, seconds = sum(case.comes_true(each, seed) for seed, each in found.items()), [run.seconds for run in done]
        print(
            f"| {name} | {case.truth:g} | {spread(knees)}"
            + "".join(f"; {count} {outcome}" for outcome, count in others.items())
            + f" | {spread([each.safe.load / case.truth for each in found.values()])} | {kept}/{len(found)} "
            f"| {statistics.median(seconds):.0f}, {max(seconds):.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
