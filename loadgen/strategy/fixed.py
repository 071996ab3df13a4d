"""A run whose steps are known beforehand: one steady load, or stages. Objectives apply to all its scored time."""

import math
from collections.abc import Iterator, Sequence

from loadgen.errors import ExitCode
from loadgen.metrics import fmt
from loadgen.metrics.meter import Count
from loadgen.metrics.tally import Tally, add_counts, tally_in
from loadgen.plan.model import Plan
from loadgen.protocol.failure import Kind
from loadgen.strategy import backlog, generator, leaks, wording
from loadgen.strategy.base import WHOLE_RUN, Conclusion, Judgement, Objective
from loadgen.strategy.objectives import DEFAULT_ERROR_SHARE, Objectives, describe_all, flow_warnings, share_objective
from loadgen.strategy.recovery import recoveries, recovery_objective, seconds_down
from loadgen.strategy.step import Step, StepResult

OPEN_LOOP = (
    "Open loop: iterations are sent on a schedule whatever the server does, and each is timed from when it was due. "
    "Only ok calls enter latency and goodput."
)
CLOSED_LOOP = (
    "Closed loop: each session waits for an answer before its next iteration, so a slower server is offered less "
    "and a stall affects few calls. Only ok calls enter latency and goodput."
)
NOTICEABLE_LAG_S = 0.005
MOSTLY_WRONG_SHARE = 0.2
_WRONG_ANSWERS = (
    Kind.TOOL_ERROR,
    Kind.JSONRPC_ERROR,
    Kind.ERROR_TEXT,
    Kind.OUTPUT_SCHEMA,
    Kind.EXPECTATION,
    Kind.MALFORMED,
    Kind.TOO_LARGE,
)


