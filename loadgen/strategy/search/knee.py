"""From an estimate to a knee: hold it for over a minute, and look above it for a capacity that has moved."""

import math
from statistics import fmean

from loadgen.strategy.capacity import Delay
from loadgen.strategy.search import bracket, memory
from loadgen.strategy.search.rules import HOLD, PEAK, SHORT_HOLD, TAIL_SLACK_S
from loadgen.strategy.search.state import Changed, Ended, KneeEstimate, Procedure, Search, Trial

MOST_FAILED_HOLDS = 8
MOST_WARM_UPS = 4
ABOVE = 1.15
RISEN = 1.25
"""A capacity that is so many times what it was has changed. Less than that is a server whose speed wanders."""
OVER_RISEN = 1.05
LONGEST_FREEZE_S = 2.0
STEADY = 0.9
LEAST_STEADINESS = 0.7


def confirm(search: Search, estimate: KneeEstimate) -> Procedure[Trial]:
    """Returns the hold that passed."""
    search.knee, search.above, search.steadiness, search.least_served = None, estimate.above, 1.0, math.inf
    search.low, search.high, search.doubted = estimate.load, estimate.high, None
    overloads = _what_got_through(search, estimate)
    is_measured = bool(overloads)
    search.stage = "short hold"
    yield from _see_if_warmer(search, estimate)

    load, has_time = estimate.load, search.left_s > 1.7 * search.steps.hold_s
    if has_time and has_time_to_look_again(search, estimate) and not search.rate_limit:
        # A quarter of a hold is enough for most servers to warm up or scale out, which would waste a whole one.
        load = (yield from _hold(search, load, estimate.capacity, SHORT_HOLD)).load
        if search.seeks_plateau and search.baseline.warm_ups:
            yield from _see_if_warmer(search, estimate)
        again = yield from look_above(search, estimate, load, overloads)
        if load == estimate.load and again:
            estimate, load = again, again.load
            search.above, search.high = again.above, again.high
        elif load == estimate.load and search.steps.mode == "rate" and is_measured:
            ratio = fmean(overloads) / overloads[0]
            load = search.steps.snap(load * min(max(ratio, STEADY), 1.04))

    search.stage = "knee hold"
    knee = search.knee = yield from _hold(search, load, estimate.capacity, HOLD)
    again = yield from look_above(search, estimate, knee.load, overloads)
    if again and search.high and again.high:
        search.high = max(search.high, again.high)
    if overloads and min(overloads) < STEADY * max(overloads):
        search.steadiness = max(LEAST_STEADINESS, min(overloads) / max(overloads))
        search.least_served = max(knee.load, bracket.UNDER_CAPACITY * min(overloads))
        search.low = search.steps.snap(min(knee.load, search.steadiness * max(knee.load, *overloads)))
        search.high = search.high and max(search.high, search.steps.snap(max(overloads)))
    return knee


def _see_if_warmer(search: Search, estimate: KneeEstimate) -> Procedure[None]:
    """Measures light load. An estimate of a server that has got faster since is of no use."""
    before = search.baseline.warm_ups
    light = yield from measure_light_load(search, estimate.load)
    if before < search.baseline.warm_ups <= MOST_WARM_UPS and not search.rate_limit:
        # A closed loop's knee may also have fallen, since its calls take less time.
        raise Changed((yield from bracket.locate(search, light if search.steps.mode == "rate" else None)))


def measure_light_load(search: Search, load: float, seconds: float = 0.0) -> Procedure[Trial]:
    step = search.steps.light(load, seconds)
    for _ in range(2):
        light = yield from search.run(step)
        if light.rule not in ("errors", "latency"):
            return light
        yield from memory.retest(search, load if light.rule == "errors" else search.steps.snap(0.7 * load))
    if light.rule == "errors":
        raise Ended("below_range", light)
    return light


def has_time_to_look_again(search: Search, estimate: KneeEstimate) -> bool:
    steps = search.steps
    return steps.hold_s >= 30 and steps.narrow(estimate.load).seconds < steps.hold_s / 6


