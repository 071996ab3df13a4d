"""The search as a strategy: the order of its procedures, replayed over the steps so far."""

from collections.abc import Sequence
from itertools import takewhile

from loadgen.metrics import fmt
from loadgen.plan.model import Plan
from loadgen.strategy.base import Conclusion, Judgement
from loadgen.strategy.capacity import Phase, Progress
from loadgen.strategy.search import bracket, knee, safe
from loadgen.strategy.search.ceiling import Ceiling
from loadgen.strategy.search.rules import CRASHED, LIMIT, REST
from loadgen.strategy.search.state import Changed, Ended, Procedure, Search, Stage
from loadgen.strategy.search.verdict import conclude
from loadgen.strategy.step import Step, StepResult

MOST_CHANGES = 5
SILENT_STEPS = 3


def _search(search: Search) -> Procedure[Conclusion]:
    try:
        yield from _warm_up(search)
        try:
            estimate = yield from bracket.locate(search)
        except Changed as change:
            estimate = change.estimate
        for _ in range(MOST_CHANGES):
            try:
                search.safe = search.no_safe_load = None
                held = yield from knee.confirm(search, estimate)
                search.no_safe_load = yield from safe.find(search, held)
                if search.safe and knee.has_time_to_look_again(search, estimate):
                    # An autoscaler may take minutes.
                    yield from knee.look_above(search, estimate, held.load, [])
                return conclude(search)
            except Changed as change:
                estimate = change.estimate
        raise Ended("unstable")
    except Ended as end:
        return conclude(search, end)


def _warm_up(search: Search) -> Procedure[None]:
    """One iteration at a time, to learn how long an iteration takes."""
    for _ in range(SILENT_STEPS):
        result = (yield from search.run(search.steps.one_at_a_time())).result
        search.baseline.learn_from_scout(result)
        if result.warmup.ok or any(tally.ok for tally in result.series.values()):
            return
    raise Ended("refusing")


class CapacitySearch:
    kind = "knee"
    repeats_lost_steps = True

    def __init__(self, plan: Plan, ceiling: Ceiling) -> None:
        self._plan, self._ceiling = plan, ceiling
        self._restart()

    def announce(self) -> str:
        load, ceiling = self._plan.load, self._ceiling
        budget = f" It ends within {fmt.duration(load.budget)}." if load.budget else ""
        return (
            f"Searching for the knee over {ceiling.over}: the load doubles until the server gives way, "
            f"{ceiling.describe()}. The knee and then a safe load are each held for "
            f"{fmt.duration(self._search.steps.hold_s)}.{budget}"
        )

    def next(self, history: Sequence[StepResult]) -> Step | Conclusion:
        self._follow(history)
        return self._move

    def cut_short(self, history: Sequence[StepResult], running: StepResult) -> str | None:
        self._follow(history)
        if running.crashes and not self._search.objectives.forgives_crashes:
            return CRASHED
        return self._search.stop(running)

    def judge(self, history: Sequence[StepResult]) -> Judgement:
        if self._agrees_up_to(history) < len(history):
            self._follow(history)
        return self._search.trials[len(history) - 1].judgement

    def interrupted(self, history: Sequence[StepResult], how: str) -> Conclusion:
        """What had been found when the run was stopped. `how` begins the verdict, as in "Interrupted"."""
        self._follow(history)
        return self._move if isinstance(self._move, Conclusion) else conclude(self._search, Ended("unconfirmed"), how)

    def progress(self, history: Sequence[StepResult], running: StepResult) -> Progress:
        self._follow(history)
        search, step = self._search, running.step
        elapsed_s = running.start_s + running.elapsed_s - (history[0] if history else running).start_s
        left_s = max(0.0, step.warmup_s + step.seconds - running.elapsed_s) + _seconds_after(search, step)
        phase: Phase = "knee hold" if search.stage == "short hold" else search.stage
        waits = step.purpose in (REST, LIMIT)
        left_s = max(0.0, min(left_s, search.budget_s - elapsed_s))
        return Progress("wait" if waits else phase, *search.range, elapsed_s, left_s)

    def _restart(self) -> None:
        self._search = Search(self._plan, self._ceiling)
        self._procedure = _search(self._search)
        self._move: Step | Conclusion = next(self._procedure)

    def _agrees_up_to(self, history: Sequence[StepResult]) -> int:
        pairs = zip(self._search.trials, history, strict=False)
        return sum(trial.result is result for trial, result in pairs)

    def _follow(self, history: Sequence[StepResult]) -> None:
        if self._agrees_up_to(history) < len(self._search.trials):
            self._restart()
        for result in history[len(self._search.trials) :]:
            try:
                self._move = self._procedure.send(result)
            except StopIteration as end:
                self._move = end.value


def _seconds_after(search: Search, step: Step) -> float:
    """The steps that will follow this one, if none of them fails."""
    steps, load = search.steps, search.high or search.low or search.steps.first
    narrow_s, hold_s = steps.lasts_s(steps.narrow(load)), steps.lasts_s(steps.hold(load))
    stages: dict[Stage, float] = {
        "scout": 4 * steps.lasts_s(steps.scout(load)),
        "narrow": narrow_s,
        "short hold": steps.lasts_s(steps.light(load)) + (hold_s / 4 + narrow_s) * (steps.hold_s >= 30),
        "knee hold": hold_s + narrow_s,
        "surge": safe.seconds_needed(search, load, surged=False) - hold_s,
        "safe hold": hold_s,
    }
    later = list(stages.values())[list(stages).index(search.stage) :]
    done = takewhile(lambda trial: trial.stage == search.stage, reversed(search.trials))
    # A step that failed, and the wait after it, did none of the stage's work.
    done_s = steps.lasts_s(step) + sum(trial.result.elapsed_s for trial in done if trial.passed)
    return sum(later[1:]) + max(0.0, later[0] - (0.0 if step.purpose in (REST, LIMIT) else done_s))
