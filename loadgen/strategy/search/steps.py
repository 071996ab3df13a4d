"""The loads that a search may offer, and how long each kind of step lasts."""

import math

from msgspec.structs import replace

from loadgen.plan.model import Plan
from loadgen.strategy.search.baseline import Baseline, calls_per_s
from loadgen.strategy.search.ceiling import Ceiling
from loadgen.strategy.search.rules import HOLD, LIGHT, NARROW, REST, SCOUT
from loadgen.strategy.step import Step, StepResult
from loadgen.workload.think import mean_think_s

FIRST_RATE = 10.0
TRICKLE_PER_S = 5.0
WARMUP_S = 1.0
MEMORY_HOLD_S = 20.0
QUEUE_S = 0.1
"""How long a queue a short step may build, beyond the time of a call."""
GOODPUT_ERROR = 0.03
SLOW_ITERATION_S = 0.25


class Steps:
    def __init__(self, plan: Plan, ceiling: Ceiling, baseline: Baseline) -> None:
        self.mode, self.ceiling, self._baseline = ceiling.over, ceiling, baseline
        self.hold_s = plan.load.hold if plan.slo.memory_growth is None else max(plan.load.hold, MEMORY_HOLD_S)
        self.think_s = mean_think_s(plan.load.think) if self.mode == "agents" else 0.0
        self.deadline_s = plan.load.deadline
        self.workers = 1
        self.pause_s = 0.0
        """The p99 of the last hold. A server's pauses must not fill the cap of a short step."""
        self.paced_at = math.inf
        """The fewest sessions that were seen to reach the ceiling on calls."""
        self._load = plan.load

    @property
    def first(self) -> float:
        iteration_s = self._baseline.latencies.iteration_s
        rate = min(FIRST_RATE, 2 / iteration_s) if iteration_s else FIRST_RATE
        return self.snap({"rate": rate, "concurrency": 1, "agents": rate * (self.think_s + iteration_s)}[self.mode])

    @property
    def least(self) -> float:
        return self.first / 16.5 if self.mode == "rate" else 1

    @property
    def most(self) -> float:
        if self.mode != "rate":
            return min(self.ceiling.sessions, self.paced_at)
        return self.ceiling.calls_per_s / self._calls_per_iteration()

    def is_most(self, load: float) -> bool:
        # The count of calls in an iteration moves a little with each step, which must not keep the search going.
        return load >= self.most * (0.97 if self.mode == "rate" and self._calls_per_iteration() != 1 else 1)

    def snap(self, load: float) -> float:
        """Whole sessions, or a rate of three significant digits."""
        if self.mode != "rate":
            return min(self.most, max(1, round(load)))
        return (
            float(f"{min(load, self.most):.3g}")
            if self._calls_per_iteration() != 1
            else min(self.most, float(f"{load:.3g}"))
        )

    def above(self, load: float, times: float) -> float:
        return self.snap(load * times if self.mode == "rate" else max(load + 1, load * times))

    def below(self, load: float, times: float) -> float:
        return self.snap(load * times if self.mode == "rate" else min(load - 1, load * times))

    def iterations_per_s(self, load: float) -> float:
        """Of a server that is not slowed."""
        return load if self.mode == "rate" else load / max(self.think_s + self._baseline.latencies.iteration_s, 1e-4)

    @property
    def calls_per_unit(self) -> float:
        """The calls a second that one unit of load makes of a server that is not slowed."""
        if self.mode == "rate":
            return self._calls_per_iteration()
        free = [each for each in self._baseline.unqueued if each.step.scored and not self.is_paced(each)]
        if not (self._baseline.latencies.flows.count and free):
            return self.iterations_per_s(1)
        # A Python task may pause between iterations, which only a count of its calls shows.
        calls = sum(calls_per_s(each) * each.seconds for each in free)
        return max(calls, 1) / sum(each.step.load * each.seconds for each in free)

    def is_paced(self, result: StepResult) -> bool:
        """A closed loop that reached its cap on calls, so that its sessions could have asked for more."""
        return calls_per_s(result) >= 0.9 * (result.step.max_calls_per_s or math.inf)

    def one_at_a_time(self) -> Step:
        rate = min(FIRST_RATE, self.ceiling.calls_per_s)
        step = Step("concurrency", 1, max(self._brief(6.0), 2 / rate), "warm-up", iterations=15, scored=False)
        warmup_s = self._brief(WARMUP_S) if self._load.warmup is None else self._load.warmup
        return replace(step, warmup_s=warmup_s, spacing_s=1 / rate, max_calls_per_s=self._cap_on_calls())

    def scout(self, load: float, purpose: str = SCOUT) -> Step:
        rate, calls = self.iterations_per_s(load), 12 if self.mode == "rate" else 60
        seconds = max(self._brief(1.0), min(calls / rate, self._brief(2.0)), 1.5 * self._slowest_s, 5 / rate)
        return self._capped(self._step(load, seconds, purpose))

    def narrow(self, load: float, purpose: str = NARROW) -> Step:
        """Long enough to measure goodput within a few percent."""
        rate = self.iterations_per_s(load)
        calls = ((1.0 if self.think_s else self._baseline.latencies.scatter) / GOODPUT_ERROR) ** 2
        seconds = max(self._brief(3.0), min(calls / rate, self._brief(8.0)), min(80 / rate, self._brief(15.0)))
        step = self._step(load, max(seconds, 4 * self._slowest_s, 8 / rate), purpose)
        return self._capped(replace(step, warmup_s=max(step.warmup_s, round(min(self.think_s, self.hold_s / 6), 1))))

    def light(self, load: float, seconds: float = 0.0) -> Step:
        """A third of the load. Where that is less than one session, the one is paced."""
        rate = self.iterations_per_s(load) / 3
        seconds = max(seconds, self._brief(5.0), min(100 / rate, self._brief(12.0)), 3 * self._slowest_s)
        step = self._step(self.snap(load / 3), seconds, LIGHT)
        return step if self.mode == "rate" or load >= 3 else self.paced(step, load * self.calls_per_unit / 3)

    def hold(self, load: float, share: float = 1.0, purpose: str = HOLD) -> Step:
        return self._step(load, max(share * self.hold_s, 4 * self._slowest_s, 8 / self.iterations_per_s(load)), purpose)

    def trickle(self, load: float, seconds: float, per_s: float = TRICKLE_PER_S) -> Step:
        """A few calls on the sessions that are open, to see whether the server is itself again."""
        per_s = min(per_s, self.iterations_per_s(load) / 4)
        step = Step(self.mode, load, round(max(seconds, 2 / per_s), 1), REST, scored=False, arrivals="even")
        return replace(step, load=per_s) if self.mode == "rate" else self.paced(step, per_s)

    def paced(self, step: Step, per_s: float) -> Step:
        return step if self.mode == "rate" else replace(step, max_calls_per_s=min(per_s, self.ceiling.calls_per_s))

    def lasts_s(self, step: Step) -> float:
        """With the wait for its last answer."""
        return step.warmup_s + step.seconds + 1.3 * self._slowest_s

    def _step(self, load: float, seconds: float, purpose: str) -> Step:
        settle_s = max(self._brief(0.4), 1.5 * self._slowest_s)
        cap = None if self.mode == "rate" else self._cap_on_calls()
        return Step(self.mode, load, round(seconds, 1), purpose, round(settle_s, 1), max_calls_per_s=cap)

    def _capped(self, step: Step) -> Step:
        """An overload shows the capacity as well with a short queue as with a long one, and does less harm."""
        if self.mode != "rate":
            return step
        light = self._baseline.latencies
        usual = step.load * light.iteration_s / self.workers
        queued = step.load * max(
            QUEUE_S + min(light.iteration_s, light.iteration_s / 3 + SLOW_ITERATION_S), self.pause_s
        )
        scatter = 1.0 if self._load.arrivals == "poisson" else max(0.1, light.scatter)
        cap = usual + 3 * math.sqrt(usual * scatter) + queued / self.workers + 1
        # The server may have only half this capacity, and a call that times out shows nothing of it.
        cap = min(cap, max(1.25 * usual + 1, 0.4 * self.deadline_s * step.load / self.workers))
        return replace(step, max_in_flight=min(math.ceil(cap), self._load.max_in_flight))

    def _brief(self, seconds: float) -> float:
        """A plan that asks for short holds gets other steps that are shorter too, but by less."""
        return seconds * min(1.0, max(0.4, math.sqrt(self.hold_s / 40)))

    def _cap_on_calls(self) -> float | None:
        return None if math.isinf(self.ceiling.calls_per_s) else self.ceiling.calls_per_s

    @property
    def _slowest_s(self) -> float:
        return self._baseline.latencies.slowest_s

    def _calls_per_iteration(self) -> float:
        light, planned = self._baseline.latencies, self.ceiling.planned_calls
        if not light.flows.count:
            return planned
        if steps := [each for each in self._baseline.unqueued if each.step.mode == "rate"]:
            flows = [sum(tally.offered for key, tally in each.series.items() if key.is_flow) for each in steps]
            iterations = sum(
                max(count, int(each.step.load * each.seconds)) for count, each in zip(flows, steps, strict=True)
            )
            return max(sum(calls_per_s(each) * each.seconds for each in steps), 1) / max(iterations, 1)
        # The warm-up's iterations are not counted. Taking all its calls for its flows' errs on the safe side.
        return max(planned, light.calls.count / light.flows.count if planned == 1 else 0.0)
