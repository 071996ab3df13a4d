"""The blocking way to make calls, for flows, Python tasks and preflight. Each runs in a greenlet of its own."""

from collections.abc import Sequence

import gevent
from gevent.event import AsyncResult

from loadgen.client.keeper import Keeper
from loadgen.client.session import Outcome
from loadgen.engine.dispatcher import Dispatcher
from loadgen.measure.window import Window
from loadgen.protocol.failure import Failure
from loadgen.protocol.request import Json, Request


class Caller:
    def __init__(self, dispatcher: Dispatcher, keeper: Keeper, window: Window, due: float | None = None) -> None:
        """`due` is when the first call was due. Each later one is due when it is made."""
        self.calls = 0
        self._dispatcher = dispatcher
        self._keeper = keeper
        self._window = window
        self._due = due

    def call(self, request: Request) -> Json:
        return self.gather((request,))[0]

    def gather(self, requests: Sequence[Request]) -> list[Json]:
        due, self._due = self._due, None
        self.calls += len(requests)
        arrivals = [self._begin(request, due) for request in requests]
        results = []
        for outcome in [arrival.get() for arrival in arrivals]:
            if isinstance(outcome, Failure):
                # One failure may end many calls, and its traceback would grow with each.
                raise outcome.with_traceback(None)
            assert outcome is not None
            results.append(outcome)
        return results

    def _begin(self, request: Request, due: float | None) -> "AsyncResult[Outcome]":
        arrival: AsyncResult[Outcome] = AsyncResult()
        self._dispatcher.begin(self._keeper, request, due, self._window, lambda _, outcome: arrival.set(outcome))
        return arrival

    def think(self, seconds: float) -> None:
        self._due = None
        gevent.sleep(seconds)
