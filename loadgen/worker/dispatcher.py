"""Every workload call of a worker passes through here: it is sent, held to its deadline, and recorded exactly once."""

from collections.abc import Callable
from itertools import takewhile
from time import perf_counter
from typing import Any, NamedTuple
from weakref import WeakSet

import gevent

from loadgen.client.reconnecting import ReconnectingSession
from loadgen.client.session import Call, Outcome
from loadgen.metrics.error_groups import ErrorGroups
from loadgen.metrics.meter import Count, Meter
from loadgen.metrics.tally import Series
from loadgen.metrics.window import Window
from loadgen.protocol.failure import Failure, Kind, retry_after_s
from loadgen.protocol.request import Request
from loadgen.secrets.redaction import Redactor

_WORTH_RETRYING = frozenset(
    (
        *(Kind.CONNECT_FAILED, Kind.CONNECTION_LOST, Kind.NO_REPLY, Kind.SESSION_LOST, Kind.CHILD_EXIT),
        *("http_408", "http_429", "http_500", "http_502", "http_503", "http_504"),
    )
)

RAISED = (Kind.TASK_EXCEPTION, Kind.GENERATOR_ERROR)
"""The classes of failure that are an exception on our side, and say nothing about the server."""

type Then = Callable[[Window, Outcome], None]


class Observation(NamedTuple):
    """One call or flow, for those who asked to hear of each. One that was dropped has no times but `due`."""

    window: Window
    series: Series
    due: float
    sent: float | None
    ended: float | None
    outcome: Outcome | None


class _Turn(Call, kw_only=True):
    due: float
    window: Window
    then: Then
    keeper: ReconnectingSession
    attempts: int = 1


class Dispatcher:
    def __init__(self, meter: Meter, redactor: Redactor) -> None:
        self.deadline_s = float("inf")
        self.observers: list[Callable[[Observation], None]] = []
        self.errors = ErrorGroups()
        self._meter = meter
        # So that a flow which fails of one does not report it again.
        self._of_calls: WeakSet[Failure] = WeakSet()
        self._redactor = redactor
        # In the order sent, and so in the order of their deadlines.
        self._in_flight: dict[_Turn, None] = {}
        self._done: Callable[[Any, Outcome], None] = self._ended

    def begin(
        self, keeper: ReconnectingSession, request: Request, due: float | None, window: Window, then: Then
    ) -> None:
        """With no `due`, the call is due now."""
        now = perf_counter()
        call = _Turn(request, self._done, now, due=due or now, window=window, then=then, keeper=keeper)
        self._in_flight[call] = None
        try:
            keeper.start(call)
        except Exception as error:
            if call not in self._in_flight:
                raise
            # Left in flight, it would time out, and be held against the server.
            self._end_early(call, Failure(Kind.GENERATOR_ERROR, f"the call could not be sent: {error!r}"))

    def _ended(self, call: _Turn, outcome: Outcome) -> None:
        now = perf_counter()
        request = call.request
        service_s = now - call.sent
        if service_s > self.deadline_s and not (isinstance(outcome, Failure) and outcome.kind == Kind.CANCELLED):
            outcome = self._timeout()
        if type(outcome) is dict and not self.observers:
            # The common case of `record`, in line: this is the hottest spot in the program.
            cell = call.window[request.method, request.name]
            cell.latencies_s.append(now - call.due)
            cell.services_s.append(service_s)
        elif request.retry and isinstance(outcome, Failure) and self._retries(call, outcome, service_s):
            return
        else:
            if isinstance(outcome, Failure) and outcome.kind == Kind.SESSION_LOST:
                # The notice about the session quotes it.
                self.keep_secret(request)
            self.record(call.window, (request.method, request.name), call.due, call.sent, now, outcome, request)
        del self._in_flight[call]
        call.then(call.window, outcome)

    def keep_secret(self, request: Request) -> None:
        """A template may put a token in a header or an argument. Noting those of every call would be too dear."""
        for value in (request.headers or {}).values():
            self._redactor.add(value)
        self._redactor.add_arguments(request.params)

    def record(
        self,
        window: Window,
        key: tuple[str, str],
        due: float,
        sent: float,
        now: float,
        outcome: Outcome,
        request: Request | None = None,
    ) -> None:
        cell = window[key]
        if isinstance(outcome, Failure):
            tally, kind = cell.tally, outcome.kind
            tally.send_lag.record((sent - due,))
            if kind == Kind.CANCELLED:
                tally.cancelled += 1
            else:
                tally.timed_out += kind == Kind.TIMEOUT
                tally.failed += kind != Kind.TIMEOUT
                tally.errors[kind] = tally.errors.get(kind, 0) + 1
                if not cell.series.is_flow or (kind in RAISED and outcome not in self._of_calls):
                    self._group(cell.series, outcome, request)
        else:
            cell.latencies_s.append(now - due)
            cell.services_s.append(now - sent)
        for observe in self.observers:
            observe(Observation(window, cell.series, due, sent, now, outcome))

    def _group(self, series: Series, failure: Failure, request: Request | None) -> None:
        if request and failure.kind in RAISED:
            self._of_calls.add(failure)
        if new := self.errors.count(series.label, failure.kind, failure.detail):
            if request:
                self.keep_secret(request)
            self.errors.open(new, self._redactor.safe(failure.detail))

    def drop(self, window: Window, key: tuple[str, str], due: float) -> None:
        cell = window[key]
        cell.tally.dropped += 1
        for observe in self.observers:
            observe(Observation(window, cell.series, due, None, None, None))

    def _retries(self, call: _Turn, failure: Failure, spent_s: float) -> bool:
        policy = call.request.retry
        assert policy
        pause_s = max(policy.backoff_s * 2 ** (call.attempts - 1), retry_after_s(failure.headers, 0.0))
        if (
            call.attempts >= policy.attempts
            or failure.kind not in _WORTH_RETRYING
            or spent_s + pause_s > self.deadline_s
        ):
            return False
        call.attempts += 1
        call.holder = None
        self._meter.notice(
            "retries",
            f"Calls were retried under the plan's policy, first after {failure.kind}. Each counts once, by its last "
            "attempt, and the counter `retries` says how many more the server was sent.",
        )
        gevent.spawn_later(pause_s, self._send_again, call)
        return True

    def _send_again(self, call: _Turn) -> None:
        if call in self._in_flight:
            self._meter.count(Count.RETRIES)
            call.keeper.start(call)

    def expire(self, now: float) -> None:
        oldest_allowed = now - self.deadline_s
        for call in list(takewhile(lambda call: call.sent < oldest_allowed, self._in_flight)):
            self._end_early(call, self._timeout())

    def cancel(self, window: Window | None = None) -> None:
        """End on purpose the calls of one window, or all of them."""
        for call in list(self._in_flight):
            if window is None or call.window is window:
                self._end_early(call, Failure(Kind.CANCELLED))

    def _end_early(self, call: _Turn, failure: Failure) -> None:
        if call in self._in_flight:
            if call.holder:
                call.holder.cancel(call)
            self._ended(call, failure)

    def _timeout(self) -> Failure:
        return Failure(Kind.TIMEOUT, f"no answer within the deadline of {self.deadline_s:g} s")
