"""Every workload call of a worker passes through here: it is sent, held to its deadline, and recorded exactly once."""

from collections.abc import Callable
from itertools import takewhile
from time import perf_counter
from typing import Any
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

EXCEPTION_KINDS: tuple[Kind, ...] = (Kind.TASK_EXCEPTION, Kind.GENERATOR_ERROR)
"""The classes of failure that are an exception on our side, and say nothing about the server."""
_WORTH_RETRYING = {
    *(Kind.CONNECT_FAILED, Kind.CONNECTION_LOST, Kind.NO_REPLY, Kind.SESSION_LOST, Kind.CHILD_EXIT),
    *("http_408", "http_429", "http_500", "http_502", "http_503", "http_504"),
}

type OnEnd = Callable[[Window, Outcome], None]
type RowKeeper = Callable[[Window, Series, float, float, float, Outcome | None], None]
"""Is given when a call or flow was due, was sent and ended, and its outcome: None if it was dropped."""


class _TimedCall(Call, kw_only=True):
    due: float
    window: Window
    on_end: OnEnd
    session: ReconnectingSession
    attempts: int = 1


class Dispatcher:
    def __init__(self, meter: Meter, redactor: Redactor) -> None:
        self.deadline_s = float("inf")
        self.keep_row: RowKeeper | None = None
        self.errors = ErrorGroups()
        self._meter, self._redactor = meter, redactor
        # So that a flow which fails of one of these does not report it a second time.
        self._exceptions_in_calls: WeakSet[Failure] = WeakSet()
        # In the order sent, and so in the order of their deadlines.
        self._in_flight: dict[_TimedCall, None] = {}
        self._done: Callable[[Any, Outcome], None] = self._end

    def send(
        self, session: ReconnectingSession, request: Request, due: float | None, window: Window, on_end: OnEnd
    ) -> None:
        """With no `due`, the call is due now."""
        now = perf_counter()
        call = _TimedCall(request, self._done, now, due=due or now, window=window, on_end=on_end, session=session)
        self._in_flight[call] = None
        try:
            session.start(call)
        except Exception as error:
            if call not in self._in_flight:
                raise
            # Left in flight, it would time out, and be held against the server.
            self._abort(call, Failure(Kind.GENERATOR_ERROR, f"the call could not be sent: {error!r}"))

    def _end(self, call: _TimedCall, outcome: Outcome) -> None:
        now = perf_counter()
        request = call.request
        service_s = now - call.sent
        if service_s > self.deadline_s and not (isinstance(outcome, Failure) and outcome.kind == Kind.CANCELLED):
            outcome = self._timeout()
        if type(outcome) is dict and not self.keep_row:
            # The common case of `record`, in line: this is the hottest spot in the program.
            cell = call.window[request.method, request.name]
            cell.latencies_s.append(now - call.due)
            cell.services_s.append(service_s)
        elif isinstance(outcome, Failure) and self._retry(call, outcome, service_s):
            return
        else:
            self.record(call.window, (request.method, request.name), call.due, call.sent, now, outcome, request)
        del self._in_flight[call]
        call.on_end(call.window, outcome)

    def record(
        self,
        window: Window,
        key: tuple[str, str],
        due: float,
        sent: float,
        now: float,
        outcome: Outcome | None,
        request: Request | None = None,
    ) -> None:
        """With no outcome, it was dropped."""
        cell = window[key]
        if outcome is None:
            cell.tally.dropped += 1
        elif isinstance(outcome, Failure):
            cell.tally.send_lag.record((sent - due,))
            if outcome.kind == Kind.CANCELLED:
                cell.tally.cancelled += 1
            else:
                cell.count_error(outcome.kind, timed_out=outcome.kind == Kind.TIMEOUT)
                self._group_error(cell.series, outcome, request)
        else:
            cell.latencies_s.append(now - due)
            cell.services_s.append(now - sent)
        if self.keep_row:
            self.keep_row(window, cell.series, due, sent, now, outcome)

    def _group_error(self, series: Series, failure: Failure, request: Request | None) -> None:
        is_exception = failure.kind in EXCEPTION_KINDS
        if series.is_flow and (not is_exception or failure in self._exceptions_in_calls):
            return
        if request and is_exception:
            self._exceptions_in_calls.add(failure)
        new_group = self.errors.count(series.label, failure.kind, failure.detail)
        # The warning about a lost session quotes the failure too.
        if request and (new_group or failure.kind == Kind.SESSION_LOST):
            self.learn_secrets(request)
        if new_group:
            self.errors.start_group(new_group, self._redactor.safe(failure.detail))

    def learn_secrets(self, request: Request) -> None:
        """A template may put a token in a header or an argument. This costs too much to do for every call."""
        for value in (request.headers or {}).values():
            self._redactor.add(value)
        self._redactor.add_arguments(request.params)

    def _retry(self, call: _TimedCall, failure: Failure, spent_s: float) -> bool:
        policy = call.request.retry
        if not policy or call.attempts >= policy.attempts or failure.kind not in _WORTH_RETRYING:
            return False
        pause_s = max(policy.backoff_s * 2 ** (call.attempts - 1), retry_after_s(failure.headers, 0.0))
        if spent_s + pause_s > self.deadline_s:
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

    def _send_again(self, call: _TimedCall) -> None:
        if call in self._in_flight:
            self._meter.count(Count.RETRIES)
            call.session.start(call)

    def expire(self, now: float) -> None:
        oldest_allowed = now - self.deadline_s
        for call in list(takewhile(lambda call: call.sent < oldest_allowed, self._in_flight)):
            self._abort(call, self._timeout())

    def has_calls(self, *windows: Window) -> bool:
        return any(call.window in windows for call in self._in_flight)

    def cancel(self, *windows: Window) -> None:
        """End on purpose the calls of some windows, or of all."""
        for call in list(self._in_flight):
            if not windows or call.window in windows:
                self._abort(call, Failure(Kind.CANCELLED))

    def _abort(self, call: _TimedCall, failure: Failure) -> None:
        if call in self._in_flight:
            if call.holder:
                call.holder.cancel(call)
            self._end(call, failure)

    def _timeout(self) -> Failure:
        return Failure(Kind.TIMEOUT, f"no answer within the deadline of {self.deadline_s:g} s")
