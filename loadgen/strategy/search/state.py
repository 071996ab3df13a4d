"""What a search has done and learned so far, and the one place where it runs a step."""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from msgspec.structs import replace

from loadgen.errors import ExitCode
from loadgen.plan.model import Plan
from loadgen.protocol.failure import Kind
from loadgen.strategy import generator
from loadgen.strategy.base import Judgement, KneeOutcome
from loadgen.strategy.capacity import Delay, RateLimit, SafeLoad
from loadgen.strategy.objectives import Objectives
from loadgen.strategy.search.baseline import Baseline
from loadgen.strategy.search.ceiling import Ceiling
from loadgen.strategy.search.rules import HOLD, LIGHT, NARROW, PEAK, RECOVERY, SCOUT, SHORT_HOLD, Rules
from loadgen.strategy.search.steps import Steps
from loadgen.strategy.step import Step, StepResult

type Procedure[T] = Generator[Step, StepResult, T]
type Stage = Literal["scout", "narrow", "short hold", "knee hold", "surge", "safe hold"]

MOST_STEPS = 90
SHORTEST_STEP_S = 1.0


@dataclass(frozen=True, eq=False)
class Trial:
    """A step that has run, with its verdict."""

    index: int
    """Among the scored steps."""
    stage: Stage
    result: StepResult
    judgement: Judgement
    served: float
    """The load that the server got through, in the search's own unit."""

    @property
    def load(self) -> float:
        return self.result.step.load

    @property
    def purpose(self) -> str:
        return self.result.step.purpose

    @property
    def passed(self) -> bool:
        return bool(self.judgement.passed)

    @property
    def rule(self) -> str | None:
        return self.judgement.rule

    @property
    def goodput(self) -> float:
        return self.result.goodput() or 0.0

    @property
    def end_s(self) -> float:
        return self.result.start_s + self.result.elapsed_s


@dataclass(frozen=True)
class KneeEstimate:
    """Where short steps put the knee."""

    load: float
    """The load to hold."""
    capacity: float
    """The most that the server got through, in the search's own unit."""
    above: Trial | None
    """The step that shows why more load is no use. None at the configured maximum."""
    high: float | None


class NoSafeLoad(NamedTuple):
    reason: str
    exit_code: ExitCode
    """The server fell short, or else it could not be tried."""


class Ended(Exception):
    """The search can go no further."""

    def __init__(self, outcome: KneeOutcome, failure: Trial | None = None) -> None:
        self.outcome, self.failure = outcome, failure


class Changed(Exception):
    """The server's capacity is not what it was, so the holds start again."""

    def __init__(self, estimate: KneeEstimate) -> None:
        self.estimate = estimate


