"""Token buckets and quotas, recognised by what gets through and not by the words of a refusal."""

import math
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from loadgen.metrics import fmt
from loadgen.metrics.tally import Series, Tally
from loadgen.strategy.capacity import RateLimit
from loadgen.strategy.search.baseline import MOST_BACKGROUND, TOO_MANY_REQUESTS
from loadgen.strategy.search.rules import LIMIT
from loadgen.strategy.search.state import Changed, Ended, KneeEstimate, Procedure, Search, Trial
from loadgen.strategy.search.steps import TRICKLE_PER_S
from loadgen.strategy.step import StepResult

UNDER_LIMIT = 0.97
MEASURE_S = 6.0
FEWEST_ANSWERS = 40


def measure(search: Search, refused: Trial) -> Procedure[float | None]:
    """After a load that had passed was refused. Raises Changed if a limit is why.

    If the server shut for a while and then took that load, which is a ban and no quota, returns for how long.
    """
    steps, light, spared = search.steps, search.baseline.latencies, _spared(refused.result)
    share = max(0.01, 1 - light.of(lambda key: key in spared and not key.is_flow).count / max(1, light.calls.count))
    per_unit = steps.calls_per_unit * share
    demand, answers_per_s = refused.load * per_unit, _ok(refused.result, spared) / max(refused.result.seconds, 0.1)

    per_s: float | None = None
    if answers_per_s:
        step = steps.narrow(steps.above(refused.load, 1.25) if answers_per_s > 0.7 * demand else refused.load, LIMIT)
        seconds = max(step.seconds, min(max(MEASURE_S, FEWEST_ANSWERS / answers_per_s), steps.hold_s / 2))
        step = steps.paced(replace(step, seconds=math.ceil(seconds)), step.load * steps.calls_per_unit)
        refused = yield from search.run(step, stop=lambda _: None)
        if refused.rule != "errors":
            return None
        # A sliding window lets in what it did a window ago, however evenly. A bucket never shuts.
        if _is_even(refused.result, spared) and "collapse" not in search.delays:
            per_s = _ok(refused.result, spared) / refused.result.seconds
            # What gets through a bucket does not fall as the load rises.
            if per_s < 0.85 * answers_per_s - 3 / refused.result.seconds and answers_per_s > 0.7 * demand:
                return None
    limit = RateLimit(0, 0, None, fmt.commonest_error(refused.result.calls) or "")
    if per_s is None:
        found = yield from _cycle(search, refused, spared, share)
        if isinstance(found, float):
            return found
        per_s, window_s = found
        limit = replace(limit, burst=round(per_s * (window_s or 0)), window_s=window_s)
    if per_s > 0.95 * min(demand, search.rate_limit.per_s if search.rate_limit else math.inf):
        return None
    # A quota that ran out in an overload was taken for a collapse.
    search.delays.pop("collapse", None)
    search.rate_limit = replace(limit, per_s=per_s, burst=limit.burst or _burst(search.trials, spared, per_s))
    capacity = per_s / per_unit
    if search.knee and search.knee.load <= capacity:
        return None
    if steps.mode != "rate" and capacity < 1:
        raise Ended("below_range", refused)
    load = steps.snap(UNDER_LIMIT * capacity if steps.mode == "rate" else math.floor(capacity))
    raise Changed(KneeEstimate(load, capacity, refused, steps.above(load, 1.06)))


def limit_behind(search: Search, knee: Trial, above: Trial) -> RateLimit | None:
    """A limit whose burst was too small to mislead the search, and so was never measured on its own."""
    calls, spared = above.result.calls, _spared(above.result)
    if above.rule != "errors" or not calls.failed or search.is_fragile:
        return None
    overloads = [each for each in search.trials if each.rule == "errors" and each.result.step.scored]
    steady = [each.result for each in overloads if each.load > knee.load and each.result.seconds >= 2]
    per_s = max(_ok(each, spared) / each.seconds for each in [knee.result, *steady[-1:]])
    burst, busy = _burst(search.trials, spared, per_s), per_s * search.baseline.latencies.iteration_s
    # A server that sheds load when its slots are full has at least one in use most of the time.
    if 2 * calls.errors.get(TOO_MANY_REQUESTS, 0) > calls.not_ok or busy < 0.3:
        return RateLimit(per_s, burst, None, fmt.commonest_error(calls) or "")
    return None


