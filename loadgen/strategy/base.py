"""What the coordinator asks of a strategy. Every answer is a pure function of the steps so far."""

from collections.abc import Sequence
from typing import Literal, Protocol

from msgspec import Struct

from loadgen.errors import ExitCode
from loadgen.metrics import fmt
from loadgen.metrics.growth import Growth
from loadgen.strategy.capacity import Capacity
from loadgen.strategy.step import Mode, Step, StepResult

WHOLE_RUN = "all"
ALL_FLOWS = "all flows"

type KneeOutcome = Literal[
    "found", "rate_limited", "above_range", "below_range", "refusing", "unstable", "generator_limited", "unconfirmed"
]


class Judgement(Struct, frozen=True):
    """The verdict on one step."""

    passed: bool | None
    """None where there is nothing to judge by."""
    reason: str = ""
    rule: str | None = None
    """The rule that failed: "errors", "backlog", "latency", "objective", "throughput" or "generator"."""
    culprit: str | None = None
    """The tool or flow that broke that rule."""


class Knee(Struct, frozen=True):
    outcome: KneeOutcome
    value: float | None
    """None unless found or rate-limited."""
    failed_at: float | None
    reason: str
    method: str
    over: Mode = "rate"
    sustained: float | None = None
    """The highest load that passed: a lower bound where there is no knee."""
    rule: str | None = None
    culprit: str | None = None
    step: int | None = None
    """The step whose figures stand for the result, as an index into the scored steps."""
    failed_step: int | None = None
    low: float | None = None
    high: float | None = None
    """The range that the knee lies in, as far as the search got."""


class Objective(Struct, frozen=True):
    scope: str
    """"all", or the name of a tool or flow."""
    metric: str
    """Such as "p99", "errors" or "goodput"."""
    unit: Literal["ms", "%", "/s", "MiB/min", "/min", ""]
    limit: float
    observed: float | None
    verdict: Literal["pass", "fail", "no_data"]
    detail: str = ""
    """What was seen, where the figures alone do not explain the verdict."""

    @property
    def name(self) -> str:
        return self.metric + ("" if self.scope == WHOLE_RUN else f" of {self.scope}")

    @property
    def observed_text(self) -> str:
        return "no data" if self.observed is None else self._amount(self.observed)

    @property
    def limit_text(self) -> str:
        return self.unit and f"{'at least' if self.metric == 'goodput' else 'limit'} {self._amount(self.limit)}"

    def _amount(self, value: float) -> str:
        """Empty for an objective with no unit, which is simply met or not."""
        return fmt.duration(value / 1000) if self.unit == "ms" else self.unit and fmt.with_unit(value, self.unit)

    def describe(self) -> str:
        """Such as "p99 of `search` 310 ms, limit 250 ms"."""
        of = {WHOLE_RUN: "", ALL_FLOWS: " of flows and tasks"}.get(self.scope, f" of `{self.scope}`")
        if self.observed is None:
            return self.detail or f"no data for {self.metric}{of}"
        return self.detail or f"{self.metric}{of} {self.observed_text}, {self.limit_text}"


class Recovery(Struct, frozen=True):
    """After a spike: how long until latency and errors were as before it."""

    stage: str
    seconds: float | None
    """None if they were not by the end of the run."""


class Conclusion(Struct, frozen=True):
    exit_code: ExitCode
    verdict: str
    """One or two sentences: the first thing that the user reads."""
    method: str
    knee: Knee | None = None
    objectives: tuple[Objective, ...] = ()
    recoveries: tuple[Recovery, ...] = ()
    warnings: tuple[str, ...] = ()
    growth: tuple[Growth, ...] = ()
    capacity: Capacity | None = None


class Strategy(Protocol):
    @property
    def kind(self) -> str:
        """The summary's `kind`: "knee", "steady", "stages" or "matrix"."""

    @property
    def repeats_lost_steps(self) -> bool:
        """Whether a step that lost a worker can be run again. Such a step never enters the history."""

    def announce(self) -> str:
        """What is about to be offered and within what limits, said before any load."""

    def next(self, history: Sequence[StepResult]) -> Step | Conclusion: ...

    def cut_short(self, history: Sequence[StepResult], running: StepResult) -> str | None:
        """Why the running step should stop now, if it should."""

    def judge(self, history: Sequence[StepResult]) -> Judgement:
        """Of the last step in the history."""
