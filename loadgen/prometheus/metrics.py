"""The aggregator as Prometheus metrics. It is read only when scraped, so a call costs nothing.

Workers' reports arrive while a scrape is being written, so each collection is copied before it is iterated.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from http import HTTPStatus
from itertools import chain, starmap
from types import SimpleNamespace

from prometheus_client import generate_latest
from prometheus_client.core import Metric

from loadgen import __version__
from loadgen.metrics.histogram import Histogram
from loadgen.metrics.meter import Count, Phase, Readings
from loadgen.metrics.tally import Series, Tally
from loadgen.metrics.window import MAX_SERIES, OTHER
from loadgen.prometheus.families import Labels, TimeSlicer, Values, by, counter, gauge, histogram
from loadgen.protocol.failure import Kind, http_kind
from loadgen.summary.aggregator import Aggregator, WorkerRecord
from loadgen.summary.figures import step_figures
from loadgen.summary.model import StepFigures
from loadgen.text import printable

MAX_STEPS = 100
MAX_LABEL_LENGTH = 128

_LADDER_S = [float(f"{digit}e{power}") for power in range(-5, 1) for digit in (1, 1.5, 2, 3, 5, 7)]
LATENCY_BOUNDS_S = (*_LADDER_S[2:], 10, 15, 20, 30, 60, 120, 300)
_PHASE_BOUNDS_S = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60)
_LAG_BOUNDS_S = (0.0001, 0.0003, 0.001, 0.002, 0.005, 0.02, 0.1, 1)

_OUTCOMES = ("ok", "failed", "timed_out", "dropped", "cancelled")
_PERCENTILES = ("p50", "p95", "p99")
# A closed set, so that each class is there at zero and rate() sees its first error. 520 to 530 are gateways' own.
_STATUSES = sorted({*(int(status) for status in HTTPStatus if status >= 300), 499, *range(520, 531)})
_ERROR_CLASSES = dict.fromkeys([*(str(kind) for kind in Kind if kind != Kind.CANCELLED), *map(http_kind, _STATUSES)], 0)

Groups = list[tuple[Labels, list[Tally]]]


def exposition(aggregator: Aggregator) -> bytes:
    """In Prometheus's text format."""
    slicer = TimeSlicer()
    sections = _run(aggregator), _capacity(aggregator), _calls(aggregator), _workers(aggregator), _server(aggregator)
    families = chain(*sections, _readings(aggregator.readings), _finished_steps(aggregator, slicer))
    return generate_latest(SimpleNamespace(collect=lambda: map(slicer.sliced, families)))


def _run(aggregator: Aggregator) -> Iterator[Metric]:
    yield gauge("build_info", "The version of mcp-loadgen.", by("version", {__version__: 1}))
    yield gauge("running", "1 from the first step until the run ends.", aggregator.running is not None)
    yield counter("master_cpu_seconds", "CPU time of the process that adds up the results.", time.process_time())
    yield gauge("offered_rate", "Iterations offered a second, scheduled or measured.", _offered_rate(aggregator))
    yield gauge("in_flight", "Iterations begun and not yet ended.", aggregator.in_flight)
    record, load = aggregator.running, aggregator.load_now
    current: Values = [({"mode": record.result.step.mode}, load)] if record else []
    yield gauge("load", "The current step's load: iterations a second, or sessions.", current)
    yield gauge("step", "How many steps have begun, scored or not.", len(aggregator.steps))
    scoring = record and record.result.step.scored and any(each.scoring for each in aggregator.latest_reports)
    yield gauge("scoring", "1 within a scored window.", bool(scoring))


