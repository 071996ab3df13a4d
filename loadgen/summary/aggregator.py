"""Adds up the workers' reports. The summary and the live metrics are both read from here."""

from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter

from msgspec.structs import replace

from loadgen.metrics.histogram import Histogram
from loadgen.metrics.meter import Count, Readings
from loadgen.metrics.resources import Usage
from loadgen.metrics.tally import Series, Tally, tally_in
from loadgen.metrics.worker_report import WorkerReport
from loadgen.strategy.base import Judgement, Knee
from loadgen.strategy.capacity import Capacity, Progress
from loadgen.strategy.schedule import load_at
from loadgen.strategy.step import Step, StepResult, WorkerHealth
from loadgen.summary.error_totals import ErrorTotals
from loadgen.summary.model import ServerFigures, StepFigures
from loadgen.summary.timeline import Level, Slot, Timeline

_RUN_SLOTS = 1000
_STEP_SLOTS = 240
_LEAST_OUTAGE_S = 1.0
_POST_EVERY_S = 0.25
_ALL_CALLS = Series("", "")

type _Slots = tuple[tuple[Timeline, int], ...]
"""The second that a worker report falls in, on each timeline that it belongs to."""


@dataclass
class StepRecord:
    result: StepResult
    start_s: float
    """Of the step, warm-up included, on the run's timeline."""
    workers: int
    slices: Timeline = field(default_factory=lambda: Timeline(_STEP_SLOTS))
    whole: Slot = field(default_factory=Slot)
    """The levels over the whole scored window."""
    lead_in: Readings = field(default_factory=Readings)
    """Between the last window and this one, which is when its sessions opened."""
    judgement: Judgement | None = None
    void: bool = False
    """It lost a worker, so it is never scored."""
    settled: bool = False
    """All of its calls have ended."""
    figures: StepFigures | None = None
    _quiet_s: float = 0.0
    _quiet_failed: bool = False
    _outage_before_s: float = 0.0

    def note_outage(self, seconds: float, ended: Tally) -> None:
        if ended.ok:
            self._outage_before_s, self._quiet_s, self._quiet_failed = self.result.outage_s, 0.0, False
            return
        self._quiet_s += seconds
        self._quiet_failed |= ended.not_ok > 0
        if self._quiet_failed and self._quiet_s >= _LEAST_OUTAGE_S:
            self.result.outage_s = self._outage_before_s + self._quiet_s


@dataclass
class WorkerRecord(WorkerHealth):
    """One worker over the whole run."""

    latest: WorkerReport | None = None
    """Without its tallies, which in a large fleet would push the sums out of the CPU's cache."""
    offered_per_s: float = 0.0
    """In the latest worker report."""
    lost: bool = False
    sent: int = 0
    peak_rss_bytes: int = 0
    heard_at: float = 0.0
    server: Usage | None = None
    """Its latest sample of the server, which not every worker report has."""

    def take(self, report: WorkerReport) -> None:
        self.latest, self.heard_at = replace(report, parts=[]), perf_counter()
        offered = sum(tally.offered for part in report.parts for tally in part.calls)
        self.offered_per_s = offered / report.seconds if report.seconds else 0.0
        self.peak_rss_bytes = max(self.peak_rss_bytes, report.own.rss_bytes)
        _add_health(self, report)
        self.server = report.server or self.server


