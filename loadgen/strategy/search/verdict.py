"""What a search found, in words and as an exit code."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from loadgen.errors import ExitCode
from loadgen.metrics import fmt
from loadgen.metrics.interval import exceeds_share
from loadgen.metrics.tally import Series, Tally, tally_in
from loadgen.protocol.failure import Kind
from loadgen.strategy import generator, leaks, wording
from loadgen.strategy.base import Conclusion, Knee, KneeOutcome, Objective
from loadgen.strategy.capacity import Capacity, Delay, RateLimit, SafeLoad
from loadgen.strategy.objectives import describe_all, flow_warnings
from loadgen.strategy.search import limits
from loadgen.strategy.search.rules import ERROR_SHARE, HOLD, LIMIT, RECOVERY, SURGE
from loadgen.strategy.search.state import Ended, NoSafeLoad, Search, Trial
from loadgen.strategy.step import StepResult

ROUGH_BELOW_CALLS = 600
FULL_HOLD_S = 60
EXIT_CODES: dict[KneeOutcome, ExitCode] = {
    "found": ExitCode.OK,
    "rate_limited": ExitCode.OK,
    "above_range": ExitCode.OK,
    "below_range": ExitCode.FELL_SHORT,
    "refusing": ExitCode.FELL_SHORT,
    "unstable": ExitCode.INVALID,
    "generator_limited": ExitCode.INVALID,
    "unconfirmed": ExitCode.INVALID,
}


def conclude(search: Search, end: Ended | None = None, interruption: str = "") -> Conclusion:
    """`end` is why the search stopped before its last step, if it did."""
    held, above, limit = search.knee, search.above, search.rate_limit
    safe, missing = search.safe, search.no_safe_load
    stopped = interruption or f"The time budget of {fmt.duration(search.budget_s)} ran out"
    if held and end and end.outcome in ("unconfirmed", "generator_limited"):
        # What came after the knee's hold takes nothing from it.
        why = end.failure.judgement.reason if end.failure else f"{stopped[0].lower()}{stopped[1:]} before its hold"
        end, missing = None, None if safe else missing or NoSafeLoad(why, ExitCode.INVALID)
    if end:
        outcome, held, above, safe = end.outcome, None, end.failure, None
    elif held and above:
        limit = limit or limits.limit_behind(search, held, above)
        outcome = "rate_limited" if limit else "found"
    else:
        outcome = "above_range"

    if outcome == "refusing" and (own := generator.own_failures(search.trials[-1].result)):
        outcome, reason, verdict = "generator_limited", own, f"No knee: {own}."
    elif outcome != "refusing" and not interruption and (broken := _fails_at_any_load(search)):
        # Only the steps that happened to pick it failed, so where they lie says nothing of capacity.
        outcome, held, above, safe, reason, verdict = "below_range", None, None, None, broken, f"No knee: {broken}."
    elif held:
        reason, verdict = _knee_words(search, held, above, limit)
    else:
        reason, verdict = _no_knee_words(search, outcome, above, stopped)

    safe_hold = next((each for each in search.trials if safe and each.index == safe.step and each.passed), None)
    holds = [each.result for each in (held, safe_hold) if each]
    failed = search.objectives.assess(above.result) if above and outcome == "below_range" else ()
    exit_code, assessed, growth = (
        EXIT_CODES[outcome],
        _assess(search, holds) if held else failed,
        leaks.growth_in(holds),
    )
    delays = tuple(_delays(search))
    if held:
        assessed += tuple(leaks.growth_objectives(growth, search.objectives.memory_growth))
        exit_code = missing.exit_code if missing else exit_code
        if missed := describe_all(assessed, "fail"):
            exit_code, verdict = ExitCode.FELL_SHORT, f"{verdict} It falls short: {missed}."
        elif unknown := describe_all(assessed, "no_data"):
            verdict = f"{verdict} Not every objective could be judged: {unknown}."
            exit_code = exit_code or ExitCode.INVALID
        if safe and any(each.verdict != "pass" and each.metric != "goodput" for each in assessed):
            safe, missing = None, NoSafeLoad("not every objective was met", exit_code)
        promise = _promise_words(search, safe, delays) if safe else f"No safe load: {missing and missing.reason}."
        may_leak = leaks.possible_leaks(growth, search.objectives.memory_growth)
        verdict = " ".join([promise, verdict, *_delay_words(delays), *may_leak, *_hold_words(search)])
    if interruption:
        exit_code = ExitCode.INVALID

    ranged = outcome in ("found", "rate_limited", "above_range", "unconfirmed", "unstable")
    best = held or (_highest_pass(search, above) if outcome != "below_range" else None)
    knee = Knee(
        outcome,
        held.load if held and above else None,
        above.load if above else None,
        reason,
        method(search),
        search.steps.mode,
        sustained=_sustained(search, best),
        rule=("throughput" if above.passed else above.rule) if above else None,
        culprit=above.judgement.culprit if above else None,
        step=best.index if best and (held or outcome == "generator_limited") else None,
        failed_step=above.index if above else None,
        low=search.range[0] if ranged else None,
        high=search.range[1] if ranged else None,
    )
    capacity = Capacity(
        _peak(search),
        safe,
        None if safe else missing.reason if held and missing else "there is no knee",
        limit and replace(limit, per_s=float(f"{limit.per_s:.3g}")),
        delays,
        round(_overload_s(search, held), 1),
    )
    warnings = tuple(_warnings(search, outcome, held, above))
    return Conclusion(
        exit_code, verdict, knee.method, knee, assessed, warnings=warnings, growth=growth, capacity=capacity
    )


def method(search: Search) -> str:
    objectives, hold = search.objectives, fmt.duration(search.steps.hold_s)
    errors = (
        "errors rise above those of light load" if objectives.error_share is None else "errors exceed their objective"
    )
    if search.steps.mode == "rate":
        latency = "a latency objective is missed" if objectives.bound_latency else "the median or p99 slows severalfold"
        knee = (
            "Calls are sent on a schedule and timed from when they were due. The rate doubles until a step fails, "
            f"then closes in. A step fails if {errors}, answers fall behind, or {latency}. The knee is the highest "
            f"rate that passed a hold of {hold}."
        )
    else:
        knee = "Each session waits for its answer" + (", then thinks. " if search.steps.think_s else ". ")
        if objectives.bound_latency:
            knee += (
                f"The knee is the most that can be held for {hold} before a latency objective is missed or {errors}."
            )
        else:
            knee += (
                "The knee is the smallest number that reaches 95% of the peak goodput (90% if one more would add less "
                f"than a full share) or, if {errors} first, the largest at which they do not. It was held for {hold}."
            )
    return (
        f"{knee} The safe load recovered from a surge, and then kept its promise with room to spare for {hold} of "
        "random arrivals. The peak is the most goodput in any step."
    )


def _amount(search: Search, load: float) -> str:
    return fmt.load(load, search.steps.mode, flows=bool(search.baseline.latencies.flows.count))


def _range(search: Search) -> str:
    low, high = search.range
    if low and high:
        return f"between {fmt.number(low)} and {_amount(search, high)}"
    return f"above {_amount(search, low)}" if low else f"under {_amount(search, high)}" if high else ""


def _promise_words(search: Search, safe: SafeLoad, delays: tuple[Delay, ...]) -> str:
    kinds = {delay.kind for delay in delays}
    once = "once it has scaled out, " if "scale_out" in kinds else "once it is warm, " if "warm_up" in kinds else ""
    arrivals = "with random arrivals, " * (search.steps.mode == "rate")
    within = f"within {fmt.duration(safe.recovery_s)}" if safe.recovery_s else "at once"
    return (
        f"Safe load {_amount(search, safe.load)}: {once}{arrivals}p99 stays under "
        f"{fmt.duration(safe.p99_ms / 1000)} and errors under {fmt.percent(safe.errors_share)}, and it "
        f"recovers {within} from a surge to {_amount(search, safe.surge_load)}."
    )


def _knee_words(search: Search, held: Trial, above: Trial | None, limit: RateLimit | None) -> tuple[str, str]:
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
    peak = f"Peak {fmt.number(_peak(search) or 0.0)} ok calls/s."
    return reason, f"Knee {load} ({_range(search)}): {reason}. {peak}"


def _no_knee_words(search: Search, outcome: KneeOutcome, failure: Trial | None, stopped: str) -> tuple[str, str]:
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
    if not (best := _highest_pass(search, failure)):
        return reason, f"No knee. The generator was the limit{where}: {reason}."
    # A short step can pass a little above the server's capacity, so its load is not what was sustained.
    sustained = f"{fmt.number(best.goodput)} ok calls/s, at {_amount(search, best.load)}"
    return reason, f"No knee. The server sustained at least {sustained}; the generator was the limit{where}: {reason}."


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


def _delays(search: Search) -> Iterator[Delay]:
    warm_s = _warm_up_s(search)
    if warm_s:
        yield Delay("warm_up", warm_s)
    # A server that was cold when it was first overloaded has only warmed up since.
    overloads = [each.end_s - search.trials[0].result.start_s for each in search.trials if each.rule == "backlog"]
    was_cold = bool(warm_s and (not overloads or overloads[0] <= warm_s))
    delays = dict(search.delays)
    if "scale_out" not in delays and (grew_s := _grew_s(search)):
        delays["scale_out"] = Delay("scale_out", grew_s)
    yield from (delay for delay in delays.values() if not (was_cold and delay.kind == "scale_out"))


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


def _delay_words(delays: tuple[Delay, ...]) -> Iterator[str]:
    sentences = {
        "warm_up": "It warmed up within {}.",
        "scale_out": "Its capacity grew within {} of an overload.",
        "slow_recovery": "After an overload it stayed slow for {}.",
        "collapse": "After an overload it collapsed for {}.",
    }
    return (sentences[delay.kind].format(fmt.duration(delay.seconds)) for delay in delays)


def _hold_words(search: Search) -> Iterator[str]:
    if search.steps.hold_s < FULL_HOLD_S:
        yield f"The holds were short, at {fmt.duration(search.steps.hold_s)} (load.hold)."


def _assess(search: Search, holds: list[StepResult]) -> tuple[Objective, ...]:
    """At the knee's hold. Goodput is judged at the safe load, which is all that may be counted on."""
    objectives, at_knee, at_safe_load = search.objectives, holds[0], holds[-1]
    # A rare tool needs the calls of every step that passed.
    passed: dict[Series, Tally] = {}
    for trial in search.trials:
        if trial.passed and trial.load <= at_knee.step.load and trial.purpose != RECOVERY:
            for series, tally in trial.result.series.items():
                tally_in(passed, series).add_outcomes(replace(tally, dropped=0) if trial.purpose != HOLD else tally)
    found = {(each.scope, each.metric): each for each in objectives.assess(at_knee)}
    for each in (*objectives.assess(at_safe_load), *objectives.errors_of_each(passed)):
        if each.metric == "goodput" or each.verdict == "fail":
            found[each.scope, each.metric] = each
    return (*found.values(), *objectives.unproven(passed))


