"""Whether one step of a search passed, judged for each tool and flow against how it behaved under light load."""

import math
from collections.abc import Iterator

from loadgen.metrics import fmt
from loadgen.metrics.tally import Series, Tally
from loadgen.strategy import generator
from loadgen.strategy.backlog import SLACK_S, SLOWDOWN, unanswered
from loadgen.strategy.base import ALL_FLOWS, WHOLE_RUN, Judgement, Objective
from loadgen.strategy.knee.baseline import RATE_LIMITED, Baseline
from loadgen.strategy.objectives import Objectives
from loadgen.strategy.step import StepResult

ERROR_RISE = 0.01
REFUSED_SHARE = 0.001
"""Of 429s, once a limiter has shown itself. Under the ordinary rule, a rate just over its limit would pass."""
FEWEST_CALLS = 10
SHORTEST_WINDOW_S = 0.5
CRASHED = "the server's process crashed"


def judge_step(result: StepResult, baseline: Baseline, objectives: Objectives) -> Judgement:
    failures = list(_failures(result, baseline, objectives))
    if evidence := _generator_fault(result, baseline, objectives, failures):
        return Judgement(False, evidence, "generator")
    if failures:
        return failures[0]
    return Judgement(True) if any(tally.offered for tally in result.series.values()) else Judgement(None, "no calls")


def hopeless(running: StepResult, baseline: Baseline, objectives: Objectives) -> str | None:
    """Why a step cannot pass any more. It reads only counts, since it runs beside the load."""
    step, has_window = running.step, running.seconds >= SHORTEST_WINDOW_S
    if step.mode == "rate":
        # The goodput of an overloaded window is the search's best clue, and is worth a longer queue to get.
        queue_s = max(0.4, min(objectives.longest_limit_s, 1.0)) if has_window else 1.0
        if running.in_flight > 20 + step.load * (queue_s + SLOWDOWN * baseline.iteration_s):
            return f"the backlog grew to {running.in_flight:,}"
    if not has_window:
        return None
    whole_window = max(1.0, step.seconds / running.seconds)
    for series, tally in running.series.items():
        limits = [
            (limit, sum(each.offered for other, each in running.series.items() if goal.covers(other)))
            for goal in objectives.goals
            if (limit := goal.slo.errors) is not None and goal.covers(series)
        ]
        if not objectives.bound_errors_of(series):
            limits = [(_tolerated_share(series, baseline), tally.offered)]
            if _refused_too_often(tally, baseline, tally.offered * whole_window):
                return _errors_of(series, tally)
        if tally.not_ok >= 20 and any(
            tally.not_ok > _allowance(share, calls * whole_window) for share, calls in limits
        ):
            return _errors_of(series, tally)
    return None


def _stuck_at_ceiling(result: StepResult, series: Series, baseline: Baseline) -> str | None:
    """Past the most that an overloaded step got through, even a small shortfall is no chance."""
    sent, answered = result.series[series].sent, result.ended.get(series, 0)
    if not result.seconds or sent - answered <= max(3.0, 0.005 * sent):
        return None
    if not baseline.is_over_ceiling(series, sent / result.seconds):
        return None
    return f"`{series.label}` fell behind, with answers stuck at {fmt.number(answered / result.seconds)}/s"


def _failures(result: StepResult, baseline: Baseline, objectives: Objectives) -> Iterator[Judgement]:
    """The most telling first."""
    if result.crashes and not objectives.forgives_crashes:
        yield Judgement(False, CRASHED, "errors")
    for series, tally in result.series.items():
        if not objectives.bound_errors_of(series) and _errors_rose(series, tally, baseline):
            yield Judgement(False, _errors_of(series, tally), "errors", series.label)
    for objective in sorted(_missed(result, objectives), key=lambda objective: objective.metric != "errors"):
        culprit = None if objective.scope == WHOLE_RUN else objective.scope
        if objective.metric == "errors":
            yield Judgement(False, objective.describe() + fmt.mostly(result.calls), "errors", culprit)
        else:
            yield Judgement(False, objective.describe(), "objective", culprit)
    if result.step.mode == "rate":
        for series in result.series:
            if shortfall := unanswered(result, series) or _stuck_at_ceiling(result, series, baseline):
                yield Judgement(False, shortfall, "backlog", series.label)
        for series, median_s, limit_s in _slowed(result, baseline, objectives):
            reason = f"median of `{series.label}` {fmt.duration(median_s)}, limit {fmt.duration(limit_s)}"
            yield Judgement(False, reason, "latency", series.label)
    if result.stopped_early:
        yield Judgement(False, result.stopped_early, "backlog" if result.step.mode == "rate" else "errors")


def _missed(result: StepResult, objectives: Objectives) -> list[Objective]:
    """Light steps miss a goodput floor by their nature, and a broken task fails at any load. Both wait for the knee."""
    return [
        objective
        for objective in objectives.assess(result)
        if objective.verdict == "fail" and objective.metric != "goodput" and objective.scope != ALL_FLOWS
    ]


def _errors_rose(series: Series, tally: Tally, baseline: Baseline) -> bool:
    tolerated = _allowance(_tolerated_share(series, baseline), tally.offered)
    return tally.not_ok > tolerated or _refused_too_often(tally, baseline, tally.offered)


def _refused_too_often(tally: Tally, baseline: Baseline, calls: float) -> bool:
    return baseline.has_limiter and tally.errors.get(RATE_LIMITED, 0) > _allowance(REFUSED_SHARE, calls)


def _tolerated_share(series: Series, baseline: Baseline) -> float:
    return baseline.background(series, doubt=2) + ERROR_RISE


def _allowance(share: float, calls: float) -> float:
    expected = share * calls
    return expected + 2 * math.sqrt(expected) + 1


def _errors_of(series: Series, tally: Tally) -> str:
    return f"{fmt.percent(tally.error_share or 0.0)} errors in `{series.label}`{fmt.mostly(tally)}"


def _slowed(result: StepResult, baseline: Baseline, objectives: Objectives) -> Iterator[tuple[Series, float, float]]:
    for series, tally in result.series.items():
        light = baseline.light.get(series)
        if light is None or min(light.ok, tally.ok) < FEWEST_CALLS or objectives.bound_latency_of(series):
            continue
        median_s, limit_s = tally.latency.percentile_s(50) or 0.0, SLOWDOWN * (light.latency.mean_s or 0.0) + SLACK_S
        if median_s > limit_s:
            yield series, median_s, limit_s


def _generator_fault(
    result: StepResult, baseline: Baseline, objectives: Objectives, failures: list[Judgement]
) -> str | None:
    open_loop = result.step.mode == "rate"
    if evidence := generator.own_failures(result):
        return evidence
    # An open loop that passed has carried its load at whatever cost. A closed one hides a slow generator by slowing.
    if open_loop and not failures:
        return None
    if evidence := generator.overworked(result) or generator.late(
        result, max(generator.LATE_S, baseline.iteration_s / 4)
    ):
        return evidence
    if open_loop and (
        evidence := generator.capped(result, SLOWDOWN * result.step.load * baseline.iteration_s)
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
    if rules == {"objective"}:
        return generator.lag_explains_objectives(result, objectives)
    return None
