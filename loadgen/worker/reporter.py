"""Sends a worker's measurements to the coordinator, twice a second and at the edges of each scored window."""

import gzip
from collections.abc import Callable
from time import perf_counter

import gevent
import msgspec

from loadgen.client.session import Outcome
from loadgen.metrics.histogram import Histogram
from loadgen.metrics.resources import OwnWatch, Usage
from loadgen.metrics.tally import Series
from loadgen.metrics.window import Window
from loadgen.metrics.worker_report import Part, WorkerReport
from loadgen.protocol.failure import Failure, Kind
from loadgen.worker.context import WorkerContext

_EVERY_S = 0.5


class RawRow(msgspec.Struct, gc=False):
    """A line of the raw observations."""

    worker: int
    step: int | None
    scored: bool
    method: str
    name: str
    due_s: float
    latency_ms: float | None = None
    service_ms: float | None = None
    outcome: str = "dropped"
    error: str | None = None


class Reporter:
    def __init__(self, context: WorkerContext) -> None:
        self.sample_server: Callable[[], Usage | None] = lambda: None
        self._context = context
        self._step: int | None = None
        self._scoring = False
        self._own = OwnWatch()
        self._flushed_at = self._started = self._step_started = perf_counter()
        self._rows: list[RawRow] = []
        self._ticker = gevent.spawn(self._flush_regularly)

    def _flush_regularly(self) -> None:
        while True:
            if (wait_s := self._flushed_at + _EVERY_S - perf_counter()) > 0:
                gevent.sleep(wait_s)
            else:
                self.flush()

    def flush(self, *, then_scoring: bool | None = None, then_step: int | None = None) -> None:
        """Send what was measured up to now. The arguments change what later reports are about."""
        context, now = self._context, perf_counter()
        own = self._own.sample()
        readings = context.meter.take()
        readings.notices = {topic: context.safe(text) for topic, text in readings.notices.items()}
        report = WorkerReport(
            seconds=now - self._flushed_at,
            step=self._step,
            scoring=self._scoring,
            elapsed_s=now - self._step_started,
            parts=[Part(each.step, each.scored, taken) for each in context.windows if (taken := each.take())],
            in_flight=context.iterations,
            readings=readings,
            samples=context.dispatcher.errors.take(),
            loop_lag=Histogram.of(context.loop_lags_s),
            own=own,
            server=self.sample_server(),
            rows=gzip.compress(msgspec.json.Encoder().encode_lines(self._rows), 1) if self._rows else b"",
        )
        self._flushed_at, context.loop_lags_s, self._rows = now, [], []
        self._scoring = self._scoring if then_scoring is None else then_scoring
        self._step = self._step if then_step is None else then_step
        context.send(report)

    def start_step(self, number: int, *, scoring: bool) -> float:
        """Returns when it starts, which is after the time taken to make the last report."""
        self.flush(then_scoring=scoring, then_step=number)
        self._own.sample()
        self._flushed_at = self._step_started = perf_counter()
        return self._step_started

    def keep_rows(self, worker: int) -> None:
        def keep(window: Window, series: Series, due: float, sent: float, end: float, outcome: Outcome | None) -> None:
            row = RawRow(worker, window.step, window.scored, *series, int((due - self._started) * 1e6) / 1e6)
            self._rows.append(row)
            if outcome is not None:
                row.latency_ms, row.service_ms = int((end - due) * 1e6) / 1e3, int((end - sent) * 1e6) / 1e3
                row.outcome = "cancelled" if isinstance(outcome, Failure) else "ok"
            if isinstance(outcome, Failure) and outcome.kind != Kind.CANCELLED:
                row.outcome, row.error = "timed_out" if outcome.kind == Kind.TIMEOUT else "failed", outcome.kind

        self._context.dispatcher.keep_row = keep

    def close(self) -> None:
        self._ticker.kill()
        self.flush()
