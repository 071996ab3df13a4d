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
"""Hears of a call and its latency in seconds, in the greenlet that made it. It may block, and it may raise."""


class Arrival(Waiter):  # type: ignore[type-arg]
    __slots__ = ("ended",)

    def announce(self, _: Window, outcome: Outcome) -> None:
        self.ended = perf_counter()
        self.hub.loop.run_callback(self.switch, outcome)


class Caller:
    saves_for_clean_up = False
    """Its flow's clean-up may need what the call in flight returns."""
    winding_down = False
    """It must go to its clean-up in place of its next step."""
    cleaning_up = False
    thinking = False
    closed = False

    def __init__(
        self, dispatcher: Dispatcher, keeper: ReconnectingSession, window: Window, listener: CallListener | None = None
    ) -> None:
        self.calls = 0
        self.window = window
        self.due: float | None = None
        """When the first call was due. Each later one is due when it is made."""
        self._dispatcher = dispatcher
        self._keeper = keeper
        self._listener = listener

    def call(self, request: Request) -> Json:
        if self._listener:
            return self.gather((request,))[0]
        return self._result(self._begin((request,))[0].get())

    def gather(self, requests: Sequence[Request]) -> list[Json]:
        due = self.due or perf_counter()
        arrivals = self._begin(requests)
        outcomes = [arrival.get() for arrival in arrivals]
        if self._listener:
            for request, outcome, arrival in zip(requests, outcomes, arrivals, strict=True):
                self._listener(request, outcome, arrival.ended - due)
        return [self._result(outcome) for outcome in outcomes]

    def _begin(self, requests: Sequence[Request]) -> list[Arrival]:
        if self.winding_down:
            self._wind_down()
        due, self.due = self.due, None
        self.calls += len(requests)
        arrivals = []
        for request in requests:
            arrivals.append(arrival := Arrival())
            self._dispatcher.begin(self._keeper, request, due, self.window, arrival.announce)
        return arrivals

    def _result(self, outcome: Outcome) -> Json:
        if isinstance(outcome, Failure):
            # One failure may end many calls, and its traceback would grow with each.
            raise outcome.with_traceback(None)
        return outcome

    def think(self, seconds: float) -> None:
        if self.winding_down:
            self._wind_down()
        self.due, self.thinking = None, True
        try:
            gevent.sleep(seconds)
        finally:
            self.thinking = False

    def clean_up(self) -> None:
        """The calls from here on undo what the flow has made, so the end of a run gives them time."""
        self.cleaning_up = True

    def _wind_down(self) -> None:
        if self.closed:
            # A task that catches every exception would spin if it were given another.
            Event().wait()
        if not self.cleaning_up:
            self.cleaning_up = True
            raise gevent.GreenletExit
