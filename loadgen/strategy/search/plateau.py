"""The knee of a closed loop with no latency objective: the smallest load that reaches 95% of the peak goodput."""

import math

from loadgen.strategy.search import memory
from loadgen.strategy.search.rules import NARROW, PEAK
from loadgen.strategy.search.state import Ended, KneeEstimate, Procedure, Search, Trial

PEAK_SHARE = 0.95
NEAR_SHARE = 0.9
ROUGH_SHARE = 0.87
"""Scouts are too short to be believed within 5%."""
FALLEN_SHARE = 0.7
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


def find(search: Search, passes: list[Trial], failure: Trial | None) -> Procedure[KneeEstimate]:
    steps, search.stage, search.high = search.steps, "narrow", passes[-1].load
    peak, above = yield from _peak(search, passes, failure)
    if not above:
        return KneeEstimate(peak.load, peak.load, None, None)
    load, stride = min(peak.load, steps.snap(0.97 * peak.served)), 1.04
    while load < peak.load and not _suffices(search, trial := (yield from _measure(search, load, NARROW)), peak):
        if not trial.passed:
            yield from memory.retest(search, steps.below(load, 0.9))
            return KneeEstimate(steps.below(load, 1 / stride), peak.served, trial, load)
        stride = max(stride**1.5, PEAK_SHARE * peak.goodput / max(trial.goodput, peak.goodput / 2))
        load = min(peak.load, steps.above(load, stride))
    return KneeEstimate(load, peak.served, above, steps.above(max(load, peak.served), 1.05))


def _peak(search: Search, passes: list[Trial], failure: Trial | None) -> Procedure[tuple[Trial, Trial | None]]:
    """The step with the peak goodput, and one that shows that more load is no use unless the maximum was reached."""
    steps, top, best = search.steps, passes[-1], max(passes, key=lambda each: each.goodput)
    load = steps.above(best.served, BEYOND)
    if steps.mode == "concurrency":
        # Where goodput levels off gradually, the peak lies far past the load that would reach it if nothing slowed.
        load = max(load, next(each.load for each in passes if each.goodput >= PEAK_SHARE * best.goodput))
    trial, cliff, good = top, failure, [each for each in passes if each is not top]
    while True:
        if not trial.passed or trial.goodput < FALLEN_SHARE * best.goodput:
            cliff, good = trial, [each for each in good if each.load < trial.load] or passes[:1]
            yield from memory.retest(search, steps.snap(min(good[-1].load, 0.8 * best.served)))
        else:
            good = sorted([*good, trial], key=lambda each: each.load)
            if trial is not top and (trial.served < NEAR_SHARE * trial.load or steps.is_most(trial.load)):
                return trial, max(top, trial, key=lambda each: each.load) if trial.served < trial.load * 0.97 else None
        if trial is not top:
            load = steps.above(trial.load, BEYOND)
        if cliff and load >= cliff.load / 1.1:
            # A server may collapse as soon as it queues, and then its peak is just before that.
            if max(1.15 * good[-1].load, good[-1].load + 1) >= cliff.load:
                return max(good[-2:], key=lambda each: (each.purpose == PEAK, each.goodput)), cliff
            load = steps.snap(math.sqrt(good[-1].load * cliff.load))
        trial = yield from _measure(search, load, PEAK)


def _measure(search: Search, load: float, purpose: str) -> Procedure[Trial]:
    for _ in range(2):
        trial = yield from search.run(search.steps.narrow(load, purpose))
        if trial.rule != "generator":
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
