"""Whether the server sustained one step: for all its calls together, and for each tool and flow."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from itertools import batched

from msgspec.structs import replace

from loadgen.metrics import fmt
from loadgen.metrics.growth import PARTS, steady_rise
from loadgen.metrics.histogram import Histogram
from loadgen.metrics.interval import exceeds_share
from loadgen.metrics.tally import Series, Tally
from loadgen.strategy import generator
from loadgen.strategy.base import ALL_FLOWS, WHOLE_RUN, Judgement
from loadgen.strategy.objectives import Objectives, percentile_s
from loadgen.strategy.recovery import seconds_down
from loadgen.strategy.search.baseline import MOST_BACKGROUND, Baseline, Latencies
from loadgen.strategy.step import StepResult

SCOUT, NARROW, PEAK, LIGHT, CHECK = "scout", "narrow", "peak", "light", "check"
SHORT_HOLD, HOLD, LIMIT, REST = "short hold", "hold", "limit", "rest"
RANDOM, SURGE, RECOVERY, SAFE_HOLD = "random", "surge", "recovery", "safe hold"

ERROR_SHARE = 0.01
SHORTFALL_SHARE = 0.01
MEDIAN_TIMES, MEDIAN_SLACK_S = 4, 0.05
TAIL_TIMES, TAIL_SLACK_S = 3, 0.6
LONGEST_QUEUE_S = 1.0
FEWEST_CALLS = 10
CRASHED = "the server's process crashed"


class Rules:
    def __init__(self, baseline: Baseline, objectives: Objectives) -> None:
        self._baseline, self._objectives = baseline, objectives

    @property
    def _light(self) -> Latencies:
        return self._baseline.latencies

    def judge(self, result: StepResult) -> Judgement:
        return self.blame(result, next(self._failures(result), None))

    def blame(self, result: StepResult, failure: Judgement | None) -> Judgement:
        """The verdict on a step with this failure, or none, once the generator's own health is weighed."""
        if evidence := self._generator_fault(result, failure):
            return Judgement(False, evidence, "generator")
        if failure:
            return failure
        return Judgement(True) if any(each.offered for each in result.series.values()) else Judgement(None, "no calls")

    def hopeless(self, running: StepResult) -> str | None:
        """Why a step should stop now: it cannot pass, or its queue is longer than anything is learned from."""
        step, calls = running.step, _counts(_without_cap_drops(running).series)
        usual_s = max(MEDIAN_TIMES * self._light.iteration_s, self._light.p99_s)
        if step.mode != "concurrency":
            per_s = step.load if step.mode == "rate" else running.goodput() or math.inf
            if running.in_flight > 20 + per_s * (usual_s + LONGEST_QUEUE_S * (1 if step.mode == "rate" else 3)):
                return f"the backlog grew to {running.in_flight:,}"
        # An open loop's short steps run on, since what they get through is the best clue to the capacity.
        if running.seconds < 0.5 or (step.mode == "rate" and step.max_in_flight and calls.ok):
            return None
        expected = calls.offered * max(1.0, step.seconds / running.seconds)
        limits = (goal.slo.errors or 0.0 for goal in self._objectives.goals)
        share = max(self._tolerated(running, _counts(self._baseline.background(running))), *limits)
        if calls.not_ok >= 5 and exceeds_share(calls.not_ok, math.ceil(expected), share):
            return _errors(calls, None)
        if step.purpose in (SHORT_HOLD, HOLD) and not self._objectives.bound_latency:
            limit_s = self._tail_limit_s(self._light.calls)
            # One pause can slow 1% of the calls so far, and not 1% of all. It does not slow them by twice the limit.
            for most_s, among in ((limit_s, expected), (2 * limit_s, calls.offered)):
                if slower_than(running.series, most_s) > 3 + 0.01 * among:
                    return f"over 1% of calls took more than {fmt.duration(most_s)}"
        if step.purpose in (SHORT_HOLD, HOLD):
            for rank, limit_s in self._objectives.goals[0].slo.percentiles.items():
                if slower_than(running.series, limit_s) > 1 + 1.1 * (1 - rank / 100) * expected:
                    return f"p{rank:g} was over {fmt.duration(limit_s)}"
        return None

    def served(self, result: StepResult, culprit: str | None) -> float:
        """The share of an open loop's load that got through. Errors that load did not cause count as served."""
        chosen = [series for series, tally in result.series.items() if series.label == culprit and tally.offered >= 25]
        background = self._baseline.background(result)
        shares = []
        for group in filter(None, [list(result.series), chosen]):
            lost = _counts({series: background[series] for series in group if series in background}).error_share
            expected = sum(result.series[series].offered for series in group) * (1 - min(lost or 0, MOST_BACKGROUND))
            shares.append(sum(result.ended_ok.get(series, 0) for series in group) / expected if expected else 0.0)
        return min(1.0, *shares) if shares else 0.0

    def errors(self, result: StepResult) -> Iterator[Judgement]:
        """An outage, or more errors than the run's objective or else light load accounts for, beyond chance."""
        background, limit = self._baseline.background(result), self._objectives.error_share
        # Sessions that wait on a dead server make few calls, so in a closed loop the share of time counts as well.
        down_s = 0.0 if result.step.mode == "rate" or not result.step.purpose.endswith(HOLD) else seconds_down(result)
        if down_s > (ERROR_SHARE if limit is None else limit) * result.seconds:
            yield Judgement(False, f"no call succeeded for {fmt.duration(down_s)}{fmt.mostly(result.calls)}", "errors")
        for objective in () if limit is None else self._objectives.errors_of_each(result.series):
            yield Judgement(False, objective.describe(), "errors", objective.scope)
        judged = {key: tally for key, tally in result.series.items() if not self._objectives.bound_errors_of(key)}
        calls, usual = _counts(judged), _counts(background)
        if exceeds_share(calls.not_ok, calls.offered, self._tolerated(result, usual)):
            culprit = _stands_out({series: tally.error_share or 0.0 for series, tally in judged.items()}, judged)
            yield Judgement(False, _errors(calls, culprit), "errors", culprit)
        for series, tally in judged.items():
            share = self._tolerated(result, background.get(series, Tally()), usual)
            if exceeds_share(tally.not_ok, tally.offered, share, len(judged)):
                yield Judgement(False, _errors(tally, series.label), "errors", series.label)

    def _failures(self, result: StepResult) -> Iterator[Judgement]:
        """The most telling first."""
        answered, open_loop = _without_cap_drops(result), result.step.mode == "rate"
        if result.crashes and not self._objectives.forgives_crashes:
            yield Judgement(False, CRASHED, "errors")
        yield from self.errors(answered)
        missed = list(self._missed(answered))
        yield from (failure for failure in missed if failure.rule == "errors")
        if open_loop:
            yield from self._backlog(result)
        yield from missed
        if result.step.purpose == LIGHT or (result.step.purpose == CHECK and not open_loop):
            yield from self._unlike_before(answered)
        elif open_loop or result.step.purpose in (SHORT_HOLD, HOLD):
            yield from self._slowed(answered)
        if result.step.purpose in (SHORT_HOLD, HOLD):
            yield from self._starving(result)
        if result.stopped_early:
            yield Judgement(False, result.stopped_early, "backlog" if open_loop else "latency")

    def _tolerated(self, result: StepResult, *backgrounds: Tally) -> float:
        if result.step.purpose == LIGHT:
            return MOST_BACKGROUND
        at_most = [(each.failed + 2 * math.sqrt(each.failed)) / each.offered for each in backgrounds if each.failed]
        return max(ERROR_SHARE, min(MOST_BACKGROUND, max(at_most, default=0.0)))

    def _missed(self, result: StepResult) -> Iterator[Judgement]:
        """Light steps always miss a goodput floor, and a broken task fails at any load. Both are judged at the end."""
        for objective in self._objectives.assess(result):
            if objective.verdict != "fail" or objective.metric == "goodput" or objective.scope == ALL_FLOWS:
                continue
            culprit = None if objective.scope == WHOLE_RUN else objective.scope
            if objective.metric != "errors":
                yield Judgement(False, objective.describe(), "objective", culprit)
                continue
            calls = _counts({key: each for key, each in result.series.items() if culprit in (None, key.label)})
            # In a short step, one stray error is several percent.
            if result.step.purpose == HOLD or exceeds_share(calls.not_ok, calls.offered, objective.limit / 100):
                yield Judgement(False, objective.describe() + fmt.mostly(calls), "errors", culprit)

    def _backlog(self, result: StepResult) -> Iterator[Judgement]:
        light, added_s, worst = self._light, self._added_s(result), self._slowest(result)
        groups = [(list(result.series), light.added_s(result), worst)]
        groups += [([series], added, series.label) for series, added in added_s.items() if len(result.series) > 1]
        for group, added, culprit in sorted(groups, key=lambda each: (each[2] != worst, len(each[0]))):
            due = sum(result.series[series].offered for series in group)
            behind = due - sum(result.ended.get(series, 0) for series in group)
            if behind <= 3 + SHORTFALL_SHARE * due + light.scatter * math.sqrt(due):
                continue
            # A pause at the window's end leaves as many behind, but only a queue makes the other calls wait too.
            if behind > due / 4 or added > 0.2 * min(behind / due * result.seconds, 0.2 + light.iteration_s):
                subject = f"`{culprit}`" if culprit and len(group) == 1 else "the server"
                yield Judgement(
                    False, f"{subject} answered only {1 - behind / due:.0%} of the load", "backlog", culprit
                )

    def _unlike_before(self, result: StepResult) -> Iterator[Judgement]:
        """A load that needs no queue is slow, as on a server that has not got over an overload."""
        if self._objectives.bound_latency and result.step.purpose == CHECK:
            return
        median_s, usual_s = result.calls.latency.percentile_s(50), self._light.calls.percentile_s(90)
        if median_s and usual_s and median_s > 2 * usual_s + 0.02:
            yield Judgement(False, f"p50 {fmt.duration(median_s)}, slower than before", "latency")

    def _slowed(self, result: StepResult) -> Iterator[Judgement]:
        """The median shows a queue in front of every call, and p99 one in front of a few."""
        light, bound = self._light, self._objectives.bound_latency_of
        free = {series: tally for series, tally in result.series.items() if not bound(series)}
        groups: list[tuple[Tally, Histogram, str | None]] = [(Tally.of_calls(free), light.calls, None)] * (
            len(free) > 1
        )
        groups += [(tally, light.series[key], key.label) for key, tally in free.items() if key in light.series]
        for tally, usual, culprit in groups:
            if min(tally.ok, 2 * usual.count) < FEWEST_CALLS:
                continue
            limits = {
                50: MEDIAN_TIMES * max(usual.mean_s or 0.0, light.calls.mean_s or 0.0) + MEDIAN_SLACK_S,
                99: max(self._tail_limit_s(usual), self._tail_limit_s(light.calls)),
            }
            for rank, limit_s in limits.items():
                if (rank == 50 or tally.ok >= 200) and (seen_s := percentile_s(tally, rank) or 0.0) > limit_s:
                    if evidence := generator.lag_explains(result, tally, rank, limit_s):
                        yield Judgement(False, evidence, "generator")
                    subject = f"p{rank}" + (f" of `{culprit}`" if culprit else "")
                    seen = fmt.duration(min(seen_s, tally.latency.max_s))
                    reason = f"{subject} {seen}, limit {fmt.duration(limit_s)}"
                    yield Judgement(False, reason, "latency", culprit or self._slowest(result))

    def _starving(self, result: StepResult) -> Iterator[Judgement]:
        """The slowest call of every few seconds was slower and slower, as behind a queue that is still growing."""
        parts = batched(result.timeline, max(1, len(result.timeline) // 12), strict=False)
        slowest_s = [(part[-1][0], max(tally.latency.max_s for _, tally in part)) for part in parts]
        if len(slowest_s) > 2 * PARTS and (rise_s := steady_rise(slowest_s, 0.5)) > 0.2 + self._light.p99_s:
            reason = f"the slowest calls grew steadily slower, by {fmt.duration(rise_s)}"
            yield Judgement(False, reason, "latency", self._slowest(result))

    def _added_s(self, result: StepResult) -> dict[Series, float]:
        """What load added to the mean latency of each tool and flow."""
        light = self._light.series
        return {
            series: tally.latency.mean_s - (light[series].mean_s or 0.0)
            for series, tally in result.series.items()
            if series in light and tally.latency.mean_s
        }

    def _slowest(self, result: StepResult) -> str | None:
        return _stands_out(self._added_s(result), result.series)

    @staticmethod
    def _tail_limit_s(light: Histogram) -> float:
        """A few hundred light calls may have had fewer than 1% of a slow kind that is commoner than that."""
        return max(TAIL_TIMES * (light.percentile_s(99) or 0.0), light.max_s) + TAIL_SLACK_S

    def _generator_fault(self, result: StepResult, failure: Judgement | None) -> str | None:
        open_loop, iteration_s = result.step.mode == "rate", self._light.iteration_s
        if evidence := generator.own_failures(result):
            return evidence
        # An open loop that passed has carried its load at any cost. A closed one hides a slow generator by slowing.
        if open_loop and not failure:
            return None
        # Sessions that are refused at once call again at once, which keeps any generator busy.
        if failure and failure.rule == "errors" and (calls := _counts(result.series)).failed > 0.2 * calls.offered:
            return None
        if evidence := generator.overworked(result) or generator.late(result, max(generator.LATE_S, iteration_s / 4)):
            return evidence
        if open_loop and (
            evidence := generator.capped(result, 3 * result.step.load * iteration_s)
            or generator.dropped_after_freeze(result)
        ):
            return evidence
        if failure and failure.rule == "objective":
            return generator.lag_explains_objectives(_without_cap_drops(result), self._objectives)
        return None


def slower_than(tallies: Mapping[Series, Tally], limit_s: float) -> int:
    """Of the calls alone."""
    late = (each.latency for series, each in tallies.items() if not series.is_flow and each.latency.max_s > limit_s)
    return sum(latency.count - latency.counts_up_to([limit_s])[0] for latency in late)


def _without_cap_drops(result: StepResult) -> StepResult:
    """A call that the search itself held back is part of the backlog, and no error."""
    if not result.step.max_in_flight:
        return result
    return dataclasses.replace(result, series={key: replace(each, dropped=0) for key, each in result.series.items()})


def _counts(tallies: Mapping[Series, Tally]) -> Tally:
    """Of the calls, or of the flows if there are no calls. It leaves out the histograms, which are dear to add."""
    total = Tally()
    for tally in [each for series, each in tallies.items() if not series.is_flow] or tallies.values():
        total.add_outcomes(replace(tally, latency=total.service))
    return total


def _stands_out(harm: Mapping[Series, float], tallies: Mapping[Series, Tally]) -> str | None:
    """The only tool, or one that fared far worse than the next. Among tools that share a queue, none is to blame."""
    ranked = sorted((series for series in harm if not series.is_flow), key=harm.__getitem__, reverse=True)
    if len(ranked) > 1 and (harm[ranked[0]] < 3 * harm[ranked[1]] or tallies[ranked[0]].offered < FEWEST_CALLS):
        return None
    return ranked[0].label if ranked else None


def _errors(tally: Tally, label: str | None) -> str:
    where = f" in `{label}`" if label else ""
    return f"{fmt.percent(tally.error_share or 0.0)} errors{where}{fmt.mostly(tally)}"