def look_above(
    search: Search, estimate: KneeEstimate, held: float, overloads: list[float]
) -> Procedure[KneeEstimate | None]:
    """Overload the server once more, and add what got through to `overloads`.

    Returns a new estimate if it took that load, and raises Changed if the new one is far higher.
    """
    steps, above = search.steps, estimate.above
    # A limiter's bucket has refilled by now, and a fragile server would need another rest.
    if not above or search.rate_limit or search.is_fragile:
        return None
    on_plateau = above.passed
    risen = (RISEN + search.goodput_error(above)) * estimate.capacity
    step = steps.narrow(steps.above(max(estimate.capacity, held), 1.5 if on_plateau else ABOVE), PEAK)
    if step.load <= held or steps.lasts_s(step) > search.left_s:
        return None
    low = next((each for each in reversed(search.trials) if each.passed and each.load == held), None)
    trial = yield from bracket.attempt(search, step, low)
    if _is_saturated(search, trial) and not (on_plateau and trial.served > risen):
        overloads.append(trial.served)
        return None
    if not trial.passed or (steps.mode == "rate" and trial.served < 1.07 * estimate.capacity):
        return None

    if search.knee and steps.mode == "rate":
        # By now only a large rise is worth new holds, and one more step rules that out.
        overloads.append(trial.served)
        trial = yield from bracket.attempt(search, steps.narrow(steps.snap(OVER_RISEN * risen), PEAK), trial)
        if not trial.passed or trial.served < risen:
            return None

    so_far = search.stage, search.low, search.high
    try:
        again = yield from bracket.locate(search, trial)
    except Ended as end:
        # The server has been seen to give way, so a generator that cannot look further does not void the search.
        is_passable = end.outcome == "generator_limited" and not search.is_generator_faulty
        if not is_passable or (search.low or 0.0) > risen:
            raise
        search.stage, search.low, search.high = so_far
        return None
    if again.capacity > risen:
        search.note(Delay("scale_out", trial.result.start_s - _first_overload(search, above).result.start_s))
        raise Changed(again)
    search.stage, search.low, search.high = so_far
    overloads += _what_got_through(search, again)
    return again


def _hold(search: Search, load: float, capacity: float, purpose: str) -> Procedure[Trial]:
    """Lower and lower, until one passes."""
    steps, failures, blamed = search.steps, 0, False
    first = load, search.above, search.high
    while failures < MOST_FAILED_HOLDS:
        search.low = min(search.low or load, load)
        trial = yield from search.run(steps.hold(load, 1 if purpose == HOLD else 0.25, purpose))
        if trial.passed and search.seeks_plateau and steps.think_s and trial.served < 0.87 * min(load, capacity):
            # Agents pile up slowly behind a queue that few calls join, so short steps overrate such a server.
            capacity, load, failures = trial.served, steps.snap(1.03 * trial.served), failures + 1
            search.high = steps.above(load, 1.1)
            continue
        if trial.passed:
            search.low = load
            return trial
        if trial.rule == "generator":
            if blamed:
                raise Ended("generator_limited", trial)
            blamed = True
            continue
        failures, blamed = failures + 1, False
        # A bucket that has run dry is empty only now, and only at this load.
        yield from memory.retest(search, load if trial.rule == "errors" else steps.snap(0.7 * load))
        search.above, search.high = trial, load
        if failures == 2 and trial.rule != "backlog":
            # A rare slow call or error, which a few seconds of light load did not show, fails a hold at any load.
            before_s = search.baseline.latencies.calls.max_s
            calls = (yield from measure_light_load(search, load, steps.hold_s / 3)).result.calls
            if calls.not_ok > 0.005 * calls.offered or calls.latency.max_s > before_s + TAIL_SLACK_S:
                load, search.above, search.high = first
                continue
        lower = steps.below(load, _share_to_try(search, trial, failures))
        if not (search.rate_limit or lower >= steps.least) or lower >= load:
            raise Ended("below_range", trial)
        load = lower
    raise Ended("unstable")


def _share_to_try(search: Search, failure: Trial, failures: int) -> float:
    """Of a load that failed its hold. A queue's wait grows each second by the share that the load is too high."""
    result, light = failure.result, search.baseline.latencies
    waited_s = max(
        0.0, min(result.calls.latency.max_s, 1.5 * (result.calls.latency.percentile_s(99.5) or 0.0)) - light.p99_s
    )
    share = failure.served / failure.load if failure.rule == "errors" or waited_s > TAIL_SLACK_S else 1.0
    if search.steps.mode == "rate" and waited_s > TAIL_SLACK_S:
        share = min(share, 1 / (1 + waited_s / max(result.step.warmup_s + result.seconds, 1)))
    # A freeze makes that guess far too low, so it is believed only so far. The strides grow if it stays too high.
    least = min(0.95 - 0.06 * failures, 0.6 if waited_s > LONGEST_FREEZE_S and failure.rule != "backlog" else 1)
    return max(min(bracket.UNDER_CAPACITY * share, 0.985 - 0.03 * failures), least)


def _what_got_through(search: Search, estimate: KneeEstimate) -> list[float]:
    """In the overload behind an estimate, unless the queue slowed the server: that differs with the queue's length."""
    above = estimate.above
    if above and above.passed:
        return [estimate.capacity]
    return [above.served] if above and _is_saturated(search, above) and above.served > 0.94 * estimate.capacity else []


def _is_saturated(search: Search, trial: Trial) -> bool:
    return trial.rule == "backlog" or (search.seeks_plateau and trial.passed and trial.served < 0.85 * trial.load)


def _first_overload(search: Search, above: Trial) -> Trial:
    """Of the run of overloads that led to this one."""
    earlier = search.trials[: search.trials.index(above)]
    held = max((place for place, each in enumerate(earlier) if each.purpose in (SHORT_HOLD, HOLD)), default=0)
    return next((each for each in earlier[held:] if each.judgement.passed is False), above)
