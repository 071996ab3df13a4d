"""The load to size for, put in a unit that the runs' safe loads can be read in."""

from dataclasses import dataclass

from loadgen.errors import CannotStart
from loadgen.metrics import fmt
from loadgen.size.measurement import Measurement
from loadgen.strategy.step import Mode

_SAME_PAUSE = 0.05
"""A think time within this share of an agent's cycle is the run's own."""


@dataclass(frozen=True)
class Demand:
    load: float
    mode: Mode
    flows: bool
    arithmetic: str = ""
    """How the load follows from what was asked, where that was in another unit."""

    def text(self, load: float) -> str:
        return fmt.load(load, self.mode, flows=self.flows) if self.mode == "rate" else f"{fmt.number(load)} agents"

    def safe_load_of(self, run: Measurement) -> float:
        return run.rate if self.mode == "rate" else run.safe.load


def demand_of_rate(rate: float, runs: list[Measurement]) -> Demand:
    for run in runs:
        # Sessions that hardly pause slow down with the server, so they never queue as independent callers do.
        if run.mode != "rate" and run.think_s < run.cycle_s / 2:
            raise CannotStart(
                f"{run.name} held {fmt.load(run.safe.load, run.mode)} that waited for answers most of the time, so its "
                "promise does not cover another rate or think time. Search over rate (load.knee: rate), or give "
                "--agents without --think for more of the same."
            )
    return Demand(rate, "rate", runs[0].has_flows)


def demand_of_agents(agents: int, think_s: float | None, runs: list[Measurement]) -> Demand:
    """With no `think_s`, they are like the agents of the runs."""
    pause_s = runs[0].think_s if think_s is None else think_s
    if all(run.mode != "rate" and abs(run.think_s - pause_s) <= _SAME_PAUSE * run.cycle_s for run in runs):
        return Demand(agents, "agents", runs[0].has_flows)
    if think_s is None:
        why = "the search was over rate" if any(run.mode == "rate" for run in runs) else "the runs' own differ"
        raise CannotStart(f"Give the agents' pause between calls with --think, such as 10s, since {why}.")
    work_s = min(run.quickest_iteration_s for run in runs)
    if think_s + work_s <= 0:
        raise CannotStart(f"{runs[0].name} has no latency to work out the agents' rate from. Give a --think above 0.")
    demand = demand_of_rate(agents / (think_s + work_s), runs)
    cycle = f"{fmt.duration(think_s)} thinking + {fmt.duration(work_s)} {'an iteration' if demand.flows else 'a call'}"
    return Demand(demand.load, "rate", demand.flows, f"{fmt.counted(agents, 'agent')} / ({cycle}) = ")
