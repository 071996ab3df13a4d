"""Short steps that find roughly where the knee is: double the load until it fails, then close in."""

import math

from loadgen.strategy.search import limits, memory, plateau
from loadgen.strategy.search.rules import LIGHT, PEAK, SCOUT
from loadgen.strategy.search.state import Ended, KneeEstimate, Procedure, Search, Trial
from loadgen.strategy.step import Step

WIDTH = 1.065
UNDER_CAPACITY = 0.97
OVER_CAPACITY = 1.08
LOST_SHARE = 0.8
"""A step that gets through less than this share of a load that passed may have harmed the server."""


def locate(search: Search, low: Trial | None = None) -> Procedure[KneeEstimate]:
    """Upwards from a step that passed, or from the lightest load."""
    steps, passes = search.steps, [low] if low else []
    # From near a knee, doubling would be a far greater overload than is needed.
    growth = 1.4 if low and low.purpose == PEAK else 2
    high: Trial | None = None
    while True:
        low = passes[-1] if passes else None
        search.stage, search.high = "narrow" if high else "scout", high.load if high else None
        search.low = _carried(search, passes, high)
        if low and search.seeks_plateau and plateau.is_reached(search, passes, high):
            return (yield from plateau.find(search, passes, high))
        if not high and low and steps.is_most(low.load):
            return KneeEstimate(low.load, low.load, None, None)

        if not high:
            step = steps.scout(steps.above(low.load, growth) if low else steps.first)
        elif not low:
            step = _lighter(search, high)
        elif low.purpose == SCOUT and 0 < high.served < 0.95 * low.served and high.rule == "backlog":
            # Either a queue slows the server, or the scout was too short to show that one was building.
            step = steps.narrow(low.load)
        elif (load := _between(search, low, high)) is not None:
            step = steps.narrow(load)
        elif not _is_sure(search, high):
            step = steps.narrow(high.load)
        elif high.rule == "generator":
            raise Ended("generator_limited", high)
        else:
            return _estimate(search, low, high)

        trial = yield from attempt(search, step, next((each for each in passes[::-1] if each.load < step.load), None))
        if trial.passed:
            passes.append(trial)
            high = high if high and high.load > trial.load else None
        else:
            high, passes = trial, [each for each in passes if each.load < trial.load]


def attempt(search: Search, step: Step, low: Trial | None) -> Procedure[Trial]:
    """Run a step above `low`, which passed. A failure is returned only if this load, and nothing else, explains it."""
    follows_failure = search.trials[-1].judgement.passed is False
    trial = yield from search.run(step)
    if trial.passed or trial.rule == "generator":
        return trial
    if trial.rule == "errors" and _may_be_background(search, trial):
        trial = yield from _against_light_load(search, trial)
    if trial.passed or not low:
        return trial
    # A limiter with an empty bucket gets through less than it did a moment ago, if only by a little.
    share = UNDER_CAPACITY if trial.rule == "errors" else LOST_SHARE
    if trial.served < share * min(low.load, low.served) or not trial.goodput:
        load = low.load if trial.rule == "errors" else search.steps.snap(LOST_SHARE * low.load)
        if (yield from memory.retest(search, load)) and follows_failure:
            return (yield from attempt(search, step, low))
    return trial


def _may_be_background(search: Search, trial: Trial) -> bool:
    """Lighter steps may have had as high a share of errors, and too few calls to show it."""
    calls = trial.result.calls
    if search.baseline.background(trial.result) or any(each.purpose == LIGHT for each in search.trials[-6:]):
        return False
    lighter = [each.result.calls for each in search.trials[:-1] if each.passed or each is search.trials[0]]
    expected = sum(each.offered for each in lighter) * (calls.error_share or 0.0)
    return expected < 5 or sum(each.not_ok for each in lighter) > expected / 4


def _against_light_load(search: Search, failure: Trial) -> Procedure[Trial]:
    light = yield from search.run(search.steps.light(failure.load), stop=lambda _: None)
    again = yield from search.run(search.steps.narrow(failure.load))
    if light.rule == "errors" and not again.passed:
        # Errors that come of load leave goodput level. These leave it in step with the load.
        if again.goodput > 1.7 * light.goodput > 0:
            raise Ended("below_range", light)
        yield from limits.measure(search, again)
    return again


def _lighter(search: Search, high: Trial) -> Step:
    steps = search.steps
    load = steps.below(high.load, min(0.5, max(0.25, high.served / high.load / 2)))
    if steps.least <= load < high.load:
        return steps.scout(load)
    if _failures_at(search, high) < 2:
        return steps.scout(high.load)
    raise Ended("generator_limited" if high.rule == "generator" else "below_range", high)


def _shows_capacity(search: Search, low: Trial, high: Trial) -> bool:
    """A queue that kept the server busy, and did not slow it. Then no step need pass just under what got through."""
    return high.rule == "backlog" and high.served >= 0.95 * low.served and not search.objectives.bound_latency


def _between(search: Search, low: Trial, high: Trial) -> float | None:
    """The next load to try, or None once the two are close."""
    steps = search.steps
    if _shows_capacity(search, low, high):
        load = steps.snap(OVER_CAPACITY * max(low.load, high.served))
        return load if load * 1.04 < high.load else None
    # Each overload of a fragile server costs a rest.
    if high.load <= low.load * WIDTH ** (1 + search.is_fragile) or steps.above(low.load, 1) >= high.load:
        return None
    guesses = [share * high.served for share in (UNDER_CAPACITY, 1.03, 1.09)] if high.served < 0.93 * high.load else []
    if high.rule == "generator" or (steps.mode != "rate" and high.rule != "errors"):
        guesses = []
    inside = (load for load in map(steps.snap, guesses) if 1.02 * low.load < load < high.load / 1.02)
    return next(inside, max(steps.above(low.load, 1), steps.snap(math.sqrt(low.load * high.load))))


def _is_sure(search: Search, high: Trial) -> bool:
    """One freeze can spoil a scout, or get the generator blamed."""
    return _failures_at(search, high) >= 2 if high.rule == "generator" else high.purpose != SCOUT


def _failures_at(search: Search, high: Trial) -> int:
    same_side = (each for each in search.trials if (each.rule == "generator") == (high.rule == "generator"))
    return sum(each.load == high.load and each.judgement.passed is False for each in same_side)


def _carried(search: Search, passes: list[Trial], high: Trial | None) -> float | None:
    """The low end of the range so far. A short step can pass above the capacity, and sessions can pass by waiting."""
    if not passes:
        return None
    if search.objectives.bound_latency and search.steps.mode != "rate":
        return passes[-1].load
    return search.steps.snap(min(passes[-1].load, passes[-1].served))


def _estimate(search: Search, low: Trial, high: Trial) -> KneeEstimate:
    if search.steps.mode != "rate":
        return KneeEstimate(low.load, low.load, high, high.load)
    capacity = max(low.served, high.served)
    if _shows_capacity(search, low, high):
        return KneeEstimate(search.steps.snap(UNDER_CAPACITY * capacity), capacity, high, high.load)
    load = search.steps.snap(min(low.load, UNDER_CAPACITY * capacity))
    return KneeEstimate(load, min(capacity, load / UNDER_CAPACITY), high, high.load)
