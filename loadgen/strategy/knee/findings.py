"""What a search found, in words and as an exit code."""

from collections.abc import Iterable, Iterator, Sequence

from loadgen.errors import ExitCode
from loadgen.metrics import fmt
from loadgen.metrics.interval import exceeds_share
from loadgen.metrics.tally import Series, Tally, tally_in
from loadgen.protocol.failure import Kind
from loadgen.strategy import generator, leaks, wording
from loadgen.strategy.base import Conclusion, Knee, KneeOutcome
from loadgen.strategy.knee.bracket import Finding
from loadgen.strategy.knee.ceiling import Ceiling
from loadgen.strategy.knee.rules import ERROR_RISE
from loadgen.strategy.knee.trials import Trial, Trials
from loadgen.strategy.objectives import Objectives, describe_all, flow_warnings
from loadgen.strategy.step import Mode, StepResult

ROUGH_BELOW_PER_S = 10
EXIT_CODES: dict[KneeOutcome, ExitCode] = {
    "found": ExitCode.OK,
    "rate_limited": ExitCode.OK,
    "above_range": ExitCode.OK,
    "below_range": ExitCode.FELL_SHORT,
    "refusing": ExitCode.FELL_SHORT,
    "unstable": ExitCode.INVALID,
    "generator_limited": ExitCode.INVALID,
}


def method(over: Mode, objectives: Objectives) -> str:
    errors = "a tool's errors rise by 1 point" if objectives.error_share is None else "errors exceed their objective"
    confirmed = "The knee is the highest load that passed a longer hold, where the next one up failed twice."
    if over == "rate":
        latency = (
            "a latency objective is missed"
            if objectives.bound_latency
            else "a tool's median latency exceeds 3x its light-load mean + 10 ms"
        )
        return (
            "Iterations start on a schedule and are timed from when due. The rate doubles until a step fails, "
            f"then narrows to 5%. A step fails if {errors}, answers fall behind, or {latency}. {confirmed}"
        )
    loop = "Each session waits for its answer" + (", then thinks" if over == "agents" else "")
    if objectives.bound_latency:
        return f"{loop}. Their number doubles until a latency objective is missed or {errors}. {confirmed}"
    return (
        f"{loop}. Their number doubles until goodput stops rising. The knee is the smallest number that reaches 95% of "
        f"the peak goodput (90% if one more would add less than a full share) or, if {errors} first, the largest at "
        "which that does not happen."
    )


def conclude(
    finding: Finding, history: Sequence[StepResult], trials: Trials, objectives: Objectives, ceiling: Ceiling, how: str
) -> Conclusion:
    (outcome, best, failure), over = finding, ceiling.over
    if outcome == "refusing":
        failure = next((trial for trial in trials.all[-1:] if not trial.passed), None)
    is_knee, on_plateau = outcome in ("found", "rate_limited"), bool(best and failure and failure.passed)
    verdict, reason = _words(Finding(outcome, best, failure), history, objectives, over)
    exit_code = EXIT_CODES[outcome]
    if outcome == "refusing" and (own := generator.own_failures(history[-1])):
        outcome, exit_code, reason, verdict = "generator_limited", ExitCode.INVALID, own, f"No knee: {own}."
    elif outcome != "refusing" and (broken := _fails_at_any_load(history, objectives)):
        # Only the steps that happened to pick it failed, so where they lie says nothing of capacity.
        outcome, best, failure, on_plateau = "below_range", None, None, False
        exit_code, reason, verdict = ExitCode.FELL_SHORT, broken, f"No knee: {broken}."
    sustained = best.load if best else _highest_pass(trials.standing()) if outcome != "below_range" else None
    if outcome == "above_range" and best and ceiling.held_back(best):
        # Paced sessions show nothing about how many the server can serve at their own speed.
        sustained = _highest_pass(trial for trial in trials.standing() if not ceiling.held_back(trial))
        most = f"{fmt.number(ceiling.calls_per_s)} calls/s, the configured maximum"
        reason = f"{fmt.load(best.load, over)} reached {most}"
        verdict = f"No knee: {reason} (load.max_rate). There: {wording.performance(best.result)}."

    shown = best or (failure if outcome == "below_range" else None)
    assessed = objectives.assess(shown.result) if shown else ()
    growth = leaks.growth_in([best.result]) if best else ()
    if exit_code is ExitCode.OK:
        passed = trials.baseline.passed
        if objectives.error_share is None:
            assessed += tuple(objectives.errors_of_each(passed))
        assessed += (*objectives.unproven(passed), *leaks.growth_objectives(growth, objectives.memory_growth))
        if missed := describe_all(assessed, "fail"):
            exit_code, verdict = ExitCode.FELL_SHORT, f"{verdict} It falls short there: {missed}."
        elif unknown := describe_all(assessed, "no_data"):
            exit_code, verdict = ExitCode.INVALID, f"{verdict} Not every objective could be judged: {unknown}."

    knee = Knee(
        outcome,
        best.load if best and is_knee else None,
        failure.load if failure else None,
        reason,
        how,
        over,
        sustained=sustained,
        rule="throughput" if on_plateau else failure.judgement.rule if failure else None,
        culprit=failure.judgement.culprit if failure else None,
        step=best.index if best else None,
        failed_step=failure.index if failure else None,
    )
    warnings = tuple(_warnings(finding, history, objectives))
    return Conclusion(exit_code, verdict, how, knee, assessed, warnings=warnings, growth=growth)