class FixedLoad:
    repeats_lost_steps = False

    def __init__(self, kind: str, steps: Sequence[Step], plan: Plan) -> None:
        self.kind = kind
        self._steps = steps
        self._objectives = Objectives(plan, default_errors=DEFAULT_ERROR_SHARE)
        self._flows = any(entry.flow for entry in plan.workload)
        judges_calls = plan.slo.percentiles or plan.slo.errors is not None or plan.slo.goodput
        self._only_listens = bool(plan.subscribe) and not plan.workload and not judges_calls

    def announce(self) -> str:
        loads = ", then ".join(
            ("a ramp to " if step.ramp_from is not None else "")
            + f"{fmt.load(step.load, step.mode, flows=self._flows)} {_length(step.seconds)}"
            for step in self._steps
        )
        warmup_s = self._steps[0].warmup_s
        return f"Offering {loads}" + (f", after a warm-up of {fmt.duration(warmup_s)}." if warmup_s else ".")

    def next(self, history: Sequence[StepResult]) -> Step | Conclusion:
        return self._steps[len(history)] if len(history) < len(self._steps) else self.conclude(history)

    def cut_short(self, history: Sequence[StepResult], running: StepResult) -> str | None:
        return None

    def judge(self, history: Sequence[StepResult]) -> Judgement:
        if limit := self._generator_limit(history[-1]):
            return Judgement(False, limit, "generator")
        objectives = (*self._assess(history[-1:]), *backlog.backlog_objective(history[-1:]))
        if len(self._steps) > 1:
            # A goodput objective is about the whole run, and a light stage is not at fault for being light.
            objectives = tuple(objective for objective in objectives if objective.metric != "goodput")
        if missed := describe_all(objectives, "fail"):
            metrics = {objective.metric for objective in objectives if objective.verdict == "fail"}
            return Judgement(False, missed, "backlog" if metrics == {"backlog"} else "objective")
        unknown = describe_all(objectives, "no_data")
        return Judgement(None, unknown) if unknown else Judgement(True)

    def conclude(self, history: Sequence[StepResult]) -> Conclusion:
        """The history may lack the last steps, if the run was stopped, but has at least one."""
        recovered, growth = tuple(recoveries(history)), leaks.growth_in(history)
        objectives, whole = self._assess(history), _combined(history)
        objectives += tuple(backlog.backlog_objective(history)) or tuple(recovery_objective(history))
        objectives += tuple(leaks.growth_objectives(growth, self._objectives.memory_growth))
        if whole.calls.ok:
            objectives += tuple(self._objectives.unproven(whole.series))
        exit_code, verdict = self._verdict(history, objectives)
        notes = [
            *(_describe_recovery(each.stage, each.seconds) for each in recovered[-1:] if each.seconds is not None),
            *leaks.possible_leaks(growth, self._objectives.memory_growth),
        ]
        modes = {result.step.mode for result in history}
        return Conclusion(
            exit_code,
            " ".join([verdict, *(notes if exit_code != ExitCode.INVALID else ())]),
            " ".join([OPEN_LOOP] * ("rate" in modes) + [CLOSED_LOOP] * (modes != {"rate"})),
            objectives=objectives,
            recoveries=recovered,
            warnings=(*self._warnings(history), *flow_warnings(whole)),
            growth=growth,
        )

    def _assess(self, history: Sequence[StepResult]) -> tuple[Objective, ...]:
        whole = _combined(history)
        if self._only_listens and not whole.series:
            return ()
        objectives = self._objectives.assess(whole)
        # Sessions that wait on a dead server make few calls, so in a closed loop the share of time counts as well.
        if outage_s := sum(seconds_down(result) for result in history if result.step.mode != "rate"):
            limit = self._objectives.error_share or 0.0
            objectives += (share_objective(WHOLE_RUN, "outage", limit, outage_s / max(whole.seconds, outage_s)),)
        return objectives

    def _verdict(self, history: Sequence[StepResult], objectives: Sequence[Objective]) -> tuple[ExitCode, str]:
        whole = _combined(history)
        calls, load = whole.calls, self._describe_load(history)
        if whole.crashes and not self._objectives.forgives_crashes:
            return ExitCode.FELL_SHORT, f"{wording.crash(whole.crashes)} under {load}: {wording.performance(whole)}."
        for result in history:
            if limit := self._generator_limit(result):
                offered = self._describe_load([result])
                return ExitCode.INVALID, f"Not a valid measurement of {offered}: {limit}."
        if limit := _goodput_held_down(history, objectives):
            return ExitCode.INVALID, f"Not a valid measurement of {load}: {limit}."
        if missed := describe_all(objectives, "fail"):
            errors = f" Commonest error: {error}." if (error := fmt.commonest_error(calls)) else ""
            return ExitCode.FELL_SHORT, f"Fell short under {load}: {missed}.{errors}"
        listened = self._only_listens and not whole.series and whole.seconds
        if calls.error_share is None and not listened:
            return ExitCode.INVALID, f"No data: no call ended under {load}. Run longer, or raise the load."
        if calls.not_ok and not calls.ok:
            return ExitCode.FELL_SHORT, f"Fell short under {load}: no call succeeded{fmt.mostly(calls)}."
        if unknown := describe_all(objectives, "no_data"):
            return ExitCode.INVALID, f"Not every objective could be judged under {load}: {unknown}."
        if listened:
            return _listening_verdict(whole, history[-1].open_sessions)
        return ExitCode.OK, f"Met its objectives under {load}: {wording.performance(whole)}."

    def _generator_limit(self, result: StepResult) -> str | None:
        if (evidence := generator.own_failures(result)) or result.step.mode != "rate":
            return evidence
        calls = result.calls
        # A late generator causes timeouts, and its bursts a few refusals, but not so many answers that are wrong.
        wrong = sum(calls.errors.get(kind, 0) for kind in _WRONG_ANSWERS)
        if wrong > max(MOSTLY_WRONG_SHARE, self._objectives.error_share or 0.0) * calls.offered:
            return None
        if (overworked := generator.overworked(result)) and (
            calls.dropped or backlog.shortfall(result) or generator.late(result, NOTICEABLE_LAG_S)
        ):
            return f"{overworked} and could not keep its schedule"
        # The quickest answer shows what the server needs in flight at best. Drops beyond that are its own doing.
        quickest_s = min(calls.service.min_s, result.warmup.service.min_s) if calls.ok else 0.0
        return (
            generator.late(result)
            or generator.capped(result, result.step.load * quickest_s)
            or (None if calls.failed or calls.timed_out else self._lag_alone(result, calls))
        )

    def _lag_alone(self, result: StepResult, calls: Tally) -> str | None:
        if (calls.error_share or 0.0) > (self._objectives.error_share or 0.0):
            return generator.dropped_after_freeze(result)
        return generator.lag_explains_objectives(result, self._objectives)

    def _warnings(self, history: Sequence[StepResult]) -> Iterator[str]:
        for result in history:
            where = f"In {result.step.purpose}, " if len(self._steps) > 1 else "During the run, "
            overworked = generator.overworked(result)
            if overworked and result.step.mode != "rate":
                yield f"{where}{overworked}, so goodput is the generator's limit, not the server's. {generator.ADVICE}"
            elif strain := overworked or generator.late(result):
                yield f"{where}{strain}, so latency includes its own delay. {generator.ADVICE}"
            elif result is not history[-1] and (grew := backlog.growing(result)):
                yield f"{where}{grew.evidence}. Latency there depends on how long the load lasts."
            if dropped := result.calls.dropped:
                or_late = ", or with the generator far behind" if generator.dropped_after_freeze(result) else ""
                yield (
                    f"{where}{fmt.counted(dropped, 'call')} came due while {result.in_flight_cap:,} were in "
                    f"flight (load.max_in_flight){or_late}. They were dropped, and count as errors."
                )
        if (crashes := sum(result.crashes for result in history)) and self._objectives.forgives_crashes:
            yield f"{wording.crash(crashes)}. The calls that it lost count towards slo.errors."

    def _describe_load(self, history: Sequence[StepResult]) -> str:
        step, seconds = history[0].step, sum(result.seconds for result in history)
        if len(history) > 1:
            return f"{len(history)} stages in {fmt.duration(seconds)}"
        early = f" of the planned {fmt.duration(step.seconds)}" if seconds < 0.9 * step.seconds < math.inf else ""
        return f"{fmt.load(step.load, step.mode, flows=wording.has_flows(history))} {_length(seconds)}{early}"