def _capacity(aggregator: Aggregator) -> Iterator[Metric]:
    knee, capacity = aggregator.knee, aggregator.capacity
    safe = capacity.safe if capacity else None
    if safe:
        yield gauge("safe_load", "The load at which a search's promise was kept.", safe.load)
        yield gauge("safe_load_p99_seconds", "The p99 that is promised at the safe load.", safe.p99_ms / 1000)
        yield gauge("safe_load_error_ratio", "The share of errors that is promised there.", safe.errors_share)
    if capacity:
        yield gauge("peak_goodput", "The most ok calls a second in any step of a search.", capacity.peak)
        yield gauge("overload_seconds", "How long a search overloaded the server.", capacity.overload_s)
    if bounds := knee or aggregator.progress:
        yield gauge("knee_low", "The lower end of the knee's range, so far or at the end.", bounds.low)
        yield gauge("knee_high", "The upper end of the knee's range, so far or at the end.", bounds.high)
    yield gauge("knee", "The highest load sustained, once a search has found it.", knee.value if knee else None)
    if knee:
        step = "" if knee.value is None or knee.step is None else str(knee.step)
        ending = {"outcome": knee.outcome, "mode": knee.over, "step": step, "safe_step": str(safe.step) if safe else ""}
        yield gauge("knee_info", "How a search ended, what it varied, and its holds' steps.", [(ending, 1)])


def _offered_rate(aggregator: Aggregator) -> float | None:
    sending = any(each.step is not None for each in aggregator.latest_reports)
    if not aggregator.running or (aggregator.running.result.elapsed_s and not sending):
        return 0.0
    if aggregator.running.result.step.mode == "rate":
        return aggregator.load_now
    # A closed loop has no schedule: it offers a call for each that ends.
    return aggregator.offered_per_s


def _calls(aggregator: Aggregator) -> Iterator[Metric]:
    totals = list(aggregator.totals.items())
    calls = _grouped((series, tally) for series, tally in totals if not series.is_flow)
    flows = _grouped((series, tally) for series, tally in totals if series.is_flow)
    flows = [({"name": labels["name"]}, tallies) for labels, tallies in flows]
    for noun, groups in (("call", calls), ("flow", flows)):
        yield counter(f"{noun}s", f"{noun.title()}s that were due and have ended, by outcome.", _outcomes(groups))
        meaning, latencies = f"Latency of ok {noun}s, from when they were due.", starmap(_latency, groups)
        yield histogram(f"{noun}_duration_seconds", meaning, LATENCY_BOUNDS_S, latencies)
    errors = Counter({**_ERROR_CLASSES, OTHER: 0})
    for _, tallies in calls:
        for tally in tallies:
            for kind, count in tally.errors.items():
                errors[kind if kind in _ERROR_CLASSES else OTHER] += count
    yield counter("errors", "Calls that failed or timed out, by class.", by("class", errors))


def _grouped(totals: Iterable[tuple[Series, Tally]]) -> Groups:
    """Each worker limits its names, but the limit must hold for the fleet. The first names seen keep their labels."""
    groups: dict[tuple[str, str], list[Tally]] = {}
    for series, tally in totals:
        key = printable(series.method, MAX_LABEL_LENGTH), printable(series.name, MAX_LABEL_LENGTH)
        if key not in groups and len(groups) >= MAX_SERIES:
            key = series.method if series.is_flow else OTHER, OTHER
        groups.setdefault(key, []).append(tally)
    return [({"method": method, "name": name}, tallies) for (method, name), tallies in groups.items()]


def _outcomes(groups: Groups) -> Values:
    for labels, tallies in groups:
        for outcome in _OUTCOMES:
            yield {**labels, "outcome": outcome}, sum(getattr(tally, outcome) for tally in tallies)


def _latency(labels: Labels, tallies: list[Tally]) -> tuple[Labels, Histogram]:
    return labels, tallies[0].latency if len(tallies) == 1 else Histogram.merged(tally.latency for tally in tallies)


def _readings(readings: Readings) -> Iterator[Metric]:
    traffic = {"sent": Count.BYTES_SENT, "received": Count.BYTES_RECEIVED}
    for direction, name in traffic.items():
        yield counter(f"{direction}_bytes", f"Bytes {direction} by the workers.", readings.count(name))
    for name in Count:
        if name not in traffic.values():
            yield counter(name, f"{name.replace('_', ' ').capitalize()}, across the fleet.", readings.count(name))
    yield gauge("open_sessions", "MCP sessions now open.", readings.open_sessions)
    yield gauge("open_connections", "HTTP connections now open.", readings.open_connections)
    yield gauge("open_streams", "Listening streams now open.", readings.open_streams)
    phases = [({"phase": str(phase)}, readings.phases.get(phase, Histogram())) for phase in Phase]
    yield histogram("phase_duration_seconds", "Set-up and other phases outside a call.", _PHASE_BOUNDS_S, phases)


