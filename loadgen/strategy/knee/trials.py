"""The steps of a search so far, each with its verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

from loadgen.strategy.base import Judgement
from loadgen.strategy.knee.baseline import RATE_LIMITED, Baseline
from loadgen.strategy.knee.rules import judge_step
from loadgen.strategy.objectives import Objectives
from loadgen.strategy.step import StepResult

SCOUT, NARROW, REPEAT, HOLD, PEAK = "scout", "narrow", "repeat", "hold", "peak"


@dataclass(frozen=True)
class Trial:
    index: int
    """Among the scored steps."""
    result: StepResult
    judgement: Judgement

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
    def generators_fault(self) -> bool:
        return self.judgement.rule == "generator"

    @property
    def goodput(self) -> float:
        return self.result.goodput() or 0.0

    @property
    def failed_by_errors(self) -> bool:
        return self.judgement.rule == "errors"

    @property
    def rate_limited(self) -> bool:
        calls = self.result.calls
        refused = calls.errors.get(RATE_LIMITED, 0)
        return self.failed_by_errors and (2 * refused > calls.not_ok or refused > 0.01 * calls.offered)


class Trials:
    """A verdict depends only on the steps before it, so each is worked out once, however often a history is shown."""

    def __init__(self, objectives: Objectives) -> None:
        self._objectives = objectives
        self._seen: list[StepResult] = []
        self.all: list[Trial] = []
        self.baseline = Baseline()

    def follow(self, history: Sequence[StepResult]) -> None:
        if len(history) < len(self._seen) or any(a is not b for a, b in zip(history, self._seen, strict=False)):
            self._seen, self.all, self.baseline = [], [], Baseline()
        for result in history[len(self._seen) :]:
            self._seen.append(result)
            if result.step.scored:
                trial = Trial(len(self.all), result, judge_step(result, self.baseline, self._objectives))
                self.all.append(trial)
                if trial.passed:
                    self.baseline.learn_from_pass(result)
                elif not trial.generators_fault:
                    self.baseline.learn_from_failure(result)
            elif not self.all:
                self.baseline.alone = result.series

    def standing(self) -> list[Trial]:
        """The latest trial at each load, by rising load: a later verdict replaces an earlier one."""
        return sorted({trial.load: trial for trial in self.all}.values(), key=lambda trial: trial.load)

    def at(self, load: float) -> list[Trial]:
        return [trial for trial in self.all if trial.load == load]

    def goodput_per_session(self) -> float:
        """In a closed loop, while goodput still rose in step with the load."""
        passes = [trial for trial in self.all if trial.passed]
        greatest = max((trial.goodput for trial in passes), default=0.0)
        rising = [trial for trial in passes if trial.goodput < 0.85 * greatest] or passes[:1]
        session_s = sum(trial.load * trial.result.seconds for trial in rising)
        return sum(trial.goodput * trial.result.seconds for trial in rising) / session_s if session_s else 0.0

    def confirmed(self, failure: Trial) -> bool:
        """Whether its load has failed twice since it last passed, by the fault of the same side."""
        alike = 0
        for trial in self.at(failure.load):
            alike = 0 if trial.passed else alike + (trial.generators_fault == failure.generators_fault)
        return alike >= 2
