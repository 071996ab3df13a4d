"""The blocking way to make calls, for flows, Python tasks and preflight. Each runs in a greenlet of its own."""

from collections.abc import Sequence

import gevent
from gevent.hub import Waiter

from loadgen.client.keeper import Keeper
from loadgen.client.session import Outcome
from loadgen.engine.dispatcher import Dispatcher
from loadgen.measure.window import Window
from loadgen.protocol.failure import Failure
from loadgen.protocol.request import Json, Request


class Arrival(Waiter):  # type: ignore[type-arg]
    __slots__ = ()

    def announce(self, _: Window, outcome: Outcome) -> None:
        self.hub.loop.run_callback(self.switch, outcome)


class Caller:
    def __init__(self, dispatcher: Dispatcher, keeper: Keeper, window: Window, due: float | None = None) -> None:
        """`due` is when the first call was due. Each later one is due when it is made."""
        self.calls = 0
        self._dispatcher = dispatcher
        self._keeper = keeper
        self._window = window
        self._due = due

    def call(self, request: Request) -> Json:
        return self._result(self._begin((request,))[0].get())

    def gather(self, requests: Sequence[Request]) -> list[Json]:
        outcomes = [arrival.get() for arrival in self._begin(requests)]
        return [self._result(outcome) for outcome in outcomes]

    def _begin(self, requests: Sequence[Request]) -> list[Arrival]:
        due, self._due = self._due, None
        self.calls += len(requests)
        arrivals = []
        for request in requests:
            arrivals.append(arrival := Arrival())
            self._dispatcher.begin(self._keeper, request, due, self._window, arrival.announce)
        return arrivals

    def _result(self, outcome: Outcome) -> Json:
        if isinstance(outcome, Failure):
            # One failure may end many calls, and its traceback would grow with each.
            raise outcome.with_traceback(None)
        return outcome

    def think(self, seconds: float) -> None:
        self._due = None
        gevent.sleep(seconds)
