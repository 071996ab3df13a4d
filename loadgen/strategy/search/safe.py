"""The safe load: one that recovers from a surge, and then keeps a promise with random arrivals and room to spare."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from loadgen.errors import ExitCode
from loadgen.metrics import fmt
from loadgen.metrics.interval import exceeds_share
from loadgen.metrics.tally import Tally
from loadgen.plan.model import Slo
from loadgen.strategy.base import Judgement
from loadgen.strategy.capacity import Delay, SafeLoad
from loadgen.strategy.objectives import DEFAULT_ERROR_SHARE, Goal, percentile_s
from loadgen.strategy.search import knee, memory
from loadgen.strategy.search.rules import LIGHT, RANDOM, RECOVERY, SAFE_HOLD, SURGE, slower_than
from loadgen.strategy.search.state import NoSafeLoad, Procedure, Search, Trial
from loadgen.strategy.step import Step, StepResult

FIRST_SHARE, FRAGILE_SHARE, LEAST_SHARE = 0.84, 0.7, 0.15
"""Of the knee."""
MOST_FAILED_HOLDS = 4
PROMISE_TIMES, PROMISE_SLACK_S = 7, 0.14
"""With no objective, the most that is promised, from the p99 under light load."""
ROOM = 1.6
"""The promise must still hold if what load adds to latency, or the errors, are so many times what the hold saw."""
SURGE_TIMES = 1.6
SURGE_S = 2.0
CALM_SLICES = 3


@dataclass(frozen=True)
class Surge:
    step: Step
    recovery_s: float


def find(search: Search, held: Trial) -> Procedure[NoSafeLoad | None]:
    """Sets the search's safe load, or else returns why there is none."""
    if reason := _fails_under_light_load(search, held):
        return NoSafeLoad(reason, ExitCode.FELL_SHORT)
    steps, load, failed_holds = search.steps, _first_load(search, held), 0
    if not load:
        return NoSafeLoad("even one session calls faster than load.max_rate allows", ExitCode.INVALID)
    # A surge that was got over at one load need not be repeated at a lower one.
    surge: Surge | None = None
    while True:
        search.stage = "safe hold" if surge else "surge"
        if search.left_s < seconds_needed(search, load, surged=bool(surge)):
            return NoSafeLoad("the time budget left no room for its hold", ExitCode.INVALID)
        if surge:
            trial = yield from _offer(search, steps.hold(load, purpose=SAFE_HOLD))
            if trial.passed:
                search.safe = _promise(search, trial, surge)
                return None
            failed_holds += trial.result.seconds > trial.result.step.seconds / 3
        elif (trial := (yield from _offer(search, steps.narrow(load, RANDOM)))).passed:
            if surge := (yield from _surge(search, held.load, trial)):
                load = min(load, _first_load(search, held))
                continue
            trial = search.trials[-1]

        lower = yield from _after_failure(search, trial, held)
        is_blamed = trial.rule == "generator"
        if is_blamed or failed_holds >= MOST_FAILED_HOLDS or not LEAST_SHARE * held.load <= lower < load:
            arrivals = " with random arrivals" if steps.mode == "rate" else ""
            reason = f"at {fmt.load(load, steps.mode)}{arrivals}, {trial.judgement.reason}"
            return NoSafeLoad(reason, ExitCode.INVALID if is_blamed else ExitCode.FELL_SHORT)
        load = lower


def _first_load(search: Search, held: Trial) -> float:
    steps, share = search.steps, FRAGILE_SHARE if search.is_fragile else FIRST_SHARE
    # A few overloads do not show the slowest that a server gets, and the more they differ the less they show.
    load = steps.snap(min(share * held.load, FIRST_SHARE * search.least_served * math.sqrt(search.steadiness)))
    if held.load < steps.paced_at:
        return load
    # Paced sessions show nothing about how many the server can serve at their own speed.
    return min(load, math.floor(FIRST_SHARE * steps.ceiling.calls_per_s / steps.calls_per_unit))


def _after_failure(search: Search, failure: Trial, held: Trial) -> Procedure[float]:
    """Sees that the server is itself again, and returns the next load to try."""
    steps, load = search.steps, failure.load
    if failure.purpose == RECOVERY:
        yield from memory.recover(search, load, failure.end_s)
        # What got through meanwhile is the most at which it can heal by itself.
        return steps.below(load, min(0.8, max(0.25, 0.75 * failure.served / load)))
    share = _share_to_try(search, failure)
    yield from memory.retest(search, held.load if failure.rule == "errors" else steps.snap(0.7 * load))
    if load >= 0.55 * held.load > load * share and failure.rule == "latency":
        # Slow calls that are too rare for a few seconds of light load to show are slow at any load.
        yield from knee.measure_light_load(search, held.load, steps.hold_s / 2)
    return steps.below(load, share)