def _cycle(
    search: Search, refused: Trial, spared: Collection[Series], share: float
) -> Procedure[tuple[float, float | None] | float]:
    """The rate and the window, from one opening to the next. Or else how long a ban lasted."""
    steps, most = search.steps, sum(_ok(trial.result, spared) + trial.result.warmup.ok for trial in search.trials)
    opened_s = yield from _until_open(search, refused, spared, share)
    first = len(search.trials) - 1
    step = steps.paced(steps.scout(refused.load, LIMIT), refused.load * steps.calls_per_unit)
    step = replace(step, seconds=1.5 * step.seconds, warmup_s=0.0, scored=False)
    while True:
        last = yield from search.run(step)
        answers = sum(_ok(trial.result, spared) for trial in search.trials[first:])
        if not _ok(last.result, spared):
            window_s = (yield from _until_open(search, refused, spared, share)) - opened_s
            return answers / max(1, round(window_s)), max(1, round(window_s))
        timed_out = last.end_s - opened_s >= steps.hold_s
        worst = max(trial.result.calls.error_share or 0.0 for trial in search.trials[first + 1 :])
        if worst <= MOST_BACKGROUND and (timed_out or answers > 1.2 * most):
            return float(opened_s - refused.result.start_s)
        # A sliding window, or one of a second or two, may never shut for long.
        if timed_out:
            return answers / (last.end_s - opened_s), None


def _until_open(search: Search, refused: Trial, spared: Collection[Series], share: float) -> Procedure[float]:
    """When the first call got through again, by the count of those that were refused before it."""
    step = search.steps.trickle(refused.load, search.patience_s, TRICKLE_PER_S / share)
    trial = yield from search.run(step, stop=lambda running: "it answers again" if _ok(running, spared) else None)
    result = trial.result
    calls = _limited(result, spared)
    if not calls.ok:
        raise Ended("refusing", refused)
    return result.start_s + result.seconds * calls.not_ok / calls.offered


def _spared(result: StepResult) -> set[Series]:
    """The tools that clearly have no part in a limit, since they were not refused while others were."""
    share = result.calls.error_share or 0.0
    return {series for series, tally in result.series.items() if not tally.failed and tally.ok * share >= 5}


def _limited(result: StepResult, spared: Collection[Series]) -> Tally:
    return Tally.of_calls({series: tally for series, tally in result.series.items() if series not in spared})


def _ok(result: StepResult, spared: Collection[Series]) -> int:
    return sum(tally.ok for series, tally in result.series.items() if not series.is_flow and series not in spared)


def _is_even(result: StepResult, spared: Collection[Series]) -> bool:
    """Whether as much got through in each second, as from a bucket. A quota lets all through, and then nothing."""
    counts = [tally.ok for end_s, tally in result.timeline if end_s <= result.seconds + 0.1] or [0]
    per_s = _ok(result, spared) / result.seconds
    others = max(0.0, sum(counts) / len(counts) - per_s)
    return per_s > 0 and max(counts) - min(counts) <= 2 + 0.4 * per_s + 4 * math.sqrt(others)


def _burst(trials: Sequence[Trial], spared: Collection[Series], per_s: float) -> int:
    """The most calls that got through, over any run of steps, beyond those that the rate accounts for."""
    most = ahead = 0.0
    for before, trial in zip([trials[0], *trials], trials, strict=False):
        result = trial.result
        ahead = max(0.0, ahead - per_s * max(0.0, result.start_s - before.end_s))
        ok = _ok(result, spared)
        early = result.warmup.ok * ok / max(1, _ok(result, ()))
        ahead = max(0.0, ahead + ok + early - per_s * result.elapsed_s)
        most = max(most, ahead)
    return round(most)
