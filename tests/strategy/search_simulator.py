"""Simulated searches of known servers: `python -m tests.strategy.search_simulator [RUNS] [PART OF A NAME]`."""

import random
import statistics
import sys
from collections import Counter
from dataclasses import dataclass, field

from loadgen.plan.model import Load, Plan, Slo
from loadgen.strategy.objectives import percentile_s
from loadgen.strategy.search import CapacitySearch
from loadgen.strategy.search.ceiling import Ceiling
from loadgen.strategy.step import Step
from tests.servers.stateful import parse
from tests.strategy import sweep
from tests.strategy.simulator import BETWEEN_STEPS_S, Freezes, Generator, Server, Simulation


class SearchSimulation(Simulation):
    """It also heeds a step's own arrivals and cap."""

    def run_step(self, step, cut_short):
        planned, self.start_s = self.load, self.now
        self.load = planned.model_copy(update={"arrivals": step.arrivals or planned.arrivals})
        result = super().run_step(step, cut_short)
        self.load, result.elapsed_s = planned, self.now - self.start_s - BETWEEN_STEPS_S * step.drain
        return result

    def begin_call(self, due):
        result, step = self.result, self.result.step
        # After a step that did not drain, sessions beyond this step's number leave.
        if step.mode != "rate" and len(self.in_flight) + len(self.ready) >= step.load:
            return
        cap, result.in_flight_cap = result.in_flight_cap, step.max_in_flight or result.in_flight_cap
        super().begin_call(due)
        result.in_flight_cap = cap

    def report(self, now, start):
        self.result.start_s = start
        super().report(now, start)


class Stateful(Server):
    """The behaviour of tests/servers/stateful.py, by its flags."""

    def __init__(self, flags, seed=0):
        self.behaviour, _ = parse([*flags.split(), "--seed", str(seed)])
        super().__init__(tools=tuple((name, 1, 1.0) for name in self.behaviour.names))

    def answer(self, now, tool, factor, rng):
        end, refusal = self.behaviour.answer(now)
        return self.freezes.thaw(end), refusal


def strategy(plan, nearby=True):
    return CapacitySearch(plan, Ceiling.of(plan, plan.load.knee or "rate", nearby=nearby))


def search(plan, server, seed=0, generator=None, nearby=True):
    return SearchSimulation(plan, server, generator or Generator(), seed).run(strategy(plan, nearby))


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
        return search(self.plan, server, seed, generator)

    def comes_true(self, capacity, seed):
        """Whether a fresh server keeps the promise for a minute, after any warm-up that the search reported."""
        safe, (server, generator) = capacity.safe, self.fresh(seed + 1000)
        waits_s = [delay.seconds for delay in capacity.delays if delay.kind in ("warm_up", "scale_out")]
        simulation, mode = SearchSimulation(self.plan, server, generator, seed + 1000), self.load.get("knee", "rate")
        if waits_s:
            simulation.run_step(Step(mode, safe.load, max(waits_s), "warm-up", max_in_flight=50), lambda _: None)
        calls = simulation.run_step(Step(mode, safe.load, 60, "steady", 3, arrivals="poisson"), lambda _: None).calls
        return percentile_s(calls, 99) * 1000 <= safe.p99_ms and calls.error_share <= safe.errors_share


SESSIONS, AGENTS = {"knee": "concurrency"}, {"knee": "agents"}
IDEAL = {
    name: Case(case.truth, case.server, {"knee": case.over, "think": case.think}, case.slo, case.noisy)
    for name, case in sweep.CASES.items()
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
