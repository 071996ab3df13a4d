"""Step results built by hand, for cases that a queueing simulation does not produce."""

from loadgen.metrics.histogram import Histogram
from loadgen.metrics.tally import Series, Tally
from loadgen.plan.model import Load, Plan, Slo
from loadgen.strategy.base import Conclusion
from loadgen.strategy.choose import strategy_for
from loadgen.strategy.step import StepResult, WorkerHealth

WORK = Series("tools/call", "work")
FLOW = Series("flow", "checkout")


def tally(ok=0, latency_s=0.01, service_s=None, dropped=0, **errors):
    timed_out = errors.get("timeout", 0)
    return Tally(
        ok=ok,
        failed=sum(errors.values()) - timed_out,
        timed_out=timed_out,
        dropped=dropped,
        errors=errors,
        latency=Histogram.of([latency_s] * ok),
        service=Histogram.of([service_s or latency_s] * ok),
    )


def worker(cpu=0.1, throttled=0.0, starved=0.0, lag_s=0.0001, cpu_limit=1.0):
    return WorkerHealth(1.0, cpu, cpu_limit, throttled, starved, Histogram.of([lag_s]), Histogram.of([lag_s]))


def measured(step, series, workers=(), in_flight_cap=2000, **fields):
    """Everything that was sent was answered within the window, unless `ended` says otherwise."""
    fields.setdefault("ended", {each: counts.sent for each, counts in series.items()})
    return StepResult(
        step,
        in_flight_cap,
        seconds=step.seconds,
        series=series,
        ended_ok={each: min(counts.ok, fields["ended"][each]) for each, counts in series.items()},
        workers={str(number): health for number, health in enumerate(workers or [worker()])},
        **fields,
    )


def conclusion(plan, measure):
    """Run a plan's strategy, with `measure` turning each step into its result."""
    strategy, history, now_s = strategy_for(plan, nearby=True), [], 0.0
    while not isinstance(move := strategy.next(history), Conclusion):
        history.append(result := measure(move))
        result.start_s, result.elapsed_s = now_s, move.warmup_s + move.seconds
        now_s += result.elapsed_s
        if move.purpose == "recovery":
            result.timeline = [(second + 1, result.calls) for second in range(int(move.seconds))]
    return move


def steady(series, slo=None, workload=(), load=None, **fields):
    plan = Plan(load=load or Load(rate=100, duration=10), slo=slo or Slo(), workload=list(workload))
    return conclusion(plan, lambda step: measured(step, series, **fields))
