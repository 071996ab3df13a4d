"""A matrix's warm cases, followed by a capacity search on each setup."""

from collections.abc import Sequence

from msgspec.structs import replace

from loadgen.matrix.strategy import MatrixStrategy
from loadgen.metrics import fmt
from loadgen.strategy.base import Conclusion, Judgement, Strategy
from loadgen.strategy.step import Step, StepResult


def search_case(setup: str) -> str:
    """The `Step.case` of a setup's search, which has a plan of its own."""
    return f"{setup} search"


class CasesThenSearches:
    kind = "matrix"
    repeats_lost_steps = False

    def __init__(self, cases: MatrixStrategy) -> None:
        self._cases = cases
        self.searches: dict[str, Strategy] = {}
        self.results: dict[str, Conclusion] = {}
        """Both are keyed by `Step.case`. A result's step indices count all the matrix's scored steps."""

    def announce(self) -> str:
        later = f" Then a capacity search runs on {fmt.counted(len(self.searches), 'setup')}, one after another."
        return self._cases.announce() + later * bool(self.searches)

    def next(self, history: Sequence[StepResult]) -> Step | Conclusion:
        if len(history) < len(self._cases.program):
            return self._cases.next(history)
        for case, search in self.searches.items():
            if isinstance(move := search.next(_of(case, history)), Step):
                return replace(move, case=case)
            scored = [result.step.case for result in history if result.step.scored]
            self.results[case] = _shifted(move, scored.index(case) if case in scored else 0)
        conclusion = self._cases.next(history[: len(self._cases.program)])
        assert isinstance(conclusion, Conclusion)
        results = self.results.items()
        return replace(
            conclusion,
            exit_code=max([conclusion.exit_code, *(result.exit_code for _, result in results)]),
            method=" ".join(dict.fromkeys([conclusion.method, *(result.method for _, result in results)])),
            warnings=conclusion.warnings + tuple(f"{case}: {it}" for case, result in results for it in result.warnings),
        )

    def cut_short(self, history: Sequence[StepResult], running: StepResult) -> str | None:
        if search := self.searches.get(running.step.case):
            return search.cut_short(_of(running.step.case, history), running)
        return self._cases.cut_short(history, running)

    def judge(self, history: Sequence[StepResult]) -> Judgement:
        case = history[-1].step.case
        return self.searches[case].judge(_of(case, history)) if case in self.searches else self._cases.judge(history)


def _of(case: str, history: Sequence[StepResult]) -> list[StepResult]:
    return [result for result in history if result.step.case == case]


def _shifted(result: Conclusion, by: int) -> Conclusion:
    knee, capacity = result.knee, result.capacity
    if knee:
        step, failed_step = (None if index is None else index + by for index in (knee.step, knee.failed_step))
        knee = replace(knee, step=step, failed_step=failed_step)
    if capacity and capacity.safe:
        capacity = replace(capacity, safe=replace(capacity.safe, step=capacity.safe.step + by))
    return replace(result, knee=knee, capacity=capacity)
