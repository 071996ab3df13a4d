"""How long a server takes to get over a spike: a stage with a lighter one on each side."""

import math
from collections.abc import Iterator, Sequence
from itertools import takewhile

from loadgen.metrics.tally import Tally
from loadgen.strategy.backlog import SLACK_S, SLOWDOWN
from loadgen.strategy.base import WHOLE_RUN, Objective, Recovery
from loadgen.strategy.step import StepResult

NORMAL_SLICES = 3
RANK = 75
SLOWER_BY = 1.5


def recoveries(history: Sequence[StepResult]) -> Iterator[Recovery]:
    for index, spike in enumerate(history):
        lighter = [result for result in history[:index] if _is_lighter(result, spike) and result.calls.ok]
        after = list(takewhile(lambda result: _is_lighter(result, spike), history[index + 1 :]))  # noqa: B023
        if lighter and after and history[index - 1].step.load <= spike.step.load:
            yield Recovery(spike.step.purpose, _time_to_recover_s(lighter[-1], after))


def recovery_objective(history: Sequence[StepResult]) -> Iterator[Objective]:
    """Fails if the stages after the last spike, up to the run's end, never saw the server as it was before."""
    last = [*recoveries(history)][-1:]
    if not last or last[0].seconds is not None:
        return
    index = max(index for index, result in enumerate(history) if result.step.purpose == last[0].stage)
    after = history[index + 1 :]
    if after and all(_is_lighter(result, history[index]) for result in after):
        detail = f"latency and errors had not recovered from {last[0].stage} by the end"
        seen = any(tally.offered for result in after for _, tally in result.timeline)
        yield Objective(WHOLE_RUN, "recovery", "", 0, 1 if seen else None, "fail" if seen else "no_data", detail)


def _is_lighter(result: StepResult, spike: StepResult) -> bool:
    return 0 < result.step.load < spike.step.load


def _time_to_recover_s(before: StepResult, after: Sequence[StepResult]) -> float | None:
    """To the end of the last degraded slice before a run of normal ones. An empty slice is neither."""
    stage_start_s, degraded_until_s, normal = 0.0, 0.0, 0
    usual, normal_since_s, degraded = before.calls, None, 0
    for result in after:
        # Under more load than before, a server that is well again is still somewhat slower.
        slower_by = SLOWER_BY if result.step.load <= before.step.load else SLOWDOWN * _more_sessions(result, before)
        for end_s, tally in result.timeline:
            if tally.error_share is None:
                continue
            if _is_normal(tally, usual, slower_by):
                normal_since_s, normal, degraded = degraded_until_s, normal + 1, 0
            else:
                degraded_until_s, normal, degraded = stage_start_s + end_s, 0, degraded + 1
            if normal == NORMAL_SLICES:
                return degraded_until_s
        stage_start_s += result.seconds
    # One degraded slice at the very end, after a normal one, is no relapse.
    return normal_since_s if degraded < 2 else None


def _more_sessions(result: StepResult, before: StepResult) -> float:
    """In a closed loop, latency can rise in step with the sessions and still be steady."""
    return 1.0 if result.step.mode == "rate" else result.step.load / before.step.load


def _is_normal(tally: Tally, before: Tally, slower_by: float) -> bool:
    latency_s = tally.latency.percentile_s(RANK)
    # The higher rank on the earlier side leaves room for the scatter of one short slice.
    usual_s = before.latency.percentile_s(90) or 0.0
    usual_errors = (before.error_share or 0.0) * tally.offered
    return (
        latency_s is not None
        and latency_s <= slower_by * usual_s + SLACK_S
        and tally.not_ok <= max(1, usual_errors + 2 * math.sqrt(usual_errors) + 0.01 * tally.offered)
    )


def seconds_down(result: StepResult) -> float:
    """Calls that hang near the end time out after the window, so `outage_s` misses them."""
    if not result.timeline or not result.calls.timed_out:
        return result.outage_s
    last_ok_s = max((end_s for end_s, tally in result.timeline if tally.ok), default=0.0)
    silent_s = result.seconds - last_ok_s
    return max(result.outage_s, silent_s if silent_s >= 1 else 0.0)
