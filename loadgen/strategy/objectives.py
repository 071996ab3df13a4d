"""The plan's objectives, set against what was measured. One with no data never passes."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from loadgen.metrics import fmt
from loadgen.metrics.histogram import Histogram
from loadgen.metrics.interval import exceeds_share
from loadgen.metrics.tally import Series, Tally
from loadgen.metrics.window import OTHER
from loadgen.plan.model import Entry, Plan, Slo
from loadgen.protocol.failure import Kind
from loadgen.strategy.base import ALL_FLOWS, WHOLE_RUN, Objective
from loadgen.strategy.step import StepResult
from loadgen.text import some

DEFAULT_ERROR_SHARE = 0.01


@dataclass(frozen=True)
class Goal:
    """An `slo` section, and what it is about."""

    slo: Slo
    label: str | None = None
    """None for the whole run."""
    is_flow: bool = False

    @property
    def scope(self) -> str:
        return self.label or WHOLE_RUN

    def covers(self, series: Series) -> bool:
        return series.is_flow == self.is_flow and self.label in (None, series.label)

    def tally(self, result: StepResult) -> Tally:
        return Tally.merged(tally for series, tally in result.series.items() if self.covers(series))


class Objectives:
    def __init__(self, plan: Plan, *, default_errors: float | None = None) -> None:
        self._deadline_s = plan.load.deadline
        self.error_share = default_errors if plan.slo.errors is None else plan.slo.errors
        self.forgives_crashes = plan.slo.errors is not None
        self.memory_growth = plan.slo.memory_growth
        self._default_errors = plan.slo.errors is None
        self._workload = plan.workload
        self.goals = [Goal(plan.slo.model_copy(update={"errors": self.error_share}))]
        for entry in _entries(plan.workload):
            if entry.slo and (goal := Goal(entry.slo, entry.label, entry.flow is not None)) not in self.goals:
                self.goals.append(goal)

    @property
    def bound_latency(self) -> bool:
        return any(goal.slo.percentiles for goal in self.goals)

    @property
    def longest_limit_s(self) -> float:
        return max((limit_s for goal in self.goals for limit_s in goal.slo.percentiles.values()), default=0.0)

    def bound_latency_of(self, series: Series) -> bool:
        return any(goal.slo.percentiles for goal in self._governing(series))

    def bound_errors_of(self, series: Series) -> bool:
        return any(goal.slo.errors is not None for goal in self._governing(series))

    def _governing(self, series: Series) -> Iterator[Goal]:
        """A limit on all calls also applies to flows."""
        return (goal for goal in self.goals if goal.label is None or goal.covers(series))

    def assess(self, result: StepResult) -> tuple[Objective, ...]:
        found = [objective for goal in self.goals for objective in self._assess(goal, result)]
        if self.error_share is not None:
            found += self.errors_of_each(result.series)
        if own := _flows_own_failures(result):
            flows = _flows(result)
            found.append(self._errors(ALL_FLOWS, self._error_limit, Tally(flows.ok + flows.not_ok - own, own)))
        return tuple(found)

    @property
    def _error_limit(self) -> float:
        return DEFAULT_ERROR_SHARE if self.error_share is None else self.error_share

    def errors_of_each(self, tallies: Mapping[Series, Tally]) -> Iterator[Objective]:
        """The tools and flows that are over the run's error limit beyond chance, which a sum over all would hide."""
        if self.error_share is not None and len(tallies) == 1 and not next(iter(tallies)).is_flow:
            return
        for series, tally in tallies.items():
            if not tally.not_ok or (limit := self._limit_for(series)) is None:
                continue
            # A task that raises is counted among all flows, at any load.
            raised = tally.errors.get(Kind.TASK_EXCEPTION, 0)
            if exceeds_share(tally.not_ok - raised, tally.ok + tally.not_ok, limit, len(tallies)):
                yield share_objective(series.label, "errors", limit, tally.error_share)

    def _limit_for(self, series: Series) -> float | None:
        """None if it has its own. A flow may fail as often as its steps may, and a step as often as its flow."""
        if any(goal.label and goal.slo.errors is not None and goal.covers(series) for goal in self.goals):
            return None
        limit = self._error_limit
        for flow in self._workload:
            steps = list(_entries(flow.inner))
            if series.is_flow and flow.label == series.label:
                limit += sum(map(_own_error_limit, steps))
            elif not series.is_flow and any(step.label == series.label for step in steps):
                limit = max(limit, _own_error_limit(flow))
        return limit

    def unproven(self, tallies: Mapping[Series, Tally]) -> Iterator[Objective]:
        """An objective with no data for each tool or flow that was named or called, and has no ok answer."""
        for series, tally in tallies.items():
            limit = self._limit_for(series)
            judged = exceeds_share(tally.not_ok, tally.not_ok, self._error_limit, len(tallies))
            if tally.offered and not tally.ok and limit is not None and not judged:
                how = f"{tally.not_ok:,} failed" if tally.not_ok else f"{tally.cancelled:,} were cancelled unfinished"
                yield self._no_data(series.label, f"of {tally.offered:,} tried, {how}")
        named, seen = dict.fromkeys(entry.label for entry in self._workload), {series.label for series in tallies}
        # With none of them seen, Python tasks took the place of the plan's workload.
        if OTHER not in seen and seen & named.keys():
            for label in named:
                if label not in seen and not any(goal.label == label for goal in self.goals):
                    yield self._no_data(label, "it was never picked, so run longer or raise its weight")

    def _no_data(self, label: str, why: str) -> Objective:
        detail = f"`{label}` has no ok answer: {why}"
        return Objective(label, "errors", "%", self._error_limit * 100, None, "no_data", detail)

    def _errors(self, scope: str, limit: float, tally: Tally) -> Objective:
        objective = share_objective(scope, "errors", limit, tally.error_share)
        by_default = self._default_errors and scope in (WHOLE_RUN, ALL_FLOWS)
        if objective.verdict == "fail" and by_default and tally.not_ok == 1 and tally.ok:
            return replace(objective, verdict="pass", detail="one stray failure is within chance")
        return objective

    def _assess(self, goal: Goal, result: StepResult) -> Iterator[Objective]:
        tally = goal.tally(result)
        for rank, limit_s in sorted(goal.slo.percentiles.items()):
            metric, seconds = f"p{rank:g}", percentile_s(tally, rank)
            if seconds is None:
                yield Objective(goal.scope, metric, "ms", limit_s * 1000, None, "no_data")
            else:
                # All that is known of an unanswered call is that its answer would have come after the deadline.
                shown_s = max(self._deadline_s, tally.latency.max_s) if math.isinf(seconds) else seconds
                yield Objective(
                    goal.scope, metric, "ms", limit_s * 1000, shown_s * 1000, "pass" if seconds <= limit_s else "fail"
                )
        if goal.slo.errors is not None:
            yield self._errors(goal.scope, goal.slo.errors, tally)
        if (floor := goal.slo.goodput) is not None:
            if not result.seconds or not tally.offered:
                yield Objective(goal.scope, "goodput", "/s", floor, None, "no_data")
            else:
                goodput = sum(ok for series, ok in result.ended_ok.items() if goal.covers(series)) / result.seconds
                yield Objective(goal.scope, "goodput", "/s", floor, goodput, "pass" if goodput >= floor else "fail")