def _fails_at_any_load(search: Search) -> str | None:
    """A rare tool that never succeeded, even in steps in which all else did."""
    history = [trial.result for trial in search.trials]
    answered = {series for result in history for series, tally in result.series.items() if tally.ok}
    tallies: dict[Series, Tally] = {}
    for result in history:
        others = Tally.of_calls({series: tally for series, tally in result.series.items() if series in answered})
        if others.ok and not exceeds_share(others.not_ok, others.offered, ERROR_SHARE):
            for series, tally in result.series.items():
                tally_in(tallies, series).add_outcomes(tally)
    failing = {objective.scope for objective in search.objectives.errors_of_each(tallies)}
    for series, tally in tallies.items():
        if series not in answered and series.label in failing:
            return f"`{series.label}` failed all {tally.not_ok:,} times, whatever the load{fmt.mostly(tally)}"
    return None


def _highest_pass(search: Search, above: Trial | None) -> Trial | None:
    passes = (each for each in search.trials if each.passed and (not above or each.load < above.load))
    return max(passes, key=lambda each: (each.load, each.index), default=None)


def _sustained(search: Search, best: Trial | None) -> float | None:
    if not best or best.load < search.steps.paced_at:
        return best.load if best else None
    # Paced sessions show nothing about how many the server can serve at their own speed.
    return max((each.load for each in search.trials if each.passed and each.load < best.load), default=None)


