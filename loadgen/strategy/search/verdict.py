"""What a search found, as a conclusion with its exit code."""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from loadgen.errors import ExitCode
from loadgen.metrics import fmt
from loadgen.metrics.interval import exceeds_share
from loadgen.metrics.tally import Series, Tally, tally_in
from loadgen.protocol.failure import Kind
from loadgen.strategy import generator, leaks, wording
from loadgen.strategy.base import Conclusion, Knee, KneeOutcome, Objective
from loadgen.strategy.capacity import Capacity, RateLimit, SafeLoad
from loadgen.strategy.objectives import describe_all, flow_warnings
from loadgen.strategy.search import limits, memory, sentences
from loadgen.strategy.search.rules import ERROR_SHARE, HOLD, LIMIT, RECOVERY, SURGE
from loadgen.strategy.search.state import Ended, NoSafeLoad, Search, Trial
from loadgen.strategy.step import StepResult

ROUGH_BELOW_CALLS = 600
EXIT_CODES: dict[KneeOutcome, ExitCode] = {
    "below_range": ExitCode.FELL_SHORT,
    "refusing": ExitCode.FELL_SHORT,
    "unstable": ExitCode.INVALID,
    "generator_limited": ExitCode.INVALID,
    "unconfirmed": ExitCode.INVALID,
}
"""Of the outcomes in which no hold passed."""


@dataclass(frozen=True)
class _Finding:
    outcome: KneeOutcome
    reason: str
    sentence: str
    held: Trial | None = None
    """The hold at the knee, or at the configured maximum."""
    above: Trial | None = None
    limit: RateLimit | None = None


def conclude(search: Search, end: Ended | None = None, interruption: str = "") -> Conclusion:
    """`end` is why the search stopped before its last step, if it did."""
    stopped = interruption or f"The time budget of {fmt.duration(search.budget_s)} ran out"
    missing = search.no_safe_load
    if search.knee and not search.doubted and end and end.outcome in ("unconfirmed", "generator_limited"):
        # What came after the knee's hold takes nothing from it.
        why = end.failure.judgement.reason if end.failure else f"{stopped[0].lower()}{stopped[1:]} before its hold"
        end, missing = None, None if search.safe else missing or NoSafeLoad(why, ExitCode.INVALID)
    found = _finding(search, end, stopped)
    if found.held:
        ended = _with_holds(search, found, found.held, missing)
    else:
        fails = found.above.result if found.above and found.outcome == "below_range" else None
        objectives = search.objectives.assess(fails) if fails else ()
        capacity = _capacity(search, found, None, "there is no knee")
        ended = Conclusion(EXIT_CODES[found.outcome], found.sentence, "", objectives=objectives, capacity=capacity)
    knee = _knee(search, found)
    exit_code = ExitCode.INVALID if interruption else ended.exit_code
    return replace(ended, exit_code=exit_code, method=knee.method, knee=knee, warnings=tuple(_warnings(search, found)))


def _finding(search: Search, end: Ended | None, stopped: str) -> _Finding:
    if end and end.outcome == "refusing":
        if own := generator.own_failures(search.trials[-1].result):
            return _Finding("generator_limited", own, f"No knee: {own}.", above=end.failure)
    elif broken := _fails_at_any_load(search):
        # Only the steps that happened to pick it failed, so where they lie says nothing of capacity.
        return _Finding("below_range", broken, f"No knee: {broken}.")
    if end:
        return _Finding(end.outcome, *sentences.no_knee(search, end.outcome, end.failure, stopped), above=end.failure)
    held, above = search.knee, search.above
    assert held
    limit = search.rate_limit or (limits.limit_behind(search, held, above) if above else None)
    outcome: KneeOutcome = "rate_limited" if limit else "found" if above else "above_range"
    return _Finding(outcome, *sentences.knee(search, held, above, limit), held, above, limit)


def _with_holds(search: Search, found: _Finding, held: Trial, missing: NoSafeLoad | None) -> Conclusion:
    safe, verdict, memory_limit = search.safe, found.sentence, search.objectives.memory_growth
    holds = [held.result, *(each.result for each in search.trials if safe and each.index == safe.step and each.passed)]
    growth = leaks.growth_in(holds)
    assessed = (*_assess(search, holds), *leaks.growth_objectives(growth, memory_limit))
    exit_code = missing.exit_code if missing else ExitCode.OK
    if missed := describe_all(assessed, "fail"):
        exit_code, verdict = ExitCode.FELL_SHORT, f"{verdict} It falls short: {missed}."
    elif unknown := describe_all(assessed, "no_data"):
        exit_code, verdict = exit_code or ExitCode.INVALID, f"{verdict} Not every objective could be judged: {unknown}."
    # A load that is less than the plan needs is still safe.
    if any(each.verdict != "pass" and each.metric != "goodput" for each in assessed):
        safe = None
    capacity = _capacity(search, found, safe, missing.reason if missing else "not every objective was met")
    first = sentences.promise(search, safe, capacity.delays) if safe else f"No safe load: {capacity.unconfirmed}."
    notes = [*sentences.of_delays(capacity.delays), *leaks.possible_leaks(growth, memory_limit)]
    verdict = " ".join([first, verdict, *notes, *sentences.of_short_holds(search)])
    return Conclusion(exit_code, verdict, "", objectives=assessed, growth=growth, capacity=capacity)


def _knee(search: Search, found: _Finding) -> Knee:
    outcome, held, above = found.outcome, found.held, found.above
    best = held or (search.highest_pass(above) if outcome != "below_range" else None)
    low, high = search.range if held or outcome in ("unconfirmed", "unstable") else (None, None)
    return Knee(
        outcome,
        held.load if held and above else None,
        above.load if above else None,
        found.reason,
        sentences.method(search),
        search.steps.mode,
        sustained=_sustained(search, best),
        rule=("throughput" if above.passed else above.rule) if above else None,
        culprit=above.judgement.culprit if above else None,
        step=best.index if best and (held or outcome == "generator_limited") else None,
        failed_step=above.index if above else None,
        low=low,
        high=high,
    )


def _capacity(search: Search, found: _Finding, safe: SafeLoad | None, why_not: str) -> Capacity:
    limit = found.limit and replace(found.limit, per_s=float(f"{found.limit.per_s:.3g}"))
    overload_s = round(_overload_s(search, found.held), 1)
    return Capacity(search.peak, safe, None if safe else why_not, limit, tuple(memory.delays(search)), overload_s)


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


def _sustained(search: Search, best: Trial | None) -> float | None:
    if not best or best.load < search.steps.paced_at:
        return best.load if best else None
    # Paced sessions show nothing about how many the server can serve at their own speed.
    return max((each.load for each in search.trials if each.passed and each.load < best.load), default=None)


def _overload_s(search: Search, held: Trial | None) -> float:
    def is_overload(trial: Trial) -> bool:
        if trial.purpose in (SURGE, LIMIT) or (held and trial.result.step.scored and trial.load > 1.05 * held.load):
            return True
        return trial.judgement.passed is False and trial.rule != "generator" and not trial.result.step.arrivals

    return sum(trial.result.elapsed_s for trial in search.trials if is_overload(trial))


def _warnings(search: Search, found: _Finding) -> Iterator[str]:
    outcome, held, above = found.outcome, found.held, found.above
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