def _fails_under_light_load(search: Search, held: Trial) -> str | None:
    light = Tally.merged(each.result.calls for each in search.trials if each.purpose == LIGHT and each.passed)
    if min(light.error_share or 0.0, held.result.calls.error_share or 0.0) > (_goals(search)[0].slo.errors or 0.0):
        return f"{fmt.percent(light.error_share)} of calls fail even under light load"
    return None


def _share_to_try(search: Search, failure: Trial) -> float:
    """Of a load that did not keep the promise."""
    calls = failure.goodput * search.steps.hold_s
    # With so few calls in a hold, a load that fails one in fifty may pass the next by luck.
    if failure.rule == "errors" and calls * (_goals(search)[0].slo.errors or 0.0) < 3:
        return 0.6
    return 0.78 if failure.rule == "errors" or any(_broken(search, failure.result, room=0.7)) else 0.9


def seconds_needed(search: Search, load: float, *, surged: bool) -> float:
    steps = search.steps
    before_s = 0.0 if surged else steps.lasts_s(steps.narrow(load)) + 6 * _surge_s(search)
    return before_s + steps.lasts_s(steps.hold(load))


def _offer(search: Search, step: Step) -> Procedure[Trial]:
    """With random arrivals, and judged by the promise. The generator must be blamed twice."""

    def judge(result: StepResult) -> Judgement:
        failure = next(_broken(search, result), None) or next(search.rules.errors(result), None)
        stopped = Judgement(False, result.stopped_early, "latency") if result.stopped_early else None
        return search.rules.blame(result, failure or stopped)

    def stop(running: StepResult) -> str | None:
        return search.rules.hopeless(running) or _cannot_keep(search, running)

    step = replace(step, arrivals="poisson", max_in_flight=None)
    trial = yield from search.run(step, judge, stop)
    return (yield from search.run(step, judge, stop)) if trial.rule == "generator" else trial


def _goals(search: Search) -> list[Goal]:
    whole, *others = search.objectives.goals
    percentiles = whole.slo.percentiles
    if not search.objectives.bound_latency:
        percentiles = {
            99: min(PROMISE_TIMES * search.baseline.latencies.p99_s + PROMISE_SLACK_S, search.steps.deadline_s)
        }
    errors = DEFAULT_ERROR_SHARE if whole.slo.errors is None else whole.slo.errors
    return [Goal(Slo(percentiles=percentiles, errors=errors)), *others]


def _limits_s(search: Search, goal: Goal, room: float) -> Iterator[tuple[float, float, float]]:
    """Each rank, its limit, and the lower one that leaves the room."""
    light = search.baseline.latencies.of(goal.covers)
    for rank, limit_s in goal.slo.percentiles.items():
        light_s = min(light.percentile_s(rank) or 0.0, 0.9 * limit_s)
        yield rank, limit_s, light_s + (limit_s - light_s) / room


def _broken(search: Search, result: StepResult, room: float = ROOM) -> Iterator[Judgement]:
    is_hold, is_regular = result.step.purpose == SAFE_HOLD, result.step.mode == "concurrency"
    for goal in _goals(search):
        tally, of = goal.tally(result), f" of `{goal.label}`" if goal.label else ""
        limit = goal.slo.errors
        if limit is not None and (
            tally.not_ok > _most_errors(limit * tally.offered, room)
            if is_hold
            else exceeds_share(tally.not_ok, tally.offered, limit / room)
        ):
            seen = f"{fmt.percent(tally.error_share or 0.0)} errors{of}{fmt.mostly(tally)}"
            reason = f"{seen} left no room under {fmt.percent(goal.slo.errors or 0.0)}"
            yield Judgement(False, reason, "errors", goal.label)
        # A few seconds of random arrivals show a tail only roughly, so they need not leave room.
        for rank, limit_s, most_s in _limits_s(search, goal, room if is_hold or is_regular else min(room, 1.0)):
            if (seen_s := percentile_s(tally, rank) or 0.0) > most_s:
                seen = f"p{rank:g}{of} of {fmt.duration(min(seen_s, tally.latency.max_s))}"
                yield Judgement(False, f"{seen} left no room under {fmt.duration(limit_s)}", "latency", goal.label)


def _most_errors(allowed: float, room: float) -> float:
    """Few errors need more room than many, since the next count may differ by several times its square root."""
    return allowed / room if room < 1 else min(allowed / room, (math.sqrt(allowed + 3) - math.sqrt(3)) ** 2)


def _cannot_keep(search: Search, running: StepResult) -> str | None:
    """More calls have been too slow, or have failed, than the whole hold may have."""
    if running.step.purpose != SAFE_HOLD or running.seconds < 1:
        return None
    whole = _goals(search)[0]
    tallies = [tally for series, tally in running.series.items() if not series.is_flow]
    calls = 1.05 * sum(tally.offered for tally in tallies) * running.step.seconds / running.seconds
    # At twice the pace that the hold can bear, there is no need to wait until it is certain.
    spent = min(1.0, 0.25 + 1.5 * running.seconds / running.step.seconds)
    if sum(tally.not_ok for tally in tallies) > spent * _most_errors(calls * (whole.slo.errors or 0.0), ROOM) + 0.5:
        return "too many calls failed"
    for rank, _, most_s in _limits_s(search, whole, ROOM):
        if slower_than(running.series, most_s) > 1 + calls * (1 - rank / 100) * max(spent, rank >= 99):
            return f"too many calls took over {fmt.duration(most_s)}"
    return None


