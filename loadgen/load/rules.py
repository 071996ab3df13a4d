"""Whether one step of a search passed, judged for each tool and flow against how it behaved under light load."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from loadgen.load import generator, wording
from loadgen.load.objectives import ALL_FLOWS, WHOLE_RUN, Objectives, describe
from loadgen.load.step import StepResult
from loadgen.load.strategy import Judgement
from loadgen.measure.tally import Series, Tally

ERROR_RISE = 0.01
MOST_BACKGROUND = 0.1
BACKLOG_SHARE = 0.03
SLOWDOWN = 3
SLACK_S = 0.01
BASELINE_CALLS = 100
FEWEST_CALLS = 10
RATE_LIMITED = "http_429"


@dataclass
class Baseline:
    """What the steps that passed have shown."""

    light: dict[Series, Tally] = field(default_factory=dict)
    """The first of them, until they hold enough calls."""
    passed: dict[Series, Tally] = field(default_factory=dict)
    alone: dict[Series, Tally] = field(default_factory=dict)
    """The warm-up, one turn at a time."""

    def learn(self, result: StepResult) -> None:
        for series, tally in result.series.items():
            self.passed.setdefault(series, Tally()).add(tally)
            if (light := self.light.setdefault(series, Tally())).ok < BASELINE_CALLS:
                light.add(tally)

    @property
    def slowest_s(self) -> float:
        """The light-load mean of the slowest tool or flow."""
        return max((tally.latency.mean_s or 0.0 for tally in self._unloaded().values()), default=0.0)

    @property
    def turn_s(self) -> float:
        """The light-load mean of a turn. Where flows and single calls are mixed, it errs on the long side."""
        mix, means_s = self.passed or self.alone, [0.0]
        for flows in (False, True):
            parts = [
                (mix[series].ok, tally.latency.mean_s or 0.0)
                for series, tally in self._unloaded().items()
                if series.is_flow == flows and series in mix
            ]
            if total := sum(ok for ok, _ in parts):
                means_s.append(sum(ok * mean_s for ok, mean_s in parts) / total)
        return max(means_s)

    @property
    def rarest_share(self) -> float:
        counts = [tally.offered for tally in self.passed.values() if tally.offered]
        return min(counts) / sum(counts) if counts else 1.0

    def background(self, series: Series, own: Tally) -> float:
        """The share of errors that load did not cause, at the high end of what so few calls can tell."""
        seen = self.passed.get(series) or own
        errors = seen.failed + seen.timed_out - seen.errors.get(RATE_LIMITED, 0)
        return min(MOST_BACKGROUND, (errors + math.sqrt(errors)) / seen.offered) if errors > 0 else 0.0

    def latency_limit_s(self, series: Series) -> float | None:
        light = self.light.get(series)
        if light is None or light.ok < FEWEST_CALLS:
            return None
        return SLOWDOWN * (light.latency.mean_s or 0.0) + SLACK_S

    def _unloaded(self) -> dict[Series, Tally]:
        return self.alone | {series: tally for series, tally in self.light.items() if tally.ok}


def backlog(result: StepResult, series: Series, spare: float = 0.0) -> str | None:
    sent, answered = result.series[series].sent, result.ended.get(series, 0)
    if sent - answered <= spare + max(BACKLOG_SHARE * sent, math.sqrt(sent)):
        return None
    return f"`{series.label}` answered only {answered / sent:.0%} of what was sent"


def judge_step(result: StepResult, baseline: Baseline, objectives: Objectives) -> Judgement:
    failures = list(_failures(result, baseline, objectives))
    if evidence := _generator_fault(result, baseline, objectives, failures):
        return Judgement(False, evidence, "generator")
    if failures:
        return failures[0]
    return Judgement(True) if any(tally.offered for tally in result.series.values()) else Judgement(None, "no calls")


def hopeless(running: StepResult, baseline: Baseline, objectives: Objectives) -> str | None:
    """Why a step cannot pass any more. It only adds up counts, since it runs beside the load."""
    step = running.step
    # A stop waits for half a second of the window, whose goodput is the search's best clue, unless the queue is long.
    if step.mode == "rate":
        waiting_s = 0.4 if running.seconds >= 0.5 else 1.0
        longest_s = max((limit for goal in objectives.goals for limit in goal.slo.percentiles.values()), default=0.0)
        if running.in_flight > 20 + step.load * (max(waiting_s, min(longest_s, 1.0)) + SLOWDOWN * baseline.turn_s):
            return f"the backlog grew to {running.in_flight:,}"
    if running.seconds < 0.5:
        return None
    to_come = max(1.0, step.seconds / running.seconds)
    for series, tally in running.series.items():
        limits = [goal.slo.errors for goal in objectives.goals if goal.covers(series) and goal.slo.errors is not None]
        if tally.not_ok < 20 or (limits and _only_shared_limit(series, running, objectives)):
            continue
        share = min(limits, default=baseline.background(series, tally) + ERROR_RISE)
        if tally.not_ok > _allowance(share, tally.offered * to_come):
            return _errors_of(series, tally)
    return None


def _only_shared_limit(series: Series, running: StepResult, objectives: Objectives) -> bool:
    """An objective for the whole run lets one tool of several fail more often than its figure."""
    own = any(goal.label and goal.covers(series) and goal.slo.errors is not None for goal in objectives.goals)
    return not own and len(running.series) > 1


def _allowance(share: float, calls: float) -> float:
    expected = share * calls
    return expected + 2 * math.sqrt(expected) + 1


def _errors_of(series: Series, tally: Tally) -> str:
    return f"{wording.percent(tally.error_share or 0.0)} errors in `{series.label}`{wording.mostly(tally)}"


def _failures(result: StepResult, baseline: Baseline, objectives: Objectives) -> Iterator[Judgement]:
    """The most telling first."""
    # Goodput is a floor, which light steps miss by their nature. It is judged once, at the knee.
    missed = [
        objective
        for objective in objectives.assess(result)
        if objective.verdict == "fail" and objective.metric != "goodput" and objective.scope != ALL_FLOWS
    ]
    for series, tally in result.series.items():
        limits = [goal.slo.errors for goal in objectives.goals if goal.covers(series) and goal.slo.errors is not None]
        if limits or (series.is_flow and objectives.error_share is not None and not _fails_alone(tally)):
            continue
        if tally.not_ok > _allowance(baseline.background(series, tally) + ERROR_RISE, tally.offered):
            yield Judgement(False, _errors_of(series, tally), "errors", series.label)
    for objective in sorted(missed, key=lambda objective: objective.metric != "errors"):
        reason = describe(objective) + (wording.mostly(result.calls) if objective.metric == "errors" else "")
        yield Judgement(False, reason, "objective", None if objective.scope == WHOLE_RUN else objective.scope)
    if result.step.mode == "rate":
        for series in result.series:
            if shortfall := backlog(result, series):
                yield Judgement(False, shortfall, "backlog", series.label)
        for series, median_s, limit_s in _slowed(result, baseline, objectives):
            reason = f"median of `{series.label}` {wording.duration(median_s)}, limit {wording.duration(limit_s)}"
            yield Judgement(False, reason, "latency", series.label)
    if result.stopped_early:
        yield Judgement(False, result.stopped_early, "backlog" if result.step.mode == "rate" else "errors")


def _fails_alone(flow: Tally) -> bool:
    return "task_exception" in flow.errors


def _slowed(result: StepResult, baseline: Baseline, objectives: Objectives) -> Iterator[tuple[Series, float, float]]:
    for series, tally in result.series.items():
        if any(goal.slo.percentiles and (goal.label is None or goal.covers(series)) for goal in objectives.goals):
            continue
        median_s, limit_s = tally.latency.percentile_s(50), baseline.latency_limit_s(series)
        if tally.ok >= FEWEST_CALLS and median_s and limit_s and median_s > limit_s:
            yield series, median_s, limit_s


def _generator_fault(
    result: StepResult, baseline: Baseline, objectives: Objectives, failures: list[Judgement]
) -> str | None:
    open_loop = result.step.mode == "rate"
    if evidence := generator.out_of_resources(result):
        return evidence
    # An open loop that passed has carried its load at whatever cost. A closed one hides a slow generator by slowing.
    if open_loop and not failures:
        return None
    if evidence := generator.overworked(result) or generator.late(result, max(generator.LATE_S, baseline.turn_s / 4)):
        return evidence
    if open_loop and (
        evidence := generator.capped(result, SLOWDOWN * result.step.load * baseline.turn_s)
        or generator.dropped_after_freeze(result)
    ):
        return evidence
    rules = {failure.rule for failure in failures}
    if rules == {"latency"}:
        explained = [
            generator.lag_explains(result, result.series[series], 50, limit_s)
            for series, _, limit_s in _slowed(result, baseline, objectives)
        ]
        return explained[0] if all(explained) else None
    if rules == {"objective"} and not failures[0].reason.startswith("errors"):
        return generator.lag_explains_objectives(result, objectives)
    return None
