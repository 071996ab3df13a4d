"""Cuts a worker's measurements into worker reports."""

import gzip
from collections.abc import Callable
from time import perf_counter

import gevent
import msgspec

from loadgen.metrics.histogram import Histogram
from loadgen.metrics.resources import OwnWatch, Usage
from loadgen.metrics.worker_report import Part, WorkerReport
from loadgen.protocol.failure import Failure, Kind
from loadgen.worker.context import WorkerContext
from loadgen.worker.dispatcher import Observation

_EVERY_S = 0.5


class Row(msgspec.Struct, gc=False):
    """A line of the raw observations."""

    worker: int
    step: int | None
    scored: bool
    method: str
    name: str
    due_s: float
    latency_ms: float | None
    service_ms: float | None
    outcome: str
    error: str | None


class Reporter:
    def __init__(self, station: WorkerContext, send: Callable[[WorkerReport], None]) -> None:
        self.sample_server: Callable[[], Usage | None] = lambda: None
        self._step: int | None = None
        self._scoring = False
        self._step_started = 0.0
        self._station, self._send = station, send
        self._own = OwnWatch()
        self._cut_at = self._started = perf_counter()
        self._rows: list[Row] = []
        self._worker: int | None = None
        self._ticker = gevent.spawn(self._cut_regularly)

    def keep_rows(self, worker: int) -> None:
        if self._worker is None:
            self._station.dispatcher.observers.append(self._keep_row)
        self._worker = worker

    def _cut_regularly(self) -> None:
        while True:
            wait_s = self._cut_at + _EVERY_S - perf_counter()
            if wait_s > 0:
                gevent.sleep(wait_s)
            else:
                self.cut()

    def cut(self, *, then_step: int | None = None, then_scoring: bool | None = None) -> None:
        """Send what was measured up to now. With `then_scoring`, a new interval starts there."""
        station, now = self._station, perf_counter()
        own = self._own.sample()
        seconds, self._cut_at = now - self._cut_at, now
        step, scoring, elapsed_s = self._step, self._scoring, now - self._step_started
        if then_scoring is not None:
            self._step, self._scoring = then_step, then_scoring
        readings = station.meter.take()
        readings.notices = {topic: station.safe(text) for topic, text in readings.notices.items()}
        lags_s, station.loop_lags_s = station.loop_lags_s, []
        rows, self._rows = self._rows, []
        report = WorkerReport(
            seconds=seconds,
            step=step,
            scoring=scoring,
            elapsed_s=elapsed_s,
            parts=[Part(each.step, each.scored, taken) for each in station.windows if (taken := each.take())],
            in_flight=station.floor.iterations,
            readings=readings,
            samples=station.dispatcher.errors.take(),
            loop_lag=Histogram.of(lags_s),
            own=own,
            server=self.sample_server(),
            rows=gzip.compress(msgspec.json.Encoder().encode_lines(rows), 1) if rows else b"",
        )
        self._send(report)

    def restart_clock(self) -> float:
        """A step starts now, so that the time which the last worker report took to make is not held against it."""
        self._own.sample()
        self._cut_at = self._step_started = perf_counter()
        return self._step_started

    def _keep_row(self, seen: Observation) -> None:
        window, (method, name), due, sent, ended, outcome = seen
        latency_ms = service_ms = error = None
        verdict = "dropped"
        if sent is not None and ended is not None:
            latency_ms, service_ms, verdict = int((ended - due) * 1e6) / 1e3, int((ended - sent) * 1e6) / 1e3, "ok"
        if isinstance(outcome, Failure):
            error = None if outcome.kind == Kind.CANCELLED else outcome.kind
            verdict = "cancelled" if error is None else "timed_out" if error == Kind.TIMEOUT else "failed"
        due_s = int((due - self._started) * 1e6) / 1e6
        self._rows.append(
            Row(
                self._worker or 0,
                window.step,
                window.scored,
                method,
                name,
                due_s,
                latency_ms,
                service_ms,
                verdict,
                error,
            )
        )

    def close(self) -> None:
        self._ticker.kill()
        self.cut()