def _workers(aggregator: Aggregator) -> Iterator[Metric]:
    workers = [({"worker": name}, worker) for name, worker in aggregator.workers.items()]

    def each(read: Callable[[WorkerRecord], float | None]) -> Values:
        return ((labels, read(worker)) for labels, worker in workers)

    def latest(field: str) -> Values:
        return each(lambda one: getattr(one.latest.own, field) if one.latest and not one.lost else None)

    yield gauge("worker_up", "0 once the worker has been lost.", each(lambda one: not one.lost))
    silences = each(lambda one: time.perf_counter() - one.heard_at if aggregator.running and not one.lost else None)
    yield gauge("worker_silence_seconds", "Time since the worker's last report, while the run goes on.", silences)
    yield counter("worker_sent_calls", "Calls that the worker sent and that have ended.", each(lambda one: one.sent))
    yield counter("worker_cpu_seconds", "CPU time of the worker.", each(lambda one: one.cpu_s))
    yield counter("worker_throttled_seconds", "Time held back by a CPU quota.", each(lambda one: one.throttled_s))
    yield counter("worker_starved_seconds", "Time spent waiting for a core.", each(lambda one: one.starved_s))
    yield gauge("worker_cpu_limit_cores", "One, or the worker's CPU quota if that is less.", latest("cpu_limit"))
    yield gauge("worker_resident_memory_bytes", "Resident memory of the worker.", latest("rss_bytes"))
    yield gauge("worker_open_fds", "Descriptors that the worker has open.", latest("descriptors"))
    for lag, meaning in (("send_lag", "From due to sent."), ("loop_lag", "How late the event loop was for a timer.")):
        lags = [(labels, getattr(worker, lag)) for labels, worker in workers]
        yield histogram(f"worker_{lag}_seconds", meaning, _LAG_BOUNDS_S, lags)


def _server(aggregator: Aggregator) -> Iterator[Metric]:
    usages = [worker.server for worker in aggregator.workers.values() if worker.server and not worker.lost]
    usages = usages[: aggregator.server_samplers]
    rss_bytes = sum(usage.rss_bytes or 0 for usage in usages) or None
    descriptors = sum(usage.descriptors or 0 for usage in usages) or None
    cpu_s = aggregator.server.cpu_s if aggregator.server else None
    yield counter("server_cpu_seconds", "CPU time of the server, where it is sampled.", cpu_s)
    yield gauge("server_resident_memory_bytes", "Resident memory of the server, where it is sampled.", rss_bytes)
    yield gauge("server_open_fds", "Descriptors that the server has open, where it is sampled.", descriptors)


def _finished_steps(aggregator: Aggregator, slicer: TimeSlicer) -> Iterator[Metric]:
    scored = [record for record in aggregator.steps if record.result.step.scored and not record.void]
    steps: list[tuple[Labels, StepFigures]] = []
    finished = [(index, record) for index, record in enumerate(scored) if record.settled and record.judgement]
    for index, record in finished[-MAX_STEPS:]:
        steps.append(({"step": str(index)}, step_figures(record)))
        slicer.yield_if_due()
    for field, meaning in (
        ("load", "The load of a finished step, by its index in the summary's steps."),
        ("goodput", "Ok answers a second in a finished step."),
        ("passed", "Whether a finished step passed, where it was judged."),
    ):
        yield gauge(f"step_{field}", meaning, [(labels, getattr(step, field)) for labels, step in steps])
    latencies = [
        ({**labels, "percentile": percentile}, latency_ms / 1000)
        for labels, step in steps
        for percentile in _PERCENTILES
        if (latency_ms := getattr(step.latency_ms, percentile)) is not None
    ]
    yield gauge("step_latency_seconds", "Percentiles of latency in a finished step.", latencies)
