"""A matrix's cold trial: one session's whole life with a new server process, each part timed apart."""

import json
import os
import signal
import socket
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from time import perf_counter
from typing import cast

import gevent
import psutil
from msgspec.structs import replace

from loadgen.client.connector import Connector
from loadgen.client.reconnecting import ReconnectingSession
from loadgen.messages import Checked
from loadgen.metrics.histogram import Histogram
from loadgen.metrics.meter import Phase
from loadgen.plan.model import Plan, Target
from loadgen.protocol.failure import Failure
from loadgen.protocol.request import Request
from loadgen.reference.results import SERVER_NAME
from loadgen.summary.model import Percentiles, Timing, TimingPhase
from loadgen.worker.context import WorkerContext, wait_until
from loadgen.workload.mix import Mix

_SET_UP = {Phase.SPAWN: "process spawn", Phase.DNS: "DNS", Phase.TCP: "TCP", Phase.PROXY: "proxy", Phase.TLS: "TLS"}
_CANCEL_WITHIN_S = 1.0
_SLOW_MS = 1500


class Stopwatch:
    """One setup's timings, over all of its trials."""

    def __init__(self) -> None:
        self._durations: dict[tuple[TimingPhase, str], Histogram] = defaultdict(Histogram)
        self._notes: dict[tuple[TimingPhase, str], str] = {}
        self.failures: list[tuple[TimingPhase, str]] = []

    def add(self, phase: TimingPhase, name: str, durations: Histogram | None, note: str = "") -> None:
        self._durations[phase, name].add(durations or Histogram())
        if note:
            self._notes[phase, name] = note

    @contextmanager
    def timing(self, phase: TimingPhase, name: str, note: str = "") -> Iterator[None]:
        started = perf_counter()
        yield
        self.add(phase, name, Histogram.of([perf_counter() - started]), note)

    def timings(self) -> list[Timing]:
        return [
            Timing(phase=phase, name=name, ms=Percentiles.of(durations), note=self._notes.get((phase, name), ""))
            for (phase, name), durations in self._durations.items()
        ]


def run_cold_trial(checked: Checked, target: Target, stopwatch: Stopwatch) -> None:
    plan = Plan.model_validate_json(checked.plan)
    with closing(WorkerContext()) as context:
        context.dispatcher.deadline_s = plan.load.deadline
        target, entries, run_id = context.resolve(target), plan.workload[:1], uuid.uuid4().hex
        mix = Mix(entries, checked.catalog, {}, seed=0, worker=0, workers=1, run_id=run_id, headers=target.headers)
        with closing(context.connector(target, mix.session_headers)) as connector:
            connector.learn(checked.route, checked.catalog)
            with closing(ColdStartTrial(context, connector, checked, mix, stopwatch)) as trial:
                trial.run()


class ColdStartTrial:
    def __init__(
        self, context: WorkerContext, connector: Connector, checked: Checked, mix: Mix, stopwatch: Stopwatch
    ) -> None:
        self._context, self._connector, self._stopwatch = context, connector, stopwatch
        self._transport, self._is_reference = checked.route.transport, checked.catalog.server.get("name") == SERVER_NAME
        # A manifest has no flows.
        self._next_request = cast(Callable[[], Request], mix.next)
        self._earlier_connections = _connections()
        self._session = ReconnectingSession(lambda: connector.open(checked.route, 0), context.meter)
        self._call = context.caller(self._session).call
        self.close = self._session.close

    def run(self) -> None:
        parts: list[tuple[TimingPhase, Callable[[], None]]] = [
            ("initialization", self._open),
            ("streaming", self._stream),
            ("streaming", self._cancel),
            ("recovery", self._recover),
        ]
        for phase, part in parts:
            try:
                part()
            except Failure as failure:
                self._stopwatch.failures.append((phase, self._context.safe(str(failure))))
                return
        with self._stopwatch.timing("shutdown", "session close", "DELETE, or from end of input to the child's exit."):
            self.close()

    def _await_session(self) -> None:
        if refusal := self._session.wait():
            raise refusal

    def _open(self) -> None:
        stopwatch = self._stopwatch
        with stopwatch.timing("initialization", "session ready", "From nothing, with set-up and the handshake."):
            self._await_session()
        with stopwatch.timing("initialization", "first call"):
            self._call(self._next_request())
        with stopwatch.timing("set-up", "second call", "Shows what reuse saves: without it, this pays for set-up."):
            self._call(self._next_request())
        for phase, durations in self._context.meter.take().phases.items():
            if phase in _SET_UP:
                stopwatch.add("set-up", _SET_UP[phase], durations)
            elif phase in (Phase.INITIALIZE, Phase.DISCOVER):
                note = "It includes the time that the server takes to start." * (self._transport == "stdio")
                stopwatch.add("initialization", str(phase), durations, note)

    def _stream(self) -> None:
        request = _delayed(50) if self._is_reference else self._next_request()
        with self._stopwatch.timing("streaming", "call with progress", "50 ms of it is work." * self._is_reference):
            self._call(replace(request, progress=True, wire=None))
        first = self._context.meter.take().phases.get(Phase.FIRST_PROGRESS)
        note = "" if first else "No progress came. JSON replies cannot carry any."
        self._stopwatch.add("streaming", "first progress", first, note)

    def _cancel(self) -> None:
        record = partial(self._stopwatch.add, "streaming", "cancellation takes effect")
        if not self._is_reference:
            record(None, "Only the reference server tells when its work stops.")
            return

        def running() -> int:
            stats = self._call(Request("tools/call", {"name": "stats", "arguments": {}}))
            return int(json.loads(stats["content"][0]["text"])["running"])

        def call_slowly() -> None:
            with suppress(Failure):
                self._call(_delayed(_SLOW_MS))

        slow = gevent.spawn(call_slowly)
        if wait_until(running, _CANCEL_WITHIN_S, poll_s=0):
            started = perf_counter()
            self._context.dispatcher.cancel()
            if wait_until(lambda: not running(), _CANCEL_WITHIN_S, poll_s=0):
                record(Histogram.of([perf_counter() - started]), "It includes one call that asks the server.")
            else:
                record(None, f"The work went on for over {_CANCEL_WITHIN_S:g} s.")
        slow.join()

    def _recover(self) -> None:
        children, lost = list(self._connector.children), self._session.session
        what = "the child is killed" if children else "every connection is cut"
        with self._stopwatch.timing(
            "recovery", "next ok call", f"After {what}. A new session waits 25 to 50 ms first."
        ):
            for pid in children:
                os.killpg(pid, signal.SIGKILL)
            for fd in _connections() - self._earlier_connections:
                with suppress(OSError), socket.socket(fileno=os.dup(fd)) as connection:
                    connection.shutdown(socket.SHUT_RDWR)
            # The event loop has to see the loss, or the call would be sent into it.
            gevent.sleep(0.001)
            if self._transport != "http":
                wait_until(lambda: self._session.session is not lost, self._connector.target.open_timeout, poll_s=0.001)
            self._await_session()
            self._call(self._next_request())


def _delayed(ms: int) -> Request:
    return Request("tools/call", {"name": "delayed_result", "arguments": {"ms": ms}})


def _connections() -> set[int]:
    """The descriptors of this process's TCP connections."""
    return {each.fd for each in psutil.Process().net_connections("tcp") if each.raddr}