def _fails_at_any_load(history: Sequence[StepResult], objectives: Objectives) -> str | None:
    """A rare tool that never succeeded, even in steps in which all else did."""
    answered = {series for result in history for series, tally in result.series.items() if tally.ok}
    tallies: dict[Series, Tally] = {}
    for result in history:
        others = Tally.of_calls({series: tally for series, tally in result.series.items() if series in answered})
        if others.ok and not exceeds_share(others.not_ok, others.offered, ERROR_RISE):
            for series, tally in result.series.items():
                tally_in(tallies, series).add_outcomes(tally)
    failing = {objective.scope for objective in objectives.errors_of_each(tallies)}
    for series, tally in tallies.items():
        if series not in answered and series.label in failing:
            return f"`{series.label}` failed all {tally.not_ok:,} times, whatever the load{fmt.mostly(tally)}"
    return None


def _highest_pass(trials: Iterable[Trial]) -> float | None:
    return max((trial.load for trial in trials if trial.passed), default=None)


def _words(finding: Finding, history: Sequence[StepResult], objectives: Objectives, over: Mode) -> tuple[str, str]:
    """The verdict, and the reason alone."""
    outcome, best, failure = finding

    def load(trial: Trial) -> str:
        return fmt.load(trial.load, over, flows=wording.has_flows(history))

    if outcome == "refusing":
        reason = _why_refusing(history, objectives, f" at {load(failure)}" if failure else "")
        return f"No knee. {reason}.", reason
    if best and not failure:
        reason = f"{load(best)}, the configured maximum, passed"
        return f"No knee up to {load(best)}, the configured maximum. There: {wording.performance(best.result)}.", reason
    if not failure:
        reason = f"verdicts did not repeat in {sum(result.step.scored for result in history)} steps"
        return f"No knee: {reason}. The server's capacity, or the machine's, changed during the search.", reason

    reason = failure.judgement.reason
    if outcome == "generator_limited":
        limit = f"generator was the limit at {load(failure)}: {reason}."
        if not best:
            return f"No knee. The {limit}", reason
        # A short step can pass a little above the server's capacity, so its load is not what was sustained.
        sustained = f"{fmt.number(best.goodput)} ok calls/s, at {load(best)}"
        return f"No knee. The server sustained at least {sustained}; the {limit}", reason
    if not best:
        return f"Fails even at {load(failure)}: {reason}.", reason
    there = f"At the knee: {wording.performance(best.result)}."
    if failure.passed:
        reason = f"goodput stops rising there, and {load(failure)} got {fmt.number(failure.goodput)} ok calls/s"
        return f"Knee {load(best)}: {reason}. {there}", reason
    name = "Rate limit" if outcome == "rate_limited" else "Knee"
    held = fmt.duration(round(best.result.step.warmup_s + best.result.seconds))
    return f"{name} {load(best)} (held {held}); {load(failure)} failed twice: {reason}. {there}", reason


def _why_refusing(history: Sequence[StepResult], objectives: Objectives, where: str) -> str:
    if (crashes := sum(result.crashes for result in history)) and not objectives.forgives_crashes:
        return wording.crash(crashes) + where
    answered = sum(result.calls.ok + result.warmup.ok for result in history)
    errors = fmt.mostly(Tally.merged([history[-1].warmup, *history[-1].series.values()]))
    if not answered:
        return f"No call succeeded, even one at a time{errors}"
    return f"The server stopped answering{where}, after {fmt.counted(answered, 'call')}{errors}: a quota or a crash"


def _warnings(finding: Finding, history: Sequence[StepResult], objectives: Objectives) -> Iterator[str]:
    outcome, best, failure = finding
    if outcome == "generator_limited" and not (failure and Kind.GENERATOR_ERROR in failure.result.calls.errors):
        yield f"The generator could not offer enough load to reach the server's knee. {generator.ADVICE}"
    if (crashes := sum(result.crashes for result in history)) and objectives.forgives_crashes:
        yield f"{wording.crash(crashes)} during the search. Its lost calls count towards slo.errors."
    if best is None:
        return
    calls = best.result.calls
    if outcome in ("found", "rate_limited") and best.goodput < ROUGH_BELOW_PER_S:
        yield f"The knee is rough: it rests on only {fmt.counted(calls.offered, 'call')}. Search again to compare."
    if objectives.error_share is None and (share := calls.error_share or 0.0) > ERROR_RISE:
        yield f"{fmt.percent(share)} of calls failed at the highest load that passed{fmt.mostly(calls)}."
    yield from flow_warnings(best.result)
