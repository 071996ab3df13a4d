"""Whether a step measured the generator instead of the server. Each check gives its evidence, or None.

One worker is enough: its share of the load is then late or missing. A short freeze trips none of the sustained checks.
"""

from loadgen.metrics import fmt
from loadgen.metrics.histogram import Histogram
from loadgen.metrics.tally import Tally
from loadgen.protocol.failure import Kind
from loadgen.strategy.objectives import Objectives, percentile_s
from loadgen.strategy.step import StepResult

BUSY_SHARE = 0.9
THROTTLED_SHARE = 0.1
STARVED_SHARE = 1 / 3
LATE_S = 0.02
STALE_S = 0.9
MATERIAL_SHARE = 0.2
"""Lag under this share of a limit is not blamed for missing it, or else any lag would be at a knee."""

ADVICE = "Add workers (--processes) or machines."

_OWN_FAILURES = {
    Kind.GENERATOR_LIMIT: "at a limit of the generator, such as open files",
    Kind.GENERATOR_ERROR: f"in the generator and not in the server (see the errors of class {Kind.GENERATOR_ERROR})",
}


def overworked(result: StepResult) -> str | None:
    for name, worker in result.workers.items():
        if not worker.seconds:
            continue
        who = _who(result, name)
        if (cpu_share := worker.cpu_share or 0.0) > BUSY_SHARE:
            return f"{who} ran at {cpu_share:.0%} of its CPU"
        if (throttled := worker.throttled_s / worker.seconds) > THROTTLED_SHARE:
            return f"{who} was throttled by its CPU quota {throttled:.0%} of the time"
        starved = worker.starved_s / worker.seconds
        if starved > STARVED_SHARE or starved + worker.cpu_s / worker.seconds > BUSY_SHARE:
            return f"{who} waited for a core {starved:.0%} of the time"
    return None


def late(result: StepResult, threshold_s: float = LATE_S) -> str | None:
    """A quarter of a worker's sends, or of its timers, were later than the threshold."""
    for name, worker in result.workers.items():
        lag_s = max(worker.send_lag.percentile_s(75) or 0.0, worker.loop_lag.percentile_s(75) or 0.0)
        if lag_s > threshold_s:
            return f"{_who(result, name)} ran {fmt.duration(lag_s)} or more late a quarter of the time"
    return None


def own_failures(result: StepResult) -> str | None:
    """Calls failed on our own side, so the server was not offered them and cannot be judged."""
    calls, flows = [result.warmup], list[Tally]()
    for series, tally in result.series.items():
        (flows if series.is_flow else calls).append(tally)
    for kind, cause in _OWN_FAILURES.items():
        for noun, tallies in (("call", calls), ("flow", flows)):
            if lost := sum(tally.errors.get(kind, 0) for tally in tallies):
                return f"{fmt.counted(lost, noun)} failed {cause}"
    return None


def capped(result: StepResult, needed: float) -> str | None:
    """Iterations were dropped at a cap that is under what even a healthy server needs in flight."""
    if result.in_flight_cap >= needed or not (_dropped(result) or result.in_flight >= result.in_flight_cap):
        return None
    return f"load.max_in_flight allows {result.in_flight_cap:,} in flight, which is too few for this rate"


def dropped_after_freeze(result: StepResult) -> str | None:
    """A worker froze for so long that the iterations due meanwhile were too late to send, or alone filled the cap."""
    for name, worker in result.workers.items():
        frozen_s = max(worker.send_lag.max_s, worker.loop_lag.max_s)
        if _dropped(result) and (frozen_s > STALE_S or frozen_s * result.step.load > result.in_flight_cap):
            return f"{_who(result, name)} fell {fmt.duration(frozen_s)} behind and dropped calls"
    return None


def lag_explains(result: StepResult, tally: Tally, rank: float, limit_s: float) -> str | None:
    """A percentile over its limit would be within it, with send lag and event-loop lag taken off."""
    latency_s, service_s = percentile_s(tally, rank), percentile_s(tally, rank, tally.service)
    if latency_s is None or service_s is None:
        return None
    loop_lag = Histogram.merged(worker.loop_lag for worker in result.workers.values())
    without_lag_s = service_s - (loop_lag.percentile_s(rank) or 0.0)
    if without_lag_s > limit_s or latency_s - without_lag_s < MATERIAL_SHARE * limit_s:
        return None
    return f"the generator's own lag added up to {fmt.duration(latency_s - without_lag_s)} to p{rank:g}"


def lag_explains_objectives(result: StepResult, objectives: Objectives) -> str | None:
    """Every percentile objective that was missed, was missed by the generator's lag."""
    evidence = None
    for goal in objectives.goals:
        tally = goal.tally(result)
        for rank, limit_s in goal.slo.percentiles.items():
            if (percentile_s(tally, rank) or 0.0) > limit_s:
                evidence = lag_explains(result, tally, rank, limit_s)
                if not evidence:
                    return None
    return evidence


def _dropped(result: StepResult) -> int:
    return result.warmup.dropped + sum(tally.dropped for tally in result.series.values())


def _who(result: StepResult, name: str) -> str:
    return f"worker {name}" if len(result.workers) > 1 else "the generator"
