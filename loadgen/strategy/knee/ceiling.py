"""The most that a search may offer. Its limit is in calls a second, while its loads are iterations or sessions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from loadgen.metrics import fmt
from loadgen.plan.model import Entry, Plan
from loadgen.strategy import wording
from loadgen.strategy.knee.trials import Trial, Trials
from loadgen.strategy.step import Mode, StepResult

REMOTE_CALLS_PER_S = 1000.0
"""Somebody else may be using a server on another machine, so a search of it has a ceiling unless told otherwise."""
REACHED_SHARE = 0.9


@dataclass(frozen=True)
class Ceiling:
    over: Mode
    calls_per_s: float
    sessions: float
    """Either may be infinite."""
    planned_calls: float
    """Of an iteration, on average, as far as the plan tells."""

    @classmethod
    def of(cls, plan: Plan, over: Mode, *, nearby: bool) -> Ceiling:
        load = plan.load
        limits = [limit for limit in (load.max_rate, load.max if over == "rate" else None) if limit is not None]
        weights = sum(entry.weight for entry in plan.workload)
        return cls(
            over,
            min(limits, default=math.inf if nearby else REMOTE_CALLS_PER_S),
            math.inf if over == "rate" or load.max is None else max(1, int(load.max)),
            sum(entry.weight * _calls_in(entry) for entry in plan.workload) / weights if weights else 1.0,
        )

    def describe(self) -> str:
        limits = []
        if self.sessions < math.inf:
            limits.append(f"{fmt.load(self.sessions, self.over)} (load.max)")
        if self.calls_per_s < math.inf:
            limits.append(f"{fmt.number(self.calls_per_s)} calls/s (load.max{'_rate' * (self.over != 'rate')})")
        return f"to at most {' and '.join(limits)}" if limits else "with no upper limit (load.max sets one)"

    def most(self, trials: Trials) -> float:
        """In the search's own unit."""
        passes = [trial for trial in trials.standing() if trial.passed]
        if self.over != "rate":
            return min([self.sessions, *(trial.load for trial in passes if self.held_back(trial))])
        calls_per_iteration = self._calls_per_iteration([trial.result for trial in trials.all if trial.passed], trials)
        if calls_per_iteration == 1 or math.isinf(self.calls_per_s):
            return self.calls_per_s
        iterations_per_s = self.calls_per_s / calls_per_iteration
        # The estimate moves a little with each step, which must not keep the search going.
        near = (trial.load for trial in passes if trial.load >= 0.97 * iterations_per_s)
        digit = 10 ** (math.floor(math.log10(iterations_per_s)) - 2)
        return min(near, default=float(f"{math.floor(round(iterations_per_s / digit, 6)) * digit:.3g}"))

    def held_back(self, trial: Trial) -> bool:
        """A closed loop at the limit is paced, so its sessions could have asked for more."""
        result = trial.result
        return self.over != "rate" and result.calls.sent >= REACHED_SHARE * self.calls_per_s * result.seconds > 0

    def _calls_per_iteration(self, passed: Sequence[StepResult], trials: Trials) -> float:
        if wording.has_flows(passed):
            iterations = sum(max(_flows_in(result), int(result.step.load * result.step.seconds)) for result in passed)
            return max(sum(result.calls.offered for result in passed), 1) / iterations
        # The warm-up's iterations are not counted. Taking all its calls for its flows' errs on the safe side.
        alone = trials.baseline.alone
        flows = sum(tally.offered for series, tally in alone.items() if series.is_flow)
        calls = sum(tally.offered for series, tally in alone.items() if not series.is_flow)
        return max(self.planned_calls, calls / flows if flows and self.planned_calls == 1 else 0.0)


def _flows_in(result: StepResult) -> int:
    return sum(tally.offered for series, tally in result.series.items() if series.is_flow)


def _calls_in(entry: Entry) -> int:
    return sum(map(_calls_in, entry.inner)) if entry.inner else int(not entry.think)