class Aggregator:
    def __init__(self, on_calls: Callable[[dict[Series, Tally]], None] = lambda _: None) -> None:
        """`on_calls` is given every call, in batches."""
        self.readings = Readings()
        self.errors = ErrorTotals()
        self.preflight_errors = ErrorTotals()
        self.preflight = Tally()
        self.steps: list[StepRecord] = []
        self.running: StepRecord | None = None
        self.workers: dict[str, WorkerRecord] = {}
        self.server: ServerFigures | None = None
        self.server_samplers = 1
        """How many workers sample a server: each has its own stdio children, while a URL has one server."""
        self.machine_busy = Level()
        """Cores in use on a worker's machine by everything, ourselves included, during scored windows."""
        self.between_windows = Readings()
        self.knee: Knee | None = None
        self.capacity: Capacity | None = None
        self.progress: Progress | None = None
        self._totals: dict[Series, Tally] = {}
        self._timeline = Timeline(_RUN_SLOTS)
        self._on_calls = on_calls
        self._unposted: dict[_Slots, Slot] = {}
        self._posted_at = 0.0

    @property
    def totals(self) -> dict[Series, Tally]:
        """Every call and flow of the run: counts and latency only."""
        self.post()
        return self._totals

    @property
    def timeline(self) -> Timeline:
        self.post()
        return self._timeline

    def post(self) -> None:
        """Enters the pending calls in the totals and timelines. Batching them saves a large fleet's master work."""
        for slots, batch in self._unposted.items():
            self._on_calls(batch.series)
            for series, tally in batch.series.items():
                tally_in(self._totals, series).add_outcomes(tally)
            for timeline, second in slots:
                # Only a step's slices are shown tool by tool; the run's thousand slots would take too much memory.
                by_tool = timeline is not self._timeline
                timeline.slot(second).add_calls(batch.series if by_tool else {_ALL_CALLS: Tally.of_calls(batch.series)})
        self._unposted, self._posted_at = {}, perf_counter()

    def begin(self, step: Step, at_s: float, workers: int, in_flight_cap: int) -> int:
        """Returns the step's number."""
        self.running = StepRecord(StepResult(step, in_flight_cap, at_s), at_s, workers)
        self.steps.append(self.running)
        return len(self.steps) - 1

    @property
    def latest_reports(self) -> list[WorkerReport]:
        return [worker.latest for worker in self.workers.values() if worker.latest and not worker.lost]

    @property
    def offered_per_s(self) -> float:
        """By the latest reports of the workers that are in a step."""
        present = (worker for worker in self.workers.values() if not worker.lost)
        return sum(worker.offered_per_s for worker in present if worker.latest and worker.latest.step is not None)

    @property
    def in_flight(self) -> int:
        return sum(report.in_flight for report in self.latest_reports)

    @property
    def load_now(self) -> float | None:
        return load_at(self.running.result.step, self.running.result.elapsed_s) if self.running else None

    def take(self, name: str, report: WorkerReport) -> None:
        worker = self.workers.setdefault(name, WorkerRecord())
        worker.take(report)
        self.readings.add(report.readings)
        if report.step is not None and report.scoring:
            self.steps[report.step].result.readings.add(report.readings)
            self.steps[report.step].result.open_sessions = self.readings.open_sessions
            self.steps[report.step].lead_in.add(self.between_windows)
            self.between_windows = Readings()
        else:
            self.between_windows.add(report.readings)
        for group in report.samples:
            (self.preflight_errors if report.step is None else self.errors).add(group)
        if report.server:
            self._note_server(report.server)
        for part in report.parts:
            result = None if part.step is None else self.steps[part.step].result
            for series, tally in part.tallies.items():
                if result and part.scored:
                    tally_in(result.series, series).add(tally)
                elif result and not series.is_flow:
                    result.warmup.add(tally)
                elif not series.is_flow:
                    self.preflight.add_outcomes(tally)
            calls = part.calls
            send_lag = Histogram.merged(tally.send_lag for tally in calls)
            worker.sent += sum(tally.sent for tally in calls)
            worker.send_lag.add(send_lag)
            if result and part.scored and calls:
                result.workers.setdefault(name, WorkerHealth()).send_lag.add(send_lag)
        if self.steps:
            self.steps[-1].result.crashes += report.readings.count(Count.CHILD_CRASHES)
        slots = () if report.step is None else self._take_interval(name, report, self.steps[report.step])
        for part in report.parts:
            self._unposted.setdefault(slots, Slot()).add_calls(part.tallies)
        if perf_counter() - self._posted_at >= _POST_EVERY_S:
            self.post()

    def _take_interval(self, name: str, report: WorkerReport, record: StepRecord) -> _Slots:
        result = record.result
        result.elapsed_s = max(result.elapsed_s, report.elapsed_s)
        middle_s = report.elapsed_s - report.seconds / 2
        in_run, in_window = int(record.start_s + middle_s), int(middle_s - result.step.warmup_s)
        self._fill_levels(self._timeline.slot(in_run), report, record, middle_s)
        if not report.scoring:
            return ((self._timeline, in_run),)
        self._fill_levels(record.slices.slot(in_window), report, record, middle_s)
        self._fill_levels(record.whole, report, record, middle_s)
        result.seconds = record.whole.seconds
        result.collects_late |= bool(report.server and report.server.collects_late)
        _add_health(result.workers.setdefault(name, WorkerHealth()), report)
        self.machine_busy.add(report.own.machine_busy_s, report.seconds)
        ended = Tally()
        for part in report.parts:
            for series, tally in part.tallies.items():
                result.ended[series] = result.ended.get(series, 0) + tally.sent - tally.cancelled
                result.ended_ok[series] = result.ended_ok.get(series, 0) + tally.ok
                ended.ok += tally.ok
                ended.failed += tally.not_ok
        record.note_outage(report.seconds / record.workers, ended)
        return (self._timeline, in_run), (record.slices, in_window)

    def _fill_levels(self, slot: Slot, report: WorkerReport, record: StepRecord, at_s: float) -> None:
        seconds, own = report.seconds, report.own
        share_s = seconds / record.workers
        slot.seconds += share_s
        slot.add_level("load", load_at(record.result.step, at_s) * share_s, share_s)
        slot.add_level("in_flight", report.in_flight * seconds, share_s)
        slot.add_level("generator_cpu_cores", own.cpu_s, share_s)
        slot.add_level("generator_rss_bytes", own.rss_bytes * seconds, share_s)
        slot.add_level("generator_descriptors", own.descriptors * seconds, share_s)
        if report.server:
            slot.add_server(report.server, min(self.server_samplers, record.workers))

    def _note_server(self, usage: Usage) -> None:
        server = self.server = self.server or ServerFigures(cpu_s=0.0, peak_rss_bytes=None, peak_descriptors=None)
        server.cpu_s += usage.cpu_s
        server.peak_rss_bytes = max(server.peak_rss_bytes or 0, usage.rss_bytes or 0) or None
        server.peak_descriptors = max(server.peak_descriptors or 0, usage.descriptors or 0) or None

    def refresh(self, record: StepRecord) -> StepResult:
        """Bring up to date the parts of a result that cost too much to update with every report."""
        self.post()
        record.result.timeline = [(end_s, Tally.of_calls(slot.series)) for end_s, slot in record.slices.slots()]
        record.result.trends = record.slices.trends(with_latency=record.result.step.mode == "rate")
        return record.result


def _add_health(health: WorkerHealth, report: WorkerReport) -> None:
    """All but `send_lag`, which belongs to the window in which each call was due."""
    health.seconds += report.seconds
    health.cpu_s += report.own.cpu_s
    health.cpu_limit = report.own.cpu_limit
    health.throttled_s += report.own.throttled_s
    health.starved_s += report.own.starved_s
    health.loop_lag.add(report.loop_lag)
