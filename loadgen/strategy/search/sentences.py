"""What a search found, in words."""

from collections.abc import Iterator

from loadgen.metrics import fmt
from loadgen.metrics.tally import Tally
from loadgen.strategy import wording
from loadgen.strategy.base import KneeOutcome
from loadgen.strategy.capacity import Delay, RateLimit, SafeLoad
from loadgen.strategy.search.state import Search, Trial

FULL_HOLD_S = 60


def method(search: Search) -> str:
    objectives, hold = search.objectives, fmt.duration(search.steps.hold_s)
    errors = (
        "errors rise above those of light load" if objectives.error_share is None else "errors exceed their objective"
    )
    if search.steps.mode == "rate":
        latency = "a latency objective is missed" if objectives.bound_latency else "the median or p99 slows severalfold"
        how = (
            "Calls are sent on a schedule and timed from when they were due. The rate doubles until a step fails, "
            f"then closes in. A step fails if {errors}, answers fall behind, or {latency}. The knee is the highest "
            f"rate that passed a hold of {hold}."
        )
    else:
        how = "Each session waits for its answer" + (", then thinks. " if search.steps.think_s else ". ")
        if objectives.bound_latency:
            how += f"The knee is the most that can be held for {hold} before a latency objective is missed or {errors}."
        else:
            how += (
                "The knee is the smallest number that reaches 95% of the peak goodput (90% if one more would add less "
                f"than a full share) or, if {errors} first, the largest at which they do not. It was held for {hold}."
            )
    return (
        f"{how} The safe load recovered from a surge, and then kept its promise with room to spare for {hold} of "
        "random arrivals. The peak is the most goodput in any step."
    )


def promise(search: Search, safe: SafeLoad, delays: tuple[Delay, ...]) -> str:
    kinds = {delay.kind for delay in delays}
    once = (
        "once its capacity has grown, " if "scale_out" in kinds else "once it is warm, " if "warm_up" in kinds else ""
    )
    arrivals = "with random arrivals, " * (search.steps.mode == "rate")
    within = f"within {fmt.duration(safe.recovery_s)}" if safe.recovery_s else "at once"
    return (
        f"Safe load {_amount(search, safe.load)}: {once}{arrivals}p99 stays under "
        f"{fmt.duration(safe.p99_ms / 1000)} and errors under {fmt.percent(safe.errors_share)}, and it "
        f"recovers {within} from a surge to {_amount(search, safe.surge_load)}."
    )


def knee(search: Search, held: Trial, above: Trial | None, limit: RateLimit | None) -> tuple[str, str]:
    """The reason alone, and the sentence."""
    load, steps = _amount(search, held.load), search.steps
    if not above:
        there = f"There: {wording.performance(held.result)}."
        if held.load >= steps.paced_at:
            reason = f"{load} reached {fmt.number(steps.ceiling.calls_per_s)} calls/s, the configured maximum"
            return reason, f"No knee: {reason} (load.max_rate). {there}"
        return f"{load}, the configured maximum, passed", f"No knee up to {load}, the configured maximum. {there}"
    if above.passed:
        reason = f"goodput stops rising there, and {_amount(search, above.load)} got {fmt.number(above.goodput)}/s"
    elif limit:
        allowed = f"{fmt.number(limit.per_s)} calls/s" + f", with a burst of {limit.burst:,}" * (limit.burst > 1)
        if limit.window_s:
            allowed = f"{fmt.counted(limit.burst, 'call')} in each {fmt.duration(limit.window_s)}"
        reason = f"a rate limit allows about {allowed} ({limit.error})"
    else:
        reason = f"at {_amount(search, above.load)}, {above.judgement.reason}"
    peak = f"Peak {fmt.number(search.peak or 0.0)} ok calls/s."
    return reason, f"Knee {load} ({_range(search)}): {reason}. {peak}"


def no_knee(search: Search, outcome: KneeOutcome, failure: Trial | None, stopped: str) -> tuple[str, str]:
    where = f" at {_amount(search, failure.load)}" if failure else ""
    if outcome == "refusing":
        reason = _why_refusing(search, where)
        return reason, f"No knee. {reason}."
    if outcome == "unconfirmed":
        reason = f"{stopped} before a hold confirmed the knee or a safe load"
        return reason, f"{reason}." + f" Short steps put the knee {_range(search)}." * bool(_range(search))
    if not failure:
        reason = f"verdicts did not repeat in {sum(each.result.step.scored for each in search.trials)} steps"
        return reason, f"No knee: {reason}. The server's capacity, or the machine's, changed during the search."
    reason = failure.judgement.reason
    if outcome == "below_range":
        return reason, f"Fails even{where}: {reason}."
    if not (best := search.highest_pass(failure)):
        return reason, f"No knee. The generator was the limit{where}: {reason}."
    # A short step can pass a little above the server's capacity, so its load is not what was sustained.
    sustained = f"{fmt.number(best.goodput)} ok calls/s, at {_amount(search, best.load)}"
    return reason, f"No knee. The server sustained at least {sustained}; the generator was the limit{where}: {reason}."


def of_delays(delays: tuple[Delay, ...]) -> Iterator[str]:
    sentences = {
        "warm_up": "It warmed up within {}.",
        "scale_out": "Its capacity grew within {} of an overload.",
        "slow_recovery": "After an overload it stayed slow for {}.",
        "collapse": "After an overload it collapsed for {}.",
    }
    return (sentences[delay.kind].format(fmt.duration(delay.seconds)) for delay in delays)


def of_short_holds(search: Search) -> Iterator[str]:
    if search.steps.hold_s < FULL_HOLD_S:
        yield f"The holds were short, at {fmt.duration(search.steps.hold_s)} (load.hold)."


def _why_refusing(search: Search, where: str) -> str:
    history = [trial.result for trial in search.trials]
    if (crashes := sum(result.crashes for result in history)) and not search.objectives.forgives_crashes:
        return wording.crash(crashes) + where
    answered = sum(result.calls.ok + result.warmup.ok for result in history)
    errors = fmt.mostly(Tally.merged([history[-1].warmup, *history[-1].series.values()]))
    if not answered:
        return f"No call succeeded, even one at a time{errors}"
    return (
        f"The server stopped answering{where}, after {fmt.counted(answered, 'call')}{errors}, and was not back in "
        f"{fmt.duration(search.patience_s)}: a quota or a crash"
    )


def _amount(search: Search, load: float) -> str:
    return fmt.load(load, search.steps.mode, flows=bool(search.baseline.latencies.flows.count))


def _range(search: Search) -> str:
    low, high = search.range
    if low and high:
        return f"between {fmt.number(low)} and {_amount(search, high)}"
    return f"above {_amount(search, low)}" if low else f"under {_amount(search, high)}" if high else ""
