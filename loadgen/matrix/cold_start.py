"""A matrix's cold trial: one session's whole life with a new server process, each part timed apart."""

import json
import os
import signal
import socket
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from time import perf_counter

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
from loadgen.worker.caller import Caller
from loadgen.worker.context import WorkerContext
from loadgen.workload.mix import Mix, templated

_SET_UP = {Phase.SPAWN: "process spawn", Phase.DNS: "DNS", Phase.TCP: "TCP", Phase.PROXY: "proxy", Phase.TLS: "TLS"}
_PATIENCE_S = 1.0
_SLOW_MS = 1500
_CANCELLATION = "cancellation takes effect"
_FIRST_PROGRESS = "first progress"


class Stopwatch:
    """One setup's timings, over all of its trials."""

    def __init__(self) -> None:
        self._durations: dict[tuple[TimingPhase, str], Histogram] = defaultdict(Histogram)
        self._notes: dict[tuple[TimingPhase, str], str] = {}
        self.failures: list[tuple[TimingPhase, str]] = []

    def add(self, phase: TimingPhase, name: str, durations: Histogram) -> None:
        self._durations[phase, name].add(durations)

    def note(self, phase: TimingPhase, name: str, text: str) -> None:
        self.add(phase, name, Histogram())
        self._notes[phase, name] = text

    @contextmanager
    def timing(self, phase: TimingPhase, name: str, note: str = "") -> Iterator[None]:
        started = perf_counter()
        yield
        self.add(phase, name, Histogram.of([perf_counter() - started]))
        self._notes.setdefault((phase, name), note)

    def timings(self) -> list[Timing]:
        return [
            Timing(phase=phase, name=name, ms=Percentiles.of(durations), note=self._notes.get((phase, name), ""))
            for (phase, name), durations in self._durations.items()
        ]


class ColdStartTrial:
    def __init__(self, checked: Checked, target: Target, watch: Stopwatch) -> None:
        self._checked, self._target, self._watch = checked, target, watch
        self._plan = Plan.model_validate_json(checked.plan)
        self._is_reference = checked.catalog.server.get("name") == SERVER_NAME

    def run(self, run_id: str) -> None:
        with closing(WorkerContext()) as station, ExitStack() as stack:
            station.dispatcher.deadline_s = self._plan.load.deadline
            target = station.resolve(self._target)
            workload = Mix(
                self._plan.workload[:1],
                self._checked.catalog,
                {},
                seed=0,
                worker=0,
                workers=1,
                run_id=run_id,
                headers=templated(target.headers),
            )
            connector = stack.enter_context(closing(station.connector(target, workload.session_headers)))
            connector.learn(self._checked.route, self._checked.catalog)
            others = _connections()
            keeper = stack.enter_context(
                closing(ReconnectingSession(lambda: connector.open(self._checked.route, 0), station.meter))
            )
            caller = Caller(station.dispatcher, keeper, station.floor.unscored)

            def next_request() -> Request:
                request = workload.next()
                assert isinstance(request, Request)
                return request

            parts: list[tuple[TimingPhase, Callable[[], None]]] = [
                ("initialization", lambda: self._open(station, keeper, caller, next_request)),
                ("streaming", lambda: self._stream(station, caller, next_request())),
                ("streaming", lambda: self._cancel(station, caller)),
                ("recovery", lambda: self._recover(connector, others, keeper, caller, next_request)),
            ]
            for phase, part in parts:
                try:
                    part()
                except Failure as failure:
                    self._watch.failures.append((phase, station.safe(str(failure))))
                    return
            with self._watch.timing("shutdown", "session close", "DELETE, or from end of input to the child's exit."):
                keeper.close()

    def _open(
        self, station: WorkerContext, keeper: ReconnectingSession, caller: Caller, next_request: Callable[[], Request]
    ) -> None:
        with self._watch.timing("initialization", "session ready", "From nothing, with set-up and the handshake."):
            if refusal := keeper.wait():
                raise refusal
        with self._watch.timing("initialization", "first call"):
            caller.call(next_request())
        with self._watch.timing("set-up", "second call", "Shows what reuse saves: without it, this pays for set-up."):
            caller.call(next_request())
        phases = station.meter.take().phases
        for phase, name in _SET_UP.items():
            if phase in phases:
                self._watch.add("set-up", name, phases[phase])
        for phase in phases.keys() & {Phase.INITIALIZE, Phase.DISCOVER}:
            self._watch.add("initialization", str(phase), phases[phase])
            if self._target.is_stdio:
                self._watch.note("initialization", str(phase), "It includes the time that the server takes to start.")

    def _stream(self, station: WorkerContext, caller: Caller, request: Request) -> None:
        request = _delayed(50) if self._is_reference else request
        with self._watch.timing(
            "streaming", "call with progress", "50 ms of it is work." if self._is_reference else ""
        ):
            caller.call(replace(request, progress=True, wire=None))
        if first := station.meter.take().phases.get(Phase.FIRST_PROGRESS):
            self._watch.add("streaming", _FIRST_PROGRESS, first)
        else:
            self._watch.note("streaming", _FIRST_PROGRESS, "No progress came. JSON replies cannot carry any.")

    def _cancel(self, station: WorkerContext, caller: Caller) -> None:
        if not self._is_reference:
            self._watch.note("streaming", _CANCELLATION, "Only the reference server tells when its work stops.")
            return

        def becomes(running: int) -> bool:
            give_up = perf_counter() + _PATIENCE_S
            while perf_counter() < give_up:
                stats = caller.call(Request("tools/call", {"name": "stats", "arguments": {}}))
                if json.loads(stats["content"][0]["text"])["running"] == running:
                    return True
            return False

        slow = gevent.spawn(_ignoring_failure, caller, _delayed(_SLOW_MS))
        if becomes(1):
            started = perf_counter()
            station.dispatcher.cancel()
            if becomes(0):
                self._watch.add("streaming", _CANCELLATION, Histogram.of([perf_counter() - started]))
                self._watch.note("streaming", _CANCELLATION, "It includes one call that asks the server.")
            else:
                self._watch.note("streaming", _CANCELLATION, f"The work went on for over {_PATIENCE_S:g} s.")
        slow.join()

    def _recover(
        self,
        connector: Connector,
        others: set[int],
        keeper: ReconnectingSession,
        caller: Caller,
        next_request: Callable[[], Request],
    ) -> None:
        what = "the child is killed" if connector.children else "every connection is cut"
        lost = keeper.session
        with self._watch.timing("recovery", "next ok call", f"After {what}. A new session waits 25 to 50 ms first."):
            for pid in list(connector.children):
                os.killpg(pid, signal.SIGKILL)
            for fd in _connections() - others:
                with suppress(OSError), socket.socket(fileno=os.dup(fd)) as connection:
                    connection.shutdown(socket.SHUT_RDWR)
            # The event loop has to see the loss, or the call would be sent into it.
            gevent.sleep(0.001)
            give_up = perf_counter() + self._target.open_timeout
            while self._checked.route.transport != "http" and keeper.session is lost and perf_counter() < give_up:
                gevent.sleep(0.001)
            if refusal := keeper.wait():
                raise refusal
            caller.call(next_request())


def _delayed(ms: int) -> Request:
    return Request("tools/call", {"name": "delayed_result", "arguments": {"ms": ms}})


def _ignoring_failure(caller: Caller, request: Request) -> None:
    with suppress(Failure):
        caller.call(request)


def _connections() -> set[int]:
    """The descriptors of this process's TCP connections."""
    return {each.fd for each in psutil.Process().net_connections("tcp") if each.raddr}