def share_objective(scope: str, metric: str, limit: float, observed: float | None) -> Objective:
    if observed is None:
        return Objective(scope, metric, "%", limit * 100, None, "no_data")
    return Objective(scope, metric, "%", limit * 100, observed * 100, "pass" if observed <= limit else "fail")


def percentile_s(tally: Tally, rank: float, timed: Histogram | None = None) -> float | None:
    """Calls that timed out or were dropped rank as slower than any other, so losing the slow ones gains nothing."""
    timed = tally.latency if timed is None else timed
    unanswered = max(tally.timed_out, tally.errors.get("timeout", 0)) + tally.dropped
    if not timed.count:
        return math.inf if unanswered else None
    among_answered = round(rank * (timed.count + unanswered) / timed.count, 9)
    return math.inf if among_answered > 100 else timed.percentile_s(among_answered)


def describe_all(objectives: Iterable[Objective], verdict: str) -> str:
    """The first few with that verdict, or nothing."""
    return some([objective.describe() for objective in objectives if objective.verdict == verdict], 3, "; ")


def flow_warnings(result: StepResult) -> list[str]:
    flows, warnings = _flows(result), []
    if flows.not_ok:
        warnings.append(f"{flows.not_ok:,} of {flows.offered:,} flows and tasks failed{fmt.mostly(flows)}.")
    if flows.cancelled > DEFAULT_ERROR_SHARE * flows.offered:
        warnings.append(
            f"{flows.cancelled:,} of {flows.offered:,} flows and tasks were cancelled unfinished, so their latency "
            "leaves out the longest. A flow has load.deadline to finish once the load stops."
        )
    return warnings


def _flows(result: StepResult) -> Tally:
    return Tally.merged(tally for series, tally in result.series.items() if series.is_flow)


def _flows_own_failures(result: StepResult) -> int:
    """Flows that failed with no failed call to account for it, which a share of calls would never show."""
    flows = _flows(result)
    failed_calls = sum(tally.not_ok for series, tally in result.series.items() if not series.is_flow)
    return max(flows.errors.get(Kind.TASK_EXCEPTION, 0), flows.not_ok - failed_calls)


def _own_error_limit(entry: Entry) -> float:
    return (entry.slo and entry.slo.errors) or 0.0


def _entries(entries: Iterable[Entry]) -> Iterator[Entry]:
    for entry in entries:
        yield entry
        yield from _entries(entry.inner)
