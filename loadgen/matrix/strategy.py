"""A matrix: each case's calls are split over rounds, and each round takes the cases in a new, seeded order.

So whatever drifts during the run, such as another process or the CPU's temperature, affects all cases alike.
"""

import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence

from loadgen.errors import ExitCode
from loadgen.matrix.grid import Case
from loadgen.metrics import fmt
from loadgen.metrics.tally import Tally
from loadgen.strategy import generator, wording
from loadgen.strategy.base import Conclusion, Judgement
from loadgen.strategy.objectives import DEFAULT_ERROR_SHARE
from loadgen.strategy.schedule import share
from loadgen.strategy.step import Step, StepResult
from loadgen.text import some

# A case that only times out would otherwise wait one deadline for each of its calls.
_TIMEOUTS_TO_GIVE_UP = 3
_FAILURES_NAMED = 4


class MatrixStrategy:
    kind = "matrix"
    repeats_lost_steps = False

    def __init__(self, cases: Sequence[Case], rounds: int, seed: int) -> None:
        self.cases = cases
        self.rounds = rounds
        self.program: list[tuple[int, Step]] = []
        """Every step in order, with the index of its case."""
        order = random.Random(seed)
        for number in range(rounds):
            for index in order.sample(range(len(cases)), len(cases)):
                case = cases[index]
                # Later rounds find the server warm, and only need to warm up their new sessions.
                if warmup := case.warmup_calls if number == 0 else min(case.warmup_calls, 2 * case.concurrency):
                    self.program.append((index, _step(case, "warm-up", warmup, scored=False)))
                size = "" if case.payload_bytes is None else f" {case.payload_bytes} B"
                purpose, calls = f"{number + 1}/{rounds} {case.tool}{size}", share(case.calls, number, rounds)
                self.program.append((index, _step(case, purpose, calls, scored=True)))

    def announce(self) -> str:
        calls = sum(step.iterations or 0 for _, step in self.program)
        return f"Running {fmt.counted(len(self.cases), 'case')} in {self.rounds} rounds: {calls:,} calls in all."

    def next(self, history: Sequence[StepResult]) -> Step | Conclusion:
        return self.program[len(history)][1] if len(history) < len(self.program) else self._conclude(history)

    def cut_short(self, history: Sequence[StepResult], running: StepResult) -> str | None:
        calls = running.calls
        return "its calls only time out" if calls.timed_out >= _TIMEOUTS_TO_GIVE_UP and not calls.ok else None

    def judge(self, history: Sequence[StepResult]) -> Judgement:
        calls = history[-1].calls
        if has_failed(calls.ok, calls.not_ok):
            return Judgement(False, fmt.commonest_error(calls) or "", "errors")
        return Judgement(None)

    def _conclude(self, history: Sequence[StepResult]) -> Conclusion:
        method = (
            f"Closed loops, with each case's calls split over {self.rounds} rounds in seeded random order. Intervals "
            "are 95% intervals from the spread between rounds. Cold trials ran afterwards, and are in no case."
        )
        tallies = [Tally() for _ in self.cases]
        crashes: Counter[str] = Counter()
        cpu_bound = set()
        for (index, step), result in zip(self.program, history, strict=True):
            if limit := generator.own_failures(result):
                return Conclusion(ExitCode.INVALID, f"Not a valid comparison: {limit}.", method)
            crashes[step.case] += result.crashes
            if step.scored:
                tallies[index].add_outcomes(result.calls)
                if any((worker.cpu_share or 0) > generator.BUSY_SHARE for worker in result.workers.values()):
                    cpu_bound.add(index)
        warnings = []
        if cpu_bound:
            warnings.append(
                f"The generator used all of its core in {fmt.counted(len(cpu_bound), 'case')}, where goodput is "
                "the client's limit and not the server's."
            )
        failures = [
            *self._failures(tallies),
            *(f"{setup} failed. {wording.crash(count)}." for setup, count in crashes.items() if count),
        ]
        exit_code = ExitCode.FELL_SHORT if failures else ExitCode.OK
        return Conclusion(exit_code, some(failures, _FAILURES_NAMED, " "), method, warnings=tuple(warnings))

    def _failures(self, tallies: Sequence[Tally]) -> Iterator[str]:
        """A sentence for each setup that has a failed case."""
        for setup in dict.fromkeys(case.setup for case in self.cases):
            own = [tally for case, tally in zip(self.cases, tallies, strict=True) if case.setup == setup]
            if failed := [tally for tally in own if has_failed(tally.ok, tally.not_ok)]:
                calls = Tally.merged(failed)
                where = f" in {len(failed)} of {len(own)} cases" if len(own) > 1 else ""
                counts = f"{calls.not_ok:,} of {calls.ok + calls.not_ok:,} calls were not ok"
                yield f"{setup} failed{where}: {counts}{fmt.mostly(calls)}."


def has_failed(ok: int, not_ok: int) -> bool:
    """Whether a case has too many errors for its figures to count. One stray error is never too many."""
    return not ok or not_ok > max(1, DEFAULT_ERROR_SHARE * (ok + not_ok))


def _step(case: Case, purpose: str, calls: int, *, scored: bool) -> Step:
    return Step(
        "concurrency",
        case.concurrency,
        math.inf,
        purpose,
        iterations=calls,
        scored=scored,
        case=case.setup,
        entry=case.entry,
    )
