"""A staged run's figures over all its stages, which is the time that its verdict covers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from loadgen.metrics.histogram import Histogram
from loadgen.metrics.tally import Tally
from loadgen.summary.model import Counts, Figures, Percentiles, SeriesFigures, StepFigures, rounded


def all_stages(steps: Sequence[StepFigures]) -> StepFigures | None:
    """As one step, with counts, goodput, latency and CPU only. Its `purpose` says what it covers."""
    if not (seconds := sum(step.seconds for step in steps)):
        return None
    by_series = defaultdict(list)
    for step in steps:
        for series in step.series:
            by_series[series.method, series.name].append((series, step.seconds))
    cores = [(step.server_cpu_cores, step.seconds) for step in steps if step.server_cpu_cores is not None]
    sampled_s = sum(each_s for _, each_s in cores)
    return StepFigures(
        **_merged([(step, step.seconds) for step in steps], seconds),
        load=max(step.load for step in steps),
        mode=steps[0].mode,
        purpose=f"over all {len(steps)} stages" if steps[1:] else f"in {steps[0].purpose}",
        seconds=seconds,
        start_s=steps[0].start_s,
        series=[
            SeriesFigures(**_merged(parts, seconds), method=method, name=name)
            for (method, name), parts in by_series.items()
        ],
        generator_cpu_share=max(filter(None, (step.generator_cpu_share for step in steps)), default=None),
        server_cpu_cores=sum(used * each_s for used, each_s in cores) / sampled_s if sampled_s else None,
    )


def _merged(parts: Sequence[tuple[Figures, float]], seconds: float) -> dict[str, Any]:
    """Each part comes with its own seconds."""
    tally = Tally.merged(_tally(figures) for figures, _ in parts)
    goodput = sum((figures.goodput or 0.0) * each_s for figures, each_s in parts) / seconds
    counts = {name: getattr(tally, name) for name in Counts.__struct_fields__}
    return counts | {"goodput": rounded(goodput), "latency_ms": Percentiles.of(tally.latency)}


def _tally(figures: Figures) -> Tally:
    latency, ms = Histogram.of_bars((at_ms / 1000, count) for at_ms, count in figures.histogram), figures.latency_ms
    if ms.max is not None and ms.mean is not None:
        latency.max_s, latency.total_s = ms.max / 1000, ms.mean * ms.count / 1000
    return Tally(
        figures.ok, figures.failed, figures.timed_out, figures.dropped, figures.cancelled, figures.errors, latency
    )
