"""From the aggregator's tallies to the summary's figures."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import asdict, replace

from loadgen.metrics import fmt
from loadgen.metrics.histogram import Histogram
from loadgen.metrics.meter import Phase
from loadgen.metrics.tally import Tally
from loadgen.metrics.window import OTHER
from loadgen.strategy.step import WorkerHealth
from loadgen.summary.aggregator import Aggregator, StepRecord, WorkerRecord
from loadgen.summary.drift import drift_warnings
from loadgen.summary.error_totals import first_of_each_class
from loadgen.summary.model import (
    Counts,
    KneeSummary,
    MatrixSummary,
    Percentiles,
    SeriesFigures,
    StepFigures,
    Summary,
    WorkerFigures,
    milliseconds,
    rounded,
)
from loadgen.text import some


def with_figures[S: Summary](summary: S, aggregator: Aggregator) -> S:
    scored = [record for record in aggregator.steps if record.result.step.scored and not record.void]
    readings = aggregator.readings
    errors, preflight_errors = aggregator.errors.commonest_first(), aggregator.preflight_errors.commonest_first()
    summary = replace(
        summary,
        totals=Counts.of(Tally.of_calls(aggregator.totals)),
        steps=[step_figures(record) for record in scored if record.result.seconds or record.judgement],
        preflight=Counts.of(aggregator.preflight),
        preflight_errors=preflight_errors,
        error_groups=errors,
        error_samples=first_of_each_class([*errors, *preflight_errors]),
        counters={str(name): count for name, count in sorted(readings.counts.items()) if count},
        phases_ms={str(phase): Percentiles.of(histogram) for phase, histogram in readings.phases.items()},
        workers=[_worker_figures(name, worker, scored) for name, worker in aggregator.workers.items()],
        server=aggregator.server and replace(aggregator.server, cpu_s=round(aggregator.server.cpu_s, 3)),
        timeline=aggregator.timeline.points(),
    )
    if summary.target.address:
        _add_fleet(summary, aggregator)
    doubts = (*_polling(summary), *_never_called(summary), *drift_warnings(summary), *_shared_machine(summary))
    return replace(summary, warnings=[*summary.warnings, *readings.notices.values(), *doubts])


def _add_fleet(summary: Summary, aggregator: Aggregator) -> None:
    """What is known only from running: the fleet's size, the machine's other load, and the knee for each child."""
    workers, busy = len(summary.workers), rounded(aggregator.machine_busy.mean)
    summary.environment = replace(summary.environment, workers=workers, machine_cpu_cores=busy)
    if not isinstance(summary.target.children_per_worker, int):
        return
    children = summary.target.children_per_worker * max(1, workers)
    summary.target = replace(summary.target, children=children)
    if isinstance(summary, KneeSummary) and summary.knee and summary.knee.value:
        each = summary.target.knee_per_child = rounded(summary.knee.value / children)
        if children > 1:
            share = fmt.with_unit(each, "/s" * (summary.knee.over == "rate"))
            summary.verdict += f" That is {share} for each of the {children} server processes."


def _shared_machine(summary: Summary) -> Iterator[str]:
    if summary.steps and summary.environment.network in ("stdio", "loopback"):
        yield (
            f"The server shares this machine ({summary.environment.cores} cores) with the generator, so each can slow "
            "the other, and no real network is in the figures."
        )


def _polling(summary: Summary) -> Iterator[str]:
    task, waited = (summary.phases_ms.get(phase) for phase in (Phase.TASK, Phase.TASK_POLL_WAIT))
    if task and waited and task.mean and waited.mean:
        yield (
            f"Up to {fmt.number(waited.mean)} ms of a task's mean {fmt.number(task.mean)} ms "
            f"({fmt.percent(min(1.0, waited.mean / task.mean))}) is polling: our pause before its last poll."
        )


def _never_called(summary: Summary) -> Iterator[str]:
    """Of tools that were found by discovery. One that the plan names is an objective with no data."""
    if summary.status != "complete" or isinstance(summary, MatrixSummary):
        return
    called = {series.label for step in summary.steps for series in step.series}
    covered = called | {objective.scope for objective in summary.objectives}
    missing = [label for label in summary.target.workload if label not in covered]
    if OTHER not in called and 0 < len(missing) < len(summary.target.workload):
        yield f"The figures leave out what was never called in the scored time: {some(missing, 8)}."


def timings(tally: Tally) -> dict[str, Any]:
    return {
        "latency_ms": Percentiles.of(tally.latency),
        "service_ms": Percentiles.of(tally.service),
        "send_lag_ms": Percentiles.of(tally.send_lag),
        "histogram": [(milliseconds(middle_s), count) for middle_s, count in tally.latency.bars()],
    }


def step_figures(record: StepRecord) -> StepFigures:
    if record.figures:
        return record.figures
    result, step = record.result, record.result.step
    calls = result.calls
    slices = record.slices.points_of(result.series) if record.settled else {}
    figures = StepFigures.of(
        calls,
        load=step.load,
        mode=step.mode,
        purpose=step.purpose,
        case=step.case,
        seconds=round(result.seconds, 4),
        start_s=round(record.start_s + step.warmup_s, 3),
        goodput=rounded(result.goodput()),
        slices=record.slices.points(),
        series=[
            SeriesFigures.of(
                tally,
                method=series.method,
                name=series.name,
                goodput=rounded(result.goodput(series)),
                slices=slices.get(series, []),
                **timings(tally),
            )
            for series, tally in sorted(result.series.items())
        ],
        generator_cpu_share=_peak_cpu_share(result.workers.values()),
        server_cpu_cores=rounded(record.whole.level("server_cpu_cores")),
        **timings(calls),
        **(asdict(record.judgement) if record.judgement else {}),
    )
    if record.settled and record.judgement:
        record.figures = figures
    return figures


def _peak_cpu_share(healths: Iterable[WorkerHealth]) -> float | None:
    return rounded(max(filter(None, (health.cpu_share for health in healths)), default=None))


def _worker_figures(name: str, worker: WorkerRecord, scored: list[StepRecord]) -> WorkerFigures:
    healths = [record.result.workers[name] for record in scored if name in record.result.workers]
    allowed_s = sum(health.seconds * health.cpu_limit for health in healths)
    return WorkerFigures(
        name=name,
        state="lost" if worker.lost else "ok",
        sent=worker.sent,
        cpu_share=rounded(sum(health.cpu_s for health in healths) / allowed_s) if allowed_s else None,
        peak_cpu_share=_peak_cpu_share(healths),
        peak_rss_bytes=worker.peak_rss_bytes or None,
        throttled_s=round(sum(health.throttled_s for health in healths), 3),
        send_lag_ms=Percentiles.of(Histogram.merged(health.send_lag for health in healths)),
        loop_lag_ms=Percentiles.of(Histogram.merged(health.loop_lag for health in healths)),
    )