def _length(seconds: float) -> str:
    return "until stopped" if seconds == math.inf else f"for {fmt.duration(seconds)}"


def _combined(history: Sequence[StepResult]) -> StepResult:
    if len(history) == 1:
        return history[0]
    whole = StepResult(history[0].step, history[0].in_flight_cap)
    for result in history:
        whole.seconds += result.seconds
        whole.crashes += result.crashes
        add_counts(whole.ended_ok, result.ended_ok)
        whole.readings.add(result.readings)
        for series, tally in result.series.items():
            tally_in(whole.series, series).add(tally)
    return whole


def _goodput_held_down(history: Sequence[StepResult], objectives: Sequence[Objective]) -> str | None:
    """A closed loop goes only as fast as the generator, so a goodput that is missed then is not the server's doing."""
    if {objective.metric for objective in objectives if objective.verdict == "fail"} != {"goodput"}:
        return None
    strains = (generator.overworked(result) for result in history if result.step.mode != "rate")
    return next((f"{strain}, so the goodput objective cannot be judged" for strain in strains if strain), None)


def _describe_recovery(stage: str, seconds: float) -> str:
    return f"The server recovered {fmt.duration(seconds) if seconds else 'at once'} after {stage}."


def _listening_verdict(whole: StepResult, sessions: int) -> tuple[ExitCode, str]:
    readings, seconds, updates = whole.readings, whole.seconds, whole.readings.count(Count.RESOURCE_UPDATES)
    heard = (
        f"Listened with {fmt.counted(sessions, 'session')} for {fmt.duration(seconds)}: "
        f"{fmt.counted(updates, 'update')}, {updates / seconds / max(1, sessions):.3g} a second for each."
    )
    if troubles := readings.count(Count.SESSIONS_LOST) + readings.count(Count.SESSIONS_REFUSED):
        return ExitCode.FELL_SHORT, f"Fell short: {fmt.counted(troubles, 'session')} lost or refused. {heard}"
    return ExitCode.OK, heard