class Search:
    def __init__(self, plan: Plan, ceiling: Ceiling) -> None:
        self.objectives = Objectives(plan)
        self.baseline = Baseline()
        self.rules = Rules(self.baseline, self.objectives)
        self.steps = Steps(plan, ceiling, self.baseline)
        self.budget_s = plan.load.budget or math.inf
        self.trials: list[Trial] = []
        self.is_generator_faulty = False
        self.stage: Stage = "scout"
        self.stop: Callable[[StepResult], str | None] = self.rules.hopeless
        """Why the step under way should end early."""
        self.low: float | None = None
        self.high: float | None = None
        self.doubted: float | None = None
        """A load that passed and now fails, until the search knows why."""
        self.knee: Trial | None = None
        """The hold that confirmed it."""
        self.above: Trial | None = None
        self.steadiness = 1.0
        """The least that the server got through in an overload, as a share of the most."""
        self.least_served = math.inf
        """Where that wanders, the knee at the server's slowest."""
        self.safe: SafeLoad | None = None
        self.no_safe_load: NoSafeLoad | None = None
        self.rate_limit: RateLimit | None = None
        self.delays: dict[str, Delay] = {}

    @property
    def seeks_plateau(self) -> bool:
        """A closed loop builds no backlog. Without a latency objective, its knee is where goodput stops rising."""
        return self.steps.mode != "rate" and not self.objectives.bound_latency

    @property
    def range(self) -> tuple[float | None, float | None]:
        """Where the knee lies, so far. A knee that was held stays within it while the search looks above."""
        if self.doubted:
            return None, max(self.doubted, self.high or 0.0)
        if not self.knee:
            return self.low, self.high
        return min(self.low or math.inf, self.knee.load), self.high and max(self.high, self.knee.load)

    @property
    def elapsed_s(self) -> float:
        return self.trials[-1].end_s - self.trials[0].result.start_s if self.trials else 0.0

    @property
    def left_s(self) -> float:
        """Of the budget."""
        return self.budget_s - self.elapsed_s

    @property
    def patience_s(self) -> float:
        """How long to wait for a server to come back: longer than the window of any quota that a hold can see."""
        return max(10.0, 1.25 * self.steps.hold_s)

    @property
    def is_fragile(self) -> bool:
        """An overload has been seen to outlast its cause."""
        return bool(self.delays.keys() & {"collapse", "slow_recovery"})

    @property
    def peak(self) -> float | None:
        """A step of a few calls, or one that only drained a backlog, measures nothing."""
        results = [each.result for each in self.trials if each.result.step.scored and each.purpose != RECOVERY]
        ample = [each for each in results if sum(each.ended_ok.values()) >= 50] or results
        return max((float(f"{each.goodput() or 0.0:.4g}") for each in ample), default=None)

    def highest_pass(self, below: Trial | None) -> Trial | None:
        passes = (each for each in self.trials if each.passed and (not below or each.load < below.load))
        return max(passes, key=lambda each: (each.load, each.index), default=None)

    def goodput_error(self, trial: Trial) -> float:
        """Two standard errors of its goodput, as a share."""
        light = self.baseline.latencies
        scatter = max(light.scatter, 1.0 if self.steps.think_s else 0.0)
        answers = max(1.0, trial.goodput * trial.result.seconds)
        # Each call that is in flight at either end of the window may fall on either side of it.
        return 2 * math.sqrt(scatter**2 * answers + trial.goodput * light.iteration_s / 3) / answers

    def note(self, delay: Delay) -> None:
        longest = max(delay, self.delays.get(delay.kind, delay), key=lambda each: each.seconds)
        self.delays[delay.kind] = replace(longest, seconds=math.ceil(longest.seconds))

    def run(
        self,
        step: Step,
        judge: Callable[[StepResult], Judgement] | None = None,
        stop: Callable[[StepResult], str | None] | None = None,
    ) -> Procedure[Trial]:
        """Raises Ended once the budget is spent, which may be after a part of the step."""
        scored = sum(trial.result.step.scored for trial in self.trials)
        if scored >= MOST_STEPS:
            raise Ended("unstable")
        over_s = self.steps.lasts_s(step) - self.left_s
        if over_s > 0 and self.trials and step.seconds - over_s < SHORTEST_STEP_S:
            raise Ended("unconfirmed")
        self.stop = stop or (self.rules.hopeless if step.scored else lambda _: None)
        result = yield replace(step, seconds=max(round(step.seconds - over_s, 1), 0.1)) if over_s > 0 else step

        judgement = (judge or self.rules.judge)(result) if step.scored else Judgement(None)
        # Unlike a lack of CPU, a fault in the generator's own code or data is not put right by another try.
        tallies = result.warmup, *result.series.values()
        self.is_generator_faulty = any(Kind.GENERATOR_ERROR in each.errors for each in tallies)
        if self.is_generator_faulty:
            judgement = Judgement(False, generator.own_failures(result) or "", "generator")
        if judgement.passed and step.purpose in (SCOUT, NARROW, PEAK, LIGHT, SHORT_HOLD, HOLD):
            self._learn(result)
        trial = Trial(scored, self.stage, result, judgement, self._served(result, judgement))
        self.trials.append(trial)
        self.steps.workers = max(1, len(result.workers))
        if result.crashes and not self.objectives.forgives_crashes:
            raise Ended("refusing", trial if step.scored else None)
        if self.is_generator_faulty:
            self.knee = None
            raise Ended("generator_limited", trial)
        if over_s > 0 and not result.stopped_early:
            raise Ended("unconfirmed")
        return trial

    def _learn(self, result: StepResult) -> None:
        step = result.step
        if step.purpose == LIGHT:
            self.baseline.learn_from_light(result)
        elif step.purpose == SCOUT or self.baseline.latencies.slowdown(result) < 0.5:
            self.baseline.learn_from_scout(result)
        # Where most calls queued, the slowest show the queue and not a pause.
        if step.purpose in (SHORT_HOLD, HOLD) and self.baseline.latencies.typical_ratio(result) < 2:
            self.steps.pause_s = min(1.0, result.calls.latency.percentile_s(99) or 0.0)
        if step.max_calls_per_s == self.steps.ceiling.calls_per_s and self.steps.is_paced(result):
            self.steps.paced_at = min(self.steps.paced_at, step.load)

    def _served(self, result: StepResult, judgement: Judgement) -> float:
        # A step that did not drain has yet to count the calls that were due in it.
        if result.step.mode == "rate" and result.step.drain:
            return result.step.load * self.rules.served(result, judgement.culprit)
        return (result.goodput() or 0.0) / self.steps.calls_per_unit
