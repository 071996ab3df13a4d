"""The knee search as a strategy: which search leads, how long its steps last, and when it gives up."""

import math
from collections.abc import Sequence

from loadgen.plan.model import Plan
from loadgen.strategy.base import Conclusion, Judgement
from loadgen.strategy.knee.bracket import Finding, Probe, Scale, highest_passing
from loadgen.strategy.knee.ceiling import Ceiling
from loadgen.strategy.knee.findings import conclude, method
from loadgen.strategy.knee.plateau import smallest_sufficient
from loadgen.strategy.knee.rules import CRASHED, hopeless
from loadgen.strategy.knee.trials import HOLD, SCOUT, Trials
from loadgen.strategy.objectives import Objectives
from loadgen.strategy.step import Step, StepResult
from loadgen.workload.think import mean_think_s

MOST_STEPS = 40
SILENT_STEPS = 3
FIRST_RATE = 10.0
WARMUP_S = 1.0
MEMORY_HOLD_S = 20.0
GOODPUT_ERROR = 0.018
"""The standard error at which a step can tell 95% of the peak from the peak."""


class KneeSearch:
    kind = "knee"
    repeats_lost_steps = True

    def __init__(self, plan: Plan, ceiling: Ceiling) -> None:
        self._over = over = ceiling.over
        self._ceiling = ceiling
        self._max_calls_per_s = None if math.isinf(ceiling.calls_per_s) else ceiling.calls_per_s
        self._warmup_s = WARMUP_S if plan.load.warmup is None else plan.load.warmup
        self._think_s = mean_think_s(plan.load.think) if over == "agents" else 0.0
        self._objectives = Objectives(plan)
        self._seeks_plateau = over != "rate" and not self._objectives.bound_latency
        self._trials = Trials(self._objectives)

    def announce(self) -> str:
        ceiling = self._ceiling.describe()
        return f"Searching for the knee over {self._over}: the load doubles until a step fails, {ceiling}."

    def next(self, history: Sequence[StepResult]) -> Step | Conclusion:
        self._trials.follow(history)
        if not history:
            return self._one_at_a_time("warm-up", seconds=6.0, warmup_s=self._warmup_s)
        move = self._move(history)
        if isinstance(move, Probe):
            return self._sized(move)
        if isinstance(move, Finding):
            return conclude(
                move, history, self._trials, self._objectives, self._ceiling, method(self._over, self._objectives)
            )
        return move

    def cut_short(self, history: Sequence[StepResult], running: StepResult) -> str | None:
        if running.crashes and not self._objectives.forgives_crashes:
            return CRASHED
        if not running.step.scored:
            return None
        self._trials.follow(history)
        return hopeless(running, self._trials.baseline, self._objectives)

    def judge(self, history: Sequence[StepResult]) -> Judgement:
        self._trials.follow(history)
        return self._trials.all[-1].judgement if history[-1].step.scored else Judgement(None)

    def _move(self, history: Sequence[StepResult]) -> Step | Probe | Finding:
        trials = self._trials
        crashed = any(result.crashes for result in history) and not self._objectives.forgives_crashes
        if crashed or (len(history) >= SILENT_STEPS and all(map(_is_silent, history[-SILENT_STEPS:]))):
            return Finding("refusing")
        if _is_silent(history[-1]):
            # More load tells nothing about a server that does not answer. See whether it comes back.
            return self._one_at_a_time("check", seconds=2.0)
        scale = self._scale()
        # Goodput levels off at the ceiling too, and that is no plateau of the server's.
        seeks_plateau = self._seeks_plateau and not any(map(self._ceiling.held_back, trials.all))
        move = (smallest_sufficient(trials, scale) if seeks_plateau else None) or highest_passing(trials, scale)
        return Finding("unstable") if isinstance(move, Probe) and len(trials.all) >= MOST_STEPS else move

    def _one_at_a_time(self, purpose: str, seconds: float, warmup_s: float = 0.0) -> Step:
        rate = min(FIRST_RATE, self._ceiling.calls_per_s)
        return Step(
            "concurrency",
            1,
            max(seconds, 2 / rate),
            purpose,
            warmup_s,
            15,
            scored=False,
            spacing_s=1 / rate,
            max_calls_per_s=self._max_calls_per_s,
        )

    def _scale(self) -> Scale:
        iteration_s = self._trials.baseline.iteration_s
        # Half of what a server with one slot could carry.
        rate = min(FIRST_RATE, 0.5 / iteration_s) if iteration_s else FIRST_RATE
        first = {"rate": rate, "concurrency": 1, "agents": rate * (self._think_s + iteration_s)}[self._over]
        single_calls = not any(series.is_flow for series in self._trials.baseline.passed)
        return Scale(
            self._over,
            self._trials.all[0].load if self._trials.all else first,
            self._ceiling.most(self._trials),
            1 / (self._think_s + iteration_s) if self._think_s > 4 * iteration_s and single_calls else None,
        )

    def _sized(self, probe: Probe) -> Step:
        """Long enough for the calls that its verdict needs, and for the slowest tool to answer several times over."""
        baseline, rate = self._trials.baseline, self._expected_rate(probe.load)
        slowest_s = baseline.slowest_s
        settle_s = max(0.4, 2 * slowest_s)
        if probe.purpose == SCOUT:
            calls = 100 if self._seeks_plateau else 12
            seconds = max(1.0, min(calls / rate, 2.0), 3 * slowest_s, 5 / rate)
        elif self._seeks_plateau:
            calls = int(((1.0 if self._think_s else baseline.scatter) / GOODPUT_ERROR) ** 2)
            precise_s = min(max(calls / rate, 50 * baseline.iteration_s), 10.0)
            seconds = max(4.0, precise_s, min(min(calls, 400) / rate, 30.0), 8 * slowest_s)
        else:
            seconds = max(2.5, min(300 / rate, 15.0), 5 * slowest_s, 8 / rate)
            if probe.purpose == HOLD:
                seconds = max(8.0, 2 * seconds, min(self._calls_to_hold() / rate, 20.0))
                if self._objectives.memory_growth is not None:
                    seconds = max(seconds, MEMORY_HOLD_S)
            settle_s = max(settle_s, seconds / 4, min(1.5 * self._think_s, 30.0))
        paced_at = None if self._over == "rate" else self._max_calls_per_s
        return Step(
            self._over, probe.load, round(seconds, 1), probe.purpose, round(settle_s, 1), max_calls_per_s=paced_at
        )

    def _calls_to_hold(self) -> float:
        """A hundred of the rarest tool, and ten beyond the highest percentile that has an objective."""
        ranks = [rank for goal in self._objectives.goals for rank in goal.slo.percentiles if rank < 100]
        return max([100 / self._trials.baseline.rarest_share, *(10 / (1 - rank / 100) for rank in ranks)])

    def _expected_rate(self, load: float) -> float:
        if self._over == "rate":
            return load
        unhindered = load / max(self._think_s + self._trials.baseline.iteration_s, 1e-4)
        return min(unhindered, max((trial.goodput for trial in self._trials.all), default=0.0) * 1.2 or unhindered)


def _is_silent(result: StepResult) -> bool:
    """Something was tried, and nothing succeeded."""
    tallies = [result.warmup, *result.series.values()]
    if result.step.scored and not any(tally.offered for tally in tallies):
        return False
    return not any(tally.ok for tally in tallies)
