"""The blocking way to make calls, for flows, Python tasks and preflight. Each runs in a greenlet of its own."""

from collections.abc import Callable, Sequence
from time import perf_counter

import gevent
from gevent.event import Event
from gevent.hub import Waiter

from loadgen.client.reconnecting import ReconnectingSession
from loadgen.client.session import Outcome
from loadgen.metrics.window import Window
from loadgen.protocol.failure import Failure
from loadgen.protocol.request import Json, Request
from loadgen.worker.dispatcher import Dispatcher

type CallListener = Callable[[Request, Outcome, float], None]
"""Is given each call and its latency in seconds, in the greenlet that made it. It may block, and it may raise."""


class PendingCall(Waiter):  # type: ignore[type-arg]
    __slots__ = ("ended",)

    def end(self, _: Window, outcome: Outcome) -> None:
        self.ended = perf_counter()
        self.hub.loop.run_callback(self.switch, outcome)


class Caller:
    user: object = None
    due: float | None = None
    """When the first call was due. Each later one is due when it is made."""
    thinking = has_clean_up = cleaning_up = is_task = False
    cancelled = False
    """Its next call or pause raises GreenletExit, unless it is cleaning up."""
    closed = False
    """Its next call or pause never returns."""

    def __init__(
        self, dispatcher: Dispatcher, session: ReconnectingSession, window: Window, listener: CallListener | None = None
    ) -> None:
        self.calls = 0
        self.window = window
        self._dispatcher, self._session, self._listener = dispatcher, session, listener

    def call(self, request: Request) -> Json:
        if self._listener:
            return self.gather((request,))[0]
        due, self.due = self.due, None
        outcome = self._send(request, due).get()
        if isinstance(outcome, Failure):
            # One failure may end many calls, and its traceback would grow with each.
            raise outcome.with_traceback(None)
        return outcome  # type: ignore[no-any-return]

    def gather(self, requests: Sequence[Request]) -> list[Json]:
        due, self.due, now = self.due, None, perf_counter()
        pending = [self._send(request, due) for request in requests]
        outcomes = [call.get() for call in pending]
        if self._listener:
            for request, outcome, call in zip(requests, outcomes, pending, strict=True):
                self._listener(request, outcome, call.ended - (due or now))
        for outcome in outcomes:
            if isinstance(outcome, Failure):
                raise outcome.with_traceback(None)
        return outcomes

    def _send(self, request: Request, due: float | None) -> PendingCall:
        if self.cancelled:
            self._obey_cancellation()
        window = self.window
        while window.later is not None and self.is_task and self.calls:
            window = window.later
        self.calls += 1
        call = PendingCall()
        self._dispatcher.send(self._session, request, due, window, call.end)
        return call

    def think(self, seconds: float) -> None:
        if self.cancelled:
            self._obey_cancellation()
        self.due, self.thinking = None, True
        try:
            gevent.sleep(seconds)
        finally:
            self.thinking = False

    def clean_up(self) -> None:
        """The calls from here on undo what the flow has made, so cancelling gives them time."""
        self.cleaning_up = True

    def _obey_cancellation(self) -> None:
        if self.closed:
            # A task that catches every exception would spin if this raised GreenletExit again.
            Event().wait()
        if not self.cleaning_up:
            self.cleaning_up = True
            raise gevent.GreenletExit