def _surge_s(search: Search) -> float:
    return max(min(SURGE_S, search.steps.hold_s / 10), 0.5, search.baseline.latencies.iteration_s)


def _surge(search: Search, knee_load: float, before: Trial) -> Procedure[Surge | None]:
    """Overload the server, then go back to the load of `before` with no pause in which the backlog could drain.

    None if it did not recover.
    """
    steps, base = search.steps, replace(before.result.step, warmup_s=0.0, drain=False)
    step = replace(base, load=steps.above(knee_load, SURGE_TIMES), seconds=round(_surge_s(search), 1), purpose=SURGE)
    yield from search.run(step, lambda _: Judgement(None, "an overload on purpose"), lambda _: None)

    slices: list[tuple[float, Tally]] = []
    seconds = 0.0

    def judge(result: StepResult) -> Judgement:
        # The step's last answers are still to come, so only its timeline is whole.
        slices.extend((seconds + end_s, tally) for end_s, tally in result.timeline if end_s <= result.seconds + 0.6)
        if _calm_from_s(search, slices, before.result.calls) is not None:
            return Judgement(True)
        # A server that answers nothing may be about to come back. One that answers too slowly has a growing queue.
        too_few = 0.9 * before.goodput - math.sqrt(before.goodput)
        falls_behind = steps.mode == "rate" and all(
            0 < tally.ok < too_few and not tally.failed for _, tally in slices[-CALM_SLICES:]
        )
        if falls_behind or seconds + result.seconds > search.patience_s:
            return Judgement(False, "the server did not recover from a surge", "backlog")
        return Judgement(None, "still recovering")

    while True:
        length_s = round(max(CALM_SLICES + 1, 2 * step.seconds, seconds / 3))
        trial = yield from search.run(replace(base, seconds=length_s, purpose=RECOVERY), judge, lambda _: None)
        seconds += trial.result.seconds
        if trial.judgement.passed is not None:
            break
    recovery_s = _calm_from_s(search, slices, before.result.calls)
    # The time that the surge's own backlog takes to drain is no fault of the server's.
    drains_s = step.seconds * (step.load - knee_load) / max(knee_load - base.load, 0.05 * knee_load)
    if not search.rate_limit and (recovery_s is None or recovery_s > 1.5 * drains_s + CALM_SLICES):
        shut = sum(tally.not_ok > 4 * tally.ok for _, tally in slices) >= CALM_SLICES
        search.note(Delay("collapse" if shut else "slow_recovery", recovery_s or 0.0))
    return None if recovery_s is None else Surge(step, recovery_s)


def _calm_from_s(search: Search, slices: list[tuple[float, Tally]], before: Tally) -> float | None:
    """When the first run of slices began in which latency and errors were as before the surge."""
    limit_s = 1.5 * (before.latency.percentile_s(90) or 0.0) + 0.02
    errors = _goals(search)[0].slo.errors or 0.0
    since_s, calm = 0.0, 0
    for end_s, tally in slices:
        fails = tally.not_ok > tally.ok or exceeds_share(tally.not_ok, tally.offered, errors)
        if fails or (tally.latency.percentile_s(75) or 0.0) > limit_s:
            since_s, calm = end_s, 0
        elif tally.ok and (calm := calm + 1) >= CALM_SLICES:
            return since_s
    return None


def _promise(search: Search, hold: Trial, surge: Surge) -> SafeLoad:
    calls, whole = hold.result.calls, _goals(search)[0]
    p99_s = percentile_s(calls, 99) or 0.0
    p99_s = calls.latency.max_s if math.isinf(p99_s) else p99_s
    if 99 in search.objectives.goals[0].slo.percentiles:
        promised_ms = whole.slo.percentiles[99] * 1000
    else:
        added_s = p99_s - (search.baseline.latencies.calls.percentile_s(50) or 0.0)
        promised_ms = 1000 * min(whole.slo.percentiles.get(99, math.inf), p99_s + max(2 * added_s, PROMISE_SLACK_S))
        digit_ms = 10 ** (math.floor(math.log10(promised_ms)) - 1)
        promised_ms = math.ceil(round(promised_ms / digit_ms, 6)) * digit_ms
    errors, seconds = whole.slo.errors or 0.0, hold.result.step.seconds
    return SafeLoad(
        hold.load,
        promised_ms,
        errors,
        seconds,
        round(hold.goodput, 3),
        surge.step.load,
        surge.step.seconds,
        surge.recovery_s,
        hold.index,
    )