def _peak(search: Search) -> float | None:
    """A step of a few calls, or one that only drained a backlog, measures nothing."""
    results = [each.result for each in search.trials if each.result.step.scored and each.purpose != RECOVERY]
    ample = [each for each in results if sum(each.ended_ok.values()) >= 50] or results
    return max((float(f"{each.goodput() or 0.0:.4g}") for each in ample), default=None)


def _overload_s(search: Search, held: Trial | None) -> float:
    def is_overload(trial: Trial) -> bool:
        if trial.purpose in (SURGE, LIMIT) or (held and trial.result.step.scored and trial.load > 1.05 * held.load):
            return True
        return trial.judgement.passed is False and trial.rule != "generator" and not trial.result.step.arrivals

    return sum(trial.result.elapsed_s for trial in search.trials if is_overload(trial))


def _warnings(search: Search, outcome: KneeOutcome, held: Trial | None, above: Trial | None) -> Iterator[str]:
    if outcome == "generator_limited" and not (above and Kind.GENERATOR_ERROR in above.result.calls.errors):
        yield f"The server's knee lies beyond what this generator could offer. {generator.ADVICE}"
    if (crashes := sum(each.result.crashes for each in search.trials)) and search.objectives.forgives_crashes:
        yield f"{wording.crash(crashes)} during the search. Its lost calls count towards slo.errors."
    if not held:
        return
    calls = held.result.calls
    if above and calls.offered < ROUGH_BELOW_CALLS and held.goodput < 10:
        yield f"The knee is rough: it rests on {fmt.counted(calls.offered, 'call')}. Search again to compare."
    if search.objectives.error_share is None and (share := calls.error_share or 0.0) > ERROR_SHARE:
        yield f"{fmt.percent(share)} of calls failed at the highest load that passed{fmt.mostly(calls)}."
    if search.steadiness < 1:
        yield (
            f"The server's speed wandered by {1 - search.steadiness:.0%} between overloads, so the knee's range is "
            "wider and the safe load lower."
        )
    yield from flow_warnings(held.result)
