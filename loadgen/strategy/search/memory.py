"""A server remembers: a step can fail because of the steps before it. After a failure, see whether it has changed."""

import math
from collections.abc import Iterator

from loadgen.strategy.capacity import Delay
from loadgen.strategy.search import limits
from loadgen.strategy.search.baseline import MOST_BACKGROUND
from loadgen.strategy.search.rules import CHECK
from loadgen.strategy.search.state import Ended, Procedure, Search, Trial
from loadgen.strategy.step import StepResult

REST_S = 2.0
RETESTS = 3
SLOWER_TIMES = 1.5
SLACK_S = 0.01


def retest(search: Search, load: float) -> Procedure[bool]:
    """Offer a load that has passed. If it fails now, wait until it passes again, and return whether that took a rest.

    Raises Changed if a rate limit is why, and Ended if the server is gone.
    """
    since_s = search.trials[-1].end_s
    # A bucket refills a little between two steps, which a scout would live on.
    sized = search.steps.narrow if search.trials[-1].rule == "errors" else search.steps.scout
    check = yield from search.run(sized(load, CHECK))
    if check.passed or check.rule == "generator":
        return False
    search.doubted = load
    if not _was_refused(search, check):
        rested = yield from recover(search, load, since_s)
    elif rested := (banned_s := (yield from limits.measure(search, check))) is not None:
        search.note(Delay("collapse", banned_s or 0.0))
    search.doubted = None
    return rested


def recover(search: Search, load: float, since_s: float) -> Procedure[bool]:
    """Rest the server until it takes this load again. False if it never does, and so has less capacity for good."""
    steps, collapsed = search.steps, _is_shut(search.trials[-1].result)
    for tries in range(RETESTS):
        # A server may answer a trickle as before and still be short of its capacity, so each rest is longer.
        rest = yield from search.run(steps.trickle(load, min(REST_S * 3**tries, search.patience_s / 4)))
        while not _is_healthy(search, rest.result):
            collapsed |= _is_shut(rest.result)
            if rest.end_s - since_s > search.patience_s:
                if _is_shut(rest.result):
                    raise Ended("refusing", next((each for each in reversed(search.trials) if each.rule), None))
                return False
            rest = yield from search.run(steps.trickle(load, REST_S))
        if (yield from search.run(steps.scout(load, CHECK))).passed:
            waited_s = (rest.end_s if tries else rest.result.start_s) - since_s
            # One failed check may be chance, and a backlog takes a moment to clear on any server.
            if collapsed or waited_s > 2 * steps.lasts_s(steps.scout(load)) + REST_S:
                search.note(Delay("collapse" if collapsed else "slow_recovery", waited_s))
            return True
    return False


def _was_refused(search: Search, check: Trial) -> bool:
    """A limiter refuses at once, and with no queue before that. A collapse follows a queue."""
    calls, light = check.result.calls, search.baseline.latencies
    if check.rule != "errors" or calls.timed_out > calls.failed:
        return False
    answered = next((each.result for each in reversed(search.trials) if each.result.calls.ok), check.result)
    return light.added_s(answered) <= light.iteration_s * (0.5 + light.chance(answered)) + 5 * SLACK_S


def _is_shut(result: StepResult) -> bool:
    calls = result.calls
    return calls.not_ok > 4 * calls.ok


def _is_healthy(search: Search, result: StepResult) -> bool:
    calls, light = result.calls, search.baseline.latencies
    if not calls.ok or calls.not_ok > 1 + MOST_BACKGROUND * calls.offered:
        return False
    return light.slowdown(result) <= SLOWER_TIMES + light.chance(result) or light.added_s(result) <= SLACK_S


def delays(search: Search) -> Iterator[Delay]:
    """The changes that the search waited for, with those that only the whole of it shows."""
    warm_s = _warm_up_s(search)
    if warm_s:
        yield Delay("warm_up", warm_s)
    # A server that was cold when it was first overloaded has only warmed up since.
    overloads = [each.end_s - search.trials[0].result.start_s for each in search.trials if each.rule == "backlog"]
    was_cold = bool(warm_s and (not overloads or overloads[0] <= warm_s))
    found = {kind: delay for kind, delay in search.delays.items() if delay.seconds}
    if "scale_out" not in found and (grew_s := _grew_s(search)):
        found["scale_out"] = Delay("scale_out", grew_s)
    yield from (delay for delay in found.values() if not (was_cold and delay.kind == "scale_out"))


def _grew_s(search: Search) -> float | None:
    """How long it took, if the server scaled out before the first hold: a load under the knee had overloaded it."""
    held = search.knee
    if not held or search.is_fragile or search.rate_limit:
        return None
    lighter = [
        each for each in search.trials if each.result.step.scored and each.result.step.drain and each.load <= held.load
    ]
    slowed = [each for each in lighter if search.baseline.latencies.typical_ratio(each.result) > 1.5]
    overloads = [each for each in slowed if each.served < 0.95 * each.load and each.goodput < 0.8 * held.goodput]
    overloads = [each for each in overloads if each.stage in ("scout", "narrow")]
    if not overloads or (len(overloads) == 1 and overloads[0].served > 0.7 * overloads[0].load):
        return None
    first, most = overloads[0], max(each.goodput for each in overloads)
    faster = next((each for each in search.trials if each.index > first.index and each.goodput > 1.15 * most), held)
    return math.ceil(faster.result.start_s - first.result.start_s)


def _warm_up_s(search: Search) -> float | None:
    """From the first call until latency was near what it came to be, if it began far above that."""
    light = search.baseline.latencies
    if not search.trials:
        return None
    first = search.trials[0].result
    if (
        not search.baseline.warm_ups
        or light.typical_ratio(first) < 1.5 + light.chance(first)
        or light.added_s(first) < 0.01
    ):
        return None
    warm_s = None
    for result in (each.result for each in search.trials[1:]):
        # One second's few calls can be quick by chance, so only a whole step settles it.
        is_warm = light.typical_ratio(result) <= 1.15 + light.chance(result) / 2
        for end_s, tally in result.timeline:
            near_s = (1.12 + light.scatter / math.sqrt(max(1, tally.ok))) * (light.calls.percentile_s(50) or 0.0)
            if (tally.latency.percentile_s(50) or 0.0) > near_s:
                warm_s = None
            elif tally.ok:
                warm_s = warm_s or round(result.start_s + result.step.warmup_s + end_s - first.start_s)
                if is_warm:
                    return warm_s
    return None
