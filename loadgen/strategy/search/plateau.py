"""The knee of a closed loop with no latency objective: the smallest load that reaches 95% of the peak goodput."""

from loadgen.strategy.search import memory
from loadgen.strategy.search.rules import PEAK
from loadgen.strategy.search.state import Ended, KneeEstimate, Procedure, Search, Trial

PEAK_SHARE = 0.95
NEAR_SHARE = 0.9
ROUGH_SHARE = 0.87
"""Scouts are too short to be believed within 5%."""
BEYOND = 1.25
"""How far past the knee the peak is measured."""


def is_reached(search: Search, passes: list[Trial], failure: Trial | None) -> bool:
    """Whether the last of these steps queued, and either gained little by it or is as far as the search can go."""
    top, light = passes[-1], search.baseline.latencies
    if light.slowdown(top.result) < BEYOND + light.chance(top.result) or search.steps.is_paced(top.result):
        return False
    if failure:
        return failure.rule != "generator" and top.served < 0.93 * top.load
    if 2 * light.slowdown(top.result) * light.calls.max_s > search.steps.deadline_s and light.added_s(top.result) > 1:
        return True
    # Agents that go on asking at their own pace would queue for many seconds at the next doubling.
    if search.steps.mode == "agents" and top.load > 1.4 * top.served and light.added_s(top.result) > 0.1:
        return True
    return any(each.goodput >= ROUGH_SHARE * top.goodput and BEYOND * each.load <= top.load for each in passes)


def find(search: Search, passes: list[Trial]) -> Procedure[KneeEstimate]:
    steps, top = search.steps, passes[-1]
    search.stage, search.high = "narrow", top.load
    best = max(passes, key=lambda each: each.goodput)
    if top.goodput < 0.7 * best.goodput:
        yield from memory.retest(search, steps.snap(0.8 * best.served))
    load = min(top.load, steps.above(best.served, BEYOND))
    if steps.mode == "concurrency":
        # Where goodput levels off gradually, the peak lies far past the load that would reach it if nothing slowed.
        load = max(load, next(each.load for each in passes if each.goodput >= PEAK_SHARE * best.goodput))
    peak = yield from _measure(search, load)
    while peak.passed and peak.served > NEAR_SHARE * peak.load and peak.load < top.load:
        more = yield from _measure(search, min(top.load, steps.above(peak.load, BEYOND)))
        if not more.passed or more.goodput < peak.goodput:
            break
        peak = more
    if peak.served < 0.7 * best.served:
        yield from memory.retest(search, steps.snap(0.8 * best.served))
    # A server may collapse as soon as it queues, and then the peak is the scout before.
    if not peak.passed or peak.goodput < best.goodput * (1 - search.goodput_error(best)) / 1.08:
        peak = best

    load, stride = min(peak.load, steps.snap(0.97 * peak.served)), 1.04
    while load < peak.load and not _suffices(search, trial := (yield from _measure(search, load, "narrow")), peak):
        if not trial.passed:
            return KneeEstimate(steps.below(load, 1 / stride), peak.served, trial, load)
        stride = max(stride**1.5, PEAK_SHARE * peak.goodput / max(trial.goodput, peak.goodput / 2))
        load = min(peak.load, steps.above(load, stride))
    return KneeEstimate(load, peak.served, top, steps.above(max(load, peak.served), 1.05))


def _measure(search: Search, load: float, purpose: str = PEAK) -> Procedure[Trial]:
    for _ in range(2):
        trial = yield from search.run(search.steps.narrow(load, purpose))
        if trial.rule != "generator":
            if trial.rule == "errors":
                yield from memory.retest(search, search.steps.below(min(load, trial.served + 1), 0.9))
            return trial
    raise Ended("generator_limited", trial)


def _suffices(search: Search, trial: Trial, peak: Trial) -> bool:
    if not trial.passed:
        return False
    goodput = trial.goodput * (1 + search.goodput_error(trial) / 2)
    # Time on the wire leaves slots briefly empty. One more session would fill those gaps, and has no slot itself.
    if goodput >= NEAR_SHARE * peak.goodput and peak.goodput - goodput < 0.85 * search.steps.calls_per_unit:
        return True
    # The benefit of the doubt goes to a load that would reach the peak if nothing slowed it.
    could = trial.load >= PEAK_SHARE * peak.served
    return trial.goodput * (1 + could * search.goodput_error(trial)) >= PEAK_SHARE * peak.goodput
